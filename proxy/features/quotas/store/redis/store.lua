-- Buckets, reservations and spend. `quotas/counters.py` has the same rules.
--
--   gate:<key>      used, at (when that was), held (the sum of its leases)
--   leases:<key>    <margin>~<reservation>:<amount>, by when it expires
--   spent:<period>  an amount for each account. A period is a day, a month, or the lives of some keys
--   usage:<day>     totals for each line of the report
--   settled:<sidecar>       the numbers of its latest settlements
--   restored:<loss>:<hash>  how much of each field of that hash has been put back
--
-- The JSON arguments name each key by its position in KEYS.

local REQUESTS, PACE, CONCURRENT, TOKENS, MONEY = 0, 1, 2, 3, 4

local function used_of(counter, stored)
  local used = tonumber(stored[1]) or 0
  if counter.measure == REQUESTS then
    used = math.min(used, tonumber(counter.capacity))
  end
  local passed = math.max(0, precise_now - (tonumber(stored[2]) or precise_now))
  return math.max(0, used - passed / 1000 * counter.per_second)
end

local function spent_at(budget)
  return call("HGET", KEYS[budget.period], budget.account) or "0"
end

local function set_used(counter, used)
  local key = KEYS[counter.key]
  call("HSET", key, "used", used, "at", precise_now)
  live_at_least(key, used / counter.per_second * 1000 + 1000)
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
local function release(counter, members, held)
  local key, leases = KEYS[counter.key], KEYS[counter.leases]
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

local function extend(counter, lease)
  live_at_least(KEYS[counter.leases], lease)
  live_at_least(KEYS[counter.key], lease)
end

local function read(counter)
  local stored = call("HMGET", KEYS[counter.key], "used", "at", "held")
  counter.used, counter.held = 0, "0"
  if counter.measure >= CONCURRENT then
    counter.held = release(counter, call("ZRANGEBYSCORE", KEYS[counter.leases], 0, now), stored[3])
  end
  if counter.measure == MONEY then
    counter.used = spent_at(counter)
  elseif counter.per_second > 0 then
    counter.used = used_of(counter, stored)
  end
end

local function is_blocked(counter, may_downgrade)
  if counter.measure ~= MONEY then
    return counter.used + counter.held + counter.need > counter.capacity + counter.slack + 1e-6
  end
  if (may_downgrade and not exceeds(counter.near, counter.used)) or not exceeds(counter.capacity, counter.used) then
    return true
  end
  -- One call may overdraw a budget: this one, or else the one in flight with the widest margin.
  local taken = add(counter.used, counter.held)
  if not exceeds(add(taken, counter.need), counter.capacity) then
    return false
  end
  counter.margin = widest_margin(counter)
  return exceeds(add(taken, counter.hold), add(counter.capacity, counter.margin))
end

function operations.admit(given)
  local reservation, blocking, spent, delay = cjson.decode(given), {}, {}, 0
  if reservation.session and is_runaway(reservation.session) then
    return { "runaway", {}, {} }
  end
  for position, counter in ipairs(reservation.counters) do
    read(counter)
    if counter.measure == MONEY then
      table.insert(spent, counter.used)
    end
    if is_blocked(counter, reservation.may_downgrade) then
      table.insert(blocking, { position - 1, tostring(counter.used), counter.held, counter.margin or "0" })
    end
  end
  if #blocking > 0 then
    return { "blocked", blocking, spent }
  end
  for _, counter in ipairs(reservation.counters) do
    if counter.measure >= CONCURRENT then
      call("ZADD", KEYS[counter.leases], now + reservation.lease, reservation.id .. ":" .. counter.hold)
      call("HSET", KEYS[counter.key], "held", add(counter.held, counter.hold))
      extend(counter, reservation.lease)
    else
      set_used(counter, counter.used + counter.hold)
      if counter.measure == PACE then
        delay = (counter.used + 1 - counter.capacity) / counter.per_second
      end
    end
  end
  if reservation.session then
    advance(reservation.session)
  end
  return { "admitted", tostring(delay), spent }
end

function operations.renew(given, lease)
  for _, each in ipairs(cjson.decode(given)) do
    call("ZADD", KEYS[each.leases], "XX", now + lease, each.member)
    extend(each, tonumber(lease))
  end
end

-- Whether a settlement has yet to be counted, since one whose reply was lost comes again. A sidecar numbers
-- them, and says below which number it has had every reply. The numbers last as long as a month's spend,
-- because its journal may be recovered for that long.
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
  for _, counter in ipairs(bill.counters) do
    set_used(counter, used_of(counter, call("HMGET", KEYS[counter.key], "used", "at")) + bill.tokens)
  end
  local totals = { add_to_usage(bill) }
  if bill.cost ~= "0" then
    totals[3] = add_to_accounts(KEYS[bill.day], bill, 3 * DAY)
    totals[4] = add_to_accounts(KEYS[bill.month], bill, 34 * DAY)
    for i, life in ipairs(bill.lives) do
      totals[4 + i] = add(spent_at(life), bill.cost)
      call("HSET", KEYS[life.period], life.account, totals[4 + i])
      live_at_least(KEYS[life.period], life.lifetime)
    end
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
