"""The state database, backups, and a host's place in its fleet."""

import json
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

import needs
from fleet import YEARLY, store_section, store_status, used, wait_until_in_step
from harness import wait_until
from redis_servers import RedisServer

POLICY = f"""
tiers:
  free: {{limits: [{{name: quota, rate: 100{YEARLY}}}]}}
  gold: {{limits: [{{name: quota, rate: 500{YEARLY}}}]}}
"""


@pytest.fixture
def start_redis(cleanup):
    needs.program("redis-server")
    return lambda: cleanup.enter_context(RedisServer())


@pytest.fixture
def redis(start_redis):
    return start_redis()


def on(redis):
    return store_section(redis.url) + POLICY


def secret(number):
    return f"secret-{number:012}"


def add_keys(daemon, count):
    keys = [{"id": f"k{number}", "key": secret(number), "tier": "gold"} for number in range(count)]
    assert daemon.control("PATCH", "/v1/keys", {"keys": keys}).status == 200


def totals(daemon):
    status = daemon.control("GET", "/v1/status").json
    return status["keys"], status["tenants"], status["bans"]


def flip_bit(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)


def test_after_a_clean_stop_the_database_file_is_complete(start_daemon, make_daemon):
    daemon = start_daemon(POLICY)
    add_keys(daemon, 5)
    daemon.check(user="u", cost=7)
    daemon.stop()
    copy = make_daemon(POLICY)
    copy.state_dir.mkdir()
    shutil.copy(daemon.state_dir / "state.db", copy.state_dir)
    file = copy.state_dir / "state.db"
    file.chmod(0o644)
    assert "into an empty folder" in daemon.cli("restore", file, check=False).stderr
    assert (totals(copy.start()), used(copy, "user:u")) == ((5, 0, 0), {"quota": 7})
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


DAMAGE = {
    "emptied": lambda file: file.write_bytes(b""),
    "deleted": lambda file: file.unlink(),
    "truncated": lambda file: file.write_bytes(file.read_bytes()[:20_000]),
    "bit in a row": lambda file: flip_bit(file, file.read_bytes().index(b"\x04gold") + 1),
    "bit in the journal": lambda file: flip_bit(file.with_name("state.db-wal"), 100),
    "journal deleted": lambda file: file.with_name("state.db-wal").unlink(),
}


def stop_and_damage(daemon, damage):
    """The journal holds anything only after a crash."""
    daemon.kill() if "journal" in damage else daemon.stop()
    DAMAGE[damage](daemon.state_dir / "state.db")


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_lone_host_refuses_damage_and_can_follow_its_own_advice(start_daemon, damage):
    daemon = start_daemon(POLICY)
    add_keys(daemon, 500)
    daemon.check(user="u", cost=7)
    daemon.cli("backup", daemon.folder / "backup")
    stop_and_damage(daemon, damage)
    for _ in range(2):
        done = daemon.cli("run", check=False)
        assert done.returncode == 1
        assert "state.db is damaged" in done.stderr and "headgate restore FILE" in done.stderr
    daemon.cli("restore", daemon.folder / "backup")
    assert (totals(daemon.start()), used(daemon, "user:u")) == ((500, 0, 0), {"quota": 7})


@pytest.mark.parametrize("damage", ["emptied", "bit in the journal"])
def test_a_host_of_a_fleet_sets_damage_aside_and_takes_the_fleets_copy(redis, start_daemon, damage):
    daemon = start_daemon(on(redis))
    add_keys(daemon, 500)
    stop_and_damage(daemon, damage)
    assert totals(daemon.start()) == (500, 0, 0)
    assert "state.db is damaged" in daemon.log
    assert len(list(daemon.state_dir.glob("damaged-*.db"))) == 1


def test_a_damaged_database_from_a_life_alone_is_not_given_up_for_the_fleets(redis, start_daemon):
    daemon = start_daemon(POLICY)
    stop_and_damage(daemon, "emptied")
    daemon.configure(on(redis))
    assert "not a fleet's copy" in daemon.cli("run", check=False).stderr


