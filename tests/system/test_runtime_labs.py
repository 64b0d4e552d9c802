"""A script in a guest of each hypervisor, and on a whole machine. The other runtimes go through the same code."""

import pytest

from guests import WorkingGuest, recording
from kvm_lab import BY_HOLDS, BY_KICKS, KvmHost, running
from runtimes import SCRIPTS, measure_split
from support import ROOT, VIRTPROF, eventually, info, run
from xen_lab import XenHost

pytestmark = pytest.mark.lab
SPLIT = "python3 /bin/split.py 3000 >/tmp/ready"
AWAIT = "until [ -s /tmp/ready ]; do sleep 0.2; done; rm /tmp/ready"


@pytest.fixture
def profile(tmp_path):
    return tmp_path / "profile"


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    return [*run(ROOT / "lab/small-python", tmp_path_factory.mktemp("python")).stdout.splitlines(), SCRIPTS / "split.py"]


def assert_split(profile, *filters, whole=98):
    """Call it through `eventually`: the samples before the script is found soon count for little."""
    assert info(profile)["samples"] >= 500
    error, own = measure_split(profile, "--process", "python3", *filters)
    print(f"off by {error:.1f} points, {own:.1f}% whole", info(profile)["stacks"])
    assert error <= 5 and own >= whole


@pytest.fixture(scope="module")
def guest(python):
    with WorkingGuest(files=[VIRTPROF, *python]) as booted:
        yield booted


def test_under_qemu(guest, profile):
    with guest.running(f"exec {SPLIT}"):
        guest.shell(AWAIT)
        with recording(guest, profile):
            eventually(lambda: assert_split(profile))


@pytest.mark.parametrize("options", ["", "--no-bpf"])
def test_on_a_whole_machine(guest, profile, options):
    with guest.running(f"exec {SPLIT}"):
        guest.shell(AWAIT)
        guest.record_inside_until(profile, f"-a -F 199 {options}", lambda: assert_split(profile, whole=95))


@pytest.fixture(scope="module")
def kvm(python):
    host = KvmHost(files=python)
    host.guest_files = python
    with host:
        host.web = host.start_guest("web")
        host.wait_for_guest("web")
        yield host


@pytest.mark.long
@pytest.mark.parametrize("environment, options", [("", ""), BY_KICKS, BY_HOLDS], ids=["at once", "kicks", "holds"])
def test_under_kvm(kvm, profile, environment, options):
    with running(kvm, "web", SPLIT):
        kvm.in_guest("web", AWAIT)
        kvm.record_until(f"--guest kvm:{kvm.web} -F 99 --max-pause 20 {options}", profile, lambda: assert_split(profile, whole=95), environment)


@pytest.mark.long
def test_on_a_host_beside_its_kvm_guests(kvm, profile):
    """Their BPF programs take the place of the one that copies stacks."""
    pid = int(kvm.shell(f"{SPLIT} & echo $!"))
    try:
        kvm.shell(AWAIT)
        kvm.record_until("-a --all-guests -F 99", profile, lambda: assert_split(profile, "--machine", "host", whole=95))
    finally:
        kvm.shell(f"kill {pid}")


@pytest.fixture(scope="module")
def xen(python):
    with XenHost([VIRTPROF], python) as host:
        host.shell("domain pv pv && domain pvh pvh", timeout=600)
        yield host


@pytest.mark.long
@pytest.mark.parametrize("domain", ["pv", "pvh"])
def test_under_xen(xen, domain):
    with xen.running(domain, SPLIT):
        xen.ask(domain, AWAIT)
        with xen.recording(f"--guest xen:{domain} --no-xenoprof --max-pause 50") as (profile, _):
            eventually(lambda: assert_split(profile, whole=95), seconds=400)


@pytest.mark.long
def test_under_xen_under_qemu(xen, profile):
    with xen.running("pv", SPLIT):
        xen.ask("pv", AWAIT)
        with recording(xen, profile, f",xen={xen.symbols}"):
            eventually(lambda: assert_split(profile, whole=90))
