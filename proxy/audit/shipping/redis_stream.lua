-- The audit log's stream, and its published heads. A cursor is a sidecar's, and means nothing here.

local stream, size, lease, heads, head_expiries = unpack(KEYS, 1, 5)
local MAX_HEADS, PROGRESS_LIFETIME = 100000, 30 * DAY

local function fields_of(entry)
  local fields = { chain = "", source = "", cursor = "", lines = "" }
  for i = 1, #entry[2], 2 do
    fields[entry[2][i]] = entry[2][i + 1]
  end
  return fields
end

-- Adds the lines only if they follow what is here, so a command that is repeated adds nothing.
-- `kept` is how far the sidecar knows them collected, and is where it goes back to if all is forgotten.
function operations.ship(most, chain, source, kept, after, cursor, lines)
  local progress = KEYS[6]
  local known = call("HMGET", progress, "sent", "collected", "entry")
  local sent, collected = known[1] or kept, known[2] or kept
  if sent ~= collected and not (known[3] and call("XRANGE", stream, known[3], known[3])[1]) then
    sent = collected
  end
  if call("XLEN", stream) == 0 then
    call("DEL", size)
  end
  local has_room = tonumber(call("GET", size) or 0) < tonumber(most)
  if has_room and lines ~= "" and sent == after then
    local entry = call("XADD", stream, "*", "chain", chain, "source", source, "cursor", cursor, "lines", lines)
    call("INCRBY", size, #lines)
    call("HSET", progress, "sent", cursor, "collected", collected, "entry", entry)
    sent = cursor
  end
  call("PEXPIRE", progress, PROGRESS_LIFETIME)
  return { sent, collected, has_room and 1 or 0 }
end

-- Returns the oldest entries, or the name of the collector that has the stream.
function operations.take(collector, lifetime, most_entries, most_bytes)
  local holder = call("GET", lease)
  if holder and string.match(holder, "^%S*") ~= string.match(collector, "^%S*") then
    return holder
  end
  call("SET", lease, collector, "PX", lifetime)
  local taken, bytes, from = {}, 0, "-"
  while #taken < tonumber(most_entries) and bytes < tonumber(most_bytes) do
    local entry = call("XRANGE", stream, from, "+", "COUNT", 1)[1]
    if not entry then
      break
    end
    local fields = fields_of(entry)
    taken[#taken + 1] = { entry[1], fields.chain, fields.lines, fields.source }
    bytes, from = bytes + #fields.lines, "(" .. entry[1]
  end
  return taken
end

-- KEYS has the progress of each entry's source, after the five above.
function operations.acknowledge(...)
  for i, id in ipairs({ ... }) do
    local entry = call("XRANGE", stream, id, id)[1]
    if entry then
      local fields = fields_of(entry)
      call("XDEL", stream, id)
      if call("EXISTS", KEYS[5 + i]) == 1 then
        call("HSET", KEYS[5 + i], "collected", fields.cursor)
      end
      if fields.source ~= "" then
        call("DECRBY", size, #fields.lines)
      end
    end
  end
  if call("XLEN", stream) == 0 then
    call("DEL", size)
  end
end

function operations.release(collector)
  if call("GET", lease) == collector then
    call("DEL", lease)
  end
end

-- Takes pairs of a name and a head.
function operations.publish(lifetime, ...)
  local given = { ... }
  lifetime = tonumber(lifetime)
  for i = 1, #given, 2 do
    call("HSET", heads, given[i], string.format("%d %s", now, given[i + 1]))
    call("ZADD", head_expiries, now + lifetime, given[i])
  end
  local excess = math.max(call("ZCARD", head_expiries) - MAX_HEADS, call("ZCOUNT", head_expiries, 0, now))
  if excess > 0 then
    for _, name in ipairs(call("ZRANGE", head_expiries, 0, math.min(excess, 1000) - 1)) do
      call("HDEL", heads, name)
      call("ZREM", head_expiries, name)
    end
  end
  live_at_least(heads, lifetime)
  live_at_least(head_expiries, lifetime)
end

function operations.heads(cursor, oldest)
  local page, found = call("HSCAN", heads, cursor, "COUNT", 1000), {}
  for i = 2, #page[2], 2 do
    local time, head = string.match(page[2][i], "^(%d+) (.*)$")
    if time and tonumber(time) > now - tonumber(oldest) then
      found[#found + 1] = head
    end
  end
  return { page[1], found }
end
