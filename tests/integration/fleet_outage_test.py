"""What a daemon does while its store is away, and when it returns."""

import time

import pytest

import needs
from fleet import YEARLY, send_in_parallel, store_section, store_status, used, wait_until_in_step
from harness import wait_until
from redis_servers import RedisSentinel, RedisServer

POLICY = f"""
tiers:
  free: {{limits: [{{name: quota, rate: 100{YEARLY}}}]}}
routes:
  - {{name: pay, action: pay, limits: [{{rate: 100/h, on_failure: deny}}]}}
"""


@pytest.fixture
def redis(cleanup):
    needs.program("redis-server")
    return cleanup.enter_context(RedisServer())


@pytest.fixture
def join(redis, start_daemon):
    return lambda **options: start_daemon(store_section(redis.url, **options) + POLICY)


def stop(redis, *daemons):
    """It keeps its data. A request that is on its way at that moment would not be charged."""
    redis.command("SAVE")
    redis.kill()
    for daemon in daemons:
        wait_until(lambda daemon=daemon: not store_status(daemon)["up"], "the outage to show")


@pytest.mark.parametrize(
    ("on_failure", "answers", "charged"),
    [
        ("local", {"200 degraded": 70, "429 degraded": 30}, 100),
        ("allow", {"200 degraded": 100}, 100),
        ("deny", {"503 degraded": 100}, 30),
    ],
)
def test_on_failure_applies_from_the_last_known_figure(redis, join, on_failure, answers, charged):
    daemon = join(on_failure=on_failure)
    assert daemon.check(user="u", cost=30).status == 200
    stop(redis, daemon)
    assert send_in_parallel([daemon], 100, user="u") == answers
    assert daemon.check(user="v", action="pay").status == 503
    assert daemon.metric("headgate_store_up") == 0
    assert daemon.metric("headgate_decisions_degraded_total") == 101
    assert daemon.request("GET", "/readyz").status == 200
    redis.start()
    wait_until_in_step(daemon)
    assert used(daemon, "user:u")["quota"] == charged


def test_what_each_host_admitted_meanwhile_is_charged_once(redis, join):
    pair = [join(), join()]
    ticket = pair[0].check(user="u", cost=10).json["ticket"]
    stop(redis, *pair)
    assert send_in_parallel(pair, 40, user="u") == {"200 degraded": 40}
    for daemon in pair:
        assert daemon.request("POST", "/v1/settle", {"ticket": ticket, "cost": 3}).status == 200
    assert pair[0].metric("headgate_store_backlog") == 2
    redis.start()
    wait_until_in_step(*pair)
    wait_until(lambda: used(pair[0], "user:u")["quota"] == 43, "the settlement")
    assert send_in_parallel(pair, 100, user="u") == {"200": 57, "429": 43}


def test_a_paused_redis_costs_one_timeout_and_a_late_reply_charges_once(redis, start_daemon):
    api = "api: {listen: ['127.0.0.1:$PORT'], threads: 1}\n"
    daemon = start_daemon(store_section(redis.url, timeout="1s") + api + POLICY)
    wait_until_in_step(daemon)
    # The script runs, but only after the daemon has given up on it.
    redis.pause()
    assert daemon.check(user="u", cost=10).json["degraded"]
    redis.resume()
    wait_until_in_step(daemon)
    assert used(daemon, "user:u")["quota"] == 10

    redis.pause()
    assert send_in_parallel([daemon], 200, 1, user="v") == {
        "200 degraded": 100,
        "429 degraded": 100,
    }
    seconds = "headgate_decision_duration_seconds_sum"
    assert daemon.metric(seconds) < 10, "each of 200 decisions waited for Redis"
    redis.resume()
    wait_until_in_step(daemon)


@pytest.mark.parametrize(("leave", "come_back"), [("kill", "start"), ("pause", "resume")])
def test_a_daemon_starts_without_redis_and_knows_its_keys(redis, join, leave, come_back):
    daemon = join(timeout="1s")
    secret = daemon.cli_json("key", "add", "--tier", "pro")["secret"]
    daemon.stop()
    getattr(redis, leave)()
    answer = daemon.start().check(api_key=secret).json
    assert (answer["tier"], answer["degraded"]) == ("pro", True)
    assert "DOWN" in daemon.cli("status").stdout
    getattr(redis, come_back)()
    wait_until_in_step(daemon)
    assert join().check(api_key=secret).json["tier"] == "pro"


