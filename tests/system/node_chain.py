"""chain.mjs, for the tests of Node on either CPU."""

import collections
import functools
import re

from runtimes import SCRIPTS
from support import folded, share, virtprof

CHAIN = SCRIPTS / "chain.mjs"
Frame = collections.namedtuple("Frame", "name line source")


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


def assert_chain(profile, tier, *filters):
    lines = {text.rpartition("// ")[2]: number for number, text in enumerate(CHAIN.read_text().splitlines(), 1) if "; // " in text}
    samples = [frames[::-1] for frames in samples_of(profile, *filters) if frames[0].name in ("inner", "Shelf.größe", "compare")]
    threads, exact = collections.Counter(), 0
    for frames in samples:
        own = [frame for frame in frames if frame.source.endswith(CHAIN.name) and frame.name != "(anonymous)"]
        chain = [own[0].name, "callback", "compare", "Shelf.größe", "inner"]
        assert [frame.name for frame in own] == chain[:len(own)] and len(own) >= 3, frames
        assert follows([frame.name for frame in frames], "_start|.*clone3?", own[0].name, "through_addon", "napi_call_function", "callback",
                       "Builtins_ArrayPrototypeSort", "compare"), frames
        threads[own[0].name] += 1
        exact += all(frame.line == lines[frame.name] for frame in own[:4])
    assert threads.keys() == {"inMain", "inWorker"} and exact > 0.9 * len(samples)
    stacks = [stack for stack in folded(profile, *filters) if any(frame.startswith("callback_") for frame in stack[0])]
    assert share(stacks, lambda frames: f"inner_{TIERS[tier][1]}" in frames) > 50
