-- Adds spend from `spend.db`. It is loaded after `store.lua`.

-- KEYS: a hash of spend or usage, and how much of each field this file has added to it.
-- `counted` is what the file itself knows to be added, which holds even after Redis has lost data.
function operations.adopt_spend(amounts, counted, lifetime)
  for field, value in pairs(cjson.decode(counted)) do
    call("HSETNX", KEYS[2], field, value)
  end
  operations.restore(amounts, "1", lifetime)
  local totals = {}
  for field in pairs(cjson.decode(amounts)) do
    totals[field] = call("HGET", KEYS[1], field)
  end
  return cjson.encode(totals)
end
