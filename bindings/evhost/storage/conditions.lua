-- The part of a job's summary that its health depends on. It is worked out for every job at each
-- look, so it needs few columns, and looks up nothing for a job that is at rest.
local history = require "evhost.storage.history"
local presence = require "evhost.storage.presence"
local queries = require "evhost.storage.queries"
local statuses = require "evhost.storage.statuses"
local timetables = require "evhost.scheduler.timetable"

local conditions = {}

local seconds = timetables.seconds

---@class evhost.JobCondition
---@field paused? boolean
---@field failing? boolean whether its last attempt failed
---@field overdue? number since when an occurrence has been waiting, if that is over a minute
---@field stuck? boolean whether an occurrence was skipped or queued behind a run that still goes on
---@field missed? boolean whether its latest occurrence was
---@field ahead? number the time that it waits for the clock to pass, if that is hours away
---@field retired? boolean whether it has left the script
---@field orphaned? boolean whether only a host that is gone declared it
---@field hostless? boolean whether the service has died

---Enough of each job's row for `conditions.of`.
conditions.ROWS = [[SELECT id, name, schedule, zone, cursor, jitter, host, trouble, paused,
  paused_until, done, has_gaps, recent, records, last_attempt, running, unfinished, overlapping
  FROM evhost_jobs WHERE namespace = $namespace ORDER BY name]]

local IS_FAILURE = {}
for status in pairs(statuses.FAILED) do
  IS_FAILURE[statuses.LETTERS[status]:byte()] = true
end

---Where the job stands in its schedule.
---@param db evhost.storage.Database
---@param row evhost.storage.JobRow of a job that is not paused now
---@param now integer
---@return integer? cursor
---@return boolean? is_ahead
function conditions.cursor(db, row, now)
  local cursor = row.cursor
  if row.paused then -- a pause that has run out, and that no host has ended yet
    return cursor and math.max(cursor, row.paused_until)
  elseif cursor and cursor > now then
    local gap = row.has_gaps and db:one(queries.next_gap, { id = row.id, time = now })
    return gap and math.max(gap.cursor, gap.is_open and 0 or now) or cursor,
      not gap and timetables.is_ahead(row, now)
  end
  return cursor
end

---@param db evhost.storage.Database
---@param job evhost.JobCondition
---@param row evhost.storage.JobRow
---@param now integer
local function judge_schedule(db, job, row, now)
  local cursor, is_ahead = conditions.cursor(db, row, now)
  local latest = now - row.jitter - timetables.ON_TIME
  if cursor and is_ahead then
    job.ahead = seconds(cursor)
  elseif cursor and cursor < latest then
    local timetable = timetables.of_row(row)
    local owed = timetable and timetable:next(cursor)
    if owed and owed < latest then
      job.overdue = seconds(owed + row.jitter)
    end
  end
end

---@param rows evhost.storage.JobRow[]
---@param of_id table<integer, evhost.JobCondition>
---@param records evhost.storage.Record[] in progress
---@param open evhost.storage.Run[]
local function judge_work(rows, of_id, records, open)
  local is_running, queued = {}, {}
  for _, record in ipairs(records) do
    local job = of_id[record.job]
    if record.status == "running" then
      is_running[record.job] = true
    elseif record.status ~= "suspended" then
      job.failing = job.failing or record.started ~= nil
      job.missed = job.missed or record.error == history.UNDECLARED
    end
  end
  for _, run in ipairs(open) do
    queued[run.job] = (queued[run.job] or 0) + (run.status == "queued" and 1 or 0)
  end
  for _, row in ipairs(rows) do
    if is_running[row.id] and (row.trouble == "stuck" or (queued[row.id] or 0) > 1) then
      of_id[row.id].stuck = true
    end
  end
end

---@param db evhost.storage.Database
---@param view evhost.storage.Presence
---@param rows evhost.storage.JobRow[]
---@return evhost.JobCondition[] jobs in the same order
---@return evhost.storage.Record[] in_progress
---@return evhost.storage.Run[] open
function conditions.of(db, view, rows)
  local jobs, of_id, busy, unknown = {}, {}, {}, {}
  local now, alive, is_dead = view.now, view.alive, presence.dead_service(view) ~= nil
  for i = 1, #rows do
    local row, job = rows[i], {}
    local absence = not alive[row.host] and presence.absence(view, row)
    if absence == "removed" then
      job.retired = true
    elseif absence and not row.done then
      job.orphaned = true
    end
    if is_dead and not row.done then
      job.hostless = true
    end
    if row.trouble == "missed" and (not job.retired or timetables.is_one_shot(row.schedule)) then
      job.missed = true
    end
    if row.paused and (row.paused_until or math.maxinteger) > now then
      job.paused = true
    elseif row.schedule and not job.retired then
      judge_schedule(db, job, row, now)
    end
    local letter = row.last_attempt and row.recent:byte(row.last_attempt - row.records - 1)
    if IS_FAILURE[letter] then
      job.failing = true
    elseif row.last_attempt and not letter then
      unknown[#unknown + 1], of_id[row.id] = row, job
    end
    if row.unfinished > 0 or job.retired then
      busy[#busy + 1], of_id[row.id] = row, job
    end
    jobs[i] = job
  end
  for id, record in pairs(history.last_attempts(db, unknown)) do
    of_id[id].failing = statuses.FAILED[record.status]
  end
  local records, open = history.in_progress(db, view, busy)
  judge_work(busy, of_id, records, open)
  return jobs, records, open
end

return conditions
