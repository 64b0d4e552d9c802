"""Ruby's methods: each way to call one, YJIT, forked workers, and a real program."""

import collections
import json
import re
import signal
import subprocess

import pytest

from guests import await_samples, stopping
from runtimes import SCRIPTS, measure_split, program, record_running, running, versions
from script_stacks import assert_agreement, assert_between, assert_callers, assert_same_calls, hottest_line, marked_line, script_stacks
from support import conda_program, folded, info, need_copier, run, share, start_recording, virtprof

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def copier(tmp_path):
    need_copier(tmp_path)


def ruby_command(version, yjit):
    ruby = program("ruby", version)
    flags = ["--yjit", "--yjit-exec-mem-size=16"] if yjit else []
    if yjit and "+YJIT" not in run(ruby, *flags, "-v").stdout:
        pytest.skip("this build has no YJIT")
    return [ruby, *flags]


with_and_without_yjit = pytest.mark.parametrize("yjit", [False, True], ids=["interpreted", "yjit"])


def assert_native_frames_in_place(profile):
    assert_between(profile, "StringIO#each_line", lambda name: name.startswith(("strio_", "[stringio.so")), "block in Shop::Till#lines")
    assert_between(profile, "Array#sort", lambda name: "qsort" in name, "block in Shop::Till.sorted")


def assert_shapes(profile, yjit):
    script = SCRIPTS / "shapes.rb"
    callers = [("Shop::Till.sorted", "Array#sort", "block in Shop::Till.sorted"), ("Shop::Mixed#mixed",),
               ("Shop::Till#lines", "StringIO#each_line", "block in Shop::Till#lines"), ("Shop::Till#matched",),
               ("block in Shop::Till#escaped",), ("Shop::Till#nested",) * 101, ("nameless",)]
    apart = [("block in <main>", "Shop::Till#in_fiber"), ("block in <main>", "Shop::Till#in_thread")]
    assert_callers(profile, "Shop.burn", [("<main>", *names) for names in callers] + apart)
    assert ("<main>", "Shop::Till#counted", "String#count") in script_stacks(profile)
    assert_native_frames_in_place(profile)
    if yjit:
        assert share(folded(profile, "--symbol", "Shop.burn"), lambda frames: "Shop.burn_[j]" in frames) > 80
    else:
        assert hottest_line(profile, "Shop.burn") == f"shapes.rb:{marked_line(script, '# hot')}"


@versions("ruby")
@with_and_without_yjit
def test_each_way_to_call(tmp_path, runtime, version, yjit):
    profile, script = tmp_path / "profile", SCRIPTS / "shapes.rb"
    record_running(profile, [*ruby_command(version, yjit), script, 600], samples=1500)
    assert_shapes(profile, yjit)


@pytest.mark.parametrize("size", [512, 1024])
def test_methods_stay_outside_the_native_frames_of_a_truncated_stack(tmp_path, size):
    profile = tmp_path / "profile"
    record_running(profile, [program("ruby"), SCRIPTS / "shapes.rb", 600], "--stack-size", size, samples=1000)
    assert share(folded(profile, "--symbol", "Array#sort"), lambda frames: "[truncated]" in frames) > 90
    assert_native_frames_in_place(profile)


@pytest.mark.long
@versions("ruby")
def test_shares_in_compiled_code(tmp_path, runtime, version):
    profile = tmp_path / "profile"
    facts = record_running(profile, [*ruby_command(version, True), SCRIPTS / "split.rb", 600], samples=6500)
    error, whole = measure_split(profile)
    print(f"off by {error:.1f} points, {whole:.1f}% whole", facts["stacks"], facts["unnamed"])
    assert error <= 3 and whole >= 98


def test_a_worker_that_a_thread_forked(tmp_path):
    code = "def work = (nil while Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID) < 1); Thread.new { Process.wait(fork { work }) }.join"
    virtprof("record", "-o", tmp_path / "profile", "--", program("ruby"), "--disable-gems", "-e", code)
    assert share(folded(tmp_path / "profile"), lambda frames: "Object#work_[s]" in frames and "[truncated]" not in frames) > 50


@versions("ruby")
def test_ractors(tmp_path, runtime, version):
    code = "def left = (nil while true); def right = (nil while true); Ractor.new { left }; Ractor.new { right }; puts 'ready'; $stdout.flush; sleep"
    record_running(tmp_path / "profile", [program("ruby", version), "-W0", "-e", code], samples=500)
    stacks = script_stacks(tmp_path / "profile")
    assert {names for names in stacks if len(names) > 1 and names[0] != "<main>"} == {("block in <main>", f"Object#{name}") for name in ("left", "right")}


