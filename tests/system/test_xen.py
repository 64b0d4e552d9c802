"""Real Xen under the emulator, with a PV and a PVH domain that share the CPU which dom0 does not use."""

import bisect
import json
import re
import signal
import subprocess
import time

import pytest
from guests import (assert_hard_stacks, assert_share, await_share, build_hard_stacks, busy_stacks, hard_stack_commands, in_order, only,
                    record, recording)
from manual import shown
from op_lab import FILES, SET_UP
from support import BUILD, ROOT, VIRTPROF, build_program, count, eventually, folded, info, long, report, run, share, virtprof, wait_until
from waiting import account_of, assert_deadlock, assert_wait_shares, blamed_on, tasks_in, the_one
from xen_lab import XenHost

pytestmark = pytest.mark.lab
# An emulated Xen pauses for milliseconds, so the default budget would leave a few samples a second.
WITH_COUNTERS = "-F 19 --guest-freq 49 --max-pause 50 -e xen:cycles"


@pytest.fixture(scope="module")
def xen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    programs = [build_program("split.c", folder), build_program("guest_load.c", folder), build_program("held_up.c", folder), build_hard_stacks(folder)]
    programs.append(build_program("split.c", folder, "-O0", "-fno-omit-frame-pointer", output="framed"))
    with XenHost([*FILES, build_program("kill_when.c", folder), *programs], [BUILD / "virtprof-agent", *programs], ["algif_hash", "wp512"]) as host:
        host.shell("domain pv pv vcpus=2 && domain pvh pvh", timeout=600)
        yield host


def machines(profile):
    return {machine["name"]: machine for machine in info(profile)["machines"]}


def rows(profile, keys, *filters):
    return report(profile, "--sort", keys, *filters)["rows"]


def so_far(profile, *filters):
    """The stacks of a profile that is still being written, which need not have the machine yet."""
    lines = virtprof("export", "-i", profile, "--format", "folded", *filters, status=None).stdout.splitlines()
    return [(stack.split(";"), int(samples)) for stack, samples in (line.rsplit(" ", 1) for line in lines)]


def wait_for(profile, least, *filters):
    def check():
        assert count(so_far(profile, *filters)) >= least

    eventually(check)


def assert_xen_names(xen, profile, *filters):
    """Each name in Xen is one that nm gives to its address. Returns the share of samples that have one."""
    names = {}
    for line in run("nm", xen.symbols).stdout.splitlines():
        names.setdefault(int(line.split()[0], 16), set()).add(line.split()[2])
    starts = sorted(names)
    found = [row for row in rows(profile, "mode,image,address,symbol", *filters) if row["mode"] == "hypervisor"]
    named = [row for row in found if row["image"] == "[xen]"]
    for row in named:
        address = int(row["address"], 16)
        assert address >> 32 == 0xFFFF82D0
        assert row["symbol"] in names[starts[bisect.bisect(starts, address) - 1]] or address > starts[-1], row
    return sum(row["self"] for row in named) / sum(row["self"] for row in found)


def assert_32_bit_build_agrees(profile, *filters):
    narrow = BUILD / "i386" / "virtprof"
    if not narrow.exists():
        print("not compared: there is no 32-bit build")
        return
    for view in (["report", "--sort", "machine,mode,address,symbol", "--limit", 0], ["script"]):
        wide = virtprof(*view, "-i", profile, *filters).stdout
        assert "ffff82d0" in wide and "ffffffff" in wide
        assert run(narrow, *view, "-i", profile, *filters).stdout == wide


@pytest.mark.parametrize("width", ["-m64", "-m32"])
def test_our_structures_are_those_of_xens_headers(xen, width):
    source = ROOT / "tests" / "programs" / "xen_abi.c"
    run("gcc", width, "-ffreestanding", "-fsyntax-only", "-I", ROOT / "src", "-isystem", xen.headers, source)


