"""The life of a key, overrides and billing cycles: on a lone host, and across a fleet."""

import hashlib
import time
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

import needs
from fleet import store_section
from fleet_access_test import PASSWORD, documented_user
from harness import wait_until
from redis_servers import RedisServer

PLANS = """
tiers:
  free: {limits: [{name: quota, rate: 5/month}, {name: slots, concurrent: 1000}]}
  pro: {limits: [{name: shared, per: ip, rate: 100/h}]}
"""
SECRETS = [f"imported-secret-{number}-0123456789" for number in range(4)]


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(PLANS)


@pytest.fixture
def fleet(start_daemon, cleanup):
    """Redis and two hosts, which have only the rights that the manual gives."""
    needs.program("redis-server")
    redis = cleanup.enter_context(RedisServer(documented_user()))
    url = redis.url.replace("//", f"//headgate:{PASSWORD}@")
    return redis, *(start_daemon(PLANS + store_section(url)) for _ in range(2))


@pytest.fixture(params=["memory", "redis"])
def hosts(request):
    """The host that is administered, and the one that is asked."""
    if request.param == "memory":
        return (request.getfixturevalue("daemon"),) * 2
    return request.getfixturevalue("fleet")[1:]


def change(hosts, *words):
    """Runs a command on the first host, and waits until the second has the change."""
    result = hosts[0].cli_json(*words)

    def accounts(host):
        keys = host.control("GET", "/v1/keys").json["keys"]
        return [key | {"last_used_at": 0} for key in keys], host.control("GET", "/v1/tenants").json

    wait_until(lambda: accounts(hosts[0]) == accounts(hosts[1]), "the change to arrive")
    return result


def admitted(host, attempts, **members):
    return sum(host.check(**members).status == 200 for _ in range(attempts))


def last_use(host, key_id):
    return host.control("GET", f"/v1/keys/{key_id}").json["last_used_at"]


def import_keys(host, text):
    (host.folder / "keys.csv").write_text(text)
    return host.cli("key", "import", host.folder / "keys.csv", check=False)


def sha256(secret):
    return hashlib.sha256(secret.encode()).hexdigest()


def test_a_rotated_key_is_one_caller_with_one_count(hosts):
    old = change(hosts, "key", "add", "--id", "a/rotate")["secret"]
    assert admitted(hosts[1], 2, api_key=old) == 2
    rotated = change(hosts, "key", "rotate", "a/rotate")
    overlap = datetime.fromisoformat(rotated["old_secret_expires_at"]).timestamp() - time.time()
    assert overlap == pytest.approx(86400, abs=120)
    assert admitted(hosts[1], 2, api_key=rotated["secret"]) == 2
    assert admitted(hosts[1], 2, api_key=old) == 1

    newest = change(hosts, "key", "rotate", "a/rotate", "--overlap", "0")["secret"]
    # Importing an old file does not bring a replaced secret back.
    assert import_keys(hosts[0], f"key,tier\n{old},free\n").returncode == 0
    subjects = [
        hosts[1].check(api_key=secret, ip="192.0.2.1").json["subject"]
        for secret in (old, rotated["secret"], newest)
    ]
    assert subjects == ["ip:192.0.2.1", "ip:192.0.2.1", "key:a/rotate"]
    assert newest not in hosts[0].log


@pytest.mark.parametrize(
    ("stop", "error", "undo"),
    [
        ("key suspend k", "key_suspended", "key resume k"),
        ("tenant suspend acme", "tenant_suspended", "tenant resume acme"),
        ("key set k --expires 2020-01-31", "key_expired", "key set k --expires 90d"),
    ],
)
def test_a_forbidden_caller_is_told_why_on_every_route(hosts, stop, error, undo):
    secret = change(hosts, "key", "add", "--id", "k", "--tenant", "acme")["secret"]
    change(hosts, *stop.split())
    headers = {"X-API-Key": secret, "X-Forwarded-For": "192.0.2.1"}
    for answer in (
        hosts[1].check(api_key=secret),
        hosts[1].request("GET", "/v1/auth", headers=headers),
        hosts[1].request("GET", "/v1/rate-limit", headers=headers),
    ):
        assert (answer.status, answer.json["status"], answer.json["error"]) == (403, 403, error)
        assert answer.headers["Content-Type"] == "application/problem+json"
        assert "Retry-After" not in answer.headers
    for_nginx = hosts[1].request("GET", "/v1/auth?deny_status=403", headers=headers).headers
    assert for_nginx["Headgate-Status"] == "403" and error in for_nginx["Headgate-Problem"]
    assert hosts[1].metric("headgate_decisions_total", result="forbidden") == 3
    change(hosts, *undo.split())
    assert admitted(hosts[1], 9, api_key=secret) == 5


