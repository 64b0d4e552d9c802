"""The flame graph page of one profile, in real Chromium and Firefox."""

import random
import re

import pytest
from browser import open_page, wait_for
from page import BACKSPACE, DOWN, ENTER, ESCAPE, LEFT, RIGHT, ROW, SHIFT, driver, page
from profiles import COUNTER, DISPATCH, FOR_IO, FOR_WORK, HOST, IOWAIT, KERNEL, LOST, NOTE, START, Frame, Profile, host_and_guest, kernel, script, slow_guest
from support import BUILD, folded, info, report, run, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def profile(tmp_path):
    return host_and_guest().save(tmp_path)


def test_widths_are_time_and_colours_tell_machine_and_mode(page, profile):
    page.show(profile)
    # 100 samples at 999 Hz against 50 at 99 Hz: the host has 16.5% of the width.
    assert page.box(0.16, 1)[0] == "host" and page.box(0.17, 1)[0] == "web (qemu guest)"
    assert page.box(0.05, 5) == ["memcpy", "libc.so.6, user", "60 samples · 60.1 ms · 60.00% of host · 60.00% self"]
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
    page.zoom(0.7, 4)
    assert page.box(0.01, 4)[0] == page.box(0.99, 5)[0] == "walk"
    zoomed = page.driver.current_url
    page.driver.back()
    wait_for(page.driver, "document.getElementById('zoom').hidden")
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
    assert page.text("#matched") == "No name has that text; turn Regex on to find some"
    page.find("#regex").click()
    page.press("n")
    assert page.text("#matched") == "40.00% matched (40 samples)" and page.text("#status").startswith("walk")
    assert page.colour(0.85, 4) != plain
    page.press("/", "mem(", ENTER)
    assert page.text("#matched") == "That is no regular expression"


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
    page.drag(2 / 3, 0.9)
    assert {row[3]: row[2] for row in page.cells("#rows")} == {"parse": "30", "walk": "0", "main": "0"}
    start, end = map(float, re.search(r"range=(.*)-([\d.]*)", page.driver.current_url).groups())
    assert abs(start - 2) < 0.02 and abs(end - 2.7) < 0.02
    page.find("#range").click()
    assert len(page.cells("#rows")) == 9


def test_filters_by_machine_process_event_and_idleness(page, tmp_path):
    profile = host_and_guest()
    profile.add(COUNTER, 1, "page-faults", "page-faults", "", 0, 1)
    page.show(profile.sample(["main", "touch"], 7, event=1).save(tmp_path), "tab=functions")
    page.pick("machine", "web")
    page.find("#idle").click()
    assert page.functions() == {"ksoftirqd", "[unnamed in nginx]"}
    page.pick("machine", "host")
    page.pick("process", "cat")
    assert page.functions() == {"main", "vfs_read"}
    page.pick("process", "")
    page.pick("event", "page-faults")
    assert page.functions() == {"main", "touch"}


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
    assert page.functions() == {"main", *names}
    assert all(name in page.text("#ledger") for name in names)
    assert not page.driver.find_elements("tag name", "img") and "owned" not in page.driver.title


@pytest.mark.parametrize("fragment", ["zoom=zz.-1.%00&range=9-1&function=999999&sort=x&tab=functions&event=x",
                                      "tab=constructor&wait=__proto__&part=constructor&where=x&native=1&widths=old&machine=none&range=1e999-&search=%5B&invert=1&theme=x"])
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


def test_an_error_in_a_page_is_noticed(page):
    page.path.write_text("<script>missing()</script>")
    page.driver.get(page.path.as_uri())
    wait_until(page.driver.page_errors)


@pytest.mark.parametrize("width", [720, 800, 900, 1024, 1280])
def test_names_can_be_read_in_a_narrow_window(page, profile, width):
    page.driver.resize(width, 800)
    for open_it in lambda: page.show(profile, "tab=functions"), lambda: page.compare(profile, profile, "tab=functions"):
        open_it()
        assert page.find("#rows td.name").rect["width"] >= 230
        assert page.driver.execute_script("""return [...document.querySelectorAll("html, #rows, td.name, td.number, th button")]
            .filter(each => each.scrollWidth > each.clientWidth).map(each => each.textContent)""") == []


