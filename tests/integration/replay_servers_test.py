"""`headgate replay` on logs as the real servers write them."""

import http.client
import socket
import subprocess
import time
from contextlib import closing

import pytest

import needs
from access_logs import refused_clients, verdicts
from gateways import CACHE
from harness import exchange, free_port, wait_until

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
http {
  log_format main '$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent '
                  '"$http_referer" "$http_user_agent" "$http_x_forwarded_for"';
  log_format vhost '$server_addr:$server_port $remote_addr - $remote_user [$time_iso8601] '
                   '"$request" $status $body_bytes_sent "$http_referer" "$http_user_agent" '
                   '"$http_x_forwarded_for" rt=$request_time';
  log_format chain '$proxy_add_x_forwarded_for - $remote_user [$time_local] "$request" $status 0';
  log_format json escape=json '{"time_iso8601":"$time_iso8601","remote_addr":"$remote_addr",'
    '"remote_user":"$remote_user","request":"$request","status":$status,'
    '"request_time":$request_time,"http_user_agent":"$http_user_agent",'
    '"http_x_forwarded_for":"$http_x_forwarded_for"}';
  log_format unescaped '{"@timestamp":"$time_iso8601","clientIp":"$remote_addr","status":$status,'
    '"method":"$request_method","url":"$scheme://$host$request_uri","xff":"$http_x_forwarded_for",'
    '"upstream_time":$upstream_response_time,"agent":"$http_user_agent"}';
  access_log main.log main; access_log vhost.log vhost; access_log chain.log chain;
  access_log json.log json; access_log unescaped.log unescaped;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
  uwsgi_temp_path .; scgi_temp_path .;
  server { listen 127.0.0.1:PORT; return 200; }
}
"""
CADDY = """{
  admin off
  auto_https off
  log {
    output file caddy.log
  }
}
http://:PORT {
  bind 127.0.0.1
  log
  respond 200
}
"""
TRAEFIK = """
global: {checkNewVersion: false, sendAnonymousUsage: false}
entryPoints:
  web:
    address: 127.0.0.1:PORT
    forwardedHeaders: {trustedIPs: [127.0.0.1]}
    transport: {lifeCycle: {graceTimeOut: 1ms}}
ping: {entryPoint: web}
log: {level: WARN, format: FORMAT}
accessLog: {format: FORMAT, fields: {headers: {defaultMode: keep}}}
"""
HAPROXY = """
global
  log stdout local0
frontend web
  mode http
  log global
  option httplog
  timeout client 5s
  bind 127.0.0.1:PORT
  capture request header User-Agent len 50
  http-request set-src req.hdr(X-Forwarded-For)
  http-request return status 200
"""
ENVOY = """
static_resources:
  listeners:
  - address: {socket_address: {address: 127.0.0.1, port_value: PORT}}
    filter_chains:
    - filters:
      - name: http
        typed_config:
          "@type": TYPE.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: http
          access_log:
          - {name: log, typed_config: {"@type": TYPE.access_loggers.stream.v3.StdoutAccessLog}}
          route_config:
            virtual_hosts:
            - name: all
              domains: ["*"]
              routes: [{match: {prefix: /}, direct_response: {status: 200}}]
          http_filters:
          - {name: router, typed_config: {"@type": TYPE.filters.http.router.v3.Router}}
""".replace("TYPE", "type.googleapis.com/envoy.extensions")

TRAEFIK_COMMAND = [CACHE / "traefik/bin/traefik", "--configFile=server.yaml"]
# The configuration, the command that ends in its name, and the logs that it writes.
SERVERS = {
    "nginx": (
        NGINX,
        ["nginx", "-p", ".", "-c", "server.conf"],
        ["main.log", "vhost.log", "chain.log", "json.log", "unescaped.log"],
    ),
    "caddy": (
        CADDY,
        ["caddy", "run", "--adapter", "caddyfile", "--config", "server.conf"],
        ["caddy.log"],
    ),
    "traefik": (TRAEFIK.replace("FORMAT", "common"), TRAEFIK_COMMAND, ["output.log"]),
    "traefik-json": (TRAEFIK.replace("FORMAT", "json"), TRAEFIK_COMMAND, ["output.log"]),
    "haproxy": (HAPROXY, ["haproxy", "-db", "-f", "server.conf"], ["output.log"]),
    "envoy": (
        ENVOY,
        [CACHE / "envoy/bin/envoy", "--disable-hot-restart", "-l", "warn", "-c", "server.yaml"],
        ["output.log"],
    ),
}
REQUESTS = [(1, "/login"), (1, '/LOGIN?a="\\'), (1, "/login/"), (1, "/"), (2, "/login")]
CONFIG = """
    clients: {proxies: [127.0.0.1]}
    routes: [{name: login, methods: [GET], path: /login, limits: [1/h]}]
"""


def sent_no_request(port):
    with socket.socket() as probe:
        if probe.connect_ex(("127.0.0.1", port)) != 0:
            return False
        probe.sendall(b"GET\x16\x03\x01 hello\r\n\r\n")
        return probe.recv(100)


@pytest.mark.parametrize("server", SERVERS)
def test_logs_as_real_servers_write_them(replay, tmp_path, cleanup, server):
    port = free_port()
    template, (program, *words), logs = SERVERS[server]
    (tmp_path / words[-1].split("=")[-1]).write_text(template.replace("PORT", str(port)))
    # HAProxy writes local time, and names no zone.
    environment = {"HOME": str(tmp_path), "TZ": "UTC" if server == "haproxy" else "XYZ-5:30"}
    with (tmp_path / "output.log").open("w") as output:
        process = subprocess.Popen(
            [needs.program(program), *words], cwd=tmp_path, env=environment, stdout=output
        )
    cleanup.enter_context(process)
    cleanup.callback(process.kill)

    wait_until(lambda: sent_no_request(port), server)
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        if server.startswith("traefik"):  # it listens before it logs
            wait_until(lambda: exchange(connection, "GET", "/ping").status == 200, server)
        for client, path in REQUESTS:
            headers = {"X-Forwarded-For": f"192.0.2.{client}", "User-Agent": '\xff" "192.0.2.9'}
            # Traefik has no route.
            assert exchange(connection, "GET", path, headers=headers).status in {200, 404}
    # Once this is answered, the last request has been logged.
    assert sent_no_request(port)
    process.terminate()
    process.wait()

    for name in logs:
        report = replay((tmp_path / name).read_bytes(), CONFIG)
        assert (*verdicts(report), report["unreadable"]) == (3, 2, 0), name
        assert report["skipped"] > 0
        assert refused_clients(report) == {"ip:192.0.2.1": 2}
        assert report["started_at"][:13] in {
            time.strftime("%FT%H", time.gmtime(time.time() - ago)) for ago in (0, 600)
        }
