"""A Lambda authorizer for API Gateway that asks headgate. See integrations/aws/README.md."""

import json
import os
from typing import Any
from urllib.parse import quote, urlencode

from headgate import Client, Decision

Event = dict[str, Any]

ON_FAILURE: Any = os.environ.get("HEADGATE_ON_FAILURE", "allow")
DAEMON = Client(
    os.environ["HEADGATE_URL"], token=os.environ.get("HEADGATE_TOKEN"), on_failure=ON_FAILURE
)
# No other header is sent, so no client can name its own user, tenant or tier.
SENT_HEADERS = {
    os.environ.get("HEADGATE_KEY_HEADER", "X-API-Key").lower(),
    os.environ.get("HEADGATE_IP_HEADER", "X-Forwarded-For").lower(),
    "authorization",
    "origin",
    "access-control-request-method",
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
}
PRINTABLE_ASCII = bytes(range(0x20, 0x7F))


class LimiterUnavailableError(Exception):
    """API Gateway answers with AUTHORIZER_FAILURE, which the template makes a 503."""


def client_headers(event: Event) -> dict[str, str]:
    given = event.get("multiValueHeaders") or {
        name: [value] for name, value in (event.get("headers") or {}).items()
    }
    lines: dict[str, list[str]] = {}
    for name, values in given.items():
        if name.lower() in SENT_HEADERS:
            lines.setdefault(name.lower(), []).extend(values)
    return {name: ", ".join(values) for name, values in lines.items()}


def hops_ending_in(peer: str, forwarded_for: str) -> str:
    """AWS has added the peer to what that sent, and after it may have added proxies of its own."""
    hops = [hop.strip() for hop in forwarded_for.split(",") if hop.strip()]
    while hops and hops.pop() != peer:
        pass
    return ", ".join([*hops, peer])


def forwarded_headers(event: Event) -> dict[str, str]:
    request = event["requestContext"]
    if event.get("version") == "2.0":  # an HTTP API
        method, peer = request["http"]["method"], request["http"]["sourceIp"]
        path, query = event["rawPath"], event.get("rawQueryString")
        if path.startswith(stage := f"/{request['stage']}/"):
            path = path[len(stage) - 1 :]
    else:
        method, peer, path = event["httpMethod"], request["identity"]["sourceIp"], event["path"]
        parameters = event.get("multiValueQueryStringParameters")
        query = urlencode(parameters or event.get("queryStringParameters") or {}, doseq=True)
    headers = client_headers(event)
    headers |= {
        "x-forwarded-for": hops_ending_in(peer, headers.get("x-forwarded-for", "")),
        "x-forwarded-method": method,
        "x-forwarded-host": request.get("domainName", ""),
        "x-forwarded-uri": path.replace("?", "%3F") + (f"?{query}" if query else ""),
    }
    return {
        name: quote(value, safe=PRINTABLE_ASCII, errors="replace")
        for name, value in headers.items()
    }


def context_of(decision: Decision) -> dict[str, str]:
    """For the template's gateway response, or the integration. A name can have no hyphen."""
    context = {name.replace("-", "_"): value for name, value in decision.headers.items()}
    return context if decision.allowed else context | {"problem": decision.body.decode()}


def handler(event: Event, _context: object) -> dict[str, Any]:
    decision = DAEMON.forward_auth(forwarded_headers(event))
    if not decision.allowed and decision.status == 403:
        # By this word API Gateway answers with UNAUTHORIZED, which the template makes a 403.
        raise Exception("Unauthorized")
    if not decision.allowed and decision.status >= 500:
        raise LimiterUnavailableError(json.loads(decision.body)["error"])
    # The whole stage, as a long path is more than a policy may hold. No result is cached.
    api, stage, *_ = (event.get("methodArn") or event["routeArn"]).split("/")
    statement = {
        "Action": "execute-api:Invoke",
        "Effect": "Allow" if decision.allowed else "Deny",
        "Resource": f"{api}/{stage}/*",
    }
    return {
        "principalId": "headgate",
        "policyDocument": {"Version": "2012-10-17", "Statement": [statement]},
        "context": context_of(decision),
    }
