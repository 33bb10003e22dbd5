"""The small files that a configuration names, and the configuration itself, as they change."""

import os
import ssl
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta

import pytest

import needs
from access_test import make_identity, tls
from harness import exchange, run, wait_until
from redis_servers import RedisServer

FIRST, SECOND = "198.51.100.7", "198.51.100.8"
ALLOW_CONFIG = """
    api: {listen: ['127.0.0.1:$PORT'], allow: ['file:allow.txt']}
    tiers: {anonymous: {limits: [0/min]}}
"""
TLS_CONFIG = "api: {listen: ['127.0.0.1:$PORT'], tls: {certificate: api.crt, key: api.key}}"


def allowed(daemon):
    return [ip for ip in (FIRST, SECOND) if daemon.check(ip=ip).status == 200]


def data_error(daemon):
    return daemon.control("GET", "/v1/status").json["data_error"] or ""


def by_rename(path, text):
    path.with_name("new").write_text(text)
    path.with_name("new").rename(path)


def in_place_with_the_same_times(path, text):
    before = path.stat()
    with open(path, "r+") as file:
        file.write(text)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def as_a_config_map(path, text):
    """The file is a link through ..data, which is swapped for a link to a new folder."""
    version = path.with_name(f"..{text}")
    version.mkdir()
    (version / path.name).write_text(text)
    os.utime(version / path.name, (0, 0))
    path.with_name("..data_tmp").symlink_to(version.name)
    path.with_name("..data_tmp").rename(path.with_name("..data"))
    if not path.is_symlink():
        path.unlink()
        path.symlink_to(f"..data/{path.name}")


@pytest.mark.parametrize("replace", [by_rename, in_place_with_the_same_times, as_a_config_map])
def test_a_list_is_taken_up_however_it_is_replaced(start_daemon, replace):
    daemon = start_daemon(ALLOW_CONFIG, files={"allow.txt": FIRST})
    daemon.configure("tiers: {anonymous: {limits: [1000/min]}}")  # an edit that nobody has reloaded
    for address in (SECOND, FIRST):
        replace(daemon.folder / "allow.txt", address)
        wait_until(lambda only=address: allowed(daemon) == [only], "the new list")


def test_a_bad_or_restless_file_holds_up_no_other(start_daemon):
    config = ALLOW_CONFIG + (
        "    clients: {proxies: ['file:proxies.txt']}\n"
        "    edge: {networks: [], rules: [], deny: ['file:drop.txt']}\n"
    )
    files = {"allow.txt": FIRST, "proxies.txt": "10.0.0.1", "drop.txt": "192.0.2.1\n"}
    daemon = start_daemon(config, files=files)
    by_rename(daemon.folder / "proxies.txt", "<html>Not Found</html>")
    by_rename(daemon.folder / "allow.txt", SECOND)

    def taken_up():
        with open(daemon.folder / "drop.txt", "a") as restless:
            restless.write("192.0.2.1\n")
        return allowed(daemon) == [SECOND]

    wait_until(taken_up, "the good file")
    assert "proxies.txt:1" in wait_until(lambda: data_error(daemon), "the refusal")
    by_rename(daemon.folder / "proxies.txt", "10.0.0.1")
    wait_until(lambda: not data_error(daemon), "the refusal to be withdrawn")


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("api.allow", "api: {listen: ['127.0.0.1:$PORT'], allow: [LIST]}"),
        ("clients.proxies", "clients: {proxies: [LIST]}"),
        ("edge.allow", "edge: {networks: [], rules: [], allow: [LIST]}"),
        ("rule own", "edge: {networks: [], rules: [{name: own, from: [LIST], limits: unlimited}]}"),
    ],
)
def test_vast_growth_waits_for_a_reload_even_across_a_restart(start_daemon, name, setting):
    daemon = start_daemon(setting.replace("LIST", "'file:list.txt'"), files={"list.txt": FIRST})
    by_rename(daemon.folder / "list.txt", "192.0.0.0/2\n")
    report = f"{name} would suddenly grow by 25% of IPv4"
    wait_until(lambda: report in data_error(daemon), "the refusal")
    daemon.stop()
    assert report in data_error(daemon.start())
    assert "list.txt had been refused" in daemon.cli("reload").stderr
    daemon.stop()
    assert not data_error(daemon.start())


def test_a_damaged_copy_is_not_started_on(start_daemon):
    daemon = start_daemon(ALLOW_CONFIG, files={"allow.txt": FIRST})
    daemon.stop()
    for copy in daemon.state_dir.glob("last-good-*"):
        copy.write_bytes(copy.read_bytes().replace(FIRST.encode(), SECOND.encode()))
    (daemon.folder / "allow.txt").write_text("<html>")
    refused = daemon.cli("run", check=False)
    assert refused.returncode == 2 and "allow.txt:1" in refused.stderr


