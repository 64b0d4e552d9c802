"""Hardware events on a PMU that really interrupts: that of an emulated arm64 host, where a cycle is an instruction and a
nanosecond. QEMU is punctual only with its one counter for cycles. It notices another's overflow at the next interrupt of any
kind, so such an event has few samples by itself, under perf too."""

import contextlib
import json
import re

import pytest

from arm64_hosts import Arm64Host
from backends import Server
from daemons import pprof_of
from guests import in_order
from support import folded, info, report, share, virtprof

pytestmark = [pytest.mark.lab, pytest.mark.long]
SHARES = {"sixty": 60, "thirty": 30, "ten": 10}
INSTRUCTIONS = 500_000_000  # of known_counts


@pytest.fixture(scope="module")
def host():
    with Arm64Host(programs=["split.c", "known_counts.c"]) as host:
        yield host


@pytest.fixture
def profile(tmp_path):
    return tmp_path / "profile"


def shares_of(profile, *filters):
    """As the report prints them, which is by weight."""
    text = virtprof("report", "-i", profile, "--sort", "symbol", *filters).stdout
    return {name: float(re.search(rf"^ *([\d.]+)% .* {name}$", text, re.M)[1]) for name in SHARES}


def counted(host, events, command="known_counts"):
    return {event["name"]: event for event in json.loads(host.shell(f"virtprof stat --json -e {events} -- {command}"))["events"]}


@contextlib.contextmanager
def rate_limit(host, most):
    """The kernel takes a limit only while it may lower it by itself."""
    line = "sysctl -w kernel.perf_cpu_time_max_percent=25 kernel.perf_event_max_sample_rate={} kernel.perf_cpu_time_max_percent=0"
    host.shell(line.format(most))
    try:
        yield
    finally:
        host.shell(line.format(100000))


@pytest.mark.parametrize("options", ["", "-c 1000003", "--no-bpf"])
def test_cycles_are_the_default_and_give_shares_and_whole_stacks_through_signed_returns(host, profile, options):
    host.record(f"{options} -- split 2", profile)
    facts, stacks = info(profile), folded(profile)
    assert [(event["name"], event["fallback_reason"]) for event in facts["events"]] == [("cycles", None)]
    assert 1900 <= facts["samples"] <= 2300 and facts["lost"]["total"] == 0
    assert shares_of(profile) == pytest.approx(SHARES, abs=3)
    assert share(stacks, in_order("_start", "main", "call_")) >= 99 and share(stacks, lambda frames: "[truncated]" in frames) <= 1


@pytest.mark.parametrize("options", ["-e cycles:u", "-e cycles:u -c 250007", "-e r11:u", "-e armv8_pmuv3/cpu_cycles/u",
                                     "-e armv8_pmuv3/event=0x11,long/u", "-e CPU_CYCLES:500009:0:0:1"])
def test_the_weights_add_up_to_the_known_counts(host, profile, options):
    host.record(f"{options} -- known_counts", profile)
    assert pprof_of(profile).total(1) == pytest.approx(INSTRUCTIONS, rel=0.01)
    assert shares_of(profile) == pytest.approx(SHARES, abs=1.5)


def test_several_events_each_have_their_own_samples_also_when_they_take_turns(host, profile):
    host.record("-e instructions:u,cycles:u,cpu-clock -- known_counts", profile)
    for event in report(profile)["events"]:
        assert event["estimate"] == pytest.approx(INSTRUCTIONS, rel=0.05)
        assert shares_of(profile, "--event", event["name"]) == pytest.approx(SHARES, abs=2)
    host.record("-c 500009 -e " + ",".join(f"armv8_pmuv3/event=0x11,name=c{i}/u" for i in range(12)) + " -- known_counts", profile)
    events = report(profile)["events"]
    assert all(event["running"] == pytest.approx(7 / 12, abs=0.05) for event in events)
    # The turns may beat with those that the recorder takes on the one CPU, so only their mean is sure.
    assert sum(event["estimate"] for event in events) / 12 == pytest.approx(INSTRUCTIONS, rel=0.02)


def test_shares_are_those_of_perf_report_of_the_same_run(host, profile):
    """Only one of the two can have the counter that interrupts on time, so perf takes a clock."""
    def perfs():
        text = host.shell("perf report -i /tmp/perf.data --stdio --sort symbol 2>/dev/null | cat")
        return {name: float(re.search(rf"([\d.]+)% +\[\.\] {name}\b", text)[1]) for name in SHARES}

    host.record("-- perf record -q -e cpu-clock -F 1499 -o /tmp/perf.data known_counts", profile)
    assert shares_of(profile, "--process", "known_counts") == pytest.approx(perfs(), abs=1.5)
    host.shell("perf record -q -e cycles -o /tmp/perf.data split 0.3 && virtprof import -o /tmp/imported /tmp/perf.data")
    assert shares_of(host.get("/tmp/imported", profile)) == pytest.approx(perfs(), abs=0.011)


