"""The emulator's bias: one run of a mix of real programs, seen from outside and by the guest's own agent."""

import shutil
import tempfile
from pathlib import Path

from guests import WorkingGuest
from measure import print_table
from support import BUILD, PROGRAMS, report, virtprof

SECONDS = 40
MIX = ["perl /bin/words.pl", "while :; do xz -k -c -1 /bin/perl >/dev/null; done", "while :; do find /proc/sys /sys/devices >/dev/null; done"]


def shares(profile: Path, machine: str, keys: str) -> dict[str, float]:
    """The agent cannot see itself take a sample, so neither side's view of that counts."""
    rows = [row for row in report(profile, "--machine", machine, "--sort", "process," + keys)["rows"] if row["process"] != "virtprof-agent"]
    total, sums = sum(row["self"] for row in rows), dict[str, float]()
    for row in rows:
        name = " ".join(row[key] for key in keys.split(","))
        sums[name] = sums.get(name, 0) + 100 * row["self"] / total
    return dict(sorted(sums.items(), key=lambda item: -item[1]))


def main() -> None:
    files = [BUILD / "virtprof-agent", PROGRAMS / "words.pl", *(shutil.which(name) for name in ("perl", "xz", "find"))]
    with tempfile.TemporaryDirectory() as folder, WorkingGuest(files=files, modules=["virtio_console"], agent=True) as guest:
        profile = Path(folder) / "profile"
        with guest.running("virtprof-agent", *MIX):
            virtprof("record", "-o", profile, "--guest", f"agent:unix:{guest.agent_socket},name=agent", "-F", 249,
                     "--guest", f"qemu:{guest.socket},name=outside", "--guest-freq", 249, "--duration", SECONDS, "--no-stacks")
        for keys in "process", "mode", "symbol":
            inside, outside = (shares(profile, machine, keys) for machine in ("agent", "outside"))
            names = list(dict.fromkeys([*list(inside)[:10], *list(outside)[:10]]))
            print_table([keys, "agent", "outside"], *([name, f"{inside.get(name, 0):.1f}%", f"{outside.get(name, 0):.1f}%"] for name in names))
            print()
    print(f"{20 - len(names)} of the ten hottest functions are the same")


if __name__ == "__main__":
    main()
