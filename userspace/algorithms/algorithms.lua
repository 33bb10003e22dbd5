-- The arithmetic of live_counter.cpp, as far as it changes a counter. The reasons are
-- given there. Times are microseconds since the epoch, and every number is a whole one below 2^53.

local floor, pack, unpack_bytes, sub = math.floor, struct.pack, struct.unpack, string.sub

-- The kinds of limit. 0 is a fixed window.
local BUCKET, CALENDAR_MONTH, SLIDING_WINDOW, LEASES = 1, 2, 3, 4
local DAY = 86400e6
local MAX_USED = 1e15
local LONGEST_WAIT = 36500 * DAY
local EXACT_LEASES = 1000
local LEASE, LEASE_BYTES = '<dd', 16
-- What `created_at` holds when it is no instant. Release 0.1.0 wrote at most MAX_USED there.
local NO_QUOTA, UNDATED = MAX_USED + 1, MAX_USED + 2

-- Quotient and remainder of (left * right + addend) / divisor, where all but `left` are below 2^46.
-- A product that a double cannot hold is divided five bits of `left` at a time.
local function multiply_divide(left, right, addend, divisor)
  local product = left * right + addend
  if product < 2 ^ 51 then
    local remainder = product % divisor
    return (product - remainder) / divisor, remainder
  end
  local quotient, remainder = 0, 0
  for shift = 50, 0, -5 do
    local part = remainder * 32 + floor(left / 2 ^ shift) % 32 * right
    remainder = part % divisor
    quotient = quotient * 32 + (part - remainder) / divisor
  end
  local part = remainder + addend
  remainder = part % divisor
  quotient = quotient + (part - remainder) / divisor
  if quotient >= LONGEST_WAIT then return LONGEST_WAIT, 0 end
  return quotient, remainder
end

local function first_day_of_year(year)
  local leap_days = floor((year - 1969) / 4) - floor((year - 1901) / 100) + floor((year - 1601) / 400)
  return 365 * (year - 1970) + leap_days
end

local function month_end(at)
  local today = floor(at / DAY)
  local year = 1970 + floor(today / 366)
  while first_day_of_year(year + 1) <= today do year = year + 1 end
  local day = first_day_of_year(year)
  local february = first_day_of_year(year + 1) - day - 337
  for _, length in ipairs({31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31}) do
    day = day + length
    if day > today then break end
  end
  return day * DAY
end

-- Only the host knows the time zones, so it sends a calendar's turns: the ends of the windows that
-- follow turns[1]. They miss `at` only before the host has first heard Redis's time.
local function next_turn(turns, at)
  if at < turns[1] then return end
  for index = 2, #turns do
    if turns[index] > at then return turns[index] end
  end
end

local function window_end(limit, at)
  local turn = limit.turns and next_turn(limit.turns, at)
  if turn then return turn end
  if limit.kind == CALENDAR_MONTH then return month_end(at) end
  return at - at % limit.period + limit.period
end

