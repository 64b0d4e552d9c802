"""Every share is a share of weight, in every view; and time is derived from weights."""

import json
import os
import random
import re
import time

import pytest
from backends import Server
from browser import chromium, open_page
from daemons import pprof_of
from profiles import BEGIN, COUNTER, IDLE, MACHINE, REPEATS, START, Frame, Profile, saved
from support import BUILD, ROOT, build_program, folded, info, need, report, run, virtprof
from terminal import Terminal


def counting(name, *guests, frequency=999, period=0, more=()):
    profile = Profile(*guests)
    profile.add(COUNTER, 0, name, name, "", frequency, period, *more)
    return profile


def uneven(name="page-faults", **options):
    """A fifth of the samples have four fifths of the weight."""
    return (counting(name, **options).sample(["main", Frame("heavy", address=0x2000)], 20, weight=1600)
            .sample(["main", Frame("light", address=0x3000)], 80, weight=100, second=1.5))


def selfs(profile, *options):
    return {row["symbol"]: row["self"] for row in report(profile, "--sort", "symbol", *options)["rows"] if row["self"]}


@pytest.fixture
def profile(tmp_path):
    return uneven().save(tmp_path)


def test_report_and_folded_stacks(profile):
    assert selfs(profile) == {"heavy": 80, "light": 20} and report(profile)["total"] == info(profile)["samples"] == 100
    assert re.search(r"80\.00% +80\.00% +80 .*heavy\n +20\.00% +20\.00% +20 .*light", virtprof("report", "-i", profile).stdout)
    callees = report(profile, "--callees", "--symbol", "main")["rows"][0]["callees"]
    assert [(row["symbol"], row["samples"]) for row in callees] == [("heavy", 80), ("light", 20)]
    assert folded(profile) == [(["app", "main", "heavy"], 80), (["app", "main", "light"], 20)]
    assert selfs(profile, "--symbol", "light") == selfs(profile, "--time", "1,") == {"light": 20}, "a filter changes no number"


def test_each_machine_and_event_has_its_own_unit(tmp_path):
    profile = uneven("cycles")
    profile.add(MACHINE, 1, "web", "qemu", "", "", 1, 99)
    profile.add(COUNTER, 1, "page-faults", "page-faults", "", 999, 0)
    profile.sample(["short"], 30, machine=1, weight=10**7).sample(["long"], 10, machine=1, weight=9 * 10**7)
    profile.sample([Frame("heavy", address=0x2000)], 9, event=1, weight=1).sample(["faulty"], 1, event=1, weight=81)
    rows = {row["symbol"]: row["events"] for row in report(profile.save(tmp_path))["rows"]}
    assert rows == {"heavy": [80, 1], "light": [20, 0], "faulty": [0, 9], "short": [10, 0], "long": [30, 0], "main": [0, 0]}


def test_many_light_stacks_do_not_round_to_nothing(tmp_path):
    profile = counting("cycles").sample(["heavy"], 100, weight=2700)
    for i in range(900):
        profile.sample(["light", f"f{i}"], weight=100)
    stacks = folded(profile.save(tmp_path))
    assert sum(count for frames, count in stacks if "light" in frames) == pytest.approx(250, abs=3)
    assert sum(count for frames, count in stacks if "heavy" in frames) == pytest.approx(750, abs=1)


def test_viewers_formats(profile):
    def export(name):
        return json.loads(virtprof("export", "-i", profile, "--format", name).stdout)

    assert export("speedscope")["profiles"][0]["weights"] == [80, 20]
    assert export("firefox")["threads"][0]["samples"]["weight"] == [4] * 20 + [0.25] * 80
    pprof = pprof_of(profile)
    assert pprof.types == ["samples", "page_faults"]
    assert sorted((stack[0], values) for stack, values, _ in pprof.samples) == [("heavy", [20, 32000]), ("light", [80, 8000])]


def test_pprof_comes_back_with_its_weights_though_they_do_not_divide(tmp_path):
    profile = counting("page-faults").sample(["a"], 30, weight=1).sample(["a"], 20, weight=2).sample(["b"], 30, weight=1)
    virtprof("export", "-i", profile.save(tmp_path), "--format", "pprof", "-o", tmp_path / "pprof")
    assert selfs(tmp_path / "pprof") == {"a": 56, "b": 24}


def test_cycles_are_cycles_in_pprof_and_time_only_beside_a_timer(tmp_path):
    def host(*guests):
        return (counting("cycles", *guests, more=(0, 3 * 10**9)).sample(["steady"], 100, weight=3 * 10**6)
                .sample(["starting"], 900, weight=1000))

    alone = pprof_of(host().save(tmp_path))
    assert alone.types == ["samples", "cycles"] and alone.total(1) == 300_900_000
    both = pprof_of(host("web").sample(["guest"], 10, machine=1, weight=10**7).save(tmp_path))
    assert both.types == ["samples", "cpu"]
    assert (both.total(1, machine="host"), both.total(1, machine="web")) == (100_300_000, 10**8)
    faults = pprof_of(counting("page-faults", "web").sample(["a"], weight=7).sample(["b"], machine=1, weight=10**7).save(tmp_path))
    assert faults.types == ["samples", "page_faults", "cpu"] and (faults.total(1), faults.total(2)) == (7, 10**7)


