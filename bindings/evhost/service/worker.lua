-- A worker: runs the script, gets its sockets from the supervisor, and retires when told to.
local background = require "evhost.service.background"
local ev = require "evhost"
local internal = require "evhost.internal"
local net = require "evhost.net"
local readiness = require "evhost.service.readiness"
local sharing = require "evhost.service.sharing"
local wire = require "evhost.process.wire"

local settings = internal.settings

local worker = {}

local DEFAULT_GRACE = 20

local is_retiring = false
local servers = {} ---@type table<string, evhost.Server> by the supervisor's key for the socket
local latest_key ---@type string

---Runs get all the time that they need; connections, which may never end, get the grace.
local function retire()
  local deadline = ev.now() + (settings.grace or DEFAULT_GRACE)
  for _, server in pairs(servers) do
    server:cancel()
  end
  if internal.jobs then
    internal.jobs.retire()
  end
  ev.sleep(0) -- for the connections that were accepted last
  internal.await_connections(deadline - ev.now())
  sharing.await_idle(deadline)
  ev.exit(0)
end

local function begin_to_retire()
  if not is_retiring then
    is_retiring, sharing.is_retiring = true, true
    background(ev.spawn, retire):ref()
  end
end

---Blocks for the answer, as a `bind` of our own would.
---@param ... string
---@return string[] answer
---@return integer? enclosed
local function ask(...)
  wire.send(...)
  while true do
    local answer, enclosed = wire.receive()
    if not answer or answer[1] ~= "retire" then
      return answer or { "failed", "the supervisor has gone", "EPIPE" }, enclosed
    end
    begin_to_retire()
  end
end

---@param address string
---@return integer? fd
---@return string? reason
---@return string? code
local function get_listener(address)
  local nth = 0 -- each listen on port 0 has a socket of its own
  repeat
    nth = nth + 1
    latest_key = nth .. " " .. address
  until not (servers[latest_key] and servers[latest_key]:active())
  local answer, fd = ask("listen", latest_key, address)
  if not fd then
    return nil, answer[2] or "too many open files", answer[3] or "EMFILE"
  end
  return fd
end

---A socket that the script closes must refuse clients, which it can't while the supervisor has it.
---@param server evhost.Server
---@param fd integer
---@param key string
local function release_when_closed(server, fd, key)
  if server:active() then
    ev.wait(fd, "w") -- a listening socket never becomes writable, but closing it ends the wait
  end
  if servers[key] == server and not (is_retiring or internal.is_exiting()) then
    servers[key] = nil
    wire.send("release", key)
  end
end

---@param fd integer from `get_listener`
---@param fn fun(stream: evhost.Stream, peer: string)
---@return evhost.Server? server
---@return string? reason
---@return string? code
local function serve(fd, fn)
  local server, reason, code = internal.serve(fd, fn)
  if server and is_retiring then
    server:cancel()
  elseif server then
    servers[latest_key] = server
    background(ev.spawn, release_when_closed, server, fd, latest_key)
  end
  return server, reason, code
end

---With a memory each, every worker would run every occurrence.
---@param location evhost.storage.Location
---@return evhost.storage.Location? location
---@return string? problem
local function share_memory(location)
  local answer = ask "scratch"
  if answer[1] ~= "ok" then
    return nil, answer[2]
  end
  location.kind, location.target, location.display = "sqlite", answer[2], "memory, as " .. answer[2]
  return location
end

---@param path string
local function watch_crontab(path)
  local answer = ask("watch", path)
  if answer[1] ~= "ok" then
    error(answer[2], 0)
  end
end

---@param load function runs the script
---@param post string what the supervisor has put in $EVHOST_WORKER
function worker.start(load, post)
  local id, count, heartbeat, service = post:match "^(%d+) (%d+) (%S+) (.+)"
  if not (id and internal.close_on_exec(wire.CHILD_FD)) then
    error("$EVHOST_WORKER is set, but no supervisor has started this process", 0)
  end
  ev.worker = { id = math.tointeger(id) or 1, count = math.tointeger(count) or 1 }
  settings.share_memory = share_memory
  -- The supervisor says whether it takes such requests: after an upgrade it is older than we are.
  settings.watch_crontab = internal.take_variable "EVHOST_WATCH" and watch_crontab
  settings.supervisor, sharing.ask = sharing, internal.take_variable "EVHOST_SHARES" and ask
  -- A reload is no start for `@reboot`, and leaves the jobs to the old workers until it is ready.
  settings.service, settings.holds_jobs = service ~= "reload" and service, service == "reload"
  net.get_listener, net.serve = get_listener, serve

  local orders
  orders = background(ev.watch, wire.CHILD_FD, "r", function()
    if ev.wait(wire.CHILD_FD, "r", 0) then -- or `ask` has taken it since the poll
      orders:cancel()
      wire.receive()
      begin_to_retire()
    end
  end)
  for _, name in ipairs { "SIGHUP", "SIGUSR1", "SIGUSR2" } do
    background(ev.signal, name, type) -- meant for the whole service, and no reason to die
  end
  if tonumber(heartbeat) then
    background(ev.every, tonumber(heartbeat), wire.send, "alive")
  end
  internal.on_finish(function()
    if settings.stop_signal() then
      wire.send "signalled"
    end
  end)
  readiness.load(load, function(is_loaded)
    wire.send(is_loaded and "loaded" or "looping")
  end)
end

return worker
