from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias, TypedDict
from uuid import UUID

Id: TypeAlias = str | int | UUID | None


class Check(TypedDict, total=False):
    """The members of `POST /v1/check`. At least one must say who is calling."""

    api_key: str | Sequence[str] | None
    key_id: Id
    user: Id
    tenant: Id
    tier: Id
    ip: str | None
    forwarded_for: str | None
    method: str | None
    method_override: str | None
    preflight: bool | None
    host: str | None
    path: str | None
    action: Id
    target: Id
    request_id: Id
    cost: int | None
    units: Mapping[str, int] | None
    dry_run: bool


@dataclass(frozen=True)
class Allowed:
    """A request that may go ahead. `tier` and `subject` are None if the daemon gave no answer."""

    allowed: Literal[True] = field(default=True, init=False)
    tier: str | None = None
    subject: str | None = None
    limit: int | None = None
    remaining: int | None = None
    reset: int | None = None
    delay_ms: int = 0
    degraded: bool = False
    ticket: str | None = field(default=None, repr=False)
    #: Whether a slot or a refund is at stake. If not, only a new cost is worth settling.
    settle: bool = False
    #: For the response, with names in lower case.
    headers: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Response:
    """Ready to send. The headers' names are in lower case."""

    status: int
    headers: dict[str, str]
    body: bytes


@dataclass(frozen=True)
class Refused(Response):
    """The response to send instead of serving the request."""

    allowed: Literal[False] = field(default=False, init=False)


Decision: TypeAlias = Allowed | Refused
