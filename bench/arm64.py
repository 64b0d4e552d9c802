"""The 60/30/10 workload on arm64, with signed return addresses and no frame pointers: on a host, and in two kinds of guest."""

import json
import tempfile
from pathlib import Path

from arm64_guests import Arm64Guest
from arm64_hosts import Arm64Host, Arm64KvmHost
from guests import await_samples, busy_stacks, in_order, only, recording
from kvm_lab import in_guest, running, stacks_of
from measure import print_table
from support import build_arm64, count, folded, share

Stacks = list[tuple[list[str], int]]
PEER = "perf record -q -F 999 --call-graph dwarf -o perf.data split 5 && perf script --no-inline -i perf.data >/dev/null"
OURS = "virtprof record -o profile -- split 5 2>/dev/null && virtprof script -i profile >/dev/null"


def row(title: str, stacks: Stacks) -> list[str]:
    shares = [share(stacks, in_order("call_" + name, name)) for name in ("sixty", "thirty", "ten")]
    return [title, f"{count(stacks):,}", *(f"{each:.1f}" for each in shares), f"{share(stacks, in_order('_start', 'main')):.1f}"]


def seconds(host: Arm64Host, command: str) -> float:
    """Of CPU time, which here is a count of instructions."""
    (clock,) = json.loads(host.shell(f"virtprof stat --json -e task-clock -- sh -c '{command}'"))["events"]
    return float(clock["value"]) / 1e9


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        profile = Path(folder) / "profile"
        with Arm64Host() as host:
            host.record("-- split 5", profile)
            rows = [row("a host, on cycles", folded(profile))]
            alone = seconds(host, "split 5")
            ours, perfs = seconds(host, OURS) - alone, seconds(host, PEER) - alone
        with Arm64Guest("cloud-arm64", files=[build_arm64("split.c", folder)]) as guest, guest.running("exec split"), recording(guest, profile):
            await_samples(profile, 5000, "--process", "split")
        rows.append(row("an emulated guest", busy_stacks(profile, "--process", "split")))
        with Arm64KvmHost() as kvm:
            vmm = kvm.start_guest("web")
            kvm.wait_for_guest("web")
            with running(kvm, "web", "split"):
                kvm.record(f"--guest kvm:{vmm} --duration 5", profile)
        rows.append(row("a KVM guest, on cycles", only(stacks_of(profile, "web", "--process", "split"), in_guest)))
    print_table(["", "samples", "sixty, %", "thirty, %", "ten, %", "whole, %"], *rows)
    print(f"\nTo record 5 s and print each stack, virtprof takes {ours:.2f} s of CPU time, and perf {perfs:.2f} s: {perfs / ours:.1f} times as much")


if __name__ == "__main__":
    main()
