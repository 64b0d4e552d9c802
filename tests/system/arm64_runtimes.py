"""Debian's arm64 runtimes in a lab guest. That is an arm64 host to its own virtprof, and a guest to this machine's."""

import contextlib
import os

import pytest

from guests import WorkingGuest, recording
from lab import arm64_root
from support import ARM64_BUILD, ROOT, eventually, run

# The suite, the package and the program of each version. Debian 12's own is the version None.
BUILDS = {
    ("java", None): ("", "openjdk-17-jre-headless", "/usr/lib/jvm/java-17-openjdk-arm64/bin/java"),
    **{("java", version): (suite, f"openjdk-{version}-jre-headless", f"/usr/lib/jvm/java-{version}-openjdk-arm64/bin/java")
       for version, suite in [("8", "sid"), ("11", "sid"), ("21", "trixie"), ("25", "trixie")]},
    ("python", None): ("", "python3", "python3"),
    ("python", "3.13"): ("trixie", "python3", "python3"),
    ("python", "3.14"): ("sid", "python3.14", "python3.14"),
    ("php", None): ("", "php8.2-cli", "php8.2 -dzend_extension=opcache"),
    ("php", "8.4"): ("trixie", "php8.4-cli", "php8.4 -dzend_extension=opcache"),
    ("ruby", None): ("", "ruby", "ruby"),
    ("ruby", "3.3"): ("trixie", "ruby", "ruby"),
    ("ruby", "yjit"): ("", None, "ruby"),  # see lab/mkruby
    ("node", None): ("", "nodejs", "node"),
    ("node", "20"): ("trixie", "nodejs", "node"),
}
PLACES = "host", "outside"


def arm64_versions(runtime):
    return [version for name, version in BUILDS if name == runtime]


class RuntimeGuest(WorkingGuest):
    """Has that runtime as `.program`, and virtprof and `files` in /bin."""

    def __init__(self, runtime, version=None, files=(), **options):
        if not (ARM64_BUILD / "virtprof").exists():
            pytest.skip("needs `make build-arm64`")
        suite, package, self.program = BUILDS[runtime, version]
        self.root = arm64_root(package, suite=suite) if package else run(ROOT / "lab/mkruby", timeout=3600).stdout.strip()
        super().__init__("cloud-arm64", [ARM64_BUILD / "virtprof", *files], tree=self.root, disk=True, memory=1024, **options)

    @contextlib.contextmanager
    def playing(self, arguments):
        """The runtime's pid, once it has printed something."""
        pid = int(self.shell(f"rm -f /tmp/printed; {self.program} {arguments} >/tmp/printed 2>/tmp/errors & echo $!"))
        try:
            self.until(f"[ -s /tmp/printed ] || ! kill -0 {pid}", timeout=900)
            self.shell(f"kill -0 {pid} || {{ cat /tmp/printed /tmp/errors; false; }}")
            yield pid
        finally:
            self.shell(f"kill -9 {pid}; wait {pid}", status=None)

    def record_until(self, place, profile, pid, check):
        """Records from one of PLACES, until the assertions of `check` hold."""
        if place == "host":
            self.record_inside_until(profile, f"-e cpu-clock -F 199 -p {pid}", check)
            return
        with recording(self, profile, env={**os.environ, "XDG_CACHE_HOME": str(self.folder / "cache")}):
            eventually(check, 400)
