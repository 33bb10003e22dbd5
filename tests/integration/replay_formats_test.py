"""The formats of access logs that `headgate replay` reads, and what it reports as ambiguous."""

import json

import pytest

from access_logs import refused_clients

CONFIG = """
    clients: {proxies: [10.0.0.0/8]}
    tiers: {anonymous: [0/s], free: [0/s]}
    routes: [{name: login, methods: [POST], path: /login, limits: [0/s]}]
"""
CLIENT = "192.0.2.1"
ISO = "2026-12-25T18:00:00Z"
TIME = "[25/Dec/2026:19:00:00 +0100]"
REQUEST = '"POST /login?a=1 HTTP/1.1"'
TAIL = f'{TIME} {REQUEST} 200 5 "-" "curl/8"'
COMBINED = f"{CLIENT} - - {TAIL}"
POST = {"method": "POST", "uri": "/login"}
NGINX_JSON = json.dumps({"time_iso8601": ISO, "remote_addr": CLIENT, **POST})
CLOUDFRONT = (
    "2026-12-25\t18:00:02\tLAX1\t392\t10.0.0.1\tPOST\td1.cloudfront.net\t/login\t200\t-\tcurl/8\t-\t-"
    f"\tMiss\tid==\texample.com\thttps\t23\t2.001\t198.51.100.7,%20{CLIENT}\tTLSv1.3"
)

