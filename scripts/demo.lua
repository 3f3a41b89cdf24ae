-- A tour, which `make demo` runs: starts a host on demo-jobs.lua, and asks it how things went.
-- The state is in a temporary folder, which is removed at the end.
local ev = require "evhost"

local EVHOST = arg[-1]
local JOBS = arg[0]:gsub("[^/]*$", "demo-jobs.lua", 1)

local function start(state, comment, ...)
  print(("\n# %s\n$ evhost %s"):format(comment, table.concat({ ... }, " ")))
  io.stdout:flush()
  local env = { EVHOST_STATE = state }
  return assert(ev.process { EVHOST, env = env, stdout = io.stdout, ... })
end

-- Copies a command's log, up to the line that has `last` in it or else to the end.
local function show_log(command, last)
  for line in command.stderr:lines() do
    print(line)
    io.stdout:flush()
    if last and line:find(last, 1, true) then
      return
    end
  end
  command:wait()
  assert(not last, "the host ended early")
end

ev.spawn(function()
  local folder = ev.exec({ "mktemp", "-d" }).stdout:gsub("\n$", "")
  local state = folder .. "/demo.db"
  local host = start(state, "Run three jobs. One retries, and one never overlaps itself.", JOBS)
  ev.on_shutdown(function()
    host:kill()
    host:wait()
    ev.exec { "rm", "-rf", folder }
  end)
  show_log(host, "[report] ok")
  show_log(start(state, "Try the nightly job now.", "run", JOBS, "nightly"))
  show_log(start(state, "How are they doing?", "status", JOBS))
  show_log(start(state, "Did it run?", "history", JOBS, "report"))
  show_log(start(state, "What did it print?", "logs", JOBS, "report"))
  ev.exit(0)
end)
