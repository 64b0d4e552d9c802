"""No command passes on what could steer a terminal, wherever the name came from."""

import os
import pty
import re
import shutil
import subprocess

import profiles as p
import pytest
from op_sessions import put, sample_file
from perfdata import PerfData
from profiles import Frame, Profile
from support import BUILD, PROGRAMS, VIRTPROF, need, run

pytestmark = pytest.mark.parsers
# ESC, BEL, CSI as a raw byte and in UTF-8, DEL, and the marks, overrides and isolates of direction.
EVIL = "\x1b]\x07\udc9b\x9b\x7f\u202e\u2066\u200f\u061c"
STEERING = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\udc80-\udcff]")
VIEWS = ["report --callers --sort machine,cgroup,process,thread,event,image,symbol,line", "report --json --inline", "info", "info --json",
         "script", "annotate", "annotate --json", "export --format folded", "export --format speedscope", "export --format firefox",
         "export --format html", "report --machine none", "report --symbol none", "annotate none", "archive -o tar"]


def assert_harmless(program, *words, named=True, **options):
    done = subprocess.run([BUILD / program, *words], capture_output=True, timeout=60, stdin=subprocess.DEVNULL, **options)
    text = (done.stdout + done.stderr).decode(errors="surrogateescape")
    found = STEERING.search(text)
    assert not found and done.returncode in (0, 1, 2, 127), ascii((program, words, found and text[max(0, found.start() - 80) : found.end()]))
    assert not named or "x1b" in text or "u001b" in text.lower(), ascii((program, words, text[:400]))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A real program with such a path, symbol and source, and profiles that have such names in every field."""
    need("gcc", "objcopy", "objdump", "nm")
    folder = tmp_path_factory.mktemp("escapes")
    source = (PROGRAMS / "two_lines.c").read_text().replace("/* most */", f"/* {EVIL} */")
    (folder / f"{EVIL}.c").write_bytes(os.fsencode(source))
    run("gcc", "-O1", "-g", "-w", "-no-pie", "-o", "app", f"{EVIL}.c", cwd=folder)
    work = next(int(line[:16], 16) for line in run("nm", folder / "app").stdout.splitlines() if line.endswith(" work"))
    app = folder / EVIL
    run("objcopy", f"--redefine-sym=work={EVIL}", folder / "app", app)
    assert_harmless("virtprof", "record", "-o", f"real{EVIL}", "-e", "cpu-clock:u", app, "0.05", cwd=folder)
    shutil.copy(folder / f"real{EVIL}", folder / "real")

    profile = Profile(EVIL)
    profile.add(p.BEGIN, p.START, 0, EVIL)
    profile.add(p.MACHINE, 1, EVIL, EVIL, EVIL, EVIL, 1, 99)
    profile.add(p.COUNTER, 0, EVIL, EVIL, EVIL, 1, 0)
    profile.add(p.NOTE, 1, EVIL, EVIL)
    profile.add(19, 1, p.START, EVIL, 1, 1, 0, 0)  # exits
    profile.sample([Frame("", f"/{EVIL}", unnamed=p.NO_SYMBOL, build_id=b"1234"), Frame(EVIL, EVIL)], machine=1, process=EVIL, cgroup=EVIL)
    profile.save(folder).rename(folder / "made")
    (folder / "folded").write_bytes(os.fsencode(f"[guest {EVIL}];{EVIL};{EVIL} 1\n"))
    (folder / "bad").write_bytes(os.fsencode(f"a;b 1\na;b 1{EVIL}\n"))
    (folder / "perf.data").write_bytes(PerfData().name(10, "\x1b[2J").map(10, 0, 0x2000, "/\x1b[2J").sample(0x1000).as_file())

    own = f"{{root}}{app}"
    put(folder / "session", own, own, sample_file([(work - 0x400000, 10)], mtime=int(app.stat().st_mtime)), name=f"{EVIL}.1.0.all.all.all")
    put(folder / "session", own, f"{{root}}/gone{EVIL}", sample_file([(0, 10)]), name=f"{EVIL}.1.0.all.all.all")
    put(folder / "session", own, own, b"damaged", name=EVIL)
    (folder / "ours").mkdir()
    shutil.copytree(folder / "session/samples", folder / "ours/samples", ignore=shutil.ignore_patterns("{root}"))
    for name in "real", "made":
        shutil.copy(folder / name, folder / f"ours/samples/current/{name}.data")
    return folder


@pytest.mark.parametrize("view", VIEWS)
def test_views(folder, view):
    for name in "real", "made", "folded", "perf.data", "session":
        assert_harmless("virtprof", *view.split(), "-i", name, cwd=folder, named=name == "made" and view in ("script", "info"))


@pytest.mark.parametrize("words", ["diff real made", "diff real made --json", "import bad", "import session", "merge made @=made -o @merged",
                                   "report -i @none", "report -i made --sort @", "report --@", "@", "record -- @none", "record -e @ true",
                                   "record --guest qemu:@,name=@", "stat -e cpu-clock -- ./@ 0.01", "stat -e @ true",
                                   "top -e cpu-clock:u -- ./@ 0.05", "daemon --dir made/@ -- true"])
def test_other_commands_and_their_errors(folder, words):
    assert_harmless("virtprof", *[word.replace("@", EVIL) for word in words.split()], cwd=folder, named=not words.startswith("stat -e cpu"))


@pytest.mark.parametrize("words", ["opreport", "opreport -l -f -g -d", "opreport -c", "opreport --xml -d", "opreport @none", "opreport --@",
                                   "opannotate --source", "opannotate --assembly", "opannotate --source --assembly", "opannotate --source -d @",
                                   "oparchive -l", "oparchive -o archive", "opgprof"])
def test_oprofiles_reports(folder, words):
    program, *rest = [word.replace("@", EVIL) for word in words.split()]
    for session in "session", "ours":
        assert_harmless(program, "--session-dir", session, *rest, cwd=folder, named=program == "opreport" and "-l" in rest)


def test_ocount(folder):
    assert_harmless("ocount", "-e", "cpu-clock", f"./{EVIL}", "0.01", cwd=folder)


@pytest.mark.parametrize("words", ["export --format pprof", "export --format pprof -o -", "export --format pprof -o /dev/stdout",
                                   "export --format pprof -o TTY", "archive -o -", "archive -o TTY"])
def test_binary_output_is_refused_to_a_terminal(folder, words):
    ours, theirs = pty.openpty()
    done = subprocess.run([VIRTPROF, *words.replace("TTY", os.ttyname(theirs)).split(), "-i", folder / "made"], stdout=theirs, stderr=subprocess.PIPE, timeout=60)
    os.set_blocking(ours, False)
    assert done.returncode == 2 and b"terminal" in done.stderr
    with pytest.raises(BlockingIOError):
        os.read(ours, 1)
    os.close(ours)
    os.close(theirs)
