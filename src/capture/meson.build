sources += files(
  'builder.c',
  'pieces.c',
  'process_programs.c',
  'ranges.c',
  'snapshot.c',
)
