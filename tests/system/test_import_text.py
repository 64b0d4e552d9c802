"""import: the text of perf script, fractions in folded stacks, pprof in any order, gperftools, and what is refused by
its name."""

import collections
import gzip
import itertools
import json
import os
import random
import re
import struct
import subprocess

import pytest
from backends import fields
from profiles import host_and_guest, uleb
from support import (ROOT, SANITIZED, VIRTPROF, assert_whole_split, build_program, folded, info, need, report, run,
                     virtprof)
from test_import import leaves, own_home, perf_record, saved

pytestmark = pytest.mark.parsers
INPUTS = ROOT / "tests" / "inputs"
THREAD = "my app: 3"


def shares(profile, *args):
    text = virtprof("report", "-i", profile, "--sort", "symbol", *args).stdout
    return {row[2]: float(row[1]) for row in re.finditer(r"^ *([\d.]+)% +[\d.]+% +\d+ +(.*)$", text, re.MULTILINE) if float(row[1])}


@pytest.mark.parametrize("name, expected", [
    ("flat.perf-script", {"fire": 71.43, "cool": 28.57}), ("callgraph.perf-script", {"fire": 66.67, "cool": 33.33}),
    ("periods.perf-script", {"fault_quickly": 83.39, "fault_slowly": 16.61}), ("fractional.folded", {"fire": 75, "cool": 22.5, "bake": 2.5}),
    ("plain.pb", {"fire": 75, "cool": 25}), ("strings-first.pb", {"fire": 75, "cool": 25})])
def test_files_of_other_tools_give_their_shares(name, expected):
    assert shares(INPUTS / name) == expected


@pytest.fixture(scope="module", params=[[], ["-g"], ["--call-graph", "dwarf"]], ids=["flat", "chains", "dwarf"])
def recorded(request, tmp_path_factory):
    """Of a program whose name and path could pass for other fields. Gives the file and what perf reads in it."""
    folder = tmp_path_factory.mktemp("recorded") / "some (folder)"
    folder.mkdir()
    program = build_program("weights.c", folder, "-g", "-fno-omit-frame-pointer", output=THREAD)
    run("objcopy", "--redefine-sym", "fault_quickly=operator() (int, a: 1.5: b)", program)
    data = perf_record(folder, "-N", "-F", 200, "-e", "page-faults", "-d", "--sample-cpu", *request.param, program)
    weights = collections.defaultdict(collections.Counter)
    for line in run("perf", "script", "-i", data, "-G", "-F", "event,period,ip,sym").stdout.splitlines():
        period, event, _, symbol = line.split(maxsplit=3)
        weights[event.rstrip(":")][symbol] += int(period)
    return data, weights


def script_of(data, *options):
    path = data.with_name("script")
    path.write_text(run("perf", "script", "-i", data, "--no-inline", *options).stdout)
    return path


def assert_weights(path, weights):
    assert [event["name"] for event in sorted(info(path)["events"], key=lambda event: event["name"])] == sorted(weights)
    for event, by_symbol in weights.items():
        ours = shares(path, "--event", event)
        for symbol, weight in by_symbol.most_common(2):
            assert ours[symbol] == pytest.approx(100 * weight / by_symbol.total(), abs=0.011)


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--header", "--ns", "-F", "+pid,+misc,+addr"], ["-F", "+srcline,+insn,+insnlen"],
                                     ["--show-mmap-events", "--show-task-events"], ["-F", "event,period,ip,sym"]], ids=" ".join)
def test_periods_are_weights_for_each_event(recorded, options):
    data, weights = recorded
    path = script_of(data, *options)
    assert_weights(path, weights)
    assert info(path)["samples"] == info(data)["samples"] and info(path)["complete"] and not info(path)["notes"]


