"""Names that take more than a symbol table: those of other languages, of folded functions, of a file within another,
and of DWARF that is compressed or split."""

import shutil
import struct
import zipfile
import zlib

import pytest
from op_sessions import put, sample_file
from profiles import Profile
from support import PROGRAMS, ROOT, build_program, folded, info, long, need, report, run, share, virtprof, x86_only


def record(folder, *command):
    virtprof("record", "-e", "cpu-clock", "-o", folder / "profile", "--", *command)
    return folder / "profile"


def hottest(profile, *args):
    return report(profile, *args)["rows"][0]


SPELLINGS = {
    "camlTally__mix_digits_81": "Tally.mix_digits",
    "camlStdlib__List__map_1234": "Stdlib.List.map",
    "camlStdlib__List.rev_append_305": "Stdlib.List.rev_append",
    "camlTally__entry": "Tally.entry",
    "camlTally__$3e$3e$3d_90": "Tally.>>=",
    "camlTally__two__parts_7": "Tally.two__parts",
    "camlTally__fun_152": "Tally.fun_152",
    "_D4kiln__T4OvenTlZQi4heatMxFNaNbNiNflAiZl": "kiln.Oven!(long).Oven.heat",
    "_Dmain": "D main",
    "__oven_MOD_heat_up@plt": "oven::heat_up@plt",
    "P$KILN_$$_COOL_DOWN": "KILN.COOL_DOWN",
    "SYSTEM$_$TDOUBLEREC_$__$$_SPECIALTYPE$$TFLOATSPECIAL": "SYSTEM.TDOUBLEREC.SPECIALTYPE",
    "P$KILN$_$FIRE$LONGINT$$LONGINT_$$_INNER$BYTE": "KILN.FIRE.INNER",
    "_i_Oven__heat_with_": "-[Oven heat:with:]",
    "_i_Oven_Hot__fire_": "-[Oven(Hot) _fire:]",
    "_c_Oven__cool_down": "+[Oven cool_down]",
    "_ZN4kiln4fireEi [one of 3, with _ZN4kiln4coolEi]": "kiln::fire [one of 3, with kiln::cool]",
    **{name: name for name in ("caml_main", "camlidl_free", "uv__io_poll", "SSL_CTX_get_info", "_DYNAMIC", "_c_locale", "__GI_MOD_")},
}


def test_names_read_as_their_language_writes_them(tmp_path):
    profile = Profile()
    for number, symbol in enumerate(SPELLINGS):
        profile.sample([symbol], 100 - number)
    assert [row["symbol"] for row in report(profile.save(tmp_path), "--sort", "symbol")["rows"]] == list(SPELLINGS.values())


def test_a_d_name_that_stands_for_an_enormous_one_is_left_as_it_is(tmp_path):
    name = "_D1a1bF" + "HiPi"
    for _ in range(60):
        name += "HQgQi" if name.endswith("Qi") else "HQfQh"
    assert hottest(Profile().sample([name + "Zv"]).save(tmp_path))["symbol"] == name + "Zv"


@pytest.mark.parametrize("others, symbol, shown", [
    ("_ada_kiln", "oven__heat_up__2", "oven.heat_up"),
    ("ZCMain_main_info", "base_GHCziList_zdwlenAcc_info", "GHC.List.$wlenAcc"),
    ("__go_init_main", "text_1tabwriter.Writer.write__lines", "text/tabwriter.Writer.write_lines"),
    *(("helper", name, name) for name in ("oven__heat_up__2", "base_GHCziList_length_info", "main.heat__up")),
])
def test_names_that_could_be_c_are_decoded_only_in_a_program_of_their_language(others, symbol, shown, tmp_path):
    program = build_program("split.c", tmp_path)
    run("objcopy", "--redefine-sym", f"sixty={symbol}", "--redefine-sym", f"ten={others}", program)
    assert hottest(record(tmp_path, program, 0.2))["symbol"] == shown


