-- One claimed attempt, from the start of its task to the report of how it ended.
local ev = require "evhost"
local internal = require "evhost.internal"
local run_log = require "evhost.jobs.run_log"
local runs = require "evhost.jobs.run"

-- How soon the output of a run in progress is stored, where `evhost logs` finds it.
local PROGRESS_DELAY = 1

---@class evhost.jobs.Attempt
---@field engine evhost.jobs.Engine
---@field run evhost.jobs.Run
---@field serial integer
---@field number integer
---@field task evhost.Task
---@field started integer|false
---@field stopped string|false why
---@field progress evhost.Timer|false
local Attempt = {}
Attempt.__index = Attempt

---Taken twice a run, so it skips the bounds of `timetables.microseconds`.
---@return integer
local function microtime()
  return (ev.time() * 1e6 + 0.5) // 1 | 0
end

---@param status evhost.JobStatus
---@param problem? string
---@param state? string
function Attempt:report(status, problem, state)
  local engine, run = self.engine, self.run
  if not engine.attempts[run] then
    return
  end
  engine.attempts[run], engine.running = nil, engine.running - 1
  if self.progress then
    self.progress:cancel()
  end
  -- stylua: ignore
  engine.client:report("finish", run._job.name, self.serial, self.number, status, self.started,
    microtime(), problem or false, runs.output(run) or false, state)
  if engine.running == 0 then
    engine:notify()
  end
end

-- However the task ends, even by being abandoned, the attempt is reported.
function Attempt:__close(problem)
  if self.engine.attempts[self.run] then
    if self.stopped or problem == nil or ev.cancelled(problem) then
      self:report("interrupted", self.stopped or "it was cancelled")
    else
      self:report("failed", runs.describe(problem))
    end
  end
end

---@param self evhost.jobs.Attempt
local function store_progress(self)
  local run = self.run
  self.progress = false
  self.engine.client:report("progress", run._job.name, self.serial, self.number, runs.output(run))
end

---@param self evhost.jobs.Attempt
local function plan_progress(self)
  self.progress = internal.hide(ev.after(PROGRESS_DELAY, store_progress, self))
end

---@param run evhost.jobs.Run
local function on_output(run)
  local self = run._job.engine.attempts[run]
  if self and not self.progress then
    internal.detached(plan_progress, self)
  end
end

---@param self evhost.jobs.Attempt
local function perform(self)
  local _ <close> = self
  local engine, run = self.engine, self.run
  local job = run._job
  if job.condition == "cancelled" and not run.manual then
    return self:report("skipped", "the job was cancelled")
  end
  self.started, run._on_output = microtime(), on_output
  if self.stopped or engine:lease_has_ended() then
    return self:report("interrupted", self.stopped or engine.LEASE_LOST)
  elseif not engine.virtual and run_log.has_room(ev.now()) then
    run_log.started(run)
  end
  self:report(runs.execute(job, run))
end

---@param engine evhost.jobs.Engine
---@param run evhost.jobs.Run
---@param serial integer
function Attempt.start(engine, run, serial)
  local self = setmetatable({
    engine = engine,
    run = run,
    serial = serial,
    number = run.attempt,
    task = false,
    started = false,
    stopped = false,
    progress = false,
  }, Attempt)
  engine.attempts[run], engine.running = self, engine.running + 1
  self.task = internal.hide(ev.spawn(pcall, perform, self))
  return self
end

---Ends it as `interrupted`.
---@param reason string
function Attempt:stop(reason)
  if not self.stopped then
    self.stopped = reason
    -- A task that is cancelled before it starts would never report.
    if self.started then
      self.task:cancel()
    end
  end
end

return Attempt
