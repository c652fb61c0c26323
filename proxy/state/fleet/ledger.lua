-- The ledger. `state/ledger.py` describes each operation.
--
--   entry:<id>                     the entry; it expires at its `purge_at`
--   key:<digest>, call:<digest>    the id that has a key, and the latest for a call without one
--   sent:<digest>                  the ids of identical calls that were sent
--   pending, pending:<digest>, open, due, unannounced, approvals   ids, by a time

local SHOWN = { "kind", "scope", "key", "fingerprint", "snapshot", "is_detached", "id", "state" }
for _, name in ipairs({ "created_at", "expires_at", "decided_by", "reason", "outcome" }) do
  table.insert(SHOWN, name)
end
local TIMES = { "expires_at", "keep_for", "purge_at", "not_before", "announce_at", "delivered_at", "shown_for" }
local TEXTS = { "kind", "state", "is_detached", "found_by", "own", "twins" }
local LISTED = 5000

local function load(id)
  local entry = { id = id, at = prefix .. "entry:" .. id }
  for i, value in ipairs(call("HMGET", entry.at, unpack(TEXTS))) do
    entry[TEXTS[i]] = value
  end
  for i, value in ipairs(call("HMGET", entry.at, unpack(TIMES))) do
    entry[TIMES[i]] = tonumber(value)
  end
  return entry.kind and entry or nil
end

local function is_open(entry)
  return entry.state == "pending" or entry.state == "ready"
end

-- While an entry runs, `not_before` is the end of its lease.
local function state_of(entry)
  if entry.state == "running" and entry.not_before < now then
    return "unknown"
  end
  return is_open(entry) and entry.expires_at <= now and "expired" or entry.state
end

local function shown(entry, is_brief)
  local row = call("HMGET", entry.at, unpack(SHOWN, 1, 4))
  row[5] = call("HGET", entry.at, is_brief and "summary" or "snapshot")
  for i, value in ipairs(call("HMGET", entry.at, unpack(SHOWN, 6))) do
    row[5 + i] = value
  end
  row[8] = state_of(entry)
  return row
end

local function file(entry, index, time)
  if time then
    call("ZADD", prefix .. index, time, entry.id)
    live_at_least(prefix .. index, math.max(entry.purge_at - now, 1))
  else
    call("ZREM", prefix .. index, entry.id)
  end
end

-- A change to false removes the member. Every index follows from the entry.
local function change(entry, changes)
  for name, value in pairs(changes) do
    entry[name] = value or nil
    if value then
      call("HSET", entry.at, name, value)
    else
      call("HDEL", entry.at, name)
    end
  end
  local state = entry.state
  entry.purge_at = math.ceil(math.max(entry.purge_at, state == "running" and entry.not_before or 0))
  local was_sent = state == "running" or state == "done" or state == "unknown"
  call("ZREMRANGEBYSCORE", prefix .. entry.twins, 0, now)
  file(entry, entry.twins, was_sent and entry.purge_at)
  if entry.kind ~= "keyed" then
    file(entry, "pending", state == "pending" and entry.expires_at)
    file(entry, entry.own, state == "pending" and entry.expires_at)
    file(entry, "open", is_open(entry) and entry.expires_at)
    file(entry, "due", state == "ready" and entry.is_detached == "1" and entry.not_before)
    file(entry, "unannounced", state == "pending" and entry.announce_at)
    live_at_least(prefix .. "approvals", math.max(entry.purge_at - now, 1))
  end
  local row = shown(entry)
  if call("GET", prefix .. entry.found_by) == entry.id then
    call("PEXPIREAT", prefix .. entry.found_by, entry.purge_at)
  end
  call("PEXPIREAT", entry.at, entry.purge_at)
  return row
end

local function in_state(id, ...)
  local entry = load(id)
  for _, wanted in ipairs({ ... }) do
    if entry and state_of(entry) == wanted then
      return entry
    end
  end
end

-- Also after its lease has run out: whoever ran it knows best.
local function running(id)
  local entry = load(id)
  return entry and entry.state == "running" and entry or nil
end

-- The entries of an index that are due. It forgets those that are gone.
local function due_in(index, most)
  local entries = {}
  for _, id in ipairs(call("ZRANGEBYSCORE", prefix .. index, 0, now, "LIMIT", 0, most)) do
    local entry = load(id)
    if entry then
      table.insert(entries, entry)
    else
      call("ZREM", prefix .. index, id)
    end
  end
  return entries
end

local function is_joined(entry, draft)
  if state_of(entry) == "expired" then
    return false
  elseif draft.members.key then
    return draft.members.kind == "keyed" or entry.kind ~= "keyed" or entry.state ~= "ready"
  end
  return not entry.delivered_at or entry.delivered_at + (entry.state == "refused" and 0 or draft.rejoin) > now
