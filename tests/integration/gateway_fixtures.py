"""What the gateways' tests share. conftest.py loads it as a plugin."""

import pytest

import gateways
from gateways import PROXY, application
from harness import free_port

# No allowance comes back while a test runs.
POLICY = f"""
clients: {{proxies: [{PROXY}]}}
api:
  listen: ['127.0.0.1:$PORT']
  grpc_listen: 127.0.0.1:$GRPC
  user_header: X-User-Id
  tenant_header: X-Tenant-Id
  tier_header: X-Tier
tiers:
  anonymous: {{limits: [3/1000h]}}
  free: {{limits: [5/1000h]}}
  pro: {{limits: [40/1000h]}}
routes:
  - {{name: health, path: /healthz, exempt: true}}
  - {{name: login, methods: [POST], path: /login, limits: [1/1000h]}}
  - {{name: paced, path: /paced, limits: [{{rate: 2/s, burst: 5, algorithm: leaky-bucket}}]}}
"""


PROXIES = (gateways.Nginx, gateways.Caddy, gateways.Traefik, gateways.Haproxy, gateways.Envoy)
# These call /v1/check, so they can wait out any delay, and they settle.
PLUGINS = (gateways.NginxLua, gateways.Kong, gateways.Tyk)
LIBRARIES = (gateways.Express, gateways.Hono, gateways.Asgi, gateways.Wsgi)


def through(*, only=PROXIES + PLUGINS + LIBRARIES, but=()):
    kinds = [pytest.param(kind, id=kind.name) for kind in only if kind not in but]
    return pytest.mark.parametrize("kind", kinds)


@pytest.fixture
def start_gateway(kind, start_daemon, cleanup, tmp_path):
    def start(edits=(), policy=POLICY, reach=lambda port: port):
        """`reach` gives the port at which the gateway finds the daemon's."""
        grpc_port = free_port()
        daemon = start_daemon(policy.replace("$GRPC", str(grpc_port)))
        application_port = cleanup.enter_context(application())
        gateway = kind(tmp_path, daemon, grpc_port, application_port, edits)
        for shipped in ("7429", "7430"):
            gateway.ports[shipped] = reach(gateway.ports[shipped])
        return cleanup.enter_context(gateway.running())

    return start


@pytest.fixture
def gateway(start_gateway):
    return start_gateway()


def new_key(gateway, tier):
    return gateway.daemon.cli("key", "add", "--id", tier, "--tier", tier).stdout.strip()


def statuses(gateway, count, *arguments, **options):
    return [gateway.get(*arguments, **options).status for _ in range(count)]
