# Has Envoy Gateway ask headgate about each request, by the client's address. This is for the
# listener "http" of the Gateway "eg" in the namespace "default": change those names to yours.
# Envoy Gateway's configuration needs extensionApis.enableEnvoyPatchPolicy: true.
# While headgate is down, requests pass. The filter takes a call that a flood has made late for the
# same, so the two scripts around it answer those with 503.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyPatchPolicy
metadata:
  name: headgate
  namespace: default
spec:
  targetRef: {group: gateway.networking.k8s.io, kind: Gateway, name: eg}
  type: JSONPatch
  jsonPatches:
    - type: type.googleapis.com/envoy.config.listener.v3.Listener
      name: default/eg/http
      operation:
        op: add
        path: /default_filter_chain/filters/0/typed_config/http_filters/0
        value:
          name: headgate.before_check
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua
            default_source_code:
              inline_string: |
                function envoy_on_request(request)
                  request:streamInfo():dynamicMetadata():set("headgate", "began_ms", request:timestamp())
                end
    - type: type.googleapis.com/envoy.config.listener.v3.Listener
      name: default/eg/http
      operation:
        op: add
        path: /default_filter_chain/filters/0/typed_config/http_filters/1
        value:
          name: envoy.filters.http.ratelimit
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
            domain: ingress
            timeout: 5s
            enable_x_ratelimit_headers: DRAFT_VERSION_03
            rate_limit_service:
              transport_api_version: V3
              grpc_service: {envoy_grpc: {cluster_name: headgate}}
    - type: type.googleapis.com/envoy.config.listener.v3.Listener
      name: default/eg/http
      operation:
        op: add
        path: /default_filter_chain/filters/0/typed_config/http_filters/2
        value:
          name: headgate.after_check
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua
            default_source_code:
              inline_string: |
                function envoy_on_request(request)
                  local began_ms = request:streamInfo():dynamicMetadata():get("headgate").began_ms
                  if request:timestamp() - began_ms >= 4500 then
                    request:respond({[":status"] = "503", ["retry-after"] = "1"}, "")
                  end
                end
    - type: type.googleapis.com/envoy.config.route.v3.RouteConfiguration
      name: default/eg/http
      operation:
        op: add
        jsonPath: $.virtual_hosts[*]
        path: /rate_limits
        value:
          - actions: [{remote_address: {}}]
    - type: type.googleapis.com/envoy.config.cluster.v3.Cluster
      name: headgate
      operation:
        op: add
        path: ""
        value:
          name: headgate
          type: STRICT_DNS
          connect_timeout: 1s
          # A call that the breaker turned away would pass.
          circuit_breakers:
            thresholds: [{max_requests: 1000000000, max_pending_requests: 1000000000}]
          typed_extension_protocol_options:
            envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
              "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
              explicit_http_config: {http2_protocol_options: {}}
          load_assignment:
            cluster_name: headgate
            endpoints:
              - lb_endpoints:
                  - endpoint:
                      address:
                        socket_address: {address: headgate.headgate.svc.cluster.local, port_value: 7430}
