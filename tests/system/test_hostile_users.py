"""What other users plant in root's way: links, pipes and devices at the paths that it writes and reads."""

import os
import shutil
import tarfile
from pathlib import Path

import pytest
from op_sessions import put, sample_file
from perfdata import PerfData
from profiles import host_and_guest
from support import BUILD, PROGRAMS, build_program, need, never_opened, report, run, virtprof

pytestmark = pytest.mark.parsers
STRANGER = 12345
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")

# Each command, and a file that it writes.
WRITERS = {
    "virtprof record -o {}/out true": "out",
    "virtprof record -o profile --save-events {}/out true": "out",
    "virtprof record -o profile --html {}/out true": "out",
    "virtprof top -o {}/out -- true": "out",
    "virtprof import ../folded -o {}/out": "out",
    "virtprof merge ../mixed -o {}/out": "out",
    "virtprof archive -i ../mixed -o {}/out": "out",
    "virtprof export -i ../mixed --format html -o {}/out": "out",
    "virtprof diff ../mixed ../mixed -o {}/out": "out",
    "virtprof stat -e cpu-clock -o {}/out true": "out",
    "virtprof daemon --dir history --metrics-file {}/out -- true": "out",
    "ocount -e cpu-clock -f {}/out true": "out",
    "opreport --session-dir ../session -o {}/out": "out",
    "opgprof --session-dir ../session -o {}/out": "out",
    "opannotate --session-dir ../session --source -o {}": "INPUTS/two_lines.c",
    "oparchive --session-dir ../session -o {}": "INPUTS/app",
}
# These change a file in place, so they stop at a link.
FOLDER_OWNERS = {"virtprof daemon --dir {} -- true": ".lock", "operf --session-dir {} true": "samples/operf.log",
           "oprofiled --session-dir={} --no-vmlinux": "lock"}


@pytest.fixture(autouse=True)
def no_sudo(monkeypatch):
    monkeypatch.delenv("SUDO_UID", raising=False)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    need("gcc", "nm")
    folder = tmp_path_factory.mktemp("hostile")
    host_and_guest().save(folder).rename(folder / "mixed")
    (folder / "folded").write_text("app;main 1\n")
    shutil.copy(PROGRAMS / "two_lines.c", folder)
    run("gcc", "-O1", "-g", "-no-pie", "-o", "app", "two_lines.c", cwd=folder)
    work = next(int(line[:16], 16) for line in run("nm", folder / "app").stdout.splitlines() if line.endswith(" work"))
    own = f"{{root}}{folder}/app"
    put(folder / "session", own, own, sample_file([(work - 0x400000, 10)], mtime=int((folder / "app").stat().st_mtime)))
    return folder


@pytest.fixture
def here(inputs):
    folder = inputs / "here"
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "private").mkdir(parents=True)
    (folder / "private/victim").write_text("precious")
    return folder


def attempt(here, command, **options):
    program, *words = command.format("shared").split()
    return run(BUILD / program, *words, cwd=here, timeout=60, **options)


def place(here, name):
    path = here / "shared" / name.replace("INPUTS", str(here.parent)[1:])
    path.parent.mkdir(parents=True)
    return path


def assert_unharmed(here):
    assert {path.name: path.read_text() for path in (here / "private").iterdir()} == {"victim": "precious"}


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("command", WRITERS)
def test_a_link_at_the_output_is_replaced(here, command, link):
    path = place(here, WRITERS[command])
    link(here / "private/victim", path)
    os.symlink(here / "private/new", f"{path}.old")
    attempt(here, command)
    assert_unharmed(here)
    assert not path.is_symlink() and path.stat().st_nlink == 1 and path.stat().st_size > 0


@as_root
@pytest.mark.parametrize("command", [command for command, name in WRITERS.items() if name == "out"])
def test_under_sudo_an_output_is_the_users_where_they_could_have_made_it(here, command):
    def owner():
        attempt(here, command, env=os.environ | {"SUDO_UID": str(STRANGER)})
        return path.stat().st_uid

    path = place(here, "out")
    assert owner() == 0
    path.parent.chmod(0o1777)
    assert owner() == 0, "root's file was there"
    path.unlink()
    assert owner() == STRANGER
    path.parent.chmod(0o755)
    os.chown(path.parent, STRANGER, -1)
    os.chown(path, 0, -1)
    assert owner() == STRANGER


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("command", FOLDER_OWNERS)
def test_a_link_at_a_lock_or_log_is_refused(here, command, link):
    link(here / "private/victim", place(here, FOLDER_OWNERS[command]))
    assert "not trusted" in attempt(here, command, status=1).stderr
    assert_unharmed(here)


