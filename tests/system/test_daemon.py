"""The daemon on one machine: its windows, its limits, its faults, and pushing from its folder."""

import os
import resource
import signal
import time

import pytest
from backends import Server
from daemons import Daemon, assert_no_gap, pprof_of, windows
from support import BUILD, build_program, cpu_seconds, eventually, folded, info, need, run, share, virtprof, wait_for_work, wait_until

QUICK = "-e", "cpu-clock", "--window", 0.5, "-F", 499


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "windows"


def test_windows_have_no_gap_and_all_the_time_and_a_clean_stop_pushes_the_last(folder, split, tmp_path):
    with Server() as pyroscope, Server("parca") as parca:
        virtprof("daemon", "--dir", folder, *QUICK, pyroscope.option, parca.option, "--metrics-file", tmp_path / "m", "--", split, 3)
    parts = assert_no_gap(windows(folder))
    assert sum(part.total(1) for part in parts) / 1e9 == pytest.approx(3, rel=0.1)
    assert all(info(window)["complete"] and window.stat().st_mode & 0o777 == 0o600 for window in windows(folder))
    samples = info(folder)["samples"]
    assert samples == sum(part.total() for part in parts) == pyroscope.total(process="split") == parca.total()
    assert f'virtprof_samples_total{{machine="host"}} {samples}\n' in (tmp_path / "m").read_text()
    assert share(folded(folder), lambda frames: frames[-2:] == ["call_sixty", "sixty"]) == pytest.approx(60, abs=8)


@pytest.mark.slow
def test_a_late_name_reaches_the_window_of_its_samples(folder, tmp_path):
    jit = build_program("jit.c", tmp_path)
    steps = "run=0,100", "sleep=1100", "map=@0 b late\n", "sleep=3600", "remove"
    virtprof("daemon", "--dir", folder, "--window", 2, "-F", 499, "--", jit, *steps)
    assert share(folded(windows(folder)[0]), lambda frames: frames[-1] == "late_[j]") > 80


def test_kill_loses_a_second_at_most_and_the_next_daemon_sends_the_rest_once(folder, busy):
    with Server() as server:
        with Daemon(folder, "-p", busy.pid, *QUICK, server.option) as daemon:
            assert f"process {daemon.process.pid}" in virtprof("daemon", "--dir", folder, "-p", busy.pid, status=1).stderr
            wait_until(lambda: server.pushes)
            assert info(folder)["complete"], "a window that is being written is not a damaged one"
            killed = time.time()
            daemon.process.kill()
        last = pprof_of(folder)
        assert killed - (last.time + last.duration) / 1e9 < 1
        with Daemon(folder, "-p", busy.pid, *QUICK, server.option) as daemon:
            daemon.stop()
    assert server.total() == info(folder)["samples"]


@pytest.mark.slow
def test_an_outage_stalls_nothing_and_loses_nothing(folder, busy):
    with Server("parca") as server:
        server.down = "hang"
        with Daemon(folder, "-p", busy.pid, *QUICK, server.option) as daemon:
            wait_until(lambda: server.attempts)
            daemon.wait_for_windows(2)
            server.down = 503
            wait_until(lambda: daemon.metric("push_failures_total") >= 1 and daemon.metric("push_pending_windows") >= 2)
            server.script, server.down = [(429, {"Retry-After": "600"})], None
            wait_until(lambda: not server.script)
            daemon.stop()
        assert "are not pushed" in daemon.log and not server.pushes and info(folder)["lost"]["total"] == 0
        assert_no_gap(windows(folder))
        virtprof("daemon", "--dir", folder, *QUICK, server.option, "--", "true")
    assert server.total() == info(folder)["samples"]


def test_the_folder_stays_within_its_size_and_its_age(folder, busy):
    folder.mkdir()
    old, large, other = (folder / name for name in ("00000001-20200101T000000Z.data", "00000002-20200101T000000Z.data", "mine.data"))
    for path, size, age in (old, 10, 7200), (large, 31000, 0), (other, 10, 7200):
        path.write_bytes(bytes(size))
        os.utime(path, (time.time() - age,) * 2)
    with Daemon(folder, "-p", busy.pid, "-F", 4999, "--max-size", "32K", "--max-age", "1h") as daemon:
        assert not old.exists()
        daemon.wait_for_windows(1)  # by its size
        wait_until(lambda: not large.exists())
        daemon.stop()
    assert sum(path.stat().st_size for path in windows(folder)) <= 32768 + 10 and other.exists()
    assert windows(folder)[0].name >= "00000003"


