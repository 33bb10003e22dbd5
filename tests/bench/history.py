"""The usage history: what it costs /v1/auth, and how long a month's export takes."""

from __future__ import annotations

import datetime
import random
import sqlite3
import time
import zlib
from contextlib import ExitStack, closing

from decision_servers import ON_SERVER_CPU, Headgate
from decisions import KEYS, RATE, SPREAD, Load
from harness import Daemon
from redis_servers import RedisServer
from report import Report, Subject, require, run_benchmark

CUSTOMERS = 100_000
DAYS = 30
ROWS_IN_BLOCK = 25_000
DAILY_SUMMARY = 3
TODAY = datetime.datetime.now(datetime.UTC).date()
MONTH = ["--from", str(TODAY - datetime.timedelta(days=DAYS)), "--to", str(TODAY)]


class WithoutHistory(Headgate):
    CONFIG = Headgate.CONFIG + "history: off\n"


def speed(report: Report) -> None:
    def after_a_rest(load: Load) -> Subject:
        """So that the other subject's last flush does not fall into this one's round."""

        def run() -> dict[str, float]:
            time.sleep(2)
            return load()

        return run

    for store in "memory", "Redis":
        with ExitStack() as cleanup:
            loads = {}
            for name, kind in ("history on", Headgate), ("history off", WithoutHistory):
                redis = RedisServer(wrapper=ON_SERVER_CPU) if store == "Redis" else None
                loads[name] = Load(
                    kind(cleanup, KEYS, redis and cleanup.enter_context(redis)), SPREAD
                )
            subjects = {name: after_a_rest(load) for name, load in loads.items()}
            figures = report.compare(f"{SPREAD.name}, {store}", subjects)
            ratio = figures["history on"][RATE] / figures["history off"][RATE]
            report.result(f"history on over off, {store}", ratio, at_least=0.9)
            recording = loads["history on"]
            assert isinstance(recording.server, Headgate)
            rows = recording.server.daemon.cli_json("export", *MONTH)["rows"]
            counted = sum(row["allowed"] for row in rows)
            require(counted >= recording.sent, f"the history has {counted} of {recording.sent}")


def varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def sized(text: bytes) -> bytes:
    return varint(len(text)) + text


def blocks_of_a_day() -> tuple[list[bytes], int]:
    """In the format of docs/internals/history.md, and the sum of their allowed requests."""
    numbers = random.Random(1)
    rows, total = [], 0
    for customer in numbers.sample(range(CUSTOMERS), CUSTOMERS):
        key, tenant = f"key:k_{numbers.getrandbits(48):012x}", f"tenant:customer-{customer}"
        owner = b"".join(sized(text.encode()) for text in (key, "", tenant, "pro"))
        allowed = numbers.randrange(1, 5000)
        total += allowed
        amounts = b"".join(varint(2 * amount) for amount in (allowed, 0, allowed))
        tokens = sized(b"tokens") + varint(2 * numbers.randrange(1_000_000))
        rows.append(sized(owner) + amounts + b"\1" + tokens + b"\0")
    parts = (b"".join(rows[at : at + ROWS_IN_BLOCK]) for at in range(0, CUSTOMERS, ROWS_IN_BLOCK))
    return [varint(len(part)) + zlib.compress(part, 1) for part in parts], total


def export(report: Report) -> None:
    """Every customer is active on every day, and on every host."""
    blocks, allowed_in_a_day = blocks_of_a_day()
    print(f"{sum(map(len, blocks)) / CUSTOMERS:.1f} bytes for a customer, host and day")
    today_in_hours = (TODAY - datetime.date(1970, 1, 1)).days * 24
    for hosts in 1, 3:
        with Daemon() as daemon:
            daemon.start().stop()
            with closing(sqlite3.connect(daemon.state_dir / "history.db")) as file, file:
                file.executemany(
                    "INSERT INTO blocks VALUES (?, ?, ?, 1, 1, ?)",
                    (
                        (DAILY_SUMMARY, today_in_hours - 24 * day, writer, block)
                        for day in range(1, DAYS + 1)
                        for writer, block in enumerate(blocks * hosts)
                    ),
                )
            daemon.start()

            def whole(daemon: Daemon = daemon, hosts: int = hosts) -> dict[str, float]:
                began = time.monotonic()
                lines = daemon.cli("export", *MONTH).stdout.splitlines()[1:]
                seconds = time.monotonic() - began
                allowed = sum(int(line.split(",")[3]) for line in lines)
                require(len(lines) == CUSTOMERS, f"the export has {len(lines)} rows")
                require(allowed == allowed_in_a_day * DAYS * hosts, "the export has a wrong sum")
                return {"s": seconds}

            def one(daemon: Daemon = daemon) -> dict[str, float]:
                began = time.monotonic()
                total = daemon.cli_json("history", "tenant:customer-7")["total"]
                require(total["allowed"] > 0, "the customer has no history")
                return {"s": time.monotonic() - began}

            case = f"{CUSTOMERS:,} customers, {DAYS} days, hosts: {hosts}"
            figures = report.compare(case, {"export": whole, "history": one})
            report.result(f"seconds to export, hosts: {hosts}", figures["export"]["s"], at_most=10)


if __name__ == "__main__":
    run_benchmark({"speed": speed, "export": export})
