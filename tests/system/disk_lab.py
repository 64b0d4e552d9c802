"""What the tests and the benchmark of guests' disks share."""

import contextlib
import os
import shutil
import tarfile
from pathlib import Path

from guests import assert_share, busy_stacks, in_order
from lab import QUICK_BOOT, SERVER, Guest, Machine
from support import PROGRAMS, ROOT, build_program, need, run

MIB = 1 << 20
SBIN = f"{os.environ['PATH']}:/usr/sbin:/sbin"
CONTAINER = "/var/lib/boxes/one"


def tool(name):
    """The path of a program that may be in sbin."""
    return shutil.which(name, path=SBIN) or need(name) or name


def with_cache(folder, **more):
    """The environment of a virtprof whose cache is in that folder."""
    return {**os.environ, "XDG_CACHE_HOME": str(folder), **more}


def blank(path, size=32 * MIB):
    with open(path, "wb") as image:
        image.truncate(size)
    return path


def ext(tree, image, *options, at=0, size=24 * MIB):
    run(tool("mke2fs"), "-qF", "-t", "ext4", *options, "-d", tree, "-E", f"offset={at}", image, f"{size >> 10}K")
    return image


def qcow2(image, *options):
    run(tool("qemu-img"), "convert", "-O", "qcow2", *options, image, image.with_suffix(".qcow2"))
    return image.with_suffix(".qcow2")


def overlay(path, backing, kind="raw", size=32 * MIB):
    run(tool("qemu-img"), "create", "-f", "qcow2", "-u", "-b", backing, "-F", kind, path, size)
    return path


def drive(image, options=""):
    return ["-drive", f"file={image},if=virtio{options}"]


def large_program(folder, functions, *flags, output="large"):
    return build_program("large.cc", folder, f"-DFUNCTIONS={functions}", *flags, compiler="g++", output=output)


WHOLE = in_order("_start", "main", "pipeline::run<64>", "stage_of_a_pipeline", "burn")


def assert_whole_and_named(profile, process):
    """The process runs large.cc. Call it through `eventually`."""
    stacks = busy_stacks(profile, "--process", process)
    assert_share(stacks, lambda frames: "[truncated]" not in frames and not any(frame.startswith("[") for frame in frames), 99)
    assert_share(stacks, WHOLE, 95)


def own_postgres():
    return Path(run(ROOT / "lab/mkpostgres", timeout=3600).stdout.strip())


class DebianGuest(Guest):
    """The guest of lab/mkdisk. Each item of `files` is put at the path that is its key."""

    def __init__(self, kind, files, cpus=1):
        need("mmdebstrap", "qemu-img")
        built = Path(run(ROOT / "lab/mkdisk", kind, timeout=3600).stdout.strip())
        Machine.__init__(self, cpus=cpus, memory=2048)
        (self.folder / "job").write_text(SERVER)
        (self.folder / "job").chmod(0o755)
        with tarfile.open(self.folder / "files", "w") as archive:
            for path, source in {"/opt/job": self.folder / "job", **files}.items():
                archive.add(source, path.lstrip("/"))
        self._args += ["-kernel", built / "vmlinuz", "-initrd", built / "initrd", "-no-reboot", "-append"]
        self._args += [f"{(built / 'arguments').read_text().strip()} console=ttyS0 panic=-1 quiet {QUICK_BOOT} systemd.default_timeout_start_sec=900"]
        self._args += ["-drive", f"file={built}/disk.qcow2,if=virtio,snapshot=on"]
        self._args += ["-drive", f"file={self.folder}/files,format=raw,if=virtio,readonly=on"]

    def _start(self):
        self._launch()
        self.expect(r"@@done 0\n", timeout=900)
        self.shell("systemctl stop postgresql@15-main")  # its background work would count as the workload's
        # A file that the guest has only just written is not on its disk; users' programs were installed long ago.
        self.shell("fsfreeze -f / && fsfreeze -u /")

    @contextlib.contextmanager
    def working(self, command, process):
        """Runs the command, and drops the guest's caches once that process has got going."""
        self.shell(f"systemd-run --quiet --collect --unit=work --service-type=exec {command}")
        try:
            busy = "pgrep -nf '^postgres: postgres postgres 127' && pgrep -f '^pgbench -c' >/dev/null" if process == "postgres" else f"pgrep -nx {process}"
            self.until(f"pid=$({busy}) && [ $(ps -o cputimes= -p $pid) -ge 2 ] 2>/dev/null", timeout=900)
            self.shell("sync; echo 3 >/proc/sys/vm/drop_caches")
            yield
        finally:
            self.shell("systemctl stop work", status=None)

    def make_container(self):
        """An overlay of the guest's own root. Gives the options that make systemd-run start a program in it."""
        self.shell(f"mkdir -p {CONTAINER} && cd {CONTAINER} && mkdir upper work root && cd / && mkdir /run/image && mount --bind / /run/image")
        self.shell(f"mount -t overlay -o lowerdir=/run/image,upperdir={CONTAINER}/upper,workdir={CONTAINER}/work box {CONTAINER}/root")
        return f"-p RootDirectory={CONTAINER}/root -p MountAPIVFS=yes"


def postgres_command(programs, data, port):
    """A server of its own under pgbench, as one shell command for the user postgres."""
    at = f"-h 127.0.0.1 -p {port} postgres"
    return (f"--uid=postgres sh -c 'cd /; PATH={programs}:/usr/bin; [ -e {data} ] || initdb -N -A trust {data}; postgres -D {data} -p {port} -k /tmp & "
            f"until pgbench -i -q {at}; do sleep 1; done; exec pgbench -c 2 -T 3000 {at}'")


def workload_files(folder):
    return {"/opt/large": large_program(folder, 250000), "/opt/busy.py": PROGRAMS / "busy.py", "/opt/busy.php": PROGRAMS / "busy.php"}


# By the name of the process that does the work.
WORKLOADS = {
    "postgres": postgres_command("/usr/lib/postgresql/15/bin", "/var/lib/postgresql/debian", 6000),
    "python3": "python3 /opt/busy.py 3000",
    "php": "php /opt/busy.php",
    "large": "/opt/large",
}
