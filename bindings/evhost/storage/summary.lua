-- How each job is doing, from its row, its unfinished runs and its latest attempt.
local conditions = require "evhost.storage.conditions"
local history = require "evhost.storage.history"
local public = require "evhost.storage.public"
local queries = require "evhost.storage.queries"
local schema = require "evhost.storage.schema"
local statuses = require "evhost.storage.statuses"
local timetables = require "evhost.scheduler.timetable"

local seconds = timetables.seconds

---@class evhost.JobSummary: evhost.JobCondition
---@field name string
---@field cron? string at most one of `cron` (perhaps "@reboot"), `every` and `at` is set
---@field every? number
---@field at? number
---@field zone string
---@field next? number when it next starts, jitter included; nil while it is paused
---@field paused_until? number
---@field pause_reason? string
---@field running evhost.JobRecord[] newest first
---@field retry? number when a failed attempt is next tried again
---@field queued integer behind another run, for `overlap`
---@field waiting integer all unfinished runs that are not running
---@field failed integer runs that are kept for a retry
---@field oldest_ready? number how long the oldest run that could start has waited
---@field last? evhost.JobRecord the latest attempt that ended
---@field recent evhost.JobStatus[] of up to 20 records, oldest first
---@field attempts integer that have ended, ever
---@field failures integer among those
---@field time_spent number by them

local FIRST_READY = "SELECT job, priority, ready FROM evhost_runs WHERE "
  .. schema.READY
  .. " AND job = :job AND host = 0 AND priority < :priority ORDER BY priority DESC, ready LIMIT 1"
local NEXT_RETRY = ([[SELECT job, ready FROM (SELECT job, ready, status FROM evhost_runs
    WHERE %s AND job = :id AND ready IS NOT NULL ORDER BY ready LIMIT 1000) AS soonest
  WHERE status = 'retrying' LIMIT 1]]):format(schema.NOT_READY)

local MOST_PRIORITIES = 100

---@param db evhost.storage.Database
---@param job evhost.JobSummary
---@param row evhost.storage.JobRow
---@param now integer
local function describe_schedule(db, job, row, now)
  local kind, detail = (row.schedule or "none"):match("^(%a+) ?(.*)")
  if kind == "every" or kind == "at" then
    job[kind] = seconds(tonumber(detail) --[[@as integer]])
  elseif kind ~= "none" then
    job.cron = kind == "cron" and detail or "@reboot"
  end
  local timetable = not (job.paused or job.retired) and timetables.of_row(row)
  if timetable then
    local cursor = conditions.cursor(db, row, now)
    local upcoming = timetable:next(math.max(cursor or math.mininteger, now - row.jitter))
    job.next = upcoming and seconds(upcoming + row.jitter)
  end
end

---@param db evhost.storage.Database
---@param rows evhost.storage.JobRow[]
---@param by_id table<integer, evhost.JobSummary>
---@param now integer
local function add_backlog(db, rows, by_id, now)
  local ready, timed = {}, {}
  for _, row in ipairs(rows) do
    ready[#ready + 1] = row.ready > 0 and { job = row.id, priority = math.maxinteger } or nil
    timed[#timed + 1] = row.next_ready and row or nil
    if row.next_ready and row.next_ready < now then -- no host has seen that its time has come
      local due = db:one(queries.due_runs, { id = row.id, time = now, count = 1 })
      by_id[row.id].oldest_ready = due and seconds(now - due.ready)
    end
  end
  for _, found in ipairs(db:fetch(NEXT_RETRY, timed)) do
    by_id[found.job].retry = seconds(found.ready)
  end
  for _ = 1, MOST_PRIORITIES do
    ready = db:fetch(FIRST_READY, ready)
    for _, found in ipairs(ready) do
      local job = by_id[found.job]
      job.oldest_ready = math.max(job.oldest_ready or 0, seconds(now - found.ready))
    end
  end
end

---@param by_id table<integer, evhost.JobSummary>
---@param records evhost.storage.Record[] in progress
---@param open evhost.storage.Run[]
local function add_work(by_id, records, open)
  for _, stored in ipairs(records) do
    local job = by_id[stored.job]
    local record = public.record(job.name, stored)
    if record.status == "running" then
      table.insert(job.running, record)
    elseif record.status ~= "suspended" then
      job.last = job.last or record.started and record or nil
      table.insert(job.recent, record.status)
    end
  end
  for _, run in ipairs(open) do
    local job = by_id[run.job]
    if run.status == "queued" then
      job.queued = job.queued + 1
    elseif run.status == "retrying" then
      job.retry = math.min(job.retry or math.huge, seconds(run.ready))
    end
  end
end

---@param db evhost.storage.Database
---@param view evhost.storage.Presence
---@param rows evhost.storage.JobRow[]
---@return evhost.JobSummary[] jobs by name
return function(db, view, rows)
  table.sort(rows, function(a, b)
    return a.name < b.name
  end)
  local jobs, by_id = {}, {}
  local known, records, open = conditions.of(db, view, rows)
  for i, row in ipairs(rows) do
    local is = known[i]
    -- stylua: ignore
    local job = {
      name = row.name, zone = row.zone or "UTC", paused = is.paused or false,
      retired = is.retired or false, orphaned = is.orphaned or false, stuck = is.stuck or false,
      hostless = is.hostless or false, missed = is.missed or false, failing = is.failing or false,
      overdue = is.overdue, ahead = is.ahead, running = {}, queued = 0,
      waiting = row.unfinished - row.running, failed = row.kept_retryable,
      recent = statuses.from_letters(row.recent), attempts = row.attempts or 0,
      failures = row.failures or 0, time_spent = seconds(row.time_spent or 0),
      pause_reason = is.paused and row.pause_reason,
      paused_until = is.paused and row.paused_until and seconds(row.paused_until),
    }
    describe_schedule(db, job, row, view.now)
    jobs[i], by_id[row.id] = job, job
  end
  add_backlog(db, rows, by_id, view.now)
  add_work(by_id, records, open)
  for id, record in pairs(history.last_attempts(db, rows)) do
    by_id[id].last = by_id[id].last or public.record(by_id[id].name, record)
  end
  return jobs
end
