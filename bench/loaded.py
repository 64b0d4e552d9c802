"""How long an emulated guest stands still at 99 Hz on a host with twice as many busy threads as CPUs:
virtprof, with and without the right to raise its priority, against a loop of stop, info registers and cont.
VIRTPROF_BUILD=FOLDER measures another build. Other work on the machine adds to the load."""

import contextlib
import os
import signal
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from guests import busy_host, without_priorities
from lab import Guest
from measure import print_table
from qemu import RATE, under_stop_loop
from support import build_program, info, start_recording

ROUNDS, SECONDS = 3, 2


def cpu_share(thread: int) -> float:
    """How much of a CPU the thread gets."""
    path = Path(f"/proc/{thread}/schedstat")
    began, before = time.monotonic(), int(path.read_text().split()[0])
    time.sleep(SECONDS)
    return (int(path.read_text().split()[0]) - before) / 1e9 / (time.monotonic() - began)


def under_virtprof(guest: Guest, thread: int, profile: Path, ordinary: bool) -> list[float]:
    recorder = start_recording(profile, "--guest", f"qemu:{guest.socket}", "--guest-freq", RATE,
                               stderr=subprocess.DEVNULL, preexec_fn=without_priorities if ordinary else None)
    ran = cpu_share(thread)
    recorder.send_signal(signal.SIGINT)
    recorder.wait()
    facts = info(profile)
    held, holds = facts["overhead"]["guest_pause_seconds"], facts["overhead"]["guest_pauses"]
    return [held / max(holds, 1), held / facts["seconds"], facts["samples"] / facts["seconds"], ran]


def measure(guest: Guest, profile: Path) -> list[list[float]]:
    """One round. For each way: a hold, the share of the time held, samples a second, and the vCPU's CPU time."""
    thread = guest.qmp("query-cpus-fast")[0]["thread-id"]
    ways = [[0, 0, 0, cpu_share(thread)], *(under_virtprof(guest, thread, profile, ordinary) for ordinary in (False, True))]
    ran, pause = under_stop_loop(guest, lambda _: cpu_share(thread))
    return [*ways, [pause, min(pause * RATE, 1), min(RATE, 1 / pause), ran]]


def main() -> None:
    rows = [[f"median of {ROUNDS} rounds", "us a hold", "time held", "samples a second", "vCPU runs"]]
    print(f"load before the start: {os.getloadavg()[0]:.1f} on {len(os.sched_getaffinity(0))} CPUs")
    with tempfile.TemporaryDirectory() as folder, Guest(files=[build_program("fixed_work.c", folder)]) as guest:
        guest.shell("while :; do fixed_work; done & sleep 0.2")
        for host, load in ("idle", contextlib.nullcontext()), ("busy", busy_host()):
            with load:
                rounds = [measure(guest, Path(folder) / "profile") for _ in range(ROUNDS)]
            for name, way in zip(("not sampled", "virtprof", "virtprof, ordinary priority", "QMP loop"), zip(*rounds)):
                hold, held, rate, ran = (statistics.median(column) for column in zip(*way))
                rows.append([f"{host} host: {name}", f"{hold * 1e6:.0f}", f"{held:.2%}", f"{rate:.0f}", f"{ran:.0%}"])
    print_table(*rows)


if __name__ == "__main__":
    main()
