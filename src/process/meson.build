sources += files(
  'address_space.c',
  'build.c',
  'file.c',
  'instance.c',
  'jit.c',
  'jit_sources.c',
  'live_cache.c',
  'sites.c',
  'tail.c',
  'waiting.c',
  'walk.c',
  'x86/calls.c',
)
