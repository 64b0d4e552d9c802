"""Tasks, programs and stacks of 64-bit Linux guests, with virtprof given nothing but the socket."""

import os
import re
import shutil
import threading
import time

import pytest
from guests import (WorkingGuest, assert_hard_stacks, assert_kernel_names, assert_split, build_hard_stacks, busy_stacks,
                    hard_stack_commands, in_order, only, record, recording, vmlinuz_of)
from lab import Guest
from support import BUILD, PROGRAMS, VIRTPROF, build_program, folded, info, need, report, run, share

pytestmark = pytest.mark.lab

MACHINES = {
    "6.1-pti-2cpus": dict(flavour="cloud-amd64", kernel_args="pti=on", cpus=2),
    "6.12-5level-6GiB-ext4": dict(flavour="6.12-cloud-amd64", kernel_args="pti=off", cpu="max", memory=6144, disk=True),
}


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """The files for the guest's /bin, and a tree with more."""
    need("objcopy", "go")
    folder, tree = tmp_path_factory.mktemp("programs"), tmp_path_factory.mktemp("tree")
    files = [build_program(name, folder) for name in ("split.c", "guest_load.c")]
    files.append(build_program("guest_load.c", folder, "-m32", "-static", output="load32"))
    files += [build_hard_stacks(folder), build_hard_stacks(folder, "-m32", output="stacks32"), folder / "busy"]
    run("go", "build", "-o", files[-1], PROGRAMS / "go/busy.go", env={**os.environ, "GOCACHE": str(folder / "cache")}, timeout=600)
    for name, build_id in (("alpha", "0xa1a1a1a1"), ("beta", "0xbebebebe")):  # other names at the same addresses
        files.append(build_program("split.c", folder, "-static", f"-Wl,--build-id={build_id}", output=name))
        run("objcopy", f"--prefix-symbols={name}_", files[-1])
    # The symbol table comes after the padding, beyond anything that is read ahead.
    (tree / "opt").mkdir()
    (folder / "padding").write_bytes(b"\1" * (24 << 20))
    large = build_program("split.c", tree / "opt", "-Wl,--build-id=0x1a26e000", output="large")
    run("objcopy", "--add-section", f".padding={folder / 'padding'}", large)
    return files, tree


@pytest.fixture(scope="module", params=[pytest.param(name, marks=pytest.mark.long if "6.12" in name else ()) for name in MACHINES])
def guest(request, programs):
    settings = MACHINES[request.param]
    modules = ["algif_hash", "wp512", "rmd160", "overlay"]
    with WorkingGuest(files=programs[0], tree=programs[1], modules=modules, **settings) as booted:
        booted.settings = settings
        flags = booted.shell("grep -m 1 ^flags /proc/cpuinfo").split()
        assert ("pti" in flags) == ("pti" in request.param) and ("la57" in flags) == ("5level" in request.param)
        booted.shell("for module in af-alg algif-hash overlay; do insmod /mod/$module.ko; done")
        booted.shell("cat /bin/load32 /bin/stacks* /bin/busy /bin/alpha /bin/beta >/dev/null")  # their tables, from the disk
        yield booted


@pytest.fixture
def profile(tmp_path):
    return tmp_path / "profile"


def test_an_idle_guest_is_idle(guest, profile):
    record(guest, profile, 1)
    assert share(folded(profile), lambda frames: frames[1] == "[idle]" and len(frames) == 3) >= 90
    top = report(profile, "--sort", "mode,image,symbol")["rows"][0]
    assert (top["mode"], top["image"]) == ("idle", "[kernel]") and not top["symbol"].startswith("[")
    assert info(profile)["machines"][-1]["release"] == guest.shell("uname -r").strip()


def test_shares_and_stacks_of_a_program(guest, profile):
    with guest.running("exec split") as (pid,):
        record(guest, profile, 4)
    assert_split(busy_stacks(profile, "--process", "split"))
    top = report(profile, "--process", "split", "--sort", "pid,image")["rows"][0]
    assert (str(top["pid"]), top["image"]) == (pid, "split")


