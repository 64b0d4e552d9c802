"""HotSpot's methods, on the host."""

import functools
import re
import signal
import zipfile
from collections import Counter

import pytest

from guests import await_samples, in_order, only, stopping
from java_scenes import MODES, assert_all_scenes, assert_calls_in_bytecode, assert_lines, assert_true_calls, build_scenes, methods, whole
from runtimes import RUNTIMES, altered_jdk, functions, has_calls, java_home, program, running, versions
from support import count, eventually, folded, info, run, share, start_recording, virtprof, wait_for_work, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def profile(tmp_path):
    return tmp_path / "profile"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The folder with a version's build of Scenes and its library."""
    return functools.cache(lambda version: build_scenes(tmp_path_factory.mktemp("scenes"), version))


def record(profile, command, check, *options, samples=1500):
    """Records until `check` holds of the stacks, which must have that many samples."""
    with running(command) as process, stopping(start_recording(profile, "-p", process.pid, *options)):
        await_samples(profile, samples)
        eventually(lambda: check(folded(profile)), 60)
    return folded(profile)


@versions("java")
@pytest.mark.parametrize("mode", [mode if mode in ("default", "mixed") else pytest.param(mode, marks=pytest.mark.long) for mode in MODES])
def test_native_methods_stubs_lambdas_and_the_jvms_threads(built, profile, runtime, version, mode):
    folder = built(version)
    # On one CPU the default is the Serial collector, with which a counted loop has no line.
    stacks = record(profile, [program(runtime, version), "-XX:+UseG1GC", *MODES[mode], "-cp", folder, "Scenes", folder / "scenes.so"],
                    lambda stacks: assert_all_scenes(stacks, mode))
    print(info(profile)["stacks"], info(profile)["unnamed"])
    assert share(stacks, whole) >= 98
    assert_true_calls(stacks)

    assert_lines(profile)


def made(frames):
    return whole(frames) and any(re.match(r"Scenes\$(even|odd_)\d+\.applyAsLong", name) for name in methods(frames))


def assert_made_by_their_callers(stacks):
    assert only(stacks, made)
    for frames, _ in only(stacks, made):
        caller, callee = methods(frames)[-2:]
        assert callee.startswith(caller.replace(".", "$")), frames


@versions("java")
def test_a_class_does_not_get_the_name_of_one_that_took_its_place(built, profile, runtime, version):
    def has_many_classes(stacks):
        assert len({methods(frames)[-1] for frames, _ in only(stacks, made)}) >= 30

    folder = built(version)
    stacks = record(profile, [program(runtime, version), "-Xbatch", "-cp", folder, "Scenes", "classes", folder], has_many_classes)
    print(info(profile)["stacks"], info(profile)["unnamed"], count(only(stacks, made)))
    assert_made_by_their_callers(stacks)


@versions("java")
def test_a_class_that_was_replaced_before_the_first_look_has_no_name(built, profile, runtime, version):
    """The recorder stands still while classes come and go. Interpreted, they differ in nothing but their names."""
    if version == "8":
        pytest.skip("it does not tell which classes a loader has")
    folder = built(version)
    with running([program(runtime, version), "-Xint", "-cp", folder, "Scenes", "classes", folder]) as process:
        process.send_signal(signal.SIGSTOP)
        with stopping(start_recording(profile, "-p", process.pid, "-F", 99)) as recorder:
            recorder.send_signal(signal.SIGSTOP)
            process.send_signal(signal.SIGCONT)
            wait_for_work(process.pid, 0.5)
            recorder.send_signal(signal.SIGCONT)
            wait_until(lambda: count(only(folded(profile), made)) >= 30)
    assert_made_by_their_callers(folded(profile))


@pytest.mark.long
@pytest.mark.parametrize("version", ["21", "25"])
def test_virtual_threads(built, profile, version):
    def has_both(stacks):
        assert all(count(only(stacks, lambda frames: has_calls(frames, name, "spin"))) > 300 for name in ("neverYields", "hasYielded"))

    stacks = record(profile, [program("java", version), "-cp", built(version), "Scenes", "virtual"], has_both)
    print(info(profile)["stacks"], info(profile)["unnamed"])
    carried = in_order("start_thread", "java.util.concurrent.ForkJoinWorkerThread.run", "jdk.internal.vm.Continuation.enter", "Scenes.")
    assert share(only(stacks, lambda frames: has_calls(frames, "neverYields", "spin")), carried) >= 98
    # The older frames of one that has yielded may be in the heap.
    assert all(carried(frames) or not whole(frames) for frames, _ in stacks if "hasYielded" in functions(frames))


