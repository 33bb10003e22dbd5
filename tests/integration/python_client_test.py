"""The Python package's client, and its middleware on what no framework shows."""

import asyncio
import importlib
import json
import sys
import uuid
from collections import Counter

import pytest

from harness import free_port, run, wait_until
from python_project import python_project

SLOT = "tiers: {anonymous: [{concurrent: 1}], free: [{concurrent: 1}]}\n"
CALLER = {"ip": "192.0.2.1"}


@pytest.fixture(scope="module")
def headgate():
    sys.path.append(str(python_project()))
    yield importlib.import_module("headgate")
    sys.path.remove(str(python_project()))


@pytest.fixture
def errors():
    return []


@pytest.fixture
def connect(headgate, cleanup, errors):
    def make(url, **options):
        url = url if isinstance(url, str) else f"http://127.0.0.1:{url.port}"
        options = {"timeout_s": 30, "on_error": lambda error: errors.append(str(error))} | options
        return cleanup.enter_context(headgate.Client(url, **options))

    return make


def scope_of(**members):
    head = {"path": "/", "headers": [], "client": (CALLER["ip"], 1)}
    return {"type": "http", "method": "GET", **head, **members}


def test_a_slot_is_taken_refused_and_given_back(start_daemon, connect, errors):
    daemon = start_daemon(SLOT)
    client = connect(daemon)
    first = client.check(CALLER)
    assert (first.subject, first.headers["ratelimit-remaining"]) == ("ip:192.0.2.1", "0")
    assert client.check(CALLER).status == 429
    assert client.settle(first.ticket) and client.settle(first.ticket)
    assert client.check(CALLER).allowed
    # The connection that was kept is no failure.
    daemon.stop()
    daemon.start()
    assert (client.check({"user": "ada"}).tier, errors) == ("free", [])
    assert not client.settle("no ticket")
    assert "a settlement failed: it answered 400" in errors[0]


def test_a_number_is_an_id_and_a_mistake_never_passes(start_daemon, connect, errors):
    client = connect(start_daemon())
    for user in (42, 2**70, uuid.uuid4()):
        assert client.check({"user": user}).subject == f"user:{user}"
    assert client.check(CALLER | {"target": "half a pair \ud83d"}).allowed
    assert errors == []
    for members, status in (
        ({"user": lambda: "ada"}, 500),
        ({"cost": float("nan")}, 500),
        ({"user": True}, 400),
        ({"cost": -1}, 400),
        ({"usr": "ada"}, 400),
        ({"user": "x" * 5_000_000}, 413),
    ):
        assert client.check(CALLER | members).status == status
        assert errors.pop()


def test_it_fails_open_or_closed_and_says_why(connect, errors):
    url = f"http://127.0.0.1:{free_port()}"
    decision = connect(url).check(CALLER)
    assert (decision.allowed, decision.degraded, decision.tier) == (True, True, None)
    assert "refused" in errors[0]
    assert connect(url, on_failure="deny").check(CALLER).status == 503
    for mistake in ({"on_failure": "closed"}, {"timeout_s": 0}, {"url": "localhost:7429"}):
        with pytest.raises(ValueError, match=next(iter(mistake))):
            connect(**{"url": url} | mistake)


