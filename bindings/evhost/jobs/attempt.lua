-- One claimed attempt, or one pass of it, from the start of its task to the report of how it ended.
local Output = require "evhost.jobs.output"
local ev = require "evhost"
local internal = require "evhost.internal"
local run_log = require "evhost.jobs.run_log"
local runs = require "evhost.jobs.run"

-- How soon the output of a run in progress is stored, where `evhost logs` finds it.
local PROGRESS_DELAY = 1

---What a run needs of whoever runs it: an attempt, or its stand-in in an isolated process.
---@class evhost.jobs.Runner
---@field log fun(self, text: string) logs it, and keeps it
---@field keep fun(self, text: string) adds lines to the stored output
---@field ask fun(self, message: evhost.scheduler.Message): any, string?
---@field is_leaving fun(self): boolean whether the host is shutting down

---What an attempt that has steps, or has been suspended, goes on from.
---@class evhost.jobs.Resumption
---@field used? integer microseconds of its timeout
---@field printed? integer bytes of output
---@field steps? table<string, evhost.jobs.SavedStep>

---@class evhost.jobs.Attempt: evhost.jobs.Runner
---@field engine evhost.jobs.Engine
---@field run evhost.jobs.Run
---@field id integer its run's
---@field claim integer|false the host id that it was claimed under; false once it is reported
---@field task evhost.Task
---@field started integer|false
---@field stopped string|false why
---@field output evhost.jobs.Output|false
---@field progress? evhost.Timer
---@field isolation? evhost.jobs.Isolation
local Attempt = {}
Attempt.__index = Attempt

Attempt.LEASE_LOST = "its host lost its lease on the state"

---Taken twice a run, so it skips the bounds of `timetables.microseconds`.
---@return integer
local function microtime()
  return (ev.time() * 1e6 + 0.5) // 1 | 0
end

---@return string
function Attempt:key()
  local job = self.run._job
  return job.key or job.name
end

---@param status evhost.JobStatus|"suspended"
---@param details? evhost.jobs.Outcome
function Attempt:report(status, details)
  local engine, claim, id = self.engine, self.claim, self.id
  if not claim then
    return
  end
  self.claim, engine.running = false, engine.running - 1
  if engine.attempts[id] == self then
    engine.attempts[id] = nil
  end
  if self.progress then
    self.progress:cancel()
  end
  if self.output then
    details = details or {}
    details.output = self.output:take()
  end
  engine.client:report(
    "finish",
    self:key(),
    id,
    claim,
    status,
    self.started or nil,
    microtime(),
    details
  )
  if engine.running == 0 then
    engine:notify()
  end
end

-- However the task ends, even by being abandoned, the attempt is reported.
function Attempt:__close(problem)
  if not self.claim then
    return
  elseif self.stopped or problem == nil or ev.cancelled(problem) then
    self:report("interrupted", { error = self.stopped or "it was cancelled" })
  else
    self:report("failed", { error = runs.describe(problem) })
  end
end

---@param message evhost.scheduler.Message
function Attempt:tell(message)
  message.id, message.claim = self.id, self.claim
  self.engine.client:report("post", self:key(), message)
end

---While the state cannot take it, the output stays here, where it is bounded.
---@param self evhost.jobs.Attempt
local function store_progress(self)
  local client = self.engine.client
  if client.condition == "failing" or client:is_congested() then
    return self.progress:reset()
  end
  self.progress = nil
  self:tell { kind = "progress", output = self.output:take() }
end

---@param self evhost.jobs.Attempt
local function plan_progress(self)
  self.progress = internal.hide(ev.after(PROGRESS_DELAY, store_progress, self))
end

function Attempt:keep(text)
  if self.claim then
    self.output = self.output or Output.new(0)
    self.output:add(internal.mask(text) .. "\n")
    if not self.progress then
      internal.detached(plan_progress, self)
    end
  end
end

function Attempt:log(text)
  runs.log_lines(self.run.name, text)
  self:keep(text)
end

function Attempt:ask(message)
  if not self.claim then
    return nil, "its attempt has ended"
  end
  local callee = message.call and self.engine:find(message.call.job)
  if callee then
    self.engine:introduce(callee)
    message.call.job = callee.key or callee.name
  end
  message.id, message.claim = self.id, self.claim
  return self.engine:ask(self:key(), message)
end

function Attempt:is_leaving()
  return self.engine.draining or false
end

function Attempt:announce_shutdown()
  if self.isolation then
    self.isolation:send "leaving"
  end
end

---@param name string
---@param step evhost.jobs.SavedStep
function Attempt:resolve_step(name, step)
  runs.steps_of(self.run):resolve(name, step)
  if self.isolation then
    self.isolation:send("step", name, step)
  end
end

---@param self evhost.jobs.Attempt
local function perform(self)
  local _ <close> = self
  local engine, run = self.engine, self.run
  local job = run._job
  if job.condition == "cancelled" and run._source == "schedule" and not run._used then
    return self:report("skipped", { error = "the job was cancelled" })
  end
  self.started = microtime()
  if self.stopped or engine:lease_has_ended() then
    return self:report("interrupted", { error = self.stopped or Attempt.LEASE_LOST })
  elseif not engine.virtual and run_log.has_room(ev.now()) then
    run_log.started(run)
  end
  if job.policy.rate then
    self:tell { kind = "started", time = microtime() }
  end
  self:report(runs.execute(job, run))
end

---@param engine evhost.jobs.Engine
---@param run evhost.jobs.Run
---@param claim integer
---@param resumption? evhost.jobs.Resumption
---@return evhost.jobs.Attempt
function Attempt.start(engine, run, claim, resumption)
  local self = setmetatable({
    engine = engine,
    run = run,
    id = run.id,
    claim = claim,
    task = false,
    started = false,
    stopped = false,
    output = false,
  }, Attempt)
  run._runner = self
  if resumption then
    run._used, run._resumption = resumption.used, resumption
    self.output = resumption.printed and Output.new(resumption.printed) or false
  end
  engine.attempts[run.id], engine.running = self, engine.running + 1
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
