"""Real gateways in front of the daemon, each on the files that integrations/ ships."""

import http.client
import itertools
import json
import os
import re
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl

import needs
from harness import PATIENCE_S, ROOT, exchange, free_port, wait_until
from node_project import node_project
from servers import serving

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "headgate"
# Any address of 127/8 can be a client's. This one stands for a CDN.
PROXY = "127.0.9.9"


class Application(BaseHTTPRequestHandler):
    """Answers with what it was sent. With `Answer-With`, a status, the query gives its headers."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        served_before = next(self.server.served)
        received = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        seen = {"method": self.command, "path": self.path, "headers": headers}
        body = json.dumps(
            seen | {"body_bytes": len(received), "served_before": served_before}
        ).encode()
        self.send_response(int(headers.get("answer-with", 200)))
        if "answer-with" in headers:
            for name, value in parse_qsl(self.path.partition("?")[2]):
                self.send_header(name, value)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_OPTIONS = do_HEAD = do_PURGE = answer

    def handle(self):
        with suppress(ConnectionError):  # a gateway that stops resets its connections
            super().handle()

    def send_error(self, *_):
        """With a status that cannot be taken for a gateway's refusal."""
        super().send_error(418)

    def log_message(self, *_):
        pass


@contextmanager
def application():
    """Gives its port."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Application) as server:
        server.served = itertools.count()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


class Gateway:
    """A subclass gives the command. Edits are pairs of old and new text, and each must apply."""

    name = ""
    # What puts it on loopback.
    loopback = ()
    # What the manual says to change in order to fail closed, and the status then.
    closing = ()
    closed_status = 0
    # The same for `api.ip_header: Forwarded`.
    reading_forwarded = ()
    # What makes it give up on a check soon, and on a daemon that hangs too.
    quick_check = ()
    impatient = ()

    def __init__(self, folder, daemon, grpc_port, application_port, edits=()):
        self.folder = folder
        self.daemon = daemon
        self.edits = [*self.loopback, *edits]
        self.port = free_port()
        self.ports = {
            "8080": self.port,
            "3000": application_port,
            "7429": daemon.port,
            "7430": grpc_port,
        }

    def install(self, file_name):
        text = (ROOT / "integrations" / self.name / file_name).read_text()
        for old, new in self.edits:
            assert text.count(old) == 1, old
            text = text.replace(old, new)
        shipped_ports = rf"\b({'|'.join(self.ports)})\b"
        path = self.folder / file_name
        path.write_text(re.sub(shipped_ports, lambda port: str(self.ports[port[0]]), text))
        return path

    @contextmanager
    def running(self):
        home = dict.fromkeys(("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"), str(self.folder))
        with serving(self.port, self.command(), env=os.environ | home, cwd="/") as self.process:
            wait_until(self.is_ready, f"the routes of {self.name}")
            yield self

    def is_ready(self):
        return self.get("/healthz").status == 200

    def connect(self, source="127.0.0.1"):
        return http.client.HTTPConnection("127.0.0.1", self.port, PATIENCE_S, (source, 0))

    def request(self, method, path, body=None, headers=None, source="127.0.0.1"):
        with closing(self.connect(source)) as connection:
            return exchange(connection, method, path, body, headers)

    def get(self, path="/", headers=None, source="127.0.0.1"):
        return self.request("GET", path, headers=headers, source=source)

    def rate_header(self, response, name):
        """Of a request that was allowed."""
        return response.headers[name]


class Nginx(Gateway):
    name = "nginx"
    loopback = [("listen 8080", "listen 127.0.0.1:8080")]
    closing = [("return 204;  # fail open", "return 500;")]
    impatient = [("proxy_read_timeout 3s", "proxy_read_timeout 1s")]
    closed_status = 500

    def command(self):
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        main = self.folder / "nginx.conf"
        main.write_text(f"""
            daemon off;
            master_process off;
            pid nginx.pid;
            error_log stderr warn;
            events {{}}
            http {{
                types {{ text/html html; }}
                access_log off;
                {"".join(f"{kind}_temp_path {kind};" for kind in kinds)}
                include {self.install("headgate.conf")};
            }}""")
        return [needs.program("nginx"), "-p", self.folder, "-c", main, "-e", "stderr"]


class Caddy(Gateway):
    name = "caddy"
    loopback = [("\tservers {", "\tadmin off\n\tdefault_bind 127.0.0.1\n\tservers {")]
    closing = [("\t\t\timport application\n", "\t\t\terror 502\n")]
    quick_check = [("response_header_timeout 5s", "response_header_timeout 1s")]
    impatient = [*quick_check, ("health_timeout 8s", "health_timeout 1s")]
    closed_status = 502

    def command(self):
        return [needs.program("caddy"), "run", "--config", self.install("Caddyfile")]


class Traefik(Gateway):
    name = "traefik"
    closed_status = 500

    def command(self):
        return [
            needs.program(CACHE / "traefik/bin/traefik"),
            f"--entryPoints.web.address=127.0.0.1:{self.port}",
            f"--entryPoints.web.forwardedHeaders.trustedIPs={PROXY}",
            "--entryPoints.web.transport.lifeCycle.graceTimeOut=1ms",
            f"--providers.file.filename={self.install('headgate.yml')}",
            "--global.checkNewVersion=false",
            "--global.sendAnonymousUsage=false",
        ]

    def rate_header(self, response, name):
        return response.json["headers"].get(name.lower())


class Haproxy(Gateway):
    name = "haproxy"
    loopback = [("bind :8080", "bind 127.0.0.1:8080")]
    closing = [("# http-request deny", "http-request deny")]
    quick_check = [("7429 3 if", "7429 0.5 if")]
    impatient = [*quick_check, ("timeout check 3s", "timeout check 500ms")]
    closed_status = 503

    def command(self):
        script = f"HEADGATE_LUA={ROOT}/integrations/haproxy/headgate.lua"
        return ["env", script, needs.program("haproxy"), "-db", "-f", self.install("haproxy.cfg")]


class Envoy(Gateway):
    name = "envoy"
    loopback = [("0.0.0.0", "127.0.0.1")]
    closing = [("failure_mode_deny: false", "failure_mode_deny: true")]
    quick_check = [("timeout: 5s", "timeout: 1s"), ("LATE_MS = 4500", "LATE_MS = 900")]
    impatient = [*quick_check, ("timeout: 3s", "timeout: 0.5s")]
    reading_forwarded = [("['x-forwarded-for']", "['forwarded']")]
    closed_status = 500

    def command(self):
        envoy = needs.program(CACHE / "envoy/bin/envoy")
        return [envoy, "--disable-hot-restart", "-l", "warn", "-c", self.install("envoy.yaml")]


class Express(Gateway):
    """Its edits are options."""

    name = "express"
    closing = [("onFailure", "deny")]
    reading_forwarded = [("ipHeader", "Forwarded")]
    impatient = [("timeoutMs", 1000)]
    closed_status = 503

    def command(self):
        script = node_project() / f"{self.name}.mjs"
        options = {"url": f"http://127.0.0.1:{self.daemon.port}", "timeoutMs": 3000}
        return [needs.program("node"), script, self.port, json.dumps(options | dict(self.edits))]


class Hono(Express):
    name = "hono"
