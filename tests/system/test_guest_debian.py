"""Debian on a disk, with systemd and the programs that users run, after drop_caches and with nothing supplied."""

import re

import pytest

from disk_lab import WORKLOADS, DebianGuest, own_postgres, postgres_command, workload_files
from guests import await_samples, busy_stacks, only, recording
from support import count, info, report, run, share, virtprof

pytestmark = pytest.mark.long


@pytest.fixture(scope="module", params=["ext4", "xfs"])
def guest(request, tmp_path_factory):
    postgres = own_postgres()
    files = {"/opt/postgres": postgres / "programs/opt/postgres", "/usr/lib/debug": postgres / "debug/usr/lib/debug"}
    with DebianGuest(request.param, files | workload_files(tmp_path_factory.mktemp("programs"))) as booted:
        booted.container = booted.make_container()
        yield booted


@pytest.fixture
def profile(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "profile"


def record(guest, profile, command, process):
    with guest.working(command, process), recording(guest, profile):
        await_samples(profile, 5000, "--process", process)
    stacks, facts = busy_stacks(profile), info(profile)
    whole = share(stacks, lambda frames: "[truncated]" not in frames)
    print(f"{whole:.2f}% whole stacks", facts["unnamed"], facts["stacks"])
    assert whole >= 99
    return facts


def covered_by_a_symbol(program, offsets):
    """Those of the offsets in the file that binutils can name."""
    loads = [[int(number, 16) for number in load] for load in re.findall(r"LOAD +(\w+) (\w+) \w+ (\w+)", run("readelf", "-lW", program).stdout)]
    listed = run("nm", "-S", program).stdout + run("nm", "-DS", program).stdout
    symbols = [(int(start, 16), int(size, 16)) for start, size in re.findall(r"^(\w+) (\w+) [TtWi] ", listed, re.M)]
    addresses = [offset - start + address for offset in offsets for start, address, size in loads if 0 <= offset - start < size]
    return [address for address in addresses if any(0 <= address - start < size for start, size in symbols)]


@pytest.mark.parametrize("place", ["outside", "container"])
@pytest.mark.parametrize("process", WORKLOADS)
def test_whole_stacks_and_every_name_that_the_guest_has(guest, profile, tmp_path, process, place):
    facts = record(guest, profile, f"{guest.container if place == 'container' else ''} {WORKLOADS[process]}", process)
    # systemd's services have seccomp filters, for which the kernel has no names.
    in_filters = count(only(busy_stacks(profile), lambda frames: frames[-2:-1] == ["__seccomp_filter_[k]"]))
    assert set(facts["unnamed"]) <= {"total", "no_symbol", "guest_task_gone", "no_mapping"} and facts["unnamed"].get("no_mapping", 0) <= in_filters
    rows = [row for row in report(profile, "--native", "--process", process, "--sort", "mode,image,symbol,address")["rows"] if row["mode"] == "user"]
    unnamed = [row for row in rows if row["symbol"].startswith("[")]
    assert not [row for row in unnamed if row["image"] in ("libc.so.6", "large") and row["self"] > 5], "the guest has all their symbols"
    if process != "large":
        image, path = {"postgres": ("postgres", "/usr/lib/postgresql/15/bin/postgres"), "python3": ("python3.11", "/usr/bin/python3.11"),
                       "php": ("php8.2", "/usr/bin/php8.2")}[process]
        checksum = guest.shell(f"sha1sum {path}").split()[0]
        [program] = [file for file in (tmp_path / "cache").rglob("*") if file.is_file() and run("sha1sum", file).stdout.startswith(checksum)]
        offsets = [int(row["address"].rpartition("+")[2], 16) for row in unnamed if row["image"] == image]
        assert offsets and covered_by_a_symbol(program, offsets) == []


def test_postgres_with_its_debug_package(guest, profile):
    facts = record(guest, profile, postgres_command("/opt/postgres/bin", "/var/lib/postgresql/own", 6001), "postgres")
    rows = [row for row in report(profile, "--process", "postgres", "--sort", "mode,line")["rows"] if row["mode"] == "user"]
    with_lines = sum(row["self"] for row in rows if not row["line"].startswith("["))
    total, in_stubs = sum(row["self"] for row in rows), sum(row["self"] for row in rows if row["line"].endswith("@plt]"))
    print(f"of {total} samples in user code, {with_lines} have lines, and {in_stubs} are in PLT stubs")
    assert facts["unnamed"]["total"] <= 0.01 * facts["samples"]
    assert with_lines >= 0.99 * (total - in_stubs), "the linker makes those stubs, from no source"
    inlined = {row["symbol"] for row in report(profile, "--inline", "--image", "postgres")["rows"]}
    assert "[inlined]" not in inlined and "MemoryContextSwitchTo" in inlined, "their names are in the file that dwz made"
    assert "aset.c" in virtprof("annotate", "-i", profile, "AllocSetAlloc").stdout
