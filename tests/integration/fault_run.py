"""Three daemons in network namespaces, under load, while their Redis fails in seeded ways.

The bounds that it checks are those of docs/run-a-fleet.md.
"""

from __future__ import annotations

import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

from fleet import YEARLY, send_in_parallel, store_section, used, wait_until_in_step
from harness import Daemon, Namespace, exchange, wait_until
from redis_servers import RedisCluster, RedisSentinel, RedisServer

HOSTS = 3
LIMIT = 100
CONNECTIONS_PER_HOST = 2
CALLERS_AT_ONCE = 4
REDIS_ADDRESS = "10.77.0.1"
# The tally never refuses, so it shows what was charged. On a cluster it lies in another slot.
POLICY = f"""
tiers:
  free:
    limits:
      - {{name: quota, rate: {LIMIT}{YEARLY}}}
      - {{name: tally, per: tenant, rate: 1000000{YEARLY}}}
"""


class BoundBroken(Exception):
    pass


def expect(condition: bool, complaint: str) -> None:
    if not condition:
        raise BoundBroken(complaint)


class Fleet:
    """Each daemon has a link of its own to the host of all the Redis servers."""

    def __init__(self, cleanup: ExitStack, topology: str, timeout_s: float) -> None:
        self.timeout_s = timeout_s
        self.hub = cleanup.enter_context(Namespace())
        self.hub.ip(f"address add {REDIS_ADDRESS} dev lo")
        place: dict[str, Any] = {"host": self.hub, "address": REDIS_ADDRESS}
        make: dict[str, Callable[[], Any]] = {
            "single": lambda: RedisServer("appendonly yes\nappendfsync no", **place),
            "sentinel": lambda: RedisSentinel(down_after_ms=2000, **place),
            "cluster": lambda: RedisCluster(replicated=True, node_timeout_ms=2000, **place),
        }
        self.redis = cleanup.enter_context(make[topology]())
        self.hosts = [cleanup.enter_context(Namespace()) for _ in range(HOSTS)]
        config = store_section(self.redis.url, timeout=f"{timeout_s * 1000:.0f}ms") + POLICY
        self.daemons: list[Daemon] = []
        for number, host in enumerate(self.hosts):
            self.hub.link(f"host{number}", host, "hub")
            self.hub.ip(f"route add {self.address_of(number)} dev host{number}")
            host.ip(f"address add {self.address_of(number)} dev hub")
            host.ip(f"route add {REDIS_ADDRESS} dev hub")
            self.daemons.append(cleanup.enter_context(Daemon(config, host)).start())
        wait_until_in_step(*self.daemons)

    @staticmethod
    def address_of(number: int) -> str:
        return f"10.77.1.{number + 1}"


class Load:
    """A few callers at a time, each replaced once it has asked for several times its limit. So
    whenever a fault comes, it finds some fresh, some half spent and some refused."""

    def __init__(self, fleet: Fleet, dice: random.Random) -> None:
        self.fleet = fleet
        self.admitted: Counter[str] = Counter()
        self.degraded = 0
        self.answered = 0
        self.slowest_s = 0.0
        self._dice = random.Random(dice.random())
        self._lock = threading.Lock()
        self._stopping = False
        self._requests_left: dict[str, int] = {}

    @property
    def callers(self) -> list[str]:
        with self._lock:
            return list(self._requests_left)

    def _next_caller(self) -> str:
        with self._lock:
            while len(self._requests_left) < CALLERS_AT_ONCE:
                name = f"caller-{self._dice.getrandbits(48):x}"
                self._requests_left[name] = self._dice.randint(LIMIT, (HOSTS + 3) * LIMIT)
            caller = self._dice.choice(list(self._requests_left))
            self._requests_left[caller] -= 1
            if self._requests_left[caller] == 0:
                del self._requests_left[caller]
            return caller

    def _send(self, daemon: Daemon) -> None:
        with closing(daemon.connect()) as connection:
            while not self._stopping:
                caller = self._next_caller()
                sent_at = time.monotonic()
                answer = exchange(connection, "POST", "/v1/check", members_of(caller))
                waited_s = time.monotonic() - sent_at
                expect(answer.status in (200, 429), f"a request got {answer.status}")
                with self._lock:
                    self.admitted[caller] += answer.status == 200
                    self.degraded += answer.json["degraded"]
                    self.answered += 1
                    self.slowest_s = max(self.slowest_s, waited_s)
                time.sleep(0.001)  # leaves the machine to the servers

    @contextmanager
    def running(self) -> Iterator[None]:
        lanes = self.fleet.daemons * CONNECTIONS_PER_HOST
        with ThreadPoolExecutor(len(lanes)) as pool:
            senders = [pool.submit(self._send, daemon) for daemon in lanes]
            try:
                yield
            finally:
                self._stopping = True
                for sender in senders:
                    sender.result()

    def wait_for(self, requests: int) -> None:
        wanted = self.answered + requests
        wait_until(lambda: self.answered >= wanted, f"{requests} answers")


