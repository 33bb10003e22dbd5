"""Keys, tenants and usage, through the commands and the control socket."""

import re
from contextlib import closing

import pytest

from fleet import used
from harness import UnixConnection

TIERS = """
tiers:
  free: {limits: [10/h]}
  pro: {limits: [20/h]}
  tiny: {limits: [5/h]}
"""
CLEAN = "key,tier,id,tenant\nlong-enough-secret-a,pro,a,Zoë Ltd\nlong-enough-secret-b,free,b,\n"


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(TIERS)


def admitted(daemon, attempts, **members):
    return sum(daemon.check(**members).status == 200 for _ in range(attempts))


def listed(daemon):
    return [
        (key["id"], key["tier"], key["tenant"]) for key in daemon.cli_json("key", "list")["keys"]
    ]


def import_keys(daemon, text, *flags):
    path = daemon.folder / "keys.csv"
    path.write_bytes(text.encode())
    return daemon.cli("key", "import", path, *flags, check=False)


def test_a_secret_is_printed_alone_and_kept_nowhere(daemon):
    (secret,) = daemon.cli("key", "add", "--id", "k1", "--tier", "pro").stdout.splitlines()
    answer = daemon.check(api_key=secret).json
    assert (answer["subject"], answer["tier"]) == ("key:k1", "pro")
    assert admitted(daemon, 25, api_key=secret) == 19
    kept = [path.read_bytes() for path in daemon.state_dir.iterdir()]
    kept += [daemon.log.encode(), daemon.request("GET", "/metrics").body]
    kept.append(daemon.cli("key", "list", "--json").stdout.encode())
    assert not any(secret.encode() in place for place in kept)


def test_use_carries_over_a_change_of_tier(daemon):
    key = daemon.cli_json("key", "add")
    assert admitted(daemon, 50, api_key=key["secret"]) == 10
    daemon.cli("key", "set", key["id"], "--tier", "pro")
    assert admitted(daemon, 50, api_key=key["secret"]) == 10
    daemon.cli("key", "set", key["id"], "--tier", "tiny")
    assert daemon.check(api_key=key["secret"]).json["remaining"] == 0


def test_a_key_without_a_tier_follows_its_tenant(daemon):
    secret = daemon.cli_json("key", "add", "--tenant", "a/b c")["secret"]
    daemon.cli("tenant", "set", "a/b c", "--tier", "pro")
    (tenant,) = daemon.cli_json("tenant", "list")["tenants"]
    assert (tenant["id"], tenant["tier"]) == ("a/b c", "pro")
    assert daemon.check(api_key=secret).json["tier"] == "pro"
    daemon.cli("tenant", "remove", "a/b c")
    assert daemon.check(api_key=secret).json["tier"] == "free"


def test_a_removed_key_counts_as_no_key(daemon):
    key = daemon.cli_json("key", "add")
    daemon.cli("key", "remove", key["id"])
    assert daemon.check(api_key=key["secret"], ip="192.0.2.1").json["tier"] == "anonymous"


@pytest.mark.parametrize(
    ("words", "status", "complaint"),
    [
        ("key add --tier gold", 2, 'unknown tier "gold"; the tiers are anonymous'),
        ("key add --id taken", 1, "taken"),
        ("key set taken", 2, "give a tier, a tenant, an expiry"),
        ("key set absent --tier pro", 1, 'there is no key "absent"'),
        ("key remove absent", 1, 'there is no key "absent"'),
        ("tenant set acme", 2, "give a tier, a limit"),
        ("tenant remove absent", 1, 'there is no tenant "absent"'),
        ("usage alice", 2, "key:ID"),
    ],
)
def test_a_refused_change_says_why_and_changes_nothing(daemon, words, status, complaint):
    daemon.cli("key", "add", "--id", "taken", "--tier", "tiny")
    done = daemon.cli(*words.split(), check=False)
    assert (done.returncode, done.stdout) == (status, "")
    assert complaint in done.stderr
    assert listed(daemon) == [("taken", "tiny", None)]


def test_usage_shows_what_reset_gives_back(daemon):
    assert admitted(daemon, 4, user="a b/c") == 4
    (limit,) = daemon.cli_json("usage", "user:a b/c")["limits"]
    assert (limit["limit"], limit["used"], limit["remaining"]) == (10, 4, 6)
    daemon.cli("reset", "user:a b/c")
    assert admitted(daemon, 12, user="a b/c") == 10


TOTALS = """
api: {listen: '127.0.0.1:$PORT', limits: [{name: all, per: total, rate: 30/1000h}]}
tiers:
  free: [{name: own, rate: 9/1000h}, {name: plan, per: total, rate: 20/1000h}]
routes:
  - name: search
    path: /search
    limits: [{name: shared, per: total, rate: 10/1000h, tiers: [pro]}]
"""


