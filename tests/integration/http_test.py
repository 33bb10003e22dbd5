"""What the HTTP routes answer to requests that are in order."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime

import pytest

from harness import exchange

CONFIG = """
clients: {proxies: [10.0.0.0/8]}
api:
  listen: ['127.0.0.1:$PORT']
  user_header: X-User-Id
  tenant_header: X-Tenant
  tier_header: X-Tier
  request_id_header: X-Request-Id
tiers:
  anonymous: {limits: [2/h]}
  free: {limits: [3/h, 1000/24h]}
  pro: {limits: [100/h]}
  internal: {limits: unlimited}
  paced: {limits: [{rate: 1/300ms, burst: 10, algorithm: leaky-bucket}]}
  single: {limits: [{concurrent: 1, timeout: 10min}]}
  brief: {limits: [1/1500ms]}
routes:
  - {name: health, path: /healthz, exempt: true}
  - {name: search, methods: [GET], path: /search/*, cost: 5, limits: [{rate: 20/h, per: tenant}]}
  - name: chat
    action: chat
    tier_limits: false
    limits: [{name: llm, unit: tokens, rate: 1000/100day, refund: [5xx]}]
"""
PROBLEM_TYPES = "https://iana.org/assignments/http-problem-types#"


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(CONFIG)


def auth(daemon, query="", method="GET", **fields):
    headers = {name.replace("_", "-"): value for name, value in fields.items()}
    return daemon.request(method, "/v1/auth" + query, headers=headers)


def remaining(answer):
    return int(answer.headers["RateLimit-Remaining"])


def test_an_allowed_check(daemon):
    answer = daemon.check(key_id="k1")
    assert (answer.status, answer.headers["Content-Type"]) == (200, "application/json")
    body = answer.json
    assert body.pop("ticket")
    assert body == {
        "allowed": True,
        "tier": "free",
        "subject": "key:k1",
        "limit": 3,
        "remaining": 2,
        "reset": 1200,
        "delay_ms": 0,
        "settle": False,
        "degraded": False,
    }


def test_a_refused_check(daemon):
    started = time.time()
    answers = [daemon.check(user="ann") for _ in range(4)]
    assert [answer.status for answer in answers] == [200, 200, 200, 429]
    headers, body = answers[-1].headers, answers[-1].json
    wait_s = int(headers["Retry-After"])
    assert 1200 - (time.time() - started) <= wait_s <= 1200
    assert 1200 <= datetime.fromisoformat(body.pop("resetAt")).timestamp() - started <= 1230
    sentence = f"Too many requests. Try again in {wait_s} seconds."
    assert body == {
        "type": PROBLEM_TYPES + "quota-exceeded",
        "title": "Rate limit exceeded",
        "status": 429,
        "detail": sentence,
        "error": "rate_limit_exceeded",
        "violated-policies": ["free-h"],
        "message": sentence,
        "allowed": False,
        "tier": "free",
        "subject": "user:ann",
        "limit": 3,
        "remaining": 0,
        "reset": wait_s,
        "degraded": False,
    }
    assert headers["Content-Type"] == "application/problem+json"
    assert headers["Cache-Control"] == "no-store"
    assert "WWW-Authenticate" not in headers


def test_a_refused_anonymous_caller_is_told_that_a_key_would_help(daemon):
    *_, refusal = (daemon.check(ip="192.0.2.1") for _ in range(3))
    assert (refusal.status, refusal.headers["WWW-Authenticate"]) == (429, 'Bearer realm="api"')


def test_a_cost_that_never_fits_has_no_retry_after(daemon):
    answer = daemon.check(user="ann", cost=4)
    assert (answer.status, answer.json["resetAt"]) == (429, None)
    assert "Retry-After" not in answer.headers
    assert "waiting will not help" in answer.json["detail"]


def test_a_client_that_waits_retry_after_succeeds(daemon):
    while (answer := daemon.check(user="ann", tier="brief")).status == 200:
        pass
    assert answer.headers["Retry-After"] in ("1", "2")
    time.sleep(int(answer.headers["Retry-After"]))
    assert daemon.check(user="ann", tier="brief").status == 200


def test_a_banned_address(daemon):
    daemon.cli("ban", "192.0.2.1", "--for", "10min")
    daemon.cli("ban", "192.0.2.2")
    for route in ("/v1/auth", "/v1/rate-limit"):
        timed, lasting = (
            daemon.request("GET", route, headers={"X-Forwarded-For": address})
            for address in ("192.0.2.1", "192.0.2.2")
        )
        for answer in (timed, lasting):
            assert answer.status == 429
            assert answer.json["type"] == PROBLEM_TYPES + "abnormal-usage-detected"
        assert 500 < int(timed.headers["Retry-After"]) <= 600
        assert "Retry-After" not in lasting.headers


def test_a_request_without_limits_has_no_figures(daemon):
    for members in ({"tier": "internal"}, {"path": "/healthz"}):
        answer = daemon.check(user="ann", **members)
        assert (answer.status, answer.json["limit"], answer.json["remaining"]) == (200, None, None)
        assert not [name for name in answer.headers if "ratelimit" in name.lower()]


def test_a_dry_run_charges_nothing(daemon):
    assert [daemon.check(user="ann", dry_run=True).json["remaining"] for _ in range(4)] == [2] * 4
    assert daemon.check(user="ann").json["remaining"] == 2


def test_a_callers_text_stays_text(daemon):
    name = 'é"\\\r\nX-Injected: 1\x1b[2J\u2028😀'
    *_, refusal = (daemon.check(user=name) for _ in range(4))
    assert (refusal.status, refusal.json["subject"]) == (429, "user:" + name)
    assert "X-Injected" not in refusal.headers
    # A header may hold bytes that are not UTF-8, and the answer is JSON all the same.
    latin = daemon.request("GET", "/v1/rate-limit", headers={"X-User-Id": "Jos\xe9"})
    assert latin.json["subject"].startswith("user:Jos")
    daemon.stop()
    assert "\x1b" not in daemon.log and "\nX-Injected" not in daemon.log


def test_parallel_connections_share_one_exact_limit(daemon):
    def admitted(_):
        with closing(daemon.connect()) as connection:
            body = {"user": "ann", "tier": "pro", "action": "chat", "units": {"tokens": 10}}
            answers = [exchange(connection, "POST", "/v1/check", body) for _ in range(25)]
        return sum(answer.status == 200 for answer in answers)

    with ThreadPoolExecutor(16) as pool:
        assert sum(pool.map(admitted, range(16))) == 100


def settle(daemon, **members):
    return daemon.request("POST", "/v1/settle", members)


@pytest.mark.parametrize(
    ("outcome", "left"),
    [({"status": 200}, 900), ({"status": 502}, 1000), ({"units": {"tokens": 350}}, 650)],
)
def test_a_ticket_settles_once(daemon, outcome, left):
    ticket = daemon.check(user="ann", action="chat", units={"tokens": 100}).json["ticket"]
    first, second = (settle(daemon, ticket=ticket, **outcome) for _ in range(2))
    assert (first.status, first.json) == (200, {"settled": True})
    assert (second.status, second.json["error"]) == (409, "already_settled")
    assert daemon.check(user="ann", action="chat").json["remaining"] == left


def test_a_check_says_when_its_outcome_matters(daemon):
    cases = [{"tier": "single"}, {"action": "chat"}, {"tier": "single", "dry_run": True}, {}]
    flags = [daemon.check(user=f"u{n}", **case).json["settle"] for n, case in enumerate(cases)]
    assert flags == [True, True, False, False]


def test_settling_frees_a_slot(daemon):
    ticket = daemon.check(user="ann", tier="single").json["ticket"]
    assert daemon.check(user="ann", tier="single").status == 429
    middle = len(ticket) // 2
    forged = ticket[:middle] + ("B" if ticket[middle] == "A" else "A") + ticket[middle + 1 :]
    refusal = settle(daemon, ticket=forged)
    assert (refusal.status, refusal.json["member"]) == (400, "ticket")
    assert daemon.check(user="ann", tier="single").status == 429
    assert settle(daemon, ticket=ticket).status == 200
    assert daemon.check(user="ann", tier="single").status == 200


def test_auth_takes_any_method_and_answers_204_then_429(daemon):
    answers = [auth(daemon, method=m, X_User_Id="ann") for m in ("GET", "POST", "PURGE", "PUT")]
    assert [(a.status, remaining(a)) for a in answers] == [(204, 2), (204, 1), (204, 0), (429, 0)]
    assert answers[-1].json["violated-policies"] == ["free-h"]


def test_auth_finds_the_key_in_either_header(daemon):
    secret = daemon.cli("key", "add", "--id", "k1", "--tier", "pro").stdout.strip()
    forms = [{"X_API_Key": secret}, {"x_api_key": secret}]
    forms += [{"Authorization": f"{scheme} {secret}"} for scheme in ("Bearer", "bearer ")]
    assert [remaining(auth(daemon, **form)) for form in forms] == [99, 98, 97, 96]
    for other in (f"Basic {secret}", "Bearer unknown", "Bearer " + "jwt." * 2000):
        answer = auth(daemon, Authorization=other, X_Forwarded_For="192.0.2.1")
        assert answer.headers["RateLimit-Limit"] == "2"


def test_auth_reads_the_route_and_the_identity_headers(daemon):
    def search(user, method="GET", **more):
        fields = {"X_Forwarded_Method": method, "X_Forwarded_Uri": "/search/a?q=1"}
        return remaining(auth(daemon, X_User_Id=user, X_Tenant="t", X_Tier="pro", **fields, **more))

    assert [search("ann"), search("bob", "HEAD"), search("cy", "POST")] == [15, 10, 99]
    assert [search("ann", X_Request_Id="r1") for _ in range(2)] == [5, 5]


def test_identity_headers_are_not_believed_unless_configured(start_daemon):
    claims = {"X-User-Id": "ann", "X-Tier": "enterprise", "X-Forwarded-For": "192.0.2.1"}
    standing = start_daemon().request("GET", "/v1/rate-limit", headers=claims).json
    assert (standing["subject"], standing["tier"]) == ("ip:192.0.2.1", "anonymous")


def subject_of(daemon, *lines):
    with closing(daemon.connect()) as connection:
        connection.putrequest("GET", "/v1/rate-limit")
        for name, value in lines:
            connection.putheader(name, value)
        connection.endheaders()
        return connection.getresponse().read().decode()


def test_forwarded_lines_are_joined_and_read_from_the_right(daemon):
    for values in (
        ["198.51.100.9", "192.0.2.1"],
        ["198.51.100.9, 192.0.2.1, 10.0.0.1"],
        ["198.51.100.9", "192.0.2.1", "10.0.0.2,10.0.0.1"],
        ["not an address, " * 1000 + "192.0.2.1"],
        ["not an address, " * 1000 + "192.0.2.1, 10.0.0.1"],
    ):
        lines = [("X-Forwarded-For", value) for value in values]
        assert '"ip:192.0.2.1"' in subject_of(daemon, *lines), values[-1][-40:]


def test_a_cdns_header_is_believed_from_a_proxy_alone(start_daemon):
    daemon = start_daemon("""
        clients: {proxies: [10.0.0.0/8]}
        api: {listen: ['127.0.0.1:$PORT'], ip_header: CF-Connecting-IP}
    """)
    for peer, client in (("10.0.0.1", "192.0.2.1"), ("198.51.100.9", "198.51.100.9")):
        lines = ("CF-Connecting-IP", "192.0.2.1"), ("X-Forwarded-For", f"203.0.113.1, {peer}")
        assert f'"ip:{client}"' in subject_of(daemon, *lines)


def test_for_nginx_a_refusal_is_a_bodiless_403(daemon):
    answers = [auth(daemon, "?a=b&deny_status=403", X_User_Id="ann") for _ in range(4)]
    assert [answer.status for answer in answers] == [204, 204, 204, 403]
    headers = answers[-1].headers
    assert (answers[-1].body, headers["Content-Length"]) == (b"", "0")
    assert (headers["Headgate-Status"], headers["RateLimit-Remaining"]) == ("429", "0")
    assert '"violated-policies":["free-h"]' in headers["Headgate-Problem"]
    assert headers["Retry-After"] == headers["RateLimit-Reset"]


def test_auth_waits_out_a_delay_and_check_reports_it(daemon):
    started = time.monotonic()
    assert [auth(daemon, X_User_Id="ann", X_Tier="paced").status for _ in range(3)] == [204] * 3
    assert time.monotonic() - started >= 0.59
    delays = [daemon.check(user="bob", tier="paced", cost=5).json["delay_ms"] for _ in range(2)]
    assert delays[0] == 0 and 0 < delays[1] <= 1500


def test_auth_takes_no_slots(daemon):
    assert [auth(daemon, X_User_Id="ann", X_Tier="single").status for _ in range(3)] == [204] * 3


def test_a_browser_can_read_a_refusal_and_its_preflights_are_free(daemon):
    page = {"X_User_Id": "ann", "Origin": "https://app.example"}
    for _ in range(3):
        asks = {"X_Forwarded_Method": "OPTIONS", "Access_Control_Request_Method": "PUT"}
        assert auth(daemon, **asks, **page).status == 204
        allowed = auth(daemon, **page)
        assert allowed.status == 204 and "Access-Control-Allow-Origin" not in allowed.headers
    refusal = auth(daemon, **page)
    assert (refusal.status, refusal.headers["Access-Control-Allow-Origin"]) == (429, "*")
    for answer in (allowed, refusal):
        sent = {name for name in answer.headers if "RateLimit" in name or name == "Retry-After"}
        assert sent <= set(answer.headers["Access-Control-Expose-Headers"].split(", "))


def test_rate_limit_shows_every_limit_and_costs_nothing(daemon):
    daemon.check(user="ann", action="chat", units={"tokens": 100})
    for _ in range(3):
        daemon.check(user="ann")
    for _ in range(2):
        answer = daemon.request("GET", "/v1/rate-limit", headers={"X-User-Id": "ann"})
        assert (answer.status, answer.headers["Cache-Control"]) == (200, "no-store")
        assert (answer.json["tier"], answer.json["subject"]) == ("free", "user:ann")
        limits = {limit["name"]: limit for limit in answer.json["limits"]}
        assert {(x["route"], x["unit"], x["limit"], x["remaining"]) for x in limits.values()} == {
            (None, None, 3, 0),
            (None, None, 1000, 997),
            ("search", None, 20, 20),
            ("chat", "tokens", 1000, 900),
        }
        assert limits["free-h"]["rate"] == {"count": 3, "period_ms": 3_600_000}
        assert 3500 < limits["free-h"]["reset"] <= 3600


def test_the_health_routes_and_metrics(daemon):
    for route, text in (("/healthz", b"ok\n"), ("/readyz", b"ready\n")):
        assert daemon.request("GET", route + "?from=probe").body == text
        head = daemon.request("HEAD", route)
        assert (head.status, head.headers["Content-Length"]) == (200, str(len(text)))
    for _ in range(4):
        daemon.check(user="ann")
    counts = [daemon.metric("headgate_decisions_total", result=r) for r in ("allowed", "refused")]
    assert counts == [3, 1]
