-- The shelf. `state/shelf.py` describes each operation.
--
--   thing:<kind>:<name>   scope, value
--   things                their names, by when they expire
--   sizes                 the size of each, and `total`
--   write:<name>          the mark of a recent write

local things, sizes = prefix .. "things", prefix .. "sizes"

local function remove(name)
  local size = call("HGET", sizes, name)
  call("DEL", prefix .. "thing:" .. name)
  call("ZREM", things, name)
  if size then
    call("HDEL", sizes, name)
    call("HINCRBY", sizes, "total", -size)
  end
end

function operations.put(name, scope, value, lifetime, most)
  -- What Redis spends on a key and its two indexes counts too.
  local size, key = #value + 512, prefix .. "thing:" .. name
  remove(name)
  for _, expired in ipairs(call("ZRANGEBYSCORE", things, 0, now, "LIMIT", 0, 8)) do
    remove(expired)
  end
  while (tonumber(call("HGET", sizes, "total")) or 0) + size > tonumber(most) do
    local first = call("ZRANGE", things, 0, 0)[1]
    if not first then
      call("DEL", sizes)
      break
    end
    remove(first)
  end
  call("HSET", key, "scope", scope, "value", value)
  call("PEXPIRE", key, lifetime)
  call("ZADD", things, now + lifetime, name)
  call("HSET", sizes, name, size)
  call("HINCRBY", sizes, "total", size)
  live_at_least(things, tonumber(lifetime))
  live_at_least(sizes, tonumber(lifetime))
end

function operations.get(name, scope)
  local key = prefix .. "thing:" .. name
  local found = call("HMGET", key, "scope", "value")
  return found[1] == scope and { found[2], call("PTTL", key) }
end

function operations.take(name, scope)
  local found = operations.get(name, scope)
  if found then
    remove(name)
  end
  return found
end

function operations.begin_write(name, lifetime)
  return call("SET", prefix .. "write:" .. name, now + lifetime, "NX", "PX", lifetime) and now + lifetime
end

function operations.end_write(name, marked_until, lifetime)
  local key = prefix .. "write:" .. name
  local mark = tonumber(call("GET", key))
  if not mark or mark == tonumber(marked_until) then
    call("SET", key, 0, "PX", DAY)
    call("PEXPIRE", key, lifetime)
  elseif tonumber(lifetime) > 0 then
    live_at_least(key, tonumber(lifetime))
  end
end

function operations.keep_mark(name, lifetime)
  call("SET", prefix .. "write:" .. name, 0, "PX", lifetime)
end

function operations.still_writing(names, lifetime)
  for _, name in ipairs(cjson.decode(names)) do
    live_at_least(prefix .. "write:" .. name, tonumber(lifetime))
  end
end
