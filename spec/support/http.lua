-- A little HTTP server on loopback, in the loop of the process that calls it:
--
--   local server <close> = require("spec.support.http")(function(request)
--     return { status = 201, headers = { ["X-Id"] = "7" }, body = "made" }
--   end)
--   http.get(server.url .. "/path")
--
-- A request has method, path, headers (in lower case), body and stream. The handler may wait. It
-- returns a reply as above, a body alone, nothing for an empty 200, or false to hang up. The server
-- has url, requests (all so far), connections (how many so far) and open (how many now).
local ev = require "evhost"
local loop = require "spec.support.loop"

local function read_request(stream)
  local method, path = (stream:read "l" or ""):match "^(%S+) (%S+)"
  if not method then
    return nil
  end
  local headers = {}
  while true do
    local name, value = (stream:read "l" or ""):match "^(.-):%s*(.-)\r$"
    if not name then
      break
    end
    name = name:lower()
    headers[name] = headers[name] and headers[name] .. ", " .. value or value
  end
  local length = tonumber(headers["content-length"]) or 0
  local body = length > 0 and stream:read(length) or ""
  return { method = method, path = path, headers = headers, body = body, stream = stream }
end

local function write_reply(request, reply)
  reply = type(reply) == "table" and reply or { body = reply }
  local body = reply.body or ""
  local head =
    { ("HTTP/1.1 %d Words\r\nContent-Length: %d\r\n"):format(reply.status or 200, #body) }
  for name, value in pairs(reply.headers or {}) do
    head[#head + 1] = ("%s: %s\r\n"):format(name, value)
  end
  return request.stream:write(table.concat(head), "\r\n", request.method == "HEAD" and "" or body)
end

return function(handler, address)
  local server, streams = { requests = {}, connections = 0, open = 0 }, {}
  local listener = assert(ev.listen(address or "127.0.0.1:0", function(stream)
    server.connections, server.open, streams[stream] = server.connections + 1, server.open + 1, true
    local _ <close> = loop.on_close(function()
      server.open, streams[stream] = server.open - 1, nil
    end)
    for request in read_request, stream do
      server.requests[#server.requests + 1] = request
      local reply = handler and handler(request)
      if reply == false or not streams[stream] or not write_reply(request, reply) then
        return
      end
    end
  end))
  server.url = "http://" .. listener:address()
  return setmetatable(server, {
    __close = function()
      listener:close()
      for stream in pairs(streams) do
        streams[stream] = nil
        stream:close()
      end
    end,
  })
end
