"""OProfile's reading programs, on its own sessions, whose counts are known, and on operf's."""

import os
import re
import shutil
import signal
import subprocess
from xml.etree import ElementTree

import pytest
from op_sessions import LAYOUTS, put, sample_file
from support import BUILD, MULTIPLY, PROGRAMS, build_program, conda_program, folded, info, need, report, run, share, virtprof, x86_only

pytestmark = pytest.mark.parsers


def op(program, *args, **options):
    return run(BUILD / program, *args, **options)


def addresses(program):
    return {name: int(address, 16) for address, _, name in (line.split() for line in run("nm", "--defined-only", program).stdout.splitlines())}


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    """Linked at 0x400000 plus its offsets."""
    return build_program("split.c", tmp_path_factory.mktemp("app"), "-g", "-no-pie", output="app")


def write_session(folder, app, layout=(0x13, 64)):
    at = {name: address - 0x400000 for name, address in addresses(app).items()}
    own, mtime = f"{{root}}{app}", int(app.stat().st_mtime)
    put(folder, own, own, sample_file([(at["sixty"], 1000), (at["sixty"] + 4, 4000), (at["sixty"], 1000), (at["thirty"], 2999), (at["ten"], 1)], layout, mtime))
    put(folder, own, own, sample_file([(at["call_sixty"] + 4 << 32 | at["sixty"], 6000), (at["main"] + 4 << 32 | at["call_sixty"], 6000)], layout, mtime), callee=own)
    put(folder, own, "{anon:anon}/12.0x1000.0x2000", sample_file([(16, 500)], layout, anon_start=0x1000))
    put(folder, "{kern}/no-vmlinux", "{kern}/no-vmlinux", sample_file([(0xC0100000, 500)], layout, kernel=True))
    return folder


@pytest.fixture(scope="module")
def session(app, tmp_path_factory):
    return write_session(tmp_path_factory.mktemp("session"), app)


def opreport(session, *args, **options):
    return op("opreport", "--session-dir", session, *args, **options)


def body(session, *args):
    return opreport(session, *args).stdout.splitlines()[2:]


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_the_summary_of_each_layout_of_file(app, tmp_path, layout):
    lines = opreport(write_session(tmp_path, app, layout)).stdout.splitlines()
    assert re.fullmatch(r"CPU: .*, speed [\d.]+ MHz \(estimated\)", lines[0])
    assert lines[1:] == [
        "Counted CPU_CLK_UNHALTED events (Clock cycles when not halted) with a unit mask of 0x00 (No unit mask) count 100000",
        "CPU_CLK_UNHALT...|", "  samples|      %|", "------------------",
        "     9500 95.0000 app",
        "\tCPU_CLK_UNHALT...|", "\t  samples|      %|", "\t------------------",
        "\t     9000 94.7368 app",
        "\t      500  5.2632 anon (tgid:12 range:0x1000-0x2000)",
        "      500  5.0000 no-vmlinux"]


def test_symbols(session):
    assert body(session, "-l") == [
        "samples  %        image name               app name                 symbol name",
        "6000     60.0000  app                      app                      sixty",
        "2999     29.9900  app                      app                      thirty",
        "500       5.0000  anon (tgid:12 range:0x1000-0x2000) app                      anon (tgid:12 range:0x1000-0x2000)",
        "500       5.0000  no-vmlinux               no-vmlinux               /no-vmlinux",
        "1         0.0100  app                      app                      ten"]


def test_details_lines_and_sums(session, app):
    sixty = addresses(app)["sixty"]
    assert body(session, "-dgx", "-isixty", app) == [
        "vma      samples  %        linenr info                 symbol name",
        f"{sixty:08x} 6000     100.000  split.c:27                  sixty",
        f"  {sixty:08x} 2000     33.3333  split.c:27",
        f"  {sixty + 4:08x} 4000     66.6667  split.c:27"]
    assert opreport(session, "-lanx", "--sort=symbol", "-r", "-t1", app).stdout.splitlines() == [
        "2999     2999          33.3222  33.3222    thirty", "6000     8999          66.6667  99.9889    sixty"]


def test_the_call_graph(session, app):
    blocks = "\n".join(body(session, "-cx", app)).split("-" * 79)
    assert blocks[1].splitlines()[1:] == ["  6000     100.000  call_sixty", "6000     66.6667  sixty", "  6000     100.000  sixty [self]"]
    assert "\n  6000     100.000  main\n0              0  call_sixty\n  6000     100.000  sixty\n  0              0  call_sixty [self]\n" in blocks


