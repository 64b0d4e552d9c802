"""The manual pages and the completions, which the build makes from the programs' --help."""

import contextlib
import os
import pty
import re
import select
import subprocess
from pathlib import Path

import pytest
from op_lab import NAMES
from support import BUILD, ROOT, SANITIZED, need, run, virtprof

MADE = BUILD / "packaging"
BASH_COMPLETION = Path("/usr/share/bash-completion/bash_completion")
pytestmark = pytest.mark.skipif(SANITIZED, reason="a sanitized build makes neither")

# Ctrl-T prints the line as it stands, and empties it.
SHELLS = {
    "bash": (["--norc", "--noprofile"], f""". {BASH_COMPLETION}; . {MADE}/virtprof; unset HISTFILE
        bind -x '"\\C-t": printf "<%s%s>\\n" @ "$READLINE_LINE"; READLINE_LINE='"""),
    "zsh": (["-f"], f"""fpath=({MADE} $fpath); autoload -U compinit; compinit -u -D; bindkey -e
        show() {{ printf '<%s%s>\\n' @ "$BUFFER"; BUFFER= }}; zle -N show; bindkey '^T' show"""),
}
COMPLETIONS = {
    "virtprof ann": "virtprof annotate",
    "virtprof help dae": "virtprof help daemon",
    "virtprof --ver": "virtprof --version",
    "virtprof record --off": "virtprof record --off-cpu",
    "virtprof record --html nig": r"virtprof record --html night\ shift.data",
    "virtprof stacks --wait lo": "virtprof stacks --wait lock",
    "virtprof report --off": "virtprof report --off",
    "virtprof export --format spe": "virtprof export --format speedscope",
    "virtprof export --format=pp": "virtprof export --format=pprof",
    "virtprof export -f fi": "virtprof export -f firefox",
    "virtprof report --sort machine,sy": "virtprof report --sort machine,symbol",
    "virtprof diff a b --by st": "virtprof diff a b --by stack",
    "virtprof record --guest lib": "virtprof record --guest libvirt:",
    "virtprof record --guest agent:vs": "virtprof record --guest agent:vsock:",
    "virtprof record --guest=agent:x": "virtprof record --guest=agent:xen:",
    "virtprof top --guest qemu:web": "virtprof top --guest qemu:web.qmp",
    "virtprof stat --guest x": "virtprof stat --guest x",
    "virtprof stat -e task-clock,minor-f": "virtprof stat -e task-clock,minor-faults",
    "virtprof daemon --push py": "virtprof daemon --push pyroscope=",
    "virtprof report -i nig": r"virtprof report -i night\ shift.data",
    "virtprof report --limit nig": "virtprof report --limit nig",
    "virtprof report --symbols w": "virtprof report --symbols windows/",
    "virtprof merge -o out nig": r"virtprof merge -o out night\ shift.data",
    "virtprof serve w": "virtprof serve windows/",
    "virtprof record --guest xen:1 -F 99 -- opgp": "virtprof record --guest xen:1 -F 99 -- opgprof",
    "virtprof record -o out -- opreport --sym": "virtprof record -o out -- opreport --symbols",
    "virtprof-agent --on": "virtprof-agent --once",
    "opcontrol --separate=library,ke": "opcontrol --separate=library,kernel",
    "opreport -D sm": "opreport -D smart",
    "operf -g opgp": "operf -g opgprof",
}


def all_programs():
    commands = re.findall(r"^  (\w+)  ", virtprof("--help").stdout, re.M)
    assert len(commands) > 15
    return [["virtprof"], *(["virtprof", name] for name in commands), ["virtprof-agent"], *([name] for name in NAMES.split())]


def help_of(program, *command):
    done = run(BUILD / program, *command, "--help")
    return done.stdout + done.stderr


def long_options(text):
    return set(re.findall(r"(?<![\w-])--[a-z][\w-]*", text))


