"""Boots Xen with a dom0 under QEMU's emulator."""

import contextlib
import os
import re
import time

from lab import SERVER, Guest, Machine
from support import ROOT, need, run


class XenHost(Guest):
    """`.shell` runs commands in dom0, whose /share is `.share` here. See lab/mkxen for the arguments."""

    def __init__(self, files=(), domu_files=(), domu_modules=(), device_model=False, modules=()):
        need("apt-get", "cpio", "xz")
        Machine.__init__(self, cpus=2, memory=2048, cpu="max,smap=off,xsave=off,family=21")
        folder = self.folder
        self._asked, self._recorder = 0, None
        self.share, self.symbols, self.headers = folder / "share", folder / "xen-syms", folder / "include"
        self._build = [ROOT / "lab" / "mkxen", folder, folder / "serve", *files]
        self._settings = {"DOMU_FILES": " ".join(map(str, domu_files)), "DOMU_MODULES": " ".join(domu_modules)}
        self._settings |= {"DEVICE_MODEL": "1" if device_model else "", "DOM0_MODULES": " ".join(modules)}
        self._args += ["-M", "q35", "-vga", "none", "-no-reboot", "-kernel", folder / "xen"]
        self._args += ["-append", "console=com1 com1=115200,8n1 dom0_mem=900M,max:900M dom0_max_vcpus=1"]
        self._args += ["-initrd", f"{folder}/vmlinux console=hvc0 panic=-1 quiet cryptomgr.notests,{folder}/initrd"]
        self._args += ["-virtfs", f"local,path={self.share},mount_tag=share,security_model=none"]

    def _start(self):
        (self.folder / "serve").write_text(SERVER)
        run(*self._build, env={**os.environ, **self._settings}, timeout=900)
        Machine._start(self)
        # One emulated CPU spins while it waits for the other, so they must not take turns on one of ours.
        ours = sorted(os.sched_getaffinity(0))
        for index, cpu in enumerate(self.qmp("query-cpus-fast")):
            os.sched_setaffinity(cpu["thread-id"], ours[index % len(ours) :: 2])
        self.expect(r"@@done 0\r?\n", timeout=600)
        self.shell("export TERM=dumb")

    def send(self, command):
        """Through a file: Xen drops all but 128 bytes of console input while dom0 is busy."""
        (self.share / "command").write_text(command + "\n")
        super().send(". /share/command")

    def finish(self, status=0, timeout=300):
        """Waits for the command that `send` began. Xen's console adds carriage returns."""
        output, match = self.expect(r"@@done (\d+)\r?\n", timeout)
        assert status is None or int(match[1]) == status, f"exit {int(match[1])}\n{output}"
        return re.sub(r"\r", "", output)

    def shell(self, command, status=0, timeout=300):
        self.send(command)
        return self.finish(status, timeout)

    def record(self, arguments, status=0):
        """Runs virtprof record in dom0. Returns the profile, and what was said."""
        said = self.shell(f"virtprof record -o /share/profile {arguments}", status)
        return self.share / "profile", said

    @contextlib.contextmanager
    def recording(self, arguments):
        """The same for as long as the `with` lasts. Gives the profile and the recorder's pid."""
        pid = self.shell(f"rm -f /share/profile /tmp/said; virtprof record -o /share/profile {arguments} 2>/tmp/said & echo $!")
        pid = self._recorder = int(pid)
        try:
            self.shell(f"until grep -qs \"Xen's own time\" /tmp/said; do kill -0 {pid} || break; sleep 0.2; done")
            self.shell(f"kill -0 {pid} || {{ cat /tmp/said; dmesg | tail -n 5; false; }}")
            yield self.share / "profile", pid
        finally:
            self.stop_recording()

    def stop_recording(self):
        """Call it before a workload ends: a slow dom0 may have its samples yet to name."""
        if self._recorder:
            self.shell(f"kill {self._recorder}; wait {self._recorder}", status=None)
        self._recorder = None

    @contextlib.contextmanager
    def running(self, domain, *commands):
        """Runs programs in a domain, or in dom0 if that is None, for as long as the `with` lasts."""
        start = "".join(f"{command} & " for command in commands)
        stop = "killall " + " ".join(command.split()[0] for command in commands)
        started = " && ".join(f"pidof {command.split()[0]} >/dev/null" for command in commands)
        self.ask(domain, f"{start}until {started}; do sleep 0.1; done")
        try:
            yield
        finally:
            self.ask(domain, stop + "; true")

    def ask(self, domain, command):
        """Runs a line of shell without single quotes in a domain, and returns its output."""
        if domain is None:
            return self.shell(command)
        log = f"/var/log/xen/guest-{domain}.log"
        self._asked += 1
        begin, end = f"begin-{self._asked}.", f"end-{self._asked}."
        self.shell(f"tell {domain} 'echo {begin}; {command}; echo {end}'; until grep -q {end} {log}; do sleep 0.1; done")
        return self.shell(f"sed -n '/{begin}/,/{end}/p' {log}").partition(begin)[2].partition(end)[0].strip()

    def states(self):
        """Each domain's state as xl shows it, by name."""
        return {line.split()[0]: line.split()[4] for line in self.shell("xl list").splitlines()[1:]}

    def interrupt(self, count, interval=0.01):
        """Stands in for the overflow of every counter, on CPU 0 alone."""
        for _ in range(count):
            self.qmp("inject-nmi")
            time.sleep(interval)
