-- The issued keys. `base.py` describes each operation. Unlike elsewhere, times here are seconds.
--
--   keys                 the id of each key, by the microsecond of its last change
--   keys-ending          the same ids, by `kept_until`
--   key:<id>             the fields of a `StoredKey`
--   keys-of:<group>      the ids in one pool or of one owner, by `kept_until`

local changed, ending = KEYS[1], KEYS[2]
local FIELDS = { "body", "pool", "owner", "kept_until", "revoked_at", "revoked_by", "last_used_at" }
local seconds = precise_now / 1000

local function read(key)
  return call("HMGET", key, unpack(FIELDS))
end

local function drop_ended()
  for _, id in ipairs(call("ZRANGEBYSCORE", ending, 0, seconds, "LIMIT", 0, 50)) do
    call("ZREM", changed, id)
    call("ZREM", ending, id)
  end
end

-- Puts a key last in the order of changes.
local function note_change(key, pool, owner, id, kept_until)
  local last = tonumber(call("ZRANGE", changed, -1, -1, "WITHSCORES")[2]) or 0
  local lifetime = math.ceil((kept_until - seconds) * 1000)
  call("HSET", key, "kept_until", kept_until)
  call("PEXPIRE", key, math.min(lifetime, 36500 * DAY))
  call("ZADD", changed, string.format("%.0f", math.max(last + 1, precise_now * 1000)), id)
  for _, index in ipairs({ ending, pool, owner }) do
    call("ZADD", index, kept_until, id)
  end
  for _, index in ipairs({ changed, ending, pool, owner }) do
    live_at_least(index, lifetime)
  end
  drop_ended()
end

local function has_room(group, most)
  call("ZREMRANGEBYSCORE", group, 0, seconds)
  return call("ZCARD", group) < tonumber(most)
end

local function note_use(key, at)
  if call("EXISTS", key) == 1 and (tonumber(call("HGET", key, "last_used_at")) or 0) < tonumber(at) then
    call("HSET", key, "last_used_at", at)
  end
end

-- Adds what Redis lacks of a key. A revocation is never undone, whichever copy comes first.
-- KEYS: the two indexes, and then three for each key: its own, its pool's and its owner's.
local function merge(position, id, body, pool, owner, kept_until, revoked_at, revoked_by, last_used_at)
  local key = KEYS[3 * position]
  kept_until = math.min(tonumber(kept_until), tonumber(call("HGET", key, "kept_until")) or math.huge)
  if kept_until <= seconds then
    call("DEL", key)
    return false
  end
  call("HSETNX", key, "body", body)
  call("HSET", key, "pool", pool, "owner", owner)
  if revoked_at ~= "" and call("HSETNX", key, "revoked_at", revoked_at) == 1 then
    call("HSET", key, "revoked_by", revoked_by)
  end
  if last_used_at ~= "" then
    note_use(key, last_used_at)
  end
  note_change(key, KEYS[3 * position + 1], KEYS[3 * position + 2], id, kept_until)
  return read(key)
end

function operations.merge(...)
  return merge(1, ...)
end

function operations.merge_all(...)
  local given, size = { ... }, #FIELDS + 1
  for position = 1, #given / size do
    merge(position, unpack(given, (position - 1) * size + 1, position * size))
  end
end

function operations.add(most_in_pool, most_of_owner, ...)
  return has_room(KEYS[4], most_in_pool) and has_room(KEYS[5], most_of_owner) and merge(1, ...)
end

-- KEYS: any number of keys.
function operations.get()
  local found = {}
  for i, key in ipairs(KEYS) do
    found[i] = read(key)
  end
  return found
end

-- KEYS: any number of keys.
function operations.note_uses(...)
  for i, at in ipairs({ ... }) do
    note_use(KEYS[i], at)
  end
end

-- KEYS: the order of changes. A cursor of another epoch starts again, since Redis has lost data meanwhile.
function operations.changed_ids(known_epoch, after, most)
  local current = call("HGET", epoch, "id") or ""
  after = current == known_epoch and after or "0"
  return { current, after, call("ZRANGEBYSCORE", changed, "(" .. after, "+inf", "WITHSCORES", "LIMIT", 0, most) }
end

-- KEYS: any number of keys. A delegated key that is not revoked comes without its body, which may be long.
function operations.get_changed()
  local found = operations.get()
  for _, fields in ipairs(found) do
    if fields[1] and fields[2] ~= "" and not fields[5] then
      fields[1] = ""
    end
  end
  return found
end
