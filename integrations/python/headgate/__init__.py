"""ASGI and WSGI middleware and a client for the headgate rate limiter."""

from ._admission import Admission, admission_of, limit, limit_async
from ._asgi import ASGIMiddleware
from ._client import Client
from ._transport import CallError
from ._types import Allowed, Check, Decision, Id, Refused, Response
from ._wsgi import WSGIMiddleware

__all__ = [
    "ASGIMiddleware",
    "Admission",
    "Allowed",
    "CallError",
    "Check",
    "Client",
    "Decision",
    "Id",
    "Refused",
    "Response",
    "WSGIMiddleware",
    "admission_of",
    "limit",
    "limit_async",
]
