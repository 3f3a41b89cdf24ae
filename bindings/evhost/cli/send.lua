-- evhost send: a value for a run's `run:receive`.
local exit = require "evhost.cli.exit"
local output = require "evhost.cli.output"
local state = require "evhost.cli.state"

---@param request evhost.cli.Request
return function(request)
  local name, value = table.unpack(request.operands)
  if not value then
    exit.usage("give the name that the run receives, and the value as JSON", "send")
  end
  local id = state.ask("send", { id = request.id, name = name, value = value }).id
  if request.json then
    output.json { id = id, name = name, sent = true }
  else
    output.line(("sent '%s' to run %d"):format(output.safe(name), id))
  end
  state.finish()
end
