"""`headgate replay` on packet captures."""

import functools
import gzip
import ipaddress
import json
import random
import signal
import struct
import subprocess

import pytest

import needs
from harness import PATIENCE_S, wait_until
from traffic import SERVER_IPV4, SERVER_IPV6, edge_config, one_rule

START = 1798221600
ETHERNET, RAW, COOKED, COOKED_2 = 1, 101, 113, 276
SNAP_BYTES = 96


def syn(source, to=None, port=80, size=60):
    """An IP packet of that many bytes."""
    to = to or (SERVER_IPV6 if ":" in source else SERVER_IPV4)
    ends = ipaddress.ip_address(source).packed + ipaddress.ip_address(to).packed
    if ":" in source:
        header = struct.pack("!IHBB", 6 << 28, size - 40, 6, 64)
    else:
        header = struct.pack("!HHIBBH", 0x4500, size, 0, 64, 6, 0)
    return (header + ends + struct.pack("!HH8xH", 40000, port, 0x5002)).ljust(size, b"\0")


def framed(link, packet, direction=0):
    protocol = 0x0800 if packet[0] >> 4 == 4 else 0x86DD
    return {
        ETHERNET: struct.pack("!12xHHH", 0x8100, 7, protocol),
        RAW: b"",
        COOKED: struct.pack("!HHH8xH", direction, 1, 6, protocol),
        COOKED_2: struct.pack("!HHIHBB8x", protocol, 0, 2, 1, direction, 6),
    }[link] + packet


def pcap(link, frames, snap=SNAP_BYTES):
    """`frames` are pairs of seconds and bytes."""
    parts = [struct.pack("<IHHQII", 0xA1B2C3D4, 2, 4, 0, snap, link)]
    for second, frame in frames:
        when = divmod(round((START + second) * 1e6), 1_000_000)
        parts += [struct.pack("<IIII", *when, len(frame[:snap]), len(frame)), frame[:snap]]
    return b"".join(parts)


def pcapng(link, frames):
    def block(kind, body):
        body += bytes(-len(body) % 4)
        return struct.pack(">II", kind, len(body) + 12) + body + struct.pack(">I", len(body) + 12)

    parts = [block(0x0A0D0D0A, struct.pack(">IHHq", 0x1A2B3C4D, 1, 0, -1))]
    parts.append(block(1, struct.pack(">HHI", link, 0, 65535)))
    for second, frame in frames:
        header = struct.pack(">IQII", 0, round((START + second) * 1e6), len(frame), len(frame))
        parts.append(block(6, header + frame))
    return b"".join(parts)


@pytest.fixture
def replay(make_daemon):
    needs.root()

    def run(capture, config, *flags):
        files = {"traffic": capture, "asn.csv": "198.51.100.0/24,64500,Example\n"}
        host = make_daemon(config, files=files)
        report = host.cli_json("replay", host.folder / "traffic", *flags)
        assert not host.pin_dir.exists()
        return report

    return run


@pytest.mark.parametrize(
    ("write", "link"),
    [(pcap, ETHERNET), (pcap, RAW), (pcap, COOKED), (pcapng, COOKED_2), (pcapng, ETHERNET)],
)
def test_reports_by_rule_and_client_on_the_captures_clock(replay, write, link):
    limits = [{"rate": "1/h", "burst": 2}, {"per": "asn", "rate": "1/day", "shadow": True}]
    rules = [
        {"name": "web", "ports": [80], "syn": True, "limits": limits},
        {"name": "bulk", "ports": [81], "limits": [{"rate": "1kB/h", "burst": "5kB"}]},
    ]
    config = edge_config(networks=["asn.csv"], deny=["203.0.113.0/24"], rules=rules)
    packets = [(0, syn("198.51.100.1"))] * 5 + [(1, syn("203.0.113.1")), (1, syn("::1", port=22))]
    packets += [(2, syn(f"2001:db8::{host}", port=81, size=1400)) for host in range(5)]
    packets += [(3599.999, syn("198.51.100.1")), (3600, syn("198.51.100.1"))]
    capture = write(link, [(second, framed(link, packet)) for second, packet in packets])

    report = replay(gzip.compress(capture) if link == RAW else capture, config)
    assert (report["total"], report["passed"], report["refused"]) == (14, 7, 7)
    assert [(each["rule"], each["passed"], each["refused"]) for each in report["rules"]] == [
        ("web", 3, 4),
        ("bulk", 3, 2),
        (None, 1, 1),
    ]
    assert {tuple(each.values()) for each in report["limits"]} == {
        ("ip", False, 4, "web"),
        ("asn", True, 2, "web"),
        ("ip", False, 2, "bulk"),
        ("deny", False, 1, None),
    }
    assert [
        (each["client"], each["refused"], each["asn_name"]) for each in report["most_refused"]
    ] == [
        ("198.51.100.1", 4, "Example"),
        ("2001:db8::/64", 2, None),
        ("203.0.113.1", 1, None),
    ]
    assert report["warnings"] == []
    assert "edge.floods" in report["notes"][0]


