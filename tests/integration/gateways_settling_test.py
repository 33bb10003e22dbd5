"""The gateways that report how a request ended, and what is particular to Kong."""

import json
import threading
from contextlib import closing

from fleet import used
from gateway_fixtures import LIBRARIES, PLUGINS, POLICY, new_key, statuses, through
from gateways import Application, Kong, NginxLua
from harness import stopped, wait_until

ROUTE = """  - name: work
    path: /work
    limits:
      - {name: slot, concurrent: 1, timeout: 1h}
      - {name: calls, rate: 9/1000h, refund: [4xx, 5xx]}
"""


def left(gateway, key):
    limits = gateway.get("/v1/rate-limit", key).json["limits"]
    return [limit["remaining"] for limit in limits if limit["route"] == "work"]


@through(only=PLUGINS)
def test_the_end_of_a_response_frees_its_slot_and_refunds_by_its_status(start_gateway):
    gateway = start_gateway(policy=POLICY + ROUTE)
    key = {"X-API-Key": new_key(gateway, "pro")}
    for status, calls in ((200, 8), (502, 8), (404, 8), (200, 7)):
        assert gateway.get("/work", key | {"Answer-With": str(status)}).status == status
        wait_until(lambda calls=calls: left(gateway, key) == [1, calls], "the settlement")


@through(only=PLUGINS)
def test_a_slot_is_held_and_a_client_that_leaves_earns_no_refund(start_gateway, monkeypatch):
    gateway = start_gateway(policy=POLICY + ROUTE)
    key = {"X-API-Key": new_key(gateway, "pro")}
    began, go = threading.Event(), threading.Event()

    def work(handler):
        began.set()
        go.wait()
        handler.answer()

    monkeypatch.setattr(Application, "do_GET", work)
    try:
        with closing(gateway.connect()) as connection:
            connection.request("GET", "/work", headers=key)
            wait_until(began.is_set, "the application")
            assert gateway.get("/work", key).json["violated-policies"] == ["slot"]
        if isinstance(gateway, NginxLua):  # which waits for the application all the same
            assert statuses(gateway, 3, "/work", key) == [429] * 3
            go.set()
        wait_until(lambda: left(gateway, key) == [1, 8], "the settlement")
    finally:
        go.set()


@through(only=PLUGINS + LIBRARIES)
def test_a_check_that_timed_out_holds_no_slot(kind, start_gateway):
    gateway = start_gateway(kind.quick_check, policy=POLICY + ROUTE)
    key = {"X-API-Key": new_key(gateway, "pro")}
    with stopped(gateway.daemon.pid):
        gateway.get("/work", key)
    freed = {"slot": 0, "calls": 1}.items()
    wait_until(lambda: freed <= used(gateway.daemon, "key:pro").items(), "the slot to be freed")


@through(only=[Kong])
def test_kong_charges_the_consumer_that_it_authenticated(gateway):
    def authenticated(**members):
        return {"Authenticated": json.dumps(members)}

    ada = authenticated(consumer={"id": "1", "username": "ada"}, credential={"id": "c"})
    assert statuses(gateway, 5, "/", ada) == [200] * 5
    refused = gateway.get("/", ada | {"X-API-Key": new_key(gateway, "pro")})
    assert (refused.status, refused.json["subject"]) == (429, "user:ada")
    assert gateway.get("/v1/rate-limit", ada).json["limits"][0]["remaining"] == 0

    tags = ["other", "headgate-tier:pro", "headgate-tenant:acme"]
    bob = authenticated(consumer={"id": "2", "username": None, "tags": tags}, credential={})
    assert gateway.get("/", bob).headers["RateLimit-Remaining"] == "39"
    shown = gateway.get("/v1/rate-limit", bob).json
    assert (shown["tier"], shown["limits"][0]["remaining"]) == ("pro", 39)

    # The anonymous consumer is no one caller.
    anonymous = authenticated(consumer={"id": "3", "username": "anonymous"})
    assert statuses(gateway, 4, "/", anonymous) == [200, 200, 200, 429]
    assert gateway.get("/", anonymous, "127.0.0.2").status == 200
