"""Kernels without BTF or without data symbols, whose layouts and addresses virtprof has to derive."""

import re
from pathlib import Path

import pytest
import test_guest_linux as stock
from guests import WorkingGuest, assert_kernel_names, assert_split, await_share, busy_stacks, debug_kernel, in_order, recording
from lab import Guest, fetch_or_skip
from support import BUILD, ROOT, eventually, info, need, report, run
from test_guest_linux import profile, programs  # fixtures

pytestmark = pytest.mark.lab

BUILT = ["micro", "small"]  # by lab/mkkernel
ARM64 = ["cloud-arm64", "6.12-cloud-arm64", "arm64-16k@sid"]
# What only a kernel's own description gives; see docs/guest-kernels.md.
NEVER = r"""QUEUE_TASK|BPF_.*|TRACER_.*|LATCH_TREES|SAVED_SP|NODE_ID|MODULE_(NODE|INIT.*|REGIONS)|REGION.*|PAGE_(DIRTY|WRITEBACK)
    |DENTRY_ALIASES|INODE|INODE_NAMES|SUPER_(OWN|TYPE)|TYPE_NAME|TREE_.*|btf|bpf_tree|TASK_(ON_CPU|CPU|LAST_RAN|IN_IOWAIT|FILES)
    |QUEUE_(TASK_)?CLOCK|FILES_TABLE|TABLE_.*|FILE_INODE|INODE_(MODE|DEVICE|LOCKS)|SUPER_(NAME|DISK)|LOCKS_.*|FILE_LOCK_.*|PAGE_WAITER_.*|MUTEX_.*|RWSEM_.*"""
NOT_IN_32_BITS = "INODE_GENERATION|PARKED_SP|task_segment"
READ_IN_PART = {"TASK_IN_EXEC", "TASK_STATE", "MOUNT_PUBLIC", "IDS_NUMBERS"}  # so their sizes do not matter


def derived_in(flavour, folder, kernel_file="", seed=(), tree=None):
    """What tests/tools/derive_kernel prints of that kernel, as {case: {name: value}}."""
    modules = [] if flavour in BUILT else ["wp512", "overlay"]
    with Guest(flavour, memory=256, cpus=2, modules=modules, tree=tree, disk=flavour in BUILT) as guest:
        guest.shell("for module in $(cat /mod/order); do insmod $module; done; mount -t tmpfs none /tmp")
        guest.qmp("dump-guest-memory", paging=False, protocol=f"file:{folder}/ram")
    printed = run(BUILD / "tests/tools/derive_kernel", folder / "ram", kernel_file, *seed).stdout
    (folder / "ram").unlink()
    cases = {}
    for case, name, value in map(str.split, printed.splitlines()):
        cases.setdefault(case, {})[name] = value.split(":")[0] if name in READ_IN_PART else value
    assert set(cases) == {"told", "no-symbols", "no-btf", "neither"}
    return cases


def with_text_region(told):
    """Since Linux 6.4 a module's code is the first of its regions, which a derivation takes as plain members."""
    if "MODULE_REGIONS" not in told:
        return told
    assert told["REGION_TEXT"].startswith("0:")
    start = int(told["MODULE_REGIONS"].split(":")[0])
    moved = {name: re.sub(r"^\d+", lambda bits: str(start + int(bits[0])), told[member])
             for name, member in (("MODULE_TEXT", "REGION_BASE"), ("MODULE_TEXT_SIZE", "REGION_SIZE"))}
    return told | moved


def assert_as_told(cases, spared=NEVER):
    told = cases.pop("told")
    for case, derived in cases.items():
        assert derived.items() - with_text_region(told).items() == set(), case
        assert [name for name in told if name not in derived and not re.fullmatch(spared, name, re.X)] == [], case


def long(*values):
    return [pytest.param(value, marks=pytest.mark.long) for value in values]


@pytest.mark.parametrize("flavour", ["cloud-amd64", *long("6.12-cloud-amd64", "cloud-amd64@bullseye", "686-pae", *ARM64)])
def test_all_that_is_derived_is_what_the_kernel_would_have_told(flavour, tmp_path):
    fetch_or_skip(flavour, tmp_path)
    seed = BUILD / "fuzz-seeds/derive" / flavour
    seed.parent.mkdir(parents=True, exist_ok=True)
    if flavour == "686-pae":
        assert_as_told(derived_in(flavour, tmp_path, debug_kernel(flavour, tmp_path), [seed]), f"{NEVER}|{NOT_IN_32_BITS}")
    elif flavour == "cloud-arm64":  # its kallsyms lists only functions
        assert_as_told(derived_in(flavour, tmp_path, debug_kernel(flavour, tmp_path), [seed]))
    else:
        assert_as_told(derived_in(flavour, tmp_path, seed=[seed]))


