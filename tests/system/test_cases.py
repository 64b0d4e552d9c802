"""The field cases in tests/cases, on which profilers give wrong or missing results."""

import os

import pytest
from support import ROOT, folded, need, need_copier, run, share, virtprof

CASES = ROOT / "tests" / "cases"
TOOLS = {"go-stripped": ["go"], "rust-v0": ["rustc"], "lld-layout": ["clang", "ld.lld"], "cxx-templates": ["g++"],
         "short-lived": ["musl-gcc"], "static-musl": ["musl-gcc"], "minidebuginfo": ["xz"]}
# The CPU seconds of the hot function in cases that make hundreds of processes. What those cost the kernel is
# sampled too, and on a busy virtual machine passes a fifth, so the function is held to its own time.
SHORT_TASKS = {"short-lived": 300 * 0.003, "vfork-child": 750 * 0.0014}


def matches(frames, leaf, path):
    rest = iter(frames)
    return leaf in frames[-1] and all(any(part in frame for frame in rest) for part in path)


@pytest.mark.parametrize("case", sorted(path.name for path in CASES.iterdir() if path.is_dir()))
@pytest.mark.slow
def test_case(case, tmp_path):
    need("gcc", *TOOLS.get(case, []))
    if case == "deep-stack":
        need_copier(tmp_path)
    if case == "vfork-child" and os.geteuid() != 0:
        pytest.skip("only root gets the samples of tasks that are shorter than a period")
    run(CASES / case / "build.sh", tmp_path, timeout=600)
    done = virtprof("record", "-o", tmp_path / "profile", "--", tmp_path / "run", cwd=tmp_path, status=None)
    if done.returncode == 77:
        pytest.skip("this system cannot stage it: " + done.stderr)
    assert done.returncode == 0, done.stderr
    leaf, *path = [line for line in (CASES / case / "expect").read_text().splitlines() if not line.startswith("#")]
    stacks = folded(tmp_path / "profile")

    def is_expected(frames):
        return matches(frames, leaf, path[0].split(";") if path else [])

    if case in SHORT_TASKS:
        assert sum(count for frames, count in stacks if is_expected(frames)) >= 0.8 * 999 * SHORT_TASKS[case]
        stacks = [(frames, count) for frames, count in stacks if not frames[-1].endswith("_[k]")]
    assert share(stacks, is_expected) >= 80, stacks[:3]
