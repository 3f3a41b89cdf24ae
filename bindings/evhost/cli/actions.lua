-- evhost actions: who has done what, newest first.
local output = require "evhost.cli.output"
local show = require "evhost.cli.show"
local state = require "evhost.cli.state"

local COLUMNS = {
  { title = "WHEN" },
  { title = "WHO" },
  { title = "ACTION" },
  { title = "JOB" },
  { title = "ID" },
  { title = "DETAIL" },
}

---@param request evhost.cli.Request
return function(request)
  local actions, rows =
    state.ask("actions", { job = request.job, limit = request.count }).actions, {}
  for i, one in ipairs(actions) do
    if request.json then
      output.json(show.fields(one, "time who action job id detail"))
    else
      local id = tostring(one.id or "-")
      rows[i] = { show.time(one.time), one.who, one.action, one.job or "-", id, one.detail }
    end
  end
  if rows[1] then
    output.table(COLUMNS, rows)
  end
  state.finish(not (actions[1] or request.json) and "no action has been recorded" or nil)
end
