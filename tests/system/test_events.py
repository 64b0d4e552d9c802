"""Events by their names, each kind of lying PMU (tests/programs/fake_pmu.c), and doctor, list and stat."""

import json
import os
import re
import resource
import signal
import subprocess
from collections import namedtuple

import pytest

from guests import in_order
from lab import Guest
from support import (VIRTPROF, build_program, folded, info, need, report, run, share, start_recording, virtprof, wait_until, with_more_time,
                     x86_only)

Opened = namedtuple("Opened", "cpu type config config1 no_user no_kernel no_host no_guest precision period")
LIES = {"missing": "no PMU", "frozen": "frozen at 68719476704", "stuttering": "not in proportion",
        "silent": "never interrupts", "starved": "never gets one of the PMU's counters"}
CPUS = sorted(os.sched_getaffinity(0))
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="events in the kernel need root")


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    build_program("fake_pmu.c", folder, "-shared", "-fPIC", "-ldl")
    for name in ("split.c", "waits.c", "confined.c"):
        build_program(name, folder)
    return folder


@pytest.fixture
def profile(tmp_path):
    return tmp_path / "profile"


@pytest.fixture
def faked(programs, tmp_path):
    """Runs virtprof on a PMU with that fault. The result's `.opened` is what was asked of it on given CPUs."""

    def go(fault, *args, status=0, **environment):
        log = tmp_path / "log"
        log.write_text("")
        done = virtprof(*args, status=status, env={
            **os.environ, "LD_PRELOAD": str(programs / "fake_pmu"), "FAKE_PMU": fault, "FAKE_PMU_LOG": str(log),
            "ASAN_OPTIONS": "verify_asan_link_order=0:exitcode=99", "SYSFS_PATH": str(tmp_path / "sys"), **environment})
        opened = [Opened(*map(int, line.split())) for line in log.read_text().splitlines()]
        done.opened = [event for event in opened if event.cpu >= 0]
        return done

    return go


def describe_pmu(tmp_path, name, number, **files):
    files = {"type": number, "format/event": "config:0-7,32-35", "format/umask": "config:8-15", "format/inv": "config:23",
             "format/ldlat": "config1:0-15", "events/mem-loads": "event=0xcd,umask=0x1,ldlat=3", **files}
    for file, text in files.items():
        path = tmp_path / "sys/bus/event_source/devices" / name / file
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")


def counts(text):
    return {event["name"]: event for event in json.loads(text)["events"]}


def test_an_honest_pmu_is_used(faked, programs, profile):
    faked("honest", "record", "-o", profile, "--strict", programs / "split", 0.3)
    facts = info(profile)
    assert facts["events"][0].items() >= {"name": "cycles", "fallback_reason": None, "running": 1}.items()
    assert facts["samples"] > 150
    assert json.loads(faked("honest", "doctor", "--json").stdout)["checks"][1].items() >= {"name": "pmu", "status": "ok"}.items()


@pytest.mark.parametrize("fault", LIES)
def test_each_lie_is_caught_by_every_command(faked, programs, profile, fault):
    said = faked(fault, "record", "-o", profile, programs / "split", 0.3).stderr
    facts = info(profile)
    assert facts["samples"] > 150 and facts["events"][0].items() >= {"name": "cpu-clock", "requested": "cycles"}.items()
    assert LIES[fault] in facts["events"][0]["fallback_reason"] and LIES[fault] in said

    pmu = next(check for check in json.loads(faked(fault, "doctor", "--json").stdout)["checks"] if check["name"] == "pmu")
    assert pmu["status"] == "warn" and LIES[fault] in pmu["detail"] and pmu["remedy"]
    for refused in (["--strict"], ["-e", "cache-misses"]):
        said = faked(fault, "record", "-o", profile.with_name("none"), *refused, "true", status=1).stderr
        assert LIES[fault] in said and "These work: cpu-clock, page-faults" in said and pmu["remedy"] in said
    assert not profile.with_name("none").exists()

    listed = counts(faked(fault, "list", "--json", "cycles", "cpu-clock").stdout)
    assert listed["cpu-clock"]["record"] and not listed.get("cycles", {}).get("record")
    cycles = counts(faked(fault, "stat", "--json", programs / "split", 0.05).stdout)["cycles"]
    if fault == "silent":
        assert cycles["value"] > 4e7
    else:
        assert cycles["value"] is None and LIES[fault] in cycles["reason"]
        assert "68719476704 " not in faked(fault, "stat", "true").stdout


