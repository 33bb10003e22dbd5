"""Quotas outlast a change of store, and a Redis that loses them or whose clock steps."""

import glob
import time

import pytest

import needs
from fleet import YEARLY, send_in_parallel, store_section, store_status, used, wait_until_in_step
from harness import free_port, wait_until
from memcached_server import MemcachedServer
from redis_servers import RedisServer

POLICY = f"""
tiers:
  free: {{limits: [{{name: quota, rate: 100{YEARLY}}}]}}
  hourly: {{limits: [{{name: hour, rate: 10/h}}]}}
  team: {{limits: [{{name: quota, rate: 100{YEARLY}}}, {{name: all, per: total, rate: 1000/h}}]}}
"""
KEY = "headgate:1:{s:user:u}"


@pytest.fixture
def start_redis(cleanup):
    needs.program("redis-server")
    return lambda *args, **options: cleanup.enter_context(RedisServer(*args, **options))


@pytest.fixture(params=[RedisServer, MemcachedServer])
def store(request, cleanup):
    needs.program("redis-server" if request.param is RedisServer else "memcached")
    return cleanup.enter_context(request.param())


@pytest.fixture
def join(start_daemon):
    def start(redis):
        daemon = start_daemon(store_section(redis.url) + POLICY)
        wait_until_in_step(daemon)
        return daemon

    return start


def test_a_host_takes_its_quotas_to_redis_and_back(start_redis, start_daemon):
    redis = start_redis()
    daemon = start_daemon(POLICY)
    assert daemon.check(user="u", cost=60).status == 200
    for store, left in (store_section(redis.url), 30), ("", 20), (store_section(redis.url), 10):
        daemon.stop()
        daemon.configure(store + POLICY)
        assert daemon.start().check(user="u", cost=10).json["remaining"] == left


@pytest.fixture
def after_a_move(start_redis, start_daemon, join):
    """A host that has brought 60 of user:u's use from memory, and one that was in the fleet."""
    redis = start_redis()
    other, daemon = join(redis), start_daemon(POLICY)
    daemon.check(user="u", cost=60)
    daemon.stop()
    daemon.configure(store_section(redis.url) + POLICY)
    return daemon.start(), other


def test_the_fleet_has_the_quotas_of_a_host_from_memory_once_it_is_ready(after_a_move):
    _, other = after_a_move
    assert other.check(user="u", cost=10).json["remaining"] == 30


def test_a_host_takes_back_the_callers_that_only_another_has_seen(start_redis, join):
    redis = start_redis()
    daemon, other = join(redis), join(redis)
    for user in "uv":
        other.check(user=user, cost=60)
    daemon.stop()
    other.cli("reset", "user:v")
    other.check(user="u", cost=5)
    daemon.start().stop()
    redis.kill()
    daemon.configure(POLICY)
    daemon.start()
    assert [used(daemon, f"user:{user}")["quota"] for user in "uv"] == [65, 0]


def test_a_host_has_the_other_hosts_callers_after_a_crash(store, join):
    daemon, other = join(store), join(store)
    for user in "uv":
        other.check(user=user, cost=60)
    wait_until(lambda: daemon.metric("headgate_store_local_counters") >= 2, "the copy")
    saved = (daemon.state_dir / "last-commit").read_bytes()
    daemon.check(user="w")
    wait_until(lambda: (daemon.state_dir / "last-commit").read_bytes() != saved, "a save")
    store.kill()
    daemon.kill()
    daemon.configure(POLICY)
    daemon.start()
    assert [used(daemon, f"user:{user}")["quota"] for user in "uv"] == [60, 60]


def test_a_backup_counts_the_quotas_of_every_host(store, join):
    daemon, other = join(store), join(store)
    daemon.check(user="u")
    other.check(user="v", tier="team")
    assert daemon.cli_json("backup", daemon.folder / "all")["quotas"] == 3
    assert "quotas: 0" in daemon.cli("backup", daemon.folder / "none", "--no-quotas").stdout


def test_a_total_is_reset_on_every_host(store, join):
    daemon, other = join(store), join(store)
    for user in "abcdefghij":
        assert other.check(user=user, tier="team", cost=100).status == 200
    assert other.check(user="u", tier="team", cost=100).status == 429
    daemon.cli("reset", "total:tier:team")
    wait_until(lambda: other.check(user="u", tier="team", cost=100).status == 200, "the reset")
    assert used(daemon, "total:tier:team") == {"all": 100}


def test_a_reset_in_the_fleet_holds_on_the_way_back(after_a_move):
    daemon, other = after_a_move
    other.cli("reset", "user:u")
    daemon.stop()
    daemon.configure(POLICY)
    assert used(daemon.start(), "user:u") == {"quota": 0}


