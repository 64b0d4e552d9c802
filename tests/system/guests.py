"""What the tests of guest profiles share."""

import bisect
import contextlib
import ctypes
import json
import os
import resource
import signal
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest
from lab import NEWEST, Guest
from support import PROGRAMS, ROOT, build_program, count, descendants, eventually, folded, report, run, share, start_recording, virtprof

STANDING_STILL = "[idle]", "[iowait]", "[steal]", "[throttled]", "[host-blocked]"


def record(machine, profile, seconds=2, options="", **expected):
    """At a rate that the default pause budget would not allow, so that tests can be short."""
    spec = f"qemu:{machine.socket},name=lab{options}"
    return virtprof("record", "--guest", spec, "--guest-freq", 499, "--max-pause", 50, "--duration", seconds, "-o", profile, **expected)


@contextlib.contextmanager
def stopping(recorder):
    """Ends a recorder as the `with` ends, and checks that it ended well."""
    try:
        yield recorder
    finally:
        recorder.terminate()
        assert recorder.wait(120) == 0


def recording(machine, profile, options="", **settings):
    """As `record`, for as long as the `with` lasts."""
    spec = f"qemu:{machine.socket},name=lab{options}"
    return stopping(start_recording(profile, "--guest", spec, "--guest-freq", 499, "--max-pause", 50, **settings))


@contextlib.contextmanager
def stalled_disk(recorder):
    fetcher = next(pid for pid in descendants(recorder.pid) if Path(f"/proc/{pid}/comm").read_text() == "virtprof-fetch\n")
    os.kill(fetcher, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(fetcher, signal.SIGCONT)


@contextlib.contextmanager
def busy_host():
    """Twice as many busy threads as CPUs, each in a session of its own, as other guests would be."""
    loop = ["sh", "-c", f"while kill -0 {os.getpid()}; do :; done"]
    spinners = [subprocess.Popen(loop, start_new_session=True) for _ in range(2 * len(os.sched_getaffinity(0)))]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def without_priorities():
    """As a `preexec_fn`: the program may not raise its priority, as an ordinary user may not."""
    drop_from_bounding_set, cap_sys_nice = 24, 23
    ctypes.CDLL(None).prctl(drop_from_bounding_set, cap_sys_nice, 0, 0, 0)
    for limit in resource.RLIMIT_RTPRIO, resource.RLIMIT_NICE:
        resource.setrlimit(limit, (0, 0))


@contextlib.contextmanager
def proxy(path, target):
    """Stands between one client and QEMU, and yields the commands that pass."""
    commands = []
    with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX) as qemu:
        listener.bind(str(path))
        listener.listen()

        def answer(client):
            with contextlib.suppress(OSError):
                while data := qemu.recv(65536):
                    client.sendall(data)

        def serve():
            with listener.accept()[0] as client:
                qemu.connect(str(target))
                threading.Thread(target=answer, args=[client], daemon=True).start()
                for line in client.makefile("rb"):
                    command = json.loads(line)
                    commands.append(command.get("arguments", {}).get("command-line", command["execute"]).split()[0])
                    qemu.sendall(line)

        threading.Thread(target=serve, daemon=True).start()
        yield commands
        qemu.shutdown(socket.SHUT_RDWR)


def busy_stacks(profile, *filters):
    """As `folded`, from the thread's name on, without the vCPUs that stand still."""
    return [(frames[1:], count) for frames, count in folded(profile, *filters) if frames[1] not in STANDING_STILL]


def in_order(*names):
    """Tells whether a stack has frames that start with these names, from the root."""

    def wanted(frames):
        rest = iter(frames)
        return all(any(frame.startswith(name) for frame in rest) for name in names)

    return wanted


def only(stacks, wanted):
    return [(frames, count) for frames, count in stacks if wanted(frames)]


def assert_share(stacks, wanted, least, samples=200):
    """At least that percentage of the stacks are wanted, among at least that many samples."""
    assert count(stacks) >= samples
    assert share(stacks, wanted) >= least, sorted(stacks, key=lambda stack: -stack[1])[:5]


