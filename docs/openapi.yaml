openapi: 3.1.0
info:
  title: headgate
  version: "1"
  summary: Rate limit decisions for applications and gateways, and their administration.
  description: >-
    The routes tagged `admin` are served by the control socket and `admin.listen`, and the others by
    `api.listen`. Answers may gain members; ignore those that you do not know. Any route can also give
    the answers under `default`.
  license: {name: MIT, identifier: MIT}
servers:
  - url: http://127.0.0.1:7429
security:
  - {}
  - token: []

paths:
  /v1/check:
    post:
      operationId: check
      summary: Decide on one request, and charge it if it is allowed.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Check"}
            example: {user: ann, tier: pro, ip: 192.0.2.1, method: GET, path: /search/cats}
      responses:
        "200":
          description: Allowed.
          headers:
            RateLimit-Limit: {$ref: "#/components/headers/Limit"}
            RateLimit-Remaining: {$ref: "#/components/headers/Remaining"}
            RateLimit-Reset: {$ref: "#/components/headers/Reset"}
            RateLimit-Policy: {$ref: "#/components/headers/Policy"}
            RateLimit: {$ref: "#/components/headers/Combined"}
            X-RateLimit-Limit: {$ref: "#/components/headers/Limit"}
            X-RateLimit-Remaining: {$ref: "#/components/headers/Remaining"}
            X-RateLimit-Reset: {$ref: "#/components/headers/ResetAt"}
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Allowance"}
        "400": {$ref: "#/components/responses/Invalid"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "429": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Unavailable"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/settle:
    post:
      operationId: settle
      summary: Report how an allowed request ended.
      description: Frees its concurrency slots, refunds it by status, or corrects its charge.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Settlement"}
      responses:
        "200":
          description: Settled.
          content:
            application/json:
              schema:
                type: object
                required: [settled]
                properties:
                  settled: {const: true}
        "400": {$ref: "#/components/responses/Invalid"}
        "409":
          $ref: "#/components/responses/Problem"
          description: The ticket was settled before. Nothing changed.
        "410":
          $ref: "#/components/responses/Problem"
          description: The ticket is over an hour old. Nothing changed.
        "503":
          $ref: "#/components/responses/Problem"
          description: Redis is away and no more can be kept for it. It is safe to send the ticket again.
        default: {$ref: "#/components/responses/Problem"}

  /v1/auth:
    get:
      operationId: auth
      summary: Decide on the request that a gateway's headers describe.
      description: >-
        Takes any method and ignores a body. It waits out a delay before it answers, and leaves out
        concurrency limits. The headers that `api.user_header`, `tenant_header`, `tier_header`,
        `request_id_header` and `ip_header` name are read too, as are method overrides and those of a
        CORS preflight. The path takes two optional parameters, as in
        `/v1/auth;max_delay_ms=2000;request_id=ID`: the longest delay to wait out, 2000 by default,
        and the gateway's id of the request, so that a retry is charged once.
      parameters:
        - name: deny_status
          in: query
          description: 403 suits nginx, which takes a 429 for an error.
          schema: {type: integer, enum: [403, 429], default: 429}
        - name: X-Forwarded-Method
          in: header
          description: By default, the method of this request.
          schema: {type: string}
        - {name: X-Forwarded-Uri, in: header, schema: {type: string}}
        - $ref: "#/components/parameters/ForwardedFor"
        - $ref: "#/components/parameters/ApiKey"
      responses:
        "204":
          description: Allowed.
          headers:
            RateLimit-Limit: {$ref: "#/components/headers/Limit"}
            RateLimit-Remaining: {$ref: "#/components/headers/Remaining"}
            RateLimit-Reset: {$ref: "#/components/headers/Reset"}
            RateLimit-Policy: {$ref: "#/components/headers/Policy"}
            RateLimit: {$ref: "#/components/headers/Combined"}
            X-RateLimit-Limit: {$ref: "#/components/headers/Limit"}
            X-RateLimit-Remaining: {$ref: "#/components/headers/Remaining"}
            X-RateLimit-Reset: {$ref: "#/components/headers/ResetAt"}
        "400": {$ref: "#/components/responses/Invalid"}
        "403":
          description: >-
            The key has expired, or it or its tenant is suspended. With `deny_status=403`, any
            refusal, in two headers and without a body.
          content:
            application/problem+json:
              schema: {$ref: "#/components/schemas/Refusal"}
          headers:
            Headgate-Status:
              description: The status for the client.
              schema: {type: integer, enum: [403, 429, 503]}
            Headgate-Problem:
              description: The body for the client, a Refusal on one line.
              schema: {type: string}
            Retry-After: {$ref: "#/components/headers/RetryAfter"}
            WWW-Authenticate: {$ref: "#/components/headers/Challenge"}
            RateLimit-Limit: {$ref: "#/components/headers/Limit"}
            RateLimit-Remaining: {$ref: "#/components/headers/Remaining"}
            RateLimit-Reset: {$ref: "#/components/headers/Reset"}
            RateLimit-Policy: {$ref: "#/components/headers/Policy"}
            RateLimit: {$ref: "#/components/headers/Combined"}
            X-RateLimit-Limit: {$ref: "#/components/headers/Limit"}
            X-RateLimit-Remaining: {$ref: "#/components/headers/Remaining"}
            X-RateLimit-Reset: {$ref: "#/components/headers/ResetAt"}
        "429": {$ref: "#/components/responses/Refused"}
        "503": {$ref: "#/components/responses/Unavailable"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/rate-limit:
    get:
      operationId: rateLimit
      summary: The caller's tier and limits. It costs nothing.
      description: For consumers, through the gateway. It finds the caller as /v1/auth does.
      parameters:
        - $ref: "#/components/parameters/ForwardedFor"
        - $ref: "#/components/parameters/ApiKey"
      responses:
        "200":
          description: Also when a limit is spent.
          headers:
            RateLimit-Limit: {$ref: "#/components/headers/Limit"}
            RateLimit-Remaining: {$ref: "#/components/headers/Remaining"}
            RateLimit-Reset: {$ref: "#/components/headers/Reset"}
            RateLimit-Policy: {$ref: "#/components/headers/Policy"}
            RateLimit: {$ref: "#/components/headers/Combined"}
            X-RateLimit-Limit: {$ref: "#/components/headers/Limit"}
            X-RateLimit-Remaining: {$ref: "#/components/headers/Remaining"}
            X-RateLimit-Reset: {$ref: "#/components/headers/ResetAt"}
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Standing"}
        "400": {$ref: "#/components/responses/Invalid"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "429":
          $ref: "#/components/responses/Refused"
          description: The address is banned, or has tried too many unknown keys.
        "503": {$ref: "#/components/responses/Unavailable"}
        default: {$ref: "#/components/responses/Problem"}
    options:
      operationId: rateLimitPreflight
      summary: Lets a script of any origin call this route.
      responses:
        "204": {description: The preflight's answer.}
        default: {$ref: "#/components/responses/Problem"}

  /metrics:
    get:
      operationId: metrics
      summary: Metrics for Prometheus.
      responses:
        "200": {$ref: "#/components/responses/Text"}
        default: {$ref: "#/components/responses/Problem"}

  /healthz:
    get:
      operationId: health
      summary: The daemon is alive.
      security: []
      responses:
        "200": {$ref: "#/components/responses/Text"}
        default: {$ref: "#/components/responses/Problem"}

  /json:
    post:
      operationId: shouldRateLimit
      summary: A call of Envoy's rate limit service, as envoyproxy/ratelimit takes it.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              description: envoy.service.ratelimit.v3.RateLimitRequest, in protobuf's JSON mapping.
              required: [domain, descriptors]
      responses:
        "200": {$ref: "#/components/responses/EnvoyResponse"}
        "429": {$ref: "#/components/responses/EnvoyResponse"}
        default: {$ref: "#/components/responses/Problem"}

  /healthcheck:
    get:
      operationId: envoyHealth
      summary: Readiness, as envoyproxy/ratelimit reports it.
      description: When not ready it answers 500 with the error `not_ready`.
      security: []
      responses:
        "200": {$ref: "#/components/responses/Text"}
        default: {$ref: "#/components/responses/Problem"}

  /readyz:
    get:
      operationId: readiness
      summary: The daemon is serving and attached to its interfaces, whatever Redis does.
      description: Otherwise it answers 503 with the error `not_ready`.
      security: []
      responses:
        "200": {$ref: "#/components/responses/Text"}
        default: {$ref: "#/components/responses/Problem"}

  /v1/keys:
    servers: [url: "http://127.0.0.1:7431"]
    get:
      operationId: listKeys
      summary: Up to 10,000 keys, in order of id.
      tags: [admin]
      security: [admin: [keys]]
      parameters:
        - {name: after, in: query, schema: {type: string}, description: The last page's `next`.}
        - {name: tenant, in: query, schema: {type: string}}
        - {name: tier, in: query, schema: {type: string}}
      responses:
        "200": {$ref: "#/components/responses/KeyPage"}
        default: {$ref: "#/components/responses/AdminProblem"}
    post:
      operationId: addKey
      summary: Make a key. Only this answer has its secret.
      tags: [admin]
      security: [admin: [keys]]
      requestBody: {$ref: "#/components/requestBodies/NewKey"}
      responses:
        "200": {$ref: "#/components/responses/Key"}
        default: {$ref: "#/components/responses/AdminProblem"}
    patch:
      operationId: importKeys
      summary: Import keys, all or none.
      tags: [admin]
      security: [admin: [keys]]
      requestBody: {$ref: "#/components/requestBodies/Import"}
      responses:
        "200": {$ref: "#/components/responses/Imported"}
        default: {$ref: "#/components/responses/AdminProblem"}

  /v1/keys/{id}:
    servers: [url: "http://127.0.0.1:7431"]
    parameters: [{$ref: "#/components/parameters/Id"}]
    get:
      operationId: showKey
      summary: One key.
      tags: [admin]
      security: [admin: [keys]]
      responses:
        "200": {$ref: "#/components/responses/Key"}
        default: {$ref: "#/components/responses/AdminProblem"}
    patch:
      operationId: changeKey
      summary: Change the members that are given.
      tags: [admin]
      security: [admin: [keys]]
      requestBody: {$ref: "#/components/requestBodies/KeyChange"}
      responses:
        "200": {$ref: "#/components/responses/Key"}
        default: {$ref: "#/components/responses/AdminProblem"}
    delete:
      operationId: removeKey
      summary: Remove a key for good.
      tags: [admin]
      security: [admin: [keys]]
      responses:
        "200": {$ref: "#/components/responses/Removed"}
        default: {$ref: "#/components/responses/AdminProblem"}

  /v1/keys/{id}/rotate:
    servers: [url: "http://127.0.0.1:7431"]
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: rotateKey
      summary: Give a key a new secret.
      tags: [admin]
      security: [admin: [keys]]
      requestBody: {$ref: "#/components/requestBodies/Rotation"}
      responses:
        "200": {$ref: "#/components/responses/Key"}
        default: {$ref: "#/components/responses/AdminProblem"}

  /v1/keys/{id}/suspend:
    servers: [url: "http://127.0.0.1:7431"]
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: suspendKey
      summary: Refuse a key with 403.
      tags: [admin]
      security: [admin: [keys]]
      responses:
        "200": {$ref: "#/components/responses/Key"}
        default: {$ref: "#/components/responses/AdminProblem"}

  /v1/keys/{id}/resume:
    servers: [url: "http://127.0.0.1:7431"]
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: resumeKey
      summary: End a key's suspension.
      tags: [admin]
      security: [admin: [keys]]
      responses:
        "200": {$ref: "#/components/responses/Key"}
        default: {$ref: "#/components/responses/AdminProblem"}

  /v1/tenants:
    servers: [url: "http://127.0.0.1:7431"]
    get:
      operationId: listTenants
      summary: The stored tenants.
      tags: [admin]
      security: [admin: [keys]]
      responses:
        "200": {$ref: "#/components/responses/Tenants"}
        default: {$ref: "#/components/responses/AdminProblem"}

  /v1/tenants/{id}:
    servers: [url: "http://127.0.0.1:7431"]
    parameters: [{$ref: "#/components/parameters/Id"}]
    get:
      operationId: showTenant
      summary: One tenant.
      tags: [admin]
      security: [admin: [keys]]
      responses:
        "200": {$ref: "#/components/responses/Tenant"}
        default: {$ref: "#/components/responses/AdminProblem"}
    put:
      operationId: setTenant
      summary: Store a tenant, or change the members that are given.
      tags: [admin]
      security: [admin: [keys]]
      requestBody: {$ref: "#/components/requestBodies/TenantChange"}
      responses:
        "200": {$ref: "#/components/responses/Tenant"}
        default: {$ref: "#/components/responses/AdminProblem"}
    delete:
      operationId: removeTenant
      summary: Remove a tenant. Its keys stay.
      tags: [admin]
      security: [admin: [keys]]
      responses:
        "200": {$ref: "#/components/responses/Removed"}
        default: {$ref: "#/components/responses/AdminProblem"}

  /v1/tenants/{id}/suspend:
    servers: [url: "http://127.0.0.1:7431"]
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: suspendTenant
      summary: Refuse a tenant's keys, users and tokens with 403.
      tags: [admin]
      security: [admin: [keys]]
      responses:
        "200": {$ref: "#/components/responses/Tenant"}
        default: {$ref: "#/components/responses/AdminProblem"}

  /v1/tenants/{id}/resume:
    servers: [url: "http://127.0.0.1:7431"]
    parameters: [{$ref: "#/components/parameters/Id"}]
    post:
      operationId: resumeTenant
      summary: End a tenant's suspension.
      tags: [admin]
      security: [admin: [keys]]
      responses:
        "200": {$ref: "#/components/responses/Tenant"}
        default: {$ref: "#/components/responses/AdminProblem"}

  /v1/usage/{subject}:
    servers: [url: "http://127.0.0.1:7431"]
    parameters: [{$ref: "#/components/parameters/Subject"}]
    get:
      operationId: showUsage
      summary: What a subject has used of its limits.
      tags: [admin]
      security: [admin: [keys]]
      responses:
        "200": {$ref: "#/components/responses/Usage"}
        default: {$ref: "#/components/responses/AdminProblem"}
    delete:
      operationId: resetUsage
      summary: Empty a subject's counters. The right `operate` allows it too.
      tags: [admin]
      security: [admin: [keys]]
      responses:
        "200": {$ref: "#/components/responses/Usage"}
        default: {$ref: "#/components/responses/AdminProblem"}

  /v1/history/{subject}:
    servers: [url: "http://127.0.0.1:7431"]
    parameters: [{$ref: "#/components/parameters/Subject"}]
    get:
      operationId: showHistory
      summary: A subject's use over time, by default the last 30 days or 48 hours.
      tags: [admin]
      security: [admin: [read]]
      parameters:
        - {name: from, in: query, schema: {type: string}}
        - {name: to, in: query, schema: {type: string}}
        - {name: by, in: query, schema: {enum: [day, hour], default: day}}
      responses:
        "200": {$ref: "#/components/responses/History"}
        default: {$ref: "#/components/responses/AdminProblem"}

  /v1/export:
    servers: [url: "http://127.0.0.1:7431"]
    get:
      operationId: export
      summary: Every subject's use in a period.
      tags: [admin]
      security: [admin: [read]]
      parameters:
        - $ref: "#/components/parameters/From"
        - $ref: "#/components/parameters/To"
        - $ref: "#/components/parameters/Grouping"
        - $ref: "#/components/parameters/Partial"
      responses:
        "200": {$ref: "#/components/responses/Export"}
        default: {$ref: "#/components/responses/AdminProblem"}

  /v1/export.csv:
    servers: [url: "http://127.0.0.1:7431"]
    get:
      operationId: exportCsv
      summary: The same as CSV, with a column for each unit.
      tags: [admin]
      security: [admin: [read]]
      parameters:
        - $ref: "#/components/parameters/From"
        - $ref: "#/components/parameters/To"
        - $ref: "#/components/parameters/Grouping"
        - $ref: "#/components/parameters/Partial"
      responses:
        "200": {$ref: "#/components/responses/Csv"}
        default: {$ref: "#/components/responses/AdminProblem"}

  /v1/bans:
    servers: [url: "http://127.0.0.1:7431"]
    get:
      operationId: listBans
      summary: The bans in force.
      tags: [admin]
      security: [admin: [bans]]
      responses:
        "200": {$ref: "#/components/responses/Bans"}
        default: {$ref: "#/components/responses/AdminProblem"}
    post:
      operationId: ban
      summary: Ban addresses or networks.
      tags: [admin]
      security: [admin: [bans]]
      requestBody: {$ref: "#/components/requestBodies/Ban"}
      responses:
        "200": {$ref: "#/components/responses/Banned"}
        default: {$ref: "#/components/responses/AdminProblem"}

  /v1/bans/{target}:
    servers: [url: "http://127.0.0.1:7431"]
    parameters: [{$ref: "#/components/parameters/Target"}]
    delete:
      operationId: unban
      summary: Lift the ban on exactly that address or network.
      tags: [admin]
      security: [admin: [bans]]
      responses:
        "200": {$ref: "#/components/responses/Removed"}
        default: {$ref: "#/components/responses/AdminProblem"}

  /v1/anomalies:
    servers: [url: "http://127.0.0.1:7431"]
    get:
      operationId: listAnomalies
      summary: Callers far above their usual rate.
      tags: [admin]
      security: [admin: [read]]
      responses:
        "200": {$ref: "#/components/responses/Anomalies"}
        default: {$ref: "#/components/responses/AdminProblem"}

  /v1/floods:
    servers: [url: "http://127.0.0.1:7431"]
    get:
      operationId: listFloods
      summary: This host's current and recent floods.
      tags: [admin]
      security: [admin: [read]]
      responses:
        "200": {$ref: "#/components/responses/Floods"}
        default: {$ref: "#/components/responses/AdminProblem"}

  /v1/status:
    servers: [url: "http://127.0.0.1:7431"]
    get:
      operationId: status
      summary: As `headgate status --json`.
      tags: [admin]
      security: [admin: [read]]
      responses:
        "200": {$ref: "#/components/responses/Report"}
        default: {$ref: "#/components/responses/AdminProblem"}

  /v1/stats:
    servers: [url: "http://127.0.0.1:7431"]
    get:
      operationId: stats
      summary: As `headgate stats --json`.
      tags: [admin]
      security: [admin: [read]]
      responses:
        "200": {$ref: "#/components/responses/Report"}
        default: {$ref: "#/components/responses/AdminProblem"}

  /v1/top:
    servers: [url: "http://127.0.0.1:7431"]
    get:
      operationId: top
      summary: The stats, with the heaviest addresses, ASNs, countries and keys, and the floods.
      tags: [admin]
      security: [admin: [read]]
      responses:
        "200": {$ref: "#/components/responses/Report"}
        default: {$ref: "#/components/responses/AdminProblem"}

  /v1/reload:
    servers: [url: "http://127.0.0.1:7431"]
    post:
      operationId: reload
      summary: Apply the configuration file.
      tags: [admin]
      security: [admin: [operate]]
      responses:
        "200": {$ref: "#/components/responses/Reloaded"}
        default: {$ref: "#/components/responses/AdminProblem"}

  /v1/detach:
    servers: [url: "http://127.0.0.1:7431"]
    post:
      operationId: detach
      summary: Remove the XDP program until the next reload.
      tags: [admin]
      security: [admin: [operate]]
      responses:
        "200": {$ref: "#/components/responses/Detached"}
        default: {$ref: "#/components/responses/AdminProblem"}

  /v1/backup:
    servers: [url: "http://127.0.0.1:7431"]
    get:
      operationId: backUp
      summary: Keys, tenants, bans and quotas.
      tags: [admin]
      security: [admin: [operate]]
      parameters:
        - {name: quotas, in: query, schema: {type: boolean, default: true}}
      responses:
        "200": {$ref: "#/components/responses/Backup"}
        default: {$ref: "#/components/responses/AdminProblem"}

  /v1/restore:
    servers: [url: "http://127.0.0.1:7431"]
    post:
      operationId: restore
      summary: Restore a backup, all or nothing.
      tags: [admin]
      security: [admin: [operate]]
      parameters:
        - {name: force, in: query, schema: {type: boolean}, description: Accepts risky bans.}
      requestBody: {$ref: "#/components/requestBodies/Backup"}
      responses:
        "200": {$ref: "#/components/responses/Restored"}
        default: {$ref: "#/components/responses/AdminProblem"}

  /v1/fleet/join:
    servers: [url: "http://127.0.0.1:7431"]
    post:
      operationId: joinFleet
      summary: Join the fleet that this host's Redis belongs to.
      tags: [admin]
      security: [admin: [operate]]
      requestBody: {$ref: "#/components/requestBodies/Join"}
      responses:
        "200": {$ref: "#/components/responses/Joined"}
        default: {$ref: "#/components/responses/AdminProblem"}

components:
  securitySchemes:
    token:
      type: apiKey
      in: header
      name: Headgate-Token
      description: Needed when `api.token_file` is set.
    admin:
      type: http
      scheme: bearer
      description: >-
        One of `admin.tokens`, whose `may` has the right that the route names. `read` allows every
        GET but the backup. The control socket needs no token.

  requestBodies:
    NewKey:
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            properties:
              id: {type: string, description: Random by default.}
              tier: {$ref: "#/components/schemas/Text"}
              tenant: {$ref: "#/components/schemas/Text"}
              expires: {$ref: "#/components/schemas/Expiry"}
              suspended: {type: boolean}
              limits: {$ref: "#/components/schemas/OverrideChanges"}
    KeyChange:
      required: true
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            description: Null clears a member.
            properties:
              tier: {$ref: "#/components/schemas/Text"}
              tenant: {$ref: "#/components/schemas/Text"}
              expires: {$ref: "#/components/schemas/Expiry"}
              suspended: {type: boolean}
              limits: {$ref: "#/components/schemas/OverrideChanges"}
    Rotation:
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            properties:
              overlap: {type: string, default: 24h, description: How long the old secret still works.}
    Import:
      required: true
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            required: [keys]
            properties:
              force: {type: boolean, description: Accepts secrets of under 16 characters.}
              keys:
                type: array
                items:
                  type: object
                  additionalProperties: false
                  properties:
                    key: {type: string, description: The secret.}
                    sha256: {type: string, description: "In place of `key`, in hexadecimal."}
                    id: {type: string}
                    tier: {$ref: "#/components/schemas/Text"}
                    tenant: {$ref: "#/components/schemas/Text"}
                    expires: {$ref: "#/components/schemas/Expiry"}
                    suspended: {type: boolean}
                    limits: {$ref: "#/components/schemas/OverrideChanges"}
                    revoked: {type: boolean, description: Removes the key if it is known.}
    TenantChange:
      required: true
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            description: Null clears a member.
            properties:
              tier: {$ref: "#/components/schemas/Text"}
              suspended: {type: boolean}
              limits: {$ref: "#/components/schemas/OverrideChanges"}
              cycle_start: {type: [string, "null"], format: date}
              timezone: {type: [string, "null"], examples: [Europe/Berlin]}
    Ban:
      required: true
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            description: Needs either target or targets.
            properties:
              target: {type: string, examples: [192.0.2.0/24]}
              targets: {type: array, items: {type: string}}
              for: {type: string, description: For good by default., examples: [10min]}
              reason: {type: string}
              force: {type: boolean, description: Accepts a risky ban.}
              shorten: {type: boolean, description: Replaces a longer ban.}
    Join:
      required: true
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            required: [backed_up]
            properties:
              backed_up: {const: true, description: You have saved a backup without quotas.}
              merge: {type: boolean, description: Adds this host's keys to the fleet's.}
    Backup:
      required: true
      content:
        application/octet-stream: {}

  parameters:
    Id: {name: id, in: path, required: true, schema: {type: string}}
    Subject: {name: subject, in: path, required: true, schema: {type: string}, example: "key:acme-ci"}
    Target: {name: target, in: path, required: true, schema: {type: string}, example: 192.0.2.0/24}
    From:
      name: from
      in: query
      required: true
      description: The first UTC day, or a whole hour such as 2026-01-15T00:00+01:00.
      schema: {type: string}
    To:
      name: to
      in: query
      required: true
      description: The last UTC day, or the hour at which the period ends.
      schema: {type: string}
    Grouping: {name: by, in: query, schema: {enum: [subject, day, tenant, "day,tenant"]}}
    Partial:
      name: partial
      in: query
      description: Without it, a host that may lack some use answers 503.
      schema: {type: boolean}
    ForwardedFor:
      name: X-Forwarded-For
      in: header
      description: The last entry is the peer that the gateway saw.
      schema: {type: string}
    ApiKey:
      name: X-API-Key
      in: header
      description: "Or what `api.key_header` names. `Authorization` is read too."
      schema: {type: string}

  # `api.headers` chooses among them. None is sent when no limit applies.
  headers:
    Limit:
      description: The most that can be used at once.
      schema: {type: integer, minimum: 0}
    Remaining:
      schema: {type: integer, minimum: 0}
    Reset:
      description: Seconds until the limit is whole again; on a refusal, Retry-After.
      schema: {type: integer, minimum: 0}
    ResetAt:
      description: That moment, in seconds since the epoch.
      schema: {type: integer, minimum: 0}
    Policy:
      description: The limits that applied, as a structured list.
      schema: {type: string}
    Combined:
      description: What is left and when it resets, in the form of draft 7 or draft 8.
      schema: {type: string}
    RetryAfter:
      description: Seconds. Absent when no wait would help.
      schema: {type: integer, minimum: 1}
    Challenge:
      description: For an anonymous caller, whose limit a key would raise.
      schema: {type: string}

  responses:
    Refused:
      description: Over a limit, or banned. Nothing was charged.
      headers:
        Retry-After: {$ref: "#/components/headers/RetryAfter"}
        WWW-Authenticate: {$ref: "#/components/headers/Challenge"}
        RateLimit-Limit: {$ref: "#/components/headers/Limit"}
        RateLimit-Remaining: {$ref: "#/components/headers/Remaining"}
        RateLimit-Reset: {$ref: "#/components/headers/Reset"}
        RateLimit-Policy: {$ref: "#/components/headers/Policy"}
        RateLimit: {$ref: "#/components/headers/Combined"}
        X-RateLimit-Limit: {$ref: "#/components/headers/Limit"}
        X-RateLimit-Remaining: {$ref: "#/components/headers/Remaining"}
        X-RateLimit-Reset: {$ref: "#/components/headers/ResetAt"}
      content:
        application/problem+json:
          schema: {$ref: "#/components/schemas/Refusal"}
    Forbidden:
      description: The key has expired, or it or its tenant is suspended.
      content:
        application/problem+json:
          schema: {$ref: "#/components/schemas/Refusal"}
    Unavailable:
      description: "Redis is away and a limit says `on_failure: deny`, or the listener is full."
      headers:
        Retry-After: {$ref: "#/components/headers/RetryAfter"}
      content:
        application/problem+json:
          schema:
            anyOf:
              - $ref: "#/components/schemas/Refusal"
              - $ref: "#/components/schemas/Problem"
    Invalid:
      description: Bad input. Nothing was charged.
      content:
        application/problem+json:
          schema: {$ref: "#/components/schemas/Problem"}
    Problem:
      description: An error, which `error` names.
      headers:
        WWW-Authenticate:
          description: With a 401.
          schema: {const: Headgate-Token}
      content:
        application/problem+json:
          schema: {$ref: "#/components/schemas/Problem"}
    EnvoyResponse:
      description: RateLimitResponse, in protobuf's JSON mapping. The status is 429 for OVER_LIMIT.
      content:
        application/json:
          schema: {type: object, required: [overallCode, statuses]}
    Text:
      description: OK.
      content:
        text/plain:
          schema: {type: string}
    Key:
      description: The key.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Key"}
    KeyPage:
      description: A page of keys. `next` is null on the last.
      content:
        application/json:
          schema:
            type: object
            required: [keys, next]
            properties:
              keys: {type: array, items: {$ref: "#/components/schemas/Key"}}
              next: {$ref: "#/components/schemas/Text"}
              warnings: {$ref: "#/components/schemas/Warnings"}
    Imported:
      description: How many keys were stored, and how many removed.
      content:
        application/json:
          schema:
            type: object
            required: [imported, revoked]
            properties:
              imported: {type: integer}
              revoked: {type: integer}
              warnings: {$ref: "#/components/schemas/Warnings"}
    Tenant:
      description: The tenant.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Tenant"}
    Tenants:
      description: All of them.
      content:
        application/json:
          schema:
            type: object
            required: [tenants]
            properties:
              tenants: {type: array, items: {$ref: "#/components/schemas/Tenant"}}
    Removed:
      description: What was removed.
      content:
        application/json:
          schema:
            type: object
            required: [removed]
            properties:
              removed: {type: string}
              warnings: {$ref: "#/components/schemas/Warnings"}
    Usage:
      description: The limits, as they stand now.
      content:
        application/json:
          schema:
            type: object
            required: [subject, tier, degraded, limits]
            properties:
              subject: {type: string}
              tier: {$ref: "#/components/schemas/Text"}
              degraded: {type: boolean}
              limits: {type: array, items: {$ref: "#/components/schemas/LimitUsage"}}
              warnings: {$ref: "#/components/schemas/Warnings"}
    History:
      description: A period for each day or hour.
      content:
        application/json:
          schema:
            type: object
            required: [subject, by, from, to, total, periods, warnings]
            properties:
              subject: {type: string}
              by: {enum: [day, hour]}
              from: {$ref: "#/components/schemas/Time"}
              to: {$ref: "#/components/schemas/Time"}
              total: {$ref: "#/components/schemas/Use"}
              periods: {type: array, items: {$ref: "#/components/schemas/Use"}}
              warnings: {$ref: "#/components/schemas/Warnings"}
    Export:
      description: Each request is in one row.
      content:
        application/json:
          schema:
            type: object
            required: [from, to, rows, warnings]
            properties:
              from: {$ref: "#/components/schemas/Time"}
              to: {$ref: "#/components/schemas/Time"}
              rows: {type: array, items: {$ref: "#/components/schemas/Use"}}
              warnings: {$ref: "#/components/schemas/Warnings"}
    Bans:
      description: All of them.
      content:
        application/json:
          schema:
            type: object
            required: [bans]
            properties:
              bans: {type: array, items: {$ref: "#/components/schemas/Ban"}}
    Banned:
      description: How many targets, and until when.
      content:
        application/json:
          schema:
            type: object
            required: [banned, expires_at, warnings]
            properties:
              banned: {type: integer}
              expires_at: {$ref: "#/components/schemas/Time"}
              warnings: {$ref: "#/components/schemas/Warnings"}
    Anomalies:
      description: All of them.
      content:
        application/json:
          schema:
            type: object
            required: [anomalies]
            properties:
              anomalies: {type: array, items: {$ref: "#/components/schemas/Anomaly"}}
    Floods:
      description: The floods, and why any defence has stood down.
      content:
        application/json:
          schema:
            type: object
            required: [floods, stood_down]
            properties:
              floods: {type: array, items: {$ref: "#/components/schemas/Flood"}}
              stood_down: {$ref: "#/components/schemas/Warnings"}
    Report:
      description: As the command prints it.
      content:
        application/json:
          schema: {type: object}
    Reloaded:
      description: Applied.
      content:
        application/json:
          schema:
            type: object
            required: [warnings]
            properties:
              warnings: {$ref: "#/components/schemas/Warnings"}
    Detached:
      description: The interfaces that are no longer filtered.
      content:
        application/json:
          schema:
            type: object
            required: [detached]
            properties:
              detached: {type: array, items: {type: string}}
    Restored:
      description: What the backup held.
      content:
        application/json:
          schema:
            type: object
            required: [keys, tenants, bans, quotas]
            properties:
              keys: {type: integer}
              tenants: {type: integer}
              bans: {type: integer}
              quotas: {type: integer, description: One for each quota of each subject that has used it.}
    Joined:
      description: The keys that the host now has, and up to 10 records that it dropped.
      content:
        application/json:
          schema:
            type: object
            required: [keys, warnings]
            properties:
              keys: {type: integer}
              warnings: {$ref: "#/components/schemas/Warnings"}
    Csv:
      description: A header, and a row for each of the export's.
      content:
        text/csv:
          schema: {type: string}
    Backup:
      description: It holds the keys' hashes, so keep it private.
      content:
        application/octet-stream: {}
    AdminProblem:
      description: An error, which `error` names.
      headers:
        WWW-Authenticate:
          description: With a 401.
          schema: {const: Bearer}
      content:
        application/problem+json:
          schema: {$ref: "#/components/schemas/AdminProblem"}

  schemas:
    Id:
      description: At most 1,024 bytes of UTF-8.
      type: [string, "null"]
      maxLength: 1024
    Text:
      type: [string, "null"]
    Amount:
      type: [integer, "null"]
      minimum: 0
      maximum: 1000000000000
    Units:
      description: Amounts for the limits that have a `unit`.
      type: [object, "null"]
      maxProperties: 32
      propertyNames: {maxLength: 1024}
      additionalProperties: {$ref: "#/components/schemas/Amount"}
      examples: [{tokens: 1200}]
    Figure:
      description: Null when no limit applies.
      type: [integer, "null"]
      minimum: 0

    Check:
      description: >-
        Needs at least one of api_key, key_id, user, tenant and ip. A member that is null or an
        empty string counts as absent.
      type: object
      additionalProperties: false
      properties:
        api_key:
          description: >-
            A credential, or all that the request offers. Each known key is charged, and an unknown
            one counts as none.
          type: [string, array, "null"]
          items: {$ref: "#/components/schemas/Text"}
        method_override:
          $ref: "#/components/schemas/Text"
          description: The values of the request's method override headers, joined by commas.
        preflight:
          type: [boolean, "null"]
          description: >-
            Whether an OPTIONS request has both Origin and Access-Control-Request-Method. If absent,
            it is taken to.
        key_id:
          $ref: "#/components/schemas/Id"
          description: A key that you have authenticated.
        user:
          $ref: "#/components/schemas/Id"
          description: A user that you have authenticated.
        tenant: {$ref: "#/components/schemas/Id"}
        tier:
          $ref: "#/components/schemas/Id"
          description: A tier of the configuration. It overrides the key's and the tenant's.
        ip:
          $ref: "#/components/schemas/Id"
          description: The peer of your connection.
        forwarded_for:
          $ref: "#/components/schemas/Text"
          description: What that peer sent in `api.ip_header`. Believed only from a proxy.
        method: {$ref: "#/components/schemas/Text"}
        host: {$ref: "#/components/schemas/Text"}
        path: {$ref: "#/components/schemas/Text"}
        action:
          $ref: "#/components/schemas/Id"
          description: Matches a route by name instead of by path.
        target:
          $ref: "#/components/schemas/Text"
          description: What the request aims at, such as an account.
        cost:
          $ref: "#/components/schemas/Amount"
          description: By default the route's, else 1.
        units: {$ref: "#/components/schemas/Units"}
        dry_run:
          type: [boolean, "null"]
          description: Gives the answer, and charges nothing.
        request_id:
          $ref: "#/components/schemas/Text"
          description: The same request under the same id within a few seconds is charged once.

    Settlement:
      type: object
      additionalProperties: false
      required: [ticket]
      properties:
        ticket: {type: string}
        status:
          description: The status that the client got.
          type: [integer, "null"]
          minimum: 100
          maximum: 599
        cost:
          $ref: "#/components/schemas/Amount"
          description: The whole real cost, not the difference.
        units: {$ref: "#/components/schemas/Units"}

    Allowance:
      type: object
      required: [allowed, tier, subject, degraded, limit, remaining, reset, delay_ms, settle]
      properties:
        allowed: {const: true}
        tier: {type: string}
        subject: {type: string, examples: ["key:k1", "user:ann", "ip:2001:db8::/64"]}
        degraded: {type: boolean, description: Decided without Redis.}
        limit: {$ref: "#/components/schemas/Figure"}
        remaining: {$ref: "#/components/schemas/Figure"}
        reset: {$ref: "#/components/schemas/Figure"}
        delay_ms:
          type: integer
          minimum: 0
          description: How long to wait before serving the request.
        settle:
          type: boolean
          description: A slot or a refund by status is at stake, so settle when the request ends.
        ticket:
          type: string
          description: For /v1/settle. Absent for a dry run. A repeat gets the same one.

    Refusal:
      type: object
      required: [type, title, status, detail, error, violated-policies, message, resetAt, allowed,
                 tier, subject, degraded, limit, remaining, reset]
      properties:
        type:
          enum:
            - https://iana.org/assignments/http-problem-types#quota-exceeded
            - https://iana.org/assignments/http-problem-types#abnormal-usage-detected
            - https://iana.org/assignments/http-problem-types#temporary-reduced-capacity
            - about:blank
        title: {type: string}
        status: {enum: [403, 429, 503]}
        detail: {type: string}
        error:
          enum:
            [rate_limit_exceeded, banned, store_unavailable, key_expired, key_suspended, tenant_suspended]
        violated-policies:
          type: array
          items: {type: string}
        message: {type: string, description: The same as detail.}
        resetAt:
          type: [string, "null"]
          format: date-time
          description: When to try again. Null when no wait would help.
        allowed: {const: false}
        tier: {type: string}
        subject: {type: string}
        degraded: {type: boolean}
        limit: {$ref: "#/components/schemas/Figure"}
        remaining: {$ref: "#/components/schemas/Figure"}
        reset: {$ref: "#/components/schemas/Figure"}

    Standing:
      type: object
      required: [tier, subject, degraded, limits]
      properties:
        tier: {type: string}
        subject: {type: string}
        degraded: {type: boolean}
        limits:
          type: array
          items:
            type: object
            required: [name, route, unit, limit, remaining, reset, resetAt, rate]
            properties:
              name: {type: string}
              route: {type: [string, "null"]}
              unit: {type: [string, "null"]}
              limit: {type: integer, description: The most that can be used at once.}
              remaining: {type: integer, minimum: 0}
              reset: {type: integer, minimum: 0, description: Seconds until it is whole again.}
              resetAt: {type: string, format: date-time}
              rate:
                description: Null for a concurrency limit.
                type: [object, "null"]
                required: [count, period_ms]
                properties:
                  count: {type: integer}
                  period_ms: {type: integer}

    Problem:
      type: object
      required: [type, title, status, detail, error]
      properties:
        type: {const: "about:blank"}
        title: {type: string}
        status: {type: integer}
        detail: {type: string}
        error:
          enum: [invalid_request, malformed_request, invalid_token, not_found, method_not_allowed,
                 request_timeout, already_settled, ticket_expired, body_too_large, head_too_large,
                 internal_error, store_unavailable, too_many_connections, not_ready]
        member:
          type: string
          description: The member, header or query parameter that is at fault.

    Time:
      type: [string, "null"]
      format: date-time
    Warnings:
      type: array
      items: {type: string}
    Expiry:
      type: [string, "null"]
      examples: [90d, "2027-01-31", "2027-01-31T12:00:00+01:00", never]
    Overrides:
      description: The customer's own rates, by the name of the limit.
      type: object
      additionalProperties: {type: string}
    OverrideChanges:
      description: A rate or a number of slots for each limit named. Null removes one, or all.
      type: [object, "null"]
      additionalProperties: {type: [string, integer, "null"]}
      examples: [{quota: 250k/month}]

    Key:
      type: object
      required: [id, tier, tenant, status, created_at, expires_at, old_secret_expires_at, limits,
                 last_used_at]
      properties:
        id: {type: string}
        tier: {$ref: "#/components/schemas/Text"}
        tenant: {$ref: "#/components/schemas/Text"}
        status: {enum: [active, suspended, expired]}
        created_at: {$ref: "#/components/schemas/Time"}
        expires_at: {$ref: "#/components/schemas/Time"}
        old_secret_expires_at: {$ref: "#/components/schemas/Time"}
        limits: {$ref: "#/components/schemas/Overrides"}
        last_used_at: {$ref: "#/components/schemas/Time"}
        secret: {type: string, description: Only when it has just been made.}
        warnings: {$ref: "#/components/schemas/Warnings"}

    Tenant:
      type: object
      required: [id, tier, status, cycle_start, timezone, limits]
      properties:
        id: {type: string}
        tier: {$ref: "#/components/schemas/Text"}
        status: {enum: [active, suspended]}
        cycle_start: {type: [string, "null"], format: date}
        timezone: {$ref: "#/components/schemas/Text"}
        limits: {$ref: "#/components/schemas/Overrides"}
        warnings: {$ref: "#/components/schemas/Warnings"}

    LimitUsage:
      type: object
      required: [name, route, unit, limit, used, remaining, reset]
      properties:
        name: {type: string}
        route: {$ref: "#/components/schemas/Text"}
        unit: {$ref: "#/components/schemas/Text"}
        limit: {type: integer}
        used: {type: integer, description: Above the limit when it is overdrawn.}
        remaining: {type: integer, minimum: 0}
        reset: {type: integer, description: Seconds until it is whole again.}

    Use:
      type: object
      required: [allowed, refused, cost, units, refused_by]
      properties:
        start:
          $ref: "#/components/schemas/Time"
          description: Of a history's period.
        day: {type: string, format: date, description: In an export by day.}
        subject: {type: string, description: "In an export, as are tenant and tier."}
        tenant: {$ref: "#/components/schemas/Text"}
        tier: {type: string}
        allowed: {type: integer}
        refused: {type: integer}
        cost: {type: integer}
        units: {type: object, additionalProperties: {type: integer}}
        refused_by: {type: object, additionalProperties: {type: integer}}

    Ban:
      type: object
      required: [target, automatic, scope, reason, created_at, expires_at, remaining_seconds,
                 lifted_by]
      properties:
        target: {type: string}
        automatic: {type: boolean}
        scope: {enum: [all, ports, requests]}
        reason: {$ref: "#/components/schemas/Text"}
        created_at: {$ref: "#/components/schemas/Time"}
        expires_at: {$ref: "#/components/schemas/Time"}
        remaining_seconds: {type: [integer, "null"]}
        lifted_by:
          description: The lists that take precedence, over the whole target or a part of it.
          type: array
          items:
            type: object
            properties:
              list: {enum: [clients.proxies, api.allow, edge.allow]}
              whole: {type: boolean}

    Anomaly:
      type: object
      required: [subject, normal_per_minute, current_per_minute, since]
      properties:
        subject: {type: string}
        normal_per_minute: {type: integer}
        current_per_minute: {type: integer}
        since: {$ref: "#/components/schemas/Time"}

    Flood:
      type: object
      required: [id, kind, port, source_port, started_at, ended_at, peak_per_second, packets, action,
                 note, rule, patterns]
      properties:
        id: {type: string}
        kind: {enum: [syn, tcp, udp, fragments, limit]}
        port: {type: [integer, "null"], description: Null for any.}
        source_port: {type: [integer, "null"]}
        started_at: {$ref: "#/components/schemas/Time"}
        ended_at: {$ref: "#/components/schemas/Time"}
        peak_per_second: {type: integer}
        packets: {type: integer}
        action: {enum: [answered, dropped, ordered, passed, shadow]}
        note: {$ref: "#/components/schemas/Text"}
        rule:
          $ref: "#/components/schemas/Text"
          description: The rule whose shared limit was spent.
        patterns:
          type: array
          items:
            type: object
            required: [description, share, filter, current]
            properties:
              description: {type: string, examples: ["ttl 241, length 361"]}
              share: {type: number}
              filter: {type: string, description: For tcpdump.}
              current: {type: boolean}

    AdminProblem:
      type: object
      required: [type, title, status, detail, error]
      properties:
        type: {const: "about:blank"}
        title: {type: string}
        status: {type: integer}
        detail: {type: string}
        error:
          enum: [invalid_request, needs_force, malformed_request, invalid_token, forbidden, not_found,
                 method_not_allowed, request_timeout, conflict, body_too_large, invalid_configuration,
                 head_too_large, failed, store_unavailable, too_many_connections]
        index: {type: integer, description: Which of an import's keys is at fault.}
