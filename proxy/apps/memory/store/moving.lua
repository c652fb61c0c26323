-- Adds memories from `memory.db`. It is loaded after `redis.lua`.

-- A value that is there stays, unless it is the one from `replaced_at` that this move has copied before.
function operations.adopt_memory(partition, name, value, lifetime, updated_at, replaced_at, digests)
  local present = operations.get(partition, name)
  if (not present or tonumber(present[2]) == tonumber(replaced_at)) and not was_erased(digests, updated_at) then
    operations.put(partition, name, value, lifetime, math.huge)
    call("ZADD", KEYS[3], updated_at, name)
  end
end
