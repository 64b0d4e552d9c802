"""Scenes.java, and the checks of Java's calls, for the tests on hosts and in guests."""

import json
import re
from collections import Counter, defaultdict

from guests import in_order, only
from runtimes import SCRIPTS, compile_java, functions, java_home, program
from support import need, report, run, share, virtprof

SCENES = SCRIPTS / "Scenes.java"
GONE = "[unknown 0x0]_[j]"
CALLS = {
    "root": "main", "main": "play", "play": "throughC deep shapes lambdas copies garbage", "throughC": "callBack", "callBack": "calledBack",
    "calledBack": "spin", "deep": "descend", "descend": "descend spin", "shapes": "area", "area": "area", "lambdas": "applyAsLong get$Lambda <init> <clinit>",
    "applyAsLong": "lambda$lambdas$0", "lambda$lambdas$0": "spin", "get$Lambda": "<init>", "<clinit>": "<init>",
}
MODES = {"default": [], "interpreted": ["-Xint"], "c1": ["-XX:TieredStopAtLevel=1"], "mixed": ["-XX:CompileCommand=quiet", "-XX:CompileCommand=exclude,*::area"],
         "c2-with-frame-pointers": ["-XX:-TieredCompilation", "-XX:+PreserveFramePointer"]}
COPY_STUBS = ("_arraycopy_[j]", "_arraycopy_avx3_[j]")  # HotSpot generates the second on a CPU with AVX-512


def build_scenes(folder, version=None, compiler="gcc", *javac_options):
    need(compiler)
    headers = java_home(version) / "include"
    run(compiler, "-O2", "-shared", "-fPIC", f"-I{headers}", f"-I{headers}/linux", "-o", folder / "scenes.so", SCRIPTS / "scenes_jni.c")
    return compile_java(folder, version, *javac_options, SCENES)


def methods(frames):
    """Of Scenes and the classes in it, without the mark."""
    return [frame[:-4] for frame in frames if frame.startswith("Scenes")]


def whole(frames):
    return "[truncated]" not in frames


def assert_true_calls(stacks):
    """From 21 on, a JVM frees replaced code at its next collection. A frame of such code has no name, and hides two calls."""
    def calls(frames):
        own = [None if frame == GONE else frame[:-4].rpartition(".")[2] for frame in frames if frame == GONE or frame.startswith("Scenes")]
        return zip(["root", *own], own)

    played = only(stacks, lambda frames: whole(frames) and "Scenes.play" in methods(frames))
    for frames, _ in played:
        assert all(callee in CALLS.get(caller, "").split() for caller, callee in calls(frames) if caller and callee), frames
        assert not re.search(r"0x|/", "".join(methods(frames)))
    assert share(played, lambda frames: any(callee and not caller for caller, callee in calls(frames))) < 3
    # Before a branch, the innermost of the inlined methods may be those of the side that is not taken.
    deepest = only(stacks, lambda frames: whole(frames) and methods(frames)[-2:] == ["Scenes.descend", "Scenes.spin"])
    assert share(deepest, lambda frames: methods(frames).count("Scenes.descend") == 101) > 90


def assert_all_scenes(stacks, mode, root="start_thread", stripped=False):
    """A `stripped` JVM has no names for its own functions and stubs."""
    mark = "_[s]" if mode == "interpreted" else "_[j]"

    def has(*names):
        names = [name for name in names if not (stripped and name in ("JavaMain", "call_stub_[j]", "JavaCalls::call_helper", "VMThread::run"))]
        assert only(stacks, lambda frames: whole(frames) and in_order(*names)(frames)), names

    has(root, "JavaMain", "call_stub_[j]", "Scenes.main_[s]", "Scenes.throughC", "Scenes.callBack", "Java_Scenes_callBack", "work_in_c")
    has("Scenes.callBack", "Java_Scenes_callBack", "JavaCalls::call_helper", "Scenes.calledBack", f"Scenes.spin{mark}")
    has("Scenes.lambdas", "Scenes$$Lambda", "Scenes.lambda$lambdas$0", "Scenes.spin")
    has("Scenes.deep", *[f"Scenes.descend{mark}"] * 101, "Scenes.spin")
    has("Scenes.shapes", "Scenes$Star.area")
    has(root, "VMThread::run")
    if mode != "interpreted":
        has("Scenes.shapes", "vtable chunks_[j]")
        assert only(stacks, lambda frames: whole(frames) and "copies" in functions(frames) and
                    any(frame.endswith(COPY_STUBS) or stripped and frame.startswith("StubRoutines") for frame in frames[-2:]))
    if mode == "mixed":
        has("Scenes.shapes_[j]", "I2C/C2I adapters_[j]")


