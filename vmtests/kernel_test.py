"""What depends on the kernel: its verifier, its drivers, and libxdp's dispatcher.

vmtests/run runs this inside each virtual machine. Starting the daemon takes seconds under
emulation, so each test checks several things.
"""

import ctypes
import os
import re
import time
from pathlib import Path

import pytest

from flooded_host import (
    IPV4,
    IPV6,
    PUBLISH_CONTAINER,
    Site,
    asks,
    connects_at_once,
    firewall,
    served,
    wait_for_flood,
)
from harness import run, wait_until
from traffic import Siege, allowance, edge_config

BLOCKED_BY_NEIGHBOUR = "203.0.113.99"
WELCOME = "198.51.100.9"
NEVER_BANNED = "198.51.100.10"
FLOOD_RATE = 3000  # just enough to be one, since an emulated host can take little more


@pytest.fixture
def virtio_wire(unplugged_wire):
    """The two NICs that vmtests/boot has joined."""
    wire = unplugged_wire
    nics = {
        path.read_text().strip(): path.parent.name
        for path in Path("/sys/class/net").glob("*/address")
    }
    ends = [
        (nics["02:00:00:00:00:01"], wire.server, wire.interface),
        (nics["02:00:00:00:00:02"], wire.client, wire.peer),
    ]
    for nic, host, name in ends:
        run(["ip", "link", "set", nic, "netns", str(host.pid), "name", name, "up"])
    yield wire
    for nic, host, name in ends:
        host.ip(f"link set {name} xdp off")
        host.ip(f"link set {name} netns {os.getpid()} name {nic}")


def interface_status(daemon):
    (status,) = daemon.control("GET", "/v1/status").json["interfaces"]
    return status


def reload(daemon, config):
    daemon.configure(config)
    answer = daemon.control("POST", "/v1/reload")
    assert answer.status == 200, answer.body


def dispatcher_pins(wire):
    return len(wire.server.run("find", "/sys/fs/bpf/xdp").stdout.splitlines())


def verified_instructions(program_id):
    descriptor = ctypes.CDLL("libbpf.so.1").bpf_prog_get_fd_by_id(program_id)
    details = Path(f"/proc/self/fdinfo/{descriptor}").read_text()
    os.close(descriptor)
    return int(re.search(r"verified_insns:\s+(\d+)", details)[1])


def throttling_config(**settings):
    """With eight limits a rule, of every kind, so that the verifier can prune none of the code."""
    generous = [{"per": per, "rate": "1Gbit/s"} for per in ("subnet", "country", "host")]
    generous += [{"per": "ip", "rate": f"100000/{span}s", "shadow": True} for span in range(1, 5)]
    narrow = {"protocol": "udp", "source_ports": [53], "from": ["tier:pro", "2001:db8::5"]}
    rules = [
        {"name": f"port-{port}", "ports": [port], "limits": generous, **narrow}
        for port in range(1, 3)
    ]
    for per, port in (("ip", 80), ("asn", 443)):
        limits = [{"per": per, "rate": "100/s", "burst": 500}, *generous]
        rules.append({"name": per, "protocol": "tcp", "ports": [port], "limits": limits})
    api = f"api: {{listen: ['127.0.0.1:$PORT'], allow: [{NEVER_BANNED}, '2001:db8::6']}}\n"
    return api + edge_config(networks=["asn.csv"], deny=[Siege.DENIED], rules=rules, **settings)


@pytest.mark.parametrize(("link", "mode"), [("wire", "generic"), ("virtio_wire", "native")])
def test_real_traffic_is_throttled(request, start_daemon, link, mode):
    wire = request.getfixturevalue(link)
    files = {"asn.csv": "2001:db8::/48,64500\n"}
    daemon = start_daemon(throttling_config(mode=mode), host=wire.server, files=files)
    assert (wire.attached()["name"], wire.attached()["mode"]) == ("xdp_dispatcher", mode)
    assert interface_status(daemon)["mode"] == mode

    flows = [
        wire.start("198.51.100.7", rate=600, duration=3),
        wire.start("2001:db8::/48", port=443, rate=600, duration=3),
        wire.start(WELCOME, rate=50, duration=3),
    ]
    *floods, quiet = (flow.finish() for flow in flows)
    judged_by = time.monotonic()
    # An emulated NIC delivers late, so the sender's clock only brackets the time that counts.
    for flood in floods:
        assert 0.9 * allowance([flood], 500, 100) <= flood.arrived < flood.sent
        assert flood.arrived <= 500 + 100 * (judged_by - flood.started)
    assert quiet.arrived == quiet.sent == 150
    assert daemon.control("POST", "/v1/bans", {"targets": ["198.51.100.8/30"]}).status == 200
    assert wire.arrivals(WELCOME, Siege.DENIED) + wire.arrivals(f"64:ff9b::{WELCOME}") == 0
    assert wire.arrivals(NEVER_BANNED) == 20


def test_restart_and_upgrade_under_traffic(virtio_wire, start_daemon):
    wire = virtio_wire
    daemon = start_daemon(Siege.config(), host=wire.server)
    siege = Siege(wire, rate=300)
    pins = dispatcher_pins(wire)

    for turn in range(3):
        reload(daemon, Siege.config(deny=[f"10.{turn}.0.0/16"]))
        if turn == 0:
            descriptors = daemon.descriptor_count()
    wait_until(lambda: daemon.descriptor_count() <= descriptors, "descriptors to be closed")

    # Each start loads the program anew and swaps it in, as a new release does.
    daemon.kill()
    daemon.configure(edge_config(interfaces=["edge0", "lo"], mode="native"))
    assert "cannot attach to lo in native mode" in daemon.cli("run", check=False).stderr
    before = wire.attached()["id"]
    daemon.configure(Siege.config(max_sources=20000))
    daemon.start()
    assert wire.attached()["id"] != before
    siege.lift()
    assert dispatcher_pins(wire) == pins
    assert wire.arrivals("10.2.0.1") == 20


