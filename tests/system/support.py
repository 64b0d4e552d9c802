"""What every system test needs: where things are, and how to run virtprof and read its output."""

import contextlib
import ctypes
import functools
import itertools
import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("VIRTPROF_BUILD", ROOT / "build")).resolve()
VIRTPROF = BUILD / "virtprof"
SANITIZED = b"__asan_init" in VIRTPROF.read_bytes() if VIRTPROF.exists() else False
PROGRAMS = ROOT / "tests" / "programs"
IS_ARM64 = os.uname().machine == "aarch64"
ARM64_BUILD = BUILD if IS_ARM64 else BUILD / "arm64"
ARM64_GCC = "aarch64-linux-gnu-gcc-12"
# Flags for the two kinds of program that this machine runs: 64-bit and 32-bit, or without and with signed returns.
USUAL_ABI, OTHER_ABI = ("-mbranch-protection=none", "-mbranch-protection=standard") if IS_ARM64 else ("-m64", "-m32")
MULTIPLY = "madd" if IS_ARM64 else "imul"  # an instruction in the loops of the test programs
each_abi = pytest.mark.parametrize("abi", [USUAL_ABI, OTHER_ABI])
x86_only = pytest.mark.skipif(IS_ARM64, reason="it is about x86")


def run(*args, status=0, timeout=300, **options):
    """Runs a program and checks its exit status, unless `status` is None."""
    done = subprocess.run([str(a) for a in args], capture_output=True, text=True, timeout=timeout, **options)
    assert status is None or done.returncode == status, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def virtprof(*args, **options):
    return run(VIRTPROF, *args, **options)


def info(profile):
    return json.loads(virtprof("info", "-i", profile, "--json").stdout)


def report(profile, *args):
    return json.loads(virtprof("report", "-i", profile, "--json", *args).stdout)


def perf_map_of(profile):
    """Where the busiest process of a profile keeps its perf map."""
    return Path(f"/tmp/perf-{report(profile, '--sort', 'pid')['rows'][0]['pid']}.map")


def folded(profile, *args, unsampled=False):
    """The stacks as (frames from the root, count), sorted: the export promises no order. CPU time that has no
    samples, as when the hypervisor stalls this machine, has no stack, and is left out unless it is asked for."""
    lines = virtprof("export", "-i", profile, "--format", "folded", *args).stdout.splitlines()
    lines = [line for line in lines if unsampled or "[unsampled];" not in line]
    return sorted((stack.split(";"), int(count)) for stack, count in (line.rsplit(" ", 1) for line in lines))


def count(stacks):
    return sum(samples for _, samples in stacks)


def share(stacks, wanted):
    """The percentage of samples whose frames satisfy `wanted`."""
    total = sum(count for _, count in stacks)
    assert total > 0, "no samples"
    return 100 * sum(count for frames, count in stacks if wanted(frames)) / total


def long(*values):
    """A row of `parametrize` that only `make test-long` runs."""
    return pytest.param(*values, marks=pytest.mark.long)


def assert_whole_split(stacks):
    """The stacks are those of tests/programs/split.c. Its start and its end take a share that depends on the
    machine's load, so only the samples in its three functions must have their callers."""
    working = [(frames, samples) for frames, samples in stacks if frames[-1] in ("sixty", "thirty", "ten")]
    assert count(working) > count(stacks) / 2, stacks
    assert share(working, lambda frames: "_start" in frames and frames[-3:-1] == ["main", "call_" + frames[-1]]) >= 98, working


def cpu_seconds(pid):
    return sum(int((task / "schedstat").read_text().split()[0]) for task in Path(f"/proc/{pid}/task").iterdir()) / 1e9


def wait_for_work(pid, seconds):
    """Until the process has had that much more CPU time."""
    enough = cpu_seconds(pid) + seconds
    wait_until(lambda: cpu_seconds(pid) >= enough)


def need(*tools):
    for tool in tools:
        if not shutil.which(tool):
            pytest.skip(f"{tool} is not installed")


@contextlib.contextmanager
def never_opened(path):
    libc, in_open = ctypes.CDLL(None), 0x20
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as events:
        assert libc.inotify_add_watch(events.fileno(), bytes(path), in_open) >= 0
        yield
        assert events.read(4096) is None


