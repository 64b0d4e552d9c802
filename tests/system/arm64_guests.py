"""What the tests of arm64 guests share."""

import os
import struct

from guests import WorkingGuest, await_share, in_order, recording
from support import PROGRAMS, build_arm64, need, run

# A frame in the kernel, and the way from the program to it. A fault may come in a function that has made no frame.
WAYS_IN = [
    ("vfs_read_[k]", ["main", "make_calls", "read", "el0t_64_sync_[k]", "el0_svc", "__arm64_sys_read", "vfs_read"]),
    ("do_mem_abort_[k]", ["main", "make_", "el0t_64_sync_[k]", "el0_da", "do_mem_abort"]),
    ("hrtimer_interrupt_[k]", ["main", "make_", "el", "call_on_irq_stack", "gic_handle_irq", "hrtimer_interrupt"]),
    ("tramp", ["_start", "main", "make_"]),
]


def build_programs(folder):
    files = [build_arm64(name, folder) for name in ("split.c", "guest_load.c", "held_up.c")]
    return [*files, build_arm64("stacks.c", folder, "-DDEPTH=1000", "-static")]


def build_go(folder):
    need("go")
    settings = {"GOCACHE": str(folder / "cache"), "GOARCH": "arm64", "CGO_ENABLED": "0"}
    run("go", "build", "-o", folder / "busy", PROGRAMS / "go/busy.go", env={**os.environ, **settings}, timeout=600)
    return folder / "busy"


def arm32_program(path):
    """Its code is: loop: mov r7, #20; svc 0; mov r0, #0x1000; 1: subs r0, #1; bne 1b; b loop"""
    code = struct.pack("<6I", 0xE3A07014, 0xEF000000, 0xE3A00A01, 0xE2500001, 0x1AFFFFFD, 0xEAFFFFF9)
    header = struct.pack("<16sHHIIIIIHHHHHH", b"\x7fELF\1\1\1", 2, 40, 1, 0x10054, 52, 0, 0x5000000, 52, 32, 1, 0, 0, 0)
    path.write_bytes(header + struct.pack("<8I", 1, 0, 0x10000, 0x10000, 84 + len(code), 84 + len(code), 5, 0x10000) + code)
    return path


class Arm64Guest(WorkingGuest):
    """Its CPU signs return addresses."""

    def __init__(self, flavour, modules=("algif_hash", "wp512", "rmd160", "overlay"), **settings):
        super().__init__(flavour, modules=modules, **settings)

    def wait_for_boot(self):
        super().wait_for_boot()
        self.spec = f"qemu:{self.socket},name=lab"
        self.has_kpti = "kpti=1" in self._kernel_args
        assert "paca" in self.shell("grep -m 1 ^Features /proc/cpuinfo").split()
        assert ("(KPTI)" in self.shell("dmesg | grep KPTI", status=None)) == self.has_kpti
        self.shell("for module in af-alg algif-hash overlay; do insmod /mod/$module.ko; done; sysctl -w crypto.af_alg_restrict=0", status=None)


def assert_kernel_stacks(guest, profile, samples):
    """Through system calls, faults, interrupts and KPTI's trampoline, into the program."""
    def is_among(frame):
        return lambda frames: frames[0] == "guest_load" and any(frame in own for own in frames)

    with guest.running("guest_load calls", "guest_load faults", "guest_load interrupts"), recording(guest, profile):
        await_share(profile, lambda frames: "[truncated]" not in frames, 98, samples=samples)
        for frame, path in WAYS_IN if guest.has_kpti else WAYS_IN[:-1]:
            await_share(profile, in_order(*path), 85, among=is_among(frame), samples=20)