def test_classes_side_by_side_merged_and_selected(app, tmp_path):
    own, key = f"{{root}}{app}", addresses(app)["ten"] - 0x400000
    for tid, cpu, count in (7, 0, 1), (7, 1, 117646), (8, 1, 10):
        put(tmp_path, own, own, sample_file([(key, count), (0, count == 117646)]), f"CPU_CLK_UNHALTED.100000.0.7.{tid}.{cpu}")
    assert "Already displaying results for parameter" in opreport(tmp_path, status=1).stderr
    assert body(tmp_path, "--merge=tgid")[:3] == ["Samples on CPU 0", "Samples on CPU 1", "            cpu:0|            cpu:1|"]
    assert body(tmp_path, "-m", "cpu")[0] == "Processes with a thread ID of 7"
    assert body(tmp_path, "-l", "tid:7", "cpu:1")[2].split() == ["1", "8.5e-04", str(app)]
    assert body(tmp_path, "--merge", "all")[3].split() == ["117658", "100.000", "app"]
    root = ElementTree.fromstring(opreport(tmp_path, "-X").stdout)
    assert [[(count.get("class"), int(count.text)) for count in thread.findall("count")] for thread in root.findall("process/thread")] == [[("c0", 1), ("c1", 117647)], [("c1", 10)]]


def test_xml(session, app):
    root = ElementTree.fromstring(opreport(session, "-X", "--details", "-g").stdout)
    names = {data.get("id"): data for data in root.find("symboltable")}
    binary = root.find(f"binary[@name='{app}']")
    assert int(binary.find("count").text) == 9500 and int(binary.find("module/count").text) == 500
    hottest = binary.find("symbol").get("idref")
    assert names[hottest].get("name") == "sixty" and names[hottest].get("file") == str(PROGRAMS / "split.c")
    assert [(d.get("vmaoffset"), int(d.find("count").text)) for d in root.find(f"detailtable/symboldetails[@id='{hottest}']")] == [("0", 2000), ("4", 4000)]
    assert bytes.fromhex(root.find(f"bytestable/bytes[@id='{hottest}']").text) in app.read_bytes()


def test_odd_names_stay_text(tmp_path):
    odd = "{root}/a<b>&\"\x1b[2J\uffff"
    put(tmp_path, odd, odd, sample_file([(0, 1)]))
    assert ElementTree.fromstring(opreport(tmp_path, "-X").stdout).find("binary").get("name").startswith('/a<b>&"')
    done = opreport(tmp_path, "-l")
    assert "could not be found" in done.stderr and "\x1b" not in done.stdout + done.stderr


def test_kernels_modules_and_passive_domains(app, tmp_path):
    (tmp_path / "tree/deep").mkdir(parents=True)
    module = build_program("split.c", tmp_path / "tree/deep", "-c", output="my-driver.ko")
    text = int(re.search(r"\.text +\w+ +(\w+)", run("readelf", "-SW", app).stdout)[1], 16)
    put(tmp_path, f"{{root}}{app}", f"{{root}}{app}", sample_file([(addresses(app)["ten"] - text, 3)], kernel=True))
    put(tmp_path, "{kern}/my_driver", "{kern}/my_driver", sample_file([(addresses(module)["thirty"], 2)], kernel=True))
    put(tmp_path, "{kern}/domain1-apps", "{kern}/domain1-apps", sample_file([(0x8048000, 1)], kernel=True))
    assert "warning: /my_driver could not be found." in opreport(tmp_path, "-l").stderr
    done = opreport(tmp_path, "-ln", f"-p{tmp_path}/tree")
    assert [line.split()[2:] for line in done.stdout.splitlines()] == [["app", "ten"], ["my_driver", "thirty"], ["domain1-apps", "/domain1-apps"]]
    assert done.stderr == ""


def test_a_changed_binary_and_a_damaged_file_cost_only_their_own(app, tmp_path):
    changed = tmp_path / "app"
    shutil.copy(app, changed)
    write_session(tmp_path, changed)
    os.utime(changed, (1, 1))
    put(tmp_path, "{kern}/cut", "{kern}/cut", sample_file([(0, 1)])[:-1])
    done = opreport(tmp_path, "-l")
    assert "has changed" in done.stderr and "cut short" in done.stderr and "sixty" not in done.stdout and "9000 " in done.stdout


def test_virtprof_imports_sessions_and_archives(app, tmp_path):
    program = shutil.copy(app, tmp_path)
    write_session(tmp_path / "old", tmp_path / "app", (0x12, 32))
    op("oparchive", "--session-dir", tmp_path / "old", "-o", tmp_path / "archive")
    os.unlink(program)
    virtprof("import", tmp_path / "archive", "-o", tmp_path / "profile")
    assert [(row["symbol"], row["self"]) for row in report(tmp_path / "profile")["rows"][:2]] == [("sixty", 6000), ("thirty", 2999)]
    assert "sixty" in op("opreport", "-l", f"archive:{tmp_path}/archive").stdout


