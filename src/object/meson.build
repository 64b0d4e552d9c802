sources += files(
  'debuginfod.c',
  'demangle.c',
  'elf.c',
  'elf_symbols.c',
  'lines.c',
  'object.c',
  'perfmap.c',
  'search.c',
  'symbols.c',
  'walk.c',
)
