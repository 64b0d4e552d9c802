sources += files(
  'code_keeper.c',
  'ledger.c',
  'sample.c',
  'tape.c',
)
