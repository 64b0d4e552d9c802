configure_file(input: 'virtprof.service.in', output: 'virtprof.service',
               configuration: {'bindir': get_option('prefix') / get_option('bindir'),
                               'datadir': get_option('prefix') / get_option('datadir')},
               install_dir: 'lib/systemd/system')
# An example, so that installing never replaces the administrator's own.
install_data('daemon.conf', install_dir: get_option('datadir') / 'virtprof')

docdir = get_option('datadir') / 'doc/virtprof'
install_data('../README.md', '../CHANGELOG.md', install_dir: docdir)
install_subdir('../docs', install_dir: docdir)

# These are made from what the programs say. For a cross build, that takes QEMU and the other CPU's libraries where
# the loader looks. A sanitized build is not for installing.
emulator = find_program('qemu-' + host_machine.cpu_family(), native: true, required: false)
is_emulated = meson.is_cross_build() and emulator.found() and meson.get_external_property('sys_root', '') == ''
if (is_emulated or not meson.is_cross_build()) and get_option('b_sanitize') == 'none'
  described = ['virtprof=' + virtprof.full_path(), 'virtprof-agent=' + agent.full_path()]
  completions = get_option('datadir') / 'bash-completion/completions'
  install_symlink('virtprof-agent', pointing_to: 'virtprof', install_dir: completions)
  foreach name : with_oprofile ? oprofile_names + [oprofile.name()] : []
    described += name + '=' + oprofile.full_path()
    install_symlink(name, pointing_to: 'virtprof', install_dir: completions)
  endforeach
  custom_target('manual', output: ['man1', 'virtprof', '_virtprof'],
    command: [find_program('python3'), '-B', files('generate'), '@OUTDIR@', meson.project_version(),
              get_option('prefix') / docdir, described],
    env: {'EMULATOR': is_emulated ? emulator.full_path() : ''},
    depends: [virtprof, agent, oprofile],
    depend_files: ['completion.bash', 'completion.py', 'completion.zsh', 'help_text.py', 'man_page.py', 'virtprof.roff'],
    install: true,
    install_dir: [get_option('mandir'), completions, get_option('datadir') / 'zsh/site-functions'])
endif
