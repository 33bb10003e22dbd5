"""What a fleet's bans and promotions do for callers that only some of its hosts have seen."""

import pytest

import needs
from edge_fleet import GATEWAY, start_fleet
from harness import Daemon, wait_until

CONFIG = """
edge:
  interfaces: [edge0]
  networks: []
  rules:
    - {name: customers, from: ["tier:pro"], protocol: udp, limits: unlimited}
    - {name: strangers, from: [198.18.1.0/24], protocol: udp, limits: [{per: host, rate: 0/s}]}
tiers: {anonymous: [0/min]}
bans: {after: 3/min, durations: [1h]}
"""


@pytest.fixture
def fleet(cleanup):
    needs.root()
    return start_fleet(CONFIG, cleanup)


def test_a_ban_stays_off_the_edge_of_an_address_that_a_known_caller_uses(fleet):
    here, there, _ = fleet
    shared, alone = "198.18.0.1", "198.18.0.2"
    assert here.daemon.check(user="ann", ip=shared).status == 200
    for address in (shared, alone):
        wait_until(
            lambda address=address: there.daemon.check(ip=address).json["error"] == "banned",
            "the ban",
        )
    wait_until(lambda: not any(member.receives(alone) for member in fleet), "the drop")
    assert all(member.receives(shared) for member in fleet)
    assert [member.daemon.check(user="ann", ip=shared).status for member in fleet] == 3 * [200]


def test_a_host_with_no_edge_promotes_for_the_tiers_that_others_name(fleet, cleanup):
    edge, address = fleet[0], "198.18.1.1"
    store = edge.daemon.config_path.read_text().partition("\nstore:")[2].partition("\n")[0]
    api_only = cleanup.enter_context(Daemon(f"store:{store}\n", edge.wire.client)).start()
    assert not edge.receives(address)
    wait_until(
        lambda: api_only.check(user="ann", tier="pro", ip=address) and edge.receives(address),
        "the promotion",
    )


def test_a_ban_that_would_cut_a_host_off_needs_force_and_spares_redis(fleet):
    daemon = fleet[0].daemon
    fleet[0].wire.server.ip("route add 203.0.113.0/24 via 192.0.2.200")
    for target, why in [
        (GATEWAY, "the fleet's Redis"),
        ("192.0.2.200", "its gateway"),
        (fleet[0].address, "its own address"),
    ]:
        refused = daemon.cli("ban", target, check=False)
        assert (refused.returncode, why in refused.stderr) == (2, True), refused.stderr
    daemon.cli("ban", "0.0.0.0/0", "--force")
    wait_until(lambda: not any(member.receives("198.18.0.1") for member in fleet), "the drop")
    assert fleet[1].daemon.cli_json("unban", "0.0.0.0/0")["warnings"] == []
    wait_until(lambda: all(member.receives("198.18.0.1") for member in fleet), "the ban to end")
