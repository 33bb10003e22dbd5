"""The flood defences, with forged packets and real sockets on one wire."""

import itertools
import os
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import needs
from flooded_host import (
    GREETING,
    IPV4,
    IPV6,
    PUBLISH_CONTAINER,
    Site,
    asks,
    connect,
    connects_at_once,
    current_floods,
    echoes,
    firewall,
    retransmissions,
    run_ip,
    served,
    set_kernel,
    wait_for_flood,
)
from harness import PATIENCE_S, ROOT, run, wait_until
from traffic import edge_config

DEFAULT_POLICY = "edge: {interfaces: [edge0], networks: []}\n"
DEFENCE_REASONS = ("syn_answered", "syn_flood", "tcp_flood", "udp_flood", "fragment_flood")
families = pytest.mark.parametrize("family", [IPV4, IPV6], ids=lambda family: family.name)


@pytest.fixture
def site(wire):
    needs.program("ethtool")
    needs.program("nft")
    return Site(wire)


@pytest.fixture
def protect(site, start_daemon):
    return lambda config=DEFAULT_POLICY: start_daemon(config, host=site.server)


def syn_limit(**limit):
    return edge_config(rules=[{"name": "web", "ports": [80], "syn": True, "limits": [limit]}])


def clients_served(site, family, first=1, tries=10):
    def visit(number):
        return connects_at_once(site.internet, family.server, family.client(first + number))

    return served(visit, tries)


def wait_for_defence(site):
    wait_until(lambda: site.share_let_in() <= 0.05, "the flood to be kept from the kernel")


def assert_untouched(daemon):
    assert daemon.cli_json("floods")["floods"] == []
    counts = daemon.cli_json("stats")["edge"]["counts"]
    assert [c for c in counts if c["reason"] in DEFENCE_REASONS and c["packets"]] == []


@pytest.mark.parametrize(
    ("name", "family", "kind", "port", "source_port", "action"),
    [
        ("SYN", IPV4, "syn", 80, None, "answered"),
        ("SYN", IPV6, "syn", 80, None, "answered"),
        ("ACK", IPV4, "tcp", 80, None, "dropped"),
        ("SYN-ACK", IPV6, "tcp", None, None, "dropped"),
        ("RST", IPV4, "tcp", 80, None, "dropped"),
        ("reflection", IPV4, "udp", None, 53, "dropped"),
        ("random UDP", IPV6, "udp", None, None, "dropped"),
        ("fragments", IPV4, "fragments", None, None, "dropped"),
        ("first fragments", IPV6, "fragments", None, None, "dropped"),
    ],
)
def test_a_flood_is_kept_out_while_real_uses_go_on(
    site, protect, name, family, kind, port, source_port, action
):
    older = connect(site.internet, family.server)
    daemon = protect()
    with older, site.flood(name, family):
        flood = wait_for_flood(daemon, kind)
        assert (flood["port"], flood["source_port"], flood["action"]) == (port, source_port, action)
        wait_for_defence(site)
        assert echoes(older)
        assert clients_served(site, family) == 10
        assert connects_at_once(site.server, family.router)
        assert served(lambda _: asks(site.server, family.router)) == 20
        assert served(lambda _: asks(site.server, family.router, reply_bytes=4000)) == 20
        assert {each["kind"] for each in current_floods(daemon)} <= {kind}


def test_a_flood_is_reported_from_start_to_end(site, protect):
    daemon = protect()
    assert daemon.cli("floods").stdout == "No floods.\n"
    with site.flood("SYN"):
        wait_until(lambda: daemon.metric("headgate_edge_floods", kind="syn") == 1, "the metric")
        wait_until(lambda: "ongoing" in daemon.cli("floods").stdout, "the listing")
        assert "FLOOD syn port 80" in daemon.cli("top").stdout
        assert "a flood is going on" in str(daemon.cli_json("status")["warnings"])
    wait_until(lambda: not current_floods(daemon), "the end")
    flood = daemon.cli_json("floods")["floods"][-1]
    assert flood["started_at"] <= flood["ended_at"] and flood["peak_per_second"] > 1000
    assert "flood started kind=syn port=80 action=answered" in daemon.log
    assert "flood ended kind=syn port=80" in daemon.log
    assert daemon.metric("headgate_edge_floods") == 0

    answered = daemon.metric("headgate_edge_packets_total", reason="syn_answered")
    assert clients_served(site, IPV4) == 10
    assert daemon.metric("headgate_edge_packets_total", reason="syn_answered") == answered > 0

    daemon.stop()
    daemon.start()
    wait_until(lambda: daemon.cli_json("floods")["floods"], "the floods from before the restart")
    assert daemon.log.count("flood ended") == daemon.log.count("flood started")