def await_samples(profile, least, *filters):
    """Waits until a growing profile has that many busy samples."""
    def check():
        assert count(busy_stacks(profile, *filters)) >= least

    eventually(check)


def await_share(profile, wanted, least, *filters, among=lambda frames: True, samples=200):
    """Waits until that holds of the busy samples in a growing profile."""
    eventually(lambda: assert_share(only(busy_stacks(profile, *filters), among), wanted, least, samples))


def without_start_and_exit(stacks):
    """On a busy machine, an emulated guest can spend a fifth of a short run in them. Broken stacks stay."""
    def kept(frames):
        return "main" in frames or "[truncated]" in frames

    assert share(stacks, kept) > 50
    return only(stacks, kept)


def assert_split(stacks, root="main"):
    """The stacks are those of tests/programs/split.c. Call it through `eventually`."""
    own = only(stacks, lambda frames: not frames[-1].endswith("_[k]") or root != "main")
    assert count(own) >= 400
    for name, percent in (("sixty", 60), ("thirty", 30), ("ten", 10)):
        assert abs(share(own, lambda frames: frames[-1].removesuffix("_[k]") == name) - percent) <= 5, name
    assert share(stacks, in_order(root, "call_")) >= 95
    assert share(stacks, lambda frames: "[truncated]" in frames) <= 5


# The scenes of tests/programs/stacks.c that a copy of a fixed size gets wrong, with their frames.
HARD_STACKS = {"deep": ["main", "deep", *["descend"] * 1000], "deep thread": ["start_thread", "deep", *["descend"] * 1000],
               "large frame": ["main", "one_large_frame"], "signal stack": ["main", "on_another_stack", "on_signal"]}


def build_hard_stacks(folder, *flags, output="stacks"):
    return build_program("stacks.c", folder, "-DDEPTH=1000", "-static", *flags, output=output)


def hard_stack_commands(program="stacks"):
    return [f'{program} "{scene}" 600' for scene in HARD_STACKS]


def assert_hard_stacks(stacks):
    """All the scenes ran at once. Call it through `eventually`. A sample with only its leaf is left out: QEMU's vCPU
    is not held until its registers have been found, which can take long in a 32-bit program."""
    own = only(stacks, lambda frames: frames[-1] == "burn" and frames[-2] != "[truncated]")
    assert count(own) >= 100
    for scene, frames in HARD_STACKS.items():
        assert share(own, in_order(*frames, "burn")) > 0, scene
    assert share(own, lambda frames: "[truncated]" in frames) <= 2


