"""A folder of windows by time: --since, --until, diff and serve."""

import json
import os
from http.client import HTTPConnection

import pytest
from daemons import serving
from profiles import BEGIN, START, Profile
from support import report, run, virtprof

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
    with serving(folder) as (port, _):
        yield port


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
