"""Daemons share exact counters through Memcached, and keep their keys somewhere else."""

from contextlib import ExitStack

import pytest

import needs
from fleet import YEARLY, send_in_parallel, store_section, store_status, used, wait_until_in_step
from harness import Daemon, wait_until
from memcached_server import MemcachedServer
from redis_servers import RedisServer

POLICY = f"""
tiers:
  free: {{limits: [{{name: quota, rate: 100{YEARLY}}}]}}
  month: {{limits: [100/month]}}
  bucket: {{limits: [100/24h]}}
  window: {{limits: [{{rate: 100/24h, algorithm: sliding-window}}]}}
  log: {{limits: [{{rate: 100/24h, algorithm: sliding-log}}]}}
  slots: {{limits: [{{concurrent: 100, timeout: 1h}}]}}
  team: {{limits: [{{name: own, rate: 1000/240h}}, {{name: shared, per: tenant, rate: 100/240h}}]}}
"""


@pytest.fixture(scope="module")
def pair():
    needs.program("memcached")
    with ExitStack() as stack:
        endpoints = [stack.enter_context(MemcachedServer()).endpoint for _ in range(2)]
        daemons = [
            stack.enter_context(Daemon(store_section(f"memcached://{','.join(order)}") + POLICY))
            for order in (endpoints, endpoints[::-1])
        ]
        wait_until_in_step(*(daemon.start() for daemon in daemons))
        yield daemons


@pytest.fixture
def memcached(cleanup):
    needs.program("memcached")
    return cleanup.enter_context(MemcachedServer())


@pytest.mark.parametrize("tier", ["month", "bucket", "window", "log", "slots"])
def test_two_daemons_admit_exactly_100_of_600(pair, tier):
    assert send_in_parallel(pair, 600, 25, user=tier, tier=tier) == {"200": 100, "429": 500}


def test_what_a_tenants_limit_refuses_is_given_back_to_the_user(pair):
    answers = send_in_parallel(pair, 300, 25, user="u", tenant="t", tier="team")
    assert answers == {"200": 100, "429": 200}
    wait_until(lambda: used(pair[0], "tenant-user:t/u")["own"] == 100, "the refunds")


def test_a_key_imported_on_each_host_has_one_quota(pair):
    for daemon in pair:
        (daemon.folder / "keys.csv").write_text("key,id\nan-imported-secret,imported\n")
        daemon.cli("key", "import", daemon.folder / "keys.csv")
    assert send_in_parallel(pair, 200, api_key="an-imported-secret") == {"200": 100, "429": 100}


def test_a_restarted_memcached_gets_the_quotas_back(memcached, start_daemon):
    daemon = start_daemon(store_section(memcached.url) + POLICY)
    assert daemon.check(user="u", cost=30).status == 200
    memcached.kill()
    wait_until(lambda: "Memcached at" in (store_status(daemon)["failure"] or ""), "the failure")
    assert daemon.check(user="u", cost=20).json["degraded"]
    memcached.start()
    wait_until_in_step(daemon)
    assert used(start_daemon(store_section(memcached.url) + POLICY), "user:u") == {"quota": 50}
    assert "deciding without Memcached" in daemon.log


def test_validate_and_status_say_where_keys_and_bans_live(pair):
    for command in "validate", "status":
        said = pair[0].cli(command).stdout
        assert "counters in memcached, keys and bans in this host's sqlite alone" in said
        assert pair[0].cli_json(command)["store"]["keys_kind"] == "sqlite"


@pytest.mark.parametrize("shares_counters", [True, False])
def test_a_redis_of_their_own_shares_the_keys_and_holds_no_counter(
    cleanup, memcached, start_daemon, shares_counters
):
    needs.program("redis-server")
    redis = cleanup.enter_context(RedisServer())
    store = store_section(memcached.url if shares_counters else "memory", keys_url=f"'{redis.url}'")
    here, there = start_daemon(store + POLICY), start_daemon(store + POLICY)
    secret = here.cli_json("key", "add", "--id", "k")["secret"]
    ticket = here.check(api_key=secret, cost=10).json["ticket"]
    wait_until(lambda: there.metric("headgate_keys") == 1, "the key to spread")
    if shares_counters:
        assert there.request("POST", "/v1/settle", {"ticket": ticket, "cost": 4}).status == 200
    assert used(there, "key:k") == {"quota": 4 if shares_counters else 0}
    assert redis.command("KEYS", "*{s:*") == []
