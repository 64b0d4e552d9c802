"""What sampling at 99 Hz costs an emulated guest: virtprof against a loop of stop, info registers and cont."""

import signal
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

from lab import Guest
from measure import print_table
from support import build_program, info, report, start_recording, virtprof

RATE = 99
ROUNDS = 7


def work(guest: Guest) -> float:
    began = time.monotonic()
    guest.shell("fixed_work")
    return time.monotonic() - began


def under_virtprof(guest: Guest, profile: Path) -> tuple[float, float]:
    recorder = start_recording(profile, "--guest", f"qemu:{guest.socket}", "--guest-freq", RATE, stderr=subprocess.DEVNULL)
    seconds = work(guest)
    recorder.send_signal(signal.SIGINT)
    recorder.wait()
    facts = info(profile)
    busy = facts["samples"] - report(profile)["machines"][0]["idle"]
    return seconds, facts["overhead"]["guest_pause_seconds"] / busy


def under_stop_loop(guest: Guest, measure: Callable[[Guest], float] = work) -> tuple[float, float]:
    pauses: list[float] = []
    done = threading.Event()

    def loop() -> None:
        due = time.monotonic()
        while not done.wait((due := due + 1 / RATE) - time.monotonic()):
            began = time.monotonic()
            guest.qmp("stop")
            guest.hmp("info registers")
            guest.qmp("cont")
            pauses.append(time.monotonic() - began)

    sampler = threading.Thread(target=loop)
    sampler.start()
    result = measure(guest)
    done.set()
    sampler.join()
    return result, statistics.mean(pauses)


def first_named_sample(guest: Guest, profile: Path) -> float:
    """An upper bound: the whole of a recording that is long enough for a few samples."""
    began = time.monotonic()
    virtprof("record", "-o", profile, "--guest", f"qemu:{guest.socket}", "--duration", "50ms")
    seconds = time.monotonic() - began
    if not report(profile, "--symbol", "churn")["total"]:
        raise SystemExit("no sample was named")
    return seconds


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Guest(files=[build_program("fixed_work.c", folder)]) as guest:
        profile = Path(folder) / "profile"
        rounds = [(work(guest), under_virtprof(guest, profile), under_stop_loop(guest)) for _ in range(ROUNDS)]
        guest.shell("while :; do fixed_work; done & sleep 0.2")
        first = first_named_sample(guest, profile)
    alone, *ways = zip(*rounds)
    slowdown = [statistics.median(seconds / usual - 1 for (seconds, _), usual in zip(way, alone)) for way in ways]
    ours, theirs = (statistics.median(pause for _, pause in way) for way in ways)
    print_table(
        [f"median of {ROUNDS} rounds", "virtprof", "QMP loop", "ratio"],
        ["pause, us a sample", f"{ours * 1e6:.0f}", f"{theirs * 1e6:.0f}", f"{theirs / ours:.1f}"],
        ["total pause, ms a second", f"{ours * RATE * 1e3:.1f}", f"{theirs * RATE * 1e3:.1f}", ""],
        ["the guest's slowdown", f"{slowdown[0]:.1%}", f"{slowdown[1]:.1%}", ""],
        ["start to a file with named samples", f"{first:.2f} s", "", ""],
    )


if __name__ == "__main__":
    main()
