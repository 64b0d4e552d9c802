"""What a recording costs, against perf, on python3, a parallel C++ build and a program with 1,000 threads."""

import contextlib
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import workloads
from measure import cost_of, print_table
from support import VIRTPROF, build_program, info

SECONDS, RUNS = 10, 3
ROUND_SECONDS, ROUNDS = 1, 15
FLOOD_SECONDS = 20
RATE = ["-e", "cpu-clock", "-F", "999"]
OURS: list[object] = [VIRTPROF, "record", *RATE, "-o", "ours"]
DWARF: list[object] = ["perf", "record", *RATE, "--call-graph", "dwarf", "-o", "theirs"]
# These leave out what perf does after the workload, which is no part of its slowdown.
QUICK_END = ["--no-buildid", "--no-bpf-event"]
SLOWING: dict[str, list[object]] = {
    "virtprof": OURS,
    "virtprof --no-bpf": [*OURS, "--no-bpf"],
    "perf, DWARF": [*DWARF, *QUICK_END],
    "perf, frame pointers": ["perf", "record", *RATE, "-g", "-o", "theirs", *QUICK_END],
}


@dataclass
class Run:
    seconds: float  # the workload's
    cpu: float  # the recorder's own
    wait: float


def timed(work: list[object]) -> list[object]:
    return [sys.executable, "-S", workloads.__file__, "times", *work]


def run_under(recorder: list[object], work: list[object]) -> Run:
    for old in "ours", "theirs":
        if recorder and old in recorder:
            Path(old).unlink(missing_ok=True)
    cost = cost_of(*recorder, *timed(work))
    over = time.monotonic()
    began, ended, cpu = map(float, Path("times").read_text().split())
    return Run(ended - began, cost.cpu - cpu, over - ended)


def lasting(workload: workloads.Workload, seconds: float) -> list[object]:
    run_under([], workload(1))  # for the page cache
    units = 1
    while (took := run_under([], workload(units)).seconds) < 0.5:
        units *= 2
    return workload(max(1, round(units * seconds / took)))


def cost_rows(name: str, work: list[object]) -> list[list[str]]:
    """Each is the median of its runs, in which the two tools take turns."""
    figures: list[list[float]] = []
    for _ in range(RUNS):
        ours, theirs = run_under(OURS, work), run_under(DWARF, work)
        figures.append([ours.cpu + cost_of(VIRTPROF, "script", "-i", "ours").cpu,
                        theirs.cpu + cost_of("perf", "script", "--no-inline", "-i", "theirs").cpu,
                        os.path.getsize("ours") / 1e6, os.path.getsize("theirs") / 1e6, ours.wait, theirs.wait])
    middle = [statistics.median(column) for column in zip(*figures)]
    labels = [f"CPU for {info('ours')['samples']:,} named stacks, s", "file, MB", "wait after the end, s"]
    return [[f"{name}: {label}", f"{own:.3f}", f"{peer:.3f}", f"{peer / own:.1f}"]
            for label, own, peer in zip(labels, middle[::2], middle[1::2])]


def spread_row(name: str, rounds: list[list[float]]) -> list[str]:
    """The median of the rounds, and half the distance between their quartiles."""
    quartiles = [statistics.quantiles(column, n=4) for column in zip(*rounds)]
    return [name, *(f"{middle:.1f}% +-{(high - low) / 2:.1f}" for low, middle, high in quartiles)]


def slowdown_row(name: str, work: list[object]) -> list[str]:
    """Each round runs the work alone and under each recorder, in a new order."""
    chooser, slowdowns = random.Random(1), []
    for _ in range(ROUNDS):
        order = chooser.sample(["", *SLOWING], len(SLOWING) + 1)
        seconds = {recorder: run_under(SLOWING.get(recorder, []), work).seconds for recorder in order}
        slowdowns.append([100 * (seconds[recorder] / seconds[""] - 1) for recorder in SLOWING])
    return spread_row(name, slowdowns)


def interruption_row(folder: str) -> list[str]:
    """The time in which a loop on each CPU sees the clock run without it. A neighbour's use of the core and its caches,
    which makes slowdowns noisy, does not show in it; nor does the profiler's."""
    cpus, pace = len(os.sched_getaffinity(0)), build_program("pace.c", folder)

    def taken(recorder: list[object]) -> float:
        cost_of(*recorder, "sh", "-c", f"for i in $(seq {cpus}); do {pace} 12 & done >shares; wait")
        return 100 * statistics.mean(map(float, Path("shares").read_text().split()[1::2]))

    rounds = [[taken([]), *map(taken, SLOWING.values())] for _ in range(ROUNDS)]
    return spread_row("interruptions of a loop", [[share - alone for share in shares] for alone, *shares in rounds])


def memory_of(pid: int) -> int:
    """The recorder's resident bytes, and those of its parser's that are not the same program's pages."""
    own, *children = [pid, *map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())]
    total = 0
    for process in own, *children:
        with contextlib.suppress(OSError):
            status = Path(f"/proc/{process}/status").read_text()
            found = re.search(r"VmRSS:\s+(\d+)" if process == own else r"(?s)Name:\svirtprof-parser.*RssAnon:\s+(\d+)", status)
            total += 1024 * int(found[1]) if found else 0
    return total


def flood_row(name: str, work: list[object]) -> list[str]:
    command = [VIRTPROF, "record", "-e", "cpu-clock", "-F", 10000, "-o", "ours", *work]
    resident = []
    with subprocess.Popen([str(word) for word in command], stderr=subprocess.DEVNULL) as recorder:
        while recorder.poll() is None:
            resident.append(memory_of(recorder.pid))
            time.sleep(0.1)
    facts = info("ours")
    lost = ", ".join(f"{count} {cause}" for cause, count in facts["lost"].items() if cause != "total" and count)
    peaks = (max(resident[: len(resident) * quarters // 4]) / 1e6 for quarters in (1, 2, 3, 4))
    return [name, f"{facts['samples']:,}", lost or "0", " ".join(f"{peak:.0f}" for peak in peaks)]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HOME"] = folder  # for perf's cache of binaries
        os.chdir(folder)
        each = workloads.workloads(Path(folder)).items()
        print_table(["10 s at 999 Hz", "virtprof", "perf, DWARF", "ratio"],
                    *(row for name, workload in each for row in cost_rows(name, lasting(workload, SECONDS))))
        print("virtprof's method:", info("ours")["machines"][0]["method"], end="\n\n", flush=True)
        print_table(["slowdown", *SLOWING], *(slowdown_row(name, lasting(workload, ROUND_SECONDS)) for name, workload in each),
                    interruption_row(folder))
        print(flush=True)
        print_table(["10 kHz", "samples", "lost", "most memory by each quarter, MB"],
                    *(flood_row(name, lasting(workload, FLOOD_SECONDS)) for name, workload in each))


if __name__ == "__main__":
    main()