@pytest.mark.parametrize("program", ["stacks", "stacks32"])
def test_deep_stacks_large_frames_and_signal_stacks(guest, profile, program):
    with guest.running(*hard_stack_commands(program)):
        record(guest, profile, 2)
    assert_hard_stacks(busy_stacks(profile, "--process", program))


def test_go_across_its_stacks(guest, profile):
    with guest.running("GOGC=off GOMEMLIMIT=100MiB busy 600"):
        record(guest, profile, 3)
    stacks = busy_stacks(profile, "--process", "busy")
    whole = in_order("runtime.goexit", "main.main", *["main.descend"] * 2001)
    for part in "time.now", "main.allocate":
        assert share(only(stacks, in_order(part)), whole) > 90, part
    assert share(stacks, in_order("main.descend", "time.now", "__vdso_clock_gettime")) > 0


@pytest.fixture(scope="module")
def kernel_profile(guest, tmp_path_factory):
    path = tmp_path_factory.mktemp("kernel") / "profile"
    with guest.running("guest_load calls", "guest_load faults", "guest_load interrupts", "load32 calls"):
        record(guest, path, 6)
    return path


def test_kernel_names_agree_with_kallsyms(guest, kernel_profile):
    assert_kernel_names(kernel_profile, guest.read("/proc/kallsyms"))


@pytest.mark.parametrize(
    "thread, frame, path",
    [
        ("guest_load", "vfs_read_[k]", ["main", "make_calls", "entry_SYSCALL_64", "do_syscall_64", "vfs_read"]),
        ("guest_load", "exc_page_fault_[k]", ["main", "make_", "asm_exc_page_fault", "exc_page_fault"]),
        ("guest_load", "hrtimer_interrupt_[k]", ["main", "make_", "asm_sysvec_apic_timer", "hrtimer_interrupt"]),
        ("load32", "vfs_read_[k]", ["main", "make_calls", "__kernel_vsyscall", "vfs_read"]),
    ],
    ids=["system call", "exception", "interrupt", "32-bit program"],
)
def test_stacks_run_from_the_kernel_into_the_program(kernel_profile, thread, frame, path):
    stacks = only(busy_stacks(kernel_profile), lambda frames: frames[0] == thread and frame in frames)
    assert share(stacks, in_order(*path)) >= 85


def test_nearly_all_kernel_stacks_are_whole(kernel_profile):
    """In a context switch, where an emulator spends much time, the next task's page tables hide the user's frames."""
    stacks, whole = busy_stacks(kernel_profile), lambda frames: "[truncated]" not in frames
    assert share(only(stacks, lambda frames: "__schedule_[k]" not in frames), whole) >= 96
    assert share(stacks, whole) >= 88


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
    with guest.running("alpha", "beta"):
        run(folder / "virtprof", "record", "--guest", f"qemu:{guest.socket}", "--guest-freq", 5, "--duration", 6,
            "-o", folder / "profile", user="nobody")
    named = only(busy_stacks(folder / "profile"), lambda frames: frames[-1].startswith(("alpha_", "beta_")))
    assert share(named, lambda frames: frames[-1].startswith(frames[0]) and "[truncated]" in frames) == 100


def test_threads_and_cgroups(guest, profile):
    guest.shell("mount -t cgroup2 none /sys/fs/cgroup && mkdir -p /sys/fs/cgroup/shop/web")
    with guest.running("echo 0 >/sys/fs/cgroup/shop/web/cgroup.procs; exec guest_load thread", "split") as (pid, _):
        (tid,) = set(guest.shell(f"ls -1 --color=never /proc/{pid}/task").split()) - {pid}
        record(guest, profile, 1)
    rows = report(profile, "--sort", "cgroup,process,pid,tid,thread")["rows"]
    (row,) = [row for row in rows if row["cgroup"] == "/shop/web"]
    assert (row["process"], str(row["pid"]), str(row["tid"])) == ("guest_load", pid, tid)
    assert row["thread"].startswith("odd") and row["thread"].endswith("[1m;name")
    assert {row["cgroup"] for row in rows if row["process"] == "split"} == {"/"}


