sources += files(
  'arm64/code.c',
  'function.c',
  'layouts.c',
  'objects.c',
  'place.c',
  'ruby.c',
  'x86/code.c',
)
