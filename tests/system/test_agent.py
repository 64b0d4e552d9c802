"""virtprof-agent in real guests, and the host against agents that misbehave."""

import contextlib
import random
import socket
import tempfile
import threading
import time

import pytest
from daemons import pprof_of
from guests import WorkingGuest, assert_share, assert_split, await_samples, busy_stacks, in_order, stopping
from profiles import COUNTER, END, HEADER, NOTE, START, Profile, chunk
from support import BUILD, SANITIZED, VIRTPROF, build_program, eventually, info, need, report, run, start_recording, virtprof, wait_until


@pytest.fixture
def profile(tmp_path):
    return tmp_path / "profile"


@pytest.fixture(scope="module")
def guest(split, tmp_path_factory):
    files = [split, VIRTPROF, BUILD / "virtprof-agent", build_program("guest_load.c", tmp_path_factory.mktemp("load"))]
    with WorkingGuest(files=files, modules=["virtio_console", "vsock_loopback"], agent=True) as booted:
        yield booted


def test_the_agent_is_one_static_executable():
    need("readelf")
    if SANITIZED:
        pytest.skip("the sanitizers cannot be linked statically")
    assert "INTERP" not in run("readelf", "-l", BUILD / "virtprof-agent").stdout


@pytest.mark.lab
def test_one_agent_serves_recording_after_recording(guest, profile):
    with guest.running("split", "virtprof-agent"):
        killed = start_recording(profile, "--guest", f"agent:unix:{guest.agent_socket}", "-F", 299)
        killed.kill()
        killed.wait()
        guest.record_agent(profile, lambda: assert_split(busy_stacks(profile, "--process", "split")))
    (machine,) = info(profile)["machines"]
    assert (machine["kind"], machine["release"]) == ("agent", guest.shell("uname -r").strip())


@pytest.mark.lab
def test_a_recording_costs_what_the_agent_spent_on_it_alone(guest, profile):
    def spent():
        return sum(map(int, guest.shell(f"cut -d ' ' -f 14-17 /proc/{agent}/stat").split())) / 100

    with guest.running("exec virtprof-agent") as (agent,):
        before = 0
        while True:
            virtprof("record", "--guest", f"agent:unix:{guest.agent_socket}", "-F", 99, "--duration", 0.2, "-o", profile)
            guest.until(f"! grep -qsx 'PPid:.{agent}' /proc/[0-9]*/status")  # its parser's time counts once that has ended
            if before >= 0.6:
                break
            before = spent()
        assert 0 < info(profile)["machines"][0]["overhead"]["cpu_seconds"] < spent() - before + 0.1


@pytest.mark.lab
def test_a_guest_that_is_also_given_by_its_monitor_is_recorded_by_its_agent(guest, profile):
    with guest.running("virtprof-agent"):
        virtprof("record", "--guest", f"qemu:{guest.socket},name=lab", "--guest", f"agent:unix:{guest.agent_socket}",
                 "-F", 99, "--duration", 0.5, "-o", profile)
    assert [(machine["name"], machine["kind"]) for machine in info(profile)["machines"]] == [("lab", "agent")]


@pytest.mark.lab
def test_active_and_passive_samples_are_on_one_clock(guest, profile):
    specs = ["--guest", f"agent:unix:{guest.agent_socket},name=inside", "--guest", f"qemu:{guest.socket},name=outside"]

    def span(machine):
        lines = virtprof("script", "-i", profile, "--machine", machine, "--symbol", "sixty").stdout.splitlines()
        times = [float(word[:-1]) for line in lines if "split" in line and line[0] != "\t" for word in line.split()
                 if word.endswith(":") and word[0].isdigit()]
        return min(times), max(times)

    def compare():
        """A stall of this machine can only part the two spans, so one run in which they agree is proof."""
        with stopping(start_recording(profile, *specs, "-F", 299, "--guest-freq", 299, "--max-pause", 50)):
            wait_until(lambda: [machine["samples"] > 0 for machine in info(profile)["machines"]] == [True, True])
            # The agent may lose samples while it first reads the program, so that happens under another name.
            guest.shell("ln -f /bin/split /bin/warm; warm 0.2")
            await_samples(profile, 1, "--machine", "inside", "--process", "warm", "--symbol", "sixty")
            guest.shell("split 1")
        assert span("inside") == pytest.approx(span("outside"), abs=0.15)

    with guest.running("virtprof-agent"):
        eventually(compare, 60)


@pytest.mark.lab
@pytest.mark.long
def test_vsock(guest, profile):
    guest.shell("for module in $(grep vsock /mod/order); do insmod $module; done 2>/dev/null", status=None)
    with guest.running("split", "virtprof-agent --vsock 5000 --cid 1 --once"):
        guest.record_inside_until(profile, "--guest agent:vsock:5000,name=self -F 199",
                                  lambda: assert_share(busy_stacks(profile, "--process", "split"), in_order("main", "call_"), 90, 100))


