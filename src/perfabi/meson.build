sources += files(
  has_bpf ? 'bpf.c' : 'bpf_absent.c',
  'bpf_release.c',
  'bpf_ring.c',
  'counter.c',
  'open.c',
  'programs.c',
  'records.c',
  'ring.c',
  'x86/registers.c',
)
