-- The occurrences of a schedule, in Unix microseconds. A schedule is stored as text:
-- "cron EXPRESSION", "every MICROSECONDS", "at MICROSECONDS" or "reboot".
local schedules = require "evhost.schedule"

local timetables = {}

local SECOND = 1000000

---@class evhost.store.Timetable
---@field schedule string
---@field zone string
---@field kind "cron"|"every"|"at"|"reboot"
---@field next fun(self: table, after: integer): integer? the first occurrence later than `after`
---@field count fun(self: table, after: integer, upto: integer): integer, integer? and the last
---@field value integer the period, or the time

local kinds = { cron = {}, every = {}, at = {}, reboot = {} }

-- Jobs that share a schedule ask the same question in a row, so the last answer is kept.
function kinds.cron:next(after)
  after = after // SECOND
  if after ~= self.asked then
    local time = self.cron:next(after, self.clock)
    self.asked, self.answer = after, time and time * SECOND
  end
  return self.answer
end

function kinds.cron:count(after, upto)
  local count, last = self.cron:count(after // SECOND, upto // SECOND, self.clock)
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

for kind, class in pairs(kinds) do
  class.__index, class.kind = class, kind
end

local WEAK = { __mode = "v" }

---@type table<string, table<string, evhost.store.Timetable>> by zone and schedule
local known = {}

---@param schedule string
---@param zone string
---@return evhost.store.Timetable? timetable
---@return string? message
function timetables.get(schedule, zone)
  known[zone] = known[zone] or setmetatable({}, WEAK)
  local timetable = known[zone][schedule]
  if timetable then
    return timetable
  end
  local kind, detail = schedule:match("^(%a+) ?(.*)")
  if not kinds[kind] then
    return nil, "unknown kind of schedule"
  end
  timetable = setmetatable({ schedule = schedule, zone = zone }, kinds[kind])
  if kind == "cron" then
    local cron, bad_cron = schedules.cron(detail)
    local clock, bad_zone = schedules.zone(zone)
    if not (cron and clock) then
      return nil, bad_cron or bad_zone
    end
    timetable.cron, timetable.clock = cron, clock
  else
    timetable.value = tonumber(detail)
  end
  known[zone][schedule] = timetable
  return timetable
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
