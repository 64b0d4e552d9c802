"""chain.mjs and TypeScript's compiler, for the tests of Node on either CPU."""

import collections
import functools
import json
import re
from pathlib import Path

from runtimes import SCRIPTS, functions, program
from support import folded, run, share, virtprof

CHAIN = SCRIPTS / "chain.mjs"
DEOPTIMIZED = SCRIPTS / "deoptimized.js"
# By the tier that goes on with a deoptimized function.
STAY_UNOPTIMIZED = {tier: ("--allow-natives-syntax", "--no-use-osr", flag)
                    for tier, flag in {"interpreter": "--no-sparkplug", "baseline": "--always-sparkplug"}.items()}
TSC = Path("/usr/share/nodejs/typescript/lib/tsc.js")
Frame = collections.namedtuple("Frame", "name line source")
SORT = "Builtins_ArrayPrototypeSort"
GONE = Frame("[unknown]", 0, "[unknown]")


@functools.cache
def frame_of(text):
    name, source, line = re.fullmatch(r"\s+[0-9a-f]+ (.*?)(?:\+0x[0-9a-f]+)? \(([^()]*?)(?::(\d+))?\)", text).groups()
    return Frame(name, int(line or 0), source)


def samples_of(profile, *filters):
    """Each sample's frames, leaf first."""
    found = []
    for sample in virtprof("script", "-i", profile, *filters).stdout.split("\n\n"):
        found += [[frame_of(line) for line in sample.splitlines() if line.startswith("\t")]] if "\t" in sample else []
    return found


def follows(names, *wanted):
    rest = iter(names)
    return all(any(re.fullmatch(pattern, name) for name in rest) for pattern in wanted)


TIERS = {
    "default": ([], "[j]"),
    "interpreter": (["--no-opt", "--no-maglev", "--no-sparkplug"], "[s]"),
    "baseline": (["--always-sparkplug", "--no-opt", "--no-maglev"], "[j]"),
    "maglev": (["--maglev", "--no-opt"], "[j]"),
    "perf-map": (["--perf-basic-prof", "--interpreted-frames-native-stack"], "[j]"),
    "jitdump": (["--perf-prof"], "[j]"),
}


def assert_chain(profile, tier, *filters, root="_start|.*clone3?|thread_start", gone=0):
    """`gone` is the percentage of samples that may have a gap, which they must own to: a closure that moved before it was
    first read, builtins whose copy was not yet readable, or the end of a stack that an emulator's lagging pc has cut."""
    def has_gap(frames):
        names = [frame.name for frame in frames]
        return GONE in frames or "[truncated]" in names or ("callback", "[unknown]") in zip(names, names[1:]) and SORT not in names

    lines = {text.rpartition("// ")[2]: number for number, text in enumerate(CHAIN.read_text().splitlines(), 1) if "; // " in text}
    samples = [frames[::-1] for frames in samples_of(profile, *filters) if frames[0].name in ("inner", "Shelf.größe", "compare")]
    if gone:
        assert sum(map(has_gap, samples)) <= gone / 100 * len(samples)
        samples = [frames for frames in samples if not has_gap(frames)]
    threads, exact = collections.Counter(), 0
    for frames in samples:
        own = [frame for frame in frames if frame.source.endswith(CHAIN.name) and frame.name != "(anonymous)"]
        chain = [own[0].name, "callback", "compare", "Shelf.größe", "inner"]
        assert [frame.name for frame in own] == chain[:len(own)] and len(own) >= 3, frames
        assert follows([frame.name for frame in frames], root, own[0].name, "through_addon", "napi_call_function", "callback",
                       SORT, "compare"), frames
        threads[own[0].name] += 1
        exact += all(frame.line == lines[frame.name] for frame in own[:4])
    assert threads.keys() == {"inMain", "inWorker"} and exact > 0.9 * len(samples)
    stacks = [stack for stack in folded(profile, *filters) if any(frame.startswith("callback_") for frame in stack[0])]
    assert share(stacks, lambda frames: f"inner_{TIERS[tier][1]}" in frames) > 50


def assert_deoptimized(profile, *filters, tier="interpreter"):
    middle = {"middle_[s]"} if tier == "interpreter" else {"middle_[s]", "middle_[j]"}
    stacks = [stack for stack in folded(profile, *filters) if stack[0][-1] != "[steal]"]
    for frames, _ in stacks:
        assert "spin" not in functions(frames) or "[truncated]" in frames or functions(frames)[-3:] == ["outer", "middle", "spin"], frames
    assert share(stacks, lambda frames: "_start" in frames and "outer_[s]" in frames and not middle.isdisjoint(frames)) >= 95


@functools.cache
def contradiction_check():
    """Tells if a frame's line is in no function of its name, or if its caller has no call of it."""
    outline = json.loads(run(program("node"), SCRIPTS / "outline.js", TSC).stdout)
    direct, by_name = set(outline["direct"]), collections.defaultdict(list)
    for function in outline["functions"]:
        by_name[function["name"]].append(function)

    @functools.cache
    def around(frame):
        for name in frame.name, None:
            if found := [function for function in by_name[name] if not frame.line or function["first"] <= frame.line <= function["last"]]:
                return found
        return []

    @functools.cache
    def check(frame, caller):
        return not around(frame) or (frame.name in direct and not any(frame.name in function["calls"] for function in around(caller)))

    return check


def wrong_frames(frames):
    contradicts = contradiction_check()
    own = [frame for frame in frames if frame.source.endswith(TSC.name) or frame.name == "[unknown]"]
    return [pair for pair in zip(own, own[1:]) if all(frame.name != "[unknown]" for frame in pair) and contradicts(*pair)]
