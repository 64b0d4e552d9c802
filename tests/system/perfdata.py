"""Writes perf.data files that no perf here can make: other layouts, guests, and those of the future."""

import struct

IP, TID, TIME, ADDR, READ, CALLCHAIN, ID, CPU, PERIOD, STREAM_ID, RAW, BRANCH_STACK = (1 << bit for bit in range(12))
IDENTIFIER = 1 << 16
KERNEL, USER, GUEST_KERNEL, GUEST_USER = 1, 2, 4, 5
MMAP, LOST, COMM, SAMPLE, LOST_SAMPLES, ATTR, BUILD_ID, ROUND = 1, 2, 3, 9, 13, 64, 67, 68
FORK, FEATURE, COMPRESSED = 7, 80, 81
TEXT = 0xFFFFFFFF81000000


def words(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def text(string):
    return string.encode() + bytes(8 - len(string) % 8)


def zstd_frame(*parts):
    """Each part is some bytes and how often they repeat; a run of one byte is packed, and the rest is stored."""
    block, blocks = 128 << 10, []
    for content, times in parts:
        if len(content) == 1:
            blocks += [(min(block, times - at) << 3 | 2, content) for at in range(0, times, block)]
        else:
            blocks += [(len(content) << 3, content)] * times
    return b"\x28\xb5\x2f\xfd\0\x38" + b"".join(head.to_bytes(3, "little") + body for head, body in blocks) + b"\1\0\0"


class PerfData:
    """One cpu-clock event, whose id is 7."""

    def __init__(self, fields=IP | TID | TIME | CPU | PERIOD, attr_size=128):
        self.fields, self.records = fields, b""
        flags = 1 << 10 | 1 << 18  # freq, sample_id_all
        read_format = 0b11111  # a group, with times, ids and losses
        attr = struct.pack("<II5Q", 1, attr_size, 0, 1000, fields, read_format, flags)
        self.attr = attr.ljust(min(attr_size, 128), b"\0").ljust(attr_size, b"\xff")

    def _present(self, *parts):
        return b"".join(value for field, value in parts if self.fields & field)

    def add(self, kind, body, misc=0):
        self.records += struct.pack("<IHH", kind, misc, 8 + len(body)) + body
        return self

    def sideband(self, kind, body, time=0, misc=0):
        trailer = self._present((TID, bytes(8)), (TIME, words(time)), (ID, words(7)), (STREAM_ID, words(7)),
                                (CPU, words(0)), (IDENTIFIER, words(7)))
        return self.add(kind, body + trailer, misc)

    def name(self, pid, name, time=0, tid=None):
        return self.sideband(COMM, struct.pack("<II", pid, tid or pid) + text(name), time)

    def map(self, pid, start, length, path, offset=0, time=0):
        body = struct.pack("<ii", pid, pid) + words(start, length, offset) + text(path)
        return self.sideband(MMAP, body, time, KERNEL if pid == -1 else USER)

    def build_id(self, path, build_id):
        return self.add(BUILD_ID, struct.pack("<i24s", -1, build_id) + text(path) + bytes(4), USER)

    def hostname(self, name):
        return self.add(FEATURE, words(3) + struct.pack("<I", len(text(name))) + text(name))

    def sample(self, address, pid=10, time=1000, mode=USER, chain=(), tid=None):
        return self.add(SAMPLE, self._present(
            (IDENTIFIER, words(7)), (IP, words(address)), (TID, struct.pack("<II", pid, tid or pid)),
            (TIME, words(time)), (ADDR, words(0xDEAD)), (ID, words(7)), (STREAM_ID, words(7)), (CPU, words(3)),
            (PERIOD, words(555)), (READ, words(2, *range(8))), (CALLCHAIN, words(len(chain), *chain)),
            (RAW, struct.pack("<I", 12) + bytes(12)), (BRANCH_STACK, words(1, 1, 2, 3))), mode)

    def compressed(self, stream):
        for at in range(0, len(stream), 60000):
            self.add(COMPRESSED, stream[at : at + 60000])
        return self

    def as_pipe(self):
        attr = struct.pack("<IHH", ATTR, 0, 16 + len(self.attr)) + self.attr + words(7)
        return b"PERFILE2" + words(16) + attr + self.records

    def as_file(self):
        entry = self.attr + words(104, 8)
        header = words(104, len(entry), 112, len(entry), 112 + len(entry), len(self.records), 0, 0) + bytes(32)
        return b"PERFILE2" + header + words(7) + entry + self.records
