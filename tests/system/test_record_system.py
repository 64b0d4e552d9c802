"""System-wide recording, which runs inside lab guests only."""

import pytest
from guests import WorkingGuest, assert_kernel_names, in_order, only
from support import BUILD, VIRTPROF, build_program, folded, info, report, share

pytestmark = pytest.mark.lab


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    files = [VIRTPROF, *(build_program(name, folder) for name in ("split.c", "guest_load.c"))]
    with WorkingGuest(files=files, modules=["algif_hash", "wp512", "rmd160"], cpus=2) as guest:
        guest.shell("insmod /mod/af-alg.ko && insmod /mod/algif-hash.ko && mount -t cgroup2 none /sys/fs/cgroup")
        guest.shell("cp /bin/split /bin/inside; cp /bin/split /bin/outside")
        yield guest


@pytest.fixture
def profile(tmp_path):
    return tmp_path / "profile"


def processes(profile):
    return {row["process"] for row in report(profile, "--sort", "process")["rows"] if row["self"] > 20}


def test_the_whole_system_with_old_and_new_processes(host, profile):
    with host.running("guest_load calls"):
        said = host.record_inside(profile, "-a -F 299 -- sh -c 'split 1; sleep 1'")
    assert "in place of cycles: no PMU" in said
    assert {"guest_load", "split", "[idle]"} <= processes(profile)
    assert share(folded(profile, "--process", "split"), in_order("_start", "main", "call_")) > 85
    assert share(only(folded(profile), in_order("guest_load", "vfs_read")), in_order("main", "make_calls", "vfs_read")) > 95
    assert_kernel_names(profile, host.read("/proc/kallsyms"))


def test_one_cpu(host, profile):
    with host.running("taskset 1 outside", "taskset 2 inside"):
        host.record_inside(profile, "-C 1 -F 299 --duration 1")
    assert processes(profile) - {"virtprof"} == {"inside"}


def test_a_cgroup_and_those_below_it(host, profile):
    host.shell("mkdir -p /sys/fs/cgroup/shop/web")
    remedy = host.shell("virtprof record --cgroup shop", status=1).partition("as in: ")[2]
    host.shell(remedy.strip())
    with host.running("echo 0 >/sys/fs/cgroup/shop/web/cgroup.procs; exec inside", "outside"):
        host.record_inside(profile, "--cgroup shop -F 299 --duration 1")
    assert processes(profile) == {"inside"}
    assert share(folded(profile), in_order("_start", "main", "call_")) > 90
    assert "no cgroup" in host.shell("virtprof record --cgroup absent", status=1)


def test_modules_that_come_and_go(host, profile):
    turn = "insmod /mod/$m.ko; cp /bin/guest_load /tmp/$m; timeout 1 /tmp/$m hash $m; until rmmod $m; do sleep 0.1; done"
    host.record_inside(profile, f"-a -F 299 -- sh -c 'for m in wp512 rmd160; do {turn}; done'")
    for name, other in (("wp512", "rmd160"), ("rmd160", "wp512")):
        stacks = folded(profile, "--process", name)
        assert share(stacks, in_order("main", "run_hash", f"{name}_")) >= 50 and share(stacks, in_order(f"{other}_")) == 0
        assert report(profile, "--process", name, "--sort", "image")["rows"][0]["image"] == f"[{name}]"


def test_a_full_disk_keeps_the_whole_chunks(host, profile):
    host.shell("mkdir /small && mount -t tmpfs -o size=12k none /small")
    with host.running("guest_load calls"):
        assert "No space left" in host.shell("virtprof record -a -F 299 -o /small/profile", status=1)
    profile.write_bytes(host.read_bytes("/small/profile"))
    assert not info(profile)["complete"] and info(profile)["samples"] > 0


def test_an_ordinary_user_is_told_the_remedy(host):
    host.shell("mkdir -p /etc; echo 'user:x:1000:1000::/tmp:/bin/sh' >/etc/passwd; chmod 777 /tmp; chmod 755 /")
    said = host.shell("su user -c 'virtprof record -o /tmp/mine -a'", status=1)
    assert "perf_event_paranoid" in said and "sysctl" in said


def test_the_32_bit_recorder_on_a_32_bit_kernel(tmp_path, profile):
    if not (BUILD / "i386/virtprof").exists():
        pytest.skip("there is no 32-bit build: make build32")
    files = [BUILD / "i386/virtprof", BUILD / "i386/virtprof-agent"]
    files += [build_program(name, tmp_path, "-m32") for name in ("split.c", "guest_load.c")]
    with WorkingGuest("686-pae", files=files, modules=["virtio_console"], agent=True) as guest:
        with guest.running("split", "guest_load calls", "virtprof-agent"):
            guest.record_inside(profile, "-a -F 299 --duration 3")
            assert "sixty" in guest.shell("virtprof report -i /tmp/profile")
            guest.record_agent(tmp_path / "streamed", 3)
        for path in profile, tmp_path / "streamed":
            assert share(folded(path, "--process", "split"), in_order("_start", "main", "call_")) > 90
            assert share(only(folded(path), in_order("guest_load", "vfs_read")), in_order("main", "vfs_read")) > 90
        assert_kernel_names(profile, guest.read("/proc/kallsyms"))
