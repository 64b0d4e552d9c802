"""The guides that need a host with guests, as they are written, in the lab's KVM host. test_manual.py has the others."""

import re

import pytest
from kvm_lab import KvmHost, running
from manual import as_in_guide, shown
from runtimes import SCRIPTS
from support import ROOT, run, with_more_time

pytestmark = pytest.mark.lab


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    """`web` runs the guides' script, and `db` has a slow disk."""
    host = KvmHost(files=[run("gcc", "-print-file-name=libmicrohttpd.so.12").stdout.strip()])
    host.guest_files = [*run(ROOT / "lab/small-python", tmp_path_factory.mktemp("python")).stdout.split(), SCRIPTS / "store.py"]
    with host:
        host.start_guest("web")
        host.db = {"libvirt:db": f"kvm:{host.start_guest('db', '-drive if=virtio,driver=null-co,latency-ns=300000000,size=1M')}"}
        for name in "web", "db":
            host.wait_for_guest(name)
        host.in_guest("db", "for module in $(cat /mod/order); do insmod $module; done; until [ -e /dev/vda ]; do sleep 0.1; done")
        host.in_guest("web", "python3 /bin/store.py >/tmp/ready & until [ -s /tmp/ready ]; do sleep 0.2; done")
        host.shell("cd /tmp; mkdir -p /var/lib; ifconfig lo up")
        yield host


def test_which_guest_is_using_the_cpu(host):
    def check(seconds):
        host.shell(shown("sudo virtprof record --all-guests -F 99 --duration 30 --html flame.html", {"30": 2 * seconds}))
        said = as_in_guide(host.shell, shown("virtprof report --limit 4"), "busy-guest.md")
        assert re.search(r"busiest process\n.* web +python3 ", said) and re.search(r"\nweb .*\n.*\n.* store.py +Catalog.similarity\n", said)
        assert "store.py:15" in as_in_guide(host.shell, shown("virtprof report --symbol Catalog.similarity --sort symbol,line"), "busy-guest.md")
        host.shell("grep -q Catalog.similarity flame.html")

    assert re.search(r"\nweb +kvm:\d+", as_in_guide(host.shell, shown("sudo virtprof guests"), "busy-guest.md"))
    with running(host, "db", "held_up disk /dev/vda >/dev/null"):
        with_more_time(check)
    assert re.search(r"\nweb .*kvm", host.shell(shown("sudo virtprof top") + " -F 49 --duration 2 | cat"))


def test_why_a_guest_is_slow(host):
    def check_disk(seconds):
        host.shell(shown("sudo virtprof record --guest libvirt:db --off-cpu --duration 10", {**host.db, "duration 10": f"duration {2 * seconds}"}))
        assert re.search(r"waiting for I/O  \(stacks: --wait io\)\n(.*\n)+.* io +held_up +fdatasync < commit_record < main, on device /dev/vda",
                         as_in_guide(host.shell, shown("virtprof report"), "slow-guest.md"))

    def check_lock(_):
        assert "held by held_up/hoarder" in as_in_guide(host.shell, shown("sudo virtprof stacks --guest libvirt:db --wait lock"), "slow-guest.md", host.db)

    for scene, check in ("disk /dev/vda", check_disk), ("mutex", check_lock):
        with running(host, "db", f"held_up {scene} >/dev/null"):
            with_more_time(check)


def test_what_happened_last_night(host):
    """The clock is set to each minute in turn, so this comes last."""
    def check(seconds):
        host.shell("rm -rf /var/lib/virtprof")
        for start in "01:59:01", "02:00:01":
            host.shell(f"date -s {start}; " + shown("sudo virtprof daemon --dir /var/lib/virtprof") + f" --duration {2 * seconds}")
        host.shell("date -s 08:00:00")
        assert "Catalog.similarity" in as_in_guide(host.shell, shown("sudo virtprof report -i /var/lib/virtprof --since 02:00 --until 02:01"), "last-night.md")
        compared = shown("sudo virtprof diff /var/lib/virtprof --old 01:59,02:00 --new 02:00,02:01 --machine web")
        assert re.search(r"web: [1-9]\d* samples before, [1-9]\d* after\nCPU time", as_in_guide(host.shell, compared, "last-night.md"))

    with_more_time(check)
    server = int(host.shell("LD_LIBRARY_PATH=/bin " + shown("sudo virtprof serve /var/lib/virtprof") + " 2>/dev/null & echo $!"))
    host.until(f"wget -qO page http://127.0.0.1:7171/ || ! kill -0 {server}")
    host.shell(f"kill {server}; grep -q Catalog.similarity page")
