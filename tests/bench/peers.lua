-- load.lua, with the headers of -H added. It fails at the first response that lacks the upstream's text.
dofile(os.getenv("LOAD_SCRIPT"))
local format, expected = wrk.format, os.getenv("EXPECTED")

function wrk.format(method, path, headers, body)
  for name, value in pairs(headers and wrk.headers or {}) do
    headers[name] = value
  end
  return format(method, path, headers, body)
end

function response(status, _, body)
  if status ~= 200 or not body:find(expected, 1, true) then
    io.stderr:write(status, " ", body, "\n")
    os.exit(1)
  end
end
