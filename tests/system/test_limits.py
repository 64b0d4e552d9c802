"""Small inputs that would expand without end are refused within a cap on memory and CPU time (docs/limits.md)."""

import gzip
import lzma
import resource
import struct
import tarfile
import zlib

import profiles as p
import pytest
from op_sessions import put, sample_file
from perfdata import FORK, PerfData, zstd_frame
from profiles import Profile, chunk, uleb
from support import SANITIZED, build_program, report, run, virtprof
from test_agent import mock_agent

pytestmark = pytest.mark.parsers
MIB = 1 << 20


def capped(*words, status=0, megabytes=384, **options):
    """The cap on CPU time only tells an end from none."""

    def cap():
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
        if not SANITIZED:  # they reserve terabytes
            resource.setrlimit(resource.RLIMIT_AS, (megabytes * MIB, megabytes * MIB))

    done = virtprof(*words, status=status, preexec_fn=cap, **options)
    assert "out of memory" not in done.stderr
    return done.stdout + done.stderr


def refusal(folder, content, **options):
    (folder / "input").write_bytes(content)
    return capped("report", "-i", folder / "input", status=1, **options)


def message(number, body):
    return uleb(number << 3 | 2) + uleb(len(body)) + body


def pprof(*parts, name=b"work"):
    strings = b"".join(message(6, text) for text in (b"", b"samples", b"count", name))
    return message(1, b"\x08\1\x10\2") + message(5, b"\x08\1\x10\3") + b"".join(parts) + strings


def location(number, lines=1):
    return message(4, b"\x08" + uleb(number) + b"\x18" + uleb(number) + message(4, b"\x08\1") * lines)


def sample(*locations):
    return message(2, message(1, b"".join(map(uleb, locations))) + b"\x10\1")


def tar_header(size):
    member = tarfile.TarInfo("virtprof.data")
    member.size = size
    return member.tobuf(tarfile.GNU_FORMAT)


@pytest.mark.parametrize("start, filling", [(p.HEADER, b"\0"), (PerfData().as_file(), b"\0"), (pprof(location(1), sample(1)), b"\0"),
                                            (b"app;main 1\n" * 7000, b"#" * 4095 + b"\n"), (tar_header(1 << 32), b"\0")],
                         ids=["profile", "perf.data", "pprof", "folded", "archive"])
