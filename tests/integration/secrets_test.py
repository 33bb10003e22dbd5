"""No error or report repeats what may be a secret, wherever it was put by mistake."""

import json

import pytest

from access_logs import as_json, combined, refused_clients
from harness import wait_until

SECRETS = [
    "hg_3f1c9a7be2d04c55a1b2c3d4",
    "Zm9vYmFy/K7MDENG+bPxRfi=",
    "correct-horse-battery-staple",
]
KEY = SECRETS[0]
JWT = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiI0MiJ9.Xk3fP9qLr7TzW2vB"


def assert_refused_without(done, secret):
    assert done.returncode == 2, done.stdout
    shown = done.stdout + done.stderr
    assert not any(secret[at : at + 8] in shown for at in range(len(secret) - 7)), shown


@pytest.mark.parametrize("secret", SECRETS)
def test_a_secret_on_the_command_line(make_daemon, secret):
    host = make_daemon("", files={"access.log": combined(0)})
    for words in [
        (secret,),
        ("key", "add", secret),
        ("key", "add", f"--secret={secret}"),
        ("key", "add", f"--{secret}"),
        ("key", "import", secret),
        ("restore", secret),
        ("explain", secret),
        ("validate", "-c", secret),
        ("replay", secret),
        *(("replay", "access.log", flag, secret) for flag in ("--keys", "--to", "--suggest")),
    ]:
        assert_refused_without(host.cli(*words, check=False, cwd=host.folder), secret)


@pytest.mark.parametrize("secret", SECRETS)
def test_a_secret_as_a_backup_a_socket_or_a_reason(start_daemon, secret):
    daemon = start_daemon()
    daemon.cli("ban", "192.0.2.77", "--reason", secret)
    wait_until(lambda: "banned" in daemon.log, "the log")
    shown = daemon.log
    for words, error in (("backup",), "cannot write"), (("status", "--socket"), "no daemon"):
        for path in secret, f"/proc/missing/{secret}":
            refusal = daemon.cli(*words, path, check=False, cwd="/proc").stderr
            assert error in refusal
            shown += refusal
    assert not any(secret[at : at + 8] in shown for at in range(len(secret) - 7)), shown


@pytest.mark.parametrize("pasted", ["{}", "{} ", "Bearer {}", '"{}"', "leaked: {0}, {0}"])
def test_a_stored_secret_among_other_text(start_daemon, pasted):
    daemon = start_daemon()
    secret = daemon.cli("key", "add", "--id", "k1").stdout.strip()
    text = pasted.format(secret)
    for words in ("key", "add", "--id", text), ("tenant", "set", text, "--tier", "pro"):
        refusal = daemon.cli(*words, check=False).stderr
        assert "the secret of a key" in refusal
        assert secret not in refusal
    assert daemon.check(key_id=text).json["subject"] == "key:k1"
    assert daemon.check(user=text).json["subject"] == "user:key:k1"
    daemon.cli("ban", "192.0.2.77", "--reason", text)
    (ban,) = daemon.cli_json("bans")["bans"]
    assert ban["reason"] == pasted.format("*" * len(secret))
    daemon.cli("key", "rotate", "k1", "--overlap", "0")
    assert daemon.check(key_id=text).status == 403


@pytest.mark.parametrize("secret", SECRETS)
@pytest.mark.parametrize("text", ["{}\n", "key,tier\n{},pro\n", "key,tier,id\n{},pro,1\n"])
def test_a_file_of_secrets_where_another_belongs(make_daemon, secret, text):
    configs = {
        "deny.yaml": 'edge: {deny: ["file:keys.csv"], networks: []}',
        "proxies.yaml": 'clients: {proxies: ["file:keys.csv"]}',
        "networks.yaml": "edge: {networks: [keys.csv]}",
    }
    host = make_daemon("", files={"keys.csv": text.format(secret)} | configs)
    for words in [
        ("replay", "keys.csv"),
        ("ban", "--file", "keys.csv"),
        *(("validate", "-c", name) for name in ["keys.csv", *configs]),
    ]:
        assert_refused_without(host.cli(*words, check=False, cwd=host.folder), secret)


