-- Buckets, reservations and spend. `limits/counters.py` has the same rules.
--
--   gate:<key>      used, at (when that was), held (the sum of its leases)
--   leases:<key>    <margin>~<claim>:<amount>, by when it expires
--   spent:<period>  an amount for each account
--   usage:<day>     totals for each line of the report
--   settled:<sidecar>       the numbers of its latest settlements
--   restored:<loss>:<hash>  how much of each field of that hash has been put back
--
-- The JSON arguments name each key by its position in KEYS.

local REQUESTS, PACE, CONCURRENT, TOKENS, MONEY = 0, 1, 2, 3, 4

local function used_of(gate, stored)
  local used = tonumber(stored[1]) or 0
  if gate.measure == REQUESTS then
    used = math.min(used, tonumber(gate.capacity))
  end
  local passed = math.max(0, precise_now - (tonumber(stored[2]) or precise_now))
  return math.max(0, used - passed / 1000 * gate.per_second)
end

local function spent_at(budget)
  return call("HGET", KEYS[budget.period], budget.account) or "0"
end

local function set_used(gate, used)
  local key = KEYS[gate.key]
  call("HSET", key, "used", used, "at", precise_now)
  live_at_least(key, used / gate.per_second * 1000 + 1000)
end

local function widest_margin(budget)
  local widest, as_number = "0", 0
  for _, member in ipairs(call("ZRANGE", KEYS[budget.leases], 0, -1)) do
    local margin = member:match("^(%d+)~") or "0"
    if tonumber(margin) > as_number then
      widest, as_number = margin, tonumber(margin)
    end
  end
  return widest
end

-- Returns what is still held. The sum is only ever that of leases which exist.
local function release(gate, members, held)
  local key, leases = KEYS[gate.key], KEYS[gate.leases]
  for _, member in ipairs(members) do
    if call("ZREM", leases, member) == 1 then
      held = add(held, member:match("%d+$"), -1)
    end
  end
  if held and call("EXISTS", leases) == 0 then
    call("HDEL", key, "held")
    return "0"
  elseif held and #members > 0 and call("EXISTS", key) == 1 then
    call("HSET", key, "held", held)
  end
  return held or "0"
end

local function extend(gate, lease)
  live_at_least(KEYS[gate.leases], lease)
  live_at_least(KEYS[gate.key], lease)
end

local function read(gate)
  local stored = call("HMGET", KEYS[gate.key], "used", "at", "held")
  gate.used, gate.held = 0, "0"
  if gate.measure >= CONCURRENT then
    gate.held = release(gate, call("ZRANGEBYSCORE", KEYS[gate.leases], 0, now), stored[3])
  end
  if gate.measure == MONEY then
    gate.used = spent_at(gate)
  elseif gate.per_second > 0 then
    gate.used = used_of(gate, stored)
  end
end

local function is_blocked(gate, may_downgrade)
  if gate.measure ~= MONEY then
    return gate.used + gate.held + gate.need > gate.capacity + gate.slack + 1e-6
  end
  if (may_downgrade and not exceeds(gate.near, gate.used)) or not exceeds(gate.capacity, gate.used) then
    return true
  end
  -- One call may overdraw a budget: this one, or else the one in flight with the widest margin.
  local taken = add(gate.used, gate.held)
  if not exceeds(add(taken, gate.need), gate.capacity) then
    return false
  end
  gate.margin = widest_margin(gate)
  return exceeds(add(taken, gate.hold), add(gate.capacity, gate.margin))
end

function operations.admit(given)
  local claim, blocking, spent, delay = cjson.decode(given), {}, {}, 0
  if claim.session and is_runaway(claim.session) then
    return { "runaway", {}, {} }
  end
  for position, gate in ipairs(claim.gates) do
    read(gate)
    if gate.measure == MONEY then
      table.insert(spent, gate.used)
    end
    if is_blocked(gate, claim.may_downgrade) then
      table.insert(blocking, { position - 1, tostring(gate.used), gate.held, gate.margin or "0" })
    end
  end
  if #blocking > 0 then
    return { "blocked", blocking, spent }
  end
  for _, gate in ipairs(claim.gates) do
    if gate.measure >= CONCURRENT then
      call("ZADD", KEYS[gate.leases], now + claim.lease, claim.id .. ":" .. gate.hold)
      call("HSET", KEYS[gate.key], "held", add(gate.held, gate.hold))
      extend(gate, claim.lease)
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
  return { "admitted", tostring(delay), spent }
end

