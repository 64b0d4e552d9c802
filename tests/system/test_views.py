"""report, info, script and export, on profiles whose content is known."""

import json
import os
import pty
import re
import subprocess

import pytest

import profiles as p
from profiles import Frame, Profile, kernel
from support import BUILD, ROOT, VIRTPROF, folded, info, report, run, virtprof

pytestmark = pytest.mark.parsers
VIEWS = [["report"], ["report", "--json"], ["report", "--callers", "--sort", "cgroup,thread,line,address,image,symbol"],
         ["info"], ["info", "--json"], ["script"], ["export", "--format", "folded"]]
SAMPLE = ROOT / "tests/samples/version-1.data"


@pytest.fixture
def mixed(tmp_path):
    return p.host_and_guest().save(tmp_path)


def counts(profile, key, *args):
    return {row[key]: (row["self"], row["total"]) for row in report(profile, "--sort", key, *args)["rows"]}


def test_default_rows_follow_the_contract(mixed):
    result = report(mixed)
    assert result["total"] == sum(row["self"] for row in result["rows"]) == 150
    assert result["rows"][0] == {"machine": "host", "process": "app", "image": "libc.so.6", "symbol": "memcpy",
                                 "self": 60, "total": 60}


@pytest.mark.parametrize("key, label, expected", [
    ("machine", "web", (50, 50)), ("process", "cat", (10, 10)), ("pid", 20, (10, 10)), ("pid", None, (25, 25)),
    ("thread", "worker", (30, 30)), ("cpu", 1, (30, 30)), ("cgroup", "/system/app", (60, 60)),
    ("mode", "idle", (20, 20)), ("mode", "kernel", (35, 35)), ("mode", "user", (95, 105)),
    ("image", "app", (30, 100)), ("symbol", "walk", (0, 30)), ("symbol", "parse", (30, 90)),
    ("symbol", "[unnamed in nginx]", (5, 5)), ("address", "nginx+0x2345", (5, 5)),
    ("address", "0xffffffff81000010", (55, 55)), ("line", "[no line in memcpy]", (60, 60)),
])
def test_sort_keys(mixed, key, label, expected):
    assert counts(mixed, key)[label] == expected


@pytest.mark.parametrize("words, expected", [
    ("--machine web", 50), ("--process cat,nginx", 15), ("--process cat --process nginx", 15), ("--process [idle]", 20),
    ("--process ng*", 5), ("--pid 20", 10), ("--thread worker", 30), ("--thread 11", 30), ("--cpu 1-3", 30),
    ("--event cycles", 150), ("--image libc.so.6", 60), ("--image /lib/libc.so.6", 60), ("--symbol parse", 90),
    ("--cgroup /system", 90), ("--cgroup system/app/inner/", 30), ("--time 2,3", 30), ("--time ,1", 120),
    ("--time 5002,5003", 30), ("--machine host --symbol main --cpu 0", 70),
])
def test_filters_agree_in_every_view(mixed, words, expected):
    words = words.split()
    assert report(mixed, *words)["total"] == expected
    assert sum(count for _, count in folded(mixed, *words)) == expected
    assert virtprof("script", "-i", mixed, *words).stdout.count(" cpu-clock: ") == expected


def test_callers_and_callees(mixed):
    for flag, expected in ("callers", [("main", 60), ("walk", 30)]), ("callees", [("memcpy", 60)]):
        (row,) = report(mixed, "--sort", "symbol", "--symbol", "parse", f"--{flag}")["rows"]
        assert [(item["symbol"], item["samples"]) for item in row[flag]] == expected
    assert re.search(r"66\.67% +<- from .*main", virtprof("report", "-i", mixed, "--symbol=parse", "--callers").stdout)


def test_only_the_first_event_counts_unless_another_is_named(tmp_path):
    profile = Profile()
    profile.add(p.COUNTER, 1, "page-faults", "page-faults", "", 0, 1)
    path = profile.sample(["a"], 3).sample(["b"], 5, event=1).save(tmp_path)
    assert folded(path) == [(["app", "a"], 3)]
    assert folded(path, "--event", "page-faults") == [(["app", "b"], 5)]


