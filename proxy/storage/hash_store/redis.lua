-- The hash store. `__init__.py` describes each operation.
--
--   trail:<kind>:<name>   the fields of one hash
--   trails:<kind>:<agent> an agent's keys of a kind, by when they were added to

-- KEYS: hashes.
function operations.read()
  local found = {}
  for i, key in ipairs(KEYS) do
    found[i] = call("HGETALL", key)
  end
  return found
end

-- KEYS: each hash, and then its index.
function operations.add(hashes, most, lifetime)
  for i, fields in ipairs(cjson.decode(hashes)) do
    local key, index = KEYS[2 * i - 1], KEYS[2 * i]
    for field, value in pairs(fields) do
      call("HSET", key, field, value)
    end
    keep_within(tonumber(most), index, key, tonumber(lifetime))
  end
end

-- As `add`, after Redis has lost data. What a hash still has, or has been given since, stays as it is.
function operations.restore(hashes)
  for i, hash in ipairs(cjson.decode(hashes)) do
    local key, index = KEYS[2 * i - 1], KEYS[2 * i]
    for field, value in pairs(hash.fields) do
      call("HSETNX", key, field, value)
    end
    live_at_least(key, hash.lifetime)
    call("ZADD", index, "NX", precise_now, key)
    live_at_least(index, hash.lifetime)
  end
end

-- KEYS: hashes.
function operations.erase()
  call("DEL", unpack(KEYS))
end

function operations.secret(fresh)
  call("SET", KEYS[1], fresh, "NX")
  live_at_least(KEYS[1], 3650 * DAY)
  return call("GET", KEYS[1])
end
