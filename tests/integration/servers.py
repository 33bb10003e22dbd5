"""Other programs that a test runs on loopback."""

import socket
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from harness import PATIENCE_S, wait_until


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def serving(port: int, words: Sequence[object], **options: Any) -> Iterator[subprocess.Popen[Any]]:
    """Runs a command, from when it listens on the port. A failed test shows its output."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            [str(word) for word in words],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            **options,
        )
        try:
            wait_until(lambda: process.poll() is not None or is_listening(port), str(words[0]))
            assert process.poll() is None, f"{words[0]} did not start"
            yield process
        finally:
            process.terminate()
            try:
                process.wait(PATIENCE_S)
            finally:
                process.kill()
                log.seek(0)
                print(log.read()[-4000:])
