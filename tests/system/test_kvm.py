"""KVM guests, nested in the lab: two Linux guests under QEMU with no monitor socket, one under a VMM of our
own, and one under libvirt."""

import contextlib
import json
import random
import re

import pytest

from guests import assert_hard_stacks, assert_share, assert_split, hard_stack_commands, in_order, only
from kvm_lab import (BOTH_CPUS, GUEST_ARGUMENTS, ONE_CPU, SMALL_LINUX, KvmHost, assert_twins, exits, in_guest, machine_of, modes,
                     running, stacks_of, started)
from manual import shown
from support import eventually, info, report, share, virtprof, wait_until

pytestmark = pytest.mark.lab
# busybox's pidof and killall take a name of 15 letters for one that was cut, and do not find it.
READERS = "$(grep -slx virtprof-reader /proc/[0-9]*/comm | cut -d / -f 3)"


@pytest.fixture(scope="module")
def host():
    with KvmHost() as host:
        host.pids = {"web": host.start_guest("web", host.NETWORK + " -serial null", "pti=on"),
                     "db": host.start_guest("db", "-smp 1,sockets=2,maxcpus=2 -monitor pipe:/tmp/db.monitor",
                                            prepare="mkfifo /tmp/db.monitor.in /tmp/db.monitor.out")}
        for name in host.pids:
            host.wait_for_guest(name)
        yield host


@pytest.fixture
def profile(tmp_path):
    return tmp_path / "profile"


def samples_under(profile, machine, frame):
    return sum(count for frames, count in stacks_of(profile, machine) if frame in frames)


def test_guests_are_listed(host):
    guests = json.loads(host.shell("virtprof guests --json"))["guests"]
    assert {guest["name"]: guest["spec"] for guest in guests} == {name: f"kvm:{pid}" for name, pid in host.pids.items()}
    assert all(guest["vcpus"] == 1 and guest["readable"] and "no pause" in guest["method"] for guest in guests)


def test_both_guests_have_their_shares_and_stacks_and_the_host_has_none_of_them(host, profile):
    def check():
        for name in host.pids:
            assert_split(only(stacks_of(profile, name, "--process", "split"), in_guest))
            assert share(stacks_of(profile, name), lambda frames: "[truncated]" in frames) <= 5

    with running(host, "web", "split"), running(host, "db", "split"):
        host.record_until("-a --all-guests -F 299", profile, check)
    machines = {machine["name"]: machine for machine in info(profile)["machines"]}
    assert [(name, machine["kind"]) for name, machine in machines.items()] == [("host", "host"), ("web", "kvm"), ("db", "kvm")]
    assert not {row["pid"] for row in report(profile, "--machine", "host", "--sort", "pid")["rows"]} & set(host.pids.values())


@pytest.mark.long
def test_deep_stacks_large_frames_and_signal_stacks(host, profile):
    with running(host, "web", *hard_stack_commands()):
        host.record_until(f"--guest kvm:{host.pids['web']} -F 49", profile,
                          lambda: assert_hard_stacks(only(stacks_of(profile, "web", "--process", "stacks"), in_guest)))


