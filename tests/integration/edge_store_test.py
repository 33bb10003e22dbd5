"""No ban drops the store through which it could be lifted."""

import pytest

from harness import wait_until
from redis_servers import RedisServer
from traffic import SERVER_IPV4, edge_config

NETWORK = "192.0.2.64/26"
PRIMARY, REPLICA, SENTINEL, BYSTANDER = (f"192.0.2.{host}" for host in range(65, 69))


@pytest.fixture
def start_redis(wire, cleanup):
    """Starts a server on the far side of the filtered link."""
    wire.server.ip(f"address add {SERVER_IPV4}/24 dev edge0")
    for address in (PRIMARY, REPLICA, SENTINEL):
        wire.client.ip(f"address add {address}/24 dev peer0")

    def start(address, config="", **options):
        return cleanup.enter_context(RedisServer(config, wire.client, address, **options))

    return start


def store(url):
    return f"store: {{url: '{url}', timeout: 10s}}\n"


def store_is_up(daemon):
    return daemon.cli_json("status")["store"]["up"]


def ban_from_another_host(wire, start_daemon, url):
    other = start_daemon(store(url), host=wire.client)
    wait_until(lambda: store_is_up(other), "the other host's store")
    other.cli("ban", NETWORK, "--force")
    wait_until(lambda: wire.arrivals(BYSTANDER) == 0, "the ban")


def test_a_named_store_stays_in_reach_also_across_a_restart(
    wire, start_redis, start_daemon, tmp_path
):
    redis = start_redis(PRIMARY)
    (tmp_path / "hosts").write_text(f"{PRIMARY} redis.test\n")
    wire.server.run("mount", "--bind", tmp_path / "hosts", "/etc/hosts")
    config = edge_config() + store(f"redis://redis.test:{redis.port}")
    daemon = start_daemon(config, host=wire.server)
    ban_from_another_host(wire, start_daemon, redis.url)

    flow = wire.start(PRIMARY, udp=True, rate=1000, duration=600)
    flow.wait_for_arrivals(10)
    daemon.kill()
    daemon.start()
    wait_until(lambda: store_is_up(daemon), "the store")
    outcome = flow.stop()
    assert outcome.arrived == outcome.sent
    daemon.cli("unban", NETWORK)
    assert wire.arrivals(BYSTANDER) == 20


def test_a_primary_that_takes_over_under_a_ban_is_reached(wire, start_redis, start_daemon):
    primary = start_redis(PRIMARY)
    start_redis(REPLICA, f"replicaof {PRIMARY} {primary.port}\nreplica-announce-ip {REPLICA}")
    wait_until(lambda: "state=online" in primary.info("replication").get("slave0", ""), "the sync")
    sentinel = start_redis(
        SENTINEL, f"sentinel monitor main {PRIMARY} {primary.port} 1", sentinel=True
    )
    url = f"redis+sentinel://{sentinel.endpoint}/main"
    daemon = start_daemon(edge_config() + store(url), host=wire.server)
    ban_from_another_host(wire, start_daemon, url)
    assert [wire.arrivals(each, udp=True) for each in (PRIMARY, SENTINEL, REPLICA)] == [20, 20, 0]

    wait_until(
        lambda: "ok" in sum(sentinel.command("SENTINEL", "REPLICAS", "main"), []), "Sentinel"
    )
    sentinel.command("SENTINEL", "FAILOVER", "main")
    wait_until(
        lambda: sentinel.command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main")[0] == REPLICA,
        "the failover",
    )
    primary.kill()
    wait_until(lambda: wire.arrivals(REPLICA, udp=True) == 20 and store_is_up(daemon), "the store")
    daemon.cli("unban", NETWORK)
    assert wire.arrivals(BYSTANDER) == 20