def test_each_share_says_what_it_is_of(page, profile):
    page.show(profile, "machine=host&process=cat")
    assert page.box(0.5, 4)[2] == "10 samples · 10 ms · 100.00% of the process cat · 100.00% self · 10.00% of host"
    page.press("2")
    assert page.text("#status").endswith("Percentages are of the process cat.")
    page.show(profile, "machine=web&idle=hide")
    assert page.box(0.1, 3)[2].endswith("83.33% of the time that is not idle · 83.33% self · 50.00% of web")
    page.show(profile, "machine=host&range=0-1")
    assert "85.71% of host in this range" in page.box(0.1, 2)[2]
    page.show(profile, "", "--process", "cat")
    assert "100.00% of what the export kept of host" in page.box(0.5, 2)[2]


@pytest.mark.parametrize("options", [["--process", "cat"], ["--machine", "web", "--symbol", "<b>,ksoftirqd"], ["--time", "2,"],
                                     ["--since", "2023-11-14T22:13:21Z"], []])
def test_a_page_of_a_part_says_so(page, profile, options):
    page.show(profile, "", *options)
    assert page.texts("#filtered") == [f"This is part of a profile: it was exported with {' '.join(options)}."] * bool(options)


LONG = "acme::storage::detail::BufferPoolManagerWithAVeryLongName<acme::storage::PageAllocator<std::allocator<char>, %s>, acme::LruPolicy>::%s"


@pytest.mark.parametrize("names", [
    [LONG % ("4096", name) for name in ("fetch", "flush", "evict_oldest", "evict_newest")],
    [LONG % (size, name) for size in ("4096", "8192") for name in ("fetch", "flush")],
    [f"a_name_in_c_that_goes_on_and_on_{'and_on_' * 20}until_{end}" for end in ("noon", "night")],
    ["x" * 700 + end + "y" * 700 for end in "123"]], ids=["at the end", "in two places", "in C", "within a word"])
def test_long_names_can_be_told_apart(page, tmp_path, names):
    (tmp_path / "long").write_text("".join(f"app;main;{name} 10\n" for name in names))
    page.show(tmp_path / "long")
    labels = page.labels(4)
    assert len(set(labels)) == len(names) and all("…" in label for label in labels)
    for label, name in zip(labels, sorted(names)):
        assert re.fullmatch(".*".join(map(re.escape, label.split("…"))), name)
    assert len({page.box((i + 0.5) / len(names), 4)[0] for i in range(len(names))}) == len(names)
    assert all(name.rpartition("::")[2] in label for label, name in zip(labels, sorted(names)) if "::" in name)
    page.press("2")
    assert len(page.functions()) == len(names) + 1


def test_a_search_is_for_the_text_as_it_is_typed(page, tmp_path):
    names = ["Widget::operator()", "operator[]", "operator+", "operator++", "Ledger.settle", "Ledger_settle", "[unnamed in libc.so.6]",
             "main.(*Server).Serve", "a|b", "f$1", "Acme\\Shop::total"]
    profile = Profile()
    for name in names:
        profile.sample([name], 1)
    page.show(profile.save(tmp_path), "tab=functions")
    for name in [*names, " Ledger.settle "]:
        page.press("/", name, ENTER)
        assert page.functions() == {each for each in names if name.strip() in each}
    page.press("/", "settle(int, char)", ENTER)
    assert page.text("#matched") == "No name has that text; names have no parameters here"


SEEN = """const seen = each => each.offsetParent ? [each.value, each.checked] : [];
    return JSON.stringify([document.body.innerText.replace(document.querySelector("footer").innerText, "").replace(document.getElementById("tip").innerText, ""),
        [...document.querySelectorAll("input, select")].map(seen), document.documentElement.dataset.theme,
        document.querySelector(".tabs [aria-selected=true]").textContent, document.getElementById("flame").hidden || new URLSearchParams(location.hash.slice(1)).get("zoom")])"""


