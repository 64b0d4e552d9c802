"""Against samply, inside a lab guest: it does not start where kernel.perf_event_paranoid is 2."""

import statistics
import tempfile
from pathlib import Path

from lab import Guest
from measure import print_table
from support import PROGRAMS, VIRTPROF, build_program, conda_program

RUNS = 3
PEAK_UNIT = 256  # bytes: the time of Debian 12's busybox takes the kernel's KiB for pages
# Each ends with a file that has the names in it.
RECORDERS = {
    "virtprof": "virtprof record -F 999 -o /tmp/out/profile --",
    "samply": "samply record --rate 999 --save-only --unstable-presymbolicate -o /tmp/out/profile.json.gz --",
}
WORK = {"perl": "/bin/perl /bin/words.pl 10", "1,000 threads": "many_threads 20"}


def measure(guest: Guest, recorder: str, work: str) -> list[float]:
    """The recorder's own CPU time, its wait after the work, its peak memory and its files' size."""
    guest.shell("rm -rf /tmp/out; mkdir /tmp/out")
    # `time` gives the memory of the largest process alone, so that of virtprof's parser is added.
    inner = f"time -o /tmp/inner -f '%U %S' {work}; grep -hs RssAnon /proc/\\$(pidof virtprof-parser)/status >/tmp/parser"
    inner += "; cut -d' ' -f1 /proc/uptime >/tmp/ended"
    guest.shell(f"time -o /tmp/outer -f '%U %S %M' {recorder} sh -c \"{inner}\" >/dev/null", timeout=600)
    lines = guest.shell("cut -d' ' -f1 /proc/uptime; cat /tmp/ended; tail -qn 1 /tmp/inner /tmp/outer; cat /tmp/out/* | wc -c")
    now, ended, work_user, work_system, user, system, peak, size = map(float, lines.split())
    parser = 1024 * sum(int(word) for word in guest.shell("cat /tmp/parser").split() if word.isdigit())
    return [user + system - work_user - work_system, now - ended, (peak * PEAK_UNIT + parser) / 1e6, size / 1e3]


def rows(guest: Guest, name: str) -> list[list[str]]:
    runs = [[measure(guest, recorder, WORK[name]) for recorder in RECORDERS.values()] for _ in range(RUNS)]
    ours, theirs = ([statistics.median(column) for column in zip(*own)] for own in zip(*runs))
    labels = ["CPU, s", "wait after the end, s", "memory, MB", "files, kB"]
    return [[f"{name}: {label}", f"{own:.2f}", f"{peer:.2f}", f"{peer / own:.1f}"] for label, own, peer in zip(labels, ours, theirs)]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        samply = Path(conda_program("samply"))
        files = [VIRTPROF, samply, Path("/usr/bin/perl"), PROGRAMS / "words.pl",
                 build_program("many_threads.c", folder, "-pthread")]
        with Guest(files=files, cpus=2, memory=2048) as guest:
            guest.shell("echo -1 >/proc/sys/kernel/perf_event_paranoid")
            guest.shell(f"export HOME=/tmp LD_LIBRARY_PATH={samply.parent.parent}/lib")
            print_table(["", "virtprof", guest.shell("samply --version").strip(), "ratio"],
                        *(row for name in WORK for row in rows(guest, name)))


if __name__ == "__main__":
    main()