def test_text_has_a_section_for_each_machine_and_ends_with_the_ledger(mixed):
    text = virtprof("report", "-i", mixed, "--limit", "2").stdout
    host, guest = text.split("web (qemu guest): 50 samples at 99 Hz, 60.0% busy and 40.0% idle")
    assert re.search(r"60\.00% +60\.00% +60 +app +libc\.so\.6 +memcpy", host)
    assert "4 more rows with 10.00%" in host and "vfs_read" not in host
    assert re.search(r"40\.00%.*default_idle +\(idle\)", guest)
    for said in "6.5% of host's samples were lost", "lower the rate", "16.7% of web's busy samples are unnamed", "truncated":
        assert said in text.splitlines()[-1]
    assert "more rows" not in virtprof("report", "-i", mixed, "--limit", "0").stdout


@pytest.mark.parametrize("count, end, warned", [(1, p.COPY_TOO_SHORT, False), (2, p.COPY_TOO_SHORT, True),
                                                (50, p.NOT_RECORDED, False)])
def test_the_warning_starts_above_one_percent(tmp_path, count, end, warned):
    path = Profile().sample(["a"], 100 - count).sample(["b"], count, end=end).save(tmp_path)
    assert ("warning" in virtprof("report", "-i", path).stdout) == warned
    assert any("[truncated]" in frames for frames, _ in folded(path)) == (end != p.NOT_RECORDED)


def test_info(mixed):
    facts = info(mixed)
    assert (facts["format_version"], facts["complete"], facts["samples"], facts["seconds"]) == (1, True, 150, 3.0)
    assert facts["events"][0].items() >= {"name": "cpu-clock", "requested": "cycles", "fallback_reason": "no PMU"}.items()
    assert [(m["name"], m["kind"], m["samples"], m["idle"]) for m in facts["machines"]] == [
        ("host", "host", 100, 0), ("web", "qemu", 50, 20)]
    assert facts["lost"] == {"total": 7, "ring_full": 7}
    assert facts["unnamed"] == {"total": 5, "no_symbol": 5}
    assert facts["stacks"] == {"complete": 145, "no_unwind_info": 5}
    assert facts["overhead"] == {"cpu_seconds": 0.02, "guest_pause_seconds": 0.04, "guest_pauses": 50, "guest_samples_skipped": 0}
    assert [(c["cpu"], c["samples"], c["lost"]["total"]) for c in facts["machines"][0]["by_cpu"]] == [(0, 70, 0), (1, 30, 7)]
    text = virtprof("info", "-i", mixed).stdout
    for said in "7 ring_full", "in place of cycles: no PMU", "800.0 us each", "web: the guest rebooted", "0.020 s of CPU":
        assert said in text


def test_folded_follows_the_contract(tmp_path):
    profile = Profile("a;b")
    profile.sample([Frame("", "", 0x7F0012345678, unnamed=p.NO_MAPPING), Frame("", "/x/l;b.so", 0x10, unnamed=p.NO_SYMBOL),
                    Frame("js;fn", "[jit]", flags=1), kernel("read"), kernel("trap", mode=p.HYPERVISOR)],
                   2, machine=1, thread="t;1", end=p.COPY_TOO_SHORT)
    profile.sample([Frame("f", address=0x10)]).sample([Frame("f", address=0x20)], cpu=1)
    virtprof("export", "-i", profile.save(tmp_path), "--format", "folded", "-o", tmp_path / "out")
    assert (tmp_path / "out").read_text().splitlines() == [
        "[guest a:b];t:1;[truncated];[unknown 0x7f0012345678];[l:b.so+0x10];js:fn_[j];read_[k];trap_[h] 2", "app;f 2"]


def test_script_has_perfs_layout_in_order_of_time(tmp_path):
    path = Profile().sample(["late"], second=2).sample(["main", kernel("read")], cpu=3).save(tmp_path)
    assert virtprof("script", "-i", path).stdout.startswith(
        "app    10 [003]  5000.500000:    1001001 cpu-clock: \n"
        "\tffffffff81000010 read+0x4 ([kernel.kallsyms])\n\t            1000 main+0x4 (/bin/app)\n\napp ")


@pytest.mark.parametrize("mangled, plain", [
    ("_ZN3foo3barIiEEvT_", "foo::bar<int>"), ("_ZN3foo3barEv@plt", "foo::bar@plt"), ("_Z3foov.cold", "foo"),
    ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"), ("_RNvCs1234_7mycrate3foo", "mycrate::foo"),
    ("_Zero", "_Zero"), ("i", "i"),
])
def test_demangling(tmp_path, mangled, plain):
    path = Profile().sample([mangled]).save(tmp_path)
    assert counts(path, "symbol", "--symbol", mangled) == counts(path, "symbol", "--symbol", plain) == {plain: (1, 1)}


