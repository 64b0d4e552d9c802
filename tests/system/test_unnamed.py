"""Code that has no name: how it is grouped, counted and explained."""

import gzip
import json
import re
import shutil

import pytest

import profiles as p
from support import build_program, folded, info, need, report, run, virtprof

HAS_START, STEAL, ANONYMOUS_CODE = 4, 5, 4
WORKERS = ["sixty", "thirty", "ten"]


@pytest.fixture(scope="module")
def stripped(tmp_path_factory):
    """The program, a folder with its symbols, and the file offsets of its functions by binutils."""
    need("objdump", "strip")
    symbols = tmp_path_factory.mktemp("symbols")
    whole = build_program("split.c", symbols, "-Wl,--build-id")
    program = shutil.copy(whole, tmp_path_factory.mktemp("stripped"))
    run("strip", program)
    starts = dict(re.findall(r"<(\w+)> \(File Offset: (0x\w+)\):", run("objdump", "-dF", whole).stdout))
    return program, symbols, starts


def own_rows(profile, key, *args):
    rows = report(profile, "--sort", f"image,{key}", *args)["rows"]
    return {row[key]: row["self"] for row in rows if row["image"] == "split" and row["self"]}


@pytest.mark.parametrize("options", [[], ["--no-stacks"]], ids=["stacks", "no stacks"])
def test_a_stripped_function_is_one_row_with_the_samples_that_its_name_would_have(stripped, tmp_path, options):
    program, symbols, starts = stripped
    profile, moved = tmp_path / "profile", shutil.copy(program, tmp_path / "split")
    virtprof("record", "-o", profile, "-e", "cpu-clock", *options, "--", moved, 0.5)
    (tmp_path / "split").unlink()  # so the starts can only be the recorder's
    named = own_rows(profile, "symbol", "--symbols", symbols)
    rows = own_rows(profile, "symbol")
    stacks = folded(profile)
    for name in WORKERS:
        assert rows[f"[unnamed in split+{starts[name]}]"] == named[name] > 0
        lines = [frames for frames, _ in stacks if frames[-1] == f"[split+{starts[name]}]"]
        assert lines and (options or any(frames[-2] == f"[split+{starts['call_' + name]}]" for frames in lines))
    assert info(profile)["unnamed"]["no_symbol"] >= sum(named[name] for name in WORKERS)
    addresses = own_rows(profile, "address")
    assert addresses == own_rows(profile, "address", "--symbols", symbols)
    assert set(addresses) - {f"split+{start}" for start in starts.values()}
    assert f" {max(addresses, key=addresses.get).split('+0x')[1]} [unknown] (" in virtprof("script", "-i", profile).stdout

    shutil.copy(program, moved)
    label = f"[unnamed in split+{starts['sixty']}]"
    listings = [json.loads(virtprof("annotate", "-i", profile, "--json", *words).stdout)["functions"][0]
                for words in ([label], ["sixty", "--symbols", symbols])]
    assert listings[0]["self"] == named["sixty"]
    assert [(each["offset"], each["self"]) for each in listings[0]["instructions"]] == \
           [(each["offset"], each["self"]) for each in listings[1]["instructions"]]


def test_a_file_found_later_groups_frames_that_were_stored_without_a_start(stripped, tmp_path):
    program, _, starts = stripped
    build_id = bytes.fromhex(re.search(r"Build ID: (\w+)", run("readelf", "-n", program).stdout)[1])
    profile = p.Profile("web")
    for into in 0, 5, 9:
        frame = p.Frame("", str(program), int(starts["ten"], 16) + into, unnamed=p.NOT_IN_GUEST_MEMORY, build_id=build_id)
        profile.sample([frame], 2, machine=1)
    path = profile.save(tmp_path)
    assert folded(path) == [(["[guest web]", "app", f"[split+{starts['ten']}]"], 6)]
    assert info(path)["unnamed"] == {"total": 6, "no_symbol": 6}


def two_functions(folder, build_id=b"one"):
    folder.mkdir()
    profile = p.Profile()
    for start, offset, count in (0x100, 1, 10), (0x100, 7, 20), (0x200, 3, 5):
        frame = p.Frame("", "/gone/app", start + offset, flags=HAS_START, unnamed=p.NO_SYMBOL, build_id=build_id, offset=offset)
        profile.sample(["main", frame], count)
    return profile.save(folder)


