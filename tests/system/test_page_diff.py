"""The page of a difference, in real Chromium and Firefox."""

import pytest
from page import driver, page
from profiles import IDLE, Profile, saved, standing_still

pytestmark = pytest.mark.slow


def test_the_differential_graph_colours_only_what_exceeds_noise(page, tmp_path):
    (tmp_path / "old").write_text("app;main;a_grows 200\napp;main;b_stays 300\napp;main;c_falls 450\napp;main;gone 50\n")
    (tmp_path / "new").write_text("app;main;a_grows 800\napp;main;b_stays 610\napp;main;c_falls 590\n")
    page.compare(tmp_path / "old", tmp_path / "new")
    grows, stays, falls = (page.colour(x, 3) for x in (0.3, 0.6, 0.9))
    assert grows[0] > grows[2] + 40 and falls[2] > falls[0] + 40 and abs(stays[0] - stays[2]) < 20
    assert "20.00% → 40.00% (+20.00, exceeds noise)" in page.box(0.3, 3)[2]
    page.pick("widths", "old")
    assert page.box(0.98, 3)[0] == "gone" and "5.00% → 0.00%" in page.box(0.98, 3)[2]
    page.find("[data-tab=functions]").click()
    assert [(row[4], row[0]) for row in page.cells("#rows")[:4]] == [
        ("a_grows", "+20.00*"), ("c_falls", "−15.50*"), ("gone", "−5.00*"), ("b_stays", "+0.50")]


def test_work_that_is_evenly_slower_shows_in_the_totals(page, tmp_path):
    def run(pace):
        profile = Profile("web").sample(["main", "parse"], 600 * pace // 10).sample(["main", "walk"], 400 * pace // 10)
        standing_still(profile.sample(["serve"], 10 * pace, machine=1), IDLE, 300 - 10 * pace)
        return profile

    old, new, same = (saved(run(pace), tmp_path, name) for name, pace in [("old", 10), ("new", 15), ("same", 10)])
    page.compare(old, new)
    assert page.texts("#totals > div") == ["host: CPU time 1.00 s → 1.50 s +50.0%: 1.50 times as slow, if both did the same work",
                                           "web: CPU time 1.01 s → 1.52 s +50.0%: 1.50 times as slow, if both did the same work", "Old: 3.00 s. New: 3.00 s."]
    assert page.stack(0.32, [1]) + page.stack(0.34, [1]) == ["host", "web (qemu guest)"], "1.5 s against 3 s, whatever their rates"
    assert page.box(0.9, 1)[2] == "300 samples · in all, CPU time 1.01 s → 1.52 s"
    assert page.box(0.1, 3)[2] == "900 samples · 60.00% → 60.00% (+0.00, within noise) · 601 ms → 901 ms"
    page.compare(new, old, "machine=host")
    assert page.texts("#totals > div")[:-1] == ["host: CPU time 1.50 s → 1.00 s −33.3%: 1.50 times as fast, if both did the same work"]
    page.compare(old, same)
    assert page.texts("#totals > div")[0].endswith("+0.0%, within noise")


def test_a_machine_in_one_profile_is_compared_with_nothing(page, tmp_path):
    page.compare(saved(Profile("gone").sample(["f"], 100).sample(["g"], 50, machine=1), tmp_path, "old"),
                 saved(Profile("fresh").sample(["f"], 100).sample(["h"], 100, machine=1), tmp_path, "new"))
    assert page.texts("#totals > div")[1:3] == ["gone: only in the old one, with 50 samples", "fresh: only in the new one, with 100 samples"]
    assert [page.box(0.9, depth)[2] for depth in (1, 2)] == ["100 samples · only in the new one"] * 2
    assert page.colour(0.9, 2) != page.colour(0.05, 2) and "in one profile only" in page.text("#legend")
    page.pick("machine", "gone")
    assert page.texts("#empty") == ["This is only in the old one: choose its widths."]
    page.pick("machine", "")
    page.press("2")
    assert {row[4]: row[0] for row in page.cells("#rows")} == {"f": "+0.00", "g": "only old", "h": "only new"}
