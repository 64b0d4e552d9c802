cmocka = dependency('cmocka')
foreach name : [
  'options',
  'store',
]
  executable('test_' + name, 'test_' + name + '.c', command_line, include_directories: test_includes,
             dependencies: [core, cmocka])
endforeach
