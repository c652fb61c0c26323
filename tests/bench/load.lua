-- Posts one body for a number of users in turn, and prints the result as JSON.
-- A body's ########## becomes a number that no other request has.
local requests, turn, serial = {}, 0, nil

function init(args)
  local body = io.open(args[1]):read("*a")
  serial = body:find("##########", 1, true) and tonumber(args[3])
  for user = 1, tonumber(args[2]) do
    requests[user] = wrk.format("POST", nil, {
      ["Content-Type"] = "application/json",
      ["Authorization"] = "Bearer sg-bench-agent",
      ["X-Sidegate-User"] = "u" .. user,
    }, body)
  end
end

function request()
  turn = turn % #requests + 1
  if serial then
    serial = serial + 1
    return (requests[turn]:gsub("##########", string.format("%010d", serial)))
  end
  return requests[turn]
end

function done(summary, latency)
  local e = summary.errors
  io.write(string.format('{"requests": %d, "errors": %d, "p50": %d, "p99": %d}\n', summary.requests,
    e.connect + e.read + e.write + e.status + e.timeout, latency:percentile(50), latency:percentile(99)))
end
