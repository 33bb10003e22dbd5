"""Whom a gateway's headers stand for, and what they cannot gain a client."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from harness import exchange

CLIENT = {"X-Forwarded-For": "192.0.2.1"}


def api(members):
    return f"api: {{listen: ['127.0.0.1:$PORT'], {members}}}\n"


def auth(daemon, headers, query=""):
    return daemon.request("GET", f"/v1/auth{query}", headers=CLIENT | headers)


def remaining(answer):
    return int(answer.headers["RateLimit-Remaining"])


def test_a_known_key_is_charged_on_whichever_line_it_comes(start_daemon):
    daemon = start_daemon()
    secret = daemon.cli_json("key", "add")["secret"]
    assert remaining(auth(daemon, {"X-API-Key": "junk", "Authorization": f"Bearer {secret}"})) == 59
    with closing(daemon.connect()) as connection:
        connection.putrequest("GET", "/v1/auth")
        for name, value in [*CLIENT.items(), ("X-API-Key", secret), ("X-API-Key", "junk")]:
            connection.putheader(name, value)
        connection.endheaders()
        assert remaining(connection.getresponse()) == 58
    assert daemon.check(api_key=["junk", None, f"Bearer {secret}"]).json["tier"] == "free"


def test_authorization_can_be_the_key_header(start_daemon):
    daemon = start_daemon(api("key_header: Authorization"))
    secret = daemon.cli_json("key", "add")["secret"]
    answers = [auth(daemon, {"Authorization": value}) for value in (f"Bearer {secret}", secret)]
    assert [remaining(answer) for answer in answers] == [59, 58]


def test_forwarded_is_read_as_its_rfc_says(start_daemon):
    daemon = start_daemon(api("ip_header: Forwarded") + "clients: {proxies: [10.0.0.0/8]}")
    headers = {"X-Forwarded-For": "10.0.0.1", "Forwarded": 'for=192.0.2.1;by="x;for=10.0.0.9"'}
    assert (
        daemon.request("GET", "/v1/rate-limit", headers=headers).json["subject"] == "ip:192.0.2.1"
    )


def test_clients_behind_nat64_are_their_ipv4_addresses(start_daemon):
    daemon = start_daemon(api("allow: [198.51.100.99]"))
    for host in range(10):
        answer = daemon.check(ip=f"64:ff9b::198.51.100.{host}").json
        assert (answer["subject"], answer["remaining"]) == (f"ip:198.51.100.{host}", 9)
    assert daemon.check(ip="64:ff9b::198.51.100.99").json["limit"] is None


def test_options_is_free_only_as_a_preflight(start_daemon):
    daemon = start_daemon(api("preflights: 3/h"))
    options = {"X-Forwarded-Method": "OPTIONS", "Origin": "https://app.example"}
    preflight = options | {"Access-Control-Request-Method": "PUT"}
    assert [auth(daemon, preflight).status for _ in range(4)] == [204, 204, 204, 429]
    assert daemon.check(ip="192.0.2.1", method="OPTIONS").json["violated-policies"] == [
        "preflights"
    ]
    assert remaining(auth(daemon, options)) == 9
    assert remaining(auth(daemon, preflight | {"X-HTTP-Method-Override": "GET"})) == 8
    assert daemon.check(ip="192.0.2.1", method="OPTIONS", preflight=False).json["remaining"] == 7


def test_guessed_keys_are_limited_at_the_rate_limit_page(start_daemon):
    daemon = start_daemon(api("unknown_keys: 60/24h"))
    with closing(daemon.connect()) as connection:
        answers = [
            exchange(
                connection, "GET", "/v1/rate-limit", headers=CLIENT | {"X-API-Key": str(guess)}
            )
            for guess in range(100)
        ]
    assert [answer.status for answer in answers] == 60 * [200] + 40 * [429]
    assert int(answers[-1].headers["Retry-After"]) > 0


def test_a_delay_that_the_gateway_cannot_wait_out_is_refused_or_cut(start_daemon):
    daemon = start_daemon(
        """
        tiers:
          anonymous: [{rate: 60/h, algorithm: leaky-bucket}]
          free: {limits: [2/h], slow_down: {above: 1%, max: 1min}}
        """
    )
    with ThreadPoolExecutor(30) as pool:
        answers = list(pool.map(lambda _: auth(daemon, {}), range(30)))
    assert sorted(answer.status for answer in answers) == [204] + 29 * [429]
    key = {"X-API-Key": daemon.cli_json("key", "add")["secret"]}
    # Uncut, these would outlast the client's patience.
    assert [auth(daemon, key, ";max_delay_ms=10").status for _ in range(3)] == [204, 204, 429]
    assert auth(daemon, {}, ";max_delay_ms=soon").json["member"] == "max_delay_ms"
    assert auth(daemon, {}, ";max_delay=10").json["member"] == "parameters"


def test_a_query_that_the_client_wrote_gains_it_nothing(start_daemon):
    daemon = start_daemon("tiers: {anonymous: [10/h]}")
    # The client's URL ends as the gateway's does.
    for own, left in ((";request_id=1", [9, 9]), ("?request_id=2&max_delay_ms=x", [8, 7])):
        headers = {"X-Forwarded-Uri": "/a" + own}
        assert [remaining(auth(daemon, headers, own)) for _ in range(2)] == left


def test_a_secret_given_as_a_subject_is_not_repeated(start_daemon):
    daemon = start_daemon()
    live, removed = (daemon.cli_json("key", "add", "--id", name)["secret"] for name in ("a", "b"))
    daemon.cli("key", "remove", "b")
    shown = ""
    for secret in (live, removed):
        for subject in (secret, f"key:{secret}", f"user:{secret}", f"ip:{secret}"):
            for command in ("usage", "reset", "ban", "unban"):
                done = daemon.cli(command, subject, check=False)
                shown += done.stdout + done.stderr
        for member in ("tier", "ip", secret):
            shown += daemon.check(**{"user": "u", member: secret}).body.decode()
    for member in ("key_id", "user"):
        shown += daemon.check(**{member: live, "cost": 1000}).body.decode()
    daemon.stop()
    assert daemon.log.count("refused subject") == 2
    assert "key:a" in shown and "counters reset" in daemon.log
    assert live not in shown + daemon.log and removed not in shown + daemon.log
