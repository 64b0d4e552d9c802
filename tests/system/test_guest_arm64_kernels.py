"""arm64 guests under QEMU's emulator: each of Debian's kernels, and the ways to read one but by a hold."""

import gzip
import lzma
import os
import shutil
import struct

import pytest
import test_guest_arm64 as first
import test_guest_linux as stock
from arm64_guests import Arm64Guest, arm32_program, assert_kernel_stacks, build_go, build_programs
from guests import (assert_kernel_names, assert_split, await_samples, await_share, busy_stacks, debug_kernel, in_order, only, record,
                    recording, stopping, vmlinuz_of)
from lab import QEMU_ARM64, Guest, Machine, fetch_or_skip
from support import VIRTPROF, build_arm64, count, eventually, folded, info, report, run, share, start_recording, virtprof
from test_guest_linux import profile  # a fixture
from waiting import account_of, assert_deadlock, assert_wait_shares, stacks, the_one

pytestmark = [pytest.mark.lab, pytest.mark.long]

FIRST = "6.1-4k-48bit-ext4"
MACHINES = {
    FIRST: dict(flavour="cloud-arm64", disk=True),
    "6.12-4k-52bit-el2-2cpus": dict(flavour="6.12-cloud-arm64", kvm=True, cpus=2),
    "6.12-16k-47bit-kpti": dict(flavour="arm64-16k@trixie", cpu="max,pauth-impdef=on,sve=off,lpa2=off", kernel_args="kpti=1"),
    "newest-16k-52bit-kpti-above-4GiB": dict(flavour="arm64-16k@sid", kernel_args="kpti=1", memory=3584, cpu="max,pauth-impdef=on"),
}


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """The files for the guest's /bin, and a tree with more."""
    folder, tree = tmp_path_factory.mktemp("programs"), tmp_path_factory.mktemp("tree")
    files = [*build_programs(folder), build_go(folder), arm32_program(folder / "narrow")]
    return files + stock.build_lookalikes(build_arm64, "aarch64-linux-gnu-objcopy", folder, tree), tree


@pytest.fixture(scope="module", params=MACHINES)
def guest(request, programs, tmp_path_factory):
    settings = MACHINES[request.param]
    fetch_or_skip(settings["flavour"], tmp_path_factory.mktemp("fetched"))
    with Arm64Guest(files=programs[0], tree=settings.get("disk") and programs[1], **settings) as booted:
        booted.name = request.param
        assert ("started at EL2" in booted.shell("dmesg | grep 'started at'")) == ("el2" in request.param)
        yield booted


def only_first(guest):
    if guest.name != FIRST:
        pytest.skip("one kernel is enough")


test_an_idle_guest_is_idle = stock.test_an_idle_guest_is_idle
test_shares_and_stacks_of_a_program = first.test_shares_and_stacks_of_a_program_that_signs_its_return_addresses
test_deep_stacks_large_frames_and_signal_stacks = first.test_deep_stacks_large_frames_and_signal_stacks
test_a_dump_has_the_tasks_that_the_paused_guest_had = first.test_a_dump_has_the_tasks_that_the_paused_guest_had
test_threads_and_cgroups = stock.test_threads_and_cgroups
test_modules_that_come_and_go_while_recording = stock.test_modules_that_come_and_go_while_recording
test_bpf_programs = stock.test_bpf_programs
test_the_vdso = stock.test_the_vdso
test_a_container_with_generated_code = stock.test_a_container_with_generated_code
test_a_perf_map_of_an_earlier_process_is_ignored = stock.test_a_perf_map_of_an_earlier_process_is_ignored
test_exec_never_leaves_a_stale_name = stock.test_exec_never_leaves_a_stale_name


def test_go_across_its_stacks(guest, profile):
    whole = in_order("runtime.goexit", "main.main", *["main.descend"] * 2001)
    in_vdso = [["time.now", "__kernel_clock_gettime"]] if guest.name == FIRST else []  # Debian 12's Go cannot use newer ones
    with guest.running("GOGC=off GOMEMLIMIT=100MiB busy 600"), recording(guest, profile):
        for part in ["time.now"], ["main.allocate"], *in_vdso:
            await_share(profile, whole, 90, "--process", "busy", among=in_order(*part), samples=10)