@as_root
@pytest.mark.parametrize("command", [*WRITERS, *FOLDER_OWNERS, "virtprof record -o profile --control {}/pipe true"])
def test_another_users_link_to_a_folder_is_not_followed(here, command):
    (here / "shared").symlink_to("private")
    os.lchown(here / "shared", STRANGER, STRANGER)
    assert "not trusted" in attempt(here, command, status=None).stderr
    assert_unharmed(here)


@as_root
def test_links_of_root_and_of_the_user_who_ran_sudo_are_followed(here):
    (here / "shared").symlink_to("second")
    (here / "second").symlink_to(here / "private")
    os.lchown(here / "second", STRANGER, STRANGER)
    attempt(here, "virtprof merge ../mixed -o {}/out", status=1)
    attempt(here, "virtprof merge ../mixed -o {}/out", env=os.environ | {"SUDO_UID": str(STRANGER)})
    assert report(here / "private/out")["total"] == 150


@as_root
@pytest.mark.parametrize("command", WRITERS)
def test_another_users_pipe_gets_nothing(here, command):
    os.mkfifo(path := place(here, WRITERS[command]))
    os.chown(path, STRANGER, STRANGER)
    assert "another user's pipe" in attempt(here, command, status=None).stderr


@as_root
def test_the_daemon_keeps_out_of_another_users_folder(here):
    os.chown(here / "private", STRANGER, STRANGER)
    assert "another user's folder" in attempt(here, "virtprof daemon --dir private -- true", status=1).stderr
    assert_unharmed(here)


@as_root
def test_clearing_a_session_deletes_nothing_behind_a_link(here):
    (here / "private/victim").rename(here / "private/1.data")
    place(here, "samples/current").symlink_to(here / "private")
    os.lchown(here / "shared/samples/current", STRANGER, STRANGER)
    attempt(here, "opcontrol --session-dir={} --reset", env=os.environ | {"HOME": str(here)})
    assert (here / "private/1.data").exists()


@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"])
def test_a_descriptor_can_be_named(inputs, name):
    assert virtprof("export", "-i", inputs / "folded", "--format", "folded", "-o", name).stdout == "app;main 1\n"


@pytest.fixture(scope="module")
def jit(tmp_path_factory):
    return build_program("jit.c", tmp_path_factory.mktemp("jit"))


def names_and_notes(jit, folder, *steps):
    virtprof("record", "-o", "profile", "--", jit, *steps, "run=0,60", "remove", cwd=folder)
    return virtprof("script", "-i", folder / "profile").stdout, virtprof("info", "-i", folder / "profile").stdout


@pytest.mark.parametrize("make", ["ln -s $PWD/real %s", "ln real %s", "mkfifo %s", pytest.param("mknod %s c 1 5", marks=as_root),
                                  pytest.param(f"chown {STRANGER} real; mv real %s", marks=as_root)])
def test_a_planted_perf_map_is_not_read_and_the_profile_says_so(jit, tmp_path, make):
    if tmp_path.stat().st_dev != os.stat("/tmp").st_dev:
        pytest.skip("the tests' folder is not on the file system of /tmp")
    if "mknod" in make and run("mknod", tmp_path / "device", "c", 1, 5, status=None).returncode:
        pytest.skip("devices cannot be made here")
    names, notes = names_and_notes(jit, tmp_path, "sh=echo @0 b secret >real; " + make % "/tmp/perf-$PPID.map")
    assert "secret" not in names and "is not read" in notes


@as_root
def test_a_mapped_jitdump_of_another_user_is_not_read(jit, tmp_path):
    steps = "dump=monotonic", "load=0,secret"
    assert "secret" in names_and_notes(jit, tmp_path, *steps)[0]
    names, notes = names_and_notes(jit, tmp_path, f"sh=install -o {STRANGER} /dev/null jit-$PPID.dump", *steps)
    assert "secret" not in names and "is not read" in notes


