# Only their headers: each library is loaded when it is needed, which a static build cannot do.
if not static
  foreach name : ['libcurl', 'libmicrohttpd']
    libraries += dependency(name).partial_dependency(compile_args: true, includes: true)
  endforeach
endif

sources += files(
  'client.c',
  'destination.c',
  'governor.c',
  'helper.c',
  'http.c',
  'late_names.c',
  'listener.c',
  'lock.c',
  'metrics.c',
  'parts.c',
  'pusher.c',
  'rotation.c',
  'sender.c',
  'spool.c',
  'supervisor.c',
  'syncs.c',
  'windows.c',
)