def test_guests_lists_the_domains(xen):
    listed = {guest["name"]: guest for guest in json.loads(xen.shell("virtprof guests --json"))["guests"]}
    assert {name: guest["vcpus"] for name, guest in listed.items()} == {"pv": 2, "pvh": 1}
    assert listed["pv"]["spec"] == "xen:" + xen.shell("xl domid pv").strip()
    assert "passive PV " in listed["pv"]["method"] and "passive PVH" in listed["pvh"]["method"]
    assert "xen" not in run("ldd", VIRTPROF).stdout


@pytest.mark.parametrize(
    "arguments, status, words",
    [
        ("--guest xen:pvv", 1, "no Xen domain 'pvv'"),
        ("--guest xen:77", 1, "no Xen domain '77'"),
        ("--guest xen:0", 2, "dom0 is the host"),
        ("--guest agent:xen:nobody", 1, "no Xen domain 'nobody'"),
        ("--guest xen:pv,xen=/bin/split", 1, "not an ELF file with Xen's symbols"),
        ("--guest xen:pv --xen-syms /share/other-syms", 2, "does not match the running Xen"),
        ("--guest xen:pv -e " + ",".join(f"xen:r{n}" for n in range(7)), 1, "no counter is left for xen:r6"),
    ],
)
def test_what_cannot_start_says_why(xen, arguments, status, words):
    other_build(xen)
    assert words in xen.shell(f"virtprof record -o /tmp/none {arguments}", status)
    xen.shell("[ ! -e /tmp/none ]")


def other_build(xen):
    """A xen-syms that differs in one bit of its build id."""
    content = bytearray(xen.symbols.read_bytes())
    build_id = re.search(r"Build ID: (\w+)", run("readelf", "-n", xen.symbols).stdout)[1]
    content[content.index(bytes.fromhex(build_id))] ^= 1
    (xen.share / "other-syms").write_bytes(content)
    return xen.share / "other-syms"


def test_missing_privileges_and_devices(xen):
    command = "virtprof record -o /tmp/none --guest xen:pv"
    xen.shell("chmod 755 /; echo nobody:x:65534:65534::/:/bin/sh >/etc/passwd")
    assert "run as root" in xen.shell(f"su nobody -c '{command}'", 1)
    xen.shell("mv /dev/xen/privcmd /dev/xen/aside")
    said = xen.shell(command, None)
    xen.shell("mv /dev/xen/aside /dev/xen/privcmd; [ ! -e /tmp/none ]")
    assert "load the module xen-privcmd" in said


def test_pv_pvh_and_dom0_in_one_profile(xen):
    """The rates are low, since on a busy machine they would otherwise take all of an emulated dom0's time."""
    with xen.recording("-a -F 5 --all-guests --guest-freq 5 --max-pause 25") as (profile, _):
        for name in "pv", "pvh":
            wait_for(profile, 1, "--machine", name)  # dom0 needs its CPU until it has found their kernels
        with xen.running("pv", "split"), xen.running("pvh", "split"), xen.running(None, "split"):
            for name in "host", "pv", "pvh":
                await_share(profile, in_order("_start", "main", "call_"), 80, "--machine", name, "--process", "split", samples=15)
            xen.stop_recording()
    assert "billed to the guests and dom0: Xenoprof's counters never interrupt" in xen.shell("cat /tmp/said")
    found = machines(profile)
    assert [(name, machine["kind"]) for name, machine in found.items()] == [("host", "host"), ("pv", "xen"), ("pvh", "xen")]
    for machine in found["pv"], found["pvh"]:
        assert machine["method"].startswith("passive") and machine["release"] == xen.shell("uname -r").strip()
    assert len(found["pv"]["by_cpu"]) == 2 and found["pv"]["idle"] > 0.35 * found["pv"]["samples"]


