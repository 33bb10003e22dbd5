"""Players and floods on a UDP port that is open, counted at its socket.

One loop sends for all of them on one schedule. After a pause it catches up in the same order, so no
sender gains by a busy machine.
"""

from __future__ import annotations

import random
import socket
import struct
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from traffic import SERVER_IPV4, Wire

PORT = 4433
_SO_RCVBUFFORCE = 33
_PACKET_QDISC_BYPASS = (263, 20)


@dataclass(frozen=True)
class Crowd:
    """All come from 10.0.0.0/8. What is not given varies as it does among real players."""

    name: str
    per_second: int
    sources: int = 1 << 24
    ttl: int | None = None
    length: int | None = None


def _datagram(crowd: Crowd, mark: int, draw: random.Random) -> bytes:
    """`mark` is its last byte, which is beyond the reach of a pattern."""
    who = (1 + draw.randrange(crowd.sources)) * 0x9E3779 % (1 << 24)
    length = crowd.length or draw.randrange(100, 500)
    fields = [0x4500, length, draw.getrandbits(16), 0x4000, (crowd.ttl or 45 + who % 15) << 8 | 17]
    addresses = [10 << 8 | who >> 16, who & 0xFFFF]
    addresses += struct.unpack("!2H", socket.inet_aton(SERVER_IPV4))
    checksum = 0xFFFF - sum(fields + addresses) % 0xFFFF
    udp = [32768 + who % 28000, PORT, length - 20, 0]
    head = struct.pack("!14H", *fields, checksum, *addresses, *udp) + b"G1" + draw.randbytes(30)
    return head.ljust(length - 1, b"\0") + bytes([mark])


@dataclass
class Served:
    shares: dict[str, float]  # of each crowd's packets
    per_second: float  # of all


class Game:
    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._draw = random.Random(1)
        wire.server.ip(f"address add {SERVER_IPV4}/24 dev {wire.interface}")
        wire.server.ip(f"route add default dev {wire.interface}")
        with wire.server.inside():
            self._server = wire.cleanup.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        self._server.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 64 << 20)
        self._server.bind(("", PORT))
        self._server.setblocking(False)
        with wire.client.inside():
            sender = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM)
        self._sender = wire.cleanup.enter_context(sender)
        self._sender.setsockopt(*_PACKET_QDISC_BYPASS, 1)

    def play(self, *phases: tuple[float, Sequence[Crowd]]) -> Served:
        """Each phase is its seconds and its crowds. Only the last is counted."""
        schedule: list[tuple[float, bytes]] = []
        start = 0.0
        for number, (seconds, crowds) in enumerate(phases, 1):
            for place, crowd in enumerate(crowds, 1):
                mark = place if number == len(phases) else 0
                schedule += [
                    (start + seconds * self._draw.random(), _datagram(crowd, mark, self._draw))
                    for _ in range(int(seconds * crowd.per_second))
                ]
            start += seconds
        schedule.sort()
        self._send(schedule)

        arrived: Counter[int] = Counter()
        with suppress(BlockingIOError):
            while datagram := self._server.recv(2048):
                arrived[datagram[-1]] += 1
        shares = {
            crowd.name: arrived[place] / int(seconds * crowd.per_second)
            for place, crowd in enumerate(crowds, 1)
        }
        return Served(shares, (arrived.total() - arrived[0]) / seconds)

    def _send(self, schedule: list[tuple[float, bytes]]) -> None:
        link = (self._wire.peer, 0x0800, 0, 0, b"\xff" * 6)
        started = time.monotonic()
        for due, datagram in schedule:
            if (early := started + due - time.monotonic()) > 0:
                time.sleep(early)
            self._sender.sendto(datagram, link)
        self._wire.drain()