@pytest.mark.parametrize("make", ["ln -s $PWD/real", "mkfifo"])
def test_a_planted_dump_of_libopagent_is_not_read(jit, tmp_path, make):
    dump = "/tmp/.oprofile/jitdump/$PPID.dump"
    plant = f"sh=mkdir -pm 1777 /tmp/.oprofile /tmp/.oprofile/jitdump; touch real; {make} {dump}"
    assert ".dump is not read" in names_and_notes(jit, tmp_path, plant, "run=0,200", f"sh=rm {dump}")[1]


@pytest.mark.parametrize("plant, read", [(shutil.copy, True), (os.symlink, False), (lambda _, path: os.mkfifo(path), False)])
def test_an_import_reads_no_planted_perf_map(tmp_path, plant, read):
    (tmp_path / "real").write_text("1000 100 secret\n")
    pid, planted = os.getpid(), f"/tmp/perf-{os.getpid()}.map"
    (tmp_path / "perf.data").write_bytes(PerfData().hostname(os.uname().nodename).map(pid, 0x1000, 0x1000, "//anon").sample(0x1010, pid).as_pipe())
    Path(planted).unlink(missing_ok=True)
    plant(tmp_path / "real", planted)
    try:
        done = virtprof("report", "-i", tmp_path / "perf.data")
        notes = virtprof("info", "-i", tmp_path / "perf.data").stdout
    finally:
        os.unlink(planted)
    assert ("secret" in done.stdout, "is not read" in notes) == (read, not read)


def recorded(folder, *flags):
    need("gcc", "objdump")
    shutil.copy(PROGRAMS / "two_lines.c", folder / "app.c")
    run("gcc", "-O1", "-g", "-o", "app", "app.c", *flags, cwd=folder)
    virtprof("record", "-o", "profile", "-e", "cpu-clock:u", "./app", 0.2, cwd=folder)
    return folder / "profile"


@as_root
@pytest.mark.parametrize("how", ["plain", "private", "symlink"])
def test_debug_information_cannot_name_a_secret_as_its_source(tmp_path, how):
    profile, source = recorded(tmp_path), tmp_path / "app.c"
    if how == "private":
        source.chmod(0o600)
    elif how == "symlink":
        source.symlink_to(source.rename(tmp_path / "secret"))
        os.lchown(source, STRANGER, STRANGER)
    done = virtprof("annotate", "-i", profile, "work")
    virtprof("archive", "-i", profile, "-o", tmp_path / "tar")
    with tarfile.open(tmp_path / "tar") as archive:
        archived = any(name.endswith("app.c") for name in archive.getnames())
    assert ("SPIN" in done.stdout) == archived == ("is not shown" not in done.stdout + done.stderr) == (how == "plain")
    assert "SPIN" in virtprof("annotate", "-i", profile, "work", "--source", tmp_path).stdout or how == "symlink"


@pytest.mark.parametrize("name", ["app", "app.c", "app.dwo", "app.debug", "shared.dwz"])
def test_a_pipe_in_place_of_a_programs_files_is_never_opened(tmp_path, name):
    profile = recorded(tmp_path, *["-gsplit-dwarf"] * (name == "app.dwo"))
    if name == "app.debug":
        run("sh", "-ec", "objcopy --only-keep-debug app app.debug; objcopy -g --add-gnu-debuglink=app.debug app", cwd=tmp_path)
    elif name == "shared.dwz":
        (tmp_path / "link").write_bytes(b"shared.dwz\0" + bytes(20))
        run("objcopy", "--add-section", ".gnu_debugaltlink=link", "app", cwd=tmp_path)
    (tmp_path / name).unlink(missing_ok=True)
    os.mkfifo(tmp_path / name)  # which stands for any device
    with never_opened(tmp_path / name):
        assert "work" in virtprof("report", "-i", profile, "--inline", "--sort", "symbol,line", timeout=20).stdout
        virtprof("annotate", "-i", profile, "work", status=None, timeout=20)
        virtprof("archive", "-i", profile, "-o", tmp_path / "tar", timeout=20)
