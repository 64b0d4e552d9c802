"""The daemon on a whole machine, which is a guest, and with a guest that comes and goes."""

import os
import re
import shutil
import time

import pytest
from daemons import Daemon, pprof_of
from guests import WorkingGuest
from lab import Machine
from support import BUILD, VIRTPROF, build_program, folded, info, need, report, run, share, virtprof, wait_until

pytestmark = pytest.mark.lab
CONTAINER = "docker-" + "5e" * 32 + ".scope"


@pytest.mark.long
def test_the_units_capabilities_a_full_disk_and_a_clock_step(tmp_path):
    need("setpriv")
    unit = (BUILD / "packaging" / "virtprof.service").read_text()
    capabilities = " ".join(re.findall(r"^CapabilityBoundingSet=(.*)", unit, re.M)).lower().split()
    confined = "confine --no-new-privs --bounding-set -all," + ",".join("+" + name[4:] for name in capabilities)
    files = VIRTPROF, build_program("split.c", tmp_path), shutil.copy(shutil.which("setpriv"), tmp_path / "confine")
    with WorkingGuest(files=files) as guest:
        def await_log(text):
            guest.shell(f"until grep -q '{text}' /tmp/log; do kill -0 $daemon || break; sleep 0.3; done; cat /tmp/log; kill -0 $daemon")

        guest.shell(f"mkdir /c /w && mount -t cgroup2 none /c && mount -t tmpfs -o size=2m none /w && mkdir /c/{CONTAINER}")
        guest.shell("cp /bin/split /tmp/gone; chmod 755 / /tmp; confine --reuid 1000 /tmp/gone &")
        guest.until("pidof gone")
        guest.shell("rm /tmp/gone")
        guest.shell(f"echo $! >/c/{CONTAINER}/cgroup.procs")
        # The stock kernel takes all of them, and another setting does without one.
        guest.shell(f"{confined} virtprof daemon --dir /tmp/stock -a --no-stacks --duration 0.1")
        guest.shell("echo 2 >/proc/sys/kernel/perf_event_paranoid")
        guest.shell(f"{confined},-sys_admin virtprof daemon --dir /w -F 99 --window 1 --max-age 1h --metrics-file /tmp/metrics 2>/tmp/log & daemon=$!")
        await_log("recording at")
        guest.until("ls /w/00000002-*")
        guest.shell("date -s @$(($(date +%s) + 86400))")
        await_log("the clock was set by +86")
        guest.shell("cat /dev/zero >/w/filler", status=1)
        await_log("No space left")
        guest.until("grep -q '^virtprof_lost_samples_total.* [1-9]' /tmp/metrics")
        guest.shell("rm /w/filler")
        await_log("can be written again")
        guest.until("virtprof report -i /w --since @$(($(date +%s) - 3600)) 2>&1 | grep -q sixty")
        guest.shell("kill $daemon; wait $daemon; tar -cf /tmp/windows.tar -C /w .")
        (tmp_path / "windows.tar").write_bytes(guest.read_bytes("/tmp/windows.tar"))
    folder = tmp_path / "windows"
    folder.mkdir()
    run("tar", "-xf", tmp_path / "windows.tar", "-C", folder)
    whole = info(folder)
    assert whole["lost"]["not_written"] > 0 and "BPF" in whole["machines"][0]["method"]
    assert any(folder.glob("00000001-*")), "setting the clock ages nothing"
    assert 0 < report(folder, "--since", f"@{time.time() + 3600}")["total"] < whole["samples"]
    stacks = folded(folder, "--cgroup", "/" + CONTAINER)
    assert share(stacks, lambda frames: frames[0] == "gone" and "main" in frames) > 90
    kernel = [row for row in report(folder, "--sort", "mode,symbol")["rows"] if row["mode"] == "kernel"]
    assert sum(row["self"] for row in kernel if row["symbol"].startswith("[")) < 0.1 * sum(row["self"] for row in kernel)


def test_a_guest_that_comes_and_goes_keeps_its_name_and_leaves_nothing_behind(tmp_path):
    folder, socket = tmp_path / "windows", tmp_path / "qmp"
    descriptors = []

    def open_files():
        return len(os.listdir(f"/proc/{daemon.process.pid}/fd"))

    with Daemon(folder, "--guest", f"qemu:{socket},name=web", "--window", 1, "-F", 99) as daemon:
        for _ in range(2):
            with Machine(memory=32) as machine:
                socket.symlink_to(machine.socket)
                before = daemon.metric("samples_total")
                wait_until(lambda: daemon.metric("samples_total") > before + 20)
                socket.unlink()
            wait_until(lambda: daemon.metric("guests") == 0)
            descriptors.append(open_files())
        wait_until(lambda: open_files() <= descriptors[0] + 1)  # windows that have ended stay open for a while
        daemon.stop()
    assert [machine["name"] for machine in info(folder)["machines"]] == ["web"]
    assert pprof_of(folder).total(guest="web") > 40 and "it is not recorded" in virtprof("info", "-i", folder).stdout