@pytest.mark.slow
def test_any_choice_of_fields_gives_the_same_samples(recorded):
    data, _ = recorded
    optional = ["comm", "pid", "tid", "cpu", "misc", "time", "period", "event", "addr", "symoff", "dso"]
    choices = [[], optional, *([field] for field in optional)]
    choices += [[field for field in optional if seeded.random() < 0.5] for seeded in [random.Random(22)] for _ in range(25)]
    all_samples, own = info(data)["samples"], run("perf", "script", "-i", data, "-G", "-F", "ip,sym").stdout.count("operator()")
    without_frames = len(re.findall(r"(?m)^\S.*: \n\n", run("perf", "script", "-i", data, "-F", "comm,event,ip").stdout))  # they may leave no line
    for chosen in choices:
        path = script_of(data, "-F", ",".join([*chosen, "ip", "sym"]))
        samples = virtprof("script", "-i", path, "--event", "*").stdout.rstrip().split("\n\n")
        assert len(samples) == all_samples - (0 if set(chosen) - {"symoff", "dso"} else without_frames), chosen
        assert sum(bool(re.match(r"\s*\w+ operator\(\) \(int, a: 1\.5: b\)\+0x\w+ \(", sample.partition("\n")[2])) for sample in samples) == own, chosen
        heading = re.fullmatch(r"(.*?) +(-?\d+) (\[\d+] )? *([\d.]+): +(\d+) (\S+): ", samples[-1].partition("\n")[0])
        if "comm" in chosen and {"time", "cpu"} & set(chosen) and not {"pid", "tid"} & set(chosen) and heading[2] == "3":
            continue  # in a line without padding, nothing tells the name's last word from an id
        assert heading[1] == (THREAD if "comm" in chosen else "[unknown]"), chosen
        assert (heading[2] != "-1", bool(heading[3]), float(heading[4]) > 0, heading[5] != "0", heading[6] != "samples") == (
            "pid" in chosen or "tid" in chosen, *(field in chosen for field in ("cpu", "time", "period", "event"))), chosen
        assert (f"({data.parent}/{THREAD})" in "".join(samples)) == ("dso" in chosen), chosen


@pytest.mark.slow
def test_call_graphs_have_their_inlined_functions_and_kernel_frames(tmp_path):
    data = perf_record(tmp_path, "-N", "--call-graph", "dwarf", build_program("split.c", tmp_path, "-g"), 0.2)
    (tmp_path / "text").write_text(run("perf", "script", "-i", data).stdout)
    stacks = folded(tmp_path / "text")
    assert_whole_split(stacks)
    assert {frames[-1] for frames, _ in stacks if frames[-1].endswith("_[k]")} == {frames[-1] for frames, _ in folded(data) if frames[-1].endswith("_[k]")}


OLD = """# ========
# os release : 3.13.0
# cmdline : /usr/bin/perf record -a -g
# ========
#
Failed to open /tmp/perf-7.map, continuing without symbols
tmux: server 31912 cpu-clock:
\tffffffff8104f45a native_write_msr_safe ([kernel.kallsyms])
\tffffffffa0123456 xfs_read (/lib/modules/3.13.0/xfs.ko)
\t     c6d78255e68 RegExp:\\bFoo ?Bar(?:/[\\d.]+|[ \\w.]*) (/tmp/perf-31912.map)
\t     c6d78255e70 Ljava/lang/Thread;::run (/tmp/perf-31912.map)
\t           dd777 v8::Call(v8::Isolate*, int) (/tmp/node (deleted))

V8 WorkerThread 25607/25610 [001] 4794564.109216: cpu-clock:
\t    7f9c33ac176d [unknown] (/lib/libc-2.15.so)
\t          400123 main (app)

swapper     0 [000] 4794564.2: PERF_RECORD_LOST lost 12
:-1    -1 [002] 4794564.300000: sched:sched_switch: prev_comm=a prev_pid=0 ==> next_comm=b
\tffffffff81000010 __schedule (vmlinux)

""".replace("cpu-clock:\n", "cpu-clock: \n")


@pytest.mark.parametrize("spoil", [
    str, lambda text: text.replace("\n", "\r\n"), lambda text: "\ufeff" + text, str.rstrip, str.expandtabs,
    lambda text: re.sub(r" +\n", "\n", text), lambda text: re.sub(r"[ \t]+", " ", text), lambda text: re.sub(r"(?m)^\s+(?=\w+ \S+.*\)$)", "", text),
    lambda text: text.replace("#\n", "# CPU 0: Core ID 0\n" * 9000).replace("# os", "# captured on : then\n# os")],
    ids=["clean", "CRLF", "mark", "no ending", "no tabs", "trimmed", "squeezed", "no indent", "long header"])
