"""annotate and archive."""

import gzip
import json
import os
import re
import shutil
import tarfile
import time

import pytest
from guests import WorkingGuest, record
from profiles import Frame, Profile
from support import IS_ARM64, MULTIPLY, OTHER_ABI, PROGRAMS, ROOT, VIRTPROF, build_program, need, report, run, virtprof
from terminal import Terminal

CODE = 18


def annotate(profile, *arguments):
    return json.loads(virtprof("annotate", "-i", profile, "--json", *arguments).stdout)["functions"]


def hottest(items, key="self"):
    return max(items, key=lambda item: item[key])


def recorded(folder, *flags, compiler="gcc"):
    """Builds folder/src/app.c by a relative path, and records it."""
    need(compiler, "objdump")
    (folder / "src").mkdir()
    shutil.copy(PROGRAMS / "two_lines.c", folder / "src/app.c")
    run(compiler, "-O1", "-g", "-o", "app", "src/app.c", *flags, cwd=folder)
    virtprof("record", "-e", "cpu-clock", "-F", 2999, "-o", folder / "profile", "--", folder / "app", 0.25)
    return folder / "profile"


def assert_two_lines(function, with_text=True):
    lines = {line["line"]: line for line in function["lines"]}
    assert lines[11]["self"] / (lines[11]["self"] + lines[12]["self"]) == pytest.approx(0.75, abs=0.1)
    assert lines[11].get("text") == ("SPIN(3 * unit); /* most */" if with_text else None)


@pytest.mark.parametrize("compiler, flags", [("gcc", []), ("gcc", ["-no-pie", "-gdwarf-4"]), ("gcc", [OTHER_ABI]), ("clang", [])])
def test_samples_by_line_and_by_instruction(tmp_path, compiler, flags):
    profile = recorded(tmp_path, *flags, compiler=compiler)
    (work,) = annotate(profile, "work")
    assert_two_lines(work)
    # clang gives some instructions no line. How many samples they get depends on the CPU, but which they are does not.
    addresses = [hex(int(work["address"], 16) + each["offset"]) for each in work["instructions"]]
    by_binutils = [int(re.search(r":(\d*)", text)[1] or 0) for text in run("addr2line", "-e", tmp_path / "app", *addresses).stdout.splitlines()]
    assert [each.get("line") or 0 for each in work["instructions"]] == by_binutils
    assert {line["line"]: line["self"] for line in work["lines"] if line["line"] in (11, 12)} == {
        line: sum(each["self"] for each, own in zip(work["instructions"], by_binutils) if own == line) for line in (11, 12)}
    theirs = re.findall(r"^ *(\w+):\t([\w.]+)", run("objdump", "--disassemble=work", "--no-show-raw-insn", tmp_path / "app").stdout, re.M)
    start = int(work["address"], 16)
    assert [(start + each["offset"], each["text"].split()[0]) for each in work["instructions"]] == [
        (int(address, 16), name) for address, name in theirs]
    rows = [row for row in report(profile, "--symbol", "work", "--sort", "address")["rows"] if row["self"]]
    assert [each["self"] for each in work["instructions"] if each["self"]] == [
        row["self"] for row in sorted(rows, key=lambda row: row["address"])]
    call = hottest(annotate(profile, "main")[0]["instructions"], "calls")
    assert call["text"].split() == ["bl" if IS_ARM64 else "call", "work"] and call["line"] == 20 and call["calls"] >= work["self"]
    assert re.search(r"% +\d+ +\d* +app.c:11  SPIN", virtprof("annotate", "-i", profile, "--intel").stdout)


def test_a_binary_that_has_changed_is_refused(tmp_path):
    profile = recorded(tmp_path)
    (tmp_path / "kept").mkdir()
    shutil.move(tmp_path / "app", tmp_path / "kept")
    assert "is not here" in virtprof("annotate", "-i", profile, "work", status=1).stderr
    run("gcc", "-O0", "-g", "-o", "app", "src/app.c", cwd=tmp_path)
    done = virtprof("annotate", "-i", profile, "work", status=1)
    assert "has changed since" in done.stderr and done.stdout == ""
    assert_two_lines(annotate(profile, "work", "--symbols", tmp_path / "kept")[0])
    assert "did you mean 'work'" in virtprof("annotate", "-i", profile, "wrok", status=1).stderr


def test_source_that_has_changed_is_not_shown(tmp_path):
    profile = recorded(tmp_path)
    shutil.copytree(tmp_path / "src", tmp_path / "checkout")
    (tmp_path / "src/app.c").write_text("/* wrong */\n" * 30)
    (work,) = annotate(profile, "work")
    assert_two_lines(work, with_text=False)
    assert "has changed since the build" in work["warnings"][0]
    assert_two_lines(annotate(profile, "work", "--source", tmp_path / "checkout")[0])


