"""The scripts that guard and build the project."""

import os
import re
import shutil

import pytest

from support import BUILD, ROOT, need, run


@pytest.mark.parametrize("path, include, allowed", [
    ("query/a.c", '"store/b.h"', True), ("source/qemu/a.c", '"source/source.h"', True), ("base/a.c", "<stdio.h>", True),
    ("base/a.h", '"cli/b.h"', False), ("store/a.c", '"guest/b.h"', False), ("store/a.c", '"store/../cli/b.h"', False),
    ("source/qemu/a.c", '"source/perf/b.h"', False), ("util/a.c", "<stdio.h>", False),
])
def test_check_layers(tmp_path, path, include, allowed):
    (tmp_path / path).parent.mkdir(parents=True)
    (tmp_path / path).write_text(f"#include {include}\n")
    done = run(ROOT / "scripts/check-layers", tmp_path, status=0 if allowed else 1)
    assert (path in done.stderr) != allowed


@pytest.mark.parametrize("folder, text, allowed", [
    ("guest", "/* The root is in CR3. */", False), ("guest", "value[VP_RIP]", False), ("guest", "strip(desire);", True),
    ("guest", '#include "guest/x86/paging.h"', False), ("guest/x86", "value[VP_RIP]", True), ("cli", "rip", True),
    ("guest", "value[VP_X30]", False), ("guest", '#include "unwind/arm64/registers.h"', False), ("guest/arm64", "TTBR1_EL1", True),
    ("relay", "/* A Xen domain. */", False), ("source/xen", "vp_xen_open();", True),
])
def test_check_containment(tmp_path, folder, text, allowed):
    (tmp_path / folder).mkdir(parents=True)
    for number in range(50):
        (tmp_path / folder / f"{number}.c").write_text(f"\n{text}\n")
    done = run(ROOT / "scripts/check-containment", tmp_path, status=0 if allowed else 1)
    assert (f"{folder}/7.c:2:" in done.stderr) != allowed


@pytest.mark.parametrize("b_c, allowed", [
    ("int vp_b(void)\n{\n    /* vp_a() */\n}", True), ('#include "base/a.h"', False), ("int vp_b(void)\n{\n    return vp_a();\n}", False),
])
def test_modules_may_not_use_each_other(tmp_path, b_c, allowed):
    (tmp_path / "base").mkdir()
    (tmp_path / "base/a.h").write_text('#include "base/b.h"\n')
    (tmp_path / "base/a.c").write_text("int vp_a(void)\n{\n    return vp_b();\n}\n")
    (tmp_path / "base/b.c").write_text(b_c + "\n")
    assert ("in a circle: base/" in run(ROOT / "scripts/check-layers", tmp_path, status=0 if allowed else 1).stderr) != allowed


@pytest.mark.parametrize("path, code, allowed", [
    ("base/child.c", "fork();", True), ("cli/a.c", "vp_workload_fork(); /* fork() */", True),
    ("cli/a.c", "pid = fork();", False), ("base/a.c", "posix_spawnp(&pid);", False), ("cli/a.c", 'system("ls");', False),
])
def test_only_one_file_starts_processes(tmp_path, path, code, allowed):
    (tmp_path / path).parent.mkdir()
    (tmp_path / path).write_text(code)
    assert ("vp_child_start" in run(ROOT / "scripts/check-layers", tmp_path, status=0 if allowed else 1).stderr) != allowed


def test_missing_packages_are_named(tmp_path):
    need("dpkg-query")
    script = shutil.copy(ROOT / "scripts/need-packages", tmp_path)
    (tmp_path / "packages").write_text("here dpkg\nabsent dpkg virtprof-no-such-package\n")
    assert run(script, "here").stderr == ""
    assert run(script, "here", "absent", status=1).stderr.endswith("apt-get install virtprof-no-such-package\n")


@pytest.mark.lab
def test_the_demo_names_both_sides():
    need("qemu-system-x86_64")
    shown = run(ROOT / "scripts/demo", env={**os.environ, "VIRTPROF_BUILD": str(BUILD)}, timeout=900).stdout
    assert "Perl_" in shown and re.search(r"load +\[kernel\] +\w+", shown)
    assert re.search(r"\[guest demo\];split;_start;.*;main;call_sixty;sixty \d+", shown)
    assert re.search(r"python3 +store\.py +Catalog\.similarity", shown)
    assert re.search(r"on mutex 0x\w+, held by .*\n(.*\n)*? +(update|audit)_balance\n", shown)
    assert "call_sixty" in (BUILD / "demo.html").read_text()
