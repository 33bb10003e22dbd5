-- Appends one entry to the fleet's log. Returns it without its records, or a word that says why
-- nothing was written. The last entry carries all the log's state, so no two keys can disagree.

local log, payloads, payload = KEYS[1], KEYS[2], KEYS[3]
local token, records, chunks, weight = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
local lowest_version, changes_keys = tonumber(ARGV[5]), ARGV[6] == '1'
local expected_keys_token = ARGV[7] -- '*': any
local covered_sequence, covered_token = tonumber(ARGV[8]), ARGV[9] -- 0 unless a checkpoint

local function whole(number) return string.format('%.0f', number) end

local function fields_of(entries)
  if not entries[1] then return nil end
  local fields, list = {sequence = tonumber(string.match(entries[1][1], '^%d+'))}, entries[1][2]
  for i = 1, #list, 2 do fields[list[i]] = list[i + 1] end
  return fields
end

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local head = fields_of(redis.call('XREVRANGE', log, '+', '-', 'COUNT', 1))
  or {sequence = 0, token = '', keys = '', version = 0, born = whole(now), weight = 0, base = '0'}

if expected_keys_token ~= '*' and expected_keys_token ~= head.keys then return 'overtaken' end
if chunks ~= '0' and redis.call('LLEN', payload) ~= tonumber(chunks) then return 'incomplete' end
local is_checkpoint = covered_sequence > 0
if is_checkpoint then
  local covered = fields_of(redis.call('XRANGE', log, ARGV[8], ARGV[8]))
  if not covered or covered.token ~= covered_token then return 'overtaken' end
end

local version = whole(math.max(now, head.version + 1, lowest_version))
local id = whole(head.sequence + 1) .. '-0'
local fields = {
  'token', token,
  'previous', head.token,
  'keys', changes_keys and token or head.keys,
  'version', version,
  'born', head.born,
  'weight', whole(is_checkpoint and weight or head.weight + weight),
  'base', is_checkpoint and whole(weight) or head.base,
  'covers', ARGV[8],
  'chunks', chunks,
}

-- The first write, since that is the one which a full Redis refuses.
redis.call('XADD', log, id, 'records', records, unpack(fields))
if chunks ~= '0' then
  redis.call('PERSIST', payload)
  redis.call('ZADD', payloads, version, token)
end
if is_checkpoint then redis.call('XTRIM', log, 'MINID', whole(covered_sequence + 1)) end
return {id, fields}
