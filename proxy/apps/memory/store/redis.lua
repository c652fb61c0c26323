-- The memories. `base.py` describes each operation. A partition is one agent's kind, and a
-- name is a session with a key. Both come as JSON, so no two run together.
--
--   KEYS[1]   memory:<owner>                   its partitions
--   KEYS[2]   memory:<owner>:values:<partition>    a value for each name
--   KEYS[3]   memory:<owner>:changed:<partition>   the names, by their last change
--   KEYS[4]   memory:<owner>:expiry:<partition>    those that expire, by when

local index, values, changed, expiry = unpack(KEYS)

local function remove(partition, name)
  call("ZREM", changed, name)
  call("ZREM", expiry, name)
  local count = call("HDEL", values, name)
  if call("EXISTS", values) == 0 then
    call("SREM", index, partition)
  end
  return count
end

local function remove_expired(partition)
  for _, name in ipairs(call("ZRANGEBYSCORE", expiry, 0, now)) do
    remove(partition, name)
  end
end

function operations.put(partition, name, value, lifetime, most)
  remove_expired(partition)
  if call("HEXISTS", values, name) == 0 and call("HLEN", values) >= tonumber(most) then
    return 0
  end
  local is_kept_for_good = call("PTTL", index) == -1
  call("HSET", values, name, value)
  call("ZADD", changed, precise_now, name)
  call("SADD", index, partition)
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

function operations.get(partition, name)
  remove_expired(partition)
  local value = call("HGET", values, name)
  return value and { value, call("ZSCORE", changed, name) }
end

function operations.names(partition)
  remove_expired(partition)
  local found = {}
  for _, name in ipairs(call("ZRANGE", changed, 0, -1)) do
    table.insert(found, { name, call("ZSCORE", changed, name) })
  end
  return found
end

function operations.delete(partition, name)
  remove_expired(partition)
  return remove(partition, name)
end

function operations.partitions()
  return call("SMEMBERS", index)
end

function operations.all_on(partition)
  local found = operations.names(partition)
  for _, each in ipairs(found) do
    table.insert(each, call("HGET", values, each[1]))
  end
  return found
end

function operations.erase(partition)
  remove_expired(partition)
  local count = call("HLEN", values)
  call("DEL", values, changed, expiry)
  call("SREM", index, partition)
  return count
end
