-- What every host does for the dashboard before its script runs.
local internal = require "evhost.internal"
local tokens = require "evhost.dashboard.tokens"

local settings = internal.settings

local dashboard = {}

---The dashboard reads through connections of its own, which state in memory does not have.
---@param location evhost.storage.Location
---@return evhost.storage.Location? location
---@return string? problem
local function move_to_scratch(location)
  local path, problem = require("evhost.service.shared").scratch_state()
  if not path then
    return nil, problem
  end
  location.kind, location.target, location.display = "sqlite", path, "memory, as " .. path
  return location
end

local function serve()
  if not settings.share_memory then
    settings.share_memory = move_to_scratch
    -- Hooks run last first, so the state has been closed by then.
    internal.on_finish(require("evhost.service.shared").remove_scratch)
  end
  local url, keys = require("evhost.dashboard.server").start()
  if require("evhost").worker.id == 1 and not settings.holds_jobs then
    local log = require "evhost.log"
    log.info("the dashboard is at " .. url, { token_file = keys.file })
    -- A log is kept and passed on, so only a terminal gets a link.
    if keys.file and require("evhost.terminal").is_output() then
      print("Open " .. url .. "?login=" .. tokens.new_login_code(keys))
    end
  end
end

---Keeps the tokens from children and from the log, and serves the page under `--dashboard`.
function dashboard.prepare()
  tokens.take()
  if settings.dashboard and not settings.command then
    serve()
  end
end

return dashboard
