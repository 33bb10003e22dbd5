"""Passwords, ACL users and TLS, on every topology."""

import re

import pytest

import needs
from fleet import store_section, store_status, wait_until_in_step
from harness import ROOT, run, wait_until
from redis_servers import VALKEY, RedisCluster, RedisSentinel, RedisServer

PASSWORD = "s3cret-w0rd"
PROGRAMS = ["redis-server", pytest.param(VALKEY, id="valkey", marks=pytest.mark.extended)]
TOPOLOGIES = [RedisServer, RedisSentinel, RedisCluster]


def documented_user():
    manual = (ROOT / "docs" / "run-a-fleet.md").read_text()
    rule = re.search(r"^user headgate .*$", manual, re.MULTILINE)[0]
    return rule.replace("PASSWORD", PASSWORD) + "\n"


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """Each is its own authority, and is for the name in its file's."""
    folder = tmp_path_factory.mktemp("certificates")
    for name in "localhost", "elsewhere.test":
        run(
            [
                needs.program("openssl"),
                "req",
                "-x509",
                "-nodes",
                "-days",
                "1",
                "-subj",
                f"/O={name}",
            ]
            + ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
            + ["-addext", f"subjectAltName=DNS:{name}"]
            + ["-keyout", folder / f"{name}.key", "-out", folder / f"{name}.crt"]
        )
    return folder


def tls_only(stem):
    return (
        f"port 0\ntls-port $PORT\ntls-cert-file {stem}.crt\ntls-key-file {stem}.key\n"
        f"tls-ca-cert-file {stem}.crt\ntls-auth-clients no\ntls-replication yes\ntls-cluster yes\n"
    )


def failure_of(daemon):
    assert daemon.check(user="u").json["degraded"]
    return wait_until(lambda: store_status(daemon)["failure"], "the failure to show")


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_the_documented_acl_user_can_do_everything_over_tls(
    cleanup, start_daemon, certificates, topology, program
):
    config = tls_only(certificates / "localhost")
    options = {"sentinel_config": config} if topology is RedisSentinel else {}
    redis = cleanup.enter_context(
        topology(config + documented_user(), program=needs.program(program), **options)
    )
    url = redis.url.replace("redis", "rediss").replace("//", "//headgate@")
    store = store_section(
        url.replace("127.0.0.1", "localhost"),
        password_file="password",
        ca_file=certificates / "localhost.crt",
    )
    # Large enough to go in chunks; changed four times, to have the log rewritten.
    keys = "key,tier\n" + "".join(f"secret-{number:012},pro\n" for number in range(6000))
    daemon = start_daemon(store, files={"password": PASSWORD + "\n"})
    wait_until_in_step(daemon)
    for tier in "free", "pro", "free", "pro":
        (daemon.folder / "keys.csv").write_text(keys.replace("pro", tier))
        daemon.cli("key", "import", daemon.folder / "keys.csv")
    answer = daemon.check(user="u", request_id="r").json
    assert (
        daemon.request("POST", "/v1/settle", {"ticket": answer["ticket"], "cost": 2}).status == 200
    )
    daemon.cli("reset", "user:u")

    def was_run(command):
        return any(f"cmdstat_{command}" in server.info() for server in redis.primaries)

    wait_until(lambda: was_run("zrem"), "the log to be rewritten")
    other = start_daemon(store, files={"password": PASSWORD})
    assert other.check(api_key="secret-000000005999").json["tier"] == "pro"
    for server in redis.primaries:
        assert server.command("ACL", "LOG") == []
        assert "user=headgate" in server.command("CLIENT", "LIST")
    assert daemon.metric("headgate_decisions_degraded_total") == 0


