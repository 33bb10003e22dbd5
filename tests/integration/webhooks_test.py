"""Webhooks, at a receiver that verifies their signatures."""

import socket
import time

import pytest

from fleet import YEARLY, store_section, wait_until_in_step
from fleet_access_test import PASSWORD, documented_user
from harness import wait_until
from redis_servers import RedisServer
from webhook_receiver import FILES, Receiver

QUOTA = f"tiers: {{free: {{limits: [1000/min, {{name: quota, rate: 10{YEARLY}}}]}}}}\n"


def levels(events):
    return sorted((it["subject"], it["percent"]) for it in events if it["type"] == "quota.reached")


def wait_until_sent(*daemons):
    for daemon in daemons:
        wait_until(lambda it=daemon: it.metric("headgate_webhooks_waiting") == 0, "the queue")


def test_a_quota_is_told_of_once_at_each_level_also_over_a_restart(start_daemon, cleanup):
    quotas, bans = Receiver(cleanup), Receiver(cleanup)
    hooks = f"webhooks: [{quotas.entry('events: [quota]')}, {bans.entry('events: ban')}]"
    daemon = start_daemon(QUOTA + hooks, files=FILES)
    daemon.check(user="below", cost=7)
    daemon.check(user="below", cost=7, dry_run=True)
    for _ in range(9):
        daemon.check(user="ann")
    (event,) = quotas.wait_for(1)
    assert event.pop("resets_at") > quotas.events[0]["timestamp"]
    assert event == {
        "type": "quota.reached",
        "subject": "user:ann",
        "name": "quota",
        "unit": None,
        "percent": 80,
        "limit": 10,
        "used": 8,
    }
    daemon.stop()
    daemon.start()
    for _ in range(5):
        daemon.check(user="ann")
    daemon.request(
        "POST", "/v1/settle", {"ticket": daemon.check(user="bob").json["ticket"], "cost": 8}
    )
    assert levels(quotas.wait_for(3)) == [("user:ann", 80), ("user:ann", 100), ("user:bob", 80)]

    daemon.cli("ban", "198.51.100.0/24", "--reason", "scraping")
    assert bans.wait_for(1) == [
        {
            "type": "ban.created",
            "target": "198.51.100.0/24",
            "automatic": False,
            "reason": "scraping",
            "expires_at": None,
        }
    ]
    wait_until_sent(daemon)
    assert (len(quotas.attempts), len(bans.attempts)) == (3, 1)


def test_a_fleet_tells_of_each_event_once(start_daemon, cleanup):
    receiver = Receiver(cleanup)
    redis = cleanup.enter_context(RedisServer(documented_user() + "user default off"))
    config = (
        QUOTA.replace("{free:", "{anonymous: {limits: [1/day]}, free:")
        + store_section(redis.url.replace("://", f"://headgate:{PASSWORD}@"))
        + f"bans: {{after: 2/min}}\nwebhooks: [{receiver.entry()}]"
    )
    fleet = [start_daemon(config, files=FILES) for _ in range(3)]
    wait_until_in_step(*fleet)
    for daemon in fleet * 5:
        daemon.check(user="ann")
    for daemon in fleet:
        daemon.check(ip="192.0.2.9")
    fleet[0].cli("ban", "198.51.100.7")
    wait_until(lambda: all(it.metric("headgate_bans") == 2 for it in fleet), "the bans")
    receiver.wait_for(4)
    # Each host's events are sent in order, so with these all of its earlier ones have come.
    for number, daemon in enumerate(fleet):
        daemon.check(user=f"last{number}", cost=8)
    wait_until(lambda: len({it for it, _ in levels(receiver.wait_for(0))}) == 4, "the last events")
    wait_until_sent(*fleet)

    events = receiver.wait_for(7)
    assert len(events) == 7
    assert levels(events)[:2] == [("user:ann", 80), ("user:ann", 100)]
    bans = {it["target"]: it["automatic"] for it in events if it["type"] == "ban.created"}
    assert bans == {"192.0.2.9": True, "198.51.100.7": False}


def test_a_failure_is_retried_under_one_id_and_no_redirect_is_followed(start_daemon, cleanup):
    receiver = Receiver(cleanup, statuses=[307])
    receiver.status = 500
    daemon = start_daemon(QUOTA + f"webhooks: [{receiver.entry()}]", files=FILES)
    daemon.check(user="ann", cost=8)
    wait_until(lambda: "webhook 1 fails" in daemon.cli("status").stdout, "a warning")
    daemon.stop()
    receiver.status = 204
    daemon.start()
    assert levels(receiver.wait_for(1)) == [("user:ann", 80)]
    assert len(receiver.attempts) >= 2
    assert len(set(receiver.attempts)) == 1
    assert "T0pSecretT0ken" not in daemon.log


def test_an_endpoint_that_hangs_holds_up_no_decision_and_no_other(start_daemon, cleanup):
    receiver = Receiver(cleanup)
    silent = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    hangs = f"{{url: 'http://127.0.0.1:{silent.getsockname()[1]}', secret_file: hook.secret}}"
    daemon = start_daemon(QUOTA + f"webhooks: [{hangs}, {receiver.entry()}]", files=FILES)
    for user in range(100):
        assert daemon.check(user=str(user), cost=8).status == 200
    assert len(receiver.wait_for(100)) == 100
    wait_until(lambda: daemon.metric("headgate_webhooks_waiting") == 100, "the rest to wait")


@pytest.mark.extended
def test_an_anomaly_is_told_of(start_daemon, cleanup):
    receiver = Receiver(cleanup)
    config = f"anomalies: {{factor: 2, at_least: 5/min}}\nwebhooks: [{receiver.entry()}]"
    daemon = start_daemon(config, files=FILES)
    daemon.check(key_id="k1")
    # A key has a normal rate only after its first minute.
    time.sleep(61)
    for _ in range(10):
        daemon.check(key_id="k1")
    (event,) = receiver.wait_for(1)
    assert (event["type"], event["subject"]) == ("anomaly.detected", "key:k1")


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        ("{url: 'ftp://example.com/T0pSecretT0ken', secret_file: hook.secret}", "http or https"),
        ("{url: 'https://example.com'}", "secret_file"),
        ("{url: 'https://example.com', secret_file: short.secret}", "openssl rand"),
        ("{url: 'https://example.com', secret_file: hook.secret, events: [bans]}", '"ban"'),
    ],
)
def test_a_mistake_is_named(make_daemon, entry, complaint):
    files = FILES | {"short.secret": "T0pSecretT0ken"}
    done = make_daemon(f"webhooks: [{entry}]", files=files).cli("validate", check=False)
    assert (done.returncode, complaint in done.stderr) == (2, True), done.stderr
    assert "T0pSecretT0ken" not in done.stderr
