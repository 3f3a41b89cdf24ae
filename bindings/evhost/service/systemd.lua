-- Notices to the service manager, as in sd_notify(3). Without $NOTIFY_SOCKET they go nowhere.
local background = require "evhost.service.background"
local ev = require "evhost"
local internal = require "evhost.internal"
local log = require "evhost.log"

local systemd = {}

---@type number? how long a loop may be silent, in seconds, if the unit has a watchdog
systemd.watchdog = nil

local socket, has_complained

---@param text string
local function notify(text)
  if not socket then
    return
  end
  local sent, problem = internal.send_datagram(socket:gsub("^@", "\0"), text)
  if not sent and not has_complained then
    log.warn(("cannot notify the service manager at %s: %s"):format(socket, problem))
  end
  has_complained = not sent
end

---Takes the manager's variables, and begins to feed its watchdog from the loop.
function systemd.connect()
  socket = internal.take_variable "NOTIFY_SOCKET"
  socket = socket ~= "" and socket or nil
  local microseconds = tonumber(internal.take_variable "WATCHDOG_USEC" or "")
  local pid = tonumber(internal.take_variable "WATCHDOG_PID" or "")
  if socket and microseconds and microseconds > 0 and (pid == nil or pid == ev.pid()) then
    systemd.watchdog = microseconds / 1e6
    background(ev.every, systemd.watchdog / 3, notify, "WATCHDOG=1")
  end
end

function systemd.stopping()
  notify "STOPPING=1"
end

---@param status string one line for `systemctl status`
function systemd.ready(status)
  notify("READY=1\nSTATUS=" .. log.escape(status))
end

function systemd.reloading()
  notify(("RELOADING=1\nMONOTONIC_USEC=%d"):format(math.floor(ev.now() * 1e6)))
end

return systemd
