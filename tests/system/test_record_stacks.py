"""Names and whole stacks of real programs on the host."""

import os
import re
import shutil
import subprocess

import pytest
from guests import only
from support import (BUILD, IS_ARM64, OTHER_ABI, PROGRAMS, USUAL_ABI, assert_whole_split, build_program, each_abi, folded, info, long, need,
                     need_copier, report, run, share, virtprof, x86_only)

PYTHON = "/usr/bin/python3"


def record(folder, *command, options=()):
    profile = folder / "profile"
    virtprof("record", "-o", profile, *options, "--", *command)
    return profile


def whole(profile):
    facts = info(profile)
    return 100 * facts["stacks"]["complete"] / facts["samples"]


def in_order(frames, *wanted):
    rest = iter(frames)
    return all(name in rest for name in wanted)


def needs_kernel_samples():
    if os.geteuid() != 0:
        pytest.skip("kernel samples need root")


@pytest.mark.parametrize("abi, options", [(USUAL_ABI, ""), (OTHER_ABI, "--no-bpf"), long(OTHER_ABI, ""), long(USUAL_ABI, "--no-bpf")])
@pytest.mark.slow
def test_shares_and_stacks_without_frame_pointers(tmp_path, abi, options):
    # Several samples fall in each round of the three functions, which leaves little to chance.
    profile = record(tmp_path, build_program("split.c", tmp_path, abi), 1.5, options=["-F", 2999, *options.split()])
    stacks = folded(profile)
    for name, expected in ("sixty", 60), ("thirty", 30), ("ten", 10):
        assert share(stacks, lambda f: in_order(f, "_start", "main", f"call_{name}", name)) == pytest.approx(expected, abs=3)
    assert whole(profile) >= 99


def test_python_has_whole_stacks(tmp_path):
    profile = record(tmp_path, PYTHON, PROGRAMS / "busy.py", 2)
    assert whole(profile) >= 99
    assert share(folded(profile, "--native"), lambda f: in_order(f, "Py_BytesMain", "_PyEval_EvalFrameDefault")) > 95


@pytest.mark.slow
def test_compiler_has_whole_stacks(tmp_path):
    need("g++")
    profile = record(tmp_path, "g++", "-c", PROGRAMS / "templates.cc", "-o", tmp_path / "out.o")
    assert whole(profile) >= 99
    assert {"cc1plus", "as"} <= {row["process"] for row in report(profile)["rows"]}


@pytest.mark.parametrize("program", ["python", "compiler", "signal"])
def test_unwinder_agrees_with_libdw(tmp_path, program):
    need("g++")
    if program == "signal" and IS_ARM64:
        pytest.skip("libdw has no rule for a signal frame of arm64")
    command = {
        "python": lambda: [PYTHON, PROGRAMS / "busy.py", 20],
        "compiler": lambda: [run("g++", "-print-prog-name=cc1plus").stdout.strip(), "-quiet", "-O2", "-D_GNU_SOURCE",
                             "-imultiarch", run("gcc", "-print-multiarch").stdout.strip(), PROGRAMS / "templates.cc", "-o", "/dev/null"],
        "signal": lambda: [build_program("awkward.c", tmp_path), "signal", 20],
    }[program]()
    done = run(BUILD / "tests/tools/unwind_peer", 150, *command)
    stacks, same_to_the_root, different = map(int, done.stdout.split())
    assert stacks == 150 and different == 0, done.stderr
    assert same_to_the_root >= 0.9 * stacks


@x86_only
def test_32_bit_stacks_agree_with_gdb(tmp_path):
    need("gdb")
    program = build_program("split.c", tmp_path, "-m32", "-static")
    listing = run("gdb", "-nx", "-batch", "-ex", "set backtrace past-main", "-ex", "break sixty", "-ex", "run", "-ex", "bt", program).stdout
    theirs = re.findall(r"^#\d+ .* in (\w+)", listing, re.MULTILINE)[::-1]
    ours, _ = max(folded(record(tmp_path, program, 0.3)), key=lambda stack: stack[1])
    assert [name.removesuffix("_impl") for name in theirs] == ours[1:]


