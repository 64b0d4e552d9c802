cmocka = dependency('cmocka')
foreach name : [
  'arm64_jit',
  'base',
  'batch',
  'budget',
  'child',
  'daemon',
  'derive',
  'emulator',
  'record',
  'unwind',
  'frame_pointer',
  'generated_rules',
  'guest_arm64',
  'guest_gaps',
  'guest_linux',
  'guest_memory',
  'hold',
  'holes',
  'kvm',
  'perfmap',
  'link_register',
  'live',
  'options',
  'pairing',
  'parser',
  'store',
  'typed',
  'weights',
  'xen',
]
  executable('test_' + name, 'test_' + name + '.c', command_line, include_directories: test_includes,
             dependencies: [core, cmocka])
endforeach

capture_code = custom_target(input: 'capture.bpf.c', output: 'capture_code.c', depfile: 'capture_code.c.d',
  command: [embed_bpf, 'vp_capture_test_code', '@INPUT@', '@OUTPUT@', bpf_flags])
executable('test_capture', 'test_capture.c', capture_code, include_directories: test_includes, dependencies: [core, cmocka])
