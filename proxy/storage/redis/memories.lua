-- The memories. `state/memories.py` describes each operation. A shelf is one agent's kind, and a
-- name is a session with a key. Both come as JSON, so no two run together.
--
--   KEYS[1]   memory:<owner>                   its shelves
--   KEYS[2]   memory:<owner>:values:<shelf>    a value for each name
--   KEYS[3]   memory:<owner>:changed:<shelf>   the names, by their last change
--   KEYS[4]   memory:<owner>:expiry:<shelf>    those that expire, by when

local index, values, changed, expiry = unpack(KEYS)

local function remove(shelf, name)
  call("ZREM", changed, name)
  call("ZREM", expiry, name)
  local count = call("HDEL", values, name)
  if call("EXISTS", values) == 0 then
    call("SREM", index, shelf)
  end
  return count
end

local function remove_expired(shelf)
  for _, name in ipairs(call("ZRANGEBYSCORE", expiry, 0, now)) do
    remove(shelf, name)
  end
end

function operations.put(shelf, name, value, lifetime, most)
  remove_expired(shelf)
  if call("HEXISTS", values, name) == 0 and call("HLEN", values) >= tonumber(most) then
    return 0
  end
  local is_kept_for_good = call("PTTL", index) == -1
  call("HSET", values, name, value)
  call("ZADD", changed, precise_now, name)
  call("SADD", index, shelf)
  if lifetime == "" then
    call("PERSIST", index)
    return 1
  end
  call("ZADD", expiry, now + lifetime, name)
  for _, key in ipairs({ values, changed, expiry, not is_kept_for_good and index or nil }) do
    live_at_least(key, tonumber(lifetime))
  end
  return 1
end

function operations.get(shelf, name)
  remove_expired(shelf)
  local value = call("HGET", values, name)
  return value and { value, call("ZSCORE", changed, name) }
end

function operations.names(shelf)
  remove_expired(shelf)
  local found = {}
  for _, name in ipairs(call("ZRANGE", changed, 0, -1)) do
    table.insert(found, { name, call("ZSCORE", changed, name) })
  end
  return found
end

function operations.delete(shelf, name)
  remove_expired(shelf)
  return remove(shelf, name)
end

function operations.shelves()
  return call("SMEMBERS", index)
end

function operations.all_on(shelf)
  local found = operations.names(shelf)
  for _, each in ipairs(found) do
    table.insert(each, call("HGET", values, each[1]))
  end
  return found
end

function operations.erase(shelf)
  remove_expired(shelf)
  local count = call("HLEN", values)
  call("DEL", values, changed, expiry)
  call("SREM", index, shelf)
  return count
end
