"""Kinds of interface, and what else may happen to one while headgate is on it."""

import fcntl
import os
import socket
import struct
from contextlib import closing

import pytest

import needs
from harness import wait_until
from traffic import SERVER_IPV4, SERVER_IPV6, Tap, edge_config, one_rule

DENIED = "203.0.113.7"
WELCOME = "198.51.100.8"


def assert_filters(wire):
    assert (wire.arrivals(DENIED), wire.arrivals(WELCOME)) == (0, 20)


@pytest.mark.parametrize("mode", ["native", "generic"])
def test_a_jumbo_frame_is_charged_whole(unplugged_wire, start_daemon, mode):
    wire = unplugged_wire.plug("mtu 9000")
    rules = one_rule(per="ip", rate="8bit/s", burst="94500B")
    daemon = start_daemon(edge_config(mode=mode, rules=rules), host=wire.server)
    assert wire.arrivals(WELCOME, udp=True, size=9000) == 10
    assert daemon.metric("headgate_edge_bytes_total", verdict="drop") == 10 * 9000


def bare_datagram(source, source_port):
    udp = struct.pack("!HHHH", source_port, 53, 8, 0)
    if ":" in source:
        addresses = (socket.inet_pton(socket.AF_INET6, each) for each in (source, SERVER_IPV6))
        return struct.pack("!IHBB16s16s", 6 << 28, 8, 17, 64, *addresses) + udp
    addresses = map(socket.inet_aton, (source, SERVER_IPV4))
    return struct.pack("!BxH4xBB2x4s4s", 0x45, 28, 64, 17, *addresses) + udp


@pytest.mark.parametrize("mode", ["auto", "generic"])
def test_an_interface_with_no_ethernet_header_is_filtered(
    make_namespace, cleanup, start_daemon, mode
):
    tunsetiff, iff_tun, iff_no_pi = 0x400454CA, 0x0001, 0x1000
    server = make_namespace()
    if not os.path.exists("/dev/net/tun"):
        needs.missing("/dev/net/tun")
    with server.inside():
        tun = os.open("/dev/net/tun", os.O_RDWR)
    cleanup.callback(os.close, tun)
    fcntl.ioctl(tun, tunsetiff, struct.pack("16sH22x", b"edge0", iff_tun | iff_no_pi))
    server.ip("link set edge0 up")
    rules = one_rule(per="ip", rate="1/day", burst=3)
    start_daemon(edge_config(mode=mode, deny=[DENIED, "2001:db8::7"], rules=rules), host=server)

    for source, expected in {DENIED: 0, "2001:db8::7": 0, WELCOME: 3, "2001:db8:1::8": 3}.items():
        with closing(Tap(server, "edge0")) as tap:
            for _ in range(10):
                os.write(tun, bare_datagram(source, tap.source_port))
            assert tap.count == expected, source


def test_arp_and_neighbour_discovery_pass_when_all_is_denied(wire, start_daemon):
    neighbours = {"192.0.2.2": SERVER_IPV4 + "/24", "2001:db8:ffff::2": SERVER_IPV6 + "/64"}
    start_daemon(edge_config(deny=["0.0.0.0/0", "::/0"]), host=wire.server)
    for own, network in neighbours.items():
        server, length = network.split("/")
        flag = "nodad" if ":" in own else ""
        wire.server.ip(f"address add {network} dev edge0 {flag}")
        wire.client.ip(f"address add {own}/{length} dev peer0 {flag}")
        with wire.client.inside():
            probe = socket.socket(socket.AF_INET6 if flag else socket.AF_INET, socket.SOCK_DGRAM)
        with probe:
            probe.sendto(b"", (server, 9))
        wait_until(lambda at=server: "REACHABLE" in wire.client.ip(f"neighbour show {at}"), server)
        assert wire.arrivals(own) == 0


def test_a_driver_that_refuses_native_mode_gets_generic(unplugged_wire, make_daemon):
    wire = unplugged_wire
    peer = f"peer name peer0 numtxqueues 4 netns {wire.client.pid}"
    wire.server.ip(f"link add edge0 up numrxqueues 1 numtxqueues 4 type veth {peer}")
    wire.client.ip("link set peer0 up")
    kernel_message = "rx queues not less than peer tx queues"

    daemon = make_daemon(edge_config(mode="native"), host=wire.server)
    refused = daemon.cli("run", check=False)
    assert (refused.returncode, wire.attached()) == (1, None)
    assert kernel_message in refused.stderr and "ethtool -L" in refused.stderr

    daemon.configure(edge_config(deny=[DENIED]))
    daemon.start()
    assert_filters(wire)
    assert kernel_message in daemon.log
    assert daemon.cli_json("status")["interfaces"][0]["mode"] == "generic"
    assert daemon.metric("headgate_edge_attached", interface="edge0", mode="generic") == 1