end

local function waiting_in(index)
  call("ZREMRANGEBYSCORE", prefix .. index, 0, now)
  return call("ZCARD", prefix .. index)
end

function operations.count_pending()
  return waiting_in("pending")
end

function operations.open(given, snapshot, summary)
  local draft = cjson.decode(given)
  local members = draft.members
  local earlier = load(call("GET", prefix .. members.found_by) or "")
  if earlier and is_joined(earlier, draft) then
    return { 0, shown(earlier) }
  end
  local is_held = members.kind ~= "keyed"
  if is_held and (waiting_in("pending") >= draft.most or waiting_in(members.own) >= draft.most_own) then
    return false
  end
  if earlier and members.key then
    change(earlier, { key = false, expires_at = math.min(earlier.expires_at, now) })
  end
  call("SET", prefix .. members.found_by, members.id)
  if is_held then
    call("ZADD", prefix .. "approvals", precise_now, members.id)
    call("ZREMRANGEBYRANK", prefix .. "approvals", 0, -LISTED - 1)
  end
  members.state, members.snapshot, members.summary = is_held and "pending" or "ready", snapshot, summary
  members.created_at, members.announce_at, members.not_before = precise_now, now, 0
  members.expires_at = now + draft.expires
  members.purge_at = members.expires_at + members.shown_for
  return { 1, change({ at = prefix .. "entry:" .. members.id }, members) }
end

function operations.get(id)
  local entry = load(id)
  return entry and shown(entry)
end

function operations.ending(id)
  return call("HGET", prefix .. "entry:" .. id, "ending")
end

function operations.approvals(state, most)
  local index = ({ pending = "pending", ready = "open" })[state] or "approvals"
  local rows = {}
  for _, id in ipairs(call("ZREVRANGE", prefix .. index, 0, -1)) do
    local entry = load(id)
    if not entry then
      call("ZREM", prefix .. index, id)
    elseif state == "" or state_of(entry) == state then
      table.insert(rows, shown(entry, true))
      if #rows >= tonumber(most) then
        break
      end
    end
  end
  return rows
end

function operations.has_sent(twins)
  return call("ZCOUNT", prefix .. twins, now, "+inf")
end

function operations.decide(id, state, by, reason)
  local entry = in_state(id, "pending", state == "rejected" and "ready" or nil)
  return entry
    and change(entry, {
      state = state,
      decided_by = by,
      reason = reason or false,
      purge_at = state == "rejected" and entry.expires_at or entry.purge_at,
    })
end

function operations.claim(id, lease)
  local entry = in_state(id, "ready")
  return entry and change(entry, { state = "running", not_before = now + lease, purge_at = now + entry.keep_for }) and 1
end

function operations.use_up(id, ending)
  local entry = in_state(id, "ready")
  local changes = { state = "done", outcome = "ok", ending = ending, delivered_at = now }
  changes.purge_at = entry and now + entry.keep_for
  return entry and change(entry, changes) and 1
end

function operations.release(id, retry_in)
  local entry = running(id)
  if entry then
    change(entry, {
      state = "ready",
      is_detached = retry_in and "1" or "0",
      not_before = now + (retry_in or 0),
      purge_at = entry.expires_at + entry.shown_for,
    })
  end
end

function operations.finish(id, outcome, is_delivered, ending)
  local entry = running(id)
  if entry then
    change(entry, {
      state = not ending and "unknown" or outcome == "refused" and outcome or "done",
      ending = ending or false,
      outcome = outcome,
      purge_at = now + entry.keep_for,
      delivered_at = is_delivered == "1" and now,
    })
  end
end

function operations.note_delivered(id)
  local entry = load(id)
  if entry and not entry.delivered_at then
    change(entry, { delivered_at = now })
  end
end

function operations.renew(lease, ids)
  for _, id in ipairs(cjson.decode(ids)) do
    local entry = running(id)
    if entry then
      change(entry, { not_before = now + lease })
    end
  end
end

function operations.unattended(most)
  local rows = {}
  for _, entry in ipairs(due_in("due", most)) do
    if state_of(entry) == "ready" then
      table.insert(rows, shown(entry))
    end
  end
  return rows
end

function operations.take_unannounced(again_in, most)
  local rows = {}
  for _, entry in ipairs(due_in("unannounced", most)) do
    if state_of(entry) == "pending" then
      change(entry, { announce_at = now + again_in })
      table.insert(rows, shown(entry, true))
    end
  end
  return rows
end

function operations.note_announced(id)
  local entry = load(id)
  if entry then
    change(entry, { announce_at = false })
  end
end

function operations.purge(most)
  local rows = {}
  for _, entry in ipairs(due_in("open", most)) do
    table.insert(rows, change(entry, { state = "expired", snapshot = "", summary = "" }))
  end
  return rows
end
