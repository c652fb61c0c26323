-- Adds a row of `ledger.db` to the ledger, after whose script this one is loaded.
--
-- KEYS: the entry, its caller's `held`, its agent's `held-by`, its tenant's index, its own three, and `erased`.

local WAS_SENT = { running = true, done = true, unknown = true }

local function list(entry, index, time)
  call("ZADD", index, time, entry.id)
  live_at_least(index, math.max(entry.purge_at + entry.keep_for - now, 1))
end

function operations.adopt(given, is_latest, digests, snapshot, summary, ending)
  local members, entry = cjson.decode(given), load(KEYS[FIRST])
  local found_by = declared(members.found_by)
  members.snapshot, members.summary, members.ending = snapshot, summary, ending
  if was_erased(digests, members.created_at) then
    -- It may hold a copy of what was erased, so only the fact that it was sent is kept.
    if not WAS_SENT[members.state] then
      return
    end
    members.state, members.snapshot, members.summary, members.ending = "unknown", "", "", nil
  end
  if entry then
    -- The first copy was made while the call ran.
    if entry.state == "running" and members.ending then
      change(entry, members)
    end
    return WAS_SENT[members.state] and claimed(entry)
  end
  local is_taken = is_latest == "1" and not call("SET", found_by, members.id, "NX")
  if is_taken and is_open(members) then
    return -- The caller has asked again since, and the call must not run for both entries.
  end
  change({ at = KEYS[FIRST] }, members)
  if members.kind ~= "keyed" then
    list(members, approvals, members.created_at)
    list(members, KEYS[FIRST + 1], members.purge_at + members.keep_for)
    if members.state == "pending" then
      list(members, KEYS[FIRST + 2], members.expires_at)
    end
    if (members.tenant or "") ~= "" then
      list(members, KEYS[FIRST + 3], members.created_at)
    end
  end
  return WAS_SENT[members.state] and claimed({ at = KEYS[FIRST] })
end
