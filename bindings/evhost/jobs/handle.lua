-- What ev.job returns.
local arguments = require "evhost.jobs.arguments"
local ev = require "evhost"
local options = require "evhost.options"
local policies = require "evhost.scheduler.policy"
local public = require "evhost.storage.public"
local schedules = require "evhost.schedule"
local timetables = require "evhost.scheduler.timetable"

---@class evhost.jobs.Job: evhost.Job
---@field key? string its name in the state, if that differs
---@field is_elsewhere? boolean whether its `hosts` leave this one out
---@field triggers? integer those that the scheduler has not answered
---@field schedule string|false parsed when it is needed, as that takes as much room as a job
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

local check_method = options.check_method

---@param job evhost.jobs.Job
---@param method string
local function check_runs_here(job, method)
  if ev.mode == "check" or ev.mode == "next" then
    error(("job:%s: no job runs under `evhost %s`; see ev.mode"):format(method, ev.mode), 3)
  elseif method == "trigger" and job.condition == "cancelled" then
    error(("job:trigger: job '%s' has been cancelled"):format(job.name), 3)
  end
end

---Raises at the line that called the caller, if there is a problem.
---@param method string
---@param answer any
---@param problem? string
---@return any
local function expect(method, answer, problem)
  return problem and error(("job:%s: %s"):format(method, problem), 3) or answer
end

function Job:trigger(payload, ...)
  check_method("job:trigger", self, Job, ...)
  check_runs_here(self, "trigger")
  local text = expect("trigger", arguments.json("the payload", payload))
  return self.engine:trigger(self, text)
end

function Job:enqueue(payload, given, ...)
  check_method("job:enqueue", self, Job, ...)
  local message = expect("enqueue", arguments.enqueue({ payload }, 1, given, self.policy.zone))
  local answer = expect("enqueue", self.engine:ask_of(self, message))
  return answer.ids[1], answer.is_new
end

function Job:enqueue_all(payloads, given, ...)
  check_method("job:enqueue_all", self, Job, ...)
  local count = expect("enqueue_all", arguments.count_payloads(payloads, given))
  local message = expect("enqueue_all", arguments.enqueue(payloads, count, given, self.policy.zone))
  return expect("enqueue_all", self.engine:ask_of(self, message)).ids
end

function Job:get(ref, ...)
  check_method("job:get", self, Job, ...)
  ref = expect("get", arguments.ref(ref))
  local details = self.engine:read { kind = "run", name = self.key or self.name, ref = ref }
  return details and public.run(self.name, details)
end

function Job:wait(ref, ...)
  check_method("job:wait", self, Job, ...)
  check_runs_here(self, "wait")
  local record = expect("wait", self.engine:wait_for(self, expect("wait", arguments.ref(ref))))
  if not record then
    return nil, "gone"
  end
  return record
end

function Job:cancel_run(ref, ...)
  check_method("job:cancel_run", self, Job, ...)
  local message = { kind = "cancel_run", ref = expect("cancel_run", arguments.ref(ref)) }
  return (expect("cancel_run", self.engine:ask_of(self, message)))
end

function Job:retry(id, given, ...)
  check_method("job:retry", self, Job, ...)
  options.check("job:retry", given == nil and {} or given, { from = "string" })
  if math.type(expect("retry", arguments.ref(id))) == nil then
    error("job:retry: expected a run's id, got a string", 2)
  end
  local message = { kind = "retry", ref = math.tointeger(id), name = given and given.from }
  local problem = expect("retry", self.engine:ask_of(self, message)).problem
  return (expect("retry", true, problem))
end

function Job:send(ref, name, value, ...)
  check_method("job:send", self, Job, ...)
  local message = expect("send", arguments.send(ref, name, value))
  return (expect("send", self.engine:ask_of(self, message)))
end

function Job:next(count, after, ...)
  check_method("job:next", self, Job, ...)
  local wanted = count == nil and 1 or check_count("next", count, MAX_NEXT)
  if after ~= nil and not (math.type(after) and after == after) then
    error("job:next: the time to start from must be a Unix time, got " .. tostring(after), 2)
  end
  local timetable, offset =
    timetables.of_job(self), policies.offset(self.policy, self.key or self.name)
  local times, from = {}, timetables.microseconds(after or ev.time())
  local due = from - offset
  if not after and self.begins and self.begins <= from then
    due = math.max(due, self.begins)
  end
  while timetable and #times < wanted and self.condition ~= "cancelled" do
    local following = timetable:next(due)
    if not following then
      break
    end
    due = following
    times[#times + 1] = timetables.seconds(due + offset)
  end
  return count == nil and times[1] or count and times or nil
end

function Job:history(count, ...)
  check_method("job:history", self, Job, ...)
  local limit = count == nil and math.maxinteger or check_count("history", count, math.maxinteger)
  local engine = self.engine
  engine:await_commit()
  local records = engine:read { kind = "history", name = self.key or self.name, count = limit }
  for i, record in ipairs(records) do
    records[i] = public.record(self.name, record)
  end
  return records
end

function Job:cancel(...)
  check_method("job:cancel", self, Job, ...)
  self.engine:cancel(self)
end

function Job:__close()
  self.engine:cancel(self)
end

function Job:active(...)
  check_method("job:active", self, Job, ...)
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

function Job:ref(...)
  check_method("job:ref", self, Job, ...)
  return self:set_referenced(true)
end

function Job:unref(...)
  check_method("job:unref", self, Job, ...)
  return self:set_referenced(false)
end

---The name of the zone that its schedule is read in.
---@return string
function Job:zone(...)
  check_method("job:zone", self, Job, ...)
  return self.policy.zone
end

function Job:__tostring()
  local timetable = timetables.of_job(self)
  if not timetable then
    return ("job '%s' (no schedule, %s)"):format(self.name, self.condition)
  end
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