@pytest.mark.long
def test_time_is_counted_once(host, profile):
    """Two busy vCPUs share a CPU, so each waits for half of the time. The rate is low because the emulated
    timer misses ticks when this machine is busy. The right answers are the scheduler's, thread by thread, since
    a VMM's other threads may be busy too: with a newer guest, QEMU's main loop runs the guest's timer chip."""
    rate, times = 29, "cat /proc/uptime; " + "; ".join(f"grep -H . /proc/{pid}/task/*/schedstat; echo -" for pid in host.pids.values())

    def pin(mask):
        host.shell(f"for task in $(cd /proc; ls -d {' '.join(f'{pid}/task/*' for pid in host.pids.values())}); do "
                   f"taskset -p {mask} $(basename $task); done")

    pin(ONE_CPU)
    with running(host, "web", "split"), running(host, "db", "port_io"):
        host.shell(f"echo '{times}' >/tmp/times")
        host.record(f"-a --all-guests -F {rate} -- sh -c 'sh /tmp/times >/tmp/before; sleep 40; sh /tmp/times >/tmp/after'",
                    profile)
    pin(BOTH_CPUS)
    seconds, counted = info(profile)["seconds"], modes(profile)
    before, after = (host.shell(f"cat /tmp/{name}").split("\n", 1) for name in ("before", "after"))
    measured = float(after[0].split()[0]) - float(before[0].split()[0])
    ran_in_all = sampled_in_all = 0
    for name, *readings in zip(host.pids, before[1].split("-"), after[1].split("-")):
        early, late = ({thread: [int(time) * rate / 1e9 * seconds / measured for time in times]
                        for thread, *times in re.findall(r"(\S+):(\d+) (\d+)", reading)} for reading in readings)
        (ran, waited), *others = sorted(([end - start for start, end in zip(early.get(thread, (0, 0)), late[thread])] for thread in late),
                                        reverse=True)
        others_ran, own = sum(time for time, _ in others), counted[name, "user"] + counted[name, "kernel"]
        on_others = samples_under(profile, name, "[host]")
        in_exits = counted[name, "host"] - on_others
        # Which thread a sample hits is a matter of chance.
        assert own + in_exits == pytest.approx(ran, abs=3 * ran ** 0.5)
        assert on_others == pytest.approx(others_ran, abs=4 * others_ran ** 0.5 + 3)
        assert counted[name, "steal"] == pytest.approx(waited, rel=0.05)
        for_timer = samples_under(profile, name, "[exit msr]")  # at a fixed rate, so a slower emulator has more of them
        assert own > 4 * (in_exits - for_timer) if name == "web" else in_exits > own
        ran_in_all, sampled_in_all = ran_in_all + ran + others_ran, sampled_in_all + own + counted[name, "host"]
    assert sampled_in_all == pytest.approx(ran_in_all, rel=0.05)


def test_an_idle_guest_is_idle_and_a_named_guest_is_recorded_alone(host, profile):
    """However long the guest ran or waited to, by the scheduler's own account, the rest of the time is idle."""
    def ran_and_waited():
        rows = [line.split() for line in host.shell(f"cat /proc/{host.pids['web']}/task/*/schedstat").splitlines()]
        return sum(int(ran) + int(waited) for ran, waited, _ in rows) / 1e9

    before = ran_and_waited()
    host.record(f"--guest kvm:{host.pids['web']},name=front --duration 2", profile)
    not_idle, seconds, counted = ran_and_waited() - before, info(profile)["seconds"], modes(profile)
    assert counted["front", "idle"] / 999 >= 0.9 * (2 - not_idle)
    # The VMM's other threads run while the vCPU sleeps.
    assert 0 < (counted.total() - samples_under(profile, "front", "[host]")) / 999 <= 1.1 * seconds
    assert [machine["name"] for machine in info(profile)["machines"]] == ["front"]


def test_two_busy_processes_never_get_each_others_registers(host, profile):
    with running(host, "web", "twin", "twin2"):
        host.record_until(f"--guest kvm:{host.pids['web']} -F 199", profile, lambda: assert_twins(profile, "web"))


def test_without_bpf_or_holds_there_are_addresses_and_kernel_names(host, profile):
    def check():
        assert_share(only(stacks_of(profile, "web"), in_guest), lambda frames: frames[0] == "[vcpu 0]" and frames[-1].startswith("chacha"), 40, 100)

    with running(host, "web", "dd if=/dev/urandom of=/dev/null bs=1M"):
        messages = host.record_until(f"--guest kvm:{host.pids['web']} -F 299 --no-bpf --no-hold", profile, check)
    assert "only addresses and the kernel's function names" in messages
    assert "has no exits" in virtprof("report", "-i", profile, "--exits").stderr


def test_port_io_shows_as_an_exit_with_its_function_and_the_hosts_work_on_top(host, profile):
    with running(host, "web", "yes >/dev/ttyS1"):
        host.record("--all-guests -F 99 -- in-guest db 'port_io 10000'", profile)
    io = exits(profile, "db")["io"]
    assert 10000 <= io["count"] <= 11000 and 0 < io["seconds"] < info(profile)["seconds"]
    cause = io["functions"][0]
    assert (cause["process"], cause["symbol"]) == ("port_io", "write_port") and cause["count"] >= 0.7 * io["count"]
    assert "write_port" in virtprof("report", "-i", profile, "--exits").stdout
    # Not its start, nor the guest's timer: their shares grow with the load on the lab.
    own = only(stacks_of(profile, "db", "--process", "port_io"),
               lambda frames: "write_port" in frames and not any("sysvec" in frame for frame in frames))
    assert share(own, in_order("main", "write_port", "[exit io]")) >= 40
    assert share(stacks_of(profile, "web"), in_order("ksys_write", "n_tty_write", "[exit io]", "kvm_cpu_exec")) > 0


