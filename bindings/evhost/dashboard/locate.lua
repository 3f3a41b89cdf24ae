-- Where the dashboard finds the state. It can be asked again and again, as a host that starts later
-- may turn out to keep its state elsewhere.
local ev = require "evhost"
local internal = require "evhost.internal"
local registry = require "evhost.storage.registry"

local settings = internal.settings

local LOOK_AGAIN = 2

local location, problem, found_at

---@return evhost.storage.Location? location
---@return string? problem
return function()
  -- A new worker takes requests before its script has opened the state, and then asks as a command.
  local own = internal.jobs and internal.jobs.location()
  if own then
    return own
  elseif not found_at or ev.now() - found_at > LOOK_AGAIN then
    local choice = { script = settings.script or settings.name }
    choice.state, choice.name = settings.state, settings.name
    location, problem = registry.for_command(choice)
    found_at = ev.now()
  end
  if location and location.kind == "memory" and not settings.command then
    return nil, "the script has not declared a job yet"
  end
  return location, problem
end
