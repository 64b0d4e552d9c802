"""Short tasks get their samples, and CPU time that has none is a row of the report and of the ledger."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from guests import WorkingGuest
from perfdata import KERNEL, TEXT, PerfData
from support import (VIRTPROF, build_program, eventually, folded, info, need, need_mount_namespace, report, run, start_recording,
                     virtprof, wait_until, with_more_time)

RATE = 499
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="events of a cgroup need root")


@pytest.fixture(scope="module")
def folder():
    """One that any user may enter, unlike pytest's."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o777)
        shutil.copy(VIRTPROF, name)
        for program in ("short_tasks.c", "fork_loop.c", "split.c"):
            build_program(program, name, "-pthread")
        build_program("fake_pmu.c", name, "-shared", "-fPIC", "-ldl")
        yield Path(name)


@pytest.fixture
def profile(folder):
    yield folder / "profile"
    for path in folder.glob("profile*"):
        path.unlink()


def record(folder, profile, *command, user=(), options=(), **settings):
    return run(*user, folder / "virtprof", "record", "-o", profile, "-F", RATE, *options, "--", *command, **settings)


def unprivileged():
    if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) != 2:
        pytest.skip("it needs kernel.perf_event_paranoid=2")
    need("setpriv")
    return NOBODY if os.geteuid() == 0 else []


def totals(profile, *options):
    return {row["symbol"]: row["total"] for row in report(profile, "--sort", "symbol", *options)["rows"]}


def due(seconds):
    return pytest.approx(seconds * RATE, rel=0.15)


def parents_due(output):
    pid, seconds = re.search(r"parent (\d+) used (\S+) s", output).groups()
    return pid, due(float(seconds))


def our_cgroups(pid):
    return [path for mount in ("", "unified", "perf_event") for path in Path("/sys/fs/cgroup", mount).rglob(f"virtprof-{pid}")]


@as_root
@pytest.mark.slow
def test_a_parent_that_forks_on_one_cpu(folder, profile):
    said = record(folder, profile, "taskset", "-c", min(os.sched_getaffinity(0)), "sh", "-c", f"{folder}/fork_loop; true").stdout
    pid, expected = parents_due(said)
    assert report(profile, "--pid", pid)["total"] == expected


@as_root
@pytest.mark.slow
@pytest.mark.parametrize("scene, count", [("threads", 4000), ("halves", 1000)])
def test_root_gets_the_samples_of_short_tasks(folder, profile, scene, count):
    def check(times):
        profile.unlink(missing_ok=True)
        long, whole = map(float, record(folder, profile, folder / "short_tasks", scene, count * times).stdout.split())
        assert info(profile)["samples"] == due(whole)
        assert totals(profile).get("long_work", 0) == due(long)
        assert totals(profile)["short_thread" if scene == "threads" else "short_child"] > 0.8 * RATE * 0.5 * times

    with_more_time(check)