def test_a_file_with_no_build_id_is_annotated_from_its_copy_in_the_profile(tmp_path):
    profile = recorded(tmp_path, "-Wl,--build-id=none")
    before = annotate(profile, "work")
    run("gcc", "-O0", "-o", "app", "src/app.c", "-Wl,--build-id=none", cwd=tmp_path)
    assert annotate(profile, "work") == before and "copied while recording" in before[0]["origin"]


def test_generated_code_outlives_its_process_and_a_merge(tmp_path):
    profile = tmp_path / "profile"
    size, operations, loop = (0x14, "str subs b.ne ldr ret", (4, 8)) if IS_ARM64 else (0xB, "push mov dec jne pop ret", (4, 7))
    steps = [f"map=@0 {size:x} made\n", "dump=monotonic", "lines=1,script.js", "load=1,dumped", "run=0,100", "run=1,100", "sleep=700", "remove"]
    virtprof("record", "-o", profile, "--", build_program("jit.c", tmp_path), *steps, cwd=tmp_path)
    virtprof("merge", profile, "-o", tmp_path / "merged")
    for path in profile, tmp_path / "merged":
        (made,) = annotate(path, "made")
        assert [each["text"].split()[0] for each in made["instructions"]] == operations.split()
        assert hottest(made["instructions"])["offset"] in loop
        assert hottest(annotate(path, "dumped")[0]["lines"])["file"] == "script.js"


def test_code_that_does_not_fit_its_samples_is_refused(tmp_path):
    for code, status in (b"\x90" * 8, 0), (b"\x48\xb8" + bytes(8), 1), (b"\x90", 1):
        profile = Profile().sample([Frame("made", "[jit]", flags=1)], 9)
        profile.add(CODE, 0, 11, 1, len(code), code)
        done = virtprof("annotate", "-i", profile.save(tmp_path), "made", status=status)
        assert ("is not what ran" in done.stderr) == bool(status)
    assert "binutils" in virtprof("annotate", "-i", profile.save(tmp_path), env={"PATH": "/none"}, status=1).stderr


@pytest.mark.parametrize("image, name, flags", [("[kernel]", "vmlinux", ["-static"]), ("[driver]", "driver.ko", ["-c"])])
def test_kernel_code_comes_from_the_file_with_its_build_id(tmp_path, image, name, flags):
    built, build_id = build_program("two_lines.c", tmp_path, "-g", *flags), bytes(range(20))
    if name == "vmlinux":
        build_program("two_lines.c", tmp_path, "-g", *flags, f"-Wl,--build-id=0x{build_id.hex()}", output=name)
    else:
        run("ld", "-r", f"--build-id=0x{build_id.hex()}", "-o", tmp_path / name, built)
    start = int(re.search(r"(\w+) T work", run("nm", tmp_path / name).stdout)[1], 16)
    listing = re.findall(r"^ *(\w+):\t(\w+)", run("objdump", "--disassemble=work", "--no-show-raw-insn", tmp_path / name).stdout, re.M)
    offset = next(int(address, 16) for address, operation in listing if operation == MULTIPLY) - start

    def profile(recorded_id):
        frame = Frame("work", image, 0xFFFFFFFF9A000000 + start + offset, mode=1, build_id=recorded_id, offset=offset)
        return Profile().sample([frame], 9).save(tmp_path)

    virtprof("archive", "-i", profile(build_id), "--symbols", tmp_path, "-o", tmp_path / "archive")
    for (work,) in annotate(profile(build_id), "work", "--symbols", tmp_path), annotate(tmp_path / "archive", "work"):
        assert hottest(work["instructions"])["text"].startswith(MULTIPLY) and hottest(work["lines"])["line"] == 11
    assert "no file for" in virtprof("annotate", "-i", profile(bytes(20)), "--symbols", tmp_path, status=1).stderr


