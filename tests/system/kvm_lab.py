"""KVM hosts, AMD's under QEMU's emulator and Intel's under Bochs, with Linux guests that have no monitor socket."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import tarfile
from collections import Counter
from pathlib import Path

from guests import STANDING_STILL, assert_share, assert_split, build_hard_stacks, only
from lab import NEWEST, QEMU, QUICK_BOOT, SERVER, Guest, UnderBochs, flavour_here, newest_files
from support import ROOT, VIRTPROF, build_program, eventually, folded, info, need, report, run, virtprof

FIRMWARE = ["seabios/bios-256k.bin", "qemu/kvmvapic.bin", "qemu/linuxboot_dma.bin"]
GUEST_ARGUMENTS = f"console=ttyS0 quiet panic=-1 {QUICK_BOOT} mitigations=off"

# Masks of the host's CPUs 1 and 2. No guest may run on CPU 0: whenever any emulated CPU restores its FPU, QEMU's
# cpu_clear_ignne() rewrites CPU 0's hflags2 with no lock against CPU 0. That word also holds SVM's state, so an
# entry or exit is now and then half undone, and the host oopses or hangs.
ONE_CPU, BOTH_CPUS = 2, 6

# The environment and the options that make an AMD host stop vCPUs. With the first, any VMM but QEMU is held.
BY_KICKS, BY_HOLDS = ("VIRTPROF_KVM_REGISTERS=cached", ""), ("", "--no-bpf")

# small_vmm's arguments for a guest that writes nine zeros to its console, and then runs `split`.
SMALL_LINUX = ("/guest/vmlinuz /guest/initrd 'earlyprintk=ttyS0,keep acpi=off pci=off noapic no_timer_check mitigations=off quiet "
               "cryptomgr.notests rdinit=/bin/busybox -- sh -c \"/bin/port_io 9 0x3f8; exec /bin/split\"'")

# start-guest NAME [QEMU's arguments]. What is written to /tmp/NAME.in is run; /tmp/NAME.log is the console.
START_GUEST = f"""#!/bin/sh
name=$1
shift
mkfifo /tmp/$name.in /tmp/$name.out
: >/tmp/$name.log
cat /tmp/$name.out >>/tmp/$name.log &
{QEMU} -accel kvm -M pc,vmport=off -cpu host -global apic-common.vapic=off -m 192 -L /guest -nodefaults \\
    -display none -name guest=$name -serial pipe:/tmp/$name -kernel /guest/vmlinuz \\
    -initrd /guest/initrd -append "{GUEST_ARGUMENTS} $MORE" "$@" &
