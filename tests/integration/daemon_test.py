"""Starting, reloading and stopping the daemon, and what it reports."""

import json
import os
import signal
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest

import needs
from harness import wait_until

THREE_AN_HOUR = "tiers: {free: {limits: [3/h]}}"
QUOTA = "tiers: {free: {limits: [100/month]}}"


def drain(daemon):
    assert [daemon.check(user="u").status for _ in range(4)] == [200, 200, 200, 429]


def remaining(daemon):
    return daemon.cli_json("usage", "user:u")["limits"][0]["remaining"]


def test_a_reload_refills_nothing_and_a_broken_file_changes_nothing(start_daemon):
    daemon = start_daemon(THREE_AN_HOUR)
    drain(daemon)
    daemon.cli("reload")
    assert daemon.check(user="u").status == 429

    daemon.configure("tiers: {free: {limtis: [9/h]}}")
    done = daemon.cli("reload", check=False)
    assert done.returncode == 2
    assert "headgate.yaml:1:16: error:" in done.stderr
    assert "the previous policy is still in force" in done.stderr
    assert daemon.check(user="u").json["limit"] == 3
    assert daemon.metric("headgate_reloads_total", result="refused") == 1
    assert daemon.cli_json("status")["last_reload_refused"]


def test_sighup_reloads(start_daemon):
    daemon = start_daemon(THREE_AN_HOUR)
    drain(daemon)
    daemon.configure("tiers: {free: {limits: [4/h]}}")
    os.kill(daemon.pid, signal.SIGHUP)
    wait_until(lambda: daemon.metric("headgate_reloads_total", result="applied"), "the reload")
    assert [daemon.check(user="u").status for _ in range(2)] == [200, 429]


def test_a_reload_refuses_what_needs_a_restart(start_daemon):
    daemon = start_daemon(THREE_AN_HOUR)
    daemon.configure("store: {max_memory: 64MB}")
    done = daemon.cli("reload", check=False)
    assert done.returncode == 2
    assert "a reload cannot change store.max_memory" in done.stderr
    assert daemon.check(user="u").json["limit"] == 3


def test_a_quota_survives_a_restart_whole(start_daemon):
    daemon = start_daemon(QUOTA)
    daemon.check(user="u", cost=42)
    assert daemon.stop() == 0
    assert not daemon.socket_path.exists()
    assert remaining(daemon.start()) == 58


def test_keys_and_quotas_survive_a_crash(start_daemon):
    daemon = start_daemon(QUOTA)
    secret = daemon.cli_json("key", "add", "--tier", "pro")["secret"]

    def stored():
        return [path.read_bytes() for path in sorted(daemon.state_dir.glob("state.db*"))]

    before = stored()
    daemon.check(user="u", cost=42)
    wait_until(lambda: stored() != before, "the quota to be saved", timeout_s=5)
    # Stored after the quota, so that save is complete by the time this one is.
    daemon.cli("tenant", "set", "acme", "--tier", "pro")
    daemon.kill()
    daemon.start()
    assert daemon.check(api_key=secret).json["tier"] == "pro"
    assert remaining(daemon) == 58


@pytest.mark.parametrize(("file", "cause"), [("state.db", "999"), ("history.db", "later release")])
def test_state_of_a_newer_format_is_refused_untouched(start_daemon, file, cause):
    daemon = start_daemon()
    daemon.stop()
    path = daemon.state_dir / file
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 999")
    before = path.read_bytes()
    done = daemon.cli("run", check=False)
    assert done.returncode != 0
    assert cause in done.stderr
    assert path.read_bytes() == before


def test_a_second_daemon_leaves_the_first_alone(start_daemon):
    daemon = start_daemon()
    done = daemon.cli("run", check=False)
    assert done.returncode == 1
    assert str(daemon.socket_path) in done.stderr
    assert daemon.cli_json("status")["pid"] == daemon.pid


def test_the_daemon_does_not_go_on_without_its_loader(start_daemon):
    daemon = start_daemon(QUOTA)
    daemon.check(user="u", cost=42)
    os.kill(daemon.loader_pid, signal.SIGKILL)
    wait_until(lambda: not daemon.alive, "the daemon to stop")
    assert daemon.process.returncode == 1
    assert remaining(daemon.start()) == 58


def test_only_the_owner_and_the_group_can_open_the_control_socket(start_daemon):
    assert stat.S_IMODE(start_daemon().socket_path.stat().st_mode) == 0o660


def test_no_thread_that_serves_is_root_or_holds_a_capability(start_daemon):
    needs.root()
    threads = list(Path(f"/proc/{start_daemon().pid}/task").iterdir())
    assert len(threads) > 1
    for thread in threads:
        status = dict(line.split(":", 1) for line in (thread / "status").read_text().splitlines())
        assert "0" not in status["Uid"].split() + status["Gid"].split()
        assert {int(status[name], 16) for name in status if name.startswith("Cap")} == {0}
        assert status["NoNewPrivs"].strip() == "1"


@pytest.mark.parametrize("path", ["/v1/status", "/v1/keys", "/v1/bans", "/v1/reload"])
def test_nothing_administrative_is_served_over_tcp(start_daemon, path):
    daemon = start_daemon()
    assert {daemon.request(method, path, {}).status for method in ("GET", "POST")} == {404}


def test_stats_and_metrics_count_the_decisions(start_daemon):
    daemon = start_daemon(THREE_AN_HOUR)
    drain(daemon)
    decisions = daemon.cli_json("stats")["decisions"]
    assert (decisions["allowed"], decisions["refused"]) == (3, 1)
    assert "Decisions: 3 allowed, 1 refused" in daemon.cli("stats").stdout
    assert daemon.metric("headgate_decisions_total", tier="free", result="refused") == 1
    assert daemon.metric("headgate_decision_duration_seconds_bucket", le="+Inf") == 4
    assert daemon.metric("headgate_store_up") == 1
    assert "memory: up" in daemon.cli("status").stdout


def test_the_json_log_carries_the_key_of_a_refusal(start_daemon):
    daemon = start_daemon("log: {format: json}\ntiers: {free: {limits: [0/s]}}")
    daemon.check(key_id='k" tier="x')
    wait_until(lambda: "refused" in daemon.log, "the refusal to be logged")
    entries = [json.loads(line) for line in daemon.log.splitlines()]
    (refusal,) = [entry for entry in entries if entry["message"] == "refused"]
    assert (refusal["subject"], refusal["tier"]) == ('key:k" tier="x', "free")