@pytest.mark.parametrize("args", ["-g", "-w", "-a", "-i x", "--sort=vma", "-c -d", "-X -a", "-l -%", "-x --merge=lib", "-t 101", "-m x", "-s x", "-D x",
                                  "-p /etc/passwd", "--nonsense", "{ session:a } { }", "-l { } { session:a }", "-lc { session:a } { }", "-l { session:a"])
def test_what_opreport_rejects(session, args):
    done = opreport(session, *args.split(), status=1)
    assert done.stderr and not done.stdout


def test_no_samples_says_why(session, tmp_path):
    assert "no sample files found: profile specification too strict ?" in opreport(session, "/no/such/program", status=1).stderr
    assert re.search("No sample file found: .* no such session", opreport(session, "session:absent", status=1).stderr)
    assert re.search("No sample file found: .*No such file", opreport(tmp_path, status=1).stderr)


@pytest.fixture(scope="module")
def recorded(app, tmp_path_factory):
    """operf's folder, whose previous session is of another program with the same name."""
    folder = tmp_path_factory.mktemp("operf")
    op("operf", build_program("inlined.c", folder, output="app"), 0.3, cwd=folder)
    said = op("operf", "-g", app, 1, cwd=folder).stderr
    assert "operf: Profiler started\n" in said and said.endswith("\n\nProfiling done.\n")
    return folder


def test_operf_and_every_view_of_its_session(recorded):
    done = op("opreport", "-l", cwd=recorded)
    assert f"Using {recorded}/oprofile_data/samples/ for samples directory." in done.stderr
    samples, percent, *_, name = done.stdout.splitlines()[3].split()
    assert name == "sixty" and float(percent) == pytest.approx(60, abs=5)
    assert report(recorded / "oprofile_data")["rows"][0]["self"] == int(samples)
    assert share(folded(recorded / "oprofile_data"), lambda frames: "main" in frames) > 95
    assert f"Nr. non-backtrace samples: {info(recorded / 'oprofile_data')['samples']}\n" in (recorded / "oprofile_data/samples/operf.log").read_text()


def test_a_diff(recorded):
    rows = {line.split()[-1]: line.split() for line in op("opreport", "-l", "{", "session:previous", "}", "{}", cwd=recorded).stdout.splitlines()[2:]}
    assert rows["name"][:4] == ["samples", "%", "diff", "%"] and rows["sixty"][2] == "+++" and rows["outer"][1:3] == ["---", "---"]


def test_gprof2dot_draws_the_calls(recorded):
    graph = run(conda_program("gprof2dot"), "-f", "oprofile", input=op("opreport", "-cgf", cwd=recorded).stdout).stdout
    assert re.search(r':call_sixty" -> "[^"]*:sixty"', graph) and re.search(r':main" -> "[^"]*:call_thirty"', graph)


def test_gprof_reads_opgprofs_file(recorded, app, tmp_path):
    need("gprof")
    assert "exactly one binary" in op("opgprof", cwd=recorded, status=1).stderr
    op("opgprof", "-o", tmp_path / "gmon.out", app, cwd=recorded)
    flat, _, graph = run("gprof", "-b", app, tmp_path / "gmon.out").stdout.partition("Call graph")
    top = re.search(r"^ *([\d.]+) +[\d.]+ +([\d.]+) .* (\w+)$", flat, re.MULTILINE)
    assert top[3] == "sixty" and float(top[2]) == report(recorded / "oprofile_data")["rows"][0]["self"]
    assert re.search(r"call_sixty \[\d+\]\n\[\d+\] .* sixty", graph)


def test_opgprof_past_a_bins_16_bits(app, tmp_path):
    need("gprof")
    put(tmp_path, f"{{root}}{app}", f"{{root}}{app}", sample_file([(addresses(app)["ten"] - 0x400000 + 8, 200000)]))
    op("opgprof", "--session-dir", tmp_path, app, cwd=tmp_path)
    assert re.search(r"200000\.00 +ten", run("gprof", "-b", app, cwd=tmp_path).stdout)


