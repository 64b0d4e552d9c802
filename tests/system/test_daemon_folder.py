"""The daemon loses nothing when its folder is taken away, or when its disk fails."""

import contextlib
import os
import re
import resource
import shutil
import signal

import pytest
from backends import Server
from daemons import Daemon, assert_no_gap, windows
from guests import WorkingGuest
from support import VIRTPROF, info, long, need, run, virtprof, wait_until


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "state" / "windows"


@contextlib.contextmanager
def stopped(daemon):
    daemon.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, daemon.process.pid, os.WSTOPPED)
    yield
    daemon.process.send_signal(signal.SIGCONT)


def taken(daemon):
    return int(re.search(r"stopped after (\d+) samples", daemon.log)[1])


def assert_refuses_another(daemon):
    assert f"process {daemon.process.pid}" in virtprof("daemon", "--dir", daemon.folder, "--", "true", status=1).stderr


@pytest.mark.slow
@pytest.mark.parametrize("command", [
    long("rm -r windows"), "rm -r ../state", long("rm windows/*"), "rm windows/.lock", long("mv windows moved"),
    "mv windows moved; mkdir windows", long("cp -a windows copy; rm -r windows; mv copy windows")])
def test_it_goes_on_in_the_same_place_and_keeps_its_lock(folder, busy, command):
    with Daemon(folder, "-p", busy.pid, "-F", 99) as daemon:
        wait_until(lambda: info(folder)["samples"])
        with stopped(daemon):
            run("sh", "-c", command, cwd=folder.parent)
            assert_refuses_another(daemon)
        daemon.wait_for_log("the recording goes on there")
        assert_refuses_another(daemon)
        assert re.search(rf"POSIX +ADVISORY +WRITE {daemon.process.pid} \S+:{(folder / '.lock').stat().st_ino} ", open("/proc/locks").read())
        daemon.stop()
    every = windows(folder.parent / "moved") + windows(folder)
    assert_no_gap(every)
    assert windows(folder) and all(info(window)["complete"] for window in every)
    assert sum(info(window)["samples"] for window in every) == taken(daemon)


@pytest.mark.slow
def test_while_no_folder_can_be_made_samples_are_counted(folder, busy):
    with Daemon(folder, "-p", busy.pid, "-F", 499, "--window", 0.5) as daemon:
        with stopped(daemon):
            closed = [window for window in windows(folder) if run("flock", "-n", window, "true", status=None).returncode == 0]
            thrown_away = sum(info(window)["samples"] for window in closed)
            shutil.rmtree(folder)
            folder.write_text("mine")
        daemon.wait_for_log("it was deleted; ")
        assert daemon.log.count("cannot create " + str(folder)) == 1 and folder.read_text() == "mine"
        folder.unlink()
        daemon.wait_for_log("can be written again")
        daemon.stop()
    whole = info(folder)
    assert whole["lost"]["not_written"] > 0 and whole["samples"] + whole["lost"]["not_written"] + thrown_away == taken(daemon)


@pytest.mark.slow
def test_pushing_goes_on_in_a_new_folder_and_sends_nothing_twice(folder, busy):
    clock = "-e", "cpu-clock", "-F", 99
    with Server() as server:
        with Daemon(folder, "-p", busy.pid, *clock, server.option) as daemon:
            wait_until(lambda: info(folder)["samples"] and list(folder.glob(".pushed-*")))
            shutil.rmtree(folder)
            daemon.wait_for_log("the recording goes on there")
            daemon.stop()
        virtprof("daemon", "--dir", folder, *clock, server.option, "--", "true")
    assert server.total() == info(folder)["samples"] >= taken(daemon)


@pytest.mark.slow
def test_an_ended_window_that_cannot_be_finished_is_logged_and_counted(folder, busy):
    """The limit is below the size of the ended window, and far above that of the next."""
    with Daemon(folder, "-p", busy.pid, "-F", 4999, "--window", 60, "--max-size", "128K") as daemon:
        wait_until(lambda: len(windows(folder)) == 2)
        ended = windows(folder)[0]
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (ended.stat().st_size - 1, resource.RLIM_INFINITY))
        os.kill(busy.pid, signal.SIGSTOP)
        daemon.wait_for_log(f"{ended}: cannot write")
        assert daemon.metric("write_failures_total") == 1
        daemon.stop()
    assert info(folder)["samples"] + info(folder)["lost"]["total"] >= taken(daemon)


def traced(folder, split, *options):
    """LeakSanitizer does not work under a tracer."""
    need("strace")
    log = folder.parent.parent / "trace"
    done = run("strace", "-fyo", log, "-E", "LSAN_OPTIONS=detect_leaks=0", "-e", "trace=fsync,write", *options, VIRTPROF, "daemon", "--dir", folder, "--window", 0.3,
               "--metrics-file", log.with_name("metrics"), "--", split, 0.7)
    return log.read_text(), done.stderr, log.with_name("metrics").read_text()


def test_each_window_is_synced_after_its_last_write_and_so_is_the_folder(folder, split):
    calls, _, _ = traced(folder, split)
    assert len(windows(folder)) > 1
    for window in windows(folder):
        assert re.findall(rf"(\w+)\(\d+<{window}>", calls)[-1] == "fsync"
    assert len(re.findall(rf"fsync\(\d+<{folder}>", calls)) >= len(windows(folder))
    assert re.search(rf"fsync\(\d+<{folder.parent}>", calls)


def test_a_failed_sync_is_logged_and_counted(folder, split):
    _, said, metrics = traced(folder, split, "-e", "inject=fsync:error=EIO")
    assert all(f"cannot sync {window} to the disk: Input/output error" in said for window in windows(folder))
    assert f"virtprof_write_failures_total {said.count('cannot sync')}\n" in metrics


@pytest.mark.lab
@pytest.mark.long
def test_closed_windows_survive_a_power_cut(split, tmp_path):
    """The guest's kernel writes nothing of its own accord, so the disk's image has only what was synced."""
    tools = {"env": {"PATH": "/usr/sbin:/sbin"}}
    with WorkingGuest(files=(VIRTPROF, split), disk=True) as guest:
        guest.shell("mount -o remount,commit=3600 / && echo 0 >/proc/sys/vm/dirty_writeback_centisecs && sync")
        guest.shell("split & virtprof daemon --dir /w -p $! -F 99 --window 1 2>/dev/null &")
        guest.shell("until ls /w/00000006-* 2>/dev/null; do sleep 0.3; done")
        guest.qmp("stop")
        disk = shutil.copy(guest.folder / "disk", tmp_path)
    assert run("e2fsck", "-fy", disk, status=None, **tools).returncode <= 1
    run("debugfs", "-R", f"rdump /w {tmp_path}", disk, **tools)
    assert [info(window)["complete"] for window in windows(tmp_path / "w")[:2]] == [True, True]