@pytest.mark.long
def test_programs_that_end_before_they_are_read_leave_the_kernel_known(host, profile):
    with recording(host, f"--guest kvm:{host.pids['db']} -F 299", profile):
        host.shell(f"kill -STOP {READERS}")
        host.in_guest("db", "for i in 1 2 3 4; do split 0.3 & done; wait; head -c 20000000 /dev/zero >/tmp/fill")
        host.shell(f"kill -CONT {READERS}")
        host.in_guest("db", "rm /tmp/fill")
    unnamed = machine_of(profile, "db")["unnamed"]
    assert unnamed["guest_task_gone"] > 100 and "guest_kernel_unknown" not in unnamed


@pytest.mark.long
def test_vhost_works_for_its_guest(host, profile):
    host.connect_guest("web")
    host.shell("nc -l -p 9 -e sh -c 'cat >/dev/null' &")
    with running(host, "web", "nc 10.0.0.1 9 -e cat /dev/zero"):
        host.record(f"--guest kvm:{host.pids['web']} -F 299 --duration 2 -- sleep 9", profile)
    assert share(stacks_of(profile, "web"), in_order("vhost-", "[host]", "handle_tx")) >= 2
    assert {row["process"] for row in report(profile, "--machine", "host", "--sort", "process")["rows"]} <= {"sleep", "virtprof"}


@pytest.mark.long
def test_modifiers_part_an_event_between_guest_and_host(host, profile):
    with running(host, "db", "port_io"):
        host.record("-a --all-guests -F 199 -e cpu-clock:G,cpu-clock:H,context-switches --off-cpu --duration 2", profile)
        host.shell("mount -t tracefs none /sys/kernel/tracing")
        counted = host.shell(f"virtprof stat --json --guest kvm:{host.pids['db']} -e task-clock,kvm:kvm_pio --duration 0.5")
    assert all(event["value"] > 0 for event in json.loads(counted)["events"])
    assert share(stacks_of(profile, "web", "--wait", "idle"), in_order("[vcpu 0]", "kvm_vcpu_halt", "[blocked]")) > 0
    guest, other = modes(profile, "--event", "cpu-clock:G"), modes(profile, "--event", "cpu-clock:H")
    assert guest["db", "user"] > 0 and {mode for _, mode in +guest} <= {"user", "kernel"} and "host" not in {m for m, _ in guest}
    assert other["db", "host"] > 50 and other["db", "user"] == other["db", "kernel"] == 0 and other["host", "kernel"] > 0
    assert modes(profile, "--event", "context-switches")["db", "host"] > 0


@pytest.mark.parametrize("moments", [[("STOP", 0.5)], pytest.param([("KILL", None), ("KILL", 0), ("KILL", 1.5)], marks=pytest.mark.long)],
                         ids=["stopped and killed", "killed"])
def test_killing_the_recorder_never_disturbs_a_guest(host, moments):
    chance = random.Random(4)
    with running(host, "web", "split"), running(host, "db", "port_io"):
        for signal, delay in moments:
            # The file is made when the programs are loaded and the guests are ready.
            wait = f"sleep {chance.uniform(0.5, 2):.2f}" if delay is None else \
                f"until [ -s /tmp/killed ]; do sleep 0.05; done; sleep {delay * chance.random():.2f}"
            host.shell(f"rm -f /tmp/killed; virtprof record -o /tmp/killed -a --all-guests -F 299 2>/dev/null & {wait}; kill -{signal} $!")
            for name in host.pids:
                assert host.in_guest(name, "pidof split port_io").strip()
            host.shell(f'kill -9 $! 2>/dev/null; while [ "$(pidof virtprof-probe){READERS}" ]; do sleep 0.1; done')
    for name, pid in host.pids.items():
        assert "TracerPid:\t0" in host.shell(f"cat /proc/{pid}/status")
        assert not host.in_guest(name, "dmesg | grep -E \"BUG|Oops|segfault|traps\"; true").strip()
    assert not host.shell("dmesg | grep -E 'BUG|Oops|WARNING: CPU'; ls -l /proc/[0-9]*/fd 2>/dev/null | grep bpf; true").strip()


