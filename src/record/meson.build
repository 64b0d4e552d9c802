sources += files(
  'child.c',
  'files.c',
  'import.c',
  'kernel.c',
  'output.c',
  'recognise.c',
  'recorder.c',
  'tasks.c',
  'tracker.c',
)
