"""What it costs to name a guest's program from its disk, against a guest that has the same program in an initramfs."""

import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from disk_lab import WHOLE, DebianGuest, with_cache, workload_files
from guests import busy_stacks
from lab import Guest
from measure import print_table
from support import info, share, virtprof

ROUNDS = 3
SECONDS = 30


def first_named_sample(guest: Guest, profile: Path, cache: Path) -> float:
    """An upper bound: the whole of a recording that is long enough for a few samples."""
    began = time.monotonic()
    virtprof("record", "-o", profile, "--guest", f"qemu:{guest.socket}", "--duration", "100ms", env=with_cache(cache))
    seconds = time.monotonic() - began
    if not share(busy_stacks(profile), WHOLE):
        raise SystemExit("no sample was named")
    return seconds


def recorder_cpu(guest: Guest, profile: Path, cache: Path) -> float:
    """With that of all its helpers, qemu-nbd too."""
    virtprof("record", "-o", profile, "--guest", f"qemu:{guest.socket}", "--duration", SECONDS, env=with_cache(cache))
    if share(busy_stacks(profile, "--process", "large"), WHOLE) < 99:
        raise SystemExit("the stacks are not whole")
    return float(info(profile)["overhead"]["cpu_seconds"])


def measure(guest: Guest, folder: Path, cached: bool) -> tuple[float, float]:
    def median(way: Callable[[Guest, Path, Path], float]) -> float:
        results = []
        for _ in range(ROUNDS):
            if not cached:
                shutil.rmtree(folder / "cache", ignore_errors=True)
            results.append(way(guest, folder / "profile", folder / "cache"))
        return statistics.median(results)

    return median(first_named_sample), median(recorder_cpu)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = workload_files(folder)
        with Guest(files=[files["/opt/large"]], memory=2048) as guest:
            guest.shell("large & sleep 1")
            rows = {"initramfs": measure(guest, folder, False)}
        with DebianGuest("ext4", files) as guest, guest.working("/opt/large", "large"):
            rows |= {"ext4 in qcow2": measure(guest, folder, False), "the same, cached": measure(guest, folder, True)}
    print_table(
        [f"a program of 100 MB; median of {ROUNDS}", "start to named samples", f"CPU in {SECONDS} s", "ratio"],
        *([label, f"{first:.2f} s", f"{cpu:.2f} s", f"{cpu / rows['initramfs'][1]:.2f}"] for label, (first, cpu) in rows.items()),
    )


if __name__ == "__main__":
    main()
