-- What every script begins with. KEYS[1] is the prefix of all keys. Times are milliseconds.

local call, prefix, operations = redis.call, KEYS[1], {}
local clock = call("TIME")
local precise_now = clock[1] * 1000 + clock[2] / 1000
local now = math.floor(precise_now)
local DAY = 86400000

local function live_at_least(key, lifetime)
  if call("PTTL", key) < lifetime then
    call("PEXPIRE", key, math.ceil(math.min(lifetime, 3650 * DAY)))
  end
end

-- Notes that `key` was used, and deletes the keys of its index that were used longest ago.
local function keep_within(most, index, key, lifetime)
  call("PEXPIRE", key, lifetime)
  call("ZADD", index, precise_now, key)
  call("PEXPIRE", index, lifetime)
  local oldest = call("ZRANGE", index, 0, 1, "WITHSCORES")
  local excess = call("ZCARD", index) - most
  for i = 1, #oldest, 2 do
    if excess > 0 or tonumber(oldest[i + 1]) < now - lifetime then
      call("DEL", oldest[i])
      call("ZREM", index, oldest[i])
      excess = excess - 1
    end
  end
end

function operations.probe()
  call("SET", prefix .. "probe", now, "PX", 60000)
  return now
end
