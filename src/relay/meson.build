sources += files(
  'broker.c',
  'budget.c',
  'hypervisor.c',
  'probe.c',
  'reader.c',
  'relay.c',
  'watchdog.c',
)