@as_root
@pytest.mark.slow
def test_a_running_process_gets_them_too_and_is_left_where_it_was(folder, profile):
    with subprocess.Popen([folder / "short_tasks", "threads", "4000", "wait"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as target:
        cgroups = Path(f"/proc/{target.pid}/cgroup").read_text()
        first = start_recording(profile, "-p", target.pid)
        first.terminate()
        assert first.wait() == 0 and Path(f"/proc/{target.pid}/cgroup").read_text() == cgroups and not our_cgroups(first.pid)
        recorder = start_recording(profile.with_suffix(".2"), "-p", target.pid, "-F", RATE)
        whole = float(target.communicate(b"\n")[0].split()[1])
    assert recorder.wait(60) == 0
    assert info(profile.with_suffix(".2"))["samples"] == due(whole)


@as_root
def test_what_a_command_leaves_behind_goes_back_and_a_killed_recorders_cgroup_is_removed(folder, profile):
    orphan = int(record(folder, profile, "sh", "-c", "sleep 600 >/dev/null 2>&1 & echo $!").stdout)
    try:
        assert Path(f"/proc/{orphan}/cgroup").read_text() == Path("/proc/self/cgroup").read_text()
    finally:
        os.kill(orphan, 9)
    killed = start_recording(profile.with_suffix(".2"), "--", "cat", stdin=subprocess.PIPE)
    left = our_cgroups(killed.pid)
    killed.kill()
    killed.communicate()
    wait_until(lambda: not any(path.exists() and (path / "cgroup.procs").read_text() for path in left))
    record(folder, profile, "true")
    assert not our_cgroups(killed.pid)


@pytest.mark.slow
@pytest.mark.parametrize("scene, count", [("threads", 4000), ("halves", 1000), ("kernel", 400)])
def test_an_ordinary_users_shares_are_not_inflated(folder, profile, scene, count):
    done = record(folder, profile, folder / "short_tasks", scene, count, user=unprivileged())
    long, whole = map(float, done.stdout.split())
    ledger, rows = info(profile), totals(profile)
    assert report(profile)["total"] == due(whole)
    assert rows.get("long_work", 0) / report(profile)["total"] == pytest.approx(long / whole, abs=0.1)
    missing = rows.get("[unsampled]", 0) + rows.get("[in the kernel]", 0)
    assert missing == pytest.approx(ledger["lost"]["total"], abs=1) and missing > 0.35 * whole * RATE
    assert ledger["samples"] + missing == pytest.approx(report(profile)["total"], abs=1)
    assert ledger["lost"]["in_kernel" if scene == "kernel" else "unsampled"] > (0.9 if scene == "kernel" else 0.15) * missing
    assert sum(count for frames, count in folded(profile, unsampled=True) if frames[0] == "[unsampled]") == pytest.approx(missing, abs=1)
    assert len(re.findall(r"cpu-clock", virtprof("script", "-i", profile).stdout)) == ledger["samples"]


@pytest.mark.slow
def test_children_that_nobody_reaps_are_missed_too(folder, profile):
    record(folder, profile, folder / "short_tasks", "orphans", 1000, user=unprivileged())
    assert report(profile)["total"] > 0.8 * 0.5 * RATE


@pytest.mark.slow
@pytest.mark.parametrize("busy, stolen", [(0, 0), (620, 20)])
def test_time_that_is_stolen_from_others_does_not_hide_such_children(folder, profile, busy, stolen):
    """The seconds are those of the whole machine, in a /proc/stat of the test's own."""
    need_mount_namespace()
    stat = profile.with_suffix(".stat")
    stat.write_text("cpu  0 0 0 0 0 0 0 0\n")
    stat.chmod(0o666)
    mounted = ["unshare", "-m", "sh", "-c", f'mount --bind {stat} /proc/stat && exec "$@"', "-", *unprivileged()]
    job = f"echo 'cpu  {busy * 100} 0 0 0 0 0 0 {stolen * 100}' >{stat}; exec {folder}/short_tasks orphans 1000"
    record(folder, profile, "sh", "-c", job, user=mounted)
    assert report(profile)["total"] > 0.8 * 0.5 * RATE


@pytest.mark.slow
def test_cycles_that_were_counted_and_not_sampled_are_missing(folder, profile):
    faked = {**os.environ, "LD_PRELOAD": str(folder / "fake_pmu"), "FAKE_PMU": "honest", "ASAN_OPTIONS": "verify_asan_link_order=0"}
    done = record(folder, profile, folder / "short_tasks", "halves", 1000, user=unprivileged(), options=["-e", "cycles:u"], env=faked)
    long, whole = map(float, done.stdout.split())
    assert info(profile)["events"][0]["name"] == "cycles:u"
    assert totals(profile)["long_work"] / report(profile)["total"] == pytest.approx(long / whole, abs=0.06)
    # Too low a rate of cycles makes more time of them than there was.
    assert info(profile)["lost"]["total"] < 1.05 * (whole - long) * RATE


@pytest.mark.slow
def test_an_ordinary_users_parent_keeps_its_samples(folder, profile):
    record(folder, profile, "taskset", "-c", min(os.sched_getaffinity(0)), "sh", "-c", f"{folder}/fork_loop; true", user=unprivileged())
    assert totals(profile)["parent_slice"] > 0.4 * RATE


def test_missing_time_survives_merge_and_replay_and_is_no_loss_of_a_plain_run(folder, profile):
    event_log = profile.with_suffix(".event_log")
    record(folder, profile, folder / "short_tasks", "threads", 1500, user=unprivileged(), options=["--save-events", event_log])
    virtprof("merge", profile, "-o", profile.with_suffix(".merged"))
    virtprof("record", "--replay", event_log, "-o", profile.with_suffix(".replayed"))
    for copy in (".merged", ".replayed"):
        assert totals(profile.with_suffix(copy))["[unsampled]"] == totals(profile)["[unsampled]"] > 0
        assert info(profile.with_suffix(copy))["lost"] == info(profile)["lost"]
    record(folder, profile.with_suffix(".plain"), "true")
    assert info(profile.with_suffix(".plain"))["lost"] == {"total": 0}


@pytest.fixture(scope="module")
def host(folder):
    """Linux 6.1, whose inherited events cannot have PERF_SAMPLE_READ."""
    with WorkingGuest(files=[VIRTPROF, *(folder / name for name in ("short_tasks", "fork_loop", "split"))], cpus=2) as guest:
        guest.shell("mkdir -p /etc; echo user:x:9:9::/tmp:/bin/sh >/etc/passwd; chmod 755 /; chmod 777 /tmp; cd /tmp")
        guest.shell("cp /bin/split /bin/stranger; cp /bin/split /bin/stray; sysctl kernel.perf_event_paranoid=1")
        yield guest


def processes(profile):
    return {row["process"]: row["self"] for row in report(profile, "--sort", "process")["rows"]}


@pytest.mark.lab
def test_an_old_kernel_does_not_give_a_parents_period_to_its_child(host):
    """The parent used to get a tenth. An emulated timer misses ticks, so the measure is a plain second of work."""
    def samples(selection):
        return json.loads(host.shell(f"virtprof report -i own --json {selection} 2>/dev/null"))["total"]

    def check():
        said = host.shell("su user -c 'virtprof record -o own -F 199 -- taskset 1 sh -c \"split 1; fork_loop; true\"' 2>/dev/null")
        assert samples("--pid " + re.search(r"parent (\d+)", said)[1]) > 0.5 * samples("--process split") > 5

    eventually(check)


@pytest.mark.lab
def test_root_samples_its_target_alone_whatever_the_cgroups(host, tmp_path):
    profile, top = tmp_path / "profile", "/sys/fs/cgroup"

    def check(cgroup, before=""):
        return with_more_time(lambda seconds: check_for(seconds, cgroup, before))

    def check_for(seconds, cgroup, before):
        with host.running(f"{before}exec stranger"):
            host.shell(f"echo '{before}virtprof record -v -F 199 -o inside -- sh -c \"split {seconds / 2}; cat /proc/self/cgroup\"' >job")
            said = host.shell("sh job 2>&1")
        profile.write_bytes(host.read_bytes("inside"))
        assert re.search(f"each CPU samples the cgroup {cgroup}\r?$", said, re.M), said
        assert "stranger" not in processes(profile) and processes(profile).get("split", 0) > 10
        return said

    check("/")
    host.shell(f"mount -t cgroup2 none {top} && echo +memory >{top}/cgroup.subtree_control && mkdir {top}/free {top}/limited")
    host.shell(f"echo 400M >{top}/limited/memory.max")
    check(r"/free/virtprof-\d+", f"echo 0 >{top}/free/cgroup.procs; ")
    assert "0::/limited\n" in check("/limited", f"echo 0 >{top}/limited/cgroup.procs; "), "its runtime must see its limit"
    assert "virtprof" not in host.shell(f"ls {top}/free")

    def follow_a_stray(seconds):
        host.shell(f"echo 'echo 0 >{top}/free/cgroup.procs; virtprof record -F 199 -o inside -- sh -c "
                   f"\"split 0.3; echo 0 >{top}/limited/cgroup.procs; stray {seconds}; true\"' >job; sh job")
        profile.write_bytes(host.read_bytes("inside"))
        assert processes(profile).get("stray", 0) > 30 and processes(profile).get("split", 0) > 0
        return seconds

    assert 1.3 * 199 * with_more_time(follow_a_stray) > processes(profile)["stray"]


@pytest.mark.lab
@pytest.mark.parametrize("target", ["-a", ""])
@pytest.mark.long
def test_a_cpu_that_comes_online_is_sampled_and_counted(host, tmp_path, target):
    profile, online = tmp_path / "profile", "/sys/devices/system/cpu/cpu1/online"
    host.shell("echo 'noticed() { until [ $(grep -c \"came online\" said) -ge $1 ]; do sleep 0.1; done; }' >job")
    host.shell(f"echo 'echo 1 >{online}; noticed 1; taskset 2 split 1; echo 0 >{online}; echo 1 >{online}; noticed 2' >>job")
    host.shell(f"echo 'taskset 2 stray 1' >>job; echo 0 >{online}")
    host.record_inside(profile, f"{target} -F 199 -- sh /tmp/job 2>said")
    assert info(profile)["machines"][0]["cpus"] == 2
    rows = report(profile, "--sort", "process,symbol", "--cpu", 1, "--symbol", "main")["rows"]
    assert {row["process"] for row in rows if row["total"] > 10} >= {"split", "stray"}


@pytest.mark.lab
def test_without_stacks_interrupts_on_an_idle_cpu_are_work(host, tmp_path):
    profile = tmp_path / "profile"
    host.shell("echo 'for i in $(seq 100); do usleep 3000; done' >job")
    host.record_inside(profile, "-a --no-stacks -F 1999 -- sh /tmp/job")
    rows = report(profile, "--sort", "mode,symbol", "--process", "[idle]")["rows"]
    assert {row["mode"] for row in rows} == {"idle", "kernel"}
    assert {row["mode"] for row in rows if "safe_halt" in row["symbol"]} == {"idle"}
    assert {row["mode"] for row in rows if "softirq" in row["symbol"]} <= {"kernel"}
    assert all(len(frames) == 2 for frames, _ in folded(profile))


def test_an_imported_idle_task_without_callers_is_idle_only_where_it_waits(tmp_path):
    names = ["_text", "pv_native_safe_halt", "intel_idle", "net_rx_action", "e1000_intr", "_etext"]
    (tmp_path / "kallsyms").write_text("".join(f"{TEXT + 16 * i:x} T {name}\n" for i, name in enumerate(names)))
    data = PerfData().map(-1, TEXT, 0x200, "[kernel.kallsyms]_text", offset=TEXT)
    for i in range(1, 5):
        data.sample(TEXT + 16 * i + 1, pid=0, mode=KERNEL)
    (tmp_path / "perf.data").write_bytes(data.as_file())
    virtprof("import", tmp_path / "perf.data", "--kallsyms", tmp_path / "kallsyms", "-o", tmp_path / "profile")
    assert {row["symbol"]: row["mode"] for row in report(tmp_path / "profile", "--sort", "symbol,mode")["rows"]} == {
        "pv_native_safe_halt": "idle", "intel_idle": "idle", "net_rx_action": "kernel", "e1000_intr": "kernel"}
