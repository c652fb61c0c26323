-- The running totals. `base.py` describes each operation, and the fields of a counter.
--
--   total:<counter>        the fields of one counter
--   total-undone:<id>      marks a subtraction as made, since it may be sent again after an outage

-- Amounts are decimal text, since they exceed the 53 bits of Lua's numbers.
local DIGITS, BASE = 14, 1e14

local function limb(amount, place)
  return tonumber(amount:sub(-(place + 1) * DIGITS, -place * DIGITS - 1)) or 0
end

-- Returns a + b, or a - b if `sign` is -1. The result must not be negative.
local function plus(a, b, sign)
  local text, carry = "", 0
  for place = 0, math.floor(math.max(#a, #b) / DIGITS) do
    local value = limb(a, place) + (sign or 1) * limb(b, place) + carry
    carry = math.floor(value / BASE)
    text = string.format("%014.0f", value - carry * BASE) .. text
  end
  return (text:gsub("^0+(%d)", "%1"))
end

local function is_below(a, b)
  return #a < #b or (#a == #b and a < b)
end

-- A slot that was moved from a file has that file's id after its expiry.
local function expiry_of(slot)
  return tonumber(slot:match("^slot:(%d+)"))
end

local function live_slots(listed)
  local slots = {}
  for slot in (listed or ""):gmatch("%S+") do
    if expiry_of(slot) > now then
      table.insert(slots, slot)
    end
  end
  return slots
end

local function write_sum(counter)
  call("HSET", counter.key, "sum", string.format("%s %.0f", counter.sum, counter.due))
end

-- Deletes what has expired, and adds up the rest.
local function recount(counter)
  local fields, last = call("HGETALL", counter.key), 0
  counter.sum, counter.due = "0", math.huge
  for i = 1, #fields, 2 do
    local name, value = fields[i], fields[i + 1]
    local expiry = expiry_of(name)
    if expiry and expiry > now then
      counter.sum, counter.due, last = plus(counter.sum, value), math.min(counter.due, expiry), math.max(last, expiry)
    elseif expiry or (name ~= "sum" and #live_slots(value) == 0) then
      call("HDEL", counter.key, name)
    end
  end
  if last == 0 then
    call("DEL", counter.key)
  else
    write_sum(counter)
    live_at_least(counter.key, last - now)
  end
end

local function open(key, charge)
  local counter = { key = key, amount = charge.amount, field = "proposal:" .. charge.proposal }
  local stored = call("HMGET", key, "sum", counter.field)
  local sum, due = (stored[1] or ""):match("(%d+) (%d+)")
  counter.sum, counter.due, counter.proposals = sum or "0", tonumber(due) or math.huge, live_slots(stored[2])
  if counter.due <= now then
    recount(counter)
  end
  return counter
end

-- The slots that the operation has changed, for the sidecar's backup.
local changed = {}

local function set_slot(counter, slot, value)
  call("HSET", counter.key, slot, value)
  write_sum(counter)
  table.insert(changed, { name_of(counter.key), slot, value })
end

local function subtract(counter, slot)
  local value = call("HGET", counter.key, slot)
  if value then
    local taken = is_below(value, counter.amount) and value or counter.amount
    counter.sum = plus(counter.sum, taken, -1)
    set_slot(counter, slot, plus(value, taken, -1))
  end
end

local function withdraw_proposal(counter)
  if #counter.proposals > 0 then
    subtract(counter, table.remove(counter.proposals))
    call("HSET", counter.key, counter.field, table.concat(counter.proposals, " "))
  end
end

local function add(counter, charge, stage, most_proposals)
  local expiry = math.ceil((now + charge.lifetime) / charge.slot_length) * charge.slot_length
  local slot = string.format("slot:%.0f", expiry)
  if stage == "execute" then
    withdraw_proposal(counter)
  elseif stage == "propose" and charge.proposal ~= "" then
    table.insert(counter.proposals, slot)
    local first = math.max(#counter.proposals - most_proposals + 1, 1)
    call("HSET", counter.key, counter.field, table.concat(counter.proposals, " ", first))
  end
  counter.sum, counter.due = plus(counter.sum, charge.amount), math.min(counter.due, expiry)
  set_slot(counter, slot, plus(call("HGET", counter.key, slot) or "0", charge.amount))
  live_at_least(counter.key, expiry - now)
  return slot
end

-- KEYS: the counter of each charge. A charge's `expected` is "" to expect any sum.
function operations.add(given, stage, most_proposals)
  local charges, counters, sums, was_proposed, is_expected = cjson.decode(given), {}, {}, 0, true
  for i, charge in ipairs(charges) do
    counters[i] = open(KEYS[i], charge)
    local replaces = stage == "execute" and #counters[i].proposals > 0
    sums[i] = replaces and counters[i].sum or plus(counters[i].sum, charge.amount)
    was_proposed = replaces and 1 or was_proposed
    is_expected = is_expected and (charge.expected == "" or charge.expected == sums[i])
  end
  local slots = {}
  for i, charge in ipairs(is_expected and charges or {}) do
    slots[i] = charge.amount ~= "0" and add(counters[i], charge, stage, tonumber(most_proposals)) or ""
  end
  return { sums, was_proposed, slots, changed }
end

-- KEYS: the counter of each charge, and then the mark. A charge without a `slot` withdraws its proposal.
function operations.take_out(given)
  if call("SET", KEYS[#KEYS], "", "NX", "PX", 3600000) then
    for i, charge in ipairs(cjson.decode(given)) do
      if charge.slot then
        subtract(open(KEYS[i], charge), charge.slot)
      else
        withdraw_proposal(open(KEYS[i], charge))
      end
    end
  end
  return changed
end

-- Puts fields back after a loss, or in from a file. KEYS: the counter of each field.
-- Sidecars saw a slot at different times, so its highest value holds, unless `is_exact` says that it has one writer.
function operations.restore(given, is_exact)
  local touched = {}
  for i, field in ipairs(cjson.decode(given)) do
    local name, value = unpack(field)
    local stored = call("HGET", KEYS[i], name)
    if not stored or (expiry_of(name) and (is_exact == "1" or is_below(stored, value))) then
      call("HSET", KEYS[i], name, value)
      touched[KEYS[i]] = true
    end
  end
  for key in pairs(touched) do
    recount({ key = key })
  end
end
