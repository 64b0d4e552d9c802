"""The flame graph page, in real Chromium."""

import os
import re
from pathlib import Path

import pytest
from browser import chromium, open_page, wait_for
from profiles import COUNTER, NOTE, Frame, Profile, host_and_guest, slow_guest
from support import BUILD, report, run, virtprof

pytestmark = pytest.mark.slow

ENTER, ESCAPE, RIGHT, DOWN = "\ue007", "\ue00c", "\ue014", "\ue015"
ROW = 19


@pytest.fixture(scope="module")
def shared_driver():
    with chromium() as driver:
        yield driver


class Page:
    def __init__(self, driver, folder):
        self.driver, self.path = driver, folder / "page.html"

    def show(self, profile, fragment=""):
        virtprof("export", "-i", profile, "--format", "html", "-o", self.path)
        open_page(self.driver, self.path, fragment)

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def text(self, selector):
        return self.find(selector).get_attribute("textContent")

    def actions(self):
        from selenium.webdriver import ActionChains
        return ActionChains(self.driver, duration=0)

    def press(self, *keys):
        self.actions().send_keys(*keys).perform()

    def point(self, canvas, fraction, y, actions=None):
        box = self.find(canvas).rect
        actions = actions or self.actions()
        actions.w3c_actions.pointer_action.move_to_location(box["x"] + fraction * box["width"], box["y"] + y)
        return actions

    def box(self, fraction, depth):
        """What the pointer is told of the box there."""
        self.point("#flame canvas", fraction, depth * ROW + 9).perform()
        return self.find("#tip").text.split("\n")

    def colour(self, fraction, depth):
        return self.driver.execute_script("""const canvas = document.querySelector("#flame canvas");
            return [...canvas.getContext("2d").getImageData(arguments[0] * canvas.width, arguments[1], 1, 1).data]""",
                                          fraction, depth * ROW + 2)

    def cells(self, table):
        return self.driver.execute_script("""return [...document.querySelectorAll(arguments[0] + " tbody tr")]
            .map(row => [...row.cells].map(cell => cell.textContent))""", table)

    def pick(self, menu, name):
        self.find(f"#{menu} option[value='{name}']").click()


@pytest.fixture
def page(shared_driver, tmp_path, request):
    """With VIRTPROF_SCREENSHOTS set to a folder, each test leaves a picture of where it ended."""
    yield Page(shared_driver, tmp_path)
    if folder := os.environ.get("VIRTPROF_SCREENSHOTS"):
        shared_driver.save_screenshot(str(Path(folder) / f"{request.node.name}.png"))
    assert [entry for entry in shared_driver.get_log("browser") if entry["level"] == "SEVERE"] == []


@pytest.fixture
def profile(tmp_path):
    return host_and_guest().save(tmp_path)


def test_widths_are_time_and_colours_tell_machine_and_mode(page, profile):
    page.show(profile)
    # 100 samples at 999 Hz against 50 at 99 Hz: the host has 16.5% of the width.
    assert page.box(0.16, 1)[0] == "host" and page.box(0.17, 1)[0] == "web (qemu guest)"
    assert page.box(0.05, 5) == ["memcpy", "libc.so.6, user", "60 samples · 60.1 ms of CPU time · 60.00% of host · 60.00% self"]
    assert [page.box(*place)[0] for place in ((0.16, 4), (0.55, 3))] == ["vfs_read", "ksoftirqd"]
    host_user, host_kernel, guest_kernel = (page.colour(*place) for place in ((0.09, 5), (0.16, 4), (0.55, 3)))
    assert host_user[0] > host_user[2] and host_kernel[0] > host_kernel[2] and guest_kernel[2] > guest_kernel[0]
    assert host_user[1] - host_kernel[1] > 25
    assert not re.search(r"https?:|<link(?! rel=\"icon\" href=\"data:)|src=", page.path.read_text())


def test_each_part_of_a_guests_account_leads_to_its_stacks(page, tmp_path):
    page.show(slow_guest().save(tmp_path))
    assert page.text("#accounts [data-part=steal]") == " 25.0% waiting for a host CPU: guest <b>db 20.0%, process make (7) 5.0%"
    for part, frame in ("steal", "[guest <b>db]"), ("iowait", "commit"), ("running", "parse"):
        page.find(f"#accounts [data-part={part}]").click()
        assert frame in [page.box(0.6, depth)[0] for depth in range(1, 5)]


