sources += files(
  'account.c',
  'exits.c',
  'labels.c',
  'naming.c',
  'profile.c',
  'select.c',
  'table.c',
  'tally.c',
)
