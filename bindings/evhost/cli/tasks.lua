-- evhost tasks: what each live host reports of itself, and where its tasks wait.
local exit = require "evhost.cli.exit"
local output = require "evhost.cli.output"
local print_lines = require("evhost.cli.follow").print_lines
local show = require "evhost.cli.show"
local state = require "evhost.cli.state"

local PATIENCE = 3

---@param host table
local function print_host(host)
  local title = ("%s, pid %d on %s:"):format(host.name, host.pid, host.machine)
  local facts = ("evhost %s, %.0f MiB, loop lag %.0fms, %d running, %s"):format(
    host.version,
    (host.memory or host.lua_memory) / 2 ^ 20,
    host.lag * 1000,
    host.running,
    output.plural(host.task_count, "task")
  )
  output.line(output.paint(output.safe(title), "bold") .. " " .. output.safe(facts))
  for _, task in ipairs(host.tasks) do
    local waited = show.took { started = task.since, finished = host.reported }
    local where = task.where and " at " .. task.where or ""
    local text = ("  %s%s, for %s, since %s"):format(
      task.kind,
      where,
      waited,
      show.time(task.since)
    )
    output.line(output.safe(text))
    print_lines("    ", (task.traceback:gsub("^[^\n]*\n?", ""):gsub("\t", "")))
  end
  if host.task_count > #host.tasks then
    output.line(("  and %d more"):format(host.task_count - #host.tasks))
  end
end

---@param request evhost.cli.Request
return function(request)
  local has_host = false
  for _, host in ipairs(state.ask("hosts", { max_age = 0, wait = PATIENCE, tasks = true }).hosts) do
    has_host = has_host or host.alive
    if host.silent then
      local text =
        "pid %d on %s did not answer in %d s: its loop is blocked, and its log says where"
      output.exit_code = 1
      exit.complain(text:format(host.pid, host.machine, PATIENCE))
    elseif host.tasks and request.json then
      for _, task in ipairs(host.tasks) do
        task.host, task.pid, task.waited = host.name, host.pid, host.reported - task.since
        output.json(show.fields(task, "host pid kind where since waited traceback"))
      end
    elseif host.tasks then
      print_host(host)
    end
  end
  output.exit_code = has_host and output.exit_code or 1
  state.finish(not has_host and "no host is running" or nil)
end
