"""Runs command lines that people typed for OProfile, as they are, in lab guests."""

import functools
import shlex

import pytest
from support import BUILD, ROOT, VIRTPROF

COMMANDS = ROOT.parent / "shared/oprofile-commands.txt"
FILES = [VIRTPROF, BUILD / "virtprof-oprofile"]
NAMES = "opcontrol oprofiled operf ocount opreport opannotate oparchive opgprof ophelp"
SET_UP = (f"for name in {NAMES}; do ln -s virtprof-oprofile /bin/$name; done; export HOME=/root; mkdir -p /root /boot; "
          "printf '#!/bin/sh\\nexec \"$@\"\\n' >/bin/sudo; chmod +x /bin/sudo")


@functools.cache
def all_lines():
    if not COMMANDS.exists():
        pytest.skip(f"{COMMANDS} is not there")
    return [line.partition("  # expect")[0] for line in COMMANDS.read_text().splitlines() if "# expect" in line]


def line(part):
    """The one line that is `part`, or else has it."""
    (found,) = [text for text in all_lines() if text == part] or [text for text in all_lines() if part in text]
    return found


def typed(guest, part, status=0):
    return guest.shell(f"sh -c {shlex.quote(line(part))}", status=status)
