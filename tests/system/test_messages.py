"""What messages name exists, and their remedies work where they are shown."""

import functools
import os
import re
import resource
import shutil
import tempfile
from pathlib import Path

import pytest
from op_lab import NAMES
from profiles import LOST, MACHINE, NO_SYMBOL, START, Frame, Profile
from support import BUILD, ROOT, VIRTPROF, run, virtprof

LITERAL = r'"((?:\\.|[^"\\])*)"'
# Comments and characters are matched so that a quote in one starts no string.
TOKEN = re.compile(rf"/\*.*?\*/|//[^\n]*|'(?:\\.|[^'\\])+'|(?:{LITERAL}(?:\s|\\\n|PRI\w+)*)+", re.S)
OPTION = r"(?<![\w-])--[a-z][\w-]*"
# Another program's command line, up to the end of its clause.
FOREIGN = re.compile(r"\b(perf (record|inject)|virsh dump|jeprof) -[^;\n]*|--cap-add")


@functools.cache
def messages():
    """(file, text) for each string of the source that has words, with its parts joined."""
    found = [(path.relative_to(ROOT / "src"), "".join(re.findall(LITERAL, token[0])))
             for path in sorted((ROOT / "src").rglob("*.[ch]")) for token in TOKEN.finditer(path.read_text()) if token[0][0] == '"']
    return [(path, text.replace("\\n", "\n").replace('\\"', '"')) for path, text in found if " " in text]


def named(pattern):
    found = {(str(path), name) for path, text in messages() for name in re.findall(pattern, FOREIGN.sub("", text))}
    assert found, pattern
    return found


@functools.cache
def help_of(*words):
    done = run(BUILD / words[0], *words[1:], "--help")
    return done.stdout + done.stderr


def commands():
    return re.findall(r"^  (\w+)  ", help_of("virtprof"), re.M)


def options_of(*words):
    """From the list of options: examples and descriptions name those of other commands too."""
    return {option for line in re.findall(r"^ +((?:-\w, )?--[\w-]+)", help_of(*words), re.M) for option in line.split(", ")}


def test_every_option_that_a_message_names_exists():
    own = {"--version"}.union(options_of("virtprof-agent"), *(options_of("virtprof", command) for command in commands()))
    oprofiles = {option for name in NAMES.split() for option in re.findall(OPTION, help_of(name))}
    assert {(path, option) for path, option in named(OPTION)
            if option not in own and not (path.startswith("compat/") and option in oprofiles)} == set()


def test_every_command_that_a_message_names_exists_and_has_those_options():
    prose = "allows alone dies does events in inside is never on points profile reads that used was".split()
    assert {row for row in named(r"(?<![\w/.-])virtprof ([a-z]+)\b") if row[1] not in {*commands(), *prose}} == set()
    lines = named(rf"(?<![\w-])({'|'.join(commands())})((?: --?[a-zA-Z][\w-]*(?: [A-Z_]+)?)+)")
    assert {(path, command, option) for path, (command, rest) in lines for option in re.findall(r" (-[\w-]+)", rest)
            if option not in options_of("virtprof", command)} == set()


def test_every_key_page_check_and_package_that_a_message_names_exists():
    keys = re.findall(r"\b([a-z][a-z-]*)=", help_of("virtprof", "record") + help_of("virtprof", "push"))
    assert {row for row in named(r"(?<![\w.:=-])([a-z][a-z-]*)=(?:FILE|DIR|IMAGE|NAME|URL)\b") if row[1] not in keys} == set()
    # Installed, the pages are not in a folder docs/ of the user's.
    assert {row for row in named(r"[\w/-]+\.md\b") if "/" in row[1] or not any((ROOT / "docs").rglob(row[1]))} == set()
    checks = re.findall(r'vp_finding\(\s*"(\w+)"', (ROOT / "src/perfabi/checks.c").read_text())
    assert {row for row in named(r"virtprof doctor says[^;]*under ([\w ]+)") if set(row[1].split(" and ")) - set(checks)} == set()
    packages = re.findall(r"[\w-]+", (ROOT / "debian/control").read_text())
    assert {row for row in named(r"install the package ([a-z][\w-]+)") if row[1] not in packages} == set()


