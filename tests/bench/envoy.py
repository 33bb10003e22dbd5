"""gRPC calls a second under one Envoy rule: headgate beside envoyproxy/ratelimit.

That service is measured if HEADGATE_ENVOY_RATELIMIT names its program. It runs with its default
settings, but sends no statistics.
"""

from __future__ import annotations

import json
import resource
from contextlib import ExitStack

from decision_servers import ON_LOAD_CPU, ON_SERVER_CPU, cpu_seconds
from decisions import CPU, KEYS, P99, ROUND_S, STORE_CPU, chart
from envoy_ratelimit import PROGRAM, PROGRAM_VARIABLE, Headgate, Original, Service
from harness import BUILD, run
from redis_servers import RedisServer
from report import Report, Subject, require, run_benchmark

# Envoy has a connection for each of its threads.
CONNECTIONS, CALLS_PER_CONNECTION = 4, 16
RATE, LOAD_BUSY = "calls/s", "% of the load's CPU"
ORIGINAL, WITH_REDIS, IN_MEMORY = "envoyproxy/ratelimit", "headgate, Redis", "headgate, memory"
RULES = """
domain: bench
descriptors: [{key: user, rate_limit: {unit: %s, requests_per_unit: 1000000}}]
"""


def load_on(service: Service, redis: RedisServer | None = None) -> Subject:
    pids = {CPU: service.pid} | ({STORE_CPU: redis.pid} if redis else {})

    def send(seconds: int) -> dict[str, int]:
        numbers = (service.grpc_port, seconds, KEYS, CONNECTIONS, CALLS_PER_CONNECTION)
        done = run([*ON_LOAD_CPU, BUILD / "tests/grpc_load", *map(str, numbers)])
        totals: dict[str, int] = json.loads(done.stdout)
        return totals

    def one_round() -> dict[str, float]:
        cpu_before = {unit: cpu_seconds(pid) for unit, pid in pids.items()}
        load_before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        totals = send(ROUND_S)
        load_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - load_before
        calls = totals["calls"]
        require(totals["counted"] == calls, f"not every call was counted and allowed: {totals}")
        figures = {RATE: calls / totals["us"] * 1e6, P99: totals["p99_us"] / 1000}
        for unit, pid in pids.items():
            figures[unit] = (cpu_seconds(pid) - cpu_before[unit]) / calls * 1e6
        if isinstance(service, Headgate):
            degraded = service.daemon.metric("headgate_decisions_degraded_total")
            require(degraded == 0, "headgate decided without Redis")
        return figures | {LOAD_BUSY: load_s / totals["us"] * 1e8}

    send(1)  # warms it up
    return one_round


def calls(report: Report) -> None:
    if not PROGRAM:
        print(f"{ORIGINAL} is left out: {PROGRAM_VARIABLE} does not name its program")
    cases = {}
    # A day's counters are quotas, which headgate also saves or keeps ready to write back.
    for unit in ("minute", "day"):
        files = {"bench.yaml": RULES % unit}
        with ExitStack() as cleanup:
            ours, theirs = (cleanup.enter_context(RedisServer(wrapper=ON_SERVER_CPU)) for _ in "12")
            subjects = {
                WITH_REDIS: load_on(Headgate(cleanup, files, ours, wrapper=ON_SERVER_CPU), ours),
                IN_MEMORY: load_on(Headgate(cleanup, files, wrapper=ON_SERVER_CPU)),
            }
            if PROGRAM:
                original = Original(cleanup, files, theirs, wrapper=ON_SERVER_CPU)
                subjects[ORIGINAL] = load_on(original, theirs)
            case = f"{KEYS:,} keys, a limit a {unit}"
            cases[case] = figures = report.compare(case, subjects)
        if PROGRAM:
            redis, memory, base = figures[WITH_REDIS], figures[IN_MEMORY], figures[ORIGINAL]
            against = f"a limit a {unit}, against {ORIGINAL}"
            report.result(f"calls, Redis, {against}", redis[RATE] / base[RATE], at_least=5)
            report.result(f"p99, Redis, {against}", redis[P99] / base[P99], at_most=0.25)
            report.result(f"calls, memory, {against}", memory[RATE] / base[RATE], at_least=10)
    chart(report, "gRPC calls on one core, shared with Redis", RATE, cases)


if __name__ == "__main__":
    run_benchmark({"calls": calls})
