sources += files(
  'arm64/trampoline.c',
  'classes.c',
  'code.c',
  'layouts.c',
  'lines.c',
  'python.c',
  'x86/trampoline.c',
)
