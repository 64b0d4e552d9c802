"""PHP's functions: each way to call one, the JIT, PHP-FPM's short requests, and a real library."""

import collections
import contextlib
import json
import os
import socket
import struct
import subprocess
import threading
from pathlib import Path

import pytest

from guests import stopping
from runtimes import SCRIPTS, measure_split, program, record_running, versions
from script_stacks import assert_agreement, assert_between, assert_callers, assert_same_calls, hottest_line, marked_line, script_stacks
from support import eventually, folded, info, need, need_copier, report, run, share, start_recording, virtprof, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def copier(tmp_path):
    need_copier(tmp_path)


def jit_flags(mode, version=None):
    """A mode of "disable" is opcache alone. Debian loads opcache by itself, and from 8.5 it is built in."""
    settings = ["opcache.enable_cli=1", "opcache.file_update_protection=0", f"opcache.jit={mode}", "opcache.jit_buffer_size=16M"]
    return [f"-d{setting}" for setting in settings + ["zend_extension=opcache"] * (version not in (None, "8.5"))]


def assert_shapes(profile, folder, version, mode, has_ffi=False):
    """Of shapes.php, which ran from that folder."""
    script = SCRIPTS / "shapes.php"
    callers = [("Shop\\Till::mapped", "array_map", f"{{closure:shapes.php:{marked_line(script, '// closure')}}}"),
               ("Shop\\Till::__get",), ("Shop\\generated", "Shop\\items"), ("Shop\\included", str(folder / "included.php")),
               ("Shop\\nested",) * 101]
    if version not in ("7.4", "8.0"):
        callers.append(("Shop\\resumed", "Fiber::resume", "Shop\\in_fiber"))
    if has_ffi:
        callers.append(("qsort", "Shop\\compare"))
        assert_between(profile, "qsort", lambda name: name.startswith("ffi_call"), "Shop\\compare")
    assert_callers(profile, "Shop\\burn", [(str(folder / script.name), *names) for names in callers])
    assert (str(folder / script.name), "Shop\\Till::hashed", "md5") in script_stacks(profile)
    if mode in (None, "disable"):
        assert hottest_line(profile, "Shop\\burn") == f"shapes.php:{marked_line(script, '// hot')}"
    elif version != "7.4":
        assert share(folded(profile, "--symbol", "Shop\\burn"), lambda frames: "Shop\\burn_[j]" in frames) > 90


@versions("php")
@pytest.mark.parametrize("mode", [None, pytest.param("disable", marks=pytest.mark.long), "tracing", "function"])
def test_each_way_to_call(tmp_path, runtime, version, mode):
    profile, script, php = tmp_path / "profile", SCRIPTS / "shapes.php", program(runtime, version)
    record_running(profile, [php, *(jit_flags(mode, version) if mode else []), script, 600], samples=1000)
    assert_shapes(profile, SCRIPTS, version, mode, "FFI" in run(php, "-m").stdout.split())


@pytest.mark.long
@versions("php")
@pytest.mark.parametrize("mode", ["tracing", "function"])
def test_shares_in_compiled_code(tmp_path, runtime, version, mode):
    if version == "7.4":
        pytest.skip("it has no JIT")
    profile = tmp_path / "profile"
    facts = record_running(profile, [program(runtime, version), *jit_flags(mode, version), SCRIPTS / "split.php", 600], samples=6500)
    error, whole = measure_split(profile)
    print(f"off by {error:.1f} points, {whole:.1f}% whole", facts["stacks"], facts["unnamed"])
    assert error <= 3 and whole >= 98


def test_a_deep_stack_keeps_its_innermost_frames(tmp_path):
    code = "function burn() { echo 'ready', PHP_EOL; for (;;); } function a($n) { $n ? b($n) : burn(); } function b($n) { a($n - 1); } a(2000);"
    facts = record_running(tmp_path / "profile", [program("php"), "-r", code], samples=200)
    assert facts["stacks"]["too_deep"] > 100
    assert share(folded(tmp_path / "profile"), lambda frames: "b_[s];a_[s];" * 70 + "burn_[s]" in ";".join(frames)) > 50


# The pages differ only in their names, which are equally long. So each takes the addresses of the last.
PAGES = ["alpha", "bravo", "delta", "gamma"]
PAGE = """<?php
function NAME_inner() { for ($i = 0, $v = 1; $i < 20000; $i++) $v = ($v * 75 + 74) % 65537; return $v; }
class NAME { static function NAME_outer() { return NAME_inner(); } }
echo NAME::NAME_outer(), ' served';
if (isset($_SERVER['RESET'])) opcache_reset();
"""


def request(path, **variables):
    """One request in FastCGI's records: its start, its variables, and its empty input."""
    pairs = b"".join(struct.pack(">II", len(name) | 1 << 31, len(value) | 1 << 31) + (name + value).encode()
                     for name, value in {"REQUEST_METHOD": "GET", **variables}.items())
    records = [(1, struct.pack(">H6x", 1)), (4, pairs), (4, b""), (5, b"")]
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(path)
        server.sendall(b"".join(struct.pack(">BBHH2x", 1, kind, 1, len(body)) + body for kind, body in records))
        return server.makefile("rb").read()


