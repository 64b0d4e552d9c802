"""What sampling costs a KVM guest in the nested lab, and how much of it is named: virtprof against perf kvm."""

import re
import shutil
import statistics
import tempfile
from pathlib import Path

from kvm_lab import KvmHost
from measure import print_table
from support import report

RATES = (99, 999)
ROUNDS = 3
ALONE = "no profiler"
SYMBOLS = "--guestkallsyms=/tmp/kallsyms --guestmodules=/dev/null"
PROFILERS = {
    "perf kvm": f"perf kvm --host --guest {SYMBOLS} record -o /tmp/profile -a -e cpu-clock",
    "virtprof --no-stacks --no-exits": "virtprof record -o /tmp/profile -a --all-guests --no-stacks --no-exits",
    "virtprof": "virtprof record -o /tmp/profile -a --all-guests",
}


def profiled(host: KvmHost, profiler: str, line: str) -> str:
    """The guest's output. The vCPU has the host's second CPU to itself, and all else the first."""
    host.shell(f"{profiler} sh -c \"in-guest web '{line}' >/tmp/output\"")
    return str(host.shell("cat /tmp/output"))


def named_by_perf(host: KvmHost) -> float:
    text = host.shell(f"perf kvm --guest {SYMBOLS} report -i /tmp/profile --stdio -n --sort symbol 2>/dev/null"
                      " | awk '$3 ~ /\\[[gu]\\]/ { n[$4 ~ /^0/] += $2 } END { print n[0] + 0, n[1] + 0 }'")
    named, unnamed = map(int, text.split())
    return 100 * named / (named + unnamed)


def named_by_virtprof(host: KvmHost, profile: Path) -> float:
    rows = report(host.get("/tmp/profile", profile), "--machine", "web", "--sort", "mode,symbol")["rows"]
    own = [row for row in rows if row["mode"] in ("user", "kernel")]
    return float(100 * sum(row["self"] for row in own if not row["symbol"].startswith("[")) /
                 sum(row["self"] for row in own))


def measure(host: KvmHost, profile: Path) -> None:
    # perf is given the guest's symbols, which it cannot find by itself. The console is too slow for them.
    host.connect_guest("web")
    host.shell("nc -l -p 9 -e sh -c 'cat >/tmp/kallsyms' &")
    host.in_guest("web", "until nc 10.0.0.1 9 -e cat /proc/kallsyms; do sleep 1; done")
    runs = {f"{name}, {rate} Hz": f"{line} -F {rate}" for rate in RATES for name, line in PROFILERS.items()}
    rounds: dict[str, list[tuple[str, str]]] = {name: [] for name in [ALONE, *runs]}
    for _ in range(ROUNDS):
        for name in rounds:
            rounds[name] += re.findall(r"(\d+) (0\.\d+)", profiled(host, runs.get(name, ""), "pace 10"))
    work = {name: statistics.median(int(cycles) for cycles, _ in own) for name, own in rounds.items()}
    taken = {name: statistics.median(float(share) for _, share in own) for name, own in rounds.items()}

    named = {}
    host.in_guest("web", "split & dd if=/dev/urandom of=/dev/null bs=64k &")
    for name, line in PROFILERS.items():
        profiled(host, f"{line} -F 499", "sleep 3")
        named[name] = named_by_perf(host) if name == "perf kvm" else named_by_virtprof(host, profile)
    print_table(("", "slowdown", "time taken from the guest", "guest samples named"),
                *((name, f"{100 * (work[name] / work[ALONE] - 1):.1f}%", f"{100 * (taken[name] - taken[ALONE]):.1f}%",
                   f"{named[name.partition(',')[0]]:.1f}%") for name in runs))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, KvmHost(files=[shutil.which("perf")], cpus=2) as host:
        host.start_guest("web", host.NETWORK)
        host.shell("taskset -p 1 $$")
        host.wait_for_guest("web")
        measure(host, Path(folder) / "profile")


if __name__ == "__main__":
    main()
