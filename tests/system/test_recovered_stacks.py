"""Stacks through code that has no unwind tables: they reach the root, and never have a caller that is not true."""

import itertools
import re
import subprocess
from pathlib import Path

import pytest
from guests import WorkingGuest, busy_stacks, only, recording
from support import (ARM64_GCC, BUILD, PROGRAMS, assert_whole_split, build_program, count, each_abi, eventually, folded, info,
                     need, run, share, virtprof, x86_only)

SCENES = {"nested": ["nested", "nested_middle", "nested_inner"], "aligned": ["aligned"], "variable": ["variable"],
          "threaded": ["threaded"], "popped": ["popped", "popped_helper"], "hopeless": ["hopeless"], "growing": ["growing"],
          "pushing": ["pushing", "spinner"], "popping": ["popping", "spinner"], "calling": ["calling", "idler"],
          "uneven": ["uneven"], "optional": ["optional"]}
WAYS = ["named", "copied"]
# Only a count of rounds would tell the size of their frames.
UNCOUNTED = ["hopeless", "growing", "pushing", "popping", "calling", "uneven", "optional"]
# Without names, threaded code does not show where its function starts.
WITHOUT_ANSWER = {("threaded", "copied"), *itertools.product(UNCOUNTED, WAYS)}
PLAYS = list(itertools.product(SCENES, WAYS))
APPLETS = """seq 1 60000 >/tmp/numbers.$$
awk '{ sum[$1 % 99] += sin($1) }' /tmp/numbers.$$
sort -r /tmp/numbers.$$ | gzip -9 | gunzip | sed 's/1\\(.\\)/\\1x/g' | grep -c 'x.*2'
bzip2 -c /tmp/numbers.$$ | bunzip2 | sha256sum
od /tmp/numbers.$$ | tr 0-9 a-j | cut -c3- | uniq | md5sum
add() { sum=$((sum + $1)); }; i=0; while [ $i -lt 20000 ]; do add $i; i=$((i + 1)); done
rm /tmp/numbers.$$
"""


def record(folder, *command):
    virtprof("record", "-e", "cpu-clock", "-o", folder / "profile", "--", *command)
    return folder / "profile"


def arguments(scene, way):
    return [scene, "0.6", *[way] * (way != "named")]


def judge(stacks, scene, way):
    names = SCENES[scene] if way == "named" else ["0x"] * len(SCENES[scene])

    def in_user_code(frames):
        return [re.sub(r"\[unknown 0x\w+]", "0x", frame) for frame in frames[1:] if not frame.endswith("_[k]")]

    played = only([(in_user_code(frames), samples) for frames, samples in stacks], lambda frames: frames and frames[-1] in names)
    assert count(played) > 20
    for frames, _ in played:
        own = frames[frames.index("main"):] if "main" in frames else frames[1:]
        truths = [["main", "play", *names[:depth + 1]] for depth in range(len(names))]
        assert any(own == (truth[-len(own):] if frames[0] == "[truncated]" else truth) for truth in truths), frames
    assert (scene, way) in WITHOUT_ANSWER or share(played, lambda frames: frames[0] == "_start") > 90


@x86_only
@pytest.mark.slow
@pytest.mark.parametrize("frame_pointers", [[], ["-fno-omit-frame-pointer"]], ids=["plain", "callers with frame pointers"])
@pytest.mark.parametrize("scene, way", PLAYS)
def test_stale_return_addresses_give_no_wrong_caller(scene, way, frame_pointers, tmp_path):
    program = build_program("no_tables.c", tmp_path, *frame_pointers)
    judge(folded(record(tmp_path, program, *arguments(scene, way))), scene, way)


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    tree = tmp_path_factory.mktemp("tree")
    (tree / "applets").write_text(APPLETS)
    with WorkingGuest(files=[build_program("no_tables.c", tmp_path_factory.mktemp("program"), "-static")], tree=tree) as booted:
        yield booted


@x86_only
@pytest.mark.lab
@pytest.mark.parametrize("scene, way", PLAYS)
def test_nor_do_they_from_outside_a_guest(scene, way, guest, tmp_path):
    stacks = []

    def add_a_run():
        with recording(guest, tmp_path / "profile"):
            guest.shell(f"no_tables {' '.join(arguments(scene, way))}")
        stacks.extend(busy_stacks(tmp_path / "profile"))
        judge(stacks, scene, way)

    eventually(add_a_run, seconds=30)


def assert_busybox_is_whole(stacks):
    own = only(stacks, lambda frames: any(frame.startswith("[busybox") for frame in frames))
    assert count(own) > 200 and share(own, lambda frames: "[truncated]" not in frames) >= 95


