-- Applies a batch of operations, at one instant of Redis's clock. script_call.cpp writes the
-- arguments, and works out each caller's values from the values as they were before the batch.
--
--   KEYS     subjects and markers
--   ARGV[1]  the limits, packed
--   ARGV[2]  the operations, packed: each a head and its items
--   ARGV[3]  the quotas of these subjects as the host knows them, packed
--   ARGV[4]  the host's clocks, packed
--   ARGV[5]  the lists of items that lone charges share, packed
--   ARGV[6]  the lone charges, packed
--   Reply    {time, {an outcome for each operation}, {each key's earlier value},
--             quotas written back, Redis's own time,
--             the sum over the lone charges of key times outcome, by which the host checks its own}
--
-- A lone charge has no marker, and one subject that nothing else in the batch touches. Most charges
-- are such, and most of their time would go into reading arguments and making tables.
--
-- Nothing is written before the end, so a batch that fails has changed nothing.

local HEAD = '<BHHH' -- verb, times, marker's key or 0, items
local MARKING = '<dHc0' -- after a head with a marker: its life or its end, and the sender's name
local SETTLING = '<dHH' -- then, to adjust: the instant of the charge, a bitmap's key or 0, the bit
local ITEM = '<HHdd' -- key, limit, amount; and a refund's receipt or a charge's condition
-- Key, times, its first shared item, items; the counter id and `at` of its only snapshot, or else
-- zeros; and the bytes of its snapshots, which follow.
local LONE_CHARGE = '<HHHHc8dI4'
local ITEM_BYTES = 20
local REPEAT_MARKER = '<dBd' -- its end, repeats, the instant of the charge; the ticket, the receipts
local CHARGE, ADJUST, RESET, MARK_SETTLED = 1, 2, 3, 5 -- the other verb does nothing
local REPORTED = -1 -- a condition; one above 0 is the shortest delay that refuses
local ALREADY_APPLIED, MARKED_BY_ANOTHER = 0, -1
local MAX_REPEATS = 3
-- Once a ticket has its bit, its marker serves only repeats, and the hosts of release 0.1.0.
local TICKET_MARKER_LIFE = 60e6

local program, position = ARGV[2], 1
local markers = {}

local function next_item()
  local key, limit, amount, receipt, next_position = unpack_bytes(ITEM, program, position)
  limit, position = limits[limit], next_position
  local records = subjects[key] or load_subject(key)
  return limit, record_in(records, limit.id), amount, receipt, records
end

-- Admits as many of `times` identical requests as fit, and returns their number. Each item is read
-- on the way down, and charged on the way back. `receipts`, if given, gets those of the last first.
-- A lone charge brings its first shared `item` and its subject's `records`.
local function charge(item_count, times, receipts, item, records)
  local limit, counter, amount, condition
  if item then
    limit, amount, condition, item = item.limit, item.amount, item.condition, item.next
    counter = record_in(records, limit.id)
  else
    limit, counter, amount, condition = next_item()
  end
  local room, at, used, carried, leases = read(limit, counter, now)
  if limit.ends_at and used > 0 and limit.ends_at ~= counter.expires_at then
    move_window(limit, counter, at)
  end
  local fitting = times
  if condition == REPORTED then
    if limit.count == 0 then amount = 0 end
  elseif room < 1 or
      condition > 0 and delay_of(limit, counter, now, at, used, carried) >= condition then
    fitting = 0
  elseif room < amount * times then
    fitting = floor(room / amount)
  end
  if not limit.shadow then times = fitting end
  if item_count > 1 then times = charge(item_count - 1, times, receipts, item, records) end
  amount = amount * (fitting < times and fitting or times)
  if amount > 0 then take(amount, limit, counter, at, used, carried, leases) end
  if receipts then
    local receipt = limit.kind == SLIDING_WINDOW and window_end(limit, at) or counter.expires_at
    receipts[item_count] = pack('<d', amount > 0 and receipt or 0)
  end
  return times
end

-- A marker begins with the instant at which it may be forgotten.
local function live_marker(key)
  local marker = markers[key] or earlier[key]
  if marker and #marker >= 8 and unpack_bytes('<d', marker) > now then return marker end
end

-- The outcome of a repeat is its marker. A dry run comes with no times.
local function charge_unless_repeated(item_count, times, marker_key, life, ticket)
  local marker = marker_key > 0 and live_marker(marker_key)
  local repeats = marker and string.byte(marker, 9)
  if repeats and repeats < MAX_REPEATS then
    if times > 0 then
      markers[marker_key] = sub(marker, 1, 8) .. string.char(repeats + 1) .. sub(marker, 10)
    end
    return marker
  end
  if times == 0 then return 0 end
  local receipts = {}
  times = charge(item_count, times, #ticket > 0 and receipts)
  if times > 0 and not marker then
    markers[marker_key] = pack(REPEAT_MARKER, now + life, 0, now) .. ticket .. table.concat(receipts)
  end
  return times
end

local function adjust(item_count, charged_at)
  for _ = 1, item_count do
    local limit, counter, change, receipt, records = next_item()
    if change >= 0 or not was_reset_since(history_in(records, limit.id), charged_at) then
      local _, at, used, carried, leases = read(limit, counter, now)
      if limit.ends_at and used > 0 then move_window(limit, counter, at) end
      if limit.count > 0 and change > 0 then
        take(change, limit, counter, at, used, carried, leases)
      elseif limit.count > 0 and change < 0 then
        refund(-change, receipt, limit, counter, at, used, carried, leases)
      end
    end
  end
end

-- Returns false if it was set already.
local function set_bit(key, index, expires_at)
  local bitmap = live_marker(key) or pack('<d', 0)
  local place, mask = 9 + floor(index / 8), 2 ^ (index % 8)
  if #bitmap < place then bitmap = bitmap .. string.rep('\0', place - #bitmap) end
  local byte = string.byte(bitmap, place)
  if floor(byte / mask) % 2 == 1 then return false end
  markers[key] = pack('<d', math.max(expires_at, (unpack_bytes('<d', bitmap)))) ..
    sub(bitmap, 9, place - 1) .. string.char(byte + mask) .. sub(bitmap, place + 1)
  return true
end

-- Its marker says who has applied it.
local function adjust_once(item_count, marker_key, expires_at, sender, charged_at, bitmap_key, index)
  local marker = live_marker(marker_key)
  if marker and sub(marker, 9) ~= sender then return MARKED_BY_ANOTHER end
  -- Once its marker may be gone, nothing shows that it has not been applied.
  if marker or expires_at <= now then return ALREADY_APPLIED end
  if bitmap_key > 0 then
    if not set_bit(bitmap_key, index, expires_at) then return MARKED_BY_ANOTHER end
    expires_at = math.min(expires_at, now + TICKET_MARKER_LIFE)
  end
  adjust(item_count, charged_at)
  markers[marker_key] = pack('<d', expires_at) .. sender
  return 1
end

-- The history outlives the tickets, and the use that some host has yet to carry over.
local function reset(item_count)
  for _ = 1, item_count do
    local limit, counter, _, _, records = next_item()
    local expires_at = limit.kind == SLIDING_WINDOW and window_end(limit, now) + limit.period or
      math.max(window_end(limit, now), now + limit.period)
    supersede(records, limit.id, math.max(now, counter.at),
              math.max(expires_at, counter.expires_at)).created_at = now
    counter.expires_at, counter.changed = 0, true
  end
end

local function apply(verb, times, item_count, marker_key)
  local time, sender, charged_at, bitmap_key, index
  if marker_key > 0 then time, sender, position = unpack_bytes(MARKING, program, position) end
  if verb == ADJUST or verb == MARK_SETTLED then
    charged_at, bitmap_key, index, position = unpack_bytes(SETTLING, program, position)
  end
  local next_head, outcome = position + item_count * ITEM_BYTES, 1
  if verb == CHARGE then
    outcome = charge_unless_repeated(item_count, times, marker_key, time, sender)
  elseif verb == ADJUST then
    outcome = adjust_once(item_count, marker_key, time, sender, charged_at, bitmap_key, index)
  elseif verb == MARK_SETTLED then
    set_bit(bitmap_key, index, time)
  elseif verb == RESET then
    reset(item_count)
    if marker_key > 0 then markers[marker_key] = pack('<d', 0) end
  end
  position = next_head
  return outcome
end

-- Returns whether the subject has to be stored.
local function finish_subject(records)
  local changed = false
  for index = 1, #records do
    local record = records[index]
    changed = changed or record.changed
    if record.shortened_from then
      supersede(records, record.id, record.at, record.shortened_from)
      record.shortened_from = nil
    end
  end
  return changed
end

local written_back = write_back(ARGV[3], 1, #ARGV[3])
local outcomes, count = {}, 0
while position < #program do
  local verb, times, marker_key, item_count, after_head = unpack_bytes(HEAD, program, position)
  count, position = count + 1, after_head
  if verb == CHARGE and marker_key == 0 and times > 0 then
    outcomes[count] = charge(item_count, times)
  else
    outcomes[count] = apply(verb, times, item_count, marker_key)
  end
end

local shared_items = {}
for index = #ARGV[5] / ITEM_BYTES, 1, -1 do
  local _, limit, amount, condition = unpack_bytes(ITEM, ARGV[5], (index - 1) * ITEM_BYTES + 1)
  shared_items[index] =
    {limit = limits[limit], amount = amount, condition = condition, next = shared_items[index + 1]}
end
local lone_charges, from, lone_sum = ARGV[6], 1, 0
local reused_records, new_values, new_expiries = {}, {}, {}
while from < #lone_charges do
  local key, times, first_item, item_count, known_id, known_at, snapshot_bytes, snapshots_from =
    unpack_bytes(LONE_CHARGE, lone_charges, from)
  local stored_until, known = reload_subject(reused_records, earlier[key] or '', known_id)
  local records = stored_until and reused_records or load_subject(key)
  from = snapshots_from + snapshot_bytes
  if snapshot_bytes > 0 and not (known and accounts_for(known, known_at)) then
    written_back = written_back + write_back(lone_charges, snapshots_from, from, records)
  end
  lone_sum = lone_sum + key * charge(item_count, times, nil, shared_items[first_item], records)
  if stored_until and finish_subject(records) then
    local value, expires_at = pack_subject(records)
    new_values[key] = value or false
    if expires_at ~= stored_until or not value or clock_error > 0 then new_expiries[key] = expires_at end
  end
end

for key, marker in pairs(markers) do store(key, marker, (unpack_bytes('<d', marker))) end
for key, value in pairs(new_values) do
  if new_expiries[key] then
    store(key, value, new_expiries[key])
  else
    call('SET', KEYS[key], value, 'KEEPTTL')
  end
end
for key, records in pairs(subjects) do
  if finish_subject(records) then store(key, pack_subject(records)) end
end
return {now, outcomes, earlier, written_back, redis_time, lone_sum}
