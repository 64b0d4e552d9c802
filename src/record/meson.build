sources += files(
  'child.c',
  'files.c',
  'kernel.c',
  'output.c',
  'recorder.c',
  'tasks.c',
  'tracker.c',
)
