"""Writes profiles from docs/format.md alone, sharing no code with virtprof."""

import struct
import zlib
from dataclasses import dataclass

HEADER = b"VIRTPROF" + struct.pack("<I", 1)
(BEGIN, MACHINE, COUNTER, IMAGE, FUNCTION, FRAME, STACKS, TASK, SAMPLE, LOST, NOTE, COST, LATE_NAME, CLOCK,
 PROGRESS, END) = range(1, 17)
REPEATS, WAIT = 17, 21
USER, KERNEL, HYPERVISOR, IDLE, HOST, STEAL, UNSAMPLED, IOWAIT, THROTTLED, HOST_BLOCKED = range(10)
FOR_IO, FOR_LOCK, FOR_WORK = 1, 2, 8
COMPLETE, NOT_RECORDED, NO_UNWIND_INFO, COPY_TOO_SHORT = range(4)
NO_MAPPING, NO_SYMBOL, NOT_IN_GUEST_MEMORY = 1, 2, 8
INTERPRETED, DISPATCH = 8, 16
START = 5000 * 10**9


def uleb(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + uleb(value >> 7)


def sleb(value):
    return bytes([value & 127]) if -64 <= value < 64 else bytes([value & 127 | 128]) + sleb(value >> 7)


def field(value):
    if isinstance(value, str):
        return value.encode(errors="surrogateescape") + b"\0"
    return value if isinstance(value, bytes) else uleb(value)


def chunk(payload, sequence=0, kind=1, encoding=0):
    header = b"\xf5VPC" + struct.pack("<HHIII", kind, encoding, sequence, len(payload), zlib.crc32(payload))
    return header + struct.pack("<I", zlib.crc32(header)) + payload


@dataclass
class Frame:
    symbol: str
    path: str = "/bin/app"
    address: int = 0x1000
    mode: int = USER
    flags: int = 0
    unnamed: int = 0
    build_id: bytes = b""
    offset: int = 4


def kernel(symbol, address=0xFFFFFFFF81000010, **more):
    return Frame(symbol, "[kernel]", address, **{"mode": KERNEL, **more})


def script(symbol, line, path="/srv/shop.py"):
    return Frame(symbol, path, line, flags=INTERPRETED, offset=line)


class Profile:
    def __init__(self, *guests, growth=b""):
        self.records, self.growth, self.microseconds = b"", growth, 0
        self.counts = dict.fromkeys([IMAGE, FUNCTION, FRAME, TASK], 0)
        self.add(BEGIN, START, 1_700_000_000 * 10**9, "virtprof record")
        self.add(MACHINE, 0, "host", "host", "6.1.0", "perf events", 2, 999)
        for number, name in enumerate(guests, 1):
            self.add(MACHINE, number, name, "qemu", "6.12.0", "QEMU's process", 1, 99)
        self.add(COUNTER, 0, "cpu-clock", "cycles", "no PMU", 999, 0)

    def add(self, tag, *fields):
        body = b"".join(map(field, fields)) + self.growth
        self.records += uleb(tag) + uleb(len(body)) + body
        self.counts[tag] = self.counts.get(tag, 0) + 1
        return self.counts[tag]

    def frame(self, frame, machine):
        frame = Frame(frame) if isinstance(frame, str) else frame
        kind = 3 if frame.flags & INTERPRETED else {"[kernel]": 1, "[driver]": 1, "[jit]": 2}.get(frame.path, 0)
        image = frame.path and self.add(IMAGE, zlib.crc32(field(frame.path)), kind, frame.path, len(frame.build_id),
                                        frame.build_id)
        function = self.add(FUNCTION, image or 0, machine, frame.mode, frame.flags, frame.unnamed, frame.address - frame.offset,
                            0, frame.symbol)
        return self.add(FRAME, function, frame.offset)

    def sample(self, stack, count=1, machine=0, process="app", thread=None, pid=10, tid=10, cgroup="/", cpu=0,
               mode=USER, end=COMPLETE, event=0, second=0.5, weight=None, wait=0):
        """The stack is given from its root. The weight is one period of the machine's rate, unless it is given."""
        weight = 10**9 // (99 if machine else 999) if weight is None else weight
        self.add(STACKS, 0, len(stack), *[self.frame(frame, machine) for frame in stack])
        task = self.add(TASK, pid + 1, tid + 1, process, thread or process, cgroup)
        for _ in range(count):
            now = START // 1000 + int(second * 10**6)
            if wait:
                self.add(WAIT, wait, ord("S"), 0)
            self.add(SAMPLE, machine, event, weight, mode, end, task, cpu + 1, sleb(now - self.microseconds), 0)
            self.microseconds = now
        return self

    def save(self, folder, finish=True):
        self.add(END if finish else PROGRESS, START + 3 * 10**9)
        path = folder / "profile.data"
        path.write_bytes(HEADER + chunk(self.records))
        return path


def saved(profile, folder, name, **options):
    return profile.save(folder, **options).rename(folder / name)


def host_and_guest():
    """100 samples of the host and 50 of the guest "web", with something of every kind."""
    profile = Profile("web")
    profile.sample(["main", "parse", Frame("memcpy", "/lib/libc.so.6")], 60, cgroup="/system/app")
    profile.sample(["main", "walk", "walk", "parse"], 30, thread="worker", tid=11, cpu=1, second=2.5,
                   cgroup="/system/app/inner")
    profile.sample(["main", kernel("vfs_read")], 10, process="cat", pid=20, tid=20, mode=KERNEL, cgroup="/systemd")
    profile.sample([kernel("do_idle"), kernel("default_idle")], 20, machine=1, process="[idle]", pid=0, tid=0, mode=IDLE)
    profile.sample([Frame("", "/usr/sbin/nginx", 0x2345, unnamed=NO_SYMBOL)], 5, machine=1, process="nginx",
                   end=NO_UNWIND_INFO)
    profile.sample([kernel("ksoftirqd")], 25, machine=1, process="[vcpu 0]", pid=-1, tid=-1, mode=KERNEL)
    profile.add(LOST, 0, 2, 0, 7, START)
    profile.add(COST, 0, 20 * 10**6, 0, 0)
    profile.add(COST, 1, 0, 15 * 10**6, 20)
    profile.add(COST, 1, 0, 25 * 10**6, 30)
    profile.add(NOTE, 1, "the guest rebooted", "")
    return profile


def standing_still(profile, mode, count, cause=None):
    name = {IDLE: "[idle]", STEAL: "[steal]", IOWAIT: "[iowait]", THROTTLED: "[throttled]", HOST_BLOCKED: "[host-blocked]"}[mode]
    causes = [Frame(f"[{cause}]", "[cause]", mode=mode)] if cause else []
    task = 0 if mode == IDLE else -1
    profile.sample([*causes, Frame(name, name, mode=mode)], count, machine=1, process=name, pid=task, tid=task, mode=mode)


def slow_guest():
    """200 samples of the vCPU of "web", and the waits of its tasks."""
    profile = Profile("web")
    profile.add(COUNTER, 1, "off-cpu", "off-cpu", "", 99, 0)
    profile.sample(["main", "parse"], 20, machine=1, process="db")
    for part in [(IDLE, 10), (IOWAIT, 80), (STEAL, 40, "guest <b>db"), (STEAL, 10, "process make (7)"), (THROTTLED, 30, "cgroup /guests"),
                 (HOST_BLOCKED, 10, "swap")]:
        standing_still(profile, *part)
    blocked, journal = Frame("[blocked]", "[off-cpu]"), Frame("[file /journal on vda]", "[waited on]")
    for stack, count, process, wait in [(["commit", kernel("io_schedule"), journal], 80, "db", FOR_IO), (["audit"], 30, "db", FOR_LOCK),
                                        (["await_work"], 2000, "pool", FOR_WORK)]:
        profile.sample(["main", *stack, blocked], count, machine=1, process=process, cpu=-1, mode=KERNEL, event=1, wait=wait)
    return profile
