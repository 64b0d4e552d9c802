sources += files(
  'function.c',
  'objects.c',
  'place.c',
  'ruby.c',
  'x86/code.c',
  'x86/layouts.c',
)
