"""`make install`, `make deb`, and the README's two commands on a machine that has nothing."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from backends import Server
from guests import WorkingGuest, assert_split, busy_stacks
from manual import shown
from support import BUILD, MULTIPLY, ROOT, SANITIZED, build_arm64, build_program, folded, need, run, share, x86_only

NOBODY = 65534
HOURS = 3 * 3600
OUTSIDE_MAKE = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "MFLAGS", "VIRTPROF_BUILD"))}


def sh(command, folder, **environment):
    return run("bash", "-ec", command, cwd=folder, env=OUTSIDE_MAKE | environment, timeout=HOURS).stdout


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_symlink() or not path.is_dir()}


@pytest.mark.slow
def test_the_packages_copy_of_the_source_has_all_that_the_build_names(tmp_path):
    builder = tmp_path / "dpkg-buildpackage"
    builder.write_text(f"#!/bin/sh\nmeson setup {tmp_path}/configured\n")
    builder.chmod(0o755)
    run(ROOT / "scripts/build-deb", tmp_path / "deb", env=OUTSIDE_MAKE | {"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert (tmp_path / "configured/build.ninja").exists()


@pytest.mark.parametrize("variable, options", [("", []), ("DEB_ARCH=arm64", ["--host-arch=arm64", "--build-profiles=cross,nocheck"])])
def test_only_a_cross_build_gives_options_to_dpkg(variable, options):
    assert sh(f"make -n deb {variable}", ROOT).partition("scripts/build-deb")[2].split() == ["build/deb", *options]


@pytest.mark.skipif(SANITIZED, reason="a sanitized build is not for installing")
@pytest.mark.slow
def test_install_and_uninstall_with_destdir(tmp_path):
    stage = tmp_path / "stage with spaces"
    options = {option["name"]: option["value"] for option in json.loads((BUILD / "meson-info/intro-buildoptions.json").read_text())}
    # With the build's own prefix, nothing is rebuilt under the other tests.
    sh(f"make install BUILD='{BUILD}' PREFIX='{options['prefix']}' DESTDIR='{stage}'", ROOT)
    prefix = stage / options["prefix"][1:]
    installed = files_in(prefix)
    assert len(installed) == len(files_in(stage)) and all((prefix / path).exists() for path in installed)
    assert {"bin/virtprof", "bin/virtprof-agent", "bin/opreport", "include/opagent.h", f"{options['libdir']}/libopagent.so.1",
            "lib/systemd/system/virtprof.service", "share/virtprof/daemon.conf", "share/doc/virtprof/docs/install.md",
            "share/man/man1/virtprof-record.1", "share/zsh/site-functions/_virtprof"} <= installed
    for program in (prefix / "bin").iterdir():
        assert {f"share/man/man1/{program.name}.1", f"share/bash-completion/completions/{program.name}"} <= installed
    assert "memcpy" in run(prefix / "bin/virtprof", "report", "-i", ROOT / "tests/samples/version-1.data").stdout
    sh(f"make uninstall BUILD='{BUILD}'", ROOT)
    assert files_in(stage) == set()


def test_the_package_has_the_version_and_the_libraries_of_the_build():
    control = (ROOT / "debian/control").read_text()
    version = re.match(r"virtprof \((.*?)\)", (ROOT / "debian/changelog").read_text())[1]
    assert run(BUILD / "virtprof", "--version").stdout == f"virtprof {version}\n"
    for_building = " ".join(re.findall(r"^build (.*)", (ROOT / "scripts/packages").read_text(), re.M)).split()
    implied = {"gcc", "libc6-dev", "make", "ninja-build"}
    assert set(re.findall(r"^ ([\w.+-]+).*,$", control.partition("\n\n")[0], re.M)) == set(for_building) - implied | {"debhelper-compat", "qemu-user"}
    named = " ".join(re.findall(r"^(?:Depends|Recommends|Suggests):.*", control, re.M))
    loaded = [found for path in (ROOT / "src").rglob("*.c") for found in re.findall(r'dlopen\("([a-z]+)\.so\.(\d+)"', path.read_text())]
    assert loaded and all(f" {name}{number}" in named for name, number in loaded), loaded


@pytest.fixture
def folder():
    """One that an ordinary user can enter."""
    if os.geteuid() != 0:
        pytest.skip("it takes root to be another user, and to enter another root")
    need("git")
    with tempfile.TemporaryDirectory(prefix="vp-install-") as name:
        os.chmod(name, 0o755)
        yield Path(name)


def clone(destination):
    """Of the last commit."""
    run("git", "clone", "-q", f"file://{ROOT}", destination)
    return destination


def assert_it_profiles(shell, work, seen_as):
    """`shell` runs a command where virtprof is installed; there, the folder `work` is `seen_as`."""
    work.mkdir()
    work.chmod(0o777)
    split = build_program("split.c", work)
    as_nobody = f"cd {seen_as}; setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups"
    shell(f"{as_nobody} virtprof record -- ./split 2")
    assert "sixty" in shell(f"{as_nobody} virtprof report") and (work / "virtprof.data").stat().st_uid == NOBODY
    assert share(folded(work / "virtprof.data"), lambda frames: "main" in frames) > 95
    assert "sixty" in shell(f"{as_nobody} sh -c 'operf ./split 0.5 && opreport -l'")
    with WorkingGuest(files=[split]) as guest, guest.running("split"):
        os.link(guest.socket, work / "qmp")
        shell(f"cd {seen_as}; virtprof record --guest qemu:qmp --guest-freq 499 --max-pause 50 --duration 8 -o guest.data")
    assert_split(busy_stacks(work / "guest.data", "--process", "split"))
    assert "call_sixty" in shell(f"virtprof export -i {seen_as}/guest.data --format html")


@pytest.mark.long
def test_built_by_clang_and_installed_from_a_clone_that_is_then_removed(folder):
    checkout = clone(folder / "checkout")
    sh(shown('make install PREFIX="$HOME/.local"'), checkout, HOME=str(folder), CC="clang", WERROR="true")
    assert "clang" in run("readelf", "-p", ".comment", folder / ".local/bin/virtprof").stdout
    shutil.rmtree(checkout)
    assert_it_profiles(lambda command: sh(command, folder, PATH=f"{folder}/.local/bin:/usr/bin:/bin"), folder / "work", folder / "work")


@pytest.fixture
def fresh(folder):
    """Runs a command in a minimal Debian, which is at `.root`."""
    need("debootstrap")

    def shell(command):
        return run(ROOT / "scripts/fresh-root", shell.root, "env", "DEBIAN_FRONTEND=noninteractive", "sh", "-ec", command,
                   stdin=subprocess.DEVNULL, timeout=HOURS).stdout

    shell.root = folder / "root"
    shell("apt-get -qq update")
    return shell


@pytest.mark.long
def test_the_package_in_a_fresh_root(folder, fresh):
    need("lintian")
    checkout = clone(folder / "checkout")
    sh(shown("make deb"), checkout)
    assert sh("git status --porcelain --ignored", checkout) == "!! build/\n"
    assert sorted(os.listdir(folder)) == ["checkout", "root"]
    assert not re.search(r"^[EW]:|hardening", sh("lintian --display-info --fail-on error,warning build/deb/*.changes", checkout), re.M)
    shutil.copytree(checkout / "build/deb", fresh.root / "build/deb")
    shutil.rmtree(checkout)

    fresh(shown("sudo apt install ./build/deb/virtprof_*.deb") + " -y --no-install-recommends")
    assert (fresh.root / "lib/systemd/system/virtprof.service").exists()
    assert not list((fresh.root / "etc/systemd").rglob("virtprof.service")), "the unit is enabled"
    assert_it_profiles(fresh, fresh.root / "work", "/work")

    # What it recommends gives the rest.
    fresh("apt-get purge -y virtprof; apt-get install -y ./build/deb/*.deb")
    assert MULTIPLY in fresh("cd /work; virtprof annotate sixty")
    with Server() as server:
        fresh(f"virtprof push /work/guest.data {server.option}")
    assert server.total() > 0


@pytest.mark.long
@x86_only
def test_the_package_cross_builds_and_profiles_on_arm64(folder, fresh):
    shell = readme_checkout(fresh)
    shell(shown("sudo dpkg --add-architecture arm64"))
    shell(shown("sudo apt update"))
    shell(shown("sudo apt install crossbuild-essential-arm64") + " -y --no-install-recommends")
    shell(shown("sudo apt build-dep -a arm64 -P cross .") + " -y --no-install-recommends")
    shell(shown("make deb DEB_ARCH=arm64"))
    (package,) = (fresh.root / "virtprof/build/deb").glob("virtprof_*_arm64.deb")
    run("dpkg-deb", "-x", package, tree := folder / "unpacked")
    assert "libbpf1" in run("dpkg-deb", "-f", package, "Depends").stdout
    assert {"usr/share/man/man1/virtprof-record.1.gz", "usr/share/man/man1/opreport.1.gz", "usr/lib/virtprof/virtprof-disk"} <= files_in(tree)
    with WorkingGuest("cloud-arm64", [tree / "usr/bin/virtprof", build_arm64("split.c", folder)], counters=True) as guest:
        guest.record_inside(folder / "profile", "-- split 2")
    assert_split(folded(folder / "profile"))


def readme_checkout(fresh):
    """The README's reader has make, and nothing else."""
    fresh("apt-get install -y --no-install-recommends make")
    clone(fresh.root / "virtprof")
    return lambda command: fresh(f"cd /virtprof; {command} 2>&1")


@pytest.mark.long
def test_make_demo_and_make_install_in_a_fresh_root(fresh):
    shell = readme_checkout(fresh)
    said = shell(shown("make demo"))
    assert "Installing missing packages: " in said and "Perl_" in said
    assert re.search(r"\[guest demo\];split;_start;.*;main;call_sixty;sixty \d+", said)
    shell(shown("sudo scripts/need-packages --install build"))
    shell(shown("make"))
    shell(shown("sudo make install"))
    assert shell("virtprof --version").startswith("virtprof ")
    shell(shown("sudo make uninstall"))
    assert not [path for path in files_in(fresh.root / "usr/local") if re.search("virtprof|/op", path)]


@pytest.mark.long
def test_make_test_in_a_fresh_root(fresh):
    assert re.search(r"\n\d{3,} passed, 0 failed, \d+ skipped\n$", readme_checkout(fresh)(shown("make test")))
