sources += files(
  'chunk.c',
  'decoder.c',
  'follow.c',
  'records.c',
  'tar.c',
  'writer.c',
)
