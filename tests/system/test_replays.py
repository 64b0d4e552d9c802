"""Saved snapshots, named again by the real code. They give exactly the same stacks on any machine, under any load."""

import lzma

import pytest
from runtimes import RUNTIMES
from support import BUILD, ROOT, run

pytestmark = pytest.mark.parsers

REPLAYS = ROOT / "tests" / "replays"
TOOLS = BUILD / "tests" / "tools"


def unpack(name, path):
    path.write_bytes(lzma.decompress((REPLAYS / f"{name}.xz").read_bytes()))
    return path


def assert_stacks(kind, done):
    stacks = [line.split(" ", 1)[1] for line in done.stdout.splitlines()]
    assert stacks == (REPLAYS / f"{kind}.stacks").read_text().splitlines()


def test_the_host(tmp_path):
    unpack("host-program", tmp_path / "scenes")
    assert_stacks("host", run(TOOLS / "replay_host", unpack("host", tmp_path / "saved"), cwd=tmp_path))


@pytest.mark.parametrize("kind", ["emulator", "emulator-arm64", "kvm", "kvm-arm64", "xen-pv", "xen-pvh"])
def test_a_linux_guest(kind, tmp_path):
    assert_stacks(kind, run(TOOLS / "replay_guest", unpack(kind, tmp_path / "saved"), ""))


def test_xen_itself(tmp_path):
    symbols = unpack("xen-host-symbols", tmp_path / "xen-syms")
    assert_stacks("xen-host", run(TOOLS / "replay_guest", unpack("xen-host", tmp_path / "saved"), symbols))


@pytest.mark.parametrize("name", [f"{runtime}-{version or 'debian'}" for runtime in RUNTIMES for version in [None, *RUNTIMES[runtime][2]]] +
                         sorted(path.stem for path in REPLAYS.glob("runtimes/arm64-*.xz")))
def test_a_runtime(name):
    seeds = BUILD / "fuzz-seeds/runtime"
    seeds.mkdir(parents=True, exist_ok=True)
    saved = unpack(f"runtimes/{name}", seeds / name)
    assert run(TOOLS / "replay_runtime", saved).stdout == (REPLAYS / f"runtimes/{name}.stack").read_text()
