"""The real daemon as a process, and network namespaces to run it in."""

from __future__ import annotations

import ctypes
import http.client
import itertools
import json
import os
import re
import select
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("HEADGATE_BUILD_DIR", ROOT / "build")).resolve()
HEADGATE = BUILD / "headgate"
FLOOD = BUILD / "tests" / "flood"
# Generous, since it only bounds a failure, and emulated machines are slow.
PATIENCE_S = float(os.environ.get("HEADGATE_TEST_PATIENCE_S", "30"))

T = TypeVar("T")
Words = Sequence[str | Path]
Completed = subprocess.CompletedProcess[str]


def wait_until(condition: Callable[[], T], what: str, timeout_s: float = PATIENCE_S) -> T:
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout_s} s for {what}")
        time.sleep(0.01)
    return value


def interrupt_on_stop_signals() -> None:
    """Has SIGINT and SIGTERM raise KeyboardInterrupt, so that a script stops what it started.
    A background job inherits SIGINT as ignored, but its daemon stops on it all the same."""
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)


# Below the ephemeral range, so that no client takes one while its server is restarting.
_PORTS = range(10000, 22000)
_next_ports = itertools.islice(itertools.cycle(_PORTS), os.getpid() * 97 % len(_PORTS), None)


def free_port() -> int:
    """A loopback port that is free, as is the one 10,000 above it, which a Redis cluster uses."""
    for port in itertools.islice(_next_ports, len(_PORTS)):
        try:
            for candidate in (port, port + 10000):
                with socket.socket() as probe:
                    probe.bind(("127.0.0.1", candidate))
        except OSError:
            continue
        return port
    raise OSError("no free port")


def run(words: Words, check: bool = True, **options: Any) -> Completed:
    options.setdefault("timeout", 4 * PATIENCE_S)
    done = subprocess.run(words, capture_output=True, text=True, **options)
    if check and done.returncode != 0:
        raise RuntimeError(f"{words} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done


class Host:
    """Where programs run: this machine, of which only loopback may be used."""

    def command(self, *words: str | Path) -> list[str]:
        return [str(word) for word in words]

    def run(self, *words: str | Path, check: bool = True, **options: Any) -> Completed:
        return run(self.command(*words), check, **options)

    def spawn(self, *words: str | Path, **options: Any) -> subprocess.Popen[str]:
        return subprocess.Popen(self.command(*words), text=True, **options)

    @contextmanager
    def inside(self) -> Iterator[None]:
        """Sockets that this thread makes meanwhile belong to the host."""
        yield


class Namespace(Host):
    """A host with its own network and its own BPF filesystem. It has no name and no mount outside,
    so it vanishes with its last process, however this one ends."""

    _SET_UP = (
        "mount -t sysfs sysfs /sys && mount -t bpf bpf /sys/fs/bpf && ip link set lo up"
        " && echo ready && exec cat"
    )

    def __init__(self) -> None:
        self._holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "sh", "-c", self._SET_UP],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        if self._holder.stdout is None or self._holder.stdout.readline() != "ready\n":
            raise RuntimeError("cannot make a network namespace")
        self.pid = self._holder.pid

    def command(self, *words: str | Path) -> list[str]:
        enter = ["nsenter", f"--target={self.pid}", "--net", "--mount", "--"]
        return enter + super().command(*words)

    def ip(self, arguments: str) -> str:
        return self.run("ip", *arguments.split()).stdout

    def link(self, name: str, other: Namespace, other_name: str, options: str = "") -> None:
        """Joins two hosts by a veth pair, and brings it up."""
        peer = f"peer name {other_name} {options} netns {other.pid}"
        self.ip(f"link add {name} {options} type veth {peer}")
        for host, end in ((self, name), (other, other_name)):
            # With a link-local address it would send multicast reports, which a rule counts.
            host.ip(f"link set {end} addrgenmode none")
            host.ip(f"link set {end} up")

    @contextmanager
    def inside(self) -> Iterator[None]:
        with open("/proc/thread-self/ns/net") as ours, open(f"/proc/{self.pid}/ns/net") as theirs:
            _enter_namespace(theirs.fileno())
            try:
                yield
            finally:
                _enter_namespace(ours.fileno())

    def close(self) -> None:
        self._holder.communicate()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _enter_namespace(descriptor: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(descriptor, 0) != 0:
        raise OSError(ctypes.get_errno(), "cannot enter a network namespace")


LOCAL = Host()


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.body)


def exchange(
    connection: http.client.HTTPConnection,
    method: str,
    path: str,
    body: Any = None,
    headers: Mapping[str, str] | None = None,
) -> Response:
    """One request. A body that is not bytes goes as JSON."""
    fields = dict(headers or {})
    if body is not None and not isinstance(body, bytes):
        body = json.dumps(body).encode()
        fields.setdefault("Content-Type", "application/json")
    connection.request(method, path, body, fields)
    answer = connection.getresponse()
    return Response(answer.status, answer.headers, answer.read())


class UnixConnection(http.client.HTTPConnection):
    def __init__(self, path: Path) -> None:
        super().__init__("headgate")
        self.path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(PATIENCE_S)
        self.sock.connect(str(self.path))


@contextmanager
def stopped(pid: int) -> Iterator[None]:
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


