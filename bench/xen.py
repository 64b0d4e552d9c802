"""What one sample of a busy domain costs dom0: virtprof, with its stack and names, against Xen's xenctx."""

import re
import tempfile

from measure import print_table
from support import VIRTPROF, build_program, info
from xen_lab import XenHost

RUNS = 40
SECONDS = 15


def seconds_per_run(xen: XenHost, command: str) -> float:
    """CPU time in dom0."""
    loop = f"for run in $(seq {RUNS}); do {command} >/dev/null || exit; done"
    return sum(float(part) for part in re.findall(r"^(?:user|sys) (\S+)", xen.shell(f"time -p sh -c '{loop}'"), re.M)) / RUNS


def recording(xen: XenHost, domain: str, seconds: int) -> tuple[float, int, float]:
    """The CPU time of all of virtprof's processes, the samples of running vCPUs, and the time paused."""
    facts = info(xen.record(f"--guest xen:{domain} --no-xenoprof --max-pause 50 --duration {seconds}")[0])
    cost = facts["overhead"]
    return cost["cpu_seconds"], cost["guest_pauses"], cost["guest_pause_seconds"]


def compare(xen: XenHost, domain: str) -> list[str]:
    xen.shell(f"domain {domain} {domain}", timeout=600)
    with xen.running(domain, "split"):
        xenctx = seconds_per_run(xen, f"xenctx {xen.shell(f'xl domid {domain}').strip()} 0")
        launch = seconds_per_run(xen, "/bin/true")
        short_cpu, short_samples, _ = recording(xen, domain, 2)
        cpu, samples, paused = recording(xen, domain, SECONDS)
    further = (cpu - short_cpu) / (samples - short_samples)
    times = xenctx, xenctx - launch, cpu / samples, further, paused / samples
    return [*(f"{time * 1e3:.2f}" for time in times), f"{cpu / samples / xenctx:.2f}", f"{cpu / samples / (xenctx - launch):.2f}"]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, XenHost([VIRTPROF], [build_program("split.c", folder)]) as xen:
        columns = [compare(xen, domain) for domain in ("pv", "pvh")]
    titles = [
        "xenctx",
        "xenctx, less starting a process",
        f"virtprof, all of a {SECONDS} s recording",
        "virtprof, each further sample",
        "virtprof, the domain's pause",
        "virtprof (all) / xenctx",
        "virtprof (all) / xenctx less its start",
    ]
    print_table(["ms a sample", "PV", "PVH"], *zip(titles, *columns))


if __name__ == "__main__":
    main()