@contextlib.contextmanager
def requesting(folder, resets):
    stop, failures = threading.Event(), []

    def work():
        while not stop.is_set():
            for page in PAGES:
                for turn in range(200 if resets else 1):
                    reset = {"RESET": "1"} if resets and turn == 199 else {}
                    if b"served" not in (answer := request(str(folder / "socket"), SCRIPT_FILENAME=str(folder / f"{page}.php"), **reset)):
                        failures.append(answer)

    thread = threading.Thread(target=work)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    assert not failures


@pytest.mark.parametrize("opcache", ["off", "on", "reset"])
def test_short_requests_in_forked_workers(tmp_path_factory, opcache):
    folder = tmp_path_factory.mktemp("fpm")
    need(fpm := next(Path("/usr/sbin").glob("php-fpm*"), "php-fpm"))
    for page in PAGES:
        (folder / f"{page}.php").write_text(PAGE.replace("NAME", page))
    (folder / "fpm.conf").write_text(f"[global]\nerror_log = {folder}/log\n[pool]\nlisten = {folder}/socket\n"
                                     "pm = static\npm.max_children = 2\npm.max_requests = 2000\n")
    settings = [] if opcache == "off" else ["-dzend_extension=opcache", "-dopcache.file_update_protection=0", "-dopcache.memory_consumption=16"]
    profile = folder / "profile"

    def stacks_of(page):
        names = (f"{folder}/{page}.php", f"{page}::{page}_outer", f"{page}_inner")
        return [names[:depth] for depth in (1, 2, 3)]

    def each_page_has_samples():
        stacks = script_stacks(profile)
        assert min(stacks[stacks_of(page)[-1]] for page in PAGES) >= 200

    with subprocess.Popen([fpm, "-n", "-F", "-R", "-y", folder / "fpm.conf", *settings]) as master:
        try:
            wait_until(lambda: len(Path(f"/proc/{master.pid}/task/{master.pid}/children").read_text().split()) == 2)
            workers = Path(f"/proc/{master.pid}/task/{master.pid}/children").read_text().split()
            with stopping(start_recording(profile, "-p", ",".join([str(master.pid), *workers]))), requesting(folder, opcache == "reset"):
                eventually(each_page_has_samples)
        finally:
            master.terminate()
    stacks, facts = script_stacks(profile), info(profile)
    print(facts["stacks"], facts["unnamed"])
    # A name that a reset has taken may be missing, but none may be another page's.
    for names in stacks:
        assert sum(any(page in os.path.basename(name) for name in names) for page in PAGES) <= 1, names
    running = {names: samples for names, samples in stacks.items() if len(names) == 3}
    assert sum(stacks[stacks_of(page)[-1]] for page in PAGES) >= (0.8 if opcache == "reset" else 0.98) * sum(running.values())
    assert facts["stacks"]["complete"] >= 0.95 * sum(facts["stacks"].values())


@pytest.mark.long
@pytest.mark.parametrize("flags", [[], jit_flags("disable"), jit_flags("tracing")], ids=["plain", "opcache", "jit"])
def test_a_real_library_against_excimer(tmp_path, flags):
    if "excimer" not in run(program("php"), "-m").stdout.split() or not Path("/usr/share/php/PhpParser").exists():
        pytest.skip("php-excimer or php-parser is not installed")
    profile = tmp_path / "profile"
    virtprof("record", "-o", profile, "--", program("php"), *flags, SCRIPTS / "parse.php", 6, tmp_path / "peer")
    peer, facts = json.loads((tmp_path / "peer").read_text()), info(profile)
    print(facts["stacks"], facts["unnamed"])
    assert facts["stacks"]["complete"] >= 0.98 * sum(facts["stacks"].values())
    for row in report(profile, "--sort", "image,symbol,line")["rows"]:
        if "::" in row["symbol"] and row["image"].endswith(".php"):
            file, first, last = peer["places"][row["symbol"]]
            assert row["image"] == file and (row["line"].startswith("[no line") or first <= int(row["line"].split(":")[1]) <= last), row

    # Excimer sees no internal function. It samples only at calls and jumps, which moves time to small callees,
    # and in compiled code only at a few of those.
    if flags == jit_flags("tracing"):
        return

    def in_library(stacks):
        kept = collections.Counter()
        for names, samples in stacks:
            if len(names) > 1 and names[1].startswith("PhpParser") and "Factory" not in names[1]:  # that runs before Excimer
                kept[tuple(name for name in names[1:] if name not in peer["internal"])] += samples
        return kept

    ours, theirs = in_library(script_stacks(profile).items()), in_library(peer["stacks"])
    assert_agreement(ours, theirs, lambda names: names, 8)
    assert_agreement(ours, theirs, lambda names: names[-1:], 8)
    # This one has neither a call nor a jump, and may escape Excimer altogether.
    assert_same_calls({names: samples for names, samples in ours.items() if not names[-1].endswith("::getComments")}, theirs)
