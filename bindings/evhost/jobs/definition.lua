-- Checks what ev.job is given, and reduces it to what a job keeps.
local ev = require "evhost"
local internal = require "evhost.internal"
local options = require "evhost.options"
local policies = require "evhost.scheduler.policy"
local schedules = require "evhost.schedule"
local timetables = require "evhost.scheduler.timetable"

local microseconds = timetables.microseconds

local DURATION = "number|string"
local OPTIONS = {
  name = "string",
  cron = "string",
  every = DURATION,
  at = "string|number",
  tz = "string",
  run = "function",
  command = "string|table",
  timeout = DURATION,
  retry = "number|table",
  overlap = "string",
  catch_up = "string",
  max_late = DURATION,
  jitter = DURATION,
  isolate = "boolean",
  keep = "number",
  on_success = "function",
  on_failure = "function",
}
local RETRY_OPTIONS = { times = "number", backoff = DURATION, max_backoff = DURATION }
local OVERLAPS = { skip = true, queue = true, allow = true, replace = true }
local CATCH_UPS = { last = true, all = true, none = true }
local MAX_NAME = 512
local FOREVER = microseconds(math.huge)

---@param message string
---@param ... any
---@return any never
local function refuse(message, ...)
  error(message:format(...), 0)
end

---@param option string
---@param value number|string
---@return number seconds
local function duration(option, value)
  local seconds, problem = internal.duration(value)
  if not seconds then
    refuse("option '%s': %s", option, problem)
  elseif seconds < 0 then
    refuse("option '%s' must not be negative", option)
  end
  return seconds --[[@as number]]
end

---@param option string
---@param value? number|string
---@param default integer
---@return integer microseconds
local function span(option, value, default)
  return value and microseconds(duration(option, value)) or default
end

---@param option string
---@param value number
---@param least integer
---@return integer
local function whole(option, value, least)
  local integer = value == math.huge and 1 << 60 or math.tointeger(value)
  if not integer or integer < least then
    refuse("option '%s' must be a whole number from %d up, got %s", option, least, value)
  end
  return integer --[[@as integer]]
end

---@param option string
---@param value string
---@param choices table<string, boolean>
---@return string
local function choice(option, value, choices)
  if not choices[value] then
    refuse("option '%s' cannot be '%s' (%s)", option, value, options.suggest(value, choices))
  end
  return value
end

---@param name? string
local function check_name(name)
  if not name or name == "" then
    refuse("option 'name' is required")
  elseif #name > MAX_NAME or name:find("%c") or not utf8.len(name) then
    refuse("option 'name' must be UTF-8 of up to %d bytes, with no control characters", MAX_NAME)
  end
end

---@param given evhost.JobOptions
---@param zone evhost.Zone
---@return string schedule
local function schedule_of(given, zone)
  local cron, every, at = given.cron, given.every, given.at
  if (cron and 1 or 0) + (every and 1 or 0) + (at and 1 or 0) ~= 1 then
    refuse("exactly one of the options 'cron', 'every' and 'at' is required")
  elseif every then
    local period = span("every", every, 0)
    if period < 1000 or period == FOREVER then
      refuse("option 'every' must be a finite period of at least 1ms")
    end
    return "every " .. period
  elseif type(at) == "string" then
    local time, problem = zone:parse(at)
    return time and "at " .. microseconds(time) or refuse("option 'at': %s", problem)
  elseif at then
    local plausible = at >= 0 and at < 253402300800
    return plausible and "at " .. microseconds(at) or refuse("option 'at' is not a Unix time")
  end
  -- Spacing is no change of schedule.
  local expression = assert(cron):gsub("%s+", " "):match("^ ?(.-) ?$")
  return expression:lower() == "@reboot" and "reboot" or "cron " .. expression
end

local scratch = {}

---@param given evhost.JobOptions
---@param zone evhost.Zone
---@return evhost.scheduler.Policy
local function policy_of(given, zone)
  local policy, retry = scratch, given.retry or 0
  policy.backoff, policy.max_backoff = 1000000, 300000000
  if type(retry) == "table" then
    local problem = options.problem(retry, RETRY_OPTIONS)
    if problem or not retry.times then
      refuse("in 'retry': %s", problem or "option 'times' is required")
    end
    policy.backoff = span("backoff", retry.backoff, policy.backoff)
    local longest = math.max(policy.backoff, policy.max_backoff)
    policy.max_backoff, retry = span("max_backoff", retry.max_backoff, longest), retry.times
  end
  policy.zone = zone:name()
  policy.retries = whole("retry", retry --[[@as number]], 0)
  policy.overlap = choice("overlap", given.overlap or "skip", OVERLAPS)
  policy.catch_up = choice("catch_up", given.catch_up or "last", CATCH_UPS)
  policy.max_late = span("max_late", given.max_late, FOREVER)
  policy.jitter = span("jitter", given.jitter, 0)
  policy.keep = whole("keep", given.keep or 1000, 1)
  if policy.jitter == FOREVER then
    refuse("option 'jitter' must be finite")
  end
  return policies.get(policy)
end

---@param command string|table
---@return table
local function command_of(command)
  if type(command) == "string" then
    command = command:find("%S") and { "/bin/sh", "-c", command } or {}
  end
  if #command == 0 then
    refuse("option 'command' is empty")
  end
  require "evhost.process" -- now, as there may be no fd to load it with when the job is due
  local problem = require("evhost.process.command").problem(command)
  return problem and refuse("option 'command': %s", problem) or command
end

---Raises a message with no position if anything is wrong.
---@param given evhost.JobOptions
---@return table job
return function(given)
  local problem = options.problem(given, OPTIONS)
  if problem then
    refuse("%s", problem)
  end
  check_name(given.name)
  local zone, unknown = schedules.zone(given.tz)
  if not zone then
    return refuse(given.tz and "option 'tz': %s" or "%s", unknown)
  end
  local timetable, bad = timetables.get(schedule_of(given, zone), zone:name())
  if not timetable then
    return refuse("option 'cron': %s", bad)
  elseif (given.run == nil) == (given.command == nil) then
    refuse("exactly one of the options 'run' and 'command' is required")
  end
  local job = {
    name = given.name,
    schedule = timetable.schedule,
    policy = policy_of(given, zone),
    body = given.run or command_of(given.command),
    engine = false,
    edition = 0,
    condition = "active",
    referenced = true,
  }
  job.begins = job.policy.jitter > 0 and microseconds(ev.time()) or nil
  job.timeout = given.timeout and duration("timeout", given.timeout)
  if job.timeout == 0 then
    refuse("option 'timeout' must be above 0")
  end
  job.isolate = given.isolate and given.run and true or nil -- a command has a process anyway
  if job.isolate and not internal.is_virtual() then
    require("evhost.jobs.isolate").prepare(given.run)
  end
  job.on_success, job.on_failure = given.on_success, given.on_failure
  return job
end