def test_a_push_follows_the_weights(tmp_path):
    profile = counting("cycles", more=(0, 2 * 10**9)).sample(["heavy"], 20, weight=1600).sample(["light"], 80, weight=100)
    profile.add(BEGIN, START, time.time_ns() - 5 * 10**9, "virtprof record")
    with Server("pyroscope") as server:
        virtprof("push", profile.save(tmp_path), server.option)
    assert server.pushes[0].pprof.types == ["samples", "cpu"]
    assert {stack[0]: values[1] for stack, values, _ in server.pushes[0].pprof.samples} == {"heavy": 16000, "light": 4000}


def test_cycles_are_no_idle_share(tmp_path):
    """Two CPUs for three seconds, of which 0.3 s are work. The kernel keeps up its rate by short periods."""
    profile = counting("cycles", more=(0, 10**9)).sample(["work"], 3000, weight=10**5)
    path = profile.sample(["halt"], 3000, process="[idle]", pid=0, tid=0, mode=IDLE, weight=1000).save(tmp_path)
    said = virtprof("report", "-i", path).stdout
    assert "1.0% of its cycles in the idle loop" in said and "busy" not in said
    with Terminal("report", "-i", path, "--tui") as terminal:
        terminal.expect(r" 5\.0% of 2 CPUs")


def test_top_follows_the_weights(profile):
    with Terminal("report", "-i", profile, "--tui") as terminal:
        terminal.expect(r"80\.00% +80\.00% +80 [^\n]*heavy\n +20\.00% +20\.00% +20 [^\n]*light")


@pytest.mark.parametrize("cycles, clock", [((1000, 0), (1000, 0)), ((0, 3 * 10**6), (0, 10**6)),
                                           ((1000, 0, 0, 3 * 10**9), (1000, 0, 0, 0, START + 10**9))],
                         ids=["frequency", "period", "measured"])
def test_a_switch_from_cycles_to_the_clock_adds_one_unit(tmp_path, cycles, clock):
    late = len(clock) > 2
    profile = counting("cycles", "web", frequency=cycles[0], period=cycles[1], more=cycles[2:])
    profile.sample(["before"], 60 if late else 100, weight=3 * 10**6).sample(["guest_before"], 10, machine=1)
    profile.add(COUNTER, 0, "cpu-clock", "cycles", "the PMU stopped interrupting", *clock)
    profile.sample(["before"], 40 if late else 0, weight=3 * 10**6, second=0.9)
    path = profile.sample(["after"], 100, weight=10**6, second=2).sample(["guest_after"], 10, machine=1, second=2).save(tmp_path)
    assert selfs(path) == {"before": 100, "after": 100, "guest_before": 10, "guest_after": 10}
    assert pprof_of(path).total(1, machine="host") == 2 * 10**8


def test_merge_adds_weights(tmp_path):
    coarse = saved(counting("page-faults", frequency=0, period=900).sample(["a"], 10, weight=900), tmp_path, "coarse")
    fine = saved(counting("page-faults", frequency=0, period=100).sample(["b"], 10, weight=100), tmp_path, "fine")
    virtprof("merge", f"ci={coarse}", f"ci={fine}", "-o", tmp_path / "both")
    assert selfs(tmp_path / "both") == {"a": 18, "b": 2}


def test_opreport_follows_the_weights(tmp_path):
    (tmp_path / "samples/current").mkdir(parents=True)
    saved(uneven(), tmp_path, "samples/current/1.data")
    said = run(BUILD / "opreport", f"--session-dir={tmp_path}", "-l").stdout
    assert re.search(r"^80 +80\.0000 .*heavy\n20 +20\.0000 .*light", said, re.M), said


def changes(old, new, *options):
    rows = json.loads(virtprof("diff", old, new, "--json", *options).stdout)["rows"]
    return {row["symbol"]: row["self"] for row in rows}


def test_diff_compares_weights(tmp_path):
    def half(weight):
        return counting("cycles").sample(["a"], 500, weight=weight).sample(["b"], 500, weight=100)

    change = changes(saved(half(100), tmp_path, "old"), saved(half(300), tmp_path, "new"))["a"]
    assert (change["old"], change["new"], change["change"], change["significant"]) == (500, 750, 25, True)


def with_few_heavy_samples(count):
    return counting("cycles").sample(["heavy"], count, weight=10**6).sample(["light"], 1000, weight=10**4)


