sources += files(
  'generator.c',
  'import.c',
  'recognise.c',
)
