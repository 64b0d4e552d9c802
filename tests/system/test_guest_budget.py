"""A guest's vCPUs are held for at most 2% of the time, whatever the rate and the host's load."""

import os
import re
from collections import Counter

import pytest
from guests import busy_host, busy_stacks, in_order, without_priorities
from lab import Guest
from support import build_program, info, share, start_recording, virtprof, wait_until

pytestmark = pytest.mark.lab
SLOW_HOLD = 0.1  # seconds; the recording may end before one is paid back


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    """vCPU 0 is idle, and vCPU 1 busy."""
    with Guest(files=[build_program("split.c", tmp_path_factory.mktemp("split"))], cpus=2) as booted:
        booted.shell("taskset 2 split &")
        booted.until("pidof split")
        yield booted


def assert_within_budget(facts):
    assert facts["overhead"]["guest_pause_seconds"] <= 0.02 * facts["seconds"] + SLOW_HOLD


@pytest.mark.long  # it would starve the tests beside it
@pytest.mark.parametrize("preparation", [None, without_priorities])
def test_a_busy_host_does_not_stall_its_guest(guest, tmp_path, preparation):
    with busy_host():
        virtprof("record", "--guest", f"qemu:{guest.socket}", "-o", tmp_path / "profile", "--duration", 4, preexec_fn=preparation)
    assert_within_budget(info(tmp_path / "profile"))
    stacks = busy_stacks(tmp_path / "profile", "--process", "split")
    assert share(stacks, in_order("main")) >= 95
    for frames, _ in stacks:  # a copy of a vCPU that ran on would pair one function with another's caller
        for name in {"sixty", "thirty", "ten"} & set(frames):
            assert frames[frames.index(name) - 1] in (f"call_{name}", "[truncated]"), frames


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="on one CPU, a vCPU never runs when it is sampled")
def test_past_the_budget_the_rate_drops_and_the_weights_make_up_for_it(guest, tmp_path):
    profile, rate = tmp_path / "profile", 4000
    recorder = start_recording(profile, "--guest", f"qemu:{guest.socket}", "--guest-freq", rate)
    try:
        wait_until(lambda: any("held for more than 2% of a second" in note["text"] for note in info(profile)["notes"]), 120)
        wait_until(lambda: info(profile)["seconds"] >= 3)
    finally:
        recorder.terminate()
        assert recorder.wait(60) == 0
    facts = info(profile)
    assert_within_budget(facts)

    counts, seconds = Counter(), Counter()
    for cpu, weight in re.findall(r"\[(\d+)\] +[\d.]+: +(\d+) ", virtprof("script", "-i", profile).stdout):
        counts[int(cpu)] += 1
        seconds[int(cpu)] += int(weight) / 1e9
    (machine,) = facts["machines"]
    lost = {row["cpu"]: row["lost"]["total"] for row in machine["by_cpu"]}
    assert seconds[1] * rate >= counts[1] + 49 and seconds[0] * rate <= 1.1 * counts[0]
    assert sum(seconds.values()) * rate == pytest.approx(counts.total() + facts["overhead"]["guest_samples_skipped"])
    assert seconds[1] + lost[1] / rate == pytest.approx(facts["seconds"], rel=0.1)
