-- How each job is doing, from its row and its latest attempt.
local history = require "evhost.storage.history"
local occurrences = require "evhost.scheduler.occurrences"
local rows = require "evhost.storage.row"
local timetables = require "evhost.scheduler.timetable"

local seconds = timetables.seconds

---@class evhost.JobSummary
---@field name string
---@field cron? string one of `cron` (perhaps "@reboot"), `every` and `at` is set
---@field every? number
---@field at? number
---@field zone string
---@field next? number when it next starts, jitter included; nil while it is paused
---@field paused boolean
---@field overdue? number since when an occurrence has been waiting, if that is over a minute
---@field stuck boolean whether an occurrence was skipped or queued behind a run that still goes on
---@field retired boolean whether the script, when last started, no longer declared it
---@field running evhost.JobRecord[] newest first
---@field retry? number when a failed attempt is next tried again
---@field queued integer
---@field last? evhost.JobRecord the latest attempt that ended
---@field recent evhost.JobStatus[] of up to 20 records, oldest first

---@param job evhost.JobSummary
---@param row evhost.storage.Row
---@param now integer
local function describe_schedule(job, row, now)
  local kind, detail = row.schedule:match("^(%a+) ?(.*)")
  if kind == "every" or kind == "at" then
    job[kind] = seconds(tonumber(detail) --[[@as integer]])
  else
    job.cron = kind == "cron" and detail or "@reboot"
  end
  local timetable = not job.paused and timetables.get(row.schedule, row.zone)
  if not timetable then
    return
  end
  local ahead = row.cursor - now <= occurrences.GREAT_STEP and row.cursor or math.mininteger
  local upcoming = timetable:next(math.max(ahead, now - row.offset))
  job.next = upcoming and seconds(upcoming + row.offset)
  local owed = row.cursor ~= rows.UNSCHEDULED and row.memo == "" and timetable:next(row.cursor)
  if owed and now - (owed + row.offset) > occurrences.ON_TIME then
    job.overdue = seconds(owed + row.offset)
  end
end

---@param job evhost.JobSummary
---@param row evhost.storage.Row
---@param alive table<integer, evhost.scheduler.Host>
local function describe_work(job, row, alive)
  for _, record in ipairs(history.running(job.name, row, alive)) do
    if record.status == "running" then
      table.insert(job.running, record)
    else
      job.last = job.last or record
      table.insert(job.recent, record.status)
    end
  end
  for _, entry in ipairs(row.open) do
    if entry.phase == "queued" then
      job.queued = job.queued + 1
    elseif entry.phase == "waiting" then
      job.retry = math.min(job.retry or math.huge, seconds(entry.ready))
    end
  end
  local oldest = job.running[#job.running]
  if oldest then
    local skipped = job.recent[#job.recent] == "skipped" and seconds(row.updated) > oldest.started
    job.stuck = skipped or job.queued > 0
  end
end

---@param db evhost.storage.Backend
---@param now integer
---@param alive table<integer, evhost.scheduler.Host>
---@return evhost.JobSummary[] jobs by name
return function(db, now, alive)
  local found, row, newest = db:all(), { open = {} }, 0
  local jobs, ids, names, last_runs, abandoned = {}, {}, {}, {}, {}
  for at = 1, #found, 3 do
    local name, id = found[at], found[at + 1]
    rows.decode(name, found[at + 2], row)
    local job = {
      name = name,
      zone = row.zone,
      paused = row.paused ~= 0,
      retired = false,
      stuck = false,
      running = {},
      queued = 0,
      recent = history.recent(row),
      next = nil, -- named so that the table is made large enough at once
    }
    describe_schedule(job, row, now)
    if row.open[1] then
      describe_work(job, row, alive)
    end
    jobs[#jobs + 1], ids[#jobs + 1], names[id], last_runs[id] = job, id, name, row.last_run
    abandoned[id], newest = not alive[row.host] and row.declared, math.max(newest, row.declared)
  end
  local records = history.last_of_each(db, names, last_runs)
  for i, job in ipairs(jobs) do
    local id = ids[i]
    job.last = job.last or records[id]
    if abandoned[id] and abandoned[id] < newest then
      job.retired, job.next, job.overdue = true, nil, nil
    end
  end
  return jobs
end