def test_overrides_keep_use_and_can_be_removed(hosts):
    secret = change(hosts, "key", "add", "--id", "k", "--tenant", "acme")["secret"]
    assert admitted(hosts[1], 9, api_key=secret) == 5
    change(hosts, "tenant", "set", "acme", "--limit", "quota=6/month")
    assert admitted(hosts[1], 9, api_key=secret) == 1
    key = change(hosts, "key", "set", "k", "--limit", "quota=8/month", "--limit", "slots=900")
    assert key["limits"] == {"quota": "8/month", "slots": "900"}
    assert hosts[1].check(api_key=secret).headers["RateLimit-Limit"] == "8"
    assert change(hosts, "key", "set", "k", "--limit", "quota=")["limits"] == {"slots": "900"}
    assert hosts[1].check(api_key=secret).json["limit"] == 6


def test_a_cycle_and_a_zone_show_alike_in_the_body_and_the_headers(hosts):
    secret = change(hosts, "key", "add", "--tenant", "acme")["secret"]
    assert admitted(hosts[1], 9, api_key=secret) == 5
    zone = ZoneInfo("Asia/Kolkata")
    day = 5 if 10 < datetime.now(zone).day <= 25 else 20
    words = ("--cycle-start", f"2026-01-{day:02}", "--timezone", zone.key)
    change(hosts, "tenant", "set", "acme", *words)
    refusal = hosts[1].check(api_key=secret)
    turn = datetime.fromisoformat(refusal.json["resetAt"]).astimezone(zone)
    assert (refusal.status, turn.day, turn.hour, turn.minute) == (429, day, 0, 0)
    for header in "Retry-After", "RateLimit-Reset":
        wait = int(refusal.headers[header])
        assert wait == pytest.approx(turn.timestamp() - time.time(), abs=60) and wait < 32 * 86400


def test_any_host_shows_a_keys_last_use_also_after_a_restart(hosts):
    secret = change(hosts, "key", "add", "--id", "k")["secret"]
    hosts[1].check(api_key=secret, dry_run=True)
    assert last_use(hosts[1], "k") is None
    before = int(time.time())
    hosts[1].check(api_key=secret)
    used_at = wait_until(lambda: last_use(hosts[0], "k"), "the use to show")
    assert before <= datetime.fromisoformat(used_at).timestamp() <= time.time() + 1
    hosts[0].stop()
    assert used_at in hosts[0].start().cli("key", "list").stdout
    change(hosts, "key", "remove", "k")
    change(hosts, "key", "add", "--id", "k")
    wait_until(lambda: last_use(hosts[0], "k") is None, "a new key to have no use")


def test_a_use_during_an_outage_reaches_the_fleet_afterwards(fleet):
    redis, *hosts = fleet
    secret = change(hosts, "key", "add", "--id", "k")["secret"]
    redis.kill()
    hosts[1].check(api_key=secret)
    listing = hosts[1].cli("key", "list")
    assert "Redis is away" in listing.stderr and last_use(hosts[1], "k") in listing.stdout
    redis.start()
    wait_until(lambda: last_use(hosts[0], "k"), "the use to show")


def test_a_list_is_filtered_by_tenant_and_by_the_tier_in_force(daemon):
    for words in "a --tier pro", "b --tenant x&y", "c --tenant x&y --tier free", "d":
        daemon.cli("key", "add", "--id", *words.split())
    daemon.cli("tenant", "set", "x&y", "--tier", "pro")
    for flags, ids in {
        "--tier pro": "ab",
        "--tier free": "cd",
        "--tenant x&y": "bc",
        "--tenant x&y --tier pro": "b",
    }.items():
        keys = daemon.cli_json("key", "list", *flags.split())["keys"]
        assert "".join(key["id"] for key in keys) == ids


def test_an_import_takes_hashes_a_status_and_an_expiry(daemon):
    rows = [
        f"{sha256(SECRETS[0])},a,active,2199-01-31",
        f"\\x{sha256(SECRETS[1]).upper()},b,suspended,",
        f"{sha256(SECRETS[2])},c,active,2020-01-02 03:04:05+00",
        f"{sha256(SECRETS[3])},d,expired,NULL",
    ]
    done = import_keys(daemon, "\n".join(["sha256,id,status,expires_at", *rows]))
    assert done.stdout == "Keys imported: 4\n"
    errors = [daemon.check(api_key=secret).json.get("error") for secret in SECRETS]
    assert errors == [None, "key_suspended", "key_expired", "key_expired"]
    assert daemon.control("GET", "/v1/keys/a").json["expires_at"] == "2199-01-31T23:59:59Z"
    assert daemon.check(api_key=sha256(SECRETS[0]), ip="192.0.2.1").json["tier"] == "anonymous"

    import_keys(daemon, f"key,tier\n{SECRETS[1]},pro\n")
    assert daemon.check(api_key=SECRETS[1]).status == 403
    import_keys(daemon, f"key,status,expires\n{SECRETS[1]},active,\n{SECRETS[2]},,never\n")
    assert [daemon.check(api_key=secret).status for secret in SECRETS[1:3]] == [200, 200]


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        (f",{sha256('a')[:-1]},", "not 64 hexadecimal digits"),
        (f",{sha256('')},", "an empty key"),
        (f"{SECRETS[0]},{sha256('a')},", "not that of the key"),
        (f",{sha256(SECRETS[0])},{SECRETS[0]}", "is the key's secret"),
        (",,a", "key is missing"),
    ],
)
def test_a_bad_hash_imports_nothing(daemon, row, complaint):
    done = import_keys(daemon, f"key,sha256,id\n{SECRETS[1]},,\n{row}\n")
    assert done.returncode == 2 and "keys.csv:3: " in done.stderr and complaint in done.stderr
    assert daemon.cli_json("key", "list")["keys"] == []


