-- The owners of stored ids. `state/owners.py` describes each operation.

local function key_of(id)
  return prefix .. "owner:" .. id
end

function operations.look_up(ids, most, lifetime)
  local found = {}
  for i, id in ipairs(cjson.decode(ids)) do
    found[i] = call("HMGET", key_of(id), "owner", "reader", "upstream", "model", "owed")
    if found[i][1] then
      keep_within(tonumber(most), prefix .. "owners", key_of(id), tonumber(lifetime))
    end
  end
  return found
end

function operations.keep(id, most, lifetime, owner, reader, upstream, model, owed)
  local key = key_of(id)
  local first = call("HGET", key, "owner")
  if not first then
    call("HSET", key, "reader", reader, "upstream", upstream, "owed", "[]")
  end
  if not first or first == owner or first == "" then
    call("HSET", key, "owner", owner, "model", model)
    if owed then
      call("HSET", key, "owed", owed)
    end
    keep_within(tonumber(most), prefix .. "owners", key, tonumber(lifetime))
  end
end

function operations.forget(id)
  call("DEL", key_of(id))
  call("ZREM", prefix .. "owners", key_of(id))
end

function operations.note_estimate(id, estimate)
  if call("EXISTS", key_of(id)) == 1 then
    call("HSET", key_of(id), "estimate", estimate)
  end
end

function operations.take_estimate(id)
  local estimate = call("HGET", key_of(id), "estimate")
  call("HDEL", key_of(id), "estimate")
  return estimate
end
