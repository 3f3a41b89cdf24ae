-- What a host says of itself. It does so only when it is asked, so an idle one writes nothing.
local ev = require "evhost"
local internal = require "evhost.internal"
local json = require "evhost.json"

local MOST_TASKS, LONGEST_TRACEBACK = 1000, 4096

---@return integer? bytes
local function resident_memory()
  local file <close> = io.open "/proc/self/status"
  local kilobytes = file and file:read("a"):match "VmRSS:%s*(%d+)"
  return kilobytes and math.tointeger(kilobytes) * 1024
end

---@return string report as JSON
return function()
  local stats, tasks = ev.stats(), json.array {}
  local waiting, count = internal.waiting_tasks(MOST_TASKS)
  for _, task in ipairs(waiting) do
    local traceback = internal.mask(task.traceback):sub(1, LONGEST_TRACEBACK)
    tasks[#tasks + 1] =
      { kind = task.kind, traceback = traceback, waited = task.waited, own = task.is_hidden or nil }
  end
  -- stylua: ignore
  return json.encode({
    version = ev.version, lag = stats.lag, max_lag = stats.max_lag, memory = resident_memory(),
    lua_memory = math.floor(collectgarbage "count" * 1024), task_count = count, tasks = tasks,
  }, { invalid_utf8 = "replace" })
end
