"""Sizes beyond this machine: the events of 256 CPUs, replayed, and a report on ten million samples."""

import os
import sys
import tempfile
from pathlib import Path

from measure import Cost, cost_of, print_table
from support import BUILD, PROGRAMS, VIRTPROF, info, virtprof

CPUS, RATE, RUNS = 256, 999, 5
TOOLS = BUILD / "tests/tools"
WORK: dict[str, list[object]] = {
    "python3": [sys.executable, PROGRAMS / "busy.py", 1],
    "g++": ["g++", "-O1", "-DQUICK", "-c", PROGRAMS / "templates.cc", "-o", os.devnull],
}


def quickest(*command: object) -> Cost:
    return min((cost_of(*command) for _ in range(RUNS)), key=lambda cost: cost.seconds)


def replay_row(name: str, folder: Path) -> list[str]:
    """How many CPUs at 999 Hz the recorder would keep up with."""
    event_log, wide, profile = folder / "event_log", folder / "wide", folder / "profile"
    virtprof("record", "-F", RATE, "-o", profile, "--save-events", event_log, *WORK[name])
    cost_of(TOOLS / "widen_events", CPUS, event_log, output=str(wide))
    replay = VIRTPROF, "record", "--replay", wide, "-o", profile
    costs = [quickest(*replay, "--threads", 1), quickest(*replay)]
    samples = info(profile)["samples"]
    return [name, f"{samples:,}", *(f"{samples / cost.seconds / RATE:.0f}" for cost in costs),
            f"{costs[0].seconds / costs[1].seconds:.2f}"]


def report_rows(folder: Path) -> list[list[str]]:
    costs = {}
    for samples in 1_000_000, 10_000_000:
        cost_of(TOOLS / "big_profile", samples, output=str(folder / "big"))
        costs[samples] = quickest(VIRTPROF, "report", "-i", folder / "big")
    return [[f"{samples:,}", f"{cost.seconds:.3f}", f"{cost.peak_bytes / 1e6:.0f}", f"{cost.seconds / costs[1_000_000].seconds:.1f}"]
            for samples, cost in costs.items()]


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        print_table([f"{CPUS} copies of", "samples", "CPUs served by one thread", "by default", "ratio"],
                    *(replay_row(work, Path(name)) for work in WORK))
        print()
        print_table(["report on samples", "seconds", "MB", "times the first"], *report_rows(Path(name)))


if __name__ == "__main__":
    main()
