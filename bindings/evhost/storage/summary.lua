-- How each job is doing, from its row, its unfinished runs and its latest attempt.
local history = require "evhost.storage.history"
local presence = require "evhost.storage.presence"
local public = require "evhost.storage.public"
local queries = require "evhost.storage.queries"
local schema = require "evhost.storage.schema"
local statuses = require "evhost.storage.statuses"
local timetables = require "evhost.scheduler.timetable"

local seconds = timetables.seconds

---@class evhost.JobSummary
---@field name string
---@field cron? string at most one of `cron` (perhaps "@reboot"), `every` and `at` is set
---@field every? number
---@field at? number
---@field zone string
---@field next? number when it next starts, jitter included; nil while it is paused
---@field paused boolean
---@field paused_until? number
---@field pause_reason? string
---@field overdue? number since when an occurrence has been waiting, if that is over a minute
---@field stuck boolean whether an occurrence was skipped or queued behind a run that still goes on
---@field missed boolean whether its latest occurrence was
---@field ahead? number the time that it waits for the clock to pass, if that is hours away
---@field retired boolean whether it has left the script
---@field orphaned boolean whether only a host that is gone declared it
---@field hostless boolean whether the service has died
---@field running evhost.JobRecord[] newest first
---@field retry? number when a failed attempt is next tried again
---@field queued integer behind another run, for `overlap`
---@field waiting integer all unfinished runs that are not running
---@field failed integer runs that are kept for a retry
---@field oldest_ready? number how long the oldest run that could start has waited
---@field last? evhost.JobRecord the latest attempt that ended
---@field recent evhost.JobStatus[] of up to 20 records, oldest first

local LAST_KINDS = { "ok", "failed", "retryable", "open", "held", "unreported", "skipped" }
local NUMBERED = [[SELECT run, job, status, source, due, attempt, started, finished, host_name,
  error, key FROM evhost_history WHERE job = :id AND kind = :kind AND number = :number]]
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
  local timetable, cursor = not job.paused and timetables.of_row(row), row.cursor
  if not timetable or job.retired then
    return
  elseif row.paused then -- a pause that has run out, and that no host has ended yet
    cursor = cursor and math.max(cursor, row.paused_until)
  elseif cursor and cursor > now then
    local gap = row.has_gaps and db:one(queries.next_gap, { id = row.id, time = now })
    cursor = gap and math.max(gap.cursor, gap.is_open and 0 or now) or cursor
    job.ahead = timetables.is_ahead(row, now) and not gap and seconds(cursor) or nil
  end
  local upcoming = timetable:next(math.max(cursor or math.mininteger, now - row.jitter))
  job.next = upcoming and seconds(upcoming + row.jitter)
  local owed = cursor and timetable:next(cursor)
  if owed and now - (owed + row.jitter) > timetables.ON_TIME then
    job.overdue = seconds(owed + row.jitter)
  end
end

---Most are found at the first try.
---@param db evhost.storage.Database
---@param rows evhost.storage.JobRow[]
---@param by_id table<integer, evhost.JobSummary>
local function add_last_attempts(db, rows, by_id)
  for _, kind in ipairs(LAST_KINDS) do
    local wanted = {}
    for _, row in ipairs(rows) do
      if row.last_attempt and not by_id[row.id].last then
        wanted[#wanted + 1] = { id = row.id, kind = kind, number = row.last_attempt }
      end
    end
    for _, record in ipairs(db:fetch(NUMBERED, wanted)) do
      by_id[record.job].last = public.record(by_id[record.job].name, record)
    end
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

---@param db evhost.storage.Database
---@param view evhost.storage.Presence
---@param rows evhost.storage.JobRow[]
---@param by_id table<integer, evhost.JobSummary>
local function add_work(db, view, rows, by_id)
  local records, open = history.in_progress(db, view, rows)
  for _, stored in ipairs(records) do
    local job = by_id[stored.job]
    local record = public.record(job.name, stored)
    if record.status == "running" then
      table.insert(job.running, record)
    elseif record.status ~= "suspended" then
      job.last = job.last or record.started and record or nil
      job.missed = job.missed or record.error == history.UNDECLARED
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
  local jobs, by_id, is_dead = {}, {}, presence.dead_service(view) ~= nil
  table.sort(rows, function(a, b)
    return a.name < b.name
  end)
  for i, row in ipairs(rows) do
    local absence = not row.done and presence.absence(view, row)
    local is_paused = row.paused ~= nil and (row.paused_until or math.maxinteger) > view.now
    local is_over = row.done and presence.absence(view, row) == "removed"
    local is_retired = absence == "removed" or is_over or false
    -- stylua: ignore
    local job = {
      name = row.name, zone = row.zone or "UTC", paused = is_paused, retired = is_retired,
      orphaned = absence == "orphaned", hostless = is_dead and not row.done, stuck = false,
      missed = row.trouble == "missed" and (not is_retired or timetables.is_one_shot(row.schedule)),
      running = {}, queued = 0, waiting = row.unfinished - row.running, failed = row.kept_retryable,
      recent = statuses.from_letters(row.recent),
      pause_reason = is_paused and row.pause_reason or nil,
      paused_until = is_paused and row.paused_until and seconds(row.paused_until) or nil,
    }
    describe_schedule(db, job, row, view.now)
    jobs[i], by_id[row.id] = job, job
  end
  add_backlog(db, rows, by_id, view.now)
  add_work(db, view, rows, by_id)
  add_last_attempts(db, rows, by_id)
  for i, job in ipairs(jobs) do
    job.stuck = job.running[1] ~= nil and (rows[i].trouble == "stuck" or job.queued > 1)
  end
  return jobs
end