@pytest.mark.long
def test_two_domains_on_one_cpu_have_their_shares_and_their_steal(xen):
    def check():
        found = machines(profile)
        for name in "pv", "pvh":
            stacks = folded(profile, "--machine", name, "--process", "split")
            assert_share(stacks, lambda frames: "[truncated]" not in frames, 95, 150)
            # What interrupts a function is counted with it: an emulated PVH domain takes long over each tick.
            for function, percent in (("sixty", 60), ("thirty", 30), ("ten", 10)):
                assert abs(share(stacks, in_order("_start", "main", f"call_{function}", function)) - percent) <= 8, function
            busy = {row["mode"]: row["self"] for row in rows(profile, "mode", "--machine", name) if row["mode"] != "idle"}
            assert 0.25 < busy.get("steal", 0) / sum(busy.values()) < 0.75  # the two take turns on one CPU
            assert found[name]["unnamed"]["total"] <= 0.02 * (found[name]["samples"] - found[name]["idle"])

    with xen.recording("--all-guests --guest-freq 49 --max-pause 25") as (profile, _), xen.running("pv", "split"), xen.running("pvh", "split"):
        eventually(check, 300)
        xen.stop_recording()


@pytest.mark.parametrize("name", ["pv", long("pvh")])
def test_the_stacks_of_all_tasks(xen, name):
    def check():
        xen.shell(f"virtprof stacks --guest xen:{name} --json >/share/tasks")
        tasks = tasks_in((xen.share / "tasks").read_text())
        assert_deadlock(tasks)
        assert the_one(tasks, "_start", "main", "call_")["state"] == "R"

    with xen.running(name, "held_up deadlock", "split"):
        eventually(check)


@pytest.mark.long
@pytest.mark.parametrize("name", ["pv", "pvh"])
def test_waits_of_75_and_25_percent(xen, name):
    with xen.running(name, "held_up shares 100"), xen.recording(f"--guest xen:{name} --no-xenoprof --off-cpu --guest-freq 29") as (profile, _):
        wait_for(profile, 1)
        eventually(lambda: assert_wait_shares(profile))


@pytest.mark.long
def test_the_domain_that_has_the_cpu_is_named(xen):
    def check():
        account = account_of(profile, "pvh", 8)
        assert 30 <= blamed_on(account, "steal", "guest pv") <= 70

    with xen.running("pv", "split"), xen.running("pvh", "split"):
        with xen.recording("--guest xen:pvh --no-xenoprof --guest-freq 19 --max-pause 25") as (profile, _):
            wait_for(profile, 1)
            eventually(check)


@pytest.mark.long
def test_a_cap_is_no_neighbours_fault(xen):
    def check():
        account = account_of(profile, "pvh", 8)
        assert blamed_on(account, "throttled", "its cap") >= 40 and account["steal"]["percent"] <= 25

    xen.shell("xl sched-credit2 -d pvh -c 30")
    try:
        with xen.running("pvh", "split"), xen.recording("--guest xen:pvh --no-xenoprof --guest-freq 19 --max-pause 25") as (profile, _):
            wait_for(profile, 1)
            eventually(check)
    finally:
        xen.shell("xl sched-credit2 -d pvh -c 0")


def test_a_blocked_domain_is_idle_and_is_not_paused(xen):
    """Xen calls a vCPU running from its wake-up until it has blocked again. Paused at either end, it is found at its
    call to block, and the sample is idle. That is rare, so we wait for a recording without it."""
    def check():
        machine = machines(xen.record("--guest xen:pv --no-xenoprof --duration 1")[0])["pv"]
        assert machine["idle"] >= 0.8 * machine["samples"] > 50
        assert machine["overhead"]["guest_pauses"] == machine["samples"] - machine["idle"] - machine["steal"]

    eventually(check, 90)


@pytest.mark.long
def test_a_domain_that_is_named_twice_is_recorded_once_and_within_the_budget(xen):
    with xen.running("pvh", "split"):
        profile, said = xen.record("--guest xen:pvh --guest xen:$(xl domid pvh),name=mine --all-guests --no-xenoprof --duration 8")
    found = machines(profile)
    assert "recorded once" in said and list(found) == ["mine", "pv"]
    overhead = found["mine"]["overhead"]
    slow_pause = 0.1  # the recording may end before one is paid back
    assert 0 < overhead["guest_pause_seconds"] <= 0.02 * info(profile)["seconds"] + slow_pause


