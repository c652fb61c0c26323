-- The helpers with which every script begins. Times are milliseconds.
--
-- An operation touches only the keys in KEYS. Those that `scripts.py` adds at the end are taken off here.

local operations, has_written = {}, false
local prefix, own_write, epoch = table.remove(KEYS), table.remove(KEYS), table.remove(KEYS)
local OWN_WRITE_KEPT_FOR = 30 * 86400000
-- The commands that store data, as opposed to those that keep an index or a time to live.
local WRITES = { SET = true, HSET = true, HSETNX = true, HINCRBY = true, INCRBY = true, DEL = true, HDEL = true }

local function call(command, ...)
  has_written = has_written or WRITES[command]
  return redis.call(command, ...)
end

local clock = call("TIME")
local precise_now = clock[1] * 1000 + clock[2] / 1000
local now = math.floor(precise_now)
local DAY, LARGE_REPLY = 86400000, 1048576
local missing, surplus, declared_keys = {}, {}, nil

local function name_of(key)
  return key:sub(#prefix + 1)
end

-- Returns the key in KEYS that has this name, for a name that was read from the store. If KEYS lacks it,
-- this returns nil, and the operation must return before it changes anything. It is then run again with the key.
local function declared(name)
  if not declared_keys then
    declared_keys = {}
    for _, key in ipairs(KEYS) do
      declared_keys[name_of(key)] = key
    end
  end
  if not declared_keys[name] then
    table.insert(missing, name)
  end
  return declared_keys[name]
end

-- Returns a field of INFO, which works where a managed service forbids CONFIG, or "" if INFO is forbidden too.
local function info(section, field)
  local text = redis.pcall("INFO", section)
  return type(text) == "string" and text:match("\n" .. field .. ":([^\r]*)") or ""
end

local function live_at_least(key, lifetime)
  if call("PTTL", key) < lifetime then
    call("PEXPIRE", key, math.ceil(math.min(lifetime, 3650 * DAY)))
  end
end

-- Has the key called `name` deleted by `drop_surplus`, which follows as a command of its own, since that key
-- is not in KEYS. The operation has taken its `member` out of `index`. If no command follows, the key expires.
local function drop_later(index, member, name)
  table.insert(surplus, { name_of(index), name, member })
end

-- KEYS: an index and a key for each member. A key that has been used again since is back in its index, and stays.
function operations.drop_surplus(...)
  for i, member in ipairs({ ... }) do
    if not call("ZSCORE", KEYS[2 * i - 1], member) then
      call("DEL", KEYS[2 * i])
    end
  end
end

-- Notes that `key` was used, and drops the keys of its index that were used longest ago.
local function keep_within(most, index, key, lifetime)
  call("PEXPIRE", key, lifetime)
  call("ZADD", index, precise_now, key)
  call("PEXPIRE", index, lifetime)
  local oldest = call("ZRANGE", index, 0, 1, "WITHSCORES")
  local excess = call("ZCARD", index) - most
  for i = 1, #oldest, 2 do
    local has_expired = tonumber(oldest[i + 1]) < now - lifetime
    if has_expired or excess > 0 then
      call("ZREM", index, oldest[i])
      excess = excess - 1
      if not has_expired then
        drop_later(index, oldest[i], name_of(oldest[i]))
      end
    end
  end
end

-- Returns one page of the names that match a pattern. It touches no key, and on a Cluster it runs where the keys are.
function operations.scan(pattern, cursor)
  local page, names = call("SCAN", cursor, "MATCH", prefix:gsub("%p", "\\%0") .. pattern, "COUNT", 1000), {}
  for i, key in ipairs(page[2]) do
    names[i] = name_of(key)
  end
  return { page[1], names }
end

-- Returns what `read` gives for each key from KEYS[first] on, which is a list of strings and false. It stops once
-- the reply is large, so that no command takes long, and the caller asks again for the keys that are left.
local function first_rows(first, read)
  local rows, size = {}, 0
  for i = first, #KEYS do
    table.insert(rows, read(KEYS[i]))
    for _, value in ipairs(rows[#rows]) do
      size = size + (value and #value or 0)
    end
    if size > LARGE_REPLY then
      break
    end
  end
  return rows
end

-- Whether Redis lacks a write that the sidecar has seen confirmed.
local function is_behind(writes, known_writes, known_own_write)
  return writes < known_writes or (tonumber(call("GET", own_write)) or 0) < known_own_write
end

-- Runs the operation. The last three arguments are the epoch as the sidecar knows it. If Redis disagrees,
-- nothing runs.
local function run()
  local known_own_write, known_writes, known_id = table.remove(ARGV), table.remove(ARGV), table.remove(ARGV)
  if known_id ~= "" then
    local stored = call("HMGET", epoch, "id", "writes")
    if stored[1] ~= known_id or is_behind(tonumber(stored[2]), tonumber(known_writes), tonumber(known_own_write)) then
      return false
    end
  end
  local reply, count = operations[ARGV[1]](unpack(ARGV, 2)) or false, 0
  if has_written and known_id ~= "" then
    count = call("HINCRBY", epoch, "writes", 1)
    call("SET", own_write, count, "PX", OWN_WRITE_KEPT_FOR)
  end
  return { reply, missing, surplus, count }
end