class Daemon:
    """`headgate run` with a folder of its own.

    In the configuration, $PORT is a free port. Without an `api:` section it listens there.
    `files` are written beside the configuration.
    """

    def __init__(
        self,
        config: str = "",
        host: Host = LOCAL,
        arguments: Sequence[str] = (),
        files: Mapping[str, str | bytes] | None = None,
    ) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="headgate-")
        self.folder = Path(self._folder.name)
        self.host = host
        self.arguments = arguments
        self.executable = HEADGATE
        self.port = free_port()
        self.config_path = self.folder / "headgate.yaml"
        self.socket_path = self.folder / "control.sock"
        self.state_dir = self.folder / "state"
        self.pin_dir = Path("/sys/fs/bpf") / self.folder.name
        self.process: subprocess.Popen[str] | None = None
        for name, content in (files or {}).items():
            data = content.encode() if isinstance(content, str) else content
            (self.folder / name).write_bytes(data)
        self.configure(config)

    def configure(self, config: str) -> None:
        """Writes the file; `reload` applies it."""
        if not re.search(r"^api:", config, re.MULTILINE):
            config += "\napi: {listen: ['127.0.0.1:$PORT']}\n"
        self.config_path.write_text(config.replace("$PORT", str(self.port)))

    @property
    def environment(self) -> dict[str, str]:
        return {
            **os.environ,
            "HEADGATE_CONFIG": str(self.config_path),
            "HEADGATE_SOCKET": str(self.socket_path),
            "HEADGATE_STATE_DIR": str(self.state_dir),
            "HEADGATE_PIN_DIR": str(self.pin_dir),
        }

    @property
    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")

    @property
    def pid(self) -> int:
        assert self.process is not None
        return self.process.pid

    @property
    def loader_pid(self) -> int:
        return int(run(["pgrep", "--parent", str(self.pid)]).stdout)

    def descriptor_count(self) -> int:
        """Of both processes. Upkeep and closing connections hold more for a moment, so this is the
        least of several looks, and a test waits for it to come down before it calls that a leak."""
        folders = [f"/proc/{pid}/fd" for pid in (self.pid, self.loader_pid)]
        counts = []
        for _ in range(10):
            counts.append(sum(len(os.listdir(folder)) for folder in folders))
            time.sleep(0.01)
        return min(counts)

    def start(self, wrapper: Words = ()) -> Self:
        """Returns when the daemon says that it is ready. `wrapper` is a command such as taskset."""
        notify_path = self.folder / "notify.sock"
        notify_path.unlink(missing_ok=True)
        with (
            socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify,
            open(self.folder / "log", "a") as log,
        ):
            notify.bind(str(notify_path))
            # The daemon reports after it has become an unprivileged user.
            notify_path.chmod(0o777)
            self.folder.chmod(0o711)
            self.process = process = self.host.spawn(
                *wrapper,
                self.executable,
                "run",
                *self.arguments,
                env=self.environment | {"NOTIFY_SOCKET": str(notify_path)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
            wait_until(
                lambda: select.select([notify], [], [], 0)[0] or process.poll() is not None,
                "the daemon to start",
            )
        if process.poll() is not None:
            raise RuntimeError(f"the daemon exited with {process.returncode}:\n{self.log}")
        return self

    def stop(self, with_signal: int = signal.SIGTERM) -> int:
        """Returns the exit status."""
        assert self.process is not None
        self.process.send_signal(with_signal)
        try:
            return self.process.wait(PATIENCE_S)
        finally:
            self.process.kill()

    def kill(self) -> None:
        self.stop(signal.SIGKILL)

    @property
    def alive(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def close(self) -> None:
        """Fails unless a daemon that still runs stops cleanly, and if a sanitizer has spoken."""
        try:
            if self.alive and (status := self.stop()) != 0:
                raise RuntimeError(f"the daemon stopped with {status}:\n{self.log}")
            if self.process and re.search(r"Sanitizer|: runtime error: ", self.log):
                raise RuntimeError(f"a sanitizer found a fault:\n{self.log}")
        finally:
            self._folder.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def cli(self, *words: str | Path, check: bool = True, **options: Any) -> Completed:
        options.setdefault("env", self.environment)
        return self.host.run(self.executable, *words, check=check, **options)

    def cli_json(self, *words: str | Path) -> Any:
        return json.loads(self.cli(*words, "--json").stdout)

    def connect(self) -> http.client.HTTPConnection:
        """A kept-alive connection to the API, for exchange()."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_S)
        with self.host.inside():
            connection.connect()
        return connection

    def request(
        self, method: str, path: str, body: Any = None, headers: Mapping[str, str] | None = None
    ) -> Response:
        with closing(self.connect()) as connection:
            return exchange(connection, method, path, body, headers)

    def check(self, **members: Any) -> Response:
        return self.request("POST", "/v1/check", members)

    def control(self, method: str, path: str, body: Any = None) -> Response:
        with closing(UnixConnection(self.socket_path)) as connection:
            return exchange(connection, method, path, body)

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the series that have these labels."""
        total = 0.0
        for line in self.request("GET", "/metrics").body.decode().splitlines():
            series, _, value = line.rpartition(" ")
            if series.partition("{")[0] != name:
                continue
            if labels.items() <= dict(re.findall(r'(\w+)="([^"]*)"', series)).items():
                total += float(value)
        return total
