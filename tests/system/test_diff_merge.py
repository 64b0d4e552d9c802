"""diff and merge."""

import json
import random

import pytest
from profiles import BEGIN, COUNTER, IDLE, START, Frame, Profile, host_and_guest, saved
from support import folded, info, report, virtprof


def stacks(path, counts):
    path.write_text("".join(f"app;{stack} {count}\n" for stack, count in counts.items()))
    return path


def diff(old, new, *options):
    return json.loads(virtprof("diff", old, new, "--json", *options).stdout)


def test_shares_are_compared_whatever_the_lengths(tmp_path):
    old = stacks(tmp_path / "old", {"main;a;a": 200, "main;b;leaf": 300, "main;c;leaf": 500})
    new = stacks(tmp_path / "new", {"main;a;a": 2000, "main;b;leaf": 5000, "main;c;leaf": 3000})
    rows = {row["symbol"]: row for row in diff(old, new)["rows"]}
    assert rows["a"]["total"] == {"old": 200, "new": 2000, "old_percent": 20, "new_percent": 20, "change": 0,
                                  "score": 0, "significant": False}
    assert {name for name, row in rows.items() if row["total"]["significant"]} == {"b", "c"}
    assert not rows["leaf"]["self"]["significant"]
    assert {";".join(row["stack"]): row["self"]["change"] for row in diff(old, new, "--by", "stack")["rows"]} == {
        "main;b;leaf": 20, "main;c;leaf": -20, "main;a;a": 0}
    lines = [line.split() for line in virtprof("diff", old, new, "--by", "stack").stdout.splitlines()]
    assert ["30.00%", "50.00%", "+20.00*", "main;b;leaf"] in lines


@pytest.mark.slow
def test_noise_is_seldom_marked_and_a_real_change_is(tmp_path):
    chooser = random.Random(8)
    names, weights = [f"main;f{i}" for i in range(300)], [1 / (i + 1) for i in range(300)]

    def draw(name, count, weights):
        drawn = chooser.choices(names, weights, k=count)
        return stacks(tmp_path / name, {stack: drawn.count(stack) for stack in set(drawn)})

    def marked(old_count, new_count, new_weights):
        rows = diff(draw("old", old_count, weights), draw("new", new_count, new_weights))["rows"]
        return [row["symbol"] for row in rows if row["self"]["significant"]]

    assert sum(bool(marked(*counts, weights)) for counts in [(3000, 3000), (300, 6000)] * 30) <= 6
    slower = [weight * (2 if i == 3 else 1) for i, weight in enumerate(weights)]
    assert sum("f3" in marked(5000, 5000, slower) for _ in range(10)) == 10


def test_machines_are_compared_apart_and_builds_may_have_other_names(tmp_path):
    old = Profile("web", "gone").sample([Frame("f", "/app-1")], 100).sample(["g"], 50, machine=1).sample(["h"], 99, machine=2)
    new = Profile("web").sample([Frame("f", "/app-2", 0x5000)], 100, process="app-2").sample(["g"], 500, machine=1)
    files = saved(old, tmp_path, "old"), saved(new, tmp_path, "new")
    assert [(row["machine"], row["self"]["old"], row["self"]["new"], row["self"]["significant"])
            for row in diff(*files)["rows"]] == [("host", 100, 100, False), ("web", 50, 500, False), ("gone", 99, 0, False)]
    assert "it is only in the old one" in virtprof("diff", *files).stdout
    assert [row["symbol"] for row in diff(*files, "--machine", "web")["rows"]] == ["g"]


def test_work_that_is_evenly_slower_changes_the_total(tmp_path):
    def compared(old, new):
        files = saved(old, tmp_path, "old"), saved(new, tmp_path, "new")
        return diff(*files)["machines"][0]["total"], virtprof("diff", *files).stdout

    def work(count, weight=10**6, idle=0):
        return Profile().sample(["f"], count, weight=weight).sample(["halt"], idle, weight=weight, mode=IDLE)

    total, said = compared(work(1000, idle=500), work(1500))
    assert total == {"of": "CPU time", "unit": "seconds", "old": 1, "new": 1.5, "significant": True}
    assert "CPU time: 1.000 s before, 1.500 s after (+50.0%*)" in said and "if both did the same work" in said
    total, said = compared(work(1000), work(101, 10**7))
    assert (total["new"], total["significant"]) == (1.01, False) and "*" not in said


@pytest.mark.parametrize("words", [["diff", "a"], ["diff", "a", "b", "--by", "line"], ["diff", "a", "b", "--json", "--html"],
                                   ["merge", "a", "b"], ["merge", "-o", "c"], ["import"], ["import", "a", "b"]])
def test_wrong_usage(words):
    virtprof(*words, status=2)


def test_merge_keeps_every_sample_and_the_ledger_under_each_hosts_name(tmp_path):
    files = [saved(host_and_guest(), tmp_path, name) for name in ("rack1.data", "rack2.data")]
    virtprof("merge", *files, "-o", tmp_path / "all")
    machines = info(tmp_path / "all")["machines"]
    assert [machine.pop("name") for machine in machines] == ["rack1", "web", "rack2", "rack2/web"]
    assert machines == [{key: value for key, value in machine.items() if key != "name"}
                        for machine in info(files[0])["machines"]] * 2
    assert folded(tmp_path / "all", "--machine", "rack2") == folded(files[1], "--machine", "host")
    assert [note["machine"] for note in info(tmp_path / "all")["notes"]] == ["web", "rack2/web"]

    virtprof("merge", f"ci={files[0]}", f"ci={files[1]}", "-o", tmp_path / "all")
    assert [(each["name"], each["samples"]) for each in info(tmp_path / "all")["machines"]] == [("ci", 200), ("ci/web", 100)]


def test_merge_aligns_wall_clocks_and_shows_hosts_with_other_events(tmp_path):
    late = Profile().sample(["late"], 5, second=1)
    late.add(BEGIN, START, (1_700_000_000 + 10) * 10**9, "")
    late.add(COUNTER, 0, "cycles", "cycles", "", 999, 0)
    files = saved(late, tmp_path, "late", finish=False), saved(Profile().sample(["early"], 3, second=1), tmp_path, "early")
    merged = tmp_path / "all"
    virtprof("merge", *files, "-o", merged)
    assert report(merged)["total"] == 8 and not info(merged)["complete"] and info(merged)["seconds"] == 13
    assert [row["symbol"] for row in report(merged, "--time", "10.9,11.1")["rows"]] == ["late"]


def test_a_merge_that_fails_loses_nothing(tmp_path):
    good = saved(host_and_guest(), tmp_path, "good")
    before = good.read_bytes()
    assert "missing" in virtprof("merge", good, tmp_path / "missing", "-o", good, status=1).stderr
    assert good.read_bytes() == before
