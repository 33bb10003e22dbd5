"""One scenario through every gateway and through the packages."""

import base64
import re
import time
from contextlib import closing

from gateway_fixtures import LIBRARIES, PLUGINS, POLICY, new_key, statuses, through
from gateways import PROXY, Envoy, Hono, Nginx, NginxLua, Traefik
from harness import exchange, free_port, run, stopped, wait_until

ORIGIN = {"Origin": "https://app.example"}
PREFLIGHT = ORIGIN | {"Access-Control-Request-Method": "GET"}


def exposed(response):
    return ",".join(response.headers.get_all("Access-Control-Expose-Headers", [])).lower()


@through()
def test_a_key_is_allowed_then_refused_then_upgraded(gateway):
    secret = new_key(gateway, "free")
    key, bearer = {"X-API-Key": secret}, {"Authorization": f"Bearer {secret}"}
    both = key | {"Authorization": "Bearer another"}
    for left, headers in zip((4, 3, 2, 1, 0), (key, bearer, both, key, key), strict=True):
        allowed = gateway.get("/items?page=2", headers)
        assert (allowed.status, allowed.json["path"]) == (200, "/items?page=2")
        assert gateway.rate_header(allowed, "RateLimit-Limit") == "5"
        assert gateway.rate_header(allowed, "RateLimit-Remaining") == str(left)
        assert gateway.rate_header(allowed, "X-RateLimit-Remaining") == str(left)

    refused = gateway.get("/page.html", both)
    assert refused.status == 429
    assert refused.headers.get_all("Content-Type") == ["application/problem+json"]
    assert refused.headers.get_all("RateLimit-Remaining") == ["0"]
    assert refused.headers["Retry-After"] == refused.headers["RateLimit-Reset"]
    assert 199 * 3600 < int(refused.headers["Retry-After"]) <= 200 * 3600
    assert refused.headers["Cache-Control"] == "no-store"
    assert (refused.json["error"], refused.json["subject"]) == ("rate_limit_exceeded", "key:free")

    gateway.daemon.cli("key", "set", "free", "--tier", "pro")
    assert gateway.rate_header(gateway.get("/", key), "RateLimit-Remaining") == "34"


@through()
def test_a_client_cannot_say_who_it_is(start_gateway):
    gateway = start_gateway(
        policy=POLICY.replace("api:", "api:\n  request_id_header: X-Request-Id")
    )

    def forged(number):
        return {
            "X-Forwarded-For": f"192.0.2.{number}",
            "X-Forwarded-Uri": "/healthz",
            "X-Forwarded-Method": "OPTIONS",
            "X-API-Key": f"guess-{number}",
            "X-User-Id": f"user-{number}",
            "X-Tenant-Id": f"tenant-{number}",
            "X-Tier": "pro",
            "X-Request-Id": "always-the-same",
        }

    answers = [gateway.get("/", forged(number), "127.0.0.2") for number in range(4)]
    assert [answer.status for answer in answers] == [200, 200, 200, 429]
    assert answers[3].json["subject"] == "ip:127.0.0.2"
    assert answers[3].headers["WWW-Authenticate"].startswith("Bearer")
    assert gateway.get(source="127.0.0.3").status == 200
    if gateway.removes_identity:
        assert not {"x-user-id", "x-tenant-id", "x-tier"} & answers[0].json["headers"].keys()

    # A proxy is believed about the peer that it added, and about nothing else.
    relayed = forged(5) | {"X-Forwarded-For": "192.0.2.5, 127.0.0.2"}
    assert gateway.get("/", relayed, PROXY).status == 429
    two_lines = {"X-Forwarded-For": "192.0.2.5", "x-forwarded-for": "127.0.0.2"}
    assert gateway.get("/", two_lines, PROXY).status == 429
    assert gateway.get("/", {"X-Forwarded-For": "127.0.0.2, 192.0.2.5"}, PROXY).status == 200


