-- HTTP calls to the daemon from nginx's Lua module, over connections that are kept alive.
--
-- `options` has host, port, tls, token and timeout_ms.

local transport = {}

-- For each worker. Calls beyond the first figure wait, and beyond the second are shed.
local POOL = { pool_size = 128, backlog = 10000 }
-- Shorter than the daemon's idle time.
local IDLE_MS = 30000
-- The daemon hangs once it has been silent to this many health checks in a row.
local SILENT_PROBES = 2
-- Clients can cause any other error, by using up connections, descriptors or time.
local DOWN_ERRORS = {
  "connection refused", "no route to host", "unreachable", "no such file", "host not found",
  "name error", "certificate",
}

-- By address, while health checks are under way: how many went unanswered.
local silent_probes = {}

local function address_of(options)
  return options.host .. ":" .. options.port
end

local function connect(options, pool)
  local socket = ngx.socket.tcp()
  socket:settimeout(options.timeout_ms)
  local ok, err
  if options.host:find("^unix:") then
    ok, err = socket:connect(options.host, pool)
  else
    ok, err = socket:connect(options.host, options.port, pool)
  end
  if ok and options.tls then ok, err = socket:sslhandshake(false, options.host, true) end
  return ok and socket, err
end

local function request_text(options, call)
  local lines = { call.method .. " " .. call.path .. " HTTP/1.1", "Host: headgate" }
  for name, value in pairs(call.headers or {}) do
    lines[#lines + 1] = name .. ": " .. value:gsub("%c", " ")
  end
  if options.token then lines[#lines + 1] = "Headgate-Token: " .. options.token:match("%S+") end
  if call.body then lines[#lines + 1] = "Content-Length: " .. #call.body end
  return { table.concat(lines, "\r\n"), "\r\n\r\n", call.body }
end

-- The daemon gives every body a Content-Length.
local function read_answer(socket, method)
  local head, err = socket:receiveuntil("\r\n\r\n")()
  if not head then return nil, err end
  local answer = { status = tonumber(head:match("^HTTP/1%.%d (%d+)")), headers = {}, body = "" }
  if not answer.status then return nil, "the answer is not HTTP" end
  for name, value in head:gmatch("\n([^:\r]+): *([^\r]*)") do
    answer.headers[name:lower()] = value
  end
  local length = method ~= "HEAD" and tonumber(answer.headers["content-length"]) or 0
  if length > 0 then answer.body, err = socket:receive(length) end
  return answer.body and answer, err
end

local function exchange(socket, options, call)
  local answer
  local sent, err = socket:send(request_text(options, call))
  if sent then answer, err = read_answer(socket, call.method) end
  local headers = answer and answer.headers
  if headers and headers["connection"] ~= "close" and not headers["transfer-encoding"] then
    socket:setkeepalive(IDLE_MS)
  else
    socket:close()
  end
  return answer, err
end

local function probe_while_silent(_, options)
  local address = address_of(options)
  while not ngx.worker.exiting() do
    local socket, err = connect(options, { pool = "headgate health " .. address })
    if socket then
      err = select(2, exchange(socket, options, { method = "GET", path = "/healthz" }))
    end
    if err ~= "timeout" then break end
    silent_probes[address] = silent_probes[address] + 1
  end
  silent_probes[address] = nil
end

-- A flood can make a call late, so health checks decide, on a connection of their own.
local function start_probing(options)
  local address = address_of(options)
  if not silent_probes[address] and ngx.timer.at(0, probe_while_silent, options) then
    silent_probes[address] = 0
  end
end

local function shows_daemon_down(err)
  for _, words in ipairs(DOWN_ERRORS) do
    if err:lower():find(words, 1, true) then return true end
  end
  return false
end

-- `call` has method, path, headers and body. Gives the answer's status, headers and body; or nil,
-- the error, and whether the daemon is down.
function transport.call(options, call)
  if (silent_probes[address_of(options)] or 0) >= SILENT_PROBES then
    return nil, "it does not answer its health checks", true
  end
  local answer, socket, err
  repeat
    socket, err = connect(options, POOL)
    -- The daemon may have closed it while it was idle, as in a restart.
    local may_be_stale = socket and socket:getreusedtimes() > 0
    if socket then answer, err = exchange(socket, options, call) end
  until answer or not may_be_stale or err == "timeout"
  if answer then return answer end
  if err == "timeout" then start_probing(options) end
  return nil, err, not socket and shows_daemon_down(err)
end

return transport
