"""The field cases, cross-built with signed return addresses: on an arm64 host that samples cycles, and from outside an
arm64 guest."""

import os
import shutil

import pytest
from guests import WorkingGuest, only
from lab import arm64_root
from support import ARM64_BUILD, ARM64_GCC, build_arm64, folded, info, need, x86_only
from test_cases import CASES, ONLY_X86, command_of, judge, judge_from_outside, leads_to_vdso, tree_of

pytestmark = [pytest.mark.lab, pytest.mark.long, x86_only]
# The others need a library or a compiler that is not installed for cross-building.
CROSS_BUILT = [name for name in CASES if name not in {*ONLY_X86, "gmp-callers", "pcre2-jit", "ocaml-names"}]
each_case = pytest.mark.parametrize("name", CROSS_BUILT)


def cross_tools(folder):
    """An environment in which the tools' usual names build for arm64."""
    need(ARM64_GCC, "clang", "rustc")
    root, signed = arm64_root("musl-dev", "libstd-rust-dev"), "-mbranch-protection=standard"
    specs = (root / "usr/lib/aarch64-linux-musl/musl-gcc.specs").read_text()
    (folder / "musl.specs").write_text(specs.replace("/usr/", f"{root}/usr/"))
    tools = {
        "gcc": f"{ARM64_GCC} {signed}",
        "g++": f"{ARM64_GCC.replace('gcc', 'g++')} {signed}",
        "musl-gcc": f"{ARM64_GCC} {signed} -specs {folder}/musl.specs",
        "clang": f"{shutil.which('clang')} --target=aarch64-linux-gnu {signed}",
        "rustc": f"/usr/bin/rustc --target aarch64-unknown-linux-gnu --sysroot {root}/usr -C linker={ARM64_GCC}",
        **{name: f"aarch64-linux-gnu-{name}" for name in ("nm", "objcopy", "strip")},
    }
    for name, command in tools.items():
        (folder / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (folder / name).chmod(0o755)
    return {**os.environ, "PATH": f"{folder}:{os.environ['PATH']}", "GOARCH": "arm64"}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder, tools = tmp_path_factory.mktemp("cases"), cross_tools(tmp_path_factory.mktemp("tools"))
    commands = {name: command_of(name, folder, build_arm64, tools) for name in CROSS_BUILT}
    return {"tree": tree_of(commands, folder, tmp_path_factory.mktemp("tree")),
            "files": [ARM64_BUILD / "virtprof", *(folder / name / "run" for name in ("cxx-templates", "rust-v0"))]}


@pytest.fixture(scope="module")
def host(built):
    with WorkingGuest("cloud-arm64", counters=True, **built) as booted:
        yield booted


@each_case
def test_on_the_host(name, host, tmp_path):
    host.record_inside(profile := tmp_path / "profile", f"-- sh /{name}")
    assert info(profile)["events"][0]["name"] == "cycles"
    judge(name, only(folded(profile), lambda frames: not leads_to_vdso(name, frames)), 999)


@pytest.fixture(scope="module")
def guest(built):
    with WorkingGuest("cloud-arm64", kernel_args="norandmaps", **built) as booted:
        yield booted


@each_case
def test_from_outside_a_guest(name, guest, tmp_path):
    judge_from_outside(name, guest, tmp_path / "profile")
