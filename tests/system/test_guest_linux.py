"""Tasks, programs and stacks of 64-bit Linux guests, with virtprof given nothing but the socket."""

import os
import re
import shutil

import pytest
from guests import (WorkingGuest, assert_hard_stacks, assert_kernel_names, assert_share, assert_split, await_samples, await_share,
                    build_hard_stacks, busy_stacks, hard_stack_commands, in_order, only, record, recording, vmlinuz_of)
from lab import Guest
from support import BUILD, PROGRAMS, VIRTPROF, build_program, eventually, folded, info, need, report, run, share

pytestmark = pytest.mark.lab

WITH_DISK = "6.12-5level-6GiB-ext4"
MACHINES = {
    "6.1-pti-2cpus": dict(flavour="cloud-amd64", kernel_args="pti=on", cpus=2),
    WITH_DISK: dict(flavour="6.12-cloud-amd64", kernel_args="pti=off", cpu="max", memory=6144, disk=True),
}


def build_lookalikes(build, objcopy, folder, tree):
    """Returns two programs with other names at the same addresses. Into the tree goes one whose symbol table comes after
    padding, beyond anything that is read ahead."""
    files = []
    for name, build_id in (("alpha", "0xa1a1a1a1"), ("beta", "0xbebebebe")):
        files.append(build("split.c", folder, "-static", f"-Wl,--build-id={build_id}", output=name))
        run(objcopy, f"--prefix-symbols={name}_", files[-1])
    (tree / "opt").mkdir()
    (folder / "padding").write_bytes(b"\1" * (24 << 20))
    large = build("split.c", tree / "opt", "-Wl,--build-id=0x1a26e000", output="large")
    run(objcopy, "--add-section", f".padding={folder / 'padding'}", large)
    return files


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """The files for the guest's /bin, and a tree with more."""
    need("objcopy", "go")
    folder, tree = tmp_path_factory.mktemp("programs"), tmp_path_factory.mktemp("tree")
    files = [build_program(name, folder) for name in ("split.c", "guest_load.c")]
    files.append(build_program("guest_load.c", folder, "-m32", "-static", output="load32"))
    files += [build_hard_stacks(folder), build_hard_stacks(folder, "-m32", output="stacks32"), folder / "busy"]
    run("go", "build", "-o", files[-1], PROGRAMS / "go/busy.go", env={**os.environ, "GOCACHE": str(folder / "cache")}, timeout=600)
    return files + build_lookalikes(build_program, "objcopy", folder, tree), tree


@pytest.fixture(scope="module", params=[pytest.param(name, marks=pytest.mark.long if "6.12" in name else ()) for name in MACHINES])
def guest(request, programs):
    settings = MACHINES[request.param]
    modules = ["algif_hash", "wp512", "rmd160", "overlay"]
    with WorkingGuest(files=programs[0], tree=settings.get("disk") and programs[1], modules=modules, **settings) as booted:
        flags = booted.shell("grep -m 1 ^flags /proc/cpuinfo").split()
        assert ("pti" in flags) == ("pti" in request.param) and ("la57" in flags) == ("5level" in request.param)
        booted.shell("for module in af-alg algif-hash overlay; do insmod /mod/$module.ko; done")
        booted.shell("sysctl -w crypto.af_alg_restrict=0", status=None)  # newer kernels have it
        yield booted


@pytest.fixture
def profile(tmp_path):
    return tmp_path / "profile"


def test_an_idle_guest_is_idle(guest, profile):
    with recording(guest, profile):
        eventually(lambda: assert_share(folded(profile), lambda frames: frames[1] == "[idle]" and len(frames) == 3, 90))
    top = report(profile, "--sort", "mode,image,symbol")["rows"][0]
    assert (top["mode"], top["image"]) == ("idle", "[kernel]") and not top["symbol"].startswith("[")
    assert info(profile)["machines"][-1]["release"] == guest.shell("uname -r").strip()


def test_shares_and_stacks_of_a_program(guest, profile):
    with guest.running("exec split") as (pid,), recording(guest, profile):
        eventually(lambda: assert_split(busy_stacks(profile, "--process", "split")))
    top = report(profile, "--process", "split", "--sort", "pid,image")["rows"][0]
    assert (str(top["pid"]), top["image"]) == (pid, "split")


