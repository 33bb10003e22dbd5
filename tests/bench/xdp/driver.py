"""Times any XDP program on a trace, under BPF_PROG_TEST_RUN. No packet is sent anywhere."""

from __future__ import annotations

import mmap
import os
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from threading import Barrier
from typing import NamedTuple

import numpy

from harness import BUILD
from report import require
from xdp import libbpf
from xdp.internet import TRACE_PACKETS, Array, Trace

PORT = 443
_FIRST = struct.pack("I", 0)
_LANE = struct.Struct("6Q")


class _Lane(NamedTuple):
    next: int
    end: int
    started_ns: int = 0
    ended_ns: int = 0
    passed: int = 0
    dropped: int = 0


def tcp_frame(version: int, flags: int = 0x02) -> bytes:
    """To PORT, and a SYN unless said otherwise. The addresses are left zero."""
    tcp = struct.pack("!HH8xBBH4x", 40000, PORT, 5 << 4, flags, 0xFFFF)
    if version == 4:
        ip = struct.pack("!HBxH4xBB10x", 0x0800, 0x45, 20 + len(tcp), 64, 6)
    else:
        ip = struct.pack("!HB3xHBB32x", 0x86DD, 0x60, len(tcp), 6, 64)
    return (bytes(12) + ip + tcp).ljust(60, b"\0")


@dataclass
class Run:
    trace: Trace
    sent: Array  # by client
    passed: int
    seconds: float  # from the first packet on any CPU to the last
    cpu_seconds: list[float]  # of each CPU

    @property
    def packets(self) -> int:
        return int(self.sent.sum())


class Driver:
    def __init__(self) -> None:
        self._object = libbpf.Object(BUILD / "tests/bench/driver.bpf.o")
        self._sources = mmap.mmap(self._object.map("trace"), TRACE_PACKETS * 8)
        self._next = 0

    def close(self) -> None:
        self._sources.close()
        self._object.close()

    def load(self, trace: Trace, frame: bytes | None = None) -> None:
        self._frame = frame or tcp_frame(trace.family.version)
        self._trace = trace
        self._sources[:] = trace.clients[trace.order].tobytes()

    def run(self, program: int, packets: int, cpus: int = 1) -> Run:
        """That many packets on each of that many CPUs at once, after a quarter as many to fill the
        caches. Each run goes on in the trace where the last one ended."""
        driver = self._driver_for(program)
        self._send(driver, packets // 4, cpus)
        first = self._next
        lanes, cpu_seconds = self._send(driver, packets, cpus)

        judged = sum(lane.passed + lane.dropped for lane in lanes)
        require(judged == packets * cpus, f"{judged} of {packets * cpus} packets got a verdict")
        order = self._trace.order[numpy.arange(first, self._next) % TRACE_PACKETS]
        span_ns = max(lane.ended_ns for lane in lanes) - min(lane.started_ns for lane in lanes)
        return Run(
            self._trace,
            numpy.bincount(order, minlength=len(self._trace.clients)),
            sum(lane.passed for lane in lanes),
            span_ns / 1e9,
            cpu_seconds,
        )

    def _driver_for(self, program: int) -> int:
        for name in ("plain", "frags"):
            with suppress(OSError):
                libbpf.put(self._object.map(f"{name}_subject"), _FIRST, struct.pack("I", program))
                return self._object.program(name)
        raise RuntimeError("the kernel lets neither driver call this program")

    def _send(self, driver: int, packets: int, cpu_count: int) -> tuple[list[_Lane], list[float]]:
        cpus = sorted(os.sched_getaffinity(0))[-cpu_count:]
        require(len(cpus) == cpu_count, f"this needs {cpu_count} CPUs")
        lanes = [_Lane(0, 0)] * libbpf.possible_cpus()
        for cpu in cpus:
            lanes[cpu] = _Lane(self._next, self._next + packets)
            self._next += packets
        table = self._object.map("lanes")
        libbpf.put(table, _FIRST, b"".join(_LANE.pack(*lane) for lane in lanes))
        together = Barrier(cpu_count)

        def send_on(cpu: int) -> float:
            os.sched_setaffinity(0, {cpu})
            together.wait()
            started = time.thread_time()
            libbpf.test_run(driver, self._frame, packets)
            return time.thread_time() - started

        with ThreadPoolExecutor(cpu_count) as threads:
            cpu_seconds = list(threads.map(send_on, cpus))
        ended = list(_LANE.iter_unpack(libbpf.get(table, _FIRST, _LANE.size * len(lanes))))
        return [_Lane(*ended[cpu]) for cpu in cpus], cpu_seconds
