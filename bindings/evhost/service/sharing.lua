-- What ev.udp and ev.publish ask of a worker's supervisor. A worker has it as settings.supervisor.
local ev = require "evhost"
local internal = require "evhost.internal"
local wire = require "evhost.process.wire"

local sharing = {
  is_retiring = false,
  ---@type (fun(...: string): string[], integer?)? nil if the supervisor is too old for this
  ask = nil,
}

local busy = {} ---@type table<string, true?> sockets whose last datagram is still being handled
local changed ---@type evhost.Channel?

---@param ... string
---@return integer? fd
---@return string? reason
---@return string? code
function sharing.ask_for_fd(...)
  if not sharing.ask then
    return nil, "the supervisor is of an older version, so restart the service", "ENOTSUP"
  end
  local answer, fd = sharing.ask(...)
  if not fd then
    return nil, answer[2] or "too many open files", answer[3] or "EMFILE"
  end
  return fd
end

---@param key string
---@param is_busy true?
function sharing.set_busy(key, is_busy)
  busy[key] = is_busy
  if changed then
    changed:close()
  end
end

---@param key string
function sharing.release(key)
  sharing.set_busy(key, nil)
  if not (sharing.is_retiring or internal.is_exiting()) then
    wire.send("release", key)
  end
end

---Waits until the script has asked each socket for its next datagram, which it will not get.
---@param deadline number
function sharing.await_idle(deadline)
  while next(busy) and ev.now() < deadline do
    changed = ev.channel()
    ev.timeout(deadline - ev.now(), changed.recv, changed)
  end
end

return sharing
