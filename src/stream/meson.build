sources += files(
  'code_keeper.c',
  'held.c',
  'ledger.c',
  'sample.c',
  'tape.c',
)
