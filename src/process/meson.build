sources += files(
  'walk.c',
)
