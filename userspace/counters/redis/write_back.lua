-- Brings back the use that Redis has lost, from the snapshots that a host sends with each batch.
--
-- A snapshot is a counter as it stood at its last change, `at`. Redis already accounts for it if:
--   * the counter has been in Redis since then: created_at <= snapshot.at <= counter.at; or
--   * snapshot.at is no later than the counter's history record. That holds the last snapshot that was
--     written back, or an empty one from when a refund or a reset made the counter end sooner. Its
--     `created_at` is the instant of the last reset.
-- So however many hosts send a snapshot, and however often, it counts once.

-- Key, limit or 0, origin, and the instant from which a reset voids it. Then a record.
local SNAPSHOT, SNAPSHOT_HEAD_BYTES = '<HHBdc8dddddH', 13
local FROM_REDIS, FROM_MEMORY_STORE, FROM_BACKUP = 0, 1, 2 -- the other origin is an old name

local function history_in(records, id)
  local history = companion_in(records, id, HISTORY)
  if history.expires_at <= now then history.at, history.created_at = 0, UNDATED end
  return history
end

-- Snapshots up to `at`, which may live until `expires_at`, are out of date.
local function supersede(records, id, at, expires_at)
  local history = history_in(records, id)
  history.at, history.expires_at = math.max(history.at, at), math.max(history.expires_at, expires_at)
  history.used, history.carried, history.leases, history.changed = 0, 0, '', true
  return history
end

local function was_reset_since(history, at)
  return history.created_at > UNDATED and history.created_at >= at
end

local function in_use(limit, record) return limit.capacity - read(limit, record, now) end

-- As exceeds() in carried_use.cpp.
local function exceeds(snapshot, counter)
  if counter.expires_at <= now then return true end
  if #snapshot.leases > 0 and #counter.leases > 0 then
    local log = {kind = LEASES, capacity = 0, period = LONGEST_WAIT}
    return in_use(log, snapshot) > in_use(log, counter)
  end
  if snapshot.expires_at ~= counter.expires_at then return snapshot.expires_at > counter.expires_at end
  return snapshot.used > counter.used
end

local function replace(counter, snapshot)
  if counter.expires_at <= now then counter.created_at = now end
  copy_use(snapshot, counter)
  if snapshot.used == 0 and snapshot.carried == 0 then counter.expires_at = 0 end
  counter.changed = true
end

-- The counter was started after the snapshot, so its use comes on top.
local function add_lost_use(limit, counter, snapshot, history, may_lower)
  if may_lower and counter.at == history.at and counter.used == history.used then
    return replace(counter, snapshot)
  end
  local lost = in_use(limit, snapshot) - in_use(limit, history)
  local _, at, used, carried, leases = read(limit, counter, now)
  if lost > 0 then
    take(lost, limit, counter, at, used, carried, leases)
  elseif lost < 0 and may_lower and limit.kind ~= LEASES then
    lost = math.max(lost, -used)
    write(limit, counter, at, used + lost, carried, '', lost)
  end
end

-- Returns whether Redis lacked anything of the snapshot.
local function merge_snapshot(records, counter, limit, origin, as_of, snapshot)
  local history = history_in(records, snapshot.id)
  local is_news = snapshot.at > history.at
  if not is_news and origin ~= FROM_MEMORY_STORE and origin ~= FROM_BACKUP then return false end
  if was_reset_since(history, as_of) then return false end
  if origin ~= FROM_BACKUP and is_news and counter.expires_at > now and
      snapshot.at < counter.created_at and limit.count > 0 then
    add_lost_use(limit, counter, snapshot, history, origin == FROM_REDIS)
  elseif exceeds(snapshot, counter) then
    replace(counter, snapshot)
  else
    return false
  end
  if is_news then
    local expires_at = math.max(history.expires_at, snapshot.expires_at)
    copy_use(snapshot, history)
    history.expires_at, history.changed = expires_at, true
    if snapshot.used == 0 and snapshot.carried == 0 then -- an empty one has the last reset
      history.created_at = math.max(history.created_at, snapshot.created_at)
    end
  end
  return true
end

local function accounts_for(counter, snapshot_at)
  return counter.expires_at > now and counter.created_at <= snapshot_at and snapshot_at <= counter.at
end

-- Returns how many of the snapshots between two positions Redis lacked. The host is told the values
-- as they are afterwards. `open_records`, if given, are those of their one subject.
local function write_back(snapshots, from, to, open_records)
  local lacked = 0
  while from < to do
    local key, limit, origin, as_of, id, expires_at, at, _, _, _, lease_count, leases_start =
      unpack_bytes(SNAPSHOT, snapshots, from)
    local records = open_records or subjects[key] or load_subject(key)
    local counter = record_in(records, id)
    if not (origin == FROM_REDIS and accounts_for(counter, at)) and expires_at > now and
        merge_snapshot(records, counter, limits[limit], origin, as_of,
                     (parse_record(snapshots, from + SNAPSHOT_HEAD_BYTES))) then
      earlier[key], lacked = pack_subject(records) or false, lacked + 1
    end
    from = leases_start + lease_count * LEASE_BYTES
  end
  return lacked
end