def test_kernel_stacks_run_into_the_program_and_have_the_names_of_kallsyms(guest, profile):
    assert_kernel_stacks(guest, profile, 3000)
    assert_kernel_names(profile, guest.read("/proc/kallsyms"), but=("entry_trampoline", "tramp_"))


def test_a_context_switch_has_the_stack_of_its_own_task(guest, profile):
    """The page tables change first, then the CPU's pointer to its task, and last the stack."""
    def own(frames):
        return in_order("_start", "main", {"ping": "serve", "pong": "answer"}[frames[0]])(frames)

    with guest.running("taskset 1 guest_load switches"), recording(guest, profile):
        for place in "check_and_switch_context_[k]", "__switch_to_[k]":
            await_share(profile, own, 95, among=lambda frames: frames[0] in ("ping", "pong") and place in frames, samples=60)
    assert share(busy_stacks(profile), lambda frames: (frames[0], True) in (("ping", "answer" in frames), ("pong", "serve" in frames))) == 0


def test_waits_of_75_and_25_percent(guest, profile):
    with guest.running("exec held_up shares 10 >/dev/null"), stopping(start_recording(profile, "--guest", guest.spec, "--off-cpu")):
        eventually(lambda: assert_wait_shares(profile))


def test_a_32_bit_program_is_counted_by_name(guest, profile):
    if guest.shell("timeout 0.2 narrow 2>&1", status=None).replace("Terminated", "").strip():
        pytest.skip("this kernel runs no 32-bit programs")
    with recording(guest, profile), guest.running("exec narrow"):
        await_samples(profile, 300, "--process", "narrow")
    own, facts = busy_stacks(profile, "--process", "narrow"), info(profile)
    assert share(own, lambda frames: frames[1] == "[truncated]") >= 99
    assert share(own, lambda frames: frames[-1].startswith("[unknown 0x100")) > 0 and share(own, in_order("el0t_32_sync")) > 0
    assert facts["unnamed"]["arm32_code"] >= count(only(own, lambda frames: frames[-1].startswith("[unknown 0x100")))
    assert facts["stacks"]["arm32_code"] >= 0.8 * count(own)
    assert not only(own, lambda frames: frames[-1].endswith("vectors_[k]") and in_order("[narrow+")(frames)), "it was taken for 64-bit code"


def test_symbols_that_are_only_on_the_disk_and_a_wait_for_it(guest, profile):
    only_first(guest)
    with guest.running("/opt/large"):
        guest.shell("echo 3 >/proc/sys/vm/drop_caches")
        with recording(guest, profile):
            eventually(lambda: assert_split(busy_stacks(profile, "--process", "large")))

    def check_stacks():
        assert the_one(stacks("--guest", guest.spec), "commit_record", "fdatasync")["waits_on"] == "file /journal on vda"

    def check():
        assert account_of(profile, "lab")["iowait"]["percent"] >= 60

    with guest.running("exec held_up disk /journal >/dev/null"):
        guest.hmp("block_set_io_throttle virtio0 0 0 0 10 0 0")
        eventually(check_stacks)
        with stopping(start_recording(profile, "--guest", guest.spec)):
            eventually(check)
        guest.hmp("block_set_io_throttle virtio0 0 0 0 0 0 0")


def zboot(payload, method, size):
    return struct.pack("<4s4sII8x40s", b"MZ", b"zimg", 64, len(payload), method) + payload + struct.pack("<I", size)


def test_kernel_files_are_accepted_only_if_they_match(guest, profile, tmp_path):
    only_first(guest)
    image = guest.kernel.read_bytes()
    zipped = gzip.compress(image, 1)
    forms = {"Image.gz": zipped, "gzip.efi": zboot(zipped, b"gzip", 0), "xz.efi": zboot(lzma.compress(image, preset=0), b"xzkern", len(image))}
    for name, content in forms.items():
        (tmp_path / name).write_bytes(content)
    with guest.running("exec split"):
        for path in guest.kernel, *(tmp_path / name for name in forms), debug_kernel("cloud-arm64", tmp_path / "debug"):
            with recording(guest, profile, f",kernel={path}"):
                await_share(profile, in_order("split", "main", "call_"), 90, samples=50)
    (tmp_path / "cut").write_bytes(zipped[:1 << 20])
    for path, words in ((vmlinuz_of("6.12-cloud-arm64", tmp_path / "newer"), "does not match"), (tmp_path / "cut", "damaged"),
                        (vmlinuz_of("cloud-amd64", tmp_path / "other"), "does not match")):
        refusal = record(guest, profile, 1, f",kernel={path}", status=None)
        assert refusal.returncode != 0 and words in refusal.stderr
    assert "Xen on Arm" in record(guest, profile, 1, f",xen={tmp_path}/debug/vmlinux", status=1).stderr


