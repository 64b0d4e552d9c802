"""Node's JavaScript functions on arm64, on a host and from outside an emulated guest."""

import pytest

from arm64_runtimes import PLACES, RuntimeGuest, arm64_versions
from guests import only
from node_scenes import CHAIN, DEOPTIMIZED, GONE, STAY_UNOPTIMIZED, TIERS, TSC, assert_chain, assert_deoptimized, samples_of, wrong_frames
from runtimes import SCRIPTS, measure_split
from support import ARM64_GCC, count, folded, info, need, run

pytestmark = [pytest.mark.lab, pytest.mark.long, pytest.mark.parametrize("place", PLACES)]

OWN = "--process", "node"


@pytest.fixture(scope="module", params=arm64_versions("node"), ids=lambda version: f"node-{version or 'debian'}")
def guest(request, tmp_path_factory):
    need(ARM64_GCC, "tsc")
    addon = tmp_path_factory.mktemp("addon") / "addon.node"
    run(ARM64_GCC, "-O2", "-shared", "-fPIC", "-o", addon, SCRIPTS / "addon.c")
    with RuntimeGuest("node", request.param, [addon, CHAIN, DEOPTIMIZED, SCRIPTS / "split.js", TSC, *TSC.parent.glob("*.d.ts")]) as booted:
        yield booted


@pytest.fixture
def profile(tmp_path):
    return tmp_path / "profile"


def play(guest, place, profile, arguments, samples, check=lambda: None):
    def has_enough():
        assert count(only(folded(profile, *OWN), lambda frames: frames[-1] != "[steal]")) >= samples
        check()

    with guest.playing(arguments) as pid:
        guest.record_until(place, profile, pid, has_enough)
    print(info(profile)["stacks"], info(profile)["unnamed"])


def test_shares_and_whole_stacks(guest, profile, place):
    def is_right():
        error, whole = measure_split(profile, *OWN)
        assert error <= (3 if place == "host" else 5) and whole >= 98

    play(guest, place, profile, "/bin/split.js 3000", 2000, is_right)
    print("off by %.1f points, %.1f%% whole" % measure_split(profile, *OWN))


@pytest.mark.parametrize("tier", ["default", "interpreter", "baseline", "perf-map"])
def test_functions_lines_builtins_add_ons_and_workers(guest, profile, place, tier):
    flags = " ".join(flag for flag in TIERS[tier][0] if flag != "--no-maglev")  # these are built without it
    # The guest has no debug files. Its first samples wait for Node's own file, and how many those are depends on the load.
    play(guest, place, profile, f"{flags} /bin/{CHAIN.name} /bin/addon.node", 1500,
         lambda: assert_chain(profile, tier, *OWN, root="_start|node::worker::Worker::Run", gone=2))


def test_frames_that_the_deoptimizer_made(guest, profile, place):
    play(guest, place, profile, f"{' '.join(STAY_UNOPTIMIZED['interpreter'])} /bin/{DEOPTIMIZED.name}", 600)
    assert_deoptimized(profile, *OWN)


def test_a_compiler_against_its_source(guest, profile, place):
    def compiling():
        return [frames for frames in samples_of(profile, *OWN) if frames[0].name != "[steal]" and any(frame.source.endswith(TSC.name) for frame in frames)]

    def has_enough():
        assert len(compiling()) >= 1000

    play(guest, place, profile, f"/bin/{TSC.name} --watch --noEmit --lib es2020,dom /bin/typescript.d.ts", 1000, has_enough)
    samples = compiling()
    whole = [frames for frames in samples if any(frame.name == "_start" for frame in frames) and GONE not in frames]
    wrong = [found[0] for frames in samples if (found := wrong_frames(frames))]
    print(f"{len(samples)} samples, {100 * len(whole) / len(samples):.1f}% whole and named, {len(wrong)} wrong")
    assert not wrong
    assert len(whole) >= 0.97 * len(samples)
