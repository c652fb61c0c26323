-- The memories. `state/memories.py` describes each operation. A shelf is one agent's kind, and a
-- name is a session with a key. Both come as JSON, so no two run together.
--
--   memory:<owner>                   its shelves
--   memory:<owner>:values:<shelf>    a value for each name
--   memory:<owner>:changed:<shelf>   the names, by their last change
--   memory:<owner>:expiry:<shelf>    those that expire, by when

local function keys_of(owner, shelf)
  local index = prefix .. "memory:" .. owner
  return index .. ":values:" .. shelf, index .. ":changed:" .. shelf, index .. ":expiry:" .. shelf, index
end

local function remove(owner, shelf, name)
  local values, changed, expiry, index = keys_of(owner, shelf)
  call("ZREM", changed, name)
  call("ZREM", expiry, name)
  local count = call("HDEL", values, name)
  if call("EXISTS", values) == 0 then
    call("SREM", index, shelf)
  end
  return count
end

local function without_expired(owner, shelf)
  local _, _, expiry = keys_of(owner, shelf)
  for _, name in ipairs(call("ZRANGEBYSCORE", expiry, 0, now)) do
    remove(owner, shelf, name)
  end
  return keys_of(owner, shelf)
end

function operations.put(owner, shelf, name, value, lifetime, most)
  local values, changed, expiry, index = without_expired(owner, shelf)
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

function operations.get(owner, shelf, name)
  local values, changed = without_expired(owner, shelf)
  local value = call("HGET", values, name)
  return value and { value, call("ZSCORE", changed, name) }
end

function operations.names(owner, shelf)
  local _, changed = without_expired(owner, shelf)
  local found = {}
  for _, name in ipairs(call("ZRANGE", changed, 0, -1)) do
    table.insert(found, { name, call("ZSCORE", changed, name) })
  end
  return found
end

function operations.delete(owner, shelf, name)
  without_expired(owner, shelf)
  return remove(owner, shelf, name)
end

function operations.all_of(owner)
  local found = {}
  for _, shelf in ipairs(call("SMEMBERS", prefix .. "memory:" .. owner)) do
    for _, each in ipairs(operations.names(owner, shelf)) do
      table.insert(found, { shelf, each[1], call("HGET", (keys_of(owner, shelf)), each[1]), each[2] })
    end
  end
  return found
end

function operations.erase(owner, agent)
  local count = 0
  for _, shelf in ipairs(call("SMEMBERS", prefix .. "memory:" .. owner)) do
    if not agent or cjson.decode(shelf)[1] == agent then
      local values, changed, expiry, index = without_expired(owner, shelf)
      count = count + call("HLEN", values)
      call("DEL", values, changed, expiry)
      call("SREM", index, shelf)
    end
  end
  return count
end
