"""The emulator's bias: the same run of real programs, seen from outside and by the guest's own agent."""

import shutil
import tempfile
from collections import Counter
from pathlib import Path

from guests import WorkingGuest
from measure import print_table
from support import BUILD, PROGRAMS, build_program, report, virtprof

MIX = ["/bin/perl /bin/words.pl", "while :; do /bin/xz -c -1 /bin/perl; done >/dev/null",
       "while :; do /bin/find /proc/sys /sys/devices; done >/dev/null"]


def record_both(guest: WorkingGuest, profile: Path, seconds: int, *commands: str) -> None:
    with guest.running("virtprof-agent", *commands):
        virtprof("record", "-o", profile, "--duration", seconds, "--no-stacks", "-F", 249, "--guest-freq", 249, "--max-pause", 50,
                 "--guest", f"agent:unix:{guest.agent_socket},name=agent", "--guest", f"qemu:{guest.socket},name=outside")


def shares(profile: Path, machine: str, key: str) -> dict[str, float]:
    """In percent, the largest first. Stripped code is no function, and is left out."""
    counts = Counter({row[key]: row["self"] for row in report(profile, "--machine", machine, "--sort", key)["rows"]})
    return {name: 100 * count / counts.total() for name, count in counts.most_common() if name[0] != "["}


def compare(profile: Path, key: str) -> int:
    """Prints the ten hottest of each view, and returns how many they share."""
    inside, outside = shares(profile, "agent", key), shares(profile, "outside", key)
    names = list(dict.fromkeys([*list(inside)[:10], *list(outside)[:10]]))
    print_table([key, "agent", "outside"], *([n, f"{inside.get(n, 0):.1f}%", f"{outside.get(n, 0):.1f}%"] for n in names), [""] * 3)
    return 20 - len(names)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        profile, leaf = Path(folder) / "profile", build_program("leaf.c", folder)
        files = [BUILD / "virtprof-agent", leaf, PROGRAMS / "words.pl", *map(shutil.which, ("perl", "xz", "find"))]
        with WorkingGuest(files=files, modules=["virtio_console"], agent=True) as guest:
            record_both(guest, profile, 60, *MIX)
            compare(profile, "process"), compare(profile, "mode")
            print(f"{compare(profile, 'symbol')} of the ten hottest functions are the same\n")
            record_both(guest, profile, 5, "leaf")
        emulated = [shares(profile, machine, "symbol").get("straight_line", 0) for machine in ("agent", "outside")]
        virtprof("record", "-o", profile, "--", leaf, 1)
        native = shares(profile, "host", "symbol")["straight_line"]
    print_table(["", "agent", "outside", "not emulated"], ["a leaf of one block", *(f"{s:.1f}%" for s in (*emulated, native))])


if __name__ == "__main__":
    main()
