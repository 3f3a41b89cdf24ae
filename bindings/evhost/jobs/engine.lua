-- The loop's side of scheduling. It decides nothing: the scheduler says what to start and what has
-- ended (see events.lua), and the engine runs the attempts and the hooks.
local Client = require "evhost.jobs.client"
local Reader = require "evhost.jobs.reader"
local Requests = require "evhost.jobs.requests"
local ev = require "evhost"
local events = require "evhost.jobs.events"
local internal = require "evhost.internal"
local thread = require "evhost.thread"
local timetables = require "evhost.scheduler.timetable"

-- After the grace, the time that cancelled runs get to unwind; the host's watchdog allows five.
local UNWIND = 2.5

-- So many one-shot jobs that have ended stay listed, besides those that the script still holds.
local FINISHED_KEPT = 1000

---@class evhost.jobs.Engine
---@field client evhost.jobs.Client
---@field requests evhost.jobs.Requests
---@field reader? evhost.jobs.Reader|false
---@field virtual boolean
---@field jobs table<string, evhost.jobs.Job> cancelled ones too, until their runs have ended
---@field finished table<string, evhost.jobs.Job> one-shot jobs that the scheduler has forgotten
---@field latest_finished evhost.jobs.Job[] a ring, which keeps those alive
---@field finished_count integer
---@field names table<string, string> by their names in the state, where those differ
---@field held table<evhost.jobs.Job, integer> kept from the state, with when they were declared
---@field editions integer
---@field attempts table<integer, evhost.jobs.Attempt> by run
---@field running integer
---@field listeners evhost.jobs.Listener[]
---@field is_listening? boolean
---@field on_outcome? fun(key: string, is_bad: boolean) for ev.alert
---@field hooks table<evhost.JobRecord, evhost.Task>
---@field is_open? boolean
---@field draining? boolean
---@field interrupting? string
---@field lease_ends? integer
---@field lease_timer? evhost.Timer
---@field news? evhost.Channel
local Engine = {}
Engine.__index = Engine

---@param locate fun(): evhost.storage.Location?, string?
---@param listeners evhost.jobs.Listener[]
---@return evhost.jobs.Engine
function Engine.new(locate, listeners)
  local self = setmetatable({
    virtual = internal.is_virtual(),
    listeners = listeners,
    jobs = {},
    finished = setmetatable({}, { __mode = "v" }),
    latest_finished = {},
    finished_count = 0,
    names = {},
    attempts = {},
    running = 0,
    held = {},
    hooks = {},
    editions = 0,
  }, Engine)
  self.client = Client.new(locate, self, events)
  self.requests = Requests.new(self.client)
  return self
end

---@param job evhost.jobs.Job
function Engine:add(job)
  self.jobs[job.name], self.finished[job.name] = job, nil
  if job.key then
    self.names[job.key] = job.name
  end
end

---@param key string a job's name in the state
---@return string
function Engine:name_of(key)
  return self.names[key] or key
end

---@param name string
---@return evhost.jobs.Job?
function Engine:find(name)
  return self.jobs[name] or self.finished[name]
end

---Has records come with their output and payload, once anything has been declared.
function Engine:listen()
  if self.editions > 0 and self.listeners[1] and not self.is_listening then
    self.is_listening = true
    self.client:call("listen", true)
  end
end

---@param job evhost.jobs.Job
function Engine:declare(job)
  local time = self.held[job] or timetables.microseconds(ev.time())
  local is_service = ev.mode == "script" or self.virtual
  local mode = not is_service and "manual" or job.is_elsewhere and "elsewhere" or "scheduled"
  self.held[job], self.editions = nil, self.editions + 1
  job.edition = self.editions
  self:listen()
  -- stylua: ignore
  self.client:call("declare", job.key or job.name, job.schedule, job.policy.packed, mode,
    job.edition, time)
end

---Keeps a job from the state until `release`, or until something is asked of it.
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
    self:declare(job)
  end
  self.held = {}
end

---Declares a job that the scheduler has not heard of yet, or has forgotten.
---@param job evhost.jobs.Job
function Engine:introduce(job)
  if job.edition == 0 and job.condition ~= "cancelled" and self:find(job.name) == job then
    self:add(job)
    self:declare(job)
  end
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

---@param job evhost.jobs.Job one that the scheduler has forgotten
function Engine:forget(job)
  self.jobs[job.name], job.edition = nil, 0
  if job.condition ~= "cancelled" then
    self.finished_count = self.finished_count + 1
    self.finished[job.name], self.latest_finished[self.finished_count % FINISHED_KEPT + 1] =
      job, job
    if job.triggers then
      self:introduce(job)
    end
  end
end