@pytest.mark.parametrize("build, shown", [
    long("gdc kiln.d -o kiln", "kiln.Oven!(long).Oven.heat"),
    long("gnatmake -q kiln.adb", "kiln.heat_up"),
    long("gfortran kiln.f90 -o kiln", "oven::heat_up"),
    long("fpc -g kiln.pas", "KILN.TOVEN.HEAT"),
    long("ghc -O -g kiln.hs", "Main.$wheat_up'"),
    long("gcc kiln.m -o kiln -lobjc", "+[Oven heat:from:]"),
    long("gccgo-12 kiln.go -o kiln", "main.heat_up"),
])
def test_programs_of_real_compilers(build, shown, tmp_path):
    need(build.split()[0])
    shutil.copytree(PROGRAMS / "languages", tmp_path, dirs_exist_ok=True)
    run(*build.split(), cwd=tmp_path)
    assert hottest(record(tmp_path, tmp_path / "kiln"))["symbol"] == shown


@pytest.mark.slow
@pytest.mark.parametrize("linker", ["lld", "gold", "mold"])
def test_folded_functions_are_said_to_be_one_of_several(linker, tmp_path):
    need(f"ld.{linker}")
    profile = record(tmp_path, build_program("icf.c", tmp_path, "-g", "-ffunction-sections", f"-fuse-ld={linker}", "-Wl,--icf=all"))
    row = hottest(profile)
    assert row["symbol"] == "count_pears [one of 2, with count_apples]"
    for name in ("count_pears", "count_apples"):
        assert hottest(profile, "--symbol", name)["self"] == row["self"]
        assert "one of 2" in virtprof("annotate", "-i", profile, name).stdout


@pytest.mark.parametrize("alias", ["sixty64", "je_sixty", "__sixty_internal", "sixty.localalias"])
def test_an_alias_is_no_other_function(alias, tmp_path):
    program = build_program("split.c", tmp_path)
    run("objcopy", "--redefine-sym", f"ten={alias}", program)
    symbols = {line.split()[-1]: [int(word, 16) for word in line.split()[:2]] for line in run("nm", "-S", program).stdout.splitlines() if len(line.split()) == 4}
    content = program.read_bytes().replace(struct.pack("<QQ", *symbols[alias]), struct.pack("<QQ", *symbols["sixty"]))
    program.write_bytes(content)
    assert hottest(record(tmp_path, program, 0.2))["symbol"] == "sixty"


def test_the_c_librarys_aliases_are_not_taken_for_folded_functions(tmp_path):
    profile = record(tmp_path, "/usr/bin/python3", PROGRAMS / "busy.py", 0.5)
    assert [row for row in report(profile, "--image", "libc.so.6")["rows"] if row["image"] == "libc.so.6" and "one of" in row["symbol"]] == []


@pytest.mark.slow
@pytest.mark.parametrize("outer", ["zip", "plain", "elf"])
def test_a_member_of_any_file_has_names_lines_and_code(outer, tmp_path):
    case, library = ROOT / "tests/cases/library-in-zip", tmp_path / "libpacked.so"
    run("gcc", "-O2", "-g", "-fno-inline", "-shared", "-fPIC", "-nostdlib", "-Wl,--build-id", "-o", library, case / "library.c")
    if outer == "zip":
        run("/usr/bin/python3", case / "pack.py", "outer", library.name, cwd=tmp_path)
        assert zipfile.is_zipfile(tmp_path / "outer")
    else:
        (tmp_path / "outer").write_bytes((library.read_bytes() if outer == "elf" else b"").ljust(0x4000, b"\0")[:0x4000] + library.read_bytes())
    entry = next(line.split()[0] for line in run("nm", library).stdout.splitlines() if line.endswith("zipped_entry"))
    library.unlink()
    run("gcc", "-O2", f'-DZIP="{tmp_path}/outer"', f"-DENTRY=0x{entry}", "-o", tmp_path / "run", case / "main.c")
    profile = record(tmp_path, tmp_path / "run")
    row = hottest(profile, "--sort", "image,symbol,line")
    assert row["image"] == ("outer!libpacked.so@0x4000" if outer == "zip" else "outer@0x4000")
    assert row["symbol"] == "zipped_hot" and row["line"].startswith("library.c:")
    assert "volatile unsigned" in virtprof("annotate", "-i", profile, "zipped_hot").stdout