def test_a_demoted_primary_is_used_again_once_it_is_promoted(redis, join, cleanup):
    daemon = join()
    assert daemon.check(user="u", cost=10).status == 200
    absent = cleanup.enter_context(RedisServer())
    absent.kill()
    redis.command("REPLICAOF", absent.address, absent.port)
    answer = daemon.check(user="u", cost=5).json
    assert (answer["remaining"], answer["degraded"]) == (85, True)
    redis.command("REPLICAOF", "NO", "ONE")
    wait_until_in_step(daemon)
    assert used(daemon, "user:u")["quota"] == 15


def test_a_planned_failover_is_followed_while_the_old_primary_still_answers(cleanup, start_daemon):
    needs.program("redis-server")
    redis = cleanup.enter_context(RedisSentinel())
    daemon = start_daemon(store_section(redis.url) + POLICY)
    assert daemon.check(user="u", cost=10).status == 200
    (replica,) = redis.replicas
    wait_until(lambda: replica.command("EXISTS", "headgate:1:{s:user:u}"), "the replica")
    redis.sentinels[0].command("SENTINEL", "FAILOVER", redis.NAME)
    wait_until(lambda: redis.primary is replica, "the failover")

    def reaches_the_new_primary():
        user = f"probe-{time.monotonic_ns()}"
        daemon.check(user=user)
        key = f"headgate:1:{{s:user:{user}}}"
        return [server.command("EXISTS", key) for server in redis.servers] == [0, 1]

    wait_until(reaches_the_new_primary, "the daemon to follow")
    wait_until_in_step(daemon)
    assert used(daemon, "user:u")["quota"] == 10


@pytest.mark.parametrize("fault", ["stopped", "full"])
def test_a_change_that_cannot_be_stored_fails_loudly_and_changes_nothing(redis, join, fault):
    daemon = join()
    secret = daemon.cli_json("key", "add", "--id", "k", "--tier", "pro")["secret"]
    daemon.cli("ban", "192.0.2.1")
    (daemon.folder / "keys.csv").write_text("key,tier\n0123456789abcdef,pro\n")
    if fault == "stopped":
        stop(redis, daemon)
    else:
        redis.command("CONFIG", "SET", "maxmemory", 1)
    for words in (
        ["key", "add"],
        ["key", "set", "k", "--tier", "free"],
        ["key", "remove", "k"],
        ["key", "import", daemon.folder / "keys.csv"],
        ["tenant", "set", "t", "--tier", "pro"],
    ):
        done = daemon.cli(*words, check=False)
        assert (done.returncode, done.stdout) == (1, ""), words
        assert "nothing was stored" in done.stderr
    assert daemon.check(api_key=secret).json["tier"] == "pro"
    status = daemon.cli_json("status")
    assert (status["keys"], status["tenants"], status["bans"]) == (1, 0, 1)


def test_reset_fails_loudly_without_redis(redis, join):
    daemon = join()
    daemon.check(user="u", cost=100)
    stop(redis, daemon)
    assert daemon.cli("reset", "user:u", check=False).returncode == 1
    assert daemon.check(user="u").status == 429


def test_a_newer_format_in_redis_is_refused_untouched(redis, join):
    redis.command("SET", "headgate:format", 2)
    with pytest.raises(RuntimeError, match="says format .2."):
        join()
    assert redis.command("KEYS", "*") == ["headgate:format"]


def test_a_full_disk_fails_changes_and_loses_no_count(make_namespace, make_daemon):
    host = make_namespace()
    daemon = make_daemon(POLICY, host=host)
    daemon.state_dir.mkdir()
    host.run("mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", daemon.state_dir)
    daemon.start()
    filler = daemon.state_dir / "filler"
    assert "No space" in host.run("cp", "/dev/zero", filler, check=False).stderr

    assert daemon.check(user="u", cost=60).status == 200
    wait_until(lambda: "disk is full" in daemon.log, "a save to fail")
    done = daemon.cli("key", "add", check=False)
    assert (done.returncode, done.stdout, daemon.cli_json("status")["keys"]) == (1, "", 0)
    assert "disk is full" in done.stderr
    assert daemon.check(user="u", cost=60).status == 429

    host.run("rm", filler)
    assert daemon.stop() == 0
    assert used(daemon.start(), "user:u")["quota"] == 60
