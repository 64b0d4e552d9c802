configure_file(input: 'virtprof.service.in', output: 'virtprof.service',
               configuration: {'bindir': get_option('prefix') / get_option('bindir'),
                               'datadir': get_option('prefix') / get_option('datadir')},
               install_dir: 'lib/systemd/system')
# An example, so that installing never replaces the administrator's own.
install_data('daemon.conf', install_dir: get_option('datadir') / 'virtprof')
