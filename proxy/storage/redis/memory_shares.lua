-- What each agent has stored. `memory_shares.py` says why.
--
--   KEYS   stored:<agent>   bytes, by the second at which they expire

-- Returns the server's used and maximum memory, and then the bytes of each agent.
function operations.add(given)
  local reply = { tonumber(info("memory", "used_memory")) or 0, tonumber(info("memory", "maxmemory")) or 0 }
  for i, additions in ipairs(cjson.decode(given)) do
    local key, total = KEYS[i], 0
    for _, each in ipairs(additions) do
      call("HINCRBY", key, each[1], each[2])
      live_at_least(key, math.max(each[1] * 1000 - now, 1))
    end
    local fields = call("HGETALL", key)
    for at = 1, #fields, 2 do
      if fields[at] * 1000 > now then
        total = total + fields[at + 1]
      else
        call("HDEL", key, fields[at])
      end
    end
    table.insert(reply, total)
  end
  return reply
end
