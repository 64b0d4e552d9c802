sources += files(
  'code_cache.c',
  'jvm.c',
  'layout.c',
  'methods.c',
  'scopes.c',
  'stubs.c',
  'x86/flow.c',
  'x86/frames.c',
)
