-- Adds runs from `runs.db`. It is loaded after `redis.lua`.

-- A run that is there stays, unless it is the version `replaced` that this move has copied before.
function operations.adopt_run(name, replaced, value, lifetime, version, digests)
  if not was_erased(digests, 0) and operations.save(name, replaced, value, lifetime) then
    call("HSET", KEYS[2], "version", version)
    return 1
  end
end