def test_an_archive_is_all_that_another_machine_needs(tmp_path):
    home = tmp_path / ("long" * 30)
    home.mkdir()
    profile, archive = recorded(home), tmp_path / "archive.tar"
    (home / "debug").mkdir()
    run("objcopy", "--only-keep-debug", home / "app", home / "debug/app.debug")
    run("strip", home / "app")
    virtprof("archive", "-i", profile, "--symbols", home / "debug", "-o", archive)
    virtprof("archive", "-i", profile, "--symbols", home / "debug", "-o", tmp_path / "bare.tar", "--no-source")
    rows = report(profile)["rows"]
    shutil.rmtree(home)
    assert archive.stat().st_mode & 0o777 == 0o600 and report(archive)["rows"] == rows
    assert_two_lines(annotate(archive, "work")[0])
    assert_two_lines(annotate(tmp_path / "bare.tar", "work")[0], with_text=False)
    (tmp_path / "archive.tgz").write_bytes(gzip.compress(archive.read_bytes(), 1))
    assert_two_lines(annotate(tmp_path / "archive.tgz", "work")[0])
    run("tar", "-xf", archive, "-C", tmp_path)
    assert_two_lines(annotate(tmp_path / "virtprof.data", "work", "--symbols", tmp_path, "--source", tmp_path / "source")[0])
    assert "left out" in virtprof("archive", "-i", tmp_path / "virtprof.data", "-o", tmp_path / "again.tar").stderr
    os.truncate(archive, archive.stat().st_size // 2)
    assert "cut short" in virtprof("report", "-i", archive).stderr


def test_debug_information_cannot_put_any_file_in_an_archive(tmp_path):
    (tmp_path / "secret").write_text("private\n" * 30)
    (tmp_path / "app.c").write_text(f'#line 1 "{tmp_path}/secret"\n' + (PROGRAMS / "two_lines.c").read_text())
    time.sleep(0.02)
    run("gcc", "-O1", "-g", "-o", tmp_path / "app", tmp_path / "app.c")
    virtprof("record", "-o", tmp_path / "profile", "--", tmp_path / "app", 0.3)
    assert hottest(annotate(tmp_path / "profile", "work")[0]["lines"])["text"] == "private"
    virtprof("archive", "-i", tmp_path / "profile", "-o", tmp_path / "archive.tar")
    with tarfile.open(tmp_path / "archive.tar") as archive:
        assert "virtprof.data" in archive.getnames() and not [name for name in archive.getnames() if "secret" in name]


@pytest.mark.long
def test_a_real_kernel_its_modules_and_programs_from_inside_and_outside(tmp_path):
    files = [VIRTPROF, *(build_program(name, tmp_path) for name in ("guest_load.c", "jit.c", "split.c")), tmp_path / "generator.ko"]
    run(ROOT / "lab/mkmodule", files[-1], PROGRAMS / "kernel/generator.c", timeout=900)
    inside, outside = tmp_path / "inside", tmp_path / "outside"
    with WorkingGuest(files=files, modules=["algif_hash", "wp512"]) as guest:
        guest.shell("insmod /mod/af-alg.ko && insmod /mod/algif-hash.ko && insmod /mod/wp512.ko && insmod /bin/generator.ko")
        (tmp_path / "split").unlink()
        with guest.running("split", "guest_load calls", "guest_load hash wp512", 'jit "map=@0 b made$(echo; echo .)" run=0,60000'):
            guest.record_inside(inside, "-a -F 299 --duration 3")
            record(guest, outside, 3)
            with Terminal("top", "--guest", f"qemu:{guest.socket},name=lab") as terminal:
                terminal.expect(r"^lab +\[\|+#+!* *\] +[\d.]+% of 1 vCPU.*lab +split +split +sixty")
                terminal.expect("last 5.0 s")
                terminal.expect("copied while recording.*imul", after="/sixty\ra")
                assert terminal.finish("q") == 0
            assert re.search(r"== at .*wp512", guest.shell("virtprof top -F 99 --duration 1"), re.S)
        guest.record_inside(tmp_path / "module", "-F 199 -- sh -c 'echo 300 >/sys/module/generator/parameters/run'")
    for profile in inside, outside:
        for image in "[kernel]", "[wp512]", "[jit]":
            (function,) = annotate(profile, "--image", image, "--limit", 1)
            assert "copied while recording" in function["origin"] and function["self"] >= 4
            assert "(bad)" not in [each["text"] for each in function["instructions"] if each["self"]]
    calls = [each["text"].split() for function in annotate(outside, "--image", "[kernel]") for each in function["instructions"]]
    assert [words for words in calls if words[0] in ("call", "jmp", "jne") and not words[1].startswith("0x")]
    assert annotate(outside, "sixty")[0]["origin"] == "memory, copied while recording"
    (run_function,) = annotate(tmp_path / "module", "run", "--image", "[generator]", "--symbols", tmp_path, "--source", PROGRAMS / "kernel")
    assert "call   (set when loaded)" in [each["text"] for each in run_function["instructions"]]
    assert "start" in hottest(run_function["lines"], "calls")["text"]
