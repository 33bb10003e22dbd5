"""Rates and bursts, measured on real packets."""

import os
import socket
import threading

import pytest

import needs
from traffic import SERVER_IPV4, allowance, edge_config, one_rule

# A second's worth of burst, so that a sender that is kept waiting loses no tokens.
LIMIT = {"rate": "1000/s", "burst": 1000}
NETWORKS = {"asn.csv": "198.18.0.0/16,64500\n2001:db8::/48,64500\n198.19.0.0/16,64501\n"}
# While a pattern applies, a shared limit keeps 240 ms of its rate back for those who do not fit it.
RESERVES = {"ip": 0, "asn": 240}


def assert_held_to_limit(*outcomes, reserve=0):
    expected = allowance(outcomes, burst=1000, per_second=1000)
    assert sum(each.sent for each in outcomes) > 5 * expected
    assert 0.98 * expected - reserve <= sum(each.arrived for each in outcomes) <= 1.02 * expected


@pytest.mark.parametrize("mode", ["native", "generic"])
@pytest.mark.parametrize(
    ("per", "flooding", "quiet", "floods"),
    [
        ("ip", "198.18.0.1", "198.18.0.2", "on"),
        ("ip", "2001:db8:0:1::/64", "2001:db8:0:2::1", "on"),
        ("asn", "198.18.0.0/16", "198.19.0.1", "on"),
        ("asn", "198.18.0.0/16", "198.19.0.1", "off"),
    ],
)
def test_a_flood_gets_its_rate_and_a_quiet_source_loses_nothing(
    wire, start_daemon, mode, per, flooding, quiet, floods
):
    rules = one_rule(per=per, **LIMIT)
    config = edge_config(mode=mode, networks=["asn.csv"], rules=rules, floods=floods)
    daemon = start_daemon(config, host=wire.server, files=NETWORKS)
    assert wire.attached()["mode"] == mode

    flows = wire.start(flooding, rate=50000, duration=1), wire.start(quiet, rate=200, duration=1)
    flood, ordinary = (flow.finish() for flow in flows)
    assert_held_to_limit(flood, reserve=RESERVES[per] if floods == "on" else 0)
    assert ordinary.arrived == ordinary.sent == 200
    dropped = daemon.metric("headgate_edge_packets_total", rule="all", verdict="drop", reason=per)
    assert dropped == flood.sent - flood.arrived


@pytest.mark.parametrize("mode", ["native", "generic"])
@pytest.mark.parametrize(
    ("per", "sources"),
    [("ip", ["198.18.0.1", "198.18.0.1"]), ("asn", ["198.18.0.0/16", "2001:db8::/48"])],
)
def test_two_cpus_and_two_interfaces_share_one_bucket(wire, start_daemon, mode, per, sources):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    if len(cpus) < 2:
        needs.missing("two CPUs")
    # A veth's queue is served by one CPU at a time, except in generic mode.
    wires = [wire, wire.another() if mode == "native" else wire]
    config = edge_config(
        interfaces=sorted({each.interface for each in wires}),
        mode=mode,
        networks=["asn.csv"],
        rules=one_rule(per=per, **LIMIT),
    )
    start_daemon(config, host=wire.server, files=NETWORKS)
    flows = [
        each.start(source, cpu=cpu, rate=100000, duration=1)
        for each, source, cpu in zip(wires, sources, cpus, strict=True)
    ]
    outcomes = [flow.finish() for flow in flows]
    assert_held_to_limit(*outcomes, reserve=RESERVES[per])
    assert all(each.arrived > 0 for each in outcomes)


def test_an_offender_stays_limited_among_more_sources_than_fit(wire, start_daemon):
    rules = one_rule(per="ip", rate="1/day", burst=100)
    daemon = start_daemon(edge_config(max_sources=1024, rules=rules), host=wire.server)
    assert wire.arrivals("198.51.100.7", count=200) == 100
    assert wire.arrivals("10.0.0.0/8", "198.51.100.7", count=200000) == 100000
    assert daemon.cli_json("bans")["bans"] == []


def test_a_reload_applies_a_new_rate_at_once(wire, start_daemon):
    daemon = start_daemon(
        edge_config(rules=one_rule(per="ip", rate="1/h", burst=100)), host=wire.server
    )
    assert wire.arrivals("198.51.100.7", count=200) == 100
    daemon.configure(edge_config(rules=one_rule(per="ip", rate="1000/s", burst=100)))
    daemon.cli("reload")
    assert wire.arrivals("198.51.100.7", count=50, rate=100) == 50


def test_a_shadow_limit_drops_nothing(wire, start_daemon):
    rules = one_rule(per="ip", rate="1/day", burst=5, shadow=True)
    start_daemon(edge_config(rules=rules), host=wire.server)
    assert wire.arrivals("198.51.100.7", count=100) == 100


def upload(wire, port, size):
    """Returns how many bytes a real TCP connection delivered."""
    with wire.server.inside():
        listener = socket.create_server((SERVER_IPV4, port))
    with wire.client.inside():
        sender = socket.create_connection((SERVER_IPV4, port), timeout=30)

    def send():
        with sender:
            sender.sendall(bytes(size))

    thread = threading.Thread(target=send)
    thread.start()
    with listener, listener.accept()[0] as receiver:
        received = sum(map(len, iter(lambda: receiver.recv(1 << 20), b"")))
    thread.join()
    return received


def test_the_default_policy_limits_only_new_web_connections(wire, start_daemon):
    peer = "192.0.2.2"
    wire.server.ip(f"address add {SERVER_IPV4}/24 dev edge0")
    wire.client.ip(f"address add {peer}/24 dev peer0")
    start_daemon(host=wire.server, arguments=["-i", "edge0"])
    assert upload(wire, 443, 50_000_000) == 50_000_000

    flood = wire.start(peer, port=443, rate=5000, duration=600)
    assert wire.arrivals(peer, port=22, count=2000) == 2000
    assert upload(wire, 22, 1_000_000) == 1_000_000
    assert wire.arrivals(peer, port=443, udp=True, count=2000, rate=5000) == 2000
    outcome = flood.stop()
    assert outcome.arrived == pytest.approx(allowance([outcome], 200, 1000 / 60), rel=0.02)
