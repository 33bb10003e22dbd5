"""What the stores cost at scale: memory for counters, time for an import, and time for a change to
reach the other hosts."""

from __future__ import annotations

import itertools
import os
import re
import socket
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path

from decision_servers import cpu_seconds
from fleet import store_section, wait_until_in_step
from harness import PATIENCE_S, Daemon, wait_until
from redis_servers import RedisServer
from report import Report, require, run_benchmark

MILLION = 1_000_000
BURST = 10
# So slow a bucket that none refills, or expires, during the run. It is saved to the disk too.
POLICY = f"""
api: {{listen: ['127.0.0.1:$PORT'], user_header: X-User-Id}}
tiers: {{free: {{limits: [{BURST}/240h]}}}}
"""
REQUEST = b"GET /v1/auth HTTP/1.1\r\nHost: h\r\nX-Forwarded-For: 192.0.2.1\r\nX-User-Id: %d\r\n\r\n"
PIPELINED = 200


def send(daemon: Daemon, users: Iterable[int]) -> Counter[int]:
    """One request for each. Counts the answers by status."""
    statuses: Counter[int] = Counter()
    waiting = iter(users)
    with socket.create_connection(("127.0.0.1", daemon.port), PATIENCE_S) as connection:
        while requests := [REQUEST % user for user in itertools.islice(waiting, PIPELINED)]:
            connection.sendall(b"".join(requests))
            answers = b""
            while len(found := re.findall(rb"HTTP/1.1 (\d+) ", answers)) < len(requests):
                answers += (more := connection.recv(1 << 20))
                require(bool(more), "the daemon closed the connection")
            statuses.update(map(int, found))
    return statuses


def peak_megabytes(daemon: Daemon) -> float:
    """The most that the deciding process has had resident."""
    status = Path(f"/proc/{daemon.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6


def live_buckets(report: Report) -> None:
    def one_round() -> dict[str, float]:
        with Daemon(POLICY) as daemon:
            at_rest = peak_megabytes(daemon.start())
            require(send(daemon, range(MILLION)) == {204: MILLION}, "a caller was refused")
            live = daemon.metric("headgate_store_local_counters")
            require(live == MILLION, f"{live} counters are live")
            return {"MB at rest": at_rest, "MB": peak_megabytes(daemon)}

    figures = report.compare("A million live token buckets", {"headgate": one_round})
    report.result("MB of the whole process", figures["headgate"]["MB"], at_most=150)


def one_off_callers(report: Report) -> None:
    offenders = range(-1000, 0)

    def one_round() -> dict[str, float]:
        with Daemon(POLICY) as daemon:
            at_rest = peak_megabytes(daemon.start())
            answers = send(daemon, [*offenders] * (BURST + 1))
            require(answers[429] == len(offenders), f"the offenders got {answers}")
            require(send(daemon, range(10 * MILLION)) == {204: 10 * MILLION}, "one was refused")
            require(daemon.metric("headgate_store_evictions_total") > 0, "the cap was not reached")
            return {
                "MB above rest": peak_megabytes(daemon) - at_rest,
                "offenders freed": send(daemon, offenders)[204],
            }

    case = "Ten million one-off callers, while 1,000 who are over their limit keep silent"
    figures = report.compare(case, {"headgate": one_round})["headgate"]
    report.result("MB, with store.max_memory at 256MB", figures["MB above rest"], at_most=256)
    report.result("offenders freed", figures["offenders freed"], at_most=0)


def key_import(report: Report) -> None:
    rows = "".join(f"bench_{key:032x},pro\n" for key in range(MILLION))
    last_secret = f"bench_{MILLION - 1:032x}"

    def one_round(shared: bool) -> dict[str, float]:
        with ExitStack() as cleanup:
            url = cleanup.enter_context(RedisServer()).url if shared else "memory"
            daemon = Daemon(store_section(url), files={"keys.csv": "key,tier\n" + rows})
            cleanup.enter_context(daemon).start()
            started, children_s = time.monotonic(), sum(os.times()[2:4])
            daemon.cli("key", "import", daemon.folder / "keys.csv")
            seconds = time.monotonic() - started
            cpu_s = sum(os.times()[2:4]) - children_s + cpu_seconds(daemon.pid)
            require(daemon.metric("headgate_keys") == MILLION, "keys are missing")
            require(daemon.check(api_key=last_secret).json["tier"] == "pro", "a key is unknown")
            daemon.cli("key", "import", daemon.folder / "keys.csv")
            return {"s": seconds, "CPU s": cpu_s, "MB at the peak": peak_megabytes(daemon)}

    subjects = {"SQLite": lambda: one_round(False), "Redis": lambda: one_round(True)}
    for name, figures in report.compare("Importing a million keys", subjects).items():
        report.result(f"seconds, into {name}", figures["s"], at_most=30)
        peak_mb = figures["MB at the peak"]
        report.result(f"MB at the peak of two imports, into {name}", peak_mb, at_most=400)


def spreading(report: Report) -> None:
    numbers = itertools.count(1)
    with ExitStack() as cleanup:
        config = store_section(cleanup.enter_context(RedisServer()).url)
        here, *others = (cleanup.enter_context(Daemon(config)).start() for _ in range(3))
        wait_until_in_step(here, *others)

        def timed(change: Callable[[int], Callable[[Daemon], bool]]) -> dict[str, float]:
            """The slowest of twenty, from before the change is asked for."""
            slowest_s = 0.0
            for number in itertools.islice(numbers, 20):
                started = time.monotonic()
                shows = change(number)
                wait_until(lambda: all(map(shows, others)), "a change to spread")  # noqa: B023
                slowest_s = max(slowest_s, time.monotonic() - started)
            return {"ms": slowest_s * 1000}

        def add_key(_: int) -> Callable[[Daemon], bool]:
            secret = here.control("POST", "/v1/keys", {"tier": "pro"}).json["secret"]
            return lambda it: it.check(api_key=secret, user="u", dry_run=True).json["tier"] == "pro"

        def set_tier(number: int) -> Callable[[Daemon], bool]:
            here.control("PUT", f"/v1/tenants/t{number}", {"tier": "pro"})
            members = {"user": "u", "tenant": f"t{number}", "dry_run": True}
            return lambda it: it.check(**members).json["tier"] == "pro"

        def ban(number: int) -> Callable[[Daemon], bool]:
            address = f"2001:db8:{number:x}::1"
            here.control("POST", "/v1/bans", {"target": address})
            return lambda it: it.check(ip=address, dry_run=True).status == 429

        subjects = {
            "a key": lambda: timed(add_key),
            "a tier": lambda: timed(set_tier),
            "a ban": lambda: timed(ban),
        }
        for name, figures in report.compare("Until two other hosts apply it", subjects).items():
            report.result(f"ms for {name}, at the slowest", figures["ms"], at_most=1000)


if __name__ == "__main__":
    parts = {
        "buckets": live_buckets,
        "one-off": one_off_callers,
        "import": key_import,
        "spreading": spreading,
    }
    run_benchmark(parts, rounds=3)
