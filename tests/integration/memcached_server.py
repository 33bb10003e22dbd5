"""A real Memcached on loopback."""

from __future__ import annotations

import socket
import subprocess
from collections.abc import Sequence
from typing import Self

from harness import LOCAL, free_port, wait_until


class MemcachedServer:
    """Ready when its constructor returns, and a context manager. `wrapper` is a command such as
    taskset."""

    def __init__(self, wrapper: Sequence[str] = (), threads: int = 2) -> None:
        self.port = free_port()
        self.endpoint = f"127.0.0.1:{self.port}"
        self.url = f"memcached://{self.endpoint}"
        # It stays root, if it is, since a change of user would cancel the parent's death signal.
        options = f"-u root -l 127.0.0.1 -p {self.port} -t {threads}"
        self._words = ["setpriv", "--pdeathsig=KILL", *wrapper, "memcached", *options.split()]
        self.start()

    @property
    def pid(self) -> int:
        return self._process.pid

    def start(self) -> None:
        """After kill(), on the same port, and empty."""
        self._process = LOCAL.spawn(*self._words, stdin=subprocess.DEVNULL)

        def listens() -> bool:
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        wait_until(listens, "Memcached to start")

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
