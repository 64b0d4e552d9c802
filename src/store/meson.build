sources += files(
  'chunk.c',
  'decoder.c',
  'follow.c',
  'records.c',
  'writer.c',
)