@pytest.mark.parametrize("limit", [250, 1000, 4000, 16000])
def test_the_kernels_throttling_is_no_lie(faked, profile, limit):
    for event in "cycles", "instructions", "branch-misses":
        faked("throttled", "record", "-o", profile, "--strict", "-e", event, "true", FAKE_PMU_RATE=str(limit))
        assert info(profile)["events"][0]["name"] == event


@x86_only
def test_the_stand_in_has_a_matching_rate(faked, programs, profile):
    hertz = float(re.search(r"cpu MHz\s*: (\S+)", open("/proc/cpuinfo").read())[1]) * 1e6
    faked("missing", "record", "-o", profile, "-e", f"CPU_CLK_UNHALTED:{int(hertz / 500)}:0:1:1", programs / "split", 0.5)
    assert 100 <= info(profile)["samples"] <= 600


@pytest.mark.slow
def test_samples_that_dry_up_are_noticed_and_replaced(faked, programs, profile):
    pinned = ["taskset", "-c", CPUS[0], programs / "split", 5]
    said = faked("dries", "record", "-o", profile, *pinned).stderr
    assert "dried up on a busy CPU" in said and "cpu-clock takes their place" in said
    assert "stopped interrupting" in info(profile)["events"][0]["fallback_reason"]
    assert info(profile)["samples"] > 2000


def test_a_shared_counter_is_scaled_and_shown(faked, programs, profile):
    said = faked("shared", "record", "-o", profile, "-e", "cpu-clock,instructions", programs / "split", 0.5).stderr
    assert "instructions shared the PMU's counters" in said
    clock, instructions = report(profile)["events"]
    assert instructions["running"] == pytest.approx(0.5, abs=0.03) and clock["running"] == 1
    assert instructions["estimate"] == pytest.approx(2 * clock["estimate"], rel=0.15)
    assert re.search(r"instructions: .*scaled from [45]\d%", virtprof("report", "-i", profile).stdout)
    counted = counts(faked("shared", "stat", "--json", programs / "split", 0.2).stdout)
    assert counted["cycles"]["running"] == pytest.approx(0.5, abs=0.01)
    assert counted["cycles"]["ratio"] == {"value": pytest.approx(1, abs=0.03), "unit": "GHz"}
    assert counted["instructions"]["ratio"] == {"value": pytest.approx(1, abs=0.03), "unit": "instructions a cycle"}


@pytest.mark.parametrize("name, expected", [
    ("instructions:u", dict(type=0, config=1, no_kernel=1, no_user=0)),
    ("cycles:uG", dict(type=0, config=0, no_host=1, no_guest=0)),
    ("branch-instructions:Hp", dict(type=0, config=4, no_guest=1, precision=1)),
    ("LLC-store-misses", dict(type=3, config=0x10102)),
    ("r003c", dict(type=4, config=0x3C)),
    ("cpu/event=0x1c0,umask=2,inv,period=500000/u", dict(type=4, config=0x1008002C0, no_kernel=1, period=500000)),
    ("cpu/mem-loads,ldlat=30/", dict(type=4, config=0x1CD, config1=30)),
    ("mem-loads", dict(type=4, config=0x1CD, config1=3)),
    ("LLC_MISSES:600000:0x41:0:1", dict(type=0, config=3, no_kernel=1, period=600000)),
    ("GLOBAL_POWER_EVENTS:0x100000:1", dict(type=0, config=0, period=1 << 20)),
    pytest.param("L2_RQSTS.MISS", dict(type=4, config=0x3F24), marks=x86_only),
    pytest.param("L2_RQSTS:200000:miss", dict(type=4, config=0x3F24, period=200000), marks=x86_only),
])
def test_each_kind_of_name(faked, tmp_path, profile, name, expected):
    describe_pmu(tmp_path, "cpu", 4)
    opened = faked("honest", "record", "-o", profile, "-e", f"{name},page-faults", "true", LIBPFM_FORCE_PMU="skl").opened
    assert opened and all(event._asdict().items() >= expected.items() for event in opened)
    assert [event["requested"] for event in info(profile)["events"]] == [name, "page-faults"]


