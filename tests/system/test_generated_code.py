"""Code that belongs to no file: perf maps, jitdump, libopagent, real runtimes, and ranges that the user names."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from guests import in_order, only, stopping
from runtimes import altered_jdk, unrecognised_node
from support import BUILD, PROGRAMS, ROOT, SANITIZED, build_program, count, folded, info, need, report, run, share, start_recording, virtprof, wait_until


@pytest.fixture(scope="module")
def jit(tmp_path_factory):
    opagent = ["-DOPAGENT", f"-I{ROOT}/src/compat/opagent", f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lopagent"]
    return build_program("jit.c", tmp_path_factory.mktemp("jit"), *opagent)


@pytest.fixture
def profile(tmp_path):
    return tmp_path / "profile"


@pytest.fixture
def play(jit, profile):
    """Records a script of tests/programs/jit.c, and gives the percentage of the generated code by its name."""

    def record(*steps, options=()):
        record.said = virtprof("record", "-o", profile, *options, "--", jit, *steps, "remove", cwd=profile.parent).stderr
        return generated(profile)

    return record


def generated(profile, *options):
    rows = [row for row in report(profile, "--sort", "image,symbol", *options)["rows"] if row["image"] in ("[jit]", "[anon]", "[mappings]") and row["self"]]
    shares = {}
    for row in rows:
        name = "?" if row["symbol"].startswith("[unnamed") else row["symbol"]
        shares[name] = shares.get(name, 0) + 100 * row["self"] / sum(row["self"] for row in rows)
    return {name: percent for name, percent in shares.items() if percent > 5}


def near(**shares):
    return pytest.approx({name.replace("unnamed", "?"): percent for name, percent in shares.items()}, abs=8)


@pytest.mark.parametrize(
    "line, name",
    [("@0 b plain\n", "plain"), ("0x@0 0xb prefixed\n", "prefixed"), ("0X^0 B upper\n", "upper"), ("@0 b crlf\r\n", "crlf"), ("@0 b cr\r@1 b next\r", "cr"),
     ("\n\r\nnonsense\n12 \n@0 b after noise\n\n", "after noise"), ("@0\tb\tvoid a::b(int, char) \n", "void a::b(int, char)"),
     ("@0 b no newline", "no newline"), ("@0 b whole\n@0 b hal", "whole"), ("@0 4 too short\n", "?"),
     ("@0 b old\n@0 b new\n", "new"), ("@0 b \x1b[2J\n", "\\x1b[2J")],
)
def test_lines_of_a_perf_map(play, line, name):
    assert play(f"map={line}", "run=0,100") == pytest.approx({name: 100}, abs=5)


def test_a_line_that_is_written_in_two_parts(play):
    assert play("map=@0 b first h", "run=0,300", "map=alf\n", "run=0,50") == {"first half": 100}


def test_a_later_line_replaces_an_earlier_from_its_time_on(play):
    steps = "map=@0 b first\n", "run=0,100", "map=@0 b second\n", "run=0,300", "map=@0 b third\n", "run=0,100"
    assert play("map=\n", "sleep=100", *steps) == near(first=20, second=60, third=20)


def test_a_map_that_is_written_at_the_end_names_what_it_can_be_sure_of(play, profile):
    assert play("run=0,300", "run=1,300", "map=@0 b sure\n@1 b either\n@1 b or\n", "sleep=500") == near(sure=50, unnamed=50)
    assert share(folded(profile), lambda frames: frames[-1] == "sure_[j]") > 40


def test_a_map_that_comes_and_goes_long_after_the_last_sample(play):
    assert play("run=0,100", "sleep=1300", "map=@0 b late\n", "sleep=1000") == near(late=100)


@pytest.mark.parametrize("anew", ["truncate", "remove"])
def test_a_map_that_is_started_anew(play, anew):
    assert play("map=@0 b first\n", "run=0,300", anew, "map=@1 b second\n", "run=1,600") == near(first=33, second=67)


def test_a_forked_child_has_its_parents_names_and_its_own(play):
    assert play("map=@0 b inherited\n", "sleep=100", "fork", "run=0,200", "map=@1 b own\n", "run=1,200") == near(inherited=50, own=50)


def test_the_map_of_an_earlier_process_is_ignored(jit, profile):
    steps = "map=@0 b stale\n", "sh=touch -d 2001-01-01 /tmp/perf-$PPID.map", "print=", "wait", "run=0,200", "remove"
    with subprocess.Popen([jit, *steps], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        recorder = start_recording(profile, "-p", process.pid)
        process.communicate(b"\n")
    assert recorder.wait(120) == 0 and generated(profile) == {"?": 100}


@pytest.mark.parametrize("make", ["ln -s $PWD/real", "mkfifo", "chown 12345 real; mv real"], ids=["symlink", "fifo", "another's"])
def test_a_map_that_is_no_file_of_its_own_is_not_read(play, make):
    if make.startswith("chown") and os.geteuid() != 0:
        pytest.skip("only root can give a file away")
    assert play(f"sh=echo @0 b secret >real; {make} /tmp/perf-$PPID.map", "run=0,200") == {"?": 100}
    assert "is not read" in play.said


@pytest.mark.parametrize("kind, leaf", [("run", "made_[j]"), ("bare", "made_[j]"), ("native", "native_work")])
def test_stacks_run_through_generated_code(play, profile, kind, leaf):
    play("map=@0 14 made\n", f"{kind}=0,200")
    in_user_space = [([frame for frame in frames if not frame.endswith("_[k]")], count) for frames, count in folded(profile)]  # interrupts come on top
    assert share(in_user_space, lambda f: in_order("_start", "main", "enter", "made_[j]")(f) and f[-1] == leaf) > 90


@pytest.mark.parametrize("start", ["dump=monotonic", "dump=realtime", "dump=cycles"])
def test_jitdump_with_reuse_and_a_move(play, start):
    steps = "load=0,first", "run=0,100", "load=0,second", "run=0,100", "move=0,1", "run=1,200", "run=0,100"
    assert play(start, *steps) == near(first=20, second=60, unnamed=20)


def test_a_jitdump_that_is_flushed_at_exit_gives_no_wrong_name(play, profile):
    shares = play("buffered=monotonic", "load=0,first", "run=0,1000", "load=0,second", "run=0,1000")
    assert 25 < shares["first"] < 52 and 25 < shares["second"] < 52


@pytest.mark.parametrize("steps", [("dump=monotonic", "lines=0,a.js", "load=0,f", "move=0,1", "run=1,100"),
                                   ("buffered=monotonic", "lines=0,a.js", "load=0,f", "run=0,100"),
                                   ("op=0,f", "oplines=0,a.js", "run=0,100")], ids=["moved", "late", "libopagent"])
def test_source_lines_of_generated_code(play, profile, steps):
    play(*steps)
    assert report(profile, "--sort", "line")["rows"][0]["line"] == "a.js:12"


def test_libopagent_with_lifetimes(play):
    steps = "op=0,first", "run=0,100", "unload=0", "run=0,100", "op=0,second", "run=0,200"
    assert play(*steps, "sh=rm /tmp/.oprofile/jitdump/$PPID.dump") == near(first=25, second=50, unnamed=25)


def test_libopagent_has_oprofiles_interface():
    need("objdump")
    listing = run("objdump", "-pT", BUILD / "libopagent.so.1").stdout
    assert re.search(r"SONAME +libopagent\.so\.1\n", listing)
    assert set(re.findall(r"\.text.* OPAGENT_1\.0 +(\w+)", listing)) == {
        "op_open_agent", "op_close_agent", "op_write_native_code", "op_write_debug_line_info", "op_unload_native_code",
        "op_major_version", "op_minor_version"}


@pytest.fixture
def waiting(jit):
    """A process that is about to run places 0 and 1, with their addresses."""
    with subprocess.Popen([jit, "print=@0 @1 @2", "wait", "run=0,200", "run=1,200"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process, *process.stdout.readline().split()


def record_waiting(process, profile, *options):
    recorder = start_recording(profile, "-p", process.pid, *options, stderr=subprocess.PIPE, text=True)
    process.communicate("\n")
    return recorder.communicate()[1]


@pytest.mark.parametrize("form", ["a:0x{0}:0x{1},b:0x{1}:0x{2}", "a:0x{0},0x{1},b:{1},{2}", " a:{0}-{1}, b:{1}:{2},"])
def test_add_mapping(waiting, profile, form):
    record_waiting(waiting[0], profile, "--add-mapping", form.format(*waiting[1:]))
    assert generated(profile) == near(a=50, b=50)
    assert "wanted" not in virtprof("report", "-i", profile).stdout


def test_a_mappings_file_with_a_bad_line(waiting, profile, tmp_path):
    (tmp_path / "mappings").write_text("# comment\r\nadd_mapping ns::a 0x{0} 0x{1}\r\n\r\nbad line\nb c {1} {2}".format(*waiting[1:]))
    assert "line 4 is skipped" in record_waiting(waiting[0], profile, "--mappings", tmp_path / "mappings")
    assert generated(profile) == pytest.approx({"ns::a": 50, "b c": 50}, abs=8)


def test_addresses_are_kept_and_named_afterwards(waiting, profile):
    process, first, second, _ = waiting
    record_waiting(process, profile)
    assert 0 < int(report(profile, "--sort", "address")["rows"][0]["address"], 16) - int(first, 16) < 512
    assert generated(profile, "--add-mapping", f"later:{first}:{second}") == near(later=50, unnamed=50)


@pytest.mark.parametrize("text, words", [("a:1", "not a mapping"), ("a:0x20:0x10", "does not end after"), (":1:2", "name is missing"),
                                         ("a:0x1,b:0x2:0x3", "not a mapping"), ("a:1:10000000000000000", "not a mapping")])
def test_a_bad_mapping_stops_the_command(profile, text, words):
    assert words in virtprof("record", "-o", profile, "--add-mapping", text, "true", status=2).stderr


def test_the_control_pipe_gives_lifetimes(play, tmp_path):
    def tell(line):
        return f"sh=echo '{line}' >pipe"

    steps = ["run=0,100", tell("add_mapping first 0x@0 0x@1"), "run=0,100", tell("add_mapping nonsense"), "sh=stat -c %a pipe >mode",
             tell("add_mapping second 0x@0 0x@1"), "run=0,200", tell("remove_mapping second"), "run=0,100"]
    assert play(*steps, options=["--control", "pipe"]) == near(first=20, second=40, unnamed=40)
    assert "is skipped" in play.said and (tmp_path / "mode").read_text() == "600\n" and not (tmp_path / "pipe").exists()


@pytest.mark.parametrize("make", ["mkfifo -m 622", "touch", "mkfifo -m 600 real; ln -s real"])
def test_a_control_pipe_that_others_could_write_is_refused(profile, tmp_path, make):
    run("sh", "-c", f"{make} pipe", cwd=tmp_path)
    assert "only you" in virtprof("record", "-o", profile, "--control", tmp_path / "pipe", "true", status=1).stderr
    assert os.path.lexists(tmp_path / "pipe")


def named(profile):
    """The percentage of the samples in generated code that have a name."""
    rows = [row for row in report(profile, "--sort", "image,symbol")["rows"] if row["image"] in ("[jit]", "[anon]")]
    return 100 * sum(row["self"] for row in rows if row["symbol"][0] != "[") / sum(row["self"] for row in rows)


@pytest.mark.parametrize("flag", ["--perf-basic-prof", "--perf-prof"])
def test_a_node_that_is_not_recognised(profile, tmp_path, flag):
    script = f"{unrecognised_node(tmp_path)} {flag} {PROGRAMS}/busy.js 1 & wait $!; rm -f /tmp/perf-$!.map"
    virtprof("record", "-o", profile, "--", "sh", "-c", script, cwd=tmp_path)
    assert named(profile) >= 99 and "mix" in report(profile)["rows"][0]["symbol"]
    for leaf in "_[j]", "JsonParser":
        assert share(only(folded(profile), lambda frames: leaf in frames[-1]), in_order("_start", "node::Start", "v8::internal::Execution::Call")) > 95


@pytest.fixture(scope="module")
def java(tmp_path_factory):
    """A JVM whose memory cannot be read for its methods, so that it is asked for a perf map."""
    need("java", "javac")
    folder = tmp_path_factory.mktemp("java")
    run("javac", "-d", folder, PROGRAMS / "Busy.java")
    unknown = altered_jdk(folder / "jdk")
    return lambda *flags: [unknown, *flags, "-cp", folder, "Busy"]


@pytest.mark.slow
def test_an_unknown_java_is_named_with_no_flag_and_says_what_would_give_stacks(java, profile):
    done = virtprof("record", "-o", profile, "--", *java(), 2)
    assert done.stdout == "ready\n" and "-XX:+PreserveFramePointer" in done.stderr
    assert named(profile) >= 99 and "Busy." in report(profile)["rows"][0]["symbol"]
    assert info(profile)["stacks"]["no_frame_pointer"] > 0
    (pid,) = {row["pid"] for row in report(profile, "--sort", "pid")["rows"]}
    assert not list(Path("/tmp").glob(f"*[-d]{pid}*"))


@pytest.mark.slow
def test_a_recorder_that_stalls_does_not_take_a_process_for_a_newer_one(java, profile):
    if SANITIZED:
        pytest.skip("the sanitizers replace the same functions")
    stalling = {**os.environ, "LD_PRELOAD": str(build_program("faults.c", profile.parent, "-shared", "-fPIC")), "FAULT": "stall", "FAULT_AT": "1"}
    with subprocess.Popen([*java(), "60"], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        try:
            with stopping(start_recording(profile, "-p", process.pid, env=stalling)):
                wait_until(lambda: count(only(folded(profile), lambda frames: frames[-1].endswith("_[j]"))) > 200)
        finally:
            process.terminate()
    assert named(profile) >= 90


def test_a_running_java_with_frame_pointers_has_whole_stacks(java, profile):
    with subprocess.Popen([*java("-XX:+PreserveFramePointer"), "60"], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        recorder = start_recording(profile, "-p", process.pid, stderr=subprocess.PIPE, text=True)
        wait_until(lambda: count(only(folded(profile), lambda frames: frames[-1].endswith("_[j]"))) > 500)
        recorder.terminate()
        said = recorder.communicate()[1]
        process.terminate()
        assert process.stdout.read() == b""
    stacks = only(folded(profile), lambda frames: frames[-1].endswith("_[j]"))
    assert share(stacks, in_order("JavaCalls::call_helper", "Interpreter")) > 95
    assert share(stacks, lambda frames: "[truncated]" not in frames) > 95 and "PreserveFramePointer" not in said


@pytest.mark.parametrize("flags, options", [(["-XX:+DisableAttachMechanism"], []), (["-XX:+DisableAttachMechanism", "-XX:-UsePerfData"], []),
                                            ([], ["--no-jvm-attach"])])
@pytest.mark.slow
def test_a_java_that_may_not_be_asked_is_left_alone(java, profile, flags, options):
    done = virtprof("record", "-o", profile, *options, "--", *java(*flags), 0.7)
    assert done.stdout == "ready\n" and named(profile) == 0
    assert ("DisableAttachMechanism" in done.stderr) == bool(flags)


@pytest.mark.slow
def test_a_java_that_does_not_catch_the_signal_survives(java, profile):
    assert virtprof("record", "-o", profile, "--", *java("-Xrs"), 1).stdout == "ready\n"
