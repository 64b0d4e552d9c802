"""Debian's runtimes in a guest that boots from a disk, with nothing supplied."""

import pytest

from disk_lab import DebianGuest
from guests import await_samples, recording
from runtimes import RUNTIMES, SCRIPTS, SPLITS, compile_java, measure_split
from support import eventually, info
from waiting import assert_java_locks, stacks

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    files = {"/opt/scripts": SCRIPTS}
    if (SCRIPTS / SPLITS["java"]).exists():
        files["/opt/classes"] = compile_java(tmp_path_factory.mktemp("classes"), None, SCRIPTS / SPLITS["java"], SCRIPTS / "Contend.java")
    with DebianGuest("ext4", files) as booted:
        booted.container = booted.make_container()
        yield booted


@pytest.mark.parametrize("place", ["outside", "container"])
@pytest.mark.parametrize("runtime", RUNTIMES)
def test_shares_and_whole_stacks(guest, tmp_path, monkeypatch, runtime, place):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    profile, process = tmp_path / "profile", RUNTIMES[runtime][0]
    script = "-cp /opt/classes Split" if runtime == "java" else f"/opt/scripts/{SPLITS[runtime]}"
    with guest.working(f"-p StandardOutput=truncate:/run/said {guest.container if place == 'container' else ''} {process} {script} 3000", process):
        guest.until("[ -s /run/said ]", timeout=900)  # a JVM takes long to start
        with recording(guest, profile):
            await_samples(profile, 8000, "--process", process)
    error, whole = measure_split(profile, "--process", process)
    print(f"off by {error:.1f} points, {whole:.1f}% whole", info(profile)["stacks"], info(profile)["unnamed"])
    assert error <= 5 and whole >= 98


def test_javas_contended_locks(guest):
    guest.shell("rm -f /run/said; systemd-run --quiet --collect --unit=work -p StandardOutput=truncate:/run/said java -cp /opt/classes Contend")
    try:
        guest.until("[ -s /run/said ]", timeout=900)
        eventually(lambda: assert_java_locks(stacks("--guest", f"qemu:{guest.socket}")))
    finally:
        guest.shell("systemctl stop work")
