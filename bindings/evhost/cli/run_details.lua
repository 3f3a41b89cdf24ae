-- One run with its attempts and steps, for people and as JSON.
local output = require "evhost.cli.output"
local print_lines = require("evhost.cli.follow").print_lines
local show = require "evhost.cli.show"

local details = {}

---@param run table from the query `run`
---@return table
function details.object(run)
  local object = show.fields(
    run,
    [[id job status ended source due ready priority key lock host attempt payload result error
    waits_for]]
  )
  object.attempts = show.list(run.attempts, "attempt status started finished host error")
  object.steps =
    show.list(run.steps, "name kind status attempt started finished ready callee error value")
  object.callers = show.list(run.callers, "id job step")
  object.callees = show.list(run.callees, "id job status step")
  object.actions = show.list(run.actions, "time who action detail")
  return object
end

---@param titles string
---@param rows string[][]
local function print_table(titles, rows)
  local columns = {}
  for title in titles:gmatch "%S+" do
    columns[#columns + 1] =
      { title = title, paint = title == "STATUS" and show.paint_status or nil }
  end
  if rows[1] then
    output.line ""
    output.table(columns, rows)
  end
end

---@param label string
---@param value? string|number
local function print_field(label, value)
  if value then
    output.line(("%-10s %s"):format(label, output.safe(tostring(value))))
  end
end

---@param step table
---@return string
local function outcome_of(step)
  local callee = step.callee and ("run %d  "):format(step.callee) or ""
  local deadline = step.status == "waiting" and step.ready and "until " .. show.time(step.ready)
  return callee .. (deadline or show.gist(step.error or step.value))
end

---@param run table
function details.print(run)
  local title = output.paint(("run %d of %s:"):format(run.id, output.safe(run.job)), "bold")
  output.line(title .. " " .. show.paint_status(output.safe(run.status)))
  print_field("waits for", run.waits_for)
  print_field("due", ("%s (%s)"):format(show.time(run.due), run.source))
  print_field("ready", run.ready and show.time(run.ready))
  print_field("priority", run.priority ~= 0 and run.priority or nil)
  for name in ("key lock payload result"):gmatch "%S+" do
    print_field(name, run[name])
  end
  for _, caller in ipairs(run.callers) do
    print_field("caller", ("run %d of %s, step %s"):format(caller.id, caller.job, caller.step))
  end
  print_lines(output.paint("! ", "red"), run.error)
  local attempts, steps, actions = {}, {}, {}
  for i, one in ipairs(run.attempts) do
    -- stylua: ignore
    attempts[i] = {
      one.started and tostring(one.attempt) or "-", one.status, show.time(one.started),
      show.took(one), one.host or "-", one.error and show.gist(one.error),
    }
  end
  for i, step in ipairs(run.steps) do
    local started = show.time(step.started)
    steps[i] = { step.name, step.kind, step.status, started, show.took(step), outcome_of(step) }
  end
  for _, action in ipairs(run.actions) do
    table.insert(actions, 1, { action.action, show.time(action.time), action.who, action.detail })
  end
  print_table("ATTEMPT STATUS STARTED TOOK HOST ERROR", attempts)
  print_table("STEP KIND STATUS STARTED TOOK OUTCOME", steps)
  print_table("ACTION WHEN WHO DETAIL", actions)
end

return details
