sources += files(
  'classes.c',
  'code.c',
  'lines.c',
  'python.c',
  'x86/layouts.c',
  'x86/trampoline.c',
)
