"""Ordinary code in awkward places, and stacks that are hard to copy or to unwind."""

import os
import re
import subprocess

import pytest
from guests import in_order, only
from perfdata import PerfData
from support import (IS_ARM64, OTHER_ABI, PROGRAMS, ROOT, assert_whole_split, build_program, cpu_seconds, each_abi, eventually, folded,
                     info, long, need, need_copier, need_mount_namespace, report, run, share, virtprof, wait_until)

LANDING_PADS = ["-no-pie", OTHER_ABI] if IS_ARM64 else ["-fcf-protection", "-Wl,-z,ibtplt"]
PADDING = r"nop|int3|udf|brk|xchg +%ax,%ax|lea +0x0\(%e[sd]i|add +%al,\(%.ax\)"


@pytest.fixture
def profile(tmp_path):
    return tmp_path / "profile"


@pytest.fixture
def stacks_of(profile):
    def record(*command, options=()):
        virtprof("record", "-o", profile, *options, "--", *command)
        return folded(profile)

    return record


@pytest.mark.parametrize("name", ["with space", "new\nline", "gone (deleted)", "größe;\x1b[1m", os.fsdecode(b"\xff")])
def test_odd_paths(tmp_path, stacks_of, name):
    assert_whole_split(stacks_of(build_program("split.c", tmp_path, output=name), 0.2))


def test_a_program_that_is_deleted_as_it_starts(tmp_path, stacks_of):
    program = build_program("split.c", tmp_path)
    assert_whole_split(stacks_of("sh", "-c", f"exec 3<{program}; rm {program}; exec /proc/self/fd/3 0.3"))


def test_a_start_through_the_loader(tmp_path, stacks_of):
    program = build_program("split.c", tmp_path)
    assert_whole_split(stacks_of(re.search(r"interpreter: (.*)]", run("readelf", "-l", program).stdout)[1], program, 0.2))


@pytest.fixture(params=["bfd", "gold", "lld", "mold"])
def linker(request):
    need(f"ld.{request.param}")
    return request.param


@pytest.fixture(params=[[], ["-no-pie", "-Wl,-z,now"], [OTHER_ABI], LANDING_PADS], ids=" ".join)
def linked(request, tmp_path, linker):
    flags = request.param
    if linker in ("gold", "lld") and "-Wl,-z,ibtplt" in flags:
        flags = ["-fcf-protection", *(["-Wl,-z,force-ibt"] if linker == "lld" else [])]
    return build_program("inlined.c", tmp_path, "-fno-builtin", f"-fuse-ld={linker}", *flags)


@pytest.mark.slow
def test_every_instruction_that_a_linker_writes_has_a_name(tmp_path, linked):
    """Some run once in a process, so only a made-up sample is sure to meet them."""
    base, data, wanted = 0x10000000, PerfData(), {}
    data.build_id(str(linked), bytes.fromhex(re.search(r"Build ID: (\w+)", run("readelf", "-n", linked).stdout)[1]))
    data.map(10, base, linked.stat().st_size, str(linked))
    for text in run("objdump", "-dF", "--no-show-raw-insn", linked).stdout.splitlines():
        if head := re.fullmatch(r"(\w+) <(.*)> \(File Offset: (\w+)\):", text):
            label, to_offset = head[2], int(head[3], 16) - int(head[1], 16)
        elif (code := re.match(r" *(\w+):\t(.*)", text)) and not re.search(PADDING, code[2]):
            offset = int(code[1], 16) + to_offset
            data.sample(base + offset)
            wanted[f"inlined+{offset:#x}"] = label
    (tmp_path / "perf.data").write_bytes(data.as_file())
    rows = report(tmp_path / "perf.data", "--sort", "address,symbol")["rows"]
    assert len(rows) == len(wanted) > 100
    for row in rows:
        label = wanted[row["address"]].replace("__wrap_main", "_start")  # on arm64, a label within that function
        if re.search(r"^\.plt|@plt-0x|^_PROCEDURE_LINKAGE_TABLE_", label):  # objdump has no name for these either
            assert re.fullmatch(r"\.plt|\w+@plt", row["symbol"]), row
        else:
            assert re.split("[@$]plt", row["symbol"])[0] == re.split("[@$]plt", label)[0], row


@pytest.mark.slow
def test_each_linkers_layout_and_stubs(stacks_of, linked):
    def sample_a_stub():
        """On some CPUs a process may never be interrupted in the stub, however long it runs."""
        stacks = stacks_of("sh", "-c", 'for _ in 1 2 3; do "$0" 0.03 stubs; done', linked, options=("-F", 9999))
        stubs = only(stacks, lambda frames: frames[-1] in ("labs@plt", "labs$plt"))
        assert stubs
        return stacks, stubs

    stacks, stubs = eventually(sample_a_stub)
    assert share(stubs, in_order("_start", "main", "calls_out")) == 100
    assert share(stacks, lambda frames: frames[-1].startswith("[inlined+")) == 0


