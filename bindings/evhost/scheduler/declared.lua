-- The jobs that one host knows of, with their unread messages and the times to look at them.
local WakeTimes = require "evhost.scheduler.wake_times"
local policies = require "evhost.scheduler.policy"
local queries = require "evhost.storage.queries"
local timetables = require "evhost.scheduler.timetable"
local pack = require("evhost.thread").pack

---@alias evhost.scheduler.Mode
---| "scheduled"
---| "manual" it runs only when it is triggered here, as under `evhost run`
---| "elsewhere" its `hosts` leave this one out
---| "cancelled"
---| "other" it is not declared here, but something has been asked of it

---@class evhost.scheduler.Job
---@field name string
---@field id integer|false
---@field row evhost.storage.JobRow there inside a batch, and often kept between batches
---@field schedule string|false parsed when it is needed, as that takes as much room as a job
---@field policy evhost.scheduler.Policy
---@field mode evhost.scheduler.Mode
---@field edition integer tells the engine which declaration of the name it is
---@field wake integer|false
---@field inbox evhost.scheduler.Message[]|false
---@field held integer attempts handed to the engine that have not come back

---@alias evhost.scheduler.JobSet table<evhost.scheduler.Job, true>

---@class evhost.scheduler.Declared
---@field wake_times evhost.scheduler.WakeTimes
---@field jobs table<string, evhost.scheduler.Job>
---@field runs table<integer, evhost.storage.Run> that run here, or that the batch at hand has
---@field arrival integer the wake time for new messages
---@field lingering evhost.scheduler.JobSet with attempts here that the state has given up
---@field pinning evhost.scheduler.JobSet that may have runs which stay with this host
---@field left_since table<evhost.scheduler.Job, integer> when work was left for other hosts to take
---@field seen table<evhost.scheduler.Job, integer> the version at which a job's `wake` was heeded
---@field done_count integer one-shot jobs that have ended since the last housekeeping
---@field private host_names table<integer, string>
---@field private count integer
local Declared = {}
Declared.__index = Declared

-- A job that is not due within this time gives up the memory of its row.
local SOON = 60 * 1000000

-- After this long, a job that another host had locked is tried again.
local PUT_OFF = 5000

---@return table
local function by_job()
  return setmetatable({}, { __mode = "k" })
end

---@param now integer
---@return evhost.scheduler.Declared
function Declared.new(now)
  -- stylua: ignore
  return setmetatable({
    wake_times = WakeTimes.new(), jobs = {}, runs = {}, count = 0, arrival = now, done_count = 0,
    lingering = by_job(), pinning = by_job(), left_since = by_job(), seen = by_job(),
    host_names = {},
  }, Declared)
end

---@param name string
---@return evhost.scheduler.Job
function Declared:job(name)
  local job = self.jobs[name]
  if not job then
    -- stylua: ignore
    ---@diagnostic disable-next-line: missing-fields
    job = {
      name = name, id = false, schedule = false, policy = policies.UNKNOWN,
      mode = "other", edition = 0, wake = false, inbox = false, held = 0,
    }
    self.jobs[name], self.count = job, self.count + 1
  end
  return job
end

---@param db evhost.storage.Database
---@param id integer
---@return string? name
function Declared:host_name(db, id)
  if not self.host_names[id] then
    self.host_names = {}
    for _, host in ipairs(db:fetch(queries.hosts)) do
      self.host_names[host.id] = host.name
    end
  end
  return self.host_names[id]
end

