"""Every fault of docs/run-a-fleet.md, several times over, with three daemons under load.

It fails if a bound is broken. HEADGATE_SEED chooses another run.
"""

from __future__ import annotations

import os
import random
from contextlib import ExitStack
from functools import partial

from fault_run import FAULTS, LIMIT, Fault, Fleet, run_fault
from report import Report, run_benchmark

TIMEOUT_S = 0.25
REQUESTS_PER_FAULT = 4000


def measure(fleet: Fleet, dice: random.Random, fault: Fault) -> dict[str, float]:
    outcome = run_fault(fleet, fault, dice, REQUESTS_PER_FAULT)
    return {
        "answers": outcome.answered,
        "degraded": outcome.degraded,
        "times the limit": outcome.most_admitted / LIMIT,
        "ms at the slowest": outcome.slowest_s * 1000,
    }


def run_topology(topology: str, report: Report) -> None:
    seed = os.environ.get("HEADGATE_SEED", "1")
    dice = random.Random(seed)
    faults = [fault for fault in FAULTS if fault.topology == topology]
    dice.shuffle(faults)
    with ExitStack() as cleanup:
        fleet = Fleet(cleanup, topology, TIMEOUT_S)
        report.compare(
            f"{topology}, seed {seed}, store.timeout {TIMEOUT_S * 1000:.0f} ms",
            {fault.name: partial(measure, fleet, dice, fault) for fault in faults},
        )


if __name__ == "__main__":
    topologies = dict.fromkeys(fault.topology for fault in FAULTS)
    run_benchmark({topology: partial(run_topology, topology) for topology in topologies})
