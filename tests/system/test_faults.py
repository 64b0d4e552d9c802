"""Allocations and writes that fail. A command then gives its whole output, or else says why and loses nothing."""

import gzip
import os
import re
import resource
import shutil
import signal
import subprocess

import pytest
from op_sessions import put, sample_file
from perfdata import PerfData, zstd_frame
from profiles import host_and_guest
from support import BUILD, PROGRAMS, SANITIZED, build_program, info, need, run, virtprof

OLD = {"out": b"the last one", "out.old": b"the one before"}
TO_STDOUT = ["virtprof report -i ../mixed", "virtprof report -i ../mixed --json --callers", "virtprof info -i ../mixed --json",
             "virtprof script -i ../mixed", "virtprof report -i ../real --inline --sort symbol,line", "virtprof annotate -i ../real.tar work",
             "virtprof diff ../mixed ../real --json", "virtprof report -i ../folder", "virtprof report -i ../perf.data",
             "opreport --session-dir ../session -l", "opannotate --session-dir ../session --source"]
TO_FILES = [*(f"virtprof export -i ../mixed --format {name} -o out" for name in ("html", "folded", "pprof", "speedscope", "firefox")),
            "virtprof import ../pprof -o out", "virtprof import ../folded.gz -o out", "virtprof merge ../mixed ../real -o out",
            "virtprof archive -i ../real -o out", "virtprof diff ../mixed ../real -o out",
            "opreport --session-dir ../session --xml -o out", "opgprof --session-dir ../session -o out"]
TO_TREES = ["oparchive --session-dir ../session -o tree", "opannotate --session-dir ../session --source -o tree"]
QUICK_POINTS = 6


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    need("objdump", "nm")
    folder = tmp_path_factory.mktemp("faults")
    build_program("faults.c", folder, "-shared", "-fPIC")
    shutil.copy(PROGRAMS / "two_lines.c", folder)
    run("gcc", "-O1", "-g", "-gz", "-no-pie", "-o", "app", "two_lines.c", cwd=folder)
    virtprof("record", "-o", "real", "-e", "cpu-clock:u", "./app", 0.05, cwd=folder)
    virtprof("archive", "-i", "real", "-o", "real.tar", cwd=folder)
    host_and_guest().save(folder).rename(folder / "mixed")
    virtprof("export", "-i", "mixed", "--format", "pprof", "-o", "pprof", cwd=folder)
    (folder / "folded.gz").write_bytes(gzip.compress(b"app;main;parse 12\n"))
    records = PerfData().name(10, "app").sample(0x1000).records
    (folder / "perf.data").write_bytes(PerfData().compressed(zstd_frame((records, 1))).as_file())
    (folder / "folder").mkdir()
    for name in "1.data", "2.data":
        shutil.copy(folder / "real", folder / "folder" / name)
    work = next(int(line[:16], 16) for line in run("nm", folder / "app").stdout.splitlines() if line.endswith(" work"))
    own = f"{{root}}{folder}/app"
    put(folder / "session", own, own, sample_file([(work - 0x400000, 10)], mtime=int((folder / "app").stat().st_mtime)))
    return folder


def without_speed(output):
    """OProfile's reports give the CPU's speed of the moment."""
    return re.sub(rb'speed \S+ MHz|mhz="\S+"', b"", output)


class Trial:
    """Runs a command in a folder that holds OLD, and keeps all that came of it."""

    def __init__(self, inputs, command, fault="", at=0, **options):
        if fault and SANITIZED:
            pytest.skip("the sanitizers replace the same functions")
        folder = inputs / "trial"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for name, content in OLD.items():
            (folder / name).write_bytes(content)
        settings = {"LD_PRELOAD": str(inputs / "faults"), "FAULT": fault, "FAULT_AT": str(at), "FAULT_COUNT": str(inputs / "count")}
        program, *words = command.split()
        done = subprocess.run([BUILD / program, *words], cwd=folder, env=os.environ | (settings if fault else {}), timeout=60,
                              **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL, **options})
        self.status, self.printed, self.said = done.returncode, done.stdout, done.stderr.decode()
        self.files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
        self.folder, self.name = folder, f"{command}, {fault} {at}: status {self.status}, {self.said}"

    def result(self):
        """Profiles and archives differ from run to run in their times and serial numbers."""
        content = self.files["out"]
        if content.startswith(b"VIRTPROF"):
            return virtprof("script", "-i", self.folder / "out").stdout, info(self.folder / "out")["complete"]
        if content[257:262] == b"ustar":
            return run("tar", "tf", self.folder / "out").stdout
        return without_speed(self.printed), {name: without_speed(content) for name, content in self.files.items()}

    def assert_clean_failure(self, *causes):
        assert self.status == 1 and any(cause in self.said for cause in causes), self.name
        assert {name: content for name, content in self.files.items() if not name.startswith("tree/")} == OLD, self.name


