sources += files(
  'address_space.c',
  'file.c',
  'jit.c',
  'jit_sources.c',
  'sites.c',
  'tail.c',
  'walk.c',
)