def test_stat_gives_the_known_count_by_every_name_also_when_they_take_turns(host):
    assert counted(host, "instructions:u")["instructions:u"]["value"] == pytest.approx(INSTRUCTIONS, rel=0.001)
    names = ["cycles:u", "instructions:u", "r8:u", "r11:u", "INST_RETIRED:u", "CPU_CYCLES:u", "armv8_pmuv3/event=8/u",
             "armv8_pmuv3/event=0x11/u", "armv8_pmuv3/inst_retired/u", "armv8_pmuv3/cpu_cycles/u"]
    events = counted(host, ",".join([*names, "branches", "ref-cycles"]))
    for name in names:
        assert events[name]["running"] < 0.9 and events[name]["value"] == pytest.approx(INSTRUCTIONS, rel=0.02), name
    assert events["branches"]["reason"] == events["ref-cycles"]["reason"] == "this CPU has no such event"
    assert re.search(r" cycles +1\.00 GHz\n.* 1\.00 instructions a cycle", host.shell("virtprof stat -- known_counts"))


def test_list_and_doctor_prove_the_pmu(host):
    works = {event["name"] for event in json.loads(host.shell("virtprof list --json 2>/dev/null"))["events"] if event["record"]}
    assert {"cycles", "instructions", "armv8_pmuv3/inst_retired/"} <= works and not {"branches", "LLC-loads"} & works
    assert re.search(r"ok +pmu +cycles can be counted and sampled", host.shell("virtprof doctor"))


def test_precision_is_not_claimed_where_the_kernel_ignores_it(host, profile):
    assert "precision 0 of 2" in host.record("-e cycles:pp -- true", profile)
    assert "precision 0 at best" in host.shell("virtprof record --strict -e cycles:p -- true", 1)


@pytest.mark.parametrize("event", ["cycles", "r11", "cpu-clock"])
def test_what_a_throttle_costs_is_counted(host, profile, event):
    with rate_limit(host, 500):
        host.record(f"-e {event} -c 100000 -- known_counts", profile)
    facts = info(profile)
    assert facts["events"][0]["fallback_reason"] is None and facts["samples"] < 600
    assert facts["samples"] + facts["lost"]["throttled"] == pytest.approx(INSTRUCTIONS / 100000, rel=0.1)


@pytest.mark.parametrize("options", ["", "-a"])
def test_cycles_become_the_time_that_they_took(host, profile, options):
    host.record(f"{options} -- known_counts", profile)
    with Server("pyroscope") as server:
        virtprof("push", profile, server.option)
    pushed = server.pushes[0].pprof
    assert pushed.types == ["samples", "cpu"]
    assert sum(values[1] for stack, values, _ in pushed.samples if stack[0] in SHARES) == pytest.approx(INSTRUCTIONS, rel=0.05)


def test_oprofiles_commands_know_armv8s_events(host):
    def samples(listing, column=0):
        return [int(re.search(rf"^(.*) {name}$", listing, re.M)[1].split()[2 * column]) for name in SHARES]

    assert host.shell("ophelp -r; ophelp -d; ophelp CPU_CYCLES INST_RETIRED STALL_BACKEND").split() == \
        ["armv8_pmuv3", "CPU_CYCLES:100000:0:1:1", "17", "8", "36"]
    assert "No such event" in host.shell("ophelp -e L1D_CACHE_REFILL:10000", 1)
    said = host.shell("ocount -e INST_RETIRED:0:0:1 known_counts")
    assert int(re.search(r"INST_RETIRED\S* +([\d,]+)", said)[1].replace(",", "")) == pytest.approx(INSTRUCTIONS, rel=0.001)
    listing = host.shell("operf -e CPU_CYCLES:1000000,INST_RETIRED:2000000:0:0:1 known_counts && opreport -l")
    assert "CPU: armv8_pmuv3, speed 1000 MHz" in listing and "Counted INST_RETIRED events" in listing
    assert samples(listing) == pytest.approx([300, 150, 50], abs=7) and samples(listing, 1) == pytest.approx([150, 75, 25], abs=7)
    assert "Counted CPU_CYCLES events" in host.shell("operf known_counts && opreport -l")
    listing = host.shell("opcontrol --no-vmlinux --event=CPU_CYCLES:500000 && opcontrol --start && known_counts && opcontrol --shutdown && "
                         "opreport --session-dir=/var/lib/oprofile -l")
    assert samples(listing) == pytest.approx([600, 300, 100], abs=10)
