"""A guest's programs are named from its disks, once it has dropped their tables from its memory."""

import contextlib
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from disk_lab import MIB, WHOLE, assert_whole_and_named, blank, drive, ext, large_program, overlay, qcow2, tool
from guests import WorkingGuest, assert_share, await_samples, await_share, busy_stacks, recording, stalled_disk
from support import PROGRAMS, build_program, eventually, info, report, run, share, virtprof, wait_until

pytestmark = pytest.mark.lab


def variant(program, path, number):
    """A copy of the program with another build id. Gives that id."""
    old = re.search(r"Build ID: (\w+)", run("readelf", "-n", program).stdout)[1]
    new = f"{number:02x}" * 20
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(program.read_bytes().replace(bytes.fromhex(old), bytes.fromhex(new)))
    path.chmod(0o755)
    return new


def split_off(program, debug_file):
    debug_file.parent.mkdir(parents=True, exist_ok=True)
    run("objcopy", "--only-keep-debug", program, debug_file)
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={debug_file}", program)


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    """What the guest has on ext4, under /disk."""
    folder, tree = tmp_path_factory.mktemp("build"), tmp_path_factory.mktemp("tree")
    large = large_program(folder, 4096, "-static", "-g")
    for number, name in enumerate(["plain", "image/bin/boxed", "image/bin/whole", "mini", "source"], 1):
        variant(large, tree / name, number)
    split_off(tree / "image/bin/boxed", tree / "symbols/usr/lib/debug/.build-id/02" / f"{'02' * 19}.debug")
    run("objcopy", "--remove-section=.note.gnu.build-id", large, tree / "linked")
    split_off(tree / "linked", tree / ".debug/linked.debug")
    run("objcopy", "--only-keep-debug", "--strip-debug", tree / "mini", folder / "table")
    run("xz", "-0", folder / "table")
    run("objcopy", "--strip-all", f"--add-section=.gnu_debugdata={folder}/table.xz", tree / "mini")
    (tree / "other").write_bytes((tree / "source").read_bytes().replace(b"stage_of", b"wrong_in").replace(b"\5" * 20, b"\6" * 20))
    build_program("jit.c", tree / "image/bin", "-static")
    (tree / "image/tmp").mkdir()
    return tree