@pytest.mark.slow
def test_busybox_has_whole_stacks_which_the_ledger_counts_apart(tmp_path):
    need("busybox")
    (tmp_path / "bin").mkdir()
    run("busybox", "--install", "-s", tmp_path / "bin")
    profile = record(tmp_path, "env", f"PATH={tmp_path}/bin", "sh", "-c", APPLETS * 3)
    assert_busybox_is_whole(folded(profile))
    facts = info(profile)
    assert 0.8 * facts["samples"] < facts["recovered_stacks"] <= facts["stacks"]["complete"]
    assert f"recovered: {facts['recovered_stacks']} of the whole stacks" in virtprof("info", "-i", profile).stdout


@x86_only
@pytest.mark.lab
def test_so_has_a_guests_busybox(guest, tmp_path):
    with recording(guest, tmp_path / "profile"):
        guest.shell("sh /applets")
    assert_busybox_is_whole(busy_stacks(tmp_path / "profile"))


@each_abi
def test_a_program_built_without_tables_has_whole_stacks(abi, tmp_path):
    profile = record(tmp_path, build_program("split.c", tmp_path, abi, "-fno-asynchronous-unwind-tables", "-fno-unwind-tables"), 0.2)
    assert_whole_split(folded(profile))
    assert info(profile)["recovered_stacks"] > 0.8 * info(profile)["samples"]


def test_stacks_by_tables_do_not_count_as_recovered(tmp_path):
    facts = info(record(tmp_path, build_program("split.c", tmp_path), 0.2))
    assert facts["recovered_stacks"] < 0.05 * facts["samples"]


REAL_PROGRAMS = {
    "python": ["/usr/bin/python3", PROGRAMS / "busy.py", 600],
    "perl": ["perl", "-e", r'while (1) { my %h = map { sprintf("%x", $_), 1 } 1..9999; join(" ", sort keys %h) =~ s/(\d+)a/$1b/gr }'],
    "bash": ["bash", "-c", "f() { local a=($*); [[ $1 =~ 1+ ]]; echo ${a[@]//1/2} >/dev/null; }; while :; do f $((i++)) b c; done"],
    "php": ["php", PROGRAMS / "busy.php", 600],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", REAL_PROGRAMS)
def test_no_wrong_caller_in_100000_stacks_of_programs_whose_tables_are_hidden(name):
    need(REAL_PROGRAMS[name][0])
    done = run(BUILD / "tests/tools/recovered_stacks", 28000, *REAL_PROGRAMS[name], stdin=subprocess.DEVNULL)
    stacks, whole, wrong = map(int, done.stdout.split()[-3:])
    assert wrong == 0, done.stderr
    assert stacks == 28000 and whole >= 100000 / len(REAL_PROGRAMS)


@pytest.mark.slow
@pytest.mark.parametrize("starts", [[], ["named"]], ids=["stripped", "named"])
@pytest.mark.parametrize("compiler, library", [(ARM64_GCC, "libm.so.6"), ("g++", "libstdc++.so.6")], ids=["arm64", "native"])
def test_rules_from_the_code_are_those_of_the_compiler(compiler, library, starts):
    """A call that never returns may not be known as one. The stack has to refute the rule that then comes of it."""
    need(compiler)
    done = run(BUILD / "tests/tools/derived_rules", run(compiler, f"-print-file-name={library}").stdout.strip(),
               1 if compiler == ARM64_GCC else 11, *starts)
    places, derived, different, certain_yet_different = map(int, done.stdout.split())
    assert certain_yet_different == 0 and different <= (0 if compiler == ARM64_GCC else derived / 2000), done.stderr
    assert derived > 0.88 * places > 20000


@x86_only
@pytest.mark.slow
@pytest.mark.parametrize("library, flags", [("libm.so.6", []), ("libc.so.6", []), ("libc.so.6", ["-m32"])], ids=["vectors", "64", "32"])
def test_instructions_end_where_objdump_says(library, flags):
    path = Path(run("gcc", *flags, f"-print-file-name={library}").stdout.strip())
    listing = re.findall(r"^ +(\w+):\t(?!00 00 )((?:\w\w )+) *\t(?!.*\(bad\))(?!fwait|fst[cse]|fclex|finit|fsave)", run("objdump", "-dw", "-j.text", path).stdout, re.MULTILINE)
    ours = run(BUILD / "tests/tools/instruction_lengths", path, input="\n".join(address for address, _ in listing)).stdout.split()
    assert len(listing) > 100000 and len(ours) == len(listing)
    assert [line for line, length in zip(listing, ours) if int(length) != len(line[1].split())] == []