MOUNTS = {"overlay": "-t overlay -o lowerdir=/bin:/mod none", "subfolder": "-o bind /bin"}


@pytest.mark.parametrize("mount", long(*MOUNTS))
def test_every_program_may_be_on_an_overlay_or_a_mounted_subfolder(mount, tmp_path):
    init = tmp_path / "tree/init"
    init.parent.mkdir()
    init.write_text(f"""#!/bin/busybox sh
        /bin/busybox --install -s /bin; export PATH=/bin; mount -t devtmpfs dev /dev
        insmod /mod/overlay.ko && mount {MOUNTS[mount]} /bin && exec serve""")
    init.chmod(0o755)
    assert_as_told(derived_in("cloud-amd64", tmp_path, tree=init.parent))


def built(flavour):
    need("flex", "bison", "bc")
    return Path(run(ROOT / "lab/mkkernel", flavour, timeout=7200).stdout.strip())


@pytest.mark.parametrize("flavour", long(*BUILT))
def test_the_derived_addresses_are_those_of_the_system_map(flavour, tmp_path):
    cases = derived_in(flavour, tmp_path, built(flavour) / "System.map")
    addresses = {name: value for name, value in cases["told"].items() if name != "modules"}  # none is loaded
    assert {"current_task", "per_cpu_offsets", "root_table", "build_id"} <= set(addresses)
    assert addresses.items() <= cases["neither"].items()


@pytest.fixture(scope="module", params=long(*BUILT))
def guest(request, programs):
    config = (built(request.param) / "config").read_text()
    assert "CONFIG_KALLSYMS_ALL=y" not in config and "CONFIG_DEBUG_INFO_BTF=y" not in config
    with WorkingGuest(request.param, files=programs[0], tree=programs[1], cpus=2, disk=True) as booted:
        booted.flavour = request.param
        yield booted


# These get the answers that a kernel with BTF gives.
test_an_idle_guest_is_idle = stock.test_an_idle_guest_is_idle
test_shares_and_stacks_of_a_program = stock.test_shares_and_stacks_of_a_program
test_go_across_its_stacks = stock.test_go_across_its_stacks
test_threads_and_cgroups = stock.test_threads_and_cgroups
test_the_vdso = stock.test_the_vdso
test_a_perf_map_of_an_earlier_process_is_ignored = stock.test_a_perf_map_of_an_earlier_process_is_ignored
test_exec_never_leaves_a_stale_name = stock.test_exec_never_leaves_a_stale_name


def test_deep_stacks_large_frames_and_signal_stacks(guest, profile):
    stock.test_deep_stacks_large_frames_and_signal_stacks(guest, profile, "stacks")


@pytest.mark.parametrize("guest", long("small"), indirect=True)
def test_a_container_with_generated_code(guest, profile):
    stock.test_a_container_with_generated_code(guest, profile)


def test_kernel_stacks_run_into_the_program(guest, profile):
    with guest.running("guest_load calls", "guest_load faults"), recording(guest, profile):
        await_share(profile, lambda frames: "[truncated]" not in frames, 90, samples=2000)
        for thread, frame, path in stock.WAYS_IN[:2]:
            await_share(profile, in_order(*path), 85, among=lambda frames: frames[0] == thread and frame in frames, samples=30)
    assert_kernel_names(profile, guest.read("/proc/kallsyms"))
    assert "guest_layout_unknown" not in info(profile)["unnamed"]


def test_symbols_that_are_only_on_the_disk(guest, profile):
    with guest.running("/opt/large"):
        guest.shell("echo 3 >/proc/sys/vm/drop_caches")
        with recording(guest, profile):
            eventually(lambda: assert_split(busy_stacks(profile, "--process", "large")))


def test_with_data_symbols_but_no_btf(guest, profile):
    with guest.running("split"), recording(guest, profile, f",kernel={built(guest.flavour) / 'System.map'}"):
        eventually(lambda: assert_split(busy_stacks(profile, "--process", "split")))
    assert report(profile, "--process", "split", "--image", "/bin/split")["rows"]


class BootingGuest(Guest):
    def wait_for_boot(self):
        pass


@pytest.mark.long
def test_a_guest_that_is_met_before_it_has_a_program(programs, profile):
    built("micro")
    with BootingGuest("micro", files=programs[0][:1]) as booting, recording(booting, profile):
        Guest.wait_for_boot(booting)
        booting.shell("split &")
        eventually(lambda: assert_split(busy_stacks(profile, "--process", "split")))
