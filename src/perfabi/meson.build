sources += files(
  'counter.c',
  'open.c',
  'records.c',
  'ring.c',
  'x86/registers.c',
)
