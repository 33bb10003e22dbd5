"""A slot is freed when its ticket cannot have reached the asker, and only then."""

import http.client
import json
import socket
import struct
from contextlib import closing

import pytest

from harness import stopped, wait_until

POLICY = """
tiers:
  free: [{name: slot, concurrent: 1, timeout: 1h}, {name: calls, rate: 9/1000h}]
"""


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(POLICY)


def left(daemon):
    limits = daemon.control("GET", "/v1/usage/user:u").json["limits"]
    return {limit["name"]: limit["remaining"] for limit in limits}


def ask(daemon, connection="keep-alive", **members):
    body = json.dumps({"user": "u"} | members)
    asker = socket.create_connection(("127.0.0.1", daemon.port))
    head = f"POST /v1/check HTTP/1.1\r\nHost: h\r\nConnection: {connection}"
    asker.sendall(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
    return asker


def reset_on_close(asker):
    asker.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def ticket_read_by(asker):
    with closing(http.client.HTTPResponse(asker)) as response:
        response.begin()
        return json.loads(response.read())["ticket"]


def assert_is_held_until_settled(daemon, ticket):
    assert left(daemon) == {"slot": 0, "calls": 8}
    assert daemon.request("POST", "/v1/settle", {"ticket": ticket}).status == 200


@pytest.mark.parametrize("connection", ["keep-alive", "close"])
@pytest.mark.parametrize("resets", [False, True])
def test_an_asker_that_has_left_holds_no_slot(daemon, connection, resets):
    with stopped(daemon.pid), ask(daemon, connection) as asker:
        if resets:
            reset_on_close(asker)
    wait_until(lambda: left(daemon) == {"slot": 1, "calls": 8}, "the slot to be freed")


@pytest.mark.parametrize("connection", ["keep-alive", "close"])
def test_an_asker_that_only_stops_sending_keeps_its_slot(daemon, connection):
    with stopped(daemon.pid):
        asker = ask(daemon, connection)
        asker.shutdown(socket.SHUT_WR)
    with asker:
        ticket = ticket_read_by(asker)
        assert asker.recv(1) == b""
    assert_is_held_until_settled(daemon, ticket)


def test_an_asker_that_resets_after_reading_keeps_its_slot(daemon):
    with ask(daemon) as asker:
        reset_on_close(asker)
        ticket = ticket_read_by(asker)
    assert_is_held_until_settled(daemon, ticket)


def test_a_retry_with_the_same_id_gets_the_slot(daemon):
    with stopped(daemon.pid):
        ask(daemon, request_id="r").close()
    wait_until(lambda: left(daemon)["calls"] == 8, "the late check")
    assert_is_held_until_settled(daemon, daemon.check(user="u", request_id="r").json["ticket"])
