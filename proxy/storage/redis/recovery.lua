-- The heartbeat, which finds out whether Redis has lost data. `epochs.py` explains epochs.
--
--   epoch   id, cause, found_at, is_first, writes, restoring_until; and the server's run, evicted and policy

local KEPT_FOR, EVICTIONS_REPORTED_EVERY = 3650 * DAY, 30000

local function is_unsafe(policy)
  return policy ~= "" and policy ~= "noeviction"
end

-- Returns why the epoch must end, as far as this sidecar's knowledge of it shows.
local function contradiction(stored, known)
  if known.id == "" then
    return nil
  elseif not stored.id then
    return "emptied"
  elseif stored.id == known.id then
    return is_behind(stored.writes, known.writes, known.own_write) and "rolled_back" or nil
  elseif stored.found_at < known.found_at then
    return "rolled_back"
  end
  -- A sidecar that had just started took the emptied server for a new one.
  return stored.is_first and "emptied" or nil
end

local function eviction(stored, server)
  local before = stored.run == server.run and stored.evicted or 0
  if stored.id and server.evicted > before then
    if stored.cause == "evicted" and now < stored.found_at + EVICTIONS_REPORTED_EVERY then
      server.evicted = before
      return nil
    end
    return "evicted"
  end
  return is_unsafe(server.policy) and server.policy ~= stored.policy and "eviction_policy" or nil
end

function operations.probe(given, fresh_id, grace)
  local known, stored = cjson.decode(given), {}
  local row = call("HMGET", epoch, "id", "cause", "run", "policy", "found_at", "writes", "evicted", "is_first")
  stored.id, stored.cause, stored.run, stored.policy = unpack(row, 1, 4)
  stored.found_at, stored.writes, stored.evicted = tonumber(row[5]), tonumber(row[6]), tonumber(row[7])
  stored.is_first = row[8] == "1"
  local server = { run = info("server", "run_id"), policy = info("memory", "maxmemory_policy") }
  server.evicted = tonumber(info("stats", "evicted_keys")) or 0
  local gone, evicted = contradiction(stored, known), eviction(stored, server)
  -- The epoch may itself have been evicted. Spend that is still there must then not be added again.
  if gone == "emptied" and server.evicted > 0 and is_unsafe(server.policy) then
    gone = "evicted"
  end
  if gone or evicted or not stored.id then
    local found_at = math.max(now, known.found_at + 1, (stored.found_at or 0) + 1)
    call("HSET", epoch, "id", fresh_id, "cause", gone or evicted or "", "found_at", found_at)
    call("HSET", epoch, "is_first", (stored.id or gone) and 0 or 1)
    call("HSETNX", epoch, "writes", 0)
    call("HSETNX", epoch, "restoring_until", 0)
    if gone then
      call("HSET", epoch, "restoring_until", now + grace)
    end
  end
  call("HSET", epoch, "run", server.run, "policy", server.policy, "evicted", server.evicted)
  call("PEXPIRE", epoch, KEPT_FOR)
  call("PEXPIRE", own_write, OWN_WRITE_KEPT_FOR)
  return { now, unpack(call("HMGET", epoch, "found_at", "writes", "restoring_until", "id", "cause", "policy")) }
end

-- Keeps the other sidecars waiting while this one still puts data back.
function operations.still_restoring(grace)
  call("HSET", epoch, "restoring_until", math.max(now + grace, tonumber(call("HGET", epoch, "restoring_until"))))
end
