"""One guest is one machine of the profile, however often it is named; two guests stay two."""

import contextlib
import socket
import subprocess

import pytest
from daemons import Daemon
from guests import proxy
from lab import Machine, qemu
from support import info, virtprof, wait_until

pytestmark = pytest.mark.lab


def machines_of(tmp_path, *specs):
    guests = [word for spec in specs for word in ("--guest", spec)]
    said = virtprof("record", *guests, "-F", 10, "--duration", 0.3, "-o", tmp_path / "profile", timeout=300).stderr
    names = [machine["name"] for machine in info(tmp_path / "profile")["machines"]]
    assert said.count("recorded once") == len(specs) - len(names)
    return names


@pytest.fixture
def machine(tmp_path):
    """Its firmware is all that it runs."""
    with Machine(["-name", "fw", "-qmp", f"unix:{tmp_path}/second,server=on,wait=off"], memory=32) as running:
        yield running


def test_by_one_socket_or_two(machine, tmp_path):
    (tmp_path / "link").symlink_to(machine.socket)
    first = f"qemu:{machine.socket}"
    for other in first, f"qemu:{tmp_path}/link", f"qemu:{tmp_path}/second":
        assert machines_of(tmp_path, first, other) == ["fw"]
        assert machines_of(tmp_path, first, other + ",name=late") == ["late"]
    assert machines_of(tmp_path, first + ",name=a", f"qemu:{tmp_path}/second,name=b", f"qemu:{tmp_path}/link") == ["a"]


def test_by_sockets_that_were_handed_to_qemu_as_libvirt_does(tmp_path):
    with contextlib.ExitStack() as stack:
        command, fds = [qemu(), "-accel", "tcg", "-m", "32", "-nic", "none", "-display", "none", "-name", "fw"], []
        for name in "ab":
            listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(str(tmp_path / name))
            listener.listen()
            fds.append(listener.fileno())
            command += ["-chardev", f"socket,id={name},fd={fds[-1]},server=on,wait=off", "-mon", f"{name},mode=control"]
        stack.callback(stack.enter_context(subprocess.Popen(command, pass_fds=fds)).kill)
        assert machines_of(tmp_path, f"qemu:{tmp_path}/a", f"qemu:{tmp_path}/b") == ["fw"]


def test_two_guests_behind_one_proxy_stay_two(machine, tmp_path):
    """Each of the proxy's sockets takes one client only."""
    with Machine(["-name", "other"], memory=32) as other, proxy(tmp_path / "a", machine.socket), proxy(tmp_path / "b", other.socket):
        assert machines_of(tmp_path, f"qemu:{tmp_path}/a", f"qemu:{tmp_path}/b") == ["fw", "other"]


def test_a_guest_that_comes_later_is_one_in_the_daemon(machine, tmp_path):
    with Daemon(tmp_path / "windows", "--guest", f"qemu:{tmp_path}/a", "--guest", f"qemu:{tmp_path}/b", "-F", 49) as daemon:
        wait_until(lambda: daemon.metric("guests") == 0)
        (tmp_path / "a").symlink_to(machine.socket)
        (tmp_path / "b").symlink_to(tmp_path / "second")
        wait_until(lambda: daemon.metric("samples_total") > 300)
        assert daemon.metric("guests") == 1
        daemon.stop()
    assert sum(machine["samples"] > 0 for machine in info(tmp_path / "windows")["machines"]) == 1