@pytest.mark.parametrize("program", ["stacks", "stacks32"])
def test_deep_stacks_large_frames_and_signal_stacks(guest, profile, program):
    """The recording starts on an idle guest: the state of a vCPU that runs only 32-bit code can take long to find."""
    with recording(guest, profile), guest.running(*hard_stack_commands(program)):
        eventually(lambda: assert_hard_stacks(busy_stacks(profile, "--process", program)))


def test_go_across_its_stacks(guest, profile):
    whole = in_order("runtime.goexit", "main.main", *["main.descend"] * 2001)
    with guest.running("GOGC=off GOMEMLIMIT=100MiB busy 600"), recording(guest, profile):
        for part in ["time.now"], ["main.allocate"], ["time.now", "__vdso_clock_gettime"]:
            await_share(profile, whole, 90, "--process", "busy", among=in_order(*part), samples=10)


# A thread, a frame in the kernel, and the way from the program to it.
WAYS_IN = [
    ("guest_load", "vfs_read_[k]", ["main", "make_calls", "entry_SYSCALL_64", "do_syscall_64", "vfs_read"]),
    ("guest_load", "exc_page_fault_[k]", ["main", "make_", "asm_exc_page_fault", "exc_page_fault"]),
    ("guest_load", "hrtimer_interrupt_[k]", ["main", "make_", "asm_sysvec_apic_timer", "hrtimer_interrupt"]),
    ("load32", "vfs_read_[k]", ["main", "make_calls", "__kernel_vsyscall", "vfs_read"]),
]


def test_kernel_stacks_are_whole_and_run_into_the_program_and_have_the_names_of_kallsyms(guest, profile):
    def whole(frames):
        return "[truncated]" not in frames

    with guest.running("guest_load calls", "guest_load faults", "guest_load interrupts", "load32 calls"), recording(guest, profile):
        await_share(profile, whole, 96, samples=2000)
        for thread, frame, path in WAYS_IN:
            await_share(profile, in_order(*path), 85, among=lambda frames: frames[0] == thread and frame in frames, samples=30)
    assert_kernel_names(profile, guest.read("/proc/kallsyms"))


@pytest.mark.long
def test_a_context_switch_has_the_stack_of_its_own_task(guest, profile):
    """The page tables change first, then the stack, and last the current task. The two have the same addresses."""
    def own(frames):
        return in_order("_start", "main", {"ping": "serve", "pong": "answer"}[frames[0]])(frames)

    with guest.running("guest_load switches"), recording(guest, profile):
        for place in "switch_mm_irqs_off_[k]", "__switch_to_[k]":
            await_share(profile, own, 95, among=lambda frames: frames[0] in ("ping", "pong") and place in frames, samples=60)
    assert not only(busy_stacks(profile), lambda frames: (frames[0], True) in (("ping", "answer" in frames), ("pong", "serve" in frames)))


def test_tasks_are_told_apart_without_a_hold(guest):
    """Another user may not trace QEMU, so all is read through QMP, long after each sample."""
    if os.geteuid() != 0:
        pytest.skip("only root can record as another user")
    folder = guest.folder / "nobody"
    folder.mkdir()
    shutil.copy(VIRTPROF, folder)
    shutil.chown(folder, "nobody")
    shutil.chown(guest.socket, "nobody")
    guest.folder.chmod(0o711)
    guest.shell("cat /bin/alpha /bin/beta >/dev/null")  # that user has no way to the disk
    with guest.running("alpha", "beta"):
        run(folder / "virtprof", "record", "--guest", f"qemu:{guest.socket}", "--guest-freq", 5, "--duration", 6,
            "-o", folder / "profile", user="nobody")
    named = only(busy_stacks(folder / "profile"), lambda frames: frames[-1].startswith(("alpha_", "beta_")))
    assert share(named, lambda frames: frames[-1].startswith(frames[0]) and "[truncated]" in frames) == 100