def test_modules_that_come_and_go_while_recording(guest, profile):
    recorder = threading.Thread(target=record, args=(guest, profile, 5))
    recorder.start()
    for name in ("wp512", "rmd160"):  # the second takes the place of the first
        time.sleep(0.5)
        guest.shell(f"insmod /mod/{name}.ko")
        with guest.running(f"cp /bin/guest_load /tmp/{name}; exec /tmp/{name} hash {name}"):
            time.sleep(0.5)
        guest.shell(f"until rmmod {name}; do sleep 0.1; done")
    recorder.join()
    for name, other in (("wp512", "rmd160"), ("rmd160", "wp512")):
        stacks = busy_stacks(profile, "--process", name)
        assert share(stacks, in_order("main", "run_hash", "hash_sendmsg", f"{name}_")) >= 50
        assert share(stacks, in_order(f"{other}_")) == 0
        assert report(profile, "--process", name, "--sort", "image")["rows"][0]["image"] == f"[{name}]"


def test_bpf_programs(guest, profile):
    with guest.running("guest_load bpf"):
        record(guest, profile, 1)
        name = re.search(r"bpf_prog_\w+_multiply", guest.read("/proc/kallsyms"))[0]
    assert share(busy_stacks(profile), in_order("main", "run_bpf", "bpf_test_run", name)) >= 50
    assert report(profile, "--process", "guest_load", "--sort", "image")["rows"][0]["image"] == "[bpf]"


def test_ftrace_trampolines(guest, profile):
    tracing = "/sys/kernel/tracing"
    guest.shell(f"mount -t tracefs none {tracing} && echo vfs_read >{tracing}/set_ftrace_filter")
    guest.shell(f"echo function >{tracing}/current_tracer")
    with guest.running("dd if=/dev/zero of=/dev/null bs=1"):
        record(guest, profile, 2)
    guest.shell(f"echo nop >{tracing}/current_tracer")
    traced = only(busy_stacks(profile), in_order("function_trace_call"))
    assert share(traced, in_order("ksys_read", "vfs_read", "ftrace_trampoline", "function_trace_call")) >= 90


def test_the_vdso(guest, profile):
    with guest.running("guest_load time"):
        record(guest, profile, 1)
    assert share(busy_stacks(profile, "--image", "*vdso*"), in_order("main", "ask_time", "clock_gettime")) >= 90


def test_a_container_with_generated_code(guest, profile):
    """Its own pids, its own /tmp and its program on overlayfs."""
    inside = "mount -t tmpfs none /tmp && mount -t overlay -o lowerdir=/bin:/mod none /root && /root/guest_load generated; :"
    with guest.running(f'unshare -mpf sh -c "{inside}"'):
        record(guest, profile, 1)
    stacks = busy_stacks(profile, "--process", "guest_load")
    assert share(stacks, in_order("main", "run_generated", "generated loop_[j]")) >= 90
    assert share(busy_stacks(profile, "--image", "/root/guest_load"), in_order("main")) == 100


def test_a_perf_map_of_an_earlier_process_is_ignored(guest, profile):
    with guest.running("exec guest_load generated") as (pid,):
        guest.shell(f"touch -d '2001-01-01 00:00' /tmp/perf-{pid}.map")
        record(guest, profile, 1)
    assert report(profile, "--process", "guest_load", "--sort", "image")["rows"][0]["image"] == "[anon]"
    assert share(busy_stacks(profile), in_order("generated loop")) == 0


def test_exec_never_leaves_a_stale_name(guest, profile):
    """Short programs follow one another, also in one file that is rewritten in place."""
    guest.shell("ln -sf /tmp/shared /tmp/alpha2; ln -sf /tmp/shared /tmp/beta2")
    turn = "$p 0.08; cat /bin/$p >/tmp/shared; chmod +x /tmp/shared; /tmp/${p}2 0.08"
    with guest.running(f"while :; do for p in alpha beta; do {turn}; done; done"):
        record(guest, profile, 6)
    stacks = busy_stacks(profile)
    for frames, _ in stacks:
        for name in ("alpha", "beta"):
            assert frames[0].startswith(name) or not any(frame.startswith(f"{name}_") for frame in frames), frames
    for thread in ("alpha", "beta", "alpha2", "beta2"):
        own = only(stacks, lambda frames: frames[0] == thread and not frames[-1].endswith("_[k]"))
        assert share(own, in_order(f"{thread.rstrip('2')}_")) >= 50


