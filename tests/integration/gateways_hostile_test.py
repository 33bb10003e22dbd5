"""Nothing that a client does makes an integration take the daemon for down, and so fail open."""

import asyncio
import itertools
import os
import resource
import select
import socket
import socketserver
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress

import pytest

import needs
from gateway_fixtures import POLICY, PROXIES, new_key, statuses, through
from gateways import PROXY, Caddy, Envoy, Express, Haproxy, Hono, Nginx, Traefik, Wsgi
from harness import PATIENCE_S

READ_HEADERS = ("X-API-Key", "Authorization", "Origin", "Forwarded", "X-HTTP-Method-Override")
MAX_DAEMON_CONNECTIONS = 10_000
# The status of a request whose connection was closed instead.
HUNG_UP = 0


def at_once(gateway, count, head="GET / HTTP/1.1", body="", connected=lambda: None, leaves=False):
    """Opens all the connections, then sends a request on each. Counts the statuses."""

    async def ask(reader, writer):
        try:
            writer.write(f"{head}\r\nHost: app\r\nConnection: close\r\n\r\n{body}".encode())
            if leaves:
                writer.write_eof()
            return int((await reader.readline())[9:12] or HUNG_UP)
        except OSError:
            return HUNG_UP
        finally:
            writer.close()

    async def ask_all():
        streams = [await asyncio.open_connection("127.0.0.1", gateway.port) for _ in range(count)]
        connected()
        return await asyncio.gather(*itertools.starmap(ask, streams))

    return Counter(asyncio.run(asyncio.wait_for(ask_all(), 2 * PATIENCE_S)))


@contextmanager
def relay(daemon_port, change):
    """Gives a port that leads to the daemon. `change` gets a request and a part of its answer, and
    gives what to send instead, or None to hang up."""

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            request = b""
            with suppress(OSError), socket.create_connection(("127.0.0.1", daemon_port)) as daemon:
                while True:
                    source = select.select([self.request, daemon], [], [])[0][0]
                    if not (data := source.recv(65536)):
                        return
                    if source is self.request:
                        daemon.sendall(request := data)
                    elif (answer := change(request, data)) is None:
                        return
                    else:
                        self.request.sendall(answer)

    class Server(socketserver.ThreadingTCPServer):
        request_queue_size = 1000
        daemon_threads = True

    with Server(("127.0.0.1", 0), Relay) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