def test_a_jvm_that_does_not_describe_a_field_is_not_guessed_at(built, profile, tmp_path):
    def is_counted(_):
        assert info(profile)["stacks"].get("runtime_unknown", 0) > 100

    java, folder = altered_jdk(tmp_path / "jdk", b"_scopes_pcs_offset"), built(None)
    stacks = record(profile, [java, "-cp", folder, "Scenes", folder / "scenes.so"], is_counted, samples=300)
    assert not only(stacks, methods) and only(stacks, in_order("Java_Scenes_callBack", "work_in_c"))


def compile_library(version, folder):
    """The arguments with which javac compiles the JDK's own java.util."""
    module = "" if version == "8" else "java.base/"
    with zipfile.ZipFile(next(java_home(version).rglob("src.zip"))) as sources:
        names = [name for name in sources.namelist() if name.startswith(f"{module}java/util/") and name.endswith(".java")]
        sources.extractall(folder, names)
    (folder / "classes").mkdir()
    options = ["--patch-module", f"java.base={folder}/java.base"] if module else ["-XDignore.symbol.file"]
    return ["-nowarn", "-d", folder / "classes", *options, *(folder / name for name in names)]


@pytest.mark.long
@pytest.mark.parametrize("version", RUNTIMES["java"][2])
def test_javac_has_whole_stacks_and_each_call_is_in_its_bytecode(profile, tmp_path, version):
    virtprof("record", "-o", profile, "--", program("java", version, "javac"), *compile_library(version, tmp_path), timeout=900)
    stacks = folded(profile)
    in_java = only(stacks, lambda frames: functions(frames) or not whole(frames))
    print(f"whole: {share(stacks, whole):.1f}% of all, {share(in_java, whole):.1f}% of Java's", info(profile)["stacks"], info(profile)["unnamed"])
    assert share(in_java, whole) >= 98
    assert_calls_in_bytecode(profile, version)


def hottest_by_jfr(version, recording):
    listing = run(program("java", version, "jfr"), "print", "--events", "jdk.ExecutionSample", "--stack-depth", 1, recording).stdout
    return Counter(re.findall(r"stackTrace = \[\s+([^\s(]+)\(", listing))


EVERY_MILLISECOND = """<configuration version="2.0"><event name="jdk.ExecutionSample">
<setting name="enabled">true</setting><setting name="period">1 ms</setting></event></configuration>"""


@pytest.mark.long
@pytest.mark.parametrize("version", RUNTIMES["java"][2])
def test_javac_has_the_hottest_methods_that_the_flight_recorder_finds(profile, tmp_path, version):
    # Both watch the same run. Without DebugNonSafepoints, each would know of inlined methods only at safepoints.
    (tmp_path / "settings.jfc").write_text(EVERY_MILLISECOND)
    flags = ["+UnlockDiagnosticVMOptions", "+DebugNonSafepoints", f"StartFlightRecording=filename={tmp_path}/peer.jfr,settings={tmp_path}/settings.jfc"]
    virtprof("record", "-o", profile, "--", program("java", version, "javac"), *(f"-J-XX:{flag}" for flag in flags), *compile_library(version, tmp_path), timeout=900)

    # The recorder has no samples in stubs or in the JVM.
    ours, theirs = Counter(), hottest_by_jfr(version, tmp_path / "peer.jfr")
    for frames, samples in only(folded(profile), in_order("com.sun.tools.javac.Main.main")):
        ours[frames[-1][:-4]] += samples if re.match(r"(com|java|jdk|sun)\.", frames[-1]) else 0
    hottest = [{name for name, _ in counts.most_common(10)} for counts in (ours, theirs)]
    gap = max(abs(100 * ours[name] / ours.total() - 100 * theirs[name] / theirs.total()) for name in hottest[0] | hottest[1])
    print(f"{len(hottest[0] & hottest[1])} of the ten hottest in common, at most {gap:.1f} points apart, in {ours.total()} and {theirs.total()} samples")
    # Beyond the first few, dozens of methods have about the same share.
    assert gap <= 2.5 and len(hottest[0] & hottest[1]) >= 4
