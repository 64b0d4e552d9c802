"""KVM guests of an emulated arm64 host. Its clock counts instructions, so this machine's load does not change the samples."""

import json
import re

import pytest

from arm64_hosts import Arm64KvmHost
from guests import assert_hard_stacks, assert_share, assert_split, hard_stack_commands, in_order, only
from kvm_lab import assert_twins, exits, in_guest, machine_of, modes, running, stacks_of, started
from lab import QEMU_ARM64, fetch_or_skip
from support import ROOT, count, info, share
from waiting import account_of, blamed_on

pytestmark = [pytest.mark.lab, pytest.mark.long]
SUITES = [line for line in (ROOT / "lab/suites").read_text().splitlines() if not line.startswith("#")]
MODES = {"VHE": "", "Hyp": "kvm-arm.mode=nvhe"}  # by the kernel's name for each
IN_KVM = ["kvm_cpu_exec", "ioctl", "el0t_64_sync", "kvm_arch_vcpu_ioctl_run"]


def start(host, name="web", qemu_arguments="", kernel_arguments=""):
    host.vmm = host.start_guest(name, qemu_arguments, kernel_arguments)
    host.spec = f"--guest kvm:{host.vmm}"
    host.wait_for_guest(name)


@pytest.fixture(scope="module", params=MODES)
def host(request):
    """The guest has KPTI, and a second vCPU that is switched off."""
    with Arm64KvmHost(kernel_args=MODES[request.param]) as host:
        host.shell(f"dmesg | grep '{request.param} mode initialized'")
        host.has_vhe = request.param == "VHE"
        start(host, "web", "-smp 2 -qmp unix:/tmp/web.qmp,server=on,wait=off", "maxcpus=1 kpti=1")
        yield host


@pytest.fixture
def profile(tmp_path):
    return tmp_path / "profile"


def own_stacks(profile, process, *filters):
    return only(stacks_of(profile, "web", "--process", process, *filters), in_guest)


def assert_exits_and_their_work(host, profile):
    host.record(f"{host.spec} -- in-guest web 'mmio 20000'", profile)
    aborts = exits(profile, "web")["dabt_low"]
    assert 20000 <= aborts["count"] <= 21000 and 0 < aborts["seconds"] < info(profile)["seconds"]
    assert (aborts["functions"][0]["process"], aborts["functions"][0]["symbol"]) == ("mmio", "read_device")
    work = only(stacks_of(profile, "web", "--process", "mmio"), lambda frames: not in_guest(frames))
    assert_share(work, in_order("main", "read_device", "[exit dabt_low]"), 90, 100)
    assert_share(work, in_order("[exit dabt_low]", *IN_KVM), 35, 100)
    assert not only(work, lambda frames: "[in KVM]" in frames)


@pytest.mark.parametrize("event", ["cycles", "cpu-clock"])
def test_shares_and_whole_stacks_without_a_pause(host, profile, event):
    with running(host, "web", "split"):
        host.record(f"-a --all-guests -e {event} --duration 1.5", profile)
    assert_split(own_stacks(profile, "split"))
    facts = info(profile)
    assert facts["events"][0]["name"] == event and facts["overhead"]["guest_pauses"] == 0
    assert "in_guest" not in facts["unnamed"] and machine_of(profile, "web")["lost"]["total"] == 0


def test_two_busy_processes_never_get_each_others_page_tables(host, profile):
    with running(host, "web", "twin", "twin2"):
        host.record(f"{host.spec} --duration 0.7", profile)
    assert_twins(profile, "web")


def test_deep_stacks_large_frames_and_signal_stacks(host, profile):
    with running(host, "web", *hard_stack_commands()):
        host.record_until(f"{host.spec} -F 199", profile, lambda: assert_hard_stacks(own_stacks(profile, "stacks")))


