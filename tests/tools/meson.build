# Programs that the system tests run.
foreach name : [
  'unwind_peer',
  'guest_seeds',
  'recovered_stacks',
  'instruction_lengths',
  'replay_host',
  'replay_runtime',
  'big_profile',
  'derived_rules',
  'disk_copy',
  'widen_events',
]
  executable(name, name + '.c', include_directories: test_includes, dependencies: core)
endforeach

executable('derive_kernel', 'derive_kernel.c', include_directories: test_includes, dependencies: core,
           link_args: '-Wl,--wrap=vp_ksyms_address')
executable('replay_guest', 'replay_guest.c', include_directories: test_includes, dependencies: core,
           link_args: '-Wl,--wrap=clock_gettime,--wrap=vp_discover,--wrap=vp_kernel_new,--wrap=vp_ksyms_address,' +
                      '--wrap=vp_code_copies_room')
# Only tests/replays/make needs these two.
executable('virtprof-saving', 'saving.c', objects: virtprof.extract_all_objects(recursive: false),
           include_directories: test_includes, dependencies: core, build_by_default: false,
           link_args: '-Wl,--wrap=vp_child_start,--wrap=vp_guest_open,--wrap=vp_guest_resolve')
executable('virtprof-saving-runtime', 'saving_runtime.c', objects: virtprof.extract_all_objects(recursive: false),
           include_directories: test_includes, dependencies: core, build_by_default: false,
           link_args: '-Wl,--wrap=vp_runtimes')
