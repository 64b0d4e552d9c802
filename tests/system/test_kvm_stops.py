"""Stacks of KVM guests whose registers BPF cannot see: by kicks and holds, and never at a guest's risk. This AMD host
withholds them, since it has several CPUs; test_kvm_intel.py has Intel's own KVM."""

import json
import random
import shutil

import pytest

from guests import assert_share, in_order, only
from kvm_lab import (BY_HOLDS, BY_KICKS, SMALL_LINUX, KvmHost, assert_split_by_stops, in_guest, machine_of, modes, running, stacks_of,
                     started)
from support import eventually, info, need, report, share

pytestmark = pytest.mark.lab
WAYS = {"kicks": BY_KICKS, "holds": BY_HOLDS}
QUICKLY = "-F 199 --guest-freq 199 --max-pause 20"


@pytest.fixture(scope="module")
def host():
    need("strace", "chrt")
    with KvmHost(files=[shutil.which("strace"), shutil.which("chrt")]) as host:
        host.web = host.start_guest("web")
        host.wait_for_guest("web")
        yield host


@pytest.fixture
def profile(tmp_path):
    return tmp_path / "profile"


def is_asked(host, pid):
    """Is anything but zeros in the part of the VMM's kvm_run page that is for registers?"""
    page = f"$((0x$(grep -m 1 kvm-vcpu: /proc/{pid}/maps | cut -d - -f 1) / 8))"
    words = host.shell(f"dd if=/proc/{pid}/mem bs=8 skip=$(({page} + 36)) count=258 2>/dev/null | od -An -v -tx8").split()
    assert len(words) == 258
    return any(int(word, 16) for word in words)


def await_asked(host, pid, wanted=True):
    def check():
        assert is_asked(host, pid) == wanted

    eventually(check)


def assert_runs_on(host, pid):
    assert not host.shell(f"grep -hE '^(State:.[Tt]|TracerPid:.[1-9])' /proc/{pid}/task/*/status; true").strip()
    ran = f"$(cut -d ' ' -f 43 /proc/{pid}/stat)"
    host.shell(f"before={ran}; while kill -0 {pid} && [ {ran} = $before ]; do sleep 0.05; done; kill -0 {pid}")


def await_no_virtprof(host):
    host.until("! ps -o stat,comm | grep -v ^Z | grep -q virtprof")


@pytest.mark.parametrize("way", WAYS)
def test_shares_and_whole_stacks_and_nothing_is_left_behind(host, profile, way):
    environment, options = WAYS[way]
    with running(host, "web", "split"):
        host.record_until(f"--guest kvm:{host.web} {QUICKLY} {options}", profile, lambda: assert_split_by_stops(profile, "web"), environment)
    assert {"kicks": "kicked", "holds": "held"}[way] in machine_of(profile, "web")["method"]
    assert not is_asked(host, host.web)


@pytest.mark.parametrize("way", WAYS)
def test_the_budget_holds_and_the_samples_still_add_up_to_the_time(host, profile, way):
    environment, options = WAYS[way]

    def check():
        assert info(profile)["seconds"] >= 4 and machine_of(profile, "web")["overhead"]["guest_samples_skipped"] >= 50

    with running(host, "web", "split"):
        said = host.record_until(f"--guest kvm:{host.web} -F 499 --guest-freq 499 --max-pause 1 {options}", profile, check, environment)
    facts, machine = info(profile), machine_of(profile, "web")
    slow_stop = 0.1  # seconds; the recording may end before one is paid back
    assert "held for more than 1% of a second" in said
    assert 0 < machine["overhead"]["guest_pause_seconds"] <= 0.01 * facts["seconds"] + slow_stop
    assert (machine["samples"] + machine["lost"]["total"]) / 499 == pytest.approx(facts["seconds"], rel=0.15)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.long
def test_a_task_that_exits_all_the_time_takes_no_share_from_one_that_does_not(host, profile, tmp_path, way):
    """KVM serves the timer chip's port by itself. A second recording, which needs no stops, has the right answer."""
    environment, options = WAYS[way]

    def shares(path):
        counted = modes(path)
        own = counted["web", "user"] + counted["web", "kernel"]
        return share(only(stacks_of(path, "web"), in_guest), lambda frames: frames[0] == "split"), 100 * own / (own + counted["web", "host"])

    def check():
        assert machine_of(profile, "web")["overhead"]["guest_pauses"] >= 2500

    with running(host, "web", "split", "port_io -1 0x43"):
        with started(host, f"virtprof record -o /tmp/right --guest kvm:{host.web} -F 173 --no-exits"):
            host.until("[ -s /tmp/right ]")
            host.record_until(f"--guest kvm:{host.web} {QUICKLY} --no-exits {options}", profile, check, environment)
    right = shares(host.get("/tmp/right", tmp_path / "right"))
    assert right[1] < 85 and shares(profile) == pytest.approx(right, abs=7)


