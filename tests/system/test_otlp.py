"""export --format otlp and --push otlp=URL, against collector.py."""

import email.utils
import gzip
import os
import socket
import time

import pytest
from backends import Server
from collector import Collector, decode, partial_success, status_message
from daemons import Daemon
from profiles import Frame, Profile, host_and_guest
from support import PROGRAMS, ROOT, count, folded, info, need_copier, virtprof, wait_until
from test_push import save_as_recent

CONTAINER = "ab" * 32


def exported(profile, *args):
    path = profile.with_name("profile.otlp")
    virtprof("export", "-i", profile, "--format", "otlp", "-o", path, *args)
    return decode(path.read_bytes())


@pytest.fixture
def small(tmp_path):
    return save_as_recent(Profile().sample(["main"], 5), tmp_path)


@pytest.mark.parsers
def test_machines_are_resources_and_the_rest_follows_the_conventions(tmp_path):
    profile = host_and_guest().sample([Frame("_ZN4kiln4fireEi", "/opt/\udcff", 0x2010, build_id=b"\x12\x34")], 3, machine=1, process='a"\udcff',
                                      thread="hot", pid=7, tid=8, cgroup=f"/system.slice/docker-{CONTAINER}.scope", weight=5000)
    samples = exported(profile.save(tmp_path))
    host, guest = ({key: value for sample in samples if sample.resource["host.name"] == name for key, value in sample.resource.items()}
                   for name in (socket.gethostname(), "web"))
    assert (host["os.type"], host["os.version"], guest["os.version"], guest["virtprof.host.name"]) == ("linux", "6.1.0", "6.12.0", socket.gethostname())
    assert {sample.type for sample in samples} == {("cpu", "nanoseconds")}
    assert [sum(len(sample.values) for sample in samples if sample.resource == each) for each in (host, guest)] == [100, 53]
    by_names = {tuple(sample.names): sample for sample in samples}
    own = by_names["kiln::fire",]
    assert own.attributes == {"process.pid": 7, "process.executable.name": 'a"\\xff', "thread.id": 8, "thread.name": "hot",
                              "container.id": CONTAINER, "process.linux.cgroup": f"/system.slice/docker-{CONTAINER}.scope"}
    assert own.frames == [{"name": "kiln::fire", "system_name": "_ZN4kiln4fireEi", "source": "", "line": 0, "file": "/opt/\\xff", "address": 0x2010,
                           "process.executable.build_id.gnu": "1234", "profile.frame.type": "native"}]
    assert (own.values, own.times) == ([5000] * 3, [1_700_000_000_500_000_000] * 3)
    assert [frame["profile.frame.type"] for frame in by_names["main", "vfs_read"].frames] == ["native", "kernel"]
    unnamed = by_names["",]
    assert (unnamed.frames[0]["file"], unnamed.frames[0]["address"], unnamed.attributes["virtprof.truncated"]) == ("/usr/sbin/nginx", 0x2345, "no_unwind_info")
    assert "process.pid" not in by_names["ksoftirqd",].attributes


@pytest.mark.parsers
def test_filters_imported_files_and_an_empty_profile(tmp_path):
    assert [sample.names for sample in exported(host_and_guest().save(tmp_path), "--process", "cat")] == [["main", "vfs_read"]]
    assert exported(Profile().save(tmp_path)) == []
    (tmp_path / "text").write_text("app;main;fire 30\napp;main;fire 2\n")
    assert [(sample.type, sample.values, sample.times) for sample in exported(tmp_path / "text")] == [(("samples", "count"), [32], [])]
    (tmp_path / "text").write_bytes((ROOT / "tests/inputs/periods.perf-script").read_bytes())
    assert sum(sum(sample.values) for sample in exported(tmp_path / "text") if sample.type == ("page-faults", "count")) == 1547


@pytest.mark.slow
@pytest.mark.parametrize("command, kind", [(["/usr/bin/python3", "runtimes/split.py"], "cpython"), (["ruby", "runtimes/split.rb"], "ruby"),
                                           (["php", "runtimes/split.php"], "php"), (["node", "runtimes/split.js"], "v8js")])
def test_a_runtimes_frames_have_its_type_and_their_lines(command, kind, tmp_path):
    need_copier(tmp_path)
    script = tmp_path / "script"  # its name does not tell
    script.write_bytes((PROGRAMS / command[1]).read_bytes())
    virtprof("record", "-e", "cpu-clock", "-o", tmp_path / "profile", "--", command[0], script, 0.5)
    samples = exported(tmp_path / "profile")
    own = [frame for sample in samples for frame in sample.frames if frame["source"].endswith("/script")]
    assert {frame["profile.frame.type"] for frame in own} == {kind} and any(frame["line"] for frame in own)
    assert sum(len(sample.values) for sample in samples if sample.names != ["[unsampled]"]) == info(tmp_path / "profile")["samples"]


