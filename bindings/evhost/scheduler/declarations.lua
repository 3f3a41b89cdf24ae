-- Which schedule is in force for a job, and what becomes of the one before it. Also pauses.
local attempts = require "evhost.scheduler.attempts"
local gaps = require "evhost.scheduler.gaps"
local loading = require "evhost.scheduler.loading"
local occurrences = require "evhost.scheduler.occurrences"
local policies = require "evhost.scheduler.policy"
local queries = require "evhost.storage.queries"
local records = require "evhost.scheduler.records"
local timetables = require "evhost.scheduler.timetable"

local declarations = {}

-- An `at` this close to the declaration means "now", as `at = ev.time()` and `os.time()` do.
local JUST_NOW = 1000000

---Whether the row holds this host's schedule for the job.
---@param job evhost.scheduler.Job
---@return boolean
function declarations.in_force(job)
  local row, schedule =
    job.row, --[[@as evhost.storage.JobRow]]
    job.schedule or nil
  return row.schedule == schedule
    and (row.zone == job.policy.zone or not (schedule and schedule:find "^cron"))
end

---Records what the row's own schedule has let pass.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param upto integer
---@param status "missed"|"skipped"
---@param reason string
function declarations.forgo_stored(batch, job, upto, status, reason)
  local timetable = timetables.of_row(job.row)
  if timetable and job.row.cursor then
    gaps.with_cursor(batch, job.row, upto, function()
      occurrences.forgo_until(batch, job, timetable, upto, status, reason)
    end)
  end
end

---Records what the row's schedule still owed, unless this host's owes just the same, as it does
---if only the name of the zone differs.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param time integer
---@return boolean has_changed
local function end_schedule(batch, job, time)
  local row = job.row
  if not row.cursor then
    return true
  elseif declarations.in_force(job) then
    return false
  end
  local old, new = timetables.of_row(row), timetables.of_job(job)
  local first = old and old:next(row.cursor)
  if old and new and first and first <= time and row.schedule == job.schedule then
    local old_count, old_last = old:count(row.cursor, time)
    local count, last = new:count(row.cursor, time)
    if first == new:next(row.cursor) and count == old_count and last == old_last then
      return false
    end
  end
  declarations.forgo_stored(batch, job, time, "missed", "its schedule was changed")
  gaps.clear(batch, row)
  return true
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param host? integer
local function put_in_force(batch, job, host)
  local row = job.row
  row.schedule, row.zone, row.host = job.schedule or nil, job.policy.zone, host
  row.jitter = policies.offset(job.policy, job.name)
  batch:save_job(row)
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param at integer
---@return boolean
local function has_dealt_with(batch, job, at)
  local row = job.row
  if not row.cursor or row.cursor < at then
    return false
  end
  for _, run in ipairs(row.open or {}) do
    if run.due == at and run.source == "schedule" then
      return true
    end
  end
  return batch:one(queries.record_of_occurrence, { job = job.id, due = at }) ~= nil
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param at integer
---@param time integer
local function begin_one_shot(batch, job, at, time)
  local row = job.row
  if has_dealt_with(batch, job, at) then
    return
  end
  local is_now = math.min(math.abs(at - time), math.abs(at - time + batch.skew)) < JUST_NOW
  batch.forgotten_until = batch.forgotten_until
    or batch:one(queries.namespace, { id = batch.db.namespace }).forgotten_until
    or math.mininteger
  if not is_now and at <= batch.forgotten_until then
    records.forgo(batch, job, "skipped", "its time had passed, and it may have run", at)
  elseif not is_now and at <= time then
    records.forgo(batch, job, "missed", "its time had already passed", at)
  else
    batch.awake_since = math.min(batch.awake_since, is_now and at or math.maxinteger)
    row.cursor = math.min(time, at - 1)
    return
  end
  row.cursor = math.max(row.cursor or at, at, time)
end

---Starts a new or changed schedule from `time`.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param time integer
local function begin_schedule(batch, job, time)
  local row, timetable =
    job.row, --[[@as evhost.storage.JobRow]]
    timetables.of_job(job)
  row.done = nil
  if timetable and timetable.kind == "at" then
    return begin_one_shot(batch, job, timetable.value, time)
  elseif timetable and timetable.kind ~= "reboot" and not row.cursor then
    return gaps.begin(batch, row, time)
  end
  row.cursor = math.max(row.cursor or time, time)
end

---Takes in this host's declaration.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param time integer
function declarations.declare(batch, job, time)
  local row = job.row
  if job.mode == "manual" then
    if not row.zone then
      put_in_force(batch, job, nil)
    end
  elseif job.mode ~= "elsewhere" and not batch.draining then
    local declarer = batch.alive[row.host]
    if end_schedule(batch, job, time) then
      begin_schedule(batch, job, time)
    elseif declarer and declarer.started > batch.me.started and declarer.scheduling_since then
      return -- a job of an older host than the newest would count as removed once both had gone
    end
    put_in_force(batch, job, batch.host)
  elseif not row.cursor then
    -- A script that ends before it has begun, as a broken one does, can only add jobs.
    begin_schedule(batch, job, time)
    put_in_force(batch, job, nil)
  end
end

---Puts this host's schedule back in force, after the host that last declared the job has gone.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
function declarations.take_over(batch, job)
  local row, timetable =
    job.row, --[[@as evhost.storage.JobRow]]
    timetables.of_job(job)
  if end_schedule(batch, job, batch.now) then
    if row.cursor and timetable then
      local reason = "another host's schedule was in force"
      occurrences.forgo_until(batch, job, timetable, batch.now, "missed", reason)
    end
    row.cursor, row.done = math.max(row.cursor or batch.now, batch.now), nil
  end
  put_in_force(batch, job, batch.host)
end

---Ends the scheduled and manual runs that wait for a job that nobody declares any more.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param reason string
function declarations.drop_runs(batch, job, reason)
  local row = job.row
  local has_others = row.unfinished > row.overlapping
  local waiting = has_others and loading.runs(batch, queries.waiting_occurrences, { row }) or {}
  table.move(row.open or {}, 1, #(row.open or {}), #waiting + 1, waiting)
  for _, run in ipairs(waiting) do
    local is_idle = run.status ~= "running" and run.status ~= "ended"
    if is_idle and run.source ~= "enqueued" and not run.pinned then
      attempts.give_up(batch, job, run, "skipped", reason)
    end
  end
end

---One record stands for all the occurrences of a pause.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param time integer when it ended
function declarations.resume(batch, job, time)
  local row = job.row
  declarations.forgo_stored(batch, job, time - row.jitter, "skipped", "the job was paused")
  row.paused, row.paused_until, row.pause_reason = nil, nil, nil
  batch:save_job(row)
end

return declarations