@pytest.mark.long
def test_kernel_stacks_and_modules_of_a_pv_domain(xen):
    xen.ask("pv", "for module in $(cat /mod/order); do insmod $module; done")
    with xen.running("pv", "guest_load calls", "guest_load faults", "guest_load hash wp512"):
        with xen.recording("--guest xen:pv --max-pause 50") as (profile, _):
            for wanted, least in ((in_order("main", "make_calls", "read", "do_syscall_64", "vfs_read"), 4),
                                  (in_order("main", "make_faults", "asm_exc_page_fault", "handle_mm_fault"), 4),
                                  (in_order("main", "run_hash", "hash_sendmsg", "wp512_"), 10),
                                  (lambda frames: "[truncated]" not in frames, 92)):
                await_share(profile, wanted, least, "--process", "guest_load")
    assert "[wp512]" in [row["image"] for row in rows(profile, "image")]


@pytest.mark.long
def test_deep_stacks_large_frames_and_signal_stacks(xen):
    with xen.running("pv", *hard_stack_commands()), xen.recording("--guest xen:pv --max-pause 50") as (profile, _):
        eventually(lambda: assert_hard_stacks(folded(profile, "--process", "stacks")))


@pytest.mark.parametrize("number", [signal.SIGKILL, long(signal.SIGSTOP)])
def test_a_domain_is_never_left_paused(xen, number):
    with xen.running("pvh", "split"), xen.recording("--guest xen:pvh --no-xenoprof --max-pause 50") as (_, recorder):
        (probe,) = re.findall(rf"^(\d+) \(virtprof-probe\) . {recorder} ", xen.shell("cat /proc/[0-9]*/stat; true"), re.MULTILINE)
        xen.until(f"[ $(cut -d ' ' -f 41 /proc/{probe}/stat) = 0 ]")  # between pauses it has no real-time priority
        xen.shell(f"kill_when {number:d} {probe} 'xl list pvh | grep -q p--- && sleep 1'")
        wait_until(lambda: "p" not in xen.states()["pvh"])


def test_a_domain_that_the_user_paused_stays_so(xen):
    xen.shell("xl pause pvh")
    _, said = xen.record("--guest xen:pvh --duration 1")
    state = xen.states()["pvh"]
    xen.shell("xl unpause pvh")
    assert "p" in state and "it was paused for" in said


@pytest.mark.long
def test_active_and_passive_domains_mix(xen):
    agent = "virtprof-agent --once --port /dev/hvc0"
    xen.shell(f"tell pvh '{agent} & agent=$!; until stty -F /dev/hvc0 | grep -q icanon; do sleep 0.1; done; echo raw; split & wait $agent'")
    xen.shell("until grep -q ^raw /var/log/xen/guest-pvh.log; do sleep 0.1; done")
    with xen.running("pv", "split"), xen.recording("-a -F 49 --guest agent:xen:pvh --all-guests --max-pause 50") as (profile, _):
        for name in "pv", "pvh":
            wait_for(profile, 50, "--machine", name, "--process", "split")
        xen.stop_recording()
    xen.shell("sleep 1")
    xen.ask("pvh", "killall split")
    found = machines(profile)
    assert list(found) == ["host", "pvh", "pv"]
    assert found["pvh"]["method"].startswith("active") and found["pv"]["method"].startswith("passive")
    for name in "pv", "pvh":
        assert share(busy_stacks(profile, "--machine", name, "--process", "split"), in_order("main", "call_")) >= 90


