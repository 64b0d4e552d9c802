"""Each export is read back by its own project's reader, which must find report's counts."""

import collections
import json
import os
import re
import signal
import tempfile

import pytest
from browser import chromium, npm_package, wait_for
from profiles import Frame, Profile, host_and_guest
from support import build_program, info, need, report, run, virtprof

AWKWARD = 'say "\\é</script>'


@pytest.fixture(scope="module", params=["made up", "recorded"])
def profile(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    if request.param == "made up":
        return host_and_guest().sample(["main", AWKWARD, Frame("_ZN3foo3barEi")], 3, machine=1).save(folder)
    virtprof("record", "-e", "cpu-clock", "-o", folder / "profile.data", "--", build_program("split.c", folder), 0.3)
    return folder / "profile.data"


def exported(profile, name, *filters):
    path = profile.with_name(name)
    virtprof("export", "-i", profile, "--format", name, "-o", path, *filters)
    return path


def counts(profile, *filters):
    """By symbol: self and total."""
    return {row["symbol"]: (row["self"], row["total"]) for row in report(profile, "--sort", "symbol", *filters)["rows"]}


def added_up(rows):
    sums = collections.defaultdict(lambda: (0, 0))
    for name, own, total in rows:
        if name != "[truncated]":
            sums[name] = (sums[name][0] + own, sums[name][1] + total)
    return sums


def pprof_top(path, *options):
    need("go")
    top = run("go", "tool", "pprof", "-top", "-nodefraction=0", "-symbolize=none", *options, path).stdout
    return top, [line.split(None, 5) for line in top.partition("cum%\n")[2].splitlines()]


def test_pprof(profile):
    path = exported(profile, "pprof")
    for machine in report(profile)["machines"]:
        _, lines = pprof_top(path, "-sample_index=samples", f"-tagfocus=machine=^{machine['name']}$")
        assert added_up((line[5], int(line[0]), int(line[3])) for line in lines) == counts(
            profile, "--machine", machine["name"])
    milliseconds = float(re.search(r"of ([\d.]+)ms total", pprof_top(path, "-unit=ms")[0])[1])
    rates = {machine["name"]: machine["frequency"] for machine in info(profile)["machines"]}
    assert milliseconds == pytest.approx(sum(1000 * each["samples"] / rates[each["name"]] for each in report(profile)["machines"]), rel=0.01)


@pytest.mark.slow
def test_firefox(profile):
    command = ["node", npm_package("@firefox-devtools/profiler-cli") / "dist" / "profiler-cli.js"]
    with tempfile.TemporaryDirectory() as sessions:  # a socket's path must be short
        def ask(*words):
            return run(*command, *words, env={**os.environ, "PROFILER_CLI_SESSION_DIR": sessions}).stdout

        def load():
            """It gives its daemon half a second to start, which a busy machine may miss."""
            done = run(*command, "load", path, env={**os.environ, "PROFILER_CLI_SESSION_DIR": sessions}, status=None)
            late = re.search(r"may still be running as pid (\d+)", done.stdout + done.stderr)
            assert late or done.returncode == 0, done.stdout + done.stderr
            if late:
                os.kill(int(late[1]), signal.SIGTERM)
            return not late

        path = exported(profile, "firefox")
        assert any(load() for _ in range(10))
        try:
            rows = []
            for thread in json.loads(ask("thread", "list", "--json"))["threads"]:
                answer = ask("thread", "functions", "--thread", thread["threadHandle"], "--include-idle", "--json",
                             "--limit", 9999)
                rows += [(row["name"], row["selfSamples"], row["totalSamples"]) for row in json.loads(answer)["functions"]]
        finally:
            ask("stop")
    assert added_up(rows) == counts(profile)


@pytest.fixture(scope="module")
def speedscope():
    """Gives the rows of its table for each thread of a file."""
    page = npm_package("speedscope") / "dist" / "release" / "index.html"

    def read(path):
        driver.get(page.as_uri())
        wait_for(driver, "document.querySelector('input[type=file]')").send_keys(str(path))
        wait_for(driver, "document.title.endsWith(' - speedscope')")
        body = driver.find_element("tag name", "body")
        threads = re.search(r"\(1/(\d+)\)", body.text)
        rows = []
        for number in range(1, int(threads[1]) + 1 if threads else 2):
            if number > 1:
                body.send_keys("n")
                wait_for(driver, f"document.body.innerText.includes('({number}/')")
            wait_for(driver, "[...document.querySelectorAll('div')].findLast(tab => tab.innerText.endsWith('Sandwich'))").click()
            rows += wait_for(driver, """(rows => rows.length > 0 && rows)([...document.querySelectorAll('tr')]
                .map(row => [...row.cells].map(cell => cell.innerText)).filter(cells => cells[0].includes('%')))""")
        return rows

    with chromium(height=4000) as driver:
        yield read


@pytest.mark.slow
def test_speedscope(profile, speedscope):
    rows = speedscope(exported(profile, "speedscope"))
    assert added_up((name, int(own.split()[0]), int(total.split()[0])) for total, own, name in rows) == counts(profile)


def test_speedscope_takes_script_for_perf_script(speedscope, tmp_path):
    profile = Profile()
    for number in range(100):
        leaf = Frame("_ZN3foo3barEi", "/lib/libfoo.so") if number % 4 else "parse"
        profile.sample(["main", leaf], thread="Web Content", second=number / 1000)
    (tmp_path / "script.txt").write_text(virtprof("script", "-i", profile.save(tmp_path)).stdout)
    percents = {name: float(re.search(r"([\d.]+)%", total)[1]) for total, _, name in speedscope(tmp_path / "script.txt")}
    assert percents == pytest.approx({"main": 100, "foo::bar": 75, "parse": 25}, abs=1.1)


@pytest.mark.parametrize("name", ["speedscope", "firefox"])
def test_an_empty_selection_is_still_json(profile, name):
    whole = json.loads(exported(profile, name, "--process", "none").read_text())
    assert whole.get("profiles", whole.get("threads")) == []
