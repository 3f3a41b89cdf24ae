-- evhost forget: deletes a job, failed runs, or a namespace.
local output = require "evhost.cli.output"
local state = require "evhost.cli.state"

---@param request evhost.cli.Request
return function(request)
  local wanted = { job = request.job, all = request.all }
  wanted.failed, wanted.force = request.failed, request.force
  local count = state.ask("forget", wanted).count
  if request.json then
    output.json { [request.failed and "runs" or "jobs"] = count }
  elseif request.job and not request.failed then
    output.line(output.safe(request.job) .. " is forgotten")
  else
    output.line("forgot " .. output.plural(count, request.failed and "failed run" or "job"))
  end
  state.finish()
end