@pytest.fixture
def many_descriptors(cleanup):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < MAX_DAEMON_CONNECTIONS + 1000:
        needs.missing("a hard limit of 11,000 open files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    cleanup.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))


@through()
def test_no_odd_request_passes_for_a_failure_of_the_daemon(gateway):
    assert statuses(gateway, 4) == [200, 200, 200, 429]
    oddities = {
        "a long key": ("/", {"X-API-Key": "k" * 7000}),
        "a key that is not UTF-8": ("/", {"X-API-Key": "\xff\xfe"}),
        "a long path": ("/" + "p" * 7000, {}),
        "a longer path": ("/" + "p" * 15000, {}),
        "the longest path": ("/" + "p" * 27000, {}),
        "a long list of hops": ("/", {"X-Forwarded-For": "192.0.2.1, " * 700}),
        "hops that are no addresses": ("/", {"X-Forwarded-For": "unknown, ,"}),
        "an upgrade": ("/", {"Connection": "Upgrade", "Upgrade": "websocket"}),
        "hop-by-hop names": ("/", {"Connection": "X-Forwarded-For, X-Forwarded-Uri"}),
        "a control character": ("/", {"X-API-Key": "a\x01b", "X-HTTP-Method": "\x7f"}),
        "a byte that is not UTF-8 in each": ("/?_method=%ff", dict.fromkeys(READ_HEADERS, "\xff")),
        "nothing in each": ("/?_method=", dict.fromkeys(READ_HEADERS, "")),
        "many keys": ("/", {"X-API-Key": ",".join(map(str, range(1500)))}),
        "many overrides": ("/", {"X-HTTP-Method": ",".join(map(str, range(1500)))}),
        "a long query": ("/?" + "_method=a&" * 700, {}),
        "the daemon's own parameters": ("/?deny_status=1&max_delay_ms=x&request_id=1", {}),
        "an empty host": ("/", {"Host": ""}),
        "a long host": ("/", {"Host": "h" * 7000}),
        "a host that is no name": ("/", {"Host": "\xff:x"}),
        "a token": ("/", {"Headgate-Token": "wrong"}),
        "an upgrade that is no text": ("/", {"Connection": "Upgrade", "Upgrade": "\xff"}),
        "an upgrade to HTTP/2": ("/", {"Connection": "Upgrade", "Upgrade": "h2c"}),
        "a body that is only announced": ("/", {"Expect": "100-continue", "Content-Length": "0"}),
        "a trailer that is only announced": ("/", {"Trailer": "X-API-Key", "TE": "trailers"}),
    }
    for count in (*range(80, 100), 300):
        oddities[f"{count} headers"] = ("/", {f"X-{number}": "x" for number in range(count)})
    for size in range(14400, 16400, 100):
        oddities[f"a key of {size} bytes"] = ("/", {"X-API-Key": "k" * size})
    spellings = map("".join, itertools.product(*({c, c.upper()} for c in "x-forwarded-for")))
    lines = dict.fromkeys(itertools.islice(spellings, 96), "127.0.0.1")
    oddities["many lines of one header"] = ("/", lines)
    for name, (path, headers) in oddities.items():
        for source, hops in (("127.0.0.1", {}), (PROXY, {"X-Forwarded-For": "127.0.0.1"})):
            if source == PROXY and "X-Forwarded-For" in headers:
                hops = {"X-Forwarded-For": headers["X-Forwarded-For"] + ", 127.0.0.1"}
            if source == PROXY and "Connection" in headers:
                continue  # a proxy does not pass that on
            try:
                status = gateway.get(path, headers | hops, source).status
            except ConnectionError:
                status = gateway.get().status  # it may hang up, but not die
            assert status in (400, 403, 404, 414, 429, 431, 500), name


@through()
def test_no_odd_framing_passes(gateway):
    assert statuses(gateway, 3) == [200] * 3
    chunked = "POST / HTTP/1.1\r\nTransfer-Encoding: chunked"
    for head, body in (
        ("POST / HTTP/1.1\r\nContent-Length: 100000", "only the start"),
        (chunked, "no size\r\n"),
        (chunked, "1\r\nx\r\n0\r\nX-API-Key: late\r\n\r\n"),
        ("GET / HTTP/1.0", ""),
        ("GET http://app HTTP/1.1", ""),
        ("GET /?a=\u00e9#b HTTP/1.1", ""),
        ("HEAD / HTTP/1.1", ""),
        ("PURGE / HTTP/1.1", ""),
    ):
        refusals = {400, 403, 404, 426, 429, HUNG_UP}
        if gateway.name == "tyk" and head.startswith("GET http://app "):
            refusals.add(301)  # Tyk redirects an empty path by itself
        assert at_once(gateway, 1, head, body).keys() <= refusals, head
    # A client that closes its half of the connection cancels the check, but can still read.
    at_once(gateway, 50, leaves=True)
    assert gateway.get("/healthz").json["served_before"] == 4


@through(only=PROXIES)  # the others can wait out any
def test_a_delay_too_long_to_wait_out_is_a_refusal(start_gateway):
    route = "  - {name: slow, path: /slow, tier_limits: false, limits: [$LIMIT]}"
    limit = "{rate: 1/min, burst: 60, algorithm: leaky-bucket}"
    gateway = start_gateway(policy=POLICY + route.replace("$LIMIT", limit))
    assert at_once(gateway, 30, "GET /slow HTTP/1.1") == {200: 1, 429: 29}


@through(only=[Nginx, Caddy, Haproxy, Envoy])
def test_slowing_down_is_cut_to_fit(start_gateway):
    tier = "anonymous: {limits: [3/1000h], slow_down: {above: 1%, max: 30s}}"
    gateway = start_gateway(policy=POLICY.replace("anonymous: {limits: [3/1000h]}", tier))
    assert gateway.rate_header(gateway.get(), "RateLimit-Remaining") == "2"


@through(only=[Traefik])
def test_no_url_shortens_a_delay(start_gateway):
    tier = "anonymous: {limits: [1/1000h], slow_down: {above: 1%, max: 2500ms}}"
    gateway = start_gateway(policy=POLICY.replace("anonymous: {limits: [3/1000h]}", tier))
    started = time.monotonic()
    assert gateway.get("/;max_delay_ms=20000?max_delay_ms=20000").status == 200
    assert time.monotonic() - started > 2.4


@through(but=[Nginx, Express, Hono, Traefik])  # which have no health checks
def test_a_late_check_does_not_pass_while_the_daemon_is_healthy(kind, start_gateway, cleanup):
    is_starved = threading.Event()

    def hold_back_checks(request, answer):
        return b"" if is_starved.is_set() and not request.startswith(b"GET /healthz") else answer

    def reach(port):
        return cleanup.enter_context(relay(port, hold_back_checks))

    gateway = start_gateway(kind.quick_check, reach=reach)
    is_starved.set()
    assert at_once(gateway, 20) == {503: 20}


@through()
def test_many_connections_get_the_limit(many_descriptors, gateway):
    head = f"GET /{'p' * 7000} HTTP/1.1\r\nX-API-Key: {'k' * 7000}"
    assert at_once(gateway, 1500, head)[200] <= 3
    assert gateway.get().status == 429


@through(but=[Envoy])
def test_a_daemon_at_its_limit_of_connections_is_not_down(many_descriptors, gateway, cleanup):
    assert statuses(gateway, 3) == [200] * 3
    for _ in range(MAX_DAEMON_CONNECTIONS):
        cleanup.enter_context(socket.create_connection(("127.0.0.1", gateway.daemon.port)))
    assert gateway.daemon.request("GET", "/healthz").status == 503
    answers = at_once(gateway, 100)
    assert answers.keys() <= {429, 500, 502, 503}, answers


@through(but=[Envoy, Wsgi])  # whose process is only the worker's parent
def test_a_gateway_that_is_out_of_descriptors_passes_nothing(gateway):
    def use_up_descriptors():
        gateway.get("/healthz")  # by its answer, the earlier connections have been accepted
        highest = max(map(int, os.listdir(f"/proc/{gateway.process.pid}/fd")))
        resource.prlimit(gateway.process.pid, resource.RLIMIT_NOFILE, (highest, highest))

    assert statuses(gateway, 3) == [200] * 3
    answers = at_once(gateway, 100, connected=use_up_descriptors)
    assert answers.keys() <= {429, 500, 502, 503}, answers


@through(only=[Nginx])
def test_nginx_sheds_the_checks_beyond_its_connections(start_gateway):
    gateway = start_gateway([("max_conns=8000", "max_conns=1")])
    # A check that the daemon delays holds the connection.
    assert gateway.get("/paced").status == 200
    answers = at_once(gateway, 20, "GET /paced HTTP/1.1")
    assert answers[503] > 0 and answers[200] <= 2, answers


@through(only=[Haproxy])
def test_haproxys_retries_are_charged_once(start_gateway, cleanup):
    answers_to_lose = []

    def lose_some(request, answer):
        return answers_to_lose.pop() if b"/v1/auth" in request and answers_to_lose else answer

    gateway = start_gateway(reach=lambda port: cleanup.enter_context(relay(port, lose_some)))
    key = {"X-API-Key": new_key(gateway, "free"), "X-Request-Id": "always-the-same"}
    for left in ("4", "3"):
        answers_to_lose.extend([None] * 3)
        assert gateway.get("/", key).headers["RateLimit-Remaining"] == left
        assert not answers_to_lose
