import json
from contextlib import ExitStack
from textwrap import dedent

import pytest

import needs
from access_logs import TWO_A_MINUTE
from harness import Daemon, Namespace
from traffic import Wire

pytest_plugins = ["gateway_fixtures"]


@pytest.fixture
def cleanup():
    """An ExitStack that is closed after the test."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def make_daemon(cleanup):
    """Takes Daemon's arguments, and does not start it. A failed test shows its log."""

    def make(config="", **options):
        daemon = cleanup.enter_context(Daemon(dedent(config), **options))
        cleanup.callback(lambda: daemon.process and print(daemon.log[-4000:]))
        return daemon

    return make


@pytest.fixture
def start_daemon(make_daemon):
    return lambda config="", **options: make_daemon(config, **options).start()


@pytest.fixture
def replay(make_daemon):
    """What `replay` reports of a log of these lines or bytes; with `raw`, its process."""

    def run(log, config=TWO_A_MINUTE, *flags, raw=False, files=None):
        content = log if isinstance(log, bytes) else "".join(log)
        host = make_daemon(config, files={"access.log": content} | (files or {}))
        words = ("replay", "access.log", *flags)
        if raw:
            return host.cli(*words, check=False, cwd=host.folder)
        report = json.loads(host.cli(*words, "--json", cwd=host.folder).stdout)
        assert not host.state_dir.exists()
        return report

    return run


@pytest.fixture
def make_namespace(cleanup):
    needs.root()
    return lambda: cleanup.enter_context(Namespace())


@pytest.fixture
def unplugged_wire(make_namespace, cleanup):
    return Wire(make_namespace(), make_namespace(), cleanup)


@pytest.fixture
def wire(unplugged_wire):
    """A veth pair from peer0 of a client to edge0 of a server."""
    return unplugged_wire.plug()