@pytest.mark.long
def test_the_manuals_commands(xen, tmp_path):
    def recorded(kind):
        return [entry["name"] for entry in info(xen.share / "virtprof.data")[kind]]

    slow = " -F 19 --guest-freq 19"  # an emulated dom0 cannot keep up with the defaults
    short = {"--duration 30": "--duration 1" + slow}
    xen.shell("cd /share")
    assert "xen:1" in xen.shell(shown("virtprof guests"))
    xen.shell(shown("virtprof record -a --all-guests --duration 30", short))
    assert recorded("machines") == ["host", "pv", "pvh"]
    xen.shell(shown("virtprof record -a --guest xen:1 --guest xen:2 -e xen:CPU_CLK_UNHALTED:1000000:0:1:1 --duration 30", short))
    assert recorded("machines") == ["host", "pv", "pvh"] and "xen:CPU_CLK_UNHALTED" in recorded("events")

    counters = shown("virtprof record -a --guest xen:web -e xen:cycles -e xen:cache-misses:20000", {"virtprof record": "", "web": "pv"})
    with xen.recording(counters + slow) as (profile, _):
        xen.interrupt(50)
    profile.replace(xen.share / "virtprof.data")
    assert recorded("events")[1:] == ["xen:cycles", "xen:cache-misses"]
    assert "samples of xen:cycles" in xen.shell(shown("virtprof report --event xen:cycles --sort machine,mode,symbol"))

    agent = "virtprof-agent --once --port /dev/hvc0"
    xen.shell(f"tell pvh '{agent} & until stty -F /dev/hvc0 | grep -q icanon; do sleep 0.1; done; echo waiting; wait $!'")
    xen.shell("until grep -q ^waiting /var/log/xen/guest-pvh.log; do sleep 0.1; done")
    xen.shell(shown("virtprof record --guest xen:web --guest agent:xen:db", {"web": "pv", "db": "pvh"}) + " --duration 1" + slow)
    said = xen.shell(shown("virtprof info") + "; cd /; sleep 1")
    assert "passive" in said and "active" in said and xen.ask("pvh", "echo alive") == "alive"

    (tmp_path / "xen-syms").symlink_to(xen.symbols)
    outside = shown("virtprof record --guest qemu:/run/lab.qmp,name=lab,xen=xen-syms", {"virtprof ": "", "/run/lab.qmp": xen.socket})
    virtprof(*outside.split(), "--duration", 0.5, cwd=tmp_path)
    assert machines(tmp_path / "virtprof.data")["lab"]["samples"] > 0


@pytest.mark.long
def test_the_manuals_xenoprof_session(xen):
    xen.shell(SET_UP + "; ln -s /guest/xen-syms /boot; for name in vmlinux vmlinux-1 vmlinux-2; do ln -s /guest/vmlinux /boot/$name; done")
    xen.shell(shown("opcontrol --reset"))
    try:
        xen.shell(shown("opcontrol --start --event=CPU_CLK_UNHALTED:1000000:0:1:1 --xen=/boot/xen-syms --vmlinux=/boot/vmlinux "
                        "--passive-domains=1,2 --passive-images=/boot/vmlinux-1,/boot/vmlinux-2"))
        with xen.running("pvh", "split"):
            said = xen.shell(shown("sleep 30; opcontrol --shutdown; opreport -l", {"30": 2}))
    finally:
        xen.shell("opcontrol --shutdown")
    assert re.search(r"domain2-apps +sixty", said)


@pytest.fixture
def beside_dom0(xen):
    """An injected NMI reaches only dom0's CPU."""
    xen.shell("xl vcpu-pin pv all 0")
    yield xen
    xen.shell("xl vcpu-pin pv all 1")


