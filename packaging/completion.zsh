#compdef @PROGRAMS@

# Sets specs and subcommands, as that program's or command's --help has them.
_virtprof_describe() {
  case $1 in
    # @TABLE@
  *) return 1 ;;
  esac
}

_virtprof_events() {
  local -a events=(${(f)"$(_call_program events $program list 2>/dev/null)"})
  compadd "$@" - ${events%% *}
}

# Its arguments are compadd's options, and then words that the user goes on from.
_virtprof_prefixed() {
  if compset -P '(qemu:|agent:unix:)'; then
    _files
  else
    compadd -S '' - ${(M)@:#[a-z]*[:=]}
  fi
}

_virtprof() {
  local program=$words[1] curcontext=$curcontext state state_descr line result=1
  local -a specs subcommands
  local -A opt_args
  _virtprof_describe $service || return
  (( $#subcommands )) && specs+=('(- *)--help[list the commands]' '(- *)--version[print the release]')
  _arguments -C -s -S : $specs && result=0
  case $state in
  command) _describe command subcommands && result=0 ;;
  arguments)
    curcontext=${curcontext%:*:*}:$service-$words[1]:
    if [[ $words[1] == help ]]; then
      _describe command subcommands && result=0
    else
      _virtprof_describe "$service $words[1]" && _arguments -s -S : $specs && result=0
    fi ;;
  esac
  return result
}

_virtprof "$@"
