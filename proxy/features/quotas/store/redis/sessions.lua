-- The counts of sessions. `runaway/sessions.py` has the same rules, and explains the members.

local COUNTS = { "steps", "tokens", "repeats", "failures" }

local function touch(session)
  local key = KEYS[session.key]
  call("HSETNX", key, "round", session.new_round)
  keep_within(session.most, KEYS[session.index], key, session.idle_for)
  return key
end

local function is_runaway(session)
  local key = touch(session)
  local counts = call("HMGET", key, unpack(COUNTS))
  local turn, fingerprint = unpack(session.proposal)
  local known = call("HMGET", key, "turn", "turn_calls")
  if turn == known[1] and not (known[2] or ""):find(fingerprint, 1, true) then
    counts[4] = (tonumber(counts[4]) or 0) - 1
  end
  for i, most in ipairs(session.guards) do
    if most > 0 and (tonumber(counts[i]) or 0) >= most then
      return true
    end
  end
end

local function advance(session)
  local key, fingerprint = KEYS[session.key], session.fingerprint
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
  if session.failure == "" and not session.has_succeeded then
    return
  end
  local known = call("HMGET", key, "turn", "turn_ended_at", "turn_calls", "failures")
  local calls, failures = known[3] or "", known[4]
  local is_new_turn = now - session.duration >= (tonumber(known[2]) or 0)
  local turn, fingerprint = unpack(session.proposal)
  if turn ~= "" then
    is_new_turn = turn ~= known[1] or (is_new_turn and calls:find(fingerprint, 1, true) ~= nil)
  end
  if is_new_turn then
    calls = ""
    call("HSET", key, "turn", turn, "turn_ended_at", now)
  end
  call("HSET", key, "turn_calls", (calls .. fingerprint):sub(-session.recent_length))
  if session.has_succeeded then
    call("HDEL", key, "failures", "last_failures")
  elseif is_new_turn or failures then
    local last = cjson.decode(call("HGET", key, "last_failures") or "[]")
    table.insert(last, session.failure)
    if #last > session.failures_shown then
      table.remove(last, 1)
    end
    call("HINCRBY", key, "failures", is_new_turn and 1 or 0)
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
    call("HDEL", key, "recent", "last_failures", "turn", "turn_ended_at", "turn_calls", unpack(COUNTS))
  end
end