def test_beside_xdp_filter(wire, start_daemon):
    def xdp_filter(*words):
        wire.server.run("xdp-filter", *words)

    def passing():
        return [
            each for each in (Siege.DENIED, BLOCKED_BY_NEIGHBOUR, WELCOME) if wire.arrivals(each)
        ]

    def load_neighbour():
        xdp_filter("load", "edge0", "--features", "ipv4")
        xdp_filter("ip", BLOCKED_BY_NEIGHBOUR, "--mode", "src")

    load_neighbour()
    daemon = start_daemon(Siege.config(), host=wire.server)
    assert interface_status(daemon)["dispatcher"] and wire.attached()["mode"] == "native"
    assert passing() == [WELCOME]

    siege = Siege(wire, rate=300)
    xdp_filter("unload", "edge0")
    load_neighbour()
    reload(daemon, Siege.config(deny=["10.0.0.0/8"]))
    siege.lift()
    assert passing() == [WELCOME]

    daemon.cli("detach")
    assert passing() == [Siege.DENIED, WELCOME]


def test_jumbo_frames_and_an_interface_that_comes_back(unplugged_wire, start_daemon):
    wire = unplugged_wire.plug("mtu 9000")
    rules = [{"name": "bytes", "limits": [{"per": "ip", "rate": "8bit/s", "burst": "94500B"}]}]
    daemon = start_daemon(edge_config(mode="native", rules=rules), host=wire.server)
    assert wire.arrivals(WELCOME, count=6, udp=True, size=9000) == 6
    pins = dispatcher_pins(wire)

    wire.server.ip("link delete edge0")
    wire.plug("mtu 9000")
    wait_until(lambda: wire.attached() and interface_status(daemon)["attached"], "the attachment")
    assert wire.arrivals(WELCOME, count=6, udp=True, size=9000) == 4
    assert dispatcher_pins(wire) == pins


@pytest.mark.parametrize("kind", ["dummy", "vrf table 7"])
def test_a_device_whose_traffic_xdp_misses_is_refused(make_namespace, make_daemon, kind):
    host = make_namespace()
    host.ip(f"link add edge0 type {kind}")
    refused = make_daemon(edge_config(), host=host).cli("validate", check=False)
    assert refused.returncode == 2 and "edge0 is a" in refused.stderr


def test_without_the_dispatcher(wire, make_daemon):
    """The verifier checks a program of its own by other rules than a member of a dispatcher."""
    files = {"asn.csv": "2001:db8::/48,64500\n"}
    # Nothing listens there, but with a store the program has one more lookup.
    config = throttling_config() + "store: {url: 'redis://127.0.0.1:1'}\n"
    daemon = make_daemon(config, host=wire.server, files=files)
    daemon.start(["env", "LIBXDP_SKIP_DISPATCHER=1"])
    assert wire.attached()["name"] == "headgate"
    # The kernel gives up at a million, and another policy or compiler needs room.
    assert verified_instructions(wire.attached()["id"]) < 400_000
    assert (wire.arrivals(Siege.DENIED), wire.arrivals(WELCOME)) == (0, 20)


@pytest.mark.parametrize(
    ("link", "mode", "family"), [("virtio_wire", "native", IPV4), ("wire", "generic", IPV6)]
)
def test_forged_floods_without_conntrack(request, start_daemon, link, mode, family):
    assert not Path("/sys/module/nf_conntrack").exists()
    site = Site(request.getfixturevalue(link))
    rules = [{"name": "web", "syn": True, "limits": [{"per": "ip", "rate": "1/h", "burst": 20}]}]
    daemon = start_daemon(edge_config(mode=mode, rules=rules), host=site.server)
    customer = family.client(7)
    with site.flood("SYN", family, customer, rate=200):
        wait_for_flood(daemon, "syn")
        assert served(lambda _: connects_at_once(site.internet, family.server, customer), 5) == 5
    for name, kind in (("ACK", "tcp"), ("reflection", "udp"), ("fragments", "fragments")):
        with site.flood(name, family, rate=FLOOD_RATE):
            wait_for_flood(daemon, kind)
            wait_until(lambda: site.share_let_in(1000) <= 0.05, f"the {kind} defence")
            assert connects_at_once(site.internet, family.server, family.client(8))
            assert asks(site.server, family.router, reply_bytes=4000)


def test_forged_floods_at_a_container_when_conntrack_comes_later(
    virtio_wire, make_namespace, start_daemon
):
    site = Site(virtio_wire)
    daemon = start_daemon(edge_config(), host=site.server)
    before = virtio_wire.attached()["id"]
    container = make_namespace()
    site.add_container(container)
    firewall(site.server, PUBLISH_CONTAINER)
    wait_until(lambda: virtio_wire.attached()["id"] != before, "a program that can ask conntrack")
    for name, kind in (("SYN", "syn"), ("SYN-ACK", "tcp"), ("reflection", "udp")):
        with site.flood(name, rate=FLOOD_RATE):
            wait_for_flood(daemon, kind)
            assert connects_at_once(site.internet, IPV4.server)
            assert connects_at_once(container, IPV4.router) and asks(container, IPV4.router)
