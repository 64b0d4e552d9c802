"""System-wide recording, which runs inside lab guests only."""

import re

import pytest
from guests import WorkingGuest, assert_kernel_names, assert_share, in_order, only, without_start_and_exit
from support import BUILD, VIRTPROF, build_program, folded, info, report, run, share, with_more_time

pytestmark = pytest.mark.lab


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    files = [VIRTPROF, *(build_program(name, folder) for name in ("split.c", "guest_load.c"))]
    files.append(build_program("stacks.c", folder))
    files.append(run("gcc", "-print-file-name=libmicrohttpd.so.12").stdout.strip())  # loaded on demand, so ldd misses it
    with WorkingGuest(files=files, modules=["algif_hash", "wp512", "rmd160"], cpus=2) as guest:
        guest.shell("insmod /mod/af-alg.ko && insmod /mod/algif-hash.ko && mount -t cgroup2 none /sys/fs/cgroup")
        guest.shell("sysctl -w crypto.af_alg_restrict=0", status=None)  # newer kernels have it
        guest.shell("cp /bin/split /bin/inside; cp /bin/split /bin/outside")
        yield guest


@pytest.fixture
def profile(tmp_path):
    return tmp_path / "profile"


def processes(profile):
    return {row["process"] for row in report(profile, "--sort", "process")["rows"] if row["self"] > 20}


def test_the_whole_system_with_old_and_new_processes(host, profile):
    def check():
        assert {"guest_load", "split"} <= processes(profile)
        assert share(without_start_and_exit(folded(profile, "--process", "split")), in_order("_start", "main", "call_")) > 85
        assert_share(only(folded(profile), in_order("guest_load", "vfs_read")), in_order("main", "make_calls", "vfs_read"), 95, 60)

    # `split` starts once there is a profile. The two share a CPU, which leaves the other one idle at times.
    with host.running("exec taskset 2 guest_load calls", "until [ -s /tmp/profile ]; do sleep 0.2; done; exec taskset 2 split"):
        host.record_inside_until(profile, "-a -F 299", check)
    assert "in place of cycles: no PMU" in host.shell("cat /tmp/said") and info(profile)["idle"] > 0
    assert_kernel_names(profile, host.read("/proc/kallsyms"))


@pytest.mark.long
def test_one_cpu(host, profile):
    with host.running("taskset 1 outside", "taskset 2 inside"):
        host.until("pidof inside && pidof outside")
        host.record_inside_until(profile, "-C 1 -F 299", lambda: assert_share(folded(profile, "--process", "inside"), in_order("main"), 90, 50))
    assert {row["cpu"] for row in report(profile, "--sort", "cpu")["rows"]} == {1} and not folded(profile, "--process", "outside")


def test_a_cgroup_and_those_below_it(host, profile):
    host.shell("mkdir -p /sys/fs/cgroup/shop/web")
    remedy = host.shell("virtprof record --cgroup shop", status=1).partition("as in: ")[2]
    host.shell(remedy.strip())
    with host.running("echo 0 >/sys/fs/cgroup/shop/web/cgroup.procs; exec inside", "outside"):
        host.record_inside_until(profile, "--cgroup shop -F 299", lambda: assert_share(folded(profile), in_order("_start", "main", "call_"), 90, 100))
    assert {frames[0] for frames, _ in folded(profile)} == {"inside"}
    assert "no cgroup" in host.shell("virtprof record --cgroup absent", status=1)


@pytest.mark.long
def test_modules_that_come_and_go(host, profile):
    def check(seconds):
        turn = f"insmod /mod/$m.ko; cp /bin/guest_load /tmp/$m; timeout {2 * seconds} /tmp/$m hash $m; until rmmod $m; do sleep 0.1; done"
        host.record_inside(profile, f"-a -F 99 -- sh -c 'for m in wp512 rmd160; do {turn}; done'")
        for name in "wp512", "rmd160":
            assert_share(folded(profile, "--process", name), in_order("main", "run_hash", f"{name}_"), 50, 20)

    with_more_time(check)
    for name, other in (("wp512", "rmd160"), ("rmd160", "wp512")):
        assert share(folded(profile, "--process", name), in_order(f"{other}_")) == 0
        assert report(profile, "--process", name, "--sort", "image")["rows"][0]["image"] == f"[{name}]"


@pytest.mark.parametrize("target, loaded", [("-a", "before"), ("", "during"), pytest.param("-a", "during", marks=pytest.mark.long),
                                            pytest.param("", "before", marks=pytest.mark.long)])
def test_bpf_programs(host, profile, target, loaded):
    def check(seconds):
        if loaded == "during":
            host.record_inside(profile, f"{target} -F 199 -- timeout {seconds} guest_load bpf", status=None)
        else:
            with host.running("exec guest_load bpf") as (pid,):
                host.until(f"grep -q prog_tag /proc/{pid}/fdinfo/*")
                host.record_inside(profile, f"{target or f'-p {pid}'} -F 199 --duration {seconds}")
        assert_share(folded(profile, "--process", "guest_load"), in_order("run_bpf", "bpf_test_run"), 60, 20)

    with_more_time(check)
    top = report(profile, "--process", "guest_load")["rows"][0]
    assert top["image"] == "[bpf]" and re.fullmatch(r"bpf_prog_\w+_multiply", top["symbol"])


