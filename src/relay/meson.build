sources += files(
  'broker.c',
  'budget.c',
  'hold.c',
  'hypervisor.c',
  'probe.c',
  'reader.c',
  'relay.c',
  'watchdog.c',
)