def test_a_name_that_demangles_to_terabytes_stays_mangled(tmp_path):
    digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    name = "_Z1fI1aIiiE" + "".join(f"S0_IS{digit}_S{digit}_E" for digit in digits[1:]) + "Evv"
    assert list(counts(Profile().sample([name]).save(tmp_path), "symbol")) == [name]


@pytest.mark.parametrize("view", VIEWS, ids=" ".join)
def test_hostile_names_stay_text(tmp_path, view):
    evil = 'x\x1b[2J\r\n"\\%s\u202e\udcff\x9b\x7f'
    profile = Profile(evil)
    profile.add(p.COUNTER, 0, evil, evil, evil, 1, 0)
    profile.add(p.NOTE, 1, evil, evil)
    unnamed = Frame("", "/" + evil, unnamed=p.NOT_IN_GUEST_MEMORY, build_id=b"1234")
    profile.sample([Frame(evil, evil), unnamed], machine=1, process=evil, cgroup=evil)
    done = virtprof(*view, "-i", profile.save(tmp_path))
    assert "\\x1b[2J\\x0d\\x0a" in done.stdout.replace("\\\\", "\\")
    assert all(c.isprintable() or c in "\n\t" for c in done.stdout + done.stderr)
    if "--json" in view:
        assert json.loads(done.stdout)


def test_an_empty_result_says_why(tmp_path):
    def said(profile, *args):
        done = virtprof("report", "-i", profile.save(tmp_path), "--json", *args)
        assert json.loads(done.stdout)["rows"] == []
        return done.stderr

    lossy, noted = Profile(), Profile()
    lossy.add(p.LOST, 0, 0, 0, 9, 0)
    noted.add(p.NOTE, 0, "the guest was paused", "resume it")
    assert "used no CPU" in said(Profile())
    assert "all 9 were lost" in said(lossy)
    assert "the guest was paused; resume it" in said(noted)
    assert "did you mean 'web'? the profile has: host, web" in said(p.host_and_guest(), "--machine", "wbe")
    assert "150 samples in 3.000 s" in said(p.host_and_guest(), "--time", "2.8,")


@pytest.mark.parametrize("view", VIEWS, ids=" ".join)
@pytest.mark.parametrize("length", [0, 5, 12, 30, -1])
def test_a_cut_file_opens_and_says_so(mixed, view, length):
    mixed.write_bytes(mixed.read_bytes()[:length])
    assert "incomplete" in virtprof(*view, "-i", mixed).stderr


def test_later_additions_to_the_format_are_skipped(tmp_path):
    profile = Profile(growth=b"\x07more\0")
    profile.add(1000, "a record of a later release")
    profile.sample([Frame("", unnamed=200)], end=201).sample(["f"], mode=77).add(p.END, p.START)
    path = tmp_path / "later.data"
    path.write_bytes(p.HEADER + p.chunk(b"new", 9, kind=2, encoding=5) + p.chunk(profile.records))
    facts = info(path)
    assert (facts["complete"], facts["samples"], facts["unnamed"]["other"], facts["stacks"]["other"]) == (True, 2, 1, 1)


@pytest.mark.parametrize("record", [
    (p.SAMPLE, 5, 0, 1, 0, 0, 1, 0, 0, 1), (p.SAMPLE, 0, 0, 1, 0, 0, 1, 0, 0, 99), (p.SAMPLE, 0, 0), (p.FRAME, 99, 0),
    (p.STACKS, 2, 1, 1), (p.STACKS, 0, 2**40), (p.STACKS, 1, 65536, b"\1" * 65536), (p.NOTE, 0, "x" * 40000, ""),
    (p.MACHINE, 2**31, "", "", "", "", 0, 0), (p.IMAGE, 1, 0, "", 200, b"x" * 200), (p.LATE_NAME, 9, 0, 0, ""),
], ids=lambda record: f"tag{record[0]}")
def test_a_malformed_record_ends_its_segment_only(tmp_path, record):
    bad, good = Profile().sample(["before"]), Profile().sample(["next"])
    bad.add(*record)
    path = tmp_path / "damaged.data"
    path.write_bytes(p.HEADER + p.chunk(bad.sample(["after"]).records) + good.save(tmp_path).read_bytes()[12:])
    assert set(counts(path, "symbol")) == {"before", "next"}
    assert "damaged (a malformed record" in virtprof("report", "-i", path).stderr
    assert info(path)["complete"] is False