def test_each_page_has_all_of_the_help_and_no_warning():
    need("groff")
    for words in all_programs():
        done = run("groff", "-man", "-Tutf8", "-ww", "-P-cbou", MADE / "man1" / f"{'-'.join(words)}.1")
        assert done.stderr == "", words
        said = set(help_of(*words).partition("\n")[2].split()) - {"Usage:", "Options:", "Commands:", "Examples:"}
        page = done.stdout.replace("\u2010", "?")  # a hyphen, which cannot be pasted into a shell
        assert [word for word in said if word.removesuffix(":") not in page] == [], words


@pytest.mark.parametrize("name", [name for name in NAMES.split() if name != "oprofiled"])
def test_oprofiles_help_has_the_options_of_the_source(name):
    """virtprof's help is printed from its tables, but these programs' is written apart from theirs."""
    folder = ROOT / "src/compat/oprofile"
    source, text = (folder / f"{name}.c").read_text(), help_of(name).partition("Examples:")[0]
    if name == "opcontrol":
        assert long_options(text) == set(re.findall(r'"(--[\w-]+)"', source + (folder / "settings.c").read_text()))
        return
    for macro, body in re.findall(r"#define (OP_\w+_OPTIONS)(.*?[^\\])\n", (folder / "spec.h").read_text(), re.S):
        source += body if macro in source else ""
    table = re.findall(r'"([\w-]+)", ([01]), 0, (?:\'(.)\')?', source)
    assert long_options(text) == {f"--{option}" for option, _, _ in table}
    described = re.findall(r"^  (?:-(.), |    )--([\w-]+)( [A-Z])?", text, re.M)
    for letter, option, value in described:
        assert any(row[:2] == (option, str(int(bool(value)))) and letter in ("", row[2]) for row in table), option


@pytest.mark.parametrize("command, option", [("export", "--format"), ("report", "--sort"), ("diff", "--by"), ("record", "--guest")])
def test_the_values_offered_are_those_that_the_program_takes(command, option, tmp_path):
    script = f". {MADE}/virtprof; declare -A values; _virtprof_describe 'virtprof {command}'; echo ${{values[{option}]}}"
    offered = {word.partition(":")[0] for word in run("bash", "-c", script).stdout.split()[2:]}
    files = ["old", "new"] if command == "diff" else []
    refusal = virtprof(command, *files, option, "zzzzzzzzzzzz:z", status=2, cwd=tmp_path).stderr
    assert offered == set(re.search(r"choose from: (.*)", refusal)[1].split(", "))


@contextlib.contextmanager
def interactive(shell, folder):
    """Gives a function that types a line and Tab, and returns what the line became."""
    options, setup = SHELLS[shell]
    (folder / ".setup").write_text(setup)
    ours, theirs = pty.openpty()
    process = subprocess.Popen([shell, *options, "-i"], stdin=theirs, stdout=theirs, stderr=theirs, cwd=folder, start_new_session=True,
                               env={"PATH": f"{BUILD}:/usr/bin:/bin", "TERM": "vt100", "HOME": str(folder), "PS1": "ready:"})

    def answer(keys, pattern):
        os.write(ours, keys.encode())
        seen = ""
        while not (match := re.search(pattern, seen, re.S)):
            assert select.select([ours], [], [], 60)[0], seen
            seen += os.read(ours, 65536).decode(errors="replace")
        return match

    try:
        answer("", "ready:")
        answer(". ./.setup; PS1=again$((1 + 1))\n", "again2")
        yield lambda line: answer(line + "\t\x14", r"<@(.*?)>\r?\n.*again2" if shell == "bash" else r"<@(.*?)>")[1]
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)


@pytest.mark.parametrize("shell", SHELLS)
def test_completion_in_a_real_shell(shell, tmp_path):
    need(shell)
    if shell == "bash" and not BASH_COMPLETION.exists():
        pytest.skip("bash-completion is not installed")
    (tmp_path / "windows").mkdir()
    (tmp_path / "web.qmp").touch()
    (tmp_path / "night shift.data").touch()
    wanted = COMPLETIONS | {f"{' '.join(words)} --hel": f"{' '.join(words)} --help" for words in all_programs()}
    with interactive(shell, tmp_path) as complete:
        assert {line: re.sub("[ ,]$", "", complete(line)) for line in wanted} == wanted
        assert complete("virtprof record --guest lib").endswith(":"), "no space may follow"
