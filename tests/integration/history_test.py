"""The usage history, through the commands and the control routes."""

import csv
import datetime
import io
import sqlite3
from contextlib import closing

import pytest

from fleet import YEARLY, send_in_parallel, store_section, wait_until_in_step
from fleet_access_test import PASSWORD, documented_user
from harness import wait_until
from redis_servers import RedisCluster, RedisServer

PLANS = f"""
tiers:
  free: {{limits: [{{name: quota, rate: 3{YEARLY}, refund: [5xx]}}]}}
  pro: {{limits: [{{name: quota, rate: 100000{YEARLY}}}]}}
"""
# Around today, so that a test may run over midnight.
TODAY = datetime.datetime.now(datetime.UTC).date()
FIRST, LAST = (str(TODAY + datetime.timedelta(days=days)) for days in (-1, 1))
DAYS = ("--from", FIRST, "--to", LAST)


def export(daemon, *flags):
    return list(csv.DictReader(io.StringIO(daemon.cli("export", *DAYS, *flags).stdout)))


def allowed(daemon):
    """By subject. Nothing while the host refuses to say."""
    answer = daemon.control("GET", f"/v1/export?from={FIRST}&to={LAST}")
    return answer.status == 200 and {row["subject"]: row["allowed"] for row in answer.json["rows"]}


@pytest.fixture
def shop(start_daemon):
    """Two keys of one tenant, and a user, after some use."""
    daemon = start_daemon(PLANS)
    for key, tier in ("web", "free"), ("batch", "pro"):
        daemon.cli("key", "add", "--id", key, "--tier", tier, "--tenant", "acme")
    tickets = [daemon.check(key_id="web").json.get("ticket") for _ in range(5)]
    daemon.request("POST", "/v1/settle", {"ticket": tickets[0], "status": 500})
    ticket = daemon.check(key_id="batch", user="bob", cost=5, units={"tokens": 100}).json["ticket"]
    daemon.request("POST", "/v1/settle", {"ticket": ticket, "units": {"tokens": 1874}})
    daemon.check(user="ann", tier="pro", cost=2)
    daemon.check(ip="192.0.2.1")
    return daemon


def test_the_export_has_each_request_once_as_settled(shop):
    assert shop.cli("export", *DAYS).stdout.splitlines() == [
        "subject,tenant,tier,allowed,refused,cost,tokens",
        "key:batch,acme,pro,1,0,5,1874",
        "key:web,acme,free,3,2,2,0",
        "user:ann,,pro,1,0,2,0",
    ]
    assert shop.cli("export", *DAYS, "--by", "tenant").stdout.splitlines()[1:] == [
        "tenant:acme,acme,free pro,4,2,7,1874",
        "user:ann,,pro,1,0,2,0",
    ]
    by_day = export(shop, "--by", "day", "--by", "tenant")
    assert sum(int(row["allowed"]) for row in by_day) == 5
    assert all(FIRST < row["day"] <= LAST for row in by_day)
    assert shop.cli_json("export", *DAYS)["rows"][1] == {
        "subject": "key:web",
        "tenant": "acme",
        "tier": "free",
        "allowed": 3,
        "refused": 2,
        "cost": 2,
        "units": {},
        "refused_by": {"quota": 2},
    }
    answer = shop.control("GET", f"/v1/export.csv?from={FIRST}T05:00+02:00&to={LAST}T07:00:00Z")
    assert answer.headers["Content-Type"].startswith("text/csv")
    assert answer.body.decode() == shop.cli("export", *DAYS).stdout


def test_the_history_of_a_subject_names_what_refused_it(shop):
    shop.cli("ban", "198.51.100.7")
    shop.check(key_id="web", ip="198.51.100.7")
    tenant = shop.cli_json("history", "tenant:acme")
    assert len(tenant["periods"]) == 30
    assert tenant["total"] == {
        "allowed": 4,
        "refused": 3,
        "cost": 7,
        "units": {"tokens": 1874},
        "refused_by": {"quota": 2, "banned": 1},
    }
    user = shop.cli_json("history", "tenant-user:acme/bob", "--by", "hour")
    assert (len(user["periods"]), user["total"]["cost"]) == (48, 5)
    drawn = shop.cli("history", "key:web").stdout
    assert "#x" in drawn and "quota 2, banned 1" in drawn
    assert "No use." in shop.cli("history", "user:nobody").stdout