def test_the_hosts_write_back_into_an_empty_redis_unasked(start_redis, join):
    redis = start_redis()
    pair = [join(redis), join(redis)]
    assert send_in_parallel(pair, 60, user="u") == {"200": 60}
    redis.kill()
    redis.start()
    wait_until(lambda: redis.command("EXISTS", KEY), "the quota to be written back")
    wait_until_in_step(*pair)
    newcomer = join(redis)
    wait_until(lambda: used(newcomer, "user:u") == {"quota": 60}, "the later figure")
    assert send_in_parallel([*pair, newcomer], 100, user="u") == {"200": 40, "429": 60}


def test_a_restart_while_redis_is_away_forgets_no_use(start_redis, join):
    redis = start_redis()
    daemon = join(redis)
    assert daemon.check(user="u", cost=50).status == 200
    redis.kill()
    wait_until(lambda: not store_status(daemon)["up"], "the outage to show")
    for cost in (20, 10):
        assert daemon.check(user="u", cost=cost).status == 200
        daemon.stop()
        daemon.start()
    assert daemon.check(user="u", cost=21).status == 429
    redis.start()
    wait_until_in_step(daemon)
    assert used(join(redis), "user:u") == {"quota": 80}


def test_an_evicted_quota_is_written_back_and_status_names_the_policy(start_redis, join):
    redis = start_redis("maxmemory-policy volatile-lru")
    daemon = join(redis)
    assert daemon.check(user="u", cost=100).status == 200
    redis.command("CONFIG", "SET", "maxmemory", 1)
    wait_until(lambda: int(redis.info("stats")["evicted_keys"]) > 0, "an eviction")
    redis.command("CONFIG", "SET", "maxmemory", 0)
    wait_until(lambda: daemon.metric("headgate_store_written_back_total") > 0, "the write-back")
    assert join(redis).check(user="u").status == 429
    wait_until(lambda: "volatile-lru" in daemon.cli("status").stdout, "the policy to be named")
    redis.command("CONFIG", "SET", "maxmemory-policy", "noeviction")
    wait_until(lambda: store_status(daemon)["eviction_policy"] is None, "the warning to end")


def test_a_cluster_of_one_node_works_under_a_plain_url(start_redis, join):
    redis = start_redis(f"cluster-enabled yes\ncluster-port {free_port()}")
    redis.command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
    wait_until(lambda: "cluster_state:ok" in redis.command("CLUSTER", "INFO"), "the cluster")
    pair = [join(redis), join(redis)]
    ticket = pair[0].check(user="v", cost=10, request_id="r").json["ticket"]
    assert pair[1].request("POST", "/v1/settle", {"ticket": ticket, "cost": 4}).status == 200
    assert send_in_parallel(pair, 300, user="u", tier="team") == {"200": 100, "429": 200}
    assert used(pair[0], "user:v") == {"quota": 4}
    join(redis).cli("reset", "user:v")
    assert used(pair[0], "user:v") == {"quota": 0}


def test_a_repeat_on_another_host_gets_the_same_ticket(start_redis, join):
    redis = start_redis()
    answers = [it.check(user="u", request_id="r").json for it in (join(redis), join(redis))]
    assert answers[0]["ticket"] == answers[1]["ticket"]
    assert answers[1]["remaining"] == 99


def test_the_repeat_of_a_check_that_another_host_settled_is_charged(start_redis, join):
    redis = start_redis()
    here, there = join(redis), join(redis)
    ticket = here.check(user="u", request_id="r").json["ticket"]
    assert there.request("POST", "/v1/settle", {"ticket": ticket}).status == 200
    again = here.check(user="u", request_id="r").json
    assert (again["remaining"], again["ticket"] == ticket) == (98, False)


def test_a_brief_step_of_the_clock_of_redis_refills_nothing(start_redis, join, tmp_path):
    found = glob.glob("/usr/lib/*/faketime/libfaketime.so.1") or needs.missing("libfaketime")
    offset = tmp_path / "offset"
    offset.write_text("+0")
    redis = start_redis(
        wrapper=[
            "env",
            # jemalloc reads the clock as it starts, before libfaketime can. So libc allocates.
            f"LD_PRELOAD={found[0]} libc.so.6",
            f"FAKETIME_TIMESTAMP_FILE={offset}",
            "FAKETIME_NO_CACHE=1",
            "FAKETIME_DONT_FAKE_MONOTONIC=1",
        ]
    )

    def step_to(seconds):
        offset.write_text(f"+{seconds}")
        wait_until(lambda: abs(int(redis.command("TIME")[0]) - time.time() - seconds) < 60, "it")

    daemon = join(redis)
    assert daemon.check(user="u", tier="hourly", cost=8).status == 200
    step_to(86400)
    assert send_in_parallel([daemon], 10, user="u", tier="hourly") == {"200": 2, "429": 8}
    step_to(0)
    assert join(redis).check(user="u", tier="hourly").status == 429
