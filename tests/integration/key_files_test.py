"""Key files, as `key import` and `replay --keys` read them."""

import json
import time

import pytest

GOOD = "good-0123456789abcdef"
OTHER = "other-0123456789abcdef"
CONFIG = "tiers: {anonymous: [0/h], free: [0/h], pro: [0/h]}"
THIS_YEAR = time.gmtime().tm_year


@pytest.fixture
def replay_with(make_daemon):
    """Replays one request for each secret, against a key file; gives the finished process."""

    def run(text, *secrets):
        log = "".join(
            json.dumps({"msec": 1798221600, "remote_addr": "192.0.2.1", "api_key": secret}) + "\n"
            for secret in secrets
        )
        host = make_daemon(CONFIG, files={"access.log": log, "keys.csv": text})
        words = ("replay", "access.log", "--keys", "keys.csv", "--json")
        return host.cli(*words, check=False, cwd=host.folder)

    return run


def by_tier(done):
    assert done.returncode == 0, done.stderr
    return {rule["tier"]: rule["refused"] for rule in json.loads(done.stdout)["rules"]}


def assert_refused(done, line, complaint):
    assert done.returncode == 2
    assert f"keys.csv:{line}: error: " in done.stderr and complaint in done.stderr
    assert "0123456789" not in done.stderr


@pytest.mark.parametrize(
    ("heading", "alive", "dead"),
    [
        ("status", "active", "revoked"),
        ("Key State", "", "SUSPENDED"),
        ("active", "TRUE", "FALSE"),
        ("isEnabled", "1", "0"),
        ("is_valid", "t", "f"),
        ("Revoked?", "no", "yes"),
        ("disabled", "", "true"),
        ("deleted_at", "NULL", "2020-01-02 03:04:05.678+00"),
        ("REVOKEDAT", "0001-01-01T00:00:00Z", "1600000000"),
        ("revoked_by", "\\N", "alice"),
        ("expires", "never", "2020-01-02"),
        ("expires_at", f"{THIS_YEAR + 1}-01-02T00:00:00Z", "2020-01-02T03:04:05Z"),
        ("Expiry date", "31/12/9999", "03/04/2020"),
        ("valid_until", "0", "1600000000000"),
    ],
)
def test_a_column_that_says_a_key_is_dead_is_honoured(replay_with, heading, alive, dead):
    text = f"key,tier,{heading}\n{GOOD},free,{alive}\n{OTHER},pro,{dead}\n"
    assert by_tier(replay_with(text, GOOD, OTHER)) == {"free": 1, "anonymous": 1}


@pytest.mark.parametrize(
    ("heading", "value", "complaint"),
    [
        ("status", "pending", "does not tell"),
        ("status", "1", "does not tell"),
        ("active", "", "does not tell"),
        ("revoked", OTHER, "does not tell"),
        ("expires", f"03/04/{THIS_YEAR}", "does not tell"),
        ("expires_in", "3600", "does not tell"),
        ("subscription_status", "canceled", "may mean that this key is revoked"),
        ("trial_expires_at", "2020-01-02", "may mean that this key is revoked"),
        ("note", "Revoked", "may mean that this key is revoked"),
    ],
)
def test_a_column_that_may_say_so_refuses_the_file(replay_with, heading, value, complaint):
    done = replay_with(f"key,tier,{heading}\n{GOOD},pro,{value}\n", GOOD)
    assert_refused(done, 2, f'column 3 ("{heading}") {complaint}')


@pytest.mark.parametrize(
    "text",
    [
        f"key,tier,last_active,activated_at,note\n{GOOD},pro,2020-01-02,2020-01-02,not revoked\n",
        f'key,tier\n="{GOOD}",="pro"\n',
        f'key,tier\n"=""{GOOD}""",pro\n',
        f'note,key,tier\n"Smith, Jones",="{GOOD}",pro\n',
        f"key\u00a0,tier\n{GOOD}\u00a0,\u00a0pro\n",
        f'key,tier\n"\u200b{GOOD} \u202f\ufeff",PRO\n',
        f"id,secret,tier\nacme,{GOOD},pro\n",
        f"API key,\nExported 2026-01-02,by alice\nkey,tier\n{GOOD},pro\n",
        f"key,tier,note\n{OTHER},free,\ntier,key,status\npro,{GOOD},active\n",
        f"key,tier,id,status\nNULL,,old,revoked\n{OTHER},gone,a,revoked\n{GOOD},pro,a,active\n",
    ],
)
def test_the_real_key_is_read(replay_with, text):
    assert by_tier(replay_with(text, GOOD)) == {"pro": 1}


@pytest.mark.parametrize(
    "secret", ["00123456789012345678", "#0123456789abcdef", "Zoë-0123456789ab"]
)
def test_a_key_written_as_a_text_formula_is_taken_as_it_is(replay_with, secret):
    assert by_tier(replay_with(f'key,tier\n="{secret}",pro\n', secret)) == {"pro": 1}


def test_a_missing_id_or_tenant_is_no_name(replay_with):
    text = f"key,tier,id,tenant\n{GOOD},pro,NULL,NULL\n{OTHER},pro,NULL,\\N\n"
    clients = json.loads(replay_with(text, GOOD, OTHER).stdout)["most_refused"]
    assert {each["client"] for each in clients} == {"key:line-2", "key:line-3"}


@pytest.mark.parametrize(
    ("cell", "complaint"),
    [
        *((word, "is a placeholder") for word in ("null", "undefined", "NaN", "[object Object]")),
        ("${CUSTOMER_API_KEY}", "is a placeholder"),
        ("sk_live_****0123456789", "is masked"),
        ("'00123456789012345678", "an apostrophe"),
        (f"=T({GOOD})", "is a formula"),
        (f"#{GOOD}", "commented out"),
        (f"Bearer {GOOD}", "the word Bearer"),
        (f"$2b$12${GOOD}", "is a hash"),
        (GOOD.replace("-", "\u2013"), "outside ASCII"),
        (GOOD.replace("-", "\u200b"), "invisible character"),
        (GOOD.replace("-", "\u00a0"), "no-break space"),
        (GOOD + "\udca0", "not UTF-8"),
        ("1.0123456789e19", "rounded this key"),
        ("10123456789012345.0", "rounded this key"),
        ("10123456789012300000", "to 15 digits"),
    ],
)
def test_a_cell_that_is_not_the_key_is_refused(replay_with, cell, complaint):
    text = f"key,tier\n{OTHER},pro\n{cell},pro\n".encode(errors="surrogateescape")
    assert_refused(replay_with(text, GOOD), 3, complaint)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (f"key,secret,tier\nacme,{GOOD},pro\n", 'could hold the key: "key" and "secret"'),
        (f"API Key,tier,API Token\nacme,pro,{GOOD}\n", "could hold the key"),
        (f"key,value,tier\nacme,{GOOD},pro\n", "could hold the key"),
        (f"key,plan\n{GOOD},pro\n", "no header names"),
        (f"{GOOD},pro\nkey,tier\n{OTHER},pro\n", "above the header"),
    ],
)
def test_an_ambiguous_header_refuses_the_file(replay_with, text, complaint):
    assert_refused(replay_with(text, GOOD), 1, complaint)
