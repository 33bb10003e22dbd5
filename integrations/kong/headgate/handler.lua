-- Asks headgate about each request, and settles it in the log phase.

local limiter = require("headgate.limiter")

-- Right after where rate-limiting runs, and so after authentication.
local Headgate = { PRIORITY = 909, VERSION = "0.2.0" }

-- The most that Kong gives. Leaving one out could hide a key.
local MAX_HEADERS = 1000

-- Kong's optional fields are nil or ngx.null.
local function text(value)
  return type(value) == "string" and value or nil
end

-- Everyone who fails to authenticate shares the anonymous consumer, and has no credential.
local function identity_of(conf)
  local credential = kong.client.get_credential()
  if not credential then return {} end
  local consumer = kong.client.get_consumer() or credential
  local identity = { user = text(consumer[conf.user_field]) or text(consumer.id) }
  for _, tag in ipairs(type(consumer.tags) == "table" and consumer.tags or {}) do
    identity.tier = tag:match("^headgate%-tier:(.+)") or identity.tier
    identity.tenant = tag:match("^headgate%-tenant:(.+)") or identity.tenant
  end
  return identity
end

local function respond(answer)
  return kong.response.exit(answer.status, answer.body, answer.headers)
end

function Headgate:access(conf)
  local headers, err = kong.request.get_headers(MAX_HEADERS)
  if err then return kong.response.exit(431) end
  local request = {
    method = kong.request.get_method(),
    -- Kong routes by this, even if the URL names another host.
    host = kong.request.get_header("host"),
    target = kong.request.get_path_with_query(),
    peer = kong.client.get_ip(),
    headers = headers,
  }
  local identity = identity_of(conf)
  if kong.request.get_path() == conf.status_path then
    return respond(limiter.limits(conf, request, {
      ["x-user-id"] = identity.user, ["x-tenant-id"] = identity.tenant, ["x-tier"] = identity.tier,
    }))
  end
  local decision = limiter.check(conf, request, identity)
  if not decision.allowed then return respond(decision) end
  kong.ctx.plugin.admission = decision
  if decision.delay_ms > 0 then ngx.sleep(decision.delay_ms / 1000) end
end

function Headgate:header_filter()
  local admission = kong.ctx.plugin.admission
  if admission then limiter.add_headers(admission, kong.response.get_status(), kong.response) end
end

function Headgate:log(conf)
  local admission = kong.ctx.plugin.admission
  if admission then limiter.settle(conf, admission, kong.response.get_status()) end
end

return Headgate
