"""packaging/Containerfile, the Helm chart, and the examples for Istio and Envoy Gateway."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

import needs
from access_test import make_identity
from gateways import CACHE
from harness import PATIENCE_S, ROOT, run, wait_until
from pods import Pod, helm, instructions, make_image_root, render, write_volume

REDIS = {"redis": {"url": "redis://127.0.0.1:6379"}}
EDGE = {"enabled": True, "interfaces": ["edge0"]}
NO_DRAIN = {"decisions": {"drainSeconds": 0}}
EVERYTHING = {
    "redis": REDIS["redis"] | {"passwordSecret": "redis"},
    "tokenSecret": "token",
    "tlsSecret": "tls",
    "extraSecrets": ["billing"],
    "config": {
        "admin": {
            "listen": "127.0.0.1:7431",
            "tokens": [{"name": "b", "file": "/etc/headgate/secrets/billing/t", "may": ["read"]}],
        }
    },
    "envoyRules": {"existingConfigMap": "their-rules"},
    "edge": EDGE | {"metricsAddress": "0.0.0.0"},
    "serviceMonitor": {"enabled": True},
}


def rules(count):
    rule = {"key": "user", "rate_limit": {"unit": "year", "requests_per_unit": count}}
    return {"a.yaml": json.dumps({"domain": "a", "descriptors": [rule]})}


def example(path):
    return yaml.safe_load((ROOT / "integrations" / path).read_text())


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    needs.root()
    return make_image_root(tmp_path_factory.mktemp("image") / "root")


@pytest.fixture
def make_pod(image, tmp_path):
    def make(host, kind, values, sources=None):
        manifests = render(values)
        (workload,) = (it for (its_kind, _), it in manifests.items() if its_kind == kind)
        known = {name: it["data"] for (_, name), it in manifests.items() if "data" in it}
        spec = workload["spec"]["template"]["spec"]
        return Pod(image, tmp_path / kind, host, spec, known | (sources or {}))

    return make


def start_in(host, cleanup, *words):
    process = host.spawn(*words, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    cleanup.callback(process.wait, PATIENCE_S)
    cleanup.callback(process.kill)


def start_redis(host, cleanup, *options):
    start_in(host, cleanup, "redis-server", "--bind", "127.0.0.1", "--save", "", *options)


def user_id(pid):
    return int(Path(f"/proc/{pid}/status").read_text().split("Uid:")[1].split()[0])


@pytest.mark.parametrize("values", [{}, EVERYTHING, example("istio/values.yaml")], ids=range(3))
def test_the_chart_passes_lint_and_the_schemas_of_kubernetes(values):
    helm("lint", "--strict", values=values)
    for (kind, _), manifest in render(values).items():
        if kind != "ServiceMonitor":  # a custom resource
            kubernetes_validate.validate(manifest, "1.34", strict=True)


def test_the_service_monitor_finds_a_metrics_port_of_each_kind_of_pod():
    manifests = render(EVERYTHING)
    monitor = manifests["ServiceMonitor", "headgate"]["spec"]
    for kind, name in (("Deployment", "headgate"), ("DaemonSet", "headgate-edge")):
        service, pod = manifests["Service", name], manifests[kind, name]["spec"]["template"]
        assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
        assert service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
        ports = {port["name"]: port["targetPort"] for port in service["spec"]["ports"]}
        names = [port["name"] for port in pod["spec"]["containers"][0]["ports"]]
        assert ports[monitor["endpoints"][0]["port"]] in names


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"decisions": {"replicas": 2}}, "need redis.url"),
        ({"redis": {"url": "redis://:hunter2@redis"}}, "passwordSecret"),
        ({"redis": {"url": "redis://:a/b@redis"}}, "passwordSecret"),
        ({"redis": {"url": "redis:6379"}}, "must be a URL"),
        ({"redis": {"passwordSecret": "redis"}}, "needs redis.url"),
        ({"config": {"api": {"token_file": "mine"}}}, "the chart sets api.token_file"),
        ({"edge": {"enabled": True}}, "edge.interfaces"),
        ({"config": {"edge": {"mode": "generic"}}}, "edge.config"),
        ({"replicas": 3}, "replicas"),
    ],
)
def test_the_chart_refuses_what_would_go_wrong(values, complaint):
    done = helm("template", "headgate", values=values, check=False)
    assert done.returncode != 0
    assert complaint in done.stderr


def test_the_image_runs_as_it_comes_without_root(image, tmp_path, make_namespace):
    with Pod(image, tmp_path, make_namespace()) as pod:
        assert user_id(pod.process.pid) == 65532
        secret = pod.cli("key", "add", "--tier", "pro").strip()
        pod.cli("tenant", "set", "acme", "--tier", "pro", "--timezone", "Europe/Paris")
        assert pod.request(7429, "POST", "/v1/check", {"api_key": secret}).json["tier"] == "pro"
    assert (image / "usr/share/doc/libc6/copyright").exists()


def test_a_lone_pod_keeps_its_keys_and_follows_its_rules(make_pod, make_namespace):
    def limit():
        query = {"domain": "a", "descriptors": [{"entries": [{"key": "user", "value": "ann"}]}]}
        (status,) = pod.request(7429, "POST", "/json", query).json["statuses"]
        return status["currentLimit"]["requestsPerUnit"]

    pod = make_pod(make_namespace(), "Deployment", NO_DRAIN | {"envoyRules": {"files": rules(5)}})
    with pod:
        assert all(map(pod.passes, ("startupProbe", "livenessProbe", "readinessProbe")))
        pod.cli("key", "add", "--id", "kept")
        assert limit() == 5
        write_volume(pod.volumes["rules"], rules(7))
        wait_until(lambda: limit() == 7, "the new rules")
    with pod:
        assert "kept" in pod.cli("key", "list")
        assert "warn" not in pod.log


def test_a_pod_that_is_told_to_stop_is_unready_and_goes_on_answering(make_pod, make_namespace):
    with make_pod(make_namespace(), "Deployment", {"decisions": {"drainSeconds": 3}}) as pod:
        pod.process.terminate()
        wait_until(lambda: not pod.passes("readinessProbe"), "readiness to fail")
        assert pod.request(7429, "POST", "/v1/check", {"user": "ann"}).status == 200
        pod.process.wait(PATIENCE_S)


def test_both_kinds_of_pod_share_a_redis_and_take_their_secrets(make_pod, wire, cleanup, tmp_path):
    make_identity(tmp_path, "tls")
    sources = {
        "redis": {"password": "the-password"},
        "token": {"token": "the-token-of-gateways"},
        "billing": {"t": "the-token-of-billing"},
        "tls": {name: (tmp_path / name).read_text() for name in ("tls.crt", "tls.key")},
        "their-rules": rules(5),
    }
    # One namespace stands for the node and the other pod's own, so their ports must differ.
    values = EVERYTHING | NO_DRAIN | {"edge": EDGE | {"metricsPort": 9430}}
    start_redis(wire.server, cleanup, "--requirepass", "the-password")
    decisions = cleanup.enter_context(make_pod(wire.server, "Deployment", values, sources))
    with make_pod(wire.server, "DaemonSet", values, sources) as edge:
        for pod in (decisions, edge):
            wait_until(lambda pod=pod: pod.passes("readinessProbe"), "readiness")
            assert user_id(pod.process.pid) == 65532
        assert wire.attached()["mode"] == "native"
        # Not every kernel lets the dispatcher load, so this is all that holds everywhere.
        assert list(edge.root.glob("usr/lib/*/bpf/xdp-dispatcher.o"))
        assert wire.arrivals("198.51.100.7") == 20
        decisions.cli("ban", "198.51.100.7")
        wait_until(lambda: wire.arrivals("198.51.100.7") == 0, "the ban to reach the edge")
        assert "198.51.100.7" in edge.cli("bans")
        assert "Permission denied" not in edge.log and "not permitted" not in edge.log
    assert wire.attached() is None

    curl = ["curl", "-sS", "--cacert", tmp_path / "tls.crt", "https://127.0.0.1:7429/v1/check"]
    curl += ["--noproxy", "*", "-d", '{"user": "ann"}', "-o", "/dev/null", "-w", "%{http_code}"]
    assert wire.server.run(*curl).stdout == "401"
    assert wire.server.run(*curl, "-H", "Headgate-Token: the-token-of-gateways").stdout == "200"
    billing = {"Authorization": "Bearer the-token-of-billing"}
    assert decisions.request(7431, "GET", "/v1/bans", None, billing).status == 200


def test_an_edge_pod_without_redis_keeps_its_bans(make_pod, wire):
    pod = make_pod(wire.server, "DaemonSet", {"edge": EDGE})
    with pod:
        pod.cli("ban", "198.51.100.7")
    with pod:
        assert wire.arrivals("198.51.100.7") == 0


def patches_of(gateway):
    """What an example adds to Envoy: HTTP filters, members of a virtual host, and a cluster."""
    *filters, rate_limits, cluster = (
        patch["operation"]["value"]
        for patch in example("envoy-gateway/envoy-patch-policy.yaml")["spec"]["jsonPatches"]
    )
    if gateway == "envoy-gateway":
        return filters, {"rate_limits": rate_limits}, cluster
    patches = example("istio/envoy-filter.yaml")["spec"]["configPatches"]
    *filters, host = (patch["patch"]["value"] for patch in patches)
    # Istio makes a cluster of this name for the Service's port.
    return filters, host, cluster | {"name": "outbound|7430||headgate.headgate.svc.cluster.local"}


@pytest.mark.parametrize("gateway", ["istio", "envoy-gateway"])
def test_an_examples_patches_work_in_envoy(gateway, make_pod, make_namespace, cleanup, tmp_path):
    filters, virtual_host, cluster = patches_of(gateway)
    types = "type.googleapis.com/envoy.extensions.filters"
    router = {"name": "router", "typed_config": {"@type": f"{types}.http.router.v3.Router"}}
    # Envoy does not check a route that it answers itself.
    application = {"socket_address": {"address": "127.0.0.1", "port_value": 3000}}
    endpoints = [{"lb_endpoints": [{"endpoint": {"address": application}}]}]
    upstream = {"name": "app", "load_assignment": {"cluster_name": "app", "endpoints": endpoints}}
    route = {"match": {"prefix": "/"}, "route": {"cluster": "app"}}
    virtual_host |= {"name": "all", "domains": ["*"], "routes": [route]}
    manager = {
        "@type": f"{types}.network.http_connection_manager.v3.HttpConnectionManager",
        "stat_prefix": "web",
        "use_remote_address": True,
        "route_config": {"virtual_hosts": [virtual_host]},
        "http_filters": [*filters, router],
    }
    listener = {
        "address": {"socket_address": {"address": "127.0.0.1", "port_value": 8080}},
        "filter_chains": [{"filters": [{"name": "http", "typed_config": manager}]}],
    }
    resources = {"listeners": [listener], "clusters": [cluster, upstream]}
    bootstrap = json.dumps({"static_resources": resources})
    bootstrap = bootstrap.replace(
        '"address": "headgate.headgate.svc.cluster.local"', '"address": "127.0.0.1"'
    )

    host = make_namespace()
    start_redis(host, cleanup)
    serve = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", "-d", tmp_path, "3000"]
    start_in(host, cleanup, *serve)
    wait_until(lambda: ":3000" in host.run("ss", "-ltn").stdout, "the application")
    pod = make_pod(host, "Deployment", example(f"{gateway}/values.yaml") | REDIS | NO_DRAIN)
    envoy = needs.program(CACHE / "envoy/bin/envoy")
    with pod:
        wait_until(lambda: pod.passes("readinessProbe"), "readiness")
        start_in(
            host, cleanup, envoy, "--disable-hot-restart", "-l", "warn", "--config-yaml", bootstrap
        )
        wait_until(lambda: ":8080" in host.run("ss", "-ltn").stdout, "Envoy")
        first = pod.request(8080, "GET", "/")
        assert (first.status, first.headers["X-RateLimit-Remaining"]) == (200, "59")
        # The minute may turn once meanwhile.
        assert any(pod.request(8080, "GET", "/").status == 429 for _ in range(121))
    assert pod.request(8080, "GET", "/").status == 200


@pytest.mark.extended
def test_the_build_stage_works_in_a_bare_debian(tmp_path, make_namespace):
    root = tmp_path / "debian"
    run([needs.program("debootstrap"), "--variant=minbase", "bookworm", root], timeout=1200)
    steps = instructions(0)
    workdir = dict(steps)["WORKDIR"]
    for name in run(["git", "ls-files", "-z"], cwd=ROOT).stdout.split("\0")[:-1]:
        copy = Path(f"{root}{workdir}", name)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy)
    for command in (text for word, text in steps if word == "RUN"):
        script = f'mount -t proc proc {root}/proc && exec chroot {root} sh -c "cd {workdir} && $0"'
        environment = {name: value for name, value in os.environ.items() if "HEADGATE" not in name}
        run(["unshare", "--mount", "sh", "-c", script, command], timeout=3600, env=environment)
    with Pod(root / "image", tmp_path, make_namespace()) as pod:
        assert pod.request(7429, "POST", "/v1/check", {"user": "ann"}).status == 200
