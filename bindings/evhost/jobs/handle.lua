-- What ev.job returns.
local ev = require "evhost"
local internal = require "evhost.internal"
local policies = require "evhost.scheduler.policy"
local schedules = require "evhost.schedule"
local timetables = require "evhost.scheduler.timetable"

---@class evhost.jobs.Job: evhost.Job
---@field schedule string parsed when it is needed, as that takes as much room as a job
---@field policy evhost.scheduler.Policy
---@field body function|table
---@field engine evhost.jobs.Engine
---@field edition integer the order of declaration; 0 if the state does not know of it
---@field condition "active"|"done"|"cancelled"
---@field referenced boolean
---@field begins? integer with jitter, the time after which its occurrences count
---@field timeout? number
---@field isolate? boolean
---@field on_success? function
---@field on_failure? function
local Job = { __name = "evhost.job" }
Job.__index = Job

local MAX_NEXT = 1000000

---@param self any
---@param method string
local function check_self(self, method)
  if getmetatable(self) ~= Job then
    error(("call it as job:%s(...), with a colon"):format(method), 3)
  end
end

---@param method string
---@param count any
---@param most integer
---@return integer
local function check_count(method, count, most)
  local integer = math.type(count) and math.tointeger(count)
  if not integer or integer < 0 or integer > most then
    local message = "job:%s: the count must be a whole number from 0 to %d, got %s"
    error(message:format(method, most, tostring(count)), 3)
  end
  return integer
end

---@param job evhost.jobs.Job
---@return evhost.scheduler.Timetable
local function timetable_of(job)
  return (assert(timetables.get(job.schedule, job.policy.zone)))
end

function Job:trigger()
  check_self(self, "trigger")
  if self.condition == "cancelled" then
    error(("job:trigger: job '%s' has been cancelled"):format(self.name), 2)
  elseif self.engine.held[self] then
    self.engine:declare(self, "scheduled")
  elseif self.edition == 0 then
    if ev.mode ~= "run" then
      error(("job:trigger: no job runs under `evhost %s`; see ev.mode"):format(ev.mode), 2)
    end
    self.engine:declare(self, "manual")
  end
  local ticket, answers = self.engine:expect(self.name)
  self.engine.client:call("trigger", self.name, ticket)
  return internal.detached(ev.spawn, answers.recv, answers)
end

function Job:next(count, after)
  check_self(self, "next")
  local wanted = count == nil and 1 or check_count("next", count, MAX_NEXT)
  if after ~= nil and not (math.type(after) and after == after) then
    error("job:next: the time to start from must be a Unix time, got " .. tostring(after), 2)
  end
  local timetable, offset = timetable_of(self), policies.offset(self.policy, self.name)
  local times, from = {}, timetables.microseconds(after or ev.time())
  local due = from - offset
  if not after and self.begins and self.begins <= from then
    due = math.max(due, self.begins)
  end
  while #times < wanted and self.condition ~= "cancelled" do
    local following = timetable:next(due)
    if not following then
      break
    end
    due = following
    times[#times + 1] = timetables.seconds(due + offset)
  end
  return count == nil and times[1] or count and times or nil
end

function Job:history(count)
  check_self(self, "history")
  local limit = count == nil and math.maxinteger or check_count("history", count, math.maxinteger)
  return self.engine:ask("history", self.name, limit)
end

function Job:cancel()
  check_self(self, "cancel")
  local engine = self.engine
  if self.condition ~= "cancelled" then
    engine:retire(self, "cancelled")
    if self.edition > 0 then
      engine.client:call("cancel", self.name)
    else
      engine.jobs[self.name], engine.held[self] = nil, nil
    end
  end
end
Job.__close = Job.cancel

function Job:active()
  check_self(self, "active")
  return self.condition == "active"
end

---@param referenced boolean
---@return evhost.jobs.Job
function Job:set_referenced(referenced)
  if self.condition == "active" and self.referenced ~= referenced then
    self.engine.client:need(referenced and 1 or -1)
  end
  self.referenced = referenced
  return self
end

function Job:ref()
  check_self(self, "ref")
  return self:set_referenced(true)
end

function Job:unref()
  check_self(self, "unref")
  return self:set_referenced(false)
end

---The name of the zone that its schedule is read in.
---@return string
function Job:zone()
  check_self(self, "zone")
  return self.policy.zone
end

function Job:__tostring()
  local timetable = timetable_of(self)
  local schedule = timetable.kind == "reboot" and "@reboot" or timetable.schedule
  if timetable.kind == "every" then
    schedule = ("every %gs"):format(timetable.value / 1e6)
  elseif timetable.kind == "at" then
    local zone = assert(schedules.zone(timetable.zone))
    schedule = "at " .. zone:format(timetable.value / 1e6)
  end
  return ("job '%s' (%s, %s)"):format(self.name, schedule, self.condition)
end

return Job
