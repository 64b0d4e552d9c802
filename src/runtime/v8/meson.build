sources += files(
  'builtins.c',
  'code.c',
  'function.c',
  'heap.c',
  'layout.c',
  'optimized.c',
  'script.c',
  'translation.c',
  'v8.c',
  'x86/getters.c',
  'x86/instruction.c',
  'x86/leaf.c',
)