def test_only_arriving_packets_count(replay):
    config = edge_config(rules=one_rule(rate="1/h"))
    talk = [(syn("198.51.100.1"), 0), (syn(SERVER_IPV4, to="198.51.100.1"), 4)] * 3
    cooked, ethernet = (
        pcap(link, [(0, framed(link, *each)) for each in talk]) for link in (COOKED, ETHERNET)
    )
    for report in replay(cooked, config), replay(ethernet, config, "--to", SERVER_IPV4):
        assert (report["total"], report["refused"], report["skipped"]) == (3, 2, 3)
        assert report["warnings"] == []
    assert "both directions" in replay(ethernet, config)["warnings"][0]


def test_damage_is_counted_and_named(replay):
    frames = [(second, framed(RAW, syn("198.51.100.1"))) for second in (100, 99.9, 0, 101, 102)]
    report = replay(pcap(RAW, frames)[:-5], edge_config())
    assert (report["total"], report["out_of_order"], report["unreadable"]) == (3, 1, 1)
    assert report["first_unreadable"][0]["record"] == 5
    for capture, cause in [
        (pcap(RAW, frames, snap=24), "headers are cut off"),
        (pcap(105, frames), "link type is 802.11"),
        (pcap(RAW, []), "holds no records"),
        (pcap(RAW, [])[:10], "cannot read the capture"),
    ]:
        with pytest.raises(RuntimeError, match=f"(?s)exited with 2.*{cause}"):
            replay(capture, edge_config())


@pytest.mark.parametrize("limits", [None, ["1/s"], ["1kB/s", {"per": "host", "rate": "1M/s"}]])
def test_suggested_limits_keep_the_share_under_across_rules(replay, limits):
    rules = [{"name": f"to-{port}", "ports": [port], "limits": limits} for port in (80, 443)]
    config = edge_config(rules=rules) if limits else "edge: {networks: []}"
    chance = random.Random(1)
    frames = []
    for client in range(100):
        for port in (80, 443):
            at, pace = chance.uniform(0, 10), chance.uniform(1, 100)
            for _ in range(chance.randrange(1, 60)):
                at += chance.expovariate(pace)
                frames.append((at, syn(f"198.51.100.{client}", port=port, size=1000)))
    capture = pcap(RAW, sorted(frames))

    suggested = replay(capture, config, "--suggest", "92%")["suggestion"]["configuration"]
    assert 0 < len(replay(capture, suggested)["most_refused"]) <= 8


def test_a_replay_agrees_with_the_live_daemon(wire, start_daemon, cleanup):
    tcpdump = needs.program("tcpdump")
    web = [{"rate": "1000/s", "burst": 1000}, {"per": "asn", "rate": "3000/s", "burst": 3000}]
    rules = [
        {"name": "web", "syn": True, "limits": web},
        {"name": "bulk", "protocol": "udp", "limits": [{"rate": "1MB/s", "burst": "1MB"}]},
    ]
    config = edge_config(networks=["asn.csv"], deny=["203.0.113.0/24"], rules=rules)
    daemon = start_daemon(config, host=wire.server, files={"asn.csv": "198.18.0.0/16,64500\n"})

    # On the sending side, since a tap on the other sees only what XDP lets through.
    path = daemon.folder / "sent.pcap"
    options = f"-i {wire.peer} -Z root -s {SNAP_BYTES} -B 65536 -U --immediate-mode".split()
    tap = wire.client.spawn(tcpdump, *options, "-w", path, "tcp or udp", stderr=subprocess.PIPE)
    cleanup.enter_context(tap)
    cleanup.callback(tap.kill)
    assert "listening" in tap.stderr.readline()
    send = functools.partial(wire.start, tapped=True)
    flows = [
        send("198.51.100.1", rate=5000, count=7500),
        send("198.18.0.0/16", rate=8000, count=12000),
        send("2001:db8::/64", rate=4000, count=6000, udp=True, size=1000),
        send("198.51.100.2", rate=200, count=300),
        send("203.0.113.1", rate=200, count=300),
    ]
    outcomes = [flow.finish() for flow in flows]
    sent = sum(each.sent for each in outcomes)

    def complete_report():
        report = json.loads(daemon.cli("replay", path, "--json", check=False).stdout or "{}")
        return report if report.get("total") == sent else None

    report = wait_until(complete_report, "tcpdump to write all that was sent")
    tap.send_signal(signal.SIGINT)
    tap.wait(PATIENCE_S)

    arrived = sum(each.arrived for each in outcomes)
    print(f"sent {sent}, arrived {arrived}, replay passed {report['passed']}")
    assert report["passed"] == pytest.approx(arrived, rel=0.01)
    assert report["refused"] == pytest.approx(sent - arrived, rel=0.01)
    assert len(report["limits"]) == 4
    for limit in report["limits"]:
        labels = {"rule": limit["rule"] or "", "reason": limit["limit"], "verdict": "drop"}
        live = daemon.metric("headgate_edge_packets_total", **labels)
        print(limit, live)
        assert limit["refused"] == pytest.approx(live, rel=0.01)