def need_mount_namespace():
    if os.geteuid() != 0 or run("unshare", "-m", "true", status=None).returncode != 0:
        pytest.skip("needs root, for mounts of its own")


@functools.cache
def compiled(compiler, name, *flags):
    # gcc-multilib would link the kernel's headers for -m32, but cannot be installed beside a cross compiler.
    flags += ("-idirafter", "/usr/include/x86_64-linux-gnu") * ("-m32" in flags)
    with tempfile.TemporaryDirectory() as folder:
        run(compiler, "-O2", "-fomit-frame-pointer", "-D_GNU_SOURCE", "-o", f"{folder}/program", PROGRAMS / name, *flags)
        return Path(folder, "program").read_bytes()


def build_program(name, folder, *flags, compiler="gcc", output=None):
    """Compiles tests/programs/NAME without frame pointers. Each set of flags is compiled once."""
    need(compiler)
    program = Path(folder) / (output or Path(name).stem)
    program.unlink(missing_ok=True)
    program.write_bytes(compiled(compiler, name, *flags))
    program.chmod(0o755)
    return program


def build_arm64(name, folder, *flags, output=None):
    """As `build_program`, with signed return addresses and landing pads."""
    return build_program(name, folder, "-mbranch-protection=standard", *flags, compiler=ARM64_GCC, output=output)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def eventually(check, seconds=180):
    """Calls `check` until its assertions hold, and returns its result. After that long, its last failure stands.

    This is how a growing profile is judged. A busy machine gives fewer samples, and many that repeat the one
    before, so no fixed length is enough. True shares settle within their bounds, and false ones outside them.
    `check` must ask for enough samples that false shares cannot pass by luck."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return check()
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        time.sleep(0.5)


def with_more_time(check):
    """As `eventually`, for a `check(seconds)` whose workload runs in a guest, which this machine may be too. A guest
    takes time in which its host did not run it for its own CPU time, so each try gets twice as long."""
    lengths = (min(2**doublings, 16) for doublings in itertools.count())
    return eventually(lambda: check(next(lengths)))


def start_recording(profile, *args, **options):
    """A recorder in the background, returned once it has begun to sample."""
    Path(profile).unlink(missing_ok=True)
    recorder = subprocess.Popen([str(a) for a in (VIRTPROF, "record", "-o", profile, *args)], **options)
    # The file's 16-byte header comes first, then a chunk. Then the recorder starts its sources, and polls them.
    wait_until(lambda: recorder.poll() is not None or (Path(profile).exists() and Path(profile).stat().st_size > 16))
    wait_until(lambda: recorder.poll() is not None or "poll" in Path(f"/proc/{recorder.pid}/wchan").read_text())
    assert recorder.poll() is None
    return recorder


def descendants(pid):
    children = [int(child) for task in Path(f"/proc/{pid}/task").iterdir() for child in (task / "children").read_text().split()]
    return [*children, *(grandchild for child in children for grandchild in descendants(child))]


def need_copier(folder):
    """Skips only where the machine forbids it: a copier that is broken must not pass for one that is not allowed."""
    said = virtprof("record", "-v", "-e", "cpu-clock", "-o", Path(folder) / "probe", "true").stderr
    check = next(check for check in json.loads(virtprof("doctor", "--json", status=None).stdout)["checks"] if check["name"] == "bpf")
    if check["status"] != "ok" or "tracing programs are loaded" in said:
        pytest.skip(f"the BPF stack copier is not permitted here: {check['detail']}; or tracing programs are loaded")
    assert "copied by BPF" in said, said


def conda_prefix(package, version=None):
    """Installs a package from conda-forge into the cache, once."""
    prefix = Path(os.environ.get("VIRTPROF_CACHE", Path.home() / ".cache/virtprof")) / "conda" / (f"{package}-{version}" if version else package)
    if not (prefix / "bin").exists():
        need("micromamba")
        wanted = f"{package}={version}" if version else package
        if (done := run("micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", wanted, status=None, timeout=900)).returncode:
            pytest.skip(f"cannot install {wanted}: {done.stderr}")
    return prefix


def conda_program(name):
    """A program that Debian lacks: from PATH, or else from conda-forge."""
    return shutil.which(name) or conda_prefix(name) / "bin" / name
