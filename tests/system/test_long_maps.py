"""Perf maps that are larger than memory allows, or that come after the daemon has closed its windows."""

import contextlib
import os
import resource
import subprocess
from pathlib import Path

import pytest
from daemons import Daemon, assert_no_gap, windows
from runtimes import altered_jdk, unrecognised_node
from support import PROGRAMS, build_program, folded, info, need, report, run, share, virtprof, wait_until
from test_generated_code import generated, named, near
from test_import import perf_record
from test_limits import capped


@pytest.fixture(scope="module")
def jit(tmp_path_factory):
    return build_program("jit.c", tmp_path_factory.mktemp("jit"))


@pytest.fixture(scope="module")
def filler(tmp_path_factory):
    """75 MB of lines as Node writes them, each for an address of its own."""
    path = tmp_path_factory.mktemp("filler") / "lines"
    with open(path, "w") as out:
        out.writelines(f"{0x10000000 + 0x80 * i:x} 60 JS:*handler{i} /srv/app/node_modules/framework/lib/router.js:{i % 999}:7\n" for i in range(900_000))
    assert path.stat().st_size > 64 << 20
    yield path
    path.unlink()


def grow(filler):
    return f"sh=cat {filler} >>/tmp/perf-$PPID.map"


@pytest.mark.slow
def test_lines_at_the_start_in_the_middle_and_at_the_end_name_their_code(jit, filler, tmp_path):
    steps = "map=@0 b early\n@1 b replaced\n", grow(filler), "map=@1 b middle\n", grow(filler), "map=@2 b last\n", "sleep=50"
    runs = "run=0,200", "run=1,200", "run=2,200", "run=3,200"
    capped("record", "-o", tmp_path / "profile", jit, *steps, *runs, "remove")
    assert generated(tmp_path / "profile") == near(early=25, middle=25, last=25, unnamed=25)


@pytest.mark.slow
def test_a_long_map_that_is_written_at_exit(jit, filler, tmp_path):
    whole = f"sh=(echo @0 b sure; echo @1 b either; cat {filler}; echo @1 b or) >lines; mv lines /tmp/perf-$PPID.map; echo $PPID >pid"
    virtprof("record", "-o", "profile", jit, "run=0,200", "run=1,200", whole, cwd=tmp_path)
    os.unlink(f"/tmp/perf-{int((tmp_path / 'pid').read_text())}.map")
    assert generated(tmp_path / "profile") == near(sure=50, unnamed=50)


def test_a_map_that_was_emptied_under_its_writer(jit, tmp_path):
    """Its writer goes on at its old offset, behind a hole."""
    hole = "sh=truncate -s 100000000001 /tmp/perf-$PPID.map"
    capped("record", "-o", tmp_path / "profile", jit, "map=\n", "truncate", hole, "map=@0 b after\n", "run=0,200", "remove")
    assert generated(tmp_path / "profile") == {"after": 100}


@pytest.mark.slow
def test_an_import_with_a_long_map(jit, filler, tmp_path):
    steps = "map=@0 b alone\n@1 b first\n", grow(filler), "map=@1 b second\n", "run=0,100", "run=1,100", "sh=mv /tmp/perf-$PPID.map " + str(tmp_path)
    data = perf_record(tmp_path, jit, *steps)
    capped("import", data, "--symbols", tmp_path, "-o", tmp_path / "profile")
    next(tmp_path.glob("*.map")).unlink()
    assert generated(tmp_path / "profile") == near(alone=50, unnamed=50)


@pytest.mark.long
def test_a_node_that_has_run_for_long(tmp_path):
    """It makes the lines itself, since Node does not append to what others write."""
    churn = "for (let i = 0; i < 90000; i++) eval(`(function f${i}_${'x'.repeat(700)}() {})`)(); console.log('ready'); "
    (tmp_path / "service.js").write_text(churn + (PROGRAMS / "busy.js").read_text())
    with subprocess.Popen([unrecognised_node(tmp_path), "--perf-basic-prof", "service.js", "600"], stdout=subprocess.PIPE, cwd=tmp_path) as node:
        path = Path(f"/tmp/perf-{node.pid}.map")
        try:
            node.stdout.readline()
            assert path.stat().st_size > 64 << 20
            virtprof("record", "-o", tmp_path / "profile", "-p", node.pid, "--duration", 1.5)
        finally:
            node.kill()
            path.unlink()
    assert named(tmp_path / "profile") >= 95 and any("mix" in row["symbol"] for row in report(tmp_path / "profile")["rows"][:3])


