"""Files are copied out of disk images, by the real fetcher and its helpers but with no guest."""

import contextlib
import os
import random
import shutil
import signal
import socket
import subprocess
import zlib
from pathlib import Path

import pytest

from disk_lab import MIB, blank, drive, ext, overlay, qcow2, tool, with_cache
from lab import Machine
from support import BUILD, descendants, run, wait_until

pytestmark = pytest.mark.parsers
RANDOM = random.Random(18)
FILES = {
    "usr/bin/program": RANDOM.randbytes(3 * MIB + 17),
    "usr/bin/tiny": b"fits in an inode",
    "usr/bin/sparse": b"start" + bytes(MIB) + b"middle" + bytes(MIB),
    **{f"usr/many/file-with-a-name-that-fills-blocks-{number}": b"%d" % number for number in range(600)},
}
LINKS = {"bin": "usr/bin", "usr/absolute": "/usr/bin/program", "usr/outside": "../../../../usr/bin/tiny", "loop": "loop",
         "usr/long": "./" * 100 + "bin/tiny", "host": "/etc/passwd"}
ANSWERS = {**{path: FILES[path] for path in [*FILES][:3] + [*FILES][3::150] + [*FILES][-1:]},
           "bin/program": FILES["usr/bin/program"], "usr/absolute": FILES["usr/bin/program"], "usr/outside": FILES["usr/bin/tiny"],
           "usr/long": FILES["usr/bin/tiny"], "loop": None, "host": None, "usr/bin": None, "usr/bin/absent": None, "usr/bin/tiny/under": None}


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tree")
    for path, content in FILES.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
    for path, target in LINKS.items():
        (folder / path).symlink_to(target)
    return folder


class Copier:
    """tests/tools/disk_copy.c, with the helpers beside it."""

    def __init__(self, folder):
        self.folder = folder
        self.program = shutil.copy(BUILD / "tests/tools/disk_copy", folder)
        for helper in "virtprof-disk", "virtprof-confine.so":
            (folder / helper).symlink_to(BUILD / helper)
        self.environment = with_cache(folder)

    def copy(self, paths, *images, pid=0):
        """For each path: the status, the copy's checksum, and what the user would be told."""
        said = run(self.program, pid, *images, input="".join(f"0 {path}\n" for path in paths), env=self.environment).stdout
        return [(status, int(checksum), trouble) for status, checksum, trouble in (line.split(" ", 2) for line in said.splitlines())]

    def assert_tree(self, *images, pid=0):
        wanted = [("no_file", 0, "; ") if content is None else ("copied", zlib.crc32(content), "; ") for content in ANSWERS.values()]
        assert dict(zip(ANSWERS, self.copy(ANSWERS, *images, pid=pid))) == dict(zip(ANSWERS, wanted))

    def refusal(self, *images, pid=0):
        [(status, checksum, trouble)] = self.copy(["usr/bin/program"], *images, pid=pid)
        assert status in ("no_disk", "failed") and checksum == 0 and trouble.split("; ")[-1], "there is a remedy"
        return trouble


@pytest.fixture
def copier(tmp_path):
    return Copier(tmp_path)


def prototype(folder):
    """The folder's content, as mkfs.xfs takes it."""
    lines = [f"{path.name} l--777 0 0 {os.readlink(path)}" if path.is_symlink()
             else f"{path.name} d--755 0 0\n{prototype(path)}" if path.is_dir()
             else f"{path.name} ---755 0 0 {path}" for path in sorted(folder.iterdir())]
    return "\n".join([*lines, "$"])


def xfs(tree, image, *options):
    image.with_suffix(".list").write_text(f"-\n0 0\nd--755 0 0\n{prototype(tree)}\n")
    run(tool("mkfs.xfs"), "-q", *options, "-p", image.with_suffix(".list"), blank(image, 310 * MIB))
    return image


@pytest.mark.parametrize("options", ["-b 4096", "-b 1024", "-O ^extent,^64bit,^metadata_csum -I 128", "-b 4096 -O bigalloc -C 16384"])
def test_ext(copier, tree, tmp_path, options):
    copier.assert_tree(ext(tree, blank(tmp_path / "disk"), *options.split()))