@pytest.mark.parametrize("way", WAYS)
def test_with_no_hold_nothing_is_written_and_nothing_stopped(host, profile, way):
    environment, options = WAYS[way]

    def check():
        if is_asked(host, host.web):
            pytest.fail("the VMM's memory was written")  # which, unlike an assertion, is not tried again
        assert modes(profile)["web", "user"] >= 50

    with running(host, "web", "split"):
        said = host.record_until(f"--guest kvm:{host.web} -F 199 --no-hold {options}", profile, check, environment)
    assert info(profile)["overhead"]["guest_pauses"] == 0
    assert {"kicks": "leave out --no-hold", "holds": "only addresses and the kernel's function names"}[way] in said


@pytest.mark.parametrize("events", ["context-switches,cpu-clock", "cpu-clock:u", "cpu-clock:H", "cpu-clock -C 1"])
def test_no_hold_is_taken_that_would_stand_for_no_sample(host, profile, events):
    def check():
        assert any("a hold can only stand for time" in note["text"] for note in info(profile)["notes"])

    with running(host, "web", "split"):
        host.record_until(f"-a --guest kvm:{host.web} -e {events} {QUICKLY} --no-bpf", profile, check)
    assert info(profile)["overhead"]["guest_pauses"] == 0 and "held" not in machine_of(profile, "web")["method"]


def test_holds_stand_for_the_first_event_that_sees_the_guest(host, profile):
    def check():
        assert_share(stacks_of(profile, "web", "--event", "cpu-clock:G"), in_order("main", "call_"), 70, 100)

    with running(host, "web", "split"):
        host.record_until(f"--guest kvm:{host.web} -e cpu-clock:H,cpu-clock:G {QUICKLY} --no-bpf", profile, check)


@pytest.mark.parametrize("environment, options", [BY_KICKS, BY_HOLDS], ids=["with BPF", "without"])
@pytest.mark.parametrize("habits, words", [("sev", "it is encrypted"), ("syncs", "its VMM has KVM copy the registers out")])
def test_a_guest_that_a_stop_could_harm_is_left_alone(host, profile, environment, options, habits, words):
    def check():
        assert any(words in note["text"] for note in info(profile)["notes"]) and info(profile)["samples"] >= 50

    with host.small_vmm(SMALL_LINUX if options else "loop", habits) as vmm:  # without BPF, only Linux is ever held
        host.record_until(f"--guest kvm:{vmm} {QUICKLY} {options}", profile, check, environment)
        assert is_asked(host, vmm) == (habits == "syncs")
        assert_runs_on(host, vmm)
    assert info(profile)["overhead"]["guest_pauses"] == 0


@pytest.mark.parametrize("way", WAYS)
def test_a_vcpu_that_becomes_real_time_is_let_go(host, way):
    environment, options = WAYS[way]
    threads = f"$(ls /proc/{host.web}/task)"
    with running(host, "web", "split"), started(host, f"{environment} virtprof record -o /tmp/profile --guest kvm:{host.web} {QUICKLY} {options}"):
        await_asked(host, host.web)
        try:
            host.shell(f"for thread in {threads}; do chrt -f -p 1 $thread; done")
            await_asked(host, host.web, False)
            host.until("virtprof info -i /tmp/profile 2>&1 | grep -q 'has a real-time priority'")
        finally:
            host.shell(f"for thread in {threads}; do chrt -o -p 0 $thread; done")


@pytest.mark.parametrize("victims", ["virtprof", "virtprof-probe"])
def test_what_was_set_is_put_back_when_either_process_is_killed(host, victims):
    with running(host, "web", "split"):
        with started(host, f"virtprof record -o /tmp/profile --guest kvm:{host.web} {QUICKLY} --no-bpf") as recorder:
            await_asked(host, host.web)
            host.shell(f"kill -9 {recorder}" if victims == "virtprof" else "kill -9 $(ps -o pid,comm | awk '/virtprof-probe/ { print $1 }')")
        await_no_virtprof(host)
    assert not is_asked(host, host.web)


# A hold's system calls, in order: seize, interrupt, wait, read and write the registers, read memory, let go.
STEPS_OF_A_HOLD = [("ptrace", 1), ("ptrace", 2), ("waitid", 1), ("ptrace", 3), ("ptrace", 4), ("pread64", 2), ("ptrace", 5)]