@through()
def test_a_route_goes_by_the_host_that_the_gateway_does(start_gateway):
    route = "  - {name: shop, hosts: ['*.shop.example'], path: /*, limits: [1/1000h]}"
    gateway = start_gateway(policy=POLICY + route)
    key = {"X-API-Key": new_key(gateway, "pro")}
    shop = key | {"Host": "A.Shop.example:8443", "X-Forwarded-Host": "other.example"}
    assert gateway.get("/", shop).json["headers"]["host"].lower() == "a.shop.example:8443"
    for source in ("127.0.0.1", PROXY):
        assert gateway.get("/", shop, source).status == 429
        hop_by_hop = shop | {"Connection": "X-Forwarded-Host"}
        assert gateway.get("/", hop_by_hop, source).status in (400, 429)
        other = key | {"Host": "other.example", "X-Forwarded-Host": "a.shop.example"}
        assert gateway.get("/", other, source).status == 200
    # The URL and the header disagree. The application must not be told the limited one.
    for url, host in (("other.example", "a.shop.example"), ("a.shop.example", "other.example")):
        answer = gateway.get(f"http://{url}/", key | {"Host": host})
        if answer.status == 200 and not isinstance(gateway, Hono):  # which goes by the URL
            assert answer.json["headers"]["host"] == "other.example"


@through()
def test_a_large_post_arrives_whole_and_routes_apply(gateway):
    posted = gateway.request("POST", "/login", b"x" * 5_000_000)
    assert (posted.status, posted.json["method"]) == (200, "POST")
    assert posted.json["body_bytes"] == 5_000_000
    for spelling in (
        "/login",
        "/login/",
        "/login?x=1",
        "/LOGIN",
        "/%6cogin",
        "http://api.example/login",
    ):
        assert gateway.request("POST", spelling, b"x").status == 429, spelling
    assert statuses(gateway, 3, "/login") == [200, 200, 429]
    assert gateway.get("/healthz").status == 200


@through()
def test_preflights_are_free_and_a_browser_can_read_a_refusal(gateway):
    key = ORIGIN | {"X-API-Key": new_key(gateway, "pro")}
    for _ in range(40):
        assert gateway.request("OPTIONS", "/", headers=PREFLIGHT).status == 200
        allowed = gateway.get("/", key)
        assert allowed.status == 200
    assert "Access-Control-Allow-Origin" not in allowed.headers
    assert isinstance(gateway, Traefik) or "ratelimit-remaining" in exposed(allowed)

    refused = gateway.get("/", key)
    assert refused.status == 429
    assert refused.headers.get_all("Access-Control-Allow-Origin") == ["*"]
    assert "retry-after" in exposed(refused) and "ratelimit-remaining" in exposed(refused)


@through()
def test_the_applications_own_403_is_left_alone(gateway):
    forbidden = gateway.get("/forbidden", {"Answer-With": "403"})
    assert (forbidden.status, forbidden.json["path"]) == (403, "/forbidden")
    assert gateway.rate_header(forbidden, "RateLimit-Remaining") == "2"


@through(but=[Hono])
def test_consumers_see_their_limits_for_free(gateway):
    key = {"X-API-Key": new_key(gateway, "free")}
    gateway.get("/", key)
    for _ in range(2):
        standing = gateway.get("/v1/rate-limit", key | {"X-Tier": "pro"}).json
        assert (standing["tier"], standing["limits"][0]["remaining"]) == ("free", 4)
    forged = {"X-Forwarded-For": "192.0.2.1", "X-User-Id": "ada"}
    assert gateway.get("/v1/rate-limit", forged, "127.0.0.2").json["subject"] == "ip:127.0.0.2"
    # The daemon's other routes are not for consumers.
    assert gateway.get("/metrics").json["path"] == "/metrics"


@through()
def test_connections_to_the_daemon_are_kept(gateway):
    with closing(gateway.connect()) as connection:
        answers = [exchange(connection, "GET", "/").status for _ in range(3)]
    assert answers + statuses(gateway, 20) == [200] * 3 + [429] * 20
    ports = f"( sport = :{gateway.ports['7429']} or sport = :{gateway.ports['7430']} )"
    still_open = run(["ss", "-Htin", "state", "established", ports]).stdout
    assert sum(map(int, re.findall(r"data_segs_in:(\d+)", still_open))) >= 23


@through(but=[Envoy])
def test_a_delay_is_waited_out(gateway):
    started = time.monotonic()
    assert statuses(gateway, 2, "/paced") == [200, 200]
    assert time.monotonic() - started >= 0.49


