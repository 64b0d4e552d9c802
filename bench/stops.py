"""What a KVM guest's stacks cost it by each method, with default settings, and how right they are."""

import tempfile
from pathlib import Path

from guests import only
from kvm_lab import BY_HOLDS, BY_KICKS, IntelHost, KvmHost, in_guest, machine_of, running, stacks_of
from measure import print_table
from support import info, share

SHARES = {"sixty": 60, "thirty": 30, "ten": 10}
WITHOUT_STOPS = ("", "--no-hold")
# Each lab, the seconds to record in it, and its methods. The first is the one that the others are compared with.
LABS = [("Intel", IntelHost, 15, {"kicks": ("", ""), "holds": BY_HOLDS, "--no-hold": WITHOUT_STOPS}),
        ("AMD", KvmHost, 40, {"kicks": BY_KICKS, "holds": BY_HOLDS, "BPF alone": ("", "")})]


def measure(host: KvmHost, profile: Path, seconds: int, environment: str, options: str) -> tuple[float, list[str]]:
    """The seconds held for one stack, and the figures to print."""
    said = host.record(f"-a --all-guests --duration {seconds} {options}", profile, environment)
    cost, elapsed = machine_of(profile, "web")["overhead"], info(profile)["seconds"]
    each = cost["guest_pause_seconds"] / max(cost["guest_pauses"], 1)
    stacks = stacks_of(profile, "web", "--process", "split")
    everything = stacks_of(profile, "web")
    working = only(stacks, lambda frames: in_guest(frames) and frames[-1] in SHARES)
    assert working, (said, machine_of(profile, "web"), stacks[:3], host.in_guest("web", "pidof split; dmesg | tail"))
    return each, [f"{cost['guest_pauses'] / elapsed:.0f}", f"{1e6 * each:.0f} us", f"{1e3 * cost['guest_pause_seconds'] / elapsed:.1f} ms",
                  " / ".join(f"{share(working, lambda frames: frames[-1] == name):.1f}" for name in SHARES),
                  *(f"{share(some, lambda frames: '[truncated]' not in frames):.1f}%" for some in (only(everything, in_guest), everything))]


def main() -> None:
    rows = []
    for lab, kind, seconds, methods in LABS:
        with tempfile.TemporaryDirectory() as folder, kind() as host:
            host.start_guest("web")
            host.wait_for_guest("web")
            with running(host, "web", "split"):
                results = {name: measure(host, Path(folder) / "profile", seconds, *how) for name, how in methods.items()}
        rows += [(f"{lab}, {name}", *figures, f"{each / results['kicks'][0]:.1f}") for name, (each, figures) in results.items()]
    print_table(("", "stops a second", "held for each", "held each second", "60 / 30 / 10", "whole: guest's code", "with host's work",
                 "times a kick"), *rows)


if __name__ == "__main__":
    main()