@pytest.mark.parametrize("seed", [1, 2])
def test_each_step_back_changes_something(page, profile, seed):
    """Most actions are done twice, and some come to nothing."""
    def zoom():
        if page.texts("#flame"):
            page.zoom(0.05, chooser.randrange(5))

    def click_a_row():
        if page.texts("#rows tbody tr"):
            page.find("#rows td").click()

    def search():
        if page.texts("#search"):
            page.press("/", *chooser.choice([["a"], ["a", BACKSPACE], ["a", "r", BACKSPACE * 2], ["main"]]), ENTER)

    chooser = random.Random(seed)
    actions = [*(lambda key=key: page.press(key) for key in ["1", "2", "3", "4", "i", "t", "f", ESCAPE, ENTER, DOWN]), zoom, click_a_row, search,
               lambda: page.drag(0.5, 0.5), lambda: page.drag(0.1, 0.3)] * 2
    chooser.shuffle(actions)
    page.show(profile)
    page.driver.execute_script("""window.steps = 0; const push = history.pushState.bind(history);
        history.pushState = (...all) => { window.steps++; push(...all); }; addEventListener("hashchange", () => window.steps--)""")
    first = page.driver.execute_script(SEEN)
    for action in actions:
        for _ in range(chooser.choice([1, 2, 2])):
            action()
    page.press("t")
    seen, steps = [page.driver.execute_script(SEEN)], page.driver.execute_script("return window.steps")
    for left in reversed(range(steps)):
        page.driver.execute_script("history.back()")
        wait_for(page.driver, f"window.steps === {left}")
        seen.append(page.driver.execute_script(SEEN))
        assert seen[-1] != seen[-2], page.driver.current_url
    assert 10 < steps < 50 and seen[-1] == first


def test_a_filter_that_no_longer_applies_goes_and_says_so(page, profile):
    page.show(profile, "process=cat&zoom=host;cat&function=host;vfs_read_[k]@[kernel]")
    assert page.texts("#dropped") == [] and page.box(0.5, 2)[0] == "cat"
    page.pick("machine", "web")
    assert page.driver.current_url.endswith("#machine=web") and page.texts("#zoom") == []
    assert page.texts("#dropped") == ["No longer chosen, since it does not apply here: the process cat, cat, vfs_read."]
    page.find("#idle").click()
    page.pick("machine", "host")
    assert page.driver.current_url.endswith("#machine=host") and page.texts("#dropped") == []


def test_everything_is_reached_by_keyboard(page, tmp_path):
    page.show(slow_guest().sample(["main", "late"], 5, second=2.9).save(tmp_path))
    page.tab_to("[data-part=steal]")
    page.press(ENTER)
    assert page.texts("#part") == ["waiting for a host CPU ✕"] and page.driver.execute_script("return document.activeElement.dataset.part") == "steal"
    page.press(ESCAPE)
    page.tab_to("#timeline")
    page.press(RIGHT * 4)
    page.actions().key_down(SHIFT).send_keys(RIGHT, RIGHT, LEFT).key_up(SHIFT).perform()
    assert page.texts("#range") == ["0.45 to 0.75 s ✕"]
    page.tab_to("[data-tab=functions]")
    page.press(ENTER)
    page.tab_to("#rows th:nth-child(4) button")
    page.press(ENTER, ENTER)
    assert [row[3] for row in page.cells("#rows")[:2]] == ["parse", "main"]
    page.tab_to(".callers button")
    page.press(ENTER)
    assert page.text("#neighbours h2") == "main"
    page.driver.execute_script("document.getElementById('search').focus()")
    page.press(ENTER, "4")
    page.tab_to("#waits button")
    page.press(ENTER)
    assert page.texts("#where") == ["commit < main, on file /journal on vda ✕"] and page.driver.execute_script("return document.activeElement.id") == "flame"


def test_waits_are_listed_as_the_report_lists_them_and_lead_to_their_stacks(page, tmp_path):
    profile = slow_guest().save(tmp_path)
    page.show(profile, "tab=waits")
    assert page.cells("#waits") == [["808 ms", "disk or NFS", "commit < main, on file /journal on vda", "db", "web"],
                                    ["303 ms", "a lock", "audit < main", "db", "web"]]
    assert [(round(wait["seconds"], 3), wait["where"]) for wait in report(profile)["waits"]] == [(0.808, "commit < main"), (0.303, "audit < main")]
    page.find("#waits tbody tr:nth-child(2) td").click()
    assert page.box(0.99, 4)[::2] == ["audit", "30 samples · 303 ms of waiting · 100.00% of what is shown · 0.00% self · 27.27% of web's waits"]
    page.pick("wait", "io")
    assert page.box(0.01, 4)[0] == "commit" and page.texts("#where") == []


