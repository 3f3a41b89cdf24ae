-- The jobs that one host has declared, with their unread messages and their places on the
-- wake_times.
local WakeTimes = require "evhost.scheduler.wake_times"
local pack = require("evhost.thread").pack

---@class evhost.scheduler.Job
---@field name string
---@field id integer|false
---@field schedule string parsed when it is needed, as that takes as much room as a job
---@field policy evhost.scheduler.Policy
---@field mode "scheduled"|"manual"|"cancelled"
---@field wake integer|false
---@field inbox any[][]|false
---@field held integer attempts handed to the engine that have not come back

---@class evhost.scheduler.Declared
---@field wake_times evhost.scheduler.WakeTimes
---@field jobs table<string, evhost.scheduler.Job>
---@field arrival integer the time on the wake_times for new messages
---@field private editions table<evhost.scheduler.Job, integer>
---@field private superseded table<evhost.scheduler.Job, boolean>
---@field private count integer
local Declared = {}
Declared.__index = Declared

local LOOK = { "look" }

---@param now integer
---@return evhost.scheduler.Declared
function Declared.new(now)
  local empty =
    { wake_times = WakeTimes.new(), jobs = {}, editions = {}, superseded = {}, count = 0 }
  empty.arrival = now
  return setmetatable(empty, Declared)
end

---@param name string
---@param schedule string
---@param policy evhost.scheduler.Policy
---@param mode "scheduled"|"manual"
---@param edition integer
function Declared:declare(name, schedule, policy, mode, edition)
  local job = self.jobs[name]
  if job then
    job.schedule, job.policy, job.mode = schedule, policy, mode
  else
    job = {
      name = name,
      id = false,
      schedule = schedule,
      policy = policy,
      mode = mode,
      wake = false,
      inbox = false,
      held = 0,
    }
    self.jobs[name], self.count = job, self.count + 1
  end
  self.editions[job] = edition
end

---@param name string
---@param message any[]
---@return evhost.scheduler.Job
function Declared:post(name, message)
  local job = self.jobs[name]
  local inbox = job.inbox
  if inbox then
    inbox[#inbox + 1] = message
  else
    job.inbox = { message }
    self.wake_times:add(job, self.arrival)
  end
  return job
end

---@return boolean
function Declared:is_behind()
  local first = self.wake_times:first()
  return first ~= nil and first <= self.arrival
end

---Puts every job on a new wake_times: without its stale items or, given a message, for now.
---@param now integer
---@param message? any[]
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
    if message then
      self:post(job.name, message)
    end
  end
end

---Looks again at the jobs that a vanished host may have left something of.
---@param busy any[] name, id, data of the jobs with open entries
function Declared:sweep(busy)
  for at = 1, #busy, 3 do
    if self.jobs[busy[at]] then
      self:post(busy[at], LOOK)
    end
  end
  for job in pairs(self.superseded) do
    self:post(job.name, LOOK)
  end
  self.superseded = {}
end

---What `evhost run` was waiting to start is given up when it is stopped.
function Declared:look_at_manual()
  for name, job in pairs(self.jobs) do
    if job.mode == "manual" then
      self:post(name, LOOK)
    end
  end
end

---Makes a committed batch take effect.
---@param batch evhost.scheduler.Batch
---@param events string[] gets the news of jobs that are done
function Declared:settle(batch, events)
  local jobs, started, wakes, done = batch.jobs, batch.started, batch.wakes, batch.done
  for i = 1, #started do
    started[i].held = started[i].held + 1
  end
  for i = 1, #jobs do
    local job, wake = jobs[i], wakes[i]
    if wake and wake ~= job.wake then
      self.wake_times:add(job, wake)
    end
    job.wake, self.superseded[job] = wake, batch.superseded[job]
    if done[job] and not job.inbox and job.held == 0 then
      events[#events + 1] = pack("done", job.name, self.editions[job], job.mode == "cancelled")
      if job.mode == "cancelled" then
        self.jobs[job.name], self.editions[job], self.count = nil, nil, self.count - 1
      end
    end
  end
end

---Keeps stale items from piling up on the wake_times.
---@param now integer
function Declared:tidy(now)
  if self.wake_times.size > 4 * self.count + 1000 then
    self:replan(now)
  end
end

---Puts back the messages that a batch took, ahead of what has arrived since.
---@param batch evhost.scheduler.Batch
---@param now integer
function Declared:restore(batch, now)
  for _, job in ipairs(batch.unknown) do
    job.id = false
  end
  for _, job in ipairs(batch.jobs) do
    local messages, since = batch.messages[job] or {}, job.inbox or {}
    job.inbox = table.move(since, 1, #since, #messages + 1, messages)
    self.wake_times:add(job, now)
  end
end

return Declared