@pytest.mark.parametrize("store", ["memory", "redis"])
def test_a_restore_brings_back_what_was_removed_since(request, start_daemon, store):
    config = POLICY if store == "memory" else on(request.getfixturevalue("redis"))
    hosts = [start_daemon(config) for _ in range(1 if store == "memory" else 2)]
    first, last = hosts[0], hosts[-1]
    add_keys(first, 3)
    first.cli("tenant", "set", "acme", "--tier", "gold")
    first.cli("ban", "192.0.2.1", "192.0.2.2", "--for", "1h")
    first.check(api_key=secret(0), cost=40)
    backup = first.folder / "backup"
    first.cli("backup", backup)
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    assert secret(0).encode() not in backup.read_bytes()

    for words in ("reset key:k0", "key remove k0", "key set k1 --tier free", "key remove k2"):
        first.cli(*words.split())
    first.control("PATCH", "/v1/keys", {"keys": [{"id": "renamed", "key": secret(2)}]})
    for words in ("key add --id later", "tenant remove acme", "unban 192.0.2.1", "ban 192.0.2.2"):
        first.cli(*words.split())
    wait_until(lambda: last.cli_json("bans")["bans"][-1]["expires_at"] is None, "the last change")

    for _ in range(2):
        last.cli("restore", backup)
    for host in hosts:
        wait_until(lambda host=host: totals(host) == (4, 1, 2), "the restore to spread")
        keys = {key["id"]: key["tier"] for key in host.cli_json("key", "list")["keys"]}
        assert keys == {"k0": "gold", "k1": "gold", "k2": "gold", "later": None}
        assert used(host, "key:k0") == {"quota": 40}
        assert [ban["expires_at"] is None for ban in host.cli_json("bans")["bans"]] == [False, True]