def test_a_restart_loses_nothing_and_a_copy_of_the_file_is_a_backup(shop, make_daemon):
    shop.stop()
    before = export(shop.start())
    assert len(before) == 3
    elsewhere = make_daemon(PLANS)
    elsewhere.state_dir.mkdir(mode=0o700)
    with (
        closing(sqlite3.connect(shop.state_dir / "history.db")) as live,
        closing(sqlite3.connect(elsewhere.state_dir / "history.db")) as copy,
    ):
        live.backup(copy)
    shop.kill()
    assert export(shop.start()) == export(elsewhere.start()) == before


def test_an_id_stays_text(start_daemon):
    daemon = start_daemon("api: {listen: ['127.0.0.1:$PORT'], user_header: X-User}")
    lost = ["=1+1", "+1", "-1", "@SUM(A1)", "007", "1e5", "12/3", "MAR1", "TRUE", "'a", '=a","b']
    kept = ["acme", "4f1c-9a", 'a,"b";c', "café"]
    for tenant in lost + kept:
        daemon.check(tenant=tenant, units={"=x": 1, "cost": 2})
    daemon.request("GET", "/v1/auth", headers={"X-User": "caf\xe9", "X-Forwarded-For": "192.0.2.1"})
    daemon.check(user="a\r\n\x1b[2J")
    rows = export(daemon)
    assert {row["tenant"] for row in rows} == {"", *kept, *("'" + tenant for tenant in lost)}
    assert list(rows[0])[-2:] == ["'=x", "units.cost"]
    users = [row["subject"] for row in daemon.cli_json("export", *DAYS)["rows"][-2:]]
    assert users == [r"user:a\r\n\x1b[2J", r"user:caf\xe9"]


def test_mistakes_are_named(start_daemon):
    daemon = start_daemon()
    secret = "hg_A1b2C3d4E5f6G7h8I9j0K1l2"
    for words, complaint in [
        (["export", "--from", FIRST], "--from and --to"),
        (["export", "--from", "2026-02-30", "--to", LAST], "write a date as"),
        (["export", "--from", LAST, "--to", FIRST], "before"),
        (["export", "--from", f"{FIRST}T00:00+05:30", "--to", LAST], "whole hour"),
        (["export", "--from", "2020-01-01T01:00Z", "--to", LAST], "whole UTC days"),
        (["export", *DAYS, "--by", "week"], "by must be"),
        (["history", "ip:192.0.2.1"], "has no history"),
        (["history", secret], "has no history"),
    ]:
        done = daemon.cli(*words, check=False)
        assert (done.returncode, complaint in done.stderr) == (2, True), done.stderr
        assert secret not in done.stderr
    assert secret not in daemon.cli("history", f"key:{secret}").stdout
    everything = daemon.cli_json("history", "key:k", "--from", "1970-01-01", "--to", "9999-12-31")
    assert len(everything["periods"]) == 401


def test_a_reload_turns_it_off_and_sets_its_bounds(start_daemon):
    daemon = start_daemon("history: off")
    daemon.check(user="unseen")
    assert "history: off" in daemon.cli("export", *DAYS, check=False).stderr
    daemon.configure("history: {keep: 7d, max_unstored: 1}")
    daemon.cli("reload")
    daemon.check(user="ann")
    assert allowed(daemon) == {"user:ann": 1}
    daemon.check(user="bob")
    assert allowed(daemon) == {"user:ann": 1, "other": 1}
    assert daemon.metric("headgate_history_summed_total") == 1
    assert len(daemon.cli_json("history", "user:ann")["periods"]) == 8


