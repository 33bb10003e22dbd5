"""Runs blocking calls on threads, so that no time in a busy event loop counts against them."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeAlias, TypeVar

from ._transport import CallError

T = TypeVar("T")
_Waiter: TypeAlias = tuple[Future[Any], Callable[[], Any], float]

_THREADS = 32
# From this many waiting calls on, a peer that has its share of them gets no more.
_FAIR_WAITING = 5_000
_MAX_WAITING = 10_000
_MAX_WAIT_S = 10


class CallQueue:
    """Peers take turns, so that one's flood does not hold up the rest."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_THREADS, "headgate")
        self._lock = threading.Lock()
        self._urgent: deque[_Waiter] = deque()
        # In the order of their turns. No list is empty.
        self._by_peer: dict[str, deque[_Waiter]] = {}
        self._waiting = 0

    def submit(self, peer: str, call: Callable[[], T]) -> Future[T]:
        """The future fails with a CallError if the call is shed."""
        future: Future[T] = Future()
        with self._lock:
            waiters = self._by_peer.get(peer, deque())
            has_share = len(waiters) * len(self._by_peer) >= _FAIR_WAITING
            if self._waiting >= (_FAIR_WAITING if has_share else _MAX_WAITING):
                future.set_exception(CallError(f"{self._waiting} calls are waiting already"))
                return future
            waiters.append((future, call, time.monotonic() + _MAX_WAIT_S))
            self._by_peer[peer] = waiters
            self._waiting += 1
        self._threads.submit(self._run_next)
        return future

    def submit_urgent(self, call: Callable[[], T]) -> Future[T]:
        """Goes first, and is never shed or cancelled. For settlements, which the limits bound."""
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()
        with self._lock:
            self._urgent.append((future, call, float("inf")))
        self._threads.submit(self._run_next)
        return future

    def close(self) -> None:
        self._threads.shutdown()

    def _take_next(self) -> _Waiter:
        with self._lock:
            if self._urgent:
                return self._urgent.popleft()
            peer = next(iter(self._by_peer))
            waiters = self._by_peer.pop(peer)
            if len(waiters) > 1:
                self._by_peer[peer] = waiters
            self._waiting -= 1
            return waiters.popleft()

    def _run_next(self) -> None:
        future, call, shed_at = self._take_next()
        if not future.running() and not future.set_running_or_notify_cancel():
            return
        try:
            if time.monotonic() > shed_at:
                raise CallError(f"it waited over {_MAX_WAIT_S} s for its turn")
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)
