"""A server with real clients, and forged floods to send at it."""

from __future__ import annotations

import json
import select
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from harness import FLOOD, PATIENCE_S, Namespace, wait_until
from traffic import Wire

GREETING = b"hello"
_RETRANSMISSIONS_OFFSET = 100  # in struct tcp_info


@dataclass(frozen=True)
class Family:
    name: str
    socket_family: socket.AddressFamily
    network: str  # followed by a host's number
    prefix_length: int
    forged: str

    @property
    def server(self) -> str:
        return f"{self.network}1"

    @property
    def router(self) -> str:
        return f"{self.network}2"

    def client(self, number: int) -> str:
        """Each is a client of its own to a limit per ip, which takes a /64 for one."""
        return f"198.19.0.{number}" if self.name == "ipv4" else f"2001:db8:c:{number}::1"


IPV4 = Family("ipv4", socket.AF_INET, "198.18.0.", 24, "100.64.0.0/10")
IPV6 = Family("ipv6", socket.AF_INET6, "2001:db8:ffff::", 64, "2001:db8:1000::/36")

# The options of the flood tool, by name.
FLOODS: dict[str, dict[str, Any]] = {
    "SYN": {},
    "ACK": {"flags": 0x10},
    "SYN-ACK": {"flags": 0x12, "source-port": 443, "port": 0},
    "RST": {"flags": 0x04},
    "reflection": {"udp": True, "source-port": 53, "port": 0, "size": 512},
    "random UDP": {"udp": True, "port": 0},
    "fragments": {"udp": True, "fragment": "later", "size": 1000},
    "first fragments": {"udp": True, "fragment": "first", "port": 7, "size": 1000},
}

PUBLISH_CONTAINER = """
chain in {
  type nat hook prerouting priority -100;
  iif edge0 meta l4proto { tcp, udp } th dport { 80, 7 } dnat ip to 10.0.0.2
  iif edge0 meta l4proto { tcp, udp } th dport { 80, 7 } dnat ip6 to fd00::2
}
chain out { type nat hook postrouting priority 100; oif edge0 masquerade; }
"""


def family_of(address: str) -> Family:
    return IPV6 if ":" in address else IPV4


def set_kernel(host: Namespace, setting: str, value: int) -> None:
    with host.inside(), open(f"/proc/sys/net/{setting}", "w") as file:
        file.write(str(value))


def kernel_counters(host: Namespace) -> dict[str, int]:
    with host.inside(), open("/proc/thread-self/net/snmp") as ipv4:
        lines = [line.split() for line in ipv4]
    with host.inside(), open("/proc/thread-self/net/snmp6") as ipv6:
        counters = {name: int(value) for name, value in map(str.split, ipv6)}
    for names, values in zip(lines[::2], lines[1::2], strict=True):
        for name, value in zip(names[1:], values[1:], strict=True):
            counters[names[0][:-1] + name] = int(value)
    return counters


def firewall(host: Namespace, chains: str) -> None:
    host.run("nft", "-f", "-", input=f"table inet test {{\n{chains}\n}}\n")


def run_ip(host: Namespace, *commands: str) -> None:
    host.run("ip", "-batch", "-", input="\n".join(commands))


@contextmanager
def serving_on(host: Namespace, tcp_port: int | None, udp_port: int) -> Iterator[None]:
    """Greets each connection and echoes its data. Answers a datagram with as many bytes as it
    asks for."""
    with ExitStack() as stack, host.inside():
        datagrams = stack.enter_context(socket.socket(socket.AF_INET6, socket.SOCK_DGRAM))
        datagrams.bind(("::", udp_port))
        sockets = {datagrams.fileno(): datagrams}
        listener = None
        if tcp_port:
            listener = socket.create_server(
                ("::", tcp_port), family=socket.AF_INET6, dualstack_ipv6=True, backlog=4096
            )
            sockets[listener.fileno()] = listener
        ready = stack.enter_context(select.epoll())
        for descriptor in sockets:
            ready.register(descriptor, select.EPOLLIN)
        stopped = threading.Event()

        def attend(each: socket.socket) -> None:
            if each is datagrams:
                request, sender = each.recvfrom(100)
                each.sendto(bytes(int(request)), sender)
            elif each is listener:
                connection = each.accept()[0]
                sockets[connection.fileno()] = connection
                ready.register(connection, select.EPOLLIN)
                connection.send(GREETING)
            elif data := each.recv(65536):
                each.sendall(data)
            else:
                sockets.pop(each.fileno()).close()

        def serve() -> None:
            while not stopped.is_set():
                for descriptor, _ in ready.poll(0.05):
                    with suppress(OSError, ValueError):
                        attend(sockets[descriptor])
            for each in sockets.values():
                each.close()

        thread = threading.Thread(target=serve)
        thread.start()
        running = stack.pop_all()
    with running:
        try:
            yield
        finally:
            stopped.set()
            thread.join()


def connect(
    host: Namespace, to: str, source: str = "", port: int = 80, timeout_s: float = PATIENCE_S
) -> socket.socket:
    """Returns once the server has greeted."""
    with host.inside():
        connection = socket.socket(family_of(to).socket_family)
    try:
        connection.settimeout(timeout_s)
        connection.bind((source, 0))
        connection.connect((to, port))
        if connection.recv(len(GREETING)) != GREETING:
            raise ConnectionError("no greeting")
    except OSError:
        connection.close()
        raise
    return connection


def echoes(connection: socket.socket) -> bool:
    connection.sendall(b"ping")
    return connection.recv(4) == b"ping"


def retransmissions(connection: socket.socket) -> int:
    return connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 104)[_RETRANSMISSIONS_OFFSET]


