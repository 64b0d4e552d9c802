"""Three workloads of adjustable length. As a program, `workloads.py FILE COMMAND...` runs the command, and writes
when it began and ended and its CPU time, so that a profiler around it can be told apart from it."""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

Workload = Callable[[int], list[object]]  # the command for that many units of work


def workloads(folder: Path) -> dict[str, Workload]:
    from support import PROGRAMS, build_program  # not when it runs as a program, for that would be profiled

    threads, cpus = build_program("many_threads.c", folder, "-pthread"), len(os.sched_getaffinity(0))
    compiler = f"g++ -O1 -DQUICK -c {PROGRAMS}/templates.cc -o {folder}/{{}}.o"
    return {
        "python3": lambda units: [sys.executable, PROGRAMS / "busy.py", "inf", units * 10],
        "C++ build": lambda units: ["sh", "-c", f"seq {units * cpus} | xargs -P {cpus} -I {{}} {compiler}"],
        "1,000 threads": lambda units: [threads, units * cpus],
    }


def run_timed(report: str, command: list[str]) -> None:
    began = time.monotonic()
    _, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ), 0)
    ended = time.monotonic()
    Path(report).write_text(f"{began} {ended} {usage.ru_utime + usage.ru_stime + time.process_time()}")
    os._exit(status != 0)


if sys.argv[0] == __file__:
    run_timed(sys.argv[1], sys.argv[2:])