@pytest.mark.parametrize("topology", [RedisServer, RedisCluster])
def test_every_host_shows_the_fleets_use_with_the_documented_user(start_daemon, cleanup, topology):
    redis = cleanup.enter_context(topology(documented_user() + "user default off"))
    config = PLANS + store_section(redis.url.replace("://", f"://headgate:{PASSWORD}@"))
    first, second = start_daemon(config), start_daemon(config)
    wait_until_in_step(first, second)
    send_in_parallel([first, second], 200, user="ann", tier="pro")
    tickets = {
        daemon.check(user="bob", request_id="r1").json["ticket"] for daemon in (first, second)
    }
    for daemon in second, first:
        daemon.request("POST", "/v1/settle", {"ticket": min(tickets), "cost": 3})
    first.stop()
    for daemon in second, start_daemon(config):
        wait_until(lambda it=daemon: allowed(it) == {"user:ann": 200, "user:bob": 1}, "the total")
        assert daemon.cli_json("history", "user:bob")["total"]["cost"] == 3
    assert not [entry for server in redis.primaries for entry in server.command("ACL", "LOG")]


def test_an_outage_and_an_empty_redis_lose_nothing(start_daemon, cleanup):
    redis = cleanup.enter_context(RedisServer())
    fleet = [start_daemon(PLANS + store_section(redis.url)) for _ in range(2)]
    wait_until_in_step(*fleet)
    send_in_parallel(fleet, 100, user="ann", tier="pro")
    ticket = fleet[0].check(user="ann", tier="pro").json["ticket"]
    redis.kill()
    for daemon in fleet:
        assert daemon.request("POST", "/v1/settle", {"ticket": ticket, "cost": 1001}).status == 200
    send_in_parallel(fleet, 100, user="ann", tier="pro")
    fleet[0].stop()
    send_in_parallel([fleet[0].start()], 49, user="ann", tier="pro")

    refused = fleet[0].cli("export", *DAYS, check=False)
    assert (refused.returncode, refused.stdout, "--partial" in refused.stderr) == (1, "", True)
    assert 150 <= int(export(fleet[0], "--partial")[0]["allowed"]) <= 200
    assert "not being shared" in fleet[0].cli("history", "user:ann").stderr

    redis.start()
    wait_until(lambda: all(allowed(it) == {"user:ann": 250} for it in fleet), "the total")
    for daemon in fleet:
        assert export(daemon)[0]["cost"] == "1250"
        assert daemon.cli_json("history", "user:ann")["total"]["cost"] == 1250


def test_an_export_waits_for_a_host_that_alone_is_cut_off(start_daemon, cleanup):
    redis = cleanup.enter_context(RedisServer())
    redis.command("ACL", "SETUSER", "far", "on", ">pass", "allkeys", "allcommands")
    near = start_daemon(PLANS + store_section(redis.url))
    far = start_daemon(PLANS + store_section(redis.url.replace("//", "//far:pass@")))
    hosts = "headgate:1:{history}:hosts"
    wait_until(lambda: redis.command("ZCARD", hosts) == 2, "both hosts")
    redis.command("ACL", "SETUSER", "far", "nocommands")
    send_in_parallel([near, far], 10, user="ann", tier="pro")
    for name in redis.command("ZRANGE", hosts, 0, -1):
        redis.command("ZINCRBY", hosts, -6_000_000, name)  # six seconds pass
    assert "a host has not shared its use since" in near.cli("export", *DAYS, check=False).stderr
    assert export(near, "--partial")[0]["allowed"] == "5"
    redis.command("ACL", "SETUSER", "far", "allcommands")
    wait_until(lambda: ",10," in near.cli("export", *DAYS, check=False).stdout, "a whole export")


def test_an_export_waits_for_a_host_that_stopped_during_an_outage(start_daemon, cleanup):
    redis = cleanup.enter_context(RedisServer())
    stays, stops, left_before = (start_daemon(PLANS + store_section(redis.url)) for _ in range(3))
    wait_until(lambda: redis.command("ZCARD", "headgate:1:{history}:hosts") == 3, "all three")
    left_before.stop()
    export(stays)
    redis.kill()
    send_in_parallel([stays, stops], 10, user="ann", tier="pro")
    wait_until(lambda: "not being shared" in stays.log, "the outage to be noticed")
    stops.stop()
    assert "until this host runs again" in stops.log
    stays.stop()
    redis.start()
    stays.start()

    def refusal():
        return stays.cli("export", *DAYS, check=False).stderr

    wait_until(lambda: "a host has not shared its use since" in refusal(), "a refusal")
    stops.start()
    wait_until(lambda: refusal() == "", "the export to be whole")
    assert export(stays)[0]["allowed"] == "10"
