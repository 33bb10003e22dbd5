"""The control routes over TCP: the admin section."""

import http.client
import os
import pwd
import socket

import pytest

from access_test import ask, make_identity, tcp
from harness import PATIENCE_S, free_port, wait_until

RIGHTS = ["read", "keys", "bans", "operate"]
FILES = {f"{right}.token": f"the-secret-that-may-{right}\n" for right in RIGHTS}
TOKENS = [f"{{name: {right}-bot, file: {right}.token, may: [{right}]}}" for right in RIGHTS]
# With the rights that each takes.
ROUTES = [
    ("GET", "/v1/status", None, "read"),
    ("GET", "/v1/keys", None, "read keys"),
    ("POST", "/v1/keys", {"id": "k1"}, "keys"),
    ("PATCH", "/v1/keys/k1", {"tier": "pro"}, "keys"),
    ("PUT", "/v1/tenants/acme", {"tier": "pro"}, "keys"),
    ("GET", "/v1/usage/key:k1", None, "read keys"),
    ("DELETE", "/v1/usage/key:k1", None, "keys operate"),
    ("POST", "/v1/bans", {"target": "198.51.100.7"}, "bans"),
    ("GET", "/v1/bans", None, "read bans"),
    ("DELETE", "/v1/bans/198.51.100.7", None, "bans"),
    ("GET", "/v1/backup", None, "operate"),
    ("GET", "/v1/%62ackup", None, ""),
    ("GET", "/v1/%6beys", None, ""),
    ("POST", "/v1/%6beys", {"id": "k2"}, ""),
    ("POST", "/v1/reload", None, "operate"),
]


def bearer(right):
    return {"Authorization": f"Bearer {FILES[f'{right}.token'].strip()}"}


def config(port, tokens=TOKENS, more=""):
    return f"admin: {{listen: '127.0.0.1:{port}', tokens: [{', '.join(tokens)}], {more}}}"


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def daemon(start_daemon, port):
    return start_daemon(config(port), files=FILES)


def test_each_token_may_do_what_it_lists_and_no_more(daemon, port):
    for method, path, body, rights in ROUTES:
        for right in RIGHTS:
            answer = ask(tcp(port), method, path, body, bearer(right))
            assert answer.status == (200 if right in rights.split() else 403), (method, path, right)
    assert ask(tcp(port), "POST", "/v1/check", {"user": "ann"}, bearer("operate")).status == 404


def test_without_a_valid_token_every_request_is_401(daemon, port):
    secret = FILES["operate.token"].strip()
    for credential in (None, "Bearer", "Bearer ", f"Bearer {secret}x", f"Basic {secret}", secret):
        headers = {} if credential is None else {"Authorization": credential}
        for method, path, body, _ in [*ROUTES[:3], ("GET", "/nowhere", None, "")]:
            answer = ask(tcp(port), method, path, body, headers)
            assert (answer.status, answer.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert daemon.cli_json("key", "list")["keys"] == []
    assert secret not in daemon.log


@pytest.mark.parametrize(("headers", "status"), [({}, b"401"), (bearer("read"), b"403")])
@pytest.mark.parametrize("framing", ["Content-Length: 400000000", "Transfer-Encoding: chunked"])
def test_a_refusal_does_not_wait_for_the_body(daemon, port, headers, status, framing):
    lines = ["PATCH /v1/keys HTTP/1.1", "Host: x", framing, "Expect: 100-continue"]
    lines += [f"{name}: {value}" for name, value in headers.items()]
    with socket.create_connection(("127.0.0.1", port), PATIENCE_S) as client:
        client.sendall("\r\n".join([*lines, "", ""]).encode())
        assert client.recv(4096).split()[1] == status


def test_every_change_is_logged_with_who_made_it(daemon, port):
    changes = [route for route in ROUTES if route[0] != "GET" and route[3]]
    for method, path, body, rights in changes:
        assert ask(tcp(port), method, path, body, bearer(rights.split()[0])).status == 200
    daemon.cli("key", "remove", "k1")
    user = pwd.getpwuid(os.geteuid()).pw_name
    wait_until(lambda: f"by=user:{user} uid={os.geteuid()}" in daemon.log, "the last line")
    lines = [line for line in daemon.log.splitlines() if " by=" in line]
    assert len(lines) == len(changes) + 1
    for line, (_, _, _, rights) in zip(lines, changes, strict=False):
        assert line.endswith(f"by=token:{rights.split()[0]}-bot from=127.0.0.1")


def test_tokens_change_while_the_daemon_runs(daemon, port):
    (daemon.folder / "read.token").write_text("the-secret-that-came-later")
    later = {"Authorization": "bearer the-secret-that-came-later"}
    wait_until(lambda: ask(tcp(port), "GET", "/v1/status", None, later).status == 200, "the token")
    assert ask(tcp(port), "GET", "/v1/status", None, bearer("read")).status == 401
    daemon.configure(config(port, []))
    daemon.cli("reload")
    assert ask(tcp(port), "GET", "/v1/status", None, later).status == 401
    daemon.configure(config(free_port()))
    assert "admin.listen" in daemon.cli("reload", check=False).stderr


def test_tls_and_its_renewal(make_daemon, port):
    daemon = make_daemon(config(port, more="tls: {certificate: a.crt, key: a.key}"), files=FILES)

    def status(context):
        client = http.client.HTTPSConnection("127.0.0.1", port, context=context, timeout=PATIENCE_S)
        return ask(client, "GET", "/v1/status", None, bearer("read")).status

    first = make_identity(daemon.folder, "a")
    daemon.start()
    assert status(first) == 200
    renewed = make_identity(daemon.folder, "a")
    daemon.cli("reload")
    assert status(renewed) == 200


@pytest.mark.parametrize(
    ("section", "complaint"),
    [
        (f"{{listen: '0.0.0.0:7430', tokens: [{TOKENS[0]}]}}", "needs TLS"),
        ("{listen: '127.0.0.1:7430'}", "needs tokens"),
        (f"{{listen: '127.0.0.1:$PORT', tokens: [{TOKENS[0]}]}}", "two listeners"),
        (f"{{tokens: [{TOKENS[0]}, {TOKENS[0].replace('read-bot', 'twin')}]}}", "one secret"),
        ("{tokens: [{name: a, file: short.token, may: [read]}]}", "can be guessed"),
        ("{tokens: [{name: a, file: read.token, may: [key]}]}", 'did you mean "keys"'),
        ("{tokens: [{name: a, file: read.token}]}", "may"),
    ],
)
def test_validate_refuses_what_is_unsafe(make_daemon, section, complaint):
    daemon = make_daemon(f"admin: {section}", files=FILES | {"short.token": "admin"})
    done = daemon.cli("validate", check=False)
    assert done.returncode == 2
    assert complaint in done.stderr
