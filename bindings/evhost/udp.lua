-- ev.udp: datagram sockets, which the workers of a service share.
local check_recv = require "evhost.check_recv"
local checkpoint = require "evhost.checkpoint"
local datagram = require "evhost.datagram"
local ev = require "evhost"
local internal = require "evhost.internal"
local net = require "evhost.net"
local options = require "evhost.options"

local settings = internal.settings

local udp = {}

local NAME_LIFETIME = 30

---@class evhost.udp.Socket
---@field stream evhost.Stream owns the fd; closing it ends every wait
---@field fd? integer nil once closed
---@field own string its address
---@field key? string by which the supervisor knows it
---@field previous? string the data that it gave last
---@field last_target? string the address of the latest send, which has been checked
---@field is_name? boolean whether that must be looked up
---@field last_name? table keeps its entry in `names`
local Udp = { __name = "udp" }
Udp.__index = Udp

local shared_keys = {} ---@type table<string, true>

---The addresses of names that were sent to. Each send would otherwise start a look-up.
---@type table<string, { list: string[], expires: number }>
local names = setmetatable({}, { __mode = "v" })

---@param what string
---@param address string
local function refuse_unix(what, address)
  if address:lower():find "^%s*unix:" then
    error(("%s: bad address %q: UDP needs a host and a port"):format(what, address), 3)
  end
end

---The first of that family, or else the first.
---@param addresses string[]
---@param wants_ip6 boolean
---@return string
local function choose(addresses, wants_ip6)
  for _, numeric in ipairs(addresses) do
    if (numeric:sub(1, 1) == "[") == wants_ip6 then
      return numeric
    end
  end
  return addresses[1]
end

---@param address string
---@return integer? fd
---@return string? reason
---@return string? code
function udp.bind(address)
  local addresses, reason, code = net.resolve(address)
  if not addresses then
    return nil, reason, code
  end
  return datagram.bind(choose(addresses, false))
end

---@return integer? fd
---@return string? reason
---@return string? code
local function bind_anywhere()
  local fd, reason, code = udp.bind "[::]:0"
  if code == "EAFNOSUPPORT" or code == "EADDRNOTAVAIL" then
    return udp.bind "0.0.0.0:0"
  end
  return fd, reason, code
end

---@param address string
---@return string key
local function unused_key(address)
  local nth = 0
  local key
  repeat -- each call for port 0 has a socket of its own
    nth = nth + 1
    key = ("udp %d %s"):format(nth, address)
  until not shared_keys[key]
  return key
end

---@param address? string
---@return evhost.Udp? socket
---@return string? message
---@return string? code
function udp.udp(address, ...)
  options.check_extra("ev.udp", ...)
  local fd, reason, code, key
  if address == nil then
    fd, reason, code = bind_anywhere()
  else
    net.check_address("ev.udp", address)
    refuse_unix("ev.udp", address)
    if internal.check_mode "ev.udp with an address" then
      fd, reason, code = udp.bind((address:gsub("%d+%s*$", "0"))) -- the run's host has the port
    elseif settings.supervisor then
      key = unused_key(address)
      fd, reason, code = settings.supervisor.ask_for_fd("udp", key, address)
    else
      fd, reason, code = udp.bind(address)
    end
  end
  local stream
  if fd then
    stream, reason, code = ev.stream(fd)
    internal.close_fd(fd)
  end
  if not stream then
    return nil, ("udp %s: %s"):format(address or "socket", reason), code
  end
  if key then
    shared_keys[key] = true
  end
  local self = { stream = stream, fd = stream:getfd(), own = stream:address(), key = key }
  return (
    setmetatable(self, Udp) --[[@as evhost.Udp]]
  )
end

---One of the name's addresses that this socket can reach, and IPv4 for choice, as in ev.listen.
---@param self evhost.udp.Socket
---@param name string
---@return string? numeric
---@return string? reason
---@return string? code
local function resolve(self, name)
  local known = names[name]
  if not known or ev.now() > known.expires then
    local list, reason, code = net.resolve(name)
    if not list then
      return nil, reason, code
    end
    known = { list = list, expires = ev.now() + NAME_LIFETIME }
    names[name] = known
  end
  self.last_name = known
  return choose(known.list, self.own:sub(1, 1) == "[" and self.own:sub(1, 4) ~= "[::]")
end

local function closed_meanwhile()
  return nil, "the socket was closed", "ECANCELED"
end

---@param data string
---@param address string
---@return true? sent
---@return string? message
---@return string? code
function Udp:send(data, address, ...)
  options.check_method("udp:send", self, Udp, ...)
  if not self.fd then
    error("udp:send: the socket is closed", 2)
  elseif type(data) ~= "string" then
    error("udp:send: data must be a string, got " .. type(data), 2)
  elseif not self.last_target or address ~= self.last_target then
    net.check_address("udp:send", address)
    refuse_unix("udp:send", address)
    self.last_target, self.is_name = address, internal.address_kind(address) == "name"
  end
  if internal.check_mode "udp:send" then
    return true
  end
  local numeric = address ---@type string?
  local sent, reason, code
  if self.is_name then
    numeric, reason, code = resolve(self, address)
  end
  checkpoint()
  while numeric do
    if not self.fd then
      return closed_meanwhile()
    end
    sent, reason, code = datagram.send(self.fd, data, numeric)
    if sent then
      return true
    elseif sent == nil then
      break
    end
    ev.wait(self.stream, "w")
  end
  return nil, ("send to %s: %s"):format(address, reason), code
end

---@return string? data
---@return string? address_or_message
---@return string? code
function Udp:recv(previous)
  check_recv("udp:recv", self, Udp, previous)
  if not self.fd and not previous then
    error("udp:recv: the socket is closed", 2)
  end
  local key, supervisor = self.key, settings.supervisor
  if key then
    supervisor.set_busy(key, nil)
  end
  checkpoint()
  while self.fd do
    if key and supervisor.is_retiring then
      ev.sleep(math.huge) -- what comes now is for the new workers
    end
    local data, detail, code = datagram.receive(self.fd)
    if data then
      if key then
        supervisor.set_busy(key, true)
      end
      self.previous = data
      return data, detail
    elseif data == nil then
      return nil, "recv: " .. detail, code
    end
    ev.wait(self.stream, "r")
  end
  return closed_meanwhile()
end

---@return string
function Udp:address(...)
  options.check_method("udp:address", self, Udp, ...)
  return self.own
end

---@param self evhost.udp.Socket
local function close(self)
  local key = self.key
  self.fd, self.key = nil, nil
  self.stream:close()
  if key then
    shared_keys[key] = nil
    settings.supervisor.release(key)
  end
end

Udp.__close, Udp.__gc = close, close

---@return true
function Udp:close(...)
  options.check_method("udp:close", self, Udp, ...)
  close(self)
  return true
end

return udp
