-- The one question that the move itself asks of Redis. `__init__.py` explains the move.

-- Returns whether the namespace was unused when the first sidecar asked.
function operations.was_unused(is_unused)
  call("SET", KEYS[1], is_unused, "NX", "PX", 34 * DAY)
  return call("GET", KEYS[1])
end
