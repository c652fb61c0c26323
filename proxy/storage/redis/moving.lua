-- Adds rows of the SQLite files to a store, after whose script this one is loaded. `moving.py` explains the move.

-- KEYS: a hash of spend or usage, and how much of each field this file has added to it.
-- `counted` is what the file itself knows to be added, which holds even after Redis has lost data.
function operations.adopt_spend(amounts, counted, lifetime)
  for field, value in pairs(cjson.decode(counted)) do
    call("HSETNX", KEYS[2], field, value)
  end
  operations.restore(amounts, "1", lifetime)
  local totals = {}
  for field in pairs(cjson.decode(amounts)) do
    totals[field] = call("HGET", KEYS[1], field)
  end
  return cjson.encode(totals)
end

-- A value that is there stays, unless it is the one from `replaced_at` that this move has copied before.
function operations.adopt_memory(shelf, name, value, lifetime, updated_at, replaced_at, digests)
  local present = operations.get(shelf, name)
  if (not present or tonumber(present[2]) == tonumber(replaced_at)) and not was_erased(digests, updated_at) then
    operations.put(shelf, name, value, lifetime, math.huge)
    call("ZADD", KEYS[3], updated_at, name)
  end
end

-- A run that is there stays, unless it is the version `replaced` that this move has copied before.
function operations.adopt_run(name, replaced, value, lifetime, version, digests)
  if not was_erased(digests, 0) and operations.save(name, replaced, value, lifetime) then
    call("HSET", KEYS[2], "version", version)
    return 1
  end
end

function operations.adopt_owner(estimate, ...)
  if call("EXISTS", KEYS[2]) == 0 then
    operations.keep(...)
    if estimate ~= "" then
      operations.note_estimate(estimate)
    end
  end
end

function operations.adopt_thing(...)
  if call("EXISTS", KEYS[1]) == 0 then
    operations.put(...)
  end
end

-- Returns whether the namespace was unused when the first sidecar asked.
function operations.was_unused(is_unused)
  call("SET", KEYS[1], is_unused, "NX", "PX", 34 * DAY)
  return call("GET", KEYS[1])
end
