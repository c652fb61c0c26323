-- The runs. `state/runs.py` describes each operation. A name is an agent and its own name, as JSON.
--
--   runs:<owner>          its names, by when they expire
--   runs:<owner>:<name>   a version and a value

local function keys_of(owner, name)
  return prefix .. "runs:" .. owner .. ":" .. name, prefix .. "runs:" .. owner
end

function operations.get(owner, name)
  local found = call("HMGET", (keys_of(owner, name)), "version", "value")
  return found[1] and found
end

function operations.save(owner, name, after, value, lifetime)
  local key, index = keys_of(owner, name)
  if (call("HGET", key, "version") or "0") ~= after then
    return 0
  end
  call("HSET", key, "version", after + 1, "value", value)
  call("PEXPIRE", key, lifetime)
  call("ZREMRANGEBYSCORE", index, 0, now - 1000)
  call("ZADD", index, now + lifetime, name)
  live_at_least(index, tonumber(lifetime))
  return 1
end

function operations.erase(owner, agent)
  local count, _, index = 0, keys_of(owner, "")
  for _, name in ipairs(call("ZRANGE", index, 0, -1)) do
    if not agent or cjson.decode(name)[1] == agent then
      count = count + call("DEL", (keys_of(owner, name)))
      call("ZREM", index, name)
    end
  end
  return count
end
