"""Names and source lines that are found at report time, by build id."""

import contextlib
import os
import re
import shutil
import socket
import subprocess
import urllib.request

import pytest

import profiles as p
from support import info, need, report, run, virtprof, wait_until

pytestmark = pytest.mark.parsers
SOURCE = "int wanted(int x)\n{\n    return x * %d;\n}\nint main(int count, char **words) { return wanted(count); }\n"
GUEST_PATH = "/opt/guest-only/server"


def compile_server(folder, factor=3, *flags, compiler="gcc"):
    need(compiler, "objdump", "objcopy")
    folder.mkdir()
    (folder / "server.c").write_text(SOURCE % factor)
    run(compiler, "-g", "-Wl,--build-id", *flags, "-o", folder / "server", folder / "server.c")
    return folder / "server"


def profile_of(program, folder, path=GUEST_PATH, cause=p.NOT_IN_GUEST_MEMORY):
    """Ten unnamed samples at the start of wanted(), placed by binutils."""
    build_id = re.search(r"Build ID: (\w+)", run("readelf", "-n", program).stdout)[1]
    offset = int(re.search(r"<wanted> \(File Offset: 0x(\w+)\):", run("objdump", "-dF", program).stdout)[1], 16)
    frame = p.Frame("", str(path), offset, unnamed=cause, build_id=bytes.fromhex(build_id))
    return p.Profile("web").sample([frame], 10, machine=1).save(folder), build_id


def top(profile, key, *args):
    return report(profile, "--sort", key, *args)["rows"][0][key]


def split_debug(program, folder):
    folder.mkdir()
    run("objcopy", "--only-keep-debug", program, folder / "server.debug")
    run("strip", program)


def test_the_wanted_file_is_named_and_then_used_by_every_view(tmp_path):
    program = compile_server(tmp_path / "right")
    other = compile_server(tmp_path / "other", 5)
    profile, build_id = profile_of(program, tmp_path)
    wrong = ["--symbols", other.parent]
    assert top(profile, "symbol", *wrong) == top(profile, "line", *wrong) == "[unnamed in server]"
    assert f"wanted: {GUEST_PATH} of web, build id {build_id}" in virtprof("report", "-i", profile, *wrong).stdout
    assert info(profile)["wanted_files"][0]["build_id"] == build_id

    both = [*wrong, "--symbols", program.parent, "-i", profile]
    assert "wanted+0x0" in virtprof("script", *both).stdout
    assert virtprof("export", "--format=folded", *both).stdout == "[guest web];app;wanted 10\n"
    assert "unnamed:   0" in virtprof("info", *both).stdout.split("machine web")[1]
    assert "wanted:" not in virtprof("report", *both).stdout


@pytest.mark.parametrize("compiler, flags", [("gcc", []), ("gcc", ["-no-pie", "-gdwarf-4", "-gz"]), ("clang", [])])
def test_lines_come_from_this_machines_file_until_it_is_rebuilt(tmp_path, compiler, flags):
    program = compile_server(tmp_path / "bin", 3, *flags, compiler=compiler)
    profile, _ = profile_of(program, tmp_path, program)
    assert top(profile, "line") == "server.c:2"
    shutil.copy(compile_server(tmp_path / "new", 5, *flags, compiler=compiler), program)
    assert top(profile, "line") == "[unnamed in server]"


def test_a_stripped_file_wants_its_debug_file(tmp_path):
    program = compile_server(tmp_path / "bin")
    profile, _ = profile_of(program, tmp_path, program, p.NO_SYMBOL)
    split_debug(program, tmp_path / "debug")
    assert f"wanted: the debug file of {program}" in virtprof("report", "-i", profile).stdout
    assert top(profile, "symbol", "--symbols", tmp_path / "debug") == "wanted"
    assert top(profile, "line", "--symbols", tmp_path / "debug") == "server.c:2"


def wait_until_served(url, server):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def is_served():
        assert server.poll() is None
        with contextlib.suppress(OSError), direct.open(url, timeout=10):
            return True

    wait_until(is_served)


def test_debuginfod_is_asked_only_when_its_urls_are_set(tmp_path):
    need("debuginfod")
    served = tmp_path / "served"
    program = compile_server(served)
    profile, build_id = profile_of(program, tmp_path)
    split_debug(program, served / "debug")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    environment = {**os.environ, "DEBUGINFOD_URLS": "", "DEBUGINFOD_CACHE_PATH": str(tmp_path / "cache"),
                   "no_proxy": "127.0.0.1"}
    with subprocess.Popen(["debuginfod", "-F", "-p", str(port), "-d", tmp_path / "index", served], env=environment,
                          stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            for kind in "debuginfo", "executable":
                wait_until_served(f"{url}/buildid/{build_id}/{kind}", server)
            words = ["report", "-i", profile, "--sort", "symbol,line"]
            assert "[unnamed in server]" in virtprof(*words, env=environment).stdout
            assert re.search(r"wanted +server\.c:2", virtprof(*words, env={**environment, "DEBUGINFOD_URLS": url}).stdout)
        finally:
            server.kill()
