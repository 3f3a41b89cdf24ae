-- Tells when a script has started: its top level is through, and its jobs are in the state.
local background = require "evhost.service.background"
local ev = require "evhost"
local internal = require "evhost.internal"

local readiness = {}

-- A top level that still waits after this long is taken to be the script's main loop.
readiness.TOP_LEVEL_PATIENCE = 3

---@param load function runs the script
---@param on_ready fun(is_loaded: boolean) called once, unless the script fails first
function readiness.load(load, on_ready)
  local has_begun = false

  ---@param is_loaded boolean
  local function confirm(is_loaded)
    ev.sleep(0) -- what the script has left to run at once may yet fail
    internal.settings.holds_jobs = internal.settings.holds_jobs and internal.is_exiting()
    local has_state = not internal.jobs or pcall(internal.jobs.wait_ready)
    if has_state and not internal.is_exiting() then
      on_ready(is_loaded)
    end
  end

  ---@param is_loaded boolean
  local function begin(is_loaded)
    if not has_begun then
      has_begun = true
      background(ev.spawn, confirm, is_loaded)
    end
  end

  local patience <close> = background(ev.after, readiness.TOP_LEVEL_PATIENCE, begin, false)
  local run = ev.run
  rawset(ev, "run", function(mode)
    if mode == nil or mode == "default" then
      patience:cancel()
      begin(true)
    end
    return run(mode)
  end)
  load()
  begin(true)
end

return readiness