def test_diff_judges_noise_by_the_samples_taken(tmp_path):
    change = changes(saved(with_few_heavy_samples(6), tmp_path, "old"), saved(with_few_heavy_samples(10), tmp_path, "new"))
    assert change["heavy"]["change"] == 12.5 and not change["heavy"]["significant"] and not change["light"]["significant"]


def test_diff_seldom_marks_noise_whatever_the_weights(tmp_path):
    chooser = random.Random(15)

    def draw(name):
        profile = counting("cycles")
        for function in chooser.choices(range(8), [1, 2, 3, 4, 10, 20, 30, 30], k=300):
            profile.sample([f"f{function}"], weight=int(chooser.expovariate(1) * (5000 if function < 4 else 100)) + 1)
        return saved(profile, tmp_path, name)

    assert sum(any(row["significant"] for row in changes(draw("old"), draw("new")).values()) for _ in range(30)) <= 4


def test_diff_takes_a_wait_for_one_sample(tmp_path):
    def waits(first):
        profile = counting("off-cpu")
        for name, repeats in (("a", first), ("b", 1000)):
            profile.add(REPEATS, repeats)
            profile.sample([name])
        return profile

    change = changes(saved(waits(1000), tmp_path, "old"), saved(waits(2000), tmp_path, "new"))["a"]
    assert change["change"] > 16 and not change["significant"]


def test_diff_does_not_take_a_slowed_daemons_scaled_counts_for_samples(tmp_path):
    def folder(name, in_a):
        (tmp_path / name).mkdir()
        for number, (rate, counts) in enumerate([(1000, (1, 1)), (10, (in_a, 40 - in_a))]):
            window = counting("cpu-clock", frequency=rate)
            window.add(MACHINE, 0, "host", "host", "", "", 2, rate)
            window.add(BEGIN, START, (1_700_000_000 + 3 * number) * 10**9, "virtprof daemon")
            window.sample(["a"], counts[0], weight=10**9 // rate).sample(["b"], counts[1], weight=10**9 // rate)
            saved(window, tmp_path, f"{name}/{number}.data")
        return tmp_path / name

    change = changes(folder("old", 18), folder("new", 22))["a"]
    assert (change["old"], change["new"], change["significant"]) == (1801, 2201, False)


@pytest.mark.slow
def test_the_page_follows_the_weights_and_judges_noise_as_diff_does(profile, tmp_path):
    def cells(driver):
        return driver.execute_script("""return [...document.querySelectorAll("#rows tbody tr")]
            .map(row => [...row.cells].map(cell => cell.textContent))""")

    page = tmp_path / "page.html"
    virtprof("export", "-i", profile, "--format", "html", "-o", page)
    with chromium() as driver:
        open_page(driver, page, "tab=functions")
        assert [row[:4] for row in cells(driver)[:2]] == [["80.00%", "80.00%", "80", "heavy"], ["20.00%", "20.00%", "20", "light"]]
        for new, marked in ((10, ""), (60, "*")):
            pair = saved(with_few_heavy_samples(6), tmp_path, "old"), saved(with_few_heavy_samples(new), tmp_path, "new")
            virtprof("diff", *pair, "--html", "-o", page)
            open_page(driver, page, "tab=functions")
            change = changes(*pair)["heavy"]
            assert change["significant"] == bool(marked)
            assert [row[0] for row in cells(driver) if "heavy" in row] == [f"+{change['change']:.2f}{marked}"]


@pytest.mark.slow
@pytest.mark.parametrize("recorder", ["virtprof", "perf"])
def test_real_page_faults_at_a_frequency(tmp_path, recorder):
    program, profile = build_program("weights.c", tmp_path, "-g"), tmp_path / "profile"
    if recorder == "perf":
        need("perf")
    run(BUILD / recorder if recorder == "virtprof" else recorder, "record", "-o", profile, "-e", "page-faults:u", "-F", 999,
        "--", program, env={**os.environ, "HOME": str(tmp_path)})
    whole = report(profile)["total"]
    assert 100 * selfs(profile)["fault_quickly"] / whole == pytest.approx(84, abs=4)
    listing = json.loads(virtprof("annotate", "-i", profile, "--json", "fault_quickly").stdout)["functions"][0]
    assert listing["self"] == selfs(profile)["fault_quickly"]
    assert max(each["self"] for each in listing["instructions"]) == pytest.approx(listing["self"], rel=0.02)


def test_a_profile_of_the_first_release_with_uneven_weights_keeps_its_totals():
    sample = ROOT / "tests/samples/version-1-weights.data"
    assert info(sample)["samples"] == report(sample)["total"] == 251
    assert 100 * selfs(sample)["fault_quickly"] / 251 == pytest.approx(84, abs=1)