def test_kernel_stacks_go_on_into_the_program(host, profile):
    """With VHE, the address that an exception has interrupted is not to be had until the entry code has saved it."""
    with running(host, "web", "guest_load calls", "guest_load faults"):
        host.record(f"{host.spec} --duration 1.5", profile)
    stacks = own_stacks(profile, "guest_load")
    entering = only(stacks, lambda frames: host.has_vhe and re.match(r"el[01][th]_|vectors|__bp_harden|entry_tramp|tramp_|ret_to_kernel", frames[-1]))
    assert count(entering) < count(stacks) / 4
    assert_share([stack for stack in stacks if stack not in entering], in_order("_start", "main", "make_"), 98, 500)
    for frame, path in [("vfs_read_[k]", ["make_calls", "read", "el0t_64_sync", "__arm64_sys_read", "vfs_read"]),
                        ("do_mem_abort_[k]", ["make_", "el0t_64_sync", "el0_da", "do_mem_abort"])]:
        assert_share(only(stacks, lambda frames: frame in frames), in_order("main", *path), 95, 20)


def test_an_exit_has_its_reason_its_function_and_the_hosts_stack_on_top(host, profile):
    assert_exits_and_their_work(host, profile)


def test_the_guests_and_the_hosts_shares_are_the_same_by_every_way(host, profile):
    """Perf calls all of KVM_RUN the guest's. In truth this guest runs for a small part of the time."""
    with running(host, "web", "mmio"):
        for options in ("--no-exits", "--no-bpf", "--no-bpf -e cpu-clock"):
            host.record(f"{host.spec} {options} --no-stacks -F 1999 --duration 0.6", profile)
            counted = modes(profile, "--time", "0.35,")
            assert 1 < 100 * counted["web", "user"] / (counted["web", "user"] + counted["web", "host"]) < 25, options
        host.record(f"{host.spec} -e cycles:G,cycles:H --duration 0.5", profile)
    guest, other = modes(profile, "--event", "cycles:G"), modes(profile, "--event", "cycles:H")
    assert guest["web", "user"] > 0 and guest["web", "host"] == 0
    assert other["web", "host"] > 100 and other["web", "user"] == other["web", "kernel"] == 0
    assert_share(stacks_of(profile, "web", "--event", "cycles:H"), in_order(*IN_KVM), 35, 100)


@pytest.mark.parametrize("options", ["", "--no-bpf"])
def test_stolen_time_and_a_vcpu_that_is_off(host, profile, options):
    """On the host's one CPU, a rival takes as much time as the first vCPU has."""
    with running(host, "web", "split"), started(host, "split"):
        host.record(f"{host.spec} {options} --no-stacks --duration 2", profile)
    account = account_of(profile, "web")
    percent = {part: account[part]["percent"] for part in ("running", "steal", "idle", "host_blocked")}
    assert percent == pytest.approx({"running": 24, "steal": 26, "idle": 50, "host_blocked": 0}, abs=4)
    assert blamed_on(account, "steal", "process split") >= 18


def test_a_halted_vcpus_thread_has_its_stack_off_the_cpu(host, profile):
    host.record(f"-a {host.spec} --off-cpu -F 99 -- in-guest web 'sleep 0.1; sleep 0.1; sleep 0.1'", profile)
    assert share(stacks_of(profile, "web", "--wait", "idle"), in_order("[vcpu 0]", *IN_KVM, "kvm_vcpu_block", "[blocked]")) > 0
    assert "wfx" in exits(profile, "web")


def test_without_bpf_there_are_addresses_and_kernel_names(host, profile):
    with running(host, "web", "dd if=/dev/urandom of=/dev/null bs=1M"):
        said = host.record(f"{host.spec} --no-bpf --duration 0.5", profile)
    assert "only addresses and the kernel's function names" in said
    assert_share(only(stacks_of(profile, "web"), in_guest), lambda frames: frames[-1].startswith("chacha"), 40)


