-- Times, durations, schedules and errors in words, and times from words.
local duration = require "evhost.duration"
local errors = require "evhost.storage.errors"
local schedule = require "evhost.schedule"
local sizes = require "evhost.storage.sizes"
local microseconds = require("evhost.scheduler.timetable").microseconds

local words = {}

local UNITS = { { "d", 86400 }, { "h", 3600 }, { "m", 60 }, { "s", 1 } }

-- State may come from a machine that knows other zones. The offset is printed either way.
local zones = setmetatable({}, {
  __index = function(known, name)
    known[name] = name and schedule.zone(name) or schedule.zone() or assert(schedule.zone "UTC")
    return known[name]
  end,
})

---@param time? number
---@param zone? string by default the local one
---@return string
function words.time(time, zone)
  return time and time < sizes.END_OF_TIME and zones[zone or false]:format(time) or "-"
end

---Reads a Unix time, a date-time, "now", or a duration, which stands for that long ago.
---@param request table
---@param field string
---@param now integer
---@param zone? string
---@return integer? microseconds nil if the request has no such field
function words.read_time(request, field, now, zone)
  local value = request[field]
  if type(value) ~= "string" then
    return value and microseconds(value)
  elseif value:find "^%d+%.?%d*$" then
    return microseconds(tonumber(value) --[[@as number]])
  end
  local ago = value == "now" and 0 or duration.parse(value)
  if ago then
    return now - microseconds(ago)
  end
  local time, problem = zones[zone or false]:parse(value)
  return microseconds(time or errors.raise("invalid", "'%s' is not a time: %s", field, problem))
end

---A period, exactly, as `ev.job` would read it.
---@param seconds number
---@return string
function words.period(seconds)
  local text, left = "", math.floor(seconds * 1e6 + 0.5)
  for _, unit in ipairs(UNITS) do
    local size = unit[2] * 1000000
    text, left = left >= size and text .. left // size .. unit[1] or text, left % size
  end
  return left > 0 and ("%s%gms"):format(text, left / 1000) or text
end

---@param count integer
---@param noun string
---@return string
function words.plural(count, noun)
  return ("%d %s%s"):format(count, noun, count == 1 and "" or "s")
end

---The start of a text, cut between two characters.
---@param text? string
---@param most integer bytes
---@return string?
function words.cut(text, most)
  return text and #text > most and text:sub(1, most + 1):match "^(.*)[^\x80-\xbf]" or text
end

---@param text string
---@return string text with ? for each byte beyond ASCII, unless it is UTF-8
function words.as_utf8(text)
  return utf8.len(text) and text or (text:gsub("[\x80-\xff]", "?"))
end

---The start of an error's first line.
---@param problem? string
---@return string
function words.gist(problem)
  local cut = words.cut((problem or ""):match "^[^\n]*", 200)
  return cut == problem and cut or problem and cut .. " ..." or ""
end

---@param job evhost.JobSummary
---@return string
function words.schedule(job)
  return job.cron
    or job.every and "every " .. words.period(job.every)
    or job.at and "at " .. words.time(job.at, job.zone)
    or "-"
end

---@param record? { started: number?, finished: number? }
---@return number? seconds
function words.seconds_taken(record)
  local started, finished = record and record.started, record and record.finished
  return started and finished and math.max(math.floor((finished - started) * 1e6 + 0.5), 0) / 1e6
end

return words
