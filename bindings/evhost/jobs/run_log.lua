-- What the log says of jobs. Routine lines are rationed, so that a fast job cannot flood it.
local ev = require "evhost"
local log = require "evhost.log"
local schedules = require "evhost.schedule"

local run_log = {}

local ROUTINE_A_SECOND = 100
local second, spent = 0, 0

---Whether there is room for a routine line: a start, an `ok`, or an occurrence that was not run.
---@param now number monotonic
---@return boolean
function run_log.has_room(now)
  if now // 1 ~= second then
    second, spent = now // 1, 0
  end
  spent = spent + 1
  if spent == ROUTINE_A_SECOND + 1 then
    log.info("too many runs to log each this second; the history has them all")
  end
  return spent <= ROUTINE_A_SECOND
end

---@param seconds number
---@return string
local function took(seconds)
  return seconds < 1 and ("%.0fms"):format(seconds * 1000) or ("%.1fs"):format(seconds)
end

---@param job evhost.jobs.Job
---@param time number
---@return string
local function date(job, time)
  return assert(schedules.zone(job.policy.zone)):format(time)
end

---@param run evhost.jobs.Run
function run_log.started(run)
  local late = run._source ~= "enqueued" and ev.time() - run.due - run._job.policy.jitter / 1e6 > 2
  local detail = run._used and " again, after a suspension"
    or run.attempt > 1 and ", attempt " .. run.attempt
    or run.manual and " by hand"
    or late and " late, for " .. run:date()
    or ""
  local which = run._source == "enqueued" and " run " .. run.id or ""
  log.info("started" .. which .. detail, { job = run.name })
end

---@param job evhost.jobs.Job
---@param record evhost.JobRecord
---@param retry_in? number
function run_log.ended(job, record, retry_in)
  local fields, status = { job = record.job }, record.status
  if status == "cancelled" or status == "snoozed" then
    local until_when = retry_in and " for " .. took(retry_in) or ""
    log.info(("run %d %s%s"):format(record.id, status, until_when), fields)
  elseif status == "ok" then
    log.info("ok in " .. took(record.finished - record.started), fields)
  elseif not record.started then
    local which = record.count == 1 and "the run due " or record.count .. " runs due from "
    log.warn(("%s %s%s: %s"):format(status, which, date(job, record.due), record.error), fields)
  else
    local text = status == "timeout" and record.error or status .. ": " .. record.error
    if retry_in then
      log.warn(("%s; attempt %d in %s"):format(text, record.attempt + 1, took(retry_in)), fields)
    else
      log.error(text --[[@as string]], fields)
    end
  end
end

return run_log
