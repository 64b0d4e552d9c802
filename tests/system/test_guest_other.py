"""Guests that say less about themselves: a 32-bit Linux without BTF, one that is booting, and no Linux."""

import gzip
import struct
import subprocess

import pytest
from guests import (WorkingGuest, assert_kernel_names, assert_share, assert_split, await_samples, await_share, busy_host, busy_stacks, debug_kernel, in_order,
                    record, recording)
from lab import Guest, Machine
from support import build_program, count, eventually, folded, info, report, share, virtprof

pytestmark = pytest.mark.lab


@pytest.fixture
def profile(tmp_path):
    return tmp_path / "profile"


@pytest.fixture(scope="module")
def pae(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    files = [build_program(name, folder, "-m32") for name in ("split.c", "guest_load.c")]
    with WorkingGuest("686-pae", files=files, modules=["algif_hash", "wp512"], memory=2048) as guest:
        guest.shell("for module in af-alg algif-hash wp512; do insmod /mod/$module.ko; done")
        yield guest


def test_32_bit_kernel_by_itself(pae, profile):
    """It has neither BTF nor data symbols."""
    with recording(pae, profile, stderr=subprocess.PIPE) as recorder:
        with pae.running("guest_load calls", "split"):
            await_share(profile, in_order("guest_load", "main", "make_calls", "vfs_read", "read_zero"), 80,
                        among=in_order("read_zero"), samples=50)
            eventually(lambda: assert_split(busy_stacks(profile, "--process", "split")))
        assert_kernel_names(profile, pae.read("/proc/kallsyms"))
        assert "guest_layout_unknown" not in info(profile)["unnamed"]
        with pae.running("guest_load hash wp512"):
            await_share(profile, in_order("guest_load", "main", "run_hash", "vfs_write", "wp512_"), 80,
                        among=in_order("run_hash"))
    assert b"kernel=" not in recorder.stderr.read()


def test_32_bit_kernel_with_its_boot_image(pae, profile):
    with pae.running("guest_load calls"), recording(pae, profile, f",kernel={pae.kernel}"):
        await_samples(profile, 500)
    assert_kernel_names(profile, pae.read("/proc/kallsyms"))


@pytest.mark.long
def test_32_bit_kernel_with_dwarf(pae, profile, tmp_path):
    option = f",kernel={debug_kernel('686-pae', tmp_path)}"
    with pae.running("split"), recording(pae, profile, option):
        eventually(lambda: assert_split(busy_stacks(profile, "--process", "split")))
    with pae.running("guest_load hash wp512"), recording(pae, profile, option):
        await_share(profile, in_order("guest_load", "main", "run_hash", "vfs_write", "wp512_"), 80)


class BootingGuest(Guest):
    def wait_for_boot(self):
        pass


@pytest.mark.long
def test_a_guest_is_followed_from_its_firmware(profile):
    with BootingGuest(cpus=2) as guest, recording(guest, profile):
        guest.expect("GUEST-READY")
    stacks = folded(profile)
    assert share(stacks, lambda frames: frames[-1].startswith("[unknown 0x")) > 0
    assert share(stacks, in_order("swapper/0", "ret_from_fork", "kernel_init", "do_one_initcall")) > 0


def build_multiboot(folder, *flags, output="multiboot"):
    layout = ["-static", "-no-pie", "-fno-pic", "-Wl,-Ttext-segment=0x200000"]
    return build_program("multiboot.c", folder, "-m32", "-ffreestanding", "-nostdlib", *layout, *flags, output=output)


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    program = build_multiboot(tmp_path_factory.mktemp("multiboot"))
    with Machine(["-kernel", program], memory=32) as machine:
        machine.program = program
        machine.expect("!")
        yield machine


def test_another_system_is_named_from_its_elf_file(bare, profile):
    with recording(bare, profile, f",kernel={bare.program}"):
        eventually(lambda: assert_split(busy_stacks(profile), root="kernel_main"))


def test_another_system_waits_for_a_cpu_and_has_no_tasks(bare, profile):
    with busy_host(), recording(bare, profile, f",kernel={bare.program}"):
        eventually(lambda: assert_share(folded(profile, "--process", "[steal]"), in_order("kernel_main", "call_"), 50, 20))
    assert "runs no Linux kernel" in virtprof("stacks", "--guest", f"qemu:{bare.socket},kernel={bare.program}", status=1).stderr


def test_another_system_without_its_file_has_addresses(bare, profile):
    with recording(bare, profile):
        await_samples(profile, 1)
    facts, standing_still = info(profile), count(folded(profile)) - count(busy_stacks(profile))
    assert facts["unnamed"]["guest_kernel_unknown"] == facts["samples"] - standing_still > 0
    rows = report(profile, "--sort", "mode,address", "--process", "[vcpu 0]")["rows"]
    assert all(row["mode"] == "kernel" and 0x200000 <= int(row["address"], 16) < 0x210000 for row in rows)


def test_another_build_of_the_system_is_refused(bare, profile, tmp_path):
    other = build_multiboot(tmp_path, "-fno-omit-frame-pointer", "-funroll-loops")
    refusal = record(bare, profile, 1, f",kernel={other}", status=None)
    assert refusal.returncode != 0 and "does not match" in refusal.stderr


def boot_image(payload):
    """Wraps a payload as the kernel's boot protocol does."""
    header = bytearray(1024)
    header[0x1F1], header[0x202:0x206], header[0x248:0x250] = 1, b"HdrS", struct.pack("<II", 0, len(payload))
    return bytes(header) + payload


def test_a_gzip_image_is_unpacked(bare, profile, tmp_path):
    """Debian's kernels cover xz, LZ4 and zstd."""
    (tmp_path / "image").write_bytes(boot_image(gzip.compress(bare.program.read_bytes())))
    with recording(bare, profile, f",kernel={tmp_path / 'image'}"):
        await_share(profile, in_order("kernel_main", "call_"), 95)


@pytest.mark.parametrize(
    "content, complaint",
    [
        (b"some notes\n", "neither a kernel nor"),
        (b"0000000000000000 T _stext\n", "hidden"),
        (boot_image(b"\x1f\x8b" + bytes(20) + b"\1\0\0\0"), "damaged"),
        (boot_image(bytes(100))[:-50], "cut short"),
        (boot_image(b"BZh9" + bytes(20) + b"\1\0\0\0"), "not compressed with"),
    ],
    ids=["text", "hidden addresses", "damaged", "cut", "bzip2"],
)
def test_a_useless_kernel_file_is_explained(bare, profile, tmp_path, content, complaint):
    (tmp_path / "file").write_bytes(content)
    refusal = record(bare, profile, 1, f",kernel={tmp_path / 'file'}", status=None)
    assert refusal.returncode != 0 and complaint in refusal.stderr
