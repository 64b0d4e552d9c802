"""What the tests of arm64 guests share."""

import os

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
