"""The cases of docs/guides/slow-guest.md under KVM, and what only a host of our own can have: quotas and swap."""

import contextlib
import re

import pytest
from guests import in_order
from kvm_lab import BOTH_CPUS, ONE_CPU, IntelHost, KvmHost, machine_of, running
from support import eventually, folded, long, virtprof
from waiting import account_of, assert_deadlock, assert_wait_shares, blamed_on, tasks_in, the_one, waits_of

pytestmark = pytest.mark.lab
SLOW_DISK = "-drive if=virtio,driver=null-co,latency-ns=300000000,size=1M"
CGROUPS = "/sys/fs/cgroup"


@contextlib.contextmanager
def with_guests(host, *names):
    with host:
        # This makes the kernel patch its code, which the emulator bears best while its other CPUs are idle.
        host.shell(f"mount -t cgroup2 none {CGROUPS} && cd {CGROUPS} && echo +cpu +memory >cgroup.subtree_control && "
                   "mkdir -p guests/web small && echo 25000 100000 >guests/cpu.max && cd /")
        host.pids = {name: host.start_guest(name, SLOW_DISK + " -monitor pipe:/tmp/monitor" * (name == "web"),
                                            prepare="mkfifo /tmp/monitor.in /tmp/monitor.out 2>/dev/null") for name in names}
        host.web = f"kvm:{host.pids['web']}"
        for name in names:
            host.wait_for_guest(name)
        host.in_guest("web", "for module in $(cat /mod/order); do insmod $module; done; until [ -e /dev/vda ]; do sleep 0.1; done")
        yield host


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    swap = tmp_path_factory.mktemp("swap") / "disk"
    with open(swap, "wb") as file:
        file.truncate(256 << 20)
    second_disk = ["-drive", f"file={swap},format=raw,if=none,id=swap", "-device", "virtio-blk-pci,drive=swap,addr=0x10"]
    with with_guests(KvmHost(qemu_args=second_disk), "web", "db") as booted:
        yield booted
    swap.unlink()


@pytest.fixture
def profile(tmp_path):
    return tmp_path / "profile"


def stacks_in(host, options=""):
    return tasks_in(host.shell(f"virtprof stacks --guest {host.web} --json {options} 2>/dev/null"))


def assert_all_tasks(host, options):
    def check():
        tasks = stacks_in(host, options)
        assert_deadlock(tasks)
        assert the_one(tasks, "_start", "main", "call_")["wait"] == "running"

    with running(host, "web", "held_up deadlock", "split"):
        eventually(check)


def assert_slow_disk(host, profile, options):
    def check():
        account = account_of(profile, "web")
        assert account["iowait"]["percent"] >= 5 * account["idle"]["percent"] and account["iowait"]["seconds"] >= 2
        wait = waits_of(profile)[0]
        assert (wait["wait"], wait["waits_on"]) == ("io", "device /dev/vda") and "commit_record < main" in wait["where"]

    with running(host, "web", "held_up disk /dev/vda"):
        host.record_until(f"--guest {host.web} --off-cpu -F 99 {options}", profile, check)


@pytest.mark.parametrize("options", ["", long("--no-bpf")])
def test_tasks_that_wait_and_the_one_that_runs(host, options):
    assert_all_tasks(host, options)


@pytest.mark.long
def test_a_paused_guest_stays_paused(host):
    def monitor(command, state):
        host.shell(f"(echo {command}; echo info status) >/tmp/monitor.in; grep -qm 1 'VM status: {state}' /tmp/monitor.out")

    with running(host, "web", "held_up deadlock"):
        eventually(lambda: assert_deadlock(stacks_in(host)))
        monitor("stop", "paused")
        try:
            assert_deadlock(stacks_in(host))
            monitor("", "paused")
        finally:
            monitor("cont", "running")


@pytest.mark.parametrize("options", ["", long("--no-bpf")])
def test_a_slow_disk(host, profile, options):
    assert_slow_disk(host, profile, options)
    assert options or machine_of(profile, "web")["overhead"]["guest_pauses"] == 0


