sources += files(
  'arm64/frames.c',
  'code_cache.c',
  'frames.c',
  'jvm.c',
  'layout.c',
  'methods.c',
  'scopes.c',
  'stubs.c',
  'x86/flow.c',
  'x86/frames.c',
)
