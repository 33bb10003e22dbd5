-- The handlers of nginx's phases. See integrations/nginx/README.md.

local json = require("cjson")
local limiter = require("headgate.limiter")

local handlers = {}

local options = {
  host = "127.0.0.1",
  port = 7429,
  tls = false,
  timeout_ms = 3000,
  on_failure = "allow",
  key_header = "X-API-Key",
  ip_header = "X-Forwarded-For",
}

local response = {}
function response.set_header(name, value) ngx.header[name] = value end
function response.clear_header(name) ngx.header[name] = nil end
function response.add_header(name, value)
  local lines = ngx.header[name]
  lines = type(lines) == "table" and lines or { lines }
  lines[#lines + 1] = value
  ngx.header[name] = lines
end

local function this_request()
  return {
    method = ngx.req.get_method(),
    host = ngx.var.host,
    target = ngx.var.request_uri,
    peer = ngx.var.remote_addr,
    headers = ngx.req.get_headers(0),
  }
end

-- It is kept in a variable, since an internal redirect empties ngx.ctx.
local function admission()
  local text = assert(ngx.var.headgate_admission, "$headgate_admission is not declared")
  return text ~= "" and json.decode(text)
end

local function respond(answer)
  ngx.status = answer.status
  for name, value in pairs(answer.headers) do ngx.header[name] = value end
  ngx.header["content-length"] = #answer.body
  ngx.print(answer.body)
  return ngx.exit(ngx.HTTP_OK)
end

function handlers.configure(given)
  for name, value in pairs(given) do
    local expected = name == "token" and "string" or type(options[name])
    assert(expected ~= "nil", "headgate: there is no option " .. name)
    assert(type(value) == expected, "headgate: " .. name .. " must be a " .. expected)
    options[name] = value
  end
  assert(options.on_failure == "allow" or options.on_failure == "deny",
    'headgate: on_failure must be "allow" or "deny"')
end

-- `members` are added to the check, such as a user whom nginx has authenticated.
function handlers.access(members)
  if admission() then return end
  local decision = limiter.check(options, this_request(), members or {})
  if not decision.allowed then return respond(decision) end
  ngx.var.headgate_admission = json.encode(decision)
  if decision.delay_ms > 0 then ngx.sleep(decision.delay_ms / 1000) end
end

function handlers.header_filter()
  local admitted = not ngx.is_subrequest and admission()
  if admitted then limiter.add_headers(admitted, ngx.status, response) end
end

function handlers.log()
  local admitted = not ngx.is_subrequest and admission()
  if admitted then limiter.settle(options, admitted, ngx.status) end
end

function handlers.show_limits()
  return respond(limiter.limits(options, this_request(), {}))
end

return handlers
