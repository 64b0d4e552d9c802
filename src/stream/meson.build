sources += files(
  'ledger.c',
  'sample.c',
  'tape.c',
)