def test_without_a_hold_the_kernel_is_named_and_the_rest_is_counted(guest):
    """Another user may not trace QEMU, whose monitor shows no page tables."""
    only_first(guest)
    if os.geteuid() != 0:
        pytest.skip("only root can record as another user")
    folder = guest.folder / "nobody"
    folder.mkdir()
    shutil.copy(VIRTPROF, folder)
    shutil.chown(folder, "nobody")
    shutil.chown(guest.socket, "nobody")
    guest.folder.chmod(0o711)
    with guest.running("dd if=/dev/zero of=/dev/null bs=1M", "split"):
        run(folder / "virtprof", "record", "--guest", f"qemu:{guest.socket}", "--guest-freq", 20, "--duration", 4,
            "-o", folder / "profile", user="nobody")
    assert "clear_user" in report(folder / "profile", "--image", "[kernel]", "--sort", "symbol")["rows"][0]["symbol"]
    assert set(info(folder / "profile")["unnamed"]) == {"total", "guest_address_only"}


class BootingGuest(Guest):
    def wait_for_boot(self):
        pass


def test_from_its_start_through_a_reboot_and_a_panic_with_cpus_that_are_off(programs, profile, tmp_path):
    """Its CPUs have EL2 but no VHE. The second is turned off, and the third is never started."""
    def idle_on(cpu):
        rows = report(profile, "--cpu", cpu, "--time", f"{max(0, info(profile)['seconds'] - 1):.1f},", "--sort", "mode")["rows"]
        assert [row["mode"] for row in rows] == ["idle"]

    def panicked(spec):
        tasks = stacks("--guest", spec)
        assert the_one(tasks, "write_sysrq_trigger_[k]", "panic_[k]")["state"] == "R"
        assert_deadlock(tasks)

    settings = dict(files=programs[0][:4], cpus=3, cpu="cortex-a57", kvm=True, kernel_args="maxcpus=2", reboot=True, memory=256)
    with BootingGuest("cloud-arm64", **settings) as guest:
        with recording(guest, profile):
            Guest.wait_for_boot(guest)
            guest.shell("echo 0 >/sys/devices/system/cpu/cpu1/online; split &")
            eventually(lambda: assert_split(busy_stacks(profile, "--process", "split")))
            for cpu in 1, 2:
                eventually(lambda: idle_on(cpu))
            guest.send("reboot -f")
            Guest.wait_for_boot(guest)
            guest.shell("cp /bin/split /bin/again; again &")
            eventually(lambda: assert_split(busy_stacks(profile, "--process", "again")))
        assert not any("[host-blocked]" in frames for frames, _ in folded(profile, "--cpu", 2))
        guest.shell("killall again; held_up deadlock & echo 0 >/proc/sys/kernel/panic")
        eventually(lambda: assert_deadlock(stacks("--guest", f"qemu:{guest.socket}")))
        guest.send("echo c >/proc/sysrq-trigger")
        guest.expect("end Kernel panic")
        eventually(lambda: panicked(f"qemu:{guest.socket}"), 30)
        guest.qmp("dump-guest-memory", paging=False, protocol=f"file:{tmp_path}/core")
        panicked(f"dump:{tmp_path}/core")
    (tmp_path / "core").unlink()


@pytest.mark.parametrize("emulator", [QEMU_ARM64, "qemu-system-arm"])
def test_a_32_bit_guest_is_refused_by_name(emulator, profile, tmp_path):
    with Machine(["-M", "virt"], cpu="cortex-a15", memory=32, emulator=emulator) as machine:
        assert "is a 32-bit Arm guest" in record(machine, profile, status=1).stderr
        machine.qmp("dump-guest-memory", paging=False, protocol=f"file:{tmp_path}/core")
    assert "is of 32-bit Arm" in virtprof("stacks", "--guest", f"dump:{tmp_path}/core", status=1).stderr
