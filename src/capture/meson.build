sources += files(
  'snapshot.c',
)