class WorkingGuest(Guest):
    """A guest with a spare disk, through which its files come out faster than through its console."""

    def __init__(self, *args, modules=(), qemu_args=(), agent=False, **options):
        self._spare = tempfile.NamedTemporaryFile()
        self._spare.truncate(32 << 20)
        drive = ["-drive", f"file={self._spare.name},format=raw,if=virtio"]
        super().__init__(*args, modules=["virtio_pci", "virtio_blk", *modules], qemu_args=[*qemu_args, *drive], **options)
        self.agent_socket = self.folder / "agent"
        if agent:
            self._args += ["-device", "virtio-serial", "-chardev", f"socket,id=agent,path={self.agent_socket},server=on,wait=off"]
            self._args += ["-device", "virtserialport,chardev=agent,name=org.virtprof.agent"]

    def __exit__(self, *_):
        super().__exit__()
        self._spare.close()

    def wait_for_boot(self):
        super().wait_for_boot()
        self.shell("for module in $(grep virtio /mod/order); do insmod $module; done 2>/dev/null", status=None)

    def read_bytes(self, path):
        size = self.shell(f"cat {path} | tee $(ls /dev/vd* | tail -n 1) | wc -c; sync")
        return os.pread(self._spare.fileno(), int(size), 0)

    def read(self, path):
        return self.read_bytes(path).decode()

    def load_own_module(self, name, folder):
        """Builds tests/programs/kernel/NAME.c in that folder, and loads it."""
        if NEWEST:
            pytest.skip("a module for a newer kernel needs that suite's compiler")
        module = folder / f"{name}.ko"
        run(ROOT / "lab/mkmodule", module, PROGRAMS / f"kernel/{name}.c", timeout=900)
        size = os.pwrite(self._spare.fileno(), module.read_bytes(), 0)
        self.shell(f"head -c {size} $(ls /dev/vd* | tail -n 1) >/tmp/{name}.ko && insmod /tmp/{name}.ko")

    def record_inside(self, profile, arguments, status=0):
        """Runs the guest's own virtprof, brings the profile out, and returns what it said."""
        said = self.shell(f"virtprof record -o /tmp/profile {arguments}", status=status)
        profile.write_bytes(self.read_bytes("/tmp/profile"))
        return said

    def record_inside_until(self, profile, arguments, check):
        """The same, until the assertions of `check` hold of what the profile has so far."""
        pid = int(self.shell(f"rm -f /tmp/profile; virtprof record -o /tmp/profile {arguments} 2>/tmp/said & echo $!"))

        def look():
            self.shell(f"sleep 1; kill -0 {pid} || {{ cat /tmp/said; false; }}")
            profile.write_bytes(self.read_bytes("/tmp/profile"))
            check()

        try:
            self.until(f"[ -s /tmp/profile ] || ! kill -0 {pid}")
            eventually(look)
        finally:
            self.shell(f"kill {pid}; wait {pid}", status=None)
        profile.write_bytes(self.read_bytes("/tmp/profile"))

    def record_agent(self, profile, check):
        """Records through the agent until the assertions of `check` hold."""
        with stopping(start_recording(profile, "--guest", f"agent:unix:{self.agent_socket},name=lab", "-F", 299)):
            eventually(check)

    @contextlib.contextmanager
    def running(self, *commands):
        """Runs each command in a process group of its own, for as long as the `with` lasts."""
        groups = [self.shell(f"setsid sh -c '{command}' & echo $!").split()[0] for command in commands]
        for pid in groups:  # its shell has become the program, or has started it
            self.until(f"kill -0 -{pid} 2>/dev/null && {{ ! grep -qxE 'sh|setsid' /proc/{pid}/comm || grep -qsx 'PPid:.{pid}' /proc/[0-9]*/status; }}")
        try:
            yield groups
        finally:
            self.shell("; ".join(f"kill -9 -{group}" for group in groups) + "; wait", status=None)


def assert_kernel_names(profile, kallsyms, but=()):
    """At least 99% of the busy kernel's samples are named, and every frame's name is one that `kallsyms`,
    the text of /proc/kallsyms, gives to its address. Names that start with one in `but` are of code at other addresses."""
    names = {}
    for line in kallsyms.splitlines():
        address, _, name = line.split()[:3]
        names.setdefault(int(address, 16), set()).add(name)
    starts = sorted(names)
    rows = [row for row in report(profile, "--sort", "mode,address,symbol")["rows"] if row["mode"] == "kernel"]
    named = [row for row in rows if not row["symbol"].startswith("[")]
    assert sum(row["self"] for row in rows) >= 100
    assert sum(row["self"] for row in named) >= 0.99 * sum(row["self"] for row in rows)
    for row in named:
        if row["symbol"].startswith("bpf_prog_") and row["symbol"].endswith("_name_of"):
            continue  # the recorder's own, which went with it
        assert row["symbol"].startswith(but) or row["symbol"] in names[starts[bisect.bisect(starts, int(row["address"], 16)) - 1]], row


def debug_kernel(flavour, folder):
    """The flavour's vmlinux with DWARF: a large download."""
    run(ROOT / "lab" / "mkguest", folder, flavour, env={**os.environ, "DEBUG": "1"}, timeout=3600)
    return folder / "vmlinux"


def vmlinuz_of(flavour, folder):
    run(ROOT / "lab" / "mkguest", folder, flavour, timeout=900)
    return folder / "vmlinuz"
