-- The hosts of a fleet, scored by the microsecond at which each last had all of its history in Redis.
-- ARGV[1] is "since", which gives the time, and those of the last ARGV[2] seconds with their scores;
-- or "mark", which scores ARGV[2] and removes ARGV[3].

local hosts, kept_seconds = KEYS[1], 35 * 86400
local time = redis.call('TIME')

local function ago(seconds)
  return string.format('%.0f', (time[1] - seconds) * 1000000 + time[2])
end

if ARGV[1] == 'since' then
  local from = ago(math.min(tonumber(ARGV[2]), kept_seconds))
  return {ago(0),
          redis.call('ZRANGE', hosts, from, '+inf', 'BYSCORE', 'LIMIT', 0, 20000, 'WITHSCORES')}
end
redis.call('ZADD', hosts, ago(0), ARGV[2])
local stale = redis.call('ZRANGE', hosts, '-inf', ago(kept_seconds), 'BYSCORE', 'LIMIT', 0, 100)
redis.call('ZREM', hosts, ARGV[3], unpack(stale))
redis.call('EXPIRE', hosts, kept_seconds)
return {}
