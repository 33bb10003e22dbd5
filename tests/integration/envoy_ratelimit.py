"""envoyproxy/ratelimit and headgate, started alike on the same files of rules."""

from __future__ import annotations

import http.client
import json
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from harness import PATIENCE_S, Daemon, Response, exchange, free_port, wait_until
from redis_servers import RedisServer
from servers import is_listening, serving

# That service's program. No package has it, so whoever wants it compared says where it is.
PROGRAM_VARIABLE = "HEADGATE_ENVOY_RATELIMIT"
PROGRAM = os.environ.get(PROGRAM_VARIABLE)
# Its environment variable for each of api.envoy_options.
VARIABLES = {
    "shadow_mode": "SHADOW_MODE",
    "quota_mode": "QUOTA_MODE",
    "dynamic_metadata": "RESPONSE_DYNAMIC_METADATA",
    "response_headers": "LIMIT_RESPONSE_HEADERS_ENABLED",
}


class Service:
    port: int
    metrics_port: int
    grpc_port: int
    pid: int

    def connect(self, port: int | None = None) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", port or self.port, timeout=PATIENCE_S)

    def post(self, call: Any) -> Response:
        with closing(self.connect()) as connection:
            return exchange(connection, "POST", "/json", call)

    def hit_series(self) -> dict[str, float]:
        """Those that are not 0."""
        with closing(self.connect(self.metrics_port)) as connection:
            text = exchange(connection, "GET", "/metrics").body.decode()
        series = re.findall(r"^ratelimit_service_rate_limit_(\w+\{.*\}) (\S+)$", text, re.MULTILINE)
        return {name: float(value) for name, value in series if float(value)}


class Original(Service):
    def __init__(
        self,
        cleanup: ExitStack,
        files: Mapping[str, str],
        redis: RedisServer,
        options: Sequence[str] = (),
        wrapper: Sequence[str] = (),
        exports_metrics: bool = False,
    ) -> None:
        root = Path(cleanup.enter_context(tempfile.TemporaryDirectory("-ratelimit")))
        (root / "ratelimit/config").mkdir(parents=True)
        for name, text in files.items():
            (root / "ratelimit/config" / name).write_text(text)
        self.port, self.grpc_port, self.metrics_port = free_port(), free_port(), free_port()
        settings = {
            # Otherwise it listens on every address, and sends to statsd.
            **dict.fromkeys(("HOST", "GRPC_HOST", "DEBUG_HOST"), "127.0.0.1"),
            "USE_STATSD": "false",
            "USE_PROMETHEUS" if exports_metrics else "DISABLE_STATS": "true",
            "PROMETHEUS_ADDR": f"127.0.0.1:{self.metrics_port}",
            "STATS_FLUSH_INTERVAL": "200ms" if exports_metrics else "10s",
            "PORT": self.port,
            "GRPC_PORT": self.grpc_port,
            "DEBUG_PORT": free_port(),
            "REDIS_SOCKET_TYPE": "tcp",
            "REDIS_URL": redis.endpoint,
            "RUNTIME_ROOT": root,
            "RUNTIME_SUBDIRECTORY": "ratelimit",
            "RUNTIME_WATCH_ROOT": "false",
            "PATH": os.environ["PATH"],
            **{VARIABLES[option]: "true" for option in options},
        }
        environment = {name: str(value) for name, value in settings.items()}
        self.pid = cleanup.enter_context(
            serving(self.port, [*wrapper, PROGRAM], env=environment)
        ).pid
        wait_until(lambda: is_listening(self.grpc_port), "its gRPC listener")


class Headgate(Service):
    """The files lie in the folder `rules`. `api` has further keys of that section, and `more` has
    other sections."""

    def __init__(
        self,
        cleanup: ExitStack,
        files: Mapping[str, str],
        redis: RedisServer | None = None,
        options: Sequence[str] = (),
        wrapper: Sequence[str] = (),
        api: str = "",
        more: str = "",
    ) -> None:
        self.grpc_port = free_port()
        switches = ", ".join(f"{option}: true" for option in options)
        config = f"""
api: {{listen: ['127.0.0.1:$PORT'], grpc_listen: '127.0.0.1:{self.grpc_port}',
  envoy_rules: [rules], envoy_options: {{{switches}}}, {api}}}
{more}
"""
        if redis:
            config += f"store: {{url: '{redis.url}', timeout: 5s}}"
        self.daemon = cleanup.enter_context(Daemon(config))
        self.rules = self.daemon.folder / "rules"
        self.rules.mkdir()
        for name, text in files.items():
            (self.rules / name).write_text(text)
        self.daemon.start(wrapper)
        self.port = self.metrics_port = self.daemon.port
        self.pid = self.daemon.pid


def start_envoy(cleanup: ExitStack, program: str, *services: Service) -> int:
    """Envoy in front of nothing, which fails a request whose call fails. Returns its port."""
    port = free_port()
    addresses = ({"address": "127.0.0.1", "port_value": it.grpc_port} for it in services)
    endpoints = [{"endpoint": {"address": {"socket_address": it}}} for it in addresses]
    config = (Path(__file__).parent / "envoy_with_rules.yaml").read_text()
    config = config.replace("$PORT", str(port)).replace("$ENDPOINTS", json.dumps(endpoints))
    words = [program, "--disable-hot-restart", "--concurrency", 1, "-l", "warn", "--config-yaml"]
    cleanup.enter_context(serving(port, [*words, config]))
    return port
