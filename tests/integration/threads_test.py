"""Every thread of the daemon at work at once. `scripts/test --threads` runs it for data races,
which make the daemon exit with an error."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import needs
from harness import exchange, wait_until
from redis_servers import RedisServer

CLIENTS = 8
ROUNDS = 150
POLICY = """
edge: {networks: [], rules: [{name: customers, from: ["tier:pro"], limits: unlimited}]}
api: {listen: ["127.0.0.1:$PORT"], threads: 4, refund: [5xx]}
store: {url: "URL", timeout: 20s}
tiers:
  anonymous: [1/h]
  free: [{rate: 500/366day, algorithm: sliding-log}, {rate: 1/h, shadow: true}]
  pro: [1000000/day, {concurrent: 100}]
bans: {after: 20/h}
"""


def call_everything(daemon, client):
    """Returns the statuses of the caller that all clients share."""
    shared = Counter()
    with closing(daemon.connect()) as connection:
        for turn in range(ROUNDS):
            address = f"192.0.2.{client}"
            shared[exchange(connection, "POST", "/v1/check", {"user": "shared"}).status] += 1
            request = {"key_id": f"k{turn % 5}", "tier": "pro", "ip": address}
            ticket = exchange(connection, "POST", "/v1/check", request).json["ticket"]
            settled = exchange(connection, "POST", "/v1/settle", {"ticket": ticket, "status": 500})
            assert settled.status == 200
            abuser = {"X-Forwarded-For": f"198.51.100.{turn % 7}"}
            for path in ("/v1/auth", "/v1/rate-limit"):
                assert exchange(connection, "GET", path, headers=abuser).status in (200, 204, 429)
    return shared


def administer(daemon):
    for method, path in [("POST", "/v1/reload"), ("GET", "/v1/top"), ("GET", "/v1/usage/key:k1")]:
        assert daemon.control(method, path).status == 200
    assert daemon.request("GET", "/metrics").status == 200
    for words in ["key add --id k9", "ban 203.0.113.0/24", "key remove k9", "unban 203.0.113.0/24"]:
        daemon.cli(*words.split())


@pytest.mark.parametrize("store", ["memory", "redis"])
def test_limits_stay_exact_while_everything_happens_at_once(store, start_daemon, cleanup):
    if store == "redis":
        needs.program("redis-server")
        store = cleanup.enter_context(RedisServer()).url
    daemon = start_daemon(POLICY.replace("URL", store))
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(call_everything, daemon, client) for client in range(CLIENTS)]
        while not all(client.done() for client in clients):
            administer(daemon)
    statuses = sum((client.result() for client in clients), Counter())
    assert statuses == {200: 500, 429: CLIENTS * ROUNDS - 500}
    # Both are stored after the answer that earned them.
    wait_until(lambda: daemon.metric("headgate_bans") == 7, "the bans")
    wait_until(lambda: daemon.metric("headgate_promotions") == 5 * CLIENTS, "the promotions")