def test_a_backup_that_cannot_be_restored_whole_changes_nothing(start_daemon):
    source = start_daemon(POLICY)
    add_keys(source, 50)
    source.cli("ban", "0.0.0.0/1", "--force")
    backup = source.folder / "backup"
    source.cli("backup", backup)
    good = backup.read_bytes()
    flip_bit(backup, len(good) // 2)
    daemon = start_daemon()
    for content, complaint in [
        (backup.read_bytes(), "damaged"),
        (good[:-1], "damaged"),
        (good[:20], "damaged"),
        (b"key,tier\n", "not a backup"),
        (good, 'the tier "gold"'),
    ]:
        backup.write_bytes(content)
        done = daemon.cli("restore", backup, check=False)
        assert (done.returncode, complaint in done.stderr, totals(daemon)) == (2, True, (0, 0, 0))
    daemon.configure(POLICY)
    daemon.cli("reload")
    assert "--force" in daemon.cli("restore", backup, check=False).stderr
    daemon.cli("restore", backup, "--force")
    assert totals(daemon) == (50, 0, 1)


def test_a_backup_replaces_only_a_backup(start_daemon):
    daemon = start_daemon()
    for _ in range(2):
        daemon.cli("backup", daemon.folder / "backup")
    assert "not a backup" in daemon.cli("backup", daemon.config_path, check=False).stderr
    daemon.cli("validate")


def test_a_new_host_is_not_ready_until_it_has_had_the_fleets_keys(redis, start_daemon):
    add_keys(start_daemon(on(redis)), 3)
    redis.command("SAVE")
    redis.kill()
    new = start_daemon(on(redis))
    assert (new.request("GET", "/readyz").status, new.cli_json("status")["ready"]) == (503, False)
    assert "whole backup" in new.cli("backup", new.folder / "backup", check=False).stderr
    redis.start()
    wait_until(lambda: new.request("GET", "/readyz").status == 200, "the host to be ready")
    assert totals(new) == (3, 0, 0)
    redis.kill()
    new.stop()
    assert new.start().request("GET", "/readyz").status == 200


def test_a_host_of_another_fleet_writes_nothing_until_it_joins(start_redis, start_daemon):
    ours, theirs = start_redis(), start_redis()
    staging, production = start_daemon(on(ours)), start_daemon(on(theirs))
    add_keys(staging, 3)
    staging.check(user="u", cost=5)
    production.cli("key", "add", "--id", "real")
    staging.stop()
    production.stop()
    changes = theirs.info("persistence")["rdb_changes_since_last_save"]

    staging.configure(on(theirs))
    staging.start()
    assert staging.check(user="u", cost=5).json["degraded"]
    assert staging.cli("key", "add", check=False).returncode == 1
    staging.cli("ban", "192.0.2.1")
    assert "another fleet" in store_status(staging)["failure"] and "fleet join" in staging.log
    staging.stop()
    staging.start()
    assert theirs.info("persistence")["rdb_changes_since_last_save"] == changes

    assert "/v1/backup" in staging.control("POST", "/v1/fleet/join").json["detail"]
    joined = staging.cli_json("fleet", "join")
    assert 'key "k0"' in joined["warnings"][0]
    wait_until_in_step(staging, production.start())
    assert totals(staging) == totals(production) == (1, 0, 0)
    assert used(production, "user:u") == {"quota": 0}
    assert "no other fleet" in staging.cli("fleet", "join", check=False).stderr
    alone = start_daemon(POLICY)
    alone.cli("restore", joined["backup"])
    assert totals(alone) == (3, 0, 1)


def test_a_full_disk_keeps_no_change_of_the_fleets_from_a_host(
    make_namespace, make_daemon, cleanup
):
    needs.program("redis-server")
    host = make_namespace()
    redis = cleanup.enter_context(RedisServer(host=host))
    other = make_daemon(on(redis), host=host).start()
    add_keys(other, 2)
    full = make_daemon(on(redis), host=host)
    full.state_dir.mkdir()
    host.run("mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", full.state_dir)
    full.start()
    host.run("cp", "/dev/zero", full.state_dir / "filler", check=False)

    other.cli("key", "remove", "k0")
    wait_until(lambda: totals(full) == (1, 0, 0), "the removal to apply")
    assert full.check(api_key=secret(0), ip="192.0.2.9").json["tier"] == "anonymous"
    assert "disk is full" in store_status(full)["failure"]
    # Redis is refilled from what is on the disk and what waits, together.
    other.stop()
    redis.command("FLUSHALL")
    full.cli("ban", "192.0.2.1")
    assert totals(make_daemon(on(redis), host=host).start()) == (1, 0, 1)

    host.run("rm", full.state_dir / "filler")
    wait_until(lambda: store_status(full)["up"], "the changes to be saved")
    full.kill()
    redis.kill()
    assert totals(full.start()) == (1, 0, 1)


def test_a_ban_holds_at_once_while_redis_is_silent_and_spreads_later(redis, start_daemon):
    here, there = start_daemon(on(redis)), start_daemon(on(redis))
    redis.pause()
    assert "this host" in here.cli("ban", "192.0.2.1").stderr
    assert totals(here) == (0, 0, 1)
    redis.resume()
    wait_until(lambda: totals(there) == (0, 0, 1), "the ban to spread")


def test_other_commands_go_on_while_an_import_waits(redis, start_daemon):
    daemon = start_daemon(on(redis))
    request = json.dumps({"keys": [{"key": secret(0)}]}).encode()
    # Scripts wait, and reads are answered.
    redis.command("CLIENT", "PAUSE", 60_000, "WRITE")
    with ThreadPoolExecutor() as pool:
        importing = pool.submit(daemon.control, "PATCH", "/v1/keys", request)
        wait_until(lambda: int(redis.info("clients")["blocked_clients"]) > 1, "the import to wait")
        assert daemon.control("GET", "/v1/keys").json["keys"] == []
        assert not importing.done()
        redis.command("CLIENT", "UNPAUSE")
        assert importing.result().status == 200