@pytest.mark.parametrize(
    ("served", "trusted", "complaint"),
    [
        ("elsewhere.test", "elsewhere.test", "not for the host name localhost"),
        ("localhost", "elsewhere.test", "not trusted"),
        ("localhost", None, "not trusted"),
    ],
)
def test_a_server_that_cannot_prove_its_name_is_sent_nothing(
    cleanup, start_daemon, certificates, served, trusted, complaint
):
    needs.program("redis-server")
    redis = cleanup.enter_context(RedisServer(tls_only(certificates / served) + documented_user()))
    options = {"ca_file": certificates / f"{trusted}.crt"} if trusted else {}
    url = f"rediss://headgate:{PASSWORD}@localhost:{redis.port}"
    assert complaint in failure_of(start_daemon(store_section(url, **options)))
    assert "user=headgate" not in redis.command("CLIENT", "LIST")
    assert redis.command("DBSIZE") == 0


@pytest.mark.parametrize(
    ("login", "denied", "complaint"),
    [
        (f"headgate:{PASSWORD}x@", "", "WRONGPASS"),
        ("", "", "NOAUTH"),
        (f"headgate:{PASSWORD}@", "-evalsha", "evalsha"),
        (f"headgate:{PASSWORD}@", "-xrevrange", "xrevrange"),
    ],
)
def test_a_refused_login_or_command_is_named_and_the_password_is_not(
    cleanup, start_daemon, login, denied, complaint
):
    needs.program("redis-server")
    config = f"requirepass another\n{documented_user().strip()} {denied}"
    redis = cleanup.enter_context(RedisServer(config))
    daemon = start_daemon(store_section(f"redis://{login}{redis.endpoint}"))
    wait_until(lambda: complaint in (store_status(daemon)["failure"] or ""), "the complaint")
    assert daemon.check(user="u").status == 200
    assert PASSWORD not in daemon.log + daemon.cli("status").stdout


def test_redis_is_reached_over_a_unix_socket(cleanup, start_daemon):
    needs.program("redis-server")
    redis = cleanup.enter_context(RedisServer(f"port 0\nunixsocketperm 777\n{documented_user()}"))
    url = f"redis+unix://headgate:{PASSWORD}@{redis.folder}/redis.sock?db=3"
    redis.folder.chmod(0o711)
    here, there = start_daemon(store_section(url)), start_daemon(store_section(url))
    wait_until_in_step(here, there)
    assert here.check(user="u").json["remaining"] == there.check(user="u").json["remaining"] + 1
    secret = here.cli_json("key", "add", "--tier", "pro")["secret"]
    wait_until(lambda: there.check(api_key=secret).json.get("tier") == "pro", "the key to spread")
    assert list(redis.info("keyspace")) == ["db3"]


def test_sentinels_have_a_password_of_their_own_which_can_be_replaced(cleanup, start_daemon):
    needs.program("redis-server")
    redis = cleanup.enter_context(RedisSentinel(documented_user(), "requirepass watching"))
    url = redis.url.replace("//", f"//headgate:{PASSWORD}@")
    without = start_daemon(store_section(url))
    wait_until(lambda: "sentinel_password_file" in failure_of(without), "the advice")
    daemon = start_daemon(
        store_section(url, sentinel_password_file="password"), files={"password": "outdated\n"}
    )
    wait_until(lambda: re.match("Sentinel at .*WRONGPASS", failure_of(daemon)), "the refusal")
    (daemon.folder / "password").write_text("watching\n")
    wait_until_in_step(daemon)
    assert "watching" not in daemon.log


def test_a_client_certificate_is_presented_and_a_new_one_taken_up(
    cleanup, start_daemon, certificates
):
    needs.program("redis-server")
    config = tls_only(certificates / "localhost") + "tls-auth-clients yes"
    redis = cleanup.enter_context(RedisServer(config))

    def identity(name):
        return {end: (certificates / f"{name}.{end}").read_text() for end in ("crt", "key")}

    store = store_section(
        f"rediss://localhost:{redis.port}",
        ca_file=certificates / "localhost.crt",
        cert_file="crt",
        key_file="key",
    )
    daemon = start_daemon(store, files=identity("elsewhere.test"))
    assert f"Redis at localhost:{redis.port}" in failure_of(daemon)
    for name, content in identity("localhost").items():
        (daemon.folder / name).write_text(content)
    wait_until_in_step(daemon)
    assert str(daemon.folder / "crt") in daemon.cli("status").stdout
