sources += files(
  'function.c',
  'php.c',
  'x86/code.c',
  'x86/layouts.c',
)
