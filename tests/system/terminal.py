"""Runs virtprof on a real pseudo-terminal, and keeps the screen that a user would see."""

import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import termios
import time

import pytest
from support import VIRTPROF

UP, DOWN, END, ENTER, ESCAPE, LEFT = "\x1bOA", "\x1bOB", "\x1b[4~", "\r", "\x1b", "\x1bOD"


def emulator(rows, columns):
    """pyte, with the two sequences of the terminal type "screen" that it lacks."""
    pyte = pytest.importorskip("pyte")

    class Screen(pyte.Screen):
        def scroll_up(self, count=1, scroll=pyte.Screen.index, edge=1):
            row, self.cursor.y = self.cursor.y, (self.margins or (0, self.lines - 1))[edge]
            for _ in range(count or 1):
                scroll(self)
            self.cursor.y = row

        def scroll_down(self, count=1):
            self.scroll_up(count, pyte.Screen.reverse_index, 0)

    class Stream(pyte.ByteStream):
        csi = {**pyte.Stream.csi, "S": "scroll_up", "T": "scroll_down"}

    screen = Screen(columns, rows)
    return screen, Stream(screen)


class Terminal:
    def __init__(self, *arguments, rows=24, columns=100, stdin=None, **environment):
        self.screen, self._emulator = emulator(rows, columns)
        self.output = b""
        self._ours, self._theirs = pty.openpty()
        self.resize(rows, columns)
        self._modes = termios.tcgetattr(self._theirs)
        settings = {name: value for name, value in os.environ.items() if name not in ("NO_COLOR", "LINES", "COLUMNS")}
        self.process = subprocess.Popen(
            [VIRTPROF, *map(str, arguments)], stdin=stdin or self._theirs, stdout=self._theirs, stderr=self._theirs,
            env={**settings, "TERM": "screen", "LC_ALL": "C.UTF-8", **environment}, start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(1, termios.TIOCSCTTY, 0))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._theirs)
        self.hang_up()

    def hang_up(self):
        if self._ours is not None:
            os.close(self._ours)
        self._ours = None

    def resize(self, rows, columns):
        self.screen.resize(rows, columns)
        fcntl.ioctl(self._ours, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def read(self, seconds=0.05):
        """Until the program has been quiet for that long. Returns the screen's text."""
        while select.select([self._ours], [], [], seconds)[0]:
            data = os.read(self._ours, 65536)
            self.output += data
            self._emulator.feed(data)
        return "\n".join(line.rstrip() for line in self.screen.display)

    def expect(self, pattern, after=""):
        """Types `after`, then waits for the screen to match. Returns the match."""
        os.write(self._ours, after.encode())
        deadline = time.monotonic() + 120
        while not (match := re.search(pattern, text := self.read(), re.M | re.S)):
            assert time.monotonic() < deadline, f"the screen never showed {pattern}:\n{text}"
        return match

    def finish(self, keys=""):
        """Returns the exit status, once the terminal is seen to be as it was."""
        os.write(self._ours, keys.encode())
        deadline = time.monotonic() + 120
        while self.process.poll() is None:
            assert time.monotonic() < deadline, self.read()
            self.read()
        self.read()
        assert termios.tcgetattr(self._theirs) == self._modes
        assert self.output.rfind(b"\x1b[?1049l") >= self.output.rfind(b"\x1b[?1049h") and not self.screen.cursor.hidden
        return self.process.returncode
