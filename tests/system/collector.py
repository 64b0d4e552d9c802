"""OpenTelemetry's side: a decoder that is generated from the official definitions, the rules that those state in words,
and a server after the protocol's specification."""

import functools
import gzip
import importlib
import sys
import tempfile
import time
from dataclasses import dataclass

import pytest
from mock_server import MockServer
from support import ROOT, need, run

DEFINITIONS = ROOT.parent / "shared" / "otlp"


@functools.cache
def service():
    if not DEFINITIONS.exists():
        pytest.skip("no ../shared/otlp")
    need("protoc")
    with tempfile.TemporaryDirectory() as folder:
        run("protoc", "-I", DEFINITIONS, "--python_out", folder, *DEFINITIONS.rglob("*.proto"))
        sys.path.append(folder)
        return importlib.import_module("opentelemetry.proto.collector.profiles.v1development.profiles_service_pb2")


@dataclass
class Sample:
    resource: dict
    type: tuple
    attributes: dict
    frames: list  # from the root, each as a dict
    values: list
    times: list

    @property
    def names(self):
        return [frame["name"] for frame in self.frames]


def value_of(any_value):
    return getattr(any_value, any_value.WhichOneof("value"))


def unique(pairs):
    assert len(dict(pairs)) == len(pairs), "a key is repeated"
    return dict(pairs)


def decode(body):
    """Gives the samples, once it has checked all that the definitions ask of a writer."""
    request = service().ExportProfilesServiceRequest.FromString(body)
    size = request.ByteSize()
    request.DiscardUnknownFields()
    assert request.ByteSize() == size, "a field is not in the definitions"
    tables = {name: getattr(request.dictionary, f"{name}_table") for name in ("mapping", "location", "function", "link", "string", "attribute", "stack")}
    used = {name: {0} for name in tables}

    def look_up(table, index):
        assert index >= 0
        used[table].add(index)
        return tables[table][index]

    def attributes_of(message):
        entries = [look_up("attribute", index) for index in message.attribute_indices]
        return unique([(look_up("string", entry.key_strindex), value_of(entry.value)) for entry in entries])

    @functools.cache
    def frame_of(index):
        location = look_up("location", index)
        mapping, lines = look_up("mapping", location.mapping_index), list(location.lines)
        assert not location.mapping_index or mapping.memory_start <= location.address <= mapping.memory_limit
        function = look_up("function", lines[0].function_index if lines else 0)
        texts = {"name": function.name_strindex, "system_name": function.system_name_strindex, "source": function.filename_strindex, "file": mapping.filename_strindex}
        assert not lines or function.name_strindex
        return {"address": location.address, "line": lines[0].line if lines else 0, **attributes_of(mapping), **attributes_of(location),
                **{key: look_up("string", index) for key, index in texts.items()}}

    samples = []
    for machine in request.resource_profiles:
        resource = unique([(pair.key, value_of(pair.value)) for pair in machine.resource.attributes])
        for profile in (profile for scope in machine.scope_profiles for profile in scope.profiles):
            kind, period_kind = ((look_up("string", each.type_strindex), look_up("string", each.unit_strindex)) for each in (profile.sample_type, profile.period_type))
            assert bool(profile.period) == all(period_kind)
            identities = {(sample.stack_index, frozenset(sample.attribute_indices)) for sample in profile.samples}
            assert len(identities) == len(profile.samples), "samples of one identity are not combined"
            assert len({bool(sample.timestamps_unix_nano) for sample in profile.samples}) == 1, "samples differ in shape"
            for sample in profile.samples:
                assert sample.values and len(sample.timestamps_unix_nano) in (0, len(sample.values)) and min(sample.values) >= 0
                assert all(0 <= moment - profile.time_unix_nano < profile.duration_nano for moment in sample.timestamps_unix_nano)
                frames = [frame_of(index) for index in reversed(look_up("stack", sample.stack_index).location_indices)]
                samples.append(Sample(resource, kind, attributes_of(sample), frames, list(sample.values), list(sample.timestamps_unix_nano)))
    for name, table in tables.items():
        entries = [entry if name == "string" else entry.SerializeToString() for entry in table]
        assert not entries[0] or (name == "link" and (table[0].trace_id, table[0].span_id) == (bytes(16), bytes(8))), f"{name} 0 is not empty"
        assert len(set(entries)) == len(entries), f"a {name} is there twice"
        assert used[name] == set(range(len(entries))), f"a {name} is not used"
    return samples


def partial_success(rejected, message):
    answer = service().ExportProfilesServiceResponse()
    answer.partial_success.rejected_profiles, answer.partial_success.error_message = rejected, message
    return answer.SerializeToString()


def status_message(text):
    """A google.rpc.Status with its message, which is field 2."""
    return b"\x12" + bytes([len(text)]) + text.encode()


class Collector(MockServer):
    """`script` has (status, headers, body) for the next requests; a status of None hangs up."""

    def __init__(self, limit=64 << 20):
        service()
        super().__init__("otlp")
        self.samples, self.requests, self.script, self.limit = [], [], [], limit

    def respond(self, request, body):
        status, headers, answer = self._answer(request, body)
        return status, {"Content-Type": "application/x-protobuf", **headers}, answer

    def _answer(self, request, body):
        self.requests.append({"time": time.time(), "body": body, "headers": request.headers, "client": request.client_address})
        if self.script:
            return self.script.pop(0)
        if request.path != "/v1development/profiles":
            return 404, {}, status_message("no such path")
        try:
            assert request.headers["Content-Type"] == "application/x-protobuf"
            plain = gzip.decompress(body) if request.headers["Content-Encoding"] == "gzip" else body
            if len(plain) > self.limit:
                return 413, {}, status_message("too large")
            self.samples += decode(plain)
        except Exception as fault:
            self.faults.append(repr(fault))
            return 400, {}, status_message("bad data")
        return 200, {}, b""

    def total(self):
        return sum(len(sample.values) for sample in self.samples)
