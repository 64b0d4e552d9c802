"""PHP's and Ruby's compiled code in an emulated guest, where the pc lags behind the other registers."""

import pytest

from disk_lab import DebianGuest
from guests import await_samples, recording
from runtimes import SCRIPTS, SPLITS, measure_split
from support import folded, info, share
from test_php import jit_flags

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def guest():
    with DebianGuest("ext4", {"/opt/scripts": SCRIPTS}) as booted:
        yield booted


@pytest.mark.parametrize("runtime, flags", [("php", jit_flags("tracing")), ("php", jit_flags("function")), ("ruby", ["--yjit", "--yjit-exec-mem-size=8"])],
                         ids=["php-tracing", "php-function", "ruby-yjit"])
def test_compiled_code(guest, tmp_path, monkeypatch, runtime, flags):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    profile = tmp_path / "profile"
    with guest.working(f"-p StandardOutput=truncate:/run/said {runtime} {' '.join(flags)} /opt/scripts/{SPLITS[runtime]} 3000", runtime):
        guest.until("[ -s /run/said ]", timeout=900)
        with recording(guest, profile):
            await_samples(profile, 4000, "--process", runtime)
    # Compiled code cannot be stepped over until the process has been found, and has its capture program.
    error, whole = measure_split(profile, "--process", runtime, "--time", "1,")
    print(f"off by {error:.1f} points, {whole:.1f}% whole", info(profile)["stacks"], info(profile)["unnamed"])
    assert error <= 5 and whole >= 98
    assert share(folded(profile, "--process", runtime), lambda frames: any(frame.endswith("spin_[j]") for frame in frames)) > 80