TEXT_LINES = {
    "vhost-address": f"198.51.100.80:443 {COMBINED}",
    "vhost-ipv6": f"[2001:db8::80]:443 {COMBINED}",
    "vhost-and-port": f"example.com 443 {COMBINED}",
    "host-after-address": f"{CLIENT} example.com - - {TAIL}",
    "host-as-ident": f"{CLIENT} example.com - {TAIL}",
    "host-before-request": f"{CLIENT} - - {TIME} example.com {REQUEST} 200 5",
    "quoted-host-before-request": f'{CLIENT} - - {TIME} "example.com" {REQUEST} "200" 5',
    "status-before-request": f'{CLIENT} - - {TIME}  200 {REQUEST} 5 "-" "curl/8"',
    "client-port": f"{CLIENT}:50123 - - {TAIL}",
    "iso-time": f"{CLIENT} - - [{ISO}] {REQUEST} 200 5",
    "forwarded-as-address": f"198.51.100.7, {CLIENT}, 10.0.0.2 - - {TAIL}",
    "forwarded-before-peer": f"{CLIENT}, 10.0.0.2 10.0.0.1 - - {TAIL}",
    "forwarded-after-peer": f"10.0.0.1 ({CLIENT}, 10.0.0.2) - - {TAIL}",
    "forwarded-in-quotes": f'10.0.0.1 "{CLIENT}" - - {TAIL}',
    "forwarded-absent": f"{CLIENT} (-) - - {TAIL}",
    "forwarded-with-port": f'10.0.0.1 - - {TAIL} "{CLIENT}:50123"',
    "forwarded-then-milliseconds": f'10.0.0.1 - - {TAIL} "{CLIENT}" 12ms',
    "forwarded-by-a-stranger": f'{COMBINED} "198.51.100.7"',
    "ingress-nginx": f"{CLIENT} - - {TAIL.replace(':00 +', ':03 +')} 81 3.004 [web-80] [] "
    "10.1.0.5:80 5 3.004 200 0a1b",
    "ingress-nginx-0.25": f"10.0.0.1 - [{CLIENT}] - - {TAIL} 81 0.004 [web-80] 10.1.0.5:80 5",
    "traefik-bare-quotes": f'{CLIENT} - - {TIME} "POST /login?a="1" HTTP/1.1" - - '
    '"-" "-" 7 "-" "-" 2ms',
    "kong": f'{COMBINED} kong_request_id: "0a1b"',
    "istio": f'[{ISO}] {REQUEST} 200 - via_upstream - "-" 0 5 4 3 "{CLIENT}" "curl/8" "id" '
    '"example.com" "10.1.0.5:80" inbound|80|| 127.0.0.6:4 10.1.0.5:80 10.0.0.1:5 - default',
    "haproxy-ipv6": f"::ffff:{CLIENT}:5012 [25/Dec/2026:18:00:00.000] web~ app/a 0/0/1/2/3 "
    '200 5 - - ---- 1/1/0/0/0 0/0 "POST https://example.com/login HTTP/2.0"',
    "alb": f"https 2026-12-25T18:00:02.5Z app/web/50dc {CLIENT}:2817 10.1.0.5:80 0.001 2.4 "
    '0.000 200 200 34 366 "POST https://example.com:443/login?a=1 HTTP/1.1" "curl/8 (x)" '
    "ECDHE TLSv1.2 arn:aws "
    f'"Root=1-5" "example.com" "arn:aws" 0 {ISO} "forward" "-" "-" "10.1.0.5:80" "200" "-" "-"',
    "cloudfront": CLOUDFRONT,
    "cloudfront-chosen-fields": "#Version: 1.0\n#Fields: c-ip cs-uri-stem time date cs-method\n"
    f"{CLIENT}\t/login\t18:00:00\t2026-12-25\tPOST",
    "nginx-without-escape": f'{{"time":"{ISO}","ip":"{CLIENT}","request":"POST /login?\\x22\\xFF",'
    '"upstream_status":-,"upstream_time": ,"status":000,}',
}
JSON_LINES = {
    "camel-case": {
        "timeIso8601": ISO,
        "remoteAddr": CLIENT,
        "requestMethod": "POST",
        "url": "/login",
    },
    "target-as-request": {"time": ISO, "client": CLIENT, "method": "POST", "request": "/login"},
    "duration-as-time": {"time": 0.25, "@timestamp": ISO, "remote_addr": CLIENT, **POST},
    "with-a-level": {"level": "info", "msg": "access", "time": ISO, "remote_addr": CLIENT, **POST},
    "ingress-nginx": {
        "time": ISO,
        "remote_addr": "",
        "x-forward-for": f"{CLIENT}, 10.0.0.1",
        **POST,
    },
    "logstash": {"@timestamp": ISO, "@fields": {"remote_addr": "10.0.0.1", "xff": CLIENT, **POST}},
    "elastic": {
        "@timestamp": ISO,
        "source": {"ip": CLIENT},
        "http": {"request": {"method": "POST"}, "response": {"status_code": 200}},
        "url.original": "/login",
    },
    "google": {
        "timestamp": ISO,
        "httpRequest": {
            "remoteIp": CLIENT,
            "requestMethod": "POST",
            "requestUrl": "a.example/login",
        },
    },
    "istio": {"start_time": ISO, "duration": 9, "downstream_remote_address": f"{CLIENT}:5", **POST},
    "cloudfront": {
        "date": "2026-12-25",
        "time": "18:00:00",
        "c-ip": CLIENT,
        "cs-method": "POST",
        "cs-uri-stem": "/login",
    },
    "logpush": {
        "ClientIP": CLIENT,
        "ClientRequestMethod": "POST",
        "ClientRequestURI": "/login?a=1",
        "EdgeEndTimestamp": 1798221605 * 10**9,
        "EdgeResponseStatus": 200,
        "EdgeStartTimestamp": 1798221600 * 10**9,
    },
    "kong": {
        "client_ip": CLIENT,
        "started_at": 1798221600000,
        "latencies": {"request": 9},
        "request": {**POST, "headers": {"x-api-key": "REDACTED"}},
        "response": {"status": 200},
    },
}
PREFIXES = [
    "web-1  | ",
    "\x1b[36mweb_1  |\x1b[0m ",
    "web-1  | 2026-12-26T01:02:03.123456789Z ",
    "2026-12-26T01:02:03.123456789Z stdout F ",
    "[pod/web-5d8/nginx] ",
    "Dec  6 01:02:03 10.0.0.9 nginx: ",
    "2026-12-26T01:02:03+00:00 10.0.0.9 nginx[12]: ",
    "<190>1 2026-12-26T01:02:03Z 10.0.0.9 nginx 12 - - ",
    "/var/log/nginx/access.log.1:",
]


def assert_read(report, caller=f"ip:{CLIENT}"):
    assert (report["unreadable"], report["started_at"]) == (0, ISO)
    assert refused_clients(report) == {caller: 1}
    assert report["rules"][0]["route"] == "login"


@pytest.mark.parametrize("name", TEXT_LINES)
def test_a_line_of_text_gives_its_client_time_and_route(replay, name):
    assert_read(replay(TEXT_LINES[name], CONFIG))


@pytest.mark.parametrize("name", JSON_LINES)
def test_a_json_line_gives_its_client_time_and_route(replay, name):
    assert_read(replay(json.dumps(JSON_LINES[name]), CONFIG))


