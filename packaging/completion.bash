# shellcheck shell=bash
# Completion for virtprof and its programs. It needs bash-completion.

# Sets options, commands, arguments and values, as that program's or command's --help has them.
_virtprof_describe() {
    case $1 in
    # @TABLE@
    *) return 1 ;;
    esac
}

_virtprof_offer() {
    mapfile -t COMPREPLY < <(compgen -W "$*" -- "$cur")
}

# _virtprof_value KIND list|one [WORD]...
_virtprof_value() {
    local kind=$1 form=$2 before='' breaks=${COMP_WORDBREAKS//[^:=]/}
    shift 2
    if [[ $form == list && $cur == *,* ]]; then
        before=${cur%,*}, cur=${cur##*,}
    elif [[ $kind == prefixes && $cur =~ ^(qemu:|agent:unix:)(.*) ]]; then
        before=${BASH_REMATCH[1]} cur=${BASH_REMATCH[2]} kind=file
    fi
    case $kind in
    file) _filedir ;;
    folder) _filedir -d ;;
    pid) _virtprof_offer "$(cd /proc && echo [0-9]*)" ;;
    event) _virtprof_offer "$("${words[0]}" list 2>/dev/null | cut -d' ' -f1)" ;;
    words) _virtprof_offer "$@" ;;
    prefixes) _virtprof_offer "$@" && compopt -o nospace ;;
    esac
    COMPREPLY=("${COMPREPLY[@]/#/"$before"}")
    # bash replaces only what follows the last colon or equals sign.
    local typed=$before$cur
    if [[ $breaks && $typed == *[$breaks]* ]]; then
        COMPREPLY=("${COMPREPLY[@]#"${typed%"${typed##*["$breaks"]}"}"}")
    fi
}

# Completes the command that begins at that index of words, which bash itself has split further.
_virtprof_command() {
    local wanted offset=0 seen=''
    printf -v wanted %s "${words[@]:0:$1}"
    while ((${#seen} < ${#wanted} && offset < COMP_CWORD)); do seen+=${COMP_WORDS[offset++]}; done
    _command_offset "$offset"
}

_virtprof() {
    # shellcheck disable=SC2034 # _init_completion sets them all
    local cur prev words cword options commands arguments index=1 pending='' value
    local -A values
    _init_completion -n := || return
    _virtprof_describe "${1##*/}" || return
    if [[ $commands ]]; then
        if ((cword == 1)) || [[ $cword == 2 && $prev == help ]]; then
            [[ $cur != -* ]] || commands='--help --version'
            _virtprof_offer "$commands"
            return
        fi
        _virtprof_describe "${1##*/} ${words[index++]}" || return
    fi

    for (( ; index < cword; index++)); do
        if [[ $pending ]]; then
            pending=''
        elif [[ $arguments == command && (${words[index]} == -- || ${words[index]} != -*) ]]; then
            [[ ${words[index]} != -- ]] || ((index++))
            _virtprof_command "$index"
            return
        elif [[ ${words[index]} == -* ]]; then
            pending=${values[${words[index]}]-}
        fi
    done
    if [[ ! $pending && $cur == --*=* ]]; then
        pending=${values[${cur%%=*}]-text one} cur=${cur#*=}
    fi

    if [[ $pending ]]; then
        read -ra value <<<"$pending"
        _virtprof_value "${value[@]}"
    elif [[ $cur == -* || $arguments == text ]]; then
        _virtprof_offer "$options"
    elif [[ $arguments == command ]]; then
        _virtprof_command "$cword"
    else
        _virtprof_value "$arguments" one
    fi
}

complete -F _virtprof @PROGRAMS@
