-- Asks headgate about each request, since HAProxy has no directive for that. See haproxy.cfg.
--
-- It sets txn.headgate to "allowed" or "unanswered", or else sends the refusal. If this script fails,
-- the variable is left at "asking". A client may have caused that, so the request must not pass.

-- Every other header is sent, since any may be the daemon's key_header or ip_header.
local NOT_SENT = {
  ["connection"] = true, ["content-length"] = true, ["cookie"] = true, ["expect"] = true,
  ["headgate-token"] = true, ["host"] = true, ["keep-alive"] = true, ["te"] = true,
  ["trailer"] = true, ["transfer-encoding"] = true, ["upgrade"] = true,
}
-- HAProxy 2.6 crashes when its HTTP client is given more than tune.http.maxhdr lines, 101 by default.
local MAX_HEADERS_SENT = 85
local RATE_HEADERS = {
  "ratelimit", "ratelimit-policy", "ratelimit-limit", "ratelimit-remaining", "ratelimit-reset",
  "x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset",
}
local NOT_RELAYED = { ["connection"] = true, ["content-length"] = true, ["date"] = true }

-- HAProxy gives the lines of a header numbered from 0, and takes them numbered from 1.
-- Gives nil if there are too many: leaving one out could hide a key.
local function headers_to_send(txn)
  local sent, count = {}, 0
  for name, lines in pairs(txn.http:req_get_headers()) do
    if not NOT_SENT[name] then
      sent[name] = { table.concat(lines, ", ", 0, #lines) }
      count = count + 1
    end
  end
  sent["x-forwarded-method"] = { txn.sf:method() }
  sent["x-forwarded-uri"] = { txn.sf:pathq() }
  return count <= MAX_HEADERS_SENT and sent or nil
end

local function headers_to_relay(answer)
  local relayed = {}
  for name, lines in pairs(answer.headers or {}) do
    if not NOT_RELAYED[name] then relayed[name] = { lines[0] } end
  end
  return relayed
end

-- The HTTP client makes up a 502, 503 or 504 when it gets no answer. The daemon's own 503 is a
-- refusal, and says so in its type.
local function is_silence(status, headers)
  local content_type = headers["content-type"] or {}
  return status >= 502 and content_type[1] ~= "application/problem+json"
end

local function ask(txn, address, timeout_seconds)
  txn:set_var("txn.headgate", "asking")
  local sent = headers_to_send(txn)
  if not sent then return txn:done(txn:reply({ status = 431 })) end
  local timeout_ms = math.ceil(timeout_seconds * 1000)
  local max_delay_ms = timeout_ms * 2 // 3
  -- The HTTP client repeats a call that fails. By its id, the daemon charges it once.
  local parameters = string.format(";request_id=%s;max_delay_ms=%d", txn.sf:uuid(), max_delay_ms)
  local answer = core.httpclient():get({
    url = "http://" .. address .. "/v1/auth" .. parameters,
    headers = sent,
    timeout = timeout_ms,
  })
  local headers = headers_to_relay(answer)
  if answer.status == 204 then
    txn:set_priv(headers)
    txn:set_var("txn.headgate", "allowed")
  elseif is_silence(answer.status, headers) then
    txn:set_var("txn.headgate", "unanswered")
  elseif answer.status >= 400 then
    txn:done(txn:reply({ status = answer.status, headers = headers, body = answer.body }))
  end
end

-- The daemon's rate headers replace the application's, unless it gave none or the application
-- answers 429.
local function add_headers(txn)
  local headers = txn:get_priv() or {}
  if txn.f:status() == 429 then return end
  if headers["ratelimit-policy"] or headers["x-ratelimit-limit"] then
    for _, name in ipairs(RATE_HEADERS) do txn.http:res_del_header(name) end
  end
  for name, values in pairs(headers) do txn.http:res_add_header(name, values[1]) end
end

core.register_action("headgate", { "http-req" }, ask, 2)
core.register_action("headgate_headers", { "http-res" }, add_headers)