def members_of(caller: str) -> dict[str, Any]:
    return {"user": caller, "tenant": caller}


# Each of these lasts for as long as its block does.


@contextmanager
def pause(load: Load, _dice: random.Random) -> Iterator[None]:
    server = load.fleet.redis
    server.pause()
    yield
    server.resume()


@contextmanager
def kill_and_restart(load: Load, _dice: random.Random) -> Iterator[None]:
    load.fleet.redis.kill()
    yield
    load.fleet.redis.start()


@contextmanager
def kill_and_restart_empty(load: Load, _dice: random.Random) -> Iterator[None]:
    server = load.fleet.redis
    server.kill()
    for path in (server.folder / "appendonlydir").iterdir():
        path.unlink()
    yield
    server.start()


@contextmanager
def run_out_of_memory(load: Load, _dice: random.Random) -> Iterator[None]:
    load.fleet.redis.command("CONFIG", "SET", "maxmemory", 1)
    yield
    load.fleet.redis.command("CONFIG", "SET", "maxmemory", 0)


@contextmanager
def flush_scripts(load: Load, _dice: random.Random) -> Iterator[None]:
    for _ in range(20):
        for server in load.fleet.redis.primaries:
            server.command("SCRIPT", "FLUSH")
        load.wait_for(10)
    yield


@contextmanager
def _misaddress(host: Namespace, neighbour: str, link: str) -> Iterator[None]:
    """Its frames go to a hardware address that nobody has, so they vanish without an error."""
    host.ip(f"neighbour replace {neighbour} dev {link} lladdr 02:00:00:00:00:01")
    yield
    host.ip(f"neighbour delete {neighbour} dev {link}")


@contextmanager
def cut_off_a_host(load: Load, dice: random.Random) -> Iterator[None]:
    fleet, number = load.fleet, dice.randrange(HOSTS)
    with (
        _misaddress(fleet.hub, fleet.address_of(number), f"host{number}"),
        _misaddress(fleet.hosts[number], REDIS_ADDRESS, "hub"),
    ):
        yield


@contextmanager
def lose_replies(load: Load, _dice: random.Random) -> Iterator[None]:
    fleet = load.fleet
    with ExitStack() as links:
        for number in range(HOSTS):
            links.enter_context(_misaddress(fleet.hub, fleet.address_of(number), f"host{number}"))
        yield


@contextmanager
def fail_over_by_sentinel(load: Load, _dice: random.Random) -> Iterator[None]:
    redis = load.fleet.redis
    old = redis.primary
    old.kill()
    yield
    wait_until(lambda: redis.primary is not old, "Sentinel to fail over")
    wait_until_in_step(*load.fleet.daemons)
    old.start()
    old.command("REPLICAOF", redis.primary.address, redis.primary.port)
    redis.settle()


@contextmanager
def fail_over_in_cluster(load: Load, dice: random.Random) -> Iterator[None]:
    redis = load.fleet.redis
    old = redis.owner_of(redis.slot_of(f"s:user:{dice.choice(load.callers)}"))
    old.kill()
    yield
    wait_until(lambda: len(redis.replicas) == 2, "the cluster to fail over")
    wait_until_in_step(*load.fleet.daemons)
    old.start()
    redis.settle()


