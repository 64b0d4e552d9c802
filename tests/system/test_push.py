"""virtprof push, against the stand-ins of backends.py."""

import base64
import os
import socket
import time

import pytest
from backends import Server, count_by_go
from profiles import BEGIN, HEADER, START, Frame, Profile, chunk, host_and_guest
from support import need, run, virtprof


def save_as_recent(profile, folder):
    profile.add(BEGIN, START, time.time_ns() - 5 * 10**9, "virtprof record")
    return profile.save(folder)


@pytest.fixture
def small(tmp_path):
    return save_as_recent(Profile().sample(["main"], 5), tmp_path)


@pytest.mark.parametrize("kind", ["pyroscope", "parca"])
def test_labels(kind, tmp_path):
    need("go")
    profile = host_and_guest().sample(["main"], 3, machine=1, process='a"\udcff', cgroup=f"/system.slice/docker-{'ab' * 32}.scope")
    with Server(kind) as server:
        virtprof("push", save_as_recent(profile, tmp_path), server.option, "--label", "site=a,b} &é", "--tenant", "team-1")
    host, guest = server.pushes
    assert [count_by_go(push.body) for push in server.pushes] == [100, 33], "all but the idle ones"
    assert "guest" not in host.labels and guest.labels["guest"] == "web" and host.labels["host"] == socket.gethostname()
    assert guest.labels["site"] == ("a,b} &é" if kind == "parca" else "a_b_ &é")
    assert host.pprof.total(process="cat") == 10 and guest.pprof.total(process='a"\\xff', container="ab" * 6) == 3
    assert host.headers["X-Scope-OrgID"] == "team-1" and host.pprof.types == ["samples", "cpu"]


@pytest.mark.slow
def test_a_large_profile_is_split_within_every_limit(tmp_path):
    profile, pieces = Profile(), []

    def add(stack, **more):
        pieces.append(profile.sample(stack, **more).records)
        profile.records = b""

    for i in range(17000):
        add([Frame("f", address=0x1000 + 16 * i)])
    for i in range(1200):
        add([Frame(f"{i:02000}", address=0x900000 + 16 * i)], process=f"p{i}" + "é" * 2000)
    add([Frame(f"deep{i}", address=0x2000000 + 16 * i) for i in range(1100)])
    profile.add(BEGIN, START, time.time_ns(), "virtprof record")
    pieces.append(profile.records)
    chunks = [chunk(b"".join(pieces[i : i + 200]), i // 200) for i in range(0, len(pieces), 200)]
    (tmp_path / "large").write_bytes(HEADER + b"".join(chunks))
    with Server() as server:
        virtprof("push", tmp_path / "large", server.option)
    samples = [sample for push in server.pushes for sample in push.pprof.samples]
    assert server.total() == 18201 and len(server.pushes) >= 3
    assert [(stack[0], len(stack)) for stack, _, _ in samples if len(stack) > 1] == [("deep1099", 1000)]
    assert len({labels["process"] for _, _, labels in samples}) == 1001 and server.total(process="[other]") == 201


def test_a_part_that_a_proxy_finds_too_large_is_split_further(tmp_path):
    profile = Profile()
    for i in range(500):
        profile.sample([Frame(os.urandom(40).hex(), address=0x1000 + 16 * i)])
    with Server("parca", max_body=12000) as server:
        virtprof("push", save_as_recent(profile, tmp_path), server.option)
    assert server.total() == 500


@pytest.mark.slow
def test_retries_wait_a_second_and_as_long_as_the_server_asks(small):
    with Server() as server:
        server.script = [(503, {}), (429, {"Retry-After": "4"})]
        virtprof("push", small, server.option)
    first, second, third = server.attempts
    assert second - first >= 1 and third - second >= 4 and server.total() == 5


@pytest.mark.parametrize("status, attempts", [(400, 1), (401, 1), (302, 1), (422, 2)])
def test_what_cannot_pass_is_not_sent_on_and_on(small, status, attempts):
    with Server() as server:
        server.script = [(status, {"Location": server.url + "/ingest"})] * 3
        assert f"status {status}: no, said the server" in virtprof("push", small, server.option, status=1).stderr
    assert len(server.attempts) == attempts


def test_credentials_are_sent_and_never_shown(small, tmp_path):
    (tmp_path / "auth").write_text("me:hunter2\n")
    basic = base64.b64encode(b"me:hunter2").decode()
    for options, environment, header in (["--auth-file", tmp_path / "auth"], {}, f"Basic {basic}"), ([], {"VIRTPROF_PUSH_AUTH": "hunter2"}, "Bearer hunter2"):
        with Server() as server:
            server.script = [(400, {})]
            said = virtprof("push", small, server.option, *options, env=environment, status=1).stderr
            virtprof("push", small, server.option, *options, env=environment)
        assert server.pushes[0].headers["Authorization"] == header and "hunter2" not in said and basic not in said


@pytest.mark.parametrize("name", ["IP:127.0.0.1", "DNS:another.example"])
def test_tls_is_verified(small, tmp_path, name):
    need("openssl")
    certificate, key = tmp_path / "certificate", tmp_path / "key"
    run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=test",
        "-addext", f"subjectAltName={name}", "-out", certificate, "-keyout", key)
    fits = name.startswith("IP")
    with Server(certificate=(certificate, key)) as server:
        assert "certificate" in virtprof("push", small, server.option, "--retry-for", 0, status=1).stderr
        virtprof("push", small, f"{server.option},ca-file={certificate}", "--retry-for", 0, status=0 if fits else 1)
    assert len(server.attempts) == fits
