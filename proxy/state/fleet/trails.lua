-- The trails. `state/trails.py` describes each operation.

function operations.read(keys)
  local found = {}
  for i, key in ipairs(cjson.decode(keys)) do
    found[i] = call("HGETALL", prefix .. "trail:" .. key)
  end
  return found
end

function operations.add(trails, most, lifetime)
  for key, fields in pairs(cjson.decode(trails)) do
    for field, value in pairs(fields) do
      call("HSET", prefix .. "trail:" .. key, field, value)
    end
    keep_within(tonumber(most), prefix .. "trails:" .. key:match("^[^:]*"), prefix .. "trail:" .. key, tonumber(lifetime))
  end
end

function operations.secret(fresh)
  call("SET", prefix .. "secret", fresh, "NX")
  live_at_least(prefix .. "secret", 3650 * DAY)
  return call("GET", prefix .. "secret")
end
