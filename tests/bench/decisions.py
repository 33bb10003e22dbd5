"""Decisions a second: headgate's /v1/auth against the rate limiters that it would replace.

headgate looks each key up, matches a route and charges two limits, as does the Lua script. nginx,
HAProxy and Express charge one limit, and take any text for a key.
"""

from __future__ import annotations

import csv
import json
from contextlib import ExitStack
from dataclasses import dataclass

from decision_servers import (
    FIRST_KEY,
    ON_LOAD_CPU,
    ON_SERVER_CPU,
    PEERS,
    SECRET_PREFIX,
    Express,
    HaProxy,
    Headgate,
    Nginx,
    Server,
    cpu_seconds,
)
from harness import run
from memcached_server import MemcachedServer
from redis_servers import RedisServer
from report import Comparison, Report, Subject, require, run_benchmark

CONNECTIONS = 64
ROUND_S = 2
KEYS = 10_000
MANY_KEYS = 1_000_000
STRIDE = 618_031  # shares no factor with a power of ten, so a walk reaches every key
RATE, P99, CPU, STORE_CPU = "requests/s", "p99 ms", "CPU µs", "store's CPU µs"


@dataclass(frozen=True)
class Workload:
    name: str
    keys: int
    path: str = "/orders"

    @property
    def refused(self) -> bool:
        return self.path == "/strict"


SPREAD = Workload("10,000 keys", KEYS)
HOT = Workload("one hot key", 1)
OVER_LIMIT = Workload("one key over its limit", 1, "/strict")


