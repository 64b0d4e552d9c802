"""A guest's disks are found from KVM's VMM, and in Xen's store."""

import pytest

from disk_lab import WHOLE, blank, ext, large_program, overlay, tool
from guests import assert_share, busy_stacks
from kvm_lab import ONE_CPU, KvmHost
from support import BUILD, VIRTPROF, info, with_more_time
from xen_lab import XenHost

pytestmark = pytest.mark.long
HELPERS = [BUILD / "virtprof-disk", BUILD / "virtprof-confine.so"]
WORK = ("for module in $(cat /mod/order); do insmod $module; done; until [ -e {0} ]; do sleep 1; done; mkdir /disk; mount -t ext4 {0} /disk; "
        "/disk/large & until [ $(cut -d \" \" -f 14 /proc/$!/stat) -ge 20 ]; do sleep 1; done; echo 3 >/proc/sys/vm/drop_caches")


@pytest.fixture
def image(tmp_path):
    for folder in "tree", "images":
        (tmp_path / folder).mkdir()
    large_program(tmp_path / "tree", 4096, "-static")
    return ext(tmp_path / "tree", blank(tmp_path / "images/base"))


def assert_named(profile):
    own = [(frames, samples) for frames, samples in busy_stacks(profile, "--process", "large") if not frames[-1].endswith("_[k]")]
    assert_share(own, WHOLE, 95, samples=100)
    assert not [cause for cause in info(profile)["stacks"] if "disk" in cause or cause == "not_in_guest_memory"]


class HostOfDisks(KvmHost):
    GUEST_MODULES = "virtio_pci virtio_blk crc32c_generic ext4"


def test_kvm(image, tmp_path):
    overlay(image.with_name("top"), "base")
    with HostOfDisks(files=[*HELPERS, tool("qemu-nbd")]) as host:
        host.put(image.parent)
        pid = host.start_guest("one", "-drive file=/top,if=virtio,snapshot=on", prepare=f"mkdir -p /var/tmp; taskset -p {ONE_CPU} $$")
        host.shell(f"in-guest one && in-guest one '{WORK.format('/dev/vda')}'", timeout=900)
        host.record_until(f"--guest kvm:{pid} -F 199", tmp_path / "profile", lambda: assert_named(tmp_path / "profile"))


def test_xen(image):
    with XenHost([VIRTPROF, *HELPERS], domu_modules=["xen-blkfront", "crc32c_generic", "ext4"], modules=["loop", "xen-blkback"]) as xen:
        image.rename(xen.share / "disk")
        # In place of Xen's own script, which needs bash.
        (xen.share / "block").write_text("#!/bin/sh\nxenstore-write $XENBUS_PATH/physical-device 7:0 $XENBUS_PATH/hotplug-status connected\n")
        xen.shell("mkdir /etc/xen/scripts && cp /share/block /etc/xen/scripts && chmod +x /etc/xen/scripts/block && cp /share/disk /tmp && losetup /dev/loop0 /tmp/disk")
        xen.shell("""domain one pv 'disk=["/dev/loop0,raw,xvda,rw"]'""", timeout=600)
        xen.ask("one", WORK.format("/dev/xvda"))
        with_more_time(lambda times: assert_named(xen.record(f"--guest xen:one --max-pause 50 --duration {4 * times}")[0]))
