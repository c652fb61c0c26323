-- The histories. `base.py` describes each operation.
--
--   history:<caller>:<session>   the entries of one history
--   histories:<agent>:<lifetime> an agent's histories, by when they were written

-- KEYS: a history.
function operations.read()
  return call("HGETALL", KEYS[1])
end

-- KEYS: a history and its index. The arguments after `delete` are the names and values to put.
function operations.change(lifetime, most, replies, delete, ...)
  local key, names, is_whole = KEYS[1], cjson.decode(delete), true
  for _, name in ipairs(names) do
    is_whole = is_whole and call("HEXISTS", key, name) == 1
  end
  if is_whole then
    for _, name in ipairs(names) do
      call("HDEL", key, name)
    end
    if select("#", ...) > 0 then
      call("HSET", key, ...)
      keep_within(tonumber(most), KEYS[2], key, tonumber(lifetime))
    end
  end
  return replies == "1" and call("HGETALL", key)
end

-- Puts entries back after a loss, or in from a file. What a history has stays as it is.
-- KEYS: the history of each entry. The arguments are the name, value and lifetime of each.
function operations.restore(...)
  local given = { ... }
  for i, key in ipairs(KEYS) do
    call("HSETNX", key, given[3 * i - 2], given[3 * i - 1])
    live_at_least(key, tonumber(given[3 * i]))
  end
end

-- KEYS: histories.
function operations.erase()
  call("DEL", unpack(KEYS))
end
