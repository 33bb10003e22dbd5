-- Adds entries to the history's catalog and removes others. Scores grow with each entry, so a host
-- reads only what is new. KEYS has the catalog, then a key for each entry. ARGV has the number of
-- additions, the name, bytes and lifetime in seconds of each, and the names of those to remove.

local catalog, additions = KEYS[1], tonumber(ARGV[1])

local time = redis.call('TIME')
local newest = redis.call('ZRANGE', catalog, -1, -1, 'WITHSCORES')[2]
local score = math.max(time[1] * 1000000 + time[2], tonumber(newest or 0))

local function add(name)
  score = score + 1
  redis.call('ZADD', catalog, string.format('%.0f', score), name)
end

-- Always the first entry. Its score shows that the catalog was lost and made again.
if not newest then add('created') end
for i = 1, additions do
  local name, bytes, seconds = ARGV[3 * i - 1], ARGV[3 * i], ARGV[3 * i + 1]
  if bytes ~= '' then redis.call('SET', KEYS[i + 1], bytes, 'EX', seconds) end
  add(name)
end
for i = additions + 2, #KEYS do
  redis.call('ZREM', catalog, ARGV[2 * additions + i])
  redis.call('UNLINK', KEYS[i])
end
return 1