@pytest.mark.lab
@pytest.mark.parametrize("how, words", [("KILL", "stalled"), pytest.param("STOP", "stalled", marks=pytest.mark.long), ("TERM", "was stopped")])
def test_a_real_agent_that_ends_costs_only_its_own_samples(guest, split, profile, how, words):
    with guest.running("split", "exec virtprof-agent") as (work, agent):
        recorder = start_recording(profile, "--guest", f"agent:unix:{guest.agent_socket},name=lab", "-F", 199, "--",
                                   "sh", "-c", f"{split} 0.3; exec sleep 600")
        await_samples(profile, 21, "--machine", "lab")
        wait_until(lambda: report(profile, "--machine", "host")["total"] > 20)
        guest.shell(f"kill -STOP {work}; kill -{how} {agent}")
        if how == "TERM":
            guest.until(f"! grep -qs '^State:.[^Z]' /proc/{agent}/status")
        recorder.terminate()
        recorder.wait(60)
    facts = info(profile)
    assert facts["complete"] and all(machine["samples"] > 20 for machine in facts["machines"])
    assert words in virtprof("info", "-i", profile).stdout


@contextlib.contextmanager
def mock_agent(stream, answer="ok"):
    """Speaks the protocol as docs/internals/agent-protocol.md gives it, up to the profile; `stream` has the connection then."""
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/agent")
        listener.listen()

        def serve():
            with listener.accept()[0] as host, contextlib.suppress(OSError):
                for words in map(str.split, host.makefile(errors="replace")):
                    if words[:3] == ["virtprof-agent", "1", "hello"]:
                        host.sendall(f"virtprof-agent 1 ready {words[3]}\n".encode())
                    elif words[:1] == ["ping"]:
                        host.sendall(f"pong {words[1]} {time.monotonic_ns()}\n".encode())
                    elif words[:1] == ["start"]:
                        host.sendall(answer.encode() + b"\n")
                        return stream(host)

        threading.Thread(target=serve, daemon=True).start()
        yield f"agent:unix:{folder}/agent,name=mock"


@pytest.fixture(scope="module")
def beginning(split, tmp_path_factory):
    """A profile's start, with its machine, and no end."""
    path = tmp_path_factory.mktemp("beginning") / "profile"
    virtprof("record", "-o", path, "--", split, 0.05)
    return path.read_bytes()[:-1]


@pytest.mark.parametrize(
    "sequel, words",
    [(lambda host: None, "disconnected"), (lambda host: host.sendall(random.Random(1).randbytes(1 << 20)), "nonsense"),
     (lambda host: time.sleep(30), "stalled")],
    ids=["disconnects", "nonsense", "stalls"],
)
def test_a_bad_agent_costs_only_its_own_samples(beginning, split, profile, sequel, words):
    def stream(host):
        host.sendall(beginning)
        time.sleep(0.5)
        sequel(host)

    with mock_agent(stream) as spec:
        said = virtprof("record", "-o", profile, "--guest", spec, "--", split, 1).stderr
    assert words in said and info(profile)["complete"]
    assert report(profile, "--machine", "host")["total"] > 800


def test_an_agent_that_cannot_record_says_why_in_harmless_text(profile):
    with mock_agent(lambda host: None, "error no \x1b[31mperf") as spec:
        said = virtprof("record", "-o", profile, "--guest", spec, status=1).stderr
    assert "no \\x1b[31mperf" in said and not profile.exists()


def test_the_notice_that_ends_a_flood_of_notes_has_no_others_remedy(profile):
    def stream(host):
        own = Profile()
        host.sendall(HEADER + chunk(own.records))
        next(line for line in host.makefile() if line.startswith("ping"))  # the recording has begun
        own.records = b""
        for number in range(200):
            own.add(NOTE, 0, f"trouble {number}", "mend it")
        own.add(END, time.monotonic_ns())
        host.sendall(chunk(own.records, 1))

    with mock_agent(stream) as spec:
        virtprof("record", "-o", profile, "--guest", spec, "--duration", 30)
    assert [(note["text"], note["remedy"]) for note in info(profile)["notes"][98:]] == [
        ("trouble 98", "mend it"), ("further messages about this guest are left out", "")]


def test_an_agents_cycles_become_time_also_across_a_switch_to_the_clock(profile):
    def stream(host):
        own = Profile()
        own.add(COUNTER, 0, "cycles", "cycles", "", 999, 0, 0, 3 * 10**9)
        host.sendall(HEADER + chunk(own.records))
        next(line for line in host.makefile() if line.startswith("ping"))  # the recording has run for a second
        own.records, now = b"", time.monotonic_ns()
        second = (now - START) / 1e9
        own.sample(["early"], 10, weight=3 * 10**6, second=second + 0.2)
        own.add(COUNTER, 0, "cpu-clock", "cycles", "the PMU stopped", 999, 0, 0, 0, now + 4 * 10**8)
        own.sample(["early"], 10, weight=3 * 10**6, second=second + 0.3).sample(["late"], 20, weight=10**6, second=second + 0.5)
        own.add(END, now + 10**9)
        host.sendall(chunk(own.records, 1))

    with mock_agent(stream) as spec:
        virtprof("record", "-o", profile, "--guest", spec, "--duration", 30)
    samples = pprof_of(profile).samples
    assert [sum(values[1] for stack, values, _ in samples if stack == [name]) for name in ("early", "late")] == [2 * 10**7] * 2
