-- A server on loopback for specs, and a client that sends exactly the bytes that it is given.
local ev = require "evhost"
local http = require "evhost.http"

local web = {}

local Client = {}
Client.__index = Client

function web.connect(address, options)
  return setmetatable({ stream = assert(ev.connect(address, options)) }, Client)
end

function Client:__close()
  self.stream:close()
end

function Client:send(...)
  self.stream:write(...)
  return self
end

function Client:line()
  return (self.stream:read "l" or ""):match "^(.*)\r$"
end

-- { status, headers }, or nil if the server has closed the connection.
function Client:head()
  local status = (self:line() or ""):match "^HTTP/1%.1 (%d%d%d) "
  if not status then
    return nil
  end
  local headers = {}
  for line in self.line, self do
    local name, value = line:match "^(.-): (.*)$"
    if not name then
      break
    end
    name = name:lower()
    headers[name] = headers[name] and headers[name] .. "|" .. value or value
  end
  return { status = tonumber(status), headers = headers }
end

-- The next chunk, "" for the last, or nil if the connection ends first.
function Client:chunk()
  local size = tonumber(self:line() or "", 16)
  return size and (self.stream:read(size + 2) or ""):sub(1, -3)
end

-- A head with its body, which is nil if it was cut short.
function Client:reply()
  local reply = self:head()
  local length = reply and tonumber(reply.headers["content-length"])
  if reply and reply.headers["transfer-encoding"] then
    local chunks = {}
    repeat
      local chunk = self:chunk()
      chunks[#chunks + 1] = chunk
      reply.body = chunk == "" and table.concat(chunks) or nil
    until not chunk or chunk == ""
  elseif length then
    local body = length > 0 and self.stream:read(length) or ""
    reply.body = #body == length and body or nil
  end
  return reply
end

-- Whether the server closes with nothing more, and long before any of its timeouts.
function Client:is_closed()
  local in_time, more = ev.timeout(5, self.stream.recv, self.stream)
  return in_time and not more
end

-- `line` is such as "GET /path".
function web.text(line, headers, body)
  local lines = { line .. " HTTP/1.1", "Host: test" }
  for name, value in pairs(headers or {}) do
    lines[#lines + 1] = name .. ": " .. value
  end
  lines[#lines + 1] = body and "Content-Length: " .. #body
  return table.concat(lines, "\r\n") .. "\r\n\r\n" .. (body or "")
end

function Client:ask(...)
  return self:send(web.text(...)):reply()
end

local Server = {}
Server.__index = Server

function web.serve(routes, options)
  local handle = assert(http.serve("127.0.0.1:0", routes, options))
  return setmetatable({ handle = handle, address = handle:address() }, Server)
end

function Server:__close()
  self.handle:close()
end

function Server:connect()
  return web.connect(self.address)
end

function Server:ask(...)
  local client <close> = self:connect()
  return client:ask(...)
end

-- "STATUS BODY"
function Server:answer(...)
  local reply = self:ask(...)
  return reply.status .. " " .. (reply.body or "")
end

return web
