# An application on port 3000, served on the entry point "web" and limited by headgate.
# This is dynamic configuration, for Traefik's file provider. See integrations/traefik/README.md.
#
# While the daemon is down, Traefik answers 500: forwardAuth cannot fail open.

http:
  routers:
    application:
      entryPoints: [web]
      rule: PathPrefix(`/`)
      middlewares: [headgate]
      service: application
    headgate-rate-limit:
      entryPoints: [web]
      rule: Path(`/v1/rate-limit`)
      priority: 10000
      middlewares: [headgate-strip]
      service: headgate

  middlewares:
    headgate:
      chain:
        middlewares: [headgate-strip, headgate-ask]
    headgate-strip:
      headers:
        customRequestHeaders:
          X-Request-Id: ""
          X-User-Id: ""
          X-Tenant-Id: ""
          X-Tier: ""
          # A trusted proxy passes on what a client wrote in these, and forwardAuth would keep it.
          X-Forwarded-Method: ""
          X-Forwarded-Host: ""
          X-Forwarded-Uri: ""
    headgate-ask:
      forwardAuth:
        # The daemon waits out a delay before it answers, and Traefik gives it 30 s.
        address: http://127.0.0.1:7429/v1/auth;max_delay_ms=20000
        # Keeps X-Forwarded-For from the peers in the entry point's forwardedHeaders.trustedIPs.
        trustForwardHeader: true
        # These reach the application only. It has to copy them to its response.
        authResponseHeadersRegex: ^(X-)?Ratelimit

  services:
    application:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000
    headgate:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:7429
