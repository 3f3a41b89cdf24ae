-- evhost cancel: one run, or those of a job that are running.
local output = require "evhost.cli.output"
local state = require "evhost.cli.state"

---@param request evhost.cli.Request
return function(request)
  local ids = state.ask("cancel", { id = request.id, job = request.job }).ids
  for _, id in ipairs(ids) do
    if request.json then
      output.json { id = id, cancelled = true }
    else
      output.line(("run %d is cancelled"):format(id))
    end
  end
  state.finish(not ids[1] and "no run of the job is running; --id cancels one that waits" or nil)
end
