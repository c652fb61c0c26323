-- The suspensions that are in force, and the time at which each of the others ended. These keys never expire.

local active, ended, stamp = unpack(KEYS)

function operations.stamp()
  return call("GET", stamp)
end

function operations.read()
  return { call("HVALS", active), call("HGETALL", ended) }
end

function operations.write(change, new_stamp)
  local added, endings, forgotten = unpack(cjson.decode(change))
  local newly_ended = {}
  for id, suspension in pairs(added) do
    if call("HEXISTS", ended, id) == 0 then
      call("HSETNX", active, id, suspension)
    end
  end
  for id, at in pairs(endings) do
    call("HDEL", active, id)
    if call("HSETNX", ended, id, at) == 1 then
      table.insert(newly_ended, id)
    end
  end
  for _, id in ipairs(forgotten) do
    call("HDEL", ended, id)
  end
  call("SET", stamp, new_stamp)
  return newly_ended
end
