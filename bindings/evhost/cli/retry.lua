-- evhost retry: lets one run, or all of a job's that have failed, go on.
local exit = require "evhost.cli.exit"
local output = require "evhost.cli.output"
local state = require "evhost.cli.state"

---@param request evhost.cli.Request
return function(request)
  if request.job and not request.failed then
    exit.usage("--failed retries all the job's failed runs, and --id N one run", "retry")
  end
  local wanted =
    { id = request.id, from = request.from, job = request.job, failed = request.failed }
  local result = state.ask("retry", wanted)
  for _, id in ipairs(result.ids) do
    if request.json then
      output.json { id = id, retried = true }
    else
      output.line(("run %d is retried"):format(id))
    end
  end
  for _, refusal in ipairs(result.refused) do
    output.exit_code = 1
    if request.json then
      output.json { id = refusal.id, retried = false, error = refusal.problem }
    else
      exit.complain(("run %d is not retried: %s"):format(refusal.id, refusal.problem))
    end
  end
  local is_empty = not (result.ids[1] or result.refused[1])
  state.finish(is_empty and "the job has no failed runs" or state.note_no_host())
end