def test_file_within_its_inode(copier, tree, tmp_path):
    assert copier.copy(["usr/long"], ext(tree, blank(tmp_path / "disk"), "-O", "inline_data")) == [("copied", zlib.crc32(FILES["usr/bin/tiny"]), "; ")]


@pytest.mark.parametrize("options", ["", "-i nrext64=1 -m rmapbt=1", "-m bigtime=0,reflink=0 -i sparse=0", "-m crc=0", "-s size=4096 -d agcount=3"])
def test_xfs(copier, tree, tmp_path, options):
    copier.assert_tree(xfs(tree, tmp_path / "disk", *options.split()))


@pytest.mark.parametrize("table, start", [
    ("start=2048", 2048),
    ("size=2M\ntype=extended\nsize=2M\nsize=2M\nstart=30720", 30720),
    ("label: gpt\nsize=2M\nstart=8192", 8192),
], ids=["primary", "logical", "gpt"])
def test_partitions(copier, tree, tmp_path, table, start):
    run(tool("sfdisk"), blank(tmp_path / "disk", 48 * MIB), input=table)
    copier.assert_tree(ext(tree, tmp_path / "disk", at=start * 512))


def test_sectors_of_4096_bytes(copier, tree, tmp_path):
    run(tool("fdisk"), "-b", 4096, blank(tmp_path / "disk"), input="g\nn\n1\n256\n\nw\n")
    copier.assert_tree(ext(tree, tmp_path / "disk", "-b", 4096, at=MIB))


@pytest.mark.parametrize("options", ["", "-c", "-c -o compression_type=zstd,extended_l2=on", "-o compat=0.10,cluster_size=512"])
def test_qcow2(copier, tree, tmp_path, options):
    copier.assert_tree(qcow2(ext(tree, blank(tmp_path / "a disk, \"named\" oddly.raw")), *options.split()))


def half_and_half(tree, folder):
    """An old base, and the difference from that to the tree's image."""
    whole = ext(tree, blank(folder / "whole")).read_bytes()
    (folder / "base").write_bytes(b"".join(whole[at:at + 65536] if at // 65536 % 2 else b"\xaa" * 65536 for at in range(0, len(whole), 65536)))
    run(tool("qemu-img"), "rebase", "-b", "base", "-F", "raw", overlay(folder / "middle", "whole"))
    return folder / "base", folder / "middle"


def test_chain_that_is_named(copier, tree, tmp_path):
    base, middle = half_and_half(tree, tmp_path)
    top = overlay(tmp_path / "top", middle, "qcow2")
    copier.assert_tree(base, top, middle)
    assert f"{middle} names the backing file base" in copier.refusal(top, middle)


@pytest.mark.lab
@pytest.mark.parametrize("options", ["", ",cache=none"])
def test_chain_that_a_vmm_holds(copier, tree, tmp_path, options):
    top = overlay(tmp_path / "top", half_and_half(tree, tmp_path)[1], "qcow2")
    with Machine([*drive(blank(tmp_path / "empty"), ",format=raw"), *drive(top, options), "-D", tmp_path / "log"]) as machine:
        copier.assert_tree(pid=machine.pid)
        copier.assert_tree(top, pid=machine.pid)
        assert "has no partition table" in copier.refusal(tmp_path / "empty", pid=machine.pid)
        for name in "top", "middle", "base":
            (tmp_path / name).unlink()
        copier.assert_tree(pid=machine.pid)


@pytest.mark.lab
def test_snapshot_on(copier, tree, tmp_path):
    """Half of the disk is in a deleted overlay that does not name its base."""
    base, _ = half_and_half(tree, tmp_path)
    whole = (tmp_path / "whole").read_bytes()
    with Machine([*drive(blank(tmp_path / "other"), ",format=raw,snapshot=on"), *drive(base, ",format=raw,snapshot=on,id=disk")]) as machine:
        for at in range(0, len(whole), 2 * 65536):
            (tmp_path / "piece").write_bytes(whole[at:at + 65536])
            machine.hmp(f'qemu-io disk "write -s {tmp_path}/piece {at} 65536"')
        machine.hmp('qemu-io disk "flush"')
        copier.assert_tree(pid=machine.pid)


def test_image_that_names_a_host_file_gets_nothing(copier, tree, tmp_path):
    secret = ext(tree, blank(tmp_path / "secret"))
    secret.chmod(0o644)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(tmp_path / "nbd"))
        server.listen()
        server.setblocking(False)
        for name in secret, "secret", f'json:{{"driver":"file","filename":"{secret}"}}', f"nbd:unix:{tmp_path}/nbd", "hostile":
            assert "backing file" in copier.refusal(overlay(tmp_path / "hostile", name)), name
        run(tool("qemu-img"), "create", "-f", "qcow2", "-o", f"data_file={tmp_path}/data,data_file_raw=on", tmp_path / "hostile", "32M")
        secret.rename(tmp_path / "data")
        assert "cannot be read" in copier.refusal(tmp_path / "hostile")
        with pytest.raises(BlockingIOError):
            server.accept()


@contextlib.contextmanager
def caught_at_work(copier, *arguments):
    """Stops the fetcher while its helpers have the images open, and gives those. They must end once it goes on."""
    with subprocess.Popen([copier.program, *map(str, arguments)], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=copier.environment) as process:
        while True:
            print("0 usr/bin/tiny", file=process.stdin, flush=True)
            assert process.stdout.readline().startswith("copied")
            fetcher = int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())
            os.kill(fetcher, signal.SIGSTOP)
            wait_until(lambda: "State:\tT" in Path(f"/proc/{fetcher}/status").read_text())
            helpers = [pid for pid in descendants(fetcher) if "State:\tS" in Path(f"/proc/{pid}/status").read_text()]
            if len(helpers) == 2:
                break
            os.kill(fetcher, signal.SIGCONT)
        try:
            yield helpers
        finally:
            os.kill(fetcher, signal.SIGCONT)
        wait_until(lambda: not Path(f"/proc/{fetcher}/task/{fetcher}/children").read_text())


