-- The owners of stored ids. `__init__.py` describes each operation.
--
--   KEYS[1]   owners:<agent>   the keys of an agent's ids, by when they were used
--   KEYS[2]   owner:<id>       the id's ownership

local index, key = KEYS[1], KEYS[2]

-- KEYS: the index, and then any number of ids.
function operations.look_up(most, lifetime, agent)
  local found = {}
  for i = 2, #KEYS do
    found[i - 1] = call("HMGET", KEYS[i], "owner", "reader", "upstream", "model", "owed", "agent")
    if found[i - 1][1] and (found[i - 1][6] or agent) == agent then
      keep_within(tonumber(most), index, KEYS[i], tonumber(lifetime))
    end
  end
  return found
end

function operations.keep(most, lifetime, agent, owner, reader, upstream, model, owed)
  local first = call("HGET", key, "owner")
  if not first then
    call("HSET", key, "reader", reader, "upstream", upstream, "owed", "[]", "agent", agent)
  end
  if not first or first == owner or first == "" then
    call("HSET", key, "owner", owner, "model", model)
    if owed then
      call("HSET", key, "owed", owed)
    end
    keep_within(tonumber(most), index, key, tonumber(lifetime))
  end
end

function operations.forget()
  call("DEL", key)
  call("ZREM", index, key)
end

function operations.note_estimate(estimate)
  if call("EXISTS", key) == 1 then
    call("HSET", key, "estimate", estimate)
  end
end

function operations.take_estimate()
  local estimate = call("HGET", key, "estimate")
  call("HDEL", key, "estimate")
  return estimate
end