@pytest.mark.parametrize(
    ("family", "options"),
    [
        (IPV4, {}),
        (IPV6, {}),
        (IPV4, {"rate": 100}),
        (IPV4, {"varied": False, "source-port": 4000}),
    ],
    ids=["ipv4", "ipv6", "slow", "repeated"],
)
def test_forging_a_customers_address_spends_none_of_its_budget(site, protect, family, options):
    daemon = protect(syn_limit(per="ip", rate="1/h", burst=20))
    customer = family.client(7)
    with site.flood("SYN", family, customer, **options):
        wait_for_flood(daemon, "syn")
        if "rate" not in options:
            # The customer's kernel resets the challenges, so twice the flood is sent.
            wait_for_defence(site)
        assert served(lambda _: connects_at_once(site.internet, family.server, customer)) == 20
        with pytest.raises(TimeoutError):
            connect(site.internet, family.server, customer, timeout_s=0.3)


def test_a_syn_that_is_forged_with_a_clients_port_does_not_void_its_proof(site, protect):
    protect()
    with site.internet.inside():
        raw = socket.socket(socket.AF_INET6, socket.SOCK_RAW, socket.IPPROTO_TCP)

    def is_accepted(sequence):
        """The client's kernel resets whatever answers."""
        syn = struct.pack("!HHIIHHHH", 4000, 80, sequence, 0, 0x5002, 1000, 0, 0)
        raw.sendto(syn, (IPV6.server, 0))
        return struct.unpack_from("!I", raw.recv(100), 8)[0] == sequence + 1

    with raw, site.flood("SYN"):
        raw.settimeout(PATIENCE_S)
        raw.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_CHECKSUM, 16)
        raw.bind((IPV6.client(7), 0))
        wait_for_defence(site)
        real, forged = 1 << 20, 1 << 20 | 1 << 16
        assert [is_accepted(each) for each in (real, forged, real)] == [False, False, True]


@pytest.mark.parametrize("rate", [200, 20_000])
@pytest.mark.parametrize("is_busy", [False, True], ids=["quiet", "busy"])
def test_the_default_limit_hides_no_forged_address(site, protect, rate, is_busy):
    """It passes 17 of the forged SYNs a second, and others may complete far more handshakes."""
    daemon = protect()
    customer, others = IPV4.client(255), itertools.cycle(range(1, 250))

    def is_found():
        for _ in range(50 if is_busy else 0):
            connect(site.internet, IPV4.server, IPV4.client(next(others))).close()
        return any(flood["kind"] == "syn" for flood in current_floods(daemon))

    for _ in range(2):  # the second finds the bucket drained, and the samples sparse
        with site.flood("SYN", IPV4, customer, rate=rate):
            wait_until(is_found, "the flood")
            assert served(lambda _: connects_at_once(site.internet, IPV4.server, customer)) == 20
        wait_until(lambda: not current_floods(daemon), "its end")


def test_first_fragments_to_an_open_port_spare_its_senders_and_the_other_version(site, protect):
    daemon = protect()

    def sends_fragments(family):
        with site.internet.inside():
            sender = socket.socket(family.socket_family, socket.SOCK_DGRAM)
        with sender:
            sender.settimeout(5)
            sender.sendto(b"10".ljust(4000), (family.server, 7))
            return len(sender.recv(100)) == 10

    assert sends_fragments(IPV4)
    with site.flood("first fragments"):
        wait_for_flood(daemon, "fragments")
        wait_for_defence(site)
        assert served(lambda _: sends_fragments(IPV4)) == 20
        assert served(lambda _: sends_fragments(IPV6)) == 20


def test_packets_that_hide_their_ports_spend_no_budget(site, protect):
    protect(syn_limit(per="ip", rate="10/s", burst=50))
    customer = IPV4.client(7)
    addresses = socket.inet_aton(customer) + socket.inet_aton(IPV4.server)
    # The kernel fills in the length and the checksum.
    packet = struct.pack("!B7xBB2x", 0x45, 64, socket.IPPROTO_TCP) + addresses + bytes(2)
    with site.internet.inside():
        forger = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW)
    with forger:
        for _ in range(200):
            forger.sendto(packet, (IPV4.server, 0))
    for _ in range(20):
        with connect(site.internet, IPV4.server, customer) as connection:
            assert retransmissions(connection) == 0


