-- Checks what ev.job is given, and reduces it to what a job keeps.
local ev = require "evhost"
local internal = require "evhost.internal"
local options = require "evhost.options"
local policies = require "evhost.scheduler.policy"
local schedules = require "evhost.schedule"
local sizes = require "evhost.storage.sizes"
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
  keep = "number|string",
  concurrency = "number",
  rate = "table",
  locks = "table",
  hosts = "string|table",
  rescue = "number",
  ok_codes = "table",
  on_success = "function",
  on_failure = "function",
}
local RETRY_OPTIONS = { times = "number", backoff = DURATION, max_backoff = DURATION }
local RATE_OPTIONS = { limit = "number", per = DURATION }
local OVERLAPS = { skip = true, wait = true, queue = true, allow = true, replace = true }
local CATCH_UPS = { last = true, all = true, none = true }
local MAX_NAME = 512
local UNLIMITED = 1 << 60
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
  local integer = value == math.huge and UNLIMITED or math.tointeger(value)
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
---@return string|false schedule
local function schedule_of(given, zone)
  local cron, every, at = given.cron, given.every, given.at
  local count = (cron and 1 or 0) + (every and 1 or 0) + (at and 1 or 0)
  every = every or cron and cron:lower():match "^%s*@every%s+(.-)%s*$"
  if count > 1 then
    refuse("only one of the options 'cron', 'every' and 'at' can be given")
  elseif count == 0 then
    return false
  elseif every then
    local period = span(cron and "cron" or "every", every, 0)
    if period < 1000 or period == FOREVER then
      refuse("option 'every' must be a finite period of at least 1ms")
    end
    return "every " .. period
  elseif type(at) == "string" then
    local time, problem = zone:parse(at)
    return time and "at " .. microseconds(time) or refuse("option 'at': %s", problem)
  elseif at then
    local plausible = at >= 0 and at < sizes.END_OF_TIME
    return plausible and "at " .. microseconds(at) or refuse("option 'at' is not a Unix time")
  end
  -- Spacing is no change of schedule.
  local expression = assert(cron):gsub("%s+", " "):match("^ ?(.-) ?$")
  return expression:lower() == "@reboot" and "reboot" or "cron " .. expression
end

---@param locks table
---@return { [1]: string, [2]: integer }[]? locks sorted, so that equal ones make equal policies
local function locks_of(locks)
  local list = {}
  for name, most in pairs(locks) do
    if not sizes.is_name(name) or type(most) ~= "number" then
      refuse("option 'locks' must give a number for each name, as in { db = 1 }")
    end
    list[#list + 1] = { name, whole("locks." .. name, most, 1) }
  end
  table.sort(list, function(a, b)
    return a[1] < b[1]
  end)
  return list[1] and list
end

---@param policy table
---@param given evhost.JobOptions
---@param has_schedule boolean
local function add_limits(policy, given, has_schedule)
  local rate, has_processes = given.rate, given.command or given.isolate
  local usual = not has_schedule and (has_processes and 8 or 100)
    or policy.overlap == "allow" and UNLIMITED
    or 1
  policy.concurrency = whole("concurrency", given.concurrency or usual, 1)
  policy.is_exclusive = has_schedule and policy.overlap ~= "allow" and policy.concurrency == 1
  policy.rescues = whole("rescue", given.rescue or has_schedule and 0 or 5, 0)
  policy.locks = given.locks and locks_of(given.locks)
  local problem = rate and options.problem(rate, RATE_OPTIONS)
  if problem or rate and not (rate.limit and rate.per) then
    refuse("in 'rate': %s", problem or 'give both options, as in { limit = 10, per = "1s" }')
  end
  policy.rate, policy.per =
    rate and whole("limit", rate.limit, 1), rate and span("per", rate.per, 0)
  if policy.per == 0 or policy.per == FOREVER then
    refuse("in 'rate': option 'per' must be finite, and above 0")
  end
end

local scratch = {}

---@param given evhost.JobOptions
---@param zone evhost.Zone
---@param has_schedule boolean
---@return evhost.scheduler.Policy
local function policy_of(given, zone, has_schedule)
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
  local keep = given.keep or 1000
  policy.keep_for = type(keep) == "string" and span("keep", keep, 0)
  policy.keep = policy.keep_for and UNLIMITED or whole("keep", keep --[[@as number]], 1)
  policy.has_hooks = (given.on_success or given.on_failure) ~= nil
  add_limits(policy, given, has_schedule)
  if type(keep) == "string" and tonumber(keep) then
    refuse("option 'keep' must be a number of records, or a duration with a unit, as in '30d'")
  end
  if policy.jitter == FOREVER then
    refuse("option 'jitter' must be finite")
  end
  return policies.get(policy)
end

---@param job table
---@param hosts string|string[]
local function place(job, hosts)
  local here = internal.settings.host or select(3, require("evhost.thread").identity())
  if hosts == "*" then
    job.key = job.name .. "@" .. here
    return job.schedule or refuse("option 'hosts' can be '*' only for a job with a schedule")
  end
  local list = type(hosts) == "table" and hosts or { hosts }
  job.is_elsewhere = true
  for index, name in pairs(list) do
    if math.type(index) ~= "integer" or type(name) ~= "string" or name == "" or name == "*" then
      refuse("option 'hosts' must be '*', a host's name, or a list of names")
    end
    job.is_elsewhere = job.is_elsewhere and tostring(name):lower() ~= here:lower() or nil
  end
  return list[1] or refuse("option 'hosts' is empty")
end

---@param command string|table
---@param ok_codes? integer[]
---@return table
local function command_of(command, ok_codes)
  if type(command) == "string" then
    command = command:find("%S") and { "/bin/sh", "-c", command } or {}
  end
  if #command == 0 then
    refuse("option 'command' is empty")
  end
  if ok_codes then
    local copy = {}
    for key, value in pairs(command) do
      copy[key] = value
    end
    command, copy.ok_codes = copy, ok_codes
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
  local schedule, timetable, bad = schedule_of(given, zone), nil, nil
  if schedule then
    timetable, bad = timetables.get(schedule, zone:name())
  end
  if bad then
    return refuse("option 'cron': %s", bad)
  elseif (given.run == nil) == (given.command == nil) then
    refuse("exactly one of the options 'run' and 'command' is required")
  elseif given.ok_codes and not given.command then
    refuse("option 'ok_codes' is only for a job with a 'command'")
  end
  local job = {
    name = given.name,
    schedule = timetable and timetable.schedule or false,
    policy = policy_of(given, zone, schedule ~= false),
    body = given.run or command_of(given.command, given.ok_codes),
    engine = false,
    edition = 0,
    condition = "active",
    referenced = true,
  }
  if given.hosts then
    place(job, given.hosts)
  end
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