def test_it_speaks_https_with_a_token_and_over_a_unix_socket(make_daemon, connect, errors):
    api = "api: {listen: ['127.0.0.1:$PORT', 'unix:$SOCKET'], token_file: token, tls: $TLS}"
    daemon = make_daemon(files={"token": "0123456789abcdef0123\n"})
    path, ca_file = daemon.folder / "api.sock", str(daemon.folder / "cert.pem")
    daemon.configure(
        api.replace("$SOCKET", str(path)).replace("$TLS", "{certificate: cert.pem, key: key.pem}")
    )
    request = "req -x509 -newkey ed25519 -nodes -keyout key.pem -out cert.pem -subj /CN=daemon"
    run(["openssl", *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=daemon.folder)
    daemon.start()
    url, token = f"https://127.0.0.1:{daemon.port}", (daemon.folder / "token").read_text()
    assert connect(url, token=token, ca_file=ca_file).check(CALLER).tier == "anonymous"
    assert connect(f"unix:{path}", token=token).check(CALLER).tier == "anonymous"
    assert connect(url, token=token).check(CALLER).degraded
    assert connect(url, token="wrong", ca_file=ca_file).check(CALLER).degraded
    assert "CERTIFICATE_VERIFY_FAILED" in errors[0] and "401" in errors[1]


def test_a_flood_is_shed_and_holds_up_no_other_peer(start_daemon, connect):
    client = connect(start_daemon(SLOT))

    async def flood():
        # No call ends until all have been made.
        gate = client._transport._places
        for _ in range(128):
            gate.acquire()
        calls = [asyncio.ensure_future(client.check_async(CALLER)) for _ in range(5200)]
        other = asyncio.ensure_future(client.check_async({"ip": "192.0.2.2"}))
        await asyncio.sleep(0)
        gate.release(128)
        assert (await other).tier == "anonymous"
        assert client._queue._waiting > 0
        return Counter(getattr(it, "status", 200) for it in await asyncio.gather(*calls))

    statuses = asyncio.run(flood())
    assert statuses[200] == 1 and statuses[503] >= 168 and statuses.keys() == {200, 429, 503}


def test_a_cancelled_check_keeps_no_slot(start_daemon, connect):
    daemon = start_daemon(SLOT)
    client = connect(daemon)

    async def cancel_after_the_daemon_has_answered():
        check = asyncio.ensure_future(client.check_async(CALLER))
        await asyncio.sleep(0)
        wait_until(lambda: daemon.check(**CALLER, dry_run=True).status == 429, "the slot")
        check.cancel()
        await asyncio.wait([check])

    asyncio.run(cancel_after_the_daemon_has_answered())
    wait_until(lambda: daemon.check(**CALLER, dry_run=True).status == 200, "the slot to be free")


def test_nested_limiters_leave_the_tighter_ones_headers(start_daemon, connect, headgate):
    route = "{name: inner, action: inner, tier_limits: false, limits: [2/1000h]}"
    client = connect(start_daemon(f"tiers: {{anonymous: [9/1000h]}}\nroutes: [{route}]"))

    def application(environ, start_response):
        with pytest.raises(ValueError, match="tokens"):
            headgate.admission_of(environ).report(units={"tokens": 1.5})
        start_response("200 OK", [])
        return [b"served"]

    inner = headgate.WSGIMiddleware(application, client, describe=lambda _: {"action": "inner"})
    outer = headgate.WSGIMiddleware(inner, client)
    heads = []
    for _ in range(3):
        environ = {"REQUEST_METHOD": "GET", "PATH_INFO": "/", "HTTP_X_FORWARDED_FOR": "x, ::1"}
        body = outer(environ, lambda status, fields, *_: heads.append((status[:3], fields)))
    left = [
        (it, [v for name, v in fields if name == "ratelimit-remaining"]) for it, fields in heads
    ]
    assert left == [("200", ["1"]), ("200", ["0"]), ("429", ["0"])]
    # With no peer, as on a Unix socket, the caller is whom the gateway saw.
    assert json.loads(body[0])["subject"].startswith("ip:::")


def test_a_websocket_holds_a_slot_until_it_closes(start_daemon, connect, headgate):
    client = connect(start_daemon(SLOT))
    sent = []

    async def send(message):
        sent.append(message.get("status", message["type"]))

    async def receive():
        await asyncio.Future()

    async def application(_scope, _receive, send):
        await send({"type": "websocket.accept"})
        if len(sent) == 1:
            for extensions in ({}, {"websocket.http.response": {}}):
                await limited(scope_of(type="websocket", extensions=extensions), receive, send)

    async def connect_twice():
        for _ in range(2):
            await limited(scope_of(type="websocket"), receive, send)

    limited = headgate.ASGIMiddleware(application, client)
    asyncio.run(connect_twice())
    refusals = ["websocket.close", 429, "websocket.http.response.body"]
    assert sent == ["websocket.accept", *refusals, "websocket.accept"]


def test_looking_for_a_client_that_left_loses_no_part_of_the_body(start_daemon, connect, headgate):
    client = connect(start_daemon(SLOT))
    parts = [{"type": "http.request", "body": bytes([n]), "more_body": n < 4} for n in range(5)]
    received = []

    async def receive():
        await asyncio.sleep(0)
        return parts.pop(0)

    async def application(_scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        while len(received) < 5:
            received.extend((await receive())["body"])

    middleware = headgate.ASGIMiddleware(application, client)
    asyncio.run(middleware(scope_of(), receive, lambda _: asyncio.sleep(0)))
    assert received == [0, 1, 2, 3, 4]