local function pull_back(limit, counter, now)
  local ahead = counter.at - now
  local shift = ahead - ahead % limit.period
  counter.at, counter.expires_at = counter.at - shift, counter.expires_at - shift
  counter.created_at = math.min(counter.created_at, counter.at)
  if limit.turns then counter.expires_at = window_end(limit, counter.at) end
  local leases = {}
  for position = 1, #counter.leases, LEASE_BYTES do
    local ends_at, amount = unpack_bytes(LEASE, counter.leases, position)
    leases[#leases + 1] = pack(LEASE, ends_at - shift, amount)
  end
  counter.leases, counter.changed = table.concat(leases), true
end

-- Returns the room that is left, and the counter as it stands now: at, used, carried and leases.
-- Those four travel as values, since a table would cost more than the arithmetic.
local function read(limit, counter, now)
  local capacity = limit.capacity
  if now >= counter.expires_at then return capacity, now, 0, 0, '' end
  local at, since, used, kind = now, counter.at, counter.used, limit.kind
  if since > now then
    if since - now >= limit.period then pull_back(limit, counter, now) end
    at, since = counter.at, counter.at
  end
  if kind == BUCKET then
    local carried, period = counter.carried, limit.period
    local earned, progress =
      multiply_divide(at - since, limit.count, carried < period and carried or 0, period)
    if earned >= used then return capacity, at, 0, 0, '' end
    return capacity - used + earned, at, used - earned, progress, ''
  elseif kind < SLIDING_WINDOW then
    return capacity - used, at, used, 0, ''
  elseif kind == SLIDING_WINDOW then
    local carried, period = counter.carried, limit.period
    if at >= window_end(limit, since) then used, carried = 0, used end
    local overlap = multiply_divide(carried, window_end(limit, at) - at, period - 1, period)
    return capacity - overlap - used, at, used, carried, ''
  end
  local leases, position = counter.leases, 1
  while position < #leases do
    local ends_at, amount = unpack_bytes(LEASE, leases, position)
    if ends_at > at then break end
    used, position = used - amount, position + LEASE_BYTES
  end
  return capacity - used, at, used, 0, position == 1 and leases or sub(leases, position)
end

-- So that no host writes the counter back once it has ended sooner. It may have been a quota only
-- until an override shortened its period.
local function note_shortening(limit, counter)
  if limit.is_quota or counter.created_at > UNDATED then
    counter.shortened_from = math.max(counter.expires_at, counter.shortened_from or 0)
  end
end

-- For a fixed window in use that does not end at limit.ends_at.
local function move_window(limit, counter, at)
  local ends_at = window_end(limit, at)
  if ends_at == counter.expires_at then return end
  if ends_at < counter.expires_at then note_shortening(limit, counter) end
  counter.expires_at, counter.changed = ends_at, true
end

-- `change` is what a bucket's `used` has just gained or lost.
local function write(limit, counter, at, used, carried, leases, change)
  local kind, expires_at = limit.kind, counter.expires_at
  if used == 0 then
    expires_at = carried > 0 and window_end(limit, at) or 0
  elseif kind == BUCKET then
    local period, count = limit.period, limit.count
    expires_at = at + multiply_divide(used - 1, period, period - carried + count - 1, count)
    if used - change > limit.capacity then
      local added = multiply_divide(math.max(change, 0), period, count - 1, count)
      expires_at = math.min(expires_at, counter.expires_at + added)
    end
  elseif kind < SLIDING_WINDOW then
    if at >= expires_at then expires_at = window_end(limit, at) end
  elseif kind == SLIDING_WINDOW then
    expires_at = window_end(limit, at) + limit.period
  else
    expires_at = unpack_bytes(LEASE, leases, #leases - LEASE_BYTES + 1)
  end
  if at >= counter.expires_at then
    counter.created_at = limit.is_quota and at or NO_QUOTA
  elseif expires_at < counter.expires_at then
    note_shortening(limit, counter)
  end
  counter.expires_at, counter.at, counter.used, counter.carried = expires_at, at, used, carried
  counter.leases, counter.changed = leases, true
end

-- How long a leaky bucket would delay a charge.
local function delay_of(limit, counter, now, at, used, carried)
  if used == 0 then return 0 end
  local period, count = limit.period, limit.count
  local drained_at = at + multiply_divide(used - 1, period, period - carried + count - 1, count)
  return math.min(drained_at, counter.expires_at) - now
end

local function with_lease_added(leases, at, period, amount)
  local ends_at = at + period
  if #leases > 0 then
    local last_ends_at, last_amount = unpack_bytes(LEASE, leases, #leases - LEASE_BYTES + 1)
    if last_ends_at >= ends_at then
      return sub(leases, 1, -LEASE_BYTES - 1) .. pack(LEASE, last_ends_at, last_amount + amount)
    end
  end
  if #leases >= EXACT_LEASES * LEASE_BYTES then
    local grain = floor(period / EXACT_LEASES) + 1
    ends_at = ends_at + grain - 1 - (ends_at - 1) % grain
  end
  return leases .. pack(LEASE, ends_at, amount)
end

local function take(amount, limit, counter, at, used, carried, leases)
  if amount > MAX_USED - used then amount = MAX_USED - used end
  if limit.kind == LEASES then leases = with_lease_added(leases, at, limit.period, amount) end
  return write(limit, counter, at, used + amount, carried, leases, amount)
end

-- Returns the leases, and by how much they are less; nothing if the receipt names none.
local function with_lease_shortened(leases, receipt, amount)
  if receipt < 0 then -- see receipt_of_first_slot_since()
    for position = 1, #leases, LEASE_BYTES do
      local ends_at = unpack_bytes(LEASE, leases, position)
      if ends_at >= -receipt then return with_lease_shortened(leases, ends_at, amount) end
    end
    return
  end
  -- Most settlements are of recent charges.
  for position = #leases - LEASE_BYTES + 1, 1, -LEASE_BYTES do
    local ends_at, held = unpack_bytes(LEASE, leases, position)
    if ends_at < receipt then return end
    if ends_at == receipt then
      local rest = held > amount and pack(LEASE, ends_at, held - amount) or ''
      return sub(leases, 1, position - 1) .. rest .. sub(leases, position + LEASE_BYTES),
        math.min(held, amount)
    end
  end
end

local function refund(amount, receipt, limit, counter, at, used, carried, leases)
  local lessened = math.max(0, used - amount)
  if limit.kind == LEASES then
    local shortened, freed = with_lease_shortened(leases, receipt, amount)
    if shortened then write(limit, counter, at, used - freed, 0, shortened) end
  elseif limit.kind == BUCKET then
    if at >= receipt then return end
    local held = multiply_divide(receipt - at - 1, limit.count, 0, limit.period) + 1
    local refunded = math.min(amount, held, used)
    write(limit, counter, at, used - refunded, used > refunded and carried or 0, '', -refunded)
  elseif limit.kind ~= SLIDING_WINDOW then
    if at < receipt and receipt == counter.expires_at then
      write(limit, counter, at, lessened, 0, '')
    end
  elseif receipt == window_end(limit, at) then
    write(limit, counter, at, lessened, carried, '')
  elseif receipt == window_end(limit, at) - limit.period then
    write(limit, counter, at, used, math.max(0, carried - amount), '')
  end
end