def test_forged_syns_spend_no_shared_budget(site, protect):
    daemon = protect(syn_limit(per="host", rate="500/s"))
    with site.flood("SYN"):
        wait_for_flood(daemon, "syn")
        wait_until(lambda: served(lambda _: connect(site.internet, IPV4.server).close() or 1), "it")
        assert clients_served(site, IPV4, tries=50) == 50


def test_clients_that_connect_all_at_once_are_held_to_their_limit(site, protect):
    daemon = protect(syn_limit(per="ip", rate="1/h", burst=5))

    def visit(_):
        return served(lambda _: connect(site.internet, IPV4.server, timeout_s=2).close() or 1, 1)

    with site.flood("SYN"), ThreadPoolExecutor(30) as clients:
        wait_for_flood(daemon, "syn")
        assert sum(clients.map(visit, range(30))) == 5


def test_an_answer_is_no_larger_than_its_syn_and_has_a_token_behind_it(site, protect):
    daemon = protect()
    with site.flood("SYN", varied=False):
        wait_for_flood(daemon, "syn")
        wait_for_defence(site)
        with site.internet.inside():
            tap = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM)
        with tap:
            tap.bind((site.wire.peer, 0x0800))
            tap.settimeout(10)
            packets = (tap.recv(2000) for _ in range(5000))
            # The kernel still repeats its own answers to the first SYNs, which acknowledge 1.
            answers = [p for p in packets if p[28:32] != struct.pack("!I", 1)]
    assert answers and {(len(p), p[33]) for p in answers} == {(40, 0x12)}
    tokens = [struct.unpack("!i", p[28:32])[0] for p in answers]
    assert all(-65536 < token <= 0 for token in tokens) and len(set(tokens)) > len(tokens) / 2


def test_a_rush_of_real_traffic_is_no_flood(site, protect):
    daemon = protect(syn_limit(per="ip", rate="100/s"))

    def rush(number):
        source = IPV4.client(number % 250 + 1)
        with connect(site.internet, IPV4.server, source) as connection:
            return echoes(connection) and asks(site.server, IPV4.router, reply_bytes=20000)

    with ThreadPoolExecutor(4) as clients:
        assert all(clients.map(rush, range(4000)))
    # Nor is one real client that is over its limit.
    served(lambda _: connect(site.internet, IPV4.server, timeout_s=0.001).close(), 1000)
    assert daemon.metric("headgate_edge_packets_total", reason="ip") > 0
    assert_untouched(daemon)


def test_another_port_and_edge_allow_are_left_alone(site, protect):
    daemon = protect(edge_config(allow=[IPV4.client(9)]))
    with site.flood("SYN", port=81):
        assert wait_for_flood(daemon, "syn")["port"] == 81
        assert clients_served(site, IPV4) == 10
        with pytest.raises(ConnectionRefusedError):
            connect(site.internet, IPV4.server, IPV4.client(9), port=81)
    # A challenged client would have sent a reset.
    assert daemon.metric("headgate_edge_packets_total", reason="syn_flood") == 0


def test_shadow_reports_and_off_does_nothing(site, protect):
    daemon = protect(edge_config(floods={"mode": "shadow", "udp": "off"}))
    with site.flood("SYN"), site.flood("reflection"):
        assert wait_for_flood(daemon, "syn")["action"] == "shadow"
        assert site.share_let_in(10000) > 0.9
        assert {flood["kind"] for flood in current_floods(daemon)} == {"syn"}
        daemon.configure(edge_config(floods="on"))
        daemon.cli("reload")
        wait_for_defence(site)
        daemon.configure(edge_config(floods="off"))
        daemon.cli("reload")
        assert site.share_let_in() > 0.9


def test_a_flood_in_shadow_mode_stays_so_after_a_restart(site, protect):
    daemon = protect(edge_config(floods="shadow"))
    with site.flood("reflection"):
        wait_for_flood(daemon, "udp")
    wait_until(lambda: not current_floods(daemon), "the end")
    daemon.stop()
    daemon.configure(edge_config(floods="on"))
    daemon.start()
    floods = wait_until(lambda: daemon.cli_json("floods")["floods"], "the flood")
    assert {flood["action"] for flood in floods} == {"shadow"}


