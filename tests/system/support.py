"""What every system test needs: where things are, and how to run virtprof and read its output."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("VIRTPROF_BUILD", ROOT / "build")).resolve()
VIRTPROF = BUILD / "virtprof"
PROGRAMS = ROOT / "tests" / "programs"


def run(*args, status=0, timeout=120, **options):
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


def folded(profile, *args, unsampled=False):
    """The stacks as (frames from the root, count), sorted: the export promises no order. CPU time that has no
    samples, as when the hypervisor stalls this machine, has no stack, and is left out unless it is asked for."""
    lines = virtprof("export", "-i", profile, "--format", "folded", *args).stdout.splitlines()
    lines = [line for line in lines if unsampled or "[unsampled];" not in line]
    return sorted((stack.split(";"), int(count)) for stack, count in (line.rsplit(" ", 1) for line in lines))


def share(stacks, wanted):
    """The percentage of samples whose frames satisfy `wanted`."""
    total = sum(count for _, count in stacks)
    assert total > 0, "no samples"
    return 100 * sum(count for frames, count in stacks if wanted(frames)) / total


def need(*tools):
    for tool in tools:
        if not shutil.which(tool):
            pytest.skip(f"{tool} is not installed")


def build_program(name, folder, *flags, compiler="gcc", output=None):
    """Compiles tests/programs/NAME without frame pointers."""
    need(compiler)
    program = Path(folder) / (output or Path(name).stem)
    run(compiler, "-O2", "-fomit-frame-pointer", "-D_GNU_SOURCE", "-o", program, PROGRAMS / name, *flags)
    return program


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def start_recording(profile, *args, **options):
    """A recorder in the background, returned once it has begun to sample."""
    Path(profile).unlink(missing_ok=True)
    recorder = subprocess.Popen([str(a) for a in (VIRTPROF, "record", "-o", profile, *args)], **options)
    # The file's 16-byte header comes first, and a chunk just before the sources start.
    wait_until(lambda: recorder.poll() is not None or (Path(profile).exists() and Path(profile).stat().st_size > 16))
    assert recorder.poll() is None
    time.sleep(0.1)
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


def conda_program(name):
    """A program that Debian lacks: from PATH, or else from conda-forge into the cache."""
    prefix = Path(os.environ.get("VIRTPROF_CACHE", Path.home() / ".cache/virtprof")) / "conda" / name
    if not shutil.which(name) and not (prefix / "bin" / name).exists():
        need("micromamba")
        if (done := run("micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", name, status=None, timeout=900)).returncode:
            pytest.skip(f"cannot install {name}: {done.stderr}")
    return shutil.which(name) or prefix / "bin" / name
