"""Who is served by a spent shared limit, and what its drops cost."""

from __future__ import annotations

import os
import socket
import struct
from collections.abc import Sequence
from contextlib import closing
from functools import partial

from edge import ROUND_PACKETS, above_empty, compare_programs
from game import PORT, Crowd, Game
from report import Report, run_benchmark
from traffic import SERVER_IPV4
from xdp.driver import Driver, Run, tcp_frame
from xdp.internet import TRACE_PACKETS, Family
from xdp.subjects import NO_DISPATCHER, PER_ASN, PER_IP, Lab, Limit, everything

LIMIT_PER_SECOND = 2000
REGULARS = Crowd("regulars", 500, sources=50)
NEWCOMERS = Crowd("newcomers", 200)
KERNEL = "of the limit reaches the kernel"


def one_game(floods: str, crowds: Sequence[Crowd]) -> dict[str, float]:
    """From two seconds into the flood."""
    limit = {"per": "host", "rate": f"{LIMIT_PER_SECOND}/s"}
    rule = {"name": "game", "protocol": "udp", "ports": [PORT], "limits": [limit]}
    with Lab() as lab:
        wire = lab.wire()
        lab.daemon(wire, floods=floods, rules=[rule]).start()
        served = Game(wire).play((3, [REGULARS]), (2, crowds), (2, crowds))
    shares = {f"% of {name}": 100 * share for name, share in served.shares.items()}
    return {**shares, KERNEL: served.per_second / LIMIT_PER_SECOND}


def players(report: Report) -> None:
    """40,000 forged packets a second against a host limit of 2,000."""
    os.nice(-10)  # the sender must keep its pace
    for case, flood, helped in (
        ("a fixed ttl and length", Crowd("flood", 40_000, ttl=241, length=361), NEWCOMERS),
        ("no pattern", Crowd("flood", 40_000), REGULARS),
    ):
        crowds = [REGULARS, NEWCOMERS, flood]
        rounds = {f"floods {mode}": partial(one_game, mode, crowds) for mode in ("on", "off")}
        on = report.compare(case, rounds)["floods on"]
        report.result(f"{case}: % of {helped.name} served", on[f"% of {helped.name}"], at_least=95)
        report.result(f"{case}: share that {KERNEL}", on[KERNEL], at_most=1.02)


def flat_drops(report: Report) -> None:
    """Limits per ip and asn, and behind them a host limit that the sources spend."""
    host = Limit("host", 10_000, 10_000)
    rules = [{"name": "timed", "limits": [it.setting for it in (PER_IP, PER_ASN, host)]}]

    def at_most_the_limit(done: Run) -> tuple[float, float]:
        return 0, host.burst + host.per_second * done.seconds

    for family in (Family(4), Family(6)):
        clients, asns = family.draw(TRACE_PACKETS)
        with Lab() as lab, closing(Driver()) as driver:
            empty, _ = lab.empty_and_textbook(None)
            settings = {"networks": [str(family.path)], "rules": rules}
            programs = [
                lab.headgate(f"floods {mode}", at_most_the_limit, None, floods=mode, **settings)
                for mode in ("on", "off")
            ]
            costs = {}
            for sources, count in (("1", 1), ("65,536", 1 << 16), ("4 million", None)):
                driver.load(family.uniform(clients[:count], asns[:count]))
                case = f"{family.name}, sources: {sources}"
                comparison = compare_programs(
                    report, driver, case, [empty, *programs], packets=4 * ROUND_PACKETS
                )
                costs[sources] = above_empty(comparison)
            for name in costs["1"]:
                ratio = costs["4 million"][name] / costs["1"][name]
                report.result(f"{family.name}, {name}: 4 million sources / one", ratio, at_most=1.5)
            report.chart(f"{family.name}: beyond a spent host limit", "ns a packet", costs)


def ordinary_packets(report: Report) -> None:
    """ACKs from 1,024 clients to the host's own address, with no flood."""
    family = Family(4)
    frame = bytearray(tcp_frame(4, flags=0x10))
    struct.pack_into("4s", frame, 30, socket.inet_aton(SERVER_IPV4))
    roomy = Limit("host", 10**9, 10**9).setting
    for case, rule in (
        ("under no rule", {"name": "syns", "syn": True, "limits": [PER_IP.setting]}),
        ("under a host limit", {"name": "all", "limits": [roomy]}),
    ):
        with Lab() as lab, closing(Driver()) as driver:
            programs = [lab.empty_and_textbook(None)[0]]
            for mode in ("on", "off"):
                wire = lab.wire()
                wire.server.ip(f"address add {SERVER_IPV4}/24 dev {wire.interface}")
                lab.daemon(wire, floods=mode, rules=[rule]).start(NO_DISPATCHER)
                programs.append(lab.program_on(wire, mode, everything))
            driver.load(family.uniform(*family.draw(1 << 10)), bytes(frame))
            cost = above_empty(compare_programs(report, driver, case, programs))
            report.result(f"{case}: ns more with floods on", cost["on"] - cost["off"], at_most=10)


if __name__ == "__main__":
    run_benchmark({"players": players, "drops": flat_drops, "ordinary": ordinary_packets}, rounds=3)
