"""The BPF programs against the BTF and the verifier of each kernel that Debian's suites offer, with kvm_amd and kvm_intel."""

import json

import pytest

from kvm_lab import BareIntelHost, BareKvmHost, machine_of
from lab import fetch_or_skip
from support import ROOT, info, report, virtprof

pytestmark = pytest.mark.lab
SUITES = [line for line in (ROOT / "lab/suites").read_text().splitlines() if not line.startswith("#")]
LOOP = range(1 << 20, (1 << 20) + 13)


@pytest.mark.parametrize("kind", [BareKvmHost, BareIntelHost], ids=["kvm_amd", "kvm_intel"])
@pytest.mark.parametrize("flavour", ["cloud-amd64", *(f"cloud-amd64@{suite}" for suite in SUITES)])
def test_every_program_is_accepted_and_reads_the_right_places(flavour, kind, tmp_path):
    """QEMU 7.2 crashes some of these kernels: a second CPU may run a stale breakpoint while code is patched, and
    cmpxchg16b may corrupt the flags."""
    fetch_or_skip(flavour, tmp_path)
    profile, intel = tmp_path / "profile", kind is BareIntelHost

    def in_loop():
        rows = [row for row in report(profile, "--sort", "mode,address")["rows"] if row["mode"] in ("user", "kernel")]
        assert sum(row["self"] for row in rows) >= 50 and all(int(row["address"], 16) in LOOP for row in rows)
        assert [row["cpu"] for row in machine_of(profile, "loop")["by_cpu"] if row["cpu"] is not None] == [0]

    def with_exits():
        in_loop()
        reasons = {row["reason"] for row in json.loads(virtprof("report", "-i", profile, "--exits", "--json").stdout)["exits"]}
        assert ("io_instruction" if intel else "io") in reasons
        assert (info(profile)["overhead"]["guest_pauses"] > 0) == intel

    with kind(flavour, memory=512, cpus=1, features=",-cx16") as host:
        with host.small_vmm("loop", "qemu") as vmm:
            guest = f"--guest kvm:{vmm},name=loop -F 299"
            said = host.record_until(guest, profile, with_exits, "VIRTPROF_BPF_LOG=1")
            assert ("kicked" if intel else "BPF, with no pause") in machine_of(profile, "loop")["method"], said
            assert "vcpu_unreadable" not in info(profile)["lost"]
            if not intel:  # the rest is the same for both, and slow under Bochs
                host.record_until(f"{guest} --no-bpf", profile, in_loop)
                host.record("-- true", profile)
                assert "stacks by BPF" in machine_of(profile, "host")["method"]
