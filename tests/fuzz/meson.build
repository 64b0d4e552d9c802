foreach name : [
  'agent_lines',
  'btf',
  'elf',
  'jitdump',
  'mappings',
  'kvm_text',
  'monitor',
  'perf_record',
  'symbol_list',
  'tape',
  'import',
  'kallsyms',
  'orc',
  'paging',
  'perfmap',
  'vma',
  'profile',
  'xen_stack',
  'xenoprof',
]
  executable('fuzz_' + name, 'fuzz_' + name + '.c', include_directories: test_includes, dependencies: core,
             link_args: '-fsanitize=fuzzer')
endforeach
