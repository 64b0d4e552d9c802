"""Intel's KVM, under Bochs. Time there is a count of instructions, so this machine's load changes nothing."""

import pytest

from guests import assert_hard_stacks, assert_share, hard_stack_commands, in_order, only
from kvm_lab import SMALL_LINUX, IntelHost, assert_split_by_stops, assert_twins, exits, in_guest, machine_of, running, stacks_of
from support import info

pytestmark = pytest.mark.lab


@pytest.fixture(scope="module")
def host():
    with IntelHost() as host:
        host.start_guest("web", kernel_arguments="pti=on")
        host.wait_for_guest("web")
        yield host


@pytest.fixture
def profile(tmp_path):
    return tmp_path / "profile"


@pytest.mark.parametrize("options, method", [("", "kicked"), pytest.param("--no-bpf", "held", marks=pytest.mark.long)])
def test_shares_and_whole_stacks_by_default(host, profile, options, method):
    with running(host, "web", "split"):
        host.record_until(f"-a --all-guests {options}", profile, lambda: assert_split_by_stops(profile, "web"))
    machine = machine_of(profile, "web")
    assert method in machine["method"] and machine["overhead"]["guest_pause_seconds"] <= 0.02 * info(profile)["seconds"] + 0.002


@pytest.mark.parametrize("options", ["", "--no-hold"])
def test_two_busy_processes_never_get_each_others_registers(host, profile, options):
    with running(host, "web", "twin", "twin2"):
        host.record_until(f"--all-guests -F 199 {options}", profile, lambda: assert_twins(profile, "web"))


@pytest.mark.parametrize("port", ["0x80", "0x43"], ids=["served by QEMU", "served by KVM"])
def test_an_exits_time_is_the_hosts_and_is_stacked_on_its_cause(host, profile, port):
    """A tick that comes just after the exit, with interrupts still off, is one that perf calls the guest's."""
    def check():
        stacks = stacks_of(profile, "web", "--process", "port_io")
        assert_share(stacks, in_order("main", "write_port"), 90, 600)
        assert_share(stacks, in_order("write_port", "[exit io_instruction]"), 60)
        assert_share(stacks, in_order("write_port", "[exit io_instruction]", "[world switch]"), 3)

    with running(host, "web", f"port_io -1 {port}"):
        host.record_until("--all-guests -F 499", profile, check)
    assert exits(profile, "web")["io_instruction"]["functions"][0]["symbol"] == "write_port"


@pytest.mark.long
def test_deep_stacks_large_frames_and_signal_stacks(host, profile):
    with running(host, "web", *hard_stack_commands()):
        host.record_until("--all-guests -F 99", profile,
                          lambda: assert_hard_stacks(only(stacks_of(profile, "web", "--process", "stacks"), in_guest)))


def test_a_vmm_with_no_local_apic(host, profile):
    def named():
        assert_share(only(stacks_of(profile, "small"), in_guest), lambda frames: frames[0] == "split" and not frames[-1].startswith("["), 95)

    with host.small_vmm(SMALL_LINUX) as vmm:
        host.record_until(f"--guest kvm:{vmm},name=small -F 199 --no-hold", profile, named)
        host.record_until(f"--guest kvm:{vmm},name=small --max-pause 10 --guest-freq 299", profile, lambda: assert_split_by_stops(profile, "small"))
    assert "held" in machine_of(profile, "small")["method"]