def test_an_account_follows_the_range_and_is_left_out_for_some_tasks(page, tmp_path):
    late = slow_guest().sample(["main", "parse"], 50, machine=1, process="db", second=2.5)
    profile = late.sample(["halt"], 50, machine=1, process="[iowait]", mode=IOWAIT, second=2.5).save(tmp_path)
    page.show(profile)
    parts = info(profile)["machines"][1]["account"]
    assert [float(text.partition("%")[0]) for text in page.texts("#accounts button")] == [part["percent"] for part in parts.values() if part["percent"]]
    page.drag(0.7, 0.99)
    assert page.texts("#accounts button") == [" 50.0% running its own code", " 50.0% waiting for I/O"]
    page.show(profile, "", "--process", "db")
    assert page.texts("#accounts") == []


def with_waits(*guests):
    profile = Profile(*guests)
    profile.add(COUNTER, 1, "off-cpu", "off-cpu", "", 99, 0)
    return profile.sample(["main"], 100, machine=len(guests), process="busy", second=0.1)


def test_a_wait_lies_over_the_time_that_it_lasted(page, tmp_path):
    """Both last from 1 s to 2 s: the host's sample is at the start, and a guest's at the end."""
    profile = with_waits("web")
    for machine, second in (0, 1), (1, 2):
        profile.sample(["commit"], machine=machine, event=1, wait=FOR_IO, weight=10**9, second=second)
    profile = profile.save(tmp_path)
    for chosen, times in ("1.2-1.3", ["100 ms"] * 2), ("0.5-1.5", ["500 ms"] * 2), ("2.1-3", []):
        page.show(profile, f"tab=waits&range={chosen}")
        assert [float(row[0][:-3]) for row in page.cells("#waits")] == pytest.approx([float(time[:-3]) for time in times], rel=0.03)


def test_short_waits_do_not_bury_long_ones_nor_idle_ones_a_loss(page, tmp_path):
    profile = with_waits()
    for name, kind, milliseconds in ("nap", 7, 2000), ("blip", FOR_IO, 2), ("commit", FOR_IO, 200):
        profile.sample([name], milliseconds, event=1, wait=kind, weight=10**6)
    profile.sample(["await"], 9000, event=1, wait=FOR_WORK, weight=10**6).add(LOST, 0, 2, 0, 50, START)
    page.show(profile.save(tmp_path), "tab=waits")
    assert [row[2] for row in page.cells("#waits")] == ["commit", "nap", "blip"]
    assert page.text("#summary").startswith("100 samples") and "50 samples (2.13%) were lost" in page.text("#ledger")


def test_a_process_without_samples_of_the_event_is_dropped(page, tmp_path):
    page.show(with_waits().sample(["commit"], event=1, wait=FOR_IO, process="db").save(tmp_path), "process=busy")
    page.pick("event", "off-cpu")
    assert page.texts("#dropped") == ["No longer chosen, since it does not apply here: the process busy."] and page.box(0.5, 2)[0] == "db"


@pytest.mark.parametrize("fragment, options", [("", ["--time", "0,1"]), ("range=0-1", []), ("range=0-2", ["--time", ",1"])])
def test_cpus_busy_are_of_the_time_that_is_shown(page, tmp_path, fragment, options):
    page.show(Profile().sample(["f"], 999).sample(["g"], 5, second=2.5).save(tmp_path), fragment, *options)
    assert page.text(".track .faint") == "1.00 CPUs busy"


def test_many_guests_leave_room_and_keep_their_names_apart(page, tmp_path):
    profile = Profile(*(f"production-eu-west-1-customer-web-{number}" for number in range(50)))
    for machine in range(1, 51):
        profile.sample(["main"], 3, machine=machine, second=machine / 20)
    page.driver.resize(720, 700)
    page.show(profile.save(tmp_path), "tab=functions")
    assert len(set(page.texts(".account > b"))) == len({row[5] for row in page.cells("#rows")}) == 50
    axis, timeline = (page.find(selector).rect for selector in (".axis", "#timeline"))
    assert axis["y"] < timeline["y"] + timeline["height"] and page.find("#rows").rect["height"] > 150
    page.tab_to("[data-tab=ledger]")


