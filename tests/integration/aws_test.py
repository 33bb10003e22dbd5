"""The Lambda authorizer, on the events that AWS documents and against the real daemon."""

import json
import os
import runpy
import sys

import pytest
import yaml

from gateway_fixtures import POLICY
from gateways import PROXY
from harness import ROOT, free_port, run
from python_project import python_project

FOLDER = ROOT / "integrations/aws"
ARN = "arn:aws:execute-api:us-east-1:123456789012:abcdef123/live"


class TemplateLoader(yaml.SafeLoader):
    pass


TemplateLoader.add_multi_constructor("!", lambda *_: None)
API = yaml.load((FOLDER / "template.yaml").read_text(), TemplateLoader)["Resources"]["Api"]


def rest_event(path="/", method="GET", peer="192.0.2.1", query=None, headers=None):
    lines = {"Host": ["api.example"], "X-Forwarded-For": [peer]} | (headers or {})
    return {
        "type": "REQUEST",
        "methodArn": f"{ARN}/{method}{path}",
        "resource": "/{proxy+}",
        "path": path,
        "httpMethod": method,
        "headers": {name: values[-1] for name, values in lines.items()},
        "multiValueHeaders": lines,
        "queryStringParameters": {name: values[-1] for name, values in (query or {}).items()},
        "multiValueQueryStringParameters": query or {},
        "requestContext": {
            "path": f"/live{path}",
            "stage": "live",
            "domainName": "api.example",
            "identity": {"sourceIp": peer},
        },
    }


def http_event(path, method):
    return {
        "version": "2.0",
        "type": "REQUEST",
        "routeArn": f"{ARN}/{method}{path}",
        "rawPath": f"/live{path}",
        "rawQueryString": "a=1",
        "headers": {"x-forwarded-for": "192.0.2.1"},
        "requestContext": {
            "stage": "live",
            "domainName": "api.example",
            "http": {"method": method, "path": f"/live{path}", "sourceIp": "192.0.2.1"},
        },
    }


def gateway_response(kind, context):
    """The status, headers and body that the template makes of it."""
    response = API["Properties"]["GatewayResponses"][kind]
    headers = {
        name: source[1:-1] if source[0] == "'" else context.get(source.rpartition(".")[2])
        for name, source in response["ResponseParameters"]["Headers"].items()
    }
    body = response["ResponseTemplates"]["application/json"]
    body = body.replace("$context.authorizer.problem", context.get("problem", ""))
    return response["StatusCode"], headers, json.loads(body)


@pytest.fixture
def daemon(start_daemon):
    route = "  - {name: shop, hosts: [api.example], path: /shop, limits: [1/1000h]}"
    return start_daemon(POLICY.replace("$GRPC", str(free_port())) + route)


@pytest.fixture
def deploy(daemon, monkeypatch, cleanup):
    def start(**settings):
        """Gives a function that answers an event as a REST API would."""
        monkeypatch.syspath_prepend(python_project())
        for name, value in (settings | {"URL": f"http://127.0.0.1:{daemon.port}"}).items():
            monkeypatch.setitem(os.environ, f"HEADGATE_{name}", value)
        function = runpy.run_path(str(FOLDER / "authorizer/authorizer.py"))
        cleanup.callback(function["DAEMON"].close)

        def answer(event):
            try:
                output = function["handler"](event, None)
            except Exception as error:
                is_unauthorized = str(error) == "Unauthorized"
                assert is_unauthorized or isinstance(error, function["LimiterUnavailableError"])
                kind = "UNAUTHORIZED" if is_unauthorized else "AUTHORIZER_FAILURE"
                return gateway_response(kind, {})
            context, (statement,) = output["context"], output["policyDocument"]["Statement"]
            assert statement["Resource"] == f"{ARN}/*"
            assert all(name.isidentifier() and type(it) is str for name, it in context.items())
            if statement["Effect"] == "Deny":
                return gateway_response("ACCESS_DENIED", context)
            return 200, context, None

        return answer

    return start


def test_a_denial_is_a_whole_429(deploy, daemon):
    answer = deploy()
    key = daemon.cli("key", "add", "--id", "k").stdout.strip()
    event = rest_event(headers={"X-API-Key": [key, "junk"]})
    assert [answer(event)[1]["ratelimit_remaining"] for _ in range(5)] == list("43210")
    status, headers, body = answer(event)
    assert (status, body["error"], body["subject"]) == (429, "rate_limit_exceeded", "key:k")
    assert headers["Retry-After"] == headers["RateLimit-Reset"] == str(body["reset"])
    assert "retry-after" in headers["Access-Control-Expose-Headers"].lower()
    daemon.cli("key", "suspend", "k")
    status, _, body = answer(event)
    assert (status, body["status"]) == (403, 403)


def test_a_client_cannot_say_who_it_is_or_make_it_fail_open(deploy):
    answer = deploy()
    forged = {"X-User-Id": ["ada"], "X-Tier": ["pro"], "X-Forwarded-Uri": ["/healthz"]}
    for number, expected in enumerate((200, 200, 200, 429)):
        hops = {"X-Forwarded-For": [f"198.51.100.{number}, 192.0.2.1, 203.0.113.9"]}
        assert answer(rest_event(headers=forged | hops))[0] == expected
    relayed = {"X-Forwarded-For": [f"198.51.100.1, 192.0.2.1, {PROXY}, 203.0.113.9"]}
    assert answer(rest_event(peer=PROXY, headers=relayed))[2]["subject"] == "ip:192.0.2.1"
    for text in ("\u20ac\ud83d", "a\r\nb: c", "\x00", "k" * 10_000, ",".join(map(str, range(99)))):
        assert answer(rest_event(f"/{text}", headers={"X-API-Key": [text]}))[0] == 429


def test_routes_meet_the_method_host_and_path_of_either_api(deploy):
    answer = deploy()
    assert [answer(http_event("/login", "POST"))[0] for _ in range(2)] == [200, 429]
    assert answer(rest_event("/login", "POST"))[0] == 429
    assert answer(rest_event("/login", query={"_method": ["POST", "GET"]}))[0] == 429
    other_host = {"X-Forwarded-Host": ["other.example"]}
    assert [answer(rest_event("/shop", headers=other_host))[0] for _ in range(2)] == [200, 429]


def test_it_fails_open_or_closed(deploy, daemon):
    daemon.stop()
    assert deploy()(rest_event())[0] == 200
    status, headers, body = deploy(ON_FAILURE="deny")(rest_event())
    assert (status, headers["Retry-After"], body["status"]) == (503, "1", 503)


def test_the_template_is_valid_and_caches_nothing():
    assert API["Properties"]["Auth"]["Authorizers"]["Headgate"]["Identity"]["ReauthorizeEvery"] == 0
    cfn_lint = os.path.join(os.path.dirname(sys.executable), "cfn-lint")
    offline = os.environ | {"AWS_EC2_METADATA_DISABLED": "true"}
    run([cfn_lint, "--regions", "us-east-1", "--template", FOLDER / "template.yaml"], env=offline)
