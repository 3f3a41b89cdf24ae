-- What the scheduler tells the engine. Each is called with the engine first.
local Attempt = require "evhost.jobs.attempt"
local ev = require "evhost"
local internal = require "evhost.internal"
local log = require "evhost.log"
local public = require "evhost.storage.public"
local run_log = require "evhost.jobs.run_log"
local runs = require "evhost.jobs.run"
local statuses = require "evhost.storage.statuses"
local thread = require "evhost.thread"
local timetables = require "evhost.scheduler.timetable"

local events = {}

local FAILED = statuses.FAILED
local hook_tasks = internal.lenient_group()

---Answers for a run whose end this host is not going to hear of.
---@param self evhost.jobs.Engine
---@param id integer
---@param status "waiting"|"interrupted"
---@param problem? string
local function answer_early(self, id, status, problem)
  for _, waiter in ipairs(self.requests:take(id) or {}) do
    local name, now = self:name_of(waiter.key), thread.clock()
    local record = public.record_from(name, id, status, "manual", now, 0, nil, nil, nil, problem)
    self.requests:release(waiter, record)
  end
end

---@param self evhost.jobs.Engine
function events.answer(self, ticket, value, problem)
  local waiter = self.requests.by_ticket[ticket]
  local job = waiter and waiter.trigger
  if job and job.triggers then
    job.triggers = job.triggers > 1 and job.triggers - 1 or nil
  end
  if self.requests:answer(ticket, value, problem) and job and self.draining then
    ev.defer(answer_early, self, value, "waiting") -- unless its record is among the next events
  end
end

---@param self evhost.jobs.Engine
function events.start(self, key, id, claim, due, number, source, state, payload, resumption)
  local job = self.jobs[self.names[key] or key]
  local run = runs.new(job, id, timetables.seconds(due), number, source, state, payload)
  local attempt = Attempt.start(self, run, claim, resumption)
  if self.interrupting then
    attempt:stop(self.interrupting)
  end
end

---@param self evhost.jobs.Engine
function events.stop(self, id, reason)
  if self.attempts[id] then
    self.attempts[id]:stop(reason)
  end
end

---@param self evhost.jobs.Engine
function events.step(self, id, name, step)
  if self.attempts[id] then
    self.attempts[id]:resolve_step(name, step)
  end
end

---@param what string
---@param name string
---@param hook function
---@param argument any
local function call_hook(what, name, hook, argument)
  local called, problem = pcall(hook, argument)
  if not called and ev.cancelled(problem) then
    error(problem, 0)
  elseif not called then
    log.error(("%s failed: %s"):format(what, runs.describe(problem)), { job = name })
  end
end

