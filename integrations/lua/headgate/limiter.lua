-- Checks and settles requests, for nginx and for Kong.
--
-- `options` has what headgate.transport needs, and on_failure, key_header and ip_header. A request
-- has method, host, target, peer, and headers as ngx.req.get_headers gives them.

local json = require("cjson.safe")
local transport = require("headgate.transport")

local limiter = {}

local RATE_HEADERS = {
  "ratelimit", "ratelimit-policy", "ratelimit-limit", "ratelimit-remaining", "ratelimit-reset",
  "x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset",
}
local METHOD_OVERRIDES = { "x-http-method-override", "x-http-method", "x-method-override" }
local EXPOSED = "access-control-expose-headers"
local NOT_RELAYED = { "connection", "content-length", "date", "transfer-encoding" }
local PROBLEM_TYPE = "application/problem+json"
-- A wrong token or address, or a proxy that cannot reach the daemon.
local DOWN_STATUSES = { [401] = true, [404] = true, [502] = true, [504] = true }
-- A client's own text can cause these.
local UNREADABLE_STATUSES = { [400] = true, [413] = true, [431] = true }
local MAX_BODY_BYTES = 64 * 1024
-- What nginx logs when the client leaves before the response.
local CLIENT_LEFT = 499
local MAX_SETTLING_TIMERS = 16
local WARNING_INTERVAL_S = 10

local quiet_until = 0
local unsent_settlements, settling_timers = {}, 0

local function warn(what, why)
  if ngx.now() < quiet_until then return end
  quiet_until = ngx.now() + WARNING_INTERVAL_S
  ngx.log(ngx.ERR, "headgate: a ", what, " failed: ", why)
end

-- JSON must be UTF-8, and a request need not be.
local function ascii(text)
  return text and (text:gsub("[\128-\255]", function(byte)
    return ("%%%02X"):format(byte:byte())
  end))
end

