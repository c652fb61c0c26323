-- What every script begins with. Times are milliseconds.
--
-- An operation touches only the keys in KEYS. Those that `scripts.py` adds at the end are taken off here.

local call, operations = redis.call, {}
local prefix = table.remove(KEYS)
table.remove(KEYS)
local clock = call("TIME")
local precise_now = clock[1] * 1000 + clock[2] / 1000
local now = math.floor(precise_now)
local DAY = 86400000
local missing, surplus, declared_keys = {}, {}, nil

-- Returns the key in KEYS that has this name, for a name that was read from the store. If KEYS lacks it,
-- this returns nil, and the operation must return before it changes anything. It is then run again with the key.
local function declared(name)
  if not declared_keys then
    declared_keys = {}
    for _, key in ipairs(KEYS) do
      declared_keys[key:sub(#prefix + 1)] = key
    end
  end
  if not declared_keys[name] then
    table.insert(missing, name)
  end
  return declared_keys[name]
end

local function live_at_least(key, lifetime)
  if call("PTTL", key) < lifetime then
    call("PEXPIRE", key, math.ceil(math.min(lifetime, 3650 * DAY)))
  end
end

-- Notes that `key` was used, and takes the keys that were used longest ago out of its index.
-- Those that have not expired are deleted by `drop_surplus`, which follows as a command of its own.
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
        table.insert(surplus, index)
        table.insert(surplus, oldest[i])
      end
    end
  end
end

-- KEYS: pairs of an index and a key. A key that has been used again since is back in its index, and stays.
function operations.drop_surplus()
  for i = 1, #KEYS, 2 do
    if not call("ZSCORE", KEYS[i], KEYS[i + 1]) then
      call("DEL", KEYS[i + 1])
    end
  end
end

function operations.probe()
  call("SET", KEYS[1], now, "PX", 60000)
  return now
end

local function run(operation, ...)
  return { operations[operation](...) or false, missing, surplus }
end
