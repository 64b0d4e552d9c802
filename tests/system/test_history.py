"""A folder of windows by time: --since, --until, diff and serve."""

import json
import os
import re
import subprocess
from http.client import HTTPConnection

import pytest
from browser import chromium, wait_for
from profiles import BEGIN, START, Profile
from support import VIRTPROF, report, run, virtprof

FIRST = 1_700_000_000  # 2023-11-14T22:13:20Z


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Three windows of three seconds. Each has 100 samples of a function of its own, and then 10 of "late"."""
    folder = tmp_path_factory.mktemp("windows")
    for i, name in enumerate(["alpha", "beta", "gamma"]):
        profile = Profile().sample([name], 100, second=0.5).sample(["late"], 10, second=2.5)
        profile.add(BEGIN, START, (FIRST + 3 * i) * 10**9, "virtprof daemon")
        os.utime(profile.save(folder).rename(folder / f"{i}.data"), (FIRST + 3 * i + 3,) * 2)
    return folder


@pytest.mark.parametrize("since, until, expected", [
    ("2023-11-14T22:13:23Z", "2023-11-14T23:13:26+01:00", {"beta": 100, "late": 10}),
    (f"@{FIRST + 1}", f"@{FIRST + 7}", {"beta": 100, "gamma": 100, "late": 20}),
    (f"@{FIRST + 8}", "10m", {"late": 10})])
def test_a_range_cuts_within_windows(folder, since, until, expected):
    assert {row["symbol"]: row["self"] for row in report(folder, "--since", since, "--until", until)["rows"]} == expected


def test_a_range_applies_to_every_view_and_to_a_file(folder):
    for view in ["info", "--json"], ["script"], ["export", "--format", "folded"]:
        whole, part = (virtprof(*view, "-i", folder / "0.data", *more).stdout for more in ([], ["--since", f"@{FIRST + 1}"]))
        assert whole != part and "alpha" not in part


def test_an_empty_range_says_what_there_is(folder):
    assert "2023-11-1" in virtprof("report", "-i", folder, "--since", "10m", status=1).stderr
    assert "is not a time" in virtprof("report", "-i", folder, "--since", "soon", status=2).stderr


def test_diff_compares_two_ranges(folder):
    by_range = virtprof("diff", folder, "--old", f",@{FIRST + 3}", "--new", f"@{FIRST + 6},", "--json").stdout
    assert json.loads(by_range) == json.loads(virtprof("diff", folder / "0.data", folder / "2.data", "--json").stdout)


@pytest.fixture(scope="module")
def port(folder):
    with subprocess.Popen([VIRTPROF, "serve", folder, "--port", "0"], stderr=subprocess.PIPE, text=True) as server:
        yield int(re.search(r"http://127\.0\.0\.1:(\d+)/", server.stderr.readline())[1])
        server.terminate()


def get(port, path, **headers):
    connection = HTTPConnection("127.0.0.1", port)
    connection.request("GET", path, headers=headers)
    answer = connection.getresponse()
    return answer.status, answer.read().decode()


def test_serve_is_for_loopback_names_alone(folder, port):
    for host in "example.org", f"localhost.example.org:{port}", "127.0.0.1.example.org", "":
        status, text = get(port, "/", Host=host)
        assert status == 403 and "alpha" not in text
    assert get(port, "/", Host="localhost:8000")[0] == 200 and get(port, "/0.data")[0] == 404
    assert "loopback" in virtprof("serve", folder, "--port", "0.0.0.0:0", status=2).stderr
    status, text = get(port, "/?since=%22%3E%3Cb%3E")
    assert status == 400 and "<b>" not in text


def test_serve_is_for_its_own_user(port):
    if os.geteuid() != 0:
        pytest.skip("only root can ask as another user")
    ask = f"exec 3<>/dev/tcp/127.0.0.1/{port}; printf 'GET / HTTP/1.1\\r\\nHost: localhost\\r\\n\\r\\n' >&3; head -n 1 <&3"
    assert [run("bash", "-c", ask, user=user, cwd="/").stdout.split()[1] for user in (0, 12345)] == ["200", "403"]


@pytest.mark.slow
def test_the_served_page_takes_a_range_and_compares_two(port):
    with chromium(loopback=True) as driver:
        def enter(name, text):
            driver.execute_script("delete document.body.dataset.readyAt")
            driver.find_element("name", name).send_keys(text + "\n")
            wait_for(driver, "document.body?.dataset.readyAt")
            return driver.execute_script("return document.getElementById('data').textContent")

        driver.get(f"http://127.0.0.1:{port}/")
        data = enter("since", "2023-11-14T22:13:26Z")
        assert "gamma" in data and "alpha" not in data
        data = enter("old-until", f"@{FIRST + 3}")
        assert "gamma" in data and "alpha" in data and "beta" not in data
        assert driver.get_log("browser") == []
