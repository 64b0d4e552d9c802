"""How many samples get a name, in real runtimes: virtprof against perf, each with its default options.

readelf tells which of our unnamed samples are at addresses that no symbol covers."""

import functools
import os
import re
import tempfile
from pathlib import Path

from measure import print_table
from support import PROGRAMS, ROOT, info, report, run, virtprof

RUST = """use std::collections::BTreeMap;
fn main() {
    let (began, mut words) = (std::time::Instant::now(), BTreeMap::new());
    while began.elapsed().as_secs() < 4 { for i in 0..9999u64 { *words.entry(format!("w{}", i * 7919 % 5003)).or_insert(0u64) += 1; } }
}"""


def workloads(folder: Path) -> dict[str, list[object]]:
    run("javac", "-d", folder, PROGRAMS / "Busy.java")
    run("go", "build", "-ldflags=-s -w", "-o", folder / "go", PROGRAMS / "go/busy.go", env={**os.environ, "GOCACHE": f"{folder}/cache"})
    (folder / "words.rs").write_text(RUST)
    run("rustc", "-O", "-o", folder / "rust", folder / "words.rs")
    build = f"ls {ROOT}/src/{{base,store,query}}/*.c | xargs -P 2 -n 1 gcc -O2 -D_GNU_SOURCE -I{ROOT}/src -c"
    return {
        "Node, no flag": ["node", PROGRAMS / "busy.js", 4],
        "Node, --perf-basic-prof": ["node", "--perf-basic-prof", PROGRAMS / "busy.js", 4],
        "Java 17, no flag": ["java", "-cp", folder, "Busy", 4],
        "Go, stripped": [folder / "go", 4],
        "Rust": [folder / "rust"],
        "python3": ["/usr/bin/python3", PROGRAMS / "busy.py", 4],
        "a parallel C build": ["bash", "-c", build],
    }


@functools.cache
def covered_offsets(path: str) -> list[range] | None:
    """Of the functions in a file's tables; None for Go, whose own table has them all."""
    listing = run("readelf", "-lsSW", path).stdout
    loads = [[int(n, 16) for n in row] for row in re.findall(r"LOAD +(\w+) (\w+) \w+ (\w+)", listing)]
    functions = [(int(start, 16), int(size, 0)) for start, size in re.findall(r": (\w+) +(\w+) I?FUNC", listing)]
    return None if ".gopclntab" in listing else [
        range(start - address + offset, start - address + offset + size)
        for start, size in functions for offset, address, length in loads if 0 <= start - address < length]


def has_no_symbol(place: str, paths: dict[str, str]) -> bool:
    name, _, offset = place.rpartition("+")
    covered = covered_offsets(paths[name]) if name in paths else None
    return covered is not None and not any(int(offset, 16) in function for function in covered)


def ours(folder: Path, command: list[object]) -> list[float]:
    profile = folder / "profile"
    virtprof("record", "-o", profile, "--", *command, cwd=folder)
    facts = info(profile)
    paths = {Path(file["path"]).name: file["path"] for file in facts["wanted_files"] if file["path"][0] == "/"}
    rows = report(profile, "--sort", "address,symbol")["rows"]
    hopeless = sum(row["self"] for row in rows if row["self"] and row["symbol"][0] == "[" and has_no_symbol(row["address"], paths))
    named = facts["samples"] - facts["unnamed"]["total"]
    return [named / (facts["samples"] - hopeless), facts["stacks"]["complete"] / facts["samples"], named / facts["samples"]]


def perfs(folder: Path, command: list[object]) -> float:
    run("perf", "record", "-N", "-F", 999, "-o", folder / "perf.data", "--", *command, cwd=folder)
    lines: list[str] = run("perf", "script", "-F", "ip,sym", "-i", folder / "perf.data").stdout.splitlines()
    return sum("[unknown]" not in line for line in lines) / len(lines)


def main() -> None:
    rows = [["", "named where a symbol exists", "whole stacks", "named of all", "by perf"]]
    with tempfile.TemporaryDirectory() as name:
        for title, command in workloads(Path(name)).items():
            rows.append([title, *(f"{share:.1%}" for share in (*ours(Path(name), command), perfs(Path(name), command)))])
    print_table(*rows)


if __name__ == "__main__":
    main()
