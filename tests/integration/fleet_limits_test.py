"""Two daemons share exact limits, keys and bans, on every kind of server."""

import glob
import itertools
import os
import time
from contextlib import ExitStack

import pytest

import needs
from fleet import YEARLY, send_in_parallel, store_section, used, wait_until_in_step
from harness import Daemon, wait_until
from redis_servers import VALKEY, RedisCluster, RedisSentinel, RedisServer

POLICY = f"""
tiers:
  free: {{limits: [{{name: quota, rate: 100{YEARLY}}}]}}
  daily: {{limits: [100/day]}}
  narrow: {{limits: [{{name: short, rate: 2/h}}, {{name: quota, rate: 100{YEARLY}}}]}}
  ten: {{limits: [10/h]}}
  twenty: {{limits: [20/h]}}
  five: {{limits: [5/h]}}
  quick: {{limits: [10/5s]}}
  brief: {{limits: [1/1500ms]}}
  team: {{limits: [{{name: own, rate: 5/h}}, {{name: shared, per: tenant, rate: 8/h}}]}}
  every:
    limits:
      - {{name: bucket, rate: 10/h}}
      - {{name: leaky, per: tenant, rate: 10/h, algorithm: leaky-bucket}}
      - {{name: sliding, per: target, rate: 10/h, algorithm: sliding-window}}
      - {{name: log, per: ip, rate: 10/h, algorithm: sliding-log}}
      - {{name: slots, per: total, concurrent: 10, timeout: 1h}}
"""
TOPOLOGIES = {"single": RedisServer, "sentinel": RedisSentinel, "cluster": RedisCluster}
SERVERS = [pytest.param((name, "redis-server"), id=name) for name in TOPOLOGIES] + [
    pytest.param((name, VALKEY), id=f"valkey-{name}", marks=pytest.mark.extended)
    for name in TOPOLOGIES
]
_numbers = itertools.count()


@pytest.fixture(scope="module", params=SERVERS)
def redis(request):
    topology, program = request.param
    with TOPOLOGIES[topology](program=needs.program(program)) as servers:
        yield servers


@pytest.fixture(scope="module")
def pair(redis):
    with ExitStack() as stack:
        config = store_section(redis.url) + POLICY
        daemons = [stack.enter_context(Daemon(config)).start() for _ in range(2)]
        wait_until_in_step(*daemons)
        yield daemons


@pytest.fixture
def name():
    """Of a caller that no other test has used."""
    return f"caller-{next(_numbers)}"


def clear_of_midnight():
    time.sleep(left if (left := -time.time() % 86400) < 30 else 0)


def test_exactly_100_of_1000_parallel_requests_pass(pair, name):
    clear_of_midnight()
    assert send_in_parallel(pair, 1000, 25, user=name, tier="daily") == {"200": 100, "429": 900}


def test_a_refused_request_is_charged_to_no_limit(pair, name):
    assert send_in_parallel(pair, 50, 25, user=name, tier="narrow") == {"200": 2, "429": 48}
    assert used(pair[0], f"user:{name}")["quota"] == 2


def test_costs_pass_while_they_fit(pair, name):
    answers = [
        daemon.check(user=name, tier="ten", cost=cost)
        for daemon, cost in zip(pair * 2, (8, 5, 1, 1_000_000), strict=True)
    ]
    assert [(answer.status, "Retry-After" in answer.headers) for answer in answers] == [
        (200, False),
        (429, True),
        (200, False),
        (429, False),
    ]


def test_use_carries_over_a_change_of_tier_made_on_another_host(pair, name):
    secret = pair[0].cli_json("key", "add", "--id", name)["secret"]
    for tier, admitted in ("ten", 10), ("twenty", 10), ("five", 0):
        pair[0].cli("key", "set", name, "--tier", tier)
        wait_until(
            lambda tier=tier: pair[1].check(api_key=secret, dry_run=True).json["tier"] == tier,
            "the tier to spread",
        )
        assert send_in_parallel(pair, 50, api_key=secret)["200"] == admitted
    assert pair[1].check(api_key=secret).json["remaining"] == 0


def test_a_client_that_waits_as_told_passes_on_any_host(pair, name):
    started = time.monotonic()
    first, second = (daemon.check(user=name, tier="brief") for daemon in pair)
    if time.monotonic() - started > 0.5:
        pytest.skip("the machine is too busy to make two calls together")
    assert (first.status, second.status, second.headers["Retry-After"]) == (200, 429, "2")
    time.sleep(2)
    assert pair[1].check(user=name, tier="brief").status == 200


def test_limits_per_key_and_per_tenant_both_hold(pair, name):
    a, b = ({"key_id": f"{name}-{key}", "tenant": name, "tier": "team"} for key in "ab")
    assert [daemon.check(**a).status for daemon in pair * 3] == [200] * 5 + [429]
    # On a cluster, what the refused request took from the tenant is on its way back.
    wait_until(lambda: pair[0].check(**b, cost=3, dry_run=True).json["allowed"], "the give-back")
    assert [daemon.check(**b).status for daemon in pair * 3] == [200] * 3 + [429] * 3