class Load:
    """wrk against one server. Each round walks on from where the last one stopped."""

    def __init__(self, server: Server, workload: Workload) -> None:
        self.server = server
        self.workload = workload
        self.sent = 0
        self.wrk(1)  # warms it up

    def key_at(self, step: int) -> int:
        return step * STRIDE % self.workload.keys

    def wrk(self, seconds: int) -> dict[str, int]:
        head = [
            f"GET {self.server.target(self.workload.path)} HTTP/1.1",
            "Host: api.example",
            "X-Forwarded-For: 192.0.2.1",
            "X-Forwarded-Method: GET",
            f"X-Forwarded-Uri: {self.workload.path}",
            "Authorization: Bearer " if self.server.bearers else f"X-API-Key: {SECRET_PREFIX}",
        ]
        options = f"--threads 1 --connections {CONNECTIONS} --duration {seconds}s --timeout 10s"
        walk = f"{FIRST_KEY} {self.workload.keys} {STRIDE} {self.key_at(self.sent)}"
        script = ["--script", str(PEERS / "wrk.lua"), f"http://127.0.0.1:{self.server.port}", "--"]
        done = run(
            [*ON_LOAD_CPU, "wrk", *options.split(), *script, "\r\n".join(head), *walk.split()],
            input="\n".join(self.server.bearers),
        )
        totals: dict[str, int] = json.loads(done.stdout.splitlines()[-1])
        self.sent += totals["requests"]
        return totals

    def __call__(self) -> dict[str, float]:
        server, store = self.server, self.server.store
        witness = self.key_at(self.sent + 2)  # wrk discards the first request that it makes
        used_before = server.used(witness)
        pids = {CPU: server.pid} | ({STORE_CPU: store.pid} if store else {})
        cpu_before = {unit: cpu_seconds(pid) for unit, pid in pids.items()}
        totals = self.wrk(ROUND_S)
        requests = totals["requests"]
        figures = {RATE: requests / totals["us"] * 1e6, P99: totals["p99_us"] / 1000}
        for unit, pid in pids.items():
            figures[unit] = (cpu_seconds(pid) - cpu_before[unit]) / requests * 1e6
        self.require_work(totals, server.used(witness) - used_before)
        return figures

    def require_work(self, totals: dict[str, int], counted: int) -> None:
        name, requests = type(self.server).__name__, totals["requests"]
        require(totals["failed"] == 0, f"{name} left requests unanswered: {totals}")
        expected = requests if self.workload.refused else 0
        require(totals["refused"] == expected, f"{name} should refuse {expected}: {totals}")
        if not self.workload.refused:
            # One request a connection may be on its way when wrk stops.
            least = max(1, requests // self.workload.keys - 1)
            most = (requests + CONNECTIONS) // self.workload.keys + 2
            require(least <= counted <= most, f"{name} counted {counted}, not {least} to {most}")


def lua_calls(redis: RedisServer, workload: Workload) -> Subject:
    """redis-benchmark in place of wrk: no HTTP and no application, which flatters this subject."""
    calls = 50_000 * ROUND_S
    script = redis.command("SCRIPT", "LOAD", (PEERS / "two_limits.lua").read_text())
    words = f"redis-benchmark --csv -p {redis.port} -c {CONNECTIONS} -n {calls} -r {workload.keys}"
    words += f" EVALSHA {script} 1 key:__rand_int__ 0.001 1000000000 1000000000 2592000000"
    total_used = """local sum = 0
        for _, key in ipairs(redis.call('KEYS', '*')) do sum = sum + redis.call('HGET', key, 'used')
        end return sum"""

    def one_round() -> dict[str, float]:
        used_before, cpu_before = redis.command("EVAL", total_used, 0), cpu_seconds(redis.pid)
        (row,) = csv.DictReader(run([*ON_LOAD_CPU, *words.split()]).stdout.splitlines())
        cpu_us = (cpu_seconds(redis.pid) - cpu_before) / calls * 1e6
        counted = redis.command("EVAL", total_used, 0) - used_before
        require(counted == calls, f"the Lua script counted {counted} of {calls} calls")
        return {RATE: float(row["rps"]), P99: float(row["p99_latency_ms"]), STORE_CPU: cpu_us}

    return one_round


def chart(report: Report, title: str, unit: str, cases: dict[str, Comparison]) -> None:
    bars = {case: {name: it[unit] for name, it in all.items()} for case, all in cases.items()}
    report.chart(title, unit, bars)


def in_memory(report: Report) -> None:
    cases = {}
    with ExitStack() as cleanup:
        servers = {
            "headgate": Headgate(cleanup, KEYS),
            "nginx limit_req": Nginx(cleanup),
            "HAProxy stick table": HaProxy(cleanup),
        }
        for workload in (SPREAD, HOT, OVER_LIMIT):
            loads = {name: Load(server, workload) for name, server in servers.items()}
            cases[workload.name] = figures = report.compare(workload.name, loads)
            ours, nginx, haproxy = figures.values()
            against = f"{workload.name}, against nginx"
            report.result(f"requests, {against}", ours[RATE] / nginx[RATE], at_least=1)
            report.result(f"p99, {against}", ours[P99] / nginx[P99], at_most=1)
            report.result(f"CPU a request, {against}", ours[CPU] / nginx[CPU])
            report.result(f"requests, {workload.name}, against HAProxy", ours[RATE] / haproxy[RATE])
    chart(report, "Decisions on one core, counted in memory", RATE, cases)


def with_redis(report: Report) -> None:
    cases = {}
    with ExitStack() as cleanup:
        stores = [cleanup.enter_context(RedisServer(wrapper=ON_SERVER_CPU)) for _ in range(3)]
        headgate, express = Headgate(cleanup, KEYS, stores[0]), Express(cleanup, stores[1])
        for workload, share_of_cpu in ((SPREAD, 1 / 2), (HOT, 1 / 8)):
            subjects: dict[str, Subject] = {
                "headgate": Load(headgate, workload),
                "express-rate-limit": Load(express, workload),
                "one Lua call, no HTTP": lua_calls(stores[2], workload),
            }
            cases[workload.name] = figures = report.compare(f"Redis, {workload.name}", subjects)
            ours, node, lua = figures.values()
            name = f"requests, {workload.name}, against express-rate-limit"
            report.result(name, ours[RATE] / node[RATE], at_least=8)
            name = f"Redis CPU a decision, {workload.name}, against one Lua call"
            report.result(name, ours[STORE_CPU] / lua[STORE_CPU], at_most=share_of_cpu)
    chart(report, "Decisions on one core, shared with Redis", RATE, cases)
    chart(report, "Redis CPU a decision", STORE_CPU, cases)


def with_memcached(report: Report) -> None:
    cases = {}
    with ExitStack() as cleanup:
        memcached = cleanup.enter_context(MemcachedServer(ON_SERVER_CPU, threads=1))
        redis = cleanup.enter_context(RedisServer(wrapper=ON_SERVER_CPU))
        servers = {
            "Memcached": Headgate(cleanup, KEYS, memcached),
            "Redis": Headgate(cleanup, KEYS, redis),
        }
        for workload in (SPREAD, HOT):
            loads = {name: Load(server, workload) for name, server in servers.items()}
            cases[workload.name] = figures = report.compare(workload.name, loads)
            ratio = figures["Memcached"][RATE] / figures["Redis"][RATE]
            report.result(f"requests, {workload.name}, Memcached over Redis", ratio)
    chart(report, "Decisions on one core, shared with the store", RATE, cases)


def a_million_keys(report: Report) -> None:
    cases = {}
    with ExitStack() as cleanup:
        servers = {keys: Headgate(cleanup, keys) for keys in (KEYS, MANY_KEYS)}
        for case, path, limits in (("a token bucket", "/", 1), ("and a quota", "/orders", 2)):
            loads = {}
            for keys, server in servers.items():
                loads[f"{keys:,} keys"] = load = Load(server, Workload(case, keys, path))
                while load.sent < keys:
                    load.wrk(1)
            cases[case] = figures = report.compare(f"Live keys, {case}", loads)
            for keys, server in servers.items():
                live = server.daemon.metric("headgate_store_local_counters")
                require(live >= 0.999 * keys * limits, f"{live} counters are live for {keys} keys")
            few, many = figures.values()
            name = f"requests, a million live keys against 10,000, {case}"
            report.result(name, many[RATE] / few[RATE], at_least=0.8)
    chart(report, "Decisions on one core, by live keys", RATE, cases)


if __name__ == "__main__":
    run_benchmark(
        {
            "memory": in_memory,
            "redis": with_redis,
            "memcached": with_memcached,
            "million": a_million_keys,
        }
    )