def test_waits_of_75_and_25_percent(host, profile):
    """The emulated host needs milliseconds to read a stack, so it would drop many of a shorter sleep as `task_moved`."""
    with running(host, "web", "held_up shares 100"):
        host.record_until(f"--guest {host.web} --off-cpu -F 99", profile, lambda: assert_wait_shares(profile))


def test_a_guest_that_has_the_cpu_is_named(host, profile):
    """Only one of them is recorded."""
    def pin(mask):
        host.shell(f"for task in {' '.join(f'/proc/{pid}/task/*' for pid in host.pids.values())}; do taskset -p {mask} ${{task##*/}}; done", status=None)

    def check():
        account = account_of(profile, "web", 5)
        assert blamed_on(account, "steal", "guest db") == pytest.approx(account["running"]["percent"] + account["host"]["percent"], rel=0.3)
        assert account["steal"]["causes"][0]["name"] == "guest db" and account["throttled"]["percent"] == 0

    with running(host, "web", "split"), running(host, "db", "split"):
        pin(ONE_CPU)
        try:
            host.record_until(f"--guest {host.web} -F 49", profile, check)
        finally:
            pin(BOTH_CPUS)


def test_a_cpu_quota_on_the_vmm(host, profile):
    """It is a parent's, as libvirt's and systemd's often are. The right answer is the cgroup's own count."""
    def throttled_and_now():
        said = host.shell(f"cat /proc/uptime {CGROUPS}/guests/cpu.stat")
        return int(re.search(r"throttled_usec (\d+)", said)[1]) / 1e6, float(said.split()[0])

    def check():
        account = account_of(profile, "web", 5)
        throttled, seconds = (now - then for now, then in zip(throttled_and_now(), before))
        assert blamed_on(account, "throttled", "cgroup /guests") == pytest.approx(min(75, 100 * throttled / seconds), abs=8)
        assert account["throttled"]["percent"] >= 40 and account["idle"]["percent"] <= 5

    with running(host, "web", "split"):
        host.shell(f"echo {host.pids['web']} >{CGROUPS}/guests/web/cgroup.procs")
        try:
            before = throttled_and_now()
            host.record_until(f"--guest {host.web} -F 49", profile, check)
        finally:
            host.shell(f"echo {host.pids['web']} >{CGROUPS}/cgroup.procs")
    assert re.search(r"%  throttled by a CPU quota.*\n.*%  cgroup /guests\n", virtprof("report", "-i", profile).stdout)
    assert any(in_order("[throttled]", "[cgroup /guests]", "[throttled]")(frames) for frames, _ in folded(profile))


@pytest.mark.long
def test_a_guest_whose_memory_the_host_has_swapped_out_is_not_idle(host, profile):
    """Its one task would never rest. A single page is read in by the vCPU's thread. For several, the vCPU halts."""
    def check(cause):
        account = account_of(profile, "guest", 15)
        assert blamed_on(account, "host_blocked", cause) >= 40 and account["idle"]["percent"] <= 15

    host.shell("mkswap /dev/vdb && swapon /dev/vdb")
    pid = host.start_guest("guest", prepare=f"echo $$ >{CGROUPS}/small/cgroup.procs")
    try:
        host.shell(f"echo $$ >{CGROUPS}/cgroup.procs")
        host.wait_for_guest("guest")
        host.in_guest("guest", "dd if=/dev/zero bs=1M count=50 | tr -c x x >/tmp/data; while md5sum /tmp/data; do :; done >/dev/null & true")
        host.shell(f"echo 40M >{CGROUPS}/small/memory.high")
        host.hmp("block_set_io_throttle swap 0 0 0 0 50 0")
        for read_ahead, cause in (0, "swap, in"), (1, "swap or a page fault"):
            host.shell(f"echo {read_ahead} >/proc/sys/vm/page-cluster")
            host.record_until(f"--guest kvm:{pid} -F 49", profile, lambda cause=cause: check(cause))
    finally:
        host.hmp("block_set_io_throttle swap 0 0 0 0 0 0")
        host.shell(f"kill -9 {pid}")


@pytest.mark.long
def test_on_intel(profile):
    with with_guests(IntelHost(), "web") as host:
        for options in "", "--no-bpf":
            assert_all_tasks(host, options)
        assert_slow_disk(host, profile, "")