def inlined_program(folder, compiler, *flags):
    """With a second unit before it, so that a package has to be searched."""
    need(compiler)
    (folder / "first.c").write_text("int first(int number) { return number + 1; }\n")
    run(compiler, "-O2", "-g", *flags, "-c", "first.c", PROGRAMS / "inlined.c", cwd=folder)
    run(compiler, "-Wl,--build-id", "-o", "app", "first.o", "inlined.o", cwd=folder)
    return folder / "app"


def assert_inlined(profile, *args):
    assert share(folded(profile, "--inline", *args), lambda frames: frames[-3:] == ["outer", "middle", "innermost"]) > 70
    done = virtprof("report", "-i", profile, "--inline", "--sort", "symbol,line", *args)
    assert "inlined.c:" in next(line for line in done.stdout.splitlines() if "innermost" in line)
    assert "inlined functions" not in done.stderr and "cannot be read" not in done.stderr


def sections_of(content):
    """The place of each section's header, by its name."""
    table, count, names = struct.unpack_from("<Q", content, 40)[0], *struct.unpack_from("<HH", content, 60)
    start = struct.unpack_from("<Q", content, table + 64 * names + 24)[0]
    places = range(table, table + 64 * count, 64)
    return {content[start + struct.unpack_from("<I", content, at)[0]:].partition(b"\0")[0].decode(): at for at in places}


def compress(path, wanted, method):
    """objcopy compresses neither symbols nor split DWARF. Method 1 is zlib, and 2 zstd."""
    content = bytearray(path.read_bytes())
    for name, at in sections_of(content).items():
        flags, _, offset, size = struct.unpack_from("<4Q", content, at + 8)
        if wanted(name):
            plain = bytes(content[offset:offset + size])
            frame = b"\x28\xb5\x2f\xfd\0\x38" + (size << 3 | 1).to_bytes(3, "little") + plain
            packed = struct.pack("<IIQQ", method, 0, size, 1) + (frame if method == 2 else zlib.compress(plain))
            content += bytes(-len(content) % 8)
            struct.pack_into("<4Q", content, at + 8, flags | 0x800, 0, len(content), len(packed))
            content += packed
    path.write_bytes(content)


@pytest.mark.parametrize("method", ["zlib", "zlib-gnu", "zstd"])
@pytest.mark.parametrize("linked", [False, True], ids=["own", "debuglink"])
def test_compressed_dwarf_gives_lines_and_inlined_functions(method, linked, tmp_path):
    program = inlined_program(tmp_path, "gcc")
    run("objcopy", f"--compress-debug-sections={method}", program)
    if linked:
        run("objcopy", "--only-keep-debug", program, "app.debug", cwd=tmp_path)
        run("objcopy", "--strip-all", "--add-gnu-debuglink=app.debug", program, cwd=tmp_path)
    assert_inlined(record(tmp_path, program, 0.2))


@pytest.mark.parametrize("method", [1, 2], ids=["zlib", "zstd"])
def test_any_section_may_be_compressed(method, tmp_path):
    program = inlined_program(tmp_path, "gcc", "-gsplit-dwarf")
    for path in (program, tmp_path / "inlined.dwo"):
        compress(path, lambda name: name.startswith(".debug_") or name in (".symtab", ".strtab", ".shstrtab"), method)
    assert_inlined(record(tmp_path, program, 0.2))


def test_a_section_that_cannot_be_read_is_said(tmp_path):
    program = inlined_program(tmp_path, "gcc")
    compress(program, lambda name: name == ".debug_info", 77)
    said = virtprof("report", "-i", record(tmp_path, program, 0.1), "--sort", "line").stderr
    assert f"DWARF of {program} cannot be read: .debug_info is" in said
    compress(program, lambda name: name == ".symtab", 77)
    facts = info(record(tmp_path, program, 0.2))
    assert facts["unnamed"]["symbols_damaged"] > 0.7 * facts["samples"]


