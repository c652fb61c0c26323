-- Which keys each sidecar has.
--
--   key-holders   a sidecar's id and then the ids of its keys, by when that is no longer known

function operations.announce(before, member, lifetime)
  call("ZREM", KEYS[1], before)
  call("ZREMRANGEBYSCORE", KEYS[1], 0, now)
  if member ~= "" then
    call("ZADD", KEYS[1], now + lifetime, member)
    live_at_least(KEYS[1], tonumber(lifetime))
  end
end

function operations.all()
  return call("ZRANGEBYSCORE", KEYS[1], now, "+inf")
end
