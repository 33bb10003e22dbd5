"""The privileged process stands still, and the rest goes on."""

import os

import pytest

from harness import stopped, wait_until
from traffic import edge_config

ABUSER, BANNED = "198.51.100.7", "198.51.100.8"
POLICY = "tiers: {anonymous: {limits: [1/h]}}\nbans: {after: 3/min}\n"


def is_banned(daemon, address):
    return b"banned" in daemon.check(ip=address).body


def test_nothing_waits_for_it_and_the_edge_catches_up(wire, start_daemon):
    daemon = start_daemon(edge_config() + POLICY, host=wire.server)
    with stopped(daemon.loader_pid):
        wait_until(lambda: is_banned(daemon, ABUSER), "the automatic ban")
        assert daemon.metric("headgate_automatic_bans_total") == 1
        wait_until(lambda: daemon.request("GET", "/readyz").status == 503, "the stall to show")
        assert daemon.metric("headgate_loader_up") == 0
        assert f"(pid {daemon.loader_pid}) has not answered" in daemon.cli("status").stdout

        daemon.cli("ban", BANNED)
        assert is_banned(daemon, BANNED) and wire.arrivals(BANNED) == 20
        for command in ("reload", "detach"):
            assert "has not answered" in daemon.cli(command, check=False).stderr
    wait_until(lambda: wire.arrivals(BANNED) == 0, "the ban to reach the edge")
    wait_until(lambda: daemon.request("GET", "/readyz").status == 200, "readiness")
    assert wire.attached()
    daemon.cli("reload")


def test_a_start_does_not_wait_for_it_without_end(make_daemon):
    daemon = make_daemon("api: {listen: ['127.0.0.1:$PORT']}\nclients: {proxies: ['file:pipe']}")
    # The loader blocks in opening a pipe that nobody writes to, as on a hung mount.
    os.mkfifo(daemon.folder / "pipe")
    with pytest.raises(RuntimeError, match="has not answered"):
        daemon.start()
    # Lets the loader go on, and find that the server has gone.
    os.close(os.open(daemon.folder / "pipe", os.O_RDWR))