function operations.renew(given, lease)
  for _, each in ipairs(cjson.decode(given)) do
    call("ZADD", KEYS[each.leases], "XX", now + lease, each.member)
    extend(each, tonumber(lease))
  end
end

-- A settlement whose answer was lost comes again. A sidecar numbers them, and says below which
-- number it has had every answer. Its journal may be recovered for as long as a month's spend is kept.
local function is_new(settlement)
  local key = KEYS[settlement.settled]
  local floor = math.max(settlement.floor, tonumber(call("ZSCORE", key, "floor")) or 0)
  local is_first = settlement.number >= floor and call("ZADD", key, settlement.number, settlement.number) == 1
  call("ZADD", key, floor, "floor")
  call("ZREMRANGEBYSCORE", key, "-inf", "(" .. string.format("%.0f", floor))
  call("PEXPIRE", key, 34 * DAY)
  return is_first
end

-- Returns what each account now has.
local function add_to_accounts(key, bill, lifetime)
  local spent, changes = call("HMGET", key, unpack(bill.accounts)), {}
  for i, account in ipairs(bill.accounts) do
    spent[i] = add(spent[i], bill.cost)
    changes[2 * i - 1], changes[2 * i] = account, spent[i]
  end
  call("HSET", key, unpack(changes))
  call("PEXPIRE", key, lifetime)
  return table.concat(spent, " ")
end

-- Returns 1 if the line is the bill's own and 0 if it is that of the others, and the line's new totals.
local function add_to_usage(bill)
  local key, line = KEYS[bill.usage], bill.line
  local before = call("HGET", key, line)
  if not before then
    local count = call("HINCRBY", KEYS[bill.lines], bill.agent, 1)
    call("PEXPIRE", KEYS[bill.lines], 3 * DAY)
    if count > bill.most_lines then
      line = bill.other_line
      before = call("HGET", key, line)
    end
  end
  local totals = cjson.decode(before or "[]")
  for i, amount in ipairs(bill.totals) do
    totals[i] = add(totals[i], amount)
  end
  totals = cjson.encode(totals)
  call("HSET", key, line, totals)
  call("PEXPIRE", key, bill.retention)
  return line == bill.line and 1 or 0, totals
end

-- Returns what a bill's line and accounts now have, which its sidecar remembers in case they are lost.
function operations.settle(given)
  local settlement = cjson.decode(given)
  if not is_new(settlement) then
    return
  end
  for _, each in ipairs(settlement.leases) do
    release(each, { each.member }, call("HGET", KEYS[each.key], "held"))
  end
  if settlement.session then
    note(settlement.session)
  end
  local bill = settlement.bill
  if not bill then
    return
  end
  for _, gate in ipairs(bill.gates) do
    set_used(gate, used_of(gate, call("HMGET", KEYS[gate.key], "used", "at")) + bill.tokens)
  end
  local totals = { add_to_usage(bill) }
  if bill.cost ~= "0" then
    totals[3] = add_to_accounts(KEYS[bill.day], bill, 3 * DAY)
    totals[4] = add_to_accounts(KEYS[bill.month], bill, 34 * DAY)
  end
  return totals
end

local function amounts_in(value)
  return value and (value:sub(1, 1) == "[" and cjson.decode(value) or { value }) or {}
end

-- KEYS: a hash of spend or usage, and what has been put back into it since this loss.
--
-- Several sidecars know totals of one field, and the highest is the latest. What was spent since the loss is
-- kept, by adding only what a sidecar knows beyond what is already back. Unless all was lost, the field may
-- be intact, so its value counts as being back.
function operations.restore(given, is_all_lost, lifetime)
  for field, known in pairs(cjson.decode(given)) do
    local value = call("HGET", KEYS[1], field)
    local present = amounts_in(value)
    local back = amounts_in(call("HGET", KEYS[2], field) or (is_all_lost == "0" and value))
    for i, amount in ipairs(amounts_in(known)) do
      local lacking = add(amount, back[i] or "0", -1)
      present[i], back[i] = add(present[i], lacking), add(back[i], lacking)
    end
    call("HSET", KEYS[1], field, #present > 1 and cjson.encode(present) or present[1])
    call("HSET", KEYS[2], field, cjson.encode(back))
  end
  live_at_least(KEYS[1], tonumber(lifetime))
  call("PEXPIRE", KEYS[2], 34 * DAY)
end

function operations.spent(budgets)
  local amounts = {}
  for i, budget in ipairs(cjson.decode(budgets)) do
    amounts[i] = spent_at(budget)
  end
  return amounts
end

function operations.usage(cursor)
  return call("HSCAN", KEYS[1], cursor, "COUNT", 1000)
end
