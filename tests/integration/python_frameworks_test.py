"""The Python package under real FastAPI, Django and Flask, as installed from its wheel."""

import http.client
import os
import sys
from contextlib import closing

import pytest

from harness import PATIENCE_S, exchange, free_port, run, wait_until
from python_project import python_project, server_command
from servers import serving

POLICY = """
tiers:
  free:
    limits:
      - {name: slot, concurrent: 1}
      - {name: calls, rate: 20/1000h, refund: [5xx]}
      - {name: budget, unit: tokens, rate: 10000/1000h}
routes:
  - name: login
    action: login
    tier_limits: false
    limits: [{name: tries, per: target, rate: 2/1000h, refund: [2xx]}]
api: {listen: ['127.0.0.1:$PORT'], user_header: User}
"""
APPLICATIONS = {
    "fastapi": ("asgi", "with_fastapi:app"),
    "django-asgi": ("asgi", "with_django:asgi"),
    "django-wsgi": ("wsgi", "with_django:wsgi"),
    "flask": ("wsgi", "with_flask:app"),
}


class Application:
    """Each step of a test is another user's."""

    def __init__(self, daemon, port):
        self.daemon, self.port = daemon, port

    def connect(self):
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, PATIENCE_S))

    def get(self, user, path):
        with self.connect() as connection:
            return exchange(connection, "GET", path, headers={"User": str(user)})

    def left(self, user):
        limits = self.daemon.request("GET", "/v1/rate-limit", headers={"User": str(user)})
        return {limit["name"]: limit["remaining"] for limit in limits.json["limits"]}

    def wait_until_left(self, user, **amounts):
        wait_until(lambda: amounts.items() <= self.left(user).items(), f"{amounts} to be left")


@pytest.fixture(params=APPLICATIONS)
def app(request, start_daemon, cleanup, tmp_path):
    daemon, port = start_daemon(POLICY), free_port()
    settings = {"HEADGATE_URL": f"http://127.0.0.1:{daemon.port}", "FOLDER": str(tmp_path)}
    command = server_command(*APPLICATIONS[request.param], port)
    cleanup.enter_context(serving(port, command, env=os.environ | settings, cwd="/"))
    cleanup.callback((tmp_path / "go").touch)
    return Application(daemon, port)


def test_a_request_is_settled_when_it_ends(app, tmp_path):
    (tmp_path / "go").touch()
    served = app.get(1, "/work?status=200")
    assert (served.body, served.headers.get_all("RateLimit-Limit")) == (b"done", ["1"])
    app.wait_until_left(1, slot=1, calls=19, budget=9500)

    for user, path in ((2, "/work?status=502"), (3, "/fail")):
        assert app.get(user, path).status >= 500
        app.wait_until_left(user, slot=1, calls=20, budget=9500)

    assert app.get(4, "/stream").body == b"one two"
    app.wait_until_left(4, slot=1, calls=19, budget=9970)

    # Only failures stay charged, and the view's check does not charge the tier again.
    for status, expected in ((200, 200), (200, 200), (401, 401), (401, 401), (200, 429)):
        answer = app.get(5, f"/login?name=ada&status={status}")
        assert answer.status == expected
        app.wait_until_left(5, slot=1)
    assert (answer.json["violated-policies"], app.left(5)["calls"]) == (["tries"], 15)
    assert answer.headers.get_all("RateLimit-Limit") == ["2"]

    # An error in describe goes to the server, and the request is not served.
    assert app.get("no number", "/work?status=200").status == 500


def test_work_that_outlasts_its_client_keeps_the_slot(app, tmp_path):
    assert b"user:1" in app.get(1, "/detached").body
    wait_until((tmp_path / "began").exists, "the held work")
    (tmp_path / "began").unlink()
    with app.connect() as connection:
        connection.request("GET", "/work?status=500", headers={"User": "2"})
        wait_until((tmp_path / "began").exists, "the view")
    refused = app.get(1, "/stream")
    assert (refused.status, refused.json["violated-policies"]) == (429, ["slot"])
    assert app.left(2)["slot"] == 0

    (tmp_path / "go").touch()
    app.wait_until_left(1, slot=1, budget=9930)
    # A client that has left earns no refund.
    app.wait_until_left(2, slot=1, calls=19)


def test_its_types_fit_fastapi_and_flask(tmp_path):
    project = python_project()
    assert (project / "headgate/py.typed").exists()
    assert not any("Requires-Dist" in it.read_text() for it in project.glob("*/METADATA"))
    mypy = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", tmp_path]
    run([*mypy, "with_fastapi.py", "with_flask.py"], cwd=project)
