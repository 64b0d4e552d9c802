"""Node's JavaScript functions, with its default flags."""

import collections
import json
import statistics
from pathlib import Path

import pytest

from guests import await_samples, stopping
from node_scenes import DEOPTIMIZED, STAY_UNOPTIMIZED, TIERS, TSC, assert_chain, assert_deoptimized, samples_of, wrong_frames
from runtimes import SCRIPTS, program, record_running, running, versions
from support import need, need_copier, run, start_recording, virtprof

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def addon(tmp_path_factory):
    need("gcc")
    path = tmp_path_factory.mktemp("addon") / "addon.node"
    run("gcc", "-O2", "-shared", "-fPIC", "-o", path, SCRIPTS / "addon.c")
    return path


@versions("node")
@pytest.mark.parametrize("tier", [pytest.param(tier, marks=pytest.mark.long) if tier == "maglev" else tier for tier in TIERS])
def test_functions_lines_builtins_add_ons_and_workers(tmp_path, monkeypatch, addon, runtime, version, tier):
    node, script, profile = program(runtime, version), SCRIPTS / "chain.mjs", tmp_path / "profile"
    release = int(run(node, "-p", "parseInt(process.versions.node)").stdout)
    if release < 22 and tier == "maglev":
        pytest.skip("this Node is built without Maglev")
    flags = [flag for flag in TIERS[tier][0] if release >= 22 or flag != "--no-maglev"]
    monkeypatch.chdir(tmp_path)
    with running([node, *flags, script, addon]) as process, stopping(start_recording(profile, "-p", process.pid)):
        await_samples(profile, 800)
    Path(f"/tmp/perf-{process.pid}.map").unlink(missing_ok=True)

    assert_chain(profile, tier)


@versions("node")
@pytest.mark.parametrize("tier", STAY_UNOPTIMIZED)
def test_frames_that_the_deoptimizer_made(tmp_path, runtime, version, tier):
    record_running(tmp_path / "profile", [program(runtime, version), *STAY_UNOPTIMIZED[tier], DEOPTIMIZED], samples=400)
    assert_deoptimized(tmp_path / "profile", tier=tier)


def stacks_by_v8(path):
    """The names of tsc's functions in each sample of V8's profiler, leaf first."""
    recorded = json.loads(path.read_text())
    stacks = {}
    for node in recorded["nodes"]:
        frame, callers = node["callFrame"], stacks.get(node["id"], ())
        stacks[node["id"]] = (frame["functionName"] or "(anonymous)", *callers) if frame["url"].endswith(TSC.name) else callers
        stacks.update(dict.fromkeys(node.get("children", []), stacks[node["id"]]))
    return [stacks[number] for number in recorded["samples"] if stacks[number]]


def hottest(stacks):
    return {name for name, _ in collections.Counter(names[0] for names in stacks if names[0] != "(anonymous)").most_common(10)}


def total_share(stacks, name):
    return 100 * sum(name in names for names in stacks) / len(stacks)


@pytest.mark.long
@versions("node")
@pytest.mark.parametrize("bpf", [True, False], ids=["bpf", "no-bpf"])
def test_a_compiler_against_its_source_and_v8s_profiler(tmp_path, runtime, version, bpf):
    need("tsc")
    if bpf:
        need_copier(tmp_path)
    profile = tmp_path / "profile"
    virtprof("record", "-o", profile, *([] if bpf else ["--no-bpf", "--stack-size", "63K"]), "--", program(runtime, version), "--cpu-prof",
             "--cpu-prof-name=peer.json", TSC, "--noEmit", "--lib", "es2020,dom", TSC.parent / "typescript.d.ts", cwd=tmp_path, timeout=600)
    samples = [frames for frames in samples_of(profile) if any(frame.source == str(TSC) for frame in frames)]
    whole = [frames for frames in samples if frames[-1].name == "_start" and all(frame.name != "[unknown]" for frame in frames)]
    wrong = [found[0] for frames in samples if (found := wrong_frames(frames))]
    # V8 counts the collector apart. It also skips a function that is in a builtin without a frame, so only totals compare well.
    ours = [[frame.name for frame in frames if frame.source == str(TSC)] for frames in samples
            if not any("Heap::CollectGarbage" in frame.name for frame in frames)]
    theirs = stacks_by_v8(tmp_path / "peer.json")
    apart = {name: abs(total_share(ours, name) - total_share(theirs, name)) for name in hottest(ours) | hottest(theirs)}
    print(f"{len(samples)} samples, {100 * len(whole) / len(samples):.1f}% whole and named, {len(wrong)} wrong;",
          f"{len(hottest(ours) & hottest(theirs))} of the ten hottest are V8's, and their totals are within {max(apart.values()):.1f} points",
          f"(median {statistics.median(apart.values()):.1f})")
    assert not wrong
    assert len(whole) >= 0.97 * len(samples)
    # V8 samples by the wall clock, so on a busy machine it weighs the compiler's phases otherwise.
    assert statistics.median(apart.values()) <= 3 and max(apart.values()) <= 15, apart
