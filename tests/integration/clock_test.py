"""A wall clock that is wrong for a moment, by libfaketime."""

import glob
import os
import time

import pytest

import needs


@pytest.fixture
def clock(make_daemon):
    """Gives a daemon, the wrapper to start it with, and a function that sets its clock."""
    found = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1") or needs.missing("libfaketime")
    daemon = make_daemon("tiers: {free: [{rate: 2/12h, algorithm: sliding-log}]}")
    path = daemon.folder / "faketime"

    def set_clock(offset):
        path.with_suffix(".new").write_text(offset)
        path.with_suffix(".new").replace(path)

    set_clock("+0")
    wrapper = [
        "env",
        f"LD_PRELOAD={found[0]}",
        f"FAKETIME_TIMESTAMP_FILE={path}",
        "FAKETIME_NO_CACHE=1",
        "FAKETIME_DONT_FAKE_MONOTONIC=1",
        f"ASAN_OPTIONS={os.environ.get('ASAN_OPTIONS', '')}:verify_asan_link_order=0",
    ]
    return daemon, wrapper, set_clock


def test_a_clock_that_is_briefly_a_day_ahead_loses_nothing(clock):
    daemon, wrapper, set_clock = clock

    def expect_quota_and_ban():
        assert daemon.check(user="ann").status == 429
        assert daemon.check(ip="192.0.2.1").json["error"] == "banned"

    daemon.start(wrapper)
    daemon.cli("ban", "192.0.2.1", "--for", "12h")
    assert [daemon.check(user="ann").status for _ in range(2)] == [200, 200]
    set_clock("+1d")
    # Longer than the daemon goes without a look at the clock.
    until = time.monotonic() + 0.3
    while time.monotonic() < until:
        expect_quota_and_ban()
    daemon.stop()
    daemon.start(wrapper)
    expect_quota_and_ban()
    assert time.strftime("%FT", time.gmtime(time.time() + 86400 - 5)) in daemon.log
    daemon.stop()
    set_clock("+0")
    daemon.start(wrapper)
    expect_quota_and_ban()