@pytest.mark.parametrize("name, words", [
    ("instrctions", "did you mean 'instructions'"), ("CPU_CLK_UNHALTD:9000", "did you mean 'CPU_CLK_UNHALTED'"),
    ("cycles:x", "unknown event"), ("cycles:pppp", "unknown modifier"), ("cpu/event=1", "lacks its last /"),
    ("cpu/umask=256/", "fits the term's bits"), ("cpu/evnt=1/", "no term or event 'evnt'"), ("gpu//", "no PMU called"),
    ("CYCLES:0", "as OProfile writes them"), ("CYCLES:9:0:0:0", "as OProfile writes them"), ("CYCLES:9000:77", "unit mask 77"),
])
def test_a_bad_name_is_explained(faked, tmp_path, profile, name, words):
    describe_pmu(tmp_path, "cpu", 4)
    assert words in faked("honest", "record", "-o", profile, "-e", name, "true", status=2).stderr


@pytest.mark.skipif(len(CPUS) < 2, reason="it takes two CPUs")
def test_a_hybrid_cpu_counts_on_both_kinds_of_core(faked, programs, tmp_path, profile):
    describe_pmu(tmp_path, "cpu_core", 4, cpus=CPUS[0])
    describe_pmu(tmp_path, "cpu_atom", 10, cpus=CPUS[1])
    for name, expected in [("instructions", {(CPUS[0], 0, 4 << 32 | 1), (CPUS[1], 0, 10 << 32 | 1)}),
                           ("r1a", {(CPUS[0], 4, 0x1A), (CPUS[1], 10, 0x1A)}), ("cpu_atom/event=2/", {(CPUS[1], 10, 2)})]:
        assert {event[:3] for event in faked("honest", "record", "-o", profile, "-e", name, "true").opened} == expected


@pytest.mark.skipif(len(CPUS) < 2, reason="it takes two CPUs")
def test_arms_big_and_little_cores_are_each_asked_in_their_own_terms(faked, tmp_path, profile):
    events = {"events/cpu_cycles": "event=0x11", "events/inst_retired": "event=8", "events/l2d_cache": "event=0x16"}
    describe_pmu(tmp_path, "armv8_cortex_a55", 4, cpus=CPUS[0], **events)
    describe_pmu(tmp_path, "armv8_cortex_a76", 10, cpus=CPUS[1], **events)
    for name, code in [("cycles", 0x11), ("instructions", 8), ("L2D_CACHE", 0x16), ("r1a", 0x1A)]:
        opened = faked("honest", "record", "-o", profile, "--strict", "-e", name, "true").opened
        assert {event[:3] for event in opened} == {(CPUS[0], 4, code), (CPUS[1], 10, code)}


def test_precision_steps_down_with_a_note(faked, programs, profile):
    done = faked("honest", "record", "-o", profile, "-e", "cycles:ppp", programs / "split", 0.2)
    assert "precision 1 of 3" in done.stderr and {event.precision for event in done.opened} == {1}
    assert share(folded(profile), in_order("main", "call_")) > 80
    assert "precision 1 at best" in faked("honest", "record", "-o", profile, "--strict", "-e", "cycles:pp", "true", status=1).stderr
    faked("honest", "record", "-o", profile, "--strict", "-e", "cycles:P", "true")


def test_events_stand_side_by_side_with_their_data_addresses(programs, profile):
    said = virtprof("record", "-o", profile, "--data", "-e", "cpu-clock,page-faults:100,alignment-faults", "--", "sh", "-c",
                    f"{programs}/split 0.3; {programs}/waits touch").stderr
    assert "alignment-faults gave no sample" in said
    table = report(profile, "--sort", "symbol")
    rows = {row["symbol"]: row["events"] for row in table["rows"]}
    assert rows["sixty"][0] > 100 and rows["sixty"][1] == 0 and rows["touch"][1] == pytest.approx(200, abs=4)
    assert table["events"][1]["estimate"] == pytest.approx(20000, rel=0.05)
    assert re.search(r"samples +page-faults +alignment-faults +symbol\n.* (9\d|100)\.\d\d% +0\.00% +touch\n",
                     virtprof("report", "-i", profile, "--sort", "symbol").stdout)
    start, end = (int(word, 16) for word in re.search(r"pages (\S+) (\S+)", said).groups())
    addresses = [int(row["data"], 16) for row in report(profile, "--event", "page-faults", "--sort", "data", "--symbol", "touch")["rows"]]
    assert len(addresses) >= 196 and sum(start <= address < end for address in addresses) >= len(addresses) - 1


