"""The lab tells a fault of the emulator from one of ours, and only the first earns a test a second run."""

import re
import shutil

import pytest

from lab import Guest
from stale_breakpoints import STALE, crashed_on_one, spins_on_one, traps
from support import ROOT, eventually, run


@pytest.mark.parametrize("trap, byte, stale", [("int3", "0f", True), ("int3", "cc", False), ("invalid opcode", "0f", False)])
def test_a_crash_is_the_emulators_only_if_memory_has_no_breakpoint(trap, byte, stale):
    report = (f"[ 20.6] Oops: {trap}: 0000 [#1] PREEMPT SMP NOPTI\n[ 20.6] RIP: 0010:__schedule+0x98/0xbf0\n"
              f"[ 20.6] Code: 0f 84 85 09 00 00 {byte} <1f> 44 00 00\n[ 20.6] RIP: 0033:0x47b7a0\n[ 20.6] Code: 00 0f 05 <48> 3d\n")
    assert crashed_on_one(report) == stale


@pytest.mark.lab
def test_a_silence_is_the_emulators_only_if_memory_has_no_breakpoint():
    """A kprobe is a true breakpoint, until its byte is put back without the emulator's knowledge."""
    with Guest(cpus=2, kernel_args="sysctl.debug.kprobes-optimization=0") as guest:
        guest.shell("mount -t tracefs t /sys/kernel/tracing; cd /sys/kernel/tracing")
        # After ftrace's call, before which newer kernels have an endbr64.
        offset = guest.shell('for at in 5 9; do echo "p __x64_sys_kill+$at" 2>/dev/null >kprobe_events && break; done; echo $at')
        pc = int(guest.shell("grep ' __x64_sys_kill$' /proc/kallsyms").split()[0], 16) + int(offset)

        def ask(line):
            return int(re.findall(r"0x\w+", guest.hmp(line))[-1], 16)

        original, address = ask(f"x/1xb {pc:#x}"), ask(f"gpa2hva {ask(f'gva2gpa {pc:#x}'):#x}")
        guest.shell("echo 1 >events/kprobes/enable && { while kill -0 $$; do :; done & }")

        def check():
            assert f"{pc:x}" in traps(guest)

        eventually(check)
        assert not spins_on_one(guest)
        with open(f"/proc/{guest.pid}/mem", "r+b", buffering=0) as memory:
            memory.seek(address)
            memory.write(bytes([original]))
        with pytest.raises(AssertionError, match=STALE):
            guest.shell("wait")


FLAWED_TESTS = """
import pathlib
import pytest

@pytest.mark.parametrize("words, failures", [("{stale}", 1), ("{stale} [thrice]", 3), ("{stale} [always]", 99), ("a fault of ours", 1), ("", 0)])
def test_it(words, failures):
    runs = pathlib.Path("runs of " + words)
    with runs.open("a") as file:
        file.write("x")
    if len(runs.read_text()) <= failures:
        pytest.fail(words)
"""


def test_only_the_emulators_victims_run_again_and_at_most_thrice(tmp_path):
    (tmp_path / "tests/system").mkdir(parents=True)
    shutil.copy(ROOT / "pytest.ini", tmp_path)
    shutil.copy(ROOT / "tests/run", tmp_path / "tests")
    (tmp_path / "tests/system/test_flawed.py").write_text(FLAWED_TESTS.format(stale=STALE))
    said = run(tmp_path / "tests/run", "--jobs", 1, "quick", status=1).stdout
    assert said.endswith("\n3 passed, 2 failed, 0 skipped\n")
    assert {path.name.removeprefix("runs of "): len(path.read_text()) for path in tmp_path.glob("runs of *")} == {
        STALE: 2, f"{STALE} [thrice]": 4, f"{STALE} [always]": 4, "a fault of ours": 1, "": 1}
