"""What the tests of PHP and Ruby share."""

import collections

from support import count, folded, report


def script_names(frames):
    """A stack's script frames, root first, by their whole names."""
    return tuple(frame[:-4] for frame in frames if frame.endswith(("_[s]", "_[j]")))


def script_stacks(profile, *filters):
    stacks = collections.Counter()
    for frames, samples in folded(profile, *filters):
        if "[truncated]" not in frames:
            stacks[script_names(frames)] += samples
    return stacks


def assert_callers(profile, leaf, wanted):
    """The stacks that end in that function are just those, and nearly all stacks are whole."""
    stacks = script_stacks(profile)
    assert {names[:-1] for names in stacks if names[-1:] == (leaf,)} == set(wanted)
    assert sum(stacks.values()) >= 0.98 * count([stack for stack in folded(profile) if stack[0][0] != "[unsampled]"])


def assert_between(profile, outer, native, inner):
    """Wherever the one script function leads to the other, such a native frame is between them. A truncated stack may
    lack it, but not have it elsewhere."""
    stacks = [frames for frames, _ in folded(profile) if {outer, inner} <= set(script_names(frames))]
    assert stacks
    for frames in stacks:
        names = [frame.removesuffix("_[s]").removesuffix("_[j]") for frame in frames]
        if "[truncated]" not in frames or any(map(native, names)):
            assert any(map(native, names[names.index(outer) + 1:names.index(inner)])), frames


def hottest_line(profile, symbol):
    rows = [row for row in report(profile, "--sort", "symbol,line")["rows"] if row["symbol"] == symbol]
    return max(rows, key=lambda row: row["self"])["line"]


def marked_line(script, mark):
    return next(number for number, line in enumerate(script.read_text().splitlines(), 1) if line.endswith(mark))


def shares(stacks, parts):
    """The percentage of a counter's stacks that have each of the things which `parts` finds in one."""
    totals = collections.Counter()
    for names, samples in stacks.items():
        for part in set(parts(names)):
            totals[part] += 100 * samples / sum(stacks.values())
    return totals


def assert_agreement(ours, theirs, parts, points):
    """The ten hottest of either profile have about the same shares in the other."""
    ours, theirs = shares(ours, parts), shares(theirs, parts)
    hottest = [{name for name, _ in side.most_common(10)} for side in (ours, theirs)]
    worst = max(abs(ours[name] - theirs[name]) for name in hottest[0] | hottest[1])
    print(f"{len(hottest[0] & hottest[1])} of ten in common, off by at most {worst:.1f} points")
    assert worst <= points, [(name, round(ours[name], 1), round(theirs[name], 1)) for name in hottest[0] | hottest[1]]


def assert_same_calls(ours, theirs):
    """The peer has seen each call that has half a percent of our samples."""
    ours, theirs = (shares(side, lambda names: zip(names, names[1:])) for side in (ours, theirs))
    unseen = {call: percent for call, percent in ours.items() if percent >= 0.5 and call not in theirs}
    assert not unseen, unseen
