"""What following a runtime costs: CPU time against py-spy's and rbspy's at the same rate, and memory for each process."""

import contextlib
import subprocess
import tempfile
from pathlib import Path

from guests import await_samples, stopping
from measure import cost_of, print_table
from runtimes import RUNTIMES, SCRIPTS, measure_split, program, running, split_command
from support import VIRTPROF, build_program, conda_program, start_recording

SECONDS, PROCESSES = 20, 9


def cpu_of(folder: Path, pid: int, *options: str) -> float:
    return cost_of(VIRTPROF, "record", "--duration", SECONDS, "-o", folder / "profile", "-p", pid, *options).cpu


def memory_of(folder: Path, pids: list[int]) -> int:
    """The recorder's own, without its rings and its code."""
    with stopping(start_recording(folder / "profile", "-p", ",".join(map(str, pids)), stderr=subprocess.DEVNULL)) as recorder:
        await_samples(folder / "profile", 6500)
        return 1024 * int(Path(f"/proc/{recorder.pid}/status").read_text().split("RssAnon:")[1].split()[0])


def peer_command(runtime: str, folder: Path, pid: int, rate: int) -> list[object]:
    if runtime == "python":
        return [conda_program("py-spy"), "record", "-r", rate, "-d", SECONDS, "-f", "raw", "-o", folder / "peer", "-p", pid]
    return [conda_program("rbspy"), "record", "--silent", "-r", rate, "-d", SECONDS, "--format", "collapsed", "--file", folder / "peer",
            "--raw-file", folder / "raw", "-p", pid]


def compare_cpu(folder: Path) -> None:
    rows = [["CPU at 999 Hz", "virtprof", "without BPF", "peer", "ratio", "without BPF"]]
    workloads: list[tuple[str, str, list[object]]]
    workloads = [("python", "60/30/10", split_command("python", None, folder, 3000)), ("python", "Django", [program("python"), SCRIPTS / "shop.py"]),
                 ("ruby", "60/30/10", split_command("ruby", None, folder, 3000))]
    for runtime, name, command in workloads:
        with running(command) as process:
            own = [cpu_of(folder, process.pid), cpu_of(folder, process.pid, "--no-bpf")]
            peer = cost_of(*peer_command(runtime, folder, process.pid, 999)).cpu
        rows.append([f"{runtime}, {name}", *(f"{100 * cpu / SECONDS:.1f}%" for cpu in (*own, peer)), *(f"{cpu / peer:.2f}" for cpu in own)])
    print_table(*rows)


def measure_each(folder: Path) -> None:
    rows = [["60/30/10", "off by", "whole", "memory", "each further process"]]
    commands = {runtime: split_command(runtime, None, folder, 3000) for runtime in RUNTIMES}
    for name, command in (commands | {"C": ["sh", "-c", f"echo; exec {build_program('split.c', folder)}"]}).items():
        with contextlib.ExitStack() as stack:
            pids = [stack.enter_context(running(command)).pid]
            memory = memory_of(folder, pids)
            shares = ["{:.1f}", "{:.1f}%"]
            shares = [form.format(figure) for form, figure in zip(shares, measure_split(folder / "profile"))] if name in RUNTIMES else ["", ""]
            pids += [stack.enter_context(running(command)).pid for _ in range(PROCESSES - 1)]
            more = (memory_of(folder, pids) - memory) / (PROCESSES - 1)
        rows.append([name, *shares, f"{memory / 1e6:.1f} MB", f"{more / 1e3:.0f} kB"])
    print_table(*rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        compare_cpu(Path(scratch))
        print()
        measure_each(Path(scratch))
