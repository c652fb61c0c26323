-- The counts of sessions. `limits/sessions.py` has the same rules, and explains the members.

local COUNTS = { "steps", "tokens", "repeats", "failures" }

local function touch(session)
  local key = prefix .. "session:" .. session.id
  call("HSETNX", key, "round", session.new_round)
  keep_within(session.most, prefix .. "sessions", key, session.idle_for)
  return key
end

local function is_runaway(session)
  local counts = call("HMGET", touch(session), unpack(COUNTS))
  for i, most in ipairs(session.guards) do
    if most > 0 and (tonumber(counts[i]) or 0) >= most then
      return true
    end
  end
end

local function advance(session)
  local key, fingerprint = prefix .. "session:" .. session.id, session.fingerprint
  call("HINCRBY", key, "steps", 1)
  if fingerprint ~= "" then
    local before = call("HMGET", key, "recent", "repeats")
    local recent = ((before[1] or "") .. fingerprint):sub(-session.recent_length)
    local _, count = recent:gsub(fingerprint, "")
    call("HSET", key, "recent", recent, "repeats", math.max(count, tonumber(before[2]) or 0))
  end
end

local function note(session)
  local key = touch(session)
  call("HINCRBY", key, "tokens", session.tokens)
  if session.failure ~= "" then
    local last = cjson.decode(call("HGET", key, "last_failures") or "[]")
    table.insert(last, session.failure)
    if #last > session.failures_shown then
      table.remove(last, 1)
    end
    call("HINCRBY", key, "failures", 1)
    call("HSET", key, "last_failures", cjson.encode(last))
  end
end

function operations.progress(given)
  return call("HMGET", touch(cjson.decode(given)), "round", "mark", "last_failures", unpack(COUNTS))
end

function operations.forgive(given, approved_round, mark)
  local session = cjson.decode(given)
  local key = touch(session)
  if call("HGET", key, "round") == approved_round then
    call("HSET", key, "round", session.new_round, "mark", mark)
    call("HDEL", key, "recent", "last_failures", unpack(COUNTS))
  end
end
