"""A process of ours, or one that we run, that crashes is said to have, with its signal."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from lab import Machine
from support import BUILD, VIRTPROF, build_program, descendants, info, run, start_recording, virtprof, wait_until

# The sanitizers leave this one alone.
SIGNAL, CRASHED = signal.SIGILL, "crashed with signal 4 (SIGILL)"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def command(line):
    program, *words = line.split()
    return [BUILD / program, *words]


@pytest.mark.parametrize("line", ["virtprof record", "virtprof top", "virtprof stat -e task-clock", "ocount -e PAGE_FAULTS", "operf"])
def test_the_command(line):
    assert "crashed with signal 11 (SIGSEGV)" in run(*command(line), "sh", "-c", "ulimit -c 0; kill -SEGV $$", status=None).stderr


@pytest.mark.parametrize("line, profile", [("virtprof top -o live", "live"), ("operf", "oprofile_data/samples/current/0001.data")])
def test_the_recorder_of_another_program(line, profile):
    with subprocess.Popen([*command(line), "-p", str(os.getpid())], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as parent:
        wait_until(lambda: Path(profile).exists() and Path(profile).stat().st_size > 16)
        os.kill(descendants(parent.pid)[0], SIGNAL)
        assert f"recorder {CRASHED}" in parent.stderr.read()
    assert parent.returncode != 0


def test_objdump(here):
    virtprof("record", build_program("split.c", here), 0.1)
    (here / "objdump").write_text("#!/bin/sh\nulimit -c 0; kill -ILL $$\n")
    (here / "objdump").chmod(0o755)
    done = virtprof("annotate", "sixty", status=None, env=os.environ | {"PATH": str(here)})
    assert f"objdump {CRASHED}" in done.stdout + done.stderr


def test_a_helper_of_the_daemon(here):
    words = ["daemon", "--dir", "windows", "--metrics", "127.0.0.1:0", "-p", str(os.getpid())]
    with open("log", "w") as log, subprocess.Popen([VIRTPROF, *words], stderr=log) as daemon:
        try:
            wait_until(lambda: descendants(daemon.pid))
            os.kill(descendants(daemon.pid)[0], SIGNAL)
            wait_until(lambda: CRASHED in (here / "log").read_text())
        finally:
            daemon.terminate()


@pytest.fixture(scope="module")
def guest():
    """Its firmware is all that it runs."""
    with Machine(memory=32) as machine:
        yield machine


@pytest.mark.lab
@pytest.mark.parametrize("name", ["virtprof-reader", "virtprof-probe"])
def test_the_processes_of_a_guest(guest, name):
    with start_recording("profile", "--guest", f"qemu:{guest.socket}", stderr=subprocess.PIPE, text=True) as recorder:
        wait_until(lambda: info("profile")["samples"] > 0)
        (pid,) = (pid for pid in descendants(recorder.pid) if Path(f"/proc/{pid}/comm").read_text() == name + "\n")
        os.kill(pid, SIGNAL)
        assert f"the process that read it {CRASHED}" in recorder.stderr.read()
    assert guest.qmp("query-status")["running"]
    wait_until(lambda: not any(") t " in path.read_text() for path in Path(f"/proc/{guest.pid}/task").glob("*/stat")))
