"""Python, PHP and Ruby on an arm64 host, and from outside an arm64 guest, held to the same stacks as on x86."""

from pathlib import Path

import pytest
import test_php
import test_ruby
from arm64_runtimes import BUILDS, PLACES, RuntimeGuest
from lab import arm64_root
from runtimes import SCRIPTS, SPLITS, measure_split
from support import ARM64_GCC, folded, info, run, share
from test_python import assert_scenes

pytestmark = [pytest.mark.lab, pytest.mark.long, pytest.mark.parametrize("place", PLACES)]
YJIT = ["--yjit", "--yjit-exec-mem-size=8"]
# The flags of each way to run.
WAYS = {
    ("python", None): {"plain": []},
    ("python", "3.13"): {"plain": [], "trampolines": ["-X", "perf"]},
    ("python", "3.14"): {"plain": []},
    **{("php", version): {mode: test_php.jit_flags(mode) for mode in ("disable", "tracing", "function")} for version in (None, "8.4")},
    ("ruby", None): {"plain": []},
    ("ruby", "3.3"): {"plain": []},
    ("ruby", "yjit"): {"yjit": YJIT},
}


def python_extension(version, folder):
    suite, minor = BUILDS["python", version][0], version or "3.11"
    headers = arm64_root(f"libpython{minor}-dev", suite=suite) / "usr/include"
    run(ARM64_GCC, "-O2", "-shared", "-fPIC", f"-I{headers}/python{minor}", "-idirafter", headers, "-o", folder / "extension.so",
        SCRIPTS / "extension.c")
    return folder / "extension.so"


@pytest.fixture(scope="module", params=WAYS, ids=lambda build: f"{build[0]}-{build[1] or 'debian'}")
def guest(request, tmp_path_factory):
    runtime, version = request.param
    files = [SCRIPTS / name for name in (SPLITS[runtime], "scenes.py", "shapes.php", "included.php", "shapes.rb")]
    files += [python_extension(version, tmp_path_factory.mktemp("extension"))] if runtime == "python" else []
    with RuntimeGuest(runtime, version, files) as booted:
        booted.runtime, booted.version, booted.ways = runtime, version, WAYS[request.param]
        booted.shell("export LANG=C.UTF-8 PYTHONDONTWRITEBYTECODE=1; mkdir -p /dev/shm")
        yield booted


def test_shares(guest, place, tmp_path):
    def check():
        assert info(profile)["samples"] >= 1000
        error, whole = measure_split(profile)
        print(f"{way}: off by {error:.1f} points, {whole:.1f}% whole", info(profile)["stacks"])
        assert error <= 5 and whole >= 95
        assert (share(folded(profile), lambda frames: frames[-1].endswith("_[j]")) > 0) == (way in ("tracing", "function", "yjit"))

    for way, flags in guest.ways.items():
        profile = tmp_path / way
        with guest.playing(f"{' '.join(flags)} /bin/{SPLITS[guest.runtime]} 3000") as pid:
            guest.record_until(place, profile, pid, check)


def test_each_way_to_call(guest, place, tmp_path):
    def check():
        assert info(profile)["samples"] >= 1000
        if guest.runtime == "python":
            assert_scenes(folded(profile))
            assert share(folded(profile), lambda frames: "[truncated]" not in frames) >= 95
        elif guest.runtime == "php":
            test_php.assert_shapes(profile, Path("/usr/bin"), guest.version, way)
        else:
            test_ruby.assert_shapes(profile, way == "yjit")

    script = {"python": "scenes.py", "php": "shapes.php 3000", "ruby": "shapes.rb 3000"}[guest.runtime]
    for way, flags in guest.ways.items():
        profile = tmp_path / way
        with guest.playing(f"{' '.join(flags)} /usr/bin/{script}") as pid:
            guest.record_until(place, profile, pid, check)
