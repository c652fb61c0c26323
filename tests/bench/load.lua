-- Posts one body for a number of users in turn, and prints the result as JSON.
-- A body's ########## becomes a number that no other request has. With no users, so do the user and the session.
-- In such a body, #### becomes four digits that change with each request.
local requests, turn, serial = {}, 0, nil

function init(args)
  local body, users = io.open(args[1]):read("*a"), tonumber(args[2])
  users = math.min(users, math.ceil(2 ^ 25 / #body))  -- Each has a copy of the body.
  serial = (users == 0 or body:find("##########", 1, true)) and tonumber(args[3])
  for user = 1, math.max(users, 1) do
    requests[user] = wrk.format("POST", nil, {
      ["Content-Type"] = "application/json",
      ["Authorization"] = "Bearer sg-bench-agent",
      ["X-Sidegate-User"] = users == 0 and "new##########" or "u" .. user,
      ["X-Sidegate-Session"] = users == 0 and "new##########" or nil,
    }, body)
  end
end

function request()
  turn = turn % #requests + 1
  if serial then
    serial = serial + 1
    local numbered = requests[turn]:gsub("##########", string.format("%010d", serial))
    return (numbered:gsub("####", string.format("%04d", serial % 9973)))
  end
  return requests[turn]
end

function done(summary, latency)
  local e = summary.errors
  io.write(string.format('{"requests": %d, "errors": %d, "p50": %d, "p99": %d}\n', summary.requests,
    e.connect + e.read + e.write + e.status + e.timeout, latency:percentile(50), latency:percentile(99)))
end
