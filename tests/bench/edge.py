"""The XDP program beside its peers. docs/internals/benchmarks.md explains the method."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy

from report import Comparison, Report, Samples, run_benchmark
from xdp.driver import PORT, Driver
from xdp.internet import TRACE_PACKETS, Array, Family, Trace, table_of
from xdp.subjects import (
    NO_DISPATCHER,
    ONE_RULE,
    PER_ASN,
    PER_IP,
    Lab,
    Limit,
    Program,
    all_but,
    attached_id,
    kernel_bytes,
    within,
)
from xdp.veth import time_on_veth

ROUND_PACKETS = 250_000
XDP_FILTER_CAPACITY = 10_000
NS = "ns/packet"
MPPS = "million packets/s"
# The least that the textbook's time over headgate's should be, by IP version and sources.
SPEEDUPS = {
    4: {"1": 1.0, "1,024": 5.0, "65,536": 8.0, "4 million": 9.0},
    6: {"1": 0.8, "1,024": 3.0, "65,536": 4.0, "4 million": 5.0},
}


def compare_programs(
    report: Report,
    driver: Driver,
    case: str,
    programs: Sequence[Program],
    cpus: int = 1,
    packets: int = ROUND_PACKETS,
) -> Comparison:
    rounds = {it.name: partial(one_round, driver, it, cpus, packets) for it in programs}
    return report.compare(case, rounds)


def one_round(
    driver: Driver, program: Program, cpus: int, packets: int = ROUND_PACKETS
) -> dict[str, float]:
    done = driver.run(program.descriptor, packets, cpus)
    program.check(done)
    return {
        NS: 1e9 * sum(done.cpu_seconds) / done.packets,
        MPPS: done.packets / done.seconds / 1e6,
        "% dropped": 100 - 100 * done.passed / done.packets,
    }


def above_empty(comparison: Comparison) -> dict[str, Samples]:
    floor = comparison["empty"][NS]
    return {name: figures[NS] - floor for name, figures in comparison.items() if name != "empty"}


def floods(family: Family, clients: Array, asns: Array) -> Iterator[tuple[str, Trace]]:
    for name, count in (("1", 1), ("1,024", 1 << 10), ("65,536", 1 << 16), ("4 million", None)):
        yield name, family.uniform(clients[:count], asns[:count])
    yield "4 million, skewed", family.skewed(clients, asns)


def against_peers(version: int, report: Report) -> None:
    """One rule with limits per ip and asn, as the sources multiply."""
    family = Family(version)
    clients, asns = family.draw(TRACE_PACKETS)
    denied = clients[:XDP_FILTER_CAPACITY]
    with Lab() as lab, closing(Driver()) as driver:
        empty, textbook = lab.empty_and_textbook(family)
        limiter = lab.headgate(
            "headgate", within(PER_IP, PER_ASN), networks=[str(family.path)], rules=[ONE_RULE]
        )
        deny_list = lab.headgate("headgate, list only", all_but(denied), deny=family.texts(denied))
        programs = [empty, limiter, textbook, deny_list, lab.xdp_filter(family, denied)]
        one_asn = family.uniform(*family.draw(1 << 16, in_one_asn=True))

        costs = {}
        for sources, trace in (*floods(family, clients, asns), ("65,536 of one ASN", one_asn)):
            driver.load(trace)
            case = f"{family.name}, sources: {sources}"
            cost = costs[sources] = above_empty(compare_programs(report, driver, case, programs))
            report.result(
                f"{case}: textbook / headgate",
                cost["textbook"] / cost["headgate"],
                at_least=SPEEDUPS[version].get(sources),
            )
            pair = compare_programs(report, driver, f"{case}, two CPUs", [limiter, textbook], 2)
            speedup = pair["headgate"][MPPS] / pair["textbook"][MPPS]
            report.result(f"{case}, two CPUs: headgate's packets / textbook's", speedup)
        limiters = {
            sources: {name: cost[name] for name in ("headgate", "textbook")}
            for sources, cost in costs.items()
        }
        report.chart(f"{family.name}: limits per ip and asn, by sources", "ns a packet", limiters)


def other_rules(asns: Array, port: int) -> list[dict[str, Any]]:
    """63 rules that use every way of matching. All of them name that port."""
    ways: list[dict[str, Any]] = [
        {"protocol": "tcp", "syn": True},
        {"protocol": "udp"},
        {"protocol": "tcp", "source_ports": [53, 123]},
    ]
    return [
        {
            "name": f"other-{i}",
            "from": [f"AS{asns[i]}"] if i % 2 else ["tier:pro", f"10.{i}.0.0/16"],
            "ports": [port, f"{8000 + 10 * i}-{8009 + 10 * i}"],
            "limits": [PER_IP.setting, PER_ASN.setting],
            **ways[i % len(ways)],
        }
        for i in range(63)
    ]


def large_policy(version: int, report: Report) -> None:
    """The listed and the banned are neighbours of the senders, which is the hard case, and send
    nothing while it is timed, since dropping them is cheaper than charging buckets."""
    family = Family(version)
    drawn, drawn_asns = family.draw(TRACE_PACKETS + 1_100_000)
    clients, denied, banned = numpy.split(drawn, [TRACE_PACKETS, TRACE_PACKETS + 1_000_000])
    asns = drawn_asns[:TRACE_PACKETS]
    allowance = within(PER_IP, PER_ASN)
    networks = [str(family.path)]
    with Lab() as lab, closing(Driver()) as driver:
        empty, _ = lab.empty_and_textbook(None)
        small = lab.headgate("one rule", allowance, networks=networks, rules=[ONE_RULE])
        lists: dict[str, Any] = {
            "deny": ["file:deny.txt"],
            "files": {"deny.txt": "\n".join(family.texts(denied))},
            "bans": family.texts(banned),
        }
        large = [
            lab.headgate(name, allowance, networks=networks, rules=[*others, ONE_RULE], **lists)
            for name, others in (
                ("rules by port", other_rules(asns, PORT + 1)),
                ("rules by source", other_rules(asns, PORT)),
            )
        ]
        for refused in (denied, banned):
            driver.load(family.uniform(refused, numpy.zeros_like(refused)))
            for program in large:
                one_round(driver, replace(program, allowance=lambda _: (0, 0)), cpus=1)

        for sources, trace in floods(family, clients, asns):
            driver.load(trace)
            case = f"{family.name}, sources: {sources}"
            cost = above_empty(compare_programs(report, driver, case, [empty, small, *large]))
            for program in large:
                ratio = cost[program.name] / cost[small.name]
                report.result(f"{case}: {program.name} / one rule", ratio, at_most=1.3)


def shared_bucket(report: Report) -> None:
    """One CPU and two, on a single drained bucket."""
    family = Family(4)
    limit = Limit("host", 1000, 100)
    with Lab() as lab, closing(Driver()) as driver:
        rule = {"name": "timed", "limits": [limit.setting]}
        program = lab.headgate("headgate", within(limit), rules=[rule])
        driver.load(family.uniform(*family.draw(1 << 16)))
        rounds = {
            name: partial(one_round, driver, program, cpus, 10 * ROUND_PACKETS)
            for name, cpus in (("one CPU", 1), ("two CPUs", 2))
        }
        rates = report.compare("a drained bucket per host", rounds)
        scaling = rates["two CPUs"][MPPS] / rates["one CPU"][MPPS]
        report.result("two CPUs / one CPU", scaling, at_least=1.7)


def private_bytes(pid: int) -> int:
    """Resident memory, without the maps that the process shares with the kernel."""
    resident_kb = 0
    for mapping in re.split(r"\n(?=[0-9a-f]+-)", Path(f"/proc/{pid}/smaps").read_text()):
        if "bpf-map" not in mapping:
            resident_kb += int(re.findall(r"^Rss: +(\d+)", mapping, re.MULTILINE)[0])
    return 1024 * resident_kb


def footprint(report: Report) -> None:
    """From nothing to filtering, with both ASN tables and room for a million sources."""
    networks = [str(table_of(version)) for version in (4, 6)]

    def start() -> dict[str, float]:
        with Lab() as lab:
            wire = lab.wire()
            daemon = lab.daemon(wire, networks=networks, rules=[ONE_RULE])
            started = time.monotonic()
            daemon.start(NO_DISPATCHER)
            seconds = time.monotonic() - started
            kernel = kernel_bytes(attached_id(wire))
            processes = private_bytes(daemon.pid) + private_bytes(daemon.loader_pid)
            return {"s": seconds, "kernel MB": kernel / 1e6, "MB": (kernel + processes) / 1e6}

    figures = report.compare("at rest", {"headgate": start})["headgate"]
    report.result("seconds to start", figures["s"], at_most=3)
    report.result("MB of kernel memory", figures["kernel MB"], at_most=96)
    report.result("MB in all", figures["MB"], at_most=256)


if __name__ == "__main__":
    run_benchmark(
        {
            "ipv4": partial(against_peers, 4),
            "ipv6": partial(against_peers, 6),
            "policy-ipv4": partial(large_policy, 4),
            "policy-ipv6": partial(large_policy, 6),
            "sharing": shared_bucket,
            "veth": time_on_veth,
            "footprint": footprint,
        }
    )
