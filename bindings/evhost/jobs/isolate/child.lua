-- Inside the process of an isolated run. The script's top level runs again only to give the job its
-- function: once it has declared the job and then waits or ends, all that it began is dropped.
local activity = require "evhost.activity"
local callbacks = require "evhost.jobs.isolate.callbacks"
local ev = require "evhost"
local internal = require "evhost.internal"
local remote = require "evhost.jobs.isolate.remote"
local runs = require "evhost.jobs.run"
local wire = require "evhost.process.wire"

local STANDARD_OUTPUT = 1
local LOAD_PATIENCE = 60 -- the top level may wait for something that only the host gets

local NO_CALLBACKS = "it waits for one of the script's callbacks or tasks, which do not run here; "
  .. "declare the job before that"

local task ---@type evhost.Task? of the run, from when the job is declared

---@param status string
---@param outcome? evhost.jobs.Outcome
local function finish(status, outcome)
  wire.send("ended", wire.pack(status, outcome))
  os.exit(0)
end

---@param problem any
local function fail_to_load(problem)
  local text = "loading the script again for the isolated run: " .. runs.describe(problem)
  finish("failed", { error = text })
end

local is_leaving = false

---@type evhost.jobs.Runner
local runner = {
  log = function(_, text)
    wire.send("log", text)
  end,
  keep = function(_, text)
    wire.send("keep", text)
  end,
  ask = function(_, message)
    return remote.call("ask", message)
  end,
  is_leaving = function()
    return is_leaving
  end,
}

local ends ---@type number? when its timeout is up

---At its timeout the run is left to stop by itself, as it then says where it was waiting.
local function stop()
  wire.send "stopping"
  if task and ev.now() < (ends or math.huge) then
    task:cancel()
  end
end

---@param job evhost.jobs.Job
---@param run evhost.jobs.Run
---@param deadline? number
local function perform(job, run, deadline)
  local timeout = deadline and math.max(deadline - ev.now(), 1e-6)
  ends = deadline
  local ended, status, outcome = pcall(runs.execute_here, job, run, timeout)
  ev.shield(ev.sleep, 0) -- for what it has written to streams
  if not ended then
    return os.exit(1)
  end
  finish(status, outcome)
end

---Keeps a function of `ev` from the top level.
---@param name string
---@param stand_in? function
local function withhold(name, stand_in)
  local real = rawget(ev, name)
  ev[name] = function(...)
    if not remote.is_live then
      return stand_in and stand_in(...)
    end
    return (real or require("evhost.net")[name])(...)
  end
end

---The host stores what the run prints.
local function share_secrets()
  local secret = ev.secret
  rawset(ev, "secret", function(...)
    local text = secret(...)
    wire.send("secret", text)
    return text
  end)
end

---@param address string
---@return table
local function idle_server(address)
  local function nothing(server)
    return server
  end
  local server = { cancel = nothing, close = nothing, ref = nothing, unref = nothing }
  function server.active()
    return true
  end
  function server.address()
    return address
  end
  return setmetatable(server, { __close = nothing, __name = "server" })
end

---@param script function
---@param standard_output? integer
return function(script, standard_output)
  internal.close_on_exec(wire.CHILD_FD)
  local briefing = wire.unpack(assert(wire.receive())[1]) ---@type evhost.jobs.Briefing
  local job, facts =
    briefing.job, --[[@as any]]
    briefing.run
  ev.mode, ev.worker, is_leaving = "run", briefing.worker, briefing.is_leaving
  require("evhost.log").set_format(briefing.log or "text")
  local run =
    runs.new(job, facts[1], facts[2], facts[3], facts[4], facts[5] or nil, facts[6] or nil)
  run._runner, run._resumption = runner, briefing.resumption
  function remote.handlers.step(name, step)
    runs.steps_of(run):resolve(name, step)
  end
  function remote.handlers.leaving()
    is_leaving = true
  end

  local patience ---@type evhost.Timer

  ---@param body function
  local function begin(body)
    patience:cancel()
    internal.freeze_main_chunk()
    internal.disable_run() -- which also lets the run hold the loop without a warning
    activity.cancel()
    remote.is_live, remote.handlers.stop = true, stop
    callbacks.release()
    io.stdout:flush()
    if standard_output then
      internal.move_fd(standard_output, STANDARD_OUTPUT)
    end
    remote.listen()
    internal.on_drain(function()
      stop()
      assert(task):join()
    end)
    job.body = body
    perform(job, run, briefing.deadline)
  end

  remote.install(function(given)
    -- The line tells it from an earlier job of the same name, which has been cancelled.
    local is_ours = given.name == job.name
      and given.run
      and debug.getinfo(given.run).linedefined == briefing.line
    if is_ours and not task then
      remote.is_declared = true
      activity.cancel()
      task = internal.hide(internal.detached(ev.spawn, begin, given.run))
    end
  end)
  withhold("listen", idle_server)
  withhold "defer"
  callbacks.withhold(briefing.declaring)
  share_secrets()
  withhold "on_shutdown"
  withhold "exit"

  local missing = "it did not declare this job"
  local late = ("%s within %d s"):format(missing, LOAD_PATIENCE)
  patience = internal.hide(ev.after(LOAD_PATIENCE, fail_to_load, late)):unref()
  local loaded, problem = pcall(script, table.unpack(arg))
  if loaded then
    loaded, problem = pcall(ev.run)
  end
  -- A deadlock is raised under plain Lua; the host cancels the main chunk for it.
  local is_stuck = ev.cancelled(problem) or type(problem) == "string" and problem:find "^deadlock:"
  fail_to_load(loaded and missing or is_stuck and NO_CALLBACKS or problem)
end
