-- The occurrences of a schedule, in Unix microseconds. A schedule is stored as text:
-- "cron EXPRESSION", "every MICROSECONDS", "at MICROSECONDS" or "reboot".
local schedules = require "evhost.schedule"

local timetables = {}

local SECOND = 1000000

---A clock that is this far behind a job's cursor is worth a warning.
timetables.GREAT_STEP = 3 * 3600 * SECOND

---Up to here a run that a busy host starts late is still its regular run, and not a catch-up.
timetables.ON_TIME = 60 * SECOND

---@class evhost.scheduler.Timetable
---@field schedule string
---@field zone string
---@field kind "cron"|"every"|"at"|"reboot"
---@field next fun(self: table, after: integer): integer? the first occurrence later than `after`
---@field count fun(self: table, after: integer, upto: integer): integer, integer? and the last
---@field value any the parsed expression, the period or the time

local kinds = { cron = {}, every = {}, at = {}, reboot = {} }

-- Jobs that share a schedule ask the same two questions in turn, so those answers are kept.
local latest, earlier = {}, {}

function kinds.cron:next(after)
  after = after // SECOND
  if latest.after ~= after or latest.timetable ~= self then
    latest, earlier = earlier, latest
    if latest.after ~= after or latest.timetable ~= self then
      local time = self.value:next(after, self.clock)
      latest.timetable, latest.after, latest.answer = self, after, time and time * SECOND
    end
  end
  return latest.answer
end

function kinds.cron:count(after, upto)
  local count, last = self.value:count(after // SECOND, upto // SECOND, self.clock)
  return count, count > 0 and last * SECOND or nil
end

function kinds.every:next(after)
  return (after // self.value + 1) * self.value
end

function kinds.every:count(after, upto)
  local count = upto // self.value - after // self.value
  if count <= 0 then
    return 0, nil
  end
  return count, upto // self.value * self.value
end

function kinds.at:next(after)
  return self.value > after and self.value or nil
end

function kinds.at:count(after, upto)
  if after < self.value and self.value <= upto then
    return 1, self.value
  end
  return 0, nil
end

function kinds.reboot.next()
  return nil
end

function kinds.reboot.count()
  return 0, nil
end

---What the timetables of one zone share, which keeps each of them small.
---@type table<string, { classes: table<string, table>, known: table }>
local zones = {}

---@param zone string
---@return { classes: table<string, table>, known: table<string, evhost.scheduler.Timetable> }
local function add_zone(zone)
  local classes = {}
  for kind, methods in pairs(kinds) do
    classes[kind] = { kind = kind, zone = zone, next = methods.next, count = methods.count }
    classes[kind].__index = classes[kind]
  end
  zones[zone] = { classes = classes, known = setmetatable({}, { __mode = "v" }) }
  return zones[zone]
end

---@param schedule string
---@param zone string
---@return evhost.scheduler.Timetable? timetable
---@return string? message
function timetables.get(schedule, zone)
  local shared = zones[zone] or add_zone(zone)
  local timetable = shared.known[schedule]
  if timetable then
    return timetable
  end
  local kind, detail = schedule:match("^(%a+) ?(.*)")
  local class, value = shared.classes[kind], tonumber(detail) ---@type table?, any
  if not class then
    return nil, "unknown kind of schedule"
  elseif kind == "cron" then
    local cron, bad_cron = schedules.cron(detail)
    local clock, bad_zone = schedules.zone(zone)
    if not (cron and clock) then
      return nil, bad_cron or bad_zone
    end
    value, class.clock = cron, clock
  end
  timetable = setmetatable({ schedule = schedule, value = value }, class)
  shared.known[schedule] = timetable
  return timetable
end

---@param job { schedule: string|false, policy: evhost.scheduler.Policy }
---@return evhost.scheduler.Timetable? timetable nil if it has no schedule
function timetables.of_job(job)
  return job.schedule and assert(timetables.get(job.schedule, job.policy.zone)) or nil
end

---@param row evhost.storage.JobRow
---@return evhost.scheduler.Timetable? timetable nil if it has none, or one that cannot be read here
function timetables.of_row(row)
  return row.schedule and timetables.get(row.schedule, row.zone) or nil
end

---@param schedule? string|false
---@return boolean
function timetables.is_one_shot(schedule)
  return schedule and schedule:sub(1, 3) == "at " or false
end

---Whether the job has dealt with times that the clock is hours away from.
---@param row evhost.storage.JobRow
---@param now integer
---@return boolean
function timetables.is_ahead(row, now)
  local is_repeating = row.schedule
    and row.schedule ~= "reboot"
    and not timetables.is_one_shot(row.schedule)
  return is_repeating and row.cursor and row.cursor - now > timetables.GREAT_STEP or false
end

---Microseconds as seconds: an integer, where that is exact.
---@param microseconds integer
---@return number
function timetables.seconds(microseconds)
  return microseconds % SECOND == 0 and microseconds // SECOND or microseconds / SECOND
end

---Seconds as microseconds. Anything beyond 30,000 years counts as that.
---@param seconds number
---@return integer
function timetables.microseconds(seconds)
  return math.floor(math.max(-1e12, math.min(seconds, 1e12)) * SECOND + 0.5)
end

return timetables
