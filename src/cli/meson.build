# What virtprof and virtprof-agent share.
command_line = files('message.c', 'options.c')

commands = files(
  'main.c',
)