@pytest.mark.long
def test_a_vcpu_that_is_added_is_followed(host, profile):
    host.shell("echo 'echo device_add host-x86_64-cpu,socket-id=1,core-id=0,thread-id=0 >/tmp/db.monitor.in' >/tmp/plug")
    online = "until echo 1 >/sys/devices/system/cpu/cpu1/online; do sleep 0.3; done; taskset 2 split 2"
    host.shell(f"echo \"in-guest db '{online}'\" >>/tmp/plug")
    host.record(f"--guest kvm:{host.pids['db']} -F 99 -- sh /tmp/plug", profile)
    assert info(profile)["machines"][1]["cpus"] == 2
    assert share(stacks_of(profile, "db", "--cpu", 1, "--process", "split"), in_order("main", "call_")) >= 40
    with running(host, "db", "taskset 2 twin", "taskset 1 twin2"):
        host.record(f"--guest kvm:{host.pids['db']} -F 299 --duration 1 --no-hold", profile, "VIRTPROF_KVM_REGISTERS=cached")
    rows = report(profile, "--sort", "cpu,symbol", "--symbol", "*_work")["rows"]
    assert {(row["cpu"], row["symbol"]) for row in rows if row["symbol"] in ("first_work", "second_work")} == \
        {(1, "first_work"), (0, "second_work")}


@pytest.mark.long
def test_a_vmm_of_our_own_comes_and_goes_beside_one_that_cannot_be_read(host, profile):
    host.shell("small_vmm >/tmp/pair &")
    pair = int(host.shell("until [ -s /tmp/pair ]; do sleep 0.1; done; echo $!"))
    assert "not at all: process" in host.shell("virtprof guests")

    def has_split():
        assert_split(only(stacks_of(host.get("/tmp/profile", profile), f"small_vmm-{vmm}", "--process", "split"), in_guest))

    with recording(host, "--all-guests -F 199", profile):
        with host.small_vmm(SMALL_LINUX) as vmm:
            eventually(has_split)
        host.until(f"grep -q 'small_vmm-{vmm}: it has ended' /tmp/said")
    assert f"small_vmm-{pair}: it is not recorded: process {pair} runs 2 machines" in host.shell(f"kill {pair}; cat /tmp/said")
    assert [machine["name"] for machine in info(profile)["machines"]] == ["web", "db", f"small_vmm-{pair}", f"small_vmm-{vmm}"]
    assert modes(profile)["web", "idle"] > 0


FIRMWARE_ONLY = "qemu-system-x86_64 -accel kvm -M pc,vmport=off -global apic-common.vapic=off -m 16 -L /guest -nodefaults -display none"


@contextlib.contextmanager
def recording(host, arguments, profile):
    host.shell("rm -f /tmp/profile")
    with started(host, f"virtprof record -o /tmp/profile {arguments}", "/tmp/said") as recorder:
        host.shell(f"until virtprof report -i /tmp/profile --json 2>&1 | grep -q idle.:.[1-9]; do kill -0 {recorder} || break; sleep 0.3; done")
        yield recorder
    host.get("/tmp/profile", profile)


@pytest.mark.long
def test_a_guest_that_is_named_twice_is_recorded_once_on_the_hosts_events(host, profile):
    with started(host, f"{FIRMWARE_ONLY} -name fw -qmp unix:/tmp/fw.qmp,server=on,wait=off") as qemu:
        host.shell("until virtprof guests | grep -q '^fw '; do sleep 0.2; done")
        for other, names in (("--all-guests", ["mine", "web", "db"]), (f"--guest kvm:{qemu} --guest kvm:{qemu}", ["mine"])):
            host.record(f"--guest qemu:/tmp/fw.qmp,name=mine {other} -F 99 --duration 1", profile)
            assert [(machine["name"], machine["kind"]) for machine in info(profile)["machines"]] == [(name, "kvm") for name in names]


