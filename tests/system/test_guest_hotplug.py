"""vCPUs that are plugged into a running guest."""

import pytest
from guests import recording
from lab import Guest
from support import build_program, info, report, wait_until

pytestmark = pytest.mark.long


def test_the_count_is_of_the_vcpus_that_are_there_whatever_their_numbers(tmp_path):
    profile = tmp_path / "profile"
    with Guest(files=[build_program("split.c", tmp_path)], cpus="1,maxcpus=4,sockets=4,cores=1") as guest, recording(guest, profile):
        guest.qmp("device_add", driver="qemu64-x86_64-cpu", **{"socket-id": 3, "core-id": 0, "thread-id": 0})
        guest.shell("until echo 1 >/sys/devices/system/cpu/cpu1/online; do sleep 0.3; done; taskset 2 split &")
        wait_until(lambda: report(profile, "--cpu", 3, "--process", "split")["total"] > 0)
    (machine,) = info(profile)["machines"]
    assert machine["cpus"] == 2 and {row["cpu"] for row in machine["by_cpu"]} == {0, 3}
