-- The time, the limits, and the values of the keys. stored_subject.cpp reads the same records.

local CLOCK = '<ddd' -- the host's estimate of Redis's time or 0, the host's own time, the tolerance
-- Counter id, kind, shadow, is a quota, count, capacity, period, and whether its turns follow.
local LIMIT, TURNS = '<c8BBBdddB', '<dddd'
local RECORD = '<c8dddddH' -- id, expires_at, at, used, carried, created_at, leases
local RECORD_BYTES = 50
-- Added to the last byte of a counter's id, these name the records that go with it.
local HISTORY, FORMER_USE = 1, 16

local call = redis.call
local redis_time = call('TIME')
redis_time = redis_time[1] * 1e6 + redis_time[2]
local now = redis_time
do -- A step of Redis's clock counts once the host believes it. See redis_clock.hpp.
  local estimate, host_time, tolerance = unpack_bytes(CLOCK, ARGV[4])
  if estimate > 0 and math.min(math.abs(now - estimate), math.abs(now - host_time)) > tolerance then
    now = estimate
  end
end

local earlier = call('MGET', unpack(KEYS))
local limits, subjects = {}, {}

do
  local packed, from = ARGV[1], 1
  while from < #packed do
    local id, kind, shadow, is_quota, count, capacity, period, has_turns, turns, ends_at
    id, kind, shadow, is_quota, count, capacity, period, has_turns, from =
      unpack_bytes(LIMIT, packed, from)
    if has_turns == 1 then
      turns = {unpack_bytes(TURNS, packed, from)}
      from = table.remove(turns)
      ends_at = next_turn(turns, now)
    elseif kind == 0 then
      ends_at = now - now % period + period
    end
    limits[#limits + 1] = {
      id = id, kind = kind, shadow = shadow == 1, is_quota = is_quota == 1, count = count,
      capacity = capacity, period = period, turns = turns,
      ends_at = ends_at or false, -- of the fixed window that `now` lies in
    }
  end
end

-- Returns the record and the position after it.
local function parse_record(packed, from)
  local id, expires_at, at, used, carried, created_at, lease_count, start =
    unpack_bytes(RECORD, packed, from)
  from = start + lease_count * LEASE_BYTES
  return {
    id = id, expires_at = expires_at, at = at, used = used, carried = carried,
    created_at = created_at, leases = from > start and sub(packed, start, from - 1) or '',
    changed = false,
  }, from
end

-- Adds an empty one if there is none.
local function record_in(records, id)
  for index = 1, #records do
    local record = records[index]
    if record.id == id then return record end
  end
  local record = {
    id = id, expires_at = 0, at = 0, used = 0, carried = 0, created_at = UNDATED, leases = '',
    changed = false,
  }
  records[#records + 1] = record
  return record
end

local function companion_in(records, id, which)
  return record_in(records, sub(id, 1, 7) .. string.char((string.byte(id, 8) + which) % 256))
end

local function copy_use(from, to)
  to.expires_at, to.at, to.used, to.carried = from.expires_at, from.at, from.used, from.carried
  to.leases = from.leases
end

-- Release 0.1.0 counted the users of all tenants under "user:ID". That use is set aside for them
-- before this release adds to it.
local function take_over(key, records, counter)
  counter.created_at = UNDATED
  if string.find(KEYS[key], '{s:user:', 1, true) then
    copy_use(counter, companion_in(records, counter.id, FORMER_USE))
  end
end

-- A value of another shape is not ours, and counts as empty.
local function load_subject(key)
  local packed = earlier[key] or ''
  -- Made with room for the usual two counters, since growing a table is slow.
  local records, count, from, size = {nil, nil}, 0, 1, #packed
  while size - from >= RECORD_BYTES - 1 do
    count = count + 1
    records[count], from = parse_record(packed, from)
  end
  if from ~= size + 1 then records, count = {}, 0 end
  for index = 1, count do
    if records[index].created_at <= MAX_USED then take_over(key, records, records[index]) end
  end
  subjects[key] = records
  return records
end

-- The same into records that are used again and again, since making tables is slow. Returns when
-- the last of them ends, and the record with the wanted id; or nothing for a value that takes more
-- care.
local function reload_subject(records, packed, wanted_id)
  local count, from, size, last_expiry, wanted = 0, 1, #packed, 0, nil
  while size - from >= RECORD_BYTES - 1 do
    local id, expires_at, at, used, carried, created_at, lease_count, after =
      unpack_bytes(RECORD, packed, from)
    if lease_count > 0 or created_at <= MAX_USED then return end
    count, from = count + 1, after
    local record = records[count] or record_in(records, false) -- which adds one
    record.id, record.expires_at, record.at, record.used = id, expires_at, at, used
    record.carried, record.created_at, record.leases, record.changed = carried, created_at, '', false
    if expires_at > last_expiry then last_expiry = expires_at end
    if id == wanted_id then wanted = record end
  end
  for index = #records, count + 1, -1 do records[index] = nil end
  if from > size then return last_expiry, wanted end
end

-- Returns the value, or nil if no record is live; and when the last one ends.
local function pack_subject(records)
  local value, last_expiry = nil, 0
  for index = 1, #records do
    local record = records[index]
    local expires_at, leases = record.expires_at, record.leases
    if expires_at > now then
      local packed = pack(RECORD, record.id, expires_at, record.at, record.used, record.carried,
                          record.created_at, #leases / LEASE_BYTES)
      value = value and value .. packed .. leases or packed .. leases
      if expires_at > last_expiry then last_expiry = expires_at end
    end
  end
  return value, last_expiry
end

-- Redis expires keys by its own clock, also while that is wrongly ahead.
local clock_error = math.max(0, redis_time - now)
-- Formatting a number is slow, and the keys of a batch tend to expire in the same second.
local formatted_ends = {}
local function store(key, value, expires_at)
  if expires_at <= now then return call('DEL', KEYS[key]) end
  expires_at = expires_at + clock_error
  local second = expires_at - expires_at % 1e6
  local formatted = formatted_ends[second]
  if not formatted then
    formatted = string.format('%d', second / 1e3 + 1e3)
    formatted_ends[second] = formatted
  end
  call('SET', KEYS[key], value, 'PXAT', formatted)
end