@pytest.mark.parametrize("scope", ["-a", "", "-a --no-bpf"])
@pytest.mark.long
def test_a_new_guest_has_its_time_from_its_first_sample(host, profile, scope):
    """The recorder is stopped for all of the time that the guest runs, so it learns of it only from its samples."""
    rate = 49
    with contextlib.ExitStack() as guests, recording(host, f"{scope} --all-guests --no-stacks -F {rate}", profile) as recorder:
        host.shell(f"kill -STOP {recorder}")
        vmm = guests.enter_context(started(host, "small_vmm /guest/vmlinuz /guest/initrd quiet"))
        host.shell(f"until [ $(cut -d ' ' -f 43 /proc/{vmm}/stat) -ge 100 ]; do sleep 0.2; done; kill -STOP {vmm}")
        in_guest_mode = int(host.shell(f"cut -d ' ' -f 43 /proc/{vmm}/stat; kill -CONT {recorder}")) / 100
    facts = info(profile)
    assert "in_guest" not in facts["unnamed"]
    new = facts["machines"][-1]
    assert new["name"] == f"small_vmm-{vmm}"
    # A busy machine makes the emulated timer miss ticks, of the kernel's and of ours.
    assert new["samples"] - new["idle"] - new["steal"] + new["lost"]["total"] >= 0.5 * rate * in_guest_mode


@pytest.mark.parametrize("slow_start", [False, True])
@pytest.mark.long
def test_the_daemon_takes_a_new_guest_at_once_and_under_the_name_that_it_awaits(host, slow_start):
    """QEMU opens the gate after its monitor and before it has a vCPU, and waits there for a reader."""
    def facts():
        return json.loads(host.shell("virtprof info -i /tmp/windows --json 2>/dev/null"))

    daemon = "virtprof daemon --dir /tmp/windows -a --all-guests --guest qemu:/tmp/late.qmp,name=mine -F 49 --no-stacks"
    host.shell(f"rm -rf /tmp/windows /tmp/gate; {'mkfifo' if slow_start else 'touch'} /tmp/gate")
    with started(host, daemon) as recorder:
        host.shell(f"until virtprof info -i /tmp/windows 2>&1 | grep -q 'machine web'; do kill -0 {recorder} || break; sleep 0.3; done")
        with started(host, f"{FIRMWARE_ONLY} -name late -qmp unix:/tmp/late.qmp,server=on,wait=off -chardev file,id=gate,path=/tmp/gate "
                           "-kernel /guest/vmlinuz -m 128"):
            host.until("[ $(pidof virtprof-probe | wc -w) -gt 2 ] && : </tmp/gate")
            wait_until(lambda: any(machine["name"] == "mine" and machine["samples"] > 200 for machine in facts()["machines"]), 120)
    assert {machine["name"] for machine in facts()["machines"]} == {"host", "web", "db", "mine"}
    assert "in_guest" not in facts()["unnamed"]


@pytest.mark.long
def test_samples_that_never_leave_a_guests_ring_are_counted(host, profile):
    with running(host, "web", "split"), recording(host, f"--guest kvm:{host.pids['web']} --guest kvm:{host.pids['db']} -F 99", profile):
        ran = f"$(cut -d ' ' -f 43 /proc/{host.pids['web']}/stat)"
        host.shell(f"killall -STOP virtprof-probe; enough=$(({ran} + 100)); until [ {ran} -ge $enough ]; do sleep 0.2; done")
        host.shell(f'killall -9 virtprof-probe; while [ "{READERS}" ]; do sleep 0.2; done')
    assert info(profile)["machines"][0]["lost"]["reader_behind"] >= 30


@pytest.mark.long
def test_a_counter_whose_samples_bpf_keeps_out_of_the_ring_has_not_dried_up(host, profile):
    """No guest runs on CPU 0, so none of the samples of its busy loop is wanted."""
    with started(host, "taskset 1 sh -c 'while :; do :; done'"):
        said = host.record(f"--guest kvm:{host.pids['web']} -F 99 --duration 4", profile, "LD_PRELOAD=/bin/fake_pmu FAKE_PMU=honest")
    assert "dried up" not in said and info(profile)["events"][0]["name"] == "cycles"


@pytest.mark.long
def test_with_cycles_a_guests_idle_and_stolen_shares_are_still_of_time(host, profile):
    """The stand-in has one cycle to a nanosecond, far from this CPU's nominal speed."""
    host.shell("""echo "in-guest web 'split 2'; sleep 2" >/tmp/work""")
    host.record(f"--guest kvm:{host.pids['web']} -F 99 -- sh /tmp/work", profile, "LD_PRELOAD=/bin/fake_pmu FAKE_PMU=honest")
    weights = re.findall(r"^\[idle\].* (\d+) cycles:", virtprof("script", "-i", profile, "--machine", "web").stdout, re.M)
    assert 0.2 < int(weights[-1]) * 99 / 10**9 < 1.5, "a busy machine's timer misses ticks, which lowers the rate"