def test_symbols_that_are_only_on_the_disk(guest, programs, profile):
    if not guest.settings.get("disk"):
        pytest.skip("an initramfs is all in memory; the guest with a disk tests this")
    tree = programs[1]
    with guest.running("/opt/large"):
        record(guest, profile, 1)
        facts = info(profile)
        assert facts["unnamed"]["not_in_guest_memory"] >= 0.8 * facts["samples"]
        assert (facts["wanted_files"][0]["path"], facts["wanted_files"][0]["build_id"]) == ("/opt/large", "1a26e000")
        assert share(busy_stacks(profile, "--symbols", tree), in_order("main", "call_")) >= 90

        record(guest, profile, 1, f",root={tree}")
        assert share(busy_stacks(profile), in_order("main", "call_")) >= 90

        with recording(guest, profile):
            guest.shell("sleep 1; cat /opt/large >/dev/null; sleep 4")
        last_moments = f"{info(profile)['seconds'] - 0.7:.1f},"
        assert share(busy_stacks(profile, "--process", "large", "--time", last_moments), in_order("main", "call_")) >= 90


def test_kernel_files_are_accepted_only_if_they_match(guest, profile, tmp_path):
    lines = guest.read("/proc/kallsyms").splitlines(keepends=True)
    (tmp_path / "kallsyms").write_text("".join(lines))
    for path in (guest.kernel, tmp_path / "kallsyms"):
        record(guest, profile, 1, f",kernel={path}")
        assert info(profile)["unnamed"]["total"] == 0

    half = len(lines) // 2  # as if one function had grown
    moved = [f"{int(line[:16], 16) + 16:016x}{line[16:]}" for line in lines[half:]]
    (tmp_path / "rebuilt").write_text("".join(lines[:half] + moved))
    (other,) = {settings["flavour"] for settings in MACHINES.values()} - {guest.settings["flavour"]}
    for path in (tmp_path / "rebuilt", vmlinuz_of(other, tmp_path), BUILD / "virtprof"):
        refusal = record(guest, profile, 1, f",kernel={path}", status=None)
        assert refusal.returncode != 0 and f"{path} does not match" in refusal.stderr


@pytest.mark.parametrize("flavour", ["cloud-amd64", "6.12-cloud-amd64"])
def test_small_snapshots_for_the_fuzzers(flavour, programs, tmp_path):
    """A pc is named from the few lines of memory that were read for it; those become seeds."""
    ram = ["-object", f"memory-backend-file,id=ram,size=256M,mem-path={tmp_path}/ram,share=on", "-M", "memory-backend=ram"]
    seeds = BUILD / "fuzz-seeds"
    seeds.mkdir(exist_ok=True)
    with Guest(flavour, files=programs[0][:1], memory=256, qemu_args=ram) as machine:
        machine.shell("split & sleep 0.5")
        for _ in range(20):
            machine.qmp("stop")
            text = machine.qmp("human-monitor-command", **{"command-line": "info registers"})
            state = dict(re.findall(r"(\w+)=([0-9a-f]+)", text))
            done = run(BUILD / "tests/tools/guest_seeds", tmp_path / "ram", "0x" + state["CR3"], 3,
                       "0x" + state.get("RIP", "0"), seeds, flavour, status=None)
            if done.returncode == 0:
                break
            machine.qmp("cont")
            time.sleep(0.05)
    (tmp_path / "ram").unlink()
    assert done.returncode == 0, done.stderr
    assert all((seeds / name / flavour).stat().st_size < 64 << 10 for name in ("btf", "kallsyms", "orc", "paging", "vma"))
