"""Routes that name hosts."""

import json

import pytest

CONFIG = """
tiers: {free: [1000/h], anonymous: [1000/h]}
routes:
  - {name: open, hosts: [status.shop.example, "[2001:db8::1]"], exempt: true}
  - {name: shops, hosts: ["*.Shop.example"], limits: [{name: shops, rate: 100/h}]}
"""
EXEMPT, TIER, SHOPS = None, 1000, 100


def test_a_host_is_matched_in_any_case_and_without_its_port(start_daemon):
    daemon = start_daemon(CONFIG)
    for host, limit in {
        "a.shop.example": SHOPS,
        "A.B.SHOP.Example:8443": SHOPS,
        "a.shop.example.": SHOPS,
        "a.shop.example.:": SHOPS,
        "Status.shop.example:443": EXEMPT,
        "[2001:DB8::1]:443": EXEMPT,
        "shop.example": TIER,
        "ashop.example": TIER,
        "a.shop.example.com": TIER,
        "": TIER,
        # Servers differ on these, so they meet every route and no exemption.
        "status.shop.example, a.shop.example": SHOPS,
        "status.shop.example:80@a.shop.example": SHOPS,
        "a%2Eshop.example": SHOPS,
        "[": SHOPS,
    }.items():
        assert daemon.check(user="ann", host=host).json["limit"] == limit, host
        headers = {"X-Forwarded-For": "192.0.2.1", "X-Forwarded-Host": host}
        answer = daemon.request("GET", "/v1/auth", headers=headers)
        assert answer.headers["RateLimit-Limit"] == (limit and str(limit)), host


def test_another_host_is_no_repeat(start_daemon):
    daemon = start_daemon(CONFIG)
    hosts = ["a.shop.example", "a.shop.example", "b.shop.example"]
    left = [daemon.check(user="ann", host=host, request_id="1").json["remaining"] for host in hosts]
    assert left == [99, 99, 98]


@pytest.mark.parametrize(
    "host", ["https://a.example", "a.example:443", "a.*.example", ".a.example", "*", "é.example"]
)
def test_validate_says_how_to_write_a_host(make_daemon, host):
    daemon = make_daemon(f"routes: [{{name: r, hosts: ['{host}'], limits: [1/s]}}]")
    assert "is not a host name" in daemon.cli("validate", check=False).stderr


def test_validate_knows_which_hosts_hide_which(make_daemon):
    def warnings(first, second):
        routes = [
            {"name": f"r{n}", "hosts": [host], "cost": 2} for n, host in enumerate((first, second))
        ]
        return make_daemon(f"routes: {json.dumps(routes)}").cli("validate").stderr

    assert "never applies" in warnings("*.a.example", "*.b.a.example")
    assert "never applies" not in warnings("b.a.example", "*.a.example")
    assert "never applies" not in warnings("a.example", "b.example")


def test_replay_reads_the_host_or_says_that_it_has_none(replay):
    line = {"msec": 1800000000, "remote_addr": "192.0.2.1", "request": "GET / HTTP/1.1"}
    lines = [line | {"status": 200, "http_host": "a.shop.example"}] * 101 + [line | {"status": 200}]
    report = replay([json.dumps(each) + "\n" for each in lines], CONFIG)
    assert report["refused"] == 1
    assert "no host was read for 1 requests" in report["warnings"][0]