def test_helpers_are_confined(copier, tree, tmp_path):
    if os.geteuid() != 0:
        pytest.skip("only root may look into a sandbox")
    image = qcow2(ext(tree, blank(tmp_path / "disk")))
    before = image.read_bytes()
    with caught_at_work(copier, 0, image) as helpers:
        for pid in helpers:
            status, files = Path(f"/proc/{pid}/status").read_text(), {os.readlink(link) for link in Path(f"/proc/{pid}/fd").iterdir()}
            assert "Seccomp:\t2" in status and "CapEff:\t0000000000000000" in status and "Uid:\t0" not in status
            assert {file for file in files if file.startswith("/") and not file.endswith("(deleted)")} <= {"/dev/null", str(image), str(BUILD / "virtprof-confine.so")}
    assert image.read_bytes() == before


@pytest.mark.lab
def test_snapshot_backup_commit_and_migration_go_on(copier, tree, tmp_path):
    """Each takes locks on the image, which another QEMU program would have refused it."""
    def finish(machine, command, **arguments):
        machine.qmp(command, device="disk", **{"job-id": "job", "auto-dismiss": False}, **arguments)
        wait_until(lambda: machine.qmp("query-jobs")[0]["status"] in ("ready", "concluded"))
        if machine.qmp("query-jobs")[0]["status"] == "ready":
            machine.qmp("job-complete", id="job")
        wait_until(lambda: machine.qmp("query-jobs")[0]["status"] == "concluded")
        assert "error" not in machine.qmp("query-jobs")[0]
        machine.qmp("job-dismiss", id="job")

    disk = drive(qcow2(ext(tree, blank(tmp_path / "disk"))), ",id=disk")
    with Machine(disk, memory=16) as source, caught_at_work(copier, source.pid):
        source.qmp("blockdev-snapshot-sync", device="disk", format="qcow2", **{"snapshot-file": str(tmp_path / "later")})
        copier.assert_tree(pid=source.pid)
        finish(source, "drive-backup", sync="full", target=str(tmp_path / "backup"))
        finish(source, "block-commit")
        with Machine([*disk, "-incoming", f"unix:{source.folder}/stream"], memory=16) as target:
            source.qmp("migrate", uri=f"unix:{source.folder}/stream")
            wait_until(lambda: target.qmp("query-status")["status"] == "paused")
            target.qmp("cont")
            assert target.hmp('qemu-io disk "write 30M 4k"') == ""
            copier.assert_tree(pid=target.pid)
    copier.assert_tree(tmp_path / "backup")


