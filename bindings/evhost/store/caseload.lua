-- The jobs that one host has declared, with their unread mail and their places on the agenda.
local Agenda = require "evhost.store.agenda"
local pack = require("evhost.thread").pack

---@class evhost.store.Job
---@field name string
---@field id integer|false
---@field schedule string parsed when it is needed, as that takes as much room as a job
---@field policy evhost.store.Policy
---@field mode "scheduled"|"manual"|"cancelled"
---@field wake integer|false
---@field inbox any[][]|false
---@field held integer attempts handed to the engine that have not come back

---@class evhost.store.Caseload
---@field agenda evhost.store.Agenda
---@field jobs table<string, evhost.store.Job>
---@field arrival integer the time on the agenda for new mail
---@field private editions table<evhost.store.Job, integer> apart, as a ninth field doubles a job
---@field private superseded table<evhost.store.Job, boolean>
---@field private count integer
local Caseload = {}
Caseload.__index = Caseload

local LOOK = { "look" }

---@param now integer
---@return evhost.store.Caseload
function Caseload.new(now)
  local empty = { agenda = Agenda.new(), jobs = {}, editions = {}, superseded = {}, count = 0 }
  empty.arrival = now
  return setmetatable(empty, Caseload)
end

---@param name string
---@param schedule string
---@param policy evhost.store.Policy
---@param mode "scheduled"|"manual"
---@param edition integer
function Caseload:declare(name, schedule, policy, mode, edition)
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
---@param letter any[]
---@return evhost.store.Job
function Caseload:post(name, letter)
  local job = self.jobs[name]
  local inbox = job.inbox
  if inbox then
    inbox[#inbox + 1] = letter
  else
    job.inbox = { letter }
    self.agenda:add(job, self.arrival)
  end
  return job
end

---@return boolean
function Caseload:is_behind()
  local first = self.agenda:first()
  return first ~= nil and first <= self.arrival
end

---Puts every job on a new agenda: without its stale items or, given a letter, for now.
---@param now integer
---@param letter? any[]
function Caseload:replan(now, letter)
  local jobs = {}
  for _, job in pairs(self.jobs) do
    jobs[#jobs + 1] = job
  end
  table.sort(jobs, function(a, b)
    return (a.id or math.maxinteger) < (b.id or math.maxinteger)
  end)
  self.agenda = Agenda.new()
  for _, job in ipairs(jobs) do
    if job.wake then
      self.agenda:add(job, job.wake)
    end
    if job.inbox then
      self.agenda:add(job, now)
    end
    if letter then
      self:post(job.name, letter)
    end
  end
end

---Looks again at the jobs that a vanished host may have left something of.
---@param busy any[] name, id, data of the jobs with open entries
function Caseload:sweep(busy)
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
function Caseload:look_at_manual()
  for name, job in pairs(self.jobs) do
    if job.mode == "manual" then
      self:post(name, LOOK)
    end
  end
end

---Makes a committed batch take effect.
---@param batch evhost.store.Batch
---@param events string[] gets the news of jobs that are done
function Caseload:settle(batch, events)
  local jobs, started, wakes, done = batch.jobs, batch.started, batch.wakes, batch.done
  for i = 1, #started do
    started[i].held = started[i].held + 1
  end
  for i = 1, #jobs do
    local job, wake = jobs[i], wakes[i]
    if wake and wake ~= job.wake then
      self.agenda:add(job, wake)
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

---Keeps stale items from piling up on the agenda.
---@param now integer
function Caseload:tidy(now)
  if self.agenda.size > 4 * self.count + 1000 then
    self:replan(now)
  end
end

---Puts back the mail that a batch took, ahead of what has arrived since.
---@param batch evhost.store.Batch
---@param now integer
function Caseload:restore(batch, now)
  for _, job in ipairs(batch.unknown) do
    job.id = false
  end
  for _, job in ipairs(batch.jobs) do
    local mail, since = batch.mail[job] or {}, job.inbox or {}
    job.inbox = table.move(since, 1, #since, #mail + 1, mail)
    self.agenda:add(job, now)
  end
end

return Caseload
