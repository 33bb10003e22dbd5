-- wrk's script. It walks the keys by a stride, so that each gets its turn and neighbours in time
-- are not neighbours in memory. A table of ready requests would slow wrk down as it grew.
local before_key, after_key, first_key, keys, stride, at
-- Credentials that are no numbered secrets come on standard input, one a line.
local listed = {}

function init(arguments)
  before_key, after_key = arguments[1], "\r\n\r\n"
  first_key, keys = tonumber(arguments[2]), tonumber(arguments[3])
  stride, at = tonumber(arguments[4]), tonumber(arguments[5])
  for credential in io.lines() do
    listed[#listed + 1] = before_key .. credential .. after_key
  end
end

function request()
  at = (at + stride) % keys
  return listed[at + 1] or before_key .. (first_key + at) .. after_key
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format('{"requests": %d, "us": %d, "p99_us": %d, "refused": %d, "failed": %d}',
    summary.requests, summary.duration, latency:percentile(99), errors.status,
    errors.connect + errors.read + errors.write + errors.timeout))
end
