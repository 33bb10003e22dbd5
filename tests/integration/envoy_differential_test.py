"""headgate against envoyproxy/ratelimit itself, on random rules and calls.

Where that service's program is at hand, every answer is compared. Elsewhere headgate's answers are
held to digests of that service's, which the first test keeps true.
"""

import hashlib
import json
import time
from collections import Counter
from contextlib import closing, suppress
from functools import partial
from http.client import HTTPConnection

import grpc
import pytest

import needs
from envoy_cases import Case
from envoy_client import METHOD, NO_PROXY, Verdict, field, fields_of, request_of, struct_of
from envoy_ratelimit import PROGRAM, PROGRAM_VARIABLE, Headgate, Original, start_envoy
from gateways import CACHE
from harness import PATIENCE_S, exchange, wait_until
from redis_servers import RedisServer

CALLS = 1000
# By seed: the options, and the digest of the answers and the series of its commit f2fb157.
RECORDED = {
    1: ((), "066e0117bda9a9bb"),
    2: (("response_headers",), "1e06e80570f8120f"),
    3: (("quota_mode",), "fdae0238f3d30590"),
    4: (("shadow_mode",), "e3882ae57b2d6d1a"),
    5: ((), "b9275651e1537f64"),
    6: ((), "37d8f0feee7249df"),
}


@pytest.fixture
def start_original(cleanup):
    if not PROGRAM:
        pytest.skip(f"needs envoyproxy/ratelimit's program, in {PROGRAM_VARIABLE}")
    return partial(Original, cleanup, redis=cleanup.enter_context(RedisServer()))


@pytest.fixture(params=["headgate", "original"])
def start_either(request, cleanup):
    ours = request.param == "headgate"
    return partial(Headgate, cleanup) if ours else request.getfixturevalue("start_original")


def within_one_window(seconds, attempt):
    """Tries again if such a window has ended meanwhile."""
    for _ in range(20):
        window = time.time() // seconds
        outcome = attempt()
        if time.time() // seconds == window:
            return outcome
    pytest.fail("no attempt fitted into a window")


def encoded(call):
    def descriptor(each):
        entries = (field(1, it["key"]) + field(2, it["value"]) for it in each["entries"])
        message = b"".join(field(1, entry) for entry in entries)
        if limit := each.get("limit"):
            message += field(2, field(1, limit["requestsPerUnit"]) + field(2, 4))
        if "hitsAddend" in each:
            message += field(3, field(1, each["hitsAddend"]))
        return message

    descriptors = map(descriptor, call["descriptors"])
    return request_of(call["domain"], *descriptors, hits_addend=call["hitsAddend"])


def over_grpc(channel, call):
    verdict = Verdict(channel.unary_unary(METHOD)(encoded(call), PATIENCE_S))
    headers = {name.lower(): value for name, value in verdict.headers.items()}
    headers.pop("ratelimit-reset", None)
    return [verdict.code, [[it.code, it.limit, it.remaining] for it in verdict.statuses], headers]


def over_json(connection, call):
    answer = exchange(connection, "POST", "/json", call)
    body = answer.json
    body.pop("responseHeadersToAdd", None)
    for status in body["statuses"]:
        assert ("currentLimit" in status) == bool(status.pop("durationUntilReset", None))
    return [answer.status, body]


def answers_of(service, case):
    """The calls alternate between the two protocols."""
    with (
        grpc.insecure_channel(f"127.0.0.1:{service.grpc_port}", NO_PROXY) as channel,
        closing(service.connect()) as connection,
    ):
        return [
            over_json(connection, call) if number % 2 else over_grpc(channel, call)
            for number, call in enumerate(case.calls)
        ]


def digest(answers, series):
    return hashlib.sha256(json.dumps([answers, series], sort_keys=True).encode()).hexdigest()[:16]


def start_ours(cleanup, case, seed, options):
    redis = cleanup.enter_context(RedisServer()) if seed % 2 else None
    return Headgate(cleanup, case.files, redis, options)


@pytest.mark.parametrize("seed", [*RECORDED, *range(100, 114)])
def test_every_answer_and_series_is_that_services(cleanup, start_original, seed):
    options, recorded = RECORDED.get(seed, ((), None))
    case = Case(seed, CALLS)

    def ask_both():
        redis = cleanup.enter_context(RedisServer())
        original = start_original(case.files, redis=redis, options=options, exports_metrics=True)
        ours = start_ours(cleanup, case, seed, options)
        return original, answers_of(original, case), ours.hit_series, answers_of(ours, case)

    original, expected, our_series, answers = within_one_window(3600, ask_both)
    for call, theirs, answer in zip(case.calls, expected, answers, strict=True):
        assert answer == theirs, call
    series = our_series()
    with suppress(TimeoutError):  # it exports them a little later
        wait_until(lambda: original.hit_series() == series, "its series", 10)
    assert series == original.hit_series()
    assert recorded in (None, digest(expected, series))


