openapi: 3.1.0
info:
  title: headgate
  version: "1"
  summary: Rate limit decisions for applications and gateways.
  description: >-
    What `api.listen` serves. Answers may gain members; ignore those that you do not know. Any route
    can also give the answers under `default`. The control socket is described in commands.md.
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

components:
  securitySchemes:
    token:
      type: apiKey
      in: header
      name: Headgate-Token
      description: Needed when `api.token_file` is set.

  parameters:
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
