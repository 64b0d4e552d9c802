"""What needs a QEMU in dom0, which is slow under the emulator: HVM domains and channels."""

import pytest
from guests import busy_stacks, in_order
from support import BUILD, VIRTPROF, build_program, share, with_more_time
from waiting import account_of, blamed_on
from xen_lab import XenHost

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def xen(tmp_path_factory):
    programs = [build_program(name, tmp_path_factory.mktemp("programs")) for name in ("split.c", "port_io.c")]
    with XenHost([VIRTPROF], [BUILD / "virtprof-agent", *programs], device_model=True) as host:
        yield host


def assert_shares(profile):
    stacks = busy_stacks(profile, "--process", "split")
    for name, percent in (("sixty", 60), ("thirty", 30), ("ten", 10)):
        assert abs(share(stacks, in_order("main", f"call_{name}", name)) - percent) <= 8, name


def test_an_hvm_domain(xen):
    xen.shell("""domain full hvm 'kernel="/guest/vmlinuz"' 'vga="none"' vnc=0""", timeout=700)
    with xen.running("full", "split"):
        with_more_time(lambda times: assert_shares(xen.record(f"--guest xen:full --duration {30 * times}")[0]))
    with xen.running("full", "port_io -1 0x1f2"):  # of the IDE controller, which QEMU emulates
        xen.shell("model=$(grep -sl qemu-system /proc/[0-9]*/comm | cut -d / -f 3); kill -STOP $model")
        try:
            profile = xen.record("--guest xen:full --no-xenoprof --guest-freq 19 --duration 10")[0]
        finally:
            xen.shell("kill -CONT $model")
    assert blamed_on(account_of(profile, "full"), "host_blocked", "its device model") >= 60


def test_an_agent_on_a_channel_serves_one_recording_after_another(xen):
    channels = '"name=unused,connection=pty","name=org.virtprof.agent,connection=pty"'
    xen.shell(f"domain active pv 'channel=[{channels}]'", timeout=300)
    with xen.running("active", "virtprof-agent --port /dev/hvc1", "split"):
        for _ in range(2):
            assert_shares(xen.record("--guest agent:xen:active -F 199 --duration 6")[0])
