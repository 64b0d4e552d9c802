"""CPython's functions, on the host."""

import ast
import functools
import os
import re
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import pytest

from guests import await_samples, in_order, only, stopping
from runtimes import SCRIPTS, functions, has_calls, measure_split, program, record_running, running, versions
from support import (BUILD, ROOT, conda_program, count, eventually, folded, info, need, need_copier, need_mount_namespace, run, share,
                     start_recording, virtprof)

pytestmark = pytest.mark.slow

SPLIT = SCRIPTS / "split.py"


@pytest.fixture
def profile(tmp_path):
    return tmp_path / "profile"


def with_extension(python, folder):
    """The environment for scenes.py."""
    need("gcc")
    headers = run(python, "-c", "import sysconfig; print(sysconfig.get_paths()['include'])").stdout.strip()
    run("gcc", "-O2", "-shared", "-fPIC", f"-I{headers}", "-o", folder / "extension.so", SCRIPTS / "extension.c")
    return {**os.environ, "PYTHONPATH": str(folder)}


def record_scenes(python, profile, *options, flags=()):
    def assert_all_played():
        assert {"left", "right", "in_worker"} <= {name for frames, _ in folded(profile) for name in functions(frames)}

    command = [python, *flags, SCRIPTS / "scenes.py"]
    with running(command, env=with_extension(python, profile.parent)) as process, stopping(start_recording(profile, "-p", process.pid, *options)):
        await_samples(profile, 2000)
        eventually(assert_all_played)
    Path(f"/tmp/perf-{process.pid}.map").unlink(missing_ok=True)
    return folded(profile)


def assert_scenes(stacks):
    def check(marker, wanted):
        """Of the stacks with that function in which `spin` runs."""
        own = only(stacks, lambda frames: marker in functions(frames) and "spin" in functions(frames) and "[truncated]" not in frames)
        assert own and all(wanted(frames) for frames, _ in own), (marker, own)

    check("called_back", in_order("_start", "<module>_[s]", "through_c_[s]", "call_back", "called_back_[s]", "spin_[s]"))
    check("produce", lambda frames: has_calls(frames, "generators", "relay", "produce", "spin"))
    check("leaf_task", lambda frames: has_calls(frames, "outer_task", "leaf_task", "spin") and "coroutines" in functions(frames))
    check("with_gil", lambda frames: functions(frames) == ["_bootstrap", "_bootstrap_inner", "run", "with_gil", "spin"])
    check("descend", lambda frames: has_calls(frames, "deep", *["descend"] * 301, "spin"))
    check("in_worker", lambda frames: has_calls(frames, "<module>", "forks", "in_worker", "spin"))
    for method in "__init__", "static", "größe", "計算":
        check(method, lambda frames: f"Konto.{method}_[s]" in frames and functions(frames).count("__init__") <= 1)
    for native, function in ("work_unlocked", "without_gil"), ("work_left", "left"), ("work_right", "right"):
        callers = {tuple(functions(frames)[-1:]) for frames, _ in stacks if native in frames}
        assert callers - {()} == {(function,)}
    made = {pair for frames, _ in stacks for pair in zip(functions(frames), functions(frames)[1:]) if re.fullmatch(r"(even|odd)_\d+", pair[0])}
    assert made and all(caller.startswith(callee) for caller, callee in made)
    assert not any("_PyEval_EvalFrameDefault" in frames and any(frame.endswith("_[s]") for frame in frames) for frames, _ in stacks)


@versions("python")
@pytest.mark.parametrize("options", [[], ["--no-bpf"]], ids=["default", "no-bpf"])
def test_extensions_threads_generators_coroutines_methods_and_workers(profile, runtime, version, options):
    # Before 3.11 each call takes 500 bytes of the native stack, and without BPF only its top is copied.
    stacks = record_scenes(program(runtime, version), profile, *options)
    if options and version in ("3.8", "3.9", "3.10"):
        stacks = [([frame for frame in frames if frame != "[truncated]" or "descend" not in functions(frames)], n) for frames, n in stacks]
    assert_scenes(stacks)


@pytest.mark.long
@pytest.mark.parametrize("version", ["3.12", "3.13", "3.14", "3.15"])
def test_with_perf_trampolines(profile, version):
    stacks = record_scenes(program("python", version), profile, flags=["-X", "perf"])
    assert_scenes(stacks)
    assert share(stacks, lambda frames: "[truncated]" not in frames) >= 98
    assert not any(frame.startswith("py::") for frames, _ in stacks if "<module>_[s]" in frames for frame in frames)


@pytest.mark.long
@pytest.mark.parametrize("name", ["python3", "static"])
@pytest.mark.parametrize("options", [[], ["--no-bpf"]], ids=["default", "no-bpf"])
@pytest.mark.parametrize("place", ["main", "thread"])
def test_with_musl(profile, name, options, place):
    need("musl-gcc")
    python = Path(run(ROOT / "lab/mkpython", timeout=3600).stdout.strip()) / "bin" / name
    in_thread = f"import threading; threading.Thread(target=exec, args=[open('{SPLIT}').read(), {{}}]).start()"
    record_running(profile, [python, *([SPLIT] if place == "main" else ["-c", in_thread]), 600], *options)
    stacks = folded(profile)
    assert share(stacks, lambda frames: "settle" in functions(frames)) >= 98
    assert abs(share(stacks, lambda frames: has_calls(frames, "settle", "sixty")) - 60) <= 5


def test_a_short_script_is_named_though_it_has_ended(profile):
    virtprof("record", "-o", profile, "--", program("python"), SPLIT, 0.3)
    assert share(folded(profile), lambda frames: "Ledger.settle_[s]" in frames) >= 50


