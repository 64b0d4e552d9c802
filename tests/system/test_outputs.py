"""No profile is lost to a run that fails, nor to two uses of one path."""

import os
import resource
import signal
import subprocess

import pytest
from profiles import host_and_guest
from support import BUILD, VIRTPROF, build_program, info, run, start_recording, virtprof, wait_until

OLD = {"out": b"the last one", "out.old": b"the one before"}
CANNOT_START = {"interpreter": (b"#!/no/such/shell -e\ntrue\n", "/no/such/shell, the interpreter of ./script"),
                "CR LF": (b"#!/bin/sh\r\ntrue\r\n", "CR LF"),
                "env": (b"#!/usr/bin/env no-such-shell\ntrue\n", "status 127"),
                "env and CR LF": (b"#!/usr/bin/env sh\r\ntrue\r\n", "CR LF"),
                "option and CR LF": (b"#!/bin/sh -e\r\ntrue\r\n", "CR LF")}
RUNNERS = ["virtprof record -o out", "virtprof record -o /dev/null --save-events out", "virtprof top -o out",
           "virtprof stat -e task-clock -o out", "ocount -e PAGE_FAULTS -f out"]


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, content in OLD.items():
        (tmp_path / name).write_bytes(content)
    return tmp_path


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".log"}


def command(line):
    program, *words = line.split()
    return [BUILD / program, *words]


def script(folder, text):
    (folder / "script").write_bytes(text)
    (folder / "script").chmod(0o755)
    return "./script"


@pytest.mark.parametrize("kind", CANNOT_START)
@pytest.mark.parametrize("line", [*RUNNERS, "operf"])
def test_a_command_that_cannot_start_displaces_nothing(here, line, kind):
    text, cause = CANNOT_START[kind]
    for _ in range(2 * (line == "operf")):
        run(BUILD / "operf", "true")
    words = [*command(line), script(here, text)]
    before = files(here)
    done = run(*words, status=None)
    assert done.returncode != 0 and cause in done.stderr and "command not found" not in done.stderr
    assert files(here) == before


def test_a_missing_loader_is_not_a_missing_command(here):
    program = build_program("split.c", here, "-Wl,--dynamic-linker=/no/such/ld.so")
    assert "dynamic loader" in virtprof("record", "-o", "new", program, status=127).stderr
    assert files(here).keys() == {*OLD, "split"}


def test_a_command_that_worked_and_then_failed_is_kept(here, split):
    virtprof("record", "-o", "out", "sh", "-c", f"{split} 0.2; exit 127", status=127)
    assert info("out")["samples"] > 50 and files(here)["out.old"] == OLD["out"]


@pytest.mark.parametrize("line, room", [*((line, 0) for line in RUNNERS), (RUNNERS[0], 400), (RUNNERS[2], 400)])
def test_a_disk_that_is_full_at_once_displaces_nothing(here, split, line, room):
    """400 bytes take the header and the first chunk, but no samples."""
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    assert "too large" in run(*command(line), split, 0.1, status=1, preexec_fn=limit).stderr
    assert files(here) == OLD


def test_a_kill_leaves_the_old_profile_or_the_new_samples(here, busy):
    with subprocess.Popen([VIRTPROF, "record", "-o", "out", "-e", "alignment-faults", "-p", str(busy.pid)]) as recorder:
        wait_until(lambda: any(len(content) > 16 for content in files(here).values()))
        assert "another virtprof is writing" in virtprof("record", "-o", "out", "true", status=1).stderr
        assert "another virtprof is writing" in virtprof("record", "-o", "out.old", "true", status=1).stderr
        recorder.kill()
    assert OLD.items() < files(here).items()
    with subprocess.Popen([VIRTPROF, "record", "-o", "out", "-p", str(busy.pid)]) as recorder:
        wait_until(lambda: sorted(os.listdir()) == [*OLD] and (here / "out.old").read_bytes() == OLD["out"])
        recorder.kill()
    assert info("out")["samples"] > 0


