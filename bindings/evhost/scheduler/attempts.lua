-- How attempts and runs end: the one path that records them, and that retries and rescues.
local history = require "evhost.storage.history"
local loading = require "evhost.scheduler.loading"
local pruning = require "evhost.scheduler.pruning"
local queries = require "evhost.storage.queries"
local records = require "evhost.scheduler.records"
local runs = require "evhost.scheduler.runs"
local statuses = require "evhost.storage.statuses"

local attempts = {}

attempts.TOO_LATE = "it was later than max_late"
attempts.SHUTTING_DOWN = "the host was shutting down"
attempts.CANCELLED = "it was cancelled"

---A run that nothing has held up is never too late.
attempts.LEAST_MAX_LATE = 1000000

---Between half and all of the doubled back-off, so that failures drift apart.
---@param policy evhost.scheduler.Policy
---@param retry integer from 1
---@return integer
local function backoff(policy, retry)
  local longest = math.min(policy.backoff * 2.0 ^ math.min(retry - 1, 64), policy.max_backoff)
  return math.floor(longest * (1 + math.random()) / 2)
end

---The record of the attempt under way or, if there is none, of the run's never starting again.
---@param batch evhost.scheduler.Batch
---@param run evhost.storage.Run
---@param status evhost.JobStatus
---@param problem? string
---@return evhost.storage.Record
function attempts.record(batch, run, status, problem)
  local started, attempt = run.started, run.attempt
  -- stylua: ignore
  return {
    run = run.id, status = status, source = run.source, due = run.due, started = started,
    attempt = (started or attempt == 0) and attempt or attempt + 1, finished = batch.now,
    host_name = batch.me.name, error = problem, output_size = run.output_size, key = run.key,
    payload = run.payload, number = 0, job = 0, kind = "open",
  }
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param run evhost.storage.Run
local function release_key(batch, job, run)
  local successor = run.successor and loading.run(batch, job, run.successor)
  if successor then
    runs.ready_at(batch, successor, successor.due)
  end
  if run.unique_for then
    local name = job.id .. " " .. run.key
    local kept = { job = job.id, key = run.key, run = run.id, expires = batch.now + run.unique_for }
    batch:write(queries.keep_key, kept, name)
    if batch.keys[name] then
      batch.keys[name].kept = kept
    end
  end
end

---Ends a run with its last record.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param run evhost.storage.Run
---@param record evhost.storage.Record
---@param hooks? "later" to leave them to the next host
---@param told? evhost.storage.Record what hooks get, if not `record`
function attempts.conclude(batch, job, run, record, hooks, told)
  local awaited, kind = run.awaited, records.final_kind(record)
  local can_report = not hooks and records.can_report(job)
  if kind ~= "ok" then -- what `job:retry` needs
    record.priority, record.unique_for, record.lock = run.priority, run.unique_for, run.lock
  end
  if awaited and awaited ~= batch.host then
    kind = kind == "retryable" and kind or "held"
    batch:notify(awaited, job.id, run.id)
  end
  if run.has_steps then
    record.has_steps = 1
  end
  runs.set_status(batch, run, "ended")
  if told ~= record then
    records.add(batch, job, record, can_report and kind or "unreported")
  end
  local is_awaited = awaited == batch.host or awaited == -1
  records.report(
    batch,
    job,
    told or record,
    can_report and "now" or hooks or "elsewhere",
    is_awaited
  )
  if run.records then
    records.count(batch, job, "failed", run.records)
    batch:write(queries.close_records, run)
  end
  if run.key then
    release_key(batch, job, run)
  end
  if run.turn then
    batch.lock_names[run.lock] = true
  end
  if run.has_callers then
    table.insert(batch.ended_callees, record)
  end
  if run.has_steps and (record.status == "cancelled" or run.mark == "replaced") then
    table.insert(batch.cancelled_callers, run)
  end
end

---Whether the job has been cancelled, and nothing is to be started for its schedule.
---@param job evhost.scheduler.Job
---@param run evhost.storage.Run
---@return boolean
function attempts.is_abandoned(job, run)
  local is_cancelled = job.mode == "cancelled" and job.row.host == 0
  return is_cancelled and run.source ~= "enqueued" and not run.pinned
end

