-- evhost pause, and evhost resume.
local output = require "evhost.cli.output"
local state = require "evhost.cli.state"

---@param request evhost.cli.Request
return function(request)
  local name, pausing = assert(request.job), request.command == "pause"
  local changed = state.expect(state.open(true):set_paused(name, pausing))
  local done, needless = "is paused", "was already paused"
  if not pausing then
    done, needless = "is resumed", "was not paused"
  end
  output.line(output.safe(name) .. " " .. (changed and done or needless))
  output.finish()
end
