-- The token store. `__init__.py` describes each operation.
--
--   KEYS[1]   token:<kind>:<agent>:<id>         version, and value unless the token was deleted
--   KEYS[2]   tokens:<kind>:<agent>             the keys that have a value, by when they expire
--   KEYS[3]   token-lease:<kind>:<agent>:<id>   the holder of the lease

local key, index, lease = KEYS[1], KEYS[2], KEYS[3]

local function content()
  local found = call("HMGET", key, "version", "value")
  return tonumber(found[1]) or 0, found[2] or ""
end

local function write(version, value, lifetime)
  call("HSET", key, "version", string.format("%d", version))
  call("PEXPIRE", key, lifetime)
  if value == "" then
    call("HDEL", key, "value")
    call("ZREM", index, key)
  else
    call("HSET", key, "value", value)
    call("ZADD", index, now + lifetime, key)
    live_at_least(index, tonumber(lifetime))
  end
  return version
end

function operations.get()
  return { content() }
end

function operations.values()
  local values = {}
  for i, each in ipairs(KEYS) do
    values[i] = call("HGET", each, "value") or ""
  end
  return values
end

-- Returns the new version, or -1 if the agent has too many tokens.
function operations.put(after, value, lifetime, most)
  local version, held = content()
  if after ~= "" and tonumber(after) ~= version then
    return held == value and version
  end
  call("ZREMRANGEBYSCORE", index, 0, now)
  if held == "" and call("ZCARD", index) >= tonumber(most) then
    return -1
  end
  return write(math.max(version + 1, now), value, lifetime)
end

function operations.delete(after, kept_for)
  local version, held = content()
  if held ~= "" and (after == "" or tonumber(after) == version) then
    return { write(math.max(version + 1, now), "", kept_for), held }
  end
end

-- Takes a slot's content from elsewhere, if that is newer. An empty value is a deletion.
function operations.adopt(version, value, lifetime)
  if tonumber(version) > content() then
    write(tonumber(version), value, lifetime)
  end
end

function operations.lease(holder, lifetime)
  if (call("GET", lease) or holder) == holder then
    call("SET", lease, holder, "PX", lifetime)
    return { content() }
  end
end

function operations.release(holder)
  if call("GET", lease) == holder then
    call("DEL", lease)
  end
end
