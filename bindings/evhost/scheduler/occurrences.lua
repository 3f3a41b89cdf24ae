-- Moves a job's cursor along its schedule, so that each occurrence is started or recorded once.
local attempts = require "evhost.scheduler.attempts"
local gaps = require "evhost.scheduler.gaps"
local overlap = require "evhost.scheduler.overlap"
local queries = require "evhost.storage.queries"
local records = require "evhost.scheduler.records"
local runs = require "evhost.scheduler.runs"
local timetables = require "evhost.scheduler.timetable"

local occurrences = {}

local max, min = math.max, math.min
local SECOND, ON_TIME, NONE = 1000000, timetables.ON_TIME, {}

-- The host that runs a job knows best whether the run has ended. Others wait this long for it,
-- and look again at growing intervals, as it may be on its way out.
local OWNER_PATIENCE, FIRST_LOOK = SECOND, SECOND // 100

---Records all that is outstanding up to `upto` as not run.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param timetable evhost.scheduler.Timetable
---@param upto integer
---@param status "missed"|"skipped"
---@param reason string
function occurrences.forgo_until(batch, job, timetable, upto, status, reason)
  local row = job.row
  local first = timetable:next(row.cursor)
  if first and first <= upto then
    local count, last = timetable:count(row.cursor, upto)
    records.forgo(batch, job, status, reason, first, last, count)
    gaps.pass(batch, row, last --[[@as integer]])
  end
end

local forgo_until = occurrences.forgo_until

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param due integer
---@param mark? "late"
local function admit(batch, job, due, mark)
  local run = runs.add(batch, job, "schedule", due)
  job.row.cursor, run.mark = due, mark
  overlap.admit(batch, job, run)
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
local function boot(batch, job)
  local start = { job = job.id, service = batch.service, time = batch.now }
  if not batch.service or batch:one(queries.boot, start) then
    return
  end
  batch:write(queries.add_boot, start)
  batch:write(queries.prune_boots, start)
  if job.row.paused then
    records.forgo(batch, job, "skipped", "the job was paused", batch.now)
  else
    overlap.admit(batch, job, runs.add(batch, job, "schedule", batch.now))
  end
end

---@param batch evhost.scheduler.Batch
---@param start integer when an occurrence should have started
---@return boolean
local function on_time(batch, start)
  return start >= batch.awake_since and batch.now - start <= ON_TIME
end

---When a late run may start beside those that are open. If runs outlast the gap between
---occurrences, one at a time would never catch up, so two start for each gap.
---@param row evhost.storage.JobRow
---@param gap integer
---@param now integer
---@return integer
local function time_to_overlap(row, gap, now)
  local young, old, soonest = 0, 0, math.maxinteger
  for _, run in ipairs(row.open or NONE) do
    if run.status ~= "ended" and run.since + gap > now then
      young, soonest = young + 1, min(soonest, run.since + gap)
    elseif run.status ~= "ended" then
      old = old + 1
    end
  end
  return (young == 0 or young == 1 and old > 0) and now or soonest
end

---`catch_up = "all"`: the cursor stays behind until each occurrence has had its turn.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param timetable evhost.scheduler.Timetable
---@param due integer the oldest outstanding
---@param late boolean
---@return boolean waits for the current run to end
---@return integer? wake when it would wait no longer
local function run_in_turn(batch, job, timetable, due, late)
  local row, lingers =
    job.row, --[[@as evhost.storage.JobRow]]
    batch.declared.lingering[job]
  -- What comes due behind a late run is late too, also if that run has ended in this very step.
  for _, run in ipairs(row.open or NONE) do
    late = late or run.mark == "late"
  end
  local following = late and job.policy.overlap == "allow" and timetable:next(due)
  local gap = following and not lingers and following - due
  if late and (lingers or overlap.current(row)) then
    local wake = gap and time_to_overlap(row, gap, batch.now) or nil
    if wake ~= batch.now then
      return true, wake
    end
  end
  -- Lateness is handed on only to spare a run from `overlap`, or to keep a backlog in order.
  local is_handed_on = late and (not following or following <= batch.now - row.jitter)
  admit(batch, job, due, is_handed_on and "late" or nil)
  return is_handed_on, gap and time_to_overlap(row, gap, batch.now) or nil
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param timetable evhost.scheduler.Timetable
---@param upto integer the latest occurrence that may be dealt with
---@return integer? wake
---@return boolean? behind
local function account_until(batch, job, timetable, upto)
  local row, policy, now =
    job.row, --[[@as evhost.storage.JobRow]]
    job.policy,
    batch.now
  local due, offset = timetable:next(row.cursor), row.jitter
  if due and due <= upto then
    local current = row.overlapping > 0 and overlap.current(row)
    local delay = now - (due + offset)
    if current and current.status == "running" and current.host ~= batch.host then
      local owner = batch.alive[current.host]
      if
        policy.overlap ~= "allow"
        and delay < OWNER_PATIENCE
        and owner
        and owner.scheduling_since
      then
        return now + max(delay, FIRST_LOOK)
      end
    end
    local max_late = policy.max_late
    if delay > max_late and on_time(batch, due + offset) then
      max_late = max(max_late, attempts.LEAST_MAX_LATE)
    end
    if delay > max_late then
      local expired = min(upto, now - offset - max_late - 1)
      forgo_until(batch, job, timetable, expired, "missed", attempts.TOO_LATE)
      return now
    end
    local following = timetable:next(due)
    local several = following ~= nil and following <= upto
    if policy.catch_up == "all" then
      local late = several or not on_time(batch, due + offset)
      local waits, wake = run_in_turn(batch, job, timetable, due, late)
      if waits then
        return wake, true
      end
    elseif several and current and policy.overlap == "skip" and current.since <= due + offset then
      forgo_until(batch, job, timetable, upto, "skipped", overlap.REASON)
      records.set_trouble(batch, row, "stuck")
    else
      local last = several and select(2, timetable:count(row.cursor, upto)) or due
      local is_latest = upto == now - offset
      local starts = is_latest and (policy.catch_up == "last" or on_time(batch, last + offset))
      if several or not starts then
        local reason = "no host could start it in time"
        forgo_until(batch, job, timetable, starts and last - 1 or last, "missed", reason)
      end
      if starts then
        admit(batch, job, last)
      end
    end
    due = row.cursor == due and following or timetable:next(row.cursor)
  end
  return due and due + offset
end

---Deals with every occurrence that has come due.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param timetable evhost.scheduler.Timetable
---@return integer? wake when to do so again
---@return boolean? behind whether occurrences wait for the current run to end
function occurrences.account(batch, job, timetable)
  local row = job.row
  local upto = batch.now - row.jitter
  if timetable.kind == "reboot" then
    return boot(batch, job)
  elseif row.paused then
    local upcoming = timetable:next(upto)
    return upcoming and upcoming + row.jitter
  elseif row.cursor > batch.now then
    return gaps.account(batch, job, timetable, account_until)
  end
  return account_until(batch, job, timetable, upto)
end

return occurrences
