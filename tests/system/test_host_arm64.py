"""virtprof on an arm64 host, which is a lab guest whose CPU signs return addresses and counts cycles.
test_counters_arm64.py has the counters themselves."""

import json
import shutil

import pytest
from arm64_guests import arm32_program, build_go
from guests import WorkingGuest, assert_share, assert_split, busy_stacks, in_order, only
from lab import arm64_root
from support import ARM64_BUILD, ROOT, build_arm64, count, eventually, folded, info, report, run, share, virtprof
from waiting import assert_deadlock, tasks_in

pytestmark = [pytest.mark.lab, pytest.mark.long]


@pytest.fixture
def profile(tmp_path):
    return tmp_path / "profile"


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    for name in "split.c", "awkward.c", "stacks.c", "held_up.c", "jit.c", "two_lines.c":
        build_arm64(name, folder, "-g")
    build_arm64("inlined.c", folder, "-fno-builtin", "-no-pie", "-Wl,-z,force-bti")
    build_arm64("split.c", folder, "-fno-omit-frame-pointer", output="framed")
    arm32_program(folder / "narrow")
    shutil.copy(build_go(tmp_path_factory.mktemp("go")), folder)
    return folder


@pytest.fixture(scope="module")
def root():
    return arm64_root("linux-perf", "binutils", "binutils-x86-64-linux-gnu")


def files(programs):
    return [*programs.iterdir(), *(ARM64_BUILD / name for name in ("virtprof", "virtprof-agent", "virtprof-oprofile"))]


@pytest.fixture(scope="module")
def host(programs, root):
    """Debian 12's start-up code has no landing pads, so the CPU must not insist on them."""
    with WorkingGuest("cloud-arm64", [*files(programs), *(ROOT / "tests/samples").glob("*.data")], tree=root, disk=True, memory=1024,
                      counters=True, kernel_args="arm64.nobti") as booted:
        booted.shell("mount -t devpts none /dev/pts || { mkdir /dev/pts && mount -t devpts none /dev/pts; }")
        yield booted


def in_user_mode(stacks):
    return only(stacks, lambda frames: not frames[-1].endswith("_[k]"))


def is_whole(*names):
    return lambda frames: in_order(*names)(frames) and "[truncated]" not in frames


SCENES = {
    "awkward signal": ["_start", "main", "raise", "__kernel_rt_sigreturn", "on_signal", "burn"],
    "awkward realigned": ["_start", "main", "realigned", "burn"],
    "awkward vdso": ["_start", "main", "read_clock"],
    "awkward generated": ["_start", "main", "run_generated", "[unknown"],
    "stacks coroutine": ["coroutine", "descend", "burn"],
    "stacks 'no return'": ["_start", "main", "ends_in_a_call", "never_returns", "burn"],
    "stacks 'bare leaf'": ["_start", "main", "calls_bare_leaf", "bare_leaf"],
}
NEED_COPIER = {
    "stacks deep": ["_start", "main", "deep", *["descend"] * 10000, "burn"],
    "stacks 'deep thread'": ["deep", *["descend"] * 10000, "burn"],
    "stacks 'large frame'": ["_start", "main", "one_large_frame", "burn"],
    "stacks 'signal stack'": ["_start", "main", "on_another_stack", "on_signal", "burn"],
}


@pytest.mark.parametrize("scene, options", [*((scene, "-F 99") for scene in NEED_COPIER), *((scene, options) for scene in SCENES for options in ("", "--no-bpf"))])
def test_frames_that_are_hard_to_unwind(host, profile, scene, options):
    host.record_inside(profile, f"{options} -- {scene} {1 if scene in NEED_COPIER else 0.3}")
    assert ("BPF" in info(profile)["machines"][0]["method"]) == (options != "--no-bpf")
    assert_share(in_user_mode(folded(profile)), is_whole(*(SCENES | NEED_COPIER)[scene]), 97, samples=50)