def test_text_as_old_releases_print_it_and_as_people_save_it(spoil, tmp_path):
    path = saved(tmp_path, gzip.compress(spoil(OLD).encode()))
    assert folded(path) == [(["V8 WorkerThread", "main", "[libc-2.15.so+0x7f9c33ac176d]"], 1), (
        ["tmux: server", "v8::Call(v8::Isolate*, int)", "Ljava/lang/Thread:::run_[j]", "RegExp:\\bFoo ?Bar(?:/[\\d.]+|[ \\w.]*)_[j]",
         "xfs_read_[k]", "native_write_msr_safe_[k]"], 1)]
    assert folded(path, "--event", "sched:sched_switch") == [([":-1", "__schedule_[k]"], 1)]
    assert {row["image"] for row in report(path, "--sort", "image")["rows"]} == {"[kernel]", "[xfs]", "[jit]", "node (deleted)", "libc-2.15.so", "app"}
    facts = info(path)
    assert facts["complete"] and facts["lost"]["total"] == 12 and facts["machines"][0]["release"] == "3.13.0"
    assert "1 lines are no part of a sample" in json.dumps(facts["notes"])


@pytest.mark.parametrize("name", ["flat", "callgraph"])
def test_a_cut_text_gives_no_false_name(name, tmp_path):
    whole = (INPUTS / f"{name}.perf-script").read_bytes()
    for size in range(len(whole) - 150, len(whole), 7):
        path = saved(tmp_path, whole[:size])
        assert {"fire"} <= set(leaves(path)) <= {"fire", "cool"}
        assert info(path)["complete"] or not whole[:size].endswith((b"\n", b")"))


def test_our_own_script_comes_back(tmp_path):
    profile = host_and_guest().save(tmp_path)
    path = saved(tmp_path, virtprof("script", "-i", profile).stdout.encode())
    assert folded(path) == folded(profile)


def test_text_without_symbols_says_what_to_ask_perf_for(tmp_path):
    path = saved(tmp_path, b"            kiln 13365  1246.724258:    2000000 cpu-clock:u: \n" * 3)
    assert "-F +ip,+sym" in virtprof("report", "-i", path, status=1).stderr


@pytest.mark.slow
@pytest.mark.skipif(SANITIZED, reason="the sanitizer keeps freed memory")
def test_memory_follows_the_distinct_stacks(tmp_path):
    text = (INPUTS / "callgraph.perf-script").read_bytes() * 1000

    def peak(times):
        with subprocess.Popen([VIRTPROF, "import", "-", "-o", tmp_path / "out"], stdin=subprocess.PIPE) as importer:
            for _ in range(times):
                importer.stdin.write(text)
            status = dict(line.split(":", 1) for line in open(f"/proc/{importer.pid}/status"))
        assert info(tmp_path / "out")["samples"] == 12000 * times
        return int(status["VmHWM"].split()[0])

    assert peak(100) < peak(10) + 2048


@pytest.mark.parametrize("counts, expected", [
    (["0.5", "1.5"], [25, 75]), (["1e-07", "3E-07"], [25, 75]), (["1.250", "3.750"], [25, 75]), (["0.125", "1"], [11.11, 88.89]),
    (["0.30000000000000004", "0.1"], [75, 25]), (["1.5e+15", "0.5e15"], [75, 25]), (["2.0", "6"], [25, 75])])
def test_fractions_keep_their_shares(counts, expected, tmp_path):
    text = "".join(f"app;f{number} {count}\n" for number, count in enumerate(counts))
    assert shares(saved(tmp_path, text.encode())) == {f"f{number}": value for number, value in enumerate(expected)}
    assert virtprof("export", "-i", "-", "--format", "folded", input=text).stdout == virtprof("export", "-i", tmp_path / "input", "--format", "folded").stdout


