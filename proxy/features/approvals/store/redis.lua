-- The ledger. `base.py` describes each operation.
--
--   entry:<id>                     the entry; it expires at its `purge_at`
--   key:<digest>, call:<digest>    the id that has a key, and the latest for a call without one
--   sent:<digest>                  the ids of identical calls that were sent
--   pending, pending:<digest>, open, due, unannounced, approvals   ids, by a time
--   approvals:<digest>             the ids of a tenant's latest approvals, by when they began
--   held-by:<agent>                the ids of an agent's approvals, by when they expire; some may be decided
--
-- KEYS begins with the five indexes that all entries share. An operation on entries takes their keys next.
-- An entry names three keys of its own, `found_by`, `own` and `twins`, which may be anywhere after those.

local pending, open, due, unannounced, approvals = unpack(KEYS, 1, 5)
local FIRST = 6
local SHOWN = { "kind", "scope", "key", "fingerprint", "snapshot", "is_detached", "id", "state" }
for _, name in ipairs({ "created_at", "expires_at", "decided_by", "reason", "outcome", "tenant" }) do
  table.insert(SHOWN, name)
end
local TIMES = { "expires_at", "keep_for", "purge_at", "not_before", "announce_at", "delivered_at", "shown_for" }
local TEXTS = { "id", "kind", "state", "is_detached", "found_by", "own", "twins" }
local KEPT = { "id", "scope", "key", "fingerprint", "found_by", "own", "twins" }
for _, name in ipairs({ "created_at", "expires_at", "keep_for", "shown_for" }) do
  table.insert(KEPT, name)
end
local LISTED, LISTED_OF_TENANT = 5000, 1000

local function load(key)
  local entry = { at = key }
  for i, value in ipairs(call("HMGET", entry.at, unpack(TEXTS))) do
    entry[TEXTS[i]] = value
  end
  for i, value in ipairs(call("HMGET", entry.at, unpack(TIMES))) do
    entry[TIMES[i]] = tonumber(value)
  end
  return entry.kind and entry or nil
end

-- Whether KEYS has all that a change of this entry touches. If not, the operation must return at once.
local function can_change(entry)
  local found_by, own, twins = declared(entry.found_by), declared(entry.own), declared(entry.twins)
  return found_by and own and twins
end

local function is_open(entry)
  return entry.state == "pending" or entry.state == "ready"
end

-- Returns the state as of now. While an entry runs, `not_before` is the end of its lease.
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
    call("ZADD", index, time, entry.id)
    live_at_least(index, math.max(entry.purge_at - now, 1))
  else
    call("ZREM", index, entry.id)
  end
end

-- Changes an entry's members, and updates every index to match. A change to false removes the member.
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
  call("ZREMRANGEBYSCORE", declared(entry.twins), 0, now)
  file(entry, declared(entry.twins), was_sent and entry.purge_at)
  if entry.kind ~= "keyed" then
    file(entry, pending, state == "pending" and entry.expires_at)
    file(entry, declared(entry.own), state == "pending" and entry.expires_at)
    file(entry, open, is_open(entry) and entry.expires_at)
    file(entry, due, state == "ready" and entry.is_detached == "1" and entry.not_before)
    file(entry, unannounced, state == "pending" and entry.announce_at)
    live_at_least(approvals, math.max(entry.purge_at - now, 1))
  end
  local row = shown(entry)
  if call("GET", declared(entry.found_by)) == entry.id then
    call("PEXPIREAT", declared(entry.found_by), entry.purge_at)
  end
  call("PEXPIREAT", entry.at, entry.purge_at)
  return row
end

local function in_state(key, ...)
  local entry = load(key)
  for _, wanted in ipairs({ ... }) do
    if entry and state_of(entry) == wanted then
      return can_change(entry) and entry
    end
  end
end

-- Returns the entry if it is running, even after its lease has run out, since whoever ran it knows best.
local function running(key)
  local entry = load(key)
  return entry and entry.state == "running" and can_change(entry) and entry or nil
end

-- Returns the entries with these ids that an index still lists by `latest`. It forgets those that are gone.
local function listed_in(index, latest, ids)
  local entries = {}
  for i, id in ipairs(ids) do
    local entry, time = load(KEYS[FIRST + i - 1]), tonumber(call("ZSCORE", index, id))
    if not entry then
      call("ZREM", index, id)
    elseif time and time <= latest then
      table.insert(entries, entry)
    end
  end
  return entries
end

-- Returns all of the entries, or none while KEYS lacks a key of one.
local function changeable(entries)
  local is_complete = true
  for _, entry in ipairs(entries) do
    is_complete = can_change(entry) and is_complete
  end
  return is_complete and entries or {}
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
  call("ZREMRANGEBYSCORE", index, 0, now)
  return call("ZCARD", index)
end

function operations.count_pending()
  return waiting_in(pending)
end

