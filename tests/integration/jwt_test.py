"""JWTs as credentials: api.jwt."""

import json
import re
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from access_test import make_identity
from harness import wait_until
from tokens import AUDIENCE, ISSUER, KeyServer, SigningKey, key_set

KEYS = [SigningKey(algorithm, algorithm.lower()) for algorithm in ("RS256", "ES256", "EdDSA")]
KEY = KEYS[2]
ANONYMOUS = "ip:192.0.2.1"


def config(keys="jwks.json", more="tenant: org.id, tier: 'https://shop.example/plan'", others=""):
    entry = f"{{issuer: '{ISSUER}', audience: {AUDIENCE}, keys: '{keys}', {more}}}"
    return f"""
        api: {{listen: ['127.0.0.1:$PORT'], jwt: [{entry}, {others}]}}
        tiers: {{anonymous: [1000/h], free: [3/h], pro: [10/h]}}
    """


def check(daemon, token, **members):
    return daemon.check(api_key=token, ip="192.0.2.1", **members)


def subject(daemon, token):
    return check(daemon, token, dry_run=True).json["subject"]


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(config(), files={"jwks.json": key_set(*KEYS)})


def test_a_token_of_each_algorithm_is_one_caller_wherever_a_key_goes(daemon):
    tokens = [key.sign() for key in KEYS]
    peer = {"X-Forwarded-For": "192.0.2.1"}
    answers = [
        check(daemon, tokens[0]),
        daemon.request("GET", "/v1/auth", headers=peer | {"Authorization": f"Bearer {tokens[1]}"}),
        daemon.request("GET", "/v1/auth", headers=peer | {"X-API-Key": tokens[2]}),
        check(daemon, ["junk", f"bearer {KEY.sign({'kid': None})}"]),
    ]
    assert [answer.status for answer in answers] == [200, 204, 204, 429]
    limits = daemon.request("GET", "/v1/rate-limit", headers=peer | {"X-API-Key": tokens[0]}).json
    assert (limits["subject"], limits["limits"][0]["remaining"]) == ("user:ann", 0)
    assert check(daemon, KEY.sign(sub="bob")).status == 200
    assert not any(token.rpartition(".")[2] in daemon.log for token in tokens)


def test_claims_name_the_tenant_and_the_tier(daemon):
    daemon.cli("tenant", "set", "acme", "--tier", "pro")
    plan = "https://shop.example/plan"
    for claims, who, tier in [
        ({"sub": 42}, "user:42", "free"),
        ({"aud": ["other", AUDIENCE], "exp": None}, "user:ann", "free"),
        ({"nbf": time.time() + 20}, "user:ann", "free"),
        ({"org": {"id": "acme"}}, "tenant-user:acme/ann", "pro"),
        ({"org": {"id": "acme"}, plan: "free"}, "tenant-user:acme/ann", "free"),
        ({plan: ["staff", "pro"]}, "user:ann", "pro"),
        ({plan: "no-such-tier", "org": 7}, "user:ann", "free"),
    ]:
        answer = check(daemon, KEY.sign(**claims), dry_run=True).json
        assert (answer["subject"], answer["tier"]) == (who, tier), claims
    assert check(daemon, KEY.sign(sub="x" * 5000)).json["subject"].startswith("user:")


def test_a_bad_token_counts_as_an_unknown_key(daemon):
    good = KEY.sign()
    head, _, signature = good.split(".")
    claims = jwt.decode(good, options={"verify_signature": False})
    assert subject(daemon, good) == "user:ann"
    for why, token in {
        "unsigned": jwt.encode(claims, None, "none", {"kid": KEY.kid}),
        "no signature": good.rpartition(".")[0] + ".",
        "the public key as a secret": jwt.encode(claims, KEY.jwk["x"], "HS256", {"kid": KEY.kid}),
        "other claims": ".".join([head, KEY.sign(sub="bob").split(".")[1], signature]),
        **{f"another {key.kid}": SigningKey(key.algorithm, key.kid).sign() for key in KEYS},
        "another key's id": KEY.sign({"kid": "rs256"}),
        "expired": KEY.sign(exp=int(time.time()) - 1),
        "no time": KEY.sign(exp="never"),
        "not yet": KEY.sign(nbf=time.time() + 3600),
        "another audience": KEY.sign(aud="other"),
        "no audience": KEY.sign(aud=None),
        "another issuer": KEY.sign(iss=ISSUER + "/"),
        "no user": KEY.sign(sub=None),
        "an extension": KEY.sign({"crit": ["x"], "x": 1}),
        "cut short": good[:-4],
        "no JSON": "eyJ.eyJ.eyJ",
    }.items():
        assert subject(daemon, token) == ANONYMOUS, why
    for cause in ("unsigned", "its iss", "its aud", "expired", "nbf", "the user", "kid", "wrong"):
        wait_until(lambda it=cause: re.search(f"unknown key: .*{it}", daemon.log), cause)