def test_a_foreign_program_is_named_and_left(wire, make_daemon):
    loader = needs.program("xdp-filter")
    wire.server.run("env", "LIBXDP_SKIP_DISPATCHER=1", loader, "load", "edge0")
    foreign = wire.attached()
    daemon = make_daemon(edge_config(), host=wire.server)
    refused = daemon.cli("run", check=False)
    assert refused.returncode == 1
    assert foreign["name"] in refused.stderr
    daemon.cli("detach")
    assert wire.attached()["id"] == foreign["id"]


def test_two_daemons_cannot_manage_one_interface(wire, start_daemon, make_daemon):
    first = start_daemon(edge_config(deny=[DENIED]), host=wire.server)
    second = make_daemon(edge_config(deny=[WELCOME]), host=wire.server)
    for pin_dir in (second.pin_dir, first.pin_dir):
        refused = second.cli("run", "--pin-dir", pin_dir, check=False)
        assert refused.returncode == 1
        assert "another headgate" in refused.stderr
        assert_filters(wire)


def test_an_interface_that_comes_back_is_filtered_with_its_buckets(wire, start_daemon):
    rules = one_rule(per="ip", rate="1/day", burst=30)
    daemon = start_daemon(edge_config(deny=[DENIED], rules=rules), host=wire.server)
    assert_filters(wire)

    wire.server.ip("link delete edge0")
    wait_until(lambda: daemon.request("GET", "/readyz").status == 503, "the loss to show")
    assert daemon.metric("headgate_edge_attached") == 0
    wire.plug()
    wait_until(lambda: daemon.request("GET", "/readyz").status == 200, "the attachment")
    assert (wire.arrivals(DENIED), wire.arrivals(WELCOME)) == (0, 10)


def test_the_filter_outlasts_a_link_flap_and_returns_if_removed(wire, start_daemon):
    start_daemon(edge_config(deny=[DENIED]), host=wire.server)
    wire.server.ip("link set edge0 down")
    wire.server.ip("link set edge0 up")
    wire.drain()
    assert_filters(wire)
    wire.server.ip("link set edge0 xdp off")
    wait_until(wire.attached, "the attachment")
    assert_filters(wire)


def test_a_reload_moves_the_filter_between_interfaces(wire, start_daemon):
    other = wire.another()
    daemon = start_daemon(edge_config(deny=[DENIED]), host=wire.server)
    daemon.configure(edge_config(deny=[DENIED], interfaces=["edge1"]))
    daemon.cli("reload")
    assert wire.attached() is None
    assert_filters(other)


def test_an_interface_that_is_missing_at_start_is_awaited(wire, make_daemon):
    daemon = make_daemon(
        edge_config(deny=[DENIED], interfaces=["edge1", "edge0"]), host=wire.server
    )
    assert 'no network interface "edge1"' in daemon.cli("validate").stderr
    daemon.start()
    assert_filters(wire)
    unready = daemon.request("GET", "/readyz")
    assert unready.status == 503 and b"edge1" in unready.body
    daemon.cli("reload")

    other = wire.another()
    wait_until(lambda: daemon.request("GET", "/readyz").status == 200, "the attachment")
    assert_filters(other)


def test_a_mistyped_interface_takes_the_filter_off_nothing(wire, start_daemon):
    daemon = start_daemon(edge_config(deny=[DENIED]), host=wire.server)
    daemon.configure(edge_config(deny=[DENIED], interfaces=["edge1"]))
    refused = daemon.cli("reload", check=False)
    assert refused.returncode == 2 and "this host has lo, edge0" in refused.stderr
    daemon.stop()
    daemon.start()
    assert_filters(wire)

    other = wire.another()
    wait_until(lambda: other.attached() and not wire.attached(), "the filter to move")


def test_a_bridge_is_refused_and_its_ports_are_named(wire, make_daemon):
    wire.another()
    wire.server.ip("link add br0 type bridge")
    for port in ("edge0", "edge1"):
        wire.server.ip(f"link set {port} master br0")
    daemon = make_daemon(edge_config(interfaces=["br0"]), host=wire.server)
    for command in ("validate", "run"):
        refused = daemon.cli(command, check=False)
        assert refused.returncode == 2
        assert "br0 is a bridge" in refused.stderr and "edge0, edge1" in refused.stderr
    daemon.configure(edge_config(interfaces=["edge0", "edge1"]))
    assert daemon.start().request("GET", "/readyz").status == 200


def test_a_bridge_that_appears_later_is_not_shown_as_attached(wire, start_daemon):
    config = edge_config(deny=["file:drop.txt"], interfaces=["edge0", "br0"])
    daemon = start_daemon(config, host=wire.server, files={"drop.txt": WELCOME})
    wire.server.ip("link add br0 type bridge")
    wait_until(lambda: b"br0 is a bridge" in daemon.request("GET", "/readyz").body, "the refusal")
    assert "it forwards; name the interfaces" in daemon.cli("status").stdout
    (daemon.folder / "drop.txt").write_text(DENIED)
    wait_until(lambda: wire.arrivals(DENIED) == 0, "the new list on the other interface")
