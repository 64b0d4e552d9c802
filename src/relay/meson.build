sources += files(
  'broker.c',
  'budget.c',
  'hold.c',
  'hypervisor.c',
  'neighbours.c',
  'probe.c',
  'quotas.c',
  'reader.c',
  'relay.c',
  'vcpu_thread.c',
  'watchdog.c',
)
