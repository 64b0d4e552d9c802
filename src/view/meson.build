sources += files(
  'export/folded.c',
  'text/caveats.c',
  'text/exits.c',
  'text/info.c',
  'text/json.c',
  'text/report.c',
  'text/script.c',
)
