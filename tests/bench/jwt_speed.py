"""What a cached JWT costs /v1/auth, beside an API key."""

from __future__ import annotations

import base64
import json
import time
from contextlib import ExitStack

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from decision_servers import Headgate, secret
from decisions import CPU, KEYS, RATE, SPREAD, Load
from report import Report, run_benchmark

ISSUER = "https://login.example.com/"
TRUST = f"jwt: [{{issuer: '{ISSUER}', audience: shop-api, keys: jwks.json, tier: plan}}]"


def base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def token(private: rsa.RSAPrivateKey, user: int) -> str:
    header = {"alg": "RS256", "typ": "JWT", "kid": "k1"}
    now = int(time.time())
    claims = {"iss": ISSUER, "aud": "shop-api", "sub": f"u{user}", "plan": "bench"}
    claims_in_time = {**claims, "iat": now, "exp": now + 3600, "scope": "orders:read orders:write"}
    signed = ".".join(base64url(json.dumps(part).encode()) for part in (header, claims_in_time))
    signature = private.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256())
    return f"{signed}.{base64url(signature)}"


def cached(report: Report) -> None:
    private = rsa.generate_private_key(65537, 2048)
    modulus = base64url(private.public_key().public_numbers().n.to_bytes(256))
    key_set = {"keys": [{"kty": "RSA", "kid": "k1", "n": modulus, "e": "AQAB"}]}
    bearers = {
        "JWT": [token(private, user) for user in range(KEYS)],
        "API key": [secret(key) for key in range(KEYS)],
    }
    print(f"a token has {len(bearers['JWT'][0])} bytes")
    with ExitStack() as cleanup:
        loads = {}
        for name, credentials in bearers.items():
            server = Headgate(cleanup, KEYS, api=TRUST, files={"jwks.json": json.dumps(key_set)})
            server.bearers = credentials
            loads[name] = load = Load(server, SPREAD)
            while load.sent < 2 * KEYS:  # until every token is cached
                load.wrk(1)
        tokens, keys = report.compare(SPREAD.name, loads).values()
    report.result("requests, JWT over API key", tokens[RATE] / keys[RATE], at_least=0.8)
    report.result("CPU a request, JWT over API key", tokens[CPU] / keys[CPU])


if __name__ == "__main__":
    run_benchmark({"cached": cached})
