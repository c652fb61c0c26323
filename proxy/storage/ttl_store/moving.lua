-- Adds items from `shelf.db`. It is loaded after `redis.lua`.

function operations.adopt_item(...)
  if call("EXISTS", KEYS[1]) == 0 then
    operations.put(...)
  end
end