def test_each_total_is_shown_and_reset_alone(start_daemon):
    daemon = start_daemon(TOTALS)
    daemon.check(user="ann", path="/search", cost=2)
    daemon.check(user="bob", path="/search", tier="pro", cost=3)
    expected = {
        "total:api": {"all": 5},
        "total:tier:free": {"plan": 2},
        "total:route:search": {"shared": 3},
        "user:ann": {"own": 2},
    }
    for subject, limits in expected.items():
        assert {subject: used(daemon, subject) for subject in expected} == expected
        daemon.cli("reset", subject)
        expected[subject] = dict.fromkeys(limits, 0)
    assert daemon.cli("usage", "Total:api").stdout.startswith("total:api\n")
    refusal = daemon.cli("reset", "total:route:serch", check=False)
    assert refusal.returncode != 0
    assert "the totals are total:api, total:tier:free, total:route:search" in refusal.stderr


def test_a_reset_of_a_mistyped_id_is_pointed_out(daemon):
    daemon.cli("key", "add", "--id", "acme")
    daemon.check(key_id="of-the-application")
    for key_id, warns in ("acme", False), ("of-the-application", False), ("acne", True):
        assert ("no stored key has this id" in daemon.cli("reset", f"key:{key_id}").stderr) == warns
    daemon.cli("tenant", "set", "acme", "--tier", "pro")
    assert daemon.cli("reset", "tenant:acme").stderr == ""
    assert "no stored tenant has this id" in daemon.cli("reset", "tenant:acm").stderr


@pytest.mark.parametrize("period", ["month", "24h"])
def test_usage_shows_an_overdraft(start_daemon, period):
    daemon = start_daemon(f"tiers: {{free: [{{unit: tokens, rate: 10/{period}}}]}}")
    ticket = daemon.check(user="ann", units={"tokens": 1}).json["ticket"]
    daemon.request("POST", "/v1/settle", {"ticket": ticket, "units": {"tokens": 25}})
    (limit,) = daemon.cli_json("usage", "user:ann")["limits"]
    assert (limit["limit"], limit["used"], limit["remaining"]) == (10, 25, 0)


def test_a_secret_sent_as_a_tenant_or_a_duration_is_not_repeated(daemon):
    secret = daemon.cli("key", "add", "--id", "k1").stdout.strip()
    assert daemon.check(user="ann", tenant=secret).json["subject"] == "tenant-user:key:k1/ann"
    assert secret not in daemon.cli("ban", "192.0.2.1", "--for", secret, check=False).stderr
    assert secret not in daemon.control("GET", f"/v1/key/{secret}").json["detail"]
    assert '"/v1/key"' in daemon.control("GET", "/v1/key").json["detail"]


def test_a_revoked_row_that_removes_nothing_is_pointed_out(daemon):
    secret = daemon.cli("key", "add", "--id", "k1").stdout.strip()
    daemon.cli("key", "rotate", "k1", "--overlap", "0")
    (daemon.folder / "keys.csv").write_text(f"key,id,status\n{secret},k1,revoked\n")
    assert "removed nothing: 1" in daemon.cli("key", "import", daemon.folder / "keys.csv").stderr


def test_a_keys_override_of_its_tenants_counter_is_pointed_out(start_daemon):
    daemon = start_daemon("tiers: {free: [{name: quota, per: tenant, rate: 10/month}]}")
    done = daemon.cli("key", "add", "--tenant", "acme", "--limit", "quota=3/month")
    assert "quota counts the whole tenant's use" in done.stderr


def test_top_shows_a_subject_whole_or_marks_it_as_cut(daemon):
    for _ in range(200):
        for user in ("a " * 25 + "end", "b " * 200):
            daemon.check(user=user)
    shown = daemon.cli("top").stdout
    assert "user:" + "a " * 25 + "end" in shown
    assert re.search(r"user:(b ?)+…", shown)


