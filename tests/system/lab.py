"""Builds and boots guests under QEMU's emulator. With VIRTPROF_LAB=newest, QEMU, libvirt and every 64-bit kernel are the
newest that any suite of Debian has."""

import functools
import json
import os
import re
import select
import shutil
import socket
import subprocess
import tempfile
import time
import tty
from pathlib import Path

import pytest

from stale_breakpoints import STALE, crashed_on_one, spins_on_one
from support import ROOT, need, run

QEMU = "qemu-system-x86_64"
QEMU_ARM64 = "qemu-system-aarch64"
NEWEST = os.environ.get("VIRTPROF_LAB") == "newest"
QUICK_BOOT = "no_timer_check cryptomgr.notests"
LIFETIME = 2400  # seconds after which a forgotten QEMU ends by itself
LONG_SILENCE = 10  # seconds after which a console's machine may be stuck

# The guest's job: runs each line from the console, then prints its status.
SERVER = """#!/bin/sh
stty -echo -onlcr -icanon
dmesg -n 1
echo "@@done 0"
while line=$(head -n 1); do # a child that ends would make the shell's own read lose its input
    eval "$line" </dev/null
    echo "@@done $?"
done
"""


@functools.cache
def newest_suite(package):
    return run(ROOT / "lab/newest", package, timeout=900).stdout.strip()


def newest_files(package):
    """The folder in which lab/mknew has unpacked the suite that has the newest of this package."""
    return Path(run(ROOT / "lab/mknew", newest_suite(package), timeout=900).stdout.strip())


def qemu(program=QEMU):
    need(program)
    return newest_files("qemu-system-x86") / "bin" / program if NEWEST else program


def arm64_root(*packages, suite=""):
    """The folder in which lab/mkroot has unpacked them, for a Guest's `tree`."""
    return Path(run(ROOT / "lab/mkroot", *packages, env={**os.environ, "SUITE": suite}, timeout=1800).stdout.strip())


def flavour_here(flavour="cloud-amd64"):
    return f"cloud-amd64@{newest_suite('linux-image-cloud-amd64')}" if NEWEST and flavour.endswith("cloud-amd64") else flavour


def fetch_or_skip(flavour, folder):
    fetched = run(ROOT / "lab/mkguest", folder, flavour, status=None, timeout=900)
    if "@" in flavour and "cannot download" in fetched.stderr:
        pytest.skip(f"the mirror does not have {flavour} now")


