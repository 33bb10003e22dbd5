"""gRPC's transport: health, shutting down, and the bounds on what a client can hold."""

import json
import re
import signal
import socket
import struct
import subprocess
from pathlib import Path

import grpc
import pytest

import needs
from envoy_client import METHOD, NO_PROXY, OK, Verdict, descriptor, field, request_of
from harness import PATIENCE_S, free_port, run, wait_until

DATA, HEADERS, RST_STREAM, SETTINGS, PING, GOAWAY = 0, 1, 3, 4, 6, 7
END_STREAM = ACK = 1
END_HEADERS = 4
REFUSED_STREAM, CANCEL = 7, 8
SERVING, NOT_SERVING, SERVICE_UNKNOWN = (field(1, status) for status in (1, 2, 3))
REQUEST = request_of("any-domain", descriptor(user="ann"))


@pytest.fixture
def start_service(start_daemon):
    def start(api="", **options):
        port = free_port()
        config = "tiers: {free: {limits: [1000000000/1000h]}}\n"
        config += f"api: {{listen: ['127.0.0.1:$PORT'], grpc_listen: '127.0.0.1:{port}', {api}}}"
        daemon = start_daemon(config, **options)
        daemon.grpc_port, daemon.grpc_address = port, f"127.0.0.1:{port}"
        return daemon

    return start


def frame(kind, flags=0, stream=0, payload=b""):
    return struct.pack(">I", len(payload))[1:] + struct.pack(">BBI", kind, flags, stream) + payload


def literal(name, value):
    return b"\0" + bytes([len(name)]) + name.encode() + bytes([len(value)]) + value.encode()


HEAD = b"\x83\x86" + literal(":authority", "a") + literal(":path", METHOD)
HEAD += literal("content-type", "application/grpc")


def head(stream):
    return frame(HEADERS, END_HEADERS, stream, HEAD)


def body(stream):
    return frame(DATA, END_STREAM, stream, struct.pack(">BI", 0, len(REQUEST)) + REQUEST)


class Http2:
    """Frames as they are, for what no gRPC library would send."""

    def __init__(self, daemon, cleanup):
        address = ("127.0.0.1", daemon.grpc_port)
        self.socket = cleanup.enter_context(socket.create_connection(address, PATIENCE_S))
        self.input = cleanup.enter_context(self.socket.makefile("rb"))
        self.send = self.socket.sendall
        self.send(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(SETTINGS))
        self.next(SETTINGS)

    def next(self, *kinds):
        """The stream and payload of the next frame of such a kind; None at the connection's end."""
        while start := self.input.read(9):
            kind, _, stream = struct.unpack(">BBI", start[3:])
            payload = self.input.read(int.from_bytes(start[:3], "big"))
            if kind in kinds:
                return stream, payload
        return None

    def call(self, stream):
        self.send(head(stream) + body(stream))
        return Verdict(self.next(DATA)[1][5:])


def code_of(call, *arguments, **options):
    with pytest.raises(grpc.RpcError) as raised:
        call(*arguments, timeout=PATIENCE_S, **options)
    return raised.value.code().name


def test_health_needs_no_token(start_service):
    daemon = start_service("token_file: token", files={"token": "a-token-that-is-long-enough"})
    with grpc.insecure_channel(daemon.grpc_address, NO_PROXY) as channel:
        check = channel.unary_unary("/grpc.health.v1.Health/Check")
        assert [check(field(1, name)) for name in ("", "ratelimit")] == [SERVING] * 2
        assert code_of(check, field(1, "other")) == "NOT_FOUND"
        watch = channel.unary_stream("/grpc.health.v1.Health/Watch")
        assert next(watch(field(1, "ratelimit"))) == SERVING
        assert next(watch(field(1, "other"))) == SERVICE_UNKNOWN


def test_a_bad_call_fails_alone(start_service):
    with grpc.insecure_channel(start_service().grpc_address, NO_PROXY) as channel:
        call = channel.unary_unary(METHOD)
        assert code_of(channel.unary_unary("/no/Such"), b"") == "UNIMPLEMENTED"
        assert code_of(call, REQUEST[:-1]) == "INVALID_ARGUMENT"
        assert code_of(call, REQUEST + field(2, b"") * 1024) == "INVALID_ARGUMENT"
        assert code_of(call, REQUEST + field(9, bytes(512 * 1024))) == "RESOURCE_EXHAUSTED"
        padded = REQUEST + field(9, bytes(500 * 1024))
        assert code_of(call, padded, compression=grpc.Compression.Gzip) == "UNIMPLEMENTED"
        assert code_of(channel.stream_unary(METHOD), iter([REQUEST] * 2)) == "INTERNAL"
        # More than the connection's window and its budget, so both must have been given back.
        assert [Verdict(call(padded)).code for _ in range(20)] == [OK] * 20