@pytest.mark.parametrize("prefix", PREFIXES)
def test_a_collectors_prefix_is_passed_over(replay, prefix):
    notice = "2026/12/25 18:00:00 [notice] 1#1: start worker process 29"
    report = replay([f"{prefix}{line}\n" for line in (notice, COMBINED, NGINX_JSON)], CONFIG)
    assert (report["skipped"], report["unreadable"], report["started_at"]) == (1, 0, ISO)
    assert refused_clients(report) == {f"ip:{CLIENT}": 2}


@pytest.mark.parametrize(
    "record",
    [
        {"log": COMBINED + "\n", "stream": "stdout", "time": "2026-12-26T01:02:03Z"},
        {"@timestamp": "2026-12-26T01:02:03Z", "source_ip": "10.0.0.9", "message": NGINX_JSON},
        {"MESSAGE": json.dumps({"log": COMBINED})},
        {"timestamp": "2026-12-26T01:02:03Z", "jsonPayload": json.loads(NGINX_JSON)},
    ],
)
def test_a_collectors_record_is_unwrapped(replay, record):
    assert_read(replay(json.dumps(record), CONFIG))


@pytest.mark.parametrize(
    ("line", "caller"),
    [
        (f"198.51.100.80:443 {CLIENT} - al ice {TAIL}", "user:al ice"),
        (f"{CLIENT} example.com - alice {TAIL}", "user:alice"),
        (f"{CLIENT} - [{CLIENT}] - alice {TAIL}", "user:alice"),
        (json.dumps(JSON_LINES["kong"] | {"consumer": {"username": "alice"}}), "user:alice"),
        (f'10.0.0.1 - - {TAIL} "10.1.0.5:8080"', "ip:10.0.0.1"),
        (f'10.0.0.1 - - {TIME} {REQUEST} 200 5 "-" "a" "{CLIENT}" 7 "-" "-" 2ms', "ip:10.0.0.1"),
    ],
)
def test_no_other_field_is_taken_for_the_caller(replay, line, caller):
    assert_read(replay(line, CONFIG), caller)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (f"198.51.100.80 {COMBINED}", "two addresses"),
        (f"{CLIENT} 198.51.100.80:443 - - {TAIL}", "two addresses"),
        (f"{CLIENT} (10.0.0.1) - - {TAIL}", "two addresses"),
        (f"198.51.100.80:443 - - - {TAIL}", "could be the server's"),
        (f"198.51.100.80:443 client.example.com - - {TAIL}", "could be the server's"),
        (f"10.0.0.1 - {CLIENT} {TAIL}", "its user is unclear"),
        (f"{CLIENT} - - example.com {TAIL}", "its user is unclear"),
        (f"client.example.com - {CLIENT} {TAIL}", "the client's address"),
        (f'[{ISO}] {REQUEST} 200 - 0 5 4 3 "-" "curl/8" "id" "a" "10.1.0.5:80"', "has no address"),
        (CLOUDFRONT[:70], "fewer fields"),
    ],
)
def test_what_is_ambiguous_is_reported(replay, line, problem):
    report = replay([line + "\n", COMBINED], CONFIG)
    assert (report["total"], report["unreadable"]) == (1, 1)
    assert problem in report["first_unreadable"][0]["problem"]


@pytest.mark.parametrize(
    ("ambiguous", "plain"),
    [
        (f"198.51.100.80 {CLIENT}", f"example.com {CLIENT}"),
        (f"{CLIENT} 10.0.0.1", f"{CLIENT}, 10.0.0.2 10.0.0.1"),
        (f"10.0.0.1 {CLIENT}", f"10.0.0.1 {CLIENT}, 10.0.0.2"),
    ],
)
def test_a_later_line_shows_what_two_addresses_are(replay, ambiguous, plain):
    report = replay([f"{start} - - {TAIL}\n" for start in (ambiguous, plain)], CONFIG)
    assert refused_clients(report) == {f"ip:{CLIENT}": 2}


def test_what_a_log_leaves_out_is_pointed_out(replay):
    report = replay(json.dumps({"time": ISO, "ip": "10.0.0.1", "endpoint": "/login"}), CONFIG)
    path, proxy = report["warnings"]
    assert "without a path" in path and "through a proxy" in proxy
    assert replay(COMBINED, CONFIG)["warnings"] == []