---Leaves a run that has been running to whoever may take it up.
---@param batch evhost.scheduler.Batch
---@param run evhost.storage.Run
function attempts.let_go(batch, run)
  if not run.pinned or batch.draining or not batch.alive[run.host] then
    runs.unpin(batch, run)
  end
end

---Records the end of the attempt under way, and decides whether there will be another.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param run evhost.storage.Run
---@param record evhost.storage.Record
---@param delay? integer|false for a snooze, how long; false if the run is not to be retried
function attempts.finish(batch, job, run, record, delay)
  local row, policy, status = run.row, job.policy, record.status
  if row.trouble and (row.trouble == "stuck" or status == "ok") then
    records.set_trouble(batch, row, nil)
  end
  if run.mark == "cancelled" then
    record.status, record.error, record.result = "cancelled", attempts.CANCELLED, nil
  end
  if run.mark == "cancelled" or status == "ok" or status == "skipped" then
    return attempts.conclude(batch, job, run, record)
  end
  -- A foreground run that its user stops is over; any other is dealt with after the restart.
  local is_stopped = status == "interrupted" and batch.draining
  if run.mark == "replaced" or delay == false or is_stopped and job.mode == "manual" then
    return attempts.conclude(batch, job, run, record)
  elseif attempts.is_abandoned(job, run) then
    return attempts.conclude(batch, job, run, record)
  elseif status == "interrupted" and (run.rescues or 0) < policy.rescues then
    run.rescues, delay = (run.rescues or 0) + 1, 0
  elseif statuses.FAILED[status] and (run.retries or 0) < policy.retries then
    run.retries = (run.retries or 0) + 1
    delay = backoff(policy, run.retries)
  elseif not delay then
    return attempts.conclude(batch, job, run, record, is_stopped and "later" or nil)
  end
  records.add(batch, job, record, "open")
  records.report(batch, job, record, "later").retry_in = delay
  run.records, run.started, run.used, run.output_size = (run.records or 0) + 1, nil, nil, nil
  pruning.limit_attempts(batch, job, run)
  attempts.let_go(batch, run)
  runs.set_status(batch, run, status == "snoozed" and "delayed" or "retrying", batch.now + delay)
end

---Takes over a run from a host that is gone.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param run evhost.storage.Run
function attempts.rescue(batch, job, run)
  if run.status ~= "running" then
    return runs.unpin(batch, run)
  end
  local record = attempts.record(batch, run, "interrupted", history.HOST_DIED)
  record.host_name = batch.declared:host_name(batch.db, run.host)
  attempts.finish(batch, job, run, record)
end

---Ends a run that is not running. If it has had an attempt, that was its last.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param run evhost.storage.Run
---@param status "skipped"|"missed"
---@param reason string
function attempts.give_up(batch, job, run, status, reason)
  local record = attempts.record(batch, run, run.started and "interrupted" or status, reason)
  local last = not run.started and run.records and batch:one(queries.last_record, run) or nil
  if status == "missed" and run.due >= (run.row.cursor or run.due) then
    records.set_trouble(batch, run.row, "missed")
  end
  -- The run that replaces it is all the record that its retry needs.
  local is_told = run.mark == "replaced" and not run.has_steps
  attempts.conclude(batch, job, run, is_told and last or record, nil, last)
end

---Ends a run as cancelled: at once or, if it is running, when it has stopped.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param run evhost.storage.Run
function attempts.cancel(batch, job, run)
  if run.status ~= "running" then
    local record = attempts.record(batch, run, "cancelled", attempts.CANCELLED)
    return attempts.conclude(batch, job, run, record)
  end
  attempts.stop(batch, run, "cancelled")
end

local REASONS = { cancelled = attempts.CANCELLED, replaced = "replaced by a newer run" }
attempts.REPLACED = REASONS.replaced

---Has the host of a running attempt stop it.
---@param batch evhost.scheduler.Batch
---@param run evhost.storage.Run
---@param mark "cancelled"|"replaced"
function attempts.stop(batch, run, mark)
  if run.mark ~= mark and run.mark ~= "cancelled" then
    run.mark = mark
    batch:save_run(run)
    batch:notify(run.host, run.job, run.id)
  end
  if run.host == batch.host then
    batch:emit("stop", run.id, REASONS[run.mark])
  end
end

return attempts
