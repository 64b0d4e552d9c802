"""HotSpot's methods on arm64, on a host and from outside an emulated guest."""

import zipfile

import pytest

from arm64_runtimes import PLACES, RuntimeGuest, arm64_versions
from guests import in_order, only
from java_scenes import MODES, assert_all_scenes, assert_calls_in_bytecode, assert_lines, assert_true_calls, build_scenes, whole
from runtimes import SCRIPTS, functions, has_calls, measure_split, program
from support import ARM64_GCC, count, folded, info, run, share

pytestmark = [pytest.mark.lab, pytest.mark.long, pytest.mark.parametrize("place", PLACES)]

THREAD_START = "[libc.so.6"  # the guest has no debug files
MAIN = "--process", "java"


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    return build_scenes(tmp_path_factory.mktemp("scenes"), None, ARM64_GCC, "--release", "8", SCRIPTS / "Split.java", SCRIPTS / "Library.java")


@pytest.fixture(scope="module", params=arm64_versions("java"), ids=lambda version: f"java-{version or 'debian'}")
def guest(request, classes):
    with RuntimeGuest("java", request.param, list(classes.iterdir())) as booted:
        booted.release = int(request.param or 17)
        # The names of stubs need the symbol table from the first sample on, before it can come from the disk.
        booted.shell("cat $(find /usr/lib/jvm -path '*/server/libjvm.so') >/dev/null")
        yield booted


@pytest.fixture
def profile(tmp_path):
    return tmp_path / "profile"


def running_stacks(profile):
    """Without the samples of a vCPU that waits for a CPU, which repeat one stack."""
    return only(folded(profile, *MAIN), lambda frames: frames[-1] != "[steal]")


def play(guest, place, profile, arguments, check, samples):
    def has_enough():
        stacks = running_stacks(profile)
        assert count(stacks) >= samples
        check(stacks)

    # A machine this small gets another collector, with which long loops have no safepoints, and so no lines.
    with guest.playing(f"-XX:+UseG1GC -cp /bin {arguments}") as pid:
        guest.record_until(place, profile, pid, has_enough)
    print(info(profile)["stacks"], info(profile)["unnamed"])
    return running_stacks(profile)


def test_shares_and_whole_stacks(guest, profile, place):
    def is_right(_):
        error, percent_whole = measure_split(profile, *MAIN)
        assert error <= (3 if place == "host" else 5) and percent_whole >= 98

    play(guest, place, profile, "Split 3000", is_right, 2000)
    print("off by %.1f points, %.1f%% whole" % measure_split(profile, *MAIN))


@pytest.mark.parametrize("mode", [*MODES, "signed"])
def test_native_methods_stubs_lambdas_and_the_jvms_threads(guest, profile, place, mode):
    if mode == "signed" and guest.release < 21:
        pytest.skip("it does not sign return addresses")
    flags = " ".join(f"'{flag}'" for flag in MODES.get(mode, ["-XX:UseBranchProtection=pac-ret"]))
    flags += " -XX:CompileThreshold=200"  # without tiers, an emulator takes minutes to reach the usual one
    stacks = play(guest, place, profile, f"{flags} Scenes /bin/scenes.so", lambda stacks: assert_all_scenes(stacks, mode, THREAD_START, guest.release == 8),
                  1500)
    assert share(stacks, whole) >= 98
    assert_true_calls(stacks)
    assert_lines(profile)


def class_files(guest, classes, folder):
    """By the names of their classes."""
    home = (guest.root / guest.program.lstrip("/")).resolve().parents[1]
    if guest.release == 8:
        for jar in "rt.jar", "jsse.jar":
            with zipfile.ZipFile(home / "lib" / jar) as archive:
                archive.extractall(folder / "rt", [name for name in archive.namelist() if name.startswith(("java/", "jdk/", "sun/"))])
    else:
        run(program("java", None, "jimage"), "extract", "--dir", folder, "--include", "/java.base/**", home / "lib/modules")
    return {".".join(path.relative_to(top).with_suffix("").parts): path for top in [*folder.iterdir(), classes] for path in top.rglob("*.class")}


def test_each_call_is_in_its_bytecode(guest, classes, profile, tmp_path, place):
    """The recording starts while all is interpreted, and goes on through both compilers and their deoptimizations."""
    def is_compiled(stacks):
        assert count(only(stacks, lambda frames: "java.util.HashMap.merge_[j]" in frames)) >= 50

    stacks = play(guest, place, profile, "Library", is_compiled, 6000)
    in_java = only(stacks, lambda frames: functions(frames) or not whole(frames))
    print(f"{share(in_java, whole):.1f}% of Java's are whole")
    assert share(in_java, whole) >= 98
    assert_calls_in_bytecode(profile, None, class_files(guest, classes, tmp_path / "jdk"))


def test_virtual_threads(guest, profile, place):
    def has_both(stacks):
        assert all(count(only(stacks, lambda frames: has_calls(frames, name, "spin"))) > 200 for name in ("neverYields", "hasYielded"))

    if guest.release < 21:
        pytest.skip("it has none")
    stacks = play(guest, place, profile, "Scenes virtual", has_both, 1000)
    carried = in_order(THREAD_START, "java.util.concurrent.ForkJoinWorkerThread.run", "jdk.internal.vm.Continuation.enter", "Scenes.")
    assert share(only(stacks, lambda frames: has_calls(frames, "neverYields", "spin")), carried) >= 98
    assert all(carried(frames) or not whole(frames) for frames, _ in stacks if "hasYielded" in functions(frames))
