"""Boots Xen with a dom0 under QEMU's emulator."""

import os
import re

from lab import SERVER, Guest, Machine
from support import ROOT, need, run


class XenHost(Guest):
    """`.shell` runs commands in dom0, whose /share is `.share` here. See lab/mkxen for the arguments."""

    def __init__(self, files=(), domu_files=(), domu_modules=()):
        need("apt-get", "cpio", "xz")
        Machine.__init__(self, cpus=2, memory=2048, cpu="max,smap=off,xsave=off,family=21")
        folder = self.folder
        self.share, self.symbols, self.headers = folder / "share", folder / "xen-syms", folder / "include"
        self._build = [ROOT / "lab" / "mkxen", folder, folder / "serve", *files]
        self._settings = {"DOMU_FILES": " ".join(map(str, domu_files)), "DOMU_MODULES": " ".join(domu_modules)}
        self._args += ["-M", "q35", "-vga", "none", "-no-reboot", "-kernel", folder / "xen"]
        self._args += ["-append", "console=com1 com1=115200,8n1 dom0_mem=900M,max:900M dom0_max_vcpus=1"]
        self._args += ["-initrd", f"{folder}/vmlinux console=hvc0 panic=-1 quiet,{folder}/initrd"]
        self._args += ["-virtfs", f"local,path={self.share},mount_tag=share,security_model=none"]

    def _start(self):
        (self.folder / "serve").write_text(SERVER)
        run(*self._build, env={**os.environ, **self._settings}, timeout=900)
        Machine._start(self)
        self.expect(r"@@done 0\r?\n", timeout=300)

    def finish(self, status=0, timeout=180):
        """Waits for the command that `send` began. Xen's console adds carriage returns."""
        output, match = self.expect(r"@@done (\d+)\r?\n", timeout)
        assert status is None or int(match[1]) == status, f"exit {int(match[1])}\n{output}"
        return re.sub(r"\r", "", output)

    def shell(self, command, status=0, timeout=180):
        self.send(command)
        return self.finish(status, timeout)