@pytest.mark.parametrize("seed", RECORDED)
def test_the_answers_and_series_are_those_recorded(cleanup, seed):
    options, recorded = RECORDED[seed]
    case = Case(seed, CALLS)

    def ask():
        ours = start_ours(cleanup, case, seed, options)
        return answers_of(ours, case), ours.hit_series()

    answers, series = within_one_window(3600, ask)
    codes = Counter(status[0] for answer in answers[::2] for status in answer[1])
    assert min(codes[1], codes[2]) > CALLS / 20
    assert digest(answers, series) == recorded


SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400}
SECONDS |= {"week": 7 * 86400, "month": 30 * 86400, "year": 365 * 86400}


def call_of(*entries, **more):
    descriptors = [{"entries": [{"key": key, "value": value}]} for key, value in entries]
    return {"domain": "d", "descriptors": descriptors, **more}


def test_windows_begin_at_multiples_of_their_unit(start_either):
    rules = [{"key": it, "rate_limit": {"unit": it, "requests_per_unit": 1}} for it in SECONDS]
    service = start_either({"d.yaml": json.dumps({"domain": "d", "descriptors": rules})})

    def spend():
        now, value = int(time.time()), str(time.time_ns())
        call = call_of(*((unit, value) for unit in SECONDS))
        return now, call, service.post(call), service.post(call)

    now, call, first, second = within_one_window(1, spend)
    resets = [f"{length - now % length}s" for length in SECONDS.values()]
    for answer, code in ((first, "OK"), (second, "OVER_LIMIT")):
        statuses = answer.json["statuses"]
        assert [(it["code"], it["durationUntilReset"]) for it in statuses] == [
            (code, reset) for reset in resets
        ]
    wait_until(lambda: time.time() >= now + 1, "the next second")
    assert service.post(call).json["statuses"][0]["code"] == "OK"


def test_the_metadata_of_the_rules_that_passed_is_merged(start_either):
    rules = """
domain: d
descriptors:
- key: spent
  rate_limit: {unit: year, requests_per_unit: 0}
  metadata: {model: large}
- key: a
  rate_limit: {unit: year, requests_per_unit: 9}
  metadata: {model: small, list: [1.5, "2", yes, ~, 0x10, {}, []], deep: {one: 1}}
- key: b
  rate_limit: {unit: year, requests_per_unit: 9}
  metadata: {model: other, deep: {one: 2, two: 2}}
"""
    service = start_either({"d.yaml": rules}, options=["dynamic_metadata"])
    call = call_of(("spent", "x"), ("a", "y"), ("b", "z"), hitsAddend=2)
    assert service.post(call).json["dynamicMetadata"] == (
        expected := {
            "domain": "d",
            "hitsAddend": 2,
            "descriptors": [{"entries": [entry]} for entry in ("spent=x", "a=y", "b=z")],
            "metadata": {
                "model": "small",
                "list": [1.5, "2", True, None, 16, {}, []],
                "deep": {"one": 1, "two": 2},
            },
        }
    )
    with grpc.insecure_channel(f"127.0.0.1:{service.grpc_port}", NO_PROXY) as channel:
        assert struct_of(fields_of(channel.unary_unary(METHOD)(encoded(call)))[6][0]) == expected


def test_what_json_takes(start_either):
    service = start_either({"d.yaml": "domain: d"})
    limited = {"entries": [{"key": "k"}], "limit": {"requests_per_unit": "5", "unit": 6}}
    answer = service.post({"domain": "d", "hits_addend": None, "descriptors": [limited, {}]})
    assert answer.headers["Content-Type"] == "application/json"
    assert [it.get("limitRemaining") for it in answer.json["statuses"]] == [4, None]
    good = call_of(("k", "v"))
    for bad in (
        *(b"", b"{", [], {}, good | {"domain": ""}, call_of(), call_of(("k", 1))),
        *(good | {"other": 1}, good | {"hitsAddend": -1}, good | {"hitsAddend": 2**32}),
        good | {"descriptors": [limited | {"limit": {"unit": "FORTNIGHT"}}]},
    ):
        assert service.post(bad).status == 400, bad
    with closing(service.connect()) as connection:
        assert exchange(connection, "GET", "/healthcheck").body == b"OK"


def test_real_envoy_gives_the_same_responses(start_either, cleanup):
    rules = """
domain: edge
descriptors:
- {key: remote_address, rate_limit: {unit: year, requests_per_unit: 6}}
- {key: user, value: "vip-*", rate_limit: {unlimited: true}}
- {key: user, rate_limit: {name: users, unit: year, requests_per_unit: 2}}
"""
    envoy = needs.program(CACHE / "envoy/bin/envoy")
    port = start_envoy(cleanup, envoy, start_either({"edge.yaml": rules}))
    with closing(HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)) as connection:
        users = ["ann"] * 3 + ["vip-1"] * 4
        answers = [exchange(connection, "GET", "/", headers={"X-User": user}) for user in users]
    assert [(it.status, it.headers["x-ratelimit-remaining"]) for it in answers] == [
        *[(200, "1"), (200, "0"), (429, "0")],
        *[(200, "2"), (200, "1"), (200, "0"), (429, "0")],
    ]
    policy = '2, 6;w=31536000, 2;w=31536000;name="users"'
    assert answers[0].headers["x-ratelimit-limit"] == policy