def test_threads_and_cgroups(guest, profile):
    guest.shell("mount -t cgroup2 none /sys/fs/cgroup && mkdir -p /sys/fs/cgroup/shop/web")
    with guest.running("echo 0 >/sys/fs/cgroup/shop/web/cgroup.procs; exec guest_load thread", "split") as (pid, _):
        guest.until(f"grep -q ^odd /proc/{pid}/task/*/comm")
        (tid,) = set(guest.shell(f"ls -1 --color=never /proc/{pid}/task").split()) - {pid}
        with recording(guest, profile):
            for process in "guest_load", "split":
                await_samples(profile, 20, "--process", process)
    rows = report(profile, "--sort", "cgroup,process,pid,tid,thread")["rows"]
    (row,) = [row for row in rows if row["cgroup"] == "/shop/web"]
    assert (row["process"], str(row["pid"]), str(row["tid"])) == ("guest_load", pid, tid)
    assert row["thread"].startswith("odd") and row["thread"].endswith("[1m;name")
    assert {row["cgroup"] for row in rows if row["process"] == "split"} == {"/"}


def test_modules_that_come_and_go_while_recording(guest, profile):
    with recording(guest, profile):
        for name in ("wp512", "rmd160"):  # the second takes the place of the first
            guest.shell(f"insmod /mod/{name}.ko; cp /bin/guest_load /tmp/{name}")
            with guest.running(f"exec /tmp/{name} hash {name}"):
                await_share(profile, in_order("main", "run_hash", "hash_sendmsg", f"{name}_"), 50, "--process", name)
            guest.until(f"rmmod {name}")
    for name, other in (("wp512", "rmd160"), ("rmd160", "wp512")):
        stacks = busy_stacks(profile, "--process", name)
        assert share(stacks, in_order(f"{other}_")) == 0
        assert report(profile, "--process", name, "--sort", "image")["rows"][0]["image"] == f"[{name}]"


def test_bpf_programs(guest, profile):
    with guest.running("exec guest_load bpf") as (pid,):
        guest.until(f"grep -q prog_tag /proc/{pid}/fdinfo/*")
        (tag,) = re.findall(r"prog_tag:\s(\w+)", guest.shell(f"cat /proc/{pid}/fdinfo/*"))
        with recording(guest, profile):
            await_share(profile, in_order("main", "run_bpf", "bpf_test_run", f"bpf_prog_{tag}_multiply"), 50)
    assert report(profile, "--process", "guest_load", "--sort", "image")["rows"][0]["image"] == "[bpf]"


def test_ftrace_trampolines(guest, profile):
    tracing = "/sys/kernel/tracing"
    guest.shell(f"mount -t tracefs none {tracing} && echo vfs_read >{tracing}/set_ftrace_filter")
    guest.shell(f"echo function >{tracing}/current_tracer")
    with guest.running("dd if=/dev/zero of=/dev/null bs=1"), recording(guest, profile):
        await_share(profile, in_order("ksys_read", "vfs_read", "ftrace_trampoline", "function_trace_call"), 90,
                    among=in_order("function_trace_call"), samples=30)
    guest.shell(f"echo nop >{tracing}/current_tracer")


def test_the_vdso(guest, profile):
    with guest.running("guest_load time"), recording(guest, profile):
        await_share(profile, in_order("main", "ask_time", "clock_gettime"), 90, "--image", "*vdso*", samples=50)


def test_a_container_with_generated_code(guest, profile):
    """Its own pids, its own /tmp and its program on overlayfs."""
    inside = "mount -t tmpfs none /tmp && mount -t overlay -o lowerdir=/bin:/mod none /root && /root/guest_load generated; :"
    with guest.running(f'unshare -mpf sh -c "{inside}"'):
        guest.until("grep -qs 'generated loop' /proc/$(pidof guest_load)/root/tmp/perf-*.map")
        with recording(guest, profile):
            await_share(profile, in_order("main", "run_generated", "generated loop_[j]"), 90, "--process", "guest_load")
    assert share(busy_stacks(profile, "--image", "/root/guest_load"), in_order("main")) == 100


def test_a_perf_map_of_an_earlier_process_is_ignored(guest, profile):
    with guest.running("exec guest_load generated") as (pid,):
        guest.until(f"[ -s /tmp/perf-{pid}.map ]")
        guest.shell(f"touch -d '2001-01-01 00:00' /tmp/perf-{pid}.map")
        with recording(guest, profile):
            await_samples(profile, 200, "--process", "guest_load")
    assert report(profile, "--process", "guest_load", "--sort", "image")["rows"][0]["image"] == "[anon]"
    assert share(busy_stacks(profile), in_order("generated loop")) == 0


