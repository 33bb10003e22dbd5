"""docs/openapi.yaml against the daemon's requests and answers."""

import re

import jsonschema
import openapi_spec_validator
import pytest

from harness import ROOT, free_port
from openapi import DECISION_PATHS as PATHS
from openapi import DOCUMENT, Auditor, described_responses

CONFIG = """
api: {listen: ['127.0.0.1:$PORT'], headers: [%s, x-ratelimit]}
tiers:
  anonymous: {limits: [1/h]}
  free: {limits: [1/h, {concurrent: 5}, {rate: 100/h, unit: tokens}]}
  open: {limits: unlimited}
routes: [{name: search, path: /search, limits: [5/h]}]
"""


def test_the_document_is_valid():
    openapi_spec_validator.validate(DOCUMENT)


def ask_everything(auditor, daemon):
    ticket = auditor.ask(daemon, "POST", "/v1/check", {"user": "ann"}).json.get("ticket", "none")
    for body in ({"ticket": ticket}, {"ticket": ticket}, {}, b" " * 70_000):
        auditor.ask(daemon, "POST", "/v1/settle", body)
    for more in ({}, {"tier": "open"}, {"cost": 9}, {"cost": -1}, {"ip": "192.0.2.9"}):
        auditor.ask(daemon, "POST", "/v1/check", {"user": "ann", **more})
    for address in ("192.0.2.1", "192.0.2.9", "nonsense"):
        for target in ("/v1/auth", "/v1/auth", "/v1/auth?deny_status=403", "/v1/rate-limit"):
            auditor.ask(daemon, "GET", target, headers={"X-Forwarded-For": address})
    auditor.ask(daemon, "OPTIONS", "/v1/rate-limit")
    for _ in range(2):
        descriptors = [{"entries": [{"key": "user", "value": "bob"}]}]
        auditor.ask(daemon, "POST", "/json", {"domain": "any", "descriptors": descriptors})
    for path in ("/metrics", "/healthz", "/readyz", "/healthcheck"):
        auditor.ask(daemon, "GET", path)


def test_every_answer_is_described_and_every_description_occurs(start_daemon):
    auditor = Auditor(PATHS)
    for dialect in ("draft-6", "draft-8"):
        daemon = start_daemon(CONFIG % dialect)
        daemon.cli("ban", "192.0.2.9", "--for", "1h")
        ask_everything(auditor, daemon)
        secret = daemon.cli("key", "add").stdout.strip()
        auditor.ask(daemon, "GET", "/v1/rate-limit", headers={"X-API-Key": secret})
        expired = daemon.cli("key", "add", "--expires", "2020-01-01").stdout.strip()
        auditor.ask(daemon, "POST", "/v1/check", {"api_key": expired})
        for path in "/v1/auth", "/v1/auth?deny_status=403", "/v1/rate-limit":
            auditor.ask(daemon, "GET", path, headers={"X-API-Key": expired})

    store = f"store: {{url: 'redis://127.0.0.1:{free_port()}', max_memory: 1MB, on_failure: %s}}"
    daemon = start_daemon(CONFIG % "draft-7" + store % "local")
    for number in range(1000):  # until what Redis has yet to be told fills its memory
        ticket = daemon.check(user=f"{number:01000}").json["ticket"]
        if auditor.ask(daemon, "POST", "/v1/settle", {"ticket": ticket}).status == 503:
            break
    daemon.configure(CONFIG % "draft-7" + store % "deny")
    daemon.cli("reload")
    ask_everything(auditor, daemon)

    daemon = start_daemon(
        "api: {listen: ['127.0.0.1:$PORT'], token_file: token}", files={"token": "t" * 32}
    )
    for path, operations in PATHS.items():
        for method, operation in operations.items():
            answer = auditor.ask(daemon, method.upper(), path)
            assert (answer.status == 401) == (operation.get("security") != []), path

    # A ticket takes an hour to expire. The limiter's tests advance a clock for that.
    assert described_responses(PATHS) - auditor.seen == {("/v1/settle", "post", "410")}


VALUES = [None, True, -1, 0, 0.5, 99, 100, 599, 600, 10**12, 10**12 + 1, [], {"tokens": -1}]
VALUES += ["x" * 1024, "x" * 1025, "x" * 60_000, {"x" * 1024: 10**12}, {"x" * 1025: 1}]
VALUES += [{f"unit{n}": 1 for n in range(count)} for count in (32, 33)]


@pytest.mark.parametrize("path", ["/v1/check", "/v1/settle"])
def test_the_daemon_takes_exactly_the_bodies_that_the_document_allows(start_daemon, path):
    daemon = start_daemon()
    schema = PATHS[path]["post"]["requestBody"]["content"]["application/json"]["schema"]
    validator = jsonschema.Draft202012Validator(schema)
    base = {"user": "ann", "key_id": "k"}
    if path == "/v1/settle":
        base = {"ticket": daemon.check(**base).json["ticket"]}
    assert not validator.is_valid(base | {"unknown": 1})
    assert daemon.request("POST", path, base | {"unknown": 1}).status == 400
    for member in schema["properties"]:
        for value in VALUES:
            if member in ("tier", "ip", "ticket") and isinstance(value, str):
                continue  # these must also mean something
            body = base | {member: value}
            answer = daemon.request("POST", path, body)
            assert (answer.status != 400) == validator.is_valid(body), (member, repr(value)[:40])
            assert answer.status != 400 or answer.json["member"] == member


def test_the_manual_and_the_document_name_the_same_errors():
    manual = (ROOT / "docs" / "http-api.md").read_text()
    listed = set(re.findall(r"^\| \d{3} \| `(\w+)` \|", manual, re.MULTILINE))
    schemas = [DOCUMENT["components"]["schemas"][name] for name in ("Problem", "Refusal")]
    assert listed == {error for it in schemas for error in it["properties"]["error"]["enum"]}
