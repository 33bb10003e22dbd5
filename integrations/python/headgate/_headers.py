"""What is read from a request's headers, and what is added to a response's."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias
from urllib.parse import quote

from ._types import Allowed, Check, Refused

Fields: TypeAlias = list[tuple[str, str]]

RATE_HEADER = re.compile(r"(x-)?ratelimit(-(limit|remaining|reset|policy))?", re.IGNORECASE)
_METHOD_OVERRIDES = ("x-http-method-override", "x-http-method", "x-method-override")
_EXPOSED = "access-control-expose-headers"
_VISIBLE_ASCII = bytes(range(0x21, 0x7F))


def quote_as_sent(target: bytes) -> str:
    """Leaves a URL's own escapes, and escapes only what is no ASCII text."""
    return quote(target, safe=_VISIBLE_ASCII)


@dataclass(frozen=True)
class Head:
    """A request's head, under either interface."""

    method: str
    target: str
    #: None on a Unix socket.
    socket_peer: str | None
    #: Takes a name in lower case, and gives all its lines joined by commas, or "".
    header: Callable[[str], str]

    @property
    def peer(self) -> str:
        # On a Unix socket the peer is a gateway of this host, and the last entry is what it saw.
        return self.socket_peer or self.header("x-forwarded-for").rpartition(",")[2].strip()

    @property
    def is_cross_origin(self) -> bool:
        return bool(self.header("origin"))


class HeaderNames:
    def __init__(self, key_header: str, ip_header: str) -> None:
        self._keys = list(dict.fromkeys([key_header.lower(), "authorization"]))
        self._ip = ip_header.lower()

    def check_of(self, head: Head, described: object) -> Check:
        """The daemon decides how much of the head to believe."""
        check: Check = {
            "api_key": list(filter(None, map(head.header, self._keys))),
            "ip": head.peer,
            "forwarded_for": head.header(self._ip),
            "method": head.method,
            "method_override": ",".join(filter(None, map(head.header, _METHOD_OVERRIDES))) or None,
            "preflight": head.is_cross_origin
            and bool(head.header("access-control-request-method")),
            "host": head.header("host"),
            "path": head.target,
        }
        if isinstance(described, Mapping):
            check.update(described)  # type: ignore[typeddict-item]  # the daemon checks them
        elif described is not None:
            raise TypeError(f"headgate: describe must give a dict, not {type(described).__name__}")
        return check

    def identifying(self, head: Head) -> dict[str, str]:
        """The headers by which `/v1/rate-limit` finds the caller."""
        headers = {name: value for name in (*self._keys, self._ip) if (value := head.header(name))}
        hops = (headers.get("x-forwarded-for"), head.peer)
        return headers | {"x-forwarded-for": ", ".join(filter(None, hops))}


def _remaining_in(fields: Fields) -> float:
    for name, value in fields:
        if not RATE_HEADER.fullmatch(name):
            continue
        pattern = r"^(\d+)$" if name.lower().endswith("remaining") else r"\b(?:r|remaining)=(\d+)"
        if found := re.search(pattern, value):
            return float(found[1])
    return float("inf")


def with_rate_headers(
    fields: Fields, status: int, decisions: Iterable[Allowed], is_cross_origin: bool
) -> Fields:
    """Leaves one set: of the application's and the decisions', the one with the least left.

    A refusal is left as it is.
    """
    rated = [decision for decision in decisions if decision.headers]
    if status == 429 or not rated:
        return fields
    least = min(rated, key=lambda decision: decision.remaining or 0)
    if _remaining_in(fields) < (least.remaining or 0):
        return fields
    kept = [field for field in fields if not RATE_HEADER.fullmatch(field[0])]
    exposed = [(_EXPOSED, ", ".join(least.headers))] if is_cross_origin else []
    return [*kept, *least.headers.items(), *exposed]


def readable_by_browsers(refusal: Refused, head: Head) -> Refused:
    """Who may read a served response is the application's decision, but it never sees a refusal."""
    if not head.is_cross_origin:
        return refusal
    cors = {"access-control-allow-origin": "*", _EXPOSED: ", ".join(refusal.headers)}
    return Refused(refusal.status, refusal.headers | cors, refusal.body)