def test_a_push_has_labels_as_attributes_and_no_idle_samples(tmp_path):
    with Collector() as collector:
        virtprof("push", save_as_recent(host_and_guest(), tmp_path), collector.option + "/", "--label", "deployment.environment.name=tést",
                 "--label", "host=h1", "--label", "service_name=fleet", "--tenant", "team-1", env={**os.environ, "VIRTPROF_PUSH_AUTH": "secret"})
    assert collector.total() == 130 and len({request["client"] for request in collector.requests}) == 1
    assert {(sample.resource["host.name"], sample.resource.get("virtprof.host.name"), sample.resource["service.name"],
             sample.resource["deployment.environment.name"]) for sample in collector.samples} == {("h1", None, "fleet", "tést"), ("web", "h1", "fleet", "tést")}
    headers = collector.requests[0]["headers"]
    assert (headers["Content-Encoding"], headers["Authorization"], headers["X-Scope-OrgID"]) == ("gzip", "Bearer secret", "team-1")


def test_a_server_of_pprof_beside_it_takes_nothing_away(tmp_path):
    with Server() as pyroscope, Collector() as collector:
        virtprof("push", save_as_recent(host_and_guest(), tmp_path), pyroscope.option, collector.option)
    assert pyroscope.total() == collector.total() == 130
    assert "worker" in {sample.attributes["thread.name"] for sample in collector.samples}


@pytest.mark.parametrize("rejected, status, said", [(0, 0, "warns: status 200: mind the gap"), (1, 1, "has rejected a part: status 200: mind the gap")])
def test_a_partial_success_is_reported_and_never_sent_again(rejected, status, said, tmp_path):
    with Collector() as collector:
        collector.script = [(200, {}, partial_success(rejected, "mind the gap"))]
        assert said in virtprof("push", save_as_recent(host_and_guest(), tmp_path), collector.option, status=status).stderr
    assert len(collector.requests) == 2 and collector.total() == 30


def test_an_empty_partial_success_is_a_full_one(small):
    with Collector() as collector:
        collector.script = [(200, {}, b"\x0a\x00")]
        assert "warns" not in virtprof("push", small, collector.option).stderr


@pytest.mark.parametrize("status", [400, 401, 404, 408, 422, 500, 501])
def test_other_failures_are_not_retried_and_their_message_is_shown(status, small):
    with Collector() as collector:
        collector.script = [(status, {"Retry-After": "1"}, status_message("not \x1b[31mtoday"))]
        assert f"status {status}: not \\x1b[31mtoday" in virtprof("push", small, collector.option, status=1).stderr
    assert len(collector.requests) == 1


def test_an_answer_of_over_4_mib_is_a_failure_and_is_not_retried(small):
    with Collector() as collector:
        collector.script = [(503, {}, bytes(5 << 20))]
        assert "over 4 MiB" in virtprof("push", small, collector.option, status=1).stderr
    assert len(collector.requests) == 1


@pytest.mark.slow
@pytest.mark.parametrize("status, header, wait", [(429, "seconds", 3), (503, "date", 3), (502, None, 1), (504, None, 1), (None, None, 0)])
def test_retries_send_the_same_request_after_the_time_asked_for(status, header, wait, small):
    with Collector() as collector:
        due = int(time.time()) + wait + 1
        headers = {"Retry-After": email.utils.formatdate(due, usegmt=True) if header == "date" else wait} if header else {}
        collector.script = [(status, headers, b"")]
        virtprof("push", small, collector.option)
    first, second = collector.requests
    assert second["time"] >= (due if header == "date" else first["time"] + wait) and first["body"] == second["body"] and collector.total() == 5


def test_a_request_that_is_too_large_is_cut_into_smaller_ones(tmp_path):
    profile = Profile()
    for i in range(500):
        profile.sample([Frame(f"function_{i:040}", address=0x1000 + 16 * i)], 2)
    with Collector(limit=12000) as collector:
        virtprof("push", save_as_recent(profile, tmp_path), collector.option)
    assert collector.total() == 1000 and len({request["body"] for request in collector.requests}) == len(collector.requests)


@pytest.mark.slow
def test_the_daemon_pushes_every_sample_once_and_counts_what_is_rejected(busy, tmp_path):
    folder = tmp_path / "windows"
    with Collector() as collector:
        collector.script = [(503, {}, b"")]
        with Daemon(folder, "--window", 1, "-e", "cpu-clock", collector.option, "-p", busy.pid) as daemon:
            wait_until(lambda: len(collector.requests) >= 3)
            collector.script = [(200, {}, partial_success(1, "quota")), (401, {}, status_message("who"))]
            wait_until(lambda: daemon.metric("push_rejected_total") == 2)
            daemon.stop()
    assert "quota" in daemon.log and "who" in daemon.log
    bodies = list(dict.fromkeys(request["body"] for request in collector.requests))
    assert len(bodies) == len(collector.requests) - 1
    sent = [sample for body in bodies for sample in decode(gzip.decompress(body)) if sample.names != ["[unsampled]"]]
    assert sum(len(sample.values) for sample in sent) == count(folded(folder))
