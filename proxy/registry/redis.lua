-- The tools that were changed at run time. These two keys never expire.

local tools, stamp = unpack(KEYS)

function operations.put(name, change, new_stamp, command)
  if call(command, tools, name, change) == 1 or command == "HSET" then
    call("SET", stamp, new_stamp)
  end
end

function operations.changes()
  return call("HGETALL", tools)
end

function operations.stamp()
  return call("GET", stamp)
end
