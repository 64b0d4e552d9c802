"""Xen's options on a machine that is no dom0."""

from pathlib import Path

import pytest
from support import IS_ARM64, virtprof

pytestmark = pytest.mark.skipif(Path("/proc/xen/privcmd").exists(), reason="this machine may be a dom0")


@pytest.mark.parametrize(
    "arguments, status, words",
    [
        ("--guest xen:1", 1, "not a Xen dom0"),
        ("--guest agent:xen:web", 1, "not a Xen dom0"),
        ("--guest xen:1 -e xen:cycles", 1, "not a Xen dom0"),
        ("--guest xen:1 -e xen:cycels", 2, "did you mean 'cycles'"),
        ("--guest xen:1 -e xen:cycles:100", 2, "must be from 50000"),
        ("--guest xen:1 -e xen:cycles,xen:cycles", 2, "given twice"),
        ("-e xen:cycles -- true", 2, "for whole domains"),
        ("-e XEN:Cycles:50000 -- true", 2, "xen:cycles is counted by Xenoprof"),
    ],
)
def test_they_are_refused_before_anything_starts(tmp_path, arguments, status, words):
    words = words.replace("not a Xen dom0", "Xen on Arm") if IS_ARM64 else words
    assert words in virtprof("record", "-o", tmp_path / "profile", *arguments.split(), status=status).stderr
    assert not list(tmp_path.iterdir())
