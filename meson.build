project('virtprof', 'c',
  version: '0.1.0',
  license: 'GPL-2.0-or-later',
  meson_version: '>= 0.61',
  default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=debugoptimized'])

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE', '-DVP_VERSION="@0@"'.format(meson.project_version()),
  '-Wshadow', '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wvla', '-Wformat=2', '-Wno-format-nonliteral',
  '-ffunction-sections', '-fdata-sections', '-fstack-protector-strong',
  cc.get_supported_arguments('-Wno-format-truncation'),
  language: 'c')
add_project_link_arguments('-Wl,--gc-sections', language: 'c')

if get_option('static')
  add_project_arguments('-DVP_STATIC', language: 'c')
endif

subdir('src')

# Declared here so that they are built at the top of the build folder.
virtprof = executable('virtprof', command_line, commands, dependencies: core, link_args: static ? ['-static'] : [],
                      install: true)

# Static, so that it runs in any guest. The sanitizers cannot be linked that way.
agent_is_static = get_option('b_sanitize') == 'none'
agent = executable('virtprof-agent',
           command_line, 'src/cli/agent/main.c', 'src/perfabi/model_absent.c', 'src/perfabi/bpf_absent.c',
           include_directories: includes,
           link_with: core_archive,
           dependencies: [dependency('libzstd', static: true), dependency('zlib', static: true),
                          dependency('liblzma', static: true), dependency('libseccomp', static: true),
                          cc.find_library('iberty', static: true), cc.find_library('m')],
           link_args: agent_is_static ? ['-static'] : [], install: true)

if has_disks
  helpers = 'lib/virtprof' # see disk/beside.h
  executable('virtprof-disk', 'src/disk/helper/main.c', disk_helper_sources, include_directories: includes,
             link_with: core_archive, dependencies: [disk_libraries, dependency('libseccomp')],
             install: true, install_dir: helpers)
  shared_module('virtprof-confine', 'src/disk/confine.c', 'src/base/sandbox.c', 'src/base/error.c', 'src/base/memory.c',
                name_prefix: '', include_directories: includes, dependencies: dependency('libseccomp'),
                c_args: cc.get_supported_arguments('-fno-sanitize=fuzzer-no-link'), # qemu-nbd has no runtime for that
                gnu_symbol_visibility: 'hidden', override_options: 'b_sanitize=none', install: true, install_dir: helpers)
endif

with_oprofile = get_option('oprofile')
oprofile = executable('virtprof-oprofile', oprofile_sources, dependencies: core, link_args: static ? ['-static'] : [],
                      install: with_oprofile)
oprofile_names = ['opcontrol', 'oprofiled', 'operf', 'ocount', 'opreport', 'opannotate', 'oparchive', 'opgprof', 'ophelp']
foreach name : oprofile_names
  custom_target(name, output: name, command: ['ln', '-sf', oprofile.name(), '@OUTPUT@'], depends: oprofile,
                build_by_default: true)
  if with_oprofile
    install_symlink(name, pointing_to: oprofile.name(), install_dir: get_option('bindir'))
  endif
endforeach

opagent_versions = meson.current_source_dir() / 'src/compat/opagent/opagent.map'
shared_library('opagent', 'src/compat/opagent/opagent.c', include_directories: includes, version: '1.0.0',
               link_args: '-Wl,--version-script=' + opagent_versions, link_depends: opagent_versions,
               override_options: 'b_sanitize=none', install: with_oprofile)
if with_oprofile
  install_headers('src/compat/opagent/opagent.h')
endif

subdir('packaging')

if get_option('tests')
  subdir('tests')
endif
