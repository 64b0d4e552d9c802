"""Software events that fire on the same fault or switch, on a kernel that gives their samples one id."""

import pytest

from kvm_lab import BareKvmHost
from lab import fetch_or_skip
from support import build_program, info, report

pytestmark = pytest.mark.lab
FAULTS, NAPS = 20000, 16  # of `waits touch` and `waits sleep`
BEFORE_6_12 = "LD_PRELOAD=/bin/fake_pmu FAKE_PMU=before_6_12"


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    folder, flavour = tmp_path_factory.mktemp("together"), "cloud-amd64@trixie"
    fetch_or_skip(flavour, folder)
    with BareKvmHost(flavour, files=[build_program("waits.c", folder)], memory=512, cpus=1, features=",-cx16") as host:
        yield host


def record(host, profile, arguments, environment, scene="touch"):
    """Gives the program's count of each event, as its samples have it."""
    host.record(f"--buffer-size 32M {arguments} -- waits {scene}", profile, environment)
    assert info(profile)["lost"]["total"] == 0
    table = report(profile, "--process", "waits")
    return [event["estimate"] for event in table["events"]] if "events" in table else [table["total"]]


@pytest.mark.parametrize("environment, options, periods", [
    ("", "", [25, 100, 50]), ("", "--no-bpf --data", [25, 100, 50]), ("", "-a --no-stacks", [25, 1, 50]),
    (BEFORE_6_12, "", [25, 50]), (BEFORE_6_12, "--no-stacks", [1, 50]), (BEFORE_6_12, "--no-stacks", [50, 1])])
def test_each_keeps_its_own_samples(host, tmp_path, environment, options, periods):
    """The recorder's own faults move the CPU's counters too, so an estimate may be off by a few periods."""
    profile, events = tmp_path / "profile", ",".join(f"page-faults:{period}" for period in periods)
    assert record(host, profile, f"-e {events} {options}", environment) == pytest.approx([FAULTS] * len(periods), abs=500)
    switches, off_cpu = record(host, profile, f"-e context-switches:1 --off-cpu {options}", environment, "sleep")
    assert switches >= NAPS and off_cpu >= 0.75e9


@pytest.mark.parametrize("environment", ["", BEFORE_6_12])
@pytest.mark.parametrize("events", ["page-faults,page-faults:7", "page-faults:7,page-faults"])
def test_one_with_a_frequency_beside_one_with_a_period(host, tmp_path, environment, events):
    counts = dict(zip(events.split(","), record(host, tmp_path / "profile", f"-e {events} --no-stacks", environment)))
    assert counts["page-faults:7"] == pytest.approx(FAULTS, abs=500) and counts["page-faults"] > 0


@pytest.mark.parametrize("environment", ["", BEFORE_6_12])
def test_a_command_beside_a_guest_is_counted_once(host, tmp_path, environment):
    """The command has events of its own, and the guest's are on every CPU."""
    with host.small_vmm("loop") as vmm:
        faults = record(host, tmp_path / "profile", f"-e page-faults:1 --no-stacks --no-bpf --guest kvm:{vmm}", environment)[0]
    assert faults == pytest.approx(FAULTS, abs=500)
