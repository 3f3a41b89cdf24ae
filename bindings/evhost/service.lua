-- Chooses this process's part in a service: the supervisor, one of its workers, or a single host
-- that reports to systemd.
local internal = require "evhost.internal"

local service = { worker = { id = 1, count = 1 } }

---@param load function runs the script in this process
function service.start(load)
  local post = internal.take_variable "EVHOST_WORKER"
  if post then
    return require("evhost.service.worker").start(load, post)
  end
  local systemd = require "evhost.service.systemd"
  systemd.connect()
  if internal.settings.workers then
    return require("evhost.service.supervisor").start()
  end
  return require("evhost.service.readiness").load(load, function()
    -- Hooks run last first, so this one goes before the wait for running jobs.
    internal.on_drain(systemd.stopping)
    systemd.ready "running"
  end)
end

return service
