"""One arm64 guest under QEMU's emulator, with virtprof given nothing but the socket. Its kernel lists only functions, and
isolates its page tables. test_guest_arm64_kernels.py has the rest."""

import pytest
import test_guest_linux as stock
from arm64_guests import Arm64Guest, assert_kernel_stacks, build_programs
from guests import assert_hard_stacks, assert_split, busy_stacks, hard_stack_commands, recording
from support import BUILD, eventually, info, run, share
from test_guest_linux import profile  # a fixture
from waiting import assert_deadlock, stacks, the_one

pytestmark = pytest.mark.lab


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    with Arm64Guest("cloud-arm64", files=build_programs(tmp_path_factory.mktemp("programs")), kernel_args="kpti=1", cpus=2, memory=256) as booted:
        yield booted


test_an_idle_guest_is_idle = stock.test_an_idle_guest_is_idle


def test_shares_and_stacks_of_a_program_that_signs_its_return_addresses(guest, profile):
    with guest.running("exec split"), recording(guest, profile):
        eventually(lambda: assert_split(busy_stacks(profile, "--process", "split")))
    assert info(profile)["machines"][-1]["method"].startswith("vCPU threads held")


def test_kernel_stacks_run_into_the_program(guest, profile):
    assert_kernel_stacks(guest, profile, 500)
    assert share(busy_stacks(profile), lambda frames: frames[-1].startswith("[") and frames[-1].endswith("_[k]")) <= 1


def test_deep_stacks_large_frames_and_signal_stacks(guest, profile):
    with guest.running(*hard_stack_commands()), recording(guest, profile):
        eventually(lambda: assert_hard_stacks(busy_stacks(profile, "--process", "stacks")))


def test_a_dump_has_the_tasks_that_the_paused_guest_had(guest, tmp_path):
    """The dump also gives the fuzzers their seeds."""
    def take():
        guest.qmp("stop")
        try:
            live = stacks("--guest", guest.spec)
            assert_deadlock(live)
            busy = the_one(live, "_start", "main", "call_")
            assert busy["wait"] == "running" and busy["frames"][-1] in ("sixty", "thirty", "ten")
            guest.qmp("dump-guest-memory", paging=False, protocol=f"file:{tmp_path}/core")
            return live
        finally:
            guest.qmp("cont")

    with guest.running("exec held_up deadlock >/dev/null", "exec split"):
        live = eventually(take)
    assert stacks("--guest", f"dump:{tmp_path}/core") == live
    assert all(task["stack"] == "complete" for task in live if task["wait"] == "idle")
    (BUILD / "fuzz-seeds/derive").mkdir(parents=True, exist_ok=True)
    run(BUILD / "tests/tools/derive_kernel", tmp_path / "core", "", BUILD / "fuzz-seeds/derive/cloud-arm64")
    run(BUILD / "tests/tools/guest_seeds", tmp_path / "core", BUILD / "fuzz-seeds", "cloud-arm64")
    (tmp_path / "core").unlink()
