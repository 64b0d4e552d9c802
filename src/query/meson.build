sources += files(
  'account.c',
  'labels.c',
  'naming.c',
  'profile.c',
  'select.c',
  'table.c',
  'tally.c',
)