local function has_its_share(held_by, share)
  local count = 0
  for _, id in ipairs(call("ZRANGE", held_by, 0, -1)) do
    if not call("ZSCORE", pending, id) then
      call("ZREM", held_by, id)
    elseif count + 1 >= share then
      return true
    else
      count = count + 1
    end
  end
end

-- KEYS: the new entry, its `found_by` and `own`, its agent's `held-by`, its `twins`, and any tenant's index.
function operations.open(given, snapshot, summary)
  local draft = cjson.decode(given)
  local members = draft.members
  local key, found_by, own, held_by = unpack(KEYS, FIRST, FIRST + 3)
  local earlier_id, earlier = call("GET", found_by), nil
  if earlier_id then
    local earlier_key = declared("entry:" .. earlier_id)
    if not earlier_key then
      return
    end
    earlier = load(earlier_key)
  end
  if earlier and is_joined(earlier, draft) then
    return { 0, shown(earlier) }
  end
  local is_held = members.kind ~= "keyed"
  local is_full = is_held and waiting_in(pending) >= draft.most and has_its_share(held_by, draft.share)
  if draft.only_joins or is_full or (is_held and waiting_in(own) >= draft.most_own) then
    return false
  end
  if earlier and members.key then
    if not can_change(earlier) then
      return
    end
    change(earlier, { key = false, expires_at = math.min(earlier.expires_at, now) })
  end
  call("SET", found_by, members.id)
  if is_held then
    call("ZADD", approvals, precise_now, members.id)
    call("ZREMRANGEBYRANK", approvals, 0, -LISTED - 1)
    call("ZREMRANGEBYSCORE", held_by, 0, now)
    call("ZADD", held_by, now + draft.expires, members.id)
    live_at_least(held_by, math.max(draft.expires, 1))
    if (members.tenant or "") ~= "" then
      local of_tenant = KEYS[FIRST + 5]
      call("ZADD", of_tenant, precise_now, members.id)
      call("ZREMRANGEBYRANK", of_tenant, 0, -LISTED_OF_TENANT - 1)
      live_at_least(of_tenant, draft.expires + members.keep_for + members.shown_for)
    end
  end
  members.state, members.snapshot, members.summary = is_held and "pending" or "ready", snapshot, summary
  members.created_at, members.announce_at, members.not_before = precise_now, now, 0
  members.expires_at = now + draft.expires
  members.purge_at = members.expires_at + members.shown_for
  return { 1, change({ at = key }, members) }
end

function operations.find(given)
  local id = call("GET", KEYS[FIRST])
  local key = id and declared("entry:" .. id)
  local entry = key and load(key)
  return entry and is_joined(entry, cjson.decode(given)) and shown(entry, true)
end

function operations.get()
  local entry = load(KEYS[FIRST])
  return entry and shown(entry)
end

-- Returns one string, since the driver would spend more time on a list than this script does.
function operations.states()
  local states = {}
  for i = FIRST, #KEYS do
    local row = call("HMGET", KEYS[i], "state", "not_before", "expires_at")
    local entry = { state = row[1], not_before = tonumber(row[2]), expires_at = tonumber(row[3]) }
    table.insert(states, entry.state and state_of(entry) or "expired")
  end
  return table.concat(states, " ")
end

function operations.ending()
  return call("HGET", KEYS[FIRST], "ending")
end

-- Returns an index's ids, the latest first. `index` is the position of an index in KEYS.
function operations.latest_ids(index)
  return call("ZREVRANGE", KEYS[tonumber(index)], 0, -1)
end

function operations.due_ids(index, most)
  return call("ZRANGEBYSCORE", KEYS[tonumber(index)], 0, now, "LIMIT", 0, most)
end

function operations.approvals(index, state, ...)
  local rows = {}
  for _, entry in ipairs(listed_in(KEYS[tonumber(index)], math.huge, { ... })) do
    if state == "" or state_of(entry) == state then
      table.insert(rows, shown(entry, true))
    end
  end
  return rows
end

function operations.summaries(state, ...)
  local rows = {}
  for i = 1, select("#", ...) do
    local entry = load(KEYS[FIRST + i - 1])
    if entry and (state == "" or state_of(entry) == state) then
      table.insert(rows, shown(entry, true))
    end
  end
  return rows
end

function operations.has_sent()
  return call("ZCOUNT", KEYS[FIRST], now, "+inf")
end

function operations.decide(state, by, snapshot, reason)
  local entry = in_state(KEYS[FIRST], "pending", state ~= "ready" and "ready" or nil)
  return entry
    and (snapshot == "" or snapshot == call("HGET", entry.at, "snapshot"))
    and change(entry, {
      state = state,
      decided_by = by,
      reason = reason or false,
      purge_at = state == "rejected" and entry.expires_at or entry.purge_at,
    })
end

-- Returns what a sidecar keeps of an entry that it has claimed, as JSON. `restore` takes it back.
local function claimed(entry)
  local members = {}
  for i, value in ipairs(call("HMGET", entry.at, unpack(KEPT))) do
    members[KEPT[i]] = value or nil
  end
  return cjson.encode(members)