def test_exec_never_leaves_a_stale_name(guest, profile):
    """Short programs follow one another, also in one file that is rewritten in place."""
    guest.shell("ln -sf /tmp/shared /tmp/alpha2; ln -sf /tmp/shared /tmp/beta2")
    turn = "$p 0.08; cat /bin/$p >/tmp/shared; chmod +x /tmp/shared; /tmp/${p}2 0.08"
    with guest.running(f"while :; do for p in alpha beta; do {turn}; done; done"), recording(guest, profile):
        for thread in ("alpha", "beta", "alpha2", "beta2"):
            await_share(profile, in_order(f"{thread.rstrip('2')}_"), 50,
                        among=lambda frames: frames[0] == thread and not frames[-1].endswith("_[k]"), samples=50)
    for frames, _ in busy_stacks(profile):
        for name in ("alpha", "beta"):
            assert frames[0].startswith(name) or not any(frame.startswith(f"{name}_") for frame in frames), frames


@pytest.mark.long
@pytest.mark.parametrize("guest", [WITH_DISK], indirect=True)
def test_symbols_on_a_disk_that_is_not_read(guest, programs, profile):
    tree = programs[1]
    with guest.running("/opt/large"):
        record(guest, profile, 1, ",disk=none")
        facts = info(profile)
        assert facts["unnamed"]["not_in_guest_memory"] >= 0.8 * (facts["samples"] - facts["steal"])
        assert (facts["wanted_files"][0]["path"], facts["wanted_files"][0]["build_id"]) == ("/opt/large", "1a26e000")
        assert share(busy_stacks(profile, "--symbols", tree), in_order("main", "call_")) >= 90

        record(guest, profile, 1, f",disk=none,root={tree}")
        assert share(busy_stacks(profile), in_order("main", "call_")) >= 90

        with recording(guest, profile, ",disk=none"):
            await_samples(profile, 1, "--process", "large")
            guest.shell("cat /opt/large >/dev/null")
            eventually(lambda: assert_share(busy_stacks(profile, "--process", "large", "--time", f"{max(0, info(profile)['seconds'] - 1):.1f},"),
                                            in_order("main", "call_"), 90, 100))


def test_kernel_files_are_accepted_only_if_they_match(guest, profile, tmp_path):
    lines = guest.read("/proc/kallsyms").splitlines(keepends=True)
    (tmp_path / "kallsyms").write_text("".join(lines))
    for path in (guest.kernel, tmp_path / "kallsyms"):
        record(guest, profile, 0.3, f",kernel={path}")
        assert info(profile)["unnamed"]["total"] == 0

    half = len(lines) // 2  # as if one function had grown
    moved = [f"{int(line[:16], 16) + 16:016x}{line[16:]}" for line in lines[half:]]
    (tmp_path / "rebuilt").write_text("".join(lines[:half] + moved))
    other = "6.12-cloud-amd64" if guest.shell("uname -r").startswith("6.1.") else "cloud-amd64"
    for path in (tmp_path / "rebuilt", vmlinuz_of(other, tmp_path), BUILD / "virtprof"):
        refusal = record(guest, profile, 1, f",kernel={path}", status=None)
        assert refusal.returncode != 0 and f"{path} does not match" in refusal.stderr


@pytest.mark.parametrize("flavour", ["cloud-amd64", pytest.param("6.12-cloud-amd64", marks=pytest.mark.long)])
def test_small_snapshots_for_the_fuzzers(flavour, programs, tmp_path):
    """A pc is named from the few lines of memory that were read for it; those become seeds."""
    seeds = BUILD / "fuzz-seeds"
    seeds.mkdir(exist_ok=True)
    with Guest(flavour, files=programs[0][:1], memory=256) as machine:
        machine.shell("split &")

        def take_seeds():
            (tmp_path / "ram").unlink(missing_ok=True)
            machine.qmp("dump-guest-memory", paging=False, protocol=f"file:{tmp_path}/ram")
            run(BUILD / "tests/tools/guest_seeds", tmp_path / "ram", seeds, flavour)

        eventually(take_seeds)
    (tmp_path / "ram").unlink()
    assert all((seeds / name / flavour).stat().st_size < 64 << 10 for name in ("btf", "kallsyms", "orc", "paging", "vma"))