def test_zoom_by_click_and_by_keys_is_kept_in_the_address(page, profile):
    page.show(profile, "machine=host")
    page.point("#flame canvas", 0.7, 4 * ROW + 9).click().perform()
    assert page.box(0.01, 4)[0] == page.box(0.99, 5)[0] == "walk"
    zoomed = page.driver.current_url
    page.driver.back()
    wait_for(page.driver, "document.getElementById('reset').hidden")
    assert page.box(0.01, 4)[0] == "parse"

    open_page(page.driver, page.path, "machine=host")
    page.press(DOWN * 5, RIGHT)
    assert page.text("#status").startswith("walk — app, user — 30 samples")
    page.press(ENTER)
    assert page.driver.current_url == zoomed
    open_page(page.driver, page.path, zoomed.partition("#")[2])
    assert page.box(0.01, 6)[0] == "parse"
    page.press(ESCAPE)
    assert page.driver.current_url.endswith("#machine=host")


def test_search_counts_each_sample_once_and_survives_a_bad_regex(page, profile):
    page.show(profile, "machine=host")
    plain = page.colour(0.85, 4)
    page.press("/", "^(walk|vfs)", ENTER)
    assert page.text("#matched") == "40.00% matched (40 samples)" and page.text("#status").startswith("walk")
    assert page.colour(0.85, 4) != plain
    page.press("/", "mem(", ENTER)
    assert page.text("#matched") == "0.00% matched (0 samples)"


def test_inverted_starts_from_the_leaves(page, profile):
    page.show(profile, "machine=host")
    page.press("i")
    assert [page.box(0.7, depth)[0] for depth in range(2, 7)] == ["parse", "walk", "walk", "main", "app"]
    assert page.box(0.1, 2)[0] == "memcpy" and "invert=1" in page.driver.current_url


def test_the_table_agrees_with_report_and_sorts(page, profile):
    page.show(profile, "tab=functions")
    rows = report(profile, "--sort", "machine,image,symbol")["rows"]
    whole = {"host": 100, "web": 50}
    assert sorted(page.cells("#rows")) == sorted(
        [f"{100 * row['self'] / whole[row['machine']]:.2f}%", f"{100 * row['total'] / whole[row['machine']]:.2f}%",
         str(row["self"]), row["symbol"], row["image"], row["machine"]] for row in rows)
    page.find("th:nth-child(2) button").click()
    assert [row[3] for row in page.cells("#rows")[:2]] == ["main", "parse"]
    page.press(DOWN)
    assert page.cells(".callers") == [["60.00%", "60", "main"], ["30.00%", "30", "walk"]]
    assert page.cells(".callees") == [["60.00%", "60", "memcpy"]]
    for _ in range(2):
        page.find("th:nth-child(4) button").click()
    assert page.cells("#rows")[0][3] == "walk"


def test_dragging_on_the_timeline_selects_a_range(page, profile):
    page.show(profile, "tab=functions")
    held = page.point(".track canvas", 2 / 3, 10).click_and_hold()
    page.point(".track canvas", 0.9, 10, held).release().perform()
    assert {row[3]: row[2] for row in page.cells("#rows")} == {"parse": "30", "walk": "0", "main": "0"}
    start, end = map(float, re.search(r"range=(.*)-([\d.]*)", page.driver.current_url).groups())
    assert abs(start - 2) < 0.02 and abs(end - 2.7) < 0.02
    page.find("#range").click()
    assert len(page.cells("#rows")) == 9


def test_filters_by_machine_process_event_and_idleness(page, tmp_path):
    profile = host_and_guest()
    profile.add(COUNTER, 1, "page-faults", "page-faults", "", 0, 1)
    page.show(profile.sample(["main", "touch"], 7, event=1).save(tmp_path), "tab=functions")

    def functions():
        return {row[3] for row in page.cells("#rows")}

    page.pick("machine", "web")
    page.find("#idle").click()
    assert functions() == {"ksoftirqd", "[unnamed in nginx]"}
    page.pick("machine", "host")
    page.pick("process", "cat")
    assert functions() == {"main", "vfs_read"}
    page.pick("process", "")
    page.pick("event", "page-faults")
    assert functions() == {"main", "touch"}


