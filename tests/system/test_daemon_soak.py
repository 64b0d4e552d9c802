"""Twenty minutes of the daemon at a high rate, with process churn, a guest that reboots, and a server."""

import os
import statistics
import subprocess
import time

import pytest
from backends import Server
from daemons import Daemon, assert_no_gap, footprint, windows
from lab import Guest
from support import build_program, info

import lab

SECONDS = int(os.environ.get("VIRTPROF_SOAK_SECONDS", 1200))
REBOOT_EVERY = 100


@pytest.mark.long
def test_memory_and_descriptors_stay_flat_and_no_window_has_a_gap(tmp_path, monkeypatch):
    monkeypatch.setattr(lab, "LIFETIME", SECONDS + 600)
    split, folder = build_program("split.c", tmp_path, "-static"), tmp_path / "windows"
    short = build_program("split.c", tmp_path, output="short")
    churn = subprocess.Popen([build_program("churn.c", tmp_path), tmp_path, short, "0.0001"])
    work = "while :; do split 0.05; sleep 1; done &"
    readings, reboots = [], 0
    try:
        with Guest(files=[split], reboot=True) as guest, Server() as server:
            guest.shell(work)
            targets = "-p", churn.pid, "--guest", f"qemu:{guest.socket},name=lab"
            with Daemon(folder, *targets, "-F", 1999, "--guest-freq", 199, "--window", 10, server.option) as daemon:
                began = time.monotonic()
                while (elapsed := time.monotonic() - began) < SECONDS:
                    if elapsed > (reboots + 0.5) * REBOOT_EVERY:
                        guest.send("reboot -f")
                        guest.wait_for_boot()
                        guest.shell(work)
                        reboots += 1
                    readings.append((elapsed, *footprint(daemon.family())))
                    time.sleep(2)
                daemon.stop()
    finally:
        churn.kill()
        churn.wait()

    quarters = [[r for r in readings if i <= 4 * r[0] / SECONDS < i + 1] for i in range(4)]
    memory, descriptors = ([statistics.median(r[column] for r in quarter) for quarter in quarters] for column in (1, 2))
    whole = info(folder)
    print(f"\n{reboots} reboots; MB by quarter {memory}, at most {max(r[1] for r in readings)}; descriptors {descriptors}")
    print(f"{len(windows(folder))} windows, {whole['samples']} samples, lost {whole['lost']}, {whole['overhead']}")
    assert max(r[1] for r in readings) < 100
    assert memory[3] <= memory[1] * 1.05 + 1 and descriptors[3] <= descriptors[1] + 2
    parts = assert_no_gap(windows(folder))
    assert sum(part.duration for part in parts) / 1e9 >= SECONDS
    assert all(part.total(machine="host") and part.total(guest="lab") for part in parts if part.duration > 5e9)
    assert sum(part.total(guest="lab", process="split") for part in parts[-4:]) > 0
    assert whole["complete"] and server.total() == whole["samples"] - sum(machine["idle"] for machine in whole["machines"])
