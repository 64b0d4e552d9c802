sources += files(
  'builder.c',
  'pieces.c',
  'snapshot.c',
)
