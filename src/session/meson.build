sources += files(
  'background.c',
  'finder.c',
  'guests.c',
  'session.c',
)
