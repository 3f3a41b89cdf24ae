-- A LuaSocket object whose own timeout is 0. Each call that could block is tried, and tried again
-- when the loop finds the fd ready. The script's timeouts are kept here.
local checkpoint = require "evhost.checkpoint"
local dns = require "evhost.socket.dns"
local ev = require "evhost"
local internal = require "evhost.internal"

---@class evhost.socket.Wrapper
---@field raw any
---@field remake? fun(): any makes another like `raw`
---@field limits table<string, number> seconds, by LuaSocket's mode
---@field polled? evhost.Stream a duplicate of the fd, whose closing ends every wait
---@field unread string[] what a cancelled receive had taken
---@field is_datagram boolean
---@field is_idle? boolean it only seems to listen
local methods = {}

local wrapper = {}

-- What to wait for after each of these failures. The last two are LuaSec's.
local READING = { timeout = "r", wantread = "r", wantwrite = "w" }
local WRITING = { timeout = "w", wantread = "r", wantwrite = "w" }

---Begins a call.
---@param self evhost.socket.Wrapper
---@return number deadline
local function begin(self)
  checkpoint()
  local limit = math.min(self.limits.b or math.huge, self.limits.t or math.huge)
  return limit < math.huge and ev.now() + limit or limit
end

---@param self evhost.socket.Wrapper
local function stop_polling(self)
  local _ <close> = self.polled
  self.polled = nil
end

---@param self evhost.socket.Wrapper
---@param mode? string nil after a result or a real failure
---@param deadline number
---@return boolean should_retry
local function wait(self, mode, deadline)
  if not mode or ev.now() >= deadline then
    return false
  end
  self.polled = self.polled or assert(ev.stream(self.raw))
  return ev.wait(self.polled, mode, deadline - ev.now())
end

---Repeats a call that either does all its work or none.
---@param self evhost.socket.Wrapper
---@param waits table<string, string>
---@param name string
---@param ... any
---@return any ...
local function retry(self, waits, name, ...)
  local deadline = begin(self)
  local results
  repeat
    results = table.pack(self.raw[name](self.raw, ...))
  until results[1] or not wait(self, waits[results[2]], deadline)
  return table.unpack(results, 1, results.n)
end

---@param host any
---@return string[]? addresses
---@return string? problem
local function resolve(host)
  if type(host) ~= "string" or host == "*" or internal.address_kind(host .. ":1") ~= "name" then
    return { host }
  end
  local found, problem = dns.getaddrinfo(host)
  for index, entry in ipairs(found or {}) do
    found[index] = entry.addr
  end
  return found, problem
end

---Calls `attempt` with each address of the host, until one works.
---@param self evhost.socket.Wrapper
---@param host any or the path of a Unix socket, which has no port
---@param port any
---@param attempt fun(address: any): any, string?
---@return any done
---@return string? problem
local function try_addresses(self, host, port, attempt)
  local addresses = { host } ---@type any[]?
  local done, problem
  if port then
    addresses, problem = resolve(host)
  end
  local had_no_family = self.raw:getfd() < 0
  for index, address in ipairs(addresses or {}) do
    if index > 1 and had_no_family and self.remake then -- the last try has given it one
      self:close()
      self.raw = self.remake()
      self.raw:settimeout(0)
    end
    done, problem = attempt(address)
    if done or problem == "timeout" then
      break
    end
  end
  if not done then
    return nil, problem
  end
  return done
end

function methods:connect(host, port)
  local name = self.is_datagram and "setpeername" or "connect"
  local deadline = begin(self)
  return try_addresses(self, host, port, function(address)
    local done, problem = self.raw[name](self.raw, address, port)
    if wait(self, not done and WRITING[problem] or nil, deadline) then
      if not self.polled then
        return nil, "closed"
      end
      done, problem = self.raw:connect(address, port) -- asking again gives the outcome
      done = done or problem == "already connected" and 1
    end
    return done, problem
  end)
end

methods.setpeername = methods.connect

function methods:bind(host, port)
  -- At the top level of an isolated run, the host has the port.
  if tonumber(port) ~= 0 and internal.check_mode "binding a socket" then
    if not port then
      return 1
    end
    port = 0
  end
  return try_addresses(self, host, port, function(address)
    return self.raw[self.is_datagram and "setsockname" or "bind"](self.raw, address, port)
  end)
end

methods.setsockname = methods.bind

function methods:listen(backlog)
  self.is_idle = internal.check_mode "listening on a socket"
  if self.is_idle then
    return 1
  end
  return self.raw:listen(backlog)
end

