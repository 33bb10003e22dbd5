"""api.envoy_rules, in what envoyproxy/ratelimit has no counterpart of, or does otherwise."""

import signal
import time
from contextlib import closing
from http.client import HTTPConnection

import grpc
import pytest

import needs
from envoy_client import METHOD, NO_PROXY, OK, OVER_LIMIT, Verdict, descriptor, field, request_of
from envoy_ratelimit import Headgate, start_envoy
from gateways import CACHE
from harness import PATIENCE_S, exchange, free_port, wait_until
from redis_servers import RedisServer


def rules(count=3, domain="edge", more=""):
    return f"""domain: {domain}
descriptors:
  - {{key: user, rate_limit: {{unit: year, requests_per_unit: {count}}}}}
  - {{key: remote_address, rate_limit: {{unit: year, requests_per_unit: {count}}}}}
{more}"""


@pytest.fixture
def start(cleanup):
    return lambda text=None, **options: Headgate(cleanup, {"edge.yaml": text or rules()}, **options)


def entry(key, value, **more):
    return {"entries": [{"key": key, "value": value}], **more}


ANN = entry("user", "ann")


def ask(service, *descriptors, domain="edge"):
    return service.post({"domain": domain, "descriptors": descriptors})


def left(service, sent=ANN):
    """None for a refusal."""
    answer = ask(service, sent)
    return answer.json["statuses"][0].get("limitRemaining", 0) if answer.status == 200 else None


def limit_in(service, domain="edge"):
    status = ask(service, ANN | {"hitsAddend": 0}, domain=domain).json["statuses"][0]
    return status["currentLimit"]["requestsPerUnit"]


def test_another_domain_goes_to_the_tiers(start):
    service = start(more="tiers: {free: {limits: [{name: hourly, rate: 7/h}]}}")
    assert (limit_in(service), limit_in(service, "other")) == (3, 7)
    assert ask(service, entry("colour", "red"), domain="other").status == 400
    wait_until(lambda: 'has the domain "other"' in service.daemon.log, "a line in the log")
    assert service.daemon.cli_json("validate")["envoy_domains"] == ["edge"]


def test_json_needs_the_token_and_healthcheck_does_not(start, tmp_path):
    (tmp_path / "token").write_text("t" * 32)
    service = start(api=f"token_file: {tmp_path}/token")
    assert ask(service, ANN).status == 401
    assert service.daemon.request("GET", "/healthcheck").status == 200


@pytest.mark.parametrize("store", ["memory", "redis"])
def test_negative_hits_refund_down_to_zero(start, cleanup, store):
    service = start(redis=cleanup.enter_context(RedisServer()) if store == "redis" else None)

    def refund(hits):
        return left(service, ANN | {"hitsAddend": hits, "isNegativeHits": True})

    assert refund(2) == 3
    assert left(service, ANN | {"hitsAddend": 40}) is None
    assert [refund(30), refund(8), left(service), refund(2**64 - 1)] == [0, 1, 0, 3]
    assert left(service) == 2


def test_a_calls_own_limit_shares_the_rules_counter(start):
    service = start()
    assert left(service, ANN | {"limit": {"requestsPerUnit": 10, "unit": "YEAR"}}) == 9
    assert left(service) == 1


def test_metadata_needs_no_option(start):
    more = "  - {key: m, rate_limit: {unit: day, requests_per_unit: 5}, metadata: {to: small}}"
    service = start(rules(more=more))
    assert "dynamicMetadata" not in ask(service, ANN).json
    assert ask(service, entry("m", "x")).json["dynamicMetadata"]["metadata"] == {"to": "small"}


MISTAKES = [
    ("  - {key: a, rate_limits: {}}", 'did you mean "rate_limit"'),
    ("  - {value: a}", "has no key"),
    ("  - {key: user}", "an earlier descriptor"),
    ("  - {key: a, rate_limit: {unit: fortnight}}", "unit cannot be"),
    ("  - {key: a, rate_limit: {requests_per_unit: 1}}", "has no unit"),
    ("  - {key: a, rate_limit: {unit: day, unlimited: true}}", "does not go with unlimited"),
    ("  - {key: a, rate_limit: {unit: day, requests_per_unit: 4294967296}}", "a whole number"),
    ("  - {key: a, rate_limit: {unlimited: true, name: n, replaces: [{name: n}]}}", "its own name"),
    ("  - {key: a, rate_limit: {unlimited: true, replaces: [{}]}}", "has no name"),
    ("  - {key: a, value: b, share_threshold: true}", "needs a value with a *"),
    ("  - {key: a, shadow_mode: perhaps}", "true or false"),
    ("  - {key: a, metadata: [1]}", "takes keys with values"),
]