def test_pprof_has_its_fields_in_any_order(tmp_path):
    groups = {}
    for number, values in fields((INPUTS / "plain.pb").read_bytes()).items():
        groups[number] = b"".join(uleb(number << 3 | 2) + uleb(len(value)) + value for value in values)
    groups[6] += b"\x32" + uleb(70000) + b"x" * 70000
    parts = [*groups.values(), b"\x60\x01\x88\x01\x05"]  # a period, and a field of the future
    for order in random.Random(22).sample(list(itertools.permutations(parts)), 40):
        assert leaves(saved(tmp_path, b"".join(order))) == {"fire": 30, "cool": 10}


@pytest.fixture
def profiled(tmp_path):
    program = build_program("split.c", tmp_path, "-Wl,--no-as-needed", "-lprofiler")
    said = run(program, 0.3, env={**os.environ, "CPUPROFILE": str(tmp_path / "cpu.prof"), "CPUPROFILE_FREQUENCY": "250"}).stderr
    return program, tmp_path / "cpu.prof", int(re.search(r"= (\d+)/", said)[1])


def test_gperftools_is_named_from_the_program_or_a_given_copy(profiled, tmp_path):
    program, path, interrupts = profiled
    assert_whole_split(folded(path))
    facts = info(path)
    assert facts["samples"] == interrupts and facts["events"][0]["frequency"] == 250
    (tmp_path / "given").mkdir()
    program.rename(tmp_path / "given" / program.name)
    build_program("twin.c", tmp_path, output=program.name)
    assert all(row["symbol"].startswith("[") for row in report(path)["rows"] if row["image"] == program.name)
    assert_whole_split(folded(path, "--symbols", tmp_path / "given"))


def test_gperftools_of_a_32_bit_program_and_one_that_is_cut(tmp_path):
    content = struct.pack("<14I", 0, 3, 0, 10000, 0, 5, 4, 0x1010, 0x1010, 0x1021, 0x1031, 0, 1, 0) + b"build=/gone/app\n1000-2000 r-xp 00003000 00:00 12 $build\n"
    assert folded(saved(tmp_path, content)) == [(["app", "[app+0x3030]", "[app+0x3020]", "[app+0x3010]"], 5)]
    assert "cut short" in virtprof("report", "-i", saved(tmp_path, content[:40]), status=1).stderr


@pytest.mark.parametrize("content, name", [
    ((INPUTS / "kiln.callgrind").read_text(), "callgrind"), ("version: 1\ncmd: a;b 1\nevents: Ir\nfn=main\n10 3\n", "callgrind"),
    ('\ufeff\n{"$schema": "https://www.speedscope.app/file-format-schema.json"}', "speedscope"), ("FLR\0\0\2", "Java Flight Recorder"),
    ("heap profile: 1: 262144 [3: 786432] @ heap/1048576\n1: 262144 [1: 262144] @ 0x401000 0x402000\n", "pprof's older text"),
    ("--- contention:\ncycles/second=2000000000\n120 3 @ 0x401000\n", "pprof's older text"),
    ("goroutine profile: total 4\n1 @ 0x401000 0x402000\n", "pprof's older text"), ("--- symbol\nbinary=app\n0x401000 main\n", "pprof's older text"),
    ("# Samples: 4K of event 'cycles'\n#\n# Samples: 4K\n# Overhead  Command\n  50.00%  app  app  [.] main\n", "perf report")])
def test_a_format_that_is_not_read_is_refused_by_its_name(content, name, tmp_path):
    said = virtprof("report", "-i", saved(tmp_path, content.encode()), status=1).stderr.splitlines()[0]
    assert name in said.partition("input: ")[2]


@pytest.mark.slow
def test_so_are_the_files_that_real_tools_write(tmp_path):
    need("node")
    run("node", "--cpu-prof", "--cpu-prof-name=made", "-e", "for (let i = 0; i < 1e6; i++);", cwd=tmp_path)
    assert "V8 .cpuprofile" in virtprof("report", "-i", tmp_path / "made", status=1).stderr
    for kind, name in ("speedscope", "a speedscope profile"), ("firefox", "Firefox Profiler"), ("otlp", "OpenTelemetry"):
        virtprof("export", "-i", host_and_guest().save(tmp_path), "--format", kind, "-o", tmp_path / "made")
        assert name in virtprof("report", "-i", tmp_path / "made", status=1).stderr