---@param name string
---@param message evhost.scheduler.Message
---@return evhost.scheduler.Job
function Declared:post(name, message)
  local job = self.jobs[name] or self:job(name)
  local inbox = job.inbox
  if inbox then
    inbox[#inbox + 1] = message
  else
    job.inbox = { message }
    self.wake_times:add(job, self.arrival)
  end
  return job
end

---@param job evhost.scheduler.Job
---@param time integer
function Declared:wake_by(job, time)
  if not job.wake or time < job.wake then
    job.wake = time
    self.wake_times:add(job, time)
  end
end

---@return boolean
function Declared:is_behind()
  local first = self.wake_times:first()
  return first ~= nil and first <= self.arrival
end

---Makes the wake times afresh, without their stale items. Given a message, every job gets it.
---@param now integer
---@param message? evhost.scheduler.Message
function Declared:replan(now, message)
  local jobs = {}
  for _, job in pairs(self.jobs) do
    jobs[#jobs + 1] = job
  end
  table.sort(jobs, function(a, b)
    return (a.id or math.maxinteger) < (b.id or math.maxinteger)
  end)
  self.wake_times = WakeTimes.new()
  for _, job in ipairs(jobs) do
    if job.wake then
      self.wake_times:add(job, job.wake)
    end
    if job.inbox then
      self.wake_times:add(job, now)
    end
    if message and job.mode ~= "other" then
      self:post(job.name, message)
    end
  end
end

---@private
---@param job evhost.scheduler.Job
function Declared:forget(job)
  if self.jobs[job.name] == job and not job.inbox and job.held == 0 then
    self.jobs[job.name], self.count, job.wake = nil, self.count - 1, false
  end
end

---@private
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param events string[]
function Declared:settle_job(batch, job, events)
  local row, mode = job.row, job.mode
  if batch.done[job] and not job.inbox and job.held == 0 then
    local is_over = mode ~= "scheduled" or timetables.is_one_shot(job.schedule)
    if mode ~= "other" then
      events[#events + 1] = pack("done", job.name, job.edition, is_over)
      self.done_count = self.done_count + (row and row.done and 1 or 0)
    end
    if is_over then
      return self:forget(job)
    end
  end
  if row and row.wake then
    self.seen[job] = row.version
  elseif job.held == 0 and job.schedule and (job.wake or math.maxinteger) - SOON > batch.now then
    job.row = nil
  end
end

---Makes a committed batch take effect.
---@param batch evhost.scheduler.Batch
---@param events string[] gets the news of jobs that are done
function Declared:settle(batch, events)
  local runs, jobs, wakes, host = self.runs, batch.jobs, batch.wakes, batch.host
  for at = 1, #batch.started do
    local run = batch.started[at]
    local job = batch.locked[run.job]
    job.held = job.held + 1
  end
  for at = 1, #batch.seen_runs do
    local run = batch.seen_runs[at]
    local job = run.status == "running" and run.host == host and batch.locked[run.job]
    if not (job and run.row == job.row) and runs[run.id] == run then
      runs[run.id] = nil
    end
  end
  for at = 1, #jobs do
    local job = jobs[at]
    local wake = wakes[job] or false
    if wake ~= job.wake then
      job.wake = wake
      if wake then
        self.wake_times:add(job, wake)
      end
    end
    wakes[job] = nil
    self:settle_job(batch, job, events)
  end
  for job, time in pairs(wakes) do -- the jobs that those have led to
    self:wake_by(job, time)
  end
  for _, job in ipairs(batch.extra) do
    batch.done[job] = batch.done[job] or job.mode == "other" and not job.id
    self:settle_job(batch, job, events)
  end
  if self.wake_times.size > 4 * self.count + 1000 then
    self:replan(batch.now)
  end
end

---Puts back the messages that a batch took, ahead of what has arrived since.
---@param batch evhost.scheduler.Batch
---@param jobs evhost.scheduler.Job[]
---@param is_put_off? boolean
function Declared:restore(batch, jobs, is_put_off)
  for _, job in ipairs(jobs) do
    local messages, since = batch.messages[job], job.inbox or {}
    if messages then
      job.inbox, batch.messages[job] = table.move(since, 1, #since, #messages + 1, messages), false
      self.wake_times:add(job, self.arrival + (is_put_off and batch.is_wary and 4 * PUT_OFF or 0))
    else
      self:wake_by(job, self.arrival + (is_put_off and PUT_OFF or 0))
    end
  end
end

---Forgets what a batch that failed has changed in memory.
---@param batch evhost.scheduler.Batch
function Declared:discard(batch)
  for _, list in ipairs { batch.jobs, batch.extra } do
    for _, job in ipairs(list) do
      job.id, job.row = nil, nil
    end
  end
  self.runs = {}
  self:restore(batch, batch.jobs)
  self:restore(batch, batch.refused)
  for _, job in ipairs(batch.extra) do
    if job.mode == "other" then
      self:forget(job)
    end
  end
end

return Declared
