sources += files(
  'folder.c',
  'history.c',
)
