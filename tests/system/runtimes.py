"""What the tests and the benchmark of runtimes share."""

import contextlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from guests import await_samples, stopping
from support import PROGRAMS, conda_prefix, count, folded, info, need, share, start_recording

SCRIPTS = PROGRAMS / "runtimes"

# Each runtime's program, its package in conda-forge, and the versions there. Debian's own is the version None.
RUNTIMES = {
    "python": ("python3", "python", ["3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.15", "3.14t"]),
    "java": ("java", "openjdk", ["8", "11", "17", "21", "25"]),
    "node": ("node", "nodejs", ["18", "20", "22", "24", "25", "26"]),
    "php": ("php", "php", ["7.4", "8.0", "8.1", "8.5"]),
    "ruby": ("ruby", "ruby", ["3.1", "3.2", "3.3", "3.4", "4.0"]),
}
SPLITS = {"python": "split.py", "java": "Split.java", "node": "split.js", "php": "split.php", "ruby": "split.rb"}


def versions(*runtimes):
    """Parametrizes a test by `runtime` and `version`. All but Debian's are for `make test-long`."""
    rows = [pytest.param(runtime, version, id=f"{runtime}-{version or 'debian'}", marks=[pytest.mark.long] if version else [])
            for runtime in runtimes or RUNTIMES for version in [None, *RUNTIMES[runtime][2]]]
    return pytest.mark.parametrize("runtime, version", rows)


def program(runtime, version=None, name=None):
    """The runtime's program, or another of that name beside it."""
    own, package, _ = RUNTIMES[runtime]
    if version is None:
        need(path := f"/usr/bin/{name or own}")
        return Path(path)
    package += "-freethreading" if version.endswith("t") else ""
    return conda_prefix(package, version.rstrip("t")) / "bin" / (name or own)


def unrecognised_node(folder):
    """A copy of Node without the symbol by which V8 is known. Only its perf map or its jitdump can name its code."""
    original, copy = program("node").resolve().read_bytes(), Path(folder) / "node"
    if b"v8dbg_SmiTagMask" not in original:
        pytest.skip("this Node has V8 in a library")
    copy.write_bytes(original.replace(b"v8dbg_SmiTagMask", b"v8dbg_smiTagMask"))
    copy.chmod(0o755)
    return copy


def compile_java(folder, version, *sources):
    subprocess.run([program("java", version, "javac"), "-d", folder, *sources], check=True, timeout=300)
    return folder


def java_home(version=None):
    return program("java", version, "javac").resolve().parents[1]


def altered_jdk(folder, name=b"gHotSpotVMStructs"):
    """The `java` of a copy of Debian's JDK, in whose library that name is spelt otherwise. By default, that makes it unknown."""
    home, copied = java_home(), ("java", "libjli.so", "libjvm.so")  # these find the rest by their own paths
    shutil.copytree(home, folder, ignore_dangling_symlinks=True, ignore=shutil.ignore_patterns("jmods", "legal", "man", "docs"),
                    copy_function=lambda source, copy: shutil.copy(source, copy) if Path(source).name in copied else os.symlink(source, copy))
    library = folder / "lib/server/libjvm.so"
    library.write_bytes(library.read_bytes().replace(name + b"\0", name[:-1] + b"_\0"))
    return folder / "bin/java"


def split_command(runtime, version, folder, seconds):
    """It prints a line once it runs, and ends after that much CPU time. Ledger's `settle` calls its `sixty`,
    `thirty` and `ten`, which have those shares of the time, and each of them calls `spin`."""
    script = SCRIPTS / SPLITS[runtime]
    arguments = ["-cp", compile_java(folder, version, script), "Split"] if runtime == "java" else [script]
    return [program(runtime, version), *arguments, seconds]


def functions(frames):
    """A stack's script frames, root first, by the last part of their names."""
    return [re.split(r"[.:#]", frame[:-4])[-1] for frame in frames if frame.endswith(("_[s]", "_[j]"))]


def has_calls(frames, *names):
    """Do those script functions follow one another?"""
    own = functions(frames)
    return any(tuple(own[i:i + len(names)]) == names for i in range(len(own)))


def measure_split(profile, *filters):
    """How many points the worst of the three shares is off, and the percentage of whole stacks with the script's frames."""
    stacks = folded(profile, *filters)
    parts = {name: count([stack for stack in stacks if has_calls(stack[0], "settle", name)]) for name in ("sixty", "thirty", "ten")}
    for frames, _ in stacks:
        assert sum(name in functions(frames) for name in parts) <= 1, frames
        assert "spin" not in functions(frames) or "[truncated]" in frames or any(has_calls(frames, "settle", name, "spin") for name in parts), frames
    total = sum(parts.values()) or 1
    error = max(abs(100 * parts[name] / total - wanted) for name, wanted in zip(parts, (60, 30, 10)))
    # A runtime's own threads, such as its compilers, run no script.
    threads = {tuple(frames[:1 + frames[0].startswith("[guest ")]) for frames, _ in stacks if "settle" in functions(frames)}
    own = [stack for stack in stacks if tuple(stack[0][:1 + stack[0][0].startswith("[guest ")]) in threads]
    return error, share(own, lambda frames: "[truncated]" not in frames and "settle" in functions(frames)) if own else 0


@contextlib.contextmanager
def running(command, **options):
    """The process, once it has printed its first line."""
    with subprocess.Popen([os.fspath(word) if isinstance(word, Path) else str(word) for word in command], stdout=subprocess.PIPE, **options) as process:
        try:
            assert process.stdout.readline()
            yield process
        finally:
            process.kill()


def record_running(profile, command, *options, samples=3000):
    """Records a process that was running before, until it has that many samples."""
    with running(command) as process, stopping(start_recording(profile, "-p", process.pid, *options)):
        await_samples(profile, samples)
    return info(profile)
