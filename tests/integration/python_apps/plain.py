"""The application of gateways.py, with the middleware in place of a gateway."""

import itertools
import json
import os
from urllib.parse import parse_qsl

from headgate import ASGIMiddleware, Client, WSGIMiddleware

OPTIONS = json.loads(os.environ["OPTIONS"])
MIDDLEWARE_OPTIONS = {
    "ip_header": OPTIONS.pop("ip_header", "X-Forwarded-For"),
    "status_path": "/v1/rate-limit",
}
served = itertools.count()


def answer(method, path, headers, body_bytes):
    seen = {"method": method, "path": path, "headers": headers, "body_bytes": body_bytes}
    fields = parse_qsl(path.partition("?")[2]) if "answer-with" in headers else []
    body = json.dumps(seen | {"served_before": next(served)}).encode()
    fields += [("content-type", "application/json"), ("content-length", str(len(body)))]
    return int(headers.get("answer-with", 200)), fields, body


async def asgi_application(scope, receive, send):
    body_bytes, message = 0, {"more_body": True}
    while message.get("more_body"):
        message = await receive()
        body_bytes += len(message.get("body", b""))
    path = b"?".join(filter(None, (scope["raw_path"], scope["query_string"]))).decode("latin-1")
    headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}
    status, fields, body = answer(scope["method"], path, headers, body_bytes)
    fields = [(name.encode(), value.encode()) for name, value in fields]
    await send({"type": "http.response.start", "status": status, "headers": fields})
    await send({"type": "http.response.body", "body": body})


def wsgi_application(environ, start_response):
    names = [name for name in environ if name.startswith("HTTP_")]
    headers = {name[5:].lower().replace("_", "-"): environ[name] for name in names}
    body_bytes = len(environ["wsgi.input"].read())
    status, fields, body = answer(
        environ["REQUEST_METHOD"], environ["RAW_URI"], headers, body_bytes
    )
    start_response(f"{status} Status", fields)
    return [body]


asgi = ASGIMiddleware(asgi_application, Client(**OPTIONS), **MIDDLEWARE_OPTIONS)
wsgi = WSGIMiddleware(wsgi_application, Client(**OPTIONS), **MIDDLEWARE_OPTIONS)
