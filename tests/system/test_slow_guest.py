"""The cases of docs/guides/slow-guest.md, and what `stacks` and `record --off-cpu` promise, on a guest under QEMU's emulator."""

import contextlib
import json
import mmap
import os
import re
import shlex
import shutil
import struct
import subprocess
import time

import pytest
from daemons import Daemon
from guests import WorkingGuest, await_samples, in_order, recording, stalled_disk, stopping
from lab import Guest, fetch_or_skip
from manual import shown
from page import BROWSERS, Page, served
from runtimes import SCRIPTS
from support import BUILD, ROOT, build_program, count, cpu_seconds, eventually, folded, info, long, run, start_recording, virtprof, wait_until
from waiting import account_of, assert_deadlock, assert_wait_shares, blamed_on, stacks, tasks_in, the_one, waits_of

pytestmark = pytest.mark.lab


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    return [build_program(name, folder) for name in ("held_up.c", "split.c", "port_io.c")]


@pytest.fixture(scope="module")
def guest(programs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("more")
    python = run(ROOT / "lab/small-python", folder).stdout.split()
    os.mkfifo(folder / "debug")
    console = ["-chardev", f"pipe,id=debug,path={folder}/debug", "-device", "isa-debugcon,chardev=debug"]
    with WorkingGuest(files=[*programs, *python, SCRIPTS / "contend.py", SCRIPTS / "store.py"], disk=True, memory=256, qemu_args=console) as booted:
        booted.spec, booted.debug_console = f"qemu:{booted.socket},name=lab", folder / "debug"
        yield booted


@pytest.fixture
def profile(tmp_path):
    return tmp_path / "profile"


def as_shown(command):
    return virtprof(*shlex.split(command)[1:])


@contextlib.contextmanager
def throttled(guest, scene):
    with guest.running(f"exec held_up {scene} >/dev/null"):
        guest.hmp("block_set_io_throttle virtio0 0 0 0 10 0 0")
        try:
            yield
        finally:
            guest.hmp("block_set_io_throttle virtio0 0 0 0 0 0 0")


def test_a_throttled_disk(guest, profile):
    def check_stacks():
        command = shown("sudo virtprof stacks --guest libvirt:web --state D", {"libvirt:web": guest.spec})
        assert re.search(r"in state D \(io\)\n  held_up \(\d+\).* on file /journal on vda\n(.*_\[k\]\n)+ +fdatasync\n +commit_record\n +main\n", as_shown(command).stdout)

    def check_profile():
        account = account_of(profile, "lab")
        assert account["iowait"]["percent"] >= 60 and account["idle"]["percent"] <= 5
        assert any((wait["wait"], wait["waits_on"]) == ("io", "file /journal on vda") and wait["seconds"] >= 2 and
                   wait["where"].startswith("fdatasync < commit_record") for wait in waits_of(profile)[:2])

    with throttled(guest, "disk /journal"):
        eventually(check_stacks)
        with stopping(start_recording(profile, "--guest", guest.spec, "--off-cpu")):
            eventually(check_profile)
    top = virtprof("report", "-i", profile).stdout.split("self")[0]
    assert re.search(r"%  waiting for I/O  \(stacks: --wait io\)", top) and "commit_record < main, on file /journal on vda" in top
    assert all(frames[0] == "[guest lab]" and frames[-1] == "[blocked]" for frames, _ in folded(profile, "--wait", "io"))


def test_the_daemon_counts_the_parts(guest, tmp_path):
    def check():
        parts = {part: daemon.metrics().get(f'guest_vcpu_seconds_total{{guest="lab",part="{part}"}}', 0) for part in ("iowait", "idle")}
        assert parts["iowait"] >= max(2, 5 * parts["idle"])
        assert daemon.metric("guest_vcpu_seconds_total") <= time.monotonic() - began

    began = time.monotonic()
    with throttled(guest, "disk /journal"), Daemon(tmp_path / "windows", "--guest", guest.spec, "--window", 1) as daemon:
        eventually(check)


@pytest.mark.parametrize("browser", BROWSERS)
def test_serve_shows_a_live_guests_script_and_waits(guest, tmp_path, browser):
    def check_script():
        page.ask(since="10m")
        assert page.texts("#rows td.name")[:1] == ["Catalog.similarity"] and page.cells(".lines")[0][2] == "store.py:15"
        assert "running its own code" in page.text("#accounts")

    def check_waits():
        page.ask()
        assert ["disk or NFS", "fdatasync < commit_record < main, on file /journal on vda"] in [row[1:3] for row in page.cells("#waits")]

    with Daemon(tmp_path / "windows", "--guest", guest.spec, "--off-cpu", "--guest-freq", 99) as daemon, served(daemon.folder) as url, BROWSERS[browser]() as driver:
        page = Page(driver, tmp_path)
        with guest.running("exec python3 /bin/store.py >/dev/null"):
            eventually(lambda: page.visit(url + "#tab=functions&search=similarity") or check_script())
        with throttled(guest, "disk /journal"):
            eventually(lambda: page.visit(url + "#tab=waits") or check_waits())
        assert driver.page_errors() == []


@pytest.mark.parametrize("scene, functions, waits_on", [
    ("mapped /mapped", ["touch_pages", "filemap_fault_[k]"], r"file /mapped on vda"),
    ("inode /growing", ["append_directly", "rwsem_down_write"], r"kernel rwsem 0xffff\w+"),
    ("flock /locked", ["lock_file", "flock"], r"file /locked on vda"),
    ("pipe", ["await_order", "pipe_read_[k]"], r"pipe \d+"),
])
def test_what_a_task_waits_on(guest, scene, functions, waits_on):
    def check():
        tasks = stacks("--guest", guest.spec, "--process", "held_up")
        waiter = the_one(tasks, *functions)
        assert re.fullmatch(waits_on, waiter["waits_on"] or "")
        if waiter["wait"] == "lock":
            assert waiter["owner"] == the_one(tasks, "pause" if "flock" in scene else "iomap_dio_rw")["tid"]
        assert (waiter["wait"] == "lock") == scene.startswith(("inode", "flock"))

    with throttled(guest, scene):
        eventually(check)


@pytest.mark.parametrize("command, callers", [("held_up mutex", ["update_balance", "audit_balance"]), ("python3 /bin/contend.py", ["settle_accounts"])])
def test_a_contended_lock_shows_its_waiters_callers(guest, profile, command, callers):
    def check_stacks():
        tasks = stacks("--guest", guest.spec)
        for caller in callers:
            waiter = the_one(tasks, caller, "futex_wait")
            assert waiter["wait"] == "lock" and waiter["stack"] == "complete" and tasks.index(waiter) < 4
            assert "python" in command or waiter["owner"] == the_one(tasks, "hoard", "usleep")["tid"]

    def check_profile():
        first = waits_of(profile)[:len(callers)]
        assert all(any(caller in wait["where"] and wait["wait"] == "lock" and wait["seconds"] >= 2 for wait in first) for caller in callers)

    with guest.running(f"exec {command} >/dev/null"):
        eventually(check_stacks)
        with stopping(start_recording(profile, "--guest", guest.spec, "--off-cpu")):
            eventually(check_profile)


@pytest.mark.parametrize("milliseconds", [10, 250])
def test_waits_of_75_and_25_percent(guest, profile, milliseconds):
    with guest.running(f"exec held_up shares {milliseconds} >/dev/null"), stopping(start_recording(profile, "--guest", guest.spec, "--off-cpu")):
        eventually(lambda: assert_wait_shares(profile))


def test_threads_that_sleep_for_work_do_not_bury_the_others(guest, profile):
    with guest.running("exec held_up sleepers 300 >/tmp/many", "exec held_up deadlock >/dev/null"):
        guest.until("grep -q ready /tmp/many")
        eventually(lambda: assert_deadlock(stacks("--guest", guest.spec)))
        tasks = stacks("--guest", guest.spec)
        virtprof("record", "--guest", guest.spec, "--off-cpu", "--duration", 2, "-o", profile)
    assert [task["thread"] for task in tasks[:2]] in (["left", "right"], ["right", "left"])
    sleepers = [task for task in tasks if "sleep_for_good" in task["frames"]]
    assert len(sleepers) == 300 and len({task["group"] for task in sleepers}) == 1
    waited = [task["waited_seconds"] or 0 for task in sleepers]
    assert waited == sorted(waited, reverse=True) and waited[0] > 0
    shown_by_default, seconds = folded(profile, "--event", "off-cpu"), info(profile)["seconds"]
    assert not any("sleep_for_good" in frames or "kthreadd" in frames for frames, _ in shown_by_default)
    assert {wait["where"] for wait in waits_of(profile)[:2]} == {"pthread_mutex_lock < pay_left", "pthread_mutex_lock < pay_right"}
    for way in ["--wait", "idle"], ["--event", "off-cpu", "--process", "held_up"]:
        assert count([stack for stack in folded(profile, *way) if "sleep_for_good" in stack[0]]) == pytest.approx(300 * 99 * seconds, rel=0.2)


@pytest.mark.parametrize("files_come", ["after the recording", "after the wait"])
@pytest.mark.parametrize("command, caller", [("held_up deadlock", "pay_left"), ("held_up mutex", "update_balance")])
def test_a_wait_for_a_lock_is_one_though_its_files_come_late(guest, profile, command, caller, files_come):
    def await_rounds():
        enough = info(profile)["seconds"] + 0.5
        wait_until(lambda: info(profile)["seconds"] >= enough)

    def check():  # a busy machine may take longer over this than a sample waits
        shutil.rmtree(profile.parent / "cache", ignore_errors=True)
        with contextlib.ExitStack() as workload, stopping(start_recording(profile, "--guest", guest.spec, "--off-cpu")) as recorder:
            with stalled_disk(recorder):
                workload.enter_context(guest.running(f"exec {command} >/dev/null"))
                await_rounds()
                workload.close() if files_come == "after the wait" else recorder.terminate()
            recorder.wait(120) if files_come == "after the recording" else await_rounds()
        waits = [wait for wait in waits_of(profile, "--event", "off-cpu", "--process", "held_up") if wait["where"] == f"pthread_mutex_lock < {caller}"]
        assert {wait["wait"] for wait in waits} == {"lock"}
        assert files_come == "after the wait" or any(wait["waits_on"] for wait in waits)

    eventually(check)


def test_every_task_is_listed_as_the_guest_itself_would(guest):
    def check():
        listing = guest.shell("grep -h '' /proc/[0-9]*/task/*/stat", status=None)
        tasks = {task["tid"]: task for task in stacks("--guest", guest.spec)}
        lasting = [(int(tid), name, state) for tid, name, state in re.findall(r"^(\d+) \((.*)\) (.)", listing, re.M) if name not in ("grep", "serve", "head")]
        assert len(lasting) > 30
        for tid, name, state in lasting:
            assert name.startswith(tasks[tid]["thread"]) and tasks[tid]["state"] == state
        assert all(task["stack"] == "complete" for task in tasks.values() if task["wait"] == "idle")
        assert the_one(tasks.values(), "sleep_for_good")["state"] == "T"

    with guest.running("exec held_up sleepers 1 >/tmp/ready") as (pid,):
        guest.until("grep -q ready /tmp/ready")
        guest.shell(f"kill -STOP {pid}")
        eventually(check)


def test_a_stack_that_moves_is_never_shown_torn(guest, profile):
    """The scene's two sleeps lie at different depths, so a torn copy would mix their callers or break."""
    def check():
        assert count(waits := folded(profile, "--event", "off-cpu", "--process", "held_up")) >= 2000
        return waits

    with guest.running("exec held_up hop >/dev/null", "exec held_up churn >/dev/null"):
        with stopping(start_recording(profile, "--guest", guest.spec, "--off-cpu", "--guest-freq", 499)):
            waits = eventually(check)
        assert all(task["frames"] or task["stack"] in ("task_moved", "task_runs") for _ in range(5) for task in stacks("--guest", guest.spec))
    hops = [frames for frames, _ in waits if "usleep" in frames]
    assert {tuple(frames[frames.index("main") + 1:frames.index("usleep")]) for frames in hops} == {("left", "inner_of_left"), ("right", "inner_of_right")}
    assert not any("[truncated]" in frames for frames in hops)
    assert "task_list_corrupt" not in info(profile)["lost"]


@contextlib.contextmanager
def pinned(guest):
    """Gives the CPU that all of QEMU is on."""
    threads, all_cpus = list(map(int, os.listdir(f"/proc/{guest.pid}/task"))), os.sched_getaffinity(0)
    try:
        for thread in threads:
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(thread, {max(all_cpus)})
        yield max(all_cpus)
    finally:
        for thread in map(int, os.listdir(f"/proc/{guest.pid}/task")):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(thread, all_cpus)


def vcpu_times(guest):
    thread = guest.qmp("query-cpus-fast")[0]["thread-id"]
    with open(f"/proc/{guest.pid}/task/{thread}/schedstat") as account:
        return [int(word) for word in account.read().split()[:2]]


def test_a_noisy_neighbour_is_named(guest, programs, profile, tmp_path):
    """The right answers are the scheduler's: this machine may have other neighbours too."""
    def check():
        account, (ran, waited) = account_of(profile, "lab", 5), (now - then for now, then in zip(vcpu_times(guest), before))
        assert account["steal"]["percent"] == pytest.approx(100 * waited / (ran + waited), abs=5) and account["idle"]["percent"] <= 1
        its_share = 100 * (cpu_seconds(neighbour.pid) - used) * 1e9 / (ran + waited)
        assert blamed_on(account, "steal", f"process noisy ({neighbour.pid})") == pytest.approx(its_share, abs=8) and its_share > 16

    noisy = shutil.copy(programs[1], tmp_path / "noisy")
    with guest.running("exec split 600"), pinned(guest) as cpu:
        with subprocess.Popen(["taskset", "-c", str(cpu), noisy, "600"], start_new_session=True) as neighbour:
            try:
                with stopping(start_recording(profile, "--guest", guest.spec)):
                    before, used = vcpu_times(guest), cpu_seconds(neighbour.pid)
                    eventually(check)
            finally:
                neighbour.kill()
    assert re.search(r"waiting for a host CPU.*\n(.*\n){0,3}.*%  process noisy", virtprof("report", "-i", profile).stdout)
    stolen = folded(profile, "--process", "[steal]")
    assert any(in_order("[steal]", "main", "sixty", "[process noisy", "[steal]")(frames) for frames, _ in stolen)


def test_a_vcpu_that_is_blocked_in_the_vmm_is_not_idle(guest, profile):
    """QEMU waits for room in the pipe of its debug console, in short sleeps. The guest would never rest."""
    def check():
        account = account_of(profile, "lab")
        assert sum(cause["seconds"] for cause in account["host_blocked"]["causes"] if cause["name"].startswith("the VMM")) >= 0.5
        assert account["idle"]["percent"] <= 1

    pipe = os.open(guest.debug_console, os.O_RDWR | os.O_NONBLOCK)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(pipe, bytes(4096))
    with guest.running("exec split 600"), recording(guest, profile):
        try:
            await_samples(profile, 1, "--symbol", "sixty")  # QEMU's monitor will be blocked too
            guest.send("port_io 1 0xe9")
            eventually(check)
        finally:
            os.read(pipe, 1 << 20)
            os.close(pipe)
            guest.expect(r"@@done \d+\n")
    assert any(in_order("[host-blocked]", "write_port", "[the VMM")(frames) for frames, _ in folded(profile))


@contextlib.contextmanager
def paused(guest):
    guest.qmp("stop")
    try:
        yield
    finally:
        guest.qmp("cont")


def dump(guest, path, **options):
    guest.qmp("dump-guest-memory", **{"paging": False, "protocol": f"file:{path}", **options})
    return path


@pytest.fixture(scope="module")
def core(guest, tmp_path_factory):
    """Of a guest with a deadlock and a busy process; and what `stacks` said while it was paused for that."""
    path = tmp_path_factory.mktemp("dump") / "web.core"

    def take():
        with paused(guest):
            live = stacks("--guest", guest.spec)
            assert guest.qmp("query-status")["status"] == "paused"
            assert_deadlock(live)
            assert the_one(live, "_start", "main", "call_")["wait"] == "running"
            return dump(guest, path), live

    with guest.running("exec held_up deadlock >/dev/null", "exec split 600"):
        eventually(lambda: assert_deadlock(stacks("--guest", guest.spec)))
        taken = eventually(take)
    yield taken
    path.unlink()


def test_a_deadlock_live(guest):
    def check():
        said = as_shown(shown("sudo virtprof stacks --guest libvirt:db", {"libvirt:db": guest.spec})).stdout
        assert re.search(r"\nA deadlock:\n(  held_up/(left|right) .* waits on mutex 0x\w+, held by held_up/(right|left) .*\n){2}\n", said)

    with guest.running("exec held_up deadlock >/dev/null"):
        eventually(check)


def test_a_dump_has_what_the_paused_guest_had(guest, core):
    path, live = core
    command = shown("virtprof stacks --guest dump:web.core,disk=web.qcow2", {"web.core": path, "web.qcow2": guest.folder / "disk"})
    assert tasks_in(as_shown(command + " --json").stdout) == live
    assert "A deadlock:" in virtprof("stacks", "--guest", f"dump:{path}").stdout


def test_a_cut_or_foreign_dump_is_refused_with_the_cause(guest, core, programs, tmp_path):
    def refusal(path):
        result = virtprof("stacks", "--guest", f"dump:{path}", status=1)
        assert not result.stdout and len(result.stderr.splitlines()) == 2
        return result.stderr

    cut, empty = tmp_path / "cut", tmp_path / "empty"
    with open(core[0], "rb") as whole:
        head = whole.read(1 << 20)
    for length in 20, 100, 1000, len(head):
        cut.write_bytes(head[:length])
        assert "is cut short" in refusal(cut)
    empty.touch()
    assert "is empty" in refusal(empty) and "not an ELF dump" in refusal(ROOT / "README.md") and "is a program" in refusal(programs[0])
    assert "cannot read the dump" in refusal(tmp_path / "missing") and "cannot read the dump" in refusal(tmp_path)
    assert "compressed kdump" in refusal(dump(guest, tmp_path / "packed", format="kdump-zlib"))
    (BUILD / "fuzz-seeds/dump").mkdir(parents=True, exist_ok=True)
    one_page = shutil.copyfile(dump(guest, tmp_path / "page", begin=0, length=4096), BUILD / "fuzz-seeds/dump/one-page")
    assert "no task of" in virtprof("stacks", "--guest", f"dump:{one_page}", status=1).stderr
    cut.write_bytes(head.replace(b"QEMU\0", b"MINE\0"))
    os.truncate(cut, core[0].stat().st_size)
    assert "no x86 or arm64 vCPU" in refusal(cut)
    cut.write_bytes(head[:4096])
    os.truncate(cut, core[0].stat().st_size)
    assert "no Linux kernel" in virtprof("stacks", "--guest", f"dump:{cut}", status=1).stderr
    assert "give it to virtprof stacks" in virtprof("record", "--guest", f"dump:{core[0]}", "-o", tmp_path / "profile", status=2).stderr


class Memory:
    """A copy of a dump, by the addresses of the kernel's map of RAM."""

    def __init__(self, guest, core, path):
        shutil.copy(core, path)
        with open(path, "r+b") as file:
            self.bytes = mmap.mmap(file.fileno(), 0)
        table, parts = struct.unpack_from("<Q", self.bytes, 32)[0], struct.unpack_from("<H", self.bytes, 56)[0]
        self.parts = [struct.unpack_from("<8xQ8xQQ", self.bytes, table + 56 * i) for i in range(1, parts)]
        self._guest, self.base = guest, 0
        self.base = self.word(self.symbol("page_offset_base"))

    def symbol(self, name):
        address = self._guest.shell(f"grep ' {name}$' /proc/kallsyms").split()[0]
        return self.base + int(self._guest.hmp(f"gva2gpa 0x{address}").split()[1], 16)

    def place(self, address):
        return next((offset + address - self.base - start for offset, start, size in self.parts if 0 <= address - self.base - start < size), 0)

    def word(self, address):
        return struct.unpack_from("<Q", self.bytes, self.place(address))[0]

    def put(self, address, *words):
        struct.pack_into(f"<{len(words)}Q", self.bytes, self.place(address), *words)

    def task_links(self):
        """Those of the first processes."""
        first = self.symbol("init_task")
        name = self.bytes.find(b"swapper/0\0", self.place(first)) - self.place(first)
        for at in range(0, name, 8):
            links = [self.word(first + at)]
            while len(links) < 20 and self.place(links[-1]):
                links.append(self.word(links[-1]))
            if len(set(links)) == 20 and self.bytes[self.place(links[1] - at + name):][:9] == b"kthreadd\0":
                return links
        raise AssertionError("no list of tasks")


@pytest.mark.parametrize("damage, cause", [("cycle", "task_list_corrupt"), ("wild pointer", "task_list_corrupt"), ("million", "too_many_tasks")])
def test_a_damaged_list_of_tasks_ends_in_the_ledger(guest, core, tmp_path, damage, cause):
    memory = Memory(guest, core[0], tmp_path / "core")
    links = memory.task_links()
    if damage == "million":
        room = memory.bytes.find(bytes(17 << 20), 32 << 20) + 4096
        start = next(memory.base + at + room - offset for offset, at, size in memory.parts if 0 <= room - offset < size) & ~15
        chain = [links[-1], *range(start, start + 16_000_000, 16), 0]
        memory.put(start, *(word for before, after in zip(chain, chain[2:]) for word in (after, before)))
    memory.put(links[-1], start if damage == "million" else links[5] if damage == "cycle" else 0xDEAD000000000100)
    memory.bytes.close()
    result = virtprof("stacks", "--guest", f"dump:{tmp_path}/core", "--json")
    (tmp_path / "core").unlink()
    (machine,) = json.loads(result.stdout)["machines"]
    assert machine["lost"] == {cause: 1} and cause in result.stderr
    assert len(machine["tasks"]) == 20 and {1, 2} <= {task["tid"] for task in machine["tasks"]}


def test_a_guest_that_has_panicked(programs, tmp_path):
    def check(spec):
        tasks = stacks("--guest", spec)
        assert the_one(tasks, "write_sysrq_trigger_[k]", "panic_[k]")["state"] == "R"
        assert_deadlock(tasks)

    with Guest(files=programs[:1], memory=256, cpus=2) as guest:
        guest.shell("held_up deadlock & echo 0 >/proc/sys/kernel/panic")
        eventually(lambda: assert_deadlock(stacks("--guest", f"qemu:{guest.socket}")))
        guest.send("echo c >/proc/sysrq-trigger")
        guest.expect("end Kernel panic")
        eventually(lambda: check(f"qemu:{guest.socket}"), 30)
        check(f"dump:{dump(guest, tmp_path / 'core')}")
    (tmp_path / "core").unlink()


@pytest.mark.parametrize("flavour", map(long, ["6.12-cloud-amd64", "cloud-amd64@bullseye", "cloud-amd64@sid", "686-pae", "micro", "small"]))
def test_other_kernels(flavour, profile, tmp_path):
    """The last three have no BTF, so what a task waits on is known only where its system call tells."""
    fetch_or_skip(flavour, tmp_path)
    program = build_program("held_up.c", tmp_path, *(["-m32", "-static"] if flavour == "686-pae" else []))
    with Guest(flavour, files=[program], memory=256, cpus=2, disk=flavour != "686-pae") as guest:
        spec = f"qemu:{guest.socket},name=lab"
        guest.shell("held_up deadlock & held_up shares 10 &")
        eventually(lambda: assert_deadlock(stacks("--guest", spec)), 30)
        assert_deadlock(stacks("--guest", f"dump:{dump(guest, tmp_path / 'core')}"))
        (tmp_path / "core").unlink()
        with stopping(start_recording(profile, "--guest", spec, "--off-cpu")):
            eventually(lambda: assert_wait_shares(profile), 60)
        if flavour == "686-pae":
            return
        guest.shell("held_up inode /growing &")
        guest.hmp("block_set_io_throttle virtio0 0 0 0 10 0 0")

        def check():  # one thread waits for the disk at a time, so one of the two vCPUs does
            account = account_of(profile, "lab")
            assert account["iowait"]["seconds"] >= 0.9 * account["idle"]["seconds"] > 0

        with stopping(start_recording(profile, "--guest", spec)):
            eventually(check, 60)
        if "cloud" in flavour:
            def check_objects():
                tasks = stacks("--guest", spec, "--process", "held_up", "--state", "D")
                writer = the_one(tasks, "iomap_dio_rw")
                assert (writer["waits_on"], the_one(tasks, "rwsem_down_write")["owner"]) == ("file /growing on vda", writer["tid"])

            eventually(check_objects, 60)
