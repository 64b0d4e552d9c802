# What virtprof and virtprof-agent share.
command_line = files('message.c', 'options.c')

commands = files(
  'annotate.c',
  'archive.c',
  'browse.c',
  'convert.c',
  'diff.c',
  'export.c',
  'guest_kinds.c',
  'guests.c',
  'import.c',
  'info.c',
  'input.c',
  'main.c',
  'mappings.c',
  'merge.c',
  'record.c',
  'record_plan.c',
  'record_sources.c',
  'record_xen.c',
  'report.c',
  'script.c',
  'top.c',
)
