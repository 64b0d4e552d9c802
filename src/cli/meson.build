# What virtprof and virtprof-agent share.
command_line = files('message.c', 'options.c')

commands = files(
  'export.c',
  'guest_kinds.c',
  'guests.c',
  'info.c',
  'input.c',
  'main.c',
  'record.c',
  'record_plan.c',
  'record_sources.c',
  'record_xen.c',
  'report.c',
  'script.c',
)