@pytest.mark.parametrize("option", ["-o -", "-o /dev/stdout", "-o /dev/null --save-events -"])
def test_the_commands_output_stays_out_of_the_profile(here, split, option):
    with open("piped", "wb") as piped:
        said = subprocess.run([VIRTPROF, "record", *option.split(), "sh", "-c", f"echo hello; {split} 0.1; echo world"],
                              stdout=piped, stderr=subprocess.PIPE, text=True, check=True).stderr
    if "save" in option:
        virtprof("record", "--replay", "piped", "-o", "replayed")
    facts = info("replayed" if "save" in option else "piped")
    assert "hello\n" in said and "world\n" in said and facts["complete"] and facts["samples"] > 20


def test_messages_stay_out_of_the_profile():
    done = subprocess.run([VIRTPROF, "record", "-o", "-", "true"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert done.returncode == 2 and b"standard error" in done.stdout and b"VIRTPROF" not in done.stdout


def test_a_running_recorder_keeps_its_path(here, busy):
    host_and_guest().save(here)
    (here / "link").symlink_to("live.old")
    (here / "folder").symlink_to(".")
    (here / "a.folded").write_text("a;b 1\n")
    with start_recording("live.old", "-p", busy.pid) as recorder:
        try:
            before = sorted(os.listdir())
            for line in ["record -o live.old touch ran", "record -o live touch ran", "record -o link touch ran",
                         f"record -o {here}/folder/live.old touch ran", "record --save-events live.old touch ran",
                         "top -o live.old touch ran", "stat -o live.old touch ran", "import a.folded -o live.old",
                         "merge profile.data -o live", "archive -i profile.data -o live.old",
                         "export -i profile.data -f folded -o live.old"]:
                assert "another virtprof is writing" in virtprof(*line.split(), status=1).stderr, line
            assert sorted(os.listdir()) == before
        finally:
            recorder.terminate()
    assert info("live.old")["complete"]


def test_a_running_operf_keeps_its_session(here, split, busy):
    run(BUILD / "operf", split, 0.05)
    samples = here / "oprofile_data/samples"
    first = (samples / "current/0001.data").read_bytes()
    with subprocess.Popen([BUILD / "operf", "-p", str(busy.pid)]) as operf:
        try:
            wait_until((samples / "previous").exists)
            for more in [], ["--append"]:
                assert "another operf" in run(BUILD / "operf", *more, "true", status=1).stderr
        finally:
            operf.terminate()
    assert (samples / "previous/0001.data").read_bytes() == first and info(samples / "current")["samples"] > 0


@pytest.mark.parametrize("line", [
    "record -o out --save-events out true", "record -o new --save-events ./folder/new true", "record -o new --save-events to-new true",
    "record -o out --save-events hard true", "record -o out --save-events out.old true", "record -o new.old --save-events new true",
    "record -o - --save-events /dev/stdout true", "record --save-events virtprof.data true", "top -o new --save-events new true",
    "record -o new --control new true", "record -o out --replay out.old", "record -o x --mappings x.old true",
    "record -o script ./script", "stat -o script ./script", "import x.old -o x", "import x.old -o folder/x.old", "import - -o x",
    "import x.old --kallsyms out -o out", "import history -o history/1.data", "merge p.old x.old -o p", "merge a=p.old -o p.old",
    "archive -i p.old -o p", "archive -i p.old -o p.old", "export -i p.old -f folded -o to-p", "diff p.old x.old -o x.old",
    "export -i history -f folded -o history/1.data", "daemon --dir d --config empty --metrics-file empty true"])
def test_an_output_that_is_also_something_else_is_refused(here, line):
    (here / "history").mkdir()
    for name in "p.old", "history/1.data":
        host_and_guest().save(here).rename(name)
    (here / "x.old").write_text("a;b 1\n")
    (here / "empty").touch()
    script(here, b"#!/bin/sh\n")
    for link, target in {"folder": ".", "to-new": "new", "to-p": "p.old"}.items():
        os.symlink(target, link)
    os.link("out", "hard")
    before = files(here), sorted(os.listdir())
    with open("x.old") as piped:
        said = virtprof(*line.split(), status=2, stdin=piped).stderr
    assert any(cause in said for cause in ("same file", "an input", "would replace")), said
    assert (files(here), sorted(os.listdir())) == before
