-- How the commands put times, durations and records into words.
local output = require "evhost.cli.output"
local schedule = require "evhost.schedule"

local show = {}

---The end of the year 9999, after which no time can be written.
show.END_OF_TIME = 253402300799

local COLOURS = {
  ok = "green",
  running = "cyan",
  failed = "red",
  timeout = "red",
  interrupted = "red",
  skipped = "yellow",
  missed = "yellow",
  cancelled = "yellow",
  snoozed = "cyan",
  suspended = "cyan",
}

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
function show.time(time, zone)
  return time and time <= show.END_OF_TIME and zones[zone or false]:format(time) or "-"
end

---A period, exactly, as `ev.job` would read it.
---@param seconds number
---@return string
function show.period(seconds)
  local text, left = "", math.floor(seconds * 1e6 + 0.5)
  for _, unit in ipairs(UNITS) do
    local size = unit[2] * 1000000
    text, left = left >= size and text .. left // size .. unit[1] or text, left % size
  end
  return left > 0 and ("%s%gms"):format(text, left / 1000) or text
end

---@param record? evhost.JobRecord
---@return number? seconds
function show.seconds_taken(record)
  local started, finished = record and record.started, record and record.finished
  return started and finished and math.max(math.floor((finished - started) * 1e6 + 0.5), 0) / 1e6
end

---How long an attempt took, roughly.
---@param record? evhost.JobRecord
---@return string
function show.took(record)
  local seconds = show.seconds_taken(record)
  if not seconds then
    return "-"
  elseif seconds < 1 then
    return ("%.0fms"):format(seconds * 1000)
  end
  return seconds < 60 and ("%.1fs"):format(seconds) or show.period(seconds // 1)
end

---@param status string
---@param text? string to show in its place
---@return string
function show.paint_status(status, text)
  return output.paint(text or status, COLOURS[status])
end

---The start of an error's first line.
---@param problem? string
---@return string
function show.gist(problem)
  local line = (problem or ""):match "^[^\n]*"
  local cut = #line > 200 and line:sub(1, 200):match "^(.*)[^\x80-\xbf]" or line
  return cut == problem and cut or problem and cut .. " ..." or ""
end

---@param job evhost.JobSummary
---@return string
function show.schedule(job)
  return job.cron
    or job.every and "every " .. show.period(job.every)
    or job.at and "at " .. show.time(job.at, job.zone)
    or "-"
end

---A record for JSON, where each field is always there.
---@param record evhost.JobRecord
---@return table
function show.object(record)
  local null = require("evhost.json").null
  return {
    job = record.job,
    id = record.id or null,
    host = record.host or null,
    key = record.key or null,
    payload = record.payload == nil and null or record.payload,
    result = record.result == nil and null or record.result,
    status = record.status,
    due = record.due,
    last_due = record.last_due or null,
    count = record.count,
    attempt = record.attempt,
    manual = record.manual,
    started = record.started or null,
    finished = record.finished or null,
    error = record.error or null,
  }
end

return show
