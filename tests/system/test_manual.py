"""Every command in the manual's code blocks is run by a test: here, or in a lab guest if it needs a whole machine."""

import ast
import os
import re
import subprocess
from pathlib import Path

import pytest
from backends import Server
from manual import BLOCK, PAGES, as_in_guide, commands, commands_in, printed_after, shown
from profiles import Profile
from runtimes import SCRIPTS
from support import BUILD, ROOT, build_program, folded, info, need, report, run, virtprof

BENCHMARK = re.compile(r"make bench|bench/run( \w+)?")  # they take the machine to themselves, and assert nothing


def test_every_command_is_in_a_test():
    tested = {node.args[0].value for path in Path(__file__).parent.glob("test_*.py")
              for test in ast.parse(path.read_text()).body if getattr(test, "name", "").startswith("test_")
              for node in ast.walk(test) if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "shown"}
    wanted = {command for command in commands() if not BENCHMARK.fullmatch(command)}
    assert wanted - tested == set(), "run each of these in a test, through manual.shown()"
    assert tested - wanted == set(), "the manual no longer shows these"


def test_commands_are_found_in_every_kind_of_block():
    text = "```sh\n# why\na b \\\n  c  # d\n```\n  ```sh\n  e\n  ```\n```\n$ f\noutput\nvirtprof g\n```\nvirtprof h\n"
    assert list(commands_in(text)) == ["a b c", "e", "f", "virtprof g"]


def test_commands_in_running_text_exist_and_have_those_options():
    spans = {span for page in PAGES for span in re.findall(r"`(?:sudo )?([^`]+)`", BLOCK.sub("", page.read_text()))}
    helps = {}
    for span in spans:
        if match := re.fullmatch(r"(virtprof [a-z]+|virtprof-agent(?= -)|op[a-z]+(?= -))(.*)", span, re.S):
            program, *command = match[1].split()
            if match[1] not in helps:
                done = run(BUILD / program, *command, "--help")
                helps[match[1]] = done.stdout + done.stderr
            for option in re.findall(r"(?<!\S)--?[a-zA-Z][\w-]*", match[2].partition(" -- ")[0]):
                assert re.search(rf" {option}\b", helps[match[1]]), span
        elif match := re.match(r"make ([a-z][\w-]*)", span):
            assert f"\n{match[1]}:" in (ROOT / "Makefile").read_text(), span
        elif match := re.match(r"bench/run ([a-z]\w*)", span):
            assert (ROOT / "bench" / f"{match[1]}.py").exists(), span
    assert len(helps) > 15


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!\w+://)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], (page.name, anchor)


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    return build_program("split.c", tmp_path_factory.mktemp("split"), "-g")


@pytest.fixture
def sh(tmp_path, split):
    """Runs a command in a scratch folder, where `make` works for a moment. Returns its standard output."""
    (tmp_path / "Makefile").write_text(f"all:\n\t@{split} 0.15; sleep 0.05\n")

    def go(command, **environment):
        assert not re.search(r" (-a|--all-\w+|top|daemon)\b", command) or " -p " in command, "that belongs in a lab guest"
        assert set(re.findall(r"://([^:/ ]+)", command)) <= {"127.0.0.1"}, "that needs a stand-in"
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "MFLAGS"))}
        return run("bash", "-o", "pipefail", "-ec", command, cwd=tmp_path,
                   env={**inherited, "PATH": f"{BUILD}:{os.environ['PATH']}", "HOME": str(tmp_path), **environment}).stdout

    return go


def test_recording_a_command_and_reading_it(sh, tmp_path):
    need("objdump")
    sh(shown("virtprof record -- make -j8"))
    assert re.search(r"split +split +sixty", sh(shown("virtprof report")))
    sh("virtprof export --format html -o flame.html")
    assert "call_sixty" in (tmp_path / "flame.html").read_text()
    assert "WORKER(sixty, 60)" in sh(shown("virtprof annotate sixty"))

    with Server("parca") as server:
        sh(shown("virtprof push virtprof.data --push parca=http://localhost:7070", {"http://localhost:7070": server.url}))
    assert server.total() == info(tmp_path / "virtprof.data")["samples"]


def test_the_guide_to_a_program(sh, tmp_path):
    script = tmp_path / "store.py"
    script.write_text((SCRIPTS / "store.py").read_text())
    sh(shown("virtprof record --html flame.html -- python3 store.py 3000", {"python3": "/usr/bin/python3", "3000": 1500}))
    assert "Catalog.similarity" in (tmp_path / "flame.html").read_text()
    assert re.search(r"symbol\n.* Catalog.similarity\n", as_in_guide(sh, shown("virtprof report --limit 4"), "program.md"))
    assert re.search(r"% .* 15 +score \+= letter == other", as_in_guide(sh, shown("virtprof annotate Catalog.similarity"), "program.md"))
    script.write_text(re.sub(r"for other in title:\n.*", "score += title.count(letter)", script.read_text()))
    sh(shown("virtprof record -- python3 store.py 3000", {"python3": "/usr/bin/python3", "3000": 1500}))
    assert re.search(r"CPU time: .* \(-[\d.]+%\*\)", as_in_guide(sh, shown("virtprof diff virtprof.data.old virtprof.data --limit 3"), "program.md"))


def test_the_guide_for_oprofiles_users(sh, tmp_path, split):
    (tmp_path / "app").symlink_to(split)
    sh(shown("operf ./app 2", {" 2": " 0.5"}))
    assert re.search(r"symbol name\n.* sixty\n", sh(shown("opreport -l")))
    assert re.search(r"symbol\n.* sixty\n", as_in_guide(sh, shown("virtprof report -i oprofile_data --limit 3"), "oprofile.md"))