def test_floods_start_and_end_while_the_daemon_is_stopped(site, protect):
    daemon = protect()
    daemon.kill()
    with site.flood("SYN"), site.flood("ACK"), site.flood("reflection"):
        wait_for_defence(site)
        assert clients_served(site, IPV4) == 10
        with ThreadPoolExecutor(1) as starter:
            started = starter.submit(daemon.start)
            for number in itertools.count(20):
                assert clients_served(site, IPV4, first=number % 200, tries=1) == 1
                if started.done():
                    break
                time.sleep(0.02)
        wait_until(lambda: len(current_floods(daemon)) == 3, "all three to be listed")
        daemon.kill()

    def lets_strays_in():
        before = site.arrivals()[1]
        with site.flood("ACK", count=50, rate=500) as sender:
            sender.wait()
        return site.arrivals()[1] >= before + 50

    wait_until(lets_strays_in, "the defence to end")


@families
def test_a_container_behind_dnat_is_served_and_connects_out(site, protect, make_namespace, family):
    container = make_namespace()
    site.add_container(container)
    firewall(site.server, PUBLISH_CONTAINER)
    daemon = protect()

    def assert_all_works():
        assert clients_served(site, family, first=next(firsts)) == 10
        assert served(lambda _: connects_at_once(container, family.router), 10) == 10
        assert served(lambda _: asks(container, family.router, reply_bytes=4000), 10) == 10
        # Until conntrack has shown that the port is forwarded, a datagram may have to be repeated.
        wait_until(lambda: asks(site.internet, family.server, port=7, timeout_s=0.2), "UDP")

    firsts = itertools.count(1, 20)
    wait_until(
        lambda: served(lambda _: connect(container, family.router, timeout_s=1).close() or 1, 1),
        "a route",
    )
    assert_all_works()
    assert_untouched(daemon)
    with (
        site.flood("SYN", family, rate=5000),
        site.flood("ACK", family, rate=5000),
        site.flood("SYN-ACK", family, rate=5000),
        site.flood("reflection", family, rate=5000),
    ):
        wait_for_defence(site)
        assert_all_works()


def test_strict_conntrack(site, protect):
    firewall(
        site.server,
        "chain in { type filter hook input priority 0; ct state invalid drop; }",
    )
    set_kernel(site.server, "netfilter/nf_conntrack_tcp_loose", 0)
    daemon = protect()
    assert clients_served(site, IPV4) == 10
    with site.flood("SYN"), site.flood("ACK"):
        wait_for_flood(daemon, "syn")
        wait_for_defence(site)
        assert clients_served(site, IPV4, first=20) == 10


SWALLOW_RESETS = "chain out { type filter hook output priority 0; tcp flags & rst == rst drop; }"


def test_a_client_whose_firewall_swallows_resets_gets_in_by_retransmitting(site, protect):
    daemon = protect()
    with site.flood("SYN"):
        wait_for_flood(daemon, "syn")
        assert clients_served(site, IPV4, tries=1) == 1
        firewall(site.internet, SWALLOW_RESETS)
        with ThreadPoolExecutor(8) as clients:
            sources = map(IPV4.client, range(10, 18))
            for each in clients.map(lambda s: connect(site.internet, IPV4.server, s), sources):
                with each:
                    assert echoes(each)
        # Another client has shown that answers arrive.
        assert daemon.cli_json("floods")["stood_down"] == []
        wait_for_defence(site)


def test_resets_from_forged_hosts_show_that_answers_arrive(site, protect):
    firewall(site.internet, SWALLOW_RESETS.replace("tcp flags", "ip saddr 198.19.0.0/25 tcp flags"))
    daemon = protect()
    with site.flood("SYN"), site.flood("SYN", source="198.19.0.128/25", rate=200):
        wait_for_flood(daemon, "syn")
        with ThreadPoolExecutor(8) as clients:
            sources = map(IPV4.client, range(10, 18))
            for each in clients.map(lambda s: connect(site.internet, IPV4.server, s), sources):
                each.close()
        wait_for_defence(site)
        assert daemon.cli_json("floods")["stood_down"] == []


