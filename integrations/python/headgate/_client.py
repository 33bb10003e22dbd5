import asyncio
import dataclasses
import json
import logging
import re
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any, Literal, Self
from uuid import UUID

from ._call_queue import CallQueue
from ._headers import RATE_HEADER
from ._transport import CallError, DaemonDownError, Transport
from ._types import Allowed, Check, Decision, Refused, Response

_IDS = ("key_id", "user", "tenant", "tier", "action", "target", "request_id")
_ALLOWED_MEMBERS = [member.name for member in dataclasses.fields(Allowed) if member.init]
_JSON = {"content-type": "application/json"}
_PROBLEM_TYPE = "application/problem+json"
_RELAYED_HEADER = re.compile(
    r"(x-)?ratelimit.*|access-control-.*|retry-after|www-authenticate|cache-control|content-type|allow"
)
_MAX_BODY_BYTES = 64 * 1024
_WARNING_INTERVAL_S = 10


def _check_body(check: Check) -> bytes:
    """Raises TypeError or ValueError for a value that JSON cannot hold."""
    members = {name: value for name, value in check.items() if value is not None}
    for name in _IDS:
        if isinstance(value := members.get(name), int | UUID) and not isinstance(value, bool):
            members[name] = str(value)
    if isinstance(units := members.get("units"), Mapping):
        members["units"] = dict(units)
    # Half a surrogate pair, which a client can put in a JSON body, is no text to the daemon.
    return json.dumps(members, ensure_ascii=False, allow_nan=False).encode(errors="replace")


def _headers_of(answer: Response, names: re.Pattern[str]) -> dict[str, str]:
    return {name: value for name, value in answer.headers.items() if names.fullmatch(name)}


def _relayed(answer: Response) -> Refused:
    return Refused(answer.status, _headers_of(answer, _RELAYED_HEADER), answer.body)


def _problem(status: int, error: str, title: str, detail: str, **more: str) -> Refused:
    members = {"title": title, "status": status, "detail": detail, "error": error, "allowed": False}
    headers = {"content-type": _PROBLEM_TYPE, "cache-control": "no-store"}
    return Refused(status, headers, json.dumps(more | members).encode())


def _unavailable() -> Refused:
    refusal = _problem(
        503,
        "limiter_unavailable",
        "Rate limiter unavailable",
        "Limits cannot be checked at the moment.",
        type="https://iana.org/assignments/http-problem-types#temporary-reduced-capacity",
    )
    refusal.headers["retry-after"] = "1"
    return refusal


def _unexpected(answer: Response) -> CallError:
    # A wrong token or URL, or a proxy that cannot reach the daemon.
    is_down = answer.status in (401, 404, 502, 504) or (
        answer.status == 503 and answer.headers.get("content-type") != _PROBLEM_TYPE
    )
    kind = DaemonDownError if is_down else CallError
    return kind(f"it answered {answer.status} {answer.body[:300]!r}")


def _allowed(answer: Response) -> Allowed:
    try:
        members: Any = json.loads(answer.body) if answer.status == 200 else {"allowed": True}
        if members["allowed"] is True:
            members["headers"] = _headers_of(answer, RATE_HEADER)
            return Allowed(**{name: members[name] for name in _ALLOWED_MEMBERS if name in members})
    except (ValueError, TypeError, KeyError):
        pass
    raise DaemonDownError("what answered is not headgate")


def _sparse_warnings() -> Callable[[CallError], None]:
    quiet_until = 0.0

    def warn(error: CallError) -> None:
        nonlocal quiet_until
        if time.monotonic() >= quiet_until:
            quiet_until = time.monotonic() + _WARNING_INTERVAL_S
            logging.getLogger("headgate").warning("%s", error)

    return warn


