sources += files(
  'code_copies.c',
  'event_log.c',
  'held.c',
  'ledger.c',
  'sample.c',
  'standstill.c',
  'wait.c',
)
