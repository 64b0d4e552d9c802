cmocka = dependency('cmocka')
foreach name : [
  'base',
  'budget',
  'child',
  'daemon',
  'record',
  'unwind',
  'frame_pointer',
  'guest_linux',
  'guest_memory',
  'hold',
  'kvm',
  'perfmap',
  'live',
  'options',
  'remedy',
  'store',
  'typed',
  'weights',
  'xen',
]
  executable('test_' + name, 'test_' + name + '.c', command_line, include_directories: test_includes,
             dependencies: [core, cmocka])
endforeach