@pytest.mark.parametrize("steps", [STEPS_OF_A_HOLD[3:5], pytest.param(STEPS_OF_A_HOLD, marks=pytest.mark.long)], ids=["some", "all"])
def test_the_guest_outlives_a_kill_at_each_step_of_a_hold(host, steps):
    with running(host, "web", "split"):
        for call, number in steps:
            with started(host, f"virtprof record -o /tmp/profile --guest kvm:{host.web} -F 49 --max-pause 50 --no-bpf"):
                await_asked(host, host.web)
                probe = "$(ps -o pid,comm | awk '/virtprof-probe/ { print $1 }')"
                assert "killed by SIGKILL" in host.shell(f"strace -e trace={call} -e inject={call}:signal=KILL:when={number} -p {probe} 2>&1")
                assert_runs_on(host, host.web)
    assert not host.in_guest("web", "dmesg | grep -E \"BUG|Oops|segfault|traps\"; true").strip()


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kills", [1, pytest.param(12, marks=pytest.mark.long)])
def test_the_guest_outlives_kills_of_everything_and_the_next_recording_tidies_up(host, profile, way, kills):
    environment, options = WAYS[way]
    record, chance = f"--guest kvm:{host.web} -F 499 --guest-freq 499 --max-pause 50 {options}", random.Random(7)
    with running(host, "web", "split"):
        for _ in range(kills):
            host.shell("rm -f /tmp/profile")
            with started(host, f"{environment} virtprof record -o /tmp/profile {record}"):
                host.until("[ -s /tmp/profile ]")
                await_asked(host, host.web)
                everything = "$(ps -o pid,comm | awk '/virtprof/ { print $1 }')"
                host.shell(f"sleep {chance.random() / 4:.3f}; victims={everything}; kill -STOP ${{victims%%[!0-9]*}}; kill -9 $(echo $victims | tr ' ' '\\n' | tac)")
            await_no_virtprof(host)
            assert_runs_on(host, host.web)

        def check():
            assert machine_of(profile, "web")["overhead"]["guest_pauses"] > 0

        host.record_until(record, profile, check, environment)
    assert not is_asked(host, host.web)
    assert not host.shell("dmesg | grep -E 'BUG|Oops|WARNING: CPU'; true").strip()


@pytest.mark.parametrize("environment, options", [BY_KICKS, BY_HOLDS], ids=["with BPF", "without"])
@pytest.mark.long
def test_a_vmm_that_cannot_bear_an_interrupted_call_never_sees_a_hold(host, profile, environment, options):
    with host.small_vmm(SMALL_LINUX) as vmm:
        host.record_until(f"--guest kvm:{vmm},name=small {QUICKLY} {options}", profile, lambda: assert_split_by_stops(profile, "small"), environment)
        assert_runs_on(host, vmm)
    assert "held" in machine_of(profile, "small")["method"]


@pytest.mark.parametrize("habits", ["crosvm", "firecracker", "cloud-hypervisor"])
def test_other_vmms_have_their_one_vcpu(host, profile, habits):
    def check():
        assert modes(profile)["other", "kernel"] + modes(profile)["other", "user"] >= 30

    with host.small_vmm("loop", habits) as vmm:
        (listed,) = [guest for guest in json.loads(host.shell("virtprof guests --json"))["guests"] if guest["spec"] == f"kvm:{vmm}"]
        assert listed["readable"] and listed["vcpus"] == 1
        for options in "", "--no-bpf":
            host.record_until(f"--guest kvm:{vmm},name=other -F 199 {options}", profile, check)
            machine = machine_of(profile, "other")
            assert machine["cpus"] == 1 == len([row for row in machine["by_cpu"] if row["cpu"] is not None])


@pytest.mark.parametrize("habits", ["crosvm", "firecracker"])
@pytest.mark.long
def test_other_vmms_have_whole_stacks(host, profile, habits):
    with host.small_vmm(SMALL_LINUX, habits) as vmm:
        host.record_until(f"--guest kvm:{vmm},name=other {QUICKLY}", profile, lambda: assert_split_by_stops(profile, "other"), BY_KICKS[0])


@pytest.mark.parametrize("options, containers", [("", 2), ("--no-bpf", 1)])
@pytest.mark.long
def test_the_timer_thread_of_a_vmm_in_a_container_works_for_its_guest(host, profile, options, containers):
    """Each VMM is process 1 in its container, and that is in its thread's name."""
    def check():
        rows = report(profile, "--thread", "kvm-pit/1", "--sort", "machine")["rows"]
        assert len([row for row in rows if row["machine"].startswith("small_vmm")]) == containers

    for _ in range(containers):
        host.shell(f"unshare -pf small_vmm {SMALL_LINUX} >/dev/null &")
    try:
        host.record_until(f"-a --all-guests -e context-switches -c 7 --no-stacks {options}", profile, check)
    finally:
        host.shell("killall -9 small_vmm; while pidof small_vmm >/dev/null; do sleep 0.1; done")
