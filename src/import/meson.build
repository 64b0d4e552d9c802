sources += files(
  'import.c',
  'recognise.c',
)
