-- The TTL store. `__init__.py` describes each operation.
--
--   KEYS[1]   thing:<kind>:<name>   scope, value, agent
--   KEYS[2]   things:<agent>        the names of an agent's items, by when they expire
--   KEYS[3]   sizes:<agent>         the size of each, and `total`
--
-- What belongs to no agent is listed in `things` and `sizes`.
-- The operations on marks have `write:<name>`, the mark of a recent write, as their only keys.

local key, index, sizes = KEYS[1], KEYS[2], KEYS[3]

local function unlist(name)
  local size = call("HGET", sizes, name)
  call("ZREM", index, name)
  if size then
    call("HDEL", sizes, name)
    call("HINCRBY", sizes, "total", -size)
  end
end

function operations.put(name, scope, value, lifetime, most, agent)
  -- What Redis spends on a key and its two indexes counts too.
  local size = #value + 512
  unlist(name)
  for _, expired in ipairs(call("ZRANGEBYSCORE", index, 0, now, "LIMIT", 0, 8)) do
    unlist(expired)
  end
  while (tonumber(call("HGET", sizes, "total")) or 0) + size > tonumber(most) do
    local first = call("ZRANGE", index, 0, 0)[1]
    if not first then
      call("DEL", sizes)
      break
    end
    unlist(first)
    drop_later(index, first, "thing:" .. first)
  end
  call("HSET", key, "scope", scope, "value", value, "agent", agent)
  call("PEXPIRE", key, lifetime)
  call("ZADD", index, now + lifetime, name)
  call("HSET", sizes, name, size)
  call("HINCRBY", sizes, "total", size)
  live_at_least(index, tonumber(lifetime))
  live_at_least(sizes, tonumber(lifetime))
end

function operations.get(scope)
  local found = call("HMGET", key, "scope", "value", "agent")
  return found[1] == scope and { found[2], call("PTTL", key), found[3] or "" }
end

-- Returns the counter's new value, and the milliseconds that it has left. A counter is an item without a scope.
function operations.increment(name, amount, lifetime, most, agent)
  if call("EXISTS", key) == 1 then
    return { call("HINCRBY", key, "value", amount), call("PTTL", key) }
  end
  operations.put(name, "", amount, lifetime, most, agent)
  return { tonumber(amount), tonumber(lifetime) }
end

function operations.take(name, scope)
  local found = operations.get(scope)
  if found and found[3] ~= "" then
    index, sizes = declared("things:" .. found[3]), declared("sizes:" .. found[3])
  end
  if found and index and sizes then
    call("DEL", key)
    unlist(name)
  end
  return found
end

function operations.begin_write(lifetime)
  return call("SET", key, now + lifetime, "NX", "PX", lifetime) and now + lifetime
end

function operations.end_write(marked_until, lifetime)
  local mark = tonumber(call("GET", key))
  if not mark or mark == tonumber(marked_until) then
    call("SET", key, 0, "PX", DAY)
    call("PEXPIRE", key, lifetime)
  elseif tonumber(lifetime) > 0 then
    live_at_least(key, tonumber(lifetime))
  end
end

function operations.keep_mark(lifetime)
  call("SET", key, 0, "PX", lifetime)
end

function operations.still_writing(lifetime)
  for _, mark in ipairs(KEYS) do
    live_at_least(mark, tonumber(lifetime))
  end
end
