"""Options and files as people type and save them give the same result as clean ones, or the cause."""

import json
import os
import re
import time

import pytest
from profiles import IDLE, NO_MAPPING, Frame, Profile, kernel
from support import BUILD, ROOT, folded, info, need, report, run, virtprof

pytestmark = pytest.mark.parsers
SAVED = {"plain": lambda text: text,
         "CR LF": lambda text: text.replace("\n", "\r\n"),
         "CR": lambda text: text.replace("\n", "\r"),
         "byte-order mark": lambda text: "\ufeff" + text,
         "blanks": lambda text: " " + text.replace("\n", " \t\n\n  "),
         "comments": lambda text: "# mine\n" + text.replace("\n", "  # it's 1 2\n"),
         "no last newline": lambda text: text.rstrip()}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path


def save(path, text, form="plain"):
    path.write_bytes(SAVED[form](text).encode())
    return path


@pytest.mark.parametrize("form", SAVED)
def test_the_daemons_configuration(home, form):
    save(home / "conf", "dir = '~/my windows'\nevent = \"Page-Faults, CPU-Clock\"\nmax-age = 1h 30min\nmax-size 8 MiB\nno-stacks = yes\n", form)
    virtprof("daemon", "--config=~/conf", "true")
    assert [event["name"] for event in info(home / "my windows")["events"]] == ["page-faults", "cpu-clock"]
    assert os.listdir() == []


@pytest.mark.parametrize("form", SAVED)
def test_daemonrc(home, form):
    (home / ".oprofile").mkdir()
    save(home / ".oprofile/daemonrc", 'SESSION_DIR="~/my #1"\nexport CALLGRAPH=5\nSEPARATE_CPU = \'1\'\nCHOSEN_EVENTS_0=TIMER:0:0:1:1\n', form)
    for _ in "as typed", "as stored again":
        done = run(BUILD / "opcontrol", "--status")
        assert {f"Session-dir: {home}/my #1", "Call-graph depth: 5", "Separate options: cpu",
                "Event 0: TIMER:0:0:1:1"} < set(done.stdout.split("\n")) and done.stderr == ""
        if os.geteuid() == 0:
            run(BUILD / "opcontrol", "--no-vmlinux")


@pytest.mark.parametrize("form", SAVED)
def test_mappings(home, form):
    profile = Profile().sample([Frame("", "", 0x1800, unnamed=NO_MAPPING)], 3).sample([Frame("", "", 0x2800, unnamed=NO_MAPPING)], 2)
    save(home / "ranges", '"my jit" 0x1000 0x2000\nother:0x2000:0x3000\n', form)
    rows = report(profile.save(home), "--mappings=~/ranges")["rows"]
    assert {row["symbol"]: row["self"] for row in rows} == {"my jit": 3, "other": 2}


def test_a_file_that_cannot_be_understood_is_named_with_its_line(home):
    (home / ".oprofile").mkdir()
    for content, cause in [("dir = x\n".encode("utf-16"), "UTF-16"), (b"\ndir = 'x\n", "2.*quote")]:
        (home / ".oprofile/daemonrc").write_bytes(content)
        assert re.search(cause, virtprof("daemon", "--config", home / ".oprofile/daemonrc", "true", status=None).stderr)
        assert re.search(cause, run(BUILD / "opcontrol", "--status").stderr)
    assert os.listdir() == []


@pytest.mark.parametrize("words, cause", [
    ("--max-age 30", "needs a unit"), ("--config ~/conf", "needs a unit"), ("--max-age 6M", "units are"), ("--max-age 1h30", "units are"),
    ("--max-size 500", "a number alone is bytes"), ("--push pyroscope=http://127.0.0.1:9,max-age=30", "unit")])
def test_no_guess_deletes_the_history(home, words, cause):
    save(home / "conf", "max-age = 30\n")
    virtprof("daemon", "--dir", "history", "true")
    windows = list((home / "work/history").glob("*.data"))
    os.utime(windows[0], (time.time() - 3600,) * 2)
    assert cause in virtprof("daemon", "--dir", "history", *words.split(), "true", status=2).stderr
    assert windows[0].exists()


def test_times_and_sizes_have_units_everywhere(home):
    virtprof("record", "--duration", "1h30m", "--stack-size", "16K", "--buffer-size", "1MiB", "true")
    virtprof("stat", "-I", "1min", "--duration", "1w", "-e", "task-clock", "true")
    run(BUILD / "ocount", "-i", "2s", "-e", "PAGE_FAULTS", "true")
    assert "from 128K to 1G" in virtprof("record", "--buffer-size", "64", "true", status=2).stderr
    profile = Profile().sample(["early"], 2, second=0.5).sample(["late"], 3, second=2.5).save(home)
    assert report(profile, "--time", "1s 500ms, 1min")["total"] == 3
    assert "needs a unit" in virtprof("report", "-i", profile, "--since", "30", status=2).stderr


