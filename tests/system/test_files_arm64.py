"""arm64's programs and profiles, on any machine and with no guest."""

import json
import re

import pytest
from perfdata import PerfData
from support import ARM64_GCC, BUILD, ROOT, build_arm64, folded, need, report, run, virtprof

pytestmark = pytest.mark.parsers
OBJDUMP = "aarch64-linux-gnu-objdump"
SAMPLES = ROOT / "tests/samples"


def sampled_at(program, offsets):
    """A perf.data with a sample at each of those places in the file."""
    base, data, path = 0x10000000, PerfData(), program.with_name("perf.data")
    data.build_id(str(program), bytes.fromhex(re.search(r"Build ID: (\w+)", run("readelf", "-n", program).stdout)[1]))
    data.map(10, base, program.stat().st_size, str(program))
    for offset in offsets:
        data.sample(base + offset)
    path.write_bytes(data.as_file())
    return path


def labels(program):
    """objdump's name for each instruction but padding, by its offset in the file."""
    need(OBJDUMP)
    found = {}
    for text in run(OBJDUMP, "-dF", "--no-show-raw-insn", program).stdout.splitlines():
        if head := re.fullmatch(r"(\w+) <(.*)> \(File Offset: (\w+)\):", text):
            label, to_offset = head[2].replace("__wrap_main", "_start"), int(head[3], 16) - int(head[1], 16)  # a label within it
        elif (code := re.match(r" *(\w+):\t(.*)", text)) and not re.match("nop|udf", code[2]):
            found[int(code[1], 16) + to_offset] = label
    return found


@pytest.mark.parametrize("flags", [[], ["-Wl,-z,force-bti"], ["-no-pie", "-Wl,-z,force-bti"], ["-Wl,-z,pac-plt"], ["-no-pie", "-Wl,-z,force-bti,-z,pac-plt"]],
                         ids=" ".join)
def test_each_instruction_has_its_functions_or_its_stubs_name(tmp_path, flags):
    program = build_arm64("inlined.c", tmp_path, "-fno-builtin", *flags)
    (BUILD / "fuzz-seeds/elf").mkdir(parents=True, exist_ok=True)
    (BUILD / "fuzz-seeds/elf/arm64").write_bytes(program.read_bytes())
    wanted = labels(program)
    rows = report(sampled_at(program, wanted), "--sort", "address,symbol")["rows"]
    assert {int(row["address"].split("+")[1], 16): row["symbol"] for row in rows} == wanted
    assert {".plt", "labs@plt", "main"} <= set(wanted.values())


def test_a_mapping_symbol_names_nothing(tmp_path):
    program = build_arm64("split.c", tmp_path, "-ffunction-sections")
    own = [offset for offset, label in labels(program).items() if label == "thirty"]
    run("aarch64-linux-gnu-objcopy", "-N", "thirty", program)
    assert re.search(rf"0*{own[0]:x} .* \$x\n", run("readelf", "-sW", program).stdout.replace(": ", ": 0"))
    assert all(frames[-1].startswith("[split+0x") for frames, _ in folded(sampled_at(program, own)))


def test_annotate_names_the_targets_of_branches(tmp_path):
    program = build_arm64("two_lines.c", tmp_path, "-g")
    data = sampled_at(program, [offset for offset, label in labels(program).items() if label == "main"])
    (main,) = json.loads(virtprof("annotate", "-i", data, "--json", "main").stdout)["functions"]
    texts = [" ".join(each["text"].split()) for each in main["instructions"]]
    assert texts[0] == "paciasp" and {"bl work", "bl clock@plt"} <= set(texts)
    assert any(re.fullmatch(r"b\.\w\w \+0x\w+", text) for text in texts) and not any("//" in text for text in texts)
    assert all(each["self"] == 1 for each in main["instructions"] if each["text"] != "nop")
    assert main["instructions"][texts.index("bl work")]["line"] == 20


def test_a_profile_that_an_arm64_host_saved():
    """It is of tests/programs/jit.c, on cycles, and holds the code that it annotates."""
    profile = SAMPLES / "version-1-arm64.data"
    assert virtprof("export", "-i", profile, "--format", "folded").stdout == (SAMPLES / "version-1-arm64.folded").read_text()
    (made,) = json.loads(virtprof("annotate", "-i", profile, "--json", "made").stdout)["functions"]
    assert [each["text"].split()[0] for each in made["instructions"]] == ["str", "subs", "b.ne", "ldr", "ret"]
    assert sum(each["self"] for each in made["instructions"][1:3]) == made["self"] > 50