def test_opannotate(recorded, app, tmp_path):
    source = op("opannotate", "-s", app, "--include-file=split.c", cwd=recorded).stdout
    assert f'Total samples for file : "{PROGRAMS}/split.c"' in source and " * Command line: opannotate -s" in source
    assert re.search(r"^ +\d{3,} [56]\d\.\d{4} :WORKER\(sixty, 60\) /\* sixty total: +\d{3,} ", source, re.MULTILINE)
    assert "\n               :WORKER" not in source and "\n               :#include <stdlib.h>\n" in source
    op("opannotate", "--source", f"--output-dir={tmp_path}", app, cwd=recorded)
    assert "sixty total" in (tmp_path / PROGRAMS.relative_to("/") / "split.c").read_text()
    assert "would replace" in op("opannotate", "-s", "-o", "/", "--include-file=split.c", app, cwd=recorded, status=1).stderr
    listing = op("opannotate", "-as", "-i", "sixty", app, cwd=recorded).stdout
    total = int(re.search(r"<sixty>: /\* sixty total: +(\d+)", listing)[1])
    assert sum(map(int, re.findall(r"^ *(\d+) +[\d.]+ : +\w+:\t", listing, re.MULTILINE))) == total and MULTIPLY in listing and ":WORKER(sixty" in listing
    op("opannotate", app, cwd=recorded, status=1)


def test_operf_appends_and_a_failed_start_loses_nothing(app, tmp_path):
    op("operf", app, 0.2, cwd=tmp_path)
    first = report(tmp_path / "oprofile_data")["total"]
    op("operf", "--append", app, 0.2, cwd=tmp_path)
    for args in ["no-such-program"], ["--pid", "2147483647"], ["-e", "NO_SUCH:1", app], ["-s", app], []:
        op("operf", *args, cwd=tmp_path, status=1)
    assert report(tmp_path / "oprofile_data")["total"] == pytest.approx(2 * first, rel=0.2) and first > 150
    assert sorted(path.name for path in (tmp_path / "oprofile_data/samples").iterdir()) == ["current", "operf.log"]
    assert "status: 7" in op("operf", "sh", "-c", "exit 7", cwd=tmp_path, status=1).stderr


def test_a_report_right_after_the_signal(app, tmp_path):
    with subprocess.Popen([app, "60"]) as busy, subprocess.Popen([BUILD / "operf", f"--pid={busy.pid}"], cwd=tmp_path, stdout=subprocess.PIPE, text=True) as operf:
        assert f"'kill -SIGINT {operf.pid}'" in operf.stdout.readline()
        assert "sixty" in op("opreport", "-l", cwd=tmp_path).stdout
        operf.send_signal(signal.SIGINT)
        assert "sixty" in op("opreport", "-l", cwd=tmp_path).stdout and operf.wait() == 0
        busy.kill()


@x86_only
def test_ophelp():
    assert op("ophelp", "-d").stdout == "CPU_CLK_UNHALTED:100000:0:1:1\n" and op("ophelp", "CPU_CLK").stdout == "60\n"
    assert op("ophelp", "-u", "LLC_MISSES:6000").stdout == "65\n" and op("ophelp", "-e", "CPU_CLK_UNHALTED:6000", "PAGE_FAULTS:1").stdout == "0 1 \n"
    assert "CPU_CLK_UNHALTED: (counter: all)\n\t" in op("ophelp").stdout == op("opcontrol", "-l").stdout
    assert ElementTree.fromstring(op("ophelp", "-X").stdout).find("event").get("min_count") == "6000"
    for spec, words in ("CPU_CLK_UNHALTED:10", "below the minimum 6000"), ("LLC:6000", "could be"), ("CPU_CLK_UNHALTED", "No count"), ("X:1", 'No such event "X"'):
        assert words in op("ophelp", "-e", spec, status=1).stderr


def test_ocount(app, tmp_path):
    touch = ["/usr/bin/python3", "-c", "import mmap; m = mmap.mmap(-1, 4096 * 5000); m.madvise(mmap.MADV_NOHUGEPAGE); m[::4096] = bytes(5000)"]
    table = op("ocount", "-e", "PAGE_FAULTS", *touch).stdout
    count = re.fullmatch(r"\nEvents were actively counted for .*\.\nEvent counts \(actual\) for /usr/bin/python3[.\d]*:\n"
                         r"\tEvent {19}Count {20}% time counted\n\tPAGE_FAULTS {13}(\d,\d{3}) {20}100\.00\n", table)[1]
    assert 5000 < int(count.replace(",", "")) < 8000
    with subprocess.Popen([app, "60"]) as busy:
        op("ocount", "-bt", "-p", busy.pid, "-e", "TIMER,PAGE_FAULTS:0:0:1", "-i", "1:2", "-f", tmp_path / "counts")
        busy.kill()
    assert re.fullmatch(rf"(timestamp,\d+\n{busy.pid},TIMER,\d{{6,9}},100.00\n{busy.pid},PAGE_FAULTS:0:0:1,\d+,100.00\n){{2}}", (tmp_path / "counts").read_text())
    for args in [], ["-s", "true"], ["-e", "PAGE_FAULTS", "false"], ["-e", "PAGE_FAULTS", "-p", "2147483647"]:
        op("ocount", *args, status=1)