def test_events_in_any_case_and_with_blanks():
    typed, names = "CPU-Clock, Page-Faults:U,", ["cpu-clock", "page-faults:u"]
    virtprof("record", "-e", typed, "true")
    assert [event["name"] for event in info("virtprof.data")["events"]] == names
    assert [event["name"] for event in json.loads(virtprof("stat", "--json", "-e", typed, "true").stdout)["events"]] == names
    counts = run(BUILD / "ocount", "-b", "-e", "page_faults, Task-Clock", "true").stdout
    assert [line.split(",")[0] for line in counts.split()] == ["PAGE_FAULTS", "task-clock"]
    run(BUILD / "operf", "-e", "page_faults:1, timer:100000", "true")
    assert "PAGE_FAULTS" in run(BUILD / "opreport", "event:page_faults").stdout


def test_the_kernels_own_event_names_in_any_case(home):
    """A made-up sysfs, in which a PMU and a tracepoint have capitals in their names."""
    for name, text in {"bus/event_source/devices/Soft/type": "1", "bus/event_source/devices/Soft/format/event": "config:0-7",
                       "bus/event_source/devices/Soft/events/PM_Faults": "event=2", "kernel/tracing/events/net/Rx/id": "999999",
                       "kernel/tracing/events/net/Rx/enable": "0"}.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    counted = virtprof("stat", "--json", "-e", "soft/pm_faults/, SOFT/Event=2, /, pm_FAULTS, NET:rx", "true", status=None,
                       env=os.environ | {"SYSFS_PATH": str(home)})
    assert [event["name"] for event in json.loads(counted.stdout)["events"]] == ["Soft/PM_Faults/", "Soft/event=2,/", "PM_Faults", "net:Rx"]


STACKS = "app;main;parse 9\napp;main 3\n"


@pytest.mark.parametrize("text, cause", [
    ("app;main;parse 900 1200\napp;main 0 7\n", "line 1 has two counts"), ("app;parse\t900\t1200\n", "line 1 has two counts"),
    ("Profile of 2026\n" + STACKS, "line 1 may be a title"), ("# made by me\nSamples: 12\n\n" + STACKS, "line 2 may be a title"),
    (STACKS + "Total 12\n", "line 3 is the sum")])
def test_folded_lines_that_may_not_be_stacks_are_refused(home, text, cause):
    assert cause in virtprof("import", save(home / "folded", text), status=1).stderr


@pytest.mark.parametrize("title", ["My profile", "stack count", "Taken on 2026-03-14\n=====", "Taken at 02:00"])
def test_a_title_without_a_count_is_skipped(home, title):
    assert "skipped as a title" in virtprof("import", save(home / "folded", f"{title}\n{STACKS}")).stderr
    assert folded("virtprof.data") == [(["app", "main"], 3), (["app", "main", "parse"], 9)]


@pytest.mark.parametrize("text", ["app;worker 3 12\napp;main 1\n", "app;worker 3\t12\n", "Web Content 2\nWeb Content;main 1\n", "sh 2\n" + STACKS])
def test_names_that_only_look_like_counts_or_titles(home, text):
    expected = sorted((stack.split(";"), int(count)) for stack, count in (line.rsplit(None, 1) for line in text.splitlines()))
    assert folded(save(home / "folded", text)) == expected


@pytest.mark.parametrize("form", ["folded", "pprof"])
def test_threads_that_are_named_like_our_marks(home, form):
    profile = Profile().sample([kernel("do_idle")], 7, process="[idle]", pid=0, tid=0, mode=IDLE)
    for name in "[idle]", "[guest web]", "[vcpu 0]", "[steal]":
        profile.sample([kernel("kthread"), kernel("work")], 1, thread=name)
    virtprof("export", "-i", profile.save(home), "--format", form, "-o", "exported")
    assert [(machine["name"], machine["samples"], machine["idle"]) for machine in info("exported")["machines"]] == [("host", 11, 7)]
    assert [frames[0] for frames, _ in folded("exported")] == ["[idle]", r"\x5bguest web]", r"\x5bidle]", r"\x5bsteal]", r"\x5bvcpu 0]"]


def test_another_tools_thread_named_idle_is_busy(home):
    assert info(save(home / "folded", "[idle];main;work 5\n[idle];do_idle_[k] 2\n"))["machines"][0]["idle"] == 2


@pytest.mark.skipif(os.geteuid() != 0, reason="this is about what root is told")
def test_root_is_not_told_to_be_root(home):
    need("setpriv")
    powerless = ["setpriv", "--bounding-set=-all", "--inh-caps=-all", BUILD / "virtprof"]
    said = run(*powerless, "doctor", status=None).stdout + run(*powerless, "record", "true", status=None).stderr
    assert "CAP_PERFMON is missing" in said and not re.search("as root|needs? root|sudo", said)


def test_the_ledgers_remedies_hold_whoever_recorded():
    """They are read later, and perhaps by somebody else."""
    for path in "stream/ledger.c", "query/remedy.c":
        assert not re.search("as root|needs? root|sudo", (ROOT / "src" / path).read_text())
