sources += files(
  'agent/agent.c',
  'agent/lines.c',
  'perf/events.c',
  'perf/perf.c',
  'perf/survey.c',
  'qemu/emulator.c',
  'qemu/hold.c',
  'qemu/monitor.c',
  'qemu/qemu.c',
  'qemu/qmp.c',
  'replay/replay.c',
)
