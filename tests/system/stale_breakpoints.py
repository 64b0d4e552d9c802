"""Recognizes one fault of QEMU's emulator. Linux patches its own code by way of a breakpoint, as when a tracepoint is turned
on. If another emulated CPU translates the code just then, it may keep the breakpoint when memory no longer has it."""

import re
import time

# tests/run gives a test that fails with these words a new lab.
STALE = "the emulator kept a breakpoint that is not in memory"


def crashed_on_one(console):
    """As newer kernels do. Their report shows the code in memory, with a mark after the byte that trapped."""
    return any(byte != "cc" for byte in re.findall(r"int3: 0000 .*?Code:[0-9a-f ]*? (\w\w) <", console, re.DOTALL))


def traps(machine):
    """The addresses of the breakpoints that its kernel meets within a moment."""
    log = machine.folder / "interrupts"
    machine.hmp(f"logfile {log}")
    machine.hmp("log int")
    time.sleep(0.05)
    machine.hmp("log none")
    found = set(re.findall(r"v=03 .* cpl=0 .* pc=(\w+)", log.read_text(errors="replace")))
    log.unlink()
    return found


def spins_on_one(machine):
    """As Linux 6.1 does. One that is only being patched away does not trap any more once it has left memory."""
    gone = {pc for pc in traps(machine) if re.search(r": 0x(?!cc)", machine.hmp(f"x/1xb 0x{pc}"))}
    return bool(gone and gone & traps(machine))
