"""What it costs to read all tasks of an emulated guest: `stacks` against a dump and against the guest's own /proc,
and `record --off-cpu` against `record`."""

import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable

from guests import stopping
from lab import Guest
from measure import cost_of, print_table
from support import VIRTPROF, build_program, cpu_seconds, descendants, info, start_recording
from waiting import stacks

SIZES = [1000, 3000, 10000]
ROUNDS = 5
RECORDINGS = ["", "--off-cpu", "--off-cpu --guest-freq 19"]
SETTLING_SECONDS, MEASURED_SECONDS = 5, 12


def seconds_of(work: Callable[[], object]) -> float:
    began = time.monotonic()
    work()
    return time.monotonic() - began


def stacks_row(guest: Guest, size: int) -> list[str]:
    spec = f"qemu:{guest.socket}"
    if sum("sleep_for_good" in task["frames"] and task["stack"] == "complete" for task in stacks("--guest", spec)) != size:
        raise SystemExit("some stacks are missing")
    costs = [cost_of(VIRTPROF, "stacks", "--guest", spec) for _ in range(ROUNDS)]
    ours = statistics.median(cost.seconds for cost in costs)
    inside = seconds_of(lambda: guest.shell("cat /proc/[0-9]*/task/*/stack >/dev/null 2>&1", status=None))
    core = guest.folder / "core"
    dumping = seconds_of(lambda: guest.qmp("dump-guest-memory", paging=False, protocol=f"file:{core}"))
    core.unlink()
    return [f"{size:,}", f"{ours:.2f}", f"{ours / size * 1e6:.0f}", f"{max(cost.peak_bytes for cost in costs) / 1e6:.0f}",
            f"{inside:.2f}", f"{inside / ours:.1f}", f"{dumping:.2f}", f"{dumping / ours:.1f}"]


def cpu_seconds_with_children(pid: int) -> float:
    return float(sum(map(cpu_seconds, {pid, *descendants(pid)})))


def cost_of_recording(guest: Guest, options: str) -> tuple[float, ...]:
    profile = guest.folder / "profile"
    profile.unlink(missing_ok=True)
    with stopping(start_recording(profile, "--guest", f"qemu:{guest.socket}", *options.split(), stderr=subprocess.DEVNULL)) as recorder:
        time.sleep(SETTLING_SECONDS)
        early = cpu_seconds_with_children(recorder.pid)
        seconds = seconds_of(lambda: time.sleep(MEASURED_SECONDS))
        later = cpu_seconds_with_children(recorder.pid) - early
    return early, 100 * later / seconds, info(profile)["overhead"]["guest_pause_seconds"] * 1e3


def recording_rows(guest: Guest) -> list[list[str]]:
    rounds = [[cost_of_recording(guest, options) for options in RECORDINGS] for _ in range(3)]
    return [[f"record {options}", *(f"{statistics.median(figure):.2f}" for figure in zip(*costs))]
            for options, costs in zip(RECORDINGS, zip(*rounds))]


def main() -> None:
    listings, recordings = [], []
    with tempfile.TemporaryDirectory() as folder, Guest(files=[build_program("held_up.c", folder)], memory=2048) as guest:
        for had, size in zip([0, *SIZES], SIZES):
            guest.shell(f"rm -f /tmp/ready; held_up sleepers {size - had} >/tmp/ready &")
            guest.until("grep -qs ready /tmp/ready")
            listings.append(stacks_row(guest, size))
            if size == SIZES[0]:
                recordings = recording_rows(guest)
    print_table(["sleeping tasks", "stacks, s", "us a task", "MB", "/proc inside, s", "ratio", "a dump, s", "ratio"], *listings)
    print()
    print_table([f"{SIZES[0]:,} sleeping tasks", f"CPU s in the first {SETTLING_SECONDS} s", "then % of a core", "paused, ms"],
                *recordings)


if __name__ == "__main__":
    main()