@pytest.mark.parametrize("when", ["before", "during"])
@pytest.mark.long
def test_ftrace_and_kprobe_trampolines(host, profile, when):
    tracing = "/sys/kernel/tracing"
    host.shell(f"mount -t tracefs none {tracing}; cd {tracing}; echo vfs_read >set_ftrace_filter")
    # Past the function's first instruction, which ftrace would serve.
    host.shell("for at in $(seq 5 20); do echo p:spot vfs_write+$at >kprobe_events && break; done 2>/dev/null")
    start = "echo function >current_tracer; echo 1 >events/kprobes/spot/enable"
    host.shell(start if when == "before" else ":")
    host.record_inside(profile, f"-a -F 999 -- sh -c '{start}; timeout 2 dd if=/dev/zero of=/dev/null bs=1; :'")
    host.shell("echo nop >current_tracer; echo 0 >events/kprobes/spot/enable; echo >kprobe_events; cd /")
    rows = {(row["image"], row["symbol"]) for row in report(profile, "--process", "dd")["rows"]}
    assert ("[ftrace]", "ftrace_trampoline") in rows and rows & {("[kprobes]", f"kprobe_{kind}_page") for kind in ("insn", "optinsn")}
    assert not [row for row in report(profile, "--process", "dd", "--sort", "mode,image")["rows"] if row["self"] and row["image"] == "[unknown]"]


@pytest.mark.long
def test_code_that_a_module_generates(host, profile, tmp_path):
    settings = "/sys/module/generator/parameters"
    host.load_own_module("generator", tmp_path)
    start = int(host.shell(f"cat {settings}/start"))
    mapping, work = f"made:{start:#x}:{start + 16:#x}", f"echo 600 >{settings}/run"
    host.record_inside(profile, f"-F 199 -- sh -c '{work}'")
    assert int(report(profile, "--sort", "address")["rows"][0]["address"], 16) in range(start, start + 16)
    assert info(profile)["unnamed"]["no_mapping"] > 20
    assert report(profile, "--add-mapping", mapping)["rows"][0]["symbol"] == "made"

    rename = f"echo add_mapping again {start:#x} {start + 16:#x} >/tmp/pipe"
    host.record_inside(profile, f"-a -F 199 --add-mapping {mapping} --control /tmp/pipe -- sh -c '{work}; {rename}; {work}'")
    stacks = only(folded(profile), lambda frames: frames[-1] in ("made_[k]", "again_[k]"))
    assert 25 < share(stacks, lambda frames: frames[-1] == "made_[k]") < 75
    assert report(profile, "--symbol", "made")["rows"][0]["image"] == "[mappings]"


def test_the_stack_copier_on_this_kernel(host, profile):
    def check(seconds):
        host.record_inside(profile, f"-F 49 -- stacks 'large frame' {seconds}")
        assert_share(without_start_and_exit(folded(profile)), in_order("_start", "main", "one_large_frame", "burn"), 80, 10)

    with_more_time(check)
    assert "BPF" in info(profile)["machines"][0]["method"]


def test_a_full_disk_keeps_the_whole_chunks(host, profile):
    host.shell("mkdir /small && mount -t tmpfs -o size=64k none /small")
    with host.running("guest_load calls"):
        assert "No space left" in host.shell("virtprof record -a -F 499 -o /small/profile", status=1)
    profile.write_bytes(host.read_bytes("/small/profile"))
    assert not info(profile)["complete"] and info(profile)["samples"] > 0


def test_an_ordinary_user_is_told_the_remedy(host):
    host.shell("mkdir -p /etc; echo 'user:x:1000:1000::/tmp:/bin/sh' >/etc/passwd; chmod 777 /tmp; chmod 755 /")
    said = host.shell("su user -c 'virtprof record -o /tmp/mine -a'", status=1)
    assert "perf_event_paranoid" in said and "sysctl" in said


@pytest.mark.long
def test_the_32_bit_recorder_on_a_32_bit_kernel(tmp_path, profile):
    if not (BUILD / "i386/virtprof").exists():
        pytest.skip("there is no 32-bit build: make build32")
    files = [BUILD / "i386/virtprof", BUILD / "i386/virtprof-agent"]
    files += [build_program(name, tmp_path, "-m32") for name in ("split.c", "guest_load.c")]
    with WorkingGuest("686-pae", files=files, modules=["virtio_console"], agent=True) as guest:
        with guest.running("split", "guest_load calls", "virtprof-agent"):
            guest.record_inside(profile, "-a -F 299 --duration 3")
            assert "sixty" in guest.shell("virtprof report -i /tmp/profile")
            guest.record_agent(tmp_path / "streamed", lambda: assert_share(folded(tmp_path / "streamed", "--process", "split"), in_order("main"), 90))
        for path in profile, tmp_path / "streamed":
            assert share(folded(path, "--process", "split"), in_order("_start", "main", "call_")) > 90
            assert share(only(folded(path), in_order("guest_load", "vfs_read")), in_order("main", "vfs_read")) > 90
        assert_kernel_names(profile, guest.read("/proc/kallsyms"))


@pytest.mark.long
def test_the_daemon_and_its_history(host):
    """It sets the clock, so it comes last."""
    host.shell("mkdir -p /var/lib; ifconfig lo up; date -s 01:59:00")
    with host.running("split"):
        for _ in "before two", "after two":
            host.shell("virtprof daemon --dir /var/lib/virtprof" + " --duration 1; ended=$?; date -s 02:10:00; [ $ended = 0 ]")
    host.shell("date -s 03:05:00")
    assert "sixty" in host.shell("virtprof report -i /var/lib/virtprof --since 02:00 --until 02:15")
    compared = host.shell("virtprof diff /var/lib/virtprof --old 01:00,02:00 --new 02:00,03:00")
    assert re.search(r"host: [1-9]\d* samples before, [1-9]\d* after", compared)
    with host.running("LD_LIBRARY_PATH=/bin virtprof serve /var/lib/virtprof"):
        host.shell("until wget -qO /tmp/page http://127.0.0.1:7171/; do sleep 0.2; done; grep -q sixty /tmp/page", timeout=60)
