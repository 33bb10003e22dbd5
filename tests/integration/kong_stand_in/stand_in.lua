-- Runs the plugin as Kong 3.10 does, with the calls of its PDK that the plugin uses.

local json = require("cjson")
local handler = require("kong.plugins.headgate.handler")
local schema = require("kong.plugins.headgate.schema")

-- A call in a phase for which Kong does not allow it is an error there too.
local function only_in(phases, call)
  return function(...)
    assert(phases:find(ngx.get_phase(), 1, true), "called in the wrong phase")
    return call(...)
  end
end

kong = {
  ctx = setmetatable({}, { __index = function() return ngx.ctx end }),
  client = {
    get_ip = function() return ngx.var.remote_addr end,
    get_consumer = function() return ngx.ctx.authenticated_consumer end,
    get_credential = function() return ngx.ctx.authenticated_credential end,
  },
  request = {
    get_method = ngx.req.get_method,
    get_headers = ngx.req.get_headers,
    get_header = function(name) return ngx.var["http_" .. name] end,
    get_path = function() return ngx.var.uri end,
    get_path_with_query = function() return ngx.var.request_uri end,
  },
  response = {
    get_status = only_in("header_filter log", function() return ngx.status end),
    set_header = only_in("access header_filter", function(name, value)
      ngx.header[name] = value
    end),
    clear_header = only_in("access header_filter", function(name) ngx.header[name] = nil end),
    add_header = only_in("access header_filter", require("ngx.resp").add_header),
    exit = only_in("access header_filter", function(status, body, headers)
      ngx.status = status
      for name, value in pairs(headers or {}) do ngx.header[name] = value end
      ngx.header["content-length"] = body and #body or 0
      if body then ngx.print(body) end
      return ngx.exit(status)
    end),
  },
}

local stand_in, conf = {}, {}

function stand_in.configure(given)
  for _, field in ipairs(schema.fields[2].config.fields) do
    local name, attributes = next(field)
    conf[name], given[name] = given[name] or attributes.default, nil
  end
  assert(not next(given), "the schema lacks a field")
end

-- This header takes the place of a plugin that authenticates.
function stand_in.access()
  local authenticated = json.decode(ngx.var.http_authenticated or "{}")
  ngx.ctx.authenticated_consumer = authenticated.consumer
  ngx.ctx.authenticated_credential = authenticated.credential
  return handler:access(conf)
end

function stand_in.header_filter() handler:header_filter(conf) end

function stand_in.log() handler:log(conf) end

return stand_in
