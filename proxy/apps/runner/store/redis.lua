-- The runs. `base.py` describes each operation. A name is an agent and its own name, as JSON.
--
--   KEYS[1]   runs:<owner>          its names, by when they expire
--   KEYS[2]   runs:<owner>:<name>   a version and a value

local index, key = KEYS[1], KEYS[2]

function operations.get()
  local found = call("HMGET", key, "version", "value")
  return found[1] and found
end

-- Returns the size of the value that it replaces, in a list.
function operations.save(name, after, value, lifetime)
  if (call("HGET", key, "version") or "0") ~= after then
    return false
  end
  local replaced = call("HSTRLEN", key, "value")
  call("HSET", key, "version", after + 1, "value", value)
  call("PEXPIRE", key, lifetime)
  call("ZREMRANGEBYSCORE", index, 0, now - 1000)
  call("ZADD", index, now + lifetime, name)
  live_at_least(index, tonumber(lifetime))
  return { replaced }
end

function operations.names()
  return call("ZRANGE", index, 0, -1)
end

-- KEYS: the index, and then the key of each name.
function operations.erase(...)
  local count = 0
  for i, name in ipairs({ ... }) do
    count = count + call("DEL", KEYS[i + 1])
    call("ZREM", index, name)
  end
  return count
end

-- KEYS: any number of runs.
function operations.values()
  return first_rows(1, function(each)
    return call("HMGET", each, "value")
  end)
end

function operations.overwrite(version, value)
  return call("HGET", key, "version") == version and call("HSET", key, "version", version + 1, "value", value) and 1
end