@pytest.mark.parametrize("content, said", [(b"hello", "not a virtprof profile"), (b"PERFILE2" + bytes(99), "perf.data"),
                                           (b"VIRTPROF\2\0\0\0", "newer virtprof"), (None, "No such file")])
def test_other_files_are_named_for_what_they_are(tmp_path, content, said):
    if content:
        (tmp_path / "virtprof.data").write_bytes(content)
    assert said in virtprof("report", cwd=tmp_path, status=1).stderr


@pytest.mark.parametrize("words, status, said", [
    ("reprot", 2, "'report'"), ("report --jsno", 2, "'--json'"), ("report --sort symbl", 2, "'symbol'"),
    ("report --sort=", 2, "choose from: machine"), ("export --format foldde", 2, "'folded'"), ("export", 2, "--format"),
    ("report --time 3", 2, "START,END"),
    ("report --cpu x", 2, "0-3,8"), ("report --pid app", 2, "--process"), ("report --callers --callees", 2, "exclude"),
    ("info my.data", 2, "-i FILE"), ("report --symbols absent", 1, "--symbols absent"), ("", 2, "Commands:"),
    ("export -i profile.data -f folded -o ./profile.data", 2, "is itself an input"),
    ("export -i profile.data -f folded -o /dev/full", 1, "No space"),
])
def test_mistakes_are_explained(mixed, words, status, said):
    done = virtprof(*words.split(), cwd=mixed.parent, status=status)
    assert said in done.stderr and done.stdout == ""
    assert info(mixed)["complete"]


def test_every_command_has_help_with_examples():
    overview = virtprof("--help").stdout
    commands = re.findall(r"^  (\w+) {2,}", overview, re.MULTILINE)
    assert {"report", "info", "script", "export"} <= set(commands)
    for command in commands:
        assert f"virtprof {command}" in virtprof(command, "--help").stdout.split("Examples:")[1]
    assert re.fullmatch(r"virtprof \d+\.\d+\.\d+\n", virtprof("--version").stdout)


@pytest.mark.parametrize("view", VIEWS, ids=" ".join)
def test_a_failed_write_is_reported(mixed, view):
    with open("/dev/full", "w") as full:
        done = subprocess.run([VIRTPROF, *view, "-i", mixed], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1 and "cannot write to standard output: No space" in done.stderr


@pytest.mark.parametrize("no_color, coloured", [("", True), ("1", False)])
def test_colour_on_a_terminal(mixed, no_color, coloured):
    ours, theirs = pty.openpty()
    subprocess.run([VIRTPROF, "report", "-i", mixed, "-n1"], stdout=theirs, check=True, timeout=60,
                   env={**os.environ, "TERM": "xterm", "NO_COLOR": no_color})
    assert (b"\x1b[" in os.read(ours, 4096)) == coloured
    os.close(ours)
    os.close(theirs)


@pytest.mark.slow
def test_many_segments_add_up_through_a_pipe():
    with subprocess.Popen([BUILD / "tests/tools/big_profile", "600000"], stdout=subprocess.PIPE) as writer:
        rows = json.loads(virtprof("report", "-i", "-", "--json", "--sort", "tid", stdin=writer.stdout).stdout)["rows"]
    assert [row["self"] for row in rows] == [75000] * 8


@pytest.mark.parametrize("view", VIEWS, ids=" ".join)
@pytest.mark.slow
def test_the_32_bit_build_prints_the_same(mixed, view):
    narrow = next((path for path in (BUILD / "i386/virtprof", BUILD.parent / "i386/virtprof") if path.exists()), None)
    if not narrow:
        pytest.skip("no 32-bit build beside this one: run make build32")
    assert narrow.read_bytes()[4] == 1, "not a 32-bit ELF file"
    for path in mixed, SAMPLE:
        assert run(narrow, *view, "-i", path).stdout == virtprof(*view, "-i", path).stdout


def test_a_profile_of_the_first_release_opens_whole():
    facts = info(SAMPLE)
    assert (facts["format_version"], facts["complete"], facts["samples"], facts["lost"]["total"]) == (1, True, 150, 7)
    assert virtprof("export", "-i", SAMPLE, "--format", "folded").stdout == SAMPLE.with_suffix(".folded").read_text()
