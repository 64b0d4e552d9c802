"""Cases on which profilers give wrong or missing results. Each has one right answer, whether it runs on the host or
is recorded from outside a guest."""

import os
import shlex
import shutil
from typing import NamedTuple

import pytest
from guests import WorkingGuest, busy_stacks, recording
from support import IS_ARM64, ROOT, build_program, eventually, folded, info, need, need_copier, perf_map_of, run, share, virtprof

FIELD_CASES = ROOT / "tests" / "cases"
TOOLS = {"go-stripped": ["go"], "rust-v0": ["rustc"], "lld-layout": ["clang", "ld.lld"], "cxx-templates": ["g++"],
         "short-lived": ["musl-gcc"], "static-musl": ["musl-gcc"], "minidebuginfo": ["xz"], "ocaml-names": ["ocamlopt"]}
# The CPU seconds of the hot function in cases that make hundreds of processes. What those cost the kernel is
# sampled too, and on a busy or emulated machine passes a fifth, so the function is held to its own time.
SHORT_TASKS = {"short-lived": 300 * 0.003, "vfork-child": 750 * 0.0014}
ONLY_X86 = {"i386-callgraph", "asm-no-cfi"}
NEED_COPIER = {"deep-stack", "large-frame", "signal-stack"}
LEAVE_A_MAP = {"perf-map-reuse", "jit-double-mapped", "late-perf-map"}


class Case(NamedTuple):
    leaf: str
    callers: list[str]
    program: str = ""  # in tests/programs; without one it is a field case, which builds itself
    arguments: tuple[str, ...] = ()


def field_case(folder):
    leaf, *path = [line for line in (folder / "expect").read_text().splitlines() if not line.startswith("#")]
    return Case(leaf, path[0].split(";") if path else [])


def generated(leaf, *steps):
    return Case(leaf + "_[j]", ["main", "enter"], "jit.c", steps)


CASES = {folder.name: field_case(folder) for folder in sorted(FIELD_CASES.iterdir()) if folder.is_dir()} | {
    "large-frame": Case("burn", ["main", "one_large_frame"], "stacks.c", ("large frame", "0.7")),
    "signal-stack": Case("burn", ["main", "on_another_stack", "on_signal"], "stacks.c", ("signal stack", "0.7")),
    "inherited-code": generated("inherited", "map=@0 b inherited\n", "fork", "run=0,700"),
    "late-perf-map": generated("late", "run=0,700", "map=@0 b late\n"),
    "jitdump": generated("second", "dump=monotonic", "load=0,first", "run=0,50", "load=0,second", "run=0,700"),
    "jitdump-by-cycles": generated("dumped", "dump=cycles", "load=0,dumped", "run=0,700"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("cases")


def command_of(name, folder, build=build_program, env=None):
    """Builds the case in a folder of its own, once."""
    case, own = CASES[name], folder / name
    if not own.exists():
        need("gcc", *TOOLS.get(name, []))
        own.mkdir()
        if case.program:
            build(case.program, own, output="run")
        else:
            run(FIELD_CASES / name / "build.sh", own, timeout=600, env=env)
    return [str(own / "run"), *case.arguments]


def judge(name, stacks, rate):
    """`rate` is the number of samples that one second of each run should have given in all."""
    case = CASES[name]

    def is_expected(frames):
        rest = iter(frames)
        return any(leaf in frames[-1] for leaf in case.leaf.split("|")) and all(any(part in frame for frame in rest) for part in case.callers)

    if name in SHORT_TASKS:
        assert sum(count for frames, count in stacks if is_expected(frames)) >= 0.8 * rate * SHORT_TASKS[name]
        stacks = [(frames, count) for frames, count in stacks if not frames[-1].endswith("_[k]")]
    hottest = [f"{count} {';'.join(frames[:4] + ['...'] + frames[-4:])}" for frames, count in sorted(stacks, key=lambda stack: -stack[1])[:6]]
    assert sum(count for _, count in stacks) >= 50 and share(stacks, is_expected) >= 80, "\n".join(hottest)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_on_the_host(name, folder, tmp_path):
    if name in ONLY_X86 and IS_ARM64:
        pytest.skip("it is about x86")
    if name in NEED_COPIER:
        need_copier(tmp_path)
    if name == "vfork-child" and os.geteuid() != 0:
        pytest.skip("only root gets the samples of tasks that are shorter than a period")
    done = virtprof("record", "-o", tmp_path / "profile", "--", *command_of(name, folder), cwd=tmp_path, status=None)
    if done.returncode == 77:
        pytest.skip("this system cannot stage it: " + done.stderr)
    assert done.returncode == 0, done.stderr
    if name in LEAVE_A_MAP:
        perf_map_of(tmp_path / "profile").unlink()
    judge(name, folded(tmp_path / "profile"), 999)


def tree_of(commands, folder, tree):
    """A guest runs a case as `sh /NAME`. The cases are where they were built, since some have that path compiled in."""
    for name, command in commands.items():
        (tree / name).write_text(f"cd {folder / name} && exec {shlex.join(command)}")
    shutil.copytree(folder, tree / folder.relative_to("/"))
    return tree


@pytest.fixture(scope="module")
def guest(folder, tmp_path_factory):
    tree = tree_of({name: command_of(name, folder) for name in CASES}, folder, tmp_path_factory.mktemp("tree"))
    with_libraries = [folder / name / "run" for name in ("cxx-templates", "i386-callgraph", "rust-v0", "gmp-callers", "pcre2-jit", "ocaml-names")]
    # The vDSO reads the clock itself only if that is the cycle counter. At fixed addresses, the emulator need not
    # translate the libraries again for each run.
    with WorkingGuest(files=with_libraries, tree=tree, kernel_args="tsc=reliable clocksource=tsc norandmaps") as booted:
        yield booted


def leads_to_vdso(name, frames):
    """An emulator reads its clock at little cost, so there much of this case's time really is on the way in."""
    return name == "vdso-caller" and frames[-1] in ("poll_the_clock", "clock_gettime")


def is_of_the_case(name, frames):
    """The whole guest is recorded, the lab's shell too. And an emulator is so slow at code that runs once, in the
    kernel and the dynamic loader, that a program's start can take half of its time."""
    if frames[-1].endswith("_[k]") or any(frame.startswith(("[busybox", "_dl_", "[ld-linux")) for frame in frames):
        return False
    return not leads_to_vdso(name, frames) and (name not in SHORT_TASKS or "main" in frames)


def judge_from_outside(name, guest, profile):
    """The guest's clock is the wall's, so a busy machine gives a run fewer samples. Runs are added until there are enough."""
    stacks, rates = [], []

    def add_a_run():
        with recording(guest, profile):
            guest.shell(f"sh /{name}")
        stacks.extend((frames, count) for frames, count in busy_stacks(profile) if is_of_the_case(name, frames))
        facts = info(profile)
        rates.append((facts["samples"] - facts["steal"]) / facts["seconds"])
        judge(name, stacks, sum(rates))

    eventually(add_a_run, seconds=60)


@pytest.mark.lab
@pytest.mark.parametrize("name", CASES)
def test_from_outside_a_guest(name, guest, tmp_path):
    judge_from_outside(name, guest, tmp_path / "profile")
