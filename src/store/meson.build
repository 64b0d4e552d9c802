sources += files(
  'chunk.c',
  'collision.c',
  'decoder.c',
  'follow.c',
  'output.c',
  'records.c',
  'tar.c',
  'writer.c',
)