@pytest.mark.parametrize("content", ["", "\n \n", "# tiers: {}\n", "---\n", None])
def test_an_emptied_or_deleted_configuration_is_refused(start_daemon, content):
    daemon = start_daemon(ALLOW_CONFIG, files={"allow.txt": FIRST})
    daemon.config_path.unlink()
    if content is not None:
        daemon.config_path.write_text(content)
    report = "cannot read" if content is None else "the file is empty"
    refused = daemon.cli("reload", check=False)
    assert refused.returncode == 2 and report in refused.stderr
    assert allowed(daemon) == [FIRST]
    daemon.stop()
    refused = daemon.cli("run", check=False)
    assert refused.returncode == 2 and report in refused.stderr


def test_a_replaced_token_is_taken_up_and_never_copied(start_daemon):
    old, new = "token-0123456789-old", "token-0123456789-new"
    config = "api: {listen: ['127.0.0.1:$PORT'], token_file: api.token}"
    daemon = start_daemon(config, files={"api.token": old})

    def status_with(token):
        return daemon.request("POST", "/v1/check", {"ip": FIRST}, {"Headgate-Token": token}).status

    by_rename(daemon.folder / "api.token", new)
    wait_until(lambda: status_with(new) == 200, "the new token")
    assert status_with(old) == 401
    assert not any(b"token-0123" in path.read_bytes() for path in daemon.state_dir.iterdir())


def is_trusted(daemon, context):
    with suppress(ssl.SSLCertVerificationError), closing(tls(daemon, context)) as connection:
        return exchange(connection, "GET", "/healthz").status == 200
    return False


def test_a_renewed_certificate_is_taken_up_once_its_key_has_followed(make_daemon):
    daemon = make_daemon(TLS_CONFIG)
    old, new = (make_identity(daemon.folder, name) for name in ("api", "new"))
    daemon.start()
    (daemon.folder / "new.crt").replace(daemon.folder / "api.crt")
    wait_until(lambda: "is not the key of" in data_error(daemon), "the refusal")
    assert is_trusted(daemon, old)
    (daemon.folder / "new.key").replace(daemon.folder / "api.key")
    wait_until(lambda: is_trusted(daemon, new), "the new certificate")
    assert not data_error(daemon)

    whole = (daemon.folder / "api.crt").read_text()
    by_rename(daemon.folder / "api.crt", whole + whole[:200])
    wait_until(lambda: "certificate 2 of" in data_error(daemon), "the cut chain's refusal")


def make_identity_ending(folder, end):
    (folder / "index").touch()
    (folder / "ca.cnf").write_text(
        "[ca]\ndefault_ca=own\n[own]\ndatabase=index\nnew_certs_dir=.\nrand_serial=yes\n"
        "default_md=sha256\npolicy=any\n[any]\ncommonName=supplied\n"
    )
    for options in (
        "req -new -newkey ed25519 -nodes -subj /CN=api -keyout api.key -out api.csr",
        "ca -batch -config ca.cnf -selfsign -keyfile api.key -in api.csr -out api.crt"
        f" -startdate 20200101000000Z -enddate {end:%Y%m%d%H%M%SZ}",
    ):
        run([needs.program("openssl"), *options.split()], cwd=folder)


def test_an_expired_certificate_is_pointed_out(make_daemon):
    daemon = make_daemon(TLS_CONFIG)
    end = datetime.now(UTC) - timedelta(days=1)
    make_identity_ending(daemon.folder, end)
    when = f"{end:%Y-%m-%dT%H:%M:%SZ}"
    for output in (daemon.cli("validate").stderr, daemon.start().log):
        assert f'"api.crt" expired at {when}' in output
    assert f"api.crt: EXPIRED at {when}" in daemon.cli("status").stdout

    make_identity(daemon.folder, "api")
    wait_until(lambda: "api.crt: valid until" in daemon.cli("status").stdout, "the renewal")


def test_a_replaced_redis_password_is_used_for_the_next_connection(start_daemon, cleanup):
    redis = cleanup.enter_context(RedisServer("requirepass old-password"))
    config = f"store: {{url: '{redis.url}', password_file: redis.password, timeout: 10s}}"
    daemon = start_daemon(config, files={"redis.password": "old-password"})

    def store_is_up():
        return daemon.control("GET", "/v1/status").json["store"]["up"]

    wait_until(store_is_up, "the store")
    redis.command("CONFIG", "SET", "requirepass", "new-password")
    redis.command("CLIENT", "KILL", "USER", "default")
    wait_until(lambda: not store_is_up(), "the old password to fail")
    by_rename(daemon.folder / "redis.password", "new-password")
    wait_until(store_is_up, "the new password")
    daemon.cli("reload")
