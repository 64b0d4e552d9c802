"""The page that `serve` shows, in real Chromium and Firefox."""

import os
import time
from urllib.request import urlopen

import pytest
from page import ENTER, driver, page, served
from profiles import BEGIN, START, Profile

pytestmark = pytest.mark.slow

FIRST = 1_700_000_000  # 2023-11-14T22:13:20Z


def add_window(folder, began, *names, process="app"):
    """Three seconds, with 100 samples of each function."""
    profile = Profile().sample(["main", "early"], 1, process=process, second=0.1)
    for name in names:
        profile.sample(["main", name, f"in_{name}"], 100, process=process)
    profile.add(BEGIN, START, began * 10**9, "virtprof daemon")
    os.utime(profile.save(folder.parent).rename(folder / f"{began}.data"), (began + 3,) * 2)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "windows").mkdir()
    return tmp_path / "windows"


@pytest.fixture
def url(folder):
    with served(folder) as address:
        yield address


@pytest.fixture
def history(folder):
    for i, name in enumerate(["alpha", "beta", "gamma"]):
        add_window(folder, FIRST + 3 * i, name, "steady")


def hottest(page):
    return {row[3] for row in page.cells("#rows") if row[2] == "100"}


def test_asking_again_for_a_relative_range_gives_the_newest_samples(page, folder, url):
    now = int(time.time())
    add_window(folder, now - 60, "a")
    page.visit(url + "#tab=functions")
    page.ask(since="1h")
    assert hottest(page) == {"in_a"}
    add_window(folder, now - 50, "b")
    page.ask()
    assert hottest(page) == {"in_a", "in_b"}
    add_window(folder, now - 40, "c")
    with page.loading():
        page.find("#history [value='1h']").click()
    assert hottest(page) == {"in_a", "in_b", "in_c"}


def test_back_gives_a_range_with_its_own_label(page, history, url):
    page.visit(url + "#tab=functions")
    ranges = [("2023-11-14 22:13:20", "2023-11-14 22:13:23", "in_alpha"), ("2023-11-14 22:13:26", "2023-11-14 22:13:29", "in_gamma")]
    for since, until, _ in ranges:
        page.ask(since=since, until=until)
    for move, (since, until, name) in zip([page.driver.back, page.driver.forward], ranges):
        with page.loading():
            move()
        assert [page.get("#since", "value"), page.get("#until", "value")] == [since, until]
        assert page.text("#summary") == f"201 samples, {since} to {until[-8:]} UTC" and hottest(page) == {name, "in_steady"}


def test_a_link_keeps_its_function_and_its_time_as_the_last_hour_moves_on(page, folder, url):
    now = int(time.time())
    add_window(folder, now - 60, "parse")
    page.visit(url + "?since=1h")
    page.zoom(0.5, 4)
    page.press("f", "1")
    page.drag(0, 0.5)
    link, chosen = page.driver.current_url, page.texts("#range")
    add_window(folder, now - 63, "audit", "zip", process="another")
    add_window(folder, now - 50, "a", "b", "c")
    with page.loading():
        page.driver.refresh()
    assert page.stack(0.01, [2, 4, 5]) == ["app", "parse", "in_parse"] and page.texts("#range")[0][:19] == chosen[0][:19]
    page.visit(link)
    page.press("2")
    assert page.text("#neighbours h2") == "parse" and hottest(page) == {"in_parse"}

    (folder / f"{now - 60}.data").unlink()
    page.visit(link)
    assert page.texts("#zoom") == [] and page.texts("#dropped") == ["No longer chosen, since it does not apply here: parse."]


def test_another_range_keeps_the_view(page, history, url):
    page.visit(url + "#process=app")
    page.press("i", "t", "2", "/", "in_", ENTER)
    page.drag(0, 0.3)
    for fields, expected in [({"since": f"@{FIRST + 6}"}, {"in_gamma", "in_steady"}), ({"since": "soon"}, None), ({"since": f"@{FIRST + 3}", "until": f"@{FIRST + 6}"}, {"in_beta", "in_steady"})]:
        page.ask(**fields)
        assert page.driver.current_url.endswith("#tab=functions&process=app&invert=1&search=in_&theme=dark")
        assert expected is None or (page.functions() == expected and page.get("#search", "value") == "in_")
    page.press("1", "i")
    page.zoom(0.2, 4)
    page.press("2")
    view = page.driver.current_url.partition("#")[2]
    page.ask(old_until=f"@{FIRST + 3}")
    assert {row[4]: row[0] for row in page.cells("#rows")} == {"in_alpha": "−49.75*", "in_beta": "+49.75*", "in_steady": "+0.00"}
    assert page.driver.current_url.endswith(view) and "process=app" in view and "beta" in view and page.texts("#dropped") == []
    assert page.texts("#totals > div")[-1] == "Old: 2023-11-14 22:13:20 to 22:13:23 UTC. New: 2023-11-14 22:13:23 to 22:13:26 UTC."


@pytest.mark.parametrize("zone, starts, label, ticks", [
    ("UTC", [FIRST, FIRST + 3], "2023-11-14 UTC", ["22:13:20", "22:13:21", "22:13:22"]),
    ("IST-5:30", [FIRST, FIRST + 3600], "2023-11-15 IST", ["03:45", "03:50", "03:55"]),
    ("CET-1CEST,M3.5.0,M10.5.0/3", [1698540000, 1698543000], "2023-10-29 CEST", ["02:40", "02:45", "02:50", "02:55", "02:00", "02:05"])],
    ids=["seconds", "the server's zone", "the end of summer time"])
def test_the_timeline_has_clock_times(page, folder, zone, starts, label, ticks):
    for began in starts:
        add_window(folder, began, "work")
    with served(folder, zone) as url:
        page.visit(url)
    assert page.text(".axis .faint") == label and page.texts(".scale span")[:len(ticks)] == ticks


def fault_beside(page):
    """The field, and the words after it."""
    assert page.texts("#show") == ["Show"]
    return page.driver.execute_script("""const fault = document.getElementById("fault");
        return [fault.previousElementSibling.querySelector("input").name, fault.innerText]""")


def test_an_empty_folder_gives_the_page_until_there_are_samples(page, folder, url):
    assert urlopen(url).status == 200
    page.visit(url)
    assert fault_beside(page)[1].startswith(f"{folder} has no profile yet. Advice: start virtprof daemon")
    add_window(folder, FIRST, "work")
    page.ask()
    assert page.box(0.5, 4)[0] == "work"


@pytest.mark.parametrize("fields, field, words", [
    ({"since": "<b>soon"}, "since", "'<b>soon' is not a time"), ({"until": "30"}, "until", "it needs a unit"),
    ({"since": "10m", "until": "20m"}, "until", "there is no time from"), ({"since": "10m"}, "since", "its profiles begin from 2023-11-14 22:13:20"),
    ({"old_since": "2020-01-01", "old_until": "2020-01-02"}, "old-since", "has nothing of that time"), ({"old_until": "x"}, "old-until", "is not a time")])
def test_a_bad_range_has_its_cause_beside_the_field(page, history, url, fields, field, words):
    page.visit(url)
    page.ask(**fields)
    blamed, said = fault_beside(page)
    assert blamed == field and words in said
    assert {name: page.get("#" + name.replace("_", "-"), "value") for name in fields} == fields
