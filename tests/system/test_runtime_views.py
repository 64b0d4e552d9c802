"""A script's functions and lines in every view and export."""

import json
import re
import shutil

import pytest

from guests import in_order
from runtimes import SCRIPTS, has_calls, program, record_running
from support import BUILD, folded, need, report, run, share, virtprof

pytestmark = pytest.mark.slow

HOT = "value = (value * 75 + 74) % 65537"
HOT_LINE = [line.strip() for line in (SCRIPTS / "split.py").read_text().splitlines()].index(HOT) + 1
EVALUATOR = "_PyEval_EvalFrameDefault"


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    return shutil.copy(SCRIPTS / "split.py", tmp_path_factory.mktemp("script"))


@pytest.fixture(scope="module")
def profile(tmp_path_factory, script):
    path = tmp_path_factory.mktemp("profile") / "profile"
    record_running(path, [program("python"), script, 600], samples=500)
    return path


def test_report(profile):
    hottest = report(profile)["rows"][0]
    assert (hottest["symbol"], hottest["image"]) == ("spin", "split.py")
    assert [row["self"] > hottest["self"] / 10 for row in report(profile, "--native")["rows"] if row["symbol"] == EVALUATOR] == [True]
    assert report(profile, "--sort", "line")["rows"][0]["line"] == f"split.py:{HOT_LINE}"


@pytest.mark.parametrize("command", [["script"], *(["export", "--format", name] for name in ("folded", "speedscope", "firefox"))], ids=" ".join)
def test_the_interpreters_frames_show_only_if_asked_for(profile, command):
    def has_evaluator(*options):
        return EVALUATOR in virtprof(*command, "-i", profile, "--symbol", "spin", *options).stdout

    assert has_evaluator("--native") and not has_evaluator()


def test_native_frames_stand_between_the_scripts(profile):
    assert share(folded(profile, "--native"), in_order("_start", "PyEval_EvalCode", "<module>_[s]", "Ledger.settle_[s]", EVALUATOR)) >= 95


def test_diff(profile):
    assert [EVALUATOR in virtprof("diff", profile, profile, "--json", "--symbol", "spin", *options).stdout for options in ([], ["--native"])] == [False, True]


def test_top(script):
    for options in [], ["--native"]:
        shown = virtprof("top", *options, "--", program("python"), script, 0.5).stdout
        assert bool(re.search(r"split\.py +spin", shown)) if not options else EVALUATOR in shown


def hottest_line(*arguments):
    return max(json.loads(virtprof("annotate", "--json", "spin", *arguments).stdout)["functions"][0]["lines"], key=lambda line: line["self"])


def test_annotate(profile):
    line = hottest_line("-i", profile)
    assert (line["line"], line["text"].strip()) == (HOT_LINE, HOT)
    assert re.search(rf"% +\d+ .* {HOT_LINE} +{re.escape(HOT)}\n", virtprof("annotate", "-i", profile, "spin").stdout)
    assert re.search(r"\d+ +\d+ +return spin\(6 \* unit", virtprof("annotate", "-i", profile, "Ledger.sixty").stdout)


def test_an_archive_has_the_script_and_all_frames(profile, script, tmp_path):
    virtprof("archive", "-i", profile, "-o", tmp_path / "archive.tar")
    away = shutil.move(script, tmp_path / "away")
    try:
        assert hottest_line("-i", tmp_path / "archive.tar")["text"].strip() == HOT and "text" not in hottest_line("-i", profile)
    finally:
        shutil.move(away, script)
    assert folded(tmp_path / "archive.tar", "--native") == folded(profile, "--native")


def test_merging_keeps_all_frames(profile, tmp_path):
    virtprof("merge", profile, profile, "-o", tmp_path / "merged")
    assert share(folded(tmp_path / "merged", "--native"), lambda frames: EVALUATOR in frames and has_calls(frames, "<module>", "settle")) >= 95


def test_lines_in_exports(profile, script):
    assert f"spin+0x0 ({script}:{HOT_LINE})" in virtprof("script", "-i", profile).stdout
    speedscope = json.loads(virtprof("export", "-i", profile, "--format", "speedscope").stdout)
    assert {"name": "spin", "file": script, "line": HOT_LINE} in speedscope["shared"]["frames"]
    thread = json.loads(virtprof("export", "-i", profile, "--format", "firefox").stdout)["threads"][0]
    texts, functions = thread["stringArray"], thread["funcTable"]
    (spin,) = [row for row, name in enumerate(functions["name"]) if texts[name] == "spin"]
    assert texts[functions["fileName"][spin]] == script and (spin, HOT_LINE) in zip(thread["frameTable"]["func"], thread["frameTable"]["line"])


def test_lines_in_pprof(profile, script, tmp_path):
    need("go")
    virtprof("export", "-i", profile, "--format", "pprof", "-o", tmp_path / "pprof")
    assert re.search(rf"spin {script}:{HOT_LINE}\b", run("go", "tool", "pprof", "-top", "-lines", "-nodecount=1", tmp_path / "pprof").stdout)


def test_folded_stacks_come_back_as_they_went(profile, tmp_path):
    virtprof("export", "-i", profile, "--format", "folded", "-o", tmp_path / "folded")
    assert folded(tmp_path / "folded") == folded(profile)


def test_oprofiles_commands(script, tmp_path):
    run(BUILD / "operf", program("python"), script, 0.5, cwd=tmp_path)
    assert re.search(r"split\.py .*spin", run(BUILD / "opreport", "-l", cwd=tmp_path).stdout)
    assert HOT in run(BUILD / "opannotate", "--source", cwd=tmp_path).stdout
