-- evhost show: one run.
local details = require "evhost.cli.run_details"
local output = require "evhost.cli.output"
local state = require "evhost.cli.state"

---@param request evhost.cli.Request
return function(request)
  local run = state.ask("run", { id = request.id })
  if request.json then
    output.json(details.object(run))
  else
    details.print(run)
  end
  state.finish()
end
