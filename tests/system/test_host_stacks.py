"""`stacks` on processes of the host."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from manual import shown
from runtimes import SCRIPTS, compile_java, program, running, versions
from support import VIRTPROF, build_program, eventually, run, virtprof
from waiting import assert_deadlock, assert_java_locks, stacks, tasks_in, the_one

NOBODY = 65534


@pytest.fixture(scope="module")
def folder():
    """One that any user may read, with virtprof and two builds of held_up."""
    with tempfile.TemporaryDirectory() as path:
        os.chmod(path, 0o755)
        shutil.copy(VIRTPROF, path)
        build_program("held_up.c", path)
        build_program("held_up.c", path, "-O0", "-fno-omit-frame-pointer", output="framed")
        yield Path(path)


@pytest.fixture(params=["ourselves", "nobody"])
def user(request):
    """Only root has BPF, which gives a sleeping thread's registers. Others have /proc, and may stop it."""
    if request.param == "nobody" and os.geteuid() != 0:
        pytest.skip("only root can be another user")
    return {"user": NOBODY, "group": NOBODY} if request.param == "nobody" else {}


def tasks_of(process, folder, user):
    return tasks_in(run(folder / "virtprof", "stacks", "-p", process.pid, "--json", **user).stdout)


@pytest.mark.parametrize("build", ["held_up", "framed"])
def test_a_deadlock(folder, user, build):
    with running([folder / build, "deadlock"], **user) as process:
        eventually(lambda: assert_deadlock(tasks_of(process, folder, user)))
        assert "A deadlock:" in virtprof(*shown("virtprof stacks -p 1234", {"1234": process.pid}).split()[1:]).stdout


def test_a_call_that_a_stop_would_end_is_left_alone(folder, user):
    def check():
        assert any({"epoll_wait", "epoll_pwait"} & set(task["frames"]) for task in tasks_of(process, folder, user))

    with running([folder / "framed", "epoll"], **user) as process:
        eventually(check)
        for _ in range(3):
            check()
        assert process.poll() is None


def test_what_children_wait_on(folder, tmp_path):
    def check():
        tasks = stacks("-p", process.pid)
        assert the_one(tasks, "lock_file", "flock")["waits_on"] == f"file {tmp_path}/locked"
        assert the_one(tasks, "await_order", "read")["waits_on"].startswith("pipe ")

    with running(["sh", "-c", f"{folder}/held_up flock {tmp_path}/locked & {folder}/held_up pipe"], start_new_session=True) as process:
        try:
            eventually(check)
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def test_a_thread_that_runs_and_one_that_is_stopped(busy):
    def check(state, wait):
        task = the_one(stacks("-p", busy.pid, "--state", state), "_start", "main", "call_")
        assert (task["state"], task["wait"], task["stack"]) == (state, wait, "complete")

    eventually(lambda: check("R", "running"))
    busy.send_signal(signal.SIGSTOP)
    eventually(lambda: check("T", "stopped"))
    assert ") T " in Path(f"/proc/{busy.pid}/stat").read_text()
    assert "no task matches" in virtprof("stacks", "-p", busy.pid, "--state", "d").stderr


def test_equal_stacks_are_printed_once(folder):
    def check():
        said = virtprof("stacks", "-p", process.pid).stdout
        assert said.count("sleep_for_good") == 1 and "\n200 tasks " in said

    with running([folder / "held_up", "sleepers", 200]) as process:
        eventually(check)


@versions("python")
def test_pythons_lock(runtime, version):
    def check():
        assert the_one(stacks("-p", process.pid), "settle_accounts")["wait"] == "lock"

    with running([program(runtime, version), SCRIPTS / "contend.py"]) as process:
        eventually(check)


@versions("java")
def test_javas_locks(runtime, version, tmp_path):
    with running([program(runtime, version), "-cp", compile_java(tmp_path, version, SCRIPTS / "Contend.java"), "Contend"]) as process:
        eventually(lambda: assert_java_locks(stacks("-p", process.pid)))


@pytest.mark.parametrize("arguments, status, words", [
    ("", 2, "give --guest SPEC, --all-guests or -p PID"),
    ("-p 1 --state X", 2, "no state of a task"),
    ("-p one", 2, "one"),
    ("--guest agent:unix:/nowhere", 2, "agent"),
])
def test_what_cannot_be_shown_says_why(arguments, status, words):
    result = virtprof("stacks", *arguments.split(), status=status)
    assert words in result.stderr and not result.stdout


def test_a_process_that_has_ended_or_is_anothers(folder, busy):
    with subprocess.Popen(["true"]) as ended:
        pass
    assert f"there is no process {ended.pid}" in virtprof("stacks", "-p", ended.pid, status=1).stderr
    if os.geteuid() == 0:
        assert "run as root" in run(folder / "virtprof", "stacks", "-p", busy.pid, user=NOBODY, status=1).stderr