@pytest.mark.parametrize("size", [61440, 65000, 65536])
def test_the_largest_copies_by_perf_fit_their_records(host, profile, size):
    host.record_inside(profile, f"--no-bpf --stack-size {size} -- awkward deep 0.3")
    assert_share(folded(profile), is_whole("_start", "main", *["recurse"] * 201), 97, samples=100)


def test_a_goroutines_stack_is_copied_to_its_end(host, profile):
    host.record_inside(profile, "-F 2999 -- env GOGC=off GOMEMLIMIT=100MiB busy 1")
    whole = is_whole("runtime.goexit", "main.main", *["main.descend"] * 2001)
    stacks = folded(profile)
    assert_share(only(stacks, in_order("main.allocate")), whole, 97, samples=20)
    # This function changes stacks, and is sampled at each of its few instructions.
    assert_share(only(stacks, in_order("runtime.walltime")), lambda frames: whole(frames) and in_order("time.now", "runtime.walltime")(frames), 100, samples=100)


def test_the_vdso_and_stubs_with_landing_pads_have_their_callers(host, profile):
    host.record_inside(profile, "-- sh -c 'awkward vdso 0.3; inlined 0.3 stubs'")
    for leaf, callers in ("__kernel_clock_gettime", ["read_clock", "clock_gettime"]), ("labs@plt", ["main", "calls_out"]):
        stacks = only(folded(profile), lambda frames: frames[-1] == leaf and callers[0] in frames)
        assert_share(stacks, lambda frames: frames[1] == "_start" and frames[-3:-1] == callers, 100, samples=5)


def test_generated_code_without_frame_pointers_keeps_each_caller(host, profile):
    host.record_inside(profile, "-- jit 'map=@0 20 outer' 'sh=echo >>/tmp/perf-$PPID.map; echo @1 20 middle >>/tmp/perf-$PPID.map; "
                                "echo @2 20 inner >>/tmp/perf-$PPID.map' nested=0,300")
    wanted = ["main", "enter", "outer_[j]", "middle_[j]", "inner_[j]", "native_work"]
    assert_share(only(folded(profile), lambda frames: frames[-1] == "native_work"), lambda frames: frames[-6:] == wanted, 95)


@pytest.mark.parametrize("options", ["", "--no-bpf"])
def test_a_kernel_function_without_a_frame_has_its_caller(host, profile, options):
    host.record_inside(profile, f"{options} -- awkward kernel 0.3")
    stacks = only(folded(profile), lambda frames: frames[-1] == "__arch_clear_user_[k]")
    assert_share(stacks, lambda frames: frames[-3:-1] == ["vfs_read_[k]", "read_zero_[k]"] and "read_zeros" in frames, 100, samples=100)
    assert not [frames for frames, _ in folded(profile) if any(a == b for a, b in zip(frames, frames[1:]))]


def test_a_perf_data_with_dwarf_stacks_imports_whole_on_either_cpu(host, programs, root, tmp_path):
    host.shell("cd /tmp; perf record -q -F 499 --call-graph dwarf,2048 -o perf.data split 1")
    (tmp_path / "perf.data").write_bytes(host.read_bytes("/tmp/perf.data"))
    virtprof("import", tmp_path / "perf.data", "--symbols", programs, "--symbols", root / "usr/lib/aarch64-linux-gnu", "-o", tmp_path / "here")
    host.shell("virtprof import perf.data -o there")
    (tmp_path / "there").write_bytes(host.read_bytes("/tmp/there"))
    for profile in tmp_path / "here", tmp_path / "there":
        assert_split(folded(profile), "_start")
        assert share(in_user_mode(folded(profile)), is_whole()) >= 99


def test_a_perf_data_by_frame_pointers_has_the_callers_of_leaves(host, profile):
    host.shell("perf record -q -F 499 -g -o /tmp/perf.data framed 1 && virtprof import -o /tmp/imported /tmp/perf.data")
    profile.write_bytes(host.read_bytes("/tmp/imported"))
    working = only(folded(profile), lambda frames: frames[-1] in ("sixty", "thirty", "ten"))
    assert_share(working, lambda frames: frames[-3:-1] == ["main", f"call_{frames[-1]}"], 100)


