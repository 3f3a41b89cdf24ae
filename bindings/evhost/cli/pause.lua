-- evhost pause, and evhost resume.
local output = require "evhost.cli.output"
local show = require "evhost.cli.show"
local state = require "evhost.cli.state"

---@param request evhost.cli.Request
return function(request)
  local is_pause = request.command == "pause"
  local wanted = { job = request.job, all = request.all }
  wanted.duration, wanted.reason = request.duration, request.reason
  local result = state.ask(assert(request.command), wanted)
  local done, needless = "is paused", "was already paused"
  if not is_pause then
    done, needless = "is resumed", "was not paused"
  elseif result.paused_until then
    done = "is paused until " .. show.time(result.paused_until)
    needless = done
  end
  for _, job in ipairs(result.jobs) do
    if request.json then
      job.paused, job.paused_until = is_pause, result.paused_until
      output.json(show.fields(job, "job changed paused paused_until"))
    else
      output.line(output.safe(job.job) .. " " .. (job.changed and done or needless))
    end
  end
  state.finish()
end
