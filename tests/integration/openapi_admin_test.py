"""The admin routes of docs/openapi.yaml against the daemon's."""

import datetime
import re

import pytest

import needs
from access_test import ask, tcp
from admin_test import FILES, RIGHTS, bearer, config
from fleet import store_section
from harness import ROOT, free_port, wait_until
from openapi import ADMIN_PATHS, Auditor, described_responses
from redis_servers import RedisServer

POLICY = """
tiers: {pro: [{name: quota, rate: 2/month}, {unit: tokens, rate: 100/day}]}
edge: {allow: [192.0.2.1]}
"""
TERMS = {"tier": "pro", "suspended": False, "limits": {"quota": "3/month"}}


class Admin:
    """Calls each route with the right that the document names for it."""

    def __init__(self, start_daemon, more=""):
        self.port = free_port()
        self.auditor = Auditor(ADMIN_PATHS)
        self.sections = config(self.port) + "\napi: {listen: ['127.0.0.1:$PORT']}" + POLICY
        self.daemon = start_daemon(self.sections + more, files=FILES)

    def request(self, *request):
        return ask(tcp(self.port), *request)

    def __call__(self, method, target, body=None, status=200):
        operation = ADMIN_PATHS[self.auditor.path_of(target)][method.lower()]
        (right,) = operation["security"][0]["admin"]
        answer = self.auditor.ask(self, method, target, body, bearer(right))
        assert answer.status == status, answer.body
        return answer


@pytest.fixture
def admin(start_daemon):
    return Admin(start_daemon)


def manage_accounts(admin):
    admin("PUT", "/v1/tenants/acme", TERMS | {"cycle_start": "2026-01-15", "timezone": "UTC"})
    admin("POST", "/v1/keys", TERMS | {"id": "k1", "tenant": "acme", "expires": "90d"})
    admin("POST", "/v1/keys", {"id": "k1"}, status=409)
    admin("PATCH", "/v1/keys/k1", TERMS | {"tenant": "acme", "expires": None})
    admin("POST", "/v1/keys/k1/rotate", {"overlap": "1h"})
    rows = [TERMS | {"sha256": "1f" * 16 + "c4" * 16, "id": "k2"}, {"id": "k3", "revoked": True}]
    admin("PATCH", "/v1/keys", {"keys": rows, "force": False})
    assert admin("PATCH", "/v1/keys", {"keys": [{"key": "a"}]}, status=400).json["index"] == 0
    for path in ("/v1/keys/k1", "/v1/tenants/acme"):
        admin("POST", f"{path}/suspend")
        admin("POST", f"{path}/resume")
        admin("GET", path)
    admin("GET", "/v1/keys?after=k&tenant=acme&tier=pro")
    admin("GET", "/v1/tenants")


def report_usage(admin):
    for _ in range(4):
        admin.daemon.check(key_id="k1", tier="pro", units={"tokens": 5})
    today = datetime.datetime.now(datetime.UTC).date()
    period = f"from={today - datetime.timedelta(days=1)}&to={today + datetime.timedelta(days=1)}"
    assert admin("GET", f"/v1/export?{period}&by=day,tenant&partial=true").json["rows"]
    admin("GET", f"/v1/export.csv?{period}")
    assert admin("GET", "/v1/history/key:k1?by=hour").json["total"]["units"]
    admin("GET", "/v1/usage/key:k1")
    admin("DELETE", "/v1/usage/key:k1")


def operate(admin):
    admin("POST", "/v1/bans", {"target": "192.0.2.1", "for": "1h", "reason": "a test"})
    admin("POST", "/v1/bans", {"targets": ["0.0.0.0/0"]}, status=400)
    assert admin("GET", "/v1/bans").json["bans"][0]["lifted_by"]
    admin("DELETE", "/v1/bans/192.0.2.1")
    for report in ("status", "stats", "top", "floods", "anomalies"):
        admin("GET", f"/v1/{report}")
    backup = admin("GET", "/v1/backup?quotas=true").body
    admin("DELETE", "/v1/keys/k1")
    admin("DELETE", "/v1/tenants/acme")
    admin("GET", "/v1/keys/k1", status=404)
    admin("POST", "/v1/restore?force=true", backup)
    admin("POST", "/v1/reload")
    admin("POST", "/v1/detach")
    admin.daemon.configure("nonsense: 1")
    admin("POST", "/v1/reload", status=422)


def test_every_answer_is_described_and_every_description_occurs(admin, start_daemon, cleanup):
    needs.program("redis-server")
    manage_accounts(admin)
    report_usage(admin)
    operate(admin)

    store = store_section(cleanup.enter_context(RedisServer()).url)
    start_daemon(store).cli("key", "add")
    admin.daemon.stop()
    admin.daemon.configure(admin.sections + store)
    admin.daemon.start()
    wait_until(lambda: "fleet join" in admin.daemon.log, "the other fleet to be noticed")
    admin("POST", "/v1/fleet/join", {"backed_up": True, "merge": True})
    assert described_responses(ADMIN_PATHS) - admin.auditor.seen == set()


def test_each_route_takes_the_rights_that_the_document_names(admin):
    for path, operations in ADMIN_PATHS.items():
        target = re.sub("{.*}", "none", path)
        for method, operation in operations.items():
            assert admin.auditor.ask(admin, method.upper(), target).status == 401
            allowed = {*operation["security"][0]["admin"]}
            allowed |= {"read"} if method == "get" and path != "/v1/backup" else set()
            allowed |= {"operate"} if operation["operationId"] == "resetUsage" else set()
            for right in RIGHTS:
                answer = admin.auditor.ask(admin, method.upper(), target, None, bearer(right))
                assert (answer.status != 403) == (right in allowed), (method, path, right)


def test_every_route_of_the_daemon_is_in_the_document():
    source = (ROOT / "userspace/api/admin/control.cpp").read_text()
    routes = re.findall(r'\{"([A-Z]+)", "(/v1/[^"]+)"', source)
    assert {(method.lower(), path) for method, path in routes} == {
        (method, path.partition("{")[0])
        for path, operations in ADMIN_PATHS.items()
        for method in operations
    }