def is_closed(window):
    return run("flock", "-ns", window, "true", status=None).returncode == 0


@contextlib.contextmanager
def with_closed_windows(jit, folder, *steps):
    """Runs places 0 and 1 under a daemon, and goes on with the steps once those windows are closed."""
    script = jit, "wait", "run=0,400", "run=1,400", "print=", "wait", *steps
    with subprocess.Popen(script, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process, subprocess.Popen(["sleep", "600"]) as other:
        try:
            with Daemon(folder, "-p", f"{process.pid},{other.pid}", "--window", 0.3, "-F", 499) as daemon:
                process.stdin.write(b"\n")
                process.stdout.readline()
                ended = windows(folder)
                wait_until(lambda: all(map(is_closed, ended)))
                assert generated(folder) == {"?": 100}
                yield daemon, ended, lambda: process.stdin.write(b"\n") and process.stdout.readline()
        finally:
            process.kill()
            other.kill()
            Path(f"/tmp/perf-{process.pid}.map").unlink(missing_ok=True)


@pytest.mark.slow
@pytest.mark.parametrize("then", ["exits", "runs on", "the daemon stops"])
def test_a_late_map_names_samples_in_closed_windows(jit, tmp_path, then):
    steps = "map=@0 b sure\n@1 b either\n@1 b or\n", "print=", *(["wait"] if then != "exits" else [])
    with with_closed_windows(jit, tmp_path, *steps) as (daemon, ended, go_on):
        before = [(info(window)["samples"], window.stat().st_mtime_ns) for window in ended]
        go_on()
        if then != "the daemon stops":
            wait_until(lambda: generated(tmp_path).get("sure", 0) > 42)
        daemon.stop()
    assert generated(tmp_path) == near(sure=50, unnamed=50)
    assert [(info(window)["samples"], window.stat().st_mtime_ns) for window in ended] == before
    assert all(info(window)["complete"] for window in windows(tmp_path))
    assert_no_gap(windows(tmp_path))


@pytest.mark.slow
def test_a_closed_window_takes_names_twice(jit, tmp_path):
    with with_closed_windows(jit, tmp_path, "map=@0 b first\n", "print=", "wait", "map=@1 b second\n", "print=", "wait") as (daemon, _, go_on):
        go_on()
        wait_until(lambda: generated(tmp_path).get("first", 0) > 42)
        go_on()
        daemon.stop()
    assert generated(tmp_path) == near(first=50, second=50) and all(info(window)["complete"] for window in windows(tmp_path))


@pytest.mark.slow
def test_names_that_find_no_room_leave_the_window_whole(jit, tmp_path):
    with with_closed_windows(jit, tmp_path, "map=@0 b first\n", "print=", "wait") as (daemon, ended, go_on):
        largest = max((window for window in ended if share(folded(window) or [([""], 1)], lambda f: "[anon" in f[-1] or "[unknown" in f[-1]) > 50
                       and window < ended[len(ended) // 2]), key=lambda window: window.stat().st_size)
        content = largest.read_bytes()
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (len(content) + 1, resource.RLIM_INFINITY))
        go_on()
        wait_until(lambda: daemon.metric("write_failures_total"))
        daemon.stop()
    assert largest.read_bytes() == content


@pytest.mark.long
def test_an_unknown_java_that_writes_its_map_at_exit_is_named_in_every_window(tmp_path):
    need("java", "javac")
    run("javac", "-d", tmp_path, PROGRAMS / "Busy.java")
    java = f"{altered_jdk(tmp_path / 'jdk')} -XX:+DisableAttachMechanism -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit -cp {tmp_path} Busy 3"
    virtprof("daemon", "--dir", tmp_path / "windows", "--window", 0.5, "-F", 499, "--", "sh", "-c", f"echo $$ >pid; exec {java}", cwd=tmp_path)
    os.unlink(f"/tmp/perf-{int((tmp_path / 'pid').read_text())}.map")
    assert named(tmp_path / "windows") >= 95