def test_no_message_uses_our_private_words():
    private = re.compile(r"(?<![\w/-])(reader|probe|catcher|capture program|backlog|copier|fetcher|broker|relay|census|sideband)\b(?![./_-])")
    assert [(path, text) for path, text in messages() if private.search(text)] == []


def test_the_troubleshooting_page_quotes_what_is_said():
    """In the first column of a table of messages, N, X, Y, FILE and an ellipsis stand for what varies."""
    tables = re.findall(r"^\| message \|.*?\n\n", (ROOT / "docs/troubleshooting.md").read_text() + "\n", re.M | re.S)
    quotes = [quote for table in tables for cell in re.findall(r"^\|(.*?)\|", table, re.M) for quote in re.findall(r"`(.*?)`", cell)]
    source = "\0".join(text.replace("%%", "%") for _, text in messages())
    assert len(quotes) > 30
    assert [quote for quote in quotes if not all(part.strip() in source for part in re.split(r"\b(?:[NXY]|FILE)\b|…", quote))] == []


MACHINES = {
    "host": ("host", "perf events"),
    "host with BPF": ("host", "perf events, with stacks by BPF"),
    "kvm": ("kvm", "the host's events and BPF, with no pause"),
    "qemu": ("qemu", "vCPU threads held, memory read directly"),
    "agent": ("agent", "virtprof-agent"),
    "perf.data": ("host", "imported from perf.data"),
    "folded": ("host", "imported folded stacks"),
}


def ledger_of(folder, machine, build_id=b"\1" * 20):
    """{(part, key): "meaning; remedy"} as info prints it, for a machine that has each cause, and some of later releases."""
    profile = Profile()
    kind, method = MACHINES[machine]
    profile.add(MACHINE, 1, "other", kind, "", method, 1, 99)
    for cause in range(48):
        profile.sample([Frame("" if cause else "main", "/no/such/file", unnamed=cause, build_id=build_id)], machine=1, end=cause)
        profile.add(LOST, 1, 0, cause, 1, START)
    text = virtprof("info", "-i", profile.save(folder)).stdout.partition("machine other")[2]
    return {(part, key): line for part, lines in re.findall(r"^  (lost|unnamed|truncated):.*\n((?: +\d+ \w+: .*\n)*)", text, re.M)
            for key, line in re.findall(r"\d+ (\w+): (.*)", lines)}


@pytest.mark.parametrize("machine", MACHINES)
def test_every_cause_has_a_meaning_and_a_remedy(tmp_path, machine):
    ledger = ledger_of(tmp_path, machine)
    assert {part for part, key in ledger if key == "other"} == {"lost", "unnamed", "truncated"}, "raise the range of causes"
    assert len(ledger) > 60
    assert [cause for cause, line in ledger.items() if not re.fullmatch(r"\w.{15,}; \w.{7,}", line)] == [("truncated", "not_recorded")]


@pytest.mark.parametrize("machine, keys, useless", [
    ("perf.data", "ring_full throttled file_unreadable copy_too_short other_stack", r"-F|--stack-size|--buffer-size|record -v|in place"),
    ("folded", "not_imported", r"--symbols|--kallsyms"),
    ("kvm", "ring_full reader_behind guest_read_late guest_not_held unsampled", r"--guest-freq|--buffer-size|ptrace|kvm:PID|as root"),
    ("agent", "ring_full copy_too_short other_stack runtime_not_copied", r"--buffer-size|record -v"),
    ("qemu", "copy_too_short other_stack runtime_not_copied", r"BPF"),
    ("host with BPF", "copy_too_short other_stack runtime_not_copied", r"BPF"),
])
def test_no_remedy_is_one_that_cannot_work_on_that_machine(tmp_path, machine, keys, useless):
    remedies = {key: line for (_, key), line in ledger_of(tmp_path, machine).items() if key in keys.split()}
    assert set(remedies) == set(keys.split())
    assert {key: line for key, line in remedies.items() if re.search(useless, line)} == {}