# The fault of the stand-in for a PMU, the events, and the event that the guest gets, with the profile's words for it.
BLIND_TO_GUESTS = [("honest", "cycles:p", "cycles", "a precise event never samples a guest"),
                   ("mediated", "cycles", "cpu-clock", "KVM gives the PMU to its guests"),
                   ("mediated", "instructions", "cpu-clock", "instructions cannot sample KVM's guests"),
                   ("ibs", "ibs_op//", "cpu-clock", "ibs_op// cannot sample KVM's guests")]


@pytest.mark.parametrize("fault, asked, event, words", BLIND_TO_GUESTS)
def test_where_an_event_cannot_see_a_guest_another_does(host, profile, fault, asked, event, words):
    """The stand-in makes each event out of a clock, which says that it is in an NMI. So this goes without BPF."""
    def check():
        assert modes(profile, "--event", event)["web", "user"] >= 20

    pmu, module = "/tmp/sys/bus/event_source/devices/ibs_op", "/tmp/sys/module/kvm_amd/parameters"
    host.shell(f"mkdir -p {pmu} {module}; echo 11 >{pmu}/type; echo {'Y' if fault == 'mediated' else 'N'} >{module}/enable_mediated_pmu")
    environment = f"LD_PRELOAD=/bin/fake_pmu FAKE_PMU={fault} SYSFS_PATH=/tmp/sys"
    arguments = f"-a --guest kvm:{host.pids['web']} -e {asked} -F 99 --no-bpf --no-stacks"
    with running(host, "web", "split"):
        host.record_until(arguments, profile, check, environment)
    assert words in virtprof("info", "-i", profile).stdout and info(profile)["events"][-1]["name"] == event
    assert "cannot sample KVM's guests" in host.shell(f"{environment} virtprof record -o /tmp/profile --strict {arguments}", 1)


@pytest.mark.parametrize("huge_pages", ["never", "always"])
@pytest.mark.long
def test_pages_that_numa_balancing_has_closed_are_read(profile, huge_pages):
    """A deep stack's outer frames are never touched, so they stay closed."""
    nodes = [word for node, cpus in enumerate(("0-1", "2")) for word in
             ("-object", f"memory-backend-ram,id=m{node},size=1G", "-numa", f"node,memdev=m{node},cpus={cpus}")]
    with KvmHost(qemu_args=nodes) as host:
        host.shell(f"echo {huge_pages} >/sys/kernel/mm/transparent_hugepage/enabled; mount -t debugfs none /sys/kernel/debug")
        host.shell("echo 1 >/proc/sys/kernel/numa_balancing; cd /sys/kernel/debug/sched/numa_balancing; "
                   "echo 50 >scan_period_min_ms; echo 50 >scan_period_max_ms; cd /")
        pid = host.start_guest("web")
        host.wait_for_guest("web")
        with running(host, "web", *hard_stack_commands()):
            closed = "$(awk '/^numa_pte_updates/ { print $2 }' /proc/vmstat)"
            host.shell(f"enough=$(({closed} + 2000)); until [ {closed} -ge $enough ]; do sleep 0.2; done")
            host.record_until(f"--guest kvm:{pid} -F 49", profile,
                              lambda: assert_hard_stacks(only(stacks_of(profile, "web", "--process", "stacks"), in_guest)))


@pytest.mark.long
def test_the_manuals_commands(host):
    def machines():
        return [machine["name"] for machine in json.loads(host.shell("virtprof info --json"))["machines"] if machine["samples"]]

    short = {"--duration 30": "--duration 1"}
    host.shell("cd /tmp; mkdir -p /run")
    assert f"kvm:{host.pids['web']}" in host.shell(shown("sudo virtprof guests"))
    host.shell(shown("sudo virtprof record -a --all-guests --duration 30", short))
    assert machines() == ["host", "web", "db"]
    with running(host, "web", "split"):
        assert re.search(r"\nweb .*kvm", host.shell(shown("sudo virtprof top") + " --duration 2 | cat"))
        host.shell(f"virtprof record --guest kvm:{host.pids['web']} --duration 3")
    assert machines() == ["web"]
    assert re.search(r"% +\d+ +user\n", host.shell(shown("virtprof report --sort machine,mode")))
    assert re.search(r"web: \d+ exits", host.shell(shown("virtprof report --exits")))
    assert "reason, and its causes" in host.shell(shown("virtprof report --exits --limit 1"))

    # One with a monitor, which stays in its firmware.
    firmware = {"...": "-accel kvm -M pc,vmport=off -global apic-common.vapic=off -m 16 -L /guest -nodefaults -display none -name fw"}
    qemu = int(host.shell(shown("qemu-system-x86_64 ... -qmp unix:/run/web.qmp,server=on,wait=off", firmware) + " 2>/dev/null & echo $!"))
    try:
        host.shell("until [ -S /run/web.qmp ]; do sleep 0.2; done")
        host.shell(shown("virtprof record --guest qemu:/run/web.qmp,name=web --duration 30", short))
        assert machines() == ["web"]
        host.shell("virtprof record -a --guest qemu:/run/web.qmp --duration 1")
        assert machines() == ["host", "fw"]
    finally:
        host.shell(f"kill {qemu}; wait {qemu}; cd /", status=None)


