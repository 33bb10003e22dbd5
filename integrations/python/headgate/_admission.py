import asyncio
import concurrent.futures
import threading
import time
from collections.abc import Mapping
from typing import Any, TypeVar

from ._client import Client
from ._types import Allowed, Check, Refused

# In the ASGI scope or the WSGI environ.
ADMISSION_KEY = "headgate.admission"
_MAX_AMOUNT = 10**12

Work = TypeVar("Work", bound=asyncio.Future[Any] | concurrent.futures.Future[Any])


def _is_in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


class Admission:
    """A request that was let in, until it is settled."""

    def __init__(
        self, client: Client, check: Check, decision: Allowed, outer: "Admission | None"
    ) -> None:
        self.decision = decision
        self._client = client
        self._check = check
        # That of the limiter which the request passed before this one.
        self._outer = outer
        # Those that `limit` gave, which end with this one.
        self._inner: list[Admission] = []
        self._lock = threading.Lock()
        # The request itself, and each piece of work that has been held.
        self._holds = 1
        self._status: int | None = None
        self._cost: int | None = None
        self._units: dict[str, int] = {}

    @property
    def settled(self) -> bool:
        """True once the slots have been given up. `hold` and `report` then come too late."""
        return self._holds == 0

    def report(self, *, cost: int | None = None, units: Mapping[str, int] | None = None) -> None:
        """Replaces the estimate. The last figures reported before the settlement count."""
        # The daemon would refuse the whole settlement, and so keep the slot.
        for name, amount in [("cost", 0 if cost is None else cost), *(units or {}).items()]:
            if type(amount) is not int or not 0 <= amount <= _MAX_AMOUNT:
                raise ValueError(
                    f"headgate: {name} must be a whole number from 0 to 10^12, not {amount!r}"
                )
        self._cost = self._cost if cost is None else cost
        self._units.update(units or {})

    def hold(self, work: Work) -> Work:
        """Puts off the settlement, outer limiters' too, until the task or future ends."""
        with self._lock:
            is_open = not self.settled
            self._holds += is_open
        if is_open:
            work.add_done_callback(lambda _: self._release())
        return self._outer.hold(work) if self._outer else work

    def _decisions(self) -> list[Allowed]:
        return [self.decision, *(found for inner in self._inner for found in inner._decisions())]

    def _end(self, status: int | None) -> list[asyncio.Future[bool]]:
        """With no status, nothing is refunded. In an event loop it gives what to wait for."""
        # Frameworks allow statuses that HTTP does not, for which the daemon would keep the slot.
        self._status = status if status and 100 <= status <= 599 else None
        return [future for inner in self._inner for future in inner._end(status)] + self._release()

    def _release(self) -> list[asyncio.Future[bool]]:
        with self._lock:
            self._holds -= 1
            if not self.settled:
                return []
        ticket, status, cost, units = self.decision.ticket, self._status, self._cost, self._units
        if not ticket or not (self.decision.settle or cost is not None or units):
            return []
        if _is_in_event_loop():
            return [self._client.settle_async(ticket, status=status, cost=cost, units=units)]
        self._client.settle(ticket, status=status, cost=cost, units=units)
        return []

    def _inner_check(self, members: Check) -> Check:
        # What the request was estimated to use has been charged already.
        return self._check | Check(cost=None, units=None, request_id=None) | members

    def _admit_inner(self, request: object, check: Check, decision: Allowed) -> None:
        inner = Admission(self._client, check, decision, self)
        self._inner.append(inner)
        _variables_of(request)[ADMISSION_KEY] = inner
        if self.settled:
            inner._end(None)


def _variables_of(request: object) -> dict[str, Any]:
    for variables in (request, getattr(request, "scope", None), getattr(request, "environ", None)):
        if isinstance(variables, dict) and ADMISSION_KEY in variables:
            return variables
    raise LookupError("headgate: this request has not passed a rate limiter")


def admission_of(request: object) -> Admission:
    """The admission of a request, by the innermost limiter that it has passed.

    Takes a request of Starlette, FastAPI, Django or Flask, an ASGI scope or a WSGI environ.
    """
    admission: Admission = _variables_of(request)[ADMISSION_KEY]
    return admission


def limit(request: object, members: Check) -> Refused | None:
    """A further check from inside a view, with members that only the view knows.

    Gives the refusal to send, or None once any delay has been waited out. The middleware adds the
    rate headers and settles.
    """
    outer = admission_of(request)
    check = outer._inner_check(members)
    decision = outer._client.check(check)
    if not decision.allowed:
        return decision
    outer._admit_inner(request, check, decision)
    time.sleep(decision.delay_ms / 1000)
    return None


async def limit_async(request: object, members: Check) -> Refused | None:
    """As `limit`."""
    outer = admission_of(request)
    check = outer._inner_check(members)
    decision = await outer._client.check_async(check)
    if not decision.allowed:
        return decision
    outer._admit_inner(request, check, decision)
    await asyncio.sleep(decision.delay_ms / 1000)
    return None
