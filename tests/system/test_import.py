"""import: perf.data, folded stacks and pprof."""

import collections
import csv
import gzip
import os
import pty
import random
import shutil
import signal
import subprocess
import time

import perfdata
import pytest
from perfdata import TEXT, PerfData, words
from profiles import host_and_guest
from support import (OTHER_ABI, ROOT, VIRTPROF, assert_whole_split, build_program, folded, info, long, need, perf_map_of, report,
                     run, share, virtprof, wait_until)

pytestmark = pytest.mark.parsers
SHARED = ROOT.parent / "shared" / "perf-data"
MANIFEST = SHARED / "MANIFEST.tsv"
LISTED = list(csv.DictReader(MANIFEST.open(), delimiter="\t")) if MANIFEST.exists() else []


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    """perf keeps binaries in ~/.debug, and virtprof looks there."""
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    return build_program("split.c", tmp_path_factory.mktemp("split"), "-g")


def perf_record(folder, *arguments):
    need("perf")
    path = folder / "perf.data"
    done = run("perf", "record", "-e", "cpu-clock", "-F", 2000, "-o", path, *arguments, status=None)
    if "perf_event_paranoid" in done.stderr and done.returncode:
        pytest.skip("perf events are not allowed")
    assert done.returncode == 0, done.stderr
    return path


def saved(folder, content):
    path = folder / "input"
    path.write_bytes(content)
    return path


def leaves(profile):
    return {row["symbol"]: row["self"] for row in report(profile, "--sort", "symbol")["rows"] if row["self"]}


@pytest.mark.parametrize("row", LISTED or [pytest.param(None, marks=pytest.mark.skip("no ../shared/perf-data"))],
                         ids=lambda row: row and row["file"])
def test_public_files_give_their_counts_and_no_name_of_this_machine(row, tmp_path):
    source = SHARED / row["file"]
    virtprof("import", source, "-o", tmp_path / "out")
    with subprocess.Popen(["cat", source], stdout=subprocess.PIPE) as cat:
        virtprof("import", "-o", tmp_path / "piped", "-", stdin=cat.stdout)
    for facts in map(info, (source, tmp_path / "out", tmp_path / "piped")):
        assert facts["samples"] == facts["unnamed"]["total"] == int(row["samples"])
        assert facts["complete"] and "bad_record" not in facts["lost"]
    assert report(source)["total"] > 0


@pytest.mark.parametrize("options", [long([]), ["-g"], ["--call-graph", "dwarf"], long(["-z"]), ["--buildid-mmap"], long(["-B"]), ["--threads", "-z"],
                                     ["-e", "page-faults", "-d", "--sample-cpu"]], ids=" ".join)
@pytest.mark.slow
def test_each_symbol_has_the_count_that_perf_gives_it(options, split, tmp_path):
    work = f"{split} 0.2; dd if=/dev/zero of=/dev/null bs=64k count=20000 2>/dev/null; {split} 0.1"
    data = perf_record(tmp_path, *options, "--", "sh", "-c", work)
    lines = run("perf", "script", "-i", data, "-G", "-F", "event,ip,sym,dso").stdout.splitlines()
    fields = [line.split() for line in lines if line.lstrip().startswith("cpu-clock")]
    rows = report(data, "--sort", "image,symbol")["rows"]
    assert sum(row["self"] for row in rows) == len(fields) > 300
    stubs = ("@plt", "_init")  # perf stretches _init, which has no size, over the PLT
    theirs = collections.Counter(line[2] for line in fields if line[-1] == f"({split})" and not line[2].endswith(stubs))
    assert theirs == {row["symbol"]: row["self"] for row in rows if row["image"] == "split" and row["self"]
                      and not row["symbol"].startswith("[") and not row["symbol"].endswith(stubs)}
    # Either tool may pick any of a kernel function's aliases.
    start = {line.split()[2]: line.split()[0] for line in open("/proc/kallsyms")}
    ours = collections.Counter()
    for row in rows:
        if row["image"] == "[kernel]" and row["symbol"] in start:
            ours[start[row["symbol"]]] += row["self"]
    assert +ours == collections.Counter(start[line[2]] for line in fields
                                        if line[-1] == "([kernel.kallsyms])" and line[2] in start)