@pytest.mark.long
def test_xenoprof_samples_are_named_in_all_three_modes(beside_dom0):
    xen, nmis = beside_dom0, 600
    arguments = "-a -F 19 --guest xen:pv --guest-freq 19 --max-pause 50 -e xen:CPU_CLK_UNHALTED:100000:0:1:1 -e instructions"
    xen.shell("xl vcpu-pin pv all 1")  # the timer cannot find it running on dom0's own CPU
    with xen.recording(arguments + " --save-events /share/event_log") as (profile, _), xen.running("pv", "split", "guest_load calls"):
        wait_for(profile, 5, "--machine", "pv", "--process", "split")
        xen.shell("xl vcpu-pin pv all 0")
        with xen.running(None, "split"):
            xen.interrupt(nmis)
            xen.stop_recording()
    events = [(event["name"], event["period"]) for event in info(profile)["events"][1:]]
    assert events == [("xen:CPU_CLK_UNHALTED", 100000), ("xen:instructions", 2000003)]
    cycles = "--event", "xen:CPU_CLK_UNHALTED"
    total = report(profile, *cycles)["total"]
    assert " Hz" not in virtprof("report", "-i", profile, *cycles).stdout
    assert nmis / 3 < total <= nmis  # NMIs merge while the emulator waits for a CPU
    assert report(profile, "--event", "xen:instructions")["total"] == total
    for machine in "host", "pv":
        for mode in "user", "kernel", "hypervisor":
            found = [row for row in rows(profile, "mode,symbol", *cycles, "--machine", machine) if row["mode"] == mode]
            named = sum(row["self"] for row in found if not row["symbol"].startswith("["))
            assert named >= 0.8 * sum(row["self"] for row in found) > 0, (machine, mode, rows(profile, "machine,mode", *cycles))
        user = [row["symbol"] for row in rows(profile, "mode,symbol", *cycles, "--machine", machine) if row["mode"] == "user"]
        assert "sixty" in user[:2]
    assert assert_xen_names(xen, profile, *cycles) > 0.97
    assert_32_bit_build_agrees(profile, *cycles)

    virtprof("record", "--replay", xen.share / "event_log", "-o", xen.share / "again")
    in_xen = [only(folded(path, *cycles, "--machine", "host"), lambda frames: frames[-1].endswith("_[h]")) for path in (profile, xen.share / "again")]
    assert in_xen[0] == in_xen[1] != []


def test_xenoprof_backtraces_and_tasks(beside_dom0):
    xen = beside_dom0

    def at_work():
        return only(folded(profile, "--event", "xen:cycles"), lambda frames: frames[-1] in ("sixty", "thirty", "ten"))

    def check():
        xen.interrupt(100)
        assert_share(at_work(), lambda frames: frames[-3:-1] == ["main", "call_" + frames[-1]], 95, 50)
        assert_share(at_work(), lambda frames: frames[1] == "framed", 20, 50)

    xen.shell("xl vcpu-pin 0 all 1")  # alone on its CPU, the program is seldom switched out
    try:
        with xen.recording(f"--guest xen:pv,xen=/guest/xen-syms {WITH_COUNTERS} --xen-backtrace 8") as (profile, _):
            with xen.running("pv", "framed"):
                wait_for(profile, 5, "--process", "framed")
                eventually(check)
                xen.stop_recording()
    finally:
        xen.shell("xl vcpu-pin 0 all 0")
    assert share(at_work(), lambda frames: frames[1] == "framed" or frames[1].startswith("[vcpu")) == 100


@pytest.mark.long
def test_xens_losses_are_in_the_ledger(xen):
    """A ring holds 8,189 records, and under the emulator each NMI makes six."""
    with xen.recording(f"-a {WITH_COUNTERS}") as (profile, pid), xen.running(None, "split"):
        xen.shell(f"kill -STOP {pid}")
        xen.interrupt(3500, 0.002)
        xen.shell(f"kill -CONT {pid}")
    lost = machines(profile)["host"]["by_cpu"][0]["lost"]["xen_ring_full"]
    stored = report(profile, "--event", "xen:cycles")["total"]
    assert stored == 1365 and 0 < lost <= 3500 * 6 - 8188 and (lost + 8188) % 6 == 0


