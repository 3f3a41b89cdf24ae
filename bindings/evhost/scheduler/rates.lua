-- `rate`: a row for each start of the last period, so that the limit holds for any such period.
local queries = require "evhost.storage.queries"

local rates = {}

-- A run starts a little after its claim. It counts as starting this much later until its host has
-- said when it did, or two periods' starts could come closer together than their claims.
local PROVISIONAL = 5000000

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param wanted integer
---@return integer room
function rates.room(batch, job, wanted)
  local row, policy = job.row, job.policy
  if (row.rate_used or 0) + wanted <= policy.rate then
    return wanted
  end
  local period = { { id = job.id, time = batch.now - policy.per } }
  local expired = batch:ask(queries.expire_starts, period)
  local first = batch:fetch(queries.first_start, period)[1]
  if expired[1] then
    row.rate_used = row.rate_used - #expired
    batch:save_job(row)
  end
  local room = policy.rate - (row.rate_used or 0)
  if room < wanted then
    batch:wake(job, (first and first.time or batch.now) + policy.per)
  end
  return math.min(wanted, room)
end

---@param batch evhost.scheduler.Batch
---@param run evhost.storage.Run
function rates.note_claim(batch, run)
  local row = assert(run.row)
  row.rate_used = (row.rate_used or 0) + 1
  batch:save_job(row)
  batch:write(queries.add_start, { job = run.job, run = run.id, time = run.since + PROVISIONAL })
end

---@param batch evhost.scheduler.Batch
---@param run evhost.storage.Run
---@param time integer when it really started
function rates.note_start(batch, run, time)
  local start = { job = run.job, run = run.id, time = run.since + PROVISIONAL }
  start.started = math.max(time, run.since)
  batch:write(queries.correct_start, start)
  batch:save_progress(assert(run.row)) -- which has the other hosts look again
end

---After the clock was set back, starts would otherwise count for as much longer.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
function rates.follow_clock(batch, job)
  batch:write(queries.clamp_starts, { id = job.id, time = batch.now })
end

return rates