class Machine:
    """A QEMU with the given arguments. `.socket` is a QMP socket that is left free for virtprof."""

    def __init__(self, qemu_args=(), cpus=1, memory=512, cpu="qemu64", emulator=QEMU):
        need(emulator)
        self._emulator = emulator
        # Not under pytest's folders: a socket's path is short.
        self.folder = Path(tempfile.mkdtemp(prefix="vp-lab-"))
        self.socket = self.folder / "qmp"
        self.pid = None
        self.broken = None  # why, once it has died or hung
        self._args = ["-cpu", cpu, "-smp", cpus, "-m", memory, *qemu_args]
        self._process = self._control = self._console = None
        self._has_several_cpus = cpus != 1 and not isinstance(self, UnderBochs)

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._end()
        shutil.rmtree(self.folder)

    def _end(self):
        if self._process:
            self._process.terminate()  # timeout passes this on, and kills a QEMU that hangs
            self._process.wait()
        for connection in (self._control, self._console):
            if connection:
                connection.close()

    def _start(self):
        self._launch()

    def _launch(self):
        listen = "server=on,wait=off"
        command = ["timeout", "-k", 3, LIFETIME, qemu(self._emulator), "-accel", "tcg", "-nic", "none", "-display", "none"]
        command += ["-S", "-pidfile", self.folder / "pid", "-serial", f"unix:{self.folder}/console,{listen}"]
        command += ["-qmp", f"unix:{self.socket},{listen}", "-qmp", f"unix:{self.folder}/control,{listen}"]
        with open(self.folder / "log", "w") as log:
            self._process = subprocess.Popen(
                [str(a) for a in command + self._args], stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self._console = self._connect("console")
        with self._connect("control") as control:
            self._control = control.makefile("rw")
        self._control.readline()
        self.qmp("qmp_capabilities")
        self.pid = int((self.folder / "pid").read_text())
        if "-incoming" not in self._args:
            self.qmp("cont")

    def _connect(self, name):
        while True:
            assert self._process.poll() is None, "QEMU ended: " + (self.folder / "log").read_text()
            connection = socket.socket(socket.AF_UNIX)
            if connection.connect_ex(str(self.folder / name)) == 0:
                connection.settimeout(60)
                return connection
            connection.close()
            time.sleep(0.02)

    def qmp(self, command, /, **arguments):
        self._control.write(json.dumps({"execute": command, "arguments": arguments}) + "\n")
        self._control.flush()
        while "event" in (reply := json.loads(self._control.readline())):
            pass
        assert "return" in reply, f"{command}: {reply}"
        return reply["return"]

    def hmp(self, line):
        return self.qmp("human-monitor-command", **{"command-line": line})

    def give_up(self, why):
        self.broken = f"{why}\nQEMU's status: {self._process.poll()}\n{(self.folder / 'log').read_text()[-2000:]}"
        raise AssertionError(self.broken)

    def expect(self, pattern, timeout=300):
        """Reads the console until its last few lines match. Returns all before the match, and the match."""
        seen = bytearray()
        deadline = time.monotonic() + timeout
        while not (match := re.compile(pattern.encode()).search(seen, max(0, len(seen) - 8192))):
            more = self._listen(deadline)
            seen += more
            if b"int3" in seen and crashed_on_one(seen.decode(errors="replace")):
                self.give_up(STALE)
            if not more:
                self.give_up(f"the console never said {pattern}:\n{seen[-4000:].decode(errors='replace')}")
        return seen[: match.start()].decode(errors="replace"), match

    def _listen(self, deadline):
        """Gives nothing if the console is closed, or is silent until the deadline."""
        while True:
            self._console.settimeout(min(max(0.01, deadline - time.monotonic()), LONG_SILENCE))
            try:
                return self._console.recv(4096)
            except ConnectionError:
                return b""
            except TimeoutError:
                if self._has_several_cpus and spins_on_one(self):
                    self.give_up(STALE)
                if time.monotonic() >= deadline:
                    return b""


class Guest(Machine):
    """A Debian kernel with busybox, booted on entering the `with`. See lab/mkguest for `files`, `modules`,
    `tree` and `disk`. `.kernel` is its vmlinuz. Unless `reboot` is set, a reboot ends QEMU.
    An arm64 guest signs its return addresses. With `kvm` it can run guests of its own. With `counters` it has a PMU that
    interrupts on time, and its clock counts instructions: one is a cycle and a nanosecond."""

    def __init__(self, flavour="cloud-amd64", files=(), modules=(), kernel_args="", cpus=1, memory=512,
                 qemu_args=(), cpu=None, tree=None, disk=False, reboot=False, kvm=False, counters=False):
        need("apt-get", "cpio", "xz")
        self.is_arm64 = "arm64" in flavour
        if self.is_arm64:
            board = ["-M", f"virt,gic-version=3,virtualization={'on' if kvm else 'off'}"]
            super().__init__([*board, *qemu_args], cpus, memory, cpu or "max,pauth-impdef=on,sve=off", QEMU_ARM64)
        else:
            super().__init__(qemu_args, cpus, memory, cpu or "qemu64")
        if counters:
            self._args += ["-icount", "shift=0,sleep=off"]
            kernel_args += " sysctl.kernel.perf_cpu_time_max_percent=0"
        self.kernel = self.folder / "vmlinuz"
        self._build = [ROOT / "lab" / "mkguest", self.folder, flavour_here(flavour), self.folder / "serve", *files]
        self._settings = {"MODULES": " ".join(modules), "TREE": str(tree or ""), "DISK": "1" if disk else ""}
        self._args += ["-kernel", self.kernel, "-initrd", self.folder / "initrd"]
        self._kernel_args = f"quiet {QUICK_BOOT} {kernel_args}"
        self._args += ["-append", f"console={'ttyAMA0' if self.is_arm64 else 'ttyS0'} panic=-1 {self._kernel_args}"]
        if disk:
            self._args[:0] = ["-drive", f"file={self.folder}/disk,format=raw,if=virtio"]  # first: /dev/vda
        if not reboot:
            self._args += ["-no-reboot"]

    def _start(self):
        (self.folder / "serve").write_text(SERVER)
        run(*self._build, env={**os.environ, **self._settings}, timeout=900)
        # With several CPUs, QEMU now and then crashes or hangs a boot. Nothing of ours has run by then, so a second
        # try hides no fault.
        if self._has_several_cpus:
            self._launch()
            try:
                return self.wait_for_boot()
            except AssertionError:
                print("booting again:", self.broken)
            self._end()
            self.broken = None
        self._launch()
        self.wait_for_boot()

    def wait_for_boot(self):
        self.expect(r"@@done 0\n")

    def send(self, command):
        """Runs one line of shell, and does not wait: for `reboot -f` and the like."""
        assert "\n" not in command
        if self.broken:
            pytest.fail(self.broken)  # which, unlike an assertion, is not tried again
        try:
            self._console.sendall(command.encode() + b"\n")
        except ConnectionError:
            self.give_up("the console is closed")

    def shell(self, command, status=0, timeout=300):
        """Runs one line of shell, checks its status unless that is None, and returns its output.
        All lines share one shell, so `job &` and a later `kill $!` work."""
        self.send(command)
        output, match = self.expect(r"@@done (\d+)\n", timeout)
        assert status is None or int(match[1]) == status, f"{command}: exit {int(match[1])}\n{output}"
        return output

    def until(self, condition, timeout=300):
        """Waits until that line of shell succeeds."""
        self.shell(f"until {condition}; do sleep 0.1; done", timeout=timeout)

    def load_modules(self):
        self.shell("(for module in $(cat /mod/order); do insmod $module || exit; done)")


class Terminal:
    """A pseudo-terminal's own end, with the few methods of a socket that a console needs."""

    def __init__(self):
        self._fd, self._other = os.openpty()
        tty.setraw(self._other)
        self.path, self._timeout = os.ttyname(self._other), None
        self._unread = bytearray()

    def fileno(self):
        return self._fd

    def settimeout(self, seconds):
        self._timeout = seconds

    def _read(self, size, timeout):
        return os.read(self._fd, size) if select.select([self._fd], [], [], timeout)[0] else b""

    def recv(self, size):
        unread, self._unread = bytes(self._unread), bytearray()
        if data := unread or self._read(size, self._timeout):
            return data
        raise TimeoutError

    def sendall(self, data):
        """Bochs drops what does not fit its serial port's 16 bytes, so each piece waits for the echo of the last."""
        for start in range(0, len(data), 12):
            os.write(self._fd, data[start:start + 12])
            for sent in data[start:start + 12]:
                while (byte := self._read(1, 300)) != bytes([sent]):
                    if not byte:
                        raise ConnectionError
                    self._unread += byte

    def close(self):
        os.close(self._fd)
        os.close(self._other)


class UnderBochs:
    """Before a Guest among a class's bases, it gives that one Intel CPU with VMX in place of QEMU's. See lab/runvmx."""

    def _launch(self):
        need("xorriso", "g++")
        run(ROOT / "lab/mkbochs", timeout=1800)
        self._console = Terminal()
        with open(self.folder / "log", "w") as log:
            self._process = subprocess.Popen([ROOT / "lab/runvmx", self.folder, self._console.path, self._kernel_args],
                                             stdout=log, stderr=log, env={**os.environ, "LIMIT": str(LIFETIME)})

    def wait_for_boot(self):
        super().wait_for_boot()
        os.write(self._console.fileno(), b"stty echo -echoctl <&1\n")
        self.expect(r"@@done 0\n")
