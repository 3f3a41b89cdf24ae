-- evhost dashboard: serves the web page and its API, with or without a running host.
local exit = require "evhost.cli.exit"
local log = require "evhost.log"
local registry = require "evhost.storage.registry"
local server = require "evhost.dashboard.server"
local source = require "evhost.cli.source"
local tokens = require "evhost.dashboard.tokens"

local settings = require("evhost.internal").settings

local LOOK_AGAIN = 2

local location, problem, found_at

---A host that starts after the dashboard may turn out to keep its state elsewhere.
---@return evhost.storage.Location?
---@return string?
local function locate()
  local now = require("evhost").now()
  if not found_at or now - found_at > LOOK_AGAIN then
    local script = settings.script or settings.name
    location, problem =
      registry.for_command { script = script, state = settings.state, name = settings.name }
    found_at = now
  end
  return location, problem
end

return function()
  if not locate() then
    exit.failure(problem)
  elseif location.kind == "memory" then
    exit.failure "state in memory cannot be read from outside its host; give the host --dashboard"
  elseif
    location.script and not (source.exists(location.script) or source.exists(location.target))
  then
    exit.failure(("there is no file '%s', and no state for it"):format(settings.script))
  end
  local url, keys = server.start(locate)
  local link = keys.file and url .. "?login=" .. tokens.new_login_code(keys) or url
  io.stdout:write(link, "\n"):flush()
  if keys.file then
    log.info("that link logs in once; after that, use the token in " .. keys.file)
  end
end
