sources += files(
  'account.c',
  'calls.c',
  'diff.c',
  'exits.c',
  'labels.c',
  'merge.c',
  'naming.c',
  'profile.c',
  'rewrite.c',
  'select.c',
  'table.c',
  'tally.c',
)
