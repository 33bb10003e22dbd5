"""The programs under test, each with a check that its verdicts were those of its policy."""

from __future__ import annotations

import json
import os
import struct
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

import numpy

from harness import BUILD, Daemon, Namespace, run
from report import require
from traffic import Wire, edge_config
from xdp import libbpf
from xdp.driver import Run
from xdp.internet import Array, Family

PEERS = BUILD / "tests/bench/peers.bpf.o"
# A tail call cannot reach a program under libxdp's dispatcher.
NO_DISPATCHER = ("env", "LIBXDP_SKIP_DISPATCHER=1")


@dataclass(frozen=True)
class Limit:
    per: str
    per_second: int
    burst: int

    @property
    def setting(self) -> dict[str, Any]:
        return {"per": self.per, "rate": f"{self.per_second}/s", "burst": self.burst}


PER_IP = Limit("ip", 1000, 100)
PER_ASN = Limit("asn", 100_000, 10_000)
ONE_RULE = {"name": "timed", "limits": [PER_IP.setting, PER_ASN.setting]}

# The least and the most packets of a run that may have passed.
Allowance = Callable[[Run], tuple[float, float]]


def everything(done: Run) -> tuple[float, float]:
    return done.packets, done.packets


def all_but(denied: Array) -> Allowance:
    def allowance(done: Run) -> tuple[float, float]:
        senders = numpy.flatnonzero(done.sent)
        passed = done.sent[senders[~numpy.isin(done.trace.clients[senders], denied)]].sum()
        return passed, passed

    return allowance


def within(*limits: Limit) -> Allowance:
    """From what the rates refill while a CPU is sending, to that and the bursts."""

    def allowance(done: Run) -> tuple[float, float]:
        senders = numpy.flatnonzero(done.sent)
        _, asn_places = numpy.unique(done.trace.asns[senders], return_inverse=True)

        def admitted(seconds: float, is_full: bool) -> float:
            packets = done.sent[senders]
            for limit in limits:
                if limit.per == "asn":
                    packets = numpy.bincount(asn_places, packets)
                elif limit.per == "host":
                    packets = packets.sum()
                # A spent shared limit keeps up to half its burst in reserve.
                stored = limit.burst if is_full else 0 if limit.per == "ip" else -limit.burst / 2
                packets = numpy.minimum(packets, max(0, limit.per_second * seconds + stored))
            return float(packets.sum())

        return 0.9 * admitted(max(done.cpu_seconds), False), admitted(done.seconds, True)

    return allowance


@dataclass
class Program:
    name: str
    descriptor: int
    allowance: Allowance

    def check(self, done: Run) -> None:
        least, most = self.allowance(done)
        require(
            least <= done.passed <= most,
            f"{self.name} passed {done.passed} of {done.packets} packets,"
            f" and its policy allows from {least:.0f} to {most:.0f}",
        )


def bpftool(*words: object) -> Any:
    return json.loads(run(["bpftool", "--json", *map(str, words)]).stdout)


def maps_of(program_id: int) -> list[dict[str, Any]]:
    numbers = bpftool("prog", "show", "id", program_id)["map_ids"]
    return [bpftool("map", "show", "id", number) for number in numbers]


def kernel_bytes(program_id: int) -> int:
    parts = [bpftool("prog", "show", "id", program_id), *maps_of(program_id)]
    return sum(part["bytes_memlock"] for part in parts)


def attached_id(wire: Wire) -> int:
    attached = wire.attached()
    assert attached is not None and attached["mode"] == "native", attached
    return int(attached["id"])


class Lab(ExitStack):
    """Sets subjects up, each in network namespaces of its own, and takes them down again."""

    def wire(self) -> Wire:
        return Wire(self.enter_context(Namespace()), self.enter_context(Namespace()), self).plug()

    def daemon(self, wire: Wire, files: Mapping[str, str] | None = None, **edge: Any) -> Daemon:
        """Not yet started."""
        config = edge_config(max_sources=1_000_000, **edge)
        return self.enter_context(Daemon(config, wire.server, files=files))

    def program_on(self, wire: Wire, name: str, allowance: Allowance) -> Program:
        descriptor = libbpf.program_by_id(attached_id(wire))
        self.callback(os.close, descriptor)
        return Program(name, descriptor, allowance)

    def headgate(
        self, name: str, allowance: Allowance, bans: list[str] | None = None, **settings: Any
    ) -> Program:
        wire = self.wire()
        daemon = self.daemon(wire, **settings).start(NO_DISPATCHER)
        if bans:
            answer = daemon.control("POST", "/v1/bans", {"targets": bans})
            require(answer.json.get("banned") == len(bans), f"the bans got {answer.body!r}")
        return self.program_on(wire, name, allowance)

    def empty_and_textbook(self, family: Family | None) -> tuple[Program, Program]:
        peers = self.enter_context(closing(libbpf.Object(PEERS)))
        rates = b"".join(struct.pack("qq", it.per_second, it.burst) for it in (PER_IP, PER_ASN))
        libbpf.put(peers.map("rates"), bytes(4), rates)
        if family:
            trie = peers.map(f"routes{family.version}")
            for address, length, asn in family.routes():
                libbpf.put(trie, struct.pack("I", length) + address, struct.pack("I", asn))

        def racing(done: Run) -> tuple[float, float]:
            least, most = within(PER_IP, PER_ASN)(done)
            return least, most * len(done.cpu_seconds)

        return (
            Program("empty", peers.program("empty"), everything),
            Program("textbook", peers.program("textbook"), racing),
        )

    def xdp_filter(self, family: Family, denied: Array) -> Program:
        """It has no rate limit, only a list."""
        wire = self.wire()
        feature = f"ipv{family.version}"
        wire.server.run(*NO_DISPATCHER, "xdp-filter", "load", "-f", feature, wire.interface)
        first = family.texts(denied[:1])[0]
        wire.server.run("xdp-filter", "ip", "--mode", "src", first)
        # A process for each address would take minutes, so the others copy the first one's entry.
        (listing,) = (it for it in maps_of(attached_id(wire)) if it["name"] == f"filter_{feature}")
        table = libbpf.map_by_id(listing["id"])
        self.callback(os.close, table)
        value_bytes = listing["bytes_value"] * libbpf.possible_cpus()
        entry = libbpf.get(table, family.packed(denied[0]), value_bytes)
        for client in denied:
            libbpf.put(table, family.packed(client), entry)
        return self.program_on(wire, "xdp-filter", all_but(denied))