---@param job evhost.jobs.Job
function Engine:cancel(job)
  if job.condition == "cancelled" then
    return
  end
  self:retire(job, "cancelled")
  self.held[job] = nil
  if self:find(job.name) ~= job then
    return
  elseif job.edition > 0 then
    self.client:call("cancel", job.key or job.name, job.edition)
  else
    self.jobs[job.name], self.finished[job.name] = nil, nil
  end
end

---Sends a message for a job, and waits until the answer has been committed.
---@param key string
---@param message evhost.scheduler.Message
---@return any answer
---@return string? problem
function Engine:ask(key, message)
  local waiter
  message.ticket, waiter = self.requests:expect()
  if message.claim then
    self.client:report("post", key, message)
  else
    self.client:call("post", key, message)
  end
  return self.requests:await(waiter)
end

---@param job evhost.jobs.Job
---@param message evhost.scheduler.Message
---@return any answer
---@return string? problem
function Engine:ask_of(job, message)
  self:introduce(job)
  return self:ask(job.key or job.name, message)
end

---@private
---@param job evhost.jobs.Job
---@param message evhost.scheduler.Message one that is answered with a run's id
---@return evhost.jobs.Waiter waiter for the run's final record
function Engine:follow(job, message)
  local waiter
  self:introduce(job)
  message.ticket, waiter = self.requests:expect()
  waiter.key = job.key or job.name
  self.client:call("post", waiter.key, message)
  return waiter
end

---@param waiter evhost.jobs.Waiter
---@return evhost.JobRecord?
local function await_record(waiter)
  waiter.done:recv()
  return waiter.value or nil
end

---@param job evhost.jobs.Job
---@param payload? string
---@return evhost.Task
function Engine:trigger(job, payload)
  local waiter = self:follow(job, { kind = "trigger", value = payload })
  waiter.trigger, job.triggers = job, (job.triggers or 0) + 1
  self.requests.triggers = self.requests.triggers + 1
  return internal.detached(ev.spawn, await_record, waiter)
end

---@param job evhost.jobs.Job
---@param ref integer|string
---@return evhost.JobRecord|false|nil record false if the run is gone
---@return string? problem
function Engine:wait_for(job, ref)
  local requests, waiter = self.requests, self:follow(job, { kind = "wait", ref = ref })
  local has_ended, record, problem = pcall(requests.await, requests, waiter)
  if not has_ended then
    requests:withdraw(waiter)
    error(record, 0)
  end
  return record, problem
end

---Waits until all that has been sent so far has been committed.
function Engine:await_commit()
  local ticket, waiter = self.requests:expect()
  self.client:call("barrier", ticket)
  self.requests:await(waiter)
end

---@param request evhost.scheduler.ValueRequest without its ticket
---@return boolean is_written
function Engine:write_value(request)
  local waiter
  request.ticket, waiter = self.requests:expect()
  self.client:call("write_value", request)
  local is_written, problem = self.requests:await(waiter)
  return problem and error(problem, 0) or is_written
end

---@private
---@return evhost.jobs.Reader|false
function Engine:start_reader()
  local location = assert(self.client.location)
  local function on_answer(ticket, value)
    self.requests:answer(ticket, value)
  end
  local function on_unread(read)
    self.client:call("read", read)
  end
  return location.kind ~= "memory" and Reader.start(location, on_answer, on_unread) or false
end

function Engine:close_reader()
  if self.reader then
    self.reader:close()
  end
  self.reader = nil
end

---@param read evhost.storage.Read without its ticket
---@return any
function Engine:read(read)
  local waiter
  read.ticket, waiter = self.requests:expect()
  if self.is_open and self.reader == nil then
    self.reader = self:start_reader()
  end
  if not (self.reader and self.reader:ask(read)) then
    self.client:call("read", read)
  end
  local value, problem = self.requests:await(waiter)
  return problem and error(problem, 0) or value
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

function Engine:wait_idle()
  self:wait_until(math.huge, function()
    return self.requests.triggers == 0 and self.running == 0 and next(self.hooks) == nil
  end)
end

---Starts nothing more, gives what is running its grace, and then interrupts it.
---@param grace number
function Engine:drain(grace)
  local client = self.client
  if not client.location and not client:has_unsent() then
    return
  end
  self.draining = true
  client:call("drain")
  for _, attempt in pairs(self.attempts) do
    attempt:announce_shutdown()
  end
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
  self:close_reader() -- first, as the last connection to close tidies the files
  self.client:close()
  self.requests:close()
  self:notify()
end

---Closes, and waits until every attempt and hook has been cancelled.
function Engine:abandon()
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
  self:close()
  for _, task in ipairs(tasks) do
    task:join()
  end
end

return Engine
