"""The tour that scripts/start gives."""

import os
import signal
import subprocess
import sys
import tempfile

import pytest

import needs
from harness import ROOT, run, wait_until

TOUR = [sys.executable, "-u", ROOT / "scripts/lib/tour.py"]


@pytest.fixture
def scratch(cleanup):
    """Unlike tmp_path, one that the daemon can enter after giving up root."""
    folder = cleanup.enter_context(tempfile.TemporaryDirectory())
    os.chmod(folder, 0o711)
    return folder


def environment(temporary_folder):
    return os.environ | {"PYTHONPATH": str(ROOT / "tests/integration"), "TMPDIR": temporary_folder}


def test_every_step_goes_as_it_says(scratch):
    needs.root()
    assert "6. A flood forges its sources" in run(TOUR, env=environment(scratch)).stdout


@pytest.mark.parametrize("inherited", ["--default-signal=INT", "--ignore-signal=INT"])
def test_ctrl_c_leaves_no_process_and_no_file(scratch, inherited):
    needs.root()
    options = {"stdout": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen(["env", inherited, *TOUR], env=environment(scratch), **options) as tour:
        next(line for line in tour.stdout if line.startswith("2. "))
        os.killpg(tour.pid, signal.SIGINT)
        assert "cleaned up" in tour.stdout.read()
    assert tour.returncode == 130
    # A child that the signal caught while it was being started is left for init to reap.
    running = ["pgrep", "--list-full", "--runstates", "D,R,S,T", "--session", str(tour.pid)]
    wait_until(lambda: run(running, check=False).returncode == 1, "its processes to end", 2)
    assert os.listdir(scratch) == []
