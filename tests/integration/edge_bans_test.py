"""Bans, as the packets of the banned see them."""

import ipaddress

import pytest

from harness import wait_until
from traffic import Wire, edge_config


@pytest.fixture
def daemon(wire, start_daemon):
    return start_daemon(edge_config(allow=["203.0.113.200"]), host=wire.server)


@pytest.mark.parametrize(
    ("target", "outside"),
    [
        ("198.51.100.7", "198.51.100.6"),
        ("198.51.100.0/25", "198.51.100.128/25"),
        ("2001:db8::/47", "2001:db8:2::/47"),
        ("::/8", "198.51.100.6"),
    ],
)
def test_a_ban_drops_all_traffic_until_it_is_lifted(wire, daemon, target, outside):
    daemon.cli("ban", target)
    assert wire.arrivals(target) + wire.arrivals(target, udp=True, port=5353) == 0
    assert wire.arrivals(outside) == 20
    # The peer's own kernel may add a few, since it announces itself from "::".
    assert 40 <= daemon.metric("headgate_edge_packets_total", verdict="drop", reason="ban") < 50
    daemon.cli("unban", target)
    assert wire.arrivals(target) == 20


def test_allow_comes_before_a_ban(wire, daemon):
    daemon.cli("ban", "203.0.113.0/24")
    assert (wire.arrivals("203.0.113.200"), wire.arrivals("203.0.113.201")) == (20, 0)


def test_a_ban_expires_while_the_daemon_is_away(wire, daemon):
    daemon.cli("ban", "198.51.100.1", "--for", "1h")
    daemon.cli("ban", "198.51.100.2", "--for", "2s")
    daemon.kill()
    wait_until(lambda: wire.arrivals("198.51.100.2") == 20, "the short ban to end")
    assert wire.arrivals("198.51.100.1") == 0


def test_bans_leave_no_gap_when_max_sources_changes_across_a_restart(wire, daemon):
    targets = [f"198.51.100.{host}" for host in range(100)]
    daemon.cli("ban", *targets)
    banned = wire.start(*targets, rate=10000, duration=600)
    for max_sources in (100000, 1024):
        daemon.stop()
        daemon.configure(edge_config(max_sources=max_sources))
        daemon.start()
    outcome = banned.stop()
    assert outcome.sent > 100 and outcome.arrived == 0
    assert len(daemon.cli_json("bans")["bans"]) == 100


def test_a_hundred_thousand_bans_outlive_a_reboot(wire, daemon, make_namespace, cleanup):
    # Together they cover 10.0.0.0/16 and 2001:db8::/49, and a little more.
    ipv4, ipv6 = ipaddress.ip_address("10.0.0.0"), ipaddress.ip_address("2001:db8::")
    path = daemon.folder / "bans.txt"
    path.write_text(
        "".join(f"{ipv4 + n}\n" for n in range(66000))
        + "".join(f"{ipv6 + (n << 64)}/64\n" for n in range(34000))
    )
    daemon.cli("ban", "--file", path)

    def assert_in_force(link):
        assert link.arrivals("10.0.0.0/16", count=20000) == 0
        assert link.arrivals("2001:db8::/49", count=20000) == 0
        assert link.arrivals("10.2.0.0/16", count=20000) == 20000

    assert_in_force(wire)
    daemon.kill()
    # A new host has no pins and no attachment: only the state folder is left.
    rebooted = Wire(make_namespace(), make_namespace(), cleanup).plug()
    daemon.host = rebooted.server
    daemon.start()
    assert_in_force(rebooted)
    assert daemon.metric("headgate_bans") == 100000


def test_api_allow_lifts_a_ban_as_its_file_changes(wire, start_daemon):
    api = "api: {listen: ['127.0.0.1:$PORT'], allow: ['file:allow.txt']}\n"
    daemon = start_daemon(api + edge_config(), host=wire.server, files={"allow.txt": "203.0.113.1"})
    daemon.cli("ban", "203.0.113.0/24")
    assert (wire.arrivals("203.0.113.1"), wire.arrivals("203.0.113.2")) == (20, 0)
    (daemon.folder / "allow.txt").write_text("203.0.113.2")
    wait_until(lambda: wire.arrivals("203.0.113.2") == 20, "the new list")
    assert wire.arrivals("203.0.113.1") == 0


@pytest.mark.parametrize("target", ["198.51.100.7", "64:ff9b::198.51.100.7"])
def test_a_ban_covers_a_client_with_and_without_nat64(wire, daemon, target):
    daemon.cli("ban", target)
    assert wire.arrivals("198.51.100.7") + wire.arrivals("64:ff9b::198.51.100.7") == 0
    assert wire.arrivals("64:ff9b::198.51.100.8") == 20
    daemon.cli("unban", target)
    assert wire.arrivals("64:ff9b::198.51.100.7") == 20