def test_samples_that_cannot_be_written_are_counted(folder, busy):
    with Daemon(folder, "-p", busy.pid, *QUICK) as daemon:
        limit = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (8, resource.RLIM_INFINITY))
        wait_until(lambda: daemon.metric("write_failures_total") >= 3 and daemon.metric("lost_samples_total"))
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, limit)
        daemon.wait_for_log("can be written again")
        lost = daemon.metric("lost_samples_total")
        daemon.stop()
    whole = info(folder)
    assert whole["lost"]["not_written"] == lost > 0
    assert f"stopped after {whole['samples'] + int(lost)} samples" in daemon.log


def test_a_reload_takes_what_is_good_and_survives_what_is_not(folder, busy, tmp_path):
    config = tmp_path / "daemon.conf"
    config.write_text(f"# a comment\npid = {busy.pid}\nfreq 499\n")

    def reload(text, said, times=1):
        config.write_text(text)
        daemon.process.send_signal(signal.SIGHUP)
        daemon.wait_for_log(said, times)

    with Server() as server, Daemon(folder, "--config", config) as daemon:
        reload(f'pid = {busy.pid}\nfreq = 499\nwindow = 0.5\npush = pyroscope={server.url}\nlabel = "rack=7 b"\n', "is reloaded")
        reload(f"pid = {busy.pid}\nwindwo = 1\n", "daemon.conf:2: daemon has no option '--windwo'; did you mean")
        wait_until(lambda: server.pushes)
        assert server.pushes[0].labels["rack"] == "7 b"
        assert_no_gap(windows(folder)[:2])
        reload(f"pid = {busy.pid}\nfreq = 99\n", "recording at 99 Hz")
        reload(f"pid = {busy.pid}\nevent = no-such-event\n", "recording at 99 Hz", 2)
        assert daemon.metric("reload_failures_total") == 2
        daemon.stop()


@pytest.mark.slow
def test_a_budget_lowers_the_rate_and_the_weights_stay_right(folder, busy):
    def recorded_until():
        so_far = pprof_of(folder)
        return (so_far.time + so_far.duration) / 1e9

    def check():
        wait_for_work(busy.pid, 1)
        ended, spent = time.time(), cpu_seconds(busy.pid) - before
        wait_until(lambda: recorded_until() > ended)
        lowered = pprof_of(folder, "--since", f"@{began}", "--until", f"@{ended}")
        assert lowered.total(1) / 1e9 == pytest.approx(spent, rel=0.25) and lowered.total() < 0.8 * 9999 * spent

    # The cost follows the share of a CPU that the program gets. A fifth of one is enough to pass this budget.
    with Daemon(folder, "-p", busy.pid, "-e", "cpu-clock", "-F", 9999, "--max-overhead", 0.35) as daemon:
        daemon.wait_for_log("the rate is now")
        began, before = time.time(), cpu_seconds(busy.pid)
        eventually(check)
        daemon.stop()
    # Together with the first window, all count as if at its rate.
    whole = pprof_of(folder)
    assert whole.total(1) == pytest.approx(sum(part.total(1) for part in assert_no_gap(windows(folder))), rel=0.001)
    assert whole.total() == pytest.approx(whole.total(1) / 1e9 * 9999, rel=0.02)


@pytest.mark.parametrize("options, said", [
    ("--max-size 5", "32K"), ("--max-overhead 0", "above 0"), ("-o x", "for record"), ("--label guest=a", "set by virtprof"),
    ("--max-overhead 1 -c 1000", "does not go with"), ("--push other=http://127.0.0.1:1", "pyroscope=URL"),
    ("--push parca=http://me:hunter2@127.0.0.1:1", "list of processes"), ("--push parca=file:///x", "https://")])
def test_wrong_usage_touches_nothing(folder, options, said):
    stderr = virtprof("daemon", "--dir", folder, *options.split(), "--", "true", status=2).stderr
    assert said in stderr and "hunter2" not in stderr and not folder.exists()


def test_systemd_accepts_the_unit(tmp_path):
    need("systemd-analyze")
    text = (BUILD / "packaging" / "virtprof.service").read_text()
    program = text.split("ExecStart=")[1].split()[0]
    (tmp_path / "virtprof.service").write_text(text.replace(program + " ", f"{BUILD}/virtprof "))
    assert "virtprof" not in run("systemd-analyze", "verify", "--man=no", tmp_path / "virtprof.service").stderr