@pytest.mark.parametrize("flags", [[], [OTHER_ABI]], ids=" ".join)
def test_dwarf_stack_dumps_are_unwound(flags, tmp_path):
    program = build_program("split.c", tmp_path, *flags)
    stacks = folded(perf_record(tmp_path, "--call-graph", "dwarf", program, 0.4))
    assert share(stacks, lambda frames: frames[1] == "_start" and frames[-3:-1] == ["main", "call_" + frames[-1]]) > 90


@pytest.mark.slow
def test_frame_pointer_chains_are_named(tmp_path):
    program = build_program("split.c", tmp_path, "-O0", "-fno-omit-frame-pointer")
    data = perf_record(tmp_path, "-g", program, 0.3)
    assert share(folded(data), lambda frames: frames[-3:-1] == ["main", "call_" + frames[-1]]) > 90
    assert "frame pointers" in virtprof("report", "-i", data).stdout


@pytest.mark.slow
def test_generated_code_is_named_by_its_perf_map_unless_that_is_ambiguous(tmp_path):
    steps = ["map=@0 b alone\n@1 b first\n@1 b second\n", "run=0,100", "run=1,100"]
    data = perf_record(tmp_path, build_program("jit.c", tmp_path), *steps)
    left = perf_map_of(data)
    try:
        named = leaves(data)
    finally:
        shutil.move(left, tmp_path)
    assert named["alone"] > 100 and named["[unnamed in [jit]]"] > 100 and "alone" not in leaves(data)
    assert report(data, "--symbols", tmp_path, "--symbol", "alone")["total"] >= named["alone"]


