sources += files(
  'arm64/code.c',
  'compiled.c',
  'function.c',
  'layouts.c',
  'php.c',
  'x86/code.c',
)
