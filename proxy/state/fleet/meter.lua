-- Buckets, reservations and spend. `limits/counters.py` has the same rules.
--
--   gate:<key>     used, at (when that was), held (the sum of its leases)
--   leases:<key>   <claim>:<amount>, by when it expires
--   spent:<period> an amount for each account
--   usage:<day>    totals for each line of the report

local REQUESTS, PACE, CONCURRENT, TOKENS, MONEY = 0, 1, 2, 3, 4

local function used_of(gate, stored)
  local used = tonumber(stored[1]) or 0
  if gate.measure == REQUESTS then
    used = math.min(used, tonumber(gate.capacity))
  end
  local passed = math.max(0, precise_now - (tonumber(stored[2]) or precise_now))
  return math.max(0, used - passed / 1000 * gate.per_second)
end

local function spent_at(key)
  local period, account = key:match("(.*):(.*)")
  return call("HGET", prefix .. "spent:" .. period, account) or "0"
end

local function set_used(gate, used)
  local key = prefix .. "gate:" .. gate.key
  call("HSET", key, "used", used, "at", precise_now)
  live_at_least(key, used / gate.per_second * 1000 + 1000)
end

-- Returns what is still held. The sum is only ever that of leases which exist.
local function release(key, members, held)
  local leases = prefix .. "leases:" .. key
  for _, member in ipairs(members) do
    if call("ZREM", leases, member) == 1 then
      held = add(held, member:match("%d+$"), -1)
    end
  end
  if held and call("EXISTS", leases) == 0 then
    call("HDEL", prefix .. "gate:" .. key, "held")
    return "0"
  elseif held and #members > 0 and call("EXISTS", prefix .. "gate:" .. key) == 1 then
    call("HSET", prefix .. "gate:" .. key, "held", held)
  end
  return held or "0"
end

local function extend(key, lease)
  live_at_least(prefix .. "leases:" .. key, lease)
  live_at_least(prefix .. "gate:" .. key, lease)
end

local function read(gate)
  local stored = call("HMGET", prefix .. "gate:" .. gate.key, "used", "at", "held")
  gate.used, gate.held = 0, "0"
  if gate.measure >= CONCURRENT then
    local expired = call("ZRANGEBYSCORE", prefix .. "leases:" .. gate.key, 0, now)
    gate.held = release(gate.key, expired, stored[3])
  end
  if gate.measure == MONEY then
    gate.used = spent_at(gate.key)
  elseif gate.per_second > 0 then
    gate.used = used_of(gate, stored)
  end
end

local function is_blocked(gate, may_downgrade)
  if gate.measure ~= MONEY then
    return gate.used + gate.held + gate.need > gate.capacity + gate.slack + 1e-6
  end
  return (may_downgrade and not exceeds(gate.near, gate.used))
    or not exceeds(gate.capacity, gate.used)
    or exceeds(add(add(gate.used, gate.held), gate.need), gate.capacity)
end

function operations.admit(given)
  local claim, blocking, delay = cjson.decode(given), {}, 0
  if claim.session and is_runaway(claim.session) then
    return { "runaway" }
  end
  for position, gate in ipairs(claim.gates) do
    read(gate)
    if is_blocked(gate, claim.may_downgrade) then
      table.insert(blocking, { position - 1, tostring(gate.used), gate.held })
    end
  end
  if #blocking > 0 then
    return { "blocked", blocking }
  end
  for _, gate in ipairs(claim.gates) do
    if gate.measure >= CONCURRENT then
      call("ZADD", prefix .. "leases:" .. gate.key, now + claim.lease, claim.id .. ":" .. gate.hold)
      call("HSET", prefix .. "gate:" .. gate.key, "held", add(gate.held, gate.hold))
      extend(gate.key, claim.lease)
    else
      set_used(gate, gate.used + 1)
      if gate.measure == PACE then
        delay = (gate.used + 1 - gate.capacity) / gate.per_second
      end
    end
  end
  if claim.session then
    advance(claim.session)
  end
  return { "admitted", tostring(delay) }
end

function operations.renew(given, lease)
  for _, each in ipairs(cjson.decode(given)) do
    call("ZADD", prefix .. "leases:" .. each[1], "XX", now + lease, each[2])
    extend(each[1], tonumber(lease))
  end
end

-- A settlement whose answer was lost comes again. A sidecar numbers them, and says below which
-- number it has had every answer.
local function is_new(settlement)
  local key = prefix .. "settled:" .. settlement.sidecar
  local floor = math.max(settlement.floor, tonumber(call("ZSCORE", key, "floor")) or 0)
  local is_first = settlement.number >= floor and call("ZADD", key, settlement.number, settlement.number) == 1
  call("ZADD", key, floor, "floor")
  call("ZREMRANGEBYSCORE", key, "-inf", "(" .. string.format("%.0f", floor))
  call("PEXPIRE", key, 2 * DAY)
  return is_first
end

local function add_to_accounts(key, bill, lifetime)
  local spent, changes = call("HMGET", key, unpack(bill.accounts)), {}
  for i, account in ipairs(bill.accounts) do
    changes[2 * i - 1], changes[2 * i] = account, add(spent[i], bill.cost)
  end
  call("HSET", key, unpack(changes))
  call("PEXPIRE", key, lifetime)
end

local function add_to_usage(bill)
  local key, line = prefix .. "usage:" .. bill.day, bill.line
  local before = call("HGET", key, line)
  if not before and call("HLEN", key) >= bill.most_lines then
    line = bill.other_line
    before = call("HGET", key, line)
  end
  local totals = cjson.decode(before or "[]")
  for i, amount in ipairs(bill.totals) do
    totals[i] = add(totals[i], amount)
  end
  call("HSET", key, line, cjson.encode(totals))
  call("PEXPIRE", key, bill.retention)
end

function operations.settle(given)
  local settlement = cjson.decode(given)
  if not is_new(settlement) then
    return
  end
  for _, each in ipairs(settlement.leases) do
    release(each[1], { each[2] }, call("HGET", prefix .. "gate:" .. each[1], "held"))
  end
  local bill = settlement.bill
  if bill then
    for _, gate in ipairs(bill.gates) do
      set_used(gate, used_of(gate, call("HMGET", prefix .. "gate:" .. gate.key, "used", "at")) + bill.tokens)
    end
    if bill.cost ~= "0" then
      add_to_accounts(prefix .. "spent:" .. bill.day, bill, 3 * DAY)
      add_to_accounts(prefix .. "spent:" .. bill.day:sub(1, 7), bill, 34 * DAY)
    end
    add_to_usage(bill)
  end
  if settlement.session then
    note(settlement.session)
  end
end

function operations.spent(keys)
  local amounts = {}
  for i, key in ipairs(cjson.decode(keys)) do
    amounts[i] = spent_at(key)
  end
  return amounts
end

function operations.usage(day, cursor)
  return call("HSCAN", prefix .. "usage:" .. day, cursor, "COUNT", 1000)
end
