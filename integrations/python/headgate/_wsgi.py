import select
import time
from collections.abc import Callable, Iterable, Iterator
from http import HTTPStatus
from typing import Any
from urllib.parse import quote
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from ._admission import ADMISSION_KEY, Admission
from ._client import Client
from ._headers import (
    Fields,
    Head,
    HeaderNames,
    quote_as_sent,
    readable_by_browsers,
    with_rate_headers,
)
from ._types import Check, Response


def _path_of(environ: WSGIEnvironment) -> str:
    return str(environ.get("SCRIPT_NAME", "") + environ.get("PATH_INFO", ""))


def _head_of(environ: WSGIEnvironment) -> Head:
    # WSGI itself has only the decoded path, but most servers add the one that was sent.
    target = environ.get("RAW_URI") or environ.get("REQUEST_URI")
    if not target:
        query = environ.get("QUERY_STRING")
        target = quote(_path_of(environ), "/:@;=,+", "latin-1") + (f"?{query}" if query else "")
    peer = environ.get("REMOTE_ADDR", "")
    return Head(
        environ["REQUEST_METHOD"],
        quote_as_sent(target.encode("latin-1", "replace")),
        # On a Unix socket, servers give nothing or a word such as "localhost".
        peer if "." in peer or ":" in peer else None,
        lambda name: environ.get("HTTP_" + name.upper().replace("-", "_"), ""),
    )


def _has_client_left(environ: WSGIEnvironment) -> bool:
    """WSGI has no way to tell, but Gunicorn and Werkzeug show the client's socket."""
    client = environ.get("gunicorn.socket") or environ.get("werkzeug.socket")
    if client is None or not hasattr(select, "POLLRDHUP"):
        return False
    if client.fileno() < 0:
        return True
    poll = select.poll()
    poll.register(client, select.POLLRDHUP)
    return bool(poll.poll(0))


def _respond(start_response: StartResponse, response: Response) -> list[bytes]:
    length = [("content-length", str(len(response.body)))] if response.body else []
    status = f"{response.status} {HTTPStatus(response.status).phrase}"
    start_response(status, [*response.headers.items(), *length])
    return [response.body]


class _Exchange:
    """An admitted request. As the response's body, it settles when the server closes it."""

    def __init__(self, environ: WSGIEnvironment, start_response: StartResponse, head: Head) -> None:
        self._environ = environ
        self._start_response = start_response
        self._head = head
        self._admission: Admission = environ[ADMISSION_KEY]
        self._body: Iterable[bytes] = ()
        self._refundable_status: int | None = None
        self._has_answered = False
        self._is_closed = False

    def serve(self, app: WSGIApplication) -> Iterable[bytes]:
        try:
            time.sleep(self._admission.decision.delay_ms / 1000)
            self._body = app(self._environ, self._start_with_headers)
        except BaseException:
            self._note_status(500)
            self.close()
            raise
        if not self._server_needs_own_body():
            return self
        self._admission._end(self._refundable_status)
        return self._body

    def __iter__(self) -> Iterator[bytes]:
        try:
            # "yield from" would close the body, which close() does.
            for part in self._body:  # noqa: UP028
                yield part
        except Exception:
            if not self._has_answered:
                self._note_status(500)
            raise

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        try:
            getattr(self._body, "close", lambda: None)()
        finally:
            self._admission._end(self._refundable_status)

    def _server_needs_own_body(self) -> bool:
        """It takes Content-Length from a list, and sends a file by sendfile."""
        if type(self._body) in (list, tuple):
            return True
        is_file = type(self._body) is self._environ.get("wsgi.file_wrapper")
        return is_file and not any(decision.settle for decision in self._admission._decisions())

    def _note_status(self, status: int) -> None:
        self._has_answered = True
        # A status that is chosen after the client has left may be due to that.
        self._refundable_status = None if _has_client_left(self._environ) else status

    def _start_with_headers(
        self, status_line: str, fields: Fields, exc_info: Any = None
    ) -> Callable[[bytes], object]:
        status = int(status_line[:3])
        self._note_status(status)
        decisions = self._admission._decisions()
        fields = with_rate_headers(fields, status, decisions, self._head.is_cross_origin)
        return self._start_response(status_line, fields, exc_info)


class WSGIMiddleware:
    """Asks the daemon about each request."""

    def __init__(
        self,
        app: WSGIApplication,
        client: Client | None = None,
        *,
        describe: Callable[[WSGIEnvironment], Check | None] | None = None,
        status_path: str | None = None,
        key_header: str = "X-API-Key",
        ip_header: str = "X-Forwarded-For",
    ) -> None:
        self._app = app
        self._client = client or Client()
        self._describe = describe
        self._status_path = status_path
        self._names = HeaderNames(key_header, ip_header)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        head = _head_of(environ)
        if _path_of(environ) == self._status_path:
            limits = self._client.limits(head.method, self._names.identifying(head))
            return _respond(start_response, limits)
        check = self._names.check_of(head, self._describe(environ) if self._describe else None)
        decision = self._client.check(check)
        if not decision.allowed:
            return _respond(start_response, readable_by_browsers(decision, head))
        outer = environ.get(ADMISSION_KEY)
        environ[ADMISSION_KEY] = Admission(self._client, check, decision, outer)
        return _Exchange(environ, start_response, head).serve(self._app)