---@param listeners evhost.jobs.Listener[]
---@param record evhost.JobRecord
---@param hook? function
---@param run? evhost.jobs.Run
local function call_hooks(listeners, record, hook, run)
  if hook then
    call_hook(record.status == "ok" and "on_success" or "on_failure", record.job, hook, run)
  end
  for _, listener in
    ipairs(listeners[2] and table.move(listeners, 1, #listeners, 1, {}) or { listeners[1] })
  do
    if listener.fn then
      call_hook("on_job", record.job, listener.fn, record)
    end
  end
end

---@param self evhost.jobs.Engine
---@param record evhost.JobRecord
---@param waiters? evhost.jobs.Waiter[]
---@param ... any the job's hook and its run, if it has one
local function announce(self, record, waiters, ...)
  pcall(call_hooks, self.listeners, record, ...) -- which only a cancellation cuts short
  self.hooks[record] = nil
  if waiters then
    self.requests:release_all(waiters, record)
  end
  self:notify()
end

---@param job evhost.jobs.Job
---@param record evhost.JobRecord
---@param previous? string
---@param state? string|false
---@return evhost.jobs.Run
local function run_for_hook(job, record, previous, state)
  local source = record.manual and "manual" or "schedule"
  local run = runs.new(job, record.id, record.due, record.attempt, source, state or nil)
  run.status, run.previous_status, run.error = record.status, previous, record.error
  run.output, run.payload, run.result = record.output or "", record.payload, record.result
  return run
end

---@param self evhost.jobs.Engine
function events.ended(self, key, hooks, is_awaited, retry_in, previous, state, id, status, ...)
  local name = self.names[key] or key
  local job, record = self.jobs[name], nil
  local waiters = is_awaited and self.requests:take(id) or nil
  local is_routine = not FAILED[status]
  if self.on_outcome then
    self.on_outcome(key, not is_routine or status == "missed")
  end
  local is_quiet = self.virtual and status ~= "missed"
  if
    job
    and hooks ~= "elsewhere"
    and (not is_routine or not is_quiet and run_log.has_room(ev.now()))
  then
    record = public.record_from(name, id, status, ...)
    run_log.ended(job, record, retry_in and retry_in / 1e6)
  end
  local hook = job and (status == "ok" and job.on_success or not is_routine and job.on_failure)
    or nil
  if hooks == "now" and (hook or self.listeners[1]) then
    record = record or public.record_from(name, id, status, ...)
    local run = hook and run_for_hook(job, record, previous, state)
    self.hooks[record] = internal.hide(hook_tasks:spawn(announce, self, record, waiters, hook, run))
  elseif waiters then
    self.requests:release_all(waiters, record or public.record_from(name, id, status, ...))
  end
end

-- `edition` tells a job from a later one of the same name, which the scheduler has yet to hear of.
---@param self evhost.jobs.Engine
function events.done(self, key, edition, is_forgotten)
  local job = self.jobs[self:name_of(key)]
  if job and job.edition == edition then
    self:retire(job, job.condition == "cancelled" and "cancelled" or "done")
    if is_forgotten then
      self:forget(job)
    end
  end
end

---@param self evhost.jobs.Engine
function events.begins(self, key, time)
  local job = self.jobs[self:name_of(key)]
  if job and job.begins then
    job.begins = time
  end
end

---@param self evhost.jobs.Engine
function events.report(self)
  self.client:call("report", require "evhost.jobs.report"())
end

function events.log(_, level, message)
  log[level](message)
end

---@param self evhost.jobs.Engine
function events.opened(self, namespace, is_new, is_migrated, backup)
  local location = assert(self.client.location)
  location.namespace, self.is_open = namespace, true
  if is_migrated then
    log.info(
      "upgraded the state to format 2" .. (backup and "; the old one is in " .. backup or "")
    )
  end
  if location.kind ~= "memory" then
    local text = ("state: %s (%s)"):format(location.display, is_new and "new" or "existing")
    log.info(text, { name = namespace })
  end
end

---@param self evhost.jobs.Engine
function events.fatal(self, problem)
  local location = self.client.location
  local where = location and " at " .. location.display or ""
  local failure = ("cannot use the state%s: %s"):format(where, problem)
  self.requests.failure = failure
  self:close()
  if not internal.settings.hosted then
    error(failure, 0)
  end
  log.error(failure)
  ev.exit(1)
end

---@param self evhost.jobs.Engine
local function check_lease(self)
  -- If only the loop was held up, the thread has renewed it.
  self.client:receive(math.maxinteger)
  if self:lease_has_ended() then
    log.error("the lease on the state could not be renewed: this host stops its runs until it is")
    self:stop_attempts(Attempt.LEASE_LOST)
  end
end

---@param self evhost.jobs.Engine
function events.lease(self, ends)
  local delay = (ends - select(2, thread.clock())) / 1e6 + 0.001
  self.lease_ends = ends
  if self.lease_timer then
    self.lease_timer:reset(delay)
  else
    self.lease_timer = internal.hide(ev.after(delay, check_lease, self))
    self.lease_timer:unref()
  end
end

-- This host goes on under a new id, so the runs that it waits for must be told of that.
---@param self evhost.jobs.Engine
function events.lost(self, message, is_replaced)
  local requests = self.requests
  log.error(message)
  self:stop_attempts(Attempt.LEASE_LOST)
  self.attempts = {}
  if is_replaced then
    self:close_reader()
    self.is_open = false
  end
  for id, waiters in pairs(requests.by_run) do
    if is_replaced or ev.mode == "run" then
      answer_early(self, id, "interrupted", Attempt.LEASE_LOST)
    else
      requests:take(id)
      for _, waiter in ipairs(waiters) do
        self.client:call(
          "post",
          waiter.key,
          { kind = "wait", ref = id, ticket = (requests:expect(waiter)) }
        )
      end
    end
  end
end

return events
