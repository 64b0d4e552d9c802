"""A KVM host under QEMU's emulator, with Linux guests of its own that have no monitor socket."""

import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

from guests import build_hard_stacks
from lab import QEMU, QUICK_BOOT, SERVER, Guest
from support import ROOT, VIRTPROF, build_program, eventually, need, run

FIRMWARE = ["seabios/bios-256k.bin", "qemu/kvmvapic.bin", "qemu/linuxboot_dma.bin"]
GUEST_ARGUMENTS = f"console=ttyS0 quiet panic=-1 {QUICK_BOOT} mitigations=off"

# Masks of the host's CPUs 1 and 2. No guest may run on CPU 0: whenever any emulated CPU restores its FPU, QEMU's
# cpu_clear_ignne() rewrites CPU 0's hflags2 with no lock against CPU 0. That word also holds SVM's state, so an
# entry or exit is now and then half undone, and the host oopses or hangs.
ONE_CPU, BOTH_CPUS = 2, 6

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


class KvmHost(Guest):
    """Has virtprof, QEMU, `small_vmm` and `fake_pmu`; its guests have `split`, `twin`, `twin2`, `port_io`, `stacks` and `pace`.
    Files pass in and out as bytes on a raw disk, since the kernel has no shared file system."""

    NETWORK = "-netdev tap,id=net,ifname=tap0,script=no,downscript=no,vhost=on -device virtio-net-pci,netdev=net,romfile="

    def __init__(self, flavour="cloud-amd64", files=(), cpus=3):
        super().__init__(flavour, modules=["kvm-amd", "virtio_pci", "virtio_blk", "vhost_net"], cpus=cpus,
                         memory=2048, cpu="EPYC,+svm,+npt", kernel_args="tsc=reliable mitigations=off")
        self.tree = self.folder / "tree"
        self._tray = self.folder / "tray"
        self._settings["TREE"] = str(self.tree)
        self._build += [VIRTPROF, *files]
        self._args += ["-drive", f"file={self._tray},format=raw,if=virtio,file.locking=off"]

    def _start(self):
        inner = self.tree / "guest"
        inner.mkdir(parents=True)
        (inner / "serve").write_text(SERVER)
        programs = [build_program(name, inner) for name in ("split.c", "port_io.c", "pace.c")]
        programs.append(build_program("twin.c", inner, "-no-pie", "-fno-omit-frame-pointer"))
        programs.append(build_program("twin.c", inner, "-no-pie", "-fno-omit-frame-pointer", "-DSECOND", output="twin2"))
        programs.append(build_hard_stacks(inner))
        run(ROOT / "lab" / "mkguest", inner, inner / "serve", *programs, timeout=900,
            env={**os.environ, "MODULES": "virtio_pci virtio_net"})
        self._build.append(build_program("small_vmm.c", self.folder))
        self._build.append(build_program("fake_pmu.c", self.folder, "-shared", "-fPIC", "-ldl"))
        for name in FIRMWARE:
            shutil.copy(f"/usr/share/{name}", inner)
        for name, text in [("start-guest", START_GUEST), ("in-guest", IN_GUEST)]:
            (self.folder / name).write_text(text)
            self._build.append(self.folder / name)
        self._build.append(shutil.which(QEMU))
        self._tray.touch()
        os.truncate(self._tray, 1 << 30)
        super()._start()
        self.load_modules()
        self.shell(f"export TERM=dumb; taskset -p {BOTH_CPUS} $$")

    def put(self, folder):
        """Copies the folder's content over the root."""
        with open(self._tray, "r+b") as tray:
            subprocess.run(["tar", "-c", "-C", folder, "--owner=0", "--group=0", "."], stdout=tray, check=True)
            size = tray.tell()
        self.shell(f"head -c {size} /dev/vda | tar -x -C /", timeout=300)

    def get(self, path, destination):
        self.shell(f"tar -c {path} 2>/dev/null | dd of=/dev/vda bs=64k conv=fsync 2>/dev/null")
        with tarfile.open(self._tray, "r:") as archive:
            destination.write_bytes(archive.extractfile(archive.next()).read())
        return destination

    def start_libvirtd(self):
        """This machine's own, with only its QEMU driver."""
        need("/usr/sbin/libvirtd", "virsh")
        root = self.folder / "libvirt"
        files = {"/usr/sbin/libvirtd", shutil.which("virsh"),
                 *map(str, Path("/usr/lib").glob("*/libvirt/connection-driver/libvirt_driver_qemu.so")),
                 *map(str, Path("/usr/lib").glob("*/qemu/accel-tcg-x86_64.so"))}  # which libvirt asks about
        for file in files | set(re.findall(r"\s(/\S+) \(", run("ldd", *files).stdout)):
            (root / file[1:]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, root / file[1:])
        shutil.copytree("/usr/share/libvirt/cpu_map", root / "usr/share/libvirt/cpu_map")
        for name, text in LIBVIRT_SETTINGS.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        self.put(root)
        self.shell("export PATH=/bin:/usr/bin; mkdir -p /run /var/log/libvirt /usr/share/qemu; ln -s /run /var/run")
        self.shell(f"cp /guest/*.bin /usr/share/qemu; ln /bin/{QEMU} /usr/bin")
        self.shell("/usr/sbin/libvirtd -d && virsh list", timeout=300)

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

    def connect_guest(self, name):
        """For one that was started with NETWORK. The host is then 10.0.0.1."""
        self.shell("ifconfig tap0 10.0.0.1 up")
        self.in_guest(name, "for module in $(cat /mod/order); do insmod $module; done; ifconfig eth0 10.0.0.2 up")

    def in_guest(self, name, line):
        assert "'" not in line
        return self.shell(f"in-guest {name} '{line}'")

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