-- All the lines of these headers as one list, or nil.
local function header(request, ...)
  local lines = {}
  for _, name in ipairs({ ... }) do
    local value = rawget(request.headers, name:lower())
    lines[#lines + 1] = type(value) == "table" and table.concat(value, ", ") or value
  end
  return lines[1] and ascii(table.concat(lines, ", "))
end

local function problem(status, code, title)
  local members = { title = title, status = status, error = code, allowed = false }
  local headers = { ["content-type"] = PROBLEM_TYPE, ["cache-control"] = "no-store" }
  if status == 503 then headers["retry-after"] = "1" end
  return { status = status, headers = headers, body = json.encode(members) }
end

local function unavailable()
  return problem(503, "limiter_unavailable", "Rate limiter unavailable")
end

local function relayed(answer)
  for _, name in ipairs(NOT_RELAYED) do answer.headers[name] = nil end
  return answer
end

local function expose(headers)
  local names = {}
  for name in pairs(headers) do names[#names + 1] = name end
  headers[EXPOSED] = names[1] and table.concat(names, ", ")
end

local function members_of(options, request, identity)
  local members = {
    ip = request.peer,
    forwarded_for = header(request, options.ip_header),
    method = request.method,
    method_override = header(request, unpack(METHOD_OVERRIDES)),
    preflight = (header(request, "origin") or "") ~= ""
      and (header(request, "access-control-request-method") or "") ~= "",
    host = ascii(request.host),
    path = ascii(request.target),
  }
  -- A key that is offered beside it would take the place of the authenticated caller.
  if not (identity.user or identity.key_id) then
    members.api_key = {
      header(request, options.key_header) or "", header(request, "authorization") or "",
    }
  end
  for name, value in pairs(identity) do members[name] = value end
  return members
end

local function admission_in(answer)
  local members = answer.status == 200 and json.decode(answer.body)
  if type(members) ~= "table" or members.allowed ~= true then return nil end
  local headers = {}
  for _, name in ipairs(RATE_HEADERS) do headers[name] = answer.headers[name] end
  local ticket = members.settle and members.ticket or nil
  return { allowed = true, headers = headers, delay_ms = members.delay_ms, ticket = ticket }
end

local function decide(options, members)
  local body = assert(json.encode(members))
  -- The daemon would hang up in the middle of a long one.
  if #body > MAX_BODY_BYTES then return problem(413, "body_too_large", "Content Too Large") end
  local call = { method = "POST", path = "/v1/check", body = body }
  local answer, why, is_down = transport.call(options, call)
  if answer then
    local admission = admission_in(answer)
    if admission then return admission end
    if answer.status == 429 or answer.body:find('"allowed":false', 1, true) then
      return relayed(answer)
    end
    why = ("it answered %d %q"):format(answer.status, answer.body:sub(1, 300))
    is_down = DOWN_STATUSES[answer.status]
      or (answer.status == 503 and answer.headers["content-type"] ~= PROBLEM_TYPE)
  end
  warn("check", why)
  if answer and UNREADABLE_STATUSES[answer.status] then return relayed(answer) end
  if is_down and options.on_failure == "allow" then
    return { allowed = true, headers = {}, delay_ms = 0 }
  end
  return unavailable()
end

-- Gives an admission, which has allowed, headers, delay_ms and perhaps a ticket; or a refusal,
-- which has status, headers and body. `identity` holds further members of the check.
function limiter.check(options, request, identity)
  local decision = decide(options, members_of(options, request, identity))
  if header(request, "origin") then
    expose(decision.headers)
    -- Who may read a served response is the application's decision, but it never sees a refusal.
    if not decision.allowed then decision.headers["access-control-allow-origin"] = "*" end
  end
  return decision
end

-- The answer of /v1/rate-limit, ready to relay. `headers` are added to the call.
function limiter.limits(options, request, headers)
  for _, name in ipairs({ options.key_header, options.ip_header, "authorization" }) do
    headers[name:lower()] = header(request, name)
  end
  local hops = header(request, "x-forwarded-for")
  headers["x-forwarded-for"] = (hops and hops .. ", " or "") .. request.peer
  local call = { method = request.method, path = "/v1/rate-limit", headers = headers }
  local answer, why = transport.call(options, call)
  if answer and answer.status ~= 401 then return relayed(answer) end
  warn("look-up", why or "the token is wrong")
  return unavailable()
end

-- The daemon's rate headers replace the application's, unless it gave none or the application
-- answers 429. `response` has set_header, add_header and clear_header, as kong.response does.
function limiter.add_headers(admission, status, response)
  if status == 429 or not next(admission.headers) then return end
  for _, name in ipairs(RATE_HEADERS) do
    local value = admission.headers[name]
    if value then response.set_header(name, value) else response.clear_header(name) end
  end
  if admission.headers[EXPOSED] then response.add_header(EXPOSED, admission.headers[EXPOSED]) end
end

local function send_settlement(options, body)
  local call = { method = "POST", path = "/v1/settle", body = body }
  local answer, why = transport.call(options, call)
  -- A ticket counts once, so a second try is safe.
  if not answer or answer.status >= 500 then answer, why = transport.call(options, call) end
  if not answer or (answer.status ~= 200 and answer.status ~= 409) then
    warn("settlement", why or "it answered " .. answer.status)
  end
end

local function send_settlements()
  while unsent_settlements[1] do
    local ok, err = pcall(send_settlement, unpack(table.remove(unsent_settlements)))
    if not ok then warn("settlement", err) end
  end
  settling_timers = settling_timers - 1
end

-- For the log phase, which has no sockets. So timers send it: only a few, as nginx drops those
-- beyond its limit.
function limiter.settle(options, admission, status)
  if not admission.ticket then return end
  local members = { ticket = admission.ticket }
  -- Without a status, nothing is refunded.
  if status ~= CLIENT_LEFT and status >= 100 and status <= 599 then members.status = status end
  unsent_settlements[#unsent_settlements + 1] = { options, json.encode(members) }
  if settling_timers < MAX_SETTLING_TIMERS and ngx.timer.at(0, send_settlements) then
    settling_timers = settling_timers + 1
  end
end

return limiter