def test_what_cannot_be_read_gets_its_cause(copier, tree, tmp_path):
    (tmp_path / "key").write_text("secret")
    run(tool("cryptsetup"), "luksFormat", "-q", "--pbkdf=pbkdf2", "--pbkdf-force-iterations=1000", blank(tmp_path / "luks"), tmp_path / "key")
    assert "luks is encrypted" in copier.refusal(tmp_path / "luks")
    run(tool("qemu-img"), "create", "--object", "secret,id=key,data=secret", "-f", "qcow2", "-o", "encrypt.format=aes,encrypt.key-secret=key", tmp_path / "aes", "32M")
    assert "aes is encrypted" in copier.refusal(tmp_path / "aes")
    run(tool("mkfs.btrfs"), "-q", blank(tmp_path / "other", 128 * MIB))
    assert "not read: btrfs" in copier.refusal(tmp_path / "other")
    run(tool("qemu-img"), "convert", "-O", "vmdk", ext(tree, blank(tmp_path / "disk")), tmp_path / "vmdk")
    assert "only raw and qcow2" in copier.refusal(tmp_path / "vmdk")
    assert "none of its disks was found" in copier.refusal()
    os.mkfifo(tmp_path / "pipe")
    assert "cannot read its disk" in copier.refusal(tmp_path / "pipe")


def test_missing_helpers_are_named(copier, tree, tmp_path):
    raw = ext(tree, blank(tmp_path / "disk"))
    copier.environment["PATH"] = str(tmp_path)
    assert "install qemu-utils" in copier.refusal(qcow2(raw))
    copier.assert_tree(raw)
    (tmp_path / "virtprof-disk").unlink()
    assert "virtprof-disk is not beside" in copier.refusal(raw)


@pytest.mark.parametrize("make", [lambda tree, path: ext(tree, blank(path)), xfs], ids=["ext4", "xfs"])
def test_cut_image_gives_the_file_or_nothing(copier, tree, tmp_path, make):
    image = make(tree, tmp_path / "disk")
    statuses = set()
    for size in sorted((int(image.stat().st_size * 0.6**power) for power in range(20)), reverse=True):
        os.truncate(image, size)
        [(status, checksum, _)] = copier.copy(["usr/bin/program"], image)
        assert checksum == (zlib.crc32(FILES["usr/bin/program"]) if status == "copied" else 0)
        statuses.add(status)
    assert {"copied", "no_disk"} <= statuses


@pytest.mark.parametrize("make", [lambda tree, path: ext(tree, blank(path), "-O", "^metadata_csum"), xfs, lambda tree, path: qcow2(ext(tree, blank(path)))],
                         ids=["ext4", "xfs", "qcow2"])
def test_corrupt_image_is_answered(copier, tree, tmp_path, make):
    """The damage grows, in the pages that hold structures: those with many zeros, but not only zeros."""
    image, chance, statuses = make(tree, tmp_path / "disk"), random.Random(1), []
    with open(image, "r+b", buffering=0) as disk:
        pages = [number for number, page in enumerate(iter(lambda: disk.read(4096), b"")) if 1000 < page.count(0) < 4080]
        for step in range(12):
            for _ in range(2**step * 4):
                os.pwrite(disk.fileno(), chance.randbytes(2), chance.choice(pages) * 4096 + chance.randrange(512))
            answers = copier.copy(["usr/bin/program", "usr/long"], image)
            assert len(answers) == 2 and all(trouble != "; " for status, _, trouble in answers if status in ("failed", "no_disk"))
            statuses.append(answers[0][0])
    assert statuses[-1] != "copied"