def test_a_spent_token_cannot_be_respelled_or_hidden_behind_another_caller(daemon):
    token = KEY.sign()
    assert check(daemon, token, cost=3).status == 200
    secret = daemon.cli("key", "add").stdout.strip()
    for offered in (token + "==", token[:-9] + "!" + token[-9:], [secret, token]):
        assert check(daemon, offered).status == 429
    assert check(daemon, KEY.sign(sub="bob"), user="ann").status == 429
    assert check(daemon, KEY.sign(sub="bob"), user="bob").json["remaining"] == 2


def test_a_stored_key_may_look_like_a_token(daemon):
    token = KEY.sign()
    daemon.control("PATCH", "/v1/keys", {"keys": [{"id": "old", "key": token}]})
    assert subject(daemon, f"Bearer {token}") == "key:old"


def test_two_issuers_users_are_counted_apart(start_daemon):
    other = SigningKey()
    daemon = start_daemon(
        config(others="{issuer: partner, audience: any, keys: partner.json, user: email}"),
        files={"jwks.json": key_set(KEY), "partner.json": "\ufeff" + json.dumps(other.jwk)},
    )
    assert subject(daemon, other.sign(iss="partner", email="ann")) == "user:partner#ann"
    assert subject(daemon, other.sign({"kid": None})) == ANONYMOUS


def test_a_changed_file_withdraws_cached_tokens_and_a_bad_one_changes_nothing(daemon):
    old, new = KEY.sign(), SigningKey(kid="new")
    assert subject(daemon, old) == "user:ann"
    (daemon.folder / "jwks.json").write_text("<html>502</html>")
    wait_until(lambda: "not a JSON object" in daemon.cli("status", check=False).stdout, "a warning")
    assert subject(daemon, old) == "user:ann"
    (daemon.folder / "jwks.json").write_text(key_set(new))
    wait_until(lambda: subject(daemon, new.sign()) == "user:ann", "the new key")
    assert subject(daemon, old) == ANONYMOUS


@pytest.fixture
def published(make_daemon, cleanup):
    daemon = make_daemon()
    make_identity(daemon.folder, "login")
    identity = daemon.folder / "login.crt", daemon.folder / "login.key"
    return daemon, cleanup.enter_context(KeyServer(*identity, key_set(KEY)))


def is_ready(daemon):
    return daemon.request("GET", "/readyz").status == 200


def test_keys_at_a_url_follow_a_rotation_and_outlast_an_outage(published):
    daemon, server = published
    daemon.configure(config(server.url, "ca_file: login.crt").replace("        ", ""))
    daemon.start()
    wait_until(lambda: is_ready(daemon), "the first fetch")
    assert subject(daemon, KEY.sign()) == "user:ann"

    new = SigningKey(kid="new")
    server.text = key_set(new)
    wait_until(lambda: subject(daemon, new.sign()) == "user:ann", "the unknown key to be fetched")
    assert subject(daemon, KEY.sign()) == ANONYMOUS

    server.text = None
    daemon.stop()
    daemon.start()
    assert is_ready(daemon)
    assert subject(daemon, new.sign()) == "user:ann"
    wait_until(lambda: "answers 503" in daemon.cli("status").stdout, "a warning")


def test_keys_from_an_untrusted_server_are_not_taken(published):
    daemon, server = published
    daemon.configure(config(server.url, "user: sub").replace("        ", ""))
    daemon.start()
    wait_until(lambda: "certificate" in daemon.log, "a warning")
    assert ISSUER in daemon.request("GET", "/readyz").json["detail"]
    assert subject(daemon, KEY.sign()) == ANONYMOUS


def weak_key():
    public = rsa.generate_private_key(65537, 1024).public_key()
    return jwt.algorithms.RSAAlgorithm.to_jwk(public)


@pytest.mark.parametrize(
    ("keys", "text", "complaint"),
    [
        ("http://login.example/jwks", "", "https URL"),
        ("jwks.json", '{"keys": []}', "no public key"),
        ("jwks.json", '{"keys": [{"kty": "oct", "k": "c2VjcmV0"}]}', "no public key"),
        ("jwks.json", json.dumps(KEY.jwk | {"use": "enc"}), "no public key"),
        ("jwks.json", json.dumps(KEYS[1].jwk | {"y": KEYS[1].jwk["x"]}), "no public key"),
        ("jwks.json", weak_key(), "2,048"),
        ("jwks.json", '{"jwks_uri": "https://login.example/jwks"}', "jwks_uri"),
        ("jwks.json", "-----BEGIN PUBLIC KEY-----", "JWKS"),
    ],
    ids=range(8),
)
def test_validate_says_what_is_wrong_with_the_keys(make_daemon, keys, text, complaint):
    done = make_daemon(config(keys), files={"jwks.json": text}).cli("validate", check=False)
    assert done.returncode == 2
    assert complaint in done.stderr
