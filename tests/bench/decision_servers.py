"""headgate and its peers as running servers, each of which can say what a key has used."""

from __future__ import annotations

import http.client
import os
import re
import shutil
import socket
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from harness import BUILD, PATIENCE_S, Daemon, Response, exchange, free_port, run, wait_until
from memcached_server import MemcachedServer
from redis_servers import RedisServer
from report import require

PEERS = Path(__file__).parent / "peers"
_CPUS = sorted(os.sched_getaffinity(0))
# A server shares its CPU with its Redis, and the load has another.
ON_SERVER_CPU = ["taskset", "--cpu-list", str(_CPUS[0])]
ON_LOAD_CPU = ["taskset", "--cpu-list", str(_CPUS[-1])]
SECRET_PREFIX = "bench_0123456789abcdefghijk"
FIRST_KEY = 1_000_000  # so that all secrets have one length


def secret(key: int) -> str:
    return f"{SECRET_PREFIX}{FIRST_KEY + key}"


def cpu_seconds(pid: int) -> float:
    """Of a process and its children, with the time in the kernel."""
    family = [str(pid), *run(["pgrep", "--parent", str(pid)], check=False).stdout.split()]
    threads = (path for each in family for path in Path("/proc", each).glob("task/*/schedstat"))
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


class Server(ABC):
    port: int
    pid: int
    store: RedisServer | MemcachedServer | None = None
    # If set, each key's credential, which then goes as a bearer.
    bearers: Sequence[str] = ()

    @abstractmethod
    def used(self, key: int) -> int:
        """How many requests of this key the server has counted."""

    def target(self, path: str) -> str:
        """Where to ask about a request for the path."""
        return path

    def ask(self, path: str, key: int) -> Response:
        credential = self.bearers[key] if self.bearers else secret(key)
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, PATIENCE_S)) as connection:
            return exchange(connection, "GET", path, headers={"X-API-Key": credential})


class Headgate(Server):
    """Every request meets a token bucket, and /orders a monthly quota too. The bucket refills so
    slowly that a key's counter stays live, and tells how much it has been used."""

    COST = 100
    CONFIG = """
store: {url: '%s', timeout: 5s}
tiers:
  bench: {limits: [{name: bucket, rate: 1/min, burst: 1000000000}]}
routes:
  - {name: orders, path: /orders, cost: %d, limits: [1000000000/month]}
  - {name: strict, path: /strict, limits: [1/h]}
  - {name: other, path: /*, cost: %d}
"""

    def __init__(
        self,
        cleanup: ExitStack,
        keys: int,
        store: RedisServer | MemcachedServer | None = None,
        api: str = "",
        files: Mapping[str, str] | None = None,
    ) -> None:
        rows = "".join(f"{secret(key)},bench,k{key}\n" for key in range(keys))
        config = self.CONFIG % (store.url if store else "memory", self.COST, self.COST)
        config += f"api: {{listen: ['127.0.0.1:$PORT'], {api}}}\n"
        self.daemon = Daemon(config, files={"keys.csv": "key,tier,id\n" + rows, **(files or {})})
        cleanup.enter_context(self.daemon).start(ON_SERVER_CPU)
        self.daemon.cli("key", "import", self.daemon.folder / "keys.csv")
        self.port, self.pid, self.store = self.daemon.port, self.daemon.pid, store

    def target(self, path: str) -> str:
        return "/v1/auth"

    def used(self, key: int) -> int:
        degraded = self.daemon.cli_json("stats")["decisions"]["degraded"]
        require(degraded == 0, "headgate decided without its store")
        limits = self.ask("/v1/rate-limit", key).json["limits"]
        (bucket,) = (limit for limit in limits if limit["name"] == "bucket")
        return round(int(bucket["limit"] - bucket["remaining"]) / self.COST)


class Peer(Server):
    def __init__(self, cleanup: ExitStack) -> None:
        self.cleanup = cleanup
        self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory("-peer")))
        self.port = free_port()

    def configuration(self, name: str) -> Path:
        path = self.folder / name
        path.write_text((PEERS / name).read_text().replace("$PORT", str(self.port)))
        return path

    def start(self, *words: str | Path) -> None:
        process = subprocess.Popen([*ON_SERVER_CPU, *words], stdin=subprocess.DEVNULL)
        self.cleanup.callback(process.wait)
        self.cleanup.callback(process.terminate)
        self.pid = process.pid

        def listens() -> bool:
            require(process.poll() is None, f"{words[0]} did not start")
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        wait_until(listens, f"{words[0]} to listen")


class Nginx(Peer):
    def __init__(self, cleanup: ExitStack) -> None:
        super().__init__(cleanup)
        self.start("nginx", "-p", self.folder, "-c", self.configuration("nginx.conf"))

    def used(self, key: int) -> int:
        if self.ask("/used", key).status != 429:
            return 1  # this request was its first
        excesses = re.findall(r"excess: ([\d.]+)", (self.folder / "error.log").read_text())
        return round(float(excesses[-1]))


class HaProxy(Peer):
    def __init__(self, cleanup: ExitStack) -> None:
        super().__init__(cleanup)
        self.start("haproxy", "-db", "-q", "-f", self.configuration("haproxy.cfg"))

    def used(self, key: int) -> int:
        return int(self.ask("/used", key).body or 0)


class Express(Peer):
    store: RedisServer

    def __init__(self, cleanup: ExitStack, redis: RedisServer) -> None:
        super().__init__(cleanup)
        self.store = redis
        installed = BUILD / "bench" / "express"
        installed.mkdir(parents=True, exist_ok=True)
        for name in ("express.js", "package.json", "package-lock.json"):
            shutil.copy(PEERS / name, installed)
        run(["npm", "ci", "--prefer-offline", "--no-audit"], cwd=installed, timeout=600)
        program = installed / "express.js"
        self.start("env", "NODE_ENV=production", "node", program, str(self.port), redis.url)

    def used(self, key: int) -> int:
        return int(self.store.command("GET", f"rl:{secret(key)}") or 0)
