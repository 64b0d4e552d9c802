"""Strict stand-ins for Pyroscope and Parca, which enforce the rules that their sources document."""

import base64
import gzip
import json
import re
import subprocess
import tempfile
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from urllib.parse import parse_qs, urlsplit

from mock_server import MockServer


def varints(data):
    value = shift = 0
    for byte in data:
        value |= (byte & 127) << shift
        shift += 7
        if byte < 128:
            yield value
            value = shift = 0


def fields(data):
    """A protobuf message, as lists of numbers or bytes by field."""
    found, at = defaultdict(list), 0

    def number():
        nonlocal at
        start = at
        while data[at] >= 128:
            at += 1
        at += 1
        return next(varints(data[start:at]))

    while at < len(data):
        key, value = number(), number()
        assert key & 7 in (0, 2)
        if key & 7:
            value, at = data[at : at + value], at + value
        found[key >> 3].append(value)
    return found


class Pprof:
    """`samples` are (functions from the leaf, values, labels)."""

    def __init__(self, body):
        self.plain = gzip.decompress(body)
        top = fields(self.plain)
        strings = [text.decode() for text in top[6]]
        assert strings[0] == "" and max(map(len, top[6])) <= 65535
        tables = [[fields(entry) for entry in top[table]] for table in (3, 4, 5)]
        for table in tables:
            assert [entry[1][0] for entry in table] == list(range(1, len(table) + 1)), "ids must run 1, 2, 3"
        names = [strings[tables[2][fields(location[4][0])[1][0] - 1][2][0]] for location in tables[1]]
        self.types = [strings[fields(kind)[1][0]] for kind in top[1]]
        self.time, self.duration = top[9][0], top[10][0]
        self.samples = []
        for sample in map(fields, top[2]):
            labels = {strings[label[1][0]]: strings[label[2][0]] for label in map(fields, sample[3]) if label[2]}
            values = list(varints(sample[2][0]))
            assert len(values) == len(self.types) and "" not in labels
            self.samples.append(([names[i - 1] for i in varints(sample[1][0])], values, labels))

    def total(self, column=0, **labels):
        return sum(values[column] for _, values, own in self.samples if labels.items() <= own.items())


def count_by_go(body):
    """The number of samples, as Go's own reader sees it."""
    with tempfile.NamedTemporaryFile() as file:
        file.write(body)
        file.flush()
        command = ["go", "tool", "pprof", "-raw", "-symbolize=none", file.name]
        text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return sum(int(count) for count in re.findall(r"^ +(\d+) +\d+: ", text.split("\nLocations")[0], re.M))


@dataclass
class Push:
    labels: dict
    headers: dict
    body: bytes
    pprof: Pprof


def take_for_pyroscope(url, headers, body):
    query = {key: value for key, (value,) in parse_qs(url.query).items()}
    assert url.path == "/ingest" and query["format"] == "pprof"
    service, pairs = re.fullmatch(r"([A-Za-z0-9_./-]+)\{([^}]*)\}", query["name"]).groups()
    pairs = [("service_name", service), *(pair.split("=", 1) for pair in pairs.split(","))]
    pprof = Pprof(body)
    assert len(pprof.plain) <= 2_000_000 and 0 < len(pprof.samples) <= 16000
    assert not any("-" in kind for kind in pprof.types)
    assert -3600 < pprof.time / 1e9 - time.time() < 600, "too old or too new"
    assert int(query["from"]) <= pprof.time / 1e9 <= int(query["until"])
    for stack, _, labels in pprof.samples:
        assert len(stack) <= 1000 and len(pairs) + len(labels) + 4 <= 30
        assert all(len(value.encode()) <= 2048 for value in labels.values())
    return pairs, body, pprof


def take_for_parca(url, headers, body):
    assert url.path == "/api/profiles/writeraw" and headers["Content-Type"] == "application/json"
    assert len(body) <= 64 << 20
    (series,) = json.loads(body)["series"]
    pairs = [(label["name"], label["value"]) for label in series["labels"]["labels"]]
    assert "__name__" in dict(pairs)
    raw = base64.b64decode(series["samples"][0]["rawProfile"], validate=True)
    return pairs, raw, Pprof(raw)


class Server(MockServer):
    """`script` has (status, headers) for the next requests; `down` is a status for all, or "hang"."""

    def __init__(self, kind="pyroscope", certificate=None, max_body=None):
        super().__init__(kind, certificate)
        self.kind, self.max_body, self.pushes, self.attempts, self.script, self.down = kind, max_body, [], [], [], None

    def respond(self, request, body):
        status, headers = self._answer(request, body)
        # As some proxies do, it repeats what it was sent.
        return status, headers, b"{}" if status == 200 else f"no, said the server {request.headers['Authorization'] or ''}".encode()

    def _answer(self, request, body):
        self.attempts.append(time.monotonic())
        if self.down == "hang":
            while self.down == "hang" and not self.closing.wait(0.05):
                pass
            return 503, {}
        if self.down or self.script:
            return (self.down, {}) if self.down else self.script.pop(0)
        if self.max_body and len(body) > self.max_body:
            return 413, {}
        try:
            take = take_for_pyroscope if self.kind == "pyroscope" else take_for_parca
            pairs, raw, pprof = take(urlsplit(request.path), request.headers, body)
            assert len(dict(pairs)) == len(pairs), "a label is repeated"
            assert all(re.fullmatch(r"[A-Za-z_]\w*", name) and 0 < len(value.encode()) <= 2048 for name, value in pairs)
        except Exception as fault:
            self.faults.append(repr(fault))
            return 400, {}
        self.pushes.append(Push(dict(pairs), dict(request.headers), raw, pprof))
        return 200, {}

    def total(self, **labels):
        return sum(push.pprof.total(**labels) for push in self.pushes)

    def __exit__(self, failure, *_):
        super().__exit__(failure)
        if not failure:
            copies = Counter((str(push.labels), push.pprof.time // 1000000) for push in self.pushes)
            assert max(copies.values(), default=1) == 1, "a series has two profiles for one time"
