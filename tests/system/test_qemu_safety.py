"""A QEMU guest is never harmed, and whatever it does costs only its own part of the profile."""

import contextlib
import os
import random
import signal
import socket
import time
from pathlib import Path

import pytest
from guests import await_share, in_order, proxy, record
from lab import Guest, Machine
from support import descendants, info, report, start_recording, virtprof, wait_until

pytestmark = pytest.mark.lab


@pytest.fixture(scope="module")
def guest(split):
    with Guest(files=[split], cpus=2, reboot=True) as booted:
        booted.shell("split &")
        yield booted


@pytest.fixture
def profile(tmp_path):
    return tmp_path / "profile"


def start(machine, profile, rate=2000):
    return start_recording(profile, "--guest", f"qemu:{machine.socket},name=lab", "--guest-freq", rate, "--max-pause", 50)


def finish(recorder):
    recorder.terminate()
    assert recorder.wait(60) == 0


def status_of(pid, key):
    return dict(line.split(":\t", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())[key].strip()


def held_threads(machine):
    return [tid for tid in os.listdir(f"/proc/{machine.pid}/task") if status_of(tid, "State")[0] in "tT"]


def assert_runs(guest):
    wait_until(lambda: not held_threads(guest))
    assert guest.qmp("query-status")["running"]
    assert guest.shell("taskset 1 echo a; taskset 2 echo b").split() == ["a", "b"]


def named(recorder, name):
    return [pid for pid in descendants(recorder.pid) if status_of(pid, "Name") == name]


@pytest.mark.parametrize("victims", ["recorder", "probe", "all"])
def test_a_kill_at_any_moment_leaves_the_guest_running(guest, profile, victims):
    moments = random.Random(victims)
    for _ in range(3):
        recorder = start(guest, profile, 10000)
        family = descendants(recorder.pid)
        pids = {"recorder": [recorder.pid], "probe": named(recorder, "virtprof-probe"), "all": [recorder.pid, *family]}
        time.sleep(moments.uniform(0, 0.2))
        for pid in pids[victims]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        recorder.wait(60)
        assert_runs(guest)
        assert info(profile)["complete"] == (victims == "probe")


def test_a_stop_in_mid_hold_lets_the_vcpu_go(guest, profile):
    recorder = start(guest, profile, 10000)
    (probe,) = named(recorder, "virtprof-probe")
    for _ in range(60):  # at this rate, many of these land within a hold
        for pid in recorder.pid, probe:
            os.kill(pid, signal.SIGSTOP)
        time.sleep(0.005)
        wait_until(lambda: status_of(probe, "State")[0] != "T" or not held_threads(guest))
        for pid in recorder.pid, probe:
            os.kill(pid, signal.SIGCONT)
        time.sleep(0.005)
    finish(recorder)
    assert_runs(guest)


def test_a_paused_guest_stays_paused(guest, profile):
    guest.qmp("stop")
    said = record(guest, profile, 0.5).stderr
    assert not guest.qmp("query-status")["running"]
    assert info(profile)["samples"] == 0 and "paused" in said
    recorder = start(guest, profile)
    for samples in 500, 2000:
        guest.qmp("cont")
        await_share(profile, in_order("split", "main"), 80, samples=samples)
        guest.qmp("stop")
    finish(recorder)
    assert not guest.qmp("query-status")["running"]
    guest.qmp("cont")


def test_a_stopped_qemu_stays_stopped(guest, profile):
    recorder = start(guest, profile)
    os.kill(guest.pid, signal.SIGSTOP)
    wait_until(lambda: status_of(guest.pid, "State")[0] == "T")
    reached = info(profile)["seconds"]
    wait_until(lambda: info(profile)["seconds"] > reached + 0.5)
    finish(recorder)
    state = status_of(guest.pid, "State")
    os.kill(guest.pid, signal.SIGCONT)
    assert state[0] == "T"
    assert_runs(guest)


def test_the_monitor_is_only_ever_asked_questions(guest, profile):
    """So no guest is sent stop, which can kill one that runs a hypervisor. Behind a proxy all goes by QMP."""
    with proxy(guest.folder / "proxy", guest.socket) as commands:
        said = virtprof("record", "--guest", f"qemu:{guest.folder}/proxy", "-F", 10, "--duration", 1, "-o", profile, timeout=300).stderr
    assert "through QMP" in said and info(profile)["samples"] > 0
    assert {c for c in commands if not c.startswith("query-")} == {"qmp_capabilities", "info", "xp"}


def test_guest_bytes_are_parsed_without_privileges(guest, profile):
    recorder = start(guest, profile, 99)
    (reader,) = named(recorder, "virtprof-reader")
    facts = {key: status_of(reader, key) for key in ("Uid", "CapEff", "NoNewPrivs", "Seccomp")}
    finish(recorder)
    assert "0" not in facts["Uid"].split() and int(facts["CapEff"], 16) == 0
    assert (facts["NoNewPrivs"], facts["Seccomp"]) == ("1", "2")


def test_a_busy_socket_is_explained_within_seconds(guest, profile):
    with socket.socket(socket.AF_UNIX) as other:
        other.connect(str(guest.socket))
        other.recv(4096)
        assert "client" in record(guest, profile, status=1, timeout=60).stderr
    assert not profile.exists()


@pytest.mark.parametrize("option, words", [("-monitor", "is not a QMP socket"), ("-serial", "does not answer")])
def test_a_socket_of_another_kind_is_explained(tmp_path, profile, option, words):
    with Machine([option, f"unix:{tmp_path}/s,server=on,wait=off"], memory=32):
        assert words in virtprof("record", "--guest", f"qemu:{tmp_path}/s", "-o", profile, status=1, timeout=60).stderr


def machines_since(profile, second):
    return {row["machine"] for row in report(profile, "--time", f"{second},", "--sort", "machine")["rows"]}


def test_two_guests_and_a_host_program_and_one_guest_quits(guest, split, profile):
    with Guest("6.12-cloud-amd64", files=[split], qemu_args=["-name", "db"]) as other:
        other.shell("split &")
        specs = ["--guest", f"qemu:{guest.socket},name=web", "--guest", f"qemu:{other.socket}"]
        recorder = start_recording(profile, *specs, "--guest-freq", 499, "--max-pause", 50, "--",
                                   "sh", "-c", f"while {split} 0.02; do sleep 0.1; done")
        for name in "web", "db":
            await_share(profile, in_order("split", "main", "call_"), 90, "--machine", name)
    wait_until(lambda: "QEMU has quit" in virtprof("info", "-i", profile).stdout)
    quit_at = info(profile)["seconds"]
    wait_until(lambda: info(profile)["seconds"] > quit_at)
    wait_until(lambda: machines_since(profile, quit_at) >= {"host", "web"})
    recorder.terminate()
    recorder.wait(60)
    facts = info(profile)
    assert facts["complete"] and [machine["name"] for machine in facts["machines"]] == ["host", "web", "db"]
    assert report(profile, "--machine", "host")["rows"][0]["symbol"] == "sixty"
    assert {row["cpu"] for row in report(profile, "--machine", "web", "--sort", "cpu")["rows"]} == {0, 1}
    assert machines_since(profile, quit_at) == {"host", "web"}


def test_a_reboot_is_followed_with_the_new_kernels_addresses(guest, profile):
    recorder = start(guest, profile, 199)
    guest.send("reboot -f")
    guest.wait_for_boot()
    guest.shell("cp /bin/split /bin/again; again &")
    await_share(profile, in_order("main", "call_"), 90, "--process", "again")
    finish(recorder)
    assert "rebooted" in virtprof("info", "-i", profile).stdout