@each_abi
@pytest.mark.parametrize(
    "scene, frames",
    [("signal", ["raise", "on_signal", "burn"]), ("realigned", ["realigned", "burn"]), ("vdso", ["read_clock"])],
)
def test_awkward_frames(tmp_path, abi, scene, frames):
    profile = record(tmp_path, build_program("awkward.c", tmp_path, abi), scene, 0.4)
    assert share(folded(profile), lambda f: in_order(f, "_start", "main", *frames)) > 90


@each_abi
def test_kernel_stack_continues_into_the_program(tmp_path, abi):
    needs_kernel_samples()
    profile = record(tmp_path, build_program("awkward.c", tmp_path, abi), "kernel", 0.4)
    assert share(folded(profile), lambda f: in_order(f, "_start", "main", "read_zeros", "vfs_read_[k]")) > 75


@pytest.mark.parametrize("flags", [["-static"], ["-no-pie"], ["-Wl,--no-eh-frame-hdr"], ["-Wl,--build-id=none"],
                                   ["-g", "-fno-asynchronous-unwind-tables"]], ids=" ".join)
def test_ways_of_linking(tmp_path, flags):
    assert_whole_split(folded(record(tmp_path, build_program("split.c", tmp_path, *flags), 0.2)))


def test_stack_past_the_copy_is_marked_and_the_remedy_works(tmp_path):
    program = build_program("awkward.c", tmp_path)
    profile = record(tmp_path, program, "deep", 0.3, options=["--no-bpf"])
    assert share(folded(profile), lambda f: f[1] == "[truncated]" and "main" not in f) > 90
    assert info(profile)["stacks"]["copy_too_short"] > 0.9 * info(profile)["samples"]
    done = virtprof("report", "-i", profile)
    assert "--stack-size" in (done.stdout + done.stderr).splitlines()[-1]
    profile = record(tmp_path, program, "deep", 0.3, options=["--no-bpf", "--stack-size", 65536])
    assert share(folded(profile), lambda f: f.count("recurse") == 201 and f[1] == "_start") > 90


def test_unnamed_code_is_counted_by_cause(tmp_path):
    facts = info(record(tmp_path, build_program("awkward.c", tmp_path), "generated", 0.3))
    assert facts["unnamed"]["anonymous_code"] > 0.9 * facts["samples"]
    profile = record(tmp_path, build_program("split.c", tmp_path, "-s"), 0.3)
    assert info(profile)["unnamed"]["no_symbol"] > 0.9 * info(profile)["samples"]
    assert share(folded(profile), lambda f: f[-1].startswith("[split+0x")) > 90


def test_cxx_is_demangled(tmp_path):
    profile = record(tmp_path, build_program("templates.cc", tmp_path, "-DQUICK", "-O1", compiler="g++"))
    assert report(profile)["rows"][0]["symbol"].startswith("shapes::Polygon<long, 6>::perimeter")


def test_rust_is_demangled(tmp_path):
    need("rustc")
    (tmp_path / "demo.rs").write_text(
        "mod work { #[inline(never)] pub fn spin() { for i in 0..400_000_000u64 { unsafe { std::ptr::read_volatile(&i) }; } } }\n"
        "fn main() { work::spin() }\n"
    )
    run("rustc", "-O", "-o", tmp_path / "demo", tmp_path / "demo.rs")
    assert report(record(tmp_path, tmp_path / "demo"))["rows"][0]["symbol"] == "demo::work::spin"


def test_profile_opens_with_the_binary_gone(tmp_path):
    program = build_program("split.c", tmp_path)
    profile = record(tmp_path, program, 0.3)
    program.unlink()
    assert report(profile)["rows"][0]["symbol"] == "sixty"


@pytest.mark.parametrize("build_id", ["sha1", "none"])
@pytest.mark.parametrize("replace", ["mv", "cp"])
@pytest.mark.slow
def test_replaced_program_gives_no_stale_names(tmp_path, build_id, replace):
    flag = f"-Wl,--build-id={build_id}"
    shutil.copy(build_program("split.c", tmp_path, flag), tmp_path / "app")
    build_program("split.c", tmp_path, flag, "-Wl,--defsym=differs=1", output="next")
    run("objcopy", "--redefine-sym", "sixty=other", tmp_path / "next")
    script = f"cd {tmp_path} && ./app 0.4 && sleep 0.3 && {replace} next app && ./app 0.4"
    counts = {row["symbol"]: row["self"] for row in report(record(tmp_path, "sh", "-c", script))["rows"]}
    stalled = info(tmp_path / "profile")["lost"].get("unsampled", 0)  # as when a hypervisor holds this machine up
    assert 180 - stalled <= counts["sixty"] <= 300 and 180 - stalled <= counts["other"] <= 300