def test_a_stack_that_ends_with_an_unnamed_guest_has_the_remedy_of_that(tmp_path):
    guest_unknown, encrypted = 9, 11
    profile = Profile()
    profile.add(MACHINE, 1, "web", "qemu", "", "", 1, 99)
    profile.sample([Frame("", "", unnamed=encrypted)], machine=1, end=guest_unknown)
    warning = virtprof("report", "-i", profile.save(tmp_path)).stdout.splitlines()[-1]
    assert warning.count("run virtprof-agent") == 2 and "kernel=" not in warning


def test_a_search_for_symbols_is_advised_only_for_a_file_with_a_build_id(tmp_path):
    def advised(build_id):
        return {key for (part, key), line in ledger_of(tmp_path, "host", build_id=build_id).items() if part == "unnamed" and "report --symbols" in line}

    assert advised(b"\1" * 20) == {"no_symbol", "file_unreadable", "not_in_guest_memory", "symbols_damaged"}
    assert advised(b"") == set()


@pytest.mark.parametrize("name", ["flat.perf-script", "fractional.folded", "plain.pb"])
def test_each_importer_of_names_is_known_for_one(tmp_path, name, monkeypatch):
    method = re.search(r"method: +(.*)", virtprof("info", "-i", ROOT / "tests/inputs" / name).stdout)[1]
    monkeypatch.setitem(MACHINES, name, ("host", method))
    assert ledger_of(tmp_path, name) == ledger_of(tmp_path, "folded")


def test_debuginfod_without_its_library_is_not_silent(tmp_path):
    profile = Profile().sample([Frame("", "/no/such/file", unnamed=NO_SYMBOL, build_id=b"\1" * 20)]).save(tmp_path)
    (tmp_path / "libdebuginfod.so.1").write_text("not a library")
    for urls in "", f"file://{tmp_path}":
        said = virtprof("report", "-i", profile, env={**os.environ, "LD_LIBRARY_PATH": str(tmp_path), "DEBUGINFOD_URLS": urls}).stderr
        assert said.count("install the package libdebuginfod1") == bool(urls)


def record(folder, *options):
    return virtprof("record", "--no-bpf", "-o", folder / "profile", *options, "--", "true").stderr


def test_the_sysctl_for_a_lowered_rate_would_give_that_rate(tmp_path):
    limit = int(Path("/proc/sys/kernel/perf_event_max_sample_rate").read_text())
    if limit >= 1000000:
        pytest.skip("the kernel allows any rate")
    assert "perf_event_max_sample_rate=1000000\n" in record(tmp_path, "-e", "page-faults", "-F", 1000000)
    remedy = "no clock goes faster" if limit >= 100000 else "perf_event_max_sample_rate=100000\n"
    assert remedy in record(tmp_path, "-e", "cpu-clock", "-F", 1000000)


def test_a_stack_size_that_cannot_be_had_is_not_lowered_in_silence(tmp_path):
    assert "--stack-size" not in record(tmp_path, "--stack-size", "64K")
    assert "--stack-size is lowered to 64K for the host, as BPF does not copy its stacks: --no-bpf was given" in record(tmp_path, "--stack-size", "1M")


def test_buffers_take_the_hard_limit_on_locked_memory_and_say_when_that_is_too_low():
    hard = resource.getrlimit(resource.RLIMIT_MEMLOCK)[1]
    enough = 2**21 * os.cpu_count()
    if 0 <= hard < enough or int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) not in range(3):
        pytest.skip("users may lock too little memory, or any amount, or may not profile")
    user = {"user": 65533, "group": 65533, "extra_groups": []} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        program = shutil.copy(VIRTPROF, folder)

        def record_within(size):
            return run(program, "record", "-e", "cpu-clock", "--buffer-size", size, "--", "sh", "-c", "ulimit -l", cwd=folder, **user,
                       preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_MEMLOCK, (0, enough)))

        done = record_within("1M")
        assert "--buffer-size" not in done.stderr
        assert done.stdout == "0\n", "the command keeps its own limit"
        assert re.search(r"--buffer-size is lowered to \d+K.*perf_event_mlock_kb=2097152\n", record_within("1G").stderr)
