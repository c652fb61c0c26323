-- Finds and replaces the encrypted fields of any store's hashes, for a rotation of keys.

local function fields_of(key, ...)
  return call("TYPE", key).ok == "hash" and call("HMGET", key, ...) or {}
end

-- Returns the start of each field, for as many keys as can be read quickly.
function operations.heads(length, ...)
  local fields = { ... }
  local rows = first_rows(1, function(key)
    return fields_of(key, unpack(fields))
  end)
  for _, row in ipairs(rows) do
    for i, value in ipairs(row) do
      row[i] = value and value:sub(1, tonumber(length))
    end
  end
  return rows
end

function operations.read(field)
  return fields_of(KEYS[1], field)[1]
end

-- Replaces a field unless it has changed since it was read.
function operations.replace(field, before, after)
  return fields_of(KEYS[1], field)[1] == before and call("HSET", KEYS[1], field, after) and 1
end
