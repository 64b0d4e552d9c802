# Only its header: the library is loaded when there is something to push, which a static build cannot do.
if not static
  libraries += dependency('libcurl').partial_dependency(compile_args: true, includes: true)
endif

sources += files(
  'client.c',
  'config.c',
  'destination.c',
  'governor.c',
  'helper.c',
  'http.c',
  'keeper.c',
  'metrics.c',
  'parts.c',
  'pusher.c',
  'sender.c',
  'spool.c',
  'windows.c',
)