@pytest.mark.parametrize("recording", ["-B -o /tmp/perf.data", "-o - >/tmp/perf.data"])
def test_a_perf_data_without_build_ids_has_the_names_of_the_running_kernel(host, profile, recording):
    host.shell(f"perf record -q -e cpu-clock {recording} awkward kernel 0.2 && virtprof import -o /tmp/imported /tmp/perf.data")
    profile.write_bytes(host.read_bytes("/tmp/imported"))
    rows = report(profile, "--sort", "symbol", "--image", "[kernel]")["rows"]
    assert len(rows) > 3 and not any(row["symbol"].startswith("[") for row in rows)


def test_annotate_gives_the_same_on_either_cpu(host, programs, profile):
    host.record_inside(profile, "-- two_lines 0.5")
    (there,) = json.loads(host.shell("virtprof annotate -i /tmp/profile --json work 2>/dev/null"))["functions"]
    (here,) = json.loads(virtprof("annotate", "-i", profile, "--symbols", programs, "--json", "work").stdout)["functions"]
    assert here["instructions"] == there["instructions"]
    lines = {line["line"]: line["self"] for line in here["lines"]}
    assert lines[11] / (lines[11] + lines[12]) == pytest.approx(0.75, abs=0.1)


@pytest.mark.parametrize("name", [path.name for path in sorted((ROOT / "tests/samples").glob("*.data"))])
def test_a_profile_of_either_cpu_opens(host, name):
    assert json.loads(host.shell(f"virtprof report -i /bin/{name} --json 2>/dev/null")) == report(ROOT / "tests/samples" / name)


def test_a_32_bit_program_is_counted_by_name(host, profile):
    host.record_inside(profile, "--duration 0.3 -- narrow", status=None)
    facts = info(profile)
    assert facts["stacks"]["arm32_code"] >= 0.95 * facts["samples"] >= 200 and facts["unnamed"]["arm32_code"] >= 100


def test_top_and_stat(host):
    assert "sixty" in host.shell("virtprof top -- split 0.5 2>&1 | cat")
    counts = host.shell("virtprof stat -e task-clock,page-faults -- split 0.2")
    assert "task-clock" in counts and "page-faults" in counts


def test_the_daemon(host, tmp_path):
    with host.running("exec split"):
        host.shell("virtprof daemon --dir /tmp/windows -F 499 --window 1 --duration 2.5; tar -cf /tmp/windows.tar -C /tmp/windows .")
    (tmp_path / "windows.tar").write_bytes(host.read_bytes("/tmp/windows.tar"))
    (tmp_path / "windows").mkdir()
    run("tar", "-xf", tmp_path / "windows.tar", "-C", tmp_path / "windows")
    assert_split(folded(tmp_path / "windows", "--process", "split"))


@pytest.mark.parametrize("options", ["", "--no-bpf"])
def test_stacks_of_threads_that_wait(host, options):
    with host.running("exec held_up deadlock >/dev/null") as (pid,):
        eventually(lambda: assert_deadlock(tasks_in(host.shell(f"virtprof stacks --json {options} -p {pid} 2>/dev/null"))))


def test_time_off_the_cpu(host, profile):
    host.record_inside(profile, "--off-cpu --duration 3 -- held_up shares 20", status=None)
    asleep = only(folded(profile, "--event", "off-cpu"), lambda frames: frames[-1] == "[blocked]" and "main" in frames)
    assert count(asleep) > 0 and share(asleep, is_whole("_start", "main", "wait_long")) == pytest.approx(75, abs=5)


def test_the_agent(programs, profile):
    with WorkingGuest("cloud-arm64", files(programs), modules=["virtio_console"], agent=True) as guest, guest.running("split", "virtprof-agent"):
        guest.record_agent(profile, lambda: assert_split(busy_stacks(profile, "--process", "split")))