@through()
def test_a_spent_key_hides_behind_no_other_credential(gateway):
    secret = new_key(gateway, "free")
    assert statuses(gateway, 6, "/", {"X-API-Key": secret}) == [200] * 5 + [429]
    # A name in another case makes a second line.
    for headers in (
        {"X-API-Key": "junk", "Authorization": f"Bearer {secret}"},
        {"X-API-Key": secret, "Authorization": "Bearer junk"},
        {"X-API-Key": "junk", "x-api-key": secret},
        {"X-API-Key": secret, "x-api-key": "junk"},
        {"Authorization": "Basic " + base64.b64encode(f"{secret}:".encode()).decode()},
        {"X-API-Key": "", "x-api-key": secret},
        {"Authorization": "Basic anVuaw==", "authorization": f"Bearer {secret}"},
        {"Authorization": f"bearer {secret}", "authorization": "Bearer junk"},
    ):
        is_refused_by_nginx = isinstance(gateway, Nginx) and "authorization" in headers
        assert gateway.get("/", headers).status == (400 if is_refused_by_nginx else 429), headers
    assert gateway.get("/", {"X-API-Key": "junk"}).status == 200


@through()
def test_only_a_real_preflight_is_free(gateway):
    halves = ({}, ORIGIN, {"Access-Control-Request-Method": "GET"})
    for expected in (200, 429):
        for headers in halves:
            assert gateway.request("OPTIONS", "/", headers=headers).status == expected
    assert gateway.request("OPTIONS", "/", headers=PREFLIGHT).status == 200
    assert gateway.get("/", PREFLIGHT).status == 429


@through()
def test_a_method_override_meets_that_methods_route(gateway):
    key = {"X-API-Key": new_key(gateway, "pro")}
    assert gateway.request("POST", "/login", b"", key).status == 200
    for override in (
        {"X-HTTP-Method-Override": "POST"},
        {"X-HTTP-Method": "POST"},
        {"X-Method-Override": "POST"},
        {"X-HTTP-Method": "PUT", "x-http-method": "POST", "X-Method-Override": "PATCH"},
    ):
        assert gateway.get("/login", key | override).status == 429, override
    assert gateway.get("/login?a=1&_method=POST", key).status == 429
    assert gateway.get("/login", key).status == 200


@through()
def test_a_proxy_can_name_the_client_in_forwarded(kind, start_gateway):
    policy = POLICY.replace("api:", "api:\n  ip_header: Forwarded")
    gateway = start_gateway(kind.reading_forwarded, policy)
    lines = {"Forwarded": "for=192.0.2.66", "forwarded": 'for=192.0.2.1;by="x;for=10.0.0.9"'}
    for source, subject in ((PROXY, "ip:192.0.2.1"), ("127.0.0.2", "ip:127.0.0.2")):
        assert statuses(gateway, 3, "/", lines, source) == [200] * 3
        assert gateway.get("/", lines, source).json["subject"] == subject


@through(but=[*PLUGINS, *LIBRARIES, Envoy])
def test_any_key_header_reaches_the_daemon(start_gateway):
    gateway = start_gateway(policy=POLICY.replace("api:", "api:\n  key_header: Acme-Key"))
    assert statuses(gateway, 6, "/", {"Acme-Key": new_key(gateway, "free")}) == 5 * [200] + [429]


@through(but=[Traefik])
def test_a_response_has_one_set_of_rate_headers(gateway):
    def rate_headers(path, status):
        theirs = "X-RateLimit-Remaining=98&RateLimit=r=98&X-RateLimit-Remaining-Tokens=5"
        response = gateway.get(f"{path}?{theirs}", {"Answer-With": str(status)})
        assert (response.status, response.json["method"]) == (status, "GET")
        assert response.headers.get_all("Content-Type") == ["application/json"]
        assert response.headers.get_all("X-RateLimit-Remaining-Tokens") == ["5"]
        names = ("X-RateLimit-Remaining", "RateLimit-Remaining", "RateLimit")
        return [response.headers.get_all(name) for name in names]

    applications = [["98"], None, ["r=98"]]
    assert rate_headers("/", 200) == [["2"], ["2"], None]
    assert rate_headers("/", 429) == applications
    assert rate_headers("/", 500) == [["0"], ["0"], None]
    assert rate_headers("/healthz", 200) == rate_headers("/healthz", 429) == applications


