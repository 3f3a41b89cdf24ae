-- evhost check: runs the script's top level, and reports every bad job.
local ev = require "evhost"
local exit = require "evhost.cli.exit"
local internal = require "evhost.internal"
local output = require "evhost.cli.output"
local source = require "evhost.cli.source"

local COLUMNS =
  { { title = "LINE" }, { title = "JOB" }, { title = "SCHEDULE" }, { title = "COMMAND" } }

---Only this tells which line a generated name belongs to.
local function list_unnamed_entries()
  local rows = {}
  for _, entry in ipairs(source.entries) do
    local job = entry.job
    local is_only_file = entry.path == internal.settings.crontab
      and not internal.settings.crontabs[2]
    local line = is_only_file and tostring(entry.line) or entry.path .. ":" .. entry.line
    rows[#rows + 1] = not entry.is_named and { line, job.name, job.cron or "never", job.command[3] }
      or nil
  end
  if rows[1] then
    output.table(COLUMNS, rows)
    output.line ""
  end
end

---@param problem? string what stopped the script
local function report(problem)
  local problems = internal.jobs and internal.jobs.problems or {}
  problems[#problems + 1] = problem
  if problems[1] then
    exit.failure(table.concat(problems, "\n"))
  elseif internal.is_exiting() then
    return
  end
  local count = 0
  for _ in pairs(internal.jobs and ev.jobs() or {}) do
    count = count + 1
  end
  list_unnamed_entries()
  local paths = internal.settings.crontabs or { internal.settings.script or "the script" }
  local name = output.safe(table.concat(paths, ", "))
  output.line(("%s: ok, %s"):format(name, output.plural(count, "job")))
  output.finish()
end

---@param _ evhost.cli.Request
---@param load function
return function(_, load)
  ev.mode = "check"
  output.begin()
  source.inspect(load, report)
end
