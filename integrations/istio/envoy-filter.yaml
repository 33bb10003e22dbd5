# Has Istio's ingress gateway ask headgate about each request, by the client's address.
# While headgate is down, requests pass. The filter takes a call that a flood has made late for the
# same, so the two scripts around it answer those with 503.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  name: headgate
  namespace: istio-system
spec:
  workloadSelector:
    labels: {istio: ingressgateway}
  configPatches:
    - applyTo: HTTP_FILTER
      match: &before_router
        context: GATEWAY
        listener:
          filterChain:
            filter:
              name: envoy.filters.network.http_connection_manager
              subFilter: {name: envoy.filters.http.router}
      patch:
        operation: INSERT_BEFORE
        value:
          name: headgate.before_check
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua
            default_source_code:
              inline_string: |
                function envoy_on_request(request)
                  request:streamInfo():dynamicMetadata():set("headgate", "began_ms", request:timestamp())
                end
    - applyTo: HTTP_FILTER
      match: *before_router
      patch:
        operation: INSERT_BEFORE
        value:
          name: envoy.filters.http.ratelimit
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
            domain: ingress
            timeout: 5s
            enable_x_ratelimit_headers: DRAFT_VERSION_03
            rate_limit_service:
              transport_api_version: V3
              grpc_service:
                envoy_grpc:
                  cluster_name: outbound|7430||headgate.headgate.svc.cluster.local
                  authority: headgate.headgate.svc.cluster.local
    - applyTo: HTTP_FILTER
      match: *before_router
      patch:
        operation: INSERT_BEFORE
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
    - applyTo: VIRTUAL_HOST
      match: {context: GATEWAY}
      patch:
        operation: MERGE
        value:
          rate_limits:
            - actions: [{remote_address: {}}]
