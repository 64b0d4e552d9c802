"""What the daemon's tests and its benchmark share."""

import contextlib
import re
import signal
import subprocess
import tempfile
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from backends import Pprof
from support import VIRTPROF, descendants, wait_until

open_url = build_opener(ProxyHandler({})).open


@contextlib.contextmanager
def serving(folder, **options):
    """Runs `virtprof serve`, and gives its port and process."""
    with subprocess.Popen([VIRTPROF, "serve", folder, "--port", "0"], stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            yield int(re.search(r"http://127\.0\.0\.1:(\d+)/", process.stderr.readline())[1]), process
        finally:
            process.terminate()


class Daemon:
    """Runs from entering the `with`, by when it records."""

    def __init__(self, folder, *args, **options):
        self.folder = Path(folder)
        self._command = [str(a) for a in (VIRTPROF, "daemon", "--dir", folder, "--metrics", 0, *args)]
        self._options, self._log = options, tempfile.NamedTemporaryFile()

    def __enter__(self):
        self.process = subprocess.Popen(self._command, stderr=self._log, **self._options)
        self.wait_for_log("recording")
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def wait_for_log(self, text, times=1):
        wait_until(lambda: self.log.count(text) >= times or self.process.poll() is not None)
        assert self.log.count(text) >= times, self.log

    def metrics(self):
        text = open_url(re.search(r"metrics are at (\S+)", self.log)[1]).read().decode()
        rows = (line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))
        return {name.removeprefix("virtprof_"): float(value) for name, value in rows}

    def metric(self, name):
        return sum(value for own, value in self.metrics().items() if own.split("{")[0] == name)

    def wait_for_windows(self, more):
        wanted = self.metric("windows_total") + more
        wait_until(lambda: self.metric("windows_total") >= wanted)

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(60) == 0, self.log

    def family(self):
        while True:
            try:
                pids = self.process.pid, *descendants(self.process.pid)
                # Each request for the metrics has a short-lived process.
                return [pid for pid in pids if "metric" not in Path(f"/proc/{parent_of(pid)}/comm").read_text()]
            except (FileNotFoundError, ProcessLookupError):
                assert self.process.poll() is None, self.log


def parent_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().rsplit(") ", 1)[1].split()[1]


def windows(folder):
    return sorted(Path(folder).glob("*.data"))


def pprof_of(profile, *args):
    command = [str(a) for a in (VIRTPROF, "export", "-i", profile, "--format", "pprof", *args)]
    return Pprof(subprocess.run(command, capture_output=True, check=True).stdout)


def assert_no_gap(paths):
    """Each window begins at the very nanosecond at which the one before it ends."""
    parts = [pprof_of(path) for path in paths]
    assert len(parts) > 1
    assert [after.time - before.time - before.duration for before, after in zip(parts, parts[1:])] == [0] * (len(parts) - 1)
    return parts


def footprint(pids):
    """Their memory in MB, with shared pages counted once, and their descriptors."""
    kib = sum(int(re.search(r"^Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)[1]) for pid in pids)
    return kib * 1024 / 1e6, sum(len(list(Path(f"/proc/{pid}/fd").iterdir())) for pid in pids)
