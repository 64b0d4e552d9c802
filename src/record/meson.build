sources += files(
  'batch.c',
  'control.c',
  'load.c',
  'recorder.c',
  'totals.c',
  'workload.c',
)
