# Programs that the system tests run.
foreach name : [
  'unwind_peer',
  'guest_seeds',
  'big_profile',
  'wide_tape',
]
  executable(name, name + '.c', include_directories: test_includes, dependencies: core)
endforeach
