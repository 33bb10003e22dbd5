import asyncio
import inspect
from collections import deque
from collections.abc import Awaitable, Callable, MutableMapping
from functools import partial
from typing import Any, TypeAlias
from urllib.parse import quote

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

Scope: TypeAlias = MutableMapping[str, Any]
Message: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Message]]
Send: TypeAlias = Callable[[Message], Awaitable[None]]
# Frameworks differ on the types of an application's three arguments.
Application: TypeAlias = Callable[[Any, Any, Any], Awaitable[None]]

_HEAD_MESSAGES = ("http.response.start", "websocket.http.response.start", "websocket.accept")


def _decoded(fields: Any) -> Fields:
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in fields]


def _encoded(fields: Fields) -> list[tuple[bytes, bytes]]:
    return [(name.encode("latin-1"), value.encode("latin-1")) for name, value in fields]


def _head_of(scope: Scope) -> Head:
    lines: dict[str, list[str]] = {}
    for name, value in _decoded(scope["headers"]):
        lines.setdefault(name.lower(), []).append(value)
    path = scope.get("raw_path") or quote(scope["path"], errors="replace").encode()
    query = scope.get("query_string")
    return Head(
        scope.get("method", "GET"),
        quote_as_sent(path + b"?" + query if query else path),
        (scope.get("client") or [None])[0],
        lambda name: ", ".join(lines.get(name, ())),
    )


async def _respond(scope: Scope, send: Send, response: Response) -> None:
    kind = "http.response" if scope["type"] == "http" else "websocket.http.response"
    if scope["type"] != "http" and kind not in (scope.get("extensions") or {}):
        return await send({"type": "websocket.close"})  # the server makes that a 403
    length = [("content-length", str(len(response.body)))] if response.body else []
    headers = _encoded([*response.headers.items(), *length])
    await send({"type": f"{kind}.start", "status": response.status, "headers": headers})
    await send({"type": f"{kind}.body", "body": response.body})


class _Inbox:
    """The client's messages, which are the only way to learn that it has left."""

    def __init__(self, receive: Receive) -> None:
        self._receive = receive
        self._read_ahead: deque[asyncio.Future[Message]] = deque()
        self._readers = 0
        self._has_left = False

    async def receive(self) -> Message:
        self._readers += 1
        try:
            if not self._read_ahead:
                return await self._next()
            # An application that only polls cancels its call, which must lose no message.
            if not (first := self._read_ahead[0]).done():
                await asyncio.wait([first])
            if first in self._read_ahead:
                self._read_ahead.remove(first)
            return first.result()
        finally:
            self._readers -= 1

    async def has_client_left(self) -> bool:
        # The request's own message may come before the one that says so.
        while not self._has_left and not self._readers and len(self._read_ahead) < 2:
            if self._read_ahead and not self._read_ahead[-1].done():
                break
            self._read_ahead.append(asyncio.ensure_future(self._next()))
            await asyncio.sleep(0)
        return self._has_left

    def close(self) -> None:
        for future in self._read_ahead:
            future.cancel()

    async def _next(self) -> Message:
        message = await self._receive()
        self._has_left |= message["type"].endswith(".disconnect")
        return message


class ASGIMiddleware:
    """Asks the daemon about each HTTP request and WebSocket handshake."""

    def __init__(
        self,
        app: Application,
        client: Client | None = None,
        *,
        describe: Callable[[Scope], Check | Awaitable[Check | None] | None] | None = None,
        status_path: str | None = None,
        key_header: str = "X-API-Key",
        ip_header: str = "X-Forwarded-For",
    ) -> None:
        self._app = app
        self._client = client or Client()
        self._describe = describe
        self._status_path = status_path
        self._names = HeaderNames(key_header, ip_header)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] not in ("http", "websocket"):
            return await self._app(scope, receive, send)
        head = _head_of(scope)
        respond = partial(_respond, scope, send)
        if scope["path"] == self._status_path:
            headers = self._names.identifying(head)
            return await respond(await self._client.limits_async(head.method, headers))
        described = self._describe(scope) if self._describe else None
        if inspect.isawaitable(described):
            described = await described
        check = self._names.check_of(head, described)
        decision = await self._client.check_async(check)
        if not decision.allowed:
            return await respond(readable_by_browsers(decision, head))
        scope[ADMISSION_KEY] = Admission(self._client, check, decision, scope.get(ADMISSION_KEY))
        await self._serve(scope, _Inbox(receive), send, head)

    async def _serve(self, scope: Scope, inbox: _Inbox, send: Send, head: Head) -> None:
        admission: Admission = scope[ADMISSION_KEY]
        has_answered = False
        refundable_status = None

        async def note_status(status: int) -> None:
            nonlocal has_answered, refundable_status
            has_answered = True
            # A status that is chosen after the client has left may be due to that.
            is_at_stake = any(decision.settle for decision in admission._decisions())
            if is_at_stake and not await inbox.has_client_left():
                refundable_status = status

        async def send_with_headers(message: Message) -> None:
            if message["type"] in _HEAD_MESSAGES:
                status = message.get("status", 101)
                await note_status(status)
                fields = _decoded(message.get("headers") or ())
                decisions = admission._decisions()
                fields = with_rate_headers(fields, status, decisions, head.is_cross_origin)
                message = {**message, "headers": _encoded(fields)}
            await send(message)

        try:
            if admission.decision.delay_ms:
                await asyncio.sleep(admission.decision.delay_ms / 1000)
                if await inbox.has_client_left():
                    return
            await self._app(scope, inbox.receive, send_with_headers)
        except Exception:
            if not has_answered:
                await note_status(500)
            raise
        finally:
            inbox.close()
            await asyncio.gather(*admission._end(refundable_status))
