-- What happens when an occurrence or a manual run meets an earlier run. The runs that this applies
-- to are few, and are all in the job's `open` list.
local attempts = require "evhost.scheduler.attempts"
local claims = require "evhost.scheduler.claims"
local records = require "evhost.scheduler.records"
local runs = require "evhost.scheduler.runs"

local overlap = {}

local NONE = {}
local QUEUE_SIZES = { skip = 0, wait = 1, queue = 100 }

overlap.REASON = "the previous run had not ended"

---The oldest run that has not ended.
---@param row evhost.storage.JobRow
---@return evhost.storage.Run?
function overlap.current(row)
  local open = row.open or NONE
  for i = 1, #open do
    if open[i].status ~= "ended" then
      return open[i]
    end
  end
  return nil
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param run evhost.storage.Run
---@return boolean
local function may_start(batch, job, run)
  if run.pinned then
    return run.host == batch.host and not batch.draining
  end
  return claims.takes_work(batch, job)
end

---Whether a run stands in a new one's way. One that waits for a pause to end, or for a service to
---be started, does not: it could keep manual runs out for ever.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param run evhost.storage.Run
---@return boolean
local function is_in_the_way(batch, job, run)
  if run.status == "running" or run.pinned then
    return true
  end
  local declarer = batch.alive[job.row.host]
  return not job.row.paused
    and (job.mode ~= "manual" or declarer and declarer.scheduling_since ~= nil)
end

---Starts the retries and passes whose time has come, and the head of the queue.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
function overlap.resume(batch, job)
  local open, now = job.row.open or NONE, batch.now
  local allow, running, ahead = job.policy.overlap == "allow", false, false
  for i = 1, #open do
    running = running or open[i].status == "running"
  end
  for i = 1, #open do
    local run = open[i]
    local status = run.status
    if status == "retrying" and run.since > now then
      -- The clock was set back, which must not lengthen the wait.
      runs.set_status(batch, run, status, now + run.ready - run.since)
    end
    if status == "queued" and claims.has_expired(batch, job, run) then
      attempts.give_up(batch, job, run, "missed", attempts.TOO_LATE)
    elseif status ~= "running" and status ~= "ended" then
      local is_next = not running and (status ~= "queued" or not ahead)
      local time = (status == "queued" or status == "ready") and now or run.ready
      if time and may_start(batch, job, run) then
        if time > now then
          batch:wake(job, time)
        elseif (allow or is_next) and claims.room(batch, job, 1) > 0 then
          claims.start(batch, job, run)
          running = true
        end
      end
      ahead = ahead or is_in_the_way(batch, job, run)
    end
  end
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@return boolean is_busy
---@return integer queued
local function survey(batch, job)
  local open, is_busy, queued = job.row.open or NONE, batch.declared.lingering[job], 0
  for i = 1, #open do
    local run = open[i]
    if run.status ~= "ended" then
      is_busy = is_busy or job.policy.overlap == "replace" or is_in_the_way(batch, job, run)
      queued = queued + (run.status == "queued" and 1 or 0)
    end
  end
  return is_busy, queued
end

---Enqueued work is never given up, so a newer run waits for that.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
local function replace(batch, job)
  for _, run in ipairs(job.row.open or NONE) do
    if run.status == "running" and run.source ~= "enqueued" then
      attempts.stop(batch, run, "replaced")
    elseif run.status ~= "ended" and run.source ~= "enqueued" then
      run.mark = "replaced"
      attempts.give_up(batch, job, run, "skipped", attempts.REPLACED)
    end
  end
end

---Starts, queues or skips a new run, as `overlap` says.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param run evhost.storage.Run from `runs.add`
function overlap.admit(batch, job, run)
  local how, row = job.policy.overlap, run.row
  local is_busy, queued = false, 0
  if how ~= "allow" then
    is_busy, queued = survey(batch, job)
  end
  if is_busy and how == "replace" then
    replace(batch, job)
  elseif is_busy and queued >= QUEUE_SIZES[how] then
    records.set_trouble(batch, row, "stuck")
    local reason = how == "queue" and "the queue was full" or overlap.REASON
    return attempts.give_up(batch, job, run, "skipped", reason)
  end
  if is_busy and how == "queue" then
    records.set_trouble(batch, row, "stuck")
  elseif row.trouble and run.source == "schedule" then
    records.set_trouble(batch, row, nil)
  end
  local is_listed = how ~= "allow" or run.mark == "late"
  if is_listed then
    runs.join_overlap(run)
  end
  local is_free = not is_busy and (is_listed or row.ready == 0) and may_start(batch, job, run)
  if is_free and claims.room(batch, job, 1) > 0 then
    return claims.start(batch, job, run)
  end
  runs.set_status(batch, run, is_listed and "queued" or "ready", batch.now)
  if is_busy then
    overlap.resume(batch, job)
  end
end

---Drops the runs that have ended from the list.
---@param row evhost.storage.JobRow
---@return integer? wake when some host may be able to start one of the others
function overlap.tidy(row)
  local open, kept, wake = row.open or NONE, 0, nil
  for i = 1, #open do
    local run = open[i]
    local status = run.status
    open[i] = nil
    if status ~= "ended" then
      kept = kept + 1
      open[kept] = run
      local time = (status == "queued" or status == "ready") and 0 or run.ready
      wake = time and math.min(wake or time, time) or wake
    end
  end
  return wake
end

return overlap
