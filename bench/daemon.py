"""What the daemon costs at its default rate, with a server to push to, beside perf record at the same rate.
Both record one python3 for each CPU, which is as many samples as the whole machine could give. Meanwhile a second
daemon records them at 128 times the rate, as on a large host, and a third records an idle guest."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from backends import Server
from daemons import Daemon, footprint, windows
from lab import Guest
from measure import print_table
from support import PROGRAMS, cpu_seconds, info

SECONDS = 60  # one window
START = 10  # is paid once
ROWS = ["", "% of one core", "memory, MB", "samples in a window", "CPU, us a sample", "disk, bytes a sample",
        "pushed, bytes a sample"]


def cpu_of(daemon: Daemon) -> float:
    return float(sum(cpu_seconds(pid) for pid in daemon.family()))


def column(daemon: Daemon, cpu: float) -> list[str]:
    first = windows(daemon.folder)[0]
    samples = info(first)["samples"]
    return [f"{100 * cpu / SECONDS:.3f}", f"{footprint(daemon.family())[0]:.0f}", str(samples), f"{cpu / samples * 1e6:.1f}",
            f"{first.stat().st_size / samples:.1f}", f"{daemon.metric('push_bytes_total') / samples:.1f}"]


def main() -> None:
    with ExitStack() as stack:
        folder, guest = Path(stack.enter_context(tempfile.TemporaryDirectory())), stack.enter_context(Guest())
        workers = [subprocess.Popen([sys.executable, PROGRAMS / "busy.py", "200"]) for _ in os.sched_getaffinity(0)]
        for worker in workers:
            stack.callback(worker.kill)
        pids = ",".join(str(worker.pid) for worker in workers)
        perf = subprocess.Popen(["perf", "record", "-q", "-N", "-F", "19", "--call-graph", "dwarf", "-p", pids, "-o", folder / "perf"])
        stack.callback(perf.wait)
        stack.callback(perf.send_signal, signal.SIGINT)
        targets = {"19 Hz": ["-p", pids], "2432 Hz": ["-p", pids, "-F", "2432"], "a guest": ["--guest", f"qemu:{guest.socket}"]}
        daemons = [stack.enter_context(Daemon(folder / name, *target, stack.enter_context(Server()).option))
                   for name, target in targets.items()]
        time.sleep(START)
        before, their_cpu = [cpu_of(daemon) for daemon in daemons], cpu_seconds(perf.pid)
        time.sleep(SECONDS)
        spent, their_cpu = [cpu_of(daemon) - cpu for daemon, cpu in zip(daemons, before)], cpu_seconds(perf.pid) - their_cpu
        ours = [[name, *column(daemon, cpu)] for name, daemon, cpu in zip(targets, daemons, spent)]
        their_bytes = (folder / "perf").stat().st_size * SECONDS / (SECONDS + START) / int(ours[0][3])
        theirs = ["perf, 19 Hz", f"{100 * their_cpu / SECONDS:.3f}", f"{footprint([perf.pid])[0]:.0f}", "", "", f"{their_bytes:.0f}", ""]
    print_table(*zip(ROWS, *ours, theirs))


if __name__ == "__main__":
    main()
