cmocka = dependency('cmocka')
foreach name : [
]
  executable('test_' + name, 'test_' + name + '.c', include_directories: test_includes,
             dependencies: [core, cmocka])
endforeach
