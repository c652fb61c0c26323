-- Adds owners from `state.db`. It is loaded after `redis.lua`.

function operations.adopt_owner(estimate, ...)
  if call("EXISTS", KEYS[2]) == 0 then
    operations.keep(...)
    if estimate ~= "" then
      operations.note_estimate(estimate)
    end
  end
end
