"""A restore that a failure interrupts, and one of a very large backup."""

import hashlib
import socket

import pytest

import needs
from fleet import YEARLY, store_section, used, wait_until_in_step
from harness import PATIENCE_S, wait_until
from redis_servers import RedisServer

POLICY = f"tiers: {{free: [{{name: quota, rate: 100{YEARLY}}}]}}"


@pytest.fixture
def redis(cleanup):
    needs.program("redis-server")
    return cleanup.enter_context(RedisServer())


@pytest.fixture
def daemon(redis, start_daemon):
    """Its file `backup` has a key and a quota that it has lost since."""
    daemon = start_daemon(store_section(redis.url) + POLICY)
    daemon.cli("key", "add", "--id", "k")
    daemon.check(key_id="k", cost=40)
    daemon.cli("backup", daemon.folder / "backup")
    daemon.cli("reset", "key:k")
    daemon.cli("key", "remove", "k")
    return daemon


def deny_counters(redis):
    """A restore can then store its keys, but not its quotas."""
    redis.command("ACL", "SETUSER", "default", "resetkeys", "~*{registry}*", "~*:format")


def start_other_host(redis, start_daemon):
    """With a login that deny_counters() leaves alone."""
    redis.command("ACL", "SETUSER", "other", "on", ">pass", "allkeys", "allcommands")
    return start_daemon(store_section(redis.url.replace("//", "//other:pass@")) + POLICY)


def keys_and_usage(daemon):
    return daemon.cli_json("status")["keys"], used(daemon, "key:k")["quota"]


@pytest.mark.parametrize("crash", ["never", "after the commit", "before the commit is noted"])
def test_a_restore_finishes_by_itself_once_its_keys_are_stored(redis, daemon, crash):
    deny_counters(redis)
    assert "the daemon finishes" in daemon.cli("restore", daemon.folder / "backup").stderr
    staged = daemon.state_dir / "staged-restore"
    if crash != "never":
        daemon.kill()
        if crash == "before the commit is noted":
            staged.write_bytes(b"s" + staged.read_bytes()[1:])
        daemon.start()
    redis.command("ACL", "SETUSER", "default", "allkeys")
    wait_until(lambda: staged.stat().st_size == 0, "the restore to finish")
    assert keys_and_usage(daemon) == (1, 40)


def test_another_host_finishes_the_restore_of_one_that_crashed(redis, daemon, start_daemon):
    deny_counters(redis)
    assert "the daemon finishes" in daemon.cli("restore", daemon.folder / "backup").stderr
    daemon.kill()
    other = start_other_host(redis, start_daemon)
    wait_until(lambda: "finished restoring" in other.log, "the restore to finish")
    assert keys_and_usage(other) == (1, 40)

    other.cli("reset", "key:k")
    redis.command("ACL", "SETUSER", "default", "allkeys")
    staged = daemon.start().state_dir / "staged-restore"
    wait_until(lambda: staged.stat().st_size == 0, "the first host to drop its copy")
    assert keys_and_usage(other) == (1, 0)


def test_a_restore_that_is_finished_later_undoes_no_reset(redis, daemon, start_daemon):
    deny_counters(redis)
    daemon.cli("restore", daemon.folder / "backup")
    daemon.kill()
    lease = "headgate:1:{registry}:restore:lease"
    redis.command("SET", lease, "")
    other = start_other_host(redis, start_daemon)
    other.cli("reset", "key:k")
    redis.command("DEL", lease)
    wait_until(lambda: "finished restoring" in other.log, "the restore to finish")
    assert keys_and_usage(other) == (1, 0)


def test_a_restore_whose_keys_are_not_stored_leaves_the_quotas_alone(redis, daemon):
    redis.command("CONFIG", "SET", "maxmemory", 1)
    assert daemon.cli("restore", daemon.folder / "backup", check=False).returncode == 1
    daemon.kill()
    redis.command("CONFIG", "SET", "maxmemory", 0)
    wait_until_in_step(daemon.start())
    assert keys_and_usage(daemon) == (0, 0)
    daemon.cli("restore", daemon.folder / "backup")
    assert keys_and_usage(daemon) == (1, 40)


def test_the_memory_store_finishes_a_restore_before_it_serves(redis, daemon):
    deny_counters(redis)
    daemon.cli("restore", daemon.folder / "backup")
    daemon.kill()
    daemon.configure(POLICY)
    assert keys_and_usage(daemon.start()) == (1, 40)


@pytest.mark.parametrize(("start", "status"), [("POST /v1/restore", 100), ("PATCH /v1/keys", 413)])
def test_only_a_backup_may_be_larger_than_512_mib(start_daemon, start, status):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(PATIENCE_S)
        connection.connect(str(start_daemon().socket_path))
        fields = f"Host: headgate\r\nContent-Length: {600 << 20}\r\nExpect: 100-continue"
        connection.sendall(f"{start} HTTP/1.1\r\n{fields}\r\n\r\n".encode())
        assert int(connection.recv(4096).split()[1]) == status


@pytest.mark.extended
def test_a_backup_of_more_than_a_gibibyte_is_restored(start_daemon):
    source = start_daemon(POLICY)
    path = source.folder / "backup"

    def records():
        source.cli("backup", path, "--no-quotas")
        return path.read_bytes().split(b"\n", 1)[1][:-32]

    source.cli("ban", "192.0.2.1", "--for", "2s", "--reason", "x" * 250)
    ended_ban = records()
    wait_until(lambda: not source.cli_json("bans")["bans"], "the ban to end")
    source.cli("key", "add", "--id", "k")
    content = ended_ban * ((1 << 30) // len(ended_ban) + 1) + records()
    content = b"headgate backup 1 %020d\n%s" % (len(content), content)
    path.write_bytes(content + hashlib.sha256(content).digest())
    daemon = start_daemon(POLICY)
    assert daemon.cli_json("restore", path)["keys"] == 1
