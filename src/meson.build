includes = include_directories('.')

static = get_option('static')
libraries = [
  dependency('libzstd', static: static),
  dependency('zlib', static: static),
  dependency('liblzma', static: static),
  dependency('liblz4', static: static),
  dependency('libdw', static: static),
  dependency('libelf', static: static),
  dependency('jansson', static: static),
  dependency('libseccomp', static: static),
  dependency('ncursesw', static: static),
  dependency('threads'),
  cc.find_library('iberty', static: true),
  cc.find_library('m'),
  cc.find_library('dl', required: false),
  cc.find_library('rt', required: false),
]

# From meson's name for a CPU to that of its folders. unwind/arch.h tells how to add one.
host_cpus = {'x86': 'x86', 'x86_64': 'x86', 'aarch64': 'arm64'}
host_cpu = host_cpus.get(host_machine.cpu_family(), 'x86')

has_bpf = get_option('bpf') and host_machine.cpu_family() in host_cpus and cc.sizeof('void *') == 8
if has_bpf
  libraries += dependency('libbpf', version: '>= 1.1', static: static)
endif
bpf_programs = {} # from the name of a struct vp_bpf_code to its source

# Each folder lists its own files; scripts/check-layers holds the order in which they may depend.
sources = []
foreach folder : ['base', 'stream', 'capture', 'unwind', 'object', 'perfabi', 'runtime', 'process', 'disk', 'store',
                  'guest', 'host', 'relay', 'source', 'query',
                  'record', 'import', 'history', 'view', 'session', 'daemon']
  subdir(folder)
endforeach

embed_bpf = [find_program('../scripts/embed-bpf'), has_bpf ? find_program('clang') : '-']
# BPF programs take the integer types and KVM's structures from the headers of the machine that will run them.
triplet = run_command(cc.cmd_array(), '-print-multiarch', check: false).stdout().strip()
headers = meson.get_external_property('sys_root', '') + '/usr/include'
bpf_flags = ['-I' + meson.current_source_dir(), '-D__@0@__'.format(host_machine.cpu_family()),
             '-nostdlibinc', '-idirafter', headers / triplet, '-idirafter', headers, '-idirafter', '/usr/local/include',
             get_option('werror') ? ['-Werror'] : []]
foreach name, source : bpf_programs
  sources += custom_target(name, input: source, output: name + '.c', depfile: name + '.c.d',
    command: [embed_bpf, name, '@INPUT@', '@OUTPUT@', bpf_flags])
endforeach

headers_only = []
foreach library : libraries
  headers_only += library.partial_dependency(compile_args: true, includes: true)
endforeach
core_archive = static_library('virtprof-core', sources, include_directories: includes, dependencies: headers_only)
core = declare_dependency(
  link_whole: core_archive, # so that two functions with one name are an error
  include_directories: includes,
  dependencies: libraries)

subdir('cli')
subdir('compat')