def test_it_is_listed_with_its_tasks_and_its_monitor_leads_to_it(host, profile):
    [guest] = json.loads(host.shell("virtprof guests --json"))["guests"]
    assert (guest["name"], guest["spec"], guest["vcpus"]) == ("web", f"kvm:{host.vmm}", 2) and "no pause" in guest["method"]
    with running(host, "web", "split"):
        tasks = host.shell(f"virtprof stacks {host.spec}")
        assert "kvm:PID" in host.record("--guest qemu:/tmp/web.qmp --duration 0.1", profile)
    assert re.search(r"split \(\d+\), on vCPU 0\n( +\S+\n)+ +main\n", tasks) and re.search(r"init \(1\).*\n( +\S+\n)+ +do_wait_\[k\]", tasks)


@pytest.mark.parametrize("option", ["aarch64=off", "aarch64=false"], ids=["by its arguments", "by KVM"])
def test_a_32_bit_guest_is_refused_by_name(host, option):
    """It runs whatever is in its empty flash."""
    with started(host, f"{QEMU_ARM64} -accel kvm -M virt,gic-version=3 -cpu host,{option} -m 16 -nodefaults -display none") as vmm:
        host.until(f"[ $(cut -d ' ' -f 43 /proc/{vmm}/stat) -gt 0 ]")
        assert "runs a 32-bit Arm guest, which is not supported" in host.shell(f"virtprof record --guest kvm:{vmm} --duration 1", 1)


@pytest.mark.parametrize("flavour, mode", [*((f"cloud-arm64@{suite}", "VHE") for suite in SUITES), ("cloud-arm64@sid", "Hyp"),
                                           ("arm64-16k@trixie", "VHE")])
def test_newer_kernels_and_larger_pages(flavour, mode, profile, tmp_path):
    fetch_or_skip(flavour, tmp_path)
    with Arm64KvmHost(flavour, flavour if "16k" in flavour else "cloud-arm64", kernel_args=MODES[mode]) as host:
        start(host)
        with running(host, "web", "split"):
            said = host.record(f"{host.spec} --duration 1", profile, "VIRTPROF_BPF_LOG=1")
            assert "no pause" in machine_of(profile, "web")["method"], said
            assert_split(own_stacks(profile, "split"))
            host.record(f"{host.spec} --no-bpf --duration 0.2", profile)
            assert machine_of(profile, "web")["release"]
        assert_exits_and_their_work(host, profile)


def test_under_pkvm_no_guests_memory_is_read_without_bpf(profile):
    with Arm64KvmHost(kernel_args="kvm-arm.mode=protected", cpus=2) as host:
        start(host)
        with running(host, "web", "split"):
            assert "may be a protected guest" in host.record(f"{host.spec} --no-bpf --duration 0.2", profile)
            assert not machine_of(profile, "web")["release"]
            host.record(f"{host.spec} --duration 1", profile)
        assert_split(own_stacks(profile, "split"))


@pytest.mark.parametrize("flavour, huge_pages", [("cloud-arm64", "never"), ("cloud-arm64@trixie", "always")])
def test_pages_that_numa_balancing_has_closed_are_read(profile, flavour, huge_pages, tmp_path):
    """A deep stack's outer frames are never touched, so they stay closed."""
    fetch_or_skip(flavour, tmp_path)
    nodes = ["-object", "memory-backend-ram,id=m0,size=1G", "-numa", "node,memdev=m0,cpus=0",
             "-object", "memory-backend-ram,id=m1,size=1G", "-numa", "node,memdev=m1"]
    with Arm64KvmHost(flavour, qemu_args=nodes) as host:
        host.shell(f"echo {huge_pages} >/sys/kernel/mm/transparent_hugepage/enabled; mount -t debugfs none /sys/kernel/debug")
        start(host)
        with running(host, "web", *hard_stack_commands()):
            host.shell("(cd /sys/kernel/debug/sched/numa_balancing; for file in scan_*_ms; do echo 50 >$file; done)")
            closed = "$(awk '/^numa_pte_updates/ { print $2 }' /proc/vmstat)"
            host.shell(f"echo 1 >/proc/sys/kernel/numa_balancing; enough=$(({closed} + 20000))")
            host.until(f"[ {closed} -ge $enough ]")
            host.record_until(f"{host.spec} -F 199", profile, lambda: assert_hard_stacks(own_stacks(profile, "stacks")))