def test_the_hosts_function_is_told_from_its_guests_namesake(page, tmp_path):
    profile = Profile("web").sample([kernel("do_syscall_64")], 2, machine=1, mode=KERNEL)
    page.show(profile.sample([kernel("do_syscall_64", mode=HOST)], machine=1, mode=HOST).save(tmp_path), "tab=functions")
    assert [row[4] for row in page.cells("#rows")] == ["[kernel]", "[kernel] of the host"]


def test_a_match_too_narrow_to_see_is_reached(page, tmp_path):
    (tmp_path / "stacks").write_text("".join(f"app;main;f{number} 1000\n" for number in range(300)) + "app;main;rare 1\n")
    page.show(tmp_path / "stacks")
    page.press("/", "rare", ENTER)
    assert page.text("#status").startswith("rare") and page.box(0.5, 4)[0] == "rare"
    page.press(ESCAPE, ESCAPE, "/", "rare", ENTER, "/", BACKSPACE, ENTER, "f")
    row, rows = (page.find(selector).rect for selector in ("#rows [aria-selected=true]", "#rows"))
    assert rows["y"] < row["y"] < rows["y"] + rows["height"] and page.driver.execute_script("return document.activeElement.id") == "rows"


EVAL, VECTORCALL = (Frame(name, "/bin/python3", flags=DISPATCH) for name in ("_PyEval_EvalFrameDefault", "_PyObject_Vectorcall"))


def test_a_scripts_frames_have_lines_and_a_switch_for_native_ones(page, tmp_path):
    profile = Profile()
    for line, count, leaf in (12, 60, [EVAL]), (14, 20, [EVAL, Frame("memcpy", "/lib/libc.so.6")]), (12, 20, [VECTORCALL, EVAL, script("tax", 30)]):
        profile.sample(["main", EVAL, script("<module>", 3), VECTORCALL, script("Ledger.settle", line), *leaf], count)
    profile = profile.save(tmp_path)
    page.show(profile)
    assert page.stack(0.01, range(3, 7)) == ["main", "<module>", "Ledger.settle", "memcpy"]
    assert page.box(0.5, 5) == ["Ledger.settle", "shop.py, JIT or script", "100 samples · 100 ms · 100.00% of host · 60.00% self", "shop.py:12 80%, shop.py:14 20%"]
    page.zoom(0.5, 5)
    page.find("#native").click()
    assert page.stack(0.5, range(4, 9)) == [EVAL.symbol, "<module>", VECTORCALL.symbol, "Ledger.settle", EVAL.symbol]
    assert "Ledger.settle" in page.driver.current_url.rpartition("%3B")[2]
    page.find("#native").click()
    page.press("2")
    assert page.cells(".lines") == [["60.00%", "80.00%", "shop.py:12"], ["0.00%", "20.00%", "shop.py:14"]]
    page.press("/", "EvalFrame")
    assert page.text("#matched") == "Only an interpreter's own frames match; tick Native frames"
    page.show(profile, "", "--native")
    assert page.get("#native", "checked") and page.box(0.5, 4)[0] == EVAL.symbol


def test_with_and_without_native_frames_any_stacks_give_the_reports_figures(page, tmp_path):
    chooser, profile = random.Random(23), Profile()
    frames = [EVAL, VECTORCALL, Frame(EVAL.symbol, EVAL.path), Frame("copy"), *(script(name, line) for name in "fgh" for line in (0, 1, 2))]
    for _ in range(400):
        profile.sample(["main", *chooser.choices(frames, k=chooser.randint(1, 7))], chooser.randint(1, 3), process=chooser.choice("ab"))
    profile = profile.save(tmp_path)
    page.show(profile, "tab=functions")
    for options in [], ["--native"]:
        whole = report(profile, "--sort", "image,symbol", *options)
        assert sorted((row[3], int(row[2]), round(float(row[1][:-1]) * whole["total"] / 100)) for row in page.cells("#rows")) == sorted(
            (row["symbol"], row["self"], row["total"]) for row in whole["rows"])
        page.press("1")
        below_main = {frames[2] for frames, _ in folded(profile, "--process", "a", *options) if len(frames) > 2}
        page.zoom(0.1, 3)
        assert len(page.labels(4)) == len(below_main)
        page.press("2")
        page.find("#native").click()