def test_a_clients_text_cannot_steer_the_terminal(daemon):
    daemon.check(user="\x1b[2Jx\u202e")
    shown = daemon.cli("usage", "user:\x1b[2Jx\u202e", check=False)
    assert not {"\x1b", "\u202e"} & set(shown.stdout + shown.stderr + daemon.log)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        "Our keys,,,\n,,,\n" + CLEAN + ",,,\n\n",
        'Tenant,Note,API Key,Tier,ID\n"Zoë Ltd","a, b", long-enough-secret-a ,Pro,a\n'
        ",,long-enough-secret-b,FREE,b",
        CLEAN + CLEAN,
    ],
)
def test_a_key_file_imports_however_it_was_saved(daemon, text):
    assert import_keys(daemon, text).stdout == "Keys imported: 2\n"
    assert listed(daemon) == [("a", "pro", "Zoë Ltd"), ("b", "free", None)]
    assert daemon.check(api_key="long-enough-secret-a").json["subject"] == "key:a"


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        ("long-enough-secret-c,gold,c,", 'unknown tier "gold"'),
        (",pro,c,", "key is missing"),
        ("long-enough-secret-c", "ends before its tier"),
        ("long-enough-secret-c,pro,c,Smith, Jones", "more fields than the header"),
        ("long-enough-secret-a,free,a,", "listed earlier"),
        ("long-enough-secret-c,pro,a,", 'the id "a" is listed earlier'),
        ("1.23457E+15,pro,c,", "a spreadsheet has rounded this key"),
        ("#N/A,pro,c,", "formula failed to give this key"),
        ("long-enough-secret-c,pro,#REF!,", "formula failed to give this id"),
    ],
)
def test_a_bad_row_is_named_and_imports_nothing(daemon, row, complaint):
    done = import_keys(daemon, CLEAN + row)
    assert done.returncode == 2
    assert "keys.csv:4: error: " in done.stderr
    assert complaint in done.stderr
    assert "secret-" not in done.stderr
    assert listed(daemon) == []


def test_importing_again_keeps_ids_and_use(daemon):
    import_keys(daemon, "key,tier\nlong-enough-secret-a,free\n")
    assert admitted(daemon, 12, api_key="long-enough-secret-a") == 10
    import_keys(daemon, "key,tier\nlong-enough-secret-a,pro\n")
    assert admitted(daemon, 12, api_key="long-enough-secret-a") == 10
    assert len(listed(daemon)) == 1


def test_what_an_import_does_not_give_stays(daemon):
    daemon.cli("key", "add", "--id", "a", "--tier", "pro", "--tenant", "acme")
    daemon.control("PATCH", "/v1/keys", {"keys": [{"id": "a", "key": "long-enough-secret-1"}]})
    assert daemon.check(api_key="long-enough-secret-1").json["tier"] == "pro"
    for text in (
        "key,id\nlong-enough-secret-2,a\n",
        "key,tier,id,tenant\nlong-enough-secret-3,,a,\n",
        "key,tier\nlong-enough-secret-3,\n",
    ):
        assert import_keys(daemon, text).returncode == 0
        assert listed(daemon) == [("a", "pro", "acme")]
    daemon.control("PATCH", "/v1/keys", {"keys": [{"key": "long-enough-secret-3", "tier": None}]})
    assert listed(daemon) == [("a", None, "acme")]


def test_an_import_removes_the_keys_that_it_marks_revoked(daemon):
    import_keys(daemon, CLEAN + "long-enough-secret-c,pro,c,\n")
    done = import_keys(
        daemon,
        "key,tier,id,status\n"
        "long-enough-secret-a,gone,a,revoked\n"
        ",,c,revoked\n"
        "long-enough-secret-never,pro,never,revoked\n"
        "long-enough-secret-b,free,b,revoked\n"
        "long-enough-secret-b2,free,b,active\n",
    )
    assert done.stdout == "Keys imported: 1, revoked: 2\n"
    assert listed(daemon) == [("b", "free", None)]
    assert daemon.check(api_key="long-enough-secret-b", ip="192.0.2.1").json["tier"] == "anonymous"

    both = "key,tier,status\nlong-enough-secret-d,pro,revoked\nlong-enough-secret-d,pro,active\n"
    assert "keys.csv:2: error: this key is revoked here" in import_keys(daemon, both).stderr


@pytest.mark.parametrize("secret", ["a", "x" * 15])
def test_a_short_secret_needs_force(daemon, secret):
    text = f"key,tier\n{'y' * 16},pro\n{secret},pro\n"
    done = import_keys(daemon, text)
    assert (done.returncode, listed(daemon)) == (2, [])
    assert "keys.csv:3: error: " in done.stderr and "--force" in done.stderr
    request = {"keys": [{"key": secret}]}
    assert daemon.control("PATCH", "/v1/keys", request).json["index"] == 0
    assert daemon.control("PATCH", "/v1/keys", request | {"force": True}).status == 200
    assert import_keys(daemon, text, "--force").returncode == 0
    assert daemon.check(api_key=secret).json["tier"] == "pro"