@pytest.mark.slow
def test_a_live_pipe_from_perf(split, tmp_path):
    need("perf")
    command = ["perf", "record", "-q", "-e", "cpu-clock", "--call-graph", "dwarf", "-o", "-", split, "0.3"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as perf:
        virtprof("import", "-", "-o", tmp_path / "out", stdin=perf.stdout)
    assert share(folded(tmp_path / "out"), lambda frames: "main" in frames) > 90


@pytest.mark.parametrize("options", [["-N"], ["-N", "-B"]], ids=["by build id", "by inode"])
@pytest.mark.slow
def test_a_binary_that_has_changed_gives_no_names(options, split, tmp_path):
    program = shutil.copy(split, tmp_path / "app")
    data = perf_record(tmp_path, *options, program, 0.1)
    assert "sixty" in leaves(data)
    time.sleep(0.02)  # file times are coarse
    shutil.copyfile(build_program("split.c", tmp_path, "-O1"), program)
    assert "sixty" not in leaves(data) and leaves(data)["[unnamed in app]"] > 100


@pytest.mark.slow
def test_binaries_are_found_in_perfs_cache_or_a_given_folder(split, tmp_path):
    program = shutil.copy(split, tmp_path / "split")
    data = perf_record(tmp_path, "--call-graph", "dwarf", program, 0.2)
    program.unlink()
    assert share(folded(data), lambda frames: "main" in frames) > 90
    shutil.rmtree(tmp_path / ".debug")
    assert "sixty" not in leaves(data)
    assert share(folded(data, "--symbols", split.parent), lambda frames: "main" in frames) > 90


@pytest.mark.slow
@pytest.mark.parametrize("flags, options", [(["-Wl,--build-id=none"], []), ([], ["-B"])], ids=["it has none", "perf took none"])
@pytest.mark.parametrize("place", ["by name", "by path"])
def test_a_binary_without_a_build_id_can_be_given(flags, options, place, tmp_path):
    program = build_program("split.c", tmp_path, *flags)
    data = perf_record(tmp_path, "-N", *options, "--call-graph", "dwarf", program, 0.2)
    given = tmp_path / "given" / (program.name if place == "by name" else program.relative_to("/"))
    given.parent.mkdir(parents=True)
    program.rename(given)
    assert info(data)["unnamed"]["not_imported"] > 0.7 * info(data)["samples"]
    done = virtprof("import", data, "--symbols", tmp_path / "given", "-o", tmp_path / "profile")
    assert f"is named from {given}" in done.stderr
    assert_whole_split(folded(tmp_path / "profile"))
    build_program("split.c", given.parent, "-static")
    done = virtprof("report", "-i", data, "--symbols", tmp_path / "given")
    assert "sixty" not in done.stdout and f"is not named from {given}" in done.stdout + done.stderr


@pytest.mark.slow
def test_a_given_binary_without_a_build_id_names_a_stripped_one_only_if_their_code_is_the_same(tmp_path):
    for name, flags in {"same": [], "other": ["-O1"]}.items():
        (tmp_path / name).mkdir()
        build_program("split.c", tmp_path / name, "-Wl,--build-id=none", *flags)
    run("strip", "-o", tmp_path / "split", tmp_path / "same/split")
    data = perf_record(tmp_path, "-N", tmp_path / "split", 0.2)
    assert report(data, "--symbols", tmp_path / "same")["rows"][0]["symbol"] == "sixty"
    assert report(data, "--symbols", tmp_path / "other")["rows"][0]["symbol"].startswith("[unnamed")


@pytest.mark.slow
def test_a_file_that_perf_never_finished(split, tmp_path):
    need("perf")
    data = tmp_path / "perf.data"
    command = ["perf", "record", "-q", "-e", "cpu-clock", "-m", "4", "-o", data, split, "20"]
    with subprocess.Popen(command, start_new_session=True) as perf:
        wait_until(lambda: perf.poll() is not None or (data.exists() and data.stat().st_size > 100_000))
        os.killpg(perf.pid, signal.SIGKILL)
    assert "did not finish" in virtprof("import", data, "-o", tmp_path / "out").stderr
    assert not info(tmp_path / "out")["complete"] and leaves(tmp_path / "out")["sixty"] > 100


@pytest.mark.parametrize("form", ["as_file", "as_pipe"])
def test_a_file_cut_anywhere_gives_its_whole_samples(form, tmp_path):
    data = PerfData()
    for number in range(20):
        data.sample(0x1000, time=1000 + number)
    whole = getattr(data, form)()
    size, start = len(data.records) // 20, len(whole) - len(data.records)
    for length in range(start + 1, len(whole), 37):
        facts = info(saved(tmp_path, whole[:length]))
        assert facts["samples"] == (length - start) // size
        if (length - start) % size:
            assert not facts["complete"] and "cut short" in facts["notes"][0]["text"]


def test_any_layout_of_samples_and_any_size_of_attributes(tmp_path):
    chooser = random.Random(1)
    optional = [perfdata.ADDR, perfdata.READ, perfdata.ID, perfdata.STREAM_ID, perfdata.RAW, perfdata.BRANCH_STACK,
                perfdata.IDENTIFIER]
    for attr_size in [64, 72, 96, 128, 136, 144, 400] * 3:
        fields = perfdata.IP | perfdata.TID | perfdata.TIME | perfdata.CPU | perfdata.PERIOD | perfdata.CALLCHAIN
        data = PerfData(fields | sum(chooser.sample(optional, chooser.randint(0, 7))), attr_size)
        data.name(10, "app", time=5).map(10, 0x1000, 0x1000, "/no/app", time=6)
        data.add(45, bytes(16)).add(120, bytes(24))  # kinds that do not exist yet
        data.sample(0x1010, time=2 * 10**9, chain=[2**64 - 512, 0x1010, 0x1801])
        for content in data.as_file(), data.as_pipe():
            assert virtprof("script", "-i", saved(tmp_path, content)).stdout.split() == (
                "app 10 [003] 2.000000: 555 cpu-clock: 10 [unknown] (/no/app) 800 [unknown] (/no/app)".split())
    assert "1 records of kinds newer" in virtprof("report", "-i", tmp_path / "input").stdout


def test_records_are_taken_in_order_of_time_across_rounds(tmp_path):
    data = PerfData().map(10, 0x1000, 0x1000, "/no/first", time=1).name(10, "app")
    data.sample(0x1000, time=30).add(perfdata.ROUND, b"")
    data.map(10, 0x1000, 0x1000, "/no/second", time=20).sample(0x1000, time=10).add(perfdata.ROUND, b"")
    assert leaves(saved(tmp_path, data.as_file())) == {"[unnamed in first]": 1, "[unnamed in second]": 1}


def test_losses_are_counted_once(tmp_path):
    data = PerfData().sample(1).sideband(perfdata.LOST, words(7, 40), time=2000)
    data.sideband(perfdata.LOST_SAMPLES, words(3), time=3000).sideband(perfdata.LOST_SAMPLES, words(45))
    data.add(perfdata.SAMPLE, bytes(8))
    assert info(saved(tmp_path, data.as_file()))["lost"] == {
        "total": 49, "ring_full": 45, "by_hardware": 3, "bad_record": 1}


def test_kernel_symbols_are_moved_to_where_the_kernel_was(tmp_path):
    symbols = tmp_path / "System.map"
    symbols.write_text(f"{TEXT:x} T _text\n{TEXT + 0x100:x} T vfs_read\n{TEXT + 0x200:x} T _etext\n")
    moved = TEXT + 0x5000000
    data = PerfData().map(-1, moved, 0x200, "[kernel.kallsyms]_text", offset=moved)
    data.map(-1, TEXT + 0x40000000, 0x1000, "/lib/modules/6.1/kvm-amd.ko.xz")
    data.sample(moved + 0x110, mode=perfdata.KERNEL).sample(TEXT + 0x40000010, mode=perfdata.KERNEL)
    path = saved(tmp_path, data.as_file())
    assert leaves(path) == {"[unnamed in [kernel]]": 1, "[unnamed in [kvm_amd]]": 1}
    virtprof("import", path, "--kallsyms", symbols, "-o", tmp_path / "out")
    assert leaves(tmp_path / "out") == {"vfs_read": 1, "[unnamed in [kvm_amd]]": 1}


def test_guest_samples_get_a_machine_and_never_the_hosts_names(tmp_path):
    for name in "host", "guest":
        (tmp_path / name).write_text(f"{TEXT:x} T {name}_function\n{TEXT + 0x100:x} T _etext\n")
    data = PerfData().name(50, "qemu").name(50, "CPU 2/KVM", tid=51).sample(TEXT + 8, 50, mode=perfdata.KERNEL)
    data.sample(TEXT + 8, 50, tid=51, mode=perfdata.GUEST_KERNEL).sample(0x400000, 50, tid=51, mode=perfdata.GUEST_USER)
    path, out = saved(tmp_path, data.as_file()), tmp_path / "out"
    virtprof("import", path, "--kallsyms", tmp_path / "host", "-o", out)
    assert leaves(out) == {"host_function": 1, "[unknown]": 2}
    virtprof("import", path, "--kallsyms", tmp_path / "host", "--guest-kallsyms", tmp_path / "guest", "-o", out)
    assert sorted(";".join(frames) for frames, _ in folded(out)) == [
        "[guest qemu-50];[vcpu 2];[unknown 0x400000]", "[guest qemu-50];[vcpu 2];guest_function_[k]",
        "qemu;host_function_[k]"]


def test_a_slow_import_shows_progress_on_a_terminal_alone(tmp_path):
    ours, theirs = pty.openpty()
    for errors in theirs, subprocess.PIPE:
        with subprocess.Popen([VIRTPROF, "import", "-", "-o", tmp_path / "out"], stdin=subprocess.PIPE, stderr=errors,
                              env={**os.environ, "TERM": "xterm"}) as importer:
            for _ in range(3):
                importer.stdin.write(b"app;main 1\n" * 20000)
                importer.stdin.flush()
                time.sleep(0.3)
            said = importer.communicate()[1] or b""
        while b"samples" not in said and importer.returncode == 0:
            said += os.read(ours, 65536)
        assert (b"importing: " in said) == (errors == theirs) and b"60000 samples" in said


LINES = ["[guest web];nginx;[truncated];[nginx+0x2345];read_[k];do_iret_[h] 5", "app;main;operator new(unsigned long) 7",
         "app;[unknown 0x7f00aa];lambda_[j] 4000000000000", "alone 2"]


@pytest.mark.parametrize("spoil", [
    bytes, gzip.compress, lambda text: text.replace(b"\n", b"\r\n"), lambda text: text.replace(b"\n", b"\r"),
    lambda text: b"\xef\xbb\xbf# by hand\n\n" + text.replace(b"\n", b" \n\n"), bytes.rstrip,
    lambda text: text.replace(b" 5\n", b"\t5.0\n") + b"app;never 0\n"])
def test_folded_stacks_come_back_as_they_went_in(spoil, tmp_path):
    path = saved(tmp_path, spoil("".join(line + "\n" for line in LINES).encode()))
    assert sorted(virtprof("export", "-i", path, "--format", "folded").stdout.splitlines()) == sorted(LINES)
    facts = info(path)
    assert facts["complete"] and facts["samples"] == 4000000000014
    assert [(machine["name"], machine["samples"]) for machine in facts["machines"]][0] == ("web", 5)


@pytest.mark.parametrize("content, said", [
    (b"a;b 1\na;c\na;d 2\n", "line 2 does not end in a count"), (b"a;b 1.5.1\n", "'1.5.1' is not a count"),
    (b"a;b 1.000\n", "or separate thousands"), (b"a;b 12\na;c 1.250\n", "line 2: the point"), (b"a;b 1,000\n", "not a count"),
    (b"a;b -3\n", "not a count"),
    (b"", "an empty file"), (b"\x7fELF" + bytes(60), "a program"), (b'{"shared": 1}', "JSON"),
    (b"2ELIFREP" + bytes(99), "big-endian"), (b"PERFILE2" + bytes(30), "ends inside its header"),
    ("a;b 1\n".encode("utf-16"), "UTF-16"), (b"\x28\xb5\x2f\xfd\0\0", "zstd"), (b"VIRTPROF\1\0\0\0", "already"),
    (random.Random(1).randbytes(999), "not a")])
def test_anything_else_is_named_for_what_it_is_and_nothing_is_lost(content, said, tmp_path):
    out = tmp_path / "out"
    out.write_text("precious")
    assert said in virtprof("import", saved(tmp_path, content), "-o", out, status=1).stderr
    assert out.read_text() == "precious"


def test_cut_folded_stacks_give_the_whole_lines(tmp_path):
    facts = info(saved(tmp_path, b"a;b 3\na;c 4\na;lon"))
    assert (facts["samples"], facts["complete"]) == (7, False)


def test_our_pprof_comes_back_with_its_machines_and_threads(tmp_path):
    profile = host_and_guest().save(tmp_path)
    virtprof("export", "-i", profile, "--format", "pprof", "-o", tmp_path / "cpu.pb.gz")
    assert folded(tmp_path / "cpu.pb.gz") == folded(profile)
    whole = (tmp_path / "cpu.pb.gz").read_bytes()
    assert folded(saved(tmp_path, gzip.decompress(whole))) == folded(profile)
    assert "cut short" in virtprof("info", "-i", saved(tmp_path, whole[:-30]), status=1).stderr


def test_pprof_from_the_go_runtime(tmp_path):
    need("go")
    run("go", "run", ROOT / "tests" / "programs" / "profiled.go", cwd=tmp_path, timeout=300)
    for name, column, event in ("cpu", "samples", "cpu-clock"), ("heap", "alloc_objects", "alloc_objects"):
        path = tmp_path / f"{name}.pb.gz"
        top = run("go", "tool", "pprof", "-top", "-nodefraction=0", f"-sample_index={column}", path).stdout
        lines = [line.removesuffix(" (inline)").removesuffix(" (partial-inline)").split(None, 5)
                 for line in top.partition("cum%\n")[2].splitlines()]
        ours = {row["symbol"]: (row["self"], row["total"]) for row in report(path, "--event", event)["rows"]}
        theirs = {line[5]: (int(line[0]), int(line[3])) for line in lines}
        assert "main.work" in theirs and ours == theirs
