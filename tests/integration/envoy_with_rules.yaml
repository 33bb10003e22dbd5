# Envoy as the users of envoyproxy/ratelimit set it up, for start_envoy().
static_resources:
  listeners:
    - address: {socket_address: {address: 127.0.0.1, port_value: $PORT}}
      filter_chains:
        - filters:
            - name: http
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: edge
                use_remote_address: true
                route_config:
                  virtual_hosts:
                    - name: all
                      domains: ["*"]
                      routes: [{match: {prefix: /}, route: {cluster: unused}}]
                      rate_limits:
                        - actions: [{remote_address: {}}]
                        - actions: [{request_headers: {header_name: x-user, descriptor_key: user}}]
                http_filters:
                  - name: ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: edge
                      timeout: 20s
                      failure_mode_deny: true
                      enable_x_ratelimit_headers: DRAFT_VERSION_03
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service: {envoy_grpc: {cluster_name: ratelimit}}
                  # Answers 200, in place of an application.
                  - name: application
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.fault.v3.HTTPFault
                      abort: {http_status: 200, percentage: {numerator: 100}}
                  - name: router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
    - name: unused
    - name: ratelimit
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: {http2_protocol_options: {}}
      health_checks:
        - grpc_health_check: {service_name: ratelimit}
          timeout: 20s
          interval: 0.1s
          no_traffic_interval: 0.1s
          healthy_threshold: 1
          unhealthy_threshold: 1
      load_assignment: {cluster_name: ratelimit, endpoints: [{lb_endpoints: $ENDPOINTS}]}