function methods:accept()
  if self.is_idle then
    ev.sleep(begin(self) - ev.now())
    return nil, "timeout"
  end
  local client, problem = retry(self, READING, "accept")
  if not client then
    return nil, problem
  end
  return wrapper.new(client)
end

function methods:dohandshake()
  return retry(self, READING, "dohandshake")
end

function methods:sendto(data, ...)
  if internal.check_mode "sending a datagram" then
    return #data
  end
  return retry(self, WRITING, "sendto", data, ...)
end

function methods:send(data, first, last)
  if self.is_datagram then
    if internal.check_mode "sending a datagram" then
      return #data
    end
    return retry(self, WRITING, "send", data)
  end
  local deadline = begin(self)
  local done, problem, sent = self.raw:send(data, first, last)
  while not done and wait(self, WRITING[problem], deadline) do
    done, problem, sent = self.raw:send(data, sent + 1, last)
  end
  return done, problem, sent
end

function methods:receivefrom(size)
  return retry(self, READING, "receivefrom", size)
end

---Begins a receive with what a cancelled one had taken.
---@param self evhost.socket.Wrapper
---@param pattern any
---@return string? whole if that is all that the pattern asks for
---@return integer size of the rest
local function take_unread(self, pattern)
  local text, count = table.concat(self.unread), tonumber(pattern)
  local stop = count or pattern ~= "*a" and text:find("\n", 1, true)
  if not stop or stop > #text then
    return nil, #text
  end
  self.unread = { stop < #text and text:sub(stop + 1) or nil }
  return count and text:sub(1, stop) or (text:sub(1, stop):gsub("[\r\n]", "")), 0
end

function methods:receive(pattern, prefix)
  if self.is_datagram then
    return retry(self, READING, "receive", pattern)
  end
  local deadline, count, size = begin(self), tonumber(pattern), 0
  prefix = prefix or ""
  count = count and math.max(count - #prefix, 0) -- LuaSocket counts the prefix too
  if self.unread[1] then
    local whole
    whole, size = take_unread(self, count or pattern)
    if whole then
      return prefix .. whole, nil, nil
    end
  end
  -- Pieces are joined once. Handing each back as the next prefix would take quadratic time.
  local text, problem, piece
  repeat
    text, problem, piece = self.raw:receive(count and count - size or pattern)
    if not text and piece ~= "" then
      self.unread[#self.unread + 1], size = piece, size + #piece
    end
  until text or not wait(self, READING[problem], deadline)
  if size > 0 then
    prefix, self.unread = prefix .. table.concat(self.unread), {}
  end
  if text or problem == "closed" and pattern == "*a" and size > 0 then
    return prefix .. (text or ""), nil, nil
  end
  return nil, problem, prefix
end

function methods:dirty()
  return self.unread[1] ~= nil or self.raw:dirty()
end

function methods:settimeout(seconds, mode)
  mode = (mode or "b"):sub(1, 1):gsub("r", "t")
  if seconds ~= nil and not tonumber(seconds) or mode ~= "b" and mode ~= "t" then
    error('settimeout: expected seconds, and "b" or "t"', 2)
  end
  seconds = tonumber(seconds or -1)
  self.limits[mode] = seconds >= 0 and seconds or nil
  return 1
end

function methods:gettimeout()
  return self.limits.b or -1, self.limits.t or -1
end

function methods:setfd(fd)
  stop_polling(self)
  return self.raw:setfd(fd)
end

function methods:close()
  stop_polling(self)
  return self.raw:close()
end

---@param self evhost.socket.Wrapper
---@return string
local function describe(self)
  return tostring(self.raw)
end

local metatables = {} ---@type table<table, table> by the methods of what is wrapped

---Has just the methods of what it wraps, in a table, which is where LuaSec looks for them. Those
---that never block are passed on.
---@param raw_methods table<string, any>
---@return table
local function metatable_for(raw_methods)
  if not metatables[raw_methods] then
    local index = {}
    for name, method in pairs(raw_methods) do
      local function pass_on(self, ...)
        return method(self.raw, ...)
      end
      index[name] = methods[name] or type(method) == "function" and pass_on or method
    end
    metatables[raw_methods] = { __index = index, __close = methods.close, __tostring = describe }
  end
  return metatables[raw_methods]
end

---@param raw any an object of LuaSocket or LuaSec
---@param remake? fun(): any
---@return evhost.socket.Wrapper
function wrapper.new(raw, remake)
  raw:settimeout(0)
  local is_datagram = raw.sendto ~= nil
  local self = { raw = raw, remake = remake, is_datagram = is_datagram, limits = {}, unread = {} }
  return setmetatable(self, metatable_for(getmetatable(raw).__index))
end

return wrapper