@as_root
def test_time_off_the_cpu(programs, profile):
    virtprof("record", "-o", profile, "--off-cpu", programs / "waits", "sleep")
    stacks = folded(profile, "--event", "off-cpu")
    for function, milliseconds in ("nap_long", 600), ("nap_short", 200):
        waited = sum(count for frames, count in stacks if in_order("main", function, "schedule", "[blocked]")(frames))
        assert 0.97 * milliseconds <= waited <= 1000 * info(profile)["seconds"] - 0.97 * (800 - milliseconds)
    script = f"{programs}/split 0.4 & {programs}/split 0.4; wait"
    virtprof("record", "-o", profile, "--off-cpu", "--", "taskset", "-c", CPUS[0], "sh", "-c", script)
    stacks = folded(profile, "--event", "off-cpu", "--process", "split")
    assert sum(count for frames, count in stacks if in_order("main", "[runnable]")(frames)) >= 600


def test_the_state_is_printed_when_asked(programs, profile):
    recorder = start_recording(profile, "--verbose", programs / "split", 30, stderr=subprocess.PIPE, text=True)
    recorder.send_signal(signal.SIGUSR2)
    said = ""
    while said.count("perf events are open") < 2:
        said += recorder.stderr.readline() or pytest.fail(said)
    assert recorder.poll() is None
    wait_until(lambda: info(profile)["samples"])
    recorder.terminate()
    said += recorder.communicate()[1]
    assert said.count("state after") == 3 and re.search(r"machine host: [1-9]\d* samples\n  event c.*\n  ring of CPU", said)


def test_stat_agrees_with_perf(programs, tmp_path):
    """Both count the same run of one process, which waits until they are attached."""
    need("perf")
    events = "task-clock,page-faults,minor-faults,context-switches,instructions,branches"
    work = f"{programs}/waits touch; {programs}/split 0.5"
    target = subprocess.Popen(["sh", "-c", f"read go; {work}"], stdin=subprocess.PIPE, stderr=subprocess.DEVNULL)
    wait_until(lambda: ") S " in open(f"/proc/{target.pid}/stat").read())
    both = f"{VIRTPROF} stat --json -o {tmp_path}/ours -e {events} -p {target.pid} -- sh -c 'echo >/proc/{target.pid}/fd/0; exec sleep 60'"
    run("perf", "stat", "-x,", "-o", tmp_path / "theirs", "-e", events, "-p", target.pid, "--", "sh", "-c", both)
    target.communicate()
    ours = counts((tmp_path / "ours").read_text())
    compared = set()
    for value, unit, name, *_ in (line.split(",") for line in (tmp_path / "theirs").read_text().splitlines()[2:]):
        name = name.removesuffix(":u")
        if value.startswith("<"):
            assert ours[name]["value"] is None and ours[name]["reason"]
        elif ours[name]["status"] != "denied":
            assert ours[name]["value"] == pytest.approx(float(value) * (1e6 if unit == "msec" else 1), rel=0.02), name
            compared.add(name)
    assert compared >= {"task-clock", "page-faults"}


def test_stat_by_cpu_and_interval(programs):
    done = virtprof("stat", "--json", "-I", 100, "--per-cpu", "-e", "task-clock", "--", "taskset", "-c", CPUS[-1], "sh", "-c",
                    f"{programs}/split 0.4; exit 7", status=7)
    intervals = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(intervals) >= 4 and sum(each["seconds"] for each in intervals) == pytest.approx(intervals[-1]["time"])
    used = {cpu: sum(event["value"] for each in intervals for event in each["events"] if event["cpu"] == cpu) for cpu in CPUS}
    assert 0.39e9 <= used.pop(CPUS[-1]) and sum(used.values()) < 0.05e9
    assert "CPUs used" in virtprof("stat", "true").stdout
    virtprof("stat", "no-such-program", status=127)
    assert "nothing to count" in virtprof("stat", status=2).stderr


def test_everything_that_is_listed_can_be_recorded(profile):
    listed = json.loads(virtprof("list", "--json", "hardware", "software").stdout)["events"]
    names = [event["name"] for event in listed if event["record"]]
    assert "cpu-clock" in names
    for first in range(0, len(names), 8):
        virtprof("record", "-o", profile, "--strict", "--no-stacks", "-e", ",".join(names[first:first + 8]), "true")


def test_errors_come_from_the_doctors_checks(faked, programs, profile):
    said = run(programs / "confined", VIRTPROF, "record", "-o", profile, "true", status=1).stderr
    checks = json.loads(run(programs / "confined", VIRTPROF, "doctor", "--json", status=1).stdout)["checks"]
    seccomp = next(check for check in checks if check["name"] == "seccomp")
    assert seccomp["status"] == "fail" and seccomp["detail"].split()[-1] in said and seccomp["remedy"] in said
    assert all(check["remedy"] for check in checks if check["status"] != "ok") and not profile.exists()
    for command in (["record", "-o", profile, "true"], ["stat", "true"], ["list"]):
        assert re.search(r"profile on this machine.*\n.*" + ("root" if os.geteuid() else "CAP_PERFMON"),
                         faked("forbidden", *command, status=1).stderr)


