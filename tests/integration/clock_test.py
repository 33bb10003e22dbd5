"""A wall clock that is wrong for a moment, by libfaketime."""

import glob
import os
import time

import pytest

import needs
from harness import PATIENCE_S, wait_until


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


def reboot(daemon):
    """Stops it, and makes what it leaves look like another boot's."""
    daemon.stop()
    file = daemon.state_dir / "clock"
    file.write_text("another-boot " + file.read_text().split(maxsplit=1)[1])


@pytest.mark.parametrize("error", ["+40d", "-40d"])
def test_a_reboot_with_a_wrong_clock_loses_nothing(clock, error):
    daemon, wrapper, set_clock = clock
    daemon.start(wrapper)
    daemon.cli("ban", "192.0.2.1", "--for", "12h")
    assert daemon.check(user="ann").status == 200
    reboot(daemon)
    set_clock(error)
    daemon.start(wrapper)
    assert "before the reboot" in daemon.log
    assert [daemon.check(user="ann").status for _ in range(2)] == [200, 429]
    daemon.cli("ban", "192.0.2.2", "--for", "12h")
    for offset in (error, "+0"):
        daemon.stop()
        set_clock(offset)
        daemon.start(wrapper)
        assert daemon.check(user="ann").status == 429
        assert len(daemon.cli_json("bans")["bans"]) == 2


@pytest.mark.extended
def test_a_host_that_was_off_for_a_month_turns_its_quotas(clock):
    daemon, wrapper, set_clock = clock
    daemon.start(wrapper)
    assert daemon.check(user="ann", cost=2).status == 200
    reboot(daemon)
    set_clock("+31d")
    daemon.start(wrapper)
    patience_s = max(60, 15 * 60 - time.clock_gettime(time.CLOCK_BOOTTIME)) + PATIENCE_S
    wait_until(lambda: daemon.check(user="ann").status == 200, "the quota to turn", patience_s)