def points(inputs, most):
    calls = int((inputs / "count").read_text())
    return range(1, calls + 1, max(1, calls // most))


def sweep(inputs, command, fault, most, *causes):
    expected = Trial(inputs, command, fault)
    assert expected.status == 0, expected.name
    whole, failures = expected.result(), 0
    for at in points(inputs, most):
        trial = Trial(inputs, command, fault, at)
        if trial.status == 0:
            assert trial.result() == whole, trial.name
        else:
            trial.assert_clean_failure(*causes)
            failures += 1
    return failures


@pytest.mark.parametrize("most", [QUICK_POINTS, pytest.param(2000, marks=pytest.mark.long)])
@pytest.mark.parametrize("command", TO_STDOUT + TO_FILES + TO_TREES)
@pytest.mark.slow
def test_each_allocation(inputs, command, most):
    assert sweep(inputs, command, "alloc", most, "out of memory", "Cannot allocate memory") > 0


@pytest.mark.parametrize("command", [command for command in TO_FILES if command.split()[1] in ("import", "merge", "archive")] + TO_TREES[:1])
def test_each_write(inputs, command):
    assert sweep(inputs, command, "write", QUICK_POINTS, "No space left") > 0
    assert Trial(inputs, command, "short", 100).result() == Trial(inputs, command).result()


@pytest.mark.parametrize("command", TO_FILES + TO_TREES)
def test_a_failure_to_close_or_to_reach_the_disk(inputs, command):
    assert sweep(inputs, command, "finish", QUICK_POINTS, "Input/output error") == len(points(inputs, QUICK_POINTS)) > 0


def limit_files(size):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    return limit


@pytest.mark.parametrize("command", TO_FILES + TO_TREES)
def test_a_file_that_cannot_grow(inputs, command):
    """This reaches stdio's writes, which no preloaded library can."""
    Trial(inputs, command, preexec_fn=limit_files(16)).assert_clean_failure("File too large")


@pytest.mark.parametrize("command", [*TO_STDOUT, "virtprof export -i ../mixed --format html", "virtprof archive -i ../real -o -",
                                     "virtprof stat -e cpu-clock true", "virtprof --help", "ophelp --version"])
def test_a_full_or_closed_standard_output(inputs, command):
    with open("/dev/full", "wb") as full:
        Trial(inputs, command, stdout=full).assert_clean_failure("No space left")
    reader, writer = os.pipe()
    os.close(reader)
    statuses = [Trial(inputs, command, stdout=writer, restore_signals=default).status for default in (True, False)]
    os.close(writer)
    assert statuses[0] in (1, -signal.SIGPIPE) and statuses[1] == 1


@pytest.mark.parametrize("fault, most, causes", [
    ("alloc", QUICK_POINTS, ("out of memory", "Cannot allocate memory")), ("write", 3, ("No space left",)), ("finish", 3, ("Input/output",)),
    pytest.param("alloc", 400, ("out of memory", "Cannot allocate memory"), marks=pytest.mark.long)])
def test_a_recording_leaves_the_old_file_and_lets_its_command_go(inputs, fault, most, causes):
    """A command that was left stopped would hold the pipes open, and the trial would time out."""
    command = "virtprof record -o out -e cpu-clock:u -- ../app 0.02"
    assert Trial(inputs, command, fault).status == 0
    failures = 0
    for at in points(inputs, most):
        trial = Trial(inputs, command, fault, at)
        assert OLD["out"] in trial.files.values(), trial.name
        if trial.status == 0:
            assert info(trial.folder / "out")["complete"] and "work" in virtprof("report", "-i", trial.folder / "out").stdout, trial.name
        else:
            assert trial.status == 1 and any(cause in trial.said for cause in causes), trial.name
            failures += 1
    assert failures > 0