def test_several_code_segments(tmp_path, stacks_of):
    (tmp_path / "script").write_text("SECTIONS { .far 0x5000000 : { *(.text.sixty) } } INSERT AFTER .bss;")
    program = build_program("split.c", tmp_path, "-ffunction-sections", f"-Wl,-T,{tmp_path}/script")
    assert run("readelf", "-lW", program).stdout.count("R E") == 2
    assert_whole_split(stacks_of(program, 0.2))


def test_no_section_headers(tmp_path, stacks_of):
    program = build_program("split.c", tmp_path, "-Dstatic=", "-rdynamic")
    with open(program, "r+b") as file:
        file.seek(40), file.write(bytes(8)), file.seek(60), file.write(bytes(4))
    assert_whole_split(stacks_of(program, 0.2))


def test_an_address_outside_every_symbol_is_not_its_neighbours(tmp_path, stacks_of):
    program = build_program("split.c", tmp_path)
    run("strip", "-N", "thirty", program)
    stacks = only(stacks_of(program, 0.3), lambda frames: frames[-2] == "call_thirty")
    assert share(stacks, lambda frames: frames[-1].startswith("[split+0x")) == 100


@pytest.mark.parametrize("place, build_id, packing", [
    ("app.debug", "sha1", "none"), ("app.debug", "none", "zlib"), (".debug/app.debug", "sha1", "zlib-gnu"), (".debug/app.debug", "none", "zstd")])
@pytest.mark.slow
def test_debuglink(tmp_path, stacks_of, place, build_id, packing):
    program = build_program("split.c", tmp_path, "-g", "-fno-asynchronous-unwind-tables", f"-Wl,--build-id={build_id}")
    (tmp_path / ".debug").mkdir()
    run("objcopy", "--only-keep-debug", f"--compress-debug-sections={packing}", program, tmp_path / place)
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={tmp_path / place}", program)
    assert_whole_split(stacks_of(program, 0.1))
    build_program("split.c", tmp_path, "-g", "-O1", f"-Wl,--build-id={build_id}", output=place)  # another build
    assert share(stacks_of(program, 0.05), in_order("sixty")) == 0


def test_a_containers_own_debug_folder(tmp_path, stacks_of):
    need_mount_namespace()
    folder = tmp_path / "root/usr/lib/debug/.build-id/12"
    folder.mkdir(parents=True)
    program = build_program("split.c", tmp_path / "root", "-static", "-Wl,--build-id=0x123456")
    run("objcopy", "--only-keep-debug", program, folder / "3456.debug")
    run("strip", program)
    assert_whole_split(stacks_of("chroot", tmp_path / "root", "/split", 0.6))


def test_text_that_was_moved_to_huge_pages_before_the_recording(tmp_path, profile):
    run(ROOT / "tests/cases/hugepage-text/build.sh", tmp_path)
    with subprocess.Popen([tmp_path / "run"]) as process:
        wait_until(lambda: cpu_seconds(process.pid) > 0.1)  # it moves its text first
        virtprof("record", "-o", profile, "-p", process.pid)
    assert share(folded(profile), in_order("main", "remapped_outer", "remapped_hot")) > 90


@pytest.mark.parametrize("scene, leaf", [("late", "count_down"), ("other", "[unknown")])
def test_code_that_is_made_executable_late_or_replaced(tmp_path, stacks_of, scene, leaf):
    stacks = stacks_of(build_program("remap.c", tmp_path), scene)
    assert share(stacks, lambda frames: frames[-1].startswith(leaf)) > 80


@pytest.mark.parametrize("compiler, flags", [("gcc", ["-g"]), ("gcc", ["-gdwarf-4"]), ("gcc", ["-g", "-gsplit-dwarf"]), ("gcc", ["-g", "-gz"]),
                                             ("gcc", ["-g", "-flto"]), ("clang", ["-g"]), ("clang", ["-g", "-gsplit-dwarf"])])
def test_inlined_frames_and_their_lines(tmp_path, profile, stacks_of, compiler, flags):
    need(compiler)
    run(compiler, "-O2", *flags, "-c", PROGRAMS / "inlined.c", cwd=tmp_path)
    run(compiler, "-O2", *flags, "inlined.o", "-o", "app", cwd=tmp_path)

    def own(frames):
        """Without the interrupts that a busy disk puts on top."""
        return [frame for frame in frames if not frame.endswith("_[k]")]

    assert share(stacks_of(tmp_path / "app", 0.2), lambda frames: own(frames)[-1] == "outer") > 90
    assert share(folded(profile, "--inline"), lambda frames: own(frames)[-4:] == ["main", "outer", "middle", "innermost"]) > 90
    lines = {(row["symbol"], row["line"]) for row in report(profile, "--inline", "--sort", "symbol,line")["rows"]}
    assert {("outer", "inlined.c:21"), ("middle", "inlined.c:15")} <= lines and lines & {("innermost", f"inlined.c:{n}") for n in (9, 10)}


