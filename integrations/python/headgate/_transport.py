"""Blocking HTTP calls to the daemon, over connections that are kept alive."""

import errno
import http.client
import os
import socket
import ssl
import threading
import time
from collections import deque
from collections.abc import Mapping
from urllib.parse import urlsplit

from ._types import Response

MAX_CONNECTIONS = 128
# Shorter than the daemon's idle time.
_IDLE_S = 30
# The daemon hangs once it has been silent to this many health checks in a row.
_SILENT_PROBES = 2
_DOWN_ERRNOS = {errno.ECONNREFUSED, errno.EHOSTUNREACH, errno.ENETUNREACH, errno.ENOENT}


class CallError(Exception):
    """A call to the daemon failed."""


class DaemonDownError(CallError):
    """The daemon is gone, hangs or is not set up for us. Only this may fail open."""


def _shows_daemon_down(error: OSError) -> bool:
    if isinstance(error, socket.gaierror):
        # The resolver says the same when clients have used up our descriptors. Then this raises.
        socket.socket().close()
        return True
    if isinstance(error, ssl.SSLError):
        return isinstance(error, ssl.SSLCertVerificationError)
    return error.errno in _DOWN_ERRNOS


class Transport:
    """Safe to share between threads, and to use after a fork."""

    def __init__(self, url: str, ca_file: str | None, timeout_s: float) -> None:
        parts = urlsplit(url)
        self._socket_path = url.removeprefix("unix:") if parts.scheme == "unix" else None
        if not self._socket_path and not (parts.scheme in ("http", "https") and parts.hostname):
            raise ValueError("headgate: url must start with http://, https:// or unix:")
        self._tls = ssl.create_default_context(cafile=ca_file) if parts.scheme == "https" else None
        self._host = parts.hostname or "localhost"
        self._port = parts.port or (443 if self._tls else 80)
        self._prefix = "" if self._socket_path else parts.path.rstrip("/")
        self._timeout_s = timeout_s
        self._places = threading.BoundedSemaphore(MAX_CONNECTIONS)
        self._idle: deque[tuple[http.client.HTTPConnection, int, float]] = deque()
        self._prober: threading.Thread | None = None
        self._prober_lock = threading.Lock()
        self._silent_probes = 0

    def call(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> Response:
        """Raises CallError."""
        request = (method, self._prefix + path, body, headers)
        try:
            with self._places:
                if self._is_probing() and self._silent_probes >= _SILENT_PROBES:
                    raise DaemonDownError("it does not answer its health checks")
                if connection := self._take_idle():
                    try:
                        return self._exchange(connection, *request)
                    except (ConnectionError, ssl.SSLEOFError):
                        pass  # the daemon closed it while it was idle, as in a restart
                return self._exchange(self._connect(), *request)
        except (OSError, http.client.HTTPException) as error:
            if isinstance(error, TimeoutError):
                self._start_probing()
            raise CallError(str(error)) from error
        except ValueError:
            raise CallError("a header cannot be sent") from None  # its text may be a key

    def close(self) -> None:
        self._prober = None
        while connection := self._take_idle():
            connection.close()

    def _is_probing(self) -> bool:
        prober = self._prober
        return prober is not None and prober.is_alive()

    def _start_probing(self) -> None:
        """A flood can make a call late, so health checks decide, on a connection of their own."""
        with self._prober_lock:
            if not self._is_probing():
                self._silent_probes = 0
                self._prober = threading.Thread(target=self._probe_while_silent, daemon=True)
                self._prober.start()

    def _probe_while_silent(self) -> None:
        while self._prober is threading.current_thread():
            try:
                self._exchange(self._connect(), "GET", f"{self._prefix}/healthz", None, {})
                return
            except TimeoutError:
                self._silent_probes += 1
            except (OSError, http.client.HTTPException, CallError):
                return

    def _take_idle(self) -> http.client.HTTPConnection | None:
        while True:
            try:
                connection, pid, since = self._idle.pop()
            except IndexError:
                return None
            if pid == os.getpid() and time.monotonic() - since < _IDLE_S:
                return connection
            connection.close()

    def _exchange(
        self,
        connection: http.client.HTTPConnection,
        method: str,
        path: str,
        body: bytes | None,
        headers: Mapping[str, str],
    ) -> Response:
        try:
            connection.request(method, path, body, headers)
            answer = connection.getresponse()
            content = answer.read()
        except BaseException:
            connection.close()
            raise
        if not answer.will_close:
            self._idle.append((connection, os.getpid(), time.monotonic()))
        fields = {name.lower(): value for name, value in answer.getheaders()}
        return Response(answer.status, fields, content)

    def _connect(self) -> http.client.HTTPConnection:
        try:
            stream = self._open_socket()
            if self._tls:
                stream = self._tls.wrap_socket(stream, server_hostname=self._host)
        except OSError as error:
            if _shows_daemon_down(error):
                raise DaemonDownError(str(error)) from error
            raise
        connection = http.client.HTTPConnection(self._host, self._port)
        connection.sock = stream
        return connection

    def _open_socket(self) -> socket.socket:
        if not self._socket_path:
            stream = socket.create_connection((self._host, self._port), self._timeout_s)
            stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return stream
        stream = socket.socket(socket.AF_UNIX)
        try:
            stream.settimeout(self._timeout_s)
            stream.connect(self._socket_path)
        except OSError:
            stream.close()
            raise
        return stream
