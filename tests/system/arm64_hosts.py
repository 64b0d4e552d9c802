"""arm64 hosts under QEMU's emulator, whose PMU interrupts, and which have KVM."""

import os
import shutil

from kvm_lab import IN_GUEST, Host, RunsQemu
from lab import QEMU_ARM64, QUICK_BOOT, SERVER, arm64_root
from support import ARM64_BUILD, ROOT, build_arm64, run

OPROFILE = "opcontrol oprofiled operf ocount ophelp opreport"

# As kvm_lab's.
START_GUEST = f"""#!/bin/sh
name=$1
shift
mkfifo /tmp/$name.in /tmp/$name.out
: >/tmp/$name.log
cat /tmp/$name.out >>/tmp/$name.log &
{QEMU_ARM64} -accel kvm -M virt,gic-version=3 -cpu host -m 256 -nodefaults -display none -name guest=$name \\
    -serial pipe:/tmp/$name -kernel /guest/vmlinuz -initrd /guest/initrd \\
    -append "console=ttyAMA0 quiet panic=-1 iomem=relaxed {QUICK_BOOT} $MORE" "$@" &
echo $! >/tmp/$name.pid
"""


class Arm64Host(Host):
    """Has virtprof, OProfile's commands, perf and `programs`, built from tests/programs. With `counters`, a second of
    its time is a thousand million instructions, and passes at once while it is idle."""

    PACKAGES = ["linux-perf", "libpfm4"]

    def __init__(self, flavour="cloud-arm64", programs=("split.c",), memory=1024, counters=True, **options):
        super().__init__(flavour, modules=["virtio_pci", "virtio_blk"], tree=arm64_root(*self.PACKAGES), memory=memory,
                         counters=counters, **options)
        self._programs = programs

    def _start(self):
        self._build += [ARM64_BUILD / name for name in ("virtprof", "virtprof-oprofile")]
        self._build += [build_arm64(name, self.folder) for name in self._programs]
        super()._start()
        self.shell(f"for name in {OPROFILE}; do ln -s virtprof-oprofile /bin/$name; done")
        self.shell("export TERM=dumb HOME=/root; cd /tmp")


class Arm64KvmHost(RunsQemu, Arm64Host):
    """Has QEMU too, whose guests have `split`, `twin`, `twin2`, `stacks`, `guest_load` and `mmio`."""

    PACKAGES = ["qemu-system-arm"]

    def __init__(self, flavour="cloud-arm64", guest_flavour="cloud-arm64", memory=2048, **options):
        super().__init__(flavour, memory=memory, kvm=True, **options)
        self._guest_flavour = guest_flavour

    def _start(self):
        for name, text in [("start-guest", START_GUEST), ("in-guest", IN_GUEST)]:
            (self.folder / name).write_text(text)
            self._build.append(self.folder / name)
        inner = self.folder / "more/guest"
        inner.mkdir(parents=True)
        (inner / "serve").write_text(SERVER)
        programs = [build_arm64(name, inner) for name in ("split.c", "guest_load.c", "mmio.c")]
        programs.append(build_arm64("twin.c", inner, "-no-pie"))
        programs.append(build_arm64("twin.c", inner, "-no-pie", "-DSECOND", output="twin2"))
        programs.append(build_arm64("stacks.c", inner, "-DDEPTH=1000", "-static"))
        run(ROOT / "lab/mkguest", inner, self._guest_flavour, inner / "serve", *programs, timeout=900,
            env={**os.environ, "MODULES": "", "TREE": ""})
        super()._start()
        self.put(inner.parent)
        shutil.rmtree(inner.parent)
