sources += files(
  'ledger.c',
  'sample.c',
)