def test_in_a_container(profile, tmp_path):
    """The interpreter is at a path that this machine does not have, and its pids are its own."""
    need_mount_namespace()
    (tmp_path / "inside").mkdir()
    start = f"mount -t tmpfs none {tmp_path}/inside && cp {program('python')} {tmp_path}/inside/app && exec {tmp_path}/inside/app {SPLIT} 600"
    with running(["unshare", "-mpf", "--kill-child", "sh", "-c", start]) as process, stopping(start_recording(profile, "-p", process.pid)):
        await_samples(profile, 1000)
    assert measure_split(profile)[1] >= 98


def test_without_privileges():
    """How many samples an ordinary user's threads can catch depends on what else runs."""
    if os.geteuid() != 0 or int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) > 2:
        pytest.skip("needs root, to become a user who may use perf events")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o777)
        copies = [shutil.copy(path, folder) for path in (BUILD / "virtprof", SPLIT)]
        run(copies[0], "record", "-o", folder / "profile", "--", program("python"), copies[1], 6, user="nobody", cwd=folder)
        error, whole = measure_split(folder / "profile")
        facts = info(folder / "profile")
    print(f"off by {error:.1f} points, {whole:.1f}% whole", facts["stacks"])
    assert error <= 5 and whole >= 30
    assert facts["stacks"].get("runtime_not_copied", 0) >= (95 - whole) / 100 * facts["samples"]


def test_damaged_frames_leave_the_native_ones_and_are_counted(profile):
    if run(program("python"), "-V").stdout.split()[1].split(".")[1] != "11":
        pytest.skip("the script knows the layout of Python 3.11 alone")
    facts = record_running(profile, [program("python"), SCRIPTS / "hostile.py"], samples=1000)
    stacks = folded(profile)
    assert facts["stacks"]["runtime_unreadable"] >= facts["samples"] / 2
    assert share(stacks, lambda frames: in_order("_start", "_PyEval_EvalFrameDefault")(frames) and not functions(frames)) >= 50
    assert share(stacks, lambda frames: functions(frames) == ["<module>", "sound"]) >= 10
    assert all(count(only(stacks, lambda frames: name in functions(frames))) <= facts["samples"] / 50 for name in ("circle", "unmapped", "no_code"))


def test_a_version_that_is_not_known(profile, tmp_path):
    python = program("python").resolve()
    address = int(re.search(r"^(\w+) . Py_Version$", run("nm", "-D", python).stdout, re.M)[1], 16)
    loads = [[int(number, 16) for number in load] for load in re.findall(r"LOAD +(\w+) (\w+) \w+ (\w+)", run("readelf", "-lW", python).stdout)]
    content = bytearray(python.read_bytes())
    content[next(address - start + offset for offset, start, size in loads if 0 <= address - start < size) + 2] = 99
    (tmp_path / "future").write_bytes(content)
    (tmp_path / "future").chmod(0o755)
    said = virtprof("record", "-o", profile, "--", tmp_path / "future", SPLIT, 0.5).stderr
    facts = info(profile)
    assert said.count("this build of Python 3.99 is not known") == 1
    assert facts["stacks"]["runtime_unknown"] >= 0.95 * facts["samples"]
    assert share(folded(profile), lambda frames: frames[1] == "_start" and "_PyEval_EvalFrameDefault" in frames) >= 90
    assert "stacks lack frames" in (done := virtprof("report", "-i", profile)).stdout + done.stderr


@functools.cache
def definitions(path):
    """Each function's name, with its first and last line."""
    kinds = {ast.Lambda: "<lambda>", ast.ListComp: "<listcomp>", ast.GeneratorExp: "<genexpr>", ast.DictComp: "<dictcomp>", ast.SetComp: "<setcomp>"}
    return [(getattr(node, "name", None) or kinds[type(node)], min(part.lineno for part in [node, *getattr(node, "decorator_list", [])]), node.end_lineno)
            for node in ast.walk(ast.parse(Path(path).read_text())) if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, *kinds))]


@pytest.mark.long
def test_django_as_its_source_and_py_spy_have_it(profile, tmp_path):
    need_copier(tmp_path)
    with running([program("python"), SCRIPTS / "shop.py"]) as process:
        with stopping(start_recording(profile, "-p", process.pid)):
            await_samples(profile, 15000)
        run(conda_program("py-spy"), "record", "-r", 250, "-d", 40, "-f", "raw", "-o", tmp_path / "peer", "-p", process.pid)
    facts = info(profile)
    assert facts["stacks"]["complete"] >= 0.98 * facts["samples"]

    ours, theirs = Counter(), Counter()
    for sample in virtprof("script", "-i", profile).stdout.split("\n\n"):
        frames = re.findall(r" (\S+)\+0x0 \((/\S+\.py):(\d+)\)$", sample, re.M)
        for name, path, line in frames:
            assert name == "<module>" or any(own == name.split(".")[-1] and first <= int(line) <= last for own, first, last in definitions(path))
        ours.update((name.split(".")[-1], Path(path).name) for name, path, _ in frames[:1])
    for line in (tmp_path / "peer").read_text().splitlines():
        if leaf := re.search(r"([^;]+) \((?:[^;]*/)?([^/;]+):\d+\) (\d+)$", line):
            theirs[leaf[1], leaf[2]] += int(leaf[3])
    shares = {key: (100 * ours[key] / ours.total(), 100 * theirs[key] / theirs.total()) for key, _ in ours.most_common(10) + theirs.most_common(10)}
    print(*(f"{own:5.1f} {peer:5.1f} {key}" for key, (own, peer) in shares.items()), sep="\n")
    assert all(abs(own - peer) <= 2 for own, peer in shares.values())
    assert len(shares) <= 13, "the tenth place is among many that are alike, but most are the same"
