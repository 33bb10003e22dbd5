"""Generated request targets, against what nginx, Node, Go and Python take them for."""

import itertools
import json
import posixpath
import random
import re
import socket
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import unquote, urljoin, urlparse, urlsplit

import pytest

import needs
from harness import Daemon, exchange, free_port, run
from servers import serving

PROGRAMS = Path(__file__).parent / "path_servers"
ROUTES = ["/" + "/".join(names) for n in (1, 2, 3) for names in itertools.product("ab", repeat=n)]
SEGMENTS = 6 * ["a", "b"] + 4 * [".."] + ["", "", ".", "%61", "%2e%2E", ".%2e", "%252e%252e"]
ENDINGS = 24 * [""] + ["%3F", "%23", "#", ";", ";b", "%3B", "%00", "?", "%20"]
SLASHES = 16 * ["/"] + ["//", "\\", "%2F", "%5C"]


def generated_targets():
    choice = random.Random(11).choice

    def target():
        parts = [
            (choice(SLASHES), choice(SEGMENTS), choice(ENDINGS)) for _ in range(choice(range(1, 6)))
        ]
        return "/" + "".join(itertools.chain(*parts)).removeprefix("/")

    return sorted({target() for _ in range(6000)})


TARGETS = generated_targets()


def by_program(*words):
    lines = run(words, input="".join(f"{target}\n" for target in TARGETS)).stdout.splitlines()
    return [json.loads(line) for line in lines]


def by_go(_):
    return by_program(needs.program("go"), "run", PROGRAMS / "resolve.go")


def by_node(_):
    return by_program(needs.program("node"), PROGRAMS / "resolve.mjs")


def by_python(_):
    def paths_of(target):
        paths = [target.partition("?")[0]]
        with suppress(ValueError):
            paths += [urlparse(target).path, urlsplit(urljoin("http://example.com/", target)).path]
        paths += [unquote(path) for path in paths]
        return paths + [posixpath.normpath(path) for path in paths]

    return [paths_of(target) for target in TARGETS]


def by_nginx(folder):
    port = free_port()
    temporary = "".join(
        f"{kind}_temp_path {folder};"
        for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; events {{}} http {{ access_log off;"
        f" {temporary} server {{ listen 127.0.0.1:{port}; return 200 $uri; }} }}"
    )

    def paths_of(target):
        with socket.create_connection(("127.0.0.1", port)) as connection:
            connection.sendall(f"GET {target} HTTP/1.0\r\n\r\n".encode())
            head, _, body = connection.makefile("rb").read().decode().partition("\r\n\r\n")
        return [body] if head.split()[1] == "200" else []

    with serving(port, [needs.program("nginx"), "-e", "stderr", "-c", folder / "nginx.conf"]):
        return [paths_of(target) for target in TARGETS]


def limits_met(routes):
    """For each target, the names of the limits that the daemon applies."""
    config = "api: {listen: ['127.0.0.1:$PORT'], headers: [draft-8]}\nroutes: " + json.dumps(routes)
    with Daemon(config).start() as daemon, closing(daemon.connect()) as connection:
        checks = ({"user": "u", "path": target, "dry_run": True} for target in TARGETS)
        answers = [exchange(connection, "POST", "/v1/check", check) for check in checks]
    assert {answer.status for answer in answers} == {200}
    return [set(re.findall('"(.*?)"', it.headers.get("RateLimit-Policy", ""))) for it in answers]


def name_of(path):
    return path.replace("/", "_")


@pytest.fixture(scope="module")
def strict():
    def route(path):
        return {
            "name": name_of(path),
            "path": path,
            "limits": {"name": name_of(path), "rate": "9/h"},
        }

    return limits_met([route(path) for path in ROUTES])


@pytest.fixture(scope="module")
def lenient():
    return limits_met([{"name": "a", "path": "/a/*", "exempt": True}])


@pytest.mark.parametrize("server", [by_nginx, by_node, by_go, by_python])
def test_a_path_meets_what_a_server_takes_it_for(server, strict, lenient, tmp_path):
    respelled = 0
    for target, paths, limits, unless_exempt in zip(
        TARGETS, server(tmp_path), strict, lenient, strict=True
    ):
        routed = {path.removesuffix("/") for path in paths}.intersection(ROUTES)
        assert {name_of(path) for path in routed} <= limits, target
        assert unless_exempt or all(f"{path}/".startswith("/a/") for path in paths), target
        respelled += bool(routed - {target})
    assert respelled > 500


def test_a_path_does_not_simply_meet_every_route(strict, lenient):
    met = [len(limits - {"free-min", "free-day"}) for limits in strict]
    assert sum(count > 4 for count in met) < len(met) / 20
    assert sum(not limits for limits in lenient) > 200
