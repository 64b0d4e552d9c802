"""What the benchmarks share: the cost of a command, and a table."""

import os
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass
class Cost:
    seconds: float
    cpu: float  # with its children's
    peak_bytes: int


def cost_of(*command: object, output: str = os.devnull) -> Cost:
    began = time.monotonic()
    with open(output, "w") as sink:
        process = subprocess.Popen([str(word) for word in command], stdout=sink, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, -2):
        raise SystemExit(f"{command[0]} failed with status {process.returncode}")
    return Cost(time.monotonic() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)


def print_table(*rows: Sequence[str]) -> None:
    widths = [max(len(cell) for cell in column) for column in zip(*rows)]
    for row in rows:
        print("  ".join([row[0].ljust(widths[0]), *(cell.rjust(width) for cell, width in zip(row[1:], widths[1:]))]))