def test_a_secret_in_the_wrong_place_is_not_repeated(daemon):
    known = daemon.cli_json("key", "add", "--id", "k1")["secret"]
    unknown = known[::-1]
    said = []
    for secret, words in [
        *((secret, "key remove %s") for secret in (known, unknown)),
        *((secret, "key set %s --tier pro") for secret in (known, unknown)),
        *((secret, "key add --tier %s") for secret in (known, unknown)),
        *((secret, "tenant remove %s") for secret in (known, unknown)),
        (known, "key add --id %s"),
        (known, "key set k1 --tenant %s"),
        (known, "tenant set %s --tier pro"),
    ]:
        done = daemon.cli(*(words % secret).split(), check=False)
        assert done.returncode != 0, words
        said.append(done.stderr)
    assert 'the secret of the key "k1"' in said[0]
    for method, path, body in [
        ("GET", f"/v1/keys/{unknown}", None),
        ("PUT", f"/v1/keys/{unknown}", None),
        ("GET", f"/v1/key/{unknown}", None),
        ("POST", "/v1/keys", {unknown: "pro"}),
        ("PATCH", "/v1/keys", {"keys": [{"key": unknown, "id": unknown}]}),
        ("PATCH", "/v1/keys", {"keys": [{"key": "long-enough-secret-a", "id": known}]}),
    ]:
        answer = daemon.control(method, path, body)
        assert answer.status >= 400, path
        said.append(answer.body.decode())
    assert not any(secret in text for secret in (known, unknown) for text in [*said, daemon.log])


def test_a_tier_in_use_is_removed_by_neither_a_reload_nor_a_restart(start_daemon):
    daemon = start_daemon(TIERS + "  blocked: {limits: [0/min]}\n")
    keys = [daemon.cli_json("key", "add", "--tier", "blocked") for _ in range(2)]
    daemon.cli("tenant", "set", "acme", "--tier", "blocked")
    complaint = 'lacks the tier "blocked", which 2 keys and 1 tenant use'
    daemon.configure(TIERS)
    assert complaint in daemon.cli("reload", check=False).stderr
    assert daemon.check(api_key=keys[0]["secret"]).json["tier"] == "blocked"
    daemon.stop()
    done = daemon.cli("run", check=False)
    assert done.returncode == 2 and complaint in done.stderr

    daemon.configure(TIERS + "  blocked: {limits: [0/min]}\n")
    daemon.start()
    for key in keys:
        daemon.cli("key", "remove", key["id"])
    daemon.cli("tenant", "remove", "acme")
    daemon.configure(TIERS)
    daemon.cli("reload")


def test_a_long_list_of_keys_comes_whole(daemon):
    ids = [f"k{number:05}" for number in range(10_001)]
    import_keys(
        daemon, "key,tier,id\n" + "".join(f"long-enough-secret-{id},pro,{id}\n" for id in ids)
    )
    assert [id for id, _, _ in listed(daemon)] == ids


def test_a_request_that_no_route_takes_is_refused_before_its_body(daemon):
    with closing(UnixConnection(daemon.socket_path)) as connection:
        connection.request("PUT", "/v1/keys", headers={"Content-Length": "100000000"})
        assert connection.getresponse().status == 405


def test_billing_code_changes_a_plan_over_the_control_socket(daemon):
    key = daemon.control("POST", "/v1/keys", {"id": "k1"}).json
    assert daemon.control("PATCH", "/v1/keys/k1", {"tier": "pro"}).status == 200
    assert daemon.control("GET", "/v1/keys/k1").json["tier"] == "pro"
    assert daemon.check(api_key=key["secret"]).json["tier"] == "pro"


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "complaint"),
    [
        ("POST", "/v1/keys", {"teir": "pro"}, 400, 'unknown member "teir"'),
        ("POST", "/v1/keys", {"id": 7}, 400, "id must be a string"),
        ("POST", "/v1/keys", {"id": "a\nb"}, 400, "id holds a control character"),
        ("POST", "/v1/keys", b"{", 400, "not JSON"),
        ("POST", "/v1/bans", {"target": "192.0.2.1", "for": "soon"}, 400, "for: "),
        ("PATCH", "/v1/keys", b'{"keys": [] ', 400, "not JSON"),
        ("PATCH", "/v1/keys", b'{"keys": []} x', 400, "not JSON"),
        ("PATCH", "/v1/keys", b'{"keys": [,]}', 400, "not JSON"),
        ("PATCH", "/v1/keys", b"", 400, "not JSON"),
        ("PATCH", "/v1/keys", [], 400, "expected a JSON object"),
        ("PATCH", "/v1/keys", {"keys": 7}, 400, "keys must be an array"),
        ("PATCH", "/v1/keys", {"keys": [], "force": "yes"}, 400, "force must be true or false"),
        ("GET", "/v1/keys/%zz", None, 400, "percent-encoded"),
        ("PUT", "/v1/keys", None, 405, "GET, POST, PATCH"),
        ("GET", "/v1/nothing", None, 404, "no route"),
    ],
)
def test_the_control_socket_names_what_is_wrong(daemon, method, path, body, status, complaint):
    answer = daemon.control(method, path, body)
    assert (answer.status, answer.headers["Content-Type"]) == (status, "application/problem+json")
    assert complaint in answer.json["detail"]
