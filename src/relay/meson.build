sources += files(
  'broker.c',
  'hypervisor.c',
  'probe.c',
  'reader.c',
  'relay.c',
  'sandbox.c',
  'watchdog.c',
)
