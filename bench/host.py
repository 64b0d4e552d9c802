"""From start to named stacks: virtprof against perf's DWARF mode plus perf script, on python3 at 999 Hz."""

import subprocess
import sys
import tempfile
from pathlib import Path

from measure import cost_of, print_table
from support import PROGRAMS, VIRTPROF, info

SECONDS = 10


def record(*recorder: object) -> float:
    """The recorder's own CPU time: it attaches, so the workload is not its child."""
    with subprocess.Popen([sys.executable, PROGRAMS / "busy.py", str(SECONDS)]) as workload:
        return cost_of(*recorder, "-F", 999, "-e", "cpu-clock", "-p", workload.pid).cpu


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        ours, theirs, text = (Path(name) / file for file in ("virtprof.data", "perf.data", "text"))
        our_cpu = record(VIRTPROF, "record", "-o", ours) + cost_of(VIRTPROF, "script", "-i", ours).cpu
        our_samples = info(ours)["samples"]
        their_cpu = record("perf", "record", "-o", theirs, "--call-graph", "dwarf")
        their_cpu += cost_of("perf", "script", "--no-inline", "-i", theirs, output=str(text)).cpu
        their_samples = text.read_text().count("cpu-clock")
        cpu = our_cpu / our_samples * 1e6, their_cpu / their_samples * 1e6
        size = ours.stat().st_size / our_samples, theirs.stat().st_size / their_samples
    print_table(
        ["", "virtprof", "perf", "ratio"],
        ["samples", str(our_samples), str(their_samples), ""],
        ["CPU to record and script, us a sample", f"{cpu[0]:.1f}", f"{cpu[1]:.1f}", f"{cpu[1] / cpu[0]:.1f}"],
        ["file, bytes a sample", f"{size[0]:.1f}", f"{size[1]:.0f}", f"{size[1] / size[0]:.0f}"],
    )


if __name__ == "__main__":
    main()
