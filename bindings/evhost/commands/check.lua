-- evhost check: runs the script's top level, and reports every bad job.
local ev = require "evhost"
local exit = require "evhost.commands.exit"
local internal = require "evhost.internal"
local output = require "evhost.commands.output"

---@param _ evhost.commands.Request
---@param load function
return function(_, load)
  ev.mode = "check"
  output.begin()
  local loaded, problem = pcall(load)
  local problems = internal.jobs and internal.jobs.problems or {}
  if not (loaded or ev.cancelled(problem)) then
    table.insert(problems, tostring(problem))
  end
  if problems[1] then
    exit.failure(table.concat(problems, "\n"))
  elseif internal.is_exiting() then
    return
  end
  local count = 0
  for _ in pairs(internal.jobs and ev.jobs() or {}) do
    count = count + 1
  end
  local name = output.safe(internal.settings.script or "the script")
  output.line(("%s: ok, %s"):format(name, output.plural(count, "job")))
  output.finish()
end