@pytest.fixture(scope="module")
def images(tree, tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    run(tool("sfdisk"), blank(folder / "raw", 128 * MIB), input="start=2048")
    overlay(folder / "top", qcow2(ext(tree, folder / "raw", "-b", 4096, at=MIB, size=127 * MIB)).name, "qcow2", 128 * MIB)
    run(tool("mkfs.btrfs"), "-q", "--rootdir", tree / "image", blank(folder / "btrfs", 128 * MIB))
    return folder


@pytest.fixture(scope="module")
def guest(images):
    drives = [*drive(images / "top", ",snapshot=on"), *drive(blank(images / "first", 40 * MIB), ",format=raw,cache=none"),
              *drive(qcow2(blank(images / "second", 320 * MIB)), ",id=second"), *drive(images / "btrfs", ",format=raw")]
    modules = ["crc32c_generic", "ext4", "xfs", "btrfs", "dm-mod", "overlay"]
    with WorkingGuest(files=[tool("lvm"), tool("mkfs.xfs")], modules=modules, qemu_args=drives) as booted:
        booted.shell("for module in $(cat /mod/order); do insmod $module; done 2>/dev/null; mkdir /disk /box /xfs /btrfs /run", status=None)
        booted.shell("mount -t ext4 /dev/vda1 /disk && mkdir /disk/upper /disk/work")
        booted.shell("mount -t overlay -o lowerdir=/disk/symbols:/disk/image,upperdir=/disk/upper,workdir=/disk/work box /box")
        yield booted


@pytest.fixture
def profile(tmp_path, monkeypatch):
    """Each test starts with an empty cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "profile"


def cached(profile):
    return sorted(path.parent.name + path.name for path in (profile.parent / "cache").rglob("*") if path.is_file())


@contextlib.contextmanager
def evicted(guest, command, sync="sync"):
    with guest.running(f"exec {command}") as (pid,):
        guest.until(f"[ $(cut -d ' ' -f 14 /proc/{pid}/stat) -ge 10 ]")
        guest.shell(f"{sync}; echo 3 >/proc/sys/vm/drop_caches")
        yield pid


def record_whole(guest, profile, process, options=""):
    with recording(guest, profile, options):
        eventually(lambda: assert_whole_and_named(profile, process))
    assert_whole_and_named(profile, process)


def record_unnamed(guest, profile, cause, options):
    """Gives what the recorder said."""
    with recording(guest, profile, options, stderr=subprocess.PIPE, text=True) as recorder:
        await_samples(profile, 200)
    facts = info(profile)
    assert facts["unnamed"][cause] == facts["unnamed"]["total"] > 100
    assert facts["recovered_stacks"] > 100, "the code that runs is in memory, though its tables are not"
    return recorder.stderr.read()


def test_ext4_in_a_chain_with_a_snapshot(guest, images, profile):
    with evicted(guest, "/disk/plain"):
        record_unnamed(guest, profile, "not_in_guest_memory", ",disk=none")
        assert cached(profile) == []
        record_whole(guest, profile, "plain")
        assert cached(profile) == ["01" * 20]
        assert all(path.stat().st_mode & 0o77 == 0 for path in (profile.parent / "cache").rglob("*"))
        assert report(profile, "--sort", "line", "--process", "plain")["rows"][0]["line"].startswith("large.cc:")
        record_whole(guest, profile, "plain", f",disk={blank(images / 'nothing')}")
    assert not any(row["symbol"].startswith("[") for row in report(profile, "--process", "plain")["rows"])


def test_cache_keeps_to_its_size(guest, tree, profile, monkeypatch):
    monkeypatch.setenv("VIRTPROF_CACHE_SIZE", str((tree / "plain").stat().st_size * 3 // 2))
    for name, number in ("plain", "01"), ("source", "05"):
        with evicted(guest, f"/disk/{name}"):
            record_whole(guest, profile, name)
        assert cached(profile) == [number * 20]


def test_another_file_in_the_cache_under_its_build_id_is_not_used(guest, tree, profile):
    place = profile.parent / "cache/virtprof/guest-files/.build-id/01" / ("01" * 19)
    place.parent.mkdir(parents=True)
    place.parents[2].chmod(0o700)
    place.write_bytes((tree / "plain").read_bytes().replace(b"stage_of", b"wrong_in").replace(b"\xcc" * 200, b"\x90" * 200))
    with evicted(guest, "/disk/plain"):
        record_whole(guest, profile, "plain")
    assert place.read_bytes() == (tree / "plain").read_bytes()


@pytest.mark.parametrize("name", ["linked", "mini"])
def test_debuglink_without_a_build_id_and_minidebuginfo(guest, profile, name):
    with evicted(guest, f"/disk/{name}"):
        record_whole(guest, profile, name)


def test_xfs_in_a_volume_that_is_striped_and_was_extended(guest, profile):
    guest.shell("export DM_DISABLE_UDEV=1; lvm vgcreate group /dev/vdb /dev/vdc && lvm lvcreate -i 2 -L 64M -n data group")
    guest.shell("lvm lvextend -i 1 -l +100%FREE group/data && mkfs.xfs -qK -l size=64m /dev/group/data && mount -t xfs /dev/group/data /xfs")
    # The root's files are in the first quarter, which is mostly striped, and a folder's in the next.
    guest.shell("cp /disk/plain /xfs/first && mkdir /xfs/more")
    # Written backwards, it has more extents than fit in its inode.
    guest.shell("for i in $(seq 40 -1 0); do dd if=/disk/source of=/xfs/more/second bs=64k count=1 skip=$i seek=$i conv=notrunc,fsync; done 2>/dev/null")
    guest.shell("chmod +x /xfs/more/second && cmp /disk/source /xfs/more/second && umount /xfs && mount -t xfs /dev/group/data /xfs")
    for path in "first", "more/second":
        with evicted(guest, f"/xfs/{path}"):
            record_whole(guest, profile, Path(path).name)


def test_container_with_its_debug_file_in_another_layer(guest, profile):
    with evicted(guest, "chroot /box /bin/boxed"):
        record_whole(guest, profile, "boxed")
    assert report(profile, "--sort", "line", "--process", "boxed")["rows"][0]["line"].startswith("large.cc:")
    assert "volatile int i" in virtprof("annotate", "-i", profile, "burn", "--source", PROGRAMS).stdout


def test_root_leads_into_a_containers_layer(guest, tree, profile, tmp_path):
    shutil.copytree(tree / "image", tmp_path / "root/disk/image")
    with evicted(guest, "chroot /box /bin/whole"):
        record_whole(guest, profile, "whole", f",disk=none,root={tmp_path}/root")


def test_perf_map_of_a_container_that_is_only_on_the_disk(guest, profile):
    guest.shell("yes '1000 10 padding' | head -n 2000 >/disk/padding")
    # The shell keeps the map's name in memory, as a runtime does that goes on writing to it.
    command = 'chroot /box /bin/jit "map=@0 b generated" "map=$(printf "\\n ")" run=0,600000'
    with evicted(guest, command, sync="map=$(echo /box/tmp/perf-*.map); cat /disk/padding >>$map; exec 7<$map; sync"), recording(guest, profile):
        await_share(profile, lambda frames: "generated_[j]" in frames, 90, "--process", "jit")
    guest.shell("exec 7<&-")


@contextlib.contextmanager
def without_writeback(guest):
    guest.shell("echo 0 >/proc/sys/vm/dirty_writeback_centisecs")
    try:
        yield
    finally:
        guest.shell("sync; echo 500 >/proc/sys/vm/dirty_writeback_centisecs")


@pytest.mark.parametrize("replace", ["rm /disk/new; cp /disk/source /disk/new", "cat /disk/source >/disk/new"], ids=["new inode", "in place"])
def test_older_file_on_the_disk_is_not_taken(guest, tree, profile, replace):
    guest.shell("cp /disk/other /disk/new; chmod +x /disk/new; sync; fsfreeze --freeze /disk; fsfreeze --unfreeze /disk")
    with without_writeback(guest):
        guest.shell(replace)
        with guest.running("exec /disk/new"), recording(guest, profile):
            eventually(lambda: assert_whole_and_named(profile, "new"))
            assert "wrong_in" not in str(busy_stacks(profile))
            guest.shell("sync; fsfreeze --freeze /disk; fsfreeze --unfreeze /disk")
            wait_until(lambda: cached(profile))
    [kept] = (profile.parent / "cache").rglob("05/*")
    assert cached(profile) == ["05" * 20] and kept.read_bytes() == (tree / "source").read_bytes()


def test_memory_and_disk_each_have_a_part(guest, tree, profile):
    """The name of one function is changed in a page that is never written out, and the rest is dropped."""
    at = (tree / "source").read_bytes().rindex(b"\0burn\0") + 1
    guest.shell("cp /disk/source /disk/mixed; sync; fsfreeze --freeze /disk; fsfreeze --unfreeze /disk")
    with without_writeback(guest):
        guest.shell(f"printf turn | dd of=/disk/mixed bs=1 seek={at} conv=notrunc")
        with evicted(guest, "/disk/mixed", sync=":"), recording(guest, profile):
            await_share(profile, lambda frames: "turn" in frames and WHOLE([*frames, "burn"]), 95, "--process", "mixed")
    assert cached(profile) == []


def damaged_copy(images, name, change):
    content = bytearray((images / "raw").read_bytes())
    (images / name).write_bytes(change(content) or content)
    return f",disk={images / name}"


def test_cut_and_changed_images_end_in_the_ledger(guest, tree, images, profile):
    program = (tree / "plain").read_bytes()
    names = program.index(b"stage_of") // 4096 * 4096 + 8192
    with evicted(guest, "/disk/plain"):
        said = record_unnamed(guest, profile, "guest_disk_failed", damaged_copy(images, "cut", lambda disk: disk[:disk.index(program[:4096]) + MIB]))
        assert said.count("cut short") == 1
        for change in (lambda disk: disk.replace(b"\1" * 20, b"\7" * 20), lambda disk: disk.replace(b"\xcc" * 200, b"\x90" * 200),
                       lambda disk: disk.replace(program[names:names + 4096], bytes(4096))):
            record_unnamed(guest, profile, "not_on_guest_disk", damaged_copy(images, "changed", change))
    assert cached(profile) == []


def test_unknown_file_system_gets_one_line(guest, profile):
    guest.shell("mount -t btrfs /dev/vdd /btrfs")
    with evicted(guest, "/btrfs/bin/whole"):
        said = record_unnamed(guest, profile, "guest_disk_failed", "")
    assert len(re.findall("from btrfs, .*root=DIR", said)) == 1


def test_disk_that_cannot_be_opened_is_refused(guest, profile):
    for options, status, cause in ((",disk=/absent", 1, "cannot read disk=/absent"), (",disk=/tmp", 1, "cannot read disk=/tmp"), (",disk=none,disk=/tmp", 2, "contradicts")):
        assert cause in virtprof("record", "-o", profile, "--guest", f"qemu:{guest.socket}{options}", status=status).stderr


def test_process_that_ends_before_its_file_comes_is_named(guest, profile):
    def check():  # a busy machine may take longer over this than a sample waits
        shutil.rmtree(profile.parent / "cache", ignore_errors=True)
        guest.shell("echo 3 >/proc/sys/vm/drop_caches")
        with recording(guest, profile) as recorder, stalled_disk(recorder):
            guest.shell("/disk/plain & until [ $(cut -d ' ' -f 14 /proc/$!/stat) -ge 60 ]; do sleep 0.1; done; kill -9 $!; wait", status=None)
        assert_share(busy_stacks(profile, "--process", "plain"), WHOLE, 70, samples=50)
        assert "guest_disk_slow" not in info(profile)["stacks"] | info(profile)["unnamed"]

    eventually(check)


def test_sampling_goes_on_while_a_disk_hangs(guest, profile):
    with recording(guest, profile) as recorder, contextlib.ExitStack() as workload:
        with stalled_disk(recorder):
            workload.enter_context(evicted(guest, "/disk/plain"))
            await_samples(profile, 300, "--process", "plain")
            assert info(profile)["unnamed"]["guest_disk_slow"] > 100
        await_share(profile, WHOLE, 30, "--process", "plain")
    assert "reader_behind" not in info(profile)["lost"]
    assert share(busy_stacks(profile, "--process", "plain"), WHOLE) > 70, "the view names them from the cache"
