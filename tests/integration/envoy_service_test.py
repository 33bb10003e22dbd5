"""Envoy's rate limit service on the wire. gateways_test.py puts Envoy itself in front of it."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import grpc
import pytest

from envoy_client import NO_PROXY, OK, OVER_LIMIT, descriptor, should_rate_limit
from harness import free_port, run
from redis_servers import RedisServer

POLICY = """
tiers:
  anonymous: {limits: [{name: hourly, rate: 10/h, algorithm: sliding-log}]}
  free: {limits: [100/1000h]}
routes:
  - {name: health, path: /healthz, exempt: true}
  - {name: heavy, path: /heavy, cost: 4}
  - {name: slots, action: slots, limits: [{concurrent: 1, timeout: 1h}]}
  - {name: paced, action: paced, limits: [{rate: 1/h, burst: 5, algorithm: leaky-bucket}]}
  - {name: chat, action: chat, tier_limits: false, limits: [{unit: tokens, rate: 1000/1000h}]}
"""
HOUR = 3
CLIENT = descriptor(remote_address="192.0.2.1")


@pytest.fixture
def start_service(start_daemon, cleanup):
    """Gives the daemon, and a function that calls it."""

    def start(api="", more="", files=None):
        address = f"127.0.0.1:{free_port()}"
        api = f"api: {{listen: ['127.0.0.1:$PORT'], grpc_listen: '{address}', {api}}}\n"
        daemon = start_daemon(POLICY + api + more, files=files)
        daemon.grpc_address = address
        channel = cleanup.enter_context(grpc.insecure_channel(address, NO_PROXY))
        return daemon, partial(should_rate_limit, channel)

    return start


@pytest.fixture
def ask(start_service):
    return start_service()[1]


def failure(call, *descriptors, **options):
    with pytest.raises(grpc.RpcError) as raised:
        call(*descriptors, **options)
    return raised.value


def left(verdict):
    return verdict.statuses[0].remaining


def test_descriptors_merge_into_one_decision_and_each_gets_a_status(start_service):
    daemon, ask = start_service()
    secret = daemon.cli("key", "add", "--id", "k1").stdout.strip()
    verdict = ask(CLIENT, descriptor(path="/heavy", colour="ignored"), CLIENT)
    assert verdict.code == OK
    assert [(status.code, status.limit, status.remaining) for status in verdict.statuses] == [
        (OK, (10, HOUR, "hourly"), 6)
    ] * 3
    assert (verdict.statuses[0].reset_s, verdict.body) == (3600, b"")
    assert verdict.headers["ratelimit-remaining"] == "6"

    assert left(ask(CLIENT, descriptor(api_key=secret))) == 99
    assert left(ask(CLIENT, descriptor(api_key=f"Bearer {secret}"))) == 98
    assert daemon.check(key_id="k1").json["remaining"] == 97
    assert ask(CLIENT, descriptor(path="/healthz")).statuses[0].limit is None


def test_a_refusal_has_statuses_headers_and_a_body(ask):
    assert left(ask(CLIENT, hits_addend=10)) == 0
    verdict = ask(CLIENT, descriptor(method="GET"))
    assert [verdict.code] + [status.code for status in verdict.statuses] == [OVER_LIMIT] * 3
    assert verdict.headers["retry-after"] == str(verdict.statuses[0].reset_s)
    assert verdict.headers["content-type"] == "application/problem+json"
    assert json.loads(verdict.body)["violated-policies"] == ["hourly"]


def test_hits_addend_is_the_cost(ask):
    assert left(ask(CLIENT, hits_addend=0)) == 9
    assert left(ask(CLIENT, CLIENT, hits_addend=2)) == 7
    assert left(ask(CLIENT, descriptor(hits_addend=3), hits_addend=5)) == 4
    assert left(ask(CLIENT, descriptor(hits_addend=0))) == 4
    assert left(ask(CLIENT, descriptor(cost="2"))) == 2
    assert ask(CLIENT, descriptor(dry_run="true")).code == OK
    assert ask(CLIENT, hits_addend=3).code == OVER_LIMIT
    assert left(ask(CLIENT)) == 1


def test_hits_addend_is_the_amount_of_a_descriptors_unit(ask):
    assert left(ask(CLIENT, descriptor(hits_addend=600, action="chat", unit="tokens"))) == 400
    chat = descriptor(action="chat", unit="tokens")
    assert left(ask(CLIENT, chat, hits_addend=300)) == 100
    assert ask(CLIENT, chat, hits_addend=101).code == OVER_LIMIT
    assert left(ask(CLIENT)) == 9


def test_it_takes_no_slot(ask):
    assert [ask(CLIENT, descriptor(action="slots")).code for _ in range(3)] == [OK] * 3


def test_mistaken_descriptors_fail_the_call_and_charge_nothing(ask):
    mistakes = [
        ("ip", descriptor(ip="192.0.2.2")),
        ("cost", descriptor(cost="-1")),
        ("cost", descriptor(cost="2", hits_addend=3)),
        ("hits_addend", descriptor(hits_addend=2**64 - 1)),
        ("hits_addend", descriptor(hits_addend=1, negative=True)),
        ("dry_run", descriptor(dry_run="yes")),
        ("tier", descriptor(tier="platinum")),
    ]
    for member, mistake in mistakes:
        error = failure(ask, CLIENT, mistake)
        assert error.code() == grpc.StatusCode.INVALID_ARGUMENT
        assert member in error.details()
    two_users = failure(ask, descriptor(user="secret-1"), descriptor(user="secret-2"))
    assert "user" in two_users.details() and "secret" not in two_users.details()
    assert failure(ask).code() == grpc.StatusCode.INVALID_ARGUMENT
    assert left(ask(CLIENT)) == 9


def test_reported_use_is_always_charged_and_the_request_only_once(start_service):
    daemon, ask = start_service()
    chat = descriptor(remote_address="192.0.2.1", user="ann", action="chat")
    served = 0
    for _ in range(30):
        if ask(chat).code == OK:
            served += 1
            ask(chat, descriptor(report="true", unit="tokens", hits_addend=600))
    assert served == 2
    ask(descriptor(user="ann"), descriptor(report="true", unit="tokens", hits_addend=600))
    assert daemon.check(user="ann").json["remaining"] == 99


def test_a_delay_that_envoy_cannot_wait_out_is_a_refusal(ask):
    paced = descriptor(action="paced")
    assert [ask(CLIENT, paced).code for _ in range(3)] == [OK, OVER_LIMIT, OVER_LIMIT]


def test_every_credential_and_only_a_real_preflight_count(start_service):
    daemon, ask = start_service()
    secret = daemon.cli_json("key", "add")["secret"]
    assert left(ask(CLIENT, descriptor(api_key="x"), descriptor(api_key=f"Bearer {secret}"))) == 99
    assert ask(CLIENT, descriptor(api_key="x," * 40 + secret)).code == OVER_LIMIT
    options = descriptor(method="OPTIONS", preflight="false")
    ask(
        CLIENT,
        options,
        descriptor(origin="https://a"),
        descriptor(access_control_request_method="PUT"),
    )
    assert left(ask(CLIENT, options, descriptor(origin="https://a"))) == 9


def test_nothing_that_a_client_writes_fails_the_call(ask):
    """Envoy lets a request pass when its call fails."""
    ask(CLIENT, hits_addend=10)
    for member in ("api_key", "path", "method", "forwarded_for", "target", "request_id"):
        for text in (b"\xff\x00\r\n", "x" * 60_000):
            assert ask(CLIENT, descriptor(**{member: text})).code == OVER_LIMIT, member
    for member in ("user", "tenant", "key_id"):
        verdict = ask(CLIENT, descriptor(**{member: "x" * 60_000}))
        assert (verdict.code, json.loads(verdict.body)["member"]) == (OVER_LIMIT, member)


def test_calls_in_parallel_get_exactly_the_limit(ask):
    with ThreadPoolExecutor(50) as pool:
        codes = list(pool.map(lambda _: ask(descriptor(user="ada")).code, range(300)))
    assert (codes.count(OK), codes.count(OVER_LIMIT)) == (100, 200)


def test_the_daemon_stops_cleanly_under_calls(start_service):
    daemon, ask = start_service()

    def call_until_it_fails():
        with suppress(grpc.RpcError):
            while daemon.alive:
                ask(CLIENT)

    with ThreadPoolExecutor(8) as pool:
        callers = [pool.submit(call_until_it_fails) for _ in range(8)]
        ask(CLIENT)
        assert daemon.stop() == 0
    assert [caller.exception() for caller in callers] == [None] * 8


def test_a_token_is_required_if_one_is_set(start_service):
    token = "a-token-that-is-long-enough"
    _, ask = start_service("token_file: token", files={"token": token})
    for offered in (None, token[:-1], token.upper()):
        assert failure(ask, CLIENT, token=offered).code() == grpc.StatusCode.UNAUTHENTICATED
    assert left(ask(CLIENT, token=token)) == 9


def test_tls_and_a_new_certificate_on_reload(start_service, tmp_path):
    def new_certificate():
        request = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
            " -addext subjectAltName=IP:127.0.0.1 -out crt -keyout key"
        )
        run(request.split(), cwd=tmp_path)
        return grpc.ssl_channel_credentials((tmp_path / "crt").read_bytes())

    def ask_trusting(credentials):
        with grpc.secure_channel(daemon.grpc_address, credentials, NO_PROXY) as channel:
            return should_rate_limit(channel, CLIENT)

    first = new_certificate()
    daemon, in_clear = start_service(f"tls: {{certificate: {tmp_path}/crt, key: {tmp_path}/key}}")
    assert left(ask_trusting(first)) == 9
    assert failure(in_clear, CLIENT).code() == grpc.StatusCode.UNAVAILABLE
    second = new_certificate()
    daemon.cli("reload")
    assert left(ask_trusting(second)) == 8
    assert failure(ask_trusting, first).code() == grpc.StatusCode.UNAVAILABLE


@pytest.mark.parametrize(("on_failure", "code"), [("allow", OK), ("deny", OVER_LIMIT)])
def test_it_answers_within_the_deadline_when_redis_hangs(start_service, cleanup, on_failure, code):
    redis = cleanup.enter_context(RedisServer())
    store = f"store: {{url: '{redis.url}', timeout: 10s, on_failure: {on_failure}}}"
    _, ask = start_service(more=store)
    assert left(ask(CLIENT)) == 9
    redis.pause()
    try:
        assert ask(CLIENT, timeout_s=3).code == code
    finally:
        redis.resume()
