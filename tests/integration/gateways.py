"""Real gateways in front of the daemon, each on the files that integrations/ ships."""

import atexit
import functools
import http.client
import itertools
import json
import os
import re
import shutil
import tempfile
import threading
from contextlib import closing, contextmanager, nullcontext, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl

import needs
from harness import PATIENCE_S, ROOT, exchange, free_port, run, wait_until
from node_project import node_project
from python_project import server_command
from redis_servers import RedisServer
from servers import serving

HERE = Path(__file__).parent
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
    # In integrations/, if that is not its name.
    folder_name = ""
    # Whether it removes a client's identity headers. The others do not send them to the daemon.
    removes_identity = True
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
        text = (ROOT / "integrations" / (self.folder_name or self.name) / file_name).read_text()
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

    modules = ()

    def configuration(self):
        return self.install("headgate.conf")

    def command(self):
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        main = self.folder / "nginx.conf"
        main.write_text(f"""
            {"".join(f"load_module /usr/lib/nginx/modules/{it}.so;" for it in self.modules)}
            daemon off;
            master_process off;
            pid nginx.pid;
            error_log stderr warn;
            events {{}}
            http {{
                types {{ text/html html; }}
                access_log off;
                {"".join(f"{kind}_temp_path {kind};" for kind in kinds)}
                include {self.configuration()};
            }}""")
        return [needs.program("nginx"), "-p", self.folder, "-c", main, "-e", "stderr"]


class NginxLua(Nginx):
    name = "nginx-lua"
    folder_name = "nginx"
    modules = ("ndk_http_module", "ngx_http_lua_module")
    loopback = [*Nginx.loopback, ("/etc/nginx/lua", f"{ROOT}/integrations/lua")]
    closing = [('on_failure = "allow"', 'on_failure = "deny"')]
    closed_status = 503
    reading_forwarded = [("port = 7429,", 'port = 7429, ip_header = "Forwarded",')]
    quick_check = impatient = [("timeout_ms = 3000", "timeout_ms = 700")]

    def configuration(self):
        return self.install("headgate-lua.conf")


def scratch_folder():
    folder = Path(tempfile.mkdtemp(prefix="headgate-gateway-"))
    atexit.register(shutil.rmtree, folder)
    return folder


@functools.cache
def kong_plugin():
    """The folder of its modules, as installed by its rockspec."""
    tree = scratch_folder()
    (rockspec,) = (ROOT / "integrations/kong").glob("*.rockspec")
    run(
        [needs.program("luarocks"), "--lua-version=5.1", "--tree", tree, "make", rockspec], cwd=ROOT
    )
    return tree / "share/lua/5.1"


class Kong(Nginx):
    """The plugin in nginx, behind a stand-in for Kong's PDK. Its edits are the plugin's fields."""

    name = "kong"
    removes_identity = False
    modules = NginxLua.modules
    loopback = ()
    closing = [("on_failure", "deny")]
    closed_status = 503
    reading_forwarded = [("ip_header", "Forwarded")]
    quick_check = impatient = [("timeout_ms", 700)]

    def configuration(self):
        fields = {"port": self.ports["7429"], "status_path": "/v1/rate-limit", **dict(self.edits)}
        path = self.folder / "kong.conf"
        path.write_text(f"""
            lua_package_path "{kong_plugin()}/?.lua;{HERE}/kong_stand_in/?.lua;;";
            init_by_lua_block {{
                require("stand_in").configure(require("cjson").decode('{json.dumps(fields)}'))
            }}
            server {{
                listen 127.0.0.1:{self.port};
                client_max_body_size 0;
                access_by_lua_block {{ require("stand_in").access() }}
                header_filter_by_lua_block {{ require("stand_in").header_filter() }}
                log_by_lua_block {{ require("stand_in").log() }}
                location / {{
                    proxy_pass http://127.0.0.1:{self.ports["3000"]};
                    proxy_set_header Host $http_host;
                }}
            }}""")
        return path


@functools.cache
def built_for_tyk(name, *arguments):
    path = scratch_folder() / name
    words = [needs.program("go"), "build", "-buildvcs=false", "-o", path, *arguments]
    run(words, cwd=ROOT / "integrations/tyk", timeout=20 * PATIENCE_S)
    return path


class Tyk(Gateway):
    """The plugin in the Tyk that HEADGATE_TYK names, or else in a stand-in. Its edits are
    environment variables."""

    name = "tyk"
    program = os.environ.get("HEADGATE_TYK")
    removes_identity = False
    closing = [("ON_FAILURE", "deny")]
    closed_status = 503
    reading_forwarded = [("IP_HEADER", "Forwarded")]
    quick_check = impatient = [("TIMEOUT", "700ms")]

    @contextmanager
    def running(self):
        with RedisServer() if self.program else nullcontext() as self.redis, super().running():
            yield self

    def command(self):
        settings = [("URL", f"http://127.0.0.1:{self.ports['7429']}"), *self.edits]
        self.edits = []
        api = self.install("api.json")
        plugin = built_for_tyk("headgate.so", "-buildmode=plugin")
        api.write_text(api.read_text().replace("/opt/tyk-gateway/middleware", str(plugin.parent)))
        words = ["env", *(f"HEADGATE_{name}={value}" for name, value in settings)]
        if self.program:
            return [*words, self.program, "--conf", self.configuration()]
        stand_in = built_for_tyk("stand_in", HERE / "tyk_stand_in/main.go")
        return [*words, stand_in, f"127.0.0.1:{self.port}", api]

    def configuration(self):
        templates = self.folder / "templates"
        templates.mkdir(exist_ok=True)
        (templates / "error.json").write_text('{"error": "{{.Message}}"}')
        settings = {
            "listen_address": "127.0.0.1",
            "listen_port": self.port,
            "secret": os.urandom(16).hex(),
            "pid_file_location": str(self.folder / "tyk.pid"),
            "template_path": str(templates),
            "app_path": str(self.folder),
            "storage": {"type": "redis", "host": "127.0.0.1", "port": self.redis.port},
            "rate_limit_response_headers": "rate_limits",
        }
        path = self.folder / "tyk.conf"
        path.write_text(json.dumps(settings))
        return path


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
    removes_identity = False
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


class Asgi(Gateway):
    """The Python package under Uvicorn. Its edits are options."""

    name = "asgi"
    removes_identity = False
    closing = [("on_failure", "deny")]
    closed_status = 503
    reading_forwarded = [("ip_header", "Forwarded")]
    quick_check = impatient = [("timeout_s", 0.7)]

    def command(self):
        options = {"url": f"http://127.0.0.1:{self.ports['7429']}", **dict(self.edits)}
        server = server_command(self.name, f"plain:{self.name}", self.port)
        return ["env", f"OPTIONS={json.dumps(options)}", *server]


class Wsgi(Asgi):
    """And under Gunicorn."""

    name = "wsgi"
