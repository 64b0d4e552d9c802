"""What every runtime must show on the host, with its default flags."""

import contextlib
import os
import subprocess

import pytest

from runtimes import measure_split, record_running, split_command, versions
from support import need_copier

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def two_busy_loops():
    loops = [subprocess.Popen(["sh", "-c", f"while kill -0 {os.getpid()}; do :; done"]) for _ in range(2)]
    try:
        yield
    finally:
        for loop in loops:
            loop.kill()
            loop.wait()


@versions()
@pytest.mark.parametrize("bpf", [True, False], ids=["bpf", "no-bpf"])
@pytest.mark.parametrize("crowd", [contextlib.nullcontext, pytest.param(two_busy_loops, marks=pytest.mark.long)], ids=["alone", "crowded"])
def test_shares_and_whole_stacks(tmp_path, runtime, version, bpf, crowd):
    if bpf:
        need_copier(tmp_path)
    command = split_command(runtime, version, tmp_path, 600)
    with crowd():
        # With that many samples, chance alone is within 3 points in all but one run of a million.
        facts = record_running(tmp_path / "profile", command, *([] if bpf else ["--no-bpf"]), samples=6500)
    error, whole = measure_split(tmp_path / "profile")
    print(f"off by {error:.1f} points, {whole:.1f}% whole", facts["stacks"], facts["unnamed"])
    assert error <= (3 if bpf else 5) and whole >= 98
