-- The loop's side of scheduling. It decides nothing: the scheduler says what to start and what has
-- ended, and the engine runs the attempts and the hooks.
local Attempt = require "evhost.jobs.attempt"
local Client = require "evhost.jobs.client"
local ev = require "evhost"
local history = require "evhost.storage.history"
local internal = require "evhost.internal"
local run_log = require "evhost.jobs.run_log"
local log = require "evhost.log"
local runs = require "evhost.jobs.run"
local thread = require "evhost.thread"
local timetables = require "evhost.scheduler.timetable"

local seconds = timetables.seconds

-- After the grace, the time that cancelled runs get to unwind; the host's watchdog allows five.
local UNWIND = 2.5

local hook_tasks = internal.lenient_group()

---@class evhost.jobs.Engine
---@field client evhost.jobs.Client
---@field virtual boolean
---@field jobs table<string, evhost.jobs.Job> cancelled ones too, until their runs have ended
---@field attempts table<evhost.jobs.Run, evhost.jobs.Attempt>
---@field running integer
---@field listeners evhost.jobs.Listener[]
---@field [string] any
local Engine = {}
Engine.__index = Engine

Engine.LEASE_LOST = "its host lost its lease on the state"

---What the scheduler tells the engine.
local events = {}

---@param locate fun(): evhost.storage.Location?, string?
---@param listeners evhost.jobs.Listener[]
---@return evhost.jobs.Engine
function Engine.new(locate, listeners)
  local self = setmetatable({
    virtual = internal.is_virtual(),
    listeners = listeners,
    jobs = {},
    attempts = {},
    running = 0,
    replaceable = setmetatable({}, { __mode = "v" }),
    held = {},
    hooks = {},
    waiters = {},
    tickets = 0,
    editions = 0,
  }, Engine)
  self.client = Client.new(locate, self, events)
  return self
end

---@param job evhost.jobs.Job
---@param mode "scheduled"|"manual"
function Engine:declare(job, mode)
  local time = self.held[job] or timetables.microseconds(ev.time())
  self.held[job], self.editions = nil, self.editions + 1
  job.edition = self.editions
  self.client:call("declare", job.name, job.schedule, job.policy.packed, mode, job.edition, time)
end

---Keeps a job from the state until `release`, or until it is triggered.
---@param job evhost.jobs.Job
function Engine:hold(job)
  if next(self.held) == nil then
    self.client:proceed_soon() -- which opens the state
  end
  self.held[job] = timetables.microseconds(ev.time())
end