@pytest.mark.long
def test_the_counters_are_released_on_every_way_out(xen):
    lock, again = "/run/virtprof-xenoprof.lock", "--guest xen:pvh -e xen:cycles --duration 0.1"
    guards = "$(grep -l xen-guard /proc/[0-9]*/comm | cut -d/ -f3)"
    with xen.recording(f"-a {WITH_COUNTERS}") as (_, pid):
        assert "another recording is using Xenoprof" in xen.shell(f"virtprof record -o /tmp/none {again}", 1)
        xen.shell(f"kill -9 {pid}")
    xen.shell(f'while [ -n "{guards}" ]; do sleep 0.1; done; rm {lock}')  # without which nothing is recovered
    with xen.recording(f"-a {WITH_COUNTERS}") as (_, pid):
        xen.shell(f"kill -9 {guards}; kill -9 {pid}")
    xen.shell(f"mv {lock} /run/aside")
    assert "another profiler is using Xenoprof" in xen.record(again, 1)[1]
    xen.shell(f"mv /run/aside {lock}")
    assert "its events have no samples" in xen.record(again)[1]


@pytest.mark.long
def test_domains_that_come_reboot_and_go(xen):
    def sampled(*filters):
        time.sleep(0.3)
        return any(frames[-1] == "sixty" for frames, _ in so_far(profile, "--machine", "late", *filters))

    with xen.recording(f"-a --all-guests {WITH_COUNTERS} --guest-freq 19") as (profile, _):
        xen.shell("domain late pv", timeout=600)
        first = xen.shell("xl domid late")
        xen.ask("late", "split & true")
        wait_until(lambda: sampled("--process", "split"), 120)
        xen.shell("tell late 'reboot -f'")
        xen.shell("until [ $(grep -c DOMU-READY /var/log/xen/guest-late.log) = 2 ]; do sleep 1; done", timeout=600)
        assert xen.shell("xl domid late") != first
        xen.ask("late", "framed & true")
        wait_until(lambda: sampled("--process", "framed"), 120)
        xen.shell("xl vcpu-pin late all 0")
        wait_until(lambda: xen.interrupt(30) or sampled("--event", "xen:cycles"), 120)
        xen.shell("xl destroy late")
        # Xen shows a dead domain for as long as anyone holds on to it.
        wait_until(lambda: set(xen.states()) == {"Domain-0", "pv", "pvh"}, 30)
    assert sorted(machines(profile)) == ["host", "late", "pv", "pvh"]
    assert "it started again" in xen.shell("cat /tmp/said") and info(profile)["complete"]


def test_xen_from_outside(xen, tmp_path):
    def in_xen(frames):
        return frames[-1].endswith("_[h]")

    profile, domain = tmp_path / "profile", ("--machine", "lab/dom" + xen.shell("xl domid pv").strip())
    with xen.running("pv", "guest_load calls"):
        assert "build ids differ" in record(xen, profile, 1, f",xen={other_build(xen)}", status=2).stderr
        with recording(xen, profile, stderr=subprocess.PIPE) as recorder:
            await_share(profile, lambda frames: re.fullmatch(r"\[unknown 0xffff82d0\w{8}\]_\[h\]", frames[-1]), 10)
        assert b"add xen=FILE" in recorder.stderr.read()
        with recording(xen, profile, f",xen={xen.symbols}"):
            await_share(profile, in_xen, 8, *domain, samples=1000)
            await_share(profile, in_order("guest_load", "main", "make_calls", "do_syscall_64"), 20, *domain)
            # How often a system call is caught as it returns depends on this machine's CPU, but its callers do not.
            await_share(profile, in_order("lstar_enter", "pv_hypercall", "do_iret"), 90, *domain, among=in_order("do_iret"), samples=10)
    assert assert_xen_names(xen, profile) > 0.97
    assert machines(profile)["lab"]["idle"] > 0
    assert_32_bit_build_agrees(profile)
    assert xen.ask("pvh", "echo alive") == "alive"