def test_every_view_has_a_row_for_each_function(tmp_path):
    profile = two_functions(tmp_path / "a")
    expected = {"[unnamed in app+0x100]": 30, "[unnamed in app+0x200]": 5}
    virtprof("merge", profile, "-o", tmp_path / "merged")
    for path in profile, tmp_path / "merged":
        assert {row["symbol"]: row["self"] for row in report(path)["rows"] if row["self"]} == expected
        assert {row["address"] for row in report(path, "--sort", "address")["rows"] if row["self"]} == \
               {"app+0x101", "app+0x107", "app+0x203"}
    assert folded(profile) == [(["app", "main", "[app+0x100]"], 30), (["app", "main", "[app+0x200]"], 5)]
    assert {row["symbol"]: row["samples"] for row in report(profile, "--callees")["rows"][0]["callees"]} == expected
    for form in "pprof", "speedscope", "firefox":
        virtprof("export", "-i", profile, "--format", form, "-o", tmp_path / form)
        content = (tmp_path / form).read_bytes()
        content = gzip.decompress(content) if form == "pprof" else content
        assert sorted(re.findall(rb"\[unnamed in [^\]]*\]", content)) == [name.encode() for name in expected]
    assert info(tmp_path / "pprof")["unnamed"]["total"] == 35


@pytest.mark.parametrize("old, new, rows", [
    (b"one", b"one", {"[unnamed in app+0x100]": 30, "[unnamed in app+0x200]": 5}),
    (b"one", b"two", {"[unnamed in app]": 35}), (b"", b"", {"[unnamed in app]": 35})])
def test_diff_pairs_offsets_only_within_one_build(tmp_path, old, new, rows):
    result = json.loads(virtprof("diff", two_functions(tmp_path / "a", old), two_functions(tmp_path / "b", new), "--json").stdout)
    assert {row["symbol"]: (row["self"]["old"], row["self"]["new"]) for row in result["rows"] if row["symbol"] != "main"} == \
           {name: (count, count) for name, count in rows.items()}


def test_a_start_in_no_file_is_ignored(tmp_path):
    profile = p.Profile()
    for path in "", "[jit]":
        profile.sample([p.Frame("", path, 0x107, flags=HAS_START, unnamed=p.NO_MAPPING)])
    path = profile.save(tmp_path)
    assert folded(path) == [(["app", "[unknown 0x107]"], 2)]
    assert "[unknown]" in virtprof("diff", path, path, "--json").stdout


@pytest.mark.parametrize("rest", [p.IDLE, STEAL])
@pytest.mark.parametrize("rest_is_unnamed", [False, True])
@pytest.mark.parametrize("named, percent", [(0, "100.0"), (15, "25.0")])
def test_percentages_are_of_the_busy_samples(tmp_path, rest, rest_is_unnamed, named, percent):
    profile = p.Profile("web")
    resting = p.kernel("", unnamed=p.NO_MAPPING) if rest_is_unnamed else p.kernel("default_idle")
    profile.sample([resting], 995, machine=1, mode=rest, end=p.COPY_TOO_SHORT if rest_is_unnamed else p.COMPLETE)
    profile.sample([p.Frame("", unnamed=p.NO_SYMBOL, build_id=b"id")], 5, machine=1, end=p.NO_UNWIND_INFO)
    path = profile.sample(["main"], named, machine=1).save(tmp_path)
    text = virtprof("report", "-i", path).stdout
    assert f"{percent}% of web's busy samples are unnamed (no symbol covers" in text
    assert f"{percent}% of web's busy stacks are truncated (a function has no unwind table" in text
    assert "wanted: /bin/app" in text
    assert virtprof("info", "-i", path).stdout.count(f"({percent}0% of the busy samples)") == 2
    assert info(path)["unnamed"]["total"] == 5 + 995 * rest_is_unnamed


@pytest.mark.parametrize("machine, cause, words", [
    (0, p.NO_SYMBOL, ["debug package", "--symbols DIR", "DEBUGINFOD_URLS"]),
    (1, p.NO_SYMBOL, ["debug package in the guest", "--symbols DIR", "DEBUGINFOD_URLS"]),
    (1, ANONYMOUS_CODE, ["perf map", "jitdump"])])
def test_the_remedy_fits_the_cause_and_the_machine(tmp_path, machine, cause, words):
    frame = p.Frame("", "/gone/app" if cause == p.NO_SYMBOL else "[jit]", unnamed=cause, build_id=b"id")
    text = virtprof("report", "-i", p.Profile("web").sample([frame], 9, machine=machine).save(tmp_path)).stdout
    assert all(word in text for word in words) and "root=" not in text
    assert ("in the guest" in text) == (machine == 1 and cause == p.NO_SYMBOL)


def test_a_vmms_file_is_the_hosts_in_a_guests_sample_too(tmp_path):
    own, vmm = (p.Frame("", f"/gone/{name}", unnamed=p.NO_SYMBOL, build_id=name.encode()) for name in ("app", "qemu"))
    profile = p.Profile("web").sample([own], 9, machine=1).sample([own, p.Frame("[exit io]", "[kvm]", mode=p.HOST), vmm], 9, machine=1, mode=p.HOST)
    wanted = [line for line in virtprof("report", "-i", profile.save(tmp_path)).stdout.splitlines() if line.startswith("wanted")]
    assert {"qemu" in line: "in the guest" in line for line in wanted} == {False: True, True: False}