def test_validate_names_the_file_and_the_line(make_daemon):
    daemon = make_daemon("api: {envoy_rules: [a.yaml, b.yaml]}", files={"a.yaml": rules()})

    def validate(text):
        (daemon.folder / "b.yaml").write_text(text)
        return daemon.cli("validate", check=False)

    for line, message in MISTAKES:
        done = validate(rules(domain="b", more=line))
        assert (done.returncode, "b.yaml:5:" in done.stderr) == (2, True), done.stderr
        assert message in done.stderr
    assert "a.yaml:1:9" in validate(rules()).stderr
    assert "has no domain" in validate("").stderr
    done = validate(rules(domain="b", more="  - {key: a, unit: day}"))
    assert (done.returncode, "b.yaml:5:14: unit has no effect" in done.stderr) == (0, True)
    daemon.configure("api: {envoy_rules: [a.yaml, b.yaml], envoy_options: {merge_domains: true}}")
    assert validate("domain: edge\ndescriptors: [{key: other}]").returncode == 0
    assert validate(rules()).returncode == 2


def test_a_folder_is_followed_and_a_bad_file_keeps_the_old_rules(start):
    service = start()
    daemon, mesh = service.daemon, service.rules / "more" / "mesh.yml"
    assert left(service) == 2
    (service.rules / "edge.yaml.bak").write_text("not: rules")
    (service.rules / "edge.yaml").write_text(rules(10))
    wait_until(lambda: limit_in(service) == 10, "the changed file")
    assert left(service) == 8

    mesh.parent.mkdir()
    mesh.write_text(rules("many", "mesh"))
    wait_until(lambda: daemon.metric("ratelimit_service_config_load_error") == 1, "the refusal")
    assert "mesh.yml:3:" in daemon.log
    daemon.stop()
    daemon.start()
    assert left(service) == 7

    mesh.write_text(rules(11, "mesh"))
    wait_until(lambda: limit_in(service, "mesh") == 11, "the repaired file")
    assert daemon.metric("ratelimit_service_config_load_success") == 1
    mesh.unlink()
    wait_until(lambda: limit_in(service, "mesh") != 11, "the file's removal")
    assert limit_in(service) == 10


@pytest.mark.parametrize("named", ["map", "map/edge.yaml"])
def test_a_config_map_is_followed(make_daemon, named):
    daemon = make_daemon(f"api: {{listen: ['127.0.0.1:$PORT'], envoy_rules: [{named}]}}")
    volume = daemon.folder / "map"
    daemon.post = lambda call: daemon.request("POST", "/json", call)

    def publish(count):
        """As the kubelet does."""
        (volume / f"..{count}").mkdir(parents=True)
        (volume / f"..{count}/edge.yaml").write_text(rules(count))
        (volume / "..data_tmp").symlink_to(f"..{count}")
        (volume / "..data_tmp").rename(volume / "..data")

    publish(3)
    (volume / "edge.yaml").symlink_to("..data/edge.yaml")
    assert limit_in(daemon.start()) == 3
    publish(4)
    wait_until(lambda: limit_in(daemon) == 4, "the new version")


def test_it_counts_by_itself_while_redis_is_away(start, cleanup):
    redis = cleanup.enter_context(RedisServer())
    service = start(rules(5), redis=redis)
    assert left(service) == 4
    redis.kill()
    assert [left(service) for _ in range(5)] == [3, 2, 1, 0, None]
    assert service.daemon.metric("ratelimit_service_should_rate_limit_error") == 5
    redis.start()
    other = start(rules(5), redis=redis)
    wait_until(lambda: left(other, ANN | {"hitsAddend": 0}) is None, "the use to reach Redis")


@pytest.mark.parametrize(("on_failure", "status"), [("allow", 200), ("deny", 429)])
def test_on_failure_decides_without_redis(start, on_failure, status):
    store = f"store: {{url: 'redis://127.0.0.1:{free_port()}', on_failure: {on_failure}}}"
    service = start(more=store)
    assert [ask(service, ANN).status for _ in range(5)] == [status] * 5


