# An application on port 3000, served on port 8080 and limited by headgate, which needs
# "api: {listen: [127.0.0.1:7429], grpc_listen: 127.0.0.1:7430}".
# See integrations/envoy/README.md.

static_resources:
  listeners:
    - address:
        socket_address: {address: 0.0.0.0, port_value: 8080}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: web
                # Without this, remote_address is whatever the client wrote in X-Forwarded-For.
                use_remote_address: true
                route_config:
                  internal_only_headers: [x-user-id, x-tenant-id, x-tier]
                  request_headers_to_remove: [x-forwarded-host]
                  virtual_hosts:
                    - name: application
                      domains: ["*"]
                      routes:
                        - match: {path: /v1/rate-limit}
                          route: {cluster: headgate_http}
                        - match: {prefix: /}
                          route: {cluster: application}
                          typed_per_filter_config:
                            envoy.filters.http.ratelimit:
                              "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimitPerRoute
                              rate_limits:
                                # The check, before the request.
                                - actions:
                                    - &peer {remote_address: {}}
                                    - &method {request_headers: {header_name: ":method", descriptor_key: method}}
                                    - &host {request_headers: {header_name: ":authority", descriptor_key: host, skip_if_absent: true}}
                                    - &path {request_headers: {header_name: ":path", descriptor_key: path}}
                                    # An expression gives all the lines of a header, and request_headers
                                    # only the first.
                                    - &hops
                                      extension:
                                        name: forwarded_for
                                        typed_config:
                                          "@type": &expression type.googleapis.com/envoy.extensions.rate_limit_descriptors.expr.v3.Descriptor
                                          descriptor_key: forwarded_for
                                          text: request.headers['x-forwarded-for']
                                          skip_if_error: true
                                    - &key
                                      extension:
                                        name: key
                                        typed_config: {"@type": *expression, descriptor_key: api_key, text: "request.headers['x-api-key']", skip_if_error: true}
                                    - &bearer
                                      extension:
                                        name: bearer
                                        typed_config: {"@type": *expression, descriptor_key: api_key, text: "request.headers['authorization']", skip_if_error: true}
                                    - &override1
                                      extension:
                                        name: override1
                                        typed_config: {"@type": *expression, descriptor_key: method_override, text: "request.headers['x-http-method-override']", skip_if_error: true}
                                    - &override2
                                      extension:
                                        name: override2
                                        typed_config: {"@type": *expression, descriptor_key: method_override, text: "request.headers['x-http-method']", skip_if_error: true}
                                    - &override3
                                      extension:
                                        name: override3
                                        typed_config: {"@type": *expression, descriptor_key: method_override, text: "request.headers['x-method-override']", skip_if_error: true}
                                    - extension:
                                        name: preflight
                                        typed_config:
                                          "@type": *expression
                                          descriptor_key: preflight
                                          text: "'origin' in request.headers && 'access-control-request-method' in request.headers"
                                # The report, after a response in which the application says how many
                                # tokens it used. They are charged to the limits with "unit: tokens".
                                - apply_on_stream_done: true
                                  hits_addend: {format: "%RESP(X-Used-Tokens)%"}
                                  actions:
                                    - generic_key: {descriptor_key: report, descriptor_value: "true"}
                                    - generic_key: {descriptor_key: unit, descriptor_value: tokens}
                                    - *peer
                                    - *method
                                    - *host
                                    - *path
                                    - *hops
                                    - *key
                                    - *bearer
                                    - *override1
                                    - *override2
                                    - *override3
                http_filters:
                  # A response passes the filters from the last to the first. The two scripts leave it
                  # one set of rate headers: the daemon's, unless it gave none or the application
                  # answers 429. They also time the check, since the filter between them takes a
                  # daemon that a flood has made late for one that is down.
                  - name: headgate.before_check
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua
                      default_source_code:
                        inline_string: |
                          function envoy_on_request(request)
                            request:streamInfo():dynamicMetadata():set("headgate.check", "began_ms", request:timestamp())
                          end
                          function envoy_on_response(response)
                            local headers = response:headers()
                            -- Envoy makes every refusal a 429.
                            local status = headers:get("headgate-status")
                            if status then
                              headers:remove("headgate-status")
                              return headers:replace(":status", status)
                            end
                            local has_daemons = headers:get("ratelimit-policy") or headers:get("x-ratelimit-limit")
                            if has_daemons and headers:get(":status") ~= "429" then return end
                            for name, value in pairs(response:streamInfo():dynamicMetadata():get("headgate") or {}) do
                              if value then headers:replace(name, value) else headers:remove(name) end
                            end
                          end
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: headgate
                      # Keep this above LATE_MS.
                      timeout: 5s
                      # While the daemon is down, requests pass. Set this to answer 500 instead.
                      failure_mode_deny: false
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service:
                          envoy_grpc: {cluster_name: headgate_grpc}
                  - name: headgate.after_check
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua
                      default_source_code:
                        inline_string: |
                          -- A call to a daemon that is down, or fails its health checks, ends sooner.
                          local LATE_MS = 4500
                          function envoy_on_request(request)
                            local began_ms = request:streamInfo():dynamicMetadata():get("headgate.check").began_ms
                            if request:timestamp() - began_ms >= LATE_MS then
                              request:respond({[":status"] = "503", ["retry-after"] = "1"}, "")
                            end
                          end
                          local NAMES = {
                            "ratelimit", "ratelimit-policy", "ratelimit-limit", "ratelimit-remaining", "ratelimit-reset",
                            "x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset",
                          }
                          function envoy_on_response(response)
                            local headers, metadata = response:headers(), response:streamInfo():dynamicMetadata()
                            local is_refusal = headers:get(":status") == "429"
                            for _, name in ipairs(NAMES) do
                              local value = headers:get(name)
                              if value or is_refusal then metadata:set("headgate", name, value or false) end
                              headers:remove(name)
                            end
                          end
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

  clusters:
    - name: application
      load_assignment:
        cluster_name: application
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 3000}}}
    - name: headgate_http
      load_assignment:
        cluster_name: headgate_http
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 7429}}}
    - name: headgate_grpc
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: {http2_protocol_options: {max_concurrent_streams: 128}}
      # In a flood, calls wait here for a connection. One that the breaker turned away would pass.
      circuit_breakers:
        thresholds: [{max_connections: 8, max_requests: 1000000000, max_pending_requests: 1000000000}]
      connect_timeout: 60s
      # Stops the calls to a daemon that hangs, which is then down. It has a connection of its own.
      health_checks:
        # 503 is from a daemon at its limit of connections, which is not down.
        - http_health_check: {path: /healthz, expected_statuses: [{start: 200, end: 201}, {start: 503, end: 504}]}
          timeout: 3s
          interval: 1s
          unhealthy_interval: 0.25s
          no_traffic_interval: 0.25s
          unhealthy_threshold: 2
          healthy_threshold: 1
      common_lb_config: {healthy_panic_threshold: {value: 0}}
      load_assignment:
        cluster_name: headgate_grpc
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address: {socket_address: {address: 127.0.0.1, port_value: 7430}}
                  health_check_config: {port_value: 7429}