def package(folder, tool):
    need(tool)
    run(tool, "-o", "app.dwp", "first.dwo", "inlined.dwo", cwd=folder)
    for path in folder.glob("*.dwo"):
        path.unlink()


@pytest.mark.parametrize("compiler, flags, tool", [
    ("gcc", "-gdwarf-5", "llvm-dwp"), ("gcc", "-gdwarf-4", "dwp"), ("gcc", "-gdwarf-4 -ffunction-sections", "llvm-dwp"),
    ("clang", "-gdwarf-5 -fno-split-dwarf-inlining", "llvm-dwp"), ("clang", "-gdwarf-4 -fno-split-dwarf-inlining", "dwp")])
def test_a_package_gives_inlined_functions(compiler, flags, tool, tmp_path):
    program = inlined_program(tmp_path, compiler, "-gsplit-dwarf", *flags.split())
    package(tmp_path, tool)
    assert_inlined(record(tmp_path, program, 0.2))


def test_a_package_may_be_compressed_given_or_archived_and_its_lack_is_said(tmp_path):
    program = inlined_program(tmp_path, "gcc", "-gsplit-dwarf")
    package(tmp_path, "llvm-dwp")
    compress(tmp_path / "app.dwp", lambda name: name.startswith(".debug_"), 2)
    profile = record(tmp_path, program, 0.2)
    virtprof("archive", "-i", profile, "-o", tmp_path / "archive")
    (tmp_path / "given").mkdir()
    (tmp_path / "app.dwp").rename(tmp_path / "given/app.dwp")
    assert virtprof("report", "-i", profile, "--inline").stderr.count(f"inlined functions of {program} are missing") == 1
    assert_inlined(profile, "--symbols", tmp_path / "given")
    assert_inlined(tmp_path / "archive")


def test_split_dwarf_of_another_build_is_not_used(tmp_path):
    (tmp_path / "other").mkdir()
    inlined_program(tmp_path / "other", "gcc", "-gsplit-dwarf", "-Dinnermost=impostor")
    profile = record(tmp_path, inlined_program(tmp_path, "gcc", "-gsplit-dwarf"), 0.1)
    shutil.copy(tmp_path / "other/inlined.dwo", tmp_path)
    package(tmp_path / "other", "llvm-dwp")
    done = virtprof("report", "-i", profile, "--inline", "--symbols", tmp_path / "other")
    assert "impostor" not in done.stdout and "are missing" in done.stderr


@x86_only
@pytest.mark.parametrize("bits, start", [(64, 0x7F1234560000), (32, 0xB3A00000)])
def test_oprofiles_converted_code_has_names(bits, start, tmp_path):
    """opjitconv writes its file through libbfd, as objcopy does: a section for each range, and symbols without sizes."""
    functions = {".text.0": ["Lkiln_fire", "Lkiln_cool"], ".text.1": ["Interpreter"]}
    source = "".join(f'.section {section}, "ax"\n' + "".join(f".globl {name}\n.type {name}, @function\n{name}: .skip 0x40\n" for name in names)
                     for section, names in functions.items())
    run("as", f"--{bits}", "-o", tmp_path / "code.o", input=source)
    counts = [(0x10, 7), (0x3F, 1), (0x40, 5), (0x80, 2), (0x1020, 3)]
    put(tmp_path, "{root}/usr/bin/java", f"{{anon:anon}}/12.{start:#x}.{start + 0x10000:#x}", sample_file(counts, anon_start=start))
    run("objcopy", f"--change-section-address=.text.0={start}", f"--change-section-address=.text.1={start + 0x1000}", tmp_path / "code.o",
        next(tmp_path.rglob("{anon:anon}")) / "12.jo")
    rows = [(row["symbol"].partition(" ")[0], row["self"]) for row in report(tmp_path, "--sort", "symbol")["rows"]]
    assert rows == [("Lkiln_fire", 8), ("Lkiln_cool", 5), ("Interpreter", 3), ("[unnamed", 2)]
