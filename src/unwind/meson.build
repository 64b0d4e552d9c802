sources += files(
  'arch.c',
  'arm64/arch.c',
  'arm64/derive.c',
  'arm64/effects.c',
  'block.c',
  'cfi.c',
  'cfi_entry.c',
  'expression.c',
  'guess.c',
  'unwind.c',
  'x86/arch.c',
  'x86/orc.c',
)