def test_streams_are_bounded(start_service, cleanup):
    client = Http2(start_service(), cleanup)
    client.send(b"".join(head(stream) for stream in range(1, 2051, 2)))
    assert client.next(RST_STREAM) == (2049, struct.pack(">I", REFUSED_STREAM))
    client.send(body(2047))
    assert client.next(DATA)[0] == 2047


def test_a_head_is_bounded_however_well_it_is_compressed(start_service, cleanup):
    client = Http2(start_service(), cleanup)
    remembered = b"\x40" + literal("x", "y" * 100)[1:]
    client.send(frame(HEADERS, END_HEADERS, 1, HEAD + remembered + b"\xbe" * 1000) + body(1))
    assert client.next(RST_STREAM, DATA) == (1, struct.pack(">I", 2))
    assert client.call(3).code == OK


def test_unfinished_messages_are_bounded(start_service, cleanup):
    client = Http2(start_service(), cleanup)
    for stream in range(1, 41, 2):
        client.send(head(stream) + frame(DATA, 0, stream, bytes(16384)) * 30)
    assert client.next(HEADERS)[0] == 35  # the one that passes 8 MiB
    assert client.call(41).code == OK


def test_resets_are_bounded(start_service, cleanup):
    client = Http2(start_service(), cleanup)
    cancel = struct.pack(">I", CANCEL)

    def start_and_reset(streams):
        client.send(b"".join(head(it) + frame(RST_STREAM, 0, it, cancel) for it in streams))

    start_and_reset(range(1, 2049, 2))
    assert client.call(2049).code == OK
    start_and_reset(range(2051, 60_000, 2))
    assert client.next(GOAWAY) is not None


def test_a_client_that_reads_nothing_is_not_heard(start_service, cleanup):
    daemon = start_service()
    client = Http2(daemon, cleanup)
    client.socket.settimeout(1)
    with pytest.raises((TimeoutError, ConnectionError)):
        for _ in range(10_000):
            client.send(frame(PING, payload=bytes(8)) * 500)
    assert Http2(daemon, cleanup).call(1).code == OK


@pytest.mark.extended
def test_a_call_that_never_arrives_is_reset(start_service, cleanup):
    client = Http2(start_service(), cleanup)
    client.send(head(1))
    assert client.next(RST_STREAM) == (1, struct.pack(">I", CANCEL))


def test_a_call_that_crosses_the_first_goaway_is_answered(start_service, cleanup):
    daemon = start_service()
    client = Http2(daemon, cleanup)
    daemon.process.send_signal(signal.SIGTERM)
    assert client.next(GOAWAY, PING)[1] == struct.pack(">II", 2**31 - 1, 0)
    client.send(head(1) + frame(PING, ACK, payload=client.next(PING)[1]))
    assert client.next(GOAWAY)[1] == struct.pack(">II", 1, 0)
    client.send(body(1))
    assert Verdict(client.next(DATA)[1][5:]).code == OK
    assert client.next(DATA) is None
    assert daemon.process.wait(PATIENCE_S) == 0


@pytest.fixture
def grpc_go(tmp_path):
    go = needs.program("go")
    if int(re.search(r"go1\.(\d+)", run([go, "version"]).stdout)[1]) < 25:
        needs.missing("Go 1.25 or later")
    source = Path(__file__).parent / "grpc_go"
    run([go, "build", "-buildvcs=false", "-o", tmp_path / "client"], cwd=source, timeout=900)
    return tmp_path / "client"


def test_grpc_go_loses_no_call_to_a_server_that_stops(start_service, grpc_go):
    leaving, staying = start_service(), start_service()

    def await_more_calls(daemon):
        enough = daemon.metric("headgate_decisions_total") + 300
        wait_until(lambda: daemon.metric("headgate_decisions_total") > enough, "calls")

    words = [grpc_go, REQUEST.hex(), leaving.grpc_address, staying.grpc_address]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
        await_more_calls(staying)
        await_more_calls(leaving)
        assert leaving.stop() == 0
        await_more_calls(staying)
        outcomes = json.loads(client.communicate(timeout=PATIENCE_S)[0])
    assert list(outcomes) == ["OK"]