def test_the_ledger_and_the_dark_theme(page, profile):
    page.show(profile, "theme=light")
    light = page.colour(0.09, 5)
    page.press("t")
    assert sum(page.colour(0.09, 5)[:3]) < sum(light[:3]) - 150 and "theme=dark" in page.driver.current_url
    page.press("3")
    for words in ("7 samples (6.54%) were lost: the kernel's buffer was full", "5 samples (16.67% of the busy ones) have no name",
                  "paused 50 times, for 40 ms", "web: the guest rebooted"):
        assert words in page.find("#ledger").text


def test_names_stay_text(page, tmp_path):
    names = ["</script><img src=x onerror=document.title='owned'>", "<!--<script>", '"\\\'&amp;{{data}}', "__proto__", "é😀"]
    profile = Profile(*names)
    for machine, name in enumerate(names, 1):
        profile.sample(["main", Frame(name, "/" + name.replace("/", ""))], 5, machine=machine, process=name)
        profile.add(NOTE, machine, name, name)
    page.show(profile.save(tmp_path))
    assert [page.box((i + 0.5) / len(names), 4)[0] for i in range(len(names))] == names
    page.press("2")
    assert {row[3] for row in page.cells("#rows")} == {"main", *names}
    assert all(name in page.text("#ledger") for name in names)
    assert not page.driver.find_elements("tag name", "img") and "owned" not in page.driver.title


@pytest.mark.parametrize("fragment", ["zoom=zz.-1.%00&range=9-1&function=999999&sort=x&tab=functions&event=x",
                                      "tab=constructor&machine=none&range=1e999-&search=%5B&invert=1&theme=x"])
def test_a_mangled_address_still_opens(page, profile, fragment):
    page.show(profile, fragment)
    page.press("1", DOWN, ENTER, "n", "2", DOWN)
    assert "150 samples" in page.text("#summary")


def test_an_empty_profile_says_so(page, tmp_path):
    page.show(Profile().save(tmp_path))
    page.press("i", DOWN)
    assert "no samples" in page.find("#empty").text


def test_a_very_deep_stack_scrolls(page, tmp_path):
    (tmp_path / "deep").write_text("app;" + "again;" * 20000 + "bottom 3\n")
    page.show(tmp_path / "deep")
    page.press("/", "bottom", ENTER)
    assert page.text("#status").startswith("bottom") and not page.find("#timeline").is_displayed()
    assert page.driver.execute_script("return document.getElementById('flame').scrollTop") > 19000 * ROW


def test_a_large_profile_keeps_its_counts(page, tmp_path):
    run("sh", "-c", '"$0" 100000 >"$1"', BUILD / "tests/tools/big_profile", tmp_path / "big")
    page.show(tmp_path / "big", "tab=functions")
    rows = {row["symbol"]: row for row in report(tmp_path / "big")["rows"]}
    shown = page.cells("#rows")
    assert len(shown) == 200
    for _, total, samples, name, _ in shown:
        assert int(samples.replace(",", "")) == rows[name]["self"]
        assert abs(float(total[:-1]) - rows[name]["total"] / 1000) < 0.006


def test_the_differential_graph_colours_only_what_exceeds_noise(page, tmp_path):
    (tmp_path / "old").write_text("app;main;a_grows 200\napp;main;b_stays 300\napp;main;c_falls 450\napp;main;gone 50\n")
    (tmp_path / "new").write_text("app;main;a_grows 800\napp;main;b_stays 610\napp;main;c_falls 590\n")
    virtprof("diff", tmp_path / "old", tmp_path / "new", "--html", "-o", page.path)
    open_page(page.driver, page.path)
    grows, stays, falls = (page.colour(x, 3) for x in (0.3, 0.6, 0.9))
    assert grows[0] > grows[2] + 40 and falls[2] > falls[0] + 40 and abs(stays[0] - stays[2]) < 20
    assert "20.00% → 40.00% (+20.00, exceeds noise)" in page.box(0.3, 3)[2]
    page.pick("event", "old")
    assert page.box(0.98, 3)[0] == "gone" and "5.00% → 0.00%" in page.box(0.98, 3)[2]
    page.find("[data-tab=functions]").click()
    assert [(row[4], row[0]) for row in page.cells("#rows")[:4]] == [
        ("a_grows", "+20.00*"), ("c_falls", "−15.50*"), ("gone", "−5.00*"), ("b_stays", "+0.50")]