def connects_at_once(host: Namespace, to: str, source: str = "") -> bool:
    """Whether it is served before a SYN's timeout. Linux repeats a challenged SYN at once, so that
    is one retransmission, and the count tells on a machine of any speed."""
    with connect(host, to, source) as connection:
        return retransmissions(connection) <= 1 and echoes(connection)


def asks(
    host: Namespace, to: str, reply_bytes: int = 100, port: int = 53, timeout_s: float = 5
) -> bool:
    """Whether one datagram from a new port gets its reply."""
    with host.inside():
        asker = socket.socket(family_of(to).socket_family, socket.SOCK_DGRAM)
    with asker, suppress(TimeoutError):
        asker.settimeout(timeout_s)
        asker.sendto(b"%d" % reply_bytes, (to, port))
        return len(asker.recv(65536)) == reply_bytes
    return False


class Site:
    """The wire's server with an address of each family, and the rest of the internet at its other
    end. Each side serves TCP on port 80, and UDP on port 7 or 53."""

    def __init__(self, wire: Wire, listens: bool = True) -> None:
        self.wire = wire
        self.server, self.internet = wire.server, wire.client
        for host, interface, peer, other in (
            (self.server, wire.interface, wire.peer, self.internet),
            (self.internet, wire.peer, wire.interface, self.server),
        ):
            mac = json.loads(other.ip(f"-json link show {peer}"))[0]["address"]
            commands = []
            for family in (IPV4, IPV6):
                own, neighbour = family.server, family.router
                if host is self.internet:
                    own, neighbour, self.mac = neighbour, own, mac
                    clients = "198.19.0.0/24" if family is IPV4 else "2001:db8:c::/48"
                    commands.append(f"route add local {clients} dev lo")
                flags = "nodad" if family is IPV6 else ""
                commands.append(f"address add {own}/{family.prefix_length} dev {interface} {flags}")
                commands.append(f"neighbour replace {neighbour} lladdr {mac} dev {interface}")
                if host is self.server:
                    commands.append(f"route add default via {neighbour}")
            run_ip(host, *commands)
        set_kernel(self.internet, "ipv6/ip_nonlocal_bind", 1)
        self.deliver_answers(True)
        wire.cleanup.enter_context(serving_on(self.server, 80 if listens else None, 7))
        wire.cleanup.enter_context(serving_on(self.internet, 80, 53))

    def deliver_answers(self, is_on: bool) -> None:
        """A veth loses what its peer sends by XDP_TX, unless it has GRO."""
        self.internet.run("ethtool", "-K", self.wire.peer, "gro", "on" if is_on else "off")

    def add_container(self, container: Namespace) -> None:
        """Puts it behind the server, at 10.0.0.2 and fd00::2."""
        self.server.link("inner0", container, "eth0")
        run_ip(
            self.server,
            "address add 10.0.0.1/24 dev inner0",
            "address add fd00::1/64 dev inner0 nodad",
            "address add fe80::1/64 dev inner0 nodad",
        )
        run_ip(
            container,
            "address add 10.0.0.2/24 dev eth0",
            "address add fd00::2/64 dev eth0 nodad",
            "route add default via 10.0.0.1",
            "route add default via fd00::1",
        )
        set_kernel(self.server, "ipv4/ip_forward", 1)
        set_kernel(self.server, "ipv6/conf/all/forwarding", 1)
        self.wire.cleanup.enter_context(serving_on(container, 80, 7))

    @contextmanager
    def flood(
        self, name: str, family: Family = IPV4, source: str = "", **options: Any
    ) -> Iterator[subprocess.Popen[str]]:
        defaults = {"rate": 10_000, "duration": 10 * PATIENCE_S, "source-port": 0, "varied": True}
        fixed = {"mac": self.mac, "to": family.server, "seed": time.monotonic_ns()}
        words = [
            f"--{key}" if value is True else f"--{key}={value}"
            for key, value in (defaults | fixed | FLOODS[name] | options).items()
            if value is not False
        ]
        words += ["-i", self.wire.peer, "--from", source or family.forged]
        with self.internet.spawn(
            "nice", "-n", "-15", FLOOD, *words, stdout=subprocess.PIPE
        ) as sender:
            try:
                yield sender
            finally:
                sender.terminate()

    def arrivals(self) -> tuple[int, int]:
        """Packets so far: sent to the server, and taken in by its kernel."""
        with self.internet.inside(), open("/proc/thread-self/net/dev") as devices:
            (line,) = (each for each in devices if each.lstrip().startswith(f"{self.wire.peer}:"))
        counters = kernel_counters(self.server)
        return int(line.split()[10]), counters["IpInReceives"] + counters["Ip6InReceives"]

    def share_let_in(self, packets: int = 3000) -> float:
        """Of the next packets that are sent to the server."""
        sent, taken = self.arrivals()
        wait_until(lambda: self.arrivals()[0] >= sent + packets, "the flood")
        sent_now, taken_now = self.arrivals()
        return (taken_now - taken) / (sent_now - sent)


def current_floods(daemon: Any) -> list[dict[str, Any]]:
    floods = daemon.control("GET", "/v1/floods").json["floods"]
    return [flood for flood in floods if flood["ended_at"] is None]


def wait_for_flood(daemon: Any, kind: str) -> dict[str, Any]:
    def of_kind() -> list[dict[str, Any]]:
        return [flood for flood in current_floods(daemon) if flood["kind"] == kind]

    return wait_until(of_kind, f"a flood of kind {kind}")[0]


def served(attempt: Callable[[int], object], tries: int = 20) -> int:
    """How many succeed, of attempts that are numbered from 1."""
    successes = 0
    for number in range(1, tries + 1):
        with suppress(OSError):
            successes += bool(attempt(number))
    return successes
