"""A short form of `scripts/bench faults`: each fault once."""

import random
from contextlib import ExitStack

import pytest

import needs
from fault_run import FAULTS, HOSTS, Fleet, run_fault
from harness import ROOT


@pytest.fixture(scope="module")
def fleet_on():
    """Keeps one fleet running, of the topology that was last asked for."""
    needs.root()
    needs.program("redis-server")
    running = {}
    with ExitStack() as cleanup:

        def get(topology):
            if topology not in running:
                cleanup.close()
                running.clear()
                running[topology] = Fleet(cleanup, topology, timeout_s=1)
            return running[topology]

        yield get


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.inject.__name__)
def test_a_fault_stays_within_its_bounds(fleet_on, fault):
    run_fault(fleet_on(fault.topology), fault, random.Random(fault.name), requests=1000)


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.inject.__name__)
def test_the_manual_states_the_bound_that_is_checked(fault):
    written = {1: "L", 2: "2 L + F", HOSTS: "H L + F", HOSTS + 1: "(H + 1) L + F"}[fault.limits]
    assert f"| {fault.name} | {written} |" in (ROOT / "docs" / "run-a-fleet.md").read_text()
