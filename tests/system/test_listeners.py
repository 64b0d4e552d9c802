"""The HTTP servers of `serve` and of the daemon's --metrics, with clients that behave badly."""

import contextlib
import os
import random
import re
import resource
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from daemons import Daemon, serving
from profiles import Profile
from support import VIRTPROF, descendants, need, run, wait_until

pytestmark = pytest.mark.parsers


def few_files():
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Its page is larger than a socket's buffers."""
    folder, profile = tmp_path_factory.mktemp("history"), Profile()
    for number in range(200):
        profile.sample([random.Random(number).randbytes(16000).hex()], 1)
    profile.save(folder).rename(folder / "0.data")
    return folder


@pytest.fixture(scope="module", params=["serve", "metrics"])
def server(request, history, tmp_path_factory):
    """The port, the path and a word of the answer. With so few descriptors, the limit is 64 connections."""
    if request.param == "serve":
        with serving(history, preexec_fn=few_files) as (port, _):
            yield port, "/", b"</html>"
        return
    with subprocess.Popen(["sleep", "600"]) as idle, Daemon(tmp_path_factory.mktemp("windows"), "-p", idle.pid, preexec_fn=few_files) as daemon:
        yield int(re.search(r":(\d+)/metrics", daemon.log)[1]), "/metrics", b"virtprof_samples_total"
        idle.kill()


def connect(port, text=""):
    connection = socket.socket()
    connection.settimeout(20)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.connect(("127.0.0.1", port))
    connection.sendall(text.encode())
    return connection


def answer_of(connection):
    with connection, connection.makefile("rb") as stream:
        head, _, body = stream.read().partition(b"\r\n\r\n")
    return int(head.split()[1]), body


def ask(port, path, *headers, method="GET"):
    return answer_of(connect(port, "\r\n".join([f"{method} {path} HTTP/1.1", *headers, "", ""])))


@pytest.mark.parametrize("count", [20, 100])
@pytest.mark.parametrize("sent", ["", "GET / HTTP/1.1\r\nHo", "GET {} HTTP/1.1\r\nHost: localhost\r\n\r\n"], ids=["silent", "half a request", "never reads"])
def test_other_connections_stall_nobody(server, count, sent):
    port, path, word = server
    with contextlib.ExitStack() as stack:
        others = [stack.enter_context(connect(port, sent.format(path))) for _ in range(count)]
        status, body = ask(port, path, "Host: localhost")
        assert status == 200 and word in body
        if count == 20 and not sent:  # the answer did not have to wait until these timed out
            others[0].sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            assert answer_of(others[0])[0] == 200


@pytest.mark.parametrize("headers, status", [
    (["Host: localhost:9"], 200), (["host: 127.0.0.1"], 200), (["Host: [::1]:9"], 200),
    (["Host: localhost", "Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: document"], 200),
    (["Host: localhost", "Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: empty"], 403),
    (["Host: example.org"], 403), (["Host: localhost.example.org"], 403), (["Host: 127.0.0.1.example.org:9"], 403),
    (["Host: localhost", "Host: example.org"], 403), (["Host:"], 403), ([], 403)])
def test_loopback_answers_only_to_its_own_names(server, headers, status):
    port, path, word = server
    own, body = ask(port, path, *headers)
    assert (own, word in body) == (status, status == 200)


def test_only_get_and_head_are_served(server):
    port, path, _ = server
    assert ask(port, path, "Host: localhost", method="HEAD") == (200, b"")
    assert ask(port, path, "Host: localhost", "Content-Length: 0", method="POST")[0] == 405
    assert ask(port, "/other", "Host: localhost")[0] == 404


def test_metrics_on_an_outside_address_take_any_name(tmp_path):
    """In a network of its own, so that the port is open to nobody."""
    need("unshare", "ip")
    if run("unshare", "-n", "true", status=None).returncode:
        pytest.skip("no right to make a network namespace")
    scrape = "exec 3<>/dev/tcp/127.0.0.1/9100; printf 'GET /metrics HTTP/1.1\\r\\nHost: rack7:9100\\r\\n\\r\\n' >&3; cat <&3"
    daemon = VIRTPROF, "daemon", "--dir", tmp_path, "--metrics", "0.0.0.0:9100", "--", "bash", "-c", scrape
    assert "virtprof_samples_total" in run("unshare", "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *daemon).stdout


def test_a_page_that_takes_long_or_fails_stops_no_other(history):
    def stop_a_worker():
        waiting.append(connect(port, "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"))
        with contextlib.suppress(OSError):
            for _ in range(1000):
                for worker in descendants(process.pid):
                    os.kill(worker, signal.SIGSTOP)
                    wait_until(lambda: re.search(r"\) [TZ]", Path(f"/proc/{worker}/stat").read_text()))
                    if ") T" in Path(f"/proc/{worker}/stat").read_text():
                        return stopped.append(worker) or True
        answer_of(waiting.pop())

    waiting, stopped = [], []
    with serving(history) as (port, process):
        wait_until(stop_a_worker)
        try:
            assert ask(port, "/", "Host: localhost")[0] == 200
        finally:
            os.kill(stopped[0], signal.SIGKILL)
        assert answer_of(waiting[0])[0] == 500
