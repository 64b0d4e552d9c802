"""Generated code in a guest: long perf maps, and stacks through code that keeps no frame pointer."""

import shutil
from pathlib import Path

import pytest
from guests import WorkingGuest, await_samples, await_share, busy_stacks, in_order, only, recording
from java_scenes import assert_true_calls, build_scenes, whole
from runtimes import unrecognised_node
from support import PROGRAMS, build_program, info, need, run, share

pytestmark = pytest.mark.lab


def start(guest, command):
    guest.shell(f"rm -f /tmp/out; {command} >/tmp/out & job=$!; until grep -qs ready /tmp/out; do kill -0 $job || break; sleep 0.2; done; kill -0 $job", timeout=600)


def stacks_of(guest, command, profile, then=":", until=None, options=""):
    """`until` is a test of frames, and the percentage of the samples of `jit` that must come to pass it."""
    start(guest, command)
    try:
        guest.shell(then, timeout=600)
        with recording(guest, profile, options):
            await_samples(profile, 300)
            if until:
                await_share(profile, *until, "--process", "jit")
    finally:
        guest.shell("kill -9 $job; wait; rm -f /tmp/perf-*", status=None)
    return busy_stacks(profile)


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    with WorkingGuest(files=[build_program("jit.c", tmp_path_factory.mktemp("jit"))], disk=True) as booted:
        yield booted


def line(text):
    return f"'map={text}' \"map=$(printf '\\n ')\""


def test_a_frame_pointer_that_is_an_outer_functions_skips_no_caller(guest, tmp_path):
    names = " ".join(line(f"@{place} b {name}") for place, name in enumerate(["outer", "middle", "inner"]))
    stacks = only(stacks_of(guest, f"jit {names} print=ready nested=0,600000", tmp_path / "profile"), lambda frames: frames[-1] == "native_work")
    assert share(stacks, lambda frames: frames[1] == "_start" and frames[-6:] == ["main", "enter", "outer_[j]", "middle_[j]", "inner_[j]", "native_work"]) == 100
    assert info(tmp_path / "profile")["recovered_stacks"] > 0


@pytest.mark.parametrize("kind", ["run", "bare", "native"])
def test_stacks_that_can_be_verified_are_whole_even_without_a_map(guest, tmp_path, kind):
    stacks_of(guest, f"jit print=ready {kind}=0,600000", tmp_path / "profile", until=(in_order("_start", "main", "enter"), 90))


@pytest.mark.long
def test_a_long_map(guest, tmp_path):
    guest.shell("mount -t tmpfs none /tmp; awk 'BEGIN { for (i = 0; i < 1000; i++) printf \"%x 60 JS:*%0200d\\n\", 4096 + 128 * i, i }' >/tmp/part")
    grow = "'sh=cat $(yes /tmp/part | head -n 330) >>/tmp/perf-$PPID.map'"
    stacks = stacks_of(guest, f"jit {line('@0 b replaced')} {line('@0 b early')} {grow} print=ready run=0,600000", tmp_path / "profile",
                       "[ $(stat -c %s /tmp/perf-$job.map) -gt $((64 << 20)) ]")
    guest.shell("umount -l /tmp")
    assert share(only(stacks, lambda frames: frames[0] == "jit"), lambda frames: frames[-1] == "early_[j]") > 80


@pytest.mark.parametrize("options", ["", ",disk=none"])
def test_a_map_whose_start_has_left_the_page_cache(guest, tmp_path, options):
    grow = "'sh=yes 1000 60 filler | head -n 9999 >>/tmp/perf-$PPID.map'"
    evict = "'sh=sync; echo 1 >/proc/sys/vm/drop_caches; cat /bin/jit /lib/*/libc.so.6 >/dev/null'"
    stacks_of(guest, f"jit {line('@0 b replaced')} {grow} {evict} {grow} {line('@0 b kept')} print=ready run=0,600000", tmp_path / "profile",
              until=(lambda frames: frames[-1] == "kept_[j]", 80), options=options)


@pytest.fixture(scope="module")
def runtimes(tmp_path_factory):
    """A guest with a small Java in /java, and with Node."""
    need("javac", "jlink", "node")
    tree = tmp_path_factory.mktemp("tree")
    run("jlink", "--add-modules", "java.base", "--output", tree / "java", timeout=600)
    run("javac", "-d", tree / "java", PROGRAMS / "Chain.java")
    build_scenes(tree / "java")
    (tree / "unrecognised").mkdir()
    unrecognised_node(tree / "unrecognised")
    (tree / "busy.js").write_text("console.log('ready');" + (PROGRAMS / "busy.js").read_text())
    with_libraries = tree / "java/lib/server/libjvm.so", tree / "java/lib/libzip.so", Path(shutil.which("node")).resolve()
    with WorkingGuest(files=with_libraries, tree=tree, memory=1536) as booted:
        yield booted


CHAIN = ["first", "second", "third", "fourth"]


@pytest.mark.long
@pytest.mark.parametrize("option", ["", "-XX:TieredStopAtLevel=1", "-XX:+PreserveFramePointer", "-Xint"])
def test_a_jvm_has_whole_stacks_with_its_methods(runtimes, tmp_path, option):
    compiled = " ".join(f"-XX:CompileCommand=compileonly,Chain::{name}" for name in CHAIN)
    java = f"/java/bin/java -Xcomp -XX:CompileCommand=dontinline,Chain::* {compiled} {option} -cp /java Chain"
    stacks = only(stacks_of(runtimes, java, tmp_path / "profile"), lambda frames: frames[-1].endswith(("_[j]", "_[s]")))
    methods = ["call_stub_[j]", "Chain.main_[s]", *(f"Chain.{name}_[{'s' if option == '-Xint' else 'j'}]" for name in CHAIN)]
    # A few samples are on their way down or up.
    assert share(stacks, lambda frames: frames[-len(methods):] == methods and in_order("JavaMain", "JavaCalls::call_helper")(frames)) > 95


@pytest.mark.long
@pytest.mark.parametrize("option", ["", "-Xint", "-XX:CompileCommand=exclude,*::area"])
def test_a_jvm_that_is_mostly_between_methods_has_no_false_callers(runtimes, tmp_path, option):
    profile = tmp_path / "profile"
    start(runtimes, f"/java/bin/java {option} -cp /java Scenes /java/scenes.so")
    try:
        with recording(runtimes, profile):
            await_samples(profile, 3000, "--symbol", "Scenes.play")
    finally:
        runtimes.shell("kill -9 $job; wait", status=None)
    stacks = only(busy_stacks(profile), lambda frames: frames[0] == "java")
    print(info(profile)["stacks"], info(profile)["unnamed"])
    assert_true_calls(stacks)
    assert share(stacks, whole) > 95


@pytest.mark.long
@pytest.mark.parametrize("node", ["node", "/unrecognised/node"])
def test_node_keeps_its_whole_stacks(runtimes, tmp_path, node):
    stacks = stacks_of(runtimes, f"{node} --perf-basic-prof /busy.js 600", tmp_path / "profile", "until grep -q '\\*mix' /tmp/perf-$job.map; do sleep 0.5; done")
    for leaf in "_[j]", "JsonParser":
        assert share(only(stacks, lambda frames: leaf in frames[-1]), in_order("node::Start", "v8::internal::Execution::Call")) > 90