@pytest.mark.slow
def test_a_gzip_bomb_of_many_small_members(tmp_path, start, filling):
    member = gzip.compress(filling * (MIB // len(filling)))
    assert "expands more than 256 times" in refusal(tmp_path, gzip.compress(start) + member * 4096)


def test_zstd_chunks_that_expand_too_far_are_damage(tmp_path):
    bomb = chunk(zstd_frame((b"\0", 4 * MIB)), encoding=1)
    (tmp_path / "input").write_bytes(p.HEADER + bomb * 10000 + chunk(Profile().sample(["work"]).records))
    said = capped("report", "-i", tmp_path / "input")
    assert "does not decompress within the limits" in said and "work" in said


@pytest.mark.parametrize("spoil", [lambda made: made.add(p.STACKS, 0, 65537, bytes(65537)), lambda made: made.add(p.NOTE, 0, "x" * 32768, ""),
                                   lambda made: made.add(17, 1 << 53), lambda made: made.add(p.MACHINE, 1 << 31, "", "", "", "", 0, 0),
                                   lambda made: [made.add(p.STACKS, 0, 65536, bytes(65536)) for _ in range(9)]],
                         ids=["depth", "string", "repeats", "machine", "definitions"])
def test_a_record_past_a_limit_is_damage(tmp_path, spoil):
    made = Profile().sample(["work"])
    spoil(made)
    assert "malformed record" in capped("report", "-i", made.save(tmp_path))


def deep_profile(samples):
    """One chain of the greatest depth, and many samples near its end."""
    made = Profile().sample(["work"])
    made.add(p.STACKS, 0, 65536, bytes(65536))
    body = lambda number: b"\0\0\1\0\0\0\1\1" + uleb(65537 - number % 30000)
    made.records += b"".join(uleb(p.SAMPLE) + uleb(len(body(number))) + body(number) for number in range(samples))
    return made


@pytest.mark.parametrize("view", ["report", "report --callers", "report --symbol work --callees", "info", "annotate", "export --format html"])
def test_many_samples_of_the_deepest_stacks_cost_no_more_than_their_tree(tmp_path, view):
    capped(*view.split(), "-i", deep_profile(100000).save(tmp_path), status=int(view == "annotate"))


@pytest.mark.slow
@pytest.mark.parametrize("content", [
    lambda: pprof(location(1, lines=60000), sample(1) * 100000),
    lambda: pprof(*map(location, range(1, 50000)), sample(*range(1, 50000)), name=b"x" * 30000),
    lambda: pprof(location(1), sample(*[1] * 100000) * 20, name=b"x" * 30000)], ids=["lines", "names", "frames"])
def test_references_in_pprof(tmp_path, content):
    assert "references expand further" in refusal(tmp_path, content())


def test_a_folded_line_without_end(tmp_path):
    assert "over 16 MiB" in refusal(tmp_path, b"a;" * (9 * MIB))


@pytest.mark.parametrize("byte", [b"\x08", b"\x41"], ids=["small records", "large records"])
def test_compressed_perf_data(tmp_path, byte):
    """A run of one byte reads as records of an unknown kind, whose size is that byte twice."""
    assert "expand further" in refusal(tmp_path, PerfData().compressed(zstd_frame((byte, 1 << 34))).as_file())


@pytest.mark.slow
def test_forks_of_a_large_address_space_in_perf_data(tmp_path):
    parts = [PerfData().map(10, 0x10000 + number * 0x2000, 0x1000, "//anon").records for number in range(10000)]
    parts += [PerfData().sideband(FORK, struct.pack("<4IQ", pid, 10, pid, 10, 0)).records for pid in range(100, 20000)]
    data = PerfData()
    data.records = b"".join(parts)
    assert "mappings" in refusal(tmp_path, data.sample(0x10000).as_file(), megabytes=768)


def test_an_archive_whose_member_is_larger_than_itself(tmp_path):
    assert "no whole profile" in refusal(tmp_path, tar_header(1 << 32) + bytes(4096))


def test_an_oprofile_file_that_is_huge_or_says_so(tmp_path):
    own, content = "{root}/bin/app", sample_file([(16, 5)])
    put(tmp_path, own, own, content)
    put(tmp_path, own, own, content[:72] + struct.pack("<II", 1 << 31, 1 << 31) + content[80:], name="A.1.0.all.all.all")
    put(tmp_path, own, own, content, name="B.1.0.all.all.all")
    with next(tmp_path.rglob("B.*")).open("r+b") as sparse:
        sparse.truncate(2 << 30)
    said = capped("info", "-i", tmp_path)
    assert "over 1 GiB" in said and "A.1.0.all.all.all is left out" in said


def zeros_by_zlib(megabytes):
    packer = zlib.compressobj()
    head, piece = (packer.compress(bytes(MIB)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    return head + piece * (megabytes - 1) + b"\3\0" + struct.pack(">HH", megabytes * MIB % 65521, 1)


@pytest.mark.parametrize("section", [".zdebug_frame", ".zdebug_str", ".gnu_debugdata"])
def test_a_bomb_in_a_section_of_a_program(tmp_path, section):
    """The program is still profiled, by what else it has."""
    program = build_program("two_lines.c", tmp_path, "-O1", "-g", "-fno-asynchronous-unwind-tables", "-rdynamic")
    bomb = lzma.compress(bytes(200 * MIB), preset=0) if "gnu" in section else b"ZLIB" + struct.pack(">Q", 250 * MIB) + zeros_by_zlib(250)
    (tmp_path / "bomb").write_bytes(bomb)
    run("objcopy", "--strip-all" if "gnu" in section else f"--remove-section=.{section[2:]}", program)
    run("objcopy", "--add-section", f"{section}={tmp_path}/bomb", program)
    capped("record", "-o", tmp_path / "profile", "-e", "cpu-clock:u", program, 0.05, megabytes=200)
    assert "two_lines" in capped("report", "-i", tmp_path / "profile", "--sort", "image,line", megabytes=200)


@pytest.fixture(scope="module")
def jit(tmp_path_factory):
    return build_program("jit.c", tmp_path_factory.mktemp("jit"))


def huge_code(folder, lines=300000):
    """Each line of 20 bytes claims 256 KiB of code."""
    (folder / "lines").write_text("".join(f"{number << 18:x} 40000 f\n" for number in range(1, lines)))
    return "sh=cp lines /tmp/perf-$PPID.map"


@pytest.mark.slow
def test_a_perf_map_of_huge_functions(jit, tmp_path):
    capped("record", "-o", "profile", jit, huge_code(tmp_path), "map=@0 b small\n", "run=0,100", "remove", cwd=tmp_path)
    assert "small" in virtprof("report", "-i", tmp_path / "profile").stdout


def test_a_jitdump_record_past_its_limit(jit, tmp_path):
    steps = "dump=monotonic", "sh=printf '\\0\\0\\0\\0\\377\\377\\377\\177%8s' >>jit-$PPID.dump; truncate -s 8G jit-$PPID.dump", "run=0,100"
    assert "jitdump file is damaged" in capped("record", "-o", "profile", jit, *steps, cwd=tmp_path)
    next(tmp_path.glob("*.dump")).unlink()


@pytest.mark.long
@pytest.mark.parametrize("lines", [20000, 100000], ids=["each kept whole", "each indexed"])
def test_the_perf_maps_of_many_processes_share_a_limit(jit, tmp_path, lines):
    script = f"for i in $(seq 40); do {jit} '{huge_code(tmp_path, lines)}' 'map=@0 b small\n' run=0,100 sleep=15000 remove & done; wait"
    capped("record", "-o", "profile", "sh", "-c", script, cwd=tmp_path, megabytes=1500)
    assert len(report(tmp_path / "profile", "--symbol", "small", "--sort", "pid")["rows"]) == 40


@pytest.mark.parametrize("bomb", [chunk(zstd_frame((b"\0", 4 * MIB)), encoding=1), chunk(bytes(4 * MIB + 1))], ids=["compressed", "oversized"])
def test_an_agents_chunk_past_a_limit_ends_its_stream(tmp_path, bomb):
    with mock_agent(lambda host: host.sendall(p.HEADER + chunk(Profile().records) + bomb * 4)) as spec:
        assert "nonsense" in capped("record", "-o", tmp_path / "profile", "--guest", spec, "--duration", 20, status=None)