@pytest.mark.parametrize("options, status, words", [
    (["--html", "virtprof.data"], 2, "already an output"), (["--html", "virtprof.data.old"], 2, "already an output"),
    (["--html", "page", "--save-events", "page"], 2, "already an output"), (["--html", "page", "-o", "/dev/null"], 2, "name a file with -o"),
    (["--html", "no/page"], 1, "no/page")])
def test_a_page_that_cannot_be_written_is_refused_before_the_recording(tmp_path, options, status, words):
    (tmp_path / "virtprof.data").write_text("precious")
    assert words in virtprof("record", *options, "--", "touch", "ran", status=status, cwd=tmp_path).stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"virtprof.data": "precious"}


def test_the_help_has_the_guides_commands_and_options():
    for guide in (ROOT / "docs/guides").glob("*.md"):
        for name, rest in re.findall(r"^(?:sudo )?virtprof (\w+)(.*)", "\n".join(commands_in(guide.read_text())), re.M):
            said = virtprof(name, "--help").stdout
            assert f"virtprof {name}" in said.partition("Examples:")[2]
            for option in re.findall(r" (--?\w[\w-]*)", rest.partition(" -- ")[0]):
                assert re.search(rf"^ +(-\w, )?{option}\b", said, re.M), (guide.name, name, option)


def test_events(sh):
    assert "paranoid" in sh(shown("virtprof doctor"))
    assert "cpu-clock" in sh(shown("virtprof list"))
    assert "task-clock" in sh(shown("virtprof stat -- make"))


@pytest.mark.skipif(os.geteuid() != 0, reason="events in the kernel need root")
def test_counters_and_time_off_the_cpu(sh, tmp_path):
    pmu = build_program("fake_pmu.c", tmp_path, "-shared", "-fPIC", "-ldl")
    sh(shown("virtprof record -e cycles,cache-misses --off-cpu -- make"), LD_PRELOAD=str(pmu), FAKE_PMU="honest",
       ASAN_OPTIONS="verify_asan_link_order=0:exitcode=99")
    assert [event["name"] for event in info(tmp_path / "virtprof.data")["events"]] == ["cycles", "cache-misses", "off-cpu"]
    said = sh(shown("virtprof report --event off-cpu --callers"))
    assert "[blocked]" in said and "samples of off-cpu" in said
    sh(shown("virtprof export --event off-cpu --format html -o waits.html"))
    assert "[blocked]" in (tmp_path / "waits.html").read_text()


def test_importing(sh, tmp_path, split):
    need("perf")
    sh(shown("perf record -o - --call-graph dwarf make | virtprof import -"))
    assert any("call_sixty" in frames for frames, _ in folded(tmp_path / "virtprof.data"))
    sh(f"perf record -N -o perf.data {split} 0.1")
    sh(shown("virtprof import perf.data -o app.data"))
    assert report(tmp_path / "app.data")["rows"][0]["symbol"] == "sixty"
    assert "sixty" in sh(shown("virtprof report -i perf.data"))


def test_the_sample_report_is_what_is_printed(sh, tmp_path):
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    command = shown("virtprof report -i tests/samples/version-1.data --limit 2")
    assert "memcpy" in printed_after(command, "reports.md") in sh(command)


def test_the_sample_diff_is_what_is_printed(sh, tmp_path):
    for name, counts in ("old.data", (300, 500, 200)), ("new.data", (5000, 3000, 2000)):
        profile = Profile()
        for stack, count in zip((["main", "b", "leaf"], ["main", "c", "leaf"], ["main", "a", "a"]), counts):
            profile.sample(stack, count)
        profile.save(tmp_path).rename(tmp_path / name)
    command = shown("virtprof diff old.data new.data --by stack")
    assert "+20.00*" in printed_after(command, "views.md") in re.sub(" +\n", "\n", sh(command))


def test_filters(sh, tmp_path):
    profile = Profile("web").sample(["main", "grow", "malloc"], 7)
    for process, second in ("php-fpm", 1), ("php-fpm", 2.5), ("nginx", 2.5):
        profile.sample(["main", f"{process}_at_{second}"], 3, machine=1, process=process, second=second)
    profile.save(tmp_path).rename(tmp_path / "virtprof.data")
    assert re.search(r"malloc\n.* grow", sh(shown("virtprof report --symbol malloc --callers")))
    assert re.findall(r"\S+_at_\S+", sh(shown("virtprof report --machine web --process 'php*' --time 2,5"))) == ["php-fpm_at_2.5"]


def test_a_line_on_the_control_pipe(sh, tmp_path):
    """The program runs a loop at the address in the manual."""
    (tmp_path / "line").write_text(shown("echo add_mapping sys_brk_jit 0xdac4b5e0 0xdac4b610 > PATH"))
    sh(f"virtprof record --control PATH -- sh -c '. ./line; {build_program('loop_at.c', tmp_path)} 0xdac4b5e0'")
    assert report(tmp_path / "virtprof.data")["rows"][0]["symbol"] == "sys_brk_jit"


def test_a_daemon_that_pushes(sh, tmp_path, split):
    """On one process, since the lab's guests have no network. test_record_system.py runs it on a whole machine."""
    with Server() as server, subprocess.Popen([split, "60"]) as busy:
        try:
            sh(shown("virtprof daemon --dir /var/lib/virtprof --push pyroscope=https://profiles.example.org --tenant ops --label rack=7",
                     {"/var/lib/virtprof": f"windows -p {busy.pid} -F 499 --duration 0.5", "https://profiles.example.org": server.url}))
        finally:
            busy.kill()
    assert (server.pushes[0].labels["rack"], server.pushes[0].headers["X-Scope-OrgID"]) == ("7", "ops")