@pytest.mark.parametrize("secret", SECRETS)
def test_a_secret_in_the_configuration(make_daemon, secret):
    for config in [
        f"api: {{token_file: {secret}}}",
        f"api: {{tls: {{key: {secret}}}}}",
        f"api: {{allow: [{secret}]}}",
        f"store:\n  url: redis://db\n  password_file: {secret}",
        f"store: {{url: 'redis://default:{secret}'}}",
        f"store: {{url: 'redis://:{secret}@db', timeout: soon}}",
    ]:
        assert_refused_without(make_daemon(config).cli("validate", check=False), secret)


@pytest.mark.parametrize("secret", [*SECRETS, JWT, "ab3K/x9Qz/P0mw/Tt7L/u2Vn", "Tr0ub4dor.x9"])
def test_a_secret_as_the_name_of_a_file(make_daemon, secret):
    token = f"{{name: t, file: {secret}, may: [read]}}"
    for config in [
        f"edge: {{deny: ['file:{secret}'], networks: []}}",
        f"clients: {{proxies: ['file:{secret}']}}",
        f"api: {{token_file: [{secret}]}}",
        f"admin: {{listen: '127.0.0.1:1', tokens: [{token}]}}",
        f"webhooks: [{{url: 'https://example.com', secret_file: {secret}}}]",
        f"store: {{url: 'rediss://db', ca_file: {secret}}}",
    ]:
        assert_refused_without(make_daemon(config).cli("validate", check=False), secret)


def test_a_line_that_cannot_be_replayed_is_not_shown(replay):
    log = [
        combined(0),
        combined(0, path=f"/?key={KEY}").replace("Dec", "Dez"),
        f'{{"http_x_api_key": "{KEY}"\n',
        as_json(0, tier=KEY),
        as_json(0, KEY),
    ]
    report = replay(log)
    assert [each["record"] for each in report["first_unreadable"]] == [2, 3, 4, 5]
    assert KEY not in json.dumps(report) + replay(log, raw=True).stderr


def test_a_key_sent_as_a_user_name_is_not_reported(replay):
    log = [combined(0, user=user) for user in (KEY, "alice", "alice.smith@example.com")]
    log += [as_json(0, remote_user=KEY), as_json(0, key_id=KEY, http_x_api_key=KEY)]
    report = replay(log, "tiers: {free: [0/s]}")
    assert KEY not in json.dumps(report)
    assert sorted(refused_clients(report).values()) == [1, 1, 1, 2]
    assert {"user:alice", "user:alice.smith@example.com"} < set(refused_clients(report))


@pytest.mark.parametrize("userinfo", [":s3cret", "me:s3cret@x", "s3cret"])
def test_a_suggestion_has_no_password_and_keeps_the_plan(replay, userinfo):
    config = f"""
        store: {{url: "redis://{userinfo}@db:6379/2"}}  # s3cret
        tiers:
          anonymous:
            - {{rate: 7/min, refund: [5xx]}}
            - 1000/month
            - {{rate: 90/24h, algorithm: sliding-window}}
    """
    log = [combined(second) for second in range(100)]
    done = replay(log, config, "--suggest", "99%", raw=True)
    report = replay(log, config, "--suggest", "99%")
    assert "s3cret" not in done.stdout + done.stderr + json.dumps(report)
    assert "PASSWORD-NOT-SHOWN@db:6379/2" in done.stdout and "put the password back" in done.stdout
    assert "1000/month" in done.stdout and "5xx" in done.stdout and "7/min" not in done.stdout
    assert replay(log, done.stdout)["limits"] == [
        {"limit": "anonymous-day", "shadow": False, "refused": 10}
    ]