def lines_with(comment):
    return {number for number, line in enumerate(SCENES.read_text().splitlines(), 1) if line.endswith(f"// {comment}")}


def assert_lines(profile):
    lines = defaultdict(Counter)
    for row in report(profile, "--sort", "image,symbol,line", "--image", "Scenes.java")["rows"]:
        lines[row["symbol"]][row["line"]] += row["total"]
    for method, comment in ("spin", "in spin"), ("calledBack", "calls spin"), ("throughC", "calls callBack"):
        seen = lines[f"Scenes.{method}"]
        assert sum(seen[f"Scenes.java:{line}"] for line in lines_with(comment)) > 0.8 * seen.total(), seen


def calls_in_bytecode(version, classes):
    """The names that each line of each method invokes, by javap. An invokedynamic may lead anywhere."""
    tools = ["-cp", java_home(version) / "lib/tools.jar"] if version == "8" else []
    calls, owner, method, invoked, starts = defaultdict(set), None, None, [], []
    for text in [*run(program("java", version, "javap"), "-p", "-c", "-l", *tools, *classes, status=None).stdout.splitlines(), "}"]:
        if found := re.match(r" +(\d+): invoke(\w+) .*?([^ .:]+):\(", text):
            invoked.append((int(found[1]), "*" if found[2] == "dynamic" else found[3].strip('"')))
        elif found := re.match(r" +line (\d+): (\d+)", text):
            starts.append((int(found[2]), int(found[1])))
        elif re.match(r" {0,2}\S", text):
            for offset, name in invoked:
                calls[method, max((start for start in starts if start[0] <= offset), default=(0, 0))[1]].add(name)
            invoked, starts = [], []
            if found := re.match(r"(?:\w+ )*(?:class|interface) ([\w.$]+)", text):
                owner = found[1]
            found = re.search(r"([\w.$]+)\(", text)
            method = f"{owner}.{'<clinit>' if not found else '<init>' if found[1] == owner else found[1]}"
    return calls


def assert_calls_in_bytecode(profile, version, files={}):
    """`files` has those of the classes that are not that JDK's own."""
    exported = json.loads(virtprof("export", "-i", profile, "--format", "speedscope").stdout)
    frames = [(frame["name"], frame.get("line", 0)) if frame.get("file", "").endswith(".java") and not frame["name"].startswith("java.lang.invoke.") else None
              for frame in exported["shared"]["frames"]]
    pairs = {(frames[caller], frames[callee][0]) for thread in exported["profiles"] for stack in thread["samples"]
             for caller, callee in zip(stack, stack[1:]) if frames[caller] and frames[callee]}
    owners = {caller.rpartition(".")[0] for (caller, _), _ in pairs}
    calls = calls_in_bytecode(version, [files.get(owner, owner) for owner in owners])
    listed = {method for method, _ in calls}
    checked = [(caller, callee) for caller, callee in pairs if caller[0] in listed]
    wrong = [(caller, callee) for caller, callee in checked if not calls[caller] & {"*", callee.rpartition(".")[2]}]
    print(f"{len(checked)} of {len(pairs)} different calls checked; not in the bytecode:", wrong)
    assert len(checked) > 0.9 * len(pairs) and not wrong