@versions("ruby")
def test_no_method_gets_the_name_of_an_earlier_one_at_its_address(tmp_path, runtime, version):
    record_running(tmp_path / "profile", [program("ruby", version), "--disable-gems", SCRIPTS / "churn.rb", 600], samples=2000)
    numbers = re.findall(r"(?:inner|outer)_(\d+)\+", virtprof("script", "-i", tmp_path / "profile").stdout)
    assert len(set(numbers)) > 20 and sum(later < earlier for earlier, later in zip(numbers, numbers[1:])) == 0


def test_a_deep_stack_keeps_its_innermost_frames(tmp_path):
    code = "def burn = (puts 'ready'; $stdout.flush; nil while true); def a(n) = n > 0 ? a(n - 1) : burn; a(2000)"
    facts = record_running(tmp_path / "profile", [program("ruby"), "-e", code], samples=200)
    assert facts["stacks"]["too_deep"] > 100
    assert share(folded(tmp_path / "profile"), lambda frames: "Object#a_[s];" * 400 + "Object#burn_[s]" in ";".join(frames)) > 50


RDOC = """require "rdoc/rdoc"
puts "ready"
$stdout.flush
loop { RDoc::RDoc.new.document(["-q", "--dry-run", "--ri", "-o", ARGV[0], *Dir[RbConfig::CONFIG["rubylibdir"] + "/{optparse.rb,net/*.rb}"]]) }
"""
# For each file, the label and the lines of all its code, as Ruby's compiler gives them.
PLACES = """require "json"
def places(code) = [[code.label, *code.to_a[4][:code_location].values_at(0, 2)], *code.to_enum(:each_child).flat_map { places(_1) }]
puts JSON.generate($stdin.readlines(chomp: true).to_h { [_1, places(RubyVM::InstructionSequence.compile_file(_1))] })
"""


def label(name):
    """Without the class."""
    return re.sub(r"(?<![^ ])[A-Z][\w:]*[#.]", "", name)


@pytest.mark.long
@versions("ruby")
@with_and_without_yjit
def test_rdoc_against_rbspy(tmp_path, runtime, version, yjit):
    profile, command = tmp_path / "profile", ruby_command(version, yjit)
    with running([*command, "-e", RDOC, tmp_path / "out"], stderr=subprocess.DEVNULL) as ruby:
        rbspy = subprocess.Popen([conda_program("rbspy"), "record", "--silent", "--on-cpu", "--rate", "250", "--pid", str(ruby.pid), "--format", "collapsed",
                                  "--file", tmp_path / "peer", "--raw-file", tmp_path / "raw"], stderr=subprocess.DEVNULL)
        try:
            with stopping(start_recording(profile, "-p", ruby.pid)):
                await_samples(profile, 6000)
        finally:
            rbspy.send_signal(signal.SIGINT)
            rbspy.wait()
    facts = info(profile)
    print(facts["stacks"], facts["unnamed"])
    assert facts["stacks"]["complete"] >= 0.98 * sum(facts["stacks"].values())

    # Each frame's label and line are among those of its file.
    frames = set(re.findall(r"^\t +\w+ (.*)\+0x0 \((/.*\.rb|\[ruby\])(?::(\d+))?\)$", virtprof("script", "-i", profile).stdout, re.MULTILINE))
    places = json.loads(run(command[0], "-e", PLACES, input="\n".join({file for _, file, _ in frames} - {"[ruby]"})).stdout)
    strays = [(name, file, line) for name, file, line in frames if file in places and not any(
        own == label(name).replace("<top (required)>", "<main>") and (not line or first <= int(line) <= last) for own, first, last in places[file])]
    print(len(frames), "places", strays)
    assert len(frames) > 100 and not strays

    # From 3.3 rbspy leaves out some callers of C functions, and it cannot read 4.0.
    if version not in (None, "3.1", "3.2"):
        return

    # rbspy cannot name the C functions of a stripped Ruby.
    in_c = {name for name, file, _ in frames if file == "[ruby]"}
    ours, theirs = collections.Counter(), collections.Counter()
    for line in (tmp_path / "peer").read_text().splitlines():
        stack, samples = line.rsplit(" ", 1)
        theirs[tuple(label(frame.split(" - ")[0]) for frame in stack.split(";") if "[c function]" not in frame)] += int(samples)
    for names, samples in script_stacks(profile).items():
        ours[tuple(label(name) for name in names if name not in in_c)] += samples
    assert_agreement(ours, theirs, lambda names: names[-1:], 5)
    assert_same_calls(ours, theirs)
