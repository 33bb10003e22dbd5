-- Applies a batch of operations, at one instant of Redis's clock. script_call.cpp writes the
-- arguments, and works out each caller's figures from the values as they were before the batch.
--
--   KEYS     subjects and markers
--   ARGV[1]  the limits, packed
--   ARGV[2]  the operations, packed: each a head and its items
--   ARGV[3]  in tests only, the time
--   Reply    {time, {an outcome for each operation}, {each key's earlier value}}
--
-- Nothing is written before the end, so a batch that fails has changed nothing.

local LIMIT = '<c8BBddd' -- counter id, kind, shadow, count, capacity, period
local HEAD = '<BHHH' -- verb, times, marker's key or 0, items
local MARKING = '<dHc0' -- after a head with a marker: its life or its end, and the sender's name
local ITEM = '<HHdd' -- key, limit, amount; and a refund's receipt or a charge's condition
local RECORD = '<c8dddddH' -- counter id, expires_at, at, used, carried, overdrawn, leases
local ITEM_BYTES, RECORD_BYTES = 20, 50
local CHARGE, ADJUST = 1, 2 -- the other verb is reset
local REPORTED = -1 -- a condition; one above 0 is the shortest delay that refuses
local ALREADY_APPLIED, MARKED_BY_ANOTHER = 0, -1

local call = redis.call
local now = tonumber(ARGV[3])
if not now then
  local time = call('TIME')
  now = time[1] * 1e6 + time[2]
end

local program, position = ARGV[2], 1
local earlier = call('MGET', unpack(KEYS))
local limits, subjects, markers = {}, {}, {}

local function parse_limits(packed)
  local from = 1
  while from < #packed do
    local id, kind, shadow, count, capacity, period
    id, kind, shadow, count, capacity, period, from = unpack_bytes(LIMIT, packed, from)
    limits[#limits + 1] = {
      id = id, kind = kind, shadow = shadow == 1, count = count, capacity = capacity,
      period = period,
    }
  end
end

-- A value of another shape is not ours, and counts as empty.
local function parse_subject(packed)
  -- Made with room for the usual two counters, since growing a table is slow.
  local counters, count, from, size = {nil, nil}, 0, 1, #packed
  while size - from >= RECORD_BYTES - 1 do
    local id, expires_at, at, used, carried, overdrawn, lease_count, start =
      unpack_bytes(RECORD, packed, from)
    count, from = count + 1, start + lease_count * LEASE_BYTES
    counters[count] = {
      id = id, expires_at = expires_at, at = at, used = used, carried = carried,
      overdrawn = overdrawn, leases = from > start and sub(packed, start, from - 1) or '',
      changed = false,
    }
  end
  return from == size + 1 and counters or {}
end

local function next_item()
  local key, limit, amount, receipt, next_position = unpack_bytes(ITEM, program, position)
  limit, position = limits[limit], next_position
  local counters, id = subjects[key], limit.id
  if not counters then
    counters = parse_subject(earlier[key] or '')
    subjects[key] = counters
  end
  for index = 1, #counters do
    local counter = counters[index]
    if counter.id == id then return limit, counter, amount, receipt end
  end
  local counter = {
    id = id, expires_at = 0, at = 0, used = 0, carried = 0, overdrawn = 0, leases = '',
    changed = false,
  }
  counters[#counters + 1] = counter
  return limit, counter, amount, receipt
end

-- Admits as many of `times` identical requests as fit, and returns their number. Each item is read
-- on the way down, and charged on the way back.
local function charge(item_count, times)
  local limit, counter, amount, condition = next_item()
  local room, at, used, carried, leases = read(limit, counter, now)
  local fitting = times
  if condition == REPORTED then
    if limit.count == 0 then amount = 0 end
  elseif room < 1 or condition > 0 and delay_of(limit, counter, now, at, used, carried) >= condition then
    fitting = 0
  elseif room < amount * times then
    fitting = floor(room / amount)
  end
  if not limit.shadow then times = fitting end
  if item_count > 1 then times = charge(item_count - 1, times) end
  amount = amount * (fitting < times and fitting or times)
  if amount > 0 then take(amount, limit, counter, at, used, carried, leases) end
  return times
end

local function adjust(item_count)
  for _ = 1, item_count do
    local limit, counter, change, receipt = next_item()
    local _, at, used, carried, leases = read(limit, counter, now)
    if limit.count > 0 and change > 0 then
      take(change, limit, counter, at, used, carried, leases)
    elseif limit.count > 0 and change < 0 then
      give_back(-change, receipt, limit, counter, at, used, carried, leases)
    end
  end
end

local function reset(item_count)
  for _ = 1, item_count do
    local _, counter = next_item()
    counter.expires_at, counter.changed = 0, true
  end
end

-- A marker says that an operation has been applied: when that may be forgotten, and who sent it.
local function sender_of_marker(key)
  local marker = markers[key] or earlier[key]
  if marker and #marker >= 8 and unpack_bytes('<d', marker) > now then return sub(marker, 9) end
end

local function apply(verb, times, item_count, marker_key, time, sender)
  local marked_by = marker_key > 0 and sender_of_marker(marker_key)
  if verb == CHARGE then
    if marked_by then return MARKED_BY_ANOTHER end
    -- A dry run comes with no times: the host needs only the values.
    if times > 0 then times = charge(item_count, times) end
    if times > 0 and marker_key > 0 then markers[marker_key] = pack('<d', now + time) end
  elseif verb == ADJUST then
    if marked_by and marked_by ~= sender then return MARKED_BY_ANOTHER end
    -- Once its marker may be gone, nothing shows that it has not been applied.
    if marked_by or time <= now then return ALREADY_APPLIED end
    adjust(item_count)
    markers[marker_key] = pack('<d', time) .. sender
  else
    reset(item_count)
    if marker_key > 0 then markers[marker_key] = pack('<d', 0) end
  end
  return times
end

-- Formatting a number is slow, and the keys of a batch tend to expire in the same second.
local formatted_ends = {}
local function store(key, value, expires_at)
  if expires_at <= now then return call('DEL', KEYS[key]) end
  local second = expires_at - expires_at % 1e6
  local formatted = formatted_ends[second]
  if not formatted then
    formatted = string.format('%d', second / 1e3 + 1e3)
    formatted_ends[second] = formatted
  end
  call('SET', KEYS[key], value, 'PXAT', formatted)
end

local function store_subject(key, counters)
  local count = #counters
  for index = 1, count do
    if counters[index].changed then break elseif index == count then return end
  end
  local value, last_expiry = nil, 0
  for index = 1, count do
    local counter = counters[index]
    local expires_at, leases = counter.expires_at, counter.leases
    if expires_at > now then
      local record = pack(RECORD, counter.id, expires_at, counter.at, counter.used,
                          counter.carried, counter.overdrawn, #leases / LEASE_BYTES) .. leases
      value = value and value .. record or record
      if expires_at > last_expiry then last_expiry = expires_at end
    end
  end
  return store(key, value, last_expiry)
end

parse_limits(ARGV[1])
local outcomes, count = {}, 0
while position < #program do
  local verb, times, marker_key, item_count, after_head = unpack_bytes(HEAD, program, position)
  count, position = count + 1, after_head
  if verb == CHARGE and marker_key == 0 and times > 0 then
    outcomes[count] = charge(item_count, times)
  else
    local time, sender
    if marker_key > 0 then time, sender, position = unpack_bytes(MARKING, program, position) end
    local next_head = position + item_count * ITEM_BYTES
    outcomes[count] = apply(verb, times, item_count, marker_key, time, sender)
    position = next_head
  end
end
for key, marker in pairs(markers) do store(key, marker, (unpack_bytes('<d', marker))) end
for key, counters in pairs(subjects) do store_subject(key, counters) end
return {now, outcomes, earlier}