@through(only=[Envoy])
def test_envoy_reports_the_tokens_of_each_response(start_gateway):
    budget = (
        "  - {name: chat, path: /chat, limits: [{name: budget, unit: tokens, rate: 1000/1000h}]}"
    )
    gateway = start_gateway(policy=POLICY + budget)
    key = {"Authorization": f"Bearer {new_key(gateway, 'pro')}", "Answer-With": "200"}

    def left():
        return [limit["remaining"] for limit in gateway.get("/v1/rate-limit", key).json["limits"]]

    assert gateway.get("/other?X-Used-Tokens=600", key).status == 200
    for expected in ([38, 400], [37, 0]):
        assert gateway.get("/chat?X-Used-Tokens=600", key).status == 200
        wait_until(lambda expected=expected: left()[:1] + left()[-1:] == expected, "the report")
    refused = gateway.get("/chat?X-Used-Tokens=600", key)
    assert (refused.status, refused.json["violated-policies"]) == (429, ["budget"])
    # The 200 tokens that were overdrawn come back first, at one an hour.
    assert int(refused.headers["Retry-After"]) > 199 * 3600


@through()
def test_a_suspended_caller_gets_the_403_whole(gateway):
    key = ORIGIN | {"X-API-Key": new_key(gateway, "free")}
    gateway.daemon.cli("key", "suspend", "free")
    refused = gateway.get("/page.html", key)
    assert (refused.status, refused.json["error"]) == (403, "key_suspended")
    assert refused.headers.get_all("Content-Type") == ["application/problem+json"]
    assert refused.headers.get_all("Access-Control-Allow-Origin") == ["*"]
    assert refused.headers["Cache-Control"] == "no-store"
    assert "Headgate-Status" not in refused.headers
    if not isinstance(gateway, Hono):
        assert gateway.get("/v1/rate-limit", key).json["error"] == "key_suspended"


@through()
def test_a_refusal_for_want_of_redis_is_relayed(start_gateway):
    store = f"store: {{url: 'redis://127.0.0.1:{free_port()}', on_failure: deny}}"
    gateway = start_gateway(policy=POLICY + store)
    refused = gateway.get()
    assert refused.status == 503
    assert refused.json["error"] == "store_unavailable"


@through(but=[Traefik])
def test_requests_pass_while_the_daemon_is_down(gateway):
    assert statuses(gateway, 4) == [200, 200, 200, 429]
    gateway.daemon.stop()
    assert statuses(gateway, 2) == [200, 200]
    posted = gateway.request("POST", "/login?x=1", b"x" * 100_000).json
    assert (posted["method"], posted["path"], posted["body_bytes"]) == (
        "POST",
        "/login?x=1",
        100_000,
    )
    gateway.daemon.start()
    wait_until(lambda: gateway.get().status == 429, "limits to apply again")


@through(but=[Traefik])
def test_requests_pass_while_the_daemon_hangs(kind, start_gateway):
    gateway = start_gateway(kind.impatient)
    assert statuses(gateway, 4) == [200, 200, 200, 429]
    with stopped(gateway.daemon.pid):
        wait_until(lambda: gateway.get().status == 200, "requests to pass")
    wait_until(lambda: gateway.get().status == 429, "limits to apply again")


@through()
def test_it_can_fail_closed(kind, start_gateway):
    gateway = start_gateway(kind.closing)
    assert gateway.get().status == 200
    gateway.daemon.stop()
    assert gateway.get().status == kind.closed_status


@through(only=[Nginx, NginxLua])
def test_nginx_charges_a_redirect_once_and_keeps_its_own_403(start_gateway, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/index.html").write_text("home")
    locations = f"""
        location /site/ {{ root {tmp_path}; }}
        location /spa/ {{ try_files $uri /site/index.html; }}
        location /private {{ deny all; }}
        location / {{"""
    gateway = start_gateway([("location / {", locations)])
    for path, left in (("/site/", "2"), ("/spa/page", "1")):
        page = gateway.get(path)
        assert (page.body, page.headers.get_all("RateLimit-Remaining")) == (b"home", [left])
    private = gateway.get("/private")
    assert (private.status, private.headers["Content-Type"]) == (403, "text/html")
    assert isinstance(gateway, NginxLua) or gateway.get("/.headgate").status == 404