@pytest.mark.long
def test_through_a_monitor_there_are_tasks_and_functions_and_the_way_to_stacks(host, profile):
    qemu = host.start_guest("asked", "-qmp unix:/tmp/asked.qmp,server=on,wait=off")
    try:
        host.wait_for_guest("asked")
        assert "stops a vCPU" in host.shell("virtprof record --guest qemu:/tmp/asked.qmp --no-hold", 2)
        with running(host, "asked", "split"):
            said = host.record("--guest qemu:/tmp/asked.qmp -F 49 --duration 15", profile)
    finally:
        host.shell(f"kill {qemu}; while kill -0 {qemu} 2>/dev/null; do sleep 0.2; done")
    assert "no stacks" in said and "kvm:PID" in said
    counts = {row["symbol"]: row["self"] for row in report(profile, "--process", "split", "--sort", "symbol")["rows"]}
    assert counts["sixty"] > counts["thirty"] > counts["ten"] > 0
    ledger = info(profile)
    assert ledger["stacks"]["guest_not_held"] == ledger["samples"] - ledger["idle"]


DOMAIN = """<domain type='kvm'><name>{0}</name><memory unit='MiB'>192</memory>
<vcpu cpuset='1-2'>1</vcpu><cpu mode='host-passthrough'/>
<os><type arch='x86_64'>hvm</type><kernel>/guest/vmlinuz</kernel><initrd>/guest/initrd</initrd>
<cmdline>{1} rdinit=/bin/busybox -- sh -c "echo READY; exec /bin/split"</cmdline></os>
<devices><emulator>/usr/bin/qemu-system-x86_64</emulator><controller type='usb' model='none'/><memballoon model='none'/>
<serial type='file'><source path='/tmp/{0}.log'/></serial></devices></domain>"""


@pytest.mark.long
def test_a_libvirt_domain(host, profile, tmp_path):
    host.start_libvirtd()
    (tmp_path / "tmp").mkdir()
    for name in ("mail", "off"):
        (tmp_path / "tmp" / f"{name}.xml").write_text(DOMAIN.format(name, GUEST_ARGUMENTS))
    host.put(tmp_path)
    host.shell("virsh define /tmp/off.xml && virsh create /tmp/mail.xml", timeout=300)
    host.shell("until grep -q READY /tmp/mail.log; do sleep 0.3; done", timeout=300)
    assert "mail " in host.shell("virtprof guests")
    host.record_until("--guest libvirt:$(virsh domid mail) --all-guests -F 499", profile,
                      lambda: assert_split(only(stacks_of(profile, "mail", "--process", "split"), in_guest)))
    machines = [(machine["name"], machine["kind"]) for machine in info(profile)["machines"]]
    assert machines == [("mail", "libvirt"), ("web", "kvm"), ("db", "kvm")]
    assert "mail" in host.shell(shown("sudo virtprof record --guest libvirt:web", {"web": "mail"}) + " --duration 1 && virtprof info")
    for guests, status, words in [("libvirt:off", 1, "is not running"), ("libvirt:nil", 1, "has no domain 'nil'"),
                                  ("libvirt:mail --guest libvirt:$(virsh domuuid mail) --duration 1", 0, "recorded once"),
                                  ("libvirt:mail --guest kvm:$(cat /run/libvirt/qemu/mail.pid) --duration 1", 0, "recorded once"),
                                  ("kvm:1", 1, "runs no KVM guest"), ("kvm:web", 2, "not a process id")]:
        assert words in host.shell(f"virtprof record --no-bpf --guest {guests}", status)
    assert "running" in host.shell("virsh domstate mail; virsh destroy mail")