@each_abi
@pytest.mark.parametrize("scene, frames", [("coroutine", ["coroutine", "descend", "burn"]), ("cold", ["main", "has_cold_part.cold", "burn"]),
                                           ("no return", ["main", "ends_in_a_call", "never_returns", "burn"]),
                                           ("bare leaf", ["main", "calls_bare_leaf", "bare_leaf"])])
def test_frames_that_are_hard_to_unwind(tmp_path, stacks_of, abi, scene, frames):
    stacks = stacks_of(build_program("stacks.c", tmp_path, abi, "-freorder-blocks-and-partition"), scene, 0.2)
    assert share(stacks, lambda stack: in_order(*frames)(stack) and "[truncated]" not in stack) > 90


LARGE = [("deep", ["main", "deep", *["descend"] * 10000, "burn"], "copy_too_short"),
         ("deep thread", ["deep", *["descend"] * 10000, "burn"], "copy_too_short"),
         ("large frame", ["main", "one_large_frame", "burn"], "copy_too_short"),
         ("signal stack", ["main", "on_another_stack", "on_signal", "burn"], "other_stack")]


@pytest.mark.parametrize("scene, frames, cause", LARGE, ids=[scene for scene, *_ in LARGE])
@each_abi
def test_stacks_that_perf_cannot_copy(tmp_path, profile, stacks_of, abi, scene, frames, cause):
    program = build_program("stacks.c", tmp_path, abi)
    stacks = stacks_of(program, scene, 0.1, options=["--no-bpf"])
    beyond = "__libc_start_main" if IS_ARM64 and scene == "large frame" else "main"  # the return address is at the frame's low end
    assert share(stacks, lambda stack: stack[1] == "[truncated]" and beyond not in stack) > 80
    assert info(profile)["stacks"][cause] > 0.8 * info(profile)["samples"]
    need_copier(tmp_path)
    stacks = stacks_of(program, scene, 0.4, options=["-F", 99])
    assert share(stacks, lambda stack: in_order(*frames)(stack) and "[truncated]" not in stack) > 85


def test_the_copier_counts_what_it_has_no_room_for(tmp_path, profile, stacks_of):
    need_copier(tmp_path)
    program = build_program("stacks.c", tmp_path)
    stacks = stacks_of("sh", "-c", f"kill -STOP $PPID; {program} deep 0.5; kill -CONT $PPID", options=["-e", "cpu-clock", "-F", 499])
    facts = info(profile)
    assert facts["lost"]["ring_full"] > 100 and facts["samples"] + facts["lost"]["total"] == pytest.approx(250, rel=0.2)
    assert share(only(stacks, in_order("burn")), lambda frames: frames.count("descend") == 10000) == 100


@pytest.fixture(scope="module")
def go_cache(tmp_path_factory):
    need("go")
    return tmp_path_factory.mktemp("go")


@pytest.mark.parametrize("cgo", [False, True], ids=["pure", "cgo"])
@pytest.mark.parametrize("flags", [[], ["-ldflags=-s -w"], long(["-buildmode=pie", "-ldflags=-s -w"])], ids=["plain", "stripped", "pie"])
@pytest.mark.slow
def test_go_across_its_stacks(tmp_path, go_cache, stacks_of, cgo, flags):
    sources = [PROGRAMS / "go/busy.go", *([PROGRAMS / "go/foreign.go"] if cgo else [])]
    run("go", "build", *flags, "-o", tmp_path / "busy", *sources, env={**os.environ, "GOCACHE": str(go_cache)}, timeout=600)
    assert share(stacks_of(tmp_path / "busy", 0.3, options=["--no-bpf"]), in_order("main.descend", "main.allocate")) > 1
    need_copier(tmp_path)
    stacks = stacks_of(tmp_path / "busy", 0.6)
    whole = in_order("runtime.goexit", "main.main", *["main.descend"] * 2001)
    if IS_ARM64 and int(re.search(r"go1\.(\d+)", run("go", "version").stdout)[1]) < 21:
        # It drops the frame pointer as it leaves the goroutine's stack.
        stacks = only(stacks, lambda frames: not (frames[1:2] == ["[truncated]"] and frames[2].startswith(("runtime.systemstack", "runtime.asmcgocall"))))
        assert share(only(stacks, in_order("main.allocate")), whole) > 90 and share(only(stacks, in_order("time.Now")), whole) > 90
        assert share(stacks, lambda frames: "[truncated]" not in frames) > 95
        return
    for part in ["main.allocate", "time.Now", *(["main.callC"] if cgo else [])]:
        assert share(only(stacks, in_order(part)), whole) > 90, part
    if cgo:
        assert share(stacks, in_order("main.callC", "runtime.asmcgocall")) > 0
    assert share(stacks, in_order("main.allocate", "runtime.systemstack")) > 0
    assert share(stacks, lambda frames: "[truncated]" not in frames) > 95
    if cgo and not flags:
        assert share(only(stacks, in_order("c_work")), in_order("main.callC", "runtime.asmcgocall", "c_entry", "c_work")) > 90
