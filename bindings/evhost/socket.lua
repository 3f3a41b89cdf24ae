-- LuaSocket's module, with each call that would block waiting on the loop instead.
local has_luasocket, problem = pcall(require, "socket")
if not has_luasocket then
  error("evhost.socket needs LuaSocket (the rock luasocket, or lua-socket): " .. problem, 0)
end

local ev = require "evhost"
local internal = require "evhost.internal"
local luasocket = require "socket.core"
local wrapper = require "evhost.socket.wrapper"

---@type table<string, any>
local socket = setmetatable({ dns = require "evhost.socket.dns" }, { __index = luasocket })

for _, name in ipairs { "tcp", "tcp4", "tcp6", "udp", "udp4", "udp6" } do
  socket[name] = function()
    local raw, reason = luasocket[name]()
    if not raw then
      return nil, reason
    end
    return wrapper.new(raw, luasocket[name])
  end
end

---@param raw any
---@return any
function socket.wrap(raw)
  return wrapper.new(raw)
end

---@param seconds number
function socket.sleep(seconds)
  ev.sleep(seconds)
end

---Returns the socket if its set-up has worked, and else closes it.
---@param tcp any
---@param done any
---@param reason? string
---@return any socket
---@return string? reason
local function keep_if(tcp, done, reason)
  if done then
    return tcp
  end
  tcp:close()
  return nil, reason
end

local TCP_OF_FAMILY = { unspec = socket.tcp, inet = socket.tcp4, inet6 = socket.tcp6 }

---@param host string
---@param port integer|string
---@param own_host? string
---@param own_port? integer|string
---@param family? "inet"|"inet6"|"unspec"
---@return any socket
---@return string? reason
function socket.connect(host, port, own_host, own_port, family)
  local tcp, reason = TCP_OF_FAMILY[family or "unspec"]()
  if not tcp then
    return nil, reason
  end
  local is_bound = true
  if own_host then
    is_bound, reason = tcp:bind(own_host, own_port or 0)
  end
  if not is_bound then
    return keep_if(tcp, nil, reason)
  end
  return keep_if(tcp, tcp:connect(host, port))
end

for name, family in pairs { connect4 = "inet", connect6 = "inet6" } do
  socket[name] = function(host, port, own_host, own_port)
    return socket.connect(host, port, own_host, own_port, family)
  end
end

---@param host string
---@param port integer|string
---@param backlog? integer
---@return any socket
---@return string? reason
function socket.bind(host, port, backlog)
  local found, reason = socket.dns.getaddrinfo(host == "*" and "0.0.0.0" or host)
  for _, entry in ipairs(found or {}) do
    local tcp
    tcp, reason = TCP_OF_FAMILY[entry.family]()
    if tcp then
      tcp:setoption("reuseaddr", true)
      tcp, reason = keep_if(tcp, tcp:bind(entry.addr, port))
    end
    if tcp then
      return keep_if(tcp, tcp:listen(backlog))
    end
  end
  return nil, reason
end

---@param sockets? any[]
---@return any[]
local function open_ones(sockets)
  local found = {}
  for _, each in ipairs(sockets or {}) do
    found[#found + 1] = each:getfd() >= 0 and each or nil
  end
  return found
end

---As in LuaSocket, the result is also keyed by socket.
---@param sockets? any[]
---@param mode "r"|"w"
---@return table
local function ready_ones(sockets, mode)
  local ready = {}
  for _, each in ipairs(open_ones(sockets)) do
    if mode == "r" and each.dirty and each:dirty() or ev.wait(each, mode, 0) then
      ready[#ready + 1] = each
      ready[each] = #ready
    end
  end
  return ready
end

local Watchers = {
  __close = function(watchers)
    for _, watcher in ipairs(watchers) do
      watcher:cancel()
    end
  end,
}

---@param sockets table<"r"|"w", any[]?>
---@param timeout number
local function wait_for_any(sockets, timeout)
  local woken = ev.channel()
  local watchers <close> = setmetatable({}, Watchers)
  for mode, list in pairs(sockets) do
    for _, each in ipairs(open_ones(list)) do
      watchers[#watchers + 1] = internal.hide(ev.watch(each, mode, function()
        woken:close()
      end))
    end
  end
  ev.timeout(timeout, woken.recv, woken)
end

---@param readers? any[]
---@param writers? any[]
---@param timeout? number
---@return table readable
---@return table writable
---@return "timeout"?
function socket.select(readers, writers, timeout)
  local deadline = ev.now() + (timeout and timeout >= 0 and timeout or math.huge)
  while true do
    local readable, writable = ready_ones(readers, "r"), ready_ones(writers, "w")
    if readable[1] or writable[1] then
      return readable, writable
    elseif ev.now() >= deadline then
      return readable, writable, "timeout"
    end
    wait_for_any({ r = readers, w = writers }, deadline - ev.now())
  end
end

return socket
