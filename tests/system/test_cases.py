"""The field cases in tests/cases, on which profilers give wrong or missing results."""

import pytest
from support import ROOT, folded, need, need_copier, run, share, virtprof

CASES = ROOT / "tests" / "cases"
TOOLS = {"go-stripped": ["go"], "rust-v0": ["rustc"], "lld-layout": ["clang", "ld.lld"], "cxx-templates": ["g++"],
         "short-lived": ["musl-gcc"], "static-musl": ["musl-gcc"], "minidebuginfo": ["xz"]}


def matches(frames, leaf, path):
    rest = iter(frames)
    return leaf in frames[-1] and all(any(part in frame for frame in rest) for part in path)


@pytest.mark.parametrize("case", sorted(path.name for path in CASES.iterdir() if path.is_dir()))
@pytest.mark.slow
def test_case(case, tmp_path):
    need("gcc", *TOOLS.get(case, []))
    if case == "deep-stack":
        need_copier(tmp_path)
    run(CASES / case / "build.sh", tmp_path, timeout=600)
    done = virtprof("record", "-o", tmp_path / "profile", "--", tmp_path / "run", cwd=tmp_path, status=None)
    if done.returncode == 77:
        pytest.skip("this system cannot stage it: " + done.stderr)
    assert done.returncode == 0, done.stderr
    leaf, *path = [line for line in (CASES / case / "expect").read_text().splitlines() if not line.startswith("#")]
    stacks = folded(tmp_path / "profile")
    assert share(stacks, lambda frames: matches(frames, leaf, path[0].split(";") if path else [])) >= 80, stacks[:3]