def test_a_bad_term_is_refused_with_its_cause(daemon):
    key = daemon.cli_json("key", "add", "--id", "k")
    for words, complaint in {
        "key set k --limit qouta=8/month": "quota, shared, slots",
        "key set k --limit qouta=": "no limit or override",
        "key set k --limit quota": "NAME=RATE",
        "key set k --limit quota=8": "a count and a period",
        "key set k --limit quota=8Mbit/s": "counts traffic",
        "key set k --limit slots=8/s": "a number of slots",
        "key set k --limit shared=8/s": "keep its period",
        "key set k --expires 2027-02-30": "not a duration or a date",
        f"key set k --expires {key['secret']}": "not a duration",
        "key rotate k --overlap soon": "not a duration",
        "key rotate absent": 'no key "absent"',
        "key list --tier gold": "unknown tier",
        "tenant set t --cycle-start 15": "not a date",
        "tenant set t --timezone /etc/passwd": "unknown time zone",
        "tenant resume t": "no suspended tenant",
    }.items():
        done = daemon.cli(*words.split(), check=False)
        assert done.returncode != 0 and complaint in done.stderr, words
        assert key["secret"] not in done.stderr
    assert daemon.control("POST", "/v1/keys/k").status == 404
    assert daemon.control("GET", "/v1/keys/k").json | {"secret": key["secret"]} == key
    assert daemon.cli_json("tenant", "list")["tenants"] == []
    assert "check its id" in daemon.cli("tenant", "suspend", "t").stderr
    assert "no effect" in daemon.cli("key", "set", "k", "--limit", "shared=8/h").stderr


def test_a_reload_that_drops_a_limit_warns_and_keeps_its_overrides(daemon):
    secret = daemon.cli_json("key", "add", "--id", "k", "--limit", "quota=8/month")["secret"]
    daemon.configure(PLANS.replace("quota", "renamed"))
    assert 'lacks the limit "quota", which 1 key and 0 tenants' in daemon.cli("reload").stderr
    assert daemon.check(api_key=secret).json["limit"] == 5
    assert daemon.control("GET", "/v1/keys/k").json["limits"] == {"quota": "8/month"}
    daemon.cli("key", "set", "k", "--limit", "quota=")
    assert daemon.cli("reload").stderr == ""


def test_a_backup_holds_every_term(daemon, start_daemon):
    words = ("--id", "k", "--expires", "2199-01-01T12:00:00+01:00", "--limit", "quota=8/month")
    old = daemon.cli_json("key", "add", *words)["secret"]
    daemon.cli("key", "rotate", "k")
    daemon.cli("key", "suspend", "k")
    daemon.cli("tenant", "suspend", "t")
    daemon.cli("tenant", "set", "t", "--cycle-start", "2026-01-31", "--timezone", "Asia/Tokyo")
    daemon.cli("backup", daemon.folder / "saved")
    other = start_daemon(PLANS)
    other.cli("restore", daemon.folder / "saved")
    for kind in "key", "tenant":
        assert other.cli_json(kind, "list") == daemon.cli_json(kind, "list")
    expiry = other.control("GET", "/v1/keys/k").json["expires_at"]
    assert datetime.fromisoformat(expiry) == datetime(2199, 1, 1, 11, tzinfo=UTC)
    assert other.control("GET", "/v1/tenants/t").json["status"] == "suspended"
    assert other.check(api_key=old).json["error"] == "key_suspended"


def test_bans_marks_what_an_allow_list_lifts(start_daemon):
    daemon = start_daemon("api: {listen: ['127.0.0.1:$PORT'], allow: [192.0.2.0/25]}")
    daemon.cli("ban", "192.0.2.0/24", "192.0.2.1", "192.0.2.200", "--force")
    assert {ban["target"]: ban["lifted_by"] for ban in daemon.cli_json("bans")["bans"]} == {
        "192.0.2.0/24": [{"list": "api.allow", "whole": False}],
        "192.0.2.1": [{"list": "api.allow", "whole": True}],
        "192.0.2.200": [],
    }
    assert "api.allow (in part)" in daemon.cli("bans").stdout
