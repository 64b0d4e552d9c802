"""What record attaches to, how it ends, and what it says when it cannot."""

import os
import pty
import re
import resource
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import VIRTPROF, build_program, eventually, folded, info, report, run, share, start_recording, virtprof, wait_for_work, wait_until

MAY_GO_FIRST = run("nice", "-n", -1, "nice").stdout != run("nice").stdout


@pytest.fixture
def profile(tmp_path):
    return tmp_path / "profile"


def stored(profile):
    return info(profile)["samples"]


def used(pid):
    """The CPU seconds of all its threads, also of those that have ended."""
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")


def test_threads_and_children_old_and_new(tmp_path, profile):
    command = [build_program("awkward.c", tmp_path), "family", "0.3"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as family:
        assert family.stdout.readline() == "ready\n"
        recorder = start_recording(profile, "-p", family.pid)
        family.communicate("\n")
        assert recorder.wait(120) == 0  # it ends with the process
    stacks = folded(profile)
    for work in "old_thread_work", "new_thread_work", "old_child_work", "new_child_work":
        assert share(stacks, lambda f: work in f and "[truncated]" not in f) == pytest.approx(25, abs=6)
    assert share(stacks, lambda f: f[0] == "old (thread)") == pytest.approx(25, abs=6)


def test_attaching_while_threads_are_born_counts_none_twice(tmp_path, profile):
    script = (
        "import threading, time\n"
        "def idle(): time.sleep(60)\n"
        "def chain():\n"
        "    end = time.thread_time() + 0.002\n"
        "    while time.thread_time() < end: pass\n"
        "    threading.Thread(target=chain).start()\n"
        "for _ in range(200): threading.Thread(target=idle).start()\n"
        "print(flush=True); chain()\n"
    )
    with subprocess.Popen(["/usr/bin/python3", "-c", script], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        before = used(process.pid)
        recorder = start_recording(profile, "-p", process.pid)
        began = used(process.pid)
        wait_until(lambda: used(process.pid) > began + 0.7)
        process.send_signal(signal.SIGSTOP)
        recorder.terminate()
        assert recorder.wait(120) == 0
        ended = used(process.pid)
        process.kill()
    assert 0.5 * 999 * (ended - began) < stored(profile) < 1.2 * 999 * (ended - before)


def test_cpu_list_limits_the_samples(split, profile):
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        pytest.skip("needs two CPUs")
    script = f"taskset -c {cpus[0]} {split} 0.2; taskset -c {cpus[1]} {split} 0.2"
    virtprof("record", "-o", profile, "-C", cpus[1], "--", "sh", "-c", script)
    assert [(row["cpu"], row["self"] > 150) for row in report(profile, "--sort", "cpu")["rows"]] == [(cpus[1], True)]


def test_rate_period_and_several_events(split, profile):
    virtprof("record", "-o", profile, "-e", "cpu-clock", "-F", 200, "--", split, 0.5)
    assert stored(profile) == pytest.approx(100, rel=0.25)
    virtprof("record", "-o", profile, "-e", "cpu-clock", "-c", 2000000, "--", split, 0.5)
    assert stored(profile) == pytest.approx(250, rel=0.25)
    virtprof("record", "-o", profile, "-e", "cpu-clock,page-faults", "--", split, 0.2)
    assert [event["name"] for event in info(profile)["events"]] == ["cpu-clock", "page-faults"]
    assert report(profile, "--event", "page-faults")["total"] > 0


def test_it_says_which_event_it_uses(split, profile):
    said = virtprof("record", "-o", profile, "--", split, 0.1).stderr
    event = info(profile)["events"][0]
    assert event["requested"] == "cycles" and f"sampling {event['name']} at 999 Hz" in said
    assert event["name"] == "cycles" or event["fallback_reason"] in said


def test_no_stacks(split, profile):
    virtprof("record", "-o", profile, "--no-stacks", "--", split, 0.2)
    assert all(len(frames) == 2 for frames, _ in folded(profile))
    assert report(profile)["rows"][0]["symbol"] == "sixty"


@pytest.mark.parametrize("script, status", [("exit 0", 0), ("exit 7", 7), ("kill -9 $$", 137)])
def test_the_commands_status_is_passed_on(profile, script, status):
    virtprof("record", "-o", profile, "--", "sh", "-c", script, status=status)
    assert info(profile)["complete"]


def test_the_command_inherits_nothing_from_the_recorder(profile):
    for command in ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"], ["sh", "-c", "ls /proc/self/fd; ulimit -n; cat"]:
        assert virtprof("record", "-o", profile, "--", *command, input="in").stdout == run(*command, input="in").stdout


def test_duration_ends_the_command(split, profile):
    def check():
        """A busy machine can only make it late."""
        virtprof("record", "-o", profile, "--duration", "300ms", "--", split)
        assert 0.29 <= info(profile)["seconds"] < 0.55

    eventually(check, 30)


@pytest.mark.parametrize(
    "args, status, words",
    [
        (["--", "no-such-program"], 127, "command not found"),
        (["--", "/etc/passwd"], 126, "cannot run"),
        ([], 2, "nothing to record"),
        (["-p", "2147483647"], 1, "no process"),
        (["-p", "abc"], 2, "not a process id"),
        (["-p", ""], 2, "lists no process"),
        (["-a", "-p", "1"], 2, "exclude each other"),
        (["-F", "9", "-c", "9", "true"], 2, "exclude each other"),
        (["-C", "3-1", "true"], 2, "not a list of CPUs"),
        (["-C", "8000", "true"], 2, "not online"),
        (["-e", "cylces", "true"], 2, "did you mean 'cycles'"),
        (["--duraton", "1", "true"], 2, "--duration"),
        (["--guest", "qmeu:x"], 2, "qemu"),
        (["--guest", "/run/qmp"], 2, "KIND:TARGET"),
        (["--guest", "qemu:x,nmae=a"], 2, "name"),
        (["--guest", "qemu:x,name=a", "--guest", "qemu:y,name=a"], 2, "is taken"),
        (["--guest", "qemu:/no/such/socket"], 1, "cannot find the socket"),
        (["--guest", "qemu:/etc/passwd"], 1, "not a socket"),
        (["--replay", "/etc/passwd"], 1, "not an event log"),
    ],
)
def test_a_recording_that_cannot_start_says_why_and_touches_nothing(profile, args, status, words):
    profile.write_text("precious")
    assert words in virtprof("record", "-o", profile, *args, status=status).stderr
    assert [path.read_text() for path in profile.parent.iterdir()] == ["precious"]


def test_an_unwritable_output_does_not_run_the_command(tmp_path):
    done = virtprof("record", "-o", tmp_path / "no/folder", "--", "touch", tmp_path / "ran", status=1)
    assert "cannot create" in done.stderr and not (tmp_path / "ran").exists()


def test_the_old_file_is_kept_and_a_symlink_is_not_followed(tmp_path):
    (tmp_path / "victim").write_text("precious")
    (tmp_path / "virtprof.data").symlink_to("victim")
    virtprof("record", "true", cwd=tmp_path)
    assert (tmp_path / "virtprof.data.old").read_text() == (tmp_path / "victim").read_text() == "precious"
    assert (tmp_path / "virtprof.data").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_finishes_the_file(busy, profile, number):
    recorder = start_recording(profile, "-p", busy.pid)
    wait_for_work(busy.pid, 0.1)
    recorder.send_signal(number)
    assert recorder.wait(120) == 0 and busy.poll() is None
    assert info(profile)["complete"] and stored(profile) > 20


def test_kill_leaves_the_flushed_part(busy, profile):
    recorder = start_recording(profile, "-p", busy.pid)
    wait_until(lambda: stored(profile) > 0)
    recorder.kill()
    recorder.wait()
    done = virtprof("report", "-i", profile)
    assert not info(profile)["complete"] and "sixty" in done.stdout and "incomplete" in done.stdout + done.stderr


@pytest.mark.slow
def test_a_file_that_cannot_grow_keeps_its_whole_chunks(split, profile):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (12000, 12000))

    recorder = start_recording(profile, "-F", 5000, "sh", "-c", f"{split} 0.03; read go; {split} 3; echo finished", text=True,
                               stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, preexec_fn=limit)
    wait_until(lambda: stored(profile) > 0)  # a few samples in a chunk of their own, well below the limit
    out, said = recorder.communicate("\n")
    assert recorder.returncode == 1 and "too large" in said and out == "finished\n"
    assert not info(profile)["complete"] and stored(profile) > 0


@pytest.mark.parametrize("resumed_before_the_end", [True, False])
def test_lost_samples_are_all_counted(tmp_path, split, profile, resumed_before_the_end):
    halfway, finished = tmp_path / "halfway", tmp_path / "finished"
    recorder = start_recording(profile, "-e", "cpu-clock", "--buffer-size", 256, "sh", "-c",
                               f"read go; {split} 0.5; : >{halfway}; {split} 0.5; : >{finished}", stdin=subprocess.PIPE)
    recorder.send_signal(signal.SIGSTOP)
    recorder.stdin.close()
    wait_until((halfway if resumed_before_the_end else finished).exists)
    recorder.send_signal(signal.SIGCONT)
    assert recorder.wait(120) == 0
    facts = info(profile)
    assert facts["lost"]["ring_full"] > 50
    assert facts["samples"] + facts["lost"]["total"] == pytest.approx(1000, rel=0.15)


@pytest.mark.parametrize("rate, seconds", [(49, 0.8), (99, 0.5), (299, 0.17)])
def test_a_delay_of_the_recorder_loses_nothing_at_a_low_rate(tmp_path, split, profile, rate, seconds):
    finished = tmp_path / "finished"
    recorder = start_recording(profile, "-e", "cpu-clock", "--no-bpf", "-F", rate, "sh", "-c",
                               f"read go; {split} {seconds}; : >{finished}", stdin=subprocess.PIPE)
    recorder.send_signal(signal.SIGSTOP)
    recorder.stdin.close()
    wait_until(finished.exists)
    recorder.send_signal(signal.SIGCONT)
    assert recorder.wait(120) == 0
    facts = info(profile)
    assert "ring_full" not in facts["lost"] and facts["samples"] > 0


def test_an_empty_profile_says_why(profile):
    with subprocess.Popen(["sleep", "20"]) as sleeper:
        wait_until(lambda: Path(f"/proc/{sleeper.pid}/stat").read_text().split()[1:3] == ["(sleep)", "S"])
        assert "empty" in virtprof("record", "-o", profile, "-p", sleeper.pid, "--duration", 0.1).stderr
        sleeper.kill()
    done = virtprof("report", "-i", profile)
    assert "no samples" in done.stdout + done.stderr and "CPU" in done.stdout + done.stderr


def test_a_terminal_shows_progress_and_ctrl_c_finishes(split, profile):
    pid, terminal = pty.fork()
    if pid == 0:
        os.execve(VIRTPROF, [VIRTPROF, "record", "-o", profile, split], {**os.environ, "TERM": "xterm"})
    screen = b""
    while not re.search(rb"[1-9]\d* samples, \d+ lost, [\d.]+ k?B", screen):
        screen += os.read(terminal, 4096)
    os.write(terminal, b"\x03")
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 128 + signal.SIGINT
    os.close(terminal)
    assert info(profile)["complete"] and stored(profile) > 0
    assert "\r" not in virtprof("record", "-o", profile, split, 0.5).stderr.replace("\r\n", "")


def test_an_ordinary_user_gets_user_space_and_one_line(split):
    if Path("/proc/sys/kernel/perf_event_paranoid").read_text().strip() != "2":
        pytest.skip("kernel.perf_event_paranoid is not 2")
    user = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        shutil.copy(VIRTPROF, folder), shutil.copy(split, folder)
        said = run("./virtprof", "record", "./split", 0.5, cwd=folder, **user).stderr
        stacks = folded(Path(folder) / "virtprof.data")
    assert len([line for line in said.splitlines() if "kernel is left out" in line and "root" in line]) == 1
    assert share(stacks, lambda f: f[1] == "_start" and not f[-1].endswith("_[k]")) > 98


@pytest.mark.skipif(not MAY_GO_FIRST, reason="priorities cannot be raised here")
@pytest.mark.parametrize("given, own", [(0, -20), (5, 5)])
def test_the_recorder_goes_first_but_not_its_command(profile, given, own):
    script = "sleep 1; nice; cut -d' ' -f19 /proc/$PPID/stat"
    said = run("nice", "-n", given, VIRTPROF, "record", "-F", 19, "-o", profile, "sh", "-c", script).stdout
    assert list(map(int, said.split())) == [given, own]


@pytest.mark.skipif(not MAY_GO_FIRST, reason="priorities cannot be raised here")
def test_a_thousand_busy_threads_are_told_apart_and_do_not_starve_the_recorder(profile, tmp_path):
    """Some kernels discard a few samples as threads end, which is not the buffer's fault."""
    virtprof("record", "-e", "cpu-clock", "-F", 2999, "-o", profile, build_program("many_threads.c", tmp_path, "-pthread"), 10)
    assert info(profile)["lost"].get("ring_full", 0) == 0
    assert len(report(profile, "--sort", "tid")["rows"]) > 50
    assert share(folded(profile), lambda frames: "work" in frames) > 50
