# Programs that the system tests run.
foreach name : [
  'unwind_peer',
  'guest_seeds',
  'big_profile',
  'widen_events',
]
  executable(name, name + '.c', include_directories: test_includes, dependencies: core)
endforeach
