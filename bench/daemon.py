"""What the daemon costs at its default rate, with a server to push to, beside perf record at the same rate.
Both record one python3 for each CPU, which is as many samples as the whole machine could give."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from backends import Server
from daemons import Daemon, cpu_seconds, footprint, windows
from measure import print_table
from support import PROGRAMS, info

SECONDS = 60  # one window


def cpu_of(daemon: Daemon) -> float:
    return float(sum(cpu_seconds(pid) for pid in daemon.family()))


def main() -> None:
    command = [sys.executable, str(PROGRAMS / "busy.py"), str(SECONDS + 60)]
    workers = [subprocess.Popen(command) for _ in os.sched_getaffinity(0)]
    pids = ",".join(str(worker.pid) for worker in workers)
    with tempfile.TemporaryDirectory() as name, Server() as server:
        usual, fast, theirs = (Path(name) / file for file in ("usual", "fast", "perf.data"))
        perf = subprocess.Popen(["perf", "record", "-q", "-N", "-F", "19", "--call-graph", "dwarf", "-p", pids, "-o", theirs])
        with Daemon(usual, "-p", pids, server.option) as daemon:
            time.sleep(10)  # its start is paid once
            began, ours, their_cpu = time.monotonic(), cpu_of(daemon), cpu_seconds(perf.pid)
            time.sleep(SECONDS)
            elapsed, ours, their_cpu = time.monotonic() - began, cpu_of(daemon) - ours, cpu_seconds(perf.pid) - their_cpu
            memory, pushed = footprint(daemon.family())[0], daemon.metric("push_bytes_total")
            their_memory, their_bytes = footprint([perf.pid])[0], theirs.stat().st_size / (elapsed + 10)
            daemon.stop()
        perf.send_signal(signal.SIGINT)
        perf.wait()
        first = windows(usual)[0]
        samples, size = info(first)["samples"], first.stat().st_size
        # The same again with 128 times the samples, in a shorter window.
        with Daemon(fast, "-p", pids, server.option, "-F", 19 * 128, "--window", 15) as daemon:
            time.sleep(10)
            many_cpu, many = cpu_of(daemon), daemon.metric("samples_total")
            time.sleep(15)
            many_cpu, many = cpu_of(daemon) - many_cpu, daemon.metric("samples_total") - many
            many_pushed, many_memory = daemon.metric("push_bytes_total"), footprint(daemon.family())[0]
            daemon.stop()
        first = windows(fast)[0]
        many_samples, many_size = info(first)["samples"], first.stat().st_size
    for worker in workers:
        worker.kill()
    print_table(
        ["", "daemon, 19 Hz", "perf, 19 Hz", "daemon, 2432 Hz"],
        ["% of one core", f"{100 * ours / elapsed:.3f}", f"{100 * their_cpu / elapsed:.3f}", f"{100 * many_cpu / 15:.2f}"],
        ["memory, MB", f"{memory:.0f}", f"{their_memory:.0f}", f"{many_memory:.0f}"],
        ["samples in a window", str(samples), "", str(many_samples)],
        ["CPU, us a sample", f"{ours / samples * 1e6:.0f}", "", f"{many_cpu / many * 1e6:.1f}"],
        ["disk, bytes a sample", f"{size / samples:.1f}", f"{their_bytes * SECONDS / samples:.0f}", f"{many_size / many_samples:.1f}"],
        ["pushed, bytes a sample", f"{pushed / samples:.1f}", "", f"{many_pushed / many_samples:.1f}"],
    )


if __name__ == "__main__":
    main()
