test_includes = include_directories('.')
subdir('unit')
subdir('tools')
if get_option('fuzzers')
  subdir('fuzz')
endif