@contextmanager
def reshard(load: Load, dice: random.Random) -> Iterator[None]:
    redis = load.fleet.redis
    for tag in ["registry", *["s:user:{}", "s:tenant:{}"] * 4]:
        slot = redis.slot_of(tag.format(dice.choice(load.callers)))
        owner = redis.owner_of(slot)
        redis.move_slot(slot, dice.choice([it for it in redis.primaries if it is not owner]))
    yield


@dataclass(frozen=True)
class Fault:
    name: str  # as in docs/run-a-fleet.md
    topology: str
    inject: Callable[[Load, random.Random], AbstractContextManager[None]]
    # How many times its limit a caller can be admitted. At 1, no decision is made without Redis.
    limits: int
    loses_data: bool = False


FAULTS = [
    Fault("`SCRIPT FLUSH`", "single", flush_scripts, 1),
    Fault("Redis is paused", "single", pause, HOSTS),
    Fault("Redis is out of memory", "single", run_out_of_memory, HOSTS),
    Fault("Redis is killed, and returns with its data", "single", kill_and_restart, HOSTS),
    Fault("Redis is killed, and returns empty", "single", kill_and_restart_empty, HOSTS),
    Fault("One host is cut off", "single", cut_off_a_host, 2),
    Fault("Redis's replies are lost", "single", lose_replies, HOSTS),
    Fault("Sentinel fails over", "sentinel", fail_over_by_sentinel, HOSTS + 1, True),
    Fault("A cluster is resharded", "cluster", reshard, 1),
    Fault("A cluster fails over", "cluster", fail_over_in_cluster, HOSTS + 1, True),
]


@dataclass(frozen=True)
class Outcome:
    answered: int
    degraded: int
    most_admitted: int  # of one caller
    slowest_s: float


def run_fault(fleet: Fleet, fault: Fault, dice: random.Random, requests: int) -> Outcome:
    """The fault lasts for about that many requests. Raises BoundBroken or TimeoutError."""
    load = Load(fleet, dice)
    with load.running():
        load.wait_for(dice.randint(LIMIT, 4 * LIMIT))
        with fault.inject(load, dice):
            if fault.limits > 1:
                wait_until(lambda: load.degraded > 0, "the fault to be felt")
            load.wait_for(dice.randint(requests // 2, requests * 3 // 2))
        wait_until_in_step(*fleet.daemons)
        load.wait_for(2 * LIMIT)
    expect(all(daemon.alive for daemon in fleet.daemons), "a daemon has died")
    wait_until_in_step(*fleet.daemons)
    _check_bounds(load, fault)
    _check_recovery(fleet, f"after-{dice.getrandbits(48):x}")
    return Outcome(load.answered, load.degraded, max(load.admitted.values()), load.slowest_s)


def _check_bounds(load: Load, fault: Fault) -> None:
    daemons = load.fleet.daemons
    # Each connection has one request on its way, and only a degraded answer can be miscounted.
    in_flight = min(load.degraded, HOSTS * CONNECTIONS_PER_HOST)
    most = max(load.admitted.values())
    expect(
        most <= fault.limits * LIMIT + in_flight,
        f"a caller was admitted {most} times on a limit of {LIMIT}, {load.degraded} degraded",
    )
    # Every host is asked, so that each has written back what it knows before the last answers.
    errors = [
        [used(daemon, f"tenant:{caller}")["tally"] for daemon in daemons][-1] - admitted
        for caller, admitted in load.admitted.items()
    ]
    wrong = sum(max(error, 0) if fault.loses_data else abs(error) for error in errors)
    expect(wrong <= in_flight, f"what was charged differs from what was admitted by {errors}")


def _check_recovery(fleet: Fleet, name: str) -> None:
    answers = send_in_parallel(fleet.daemons, 2 * LIMIT, CONNECTIONS_PER_HOST, **members_of(name))
    expect(answers == {"200": LIMIT, "429": LIMIT}, f"a fresh caller got {answers}")
    secret = fleet.daemons[0].cli_json("key", "add", "--tier", "pro")["secret"]
    wait_until(
        lambda: all(
            daemon.check(api_key=secret, ip="192.0.2.1", dry_run=True).json["tier"] == "pro"
            for daemon in fleet.daemons
        ),
        "a new key to reach every host",
    )
