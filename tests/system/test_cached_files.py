"""Views find the files that a recording has copied from guests, and trust them for guests alone."""

import re
import shutil
import tarfile

import pytest

import profiles as p
from support import BUILD, MULTIPLY, need, never_opened, report, run, virtprof

pytestmark = pytest.mark.parsers
SHARED = """static inline __attribute__((always_inline)) int shared_helper(int x)
{
    return x * x + 12345;
}
"""
SOURCE = '#include "shared.h"\nint wanted(int x) { return shared_helper(x) ^ 7; }\nint main(int n, char **w) { return wanted(n) + %d; }\n'


def build_id(path):
    return re.search(r"Build ID: (\w+)", run("readelf", "-n", path).stdout)[1]


class Guest:
    """A stripped program and its debug file, which dwz has made to share a part with another's."""

    def __init__(self, folder, *flags, dwz=True):
        need("gcc", "objdump", "dwz")
        self.folder, self.cache = folder / "built", folder / "cache/virtprof/guest-files"
        self.folder.mkdir()
        self.cache.mkdir(0o700, parents=True)
        (self.folder / "shared.h").write_text(SHARED)
        for number, name in enumerate(["server", "other"]):
            (self.folder / f"{name}.c").write_text(SOURCE % number)
            run("gcc", "-g", "-O1", "-Wl,--build-id", *flags, "-o", name, f"{name}.c", cwd=self.folder)
        self.program, self.debug, self.alt = (self.folder / name for name in ("server", "server.debug", "shared.dwz"))
        if dwz:
            run("dwz", "-m", self.alt, "-M", self.alt, "server", "other", cwd=self.folder)
        self.offset = int(re.search(r"<wanted> \(File Offset: 0x(\w+)\):", run("objdump", "-dF", self.program).stdout)[1], 16)
        run("objcopy", "--only-keep-debug", self.program, self.debug)
        run("strip", self.program)
        self.keep(self.program, "")
        self.keep(self.debug, ".debug")

    def keep(self, path, suffix):
        digits = build_id(path)
        (self.cache / ".build-id" / digits[:2]).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, self.cache / ".build-id" / digits[:2] / (digits[2:] + suffix))

    def profile(self, folder=None, **paths):
        profile = p.Profile("web")
        for machine, path in (paths or {"web": "/opt/guest/server"}).items():
            frame = p.Frame("", path, self.offset, unnamed=p.NO_SYMBOL, build_id=bytes.fromhex(build_id(self.program)))
            profile.sample([frame], 10, machine=int(machine == "web"))
        return profile.save(folder or self.folder)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("CACHE_DIRECTORY", raising=False)


def leaves(profile, key, *args):
    return {row["machine"]: row[key] for row in report(profile, "--sort", f"machine,{key}", *args)["rows"] if row["self"]}


def test_a_guests_frames_get_names_lines_and_code_and_the_hosts_do_not(tmp_path):
    guest = Guest(tmp_path)
    guest.keep(guest.alt, ".debug")
    guest.alt.unlink()
    profile = guest.profile(web="/opt/guest/server", host="/opt/host/server")
    virtprof("archive", "-i", profile, "-o", tmp_path / "tar")
    for path in profile, tmp_path / "tar":
        assert leaves(path, "symbol") == {"web": "wanted", "host": "[unnamed in server]"}
        assert leaves(path, "line") == {"web": "shared.h:3", "host": "[unnamed in server]"}
        assert leaves(path, "symbol", "--inline") == {"web": "shared_helper", "host": "[unnamed in server]"}
        assert MULTIPLY in virtprof("annotate", "-i", path, "wanted").stdout
        shutil.rmtree(guest.cache, ignore_errors=True)
    with tarfile.open(tmp_path / "tar") as tar:
        assert [name.split("/")[0] for name in tar.getnames()] == ["virtprof.data"] + ["guest-files"] * 3


def test_an_image_that_the_host_shares_is_the_hosts(tmp_path):
    profile = Guest(tmp_path).profile(web="/opt/server", host="/opt/server")
    assert leaves(profile, "symbol")["host"] == "[unnamed in server]"


def test_the_users_files_come_first(tmp_path):
    guest = Guest(tmp_path)
    run("objcopy", "--redefine-sym", "wanted=forged", guest.debug, tmp_path / "forged")
    guest.keep(tmp_path / "forged", ".debug")
    assert leaves(guest.profile(), "symbol") == {"web": "forged"}
    assert leaves(guest.profile(), "symbol", "--symbols", guest.folder) == {"web": "wanted"}


@pytest.mark.parametrize("name", ["shared.dwz", "server.dwo", "shared.h"])
def test_no_path_that_a_cached_file_names_is_opened(tmp_path, name):
    guest = Guest(tmp_path, *["-gsplit-dwarf"] * (name == "server.dwo"), dwz=name != "server.dwo")
    profile = guest.profile()
    with never_opened(guest.folder / name):
        assert leaves(profile, "line", "--inline") == {"web": "shared.h:3"}
        assert "is a path in the guest" in virtprof("annotate", "-i", profile, "wanted").stdout
        virtprof("archive", "-i", profile, "-o", tmp_path / "tar")
    assert "x * x + 12345" in virtprof("annotate", "-i", profile, "wanted", "--source", guest.folder).stdout


@pytest.mark.parametrize("place", ["as named", "in --symbols", "another build's"])
def test_a_hosts_alt_file_is_checked_and_archived(tmp_path, place):
    guest = Guest(tmp_path)
    guest.keep(guest.alt, ".debug")
    profile = guest.profile(host=str(guest.program))
    (tmp_path / "more").mkdir()
    if place == "in --symbols":
        guest.alt.rename(tmp_path / "more/shared.dwz")
    elif place == "another build's":
        guest.alt.write_bytes(guest.alt.read_bytes().replace(bytes.fromhex(build_id(guest.alt)), bytes(20)))
    expected = {"host": "[inlined]" if place == "another build's" else "shared_helper"}
    folders = ["--symbols", guest.folder, "--symbols", tmp_path / "more"]
    assert leaves(profile, "symbol", "--inline", *folders) == expected
    virtprof("archive", "-i", profile, *folders, "-o", tmp_path / "tar")
    shutil.rmtree(guest.folder)
    shutil.rmtree(tmp_path / "more")
    assert leaves(tmp_path / "tar", "symbol", "--inline") == expected


def test_the_oprofile_tools_use_them_too(tmp_path):
    guest = Guest(tmp_path)
    current = tmp_path / "session/samples/current"
    current.mkdir(parents=True)
    guest.profile(current)
    session = f"--session-dir={tmp_path / 'session'}"
    assert re.search(r"shared\.h:3 .*wanted", run(BUILD / "opreport", session, "--symbols", "--debug-info").stdout)
    with never_opened(guest.folder / "shared.h"):
        assert "source file is in a guest" in run(BUILD / "opannotate", session, "--source", status=None).stderr
    run(BUILD / "oparchive", session, "-o", tmp_path / "archive")
    assert not [path for path in (tmp_path / "archive").rglob("*") if path.is_file() and path.read_bytes()[:4] == b"\x7fELF"]
