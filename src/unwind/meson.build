sources += files(
  'arch.c',
  'cfi.c',
  'cfi_entry.c',
  'expression.c',
  'unwind.c',
  'x86/arch.c',
  'x86/orc.c',
)