echo $! >/tmp/$name.pid
"""

# in-guest NAME [LINE]: runs the line there and waits for its end; without a line, waits for the boot.
IN_GUEST = """#!/bin/sh
before=0
if [ $# -gt 1 ]; then
    before=$(grep -c @@done /tmp/$1.log)
    echo "$2" >/tmp/$1.in
fi
deadline=$(($(date +%s) + 200))
until [ "$(grep -c @@done /tmp/$1.log)" -gt $before ]; do
    if [ $# -gt 1 ] && [ "$(date +%s)" -gt $deadline ]; then
        echo "the guest $1 is stuck"; tail /tmp/$1.log; top -bn 1 | head -n 12; dmesg | tail; cat /proc/$(cat /tmp/$1.pid)/task/*/stack
        exit 1
    fi
    kill -0 $(cat /tmp/$1.pid) || exit
    sleep 0.2
done
awk -v before=$before '/@@done/ { if (++n > before) exit $2 + 0; next } n == before && before' /tmp/$1.log
"""


LIBVIRT_SETTINGS = {
    "etc/passwd": "root:x:0:0::/root:/bin/sh\nlibvirt-qemu:x:0:0::/root:/bin/sh\n",
    "etc/group": "root:x:0:\nlibvirt-qemu:x:0:\nkvm:x:0:\n",
    "etc/libvirt/libvirtd.conf": 'auth_unix_ro = "none"\nauth_unix_rw = "none"\n',
    "etc/libvirt/qemu.conf": 'security_driver = "none"\nstdio_handler = "file"\nnamespaces = []\n'
                             'cgroup_controllers = []\n',
}


def copy_programs(source, files, root):
    """Copies those files of the tree `source`, with the libraries that they need from it, to their places under `root`."""
    libraries = source / "usr/lib/x86_64-linux-gnu"
    loader = libraries / "ld-linux-x86-64.so.2"
    places = {root / file.relative_to(source): file for file in files} | {root / "lib64" / loader.name: loader}
    for file in files:
        for path in re.findall(r"=> (/\S+)", run(loader, "--library-path", libraries, "--list", file).stdout):
            places.setdefault(root / "lib/x86_64-linux-gnu" / Path(path).name, Path(path))
    for place, file in places.items():
        place.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, place)


def files_of(package):
    return newest_files(package) / "root" if NEWEST else Path("/")


class Host(Guest):
    """For recording in. Files pass in and out as bytes on a raw disk, since the kernel has no shared file system."""

    DISK = "/dev/vda"

    def _start(self):
        self._tray = self.folder / "tray"
        self._args += ["-drive", f"file={self._tray},format=raw,if=virtio,file.locking=off"]
        self._tray.touch()
        os.truncate(self._tray, 2048 * 16 * 63 * 512)  # whole cylinders, for Bochs
        super()._start()
        self.load_modules()
        self.until(f"[ -e {self.DISK} ]")

    def put(self, folder):
        """Copies the folder's content over the root."""
        with open(self._tray, "r+b") as tray:
            subprocess.run(["tar", "-c", "-C", folder, "--owner=0", "--group=0", "."], stdout=tray, check=True)
            size = tray.tell()
        self.shell(f"head -c {size} {self.DISK} | tar -x -C /", timeout=300)

    def get(self, path, destination):
        self.shell(f"tar -c {path} 2>/dev/null | dd of={self.DISK} bs=64k conv=fsync 2>/dev/null")
        with tarfile.open(self._tray, "r:") as archive:
            destination.write_bytes(archive.extractfile(archive.next()).read())
        return destination

    def record(self, arguments, profile, environment=""):
        """Runs virtprof record there, and fetches the profile. Returns its messages."""
        messages = self.shell(f"{environment} virtprof record -o /tmp/profile {arguments}", timeout=600)
        self.get("/tmp/profile", profile)
        return messages

    def record_until(self, arguments, profile, check, environment=""):
        """The same, until the assertions of `check` hold of what the profile has so far."""
        pid = int(self.shell(f"rm -f /tmp/profile; {environment} virtprof record -o /tmp/profile {arguments} 2>/tmp/said & echo $!"))

        def look():
            self.shell(f"sleep 1; kill -0 {pid} || {{ cat /tmp/said; false; }}")
            self.get("/tmp/profile", profile)
            check()

        try:
            self.until(f"[ -s /tmp/profile ] || ! kill -0 {pid}")
            eventually(look)
        finally:
            messages = self.shell(f"kill {pid}; wait {pid}; cat /tmp/said")
        self.get("/tmp/profile", profile)
        return messages


class RunsQemu:
    """Before a Host that has the scripts start-guest and in-guest."""

    def start_guest(self, name, qemu_arguments="", kernel_arguments="", prepare="true"):
        """Does not wait for the boot. Returns QEMU's pid."""
        self.shell(f"{prepare}; MORE='{kernel_arguments}' start-guest {name} {qemu_arguments}")
        return int(self.shell(f"cat /tmp/{name}.pid"))

    def expect(self, pattern, timeout=300):
        said, match = super().expect(pattern, timeout)
        if " is stuck" in said:
            self.give_up(said)
        return said, match

    def wait_for_guest(self, name):
        self.shell(f"in-guest {name}", timeout=600)

    def in_guest(self, name, line):
        assert "'" not in line
        return self.shell(f"in-guest {name} '{line}'")


class BareKvmHost(Host):
    """Has virtprof and `small_vmm`."""

    MODULES = ["kvm-amd", "virtio_pci", "virtio_blk", "vhost_net"]

    def __init__(self, flavour="cloud-amd64", files=(), cpus=3, memory=2048, qemu_args=(), features=""):
        super().__init__(flavour, modules=self.MODULES, cpus=cpus, memory=memory, cpu="EPYC,+svm,+npt" + features,
                         kernel_args="tsc=reliable mitigations=off", qemu_args=qemu_args)
        self._build += [VIRTPROF, *files]

    def _start(self):
        self._build.append(build_program("small_vmm.c", self.folder))
        self._build.append(build_program("fake_pmu.c", self.folder, "-shared", "-fPIC", "-ldl"))
        super()._start()
        self.shell(f"export TERM=dumb; [ $(nproc) = 1 ] || taskset -p {BOTH_CPUS} $$")

    @contextlib.contextmanager
    def small_vmm(self, arguments, habits=""):
        """Gives its pid once its guest is at work. With QEMU's habits it has QEMU's name too."""
        program = "qemu-system-small" if habits == "qemu" else "small_vmm"
        self.shell("[ -e /bin/qemu-system-small ] || cp /bin/small_vmm /bin/qemu-system-small")
        with started(self, f"{f'HABITS={habits}' if habits else ''} {program} {arguments}", "/tmp/small.log") as pid:
            at_work = (f"[ $(cut -d ' ' -f 43 /proc/{pid}/stat) -gt 0 ]" if arguments == "loop" else
                       "od -An -v -tx1 /tmp/small.log | tr -d ' \\n' | grep -q 000000000000000000")
            self.shell(f"while kill -0 {pid} && ! {{ {at_work}; }}; do sleep 0.2; done; kill -0 {pid} || {{ tail /tmp/small.log; false; }}")
            yield pid


class KvmHost(RunsQemu, BareKvmHost):
    """Has QEMU too, whose guests have `split`, `twin`, `twin2`, `port_io`, `stacks`, `pace` and `held_up`."""

    GUEST_MODULES = "virtio_pci virtio_net virtio_blk"
    guest_files = ()
    NETWORK = "-netdev tap,id=net,ifname=tap0,script=no,downscript=no,vhost=on -device virtio-net-pci,netdev=net,romfile="

    def _start(self):
        tree = self._settings["TREE"] = self.folder / "tree"
        inner = tree / "guest"
        inner.mkdir(parents=True)
        (inner / "serve").write_text(SERVER)
        programs = [build_program(name, inner) for name in ("split.c", "port_io.c", "pace.c", "held_up.c")]
        programs.append(build_program("twin.c", inner, "-no-pie", "-fno-omit-frame-pointer"))
        programs.append(build_program("twin.c", inner, "-no-pie", "-fno-omit-frame-pointer", "-DSECOND", output="twin2"))
        programs.append(build_hard_stacks(inner))
        run(ROOT / "lab" / "mkguest", inner, flavour_here(), inner / "serve", *programs, *self.guest_files, timeout=900,
            env={**os.environ, "MODULES": self.GUEST_MODULES})
        source = files_of("qemu-system-x86")
        copy_programs(source, [source / "usr/bin" / QEMU], tree)
        for name in FIRMWARE:
            shutil.copy(source / "usr/share" / name, inner)
        for name, text in [("start-guest", START_GUEST), ("in-guest", IN_GUEST)]:
            (self.folder / name).write_text(text)
            self._build.append(self.folder / name)
        super()._start()
        self.shell("export PATH=/bin:/usr/bin")

    def start_libvirtd(self):
        """With only its QEMU driver."""
        need("/usr/sbin/libvirtd", "virsh")
        source, root = files_of("libvirt-daemon"), self.folder / "libvirt"
        libraries = source / "usr/lib/x86_64-linux-gnu"
        copy_programs(source, [source / "usr/sbin/libvirtd", source / "usr/bin/virsh",
                               libraries / "libvirt/connection-driver/libvirt_driver_qemu.so"], root)
        for module in libraries.glob("qemu/accel-tcg-x86_64.so"):  # which libvirt asks about
            (root / module.parent.relative_to(source)).mkdir()
            shutil.copy(module, root / module.relative_to(source))
        shutil.copytree(source / "usr/share/libvirt/cpu_map", root / "usr/share/libvirt/cpu_map")
        for name, text in LIBVIRT_SETTINGS.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        self.put(root)
        self.shell("mkdir -p /run /var/log/libvirt /usr/share/qemu; ln -s /run /var/run")
        self.shell("cp /guest/*.bin /usr/share/qemu")
        self.shell("/usr/sbin/libvirtd -d && virsh list", timeout=300)

    def connect_guest(self, name):
        """For one that was started with NETWORK. The host is then 10.0.0.1."""
        self.shell("ifconfig tap0 10.0.0.1 up")
        self.in_guest(name, "for module in $(cat /mod/order); do insmod $module; done; ifconfig eth0 10.0.0.2 up")


class BareIntelHost(UnderBochs, BareKvmHost):
    MODULES, DISK = ["kvm-intel", "ata_piix", "sd_mod"], "/dev/sda"


class IntelHost(BareIntelHost, KvmHost):
    pass


@contextlib.contextmanager
def running(host, name, *commands):
    host.in_guest(name, "started=; " + "".join(f'{command} & started="$started $!"; ' for command in commands) + "true")
    try:
        yield
    finally:
        host.in_guest(name, "kill -9 $started; wait")


def stacks_of(profile, machine, *filters):
    """From the thread's name on, while the vCPU's thread ran."""
    return [(frames[1:], count) for frames, count in folded(profile, "--machine", machine, *filters)
            if frames[-1] not in STANDING_STILL]


def in_guest(frames):
    return not any(frame.startswith(("[exit ", "[host]")) for frame in frames)


def modes(profile, *filters):
    rows = report(profile, "--sort", "machine,mode", *filters)["rows"]
    return Counter({(row["machine"], row["mode"]): row["self"] for row in rows})


def exits(profile, machine):
    rows = json.loads(virtprof("report", "-i", profile, "--exits", "--json", "--machine", machine).stdout)["exits"]
    assert {row["machine"] for row in rows} == {machine}
    return {row["reason"]: row for row in rows}


@contextlib.contextmanager
def started(host, command, output="/dev/null"):
    """In the background on the host, for as long as the `with` lasts. Gives its pid."""
    pid = int(host.shell(f": >{output}; {command} >{output} 2>&1 & echo $!"))
    try:
        yield pid
    finally:
        host.shell(f"kill -CONT {pid}; kill {pid}; wait {pid}", status=None)


def machine_of(profile, name):
    machines = {machine["name"]: machine for machine in info(profile)["machines"]}
    assert name in machines
    return machines[name]


def assert_split_by_stops(profile, machine):
    """One stack may stand for many samples, so the shares count only once enough were taken."""
    assert machine_of(profile, machine)["overhead"]["guest_pauses"] >= 600
    assert_split(only(stacks_of(profile, machine, "--process", "split"), in_guest))


def assert_twins(profile, machine):
    """Two builds of tests/programs/twin.c have other functions at the same addresses."""
    for process, own, other, depth in ("twin", "first_", "second_", 1), ("twin2", "second_", "first_", 3):
        def at_work(frames):
            return frames[-1] == own + "work" and frames[1] != "[truncated]"

        theirs = only(stacks_of(profile, machine), lambda frames: in_guest(frames) and frames[0] == process and not frames[-1].endswith("_[k]"))
        assert_share(theirs, at_work, 90, 100)
        assert not only(theirs, lambda frames: any(frame.startswith(other) for frame in frames))
        assert {tuple(frames[frames.index("main"):]) for frames, _ in only(theirs, at_work)} == {("main", *[own + "descend"] * depth, own + "work")}