@families
def test_such_a_client_gets_a_cookie_when_forgers_retransmit_too(site, protect, family):
    set_kernel(site.server, "ipv4/tcp_syncookies", 2)
    daemon = protect()
    forged = "100.64.0.0/18" if family is IPV4 else "2001:db8:1000::/114"
    with site.flood("SYN", family, forged, varied=False, **{"source-port": 4000}):
        wait_for_flood(daemon, "syn")
        assert clients_served(site, family, tries=1) == 1
        firewall(site.internet, SWALLOW_RESETS)
        wait_for_defence(site)

        def scales_its_window(number):
            with connect(site.internet, family.server, family.client(number)) as connection:
                assert echoes(connection)
                return connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 8)[5] & 4

        def paced(number):
            time.sleep(number % 10 / 30)
            return scales_its_window(number)

        with ThreadPoolExecutor(10) as clients:
            assert not all(list(clients.map(paced, range(10, 20))))


@pytest.mark.extended
def test_a_client_with_another_tcp_stack(site, protect, tmp_path):
    libraries = "/usr/share/gocode"
    if not os.path.isdir(f"{libraries}/src/gvisor.dev"):
        needs.missing("golang-gvisor-gvisor-dev")
    client = tmp_path / "client"
    run(
        [
            needs.program("/usr/lib/go-1.19/bin/go"),
            "build",
            "-o",
            client,
            ROOT / "tests/integration/netstack_client/main.go",
        ],
        env=os.environ | {"GO111MODULE": "off", "GOPATH": libraries},
        timeout=600,
    )
    daemon = protect()
    with site.flood("SYN", rate=3000):
        wait_for_flood(daemon, "syn")
        for number in range(10, 15):
            source = f"{IPV4.network}{number}"
            began = time.monotonic()
            assert (
                site.internet.run(client, site.wire.peer, source, IPV4.server).stdout
                == GREETING.decode()
            )
            print(f"served after {time.monotonic() - began:.2f} s")
    assert daemon.metric("headgate_edge_packets_total", reason="syn_flood") >= 5  # its resets
    assert daemon.cli_json("floods")["stood_down"] == []


def test_it_stands_down_where_answers_are_lost(site, protect):
    site.deliver_answers(False)
    daemon = protect(syn_limit(per="host", rate="500/s"))
    with site.flood("SYN"):
        wait_for_flood(daemon, "syn")
        with ThreadPoolExecutor(4) as clients:
            sources = map(IPV4.client, range(100, 104))
            for each in clients.map(lambda s: connect(site.internet, IPV4.server, s), sources):
                each.close()
        wait_until(lambda: "from edge0 do not reach" in daemon.cli("floods").stdout, "the note")
        assert wait_for_flood(daemon, "syn")["action"] == "passed"
        assert clients_served(site, IPV4) == 10
    assert "the syn flood defence stands down" in daemon.log


def test_stateless_nat_is_no_flood_however_busy(wire, start_daemon, make_namespace):
    site = Site(wire, listens=False)
    container = make_namespace()
    site.add_container(container)
    firewall(
        site.server,
        f"""chain in {{ type filter hook prerouting priority raw;
              ip daddr {IPV4.server} ip daddr set 10.0.0.2 notrack; }}
            chain out {{ type filter hook postrouting priority raw;
              ip saddr 10.0.0.2 ip saddr set {IPV4.server}; }}""",
    )
    daemon = start_daemon(edge_config(), host=site.server)

    def visit(number):
        with connect(site.internet, IPV4.server, IPV4.client(number % 250 + 1)) as connection:
            return echoes(connection) and asks(site.internet, IPV4.server, port=7)

    def says_so():
        assert all(map(visit, range(500)))
        return "stateless NAT" in daemon.cli("floods").stdout

    wait_until(says_so, "the defence to stand down")
    assert all(map(visit, range(4000)))
    assert_untouched(daemon)


def test_what_the_host_routes_is_left_alone(site, protect, make_namespace):
    site.add_container(make_namespace())
    run_ip(site.internet, f"route add 10.0.0.0/24 via {IPV4.server}")
    daemon = protect(edge_config())
    with site.flood("SYN", to="10.0.0.2"), site.flood("ACK", to="10.0.0.2"):
        assert site.share_let_in(20000) > 0.9
        assert connects_at_once(site.internet, "10.0.0.2")
    assert_untouched(daemon)