def test_replayed_events_give_the_same_profile(tmp_path):
    event_log = tmp_path / "event_log"
    live = record(tmp_path, build_program("awkward.c", tmp_path), "kernel", 0.2, options=["--save-events", event_log])
    virtprof("record", "--replay", event_log, "-o", tmp_path / "again")
    assert folded(live) and folded(tmp_path / "again") == folded(live)
    os.truncate(event_log, event_log.stat().st_size - 3)
    assert "cut short" in virtprof("record", "--replay", event_log, "-o", tmp_path / "again").stderr


def without_times(profile):
    return re.sub(r" +\d+\.\d{6}:", "", virtprof("script", "-i", profile).stdout).split("\n\n")


def test_threads_give_what_one_thread_does(tmp_path):
    """Programs come and go, with signal handlers and code without tables, on each of 16 CPUs."""
    awkward, event_log, wide = build_program("awkward.c", tmp_path), tmp_path / "event_log", tmp_path / "wide"
    modes = "signal deep realigned kernel vdso generated"
    script = f"for mode in {modes}; do {awkward} $mode 0.03; ls -R /usr/include/linux; done >/dev/null"
    live = record(tmp_path, "sh", "-ec", script, options=["-e", "cpu-clock", "--save-events", event_log, "--threads", 3])
    virtprof("record", "--replay", event_log, "--threads", 1, "-o", tmp_path / "again")

    def in_files(profile):  # a replay cannot follow generated code
        return only(folded(profile), lambda frames: not any(frame.startswith("[unknown") for frame in frames))

    assert in_files(tmp_path / "again") == in_files(live)
    with open(wide, "w") as output:
        subprocess.run([BUILD / "tests/tools/widen_events", "16", event_log], stdout=output, check=True)
    for threads in 1, 4:
        virtprof("record", "--replay", wide, "--threads", threads, "-o", tmp_path / f"by{threads}")
    assert info(tmp_path / "by4")["samples"] == 16 * info(live)["samples"] > 1000
    assert sorted(without_times(tmp_path / "by4")) == sorted(without_times(tmp_path / "by1"))
    assert folded(tmp_path / "by4") == [(frames, 16 * count) for frames, count in folded(tmp_path / "again")]


def test_names_asked_of_the_kernel_agree_with_kallsyms(tmp_path):
    need_copier(tmp_path)
    event_log = tmp_path / "event_log"
    profile = record(tmp_path, build_program("awkward.c", tmp_path), "kernel", 0.3, options=["--save-events", event_log])
    assert b" T _stext" not in event_log.read_bytes()
    known = {(int(address, 16), name) for address, _, name, *_ in map(str.split, open("/proc/kallsyms"))}
    frames = re.findall(r"(\w+) (\S+)\+0x(\w+) \(\[kernel", virtprof("script", "-i", profile).stdout)
    assert len(frames) > 100 and {(int(at, 16) - int(offset, 16), name) for at, name, offset in frames} <= known


@each_abi
def test_seeds_for_the_fuzzers(tmp_path, abi):
    """A small real program, and a few real events."""
    for name in "elf", "event_log":
        (BUILD / "fuzz-seeds" / name).mkdir(parents=True, exist_ok=True)
    program = build_program("awkward.c", tmp_path, abi, "-Wl,-z,noseparate-code")
    shutil.copy(program, BUILD / "fuzz-seeds/elf" / abi)
    event_log = tmp_path / "event_log"
    record(tmp_path, program, "vdso", 0.005, options=["--save-events", event_log, "--stack-size", 256])
    head, found, rest = event_log.read_bytes().partition(b" T ")  # less the kernel's megabytes of symbols
    (BUILD / "fuzz-seeds/event_log" / abi).write_bytes(head + found + rest[rest.find(b"\0") :])
    virtprof("record", "--replay", BUILD / "fuzz-seeds/event_log" / abi, "-o", tmp_path / "again")
    assert info(tmp_path / "again")["samples"] > 0