@pytest.mark.parametrize("fault", ["honest", "frozen"])
def test_no_limit_on_descriptors_gives_an_empty_profile(programs, tmp_path, fault):
    outcomes = set()
    for limit in range(5, 24 + 6 * os.cpu_count(), 1 + os.cpu_count() // 2):
        profile = tmp_path / str(limit)
        done = virtprof("record", "-o", profile, programs / "split", 0.03, status=None,
                        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit)),
                        env={**os.environ, "LD_PRELOAD": str(programs / "fake_pmu"), "FAKE_PMU": fault,
                             "ASAN_OPTIONS": "verify_asan_link_order=0:detect_leaks=0"})
        outcomes.add(done.returncode)
        assert info(profile)["samples"] > 0 if done.returncode == 0 else "open files" in done.stderr, done.stderr
    assert outcomes == {0, 1}


@pytest.mark.lab
def test_a_guest_without_a_pmu_at_low_limits_and_without_privileges(programs):
    with Guest(files=[VIRTPROF, programs / "split", programs / "waits"], cpus=2) as guest:
        guest.shell("export TERM=dumb; mkdir /etc; echo user:x:9:9::/tmp:/bin/sh >/etc/passwd; chmod 755 /; chmod 777 /tmp; cd /tmp")

        def as_user(line, status=0):
            return guest.shell(f"su user -c '{line}'", status)

        def checks(text):
            return {check["name"]: check for check in json.loads(text)["checks"]}

        found = checks(guest.shell("virtprof doctor --json"))
        assert "QEMU's emulator" in found["machine"]["detail"] and "-cpu host" in found["pmu"]["remedy"]
        assert found["timers"]["status"] == found["bpf"]["status"] == "ok"
        assert "mount -t tracefs" in guest.shell("virtprof record -e sched:sched_switch true", 1)
        guest.shell(found["tracepoints"]["remedy"].removeprefix("sudo "))
        assert "did you mean 'sched:sched_switch'" in guest.shell("virtprof stat -e sched:sched_swich true", 2)
        guest.shell("echo 0 >/sys/devices/system/cpu/cpu1/online")
        guest.shell("virtprof record -a -e syscalls:sys_enter_clock_nanosleep --off-cpu waits sleep")
        assert json.loads(guest.shell("virtprof report --json --symbol nap_short 2>/dev/null"))["total"] == 10
        assert "nap_long" in guest.shell("virtprof export --format folded --event off-cpu --process waits")
        counted = counts(guest.shell("virtprof stat -a --per-cpu --json -e syscalls:sys_enter_clock_nanosleep waits sleep"))
        assert [(event["cpu"], event["value"]) for event in counted.values()] == [(0, 16)]

        guest.shell("sysctl kernel.perf_event_paranoid=3")
        remedy = checks(as_user("virtprof doctor --json", 1))["paranoid"]["remedy"]
        assert remedy in as_user("virtprof record -o own true", 1)
        guest.shell(remedy.partition("sudo ")[2])
        assert "paranoid=1" in as_user("virtprof record -o own --off-cpu true", 1)
        guest.shell("sysctl kernel.perf_event_mlock_kb=0 kernel.perf_event_max_sample_rate=300")
        found = checks(as_user("ulimit -l 64; virtprof doctor --json"))
        assert {found[name]["status"] for name in ("locked_memory", "max_sample_rate", "kptr_restrict")} == {"warn"}

        def record_enough(seconds):
            said = as_user(f"ulimit -l 64; virtprof record -o own split {seconds}")
            assert json.loads(guest.shell("virtprof report -i own --json --symbol main 2>/dev/null"))["total"] >= 20
            return said

        said = with_more_time(record_enough)
        assert "in place of cycles: no PMU" in said and "lowered to 300 Hz" in said and found["locked_memory"]["remedy"] in said
        assert found["locked_memory"]["remedy"] in as_user("ulimit -l 0; virtprof record -o own true", 1)
        limited = "ulimit -l 64; virtprof record -o own -F 999 --buffer-size 1M true"
        for remedy in re.findall(r"is lowered to .*sudo (sysctl \S+)", as_user(limited)):
            guest.shell(remedy)
        assert "is lowered" not in as_user(limited)