def test_a_shadow_rule_refuses_nothing_when_redis_hangs(start, cleanup):
    redis = cleanup.enter_context(RedisServer())
    more = "  - {key: trial, shadow_mode: true, rate_limit: {unit: day, requests_per_unit: 1}}"
    store = f"store: {{url: '{redis.url}', timeout: 10s, on_failure: deny}}"
    service = start(rules(more=more), more=store)
    assert left(service) == 2
    redis.pause()
    cleanup.callback(redis.resume)
    with grpc.insecure_channel(f"127.0.0.1:{service.grpc_port}", NO_PROXY) as channel:
        request = request_of("edge", descriptor(trial="x"), descriptor(user="ann"))
        verdict = Verdict(channel.unary_unary(METHOD)(request, 3))
    assert [status.code for status in verdict.statuses] == [OK, OVER_LIMIT]


def test_usage_reset_and_top_show_no_secret(start):
    service = start()
    daemon, secret = service.daemon, "Bearer 0123456789abcdefghij"
    assert [left(service, entry("user", secret)) for _ in range(4)] == [2, 1, 0, None]
    assert left(service, entry("user", "a,b")) == 2
    (limit,) = daemon.cli_json("usage", "envoy:edge,user=a%2Cb")["limits"]
    assert (limit["name"], limit["limit"], limit["used"]) == ("user", 3, 1)

    shown = daemon.cli_json("usage", f"envoy:edge,user={secret}")["subject"]
    assert daemon.cli_json("usage", shown)["limits"][0]["used"] == 4  # refusals count

    def is_in_top():
        left(service, entry("user", secret))
        return shown in daemon.control("GET", "/v1/top").body.decode()

    wait_until(is_in_top, "top")
    assert daemon.cli_json("reset", shown)["limits"][0]["used"] == 0
    assert left(service, entry("user", secret)) == 2
    assert shown in daemon.log and "abcdefghij" not in daemon.log
    for mistake, message in (("envoy:edg,user=a", "no domain"), ("envoy:edge", "KEY=VALUE")):
        assert message in daemon.cli("usage", mistake, check=False).stderr


def test_an_address_is_banned_for_its_own_refusals_alone(start):
    service = start(more="bans: {after: 3/h}", api="allow: [198.51.100.3]")
    bystander, abuser, allowed = (entry("remote_address", f"198.51.100.{n}") for n in (1, 2, 3))
    for _ in range(12):
        ask(service, bystander | {"hitsAddend": 0}, ANN)
        ask(service, allowed)
        ask(service, abuser)

    def passes(address):
        return ask(service, {"entries": [*address["entries"], *ANN["entries"]]}).status == 200

    wait_until(lambda: not passes(abuser), "the ban")
    assert passes(bystander) and passes(allowed)
    service.daemon.cli("ban", "198.51.100.1", "--for", "1h")
    assert not passes(bystander)


def test_series_that_a_client_names_are_bounded(start):
    more = "  - {key: id, detailed_metric: true, rate_limit: {unit: second, requests_per_unit: 9}}"
    service = start(rules(more=more), api="threads: 1")
    ask(service, entry("id", "x" * 600), entry("id", 'a"\n\\'))
    for first in range(0, 6000, 1000):
        ask(service, *(entry("id", str(number)) for number in range(first, first + 1000)))
    hits = {name: n for name, n in service.hit_series().items() if name.startswith("total_hits")}
    assert (len(hits), sum(hits.values())) == (5000, 6002)


def test_health_fails_during_a_drain_while_calls_are_answered(start):
    service = start(api="drain_time: 1min")
    with grpc.insecure_channel(f"127.0.0.1:{service.grpc_port}", NO_PROXY) as channel:
        watch = channel.unary_stream("/grpc.health.v1.Health/Watch")(b"", PATIENCE_S)
        assert next(watch) == field(1, 1)
        service.daemon.process.send_signal(signal.SIGTERM)
        assert next(watch) == field(1, 2)
    health = [service.daemon.request("GET", it).status for it in ("/healthcheck", "/readyz")]
    assert (health, left(service)) == ([500, 503], 2)
    service.daemon.kill()


def test_envoy_loses_no_call_to_a_daemon_that_stops(start, cleanup):
    leaving, staying = (start(rules(10**9), api=api) for api in ("drain_time: 3s", ""))
    port = start_envoy(cleanup, needs.program(CACHE / "envoy/bin/envoy"), leaving, staying)
    with closing(HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)) as connection:

        def get():
            assert exchange(connection, "GET", "/").status == 200
            return True

        calls = "ratelimit_service_total_requests"
        wait_until(lambda: get() and leaving.daemon.metric(calls), "a call")
        leaving.daemon.process.send_signal(signal.SIGTERM)
        deadline = time.monotonic() + PATIENCE_S
        while get() and leaving.daemon.alive:
            assert time.monotonic() < deadline
        assert all(get() for _ in range(20))
    assert leaving.daemon.process.returncode == 0
