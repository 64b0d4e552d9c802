"""A guest's account and its tasks' waits in the views, from a profile that is written here."""

import random

import pytest
from profiles import HOST_BLOCKED, IDLE, IOWAIT, STEAL, THROTTLED, USER, Profile, slow_guest, standing_still
from support import count, folded, info, report, virtprof
from terminal import Terminal


@pytest.fixture
def profile(tmp_path):
    return slow_guest().save(tmp_path)


def test_the_account_has_each_part_and_its_causes(profile):
    host, web = info(profile)["machines"]
    assert "account" not in host
    assert {name: part["percent"] for name, part in web["account"].items()} == {
        "running": 10, "host": 0, "idle": 5, "iowait": 40, "steal": 25, "throttled": 15, "host_blocked": 5, "unsampled": 0}
    causes = {name: [(cause["name"], round(99 * cause["seconds"])) for cause in part["causes"]] for name, part in web["account"].items()}
    assert causes["steal"] == [("guest <b>db", 40), ("process make (7)", 10)] and causes["throttled"] == [("cgroup /guests", 30)]


def test_report_starts_with_it_and_each_part_leads_to_its_stacks(profile):
    top = virtprof("report", "-i", profile).stdout.split(" self ")[0]
    assert "25.0%  waiting for a host CPU  (stacks: --process '[steal]' --callers)\n           20.0%  guest <b>db\n" in top
    assert "40.0%  waiting for I/O  (stacks: --wait io)" in top and "commit < main, on file /journal on vda" in top
    assert "await_work" not in top
    assert count(folded(profile, "--process", "[steal]")) == 50
    assert folded(profile, "--wait", "io") == [(["[guest web]", "db", "main", "commit", "io_schedule_[k]", "[file /journal on vda]", "[blocked]"], 80)]


def test_those_who_wait_for_work_show_only_when_asked_for(profile):
    assert [wait["wait"] for wait in report(profile)["waits"]] == ["io", "lock"]
    assert count(folded(profile, "--event", "off-cpu")) == 110
    for asked in ["--wait", "idle"], ["--event", "off-cpu", "--process", "pool"]:
        assert count(folded(profile, *asked)) == 2000
    rows = report(profile, "--event", "off-cpu", "--sort", "wait")["rows"]
    assert {row["wait"]: row["self"] for row in rows if row["wait"] != "idle"} == {"io": 80, "lock": 30}
    assert "lock" in virtprof("report", "-i", profile, "--wait", "lokc", status=None).stderr


def test_the_terminal_has_it_under_the_guests_bar(profile):
    with Terminal("report", "-i", profile, "--tui") as terminal:
        terminal.expect(r"^web +\[[^\n]*\n +40\.0% iowait, 25\.0% steal \(guest <b>db\), 15\.0% throttled")


def test_a_merge_keeps_it(profile, tmp_path):
    virtprof("merge", "-o", tmp_path / "merged", profile, profile)
    assert info(tmp_path / "merged")["machines"][1]["account"]["steal"]["percent"] == 25
    assert [wait["wait"] for wait in report(tmp_path / "merged")["waits"]] == ["io", "lock"] * 2


@pytest.mark.parametrize("seed", range(10))
def test_the_parts_add_up_to_100_percent(tmp_path, seed):
    chance, written = random.Random(seed), Profile("web")
    counts = {mode: chance.choice([1, chance.randrange(1, 30), chance.randrange(1, 999)]) for mode in (USER, IDLE, IOWAIT, STEAL, THROTTLED, HOST_BLOCKED)}
    written.sample(["main"], counts[USER], machine=1)
    for mode in list(counts)[1:]:
        standing_still(written, mode, counts[mode])
    account = info(written.save(tmp_path))["machines"][1]["account"]
    assert round(sum(part["percent"] for part in account.values()), 6) == 100
    for name, samples in zip(["running", "idle", "iowait", "steal", "throttled", "host_blocked"], counts.values()):
        assert account[name]["percent"] == pytest.approx(100 * samples / sum(counts.values()), abs=0.1001)


def test_machines_are_ranked_by_cpu_time_whatever_their_rates_and_idle_samples(tmp_path):
    profile = Profile("idler", "web").sample(["f"], 999, process="make").sample(["g"], 198, machine=2, process="php")
    standing_still(profile.sample(["h"], 99, machine=2).sample(["i"], 33, machine=1), IDLE, 5000)
    path = profile.save(tmp_path)
    assert """Who used the CPU
    seconds    CPUs  machine  busiest process
       3.00    1.00  web      php (67%)
       1.00    0.33  host     make (100%)
       0.33    0.11  idler    app (100%)
""" in virtprof("report", "-i", path).stdout
    assert "Who used" not in virtprof("report", "-i", path, "--machine", "web").stdout


def test_the_reports_head_explains_its_totals(profile):
    said = virtprof("report", "-i", profile).stdout
    assert "  off-cpu: 110 samples, for 1.11 s\n  left out: 2000 samples of tasks that only wait for work" in said


def test_a_kind_of_wait_in_a_profile_without_any_says_how_to_record_them(tmp_path):
    assert "record with --off-cpu" in virtprof("report", "-i", Profile().sample(["f"]).save(tmp_path), "--wait", "io").stderr
