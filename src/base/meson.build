sources += files(
  'arena.c',
  'bytes.c',
  'cpuset.c',
  'error.c',
  'file.c',
  'hash.c',
  'intern.c',
  'map.c',
  'memory.c',
  'proc.c',
  'socket.c',
  'text.c',
)