def test_a_ticket_is_settled_once_on_any_host(pair, name):
    ticket = pair[0].check(user=name, cost=10).json["ticket"]
    for daemon in reversed(pair):
        daemon.request("POST", "/v1/settle", {"ticket": ticket, "cost": 4})
    assert used(pair[0], f"user:{name}") == {"quota": 4}


def test_a_flush_of_the_scripts_charges_nothing_twice(redis, pair, name):
    for _ in range(4):
        for server in redis.primaries:
            server.command("SCRIPT", "FLUSH")
        assert send_in_parallel(pair, 20, user=name) == {"200": 20}
    assert used(pair[0], f"user:{name}") == {"quota": 80}


def test_every_counter_expires_and_none_before_it_is_full_again(redis, pair, name):
    started = time.time()
    members = {"user": name, "tenant": name, "target": name, "ip": "192.0.2.1", "tier": "every"}
    assert pair[0].check(**members, cost=10, request_id="r").status == 200
    expiries = {
        key: server.command("EXPIRETIME", key)
        for server in redis.primaries
        for key in server.command("KEYS", "headgate:1:*")
        if "{registry}" not in key and not key.endswith(("{history}:catalog", ":1:names"))
    }
    assert -1 not in expiries.values()
    ours = [at for key, at in expiries.items() if key.endswith((f"{name}}}", "192.0.2.1}"))]
    assert len(ours) >= 3
    assert all(started + 3600 <= at <= time.time() + 7201 for at in ours)


def test_hosts_whose_clocks_differ_share_one_limit(redis, pair, make_daemon, name):
    found = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1") or needs.missing("libfaketime")
    behind = make_daemon(store_section(redis.url) + POLICY).start(
        [
            "env",
            f"LD_PRELOAD={found[0]}",
            "FAKETIME=-5",
            "FAKETIME_DONT_FAKE_MONOTONIC=1",
            f"ASAN_OPTIONS={os.environ.get('ASAN_OPTIONS', '')}:verify_asan_link_order=0",
        ]
    )
    assert behind.metric("headgate_start_time_seconds") < time.time() - 4
    wait_until_in_step(behind)
    started = time.monotonic()
    answers = [daemon.check(user=name, tier="quick") for daemon in (behind, pair[0]) * 30]
    earned = 2 * (time.monotonic() - started)
    assert 10 <= sum(answer.status == 200 for answer in answers) <= 10 + earned


def test_keys_tenants_and_bans_reach_the_other_host_and_no_secret_reaches_redis(redis, pair, name):
    here, there = pair
    secret = here.cli_json("key", "add", "--id", name, "--tenant", name)["secret"]
    here.cli("tenant", "set", name, "--tier", "twenty")
    here.cli("ban", "198.51.100.0/24")
    wait_until(lambda: there.check(user=name, ip="198.51.100.7").status == 429, "the ban")
    assert there.check(api_key=secret).json["tier"] == "twenty"

    stored = b""
    for server in redis.primaries:
        server.command("CONFIG", "SET", "rdbcompression", "no")
        server.command("SAVE")
        stored += (server.folder / "dump.rdb").read_bytes()
    assert name.encode() in stored
    assert secret.encode() not in stored

    there.cli("key", "remove", name)
    there.cli("unban", "198.51.100.0/24")
    wait_until(lambda: here.check(user=name, ip="198.51.100.7").status == 200, "the ban to end")
    assert here.check(api_key=secret, ip="192.0.2.9").json["tier"] == "anonymous"


def test_a_host_that_was_away_has_every_change_when_it_is_ready(redis, pair, start_daemon, name):
    revoked = pair[0].cli_json("key", "add", "--id", name)["secret"]
    away = start_daemon(store_section(redis.url) + POLICY)
    assert away.check(api_key=revoked).json["subject"] == f"key:{name}"
    away.kill()
    pair[0].cli("key", "remove", name)
    added = pair[0].cli_json("key", "add", "--tier", "five")["secret"]
    pair[0].cli("ban", "203.0.113.5")
    away.start()
    assert away.check(api_key=revoked, ip="192.0.2.10").json["tier"] == "anonymous"
    assert away.check(api_key=added).json["tier"] == "five"
    assert away.check(user=name, ip="203.0.113.5").status == 429


def test_another_prefix_is_another_fleet(redis, pair, start_daemon, name):
    stranger = start_daemon(store_section(redis.url, prefix="other") + POLICY)
    pair[0].cli("key", "add", "--id", name)
    assert pair[0].check(user=name, cost=100).status == 200
    assert stranger.check(user=name, cost=100).status == 200
    assert stranger.control("GET", "/v1/keys").json["keys"] == []
