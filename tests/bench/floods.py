"""Forged floods at a host with the default policy, beside bare Linux: what reaches the kernel, who
is served, and what a packet costs.

The flood has a CPU of its own. If it shared one with the clients it would pause for them.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from flooded_host import IPV4, IPV6, Family, Site, asks, connect
from harness import BUILD, Daemon, Namespace
from report import Report, require, run_benchmark
from traffic import Wire

RATE = 40_000
TRIES = 100
FIRST_TRY_S = 0.8
FLOOD_CPU = max(os.sched_getaffinity(0))
DEFAULT_POLICY = "edge: {interfaces: [edge0]}\n"
HOST_LIMIT = f"""\
edge:
  interfaces: [edge0]
  rules: [{{name: web, ports: [80], syn: true, limits: [{{per: host, rate: {RATE // 20}/s}}]}}]
"""
LET_IN = "% let in"
NS = "ns/packet"


@contextmanager
def site_under(policy: str | None) -> Iterator[Site]:
    with ExitStack() as stack:
        hosts = [stack.enter_context(Namespace()) for _ in range(2)]
        site = Site(Wire(hosts[0], hosts[1], stack).plug())
        if policy:
            stack.enter_context(Daemon(policy, site.server)).start()
        yield site


def first_tries(uses: dict[str, Callable[[int], bool]]) -> dict[str, float]:
    """Tries each use every 8 ms, and gives the share that succeeded."""

    def attempt(use: Callable[[int], bool], number: int) -> bool:
        with suppress(OSError):
            return use(number)
        return False

    with ThreadPoolExecutor(TRIES * len(uses)) as pool:
        rounds = []
        for number in range(1, TRIES + 1):
            rounds.append({name: pool.submit(attempt, use, number) for name, use in uses.items()})
            time.sleep(0.008)
    return {name: 100 * sum(each[name].result() for each in rounds) / TRIES for name in uses}


def one_flood(policy: str | None, name: str, family: Family, customer: str) -> dict[str, float]:
    def visit(number: int) -> bool:
        began = time.monotonic()
        source = customer or family.client(number)
        connect(site.internet, family.server, source, timeout_s=FIRST_TRY_S).close()
        return time.monotonic() - began < FIRST_TRY_S

    def ask(reply_bytes: int, _: int) -> bool:
        return asks(site.server, family.router, reply_bytes, timeout_s=FIRST_TRY_S)

    with (
        site_under(policy) as site,
        site.flood(name, family, customer, rate=RATE, cpu=FLOOD_CPU) as sender,
    ):
        time.sleep(1)
        let_in = 100 * site.share_let_in(RATE // 4)
        figures = first_tries(
            {
                "% of clients": visit,
                "% of DNS queries": partial(ask, 100),
                "% of fragmented replies": partial(ask, 4000),
            }
        )
        require(sender.poll() is None, "the flood ended early")
        return {LET_IN: let_in, **figures}


def who_is_served(family: Family, report: Report) -> None:
    os.sched_setaffinity(0, os.sched_getaffinity(0) - {FLOOD_CPU} or {FLOOD_CPU})
    cases = {
        name: (DEFAULT_POLICY, name, "")
        for name in ("SYN", "ACK", "SYN-ACK", "reflection", "fragments")
    }
    cases["a customer's address"] = (DEFAULT_POLICY, "SYN", family.client(7))
    cases["20 times a host limit"] = (HOST_LIMIT, "SYN", "")
    let_in = {}
    for case, (policy, name, customer) in cases.items():
        subjects = {
            subject: partial(one_flood, its_policy, name, family, customer)
            for subject, its_policy in (("headgate", policy), ("bare Linux", None))
        }
        figures = report.compare(f"{family.name}, {case}", subjects)
        for unit, samples in figures["headgate"].items():
            if unit == LET_IN:
                report.result(f"{case}: {unit}", samples, at_most=5)
            else:
                report.result(f"{case}: {unit}", samples, at_least=99)
        let_in[case] = {subject: its[LET_IN] for subject, its in figures.items()}
    report.chart(f"What reaches the kernel, {family.name}", "% of the flood", let_in)


def polling_threads() -> set[int]:
    threads = set()
    for name in Path("/proc").glob("[0-9]*/comm"):
        with suppress(OSError):
            if name.read_text().startswith("napi/edge0-"):
                threads.add(int(name.parent.name))
    return threads


def cpu_time(name: str, policy: str | None = None, program: str = "") -> dict[str, float]:
    """The receiving veth polls in a thread of its own, which runs when the sender has sent a burst.
    Its time is all that the host spends on the packets."""
    with site_under(policy) as site:
        peers = BUILD / "tests/bench/peers.bpf.o"
        site.internet.run("xdp-loader", "load", "--prog-name", "drop_all", site.wire.peer, peers)
        if program:
            site.server.run("xdp-loader", "load", "--prog-name", program, "edge0", peers)
        others = polling_threads()
        site.server.run("sh", "-c", "echo 1 > /sys/class/net/edge0/threaded")
        threads = polling_threads() - others
        require(len(threads) == 1, "the veth has no polling thread of its own")
        thread = threads.pop()
        os.sched_setaffinity(thread, {FLOOD_CPU})
        os.sched_setscheduler(thread, os.SCHED_IDLE, os.sched_param(0))

        def reading() -> tuple[int, int]:
            return int(Path(f"/proc/{thread}/schedstat").read_text().split()[0]), site.arrivals()[0]

        with site.flood(name, rate=RATE, cpu=FLOOD_CPU, pause=5):
            time.sleep(1)
            before = reading()
            time.sleep(1.5)
            after = reading()
        return {NS: (after[0] - before[0]) / (after[1] - before[1])}


def what_it_costs(report: Report) -> None:
    costs = {}
    for name, target in (("SYN", 3), ("ACK", 4), ("reflection", 2.5)):
        subjects = {
            "headgate": partial(cpu_time, name, DEFAULT_POLICY),
            "bare Linux": partial(cpu_time, name, program="empty"),
            "dropping everything": partial(cpu_time, name, program="drop_all"),
            "the least defence": partial(
                cpu_time, name, program="answer_all" if name == "SYN" else "look_up_all"
            ),
        }
        cost = costs[name] = {it: its[NS] for it, its in report.compare(name, subjects).items()}
        ratio = cost["bare Linux"] / cost["headgate"]
        report.result(f"{name}: bare Linux / headgate", ratio, at_least=target)
        ratio = cost["bare Linux"] / cost["the least defence"]
        report.result(f"{name}: bare Linux / the least defence", ratio)
    report.chart("The host's CPU time under a flood", "ns a packet", costs)


if __name__ == "__main__":
    run_benchmark(
        {
            "cost": what_it_costs,
            "ipv4": partial(who_is_served, IPV4),
            "ipv6": partial(who_is_served, IPV6),
        },
        rounds=3,
    )
