sources += files(
  'arm64/code.c',
  'binary.c',
  'functions.c',
  'memory.c',
  'returns.c',
  'runtimes.c',
  'sample.c',
)
subdir('jvm')
subdir('php')
subdir('python')
subdir('ruby')
subdir('v8')
