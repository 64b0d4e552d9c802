sources += files(
  'code.c',
  'files.c',
  'generator.c',
  'jvm.c',
  'kernel.c',
  'named_ranges.c',
  'process.c',
  'tasks.c',
  'tracker.c',
)
