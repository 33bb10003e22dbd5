# headgate's configuration. As shipped it equals the built-in default; lines that are commented
# out are examples. After a change: headgate validate && headgate reload
#
# An absent key keeps its default. Relative paths start at this file's folder.

clients:
  # Load balancers and CDNs. They are believed about the client's address, and never banned.
  # proxies: [10.0.0.0/8, "file:cloudflare.txt"]
  ipv6_prefix: 64               # an IPv6 client is a prefix of this length

# Packets, dropped in XDP. Nothing is attached until an interface is named.
edge:
  # interfaces: [eth0]
  mode: auto                    # auto (native, else generic) | native | generic
  on_exit: keep                 # keep (go on filtering while the daemon is stopped) | detach
  max_sources: 1000000
  floods: on                    # defences against forged floods: on | shadow | off

  # Address to ASN and country; later files win. The default is the system's libloc database.
  # networks: [GeoLite2-ASN.mmdb, GeoLite2-Country.mmdb]

  # allow: [192.0.2.0/24]       # never dropped: put the addresses that you log in from here
  # deny: [203.0.113.0/24, AS64500, "country:AQ", "file:drop.txt"]

  promotion: {for: 1h, addresses_per_caller: 16}

  # The first rule that matches applies. What matches none, such as SSH, passes.
  rules:
    - name: new-connections
      protocol: tcp
      ports: [80, 443]
      syn: true
      limits:                   # add "shadow: true" to a limit to count without dropping
        - {per: ip, rate: 1000/min, burst: 200}
        - {per: asn, rate: 10000/s}

# Requests, decided for a gateway or an application.
api:
  listen: [127.0.0.1:7429]      # also unix:PATH
  # grpc_listen: 127.0.0.1:7430     # Envoy's rate limit service
  # envoy_rules: [ratelimit]        # files or folders in envoyproxy/ratelimit's YAML
  # metrics_listen: 0.0.0.0:9429    # /metrics and the health routes alone, with no token
  # token_file: api.token           # needed off loopback
  # tls: {certificate: api.crt, key: api.key}
  headers: [draft-6, x-ratelimit]
  default_tier: free
  key_header: X-API-Key
  ip_header: X-Forwarded-For
  preflights: 600/min           # free CORS preflights, for an address
  unknown_keys: 60/min          # at /v1/rate-limit, for an address
  # allow: [192.0.2.10]             # never limited, never banned
  # limits: [{per: ip, rate: 1000/min}]   # on every request, whatever its tier
  # refund: [5xx]                   # statuses that give the charge back when settled

store:
  url: memory                   # hosts that name one redis://HOST share their limits
  # password_file: redis.password
  prefix: headgate
  timeout: 50ms
  on_failure: local             # while Redis is away: local | allow | deny
  max_memory: 256MB

tiers:
  anonymous: {limits: [10/min]}
  free: {limits: [60/min, 1000/day]}
  pro: {limits: [600/min, 50000/day]}
  enterprise: {limits: [6000/min]}
  # internal: {limits: unlimited}

# A request's route adds its limits to the tier's.
# routes:
#   - {name: health, path: /healthz, exempt: true}
#   - {name: search, path: /search/*, cost: 5, limits: [100/min]}

# Ban an address that keeps being refused.
# bans: {after: 100/min, durations: [1min, 10min, 1h], ports: [80, 443]}

anomalies: {factor: 10, at_least: 100/min}
log: {level: info, format: text}
