sources += files(
  'elf.c',
  'elf_symbols.c',
  'object.c',
  'search.c',
  'symbols.c',
  'walk.c',
)
