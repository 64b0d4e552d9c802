"""OProfile's programs in a guest with no PMU: the lines that people typed, and the daemon's life."""

import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from guests import WorkingGuest
from op_lab import FILES, SET_UP, all_lines, line, typed
from support import BUILD, PROGRAMS, ROOT, build_program, conda_program, eventually, run

lab = pytest.mark.lab
LOG = "/var/lib/oprofile/samples/oprofiled.log"


def test_every_line_is_in_a_test():
    sources = "".join((Path(__file__).parent / f"test_oprofile_{name}.py").read_text() for name in ("lines", "xen"))
    used = {line(part) for part in re.findall(r'\b(?:typed\(\w+, |line\()"([^"]+)"', sources)}
    assert used == set(all_lines()) and len(used) == 44


@pytest.fixture(scope="module")
def booted(tmp_path_factory):
    folder, tree = tmp_path_factory.mktemp("programs"), tmp_path_factory.mktemp("tree")
    (tree / PROGRAMS.relative_to("/")).mkdir(parents=True)
    shutil.copy2(PROGRAMS / "split.c", tree / PROGRAMS.relative_to("/"))
    files = [*FILES, build_program("split.c", folder, "-g"), build_program("guest_load.c", folder),
             build_program("inlined.c", folder, "-g"), build_program("fixed_work.c", folder),
             build_program("jit.c", folder, "-DOPAGENT", f"-I{ROOT}/src/compat/opagent", f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lopagent")]
    with WorkingGuest(files=files, tree=tree, modules=["algif_hash", "wp512"], cpus=2) as guest:
        guest.shell(SET_UP)
        guest.shell("for folder in /root /usr/lib/debug/lib/modules/$(uname -r) /usr/src/linux-$(uname -r); do mkdir -p $folder; : >$folder/vmlinux; done")
        yield guest


@pytest.fixture
def guest(booted):
    booted.shell("opcontrol --shutdown; rm -rf /root/.oprofile /var/lib/oprofile /tmp/work; mkdir /tmp/work; cd /tmp/work")
    return booted


def script(guest, path, command):
    guest.shell(f"mkdir -p $(dirname {path}); printf '#!/bin/sh\\n%s\\n' '{command}' >{path}; chmod +x {path}")


def samples(guest, symbol, options=""):
    rows = [text.split() for text in guest.shell(f"opreport -l --merge all {options}", status=None).splitlines()]
    return sum(int(row[0]) for row in rows if row[-1:] == [symbol] and row[0].isdigit())


@lab
def test_settings(guest):
    assert typed(guest, "opcontrol --init") == typed(guest, "opcontrol --init") == typed(guest, "--no-vmlinux") == ""
    assert "VMLINUX=none\n" in guest.shell("cat /root/.oprofile/daemonrc; pidof oprofiled", status=1)
    typed(guest, "--vmlinux /root/vmlinux")
    assert "vmlinux file: /root/vmlinux\n" in guest.shell("opcontrol --status; opcontrol --vmlinux /absent", status=1)
    assert "clamped" in typed(guest, "--cpu-buffer-size=9000000")
    typed(guest, "-e=CPU_CLK_UNHALTED:80000")
    typed(guest, "--callgraph=40")
    assert 'No such event "L2_LINES_IN"' in typed(guest, "L2_LINES_IN", status=1)
    assert 'Unknown option "--separete"' in typed(guest, "--separete", status=1)
    assert re.fullmatch(r"Daemon not running\nSession-dir: /var/lib/oprofile\nEvent 0: CPU_CLK_UNHALTED:80000:0:1:1\nEvent 1: LLC_MISSES:6000:65:1:1\n"
                        r"Separate options: library kernel\nvmlinux file: /usr/lib/debug/\S+\nImage filter: none\nCall-graph depth: 40\n"
                        r"CPU buffer size: 9000000 \(clamped to \d+\)\n", guest.shell("opcontrol --status"))
    assert typed(guest, "grep -o") == "40\n"
    assert "cannot count LLC_MISSES" in guest.shell("opcontrol --start", status=1) and guest.shell("pidof oprofiled", status=1) == ""
    assert typed(guest, "ophelp -d") == "CPU_CLK_UNHALTED:100000:0:1:1\n"
    for wrong in "--start --stop", "--setup", "--stop --separate=cpu", "--verbose", "--save", "--save=a/b", "--callgraph", "--xen-range=1":
        guest.shell(f"opcontrol {wrong}", status=1)


@lab
def test_the_daemons_life(guest):
    for blind in "--stop", "--shutdown":
        assert guest.shell(f"opcontrol {blind}") == "Daemon not running\n"
    typed(guest, "opcontrol --reset"), typed(guest, "opcontrol --deinit"), typed(guest, "opcontrol --dump", status=1)
    guest.shell("opcontrol --event= CPU_CLK:100000:0:1:1 --session-dir=/root/op_samples")
    said = typed(guest, "--separate=thread,library")
    assert "timer takes its place" in said and said.endswith("Profiler running.\n") and "Daemon started.\n" in said
    assert typed(guest, "grep 'Daemon running'").split()[-1] == guest.shell("pidof oprofiled").strip() == guest.shell("cat /root/op_samples/lock")
    there = "--session-dir=/root/op_samples"

    def work(program, symbol, least):
        """Until the symbol has more samples than that. A guest's CPU time is no measure of how long it ran."""
        def check():
            guest.shell(f"{program} 0.6")
            typed(guest, "opcontrol --dump")
            assert samples(guest, symbol, there) > least

        eventually(check)

    work("split", "sixty", 20)
    assert "next time" in guest.shell("opcontrol --separate=none") and "library thread" in guest.shell("opcontrol --status")
    assert typed(guest, "--save l1thrash") == "Signalling daemon... done\n" and "already exists" in typed(guest, "--save l1thrash", status=1)
    work("inlined", "outer", 5)
    typed(guest, "opcontrol --stop;opreport")
    assert re.match(r"CPU: CPU with timer interrupt.*\nProfiling through timer interrupt\n(.|\n)*inlined", guest.shell("cat result"))
    typed(guest, "grep 'Daemon running'", status=1), typed(guest, "opcontrol --dump")
    before = samples(guest, "outer", there)
    guest.shell("split 0.3; opcontrol -s")
    work("inlined", "outer", before)
    assert typed(guest, "–stop") == "Stopping profiling.\n" and samples(guest, "outer", there) > before
    assert samples(guest, "sixty", there) == 0 < samples(guest, "sixty", f"{there} session:l1thrash")
    typed(guest, "opcontrol --reset")
    assert "No sample file found: the daemon has not been told" in guest.shell(f"opreport {there}", status=1)
    assert typed(guest, "opcontrol -h") == "Stopping profiling.\nKilling daemon.\n"
    assert "Separate options: none" in guest.shell("opcontrol --status") and samples(guest, "sixty", f"{there} session:l1thrash") > 20
    log = guest.shell("cat /root/op_samples/samples/oprofiled.log")
    received = re.findall(r"---- Statistics for cpu : \d\nNr. samples lost cpu buffer overflow: (\d+)\nNr. samples received: (\d+)", log)
    assert len(received) == 2 and f"non-backtrace samples: {sum(int(all) - int(lost) for lost, all in received)}\n" in log
    assert log.count("oprofiled started") == log.count("oprofiled stopped") == 1


@lab
@pytest.mark.long
def test_kills_stale_locks_and_races_lose_nothing(guest):
    guest.shell("mkdir -p /var/lib/oprofile; echo 1 >/var/lib/oprofile/lock; opcontrol -e TIMER:20000000")
    assert guest.shell("for i in 1 2 3; do opcontrol --start & done; wait").count("Daemon started.") == 1
    guest.shell("split 0.5; opcontrol --dump")
    dumped = samples(guest, "sixty")
    guest.shell("kill -9 $(pidof oprofiled virtprof)")
    guest.until("! pidof oprofiled virtprof")
    assert "Daemon not running" in guest.shell("opcontrol --status") and samples(guest, "sixty") == dumped > 10
    assert "Parameters used:" in typed(guest, "--verbose=all")
    guest.shell("head -c 20000 /bin/split >/var/lib/oprofile/oprofiled.ipc; echo >/var/lib/oprofile/oprofiled.ipc; split 0.5")
    guest.shell("opcontrol --dump & opcontrol --stop & opcontrol --dump & wait; kill -USR1 $(pidof oprofiled); opcontrol --status | grep running")
    typed(guest, "opcontrol --deinit")
    assert samples(guest, "sixty") > 1.3 * dumped and re.search("request: start(.|\n)*is skipped", guest.shell(f"cat {LOG}"))


@lab
@pytest.mark.long
def test_generated_code_in_the_kernel(guest, tmp_path):
    settings = "/sys/module/generator/parameters"
    guest.load_own_module("generator", tmp_path)
    start = int(guest.shell(f"cat {settings}/start"))
    span, work = f"{start:#x} {start + 16:#x}", f"echo 300 >{settings}/run"
    guest.shell(f"mkdir -p /var/lib/oprofile; echo from_file {span} >/var/lib/oprofile/mappings; opcontrol --start; {work}")
    guest.shell(f"echo add_mapping sys_brk_jit {span} > /var/lib/oprofile/oprofiled.ipc; {work}; opcontrol --stop")
    guest.shell(f"opcontrol --start --add-mapping=from_option:{span.replace(' ', ':')}; {work}; opcontrol --stop")
    assert all(samples(guest, name) > 10 for name in ("from_file", "sys_brk_jit", "from_option"))
    details = guest.shell("opreport -d -i sys_brk_jit")
    assert re.search(rf"\n{start:x} .* sys_brk_jit\n  {start >> 4:x}\w \d+", details) and "could not be found" not in details


@lab
@pytest.mark.long
def test_reports(guest):
    guest.shell("for module in af-alg algif-hash wp512; do insmod /mod/$module.ko; done; mkdir -p /mymod/modules /usr/sbin; cp /mod/wp512.ko /mymod/modules")
    guest.shell("sysctl -w crypto.af_alg_restrict=0", status=None)  # newer kernels have it
    guest.shell("for copy in sha Prime /usr/sbin/mysqld; do cp /bin/split $copy; done")
    guest.shell("opcontrol -e CPU_CLK_UNHALTED:10000000 --separate=thread,library --start; /usr/sbin/mysqld 0.3; /usr/sbin/mysqld 0.3; opcontrol --save pt_collect_1 -h", status=1)
    guest.shell("opcontrol --save pt_collect_1; opcontrol -h; opcontrol --separate=all --start; ./sha 0.4; opcontrol -h")
    assert re.search(r"\nsamples +% +(image name +)?symbol name\n(.*\n)*\d+ +[\d.]+ +(mysqld +)?sixty\n", typed(guest, "session:pt_collect_1"))
    rows = re.findall(r"^ +\d+ +([\d.]+) (\S+)$", typed(guest, "--threshold 1"), re.MULTILINE)
    assert "sha" in [name for _, name in rows] and all(float(percent) >= 1 for percent, _ in rows)
    guest.shell("opcontrol --reset; opcontrol --separate=library --start; ./sha 0.6; ./Prime 0.4; timeout 1 guest_load hash wp512; opcontrol -h")
    assert re.search(r"\n +\d+ +[\d.]+ sha\n", summary := typed(guest, "opreport -t 2")) and "opcontrol" not in summary
    for said in typed(guest, "-p /mymod/modules"), typed(guest, "-p/usr/lib/debug"):
        assert re.search(r"wp512 +wp512 +wp512_\w+\n", said) and "could not be found" not in said
    # A sample may also find an interrupt at work on top of sixty.
    own, inside, percent, interrupts = re.search(r"\nvma +samples(?:.*\n)*[0-9a-f]{16} (\d+) +[\d.]+ +sha +sha +sixty\n"
                                                 r"  [0-9a-f]{16} (\d+) +([\d.]+) +sha +sha +sixty \[self\]\n((?:  ffff.*\n)*)-{79}\n", typed(guest, "-lwc")).groups()
    callees = int(inside) + sum(int(row.split()[1]) for row in interrupts.splitlines())
    assert own == inside and float(percent) == pytest.approx(100 * int(own) / callees, abs=0.001)
    typed(guest, "opreport -d >op2"), typed(guest, "-D none")
    assert re.search(r"\n[0-9a-f]{16} \d+ .* sixty\n  [0-9a-f]{16} \d+ +[\d.]+\n", guest.read("op2"))
    assert re.search(r"\nvma .*\n0+1\w+ \d+ .* sixty\n", guest.read("oprof.out"))
    guest.shell(line("-X --details") + " >out.xml")
    assert {"symboltable", "detailtable"} <= {child.tag for child in ElementTree.fromstring(guest.read("out.xml"))}
    guest.shell("cp -r /var/lib/oprofile/samples .")
    typed(guest, "--output-dir=annotated")
    assert "/* sixty total:" in guest.read(f"annotated{PROGRAMS}/split.c")
    # The guest has no Python, so the text is brought out for the real one.
    script(guest, "/bin/gprof2dot", "cat >calls"), script(guest, "/bin/dot", "cat")
    typed(guest, "gprof2dot")
    assert ':call_sixty" -> "' in run(conda_program("gprof2dot"), "-f", "oprofile", input=guest.read("calls")).stdout


@lab
@pytest.mark.long
def test_operf(guest):
    guest.shell(line("--system-wide") + " until grep -q SIGINT operf.out; do sleep 0.1; done; split 1")
    guest.shell("$(grep -o 'kill -SIGINT [0-9]*' operf.out); wait $!")
    first = samples(guest, "sixty")
    guest.shell("cp /bin/split CassandraDaemon; ./CassandraDaemon & pgrep() { pidof $2; }")
    guest.shell(line("CassandraDaemon") + " &>said & until grep -q started said; do sleep 0.1; done; sleep 4; killall CassandraDaemon; wait $!")
    assert 5 < samples(guest, "sixty") < 200 and samples(guest, "sixty", "session:previous") == first > 10
    guest.shell("cp /bin/split myapp")
    assert "cannot count LLC_MISSES" in typed(guest, "./myapp", status=1)
    guest.shell("operf --events=CPU_CLK_UNHALTED:10000000,PAGE_FAULTS:1 ./myapp 0.2")
    assert re.search(r"Counted PAGE_FAULTS .*\nProfiling through timer interrupt\n +PAGE_FAULTS:1\| +TIMER:0\|\n", guest.shell("opreport"))
    script(guest, "julia", "exec jit op=0,julia_function run=0,300")

    def run_julia():
        """A guest counts the time for which this machine did not run it as its own, so a run may have no sample."""
        typed(guest, "./julia")
        assert re.search(r"\d+\.jo +(jit +)?julia_function\n", guest.shell("opreport -l", status=None))

    eventually(run_julia, 90)


@lab
@pytest.mark.long
def test_an_archive_and_a_diff_across_a_rebuild(guest):
    script(guest, "vswitchd/ovs-vswitchd", 'echo "$*"')
    assert "--dpdk -c 0x1 -n 4 -- unix:db.sock --pidfile\n" in typed(guest, "operf -g ./vswitchd")
    guest.shell("cp /bin/split vswitchd/ovs-vswitchd; operf -g vswitchd/ovs-vswitchd 1")
    typed(guest, "oparchive -o")
    guest.shell("rm vswitchd/*; cp /bin/inlined vswitchd/ovs-vswitchd; operf vswitchd/ovs-vswitchd 1")
    typed(guest, "> oparchive.stats")
    stats = guest.read("oparchive.stats")
    assert re.search(r"diff % +linenr info", stats) and re.search(r"\+\+\+ +inlined.c:\d+ +outer\n", stats) and re.search(r"--- +--- +split.c:\d+ +sixty\n", stats)


@lab
def test_ocount(guest):
    guest.shell("cp /bin/fixed_work a.out")
    script(guest, "/bin/chrt", 'shift 2; exec "$@"')
    assert "cannot count CPU_CLK_UNHALTED" in typed(guest, "chrt -f 99") and "cannot count INST_RETIRED" in typed(guest, "-f temp_file", status=1)
    assert re.search(r"\n\tPAGE_FAULTS +\d+ +100.00\n", guest.shell(line("chrt -f 99").replace("CPU_CLK_UNHALTED", "PAGE_FAULTS")))