function Engine:release()
  local held = {}
  for job in pairs(self.held) do
    held[#held + 1] = job
  end
  table.sort(held, function(a, b)
    return self.held[a] < self.held[b]
  end)
  for _, job in ipairs(held) do
    self:declare(job, "scheduled")
  end
  self.held = {}
end

---A ticket for one answer.
---@param job? string the name of the job that it triggers
---@return integer ticket
---@return evhost.Channel answers
function Engine:expect(job)
  if self.failure or self.client.closed then
    error(self.failure or "the state has been closed", 0)
  end
  self.tickets = self.tickets + 1
  local answers = ev.channel(1)
  self.waiters[self.tickets] = { answers = answers, job = job }
  self.client:need(1)
  return self.tickets, answers
end

---@param ticket integer
---@param value any
function events.answer(self, ticket, value)
  local waiter = self.waiters[ticket]
  if waiter then
    self.waiters[ticket] = nil
    self.client:need(-1)
    if value ~= nil then
      waiter.answers:send(value)
    end
    waiter.answers:close()
  end
end

---@param answers evhost.Channel
---@return any
function Engine:await(answers)
  local value = answers:recv()
  if value == nil and self.failure then
    error(self.failure, 0)
  end
  return value
end

---Asks the scheduler something, and waits until the answer has been committed.
---@param kind "get"|"set"|"history"|"ready"
---@param ... any
---@return any
function Engine:ask(kind, ...)
  local ticket, answers = self:expect()
  self.client:call("ask", kind, ticket, ...)
  return self:await(answers)
end

function events.start(self, name, serial, due, number, manual, state)
  local job = self.jobs[name]
  local attempt = Attempt.start(self, runs.new(job, seconds(due), number, manual, state), serial)
  if self.interrupting then
    attempt:stop(self.interrupting)
  elseif job.policy.overlap == "replace" then
    self.replaceable[serial .. " " .. name] = attempt
  end
end

function events.stop(self, name, serial, reason)
  local attempt = self.replaceable[serial .. " " .. name]
  if attempt then
    attempt:stop(reason)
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
  for _, listener in ipairs(table.move(listeners, 1, #listeners, 1, {})) do
    if listener.fn then
      call_hook("on_job", record.job, listener.fn, record)
    end
  end
end

---@param self evhost.jobs.Engine
---@param record evhost.JobRecord
---@param ticket integer
---@param ... any the job's hook and its run, if it has one
local function announce(self, record, ticket, ...)
  pcall(call_hooks, self.listeners, record, ...) -- which only a cancellation cuts short
  self.hooks[record] = nil
  events.answer(self, ticket, record)
  self:notify()
end

-- A run that the shutdown interrupted. Its hooks are left to the next host.
function events.left(self, name, ...)
  run_log.ended(self.jobs[name], history.record(name, ...))
end

function events.ended(self, name, ticket, retry_in, previous, state, status, ...)
  local job, record = self.jobs[name], nil
  local unstarted = status == "skipped" or status == "missed"
  local routine = status == "ok" or unstarted
  local quiet = self.virtual and status ~= "missed"
  if not routine or not quiet and run_log.has_room(ev.now()) then
    record = history.record(name, status, ...)
    run_log.ended(job, record, retry_in and retry_in / 1e6 or nil)
  end
  local hook = status == "ok" and job.on_success or not routine and job.on_failure or nil
  if retry_in or not (hook or self.listeners[1] or ticket > 0) then
    return
  end
  record = record or history.record(name, status, ...)
  local run = hook and runs.new(job, record.due, record.attempt, record.manual, state)
  if run then
    run.status, run.previous_status = status, previous ~= "" and previous or nil
    run.error, run.output = record.error, record.output or ""
  end
  self.hooks[record] = internal.hide(hook_tasks:spawn(announce, self, record, ticket, hook, run))
end

---Stops a job from keeping the loop alive.
---@param job evhost.jobs.Job
---@param condition "done"|"cancelled"
function Engine:retire(job, condition)
  if job.condition == "active" and job.referenced then
    self.client:need(-1)
  end
  job.condition = condition
end

-- `edition` tells a job from a later one of the same name, which the scheduler had not yet
-- heard of.
function events.done(self, name, edition, forgotten)
  local job = self.jobs[name]
  if job and job.edition == edition then
    if forgotten then
      self.jobs[name] = nil
    elseif job.condition == "active" then
      self:retire(job, "done")
    end
  end
end

function events.begins(self, name, time)
  local job = self.jobs[name]
  if job and job.begins then
    job.begins = time
  end
end

function events.log(_, level, message)
  log[level](message)
end

function events.opened(self, created)
  local location = assert(self.client.location)
  if location.kind ~= "memory" then
    local fields = { name = location.namespace }
    log.info(("state: %s (%s)"):format(location.display, created and "new" or "existing"), fields)
  end
end

function events.fatal(self, problem)
  local location = self.client.location
  local where = location and " at " .. location.display or ""
  self.failure = ("cannot use the state%s: %s"):format(where, problem)
  self:close()
  if not internal.settings.hosted then
    error(self.failure, 0)
  end
  log.error(self.failure)
  ev.exit(1)
end

---@param reason string
function Engine:stop_attempts(reason)
  for _, attempt in pairs(self.attempts) do
    attempt:stop(reason)
  end
end

---@return boolean
function Engine:lease_has_ended()
  return self.lease_ends ~= nil and select(2, thread.clock()) >= self.lease_ends
end

---@param self evhost.jobs.Engine
local function check_lease(self)
  -- If only the loop was held up, the thread has renewed it.
  self.client:receive(math.maxinteger)
  if self:lease_has_ended() then
    log.error("the lease on the state could not be renewed: this host stops its runs until it is")
    self:stop_attempts(Engine.LEASE_LOST)
  end
end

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

-- Manual runs now belong to whoever inherits them, so their end will not be heard of here.
function events.lost(self, last_ticket)
  log.error("the other hosts took this one for dead: stopping its runs, and joining again")
  self:stop_attempts(Engine.LEASE_LOST)
  local now, lost = thread.clock(), Engine.LEASE_LOST
  for ticket, waiter in pairs(self.waiters) do
    if waiter.job and ticket <= last_ticket then
      local job = waiter.job
      local record = history.record(job, "interrupted", now, false, 1, 0, 1, false, now, lost)
      events.answer(self, ticket, record)
    end
  end
end

---Has those in `wait_until` look again.
function Engine:notify()
  if self.news then
    self.news:close()
    self.news = nil
  end
end

---@param patience number seconds
---@param condition fun(): boolean about the client, the attempts and the hooks
function Engine:wait_until(patience, condition)
  local deadline = ev.now() + patience
  while not condition() and ev.now() < deadline do
    self.news = self.news or ev.channel(1)
    ev.timeout(math.max(deadline - ev.now(), 0), self.news.recv, self.news)
  end
end

---Starts nothing more, gives what is running its grace, and then interrupts it.
---@param grace number
function Engine:drain(grace)
  local client = self.client
  if not client.location and not client:has_unsent() then
    return
  end
  client:call("drain")
  -- State that is failing is waited for only if results would be lost.
  local function recorded()
    local dispensable = client.condition == "failing" and not client.has_news
    return self.running == 0 and (client:is_settled() or dispensable)
  end
  self:wait_until(grace, function()
    return recorded() and next(self.hooks) == nil
  end)
  self.interrupting = "its host was shut down"
  self:stop_attempts(self.interrupting)
  self:wait_until(UNWIND, recorded)
end

function Engine:close()
  if self.lease_timer then
    self.lease_timer:cancel()
  end
  self.client:close()
  for ticket in pairs(self.waiters) do
    events.answer(self, ticket, nil)
  end
  self:notify()
end

---Closes, and waits until every attempt and hook has been cancelled.
function Engine:abandon()
  self:close()
  local tasks = {}
  for _, attempt in pairs(self.attempts) do
    table.insert(tasks, attempt.task)
  end
  for _, task in pairs(self.hooks) do
    table.insert(tasks, task)
  end
  for _, job in pairs(self.jobs) do
    self:retire(job, "cancelled")
  end
  for _, task in ipairs(tasks) do
    task:cancel()
  end
  for _, task in ipairs(tasks) do
    task:join()
  end
end

return Engine
