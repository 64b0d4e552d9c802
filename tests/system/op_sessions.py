"""Writes sessions as OProfile did, from the description of its files."""

import struct

# From (version, bits) to the header's size, and the places of mtime, cg_to_is_kernel and anon_start.
LAYOUTS = {(0x11, 64): (88, 40, 48, 64), (0x12, 64): (88, 40, 48, 64), (0x13, 64): (72, 40, 48, 56),
           (0x11, 32): (76, 36, 40, 56), (0x12, 32): (80, 36, 44, 60), (0x13, 32): (64, 36, 44, 48)}


def sample_file(counts, layout=(0x13, 64), mtime=0, kernel=False, anon_start=0):
    """`counts` are pairs of a key and a count."""
    size, mtime_at, _, anon_at = LAYOUTS[layout]
    header = bytearray(size)
    struct.pack_into("<4sIIIIII", header, 0, b"DAE\n", layout[0], 4, 0x3C, 0, 100000, kernel)
    struct.pack_into("<I", header, mtime_at, mtime)
    struct.pack_into("<Q", header, anon_at, anon_start)
    nodes = bytes(16) + b"".join(struct.pack("<QII", key, count, 0) for key, count in counts)
    return bytes(header) + struct.pack("<II24x", 128, len(counts) + 1) + nodes.ljust(128 * 20, b"\0")


def put(session, app, image, content, name="CPU_CLK_UNHALTED.100000.0.all.all.all", callee=None):
    folder = session / "samples/current" / f"{app}/{{dep}}/{image}{f'/{{cg}}/{callee}' if callee else ''}"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content)
