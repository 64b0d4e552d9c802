"""top and report --tui, in a pseudo-terminal and through a pipe."""

import re
import resource
import signal
import subprocess
from pathlib import Path

import pytest
from profiles import COUNTER, Profile, host_and_guest
from support import MULTIPLY, VIRTPROF, build_program, info, virtprof, wait_until
from terminal import DOWN, END, ENTER, ESCAPE, LEFT, Terminal


@pytest.fixture
def profile(tmp_path):
    return host_and_guest().save(tmp_path)


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    return build_program("split.c", tmp_path_factory.mktemp("split"), "-g")


def children(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def wait_until_gone(pid):
    def is_gone():
        try:
            return ") Z " in Path(f"/proc/{pid}/stat").read_text()
        except OSError:
            return True

    wait_until(is_gone)


def test_from_machines_down_to_callers_and_back(profile):
    with Terminal("report", "-i", profile, "--tui") as terminal:
        terminal.expect(r"^host +\[. +\] +1\.7% of 2 CPUs.*^web +\[\|## +\] +10\.1% of 1 vCPU")
        terminal.expect(r"50\.00% +50\.00% +25 +web +\[vcpu 0\] +\[kernel\] +ksoftirqd.*memcpy.*web's busy samples are unnamed; press i")
        terminal.expect(r"100\.00% +100 +all processes\n +90\.00% +90 +app\n +10\.00% +10 +cat", after=ENTER)
        terminal.expect(r"^host > app$.* 60 +libc.so.6 +memcpy\n +30\.00% +90\.00% +30 +app +parse", after=DOWN + ENTER)
        terminal.expect(r"Called by\n[^\n]* 60 +app +main\n[^\n]* 30 +app +walk\n[^\n]*Calls\n[^\n]*memcpy", after=DOWN + ENTER)
        terminal.expect(r"^host > app > parse > walk$", after=DOWN * 2 + ENTER)
        terminal.expect(r"cannot annotate walk.*no build id", after="a")
        terminal.expect(r"^host > app > parse > walk$", after=ESCAPE)
        terminal.expect(r"Hottest functions", after=LEFT * 9)
        assert terminal.finish("q") == 0


def test_filter_sort_events_ledger_and_help(tmp_path):
    profile = host_and_guest()
    profile.add(COUNTER, 1, "page-faults", "page-faults", "", 0, 1)
    (folder := tmp_path / ("wider than the window " * 6)).mkdir()
    with Terminal("report", "-i", profile.sample(["touch"], 7, event=1).save(folder), "--tui", "--machine", "host") as terminal:
        terminal.expect(r"Hottest functions\n[^\n]*main", after="s")
        terminal.expect(r"Hottest functions\n[^\n]*vfs_read\n\n.*filter: VFS_", after="/VFSq\x7f")
        terminal.expect(r"Called by\n[^\n]*main", after=ENTER * 2)
        terminal.expect(r"Nothing matches", after=LEFT + "/x")
        terminal.expect(r"memcpy", after=ESCAPE)
        terminal.expect(r"page-faults.*Hottest functions\n[^\n]*touch\n\n", after="e")
        terminal.expect(r"7 ring_full", after="i")
        terminal.expect(r"pause and resume", after="?")
        assert "ksoftirqd" not in terminal.output.decode() and terminal.finish("q") == 0


def test_any_size_of_window(profile):
    with Terminal("report", "-i", profile, "--tui") as terminal:
        terminal.expect("memcpy")
        for rows, columns, shown in ((3, 40, "too small"), (6, 20, "^host"), (1, 1, ""), (50, 200, "libc.so.6 +memcpy")):
            terminal.resize(rows, columns)
            terminal.expect(shown, after="g")
        terminal.resize(8, 80)
        assert "memcpy" not in terminal.expect(r"\A.*cat +main.*", after=END)[0]
        assert terminal.finish("q") == 0


@pytest.mark.parametrize("locale, shown", [("C.UTF-8", "é函数"), ("C", r"\?{8}")])
def test_names_cannot_steer_the_terminal(tmp_path, locale, shown):
    profile = Profile().sample(["\x1b]0;owned\x07%s%n" + "é函数" * 200], 5, process="\x1b[2J").save(tmp_path)
    with open(profile) as piped, Terminal("report", "-i", "-", "--tui", stdin=piped, columns=130, LC_ALL=locale, NO_COLOR="1") as terminal:
        terminal.expect(rf"\\x1b\]0;owned\\x07%s%n{shown}[^\n]*\n\n")
        assert terminal.screen.title == "" and not re.search(rb"\x1b\[3[0-7]m", terminal.output)
        assert terminal.finish("q") == 0


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGSEGV", "SIGABRT", "SIGUSR1"])
@pytest.mark.slow
def test_every_way_out_restores_the_terminal_and_leaves_nothing_running(split, name):
    with Terminal("top", "--", split) as terminal:
        terminal.expect("LIVE")
        resource.prlimit(terminal.process.pid, resource.RLIMIT_CORE, (0, 0))
        (recorder,) = children(terminal.process.pid)
        started = [recorder, *children(recorder)]
        terminal.process.send_signal(signal.Signals[name])
        assert terminal.finish() == (0 if name in ("SIGINT", "SIGTERM", "SIGHUP") else -signal.Signals[name])
    for pid in started:
        wait_until_gone(pid)


def test_a_terminal_that_goes_away_ends_it(profile):
    with Terminal("report", "-i", profile, "--tui") as terminal:
        terminal.expect("memcpy")
        terminal.hang_up()
        terminal.process.wait(30)


def test_live_with_pause_annotation_and_a_saved_profile(split, tmp_path):
    with Terminal("top", "--window", 2, "-o", tmp_path / "saved", "--", "sh", "-c", f"echo noise; exec {split}") as terminal:
        terminal.expect(r"last 2\.0 s +virtprof top +LIVE.*^host +\[\|.*Hottest functions\n[^\n]*sixty")
        paused = terminal.expect(r"\A.*PAUSED.*", after="p")[0]
        reached = info(tmp_path / "saved")["seconds"]
        wait_until(lambda: info(tmp_path / "saved")["seconds"] > max(reached + 2, 4))
        assert terminal.read() == paused
        terminal.expect(rf"WORKER\(sixty, 60\).*{MULTIPLY}", after=DOWN + "a")
        terminal.expect("LIVE.*Hottest", after=LEFT + "p")
        assert terminal.read().split("\n")[1:] != paused.split("\n")[1:]
        assert terminal.finish("\x03") == 0 and b"noise" not in terminal.output
    assert info(tmp_path / "saved")["complete"] and info(tmp_path / "saved")["seconds"] > 4


def test_what_has_ended_stays_until_the_user_quits(split):
    with Terminal("top", "--", "sh", "-c", f"{split} 0.2; exit 3") as terminal:
        terminal.expect("ENDED.*sixty")
        assert terminal.finish("q") == 3


@pytest.mark.parametrize("arguments, settings, said, status", [
    (["top", "--", "/no/program"], {}, "/no/program", 127), (["top", "-e", "nonsense", "true"], {}, "nonsense", 2),
    (["report", "--tui", "-i", "PROFILE"], {"TERM": "nonsense"}, "'nonsense' is not known", 1),
    (["export", "-f", "pprof", "-i", "PROFILE"], {}, "not for a terminal", 2)])
def test_a_failure_to_start_is_told_on_the_plain_terminal(profile, arguments, settings, said, status):
    with Terminal(*[profile if word == "PROFILE" else word for word in arguments], **settings) as terminal:
        assert terminal.finish() == status and said in terminal.output.decode()
        assert b"\x1b[?1049h" not in terminal.output


def test_a_pipe_gets_plain_snapshots_of_the_window(split, tmp_path, profile):
    text = virtprof("top", "--window", 1, "-d", 1, "--duration", 3, "--", split, cwd=tmp_path).stdout
    snapshots = text.split("== at ")[1:]
    assert len(snapshots) >= 2 and "\x1b" not in text and not (tmp_path / "virtprof.data").exists()
    assert all("sixty" in snapshot and int(snapshot.split()[2]) <= 1050 for snapshot in snapshots)
    assert virtprof("report", "-i", profile, "--tui").stdout == virtprof("report", "-i", profile).stdout


def test_a_closed_pipe_ends_it(split):
    with subprocess.Popen([VIRTPROF, "top", "-d", "1", split], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as top:
        assert top.stdout.readline().startswith(b"== at ")
        started = children(children(top.pid)[0])
        top.stdout.close()
        assert b"cannot write" not in top.stderr.read()
    wait_until_gone(started[0])
