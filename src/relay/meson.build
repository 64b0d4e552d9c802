sources += files(
  'broker.c',
  'budget.c',
  'hypervisor.c',
  'probe.c',
  'reader.c',
  'relay.c',
  'sandbox.c',
  'watchdog.c',
)