end

-- Makes sure that calls which were sent are not sent again, after Redis has lost data. One whose entry is
-- missing or has gone back is running, with a lease that has run out unless its sidecar is still at it.
function operations.restore(given)
  for i, claim in ipairs(cjson.decode(given)) do
    local members, entry = claim.members, load(KEYS[FIRST + i - 1])
    local changes = { state = "running", not_before = now + claim.lease, purge_at = now + claim.lifetime }
    if entry then
      if members.key then
        call("SET", declared(members.found_by), members.id, "NX", "PX", claim.lifetime)
      end
      if is_open(entry) or entry.state == "expired" then
        change(entry, changes)
      end
    elseif members.key then
      call("SET", declared(members.found_by), members.id)
      for name, value in pairs(changes) do
        members[name] = value
      end
      members.kind, members.is_detached, members.snapshot, members.summary = "keyed", "0", "", ""
      change({ at = KEYS[FIRST + i - 1] }, members)
    end
  end
end

function operations.claim(lease)
  local entry = in_state(KEYS[FIRST], "ready")
  local changes = { state = "running", not_before = now + lease, purge_at = entry and now + entry.keep_for }
  return entry and change(entry, changes) and claimed(entry)
end

function operations.use_up(ending)
  local entry = in_state(KEYS[FIRST], "ready")
  local changes = { state = "done", outcome = "ok", ending = ending, delivered_at = now }
  changes.purge_at = entry and now + entry.keep_for
  return entry and change(entry, changes) and claimed(entry)
end

function operations.release(retry_in)
  local entry = running(KEYS[FIRST])
  if entry then
    change(entry, {
      state = "ready",
      is_detached = retry_in and "1" or "0",
      not_before = now + (retry_in or 0),
      purge_at = entry.expires_at + entry.shown_for,
    })
  end
end

function operations.reopen(snapshot, summary)
  local entry = load(KEYS[FIRST])
  if entry and (entry.state == "ready" or entry.state == "running") and can_change(entry) then
    change(entry, {
      state = "pending",
      snapshot = snapshot,
      summary = summary,
      decided_by = false,
      reason = false,
      not_before = 0,
      announce_at = now,
      purge_at = entry.expires_at + entry.shown_for,
    })
  end
end

function operations.finish(outcome, is_delivered, ending)
  local entry = running(KEYS[FIRST])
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

function operations.note_delivered()
  local entry = load(KEYS[FIRST])
  if entry and not entry.delivered_at and can_change(entry) then
    change(entry, { delivered_at = now })
  end
end

-- Renewing is harmless to repeat, so it goes ahead for each entry whose keys are there.
function operations.renew(lease, count)
  for i = FIRST, FIRST + count - 1 do
    local entry = running(KEYS[i])
    if entry then
      change(entry, { not_before = now + lease })
    end
  end
end

function operations.unattended(...)
  local rows = {}
  for _, entry in ipairs(listed_in(due, now, { ... })) do
    if state_of(entry) == "ready" then
      table.insert(rows, shown(entry))
    end
  end
  return rows
end

function operations.take_unannounced(again_in, ...)
  local rows = {}
  for _, entry in ipairs(changeable(listed_in(unannounced, now, { ... }))) do
    if state_of(entry) == "pending" then
      change(entry, { announce_at = now + again_in })
      table.insert(rows, shown(entry, true))
    end
  end
  return rows
end

function operations.note_announced()
  local entry = load(KEYS[FIRST])
  if entry and can_change(entry) then
    change(entry, { announce_at = false })
  end
end

function operations.purge(...)
  local rows = {}
  for _, entry in ipairs(changeable(listed_in(open, now, { ... }))) do
    table.insert(rows, change(entry, { state = "expired", snapshot = "", summary = "" }))
  end
  return rows
end

-- KEYS: `held:<digest>`, the ids of one caller's approvals in any state, by when they are gone at the latest.
function operations.file_held(id, lifetime)
  call("ZREMRANGEBYSCORE", KEYS[FIRST], 0, now)
  call("ZADD", KEYS[FIRST], now + lifetime, id)
  live_at_least(KEYS[FIRST], tonumber(lifetime))
end

function operations.held_ids()
  return call("ZRANGEBYSCORE", KEYS[FIRST], now, "+inf")
end

-- `scopes` is JSON: an object with the callers as its keys, or null for all.
function operations.contents(scopes)
  local wanted = cjson.decode(scopes)
  return first_rows(FIRST, function(key)
    local is_wanted = wanted == cjson.null or wanted[call("HGET", key, "scope")]
    return is_wanted and call("HMGET", key, "snapshot", "ending") or { false, false }
  end)
end

-- Takes pairs of a member and its value.
function operations.overwrite(...)
  if call("EXISTS", KEYS[FIRST]) == 1 then
    call("HSET", KEYS[FIRST], ...)
  end
end
