-- What has been erased, so that the files of a sidecar that moves to Redis later do not bring it back.
--
--   erased   digests of what was erased, by when. It is the last key of an operation that reads it.

local MAX_ERASURES = 100000

function operations.note_erased(...)
  for _, digest in ipairs({ ... }) do
    call("ZADD", KEYS[1], precise_now, digest)
  end
  call("ZREMRANGEBYRANK", KEYS[1], 0, -MAX_ERASURES - 1)
  live_at_least(KEYS[1], 3650 * DAY)
end

function operations.all_erased()
  return call("ZRANGE", KEYS[1], 0, -1)
end

-- `digests` is a JSON list. Once erasures have been forgotten, all that is older than them counts as erased.
local function was_erased(digests, since)
  local key = KEYS[#KEYS]
  local oldest = call("ZCARD", key) >= MAX_ERASURES and call("ZRANGE", key, 0, 0, "WITHSCORES")[2]
  for _, digest in ipairs(cjson.decode(digests)) do
    if (tonumber(call("ZSCORE", key, digest) or oldest) or -1) >= tonumber(since) then
      return true
    end
  end
  return false
end