class Client:
    """Speaks to the daemon, from any thread or asyncio loop. A failed call goes to `on_error`."""

    def __init__(
        self,
        url: str = "http://127.0.0.1:7429",
        *,
        token: str | None = None,
        ca_file: str | None = None,
        timeout_s: float = 3.0,
        on_failure: Literal["allow", "deny"] = "allow",
        on_error: Callable[[CallError], None] | None = None,
    ) -> None:
        if on_failure not in ("allow", "deny"):
            raise ValueError('headgate: on_failure must be "allow" or "deny"')
        if not 0 < timeout_s <= 3600:
            raise ValueError("headgate: timeout_s must be above 0, and at most 3600")
        self._transport = Transport(url, ca_file, timeout_s)
        self._queue = CallQueue()
        self._credentials = {"headgate-token": token.strip()} if token else {}
        self._max_delay_ms = int(timeout_s * 1000) * 2 // 3
        self._fails_open = on_failure == "allow"
        self._on_error = on_error or _sparse_warnings()

    def check(self, check: Check) -> Decision:
        """One decision. Waiting `delay_ms` and settling the ticket are left to the caller."""
        try:
            body = _check_body(check)
        except (TypeError, ValueError) as error:
            self._report("check", error)
            detail = "The application could not describe this request to its rate limiter."
            return _problem(500, "invalid_check", "Internal Server Error", detail)
        if len(body) > _MAX_BODY_BYTES:
            self._report("check", CallError(f"it has over {_MAX_BODY_BYTES} bytes"))
            detail = "The request is too large for its limits to be checked."
            return _problem(413, "body_too_large", "Content Too Large", detail)
        return self._decide("POST", "/v1/check", _JSON, body)

    async def check_async(self, check: Check) -> Decision:
        future = self._queue.submit(str(check.get("ip")), partial(self.check, check))
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            future.add_done_callback(self._free_slots)
            raise
        except CallError as error:
            self._report("check", error)
            return _unavailable()

    def forward_auth(self, headers: Mapping[str, str]) -> Decision:
        """A decision of `/v1/auth`, for a gateway that cannot settle. Any delay has been waited."""
        return self._decide("GET", f"/v1/auth;max_delay_ms={self._max_delay_ms}", headers)

    def settle(
        self,
        ticket: str,
        *,
        status: int | None = None,
        cost: int | None = None,
        units: Mapping[str, int] | None = None,
    ) -> bool:
        """Frees the ticket's slots and corrects its charge. False if that may not have happened."""
        members = {"ticket": ticket, "status": status, "cost": cost, "units": dict(units or {})}
        send = partial(self._call, "POST", "/v1/settle", _JSON, json.dumps(members).encode())
        try:
            # A ticket counts once, so a second try is safe where a second check would not be.
            try:
                if (answer := send()).status >= 500:
                    raise _unexpected(answer)
            except CallError:
                answer = send()
            if answer.status not in (200, 409):
                raise _unexpected(answer)
        except CallError as error:
            self._report("settlement", error)
            return False
        return True

    def settle_async(
        self,
        ticket: str,
        *,
        status: int | None = None,
        cost: int | None = None,
        units: Mapping[str, int] | None = None,
    ) -> asyncio.Future[bool]:
        """It goes on even if it is cancelled, or never awaited."""
        settle = partial(self.settle, ticket, status=status, cost=cost, units=units)
        return asyncio.wrap_future(self._queue.submit_urgent(settle))

    def limits(self, method: str, headers: Mapping[str, str]) -> Response:
        """The answer of `/v1/rate-limit` to a request with these headers, ready to relay."""
        try:
            if (answer := self._call(method, "/v1/rate-limit", headers)).status == 401:
                raise _unexpected(answer)
        except CallError as error:
            self._report("look-up", error)
            return _unavailable()
        return Response(answer.status, _headers_of(answer, _RELAYED_HEADER), answer.body)

    async def limits_async(self, method: str, headers: Mapping[str, str]) -> Response:
        peer = headers.get("x-forwarded-for", "").rpartition(",")[2].strip()
        future = self._queue.submit(peer, partial(self.limits, method, headers))
        try:
            return await asyncio.wrap_future(future)
        except CallError as error:
            self._report("look-up", error)
            return _unavailable()

    def close(self) -> None:
        """Waits for the queued calls, and closes the connections."""
        self._queue.close()
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _decide(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> Decision:
        try:
            answer = self._call(method, path, headers, body)
            if answer.status in (200, 204):
                return _allowed(answer)
            if answer.status in (400, 413, 431):
                # A client's own text can cause these, so they must not fail open.
                self._report("check", _unexpected(answer))
            elif answer.status != 429 and b'"allowed":false' not in answer.body:
                raise _unexpected(answer)
            return _relayed(answer)
        except CallError as error:
            self._report("check", error)
            passes = self._fails_open and isinstance(error, DaemonDownError)
            return Allowed(degraded=True) if passes else _unavailable()

    def _free_slots(self, abandoned: Future[Decision]) -> None:
        if abandoned.cancelled() or abandoned.exception():
            return
        decision = abandoned.result()
        if decision.allowed and decision.ticket and decision.settle:
            self._queue.submit_urgent(partial(self.settle, decision.ticket))

    def _call(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> Response:
        return self._transport.call(method, path, {**headers, **self._credentials}, body)

    def _report(self, what: str, cause: Exception) -> None:
        error = CallError(f"headgate: a {what} failed: {cause}")
        error.__cause__ = cause
        self._on_error(error)
