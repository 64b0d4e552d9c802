"""Reading a profile: report and import against perf on perf's own recordings, and the page's time to open."""

import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from browser import chromium, open_page
from firefox import firefox
from measure import cost_of, print_table
from support import PROGRAMS, ROOT, VIRTPROF, info, run, virtprof

SAMPLES, RATE, WORKERS = 1_000_000, 20_000, 2
LAYERS, WIDTH = 16, 40
STACKS = 100_000


def seconds(*command: object, runs: int) -> float:
    """The least wall time, with the files in the page cache."""
    times = []
    for _ in range(runs):
        began = time.monotonic()
        subprocess.run([str(word) for word in command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
        times.append(time.monotonic() - began)
    return min(times)


def layered_program(folder: Path) -> Path:
    """640 functions in 16 layers, with frame pointers. Each calls one of three in the next, mostly the same one."""
    chooser = random.Random(1)
    lines = ["#include <stdlib.h>", "static volatile unsigned sink;"]
    for layer in reversed(range(LAYERS)):
        for number in range(WIDTH):
            usual, rare, rarest = (f"f{layer + 1}_{chooser.randrange(WIDTH)}()" for _ in range(3))
            call = f"int r = rand() % 32; if (r > 2) {usual}; else if (r) {rare}; else {rarest};" if layer + 1 < LAYERS else ""
            lines.append(f"void f{layer}_{number}(void) {{ {call} for (int i = 0; i < 200; i++) sink += {number}; }}")
    lines.append("int main(void) { for (;;) f0_0(); }")
    (folder / "layers.c").write_text("\n".join(lines))
    run("gcc", "-O1", "-fno-inline", "-fno-omit-frame-pointer", "-o", folder / "layers", folder / "layers.c")
    return folder / "layers"


def report_rows(folder: Path) -> list[list[str]]:
    theirs, ours = folder / "perf.data", folder / "virtprof.data"
    # Bounded by CPU time, so that a busy machine gives as many samples.
    limit = round(1.2 * SAMPLES / RATE / WORKERS)
    work = f"ulimit -c 0; ulimit -t {limit}; " + f"{layered_program(folder)} & " * WORKERS + "wait"
    run("perf", "record", "-e", "cpu-clock", "-F", RATE, "-g", "-o", theirs, "sh", "-c", work, timeout=600)
    virtprof("import", theirs, "-o", ours)
    # Self and total for each function, as ours has, and no trees of calls to print.
    peer = seconds("perf", "report", "--stdio", "-g", "none", "-i", theirs, runs=1)
    count = f"{info(ours)['samples']:,} samples"
    return [row(f"report, {count}", seconds(VIRTPROF, "report", "-i", ours, runs=5), peer),
            row("the same, straight from perf.data", seconds(VIRTPROF, "report", "-i", theirs, runs=2), peer)]


def text_row(folder: Path) -> list[str]:
    """The recording of report_rows, as text."""
    text, ours = folder / "script.txt", folder / "text.data"
    peer = cost_of("perf", "script", "-i", folder / "perf.data", output=str(text))
    own = min((cost_of(VIRTPROF, "import", text, "-o", ours) for _ in range(3)), key=lambda cost: cost.seconds)
    size = text.stat().st_size / 1e6
    return row(f"import of perf script's text: {size:,.0f} MB, {size / own.seconds:.0f} MB/s, in {own.peak_bytes / 1e6:.0f} MB", own.seconds, peer.seconds)


def import_row(folder: Path) -> list[str]:
    theirs, ours = folder / "dwarf.data", folder / "imported.data"
    run("perf", "record", "-e", "cpu-clock", "-F", 1999, "--call-graph", "dwarf", "-o", theirs, sys.executable, PROGRAMS / "busy.py", 10)
    own = seconds(VIRTPROF, "import", theirs, "-o", ours, runs=3)
    return row(f"import of DWARF stacks, {info(ours)['samples']:,} samples", own,
               seconds("perf", "script", "--no-inline", "-i", theirs, runs=2))


def row(what: str, ours: float, theirs: float) -> list[str]:
    return [what, f"{ours:.3f} s", f"{theirs:.2f} s", f"{theirs / ours:.1f}"]


def page_rows(folder: Path) -> list[list[str]]:
    """Stacks of 20 to 50 frames, each of which leaves an earlier one a few frames from its end."""
    chooser = random.Random(2)
    known = [tuple(range(35))]
    distinct = set(known)
    while len(distinct) < STACKS:
        stem = chooser.choice(known)[: -chooser.randint(1, 10)]
        stack = stem + tuple(chooser.randrange(20_000) for _ in range(chooser.randint(1, 10)))
        if 20 <= len(stack) <= 50 and stack not in distinct:
            distinct.add(stack)
            known.append(stack)
    (folder / "stacks").write_text("".join(f"app;{';'.join(f'function_{n}' for n in stack)} {chooser.randint(1, 9)}\n" for stack in known))
    page = folder / "page.html"
    virtprof("export", "-i", folder / "stacks", "--format", "html", "-o", page)
    virtprof("export", "-i", ROOT / "tests/samples/version-1.data", "--format", "html", "-o", folder / "small.html")
    rows = []
    for name, browser in ("Chromium", chromium()), ("Firefox", firefox()):
        with browser as driver:
            open_page(driver, folder / "small.html")  # the browser is still starting
            slowest = max(open_page(driver, page) for _ in range(3))
        rows.append([f"opening a page of {STACKS:,} stacks, {page.stat().st_size / 1e6:.1f} MB, in {name}", f"{slowest / 1000:.3f} s", "", ""])
    return rows


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        os.environ["HOME"] = name  # for perf's cache of binaries
        folder = Path(name)
        print_table(["", "virtprof", "perf", "ratio"], *report_rows(folder), text_row(folder), import_row(folder), *page_rows(folder))


if __name__ == "__main__":
    main()
