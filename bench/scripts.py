"""What following a runtime costs: CPU time against py-spy's and rbspy's at the same rate, and memory for each process."""

import contextlib
import os
import tempfile
from pathlib import Path

from measure import cost_of, print_table
from runtimes import RUNTIMES, SCRIPTS, measure_split, program, running, split_command
from support import VIRTPROF, build_program, conda_program, info

SECONDS, PROCESSES = 20, 9


def ours(folder: Path, pids: list[int], rate: int, seconds: int, *options: str) -> tuple[float, int]:
    cost = cost_of(VIRTPROF, "record", "-F", rate, "--duration", seconds, "-o", folder / "profile", "-p", ",".join(map(str, pids)), *options)
    return cost.cpu, cost.peak_bytes


def peer_command(runtime: str, folder: Path, pid: int, rate: int) -> list[object]:
    if runtime == "python":
        return [conda_program("py-spy"), "record", "-r", rate, "-d", SECONDS, "-f", "raw", "-o", folder / "peer", "-p", pid]
    return [conda_program("rbspy"), "record", "--silent", "-r", rate, "-d", SECONDS, "--format", "collapsed", "--file", folder / "peer",
            "--raw-file", folder / "raw", "-p", pid]


def compare_cpu(folder: Path) -> None:
    rows = [["CPU at 999 Hz", "virtprof", "without BPF", "peer", "ratio", "without BPF"]]
    workloads = [("python", "60/30/10", split_command("python", None, folder, 3000)), ("python", "Django", [program("python"), SCRIPTS / "shop.py"]),
                 ("ruby", "60/30/10", split_command("ruby", None, folder, 3000))]
    for runtime, name, command in workloads:
        with running(command) as process:
            own = [ours(folder, [process.pid], 999, SECONDS, *options)[0] for options in ([], ["--no-bpf"])]
            peer = cost_of(*peer_command(runtime, folder, process.pid, 999)).cpu
        rows.append([f"{runtime}, {name}", *(f"{100 * cpu / SECONDS:.1f}%" for cpu in (*own, peer)), *(f"{cpu / peer:.2f}" for cpu in own)])
    print_table(*rows)


def measure_each(folder: Path) -> None:
    rows = [["60/30/10", "off by", "whole", "CPU", "memory", "each further process"]]
    for runtime in RUNTIMES:
        with contextlib.ExitStack() as stack:
            command = split_command(runtime, None, folder, 3000)
            pids = [stack.enter_context(running(command)).pid]
            cpu, memory = ours(folder, pids, 999, 10)
            error, whole = measure_split(folder / "profile")
            pids += [stack.enter_context(running(command)).pid for _ in range(PROCESSES - 1)]
            more = (ours(folder, pids, 999 // min(PROCESSES, len(os.sched_getaffinity(0))), 5)[1] - memory) / (PROCESSES - 1)
        rows.append([runtime, f"{error:.1f}", f"{whole:.1f}%", f"{10 * cpu:.1f}%", f"{memory / 1e6:.0f} MB", f"{max(more, 0) / 1e3:.0f} kB"])
    with running(["sh", "-c", f"echo; exec {build_program('split.c', folder)}"]) as process:
        cpu, memory = ours(folder, [process.pid], 999, 10)
    rows.append(["C", "", f"{100 * info(folder / 'profile')['stacks']['complete'] / info(folder / 'profile')['samples']:.1f}%", f"{10 * cpu:.1f}%",
                 f"{memory / 1e6:.0f} MB", ""])
    print_table(*rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        compare_cpu(Path(scratch))
        print()
        measure_each(Path(scratch))
