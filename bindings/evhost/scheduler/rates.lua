-- `rate`: a row for each start of the last period, so that the limit holds for any such period.
local queries = require "evhost.storage.queries"

local rates = {}

-- A run starts some time after its claim. Until its host has said when, or it has ended, it counts
-- in every period, or two periods' starts could come closer together than their claims.
local UNKNOWN = 1 << 62

-- Far below the limit, old starts are still cleared out after so many new ones.
local CLEAR_EVERY = 1000

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param wanted integer
---@return integer room
function rates.room(batch, job, wanted)
  local row, policy = job.row, job.policy
  local used = row.rate_used or 0
  if used + wanted <= policy.rate and used % CLEAR_EVERY + wanted < CLEAR_EVERY then
    return wanted
  end
  local period = { { id = job.id, time = batch.now - policy.per } }
  local expired = batch:ask(queries.expire_starts, period)
  local first = batch:fetch(queries.first_start, period)[1]
  if first and first.time > batch.now and first.time < UNKNOWN then -- the clock was set back
    batch:write(queries.clamp_starts, { id = job.id, time = batch.now, upto = UNKNOWN })
    first.time = batch.now
  end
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
  if batch.noted_starts[run] then -- its last pass's start must not be taken for this one's
    batch:flush()
  end
  row.rate_used = (row.rate_used or 0) + 1
  batch:save_job(row)
  batch:write(queries.add_start, { job = run.job, run = run.id, time = UNKNOWN })
end

---Only the first word of a pass's start counts.
---@param batch evhost.scheduler.Batch
---@param run evhost.storage.Run
---@param time integer when it really started, or the latest that it can have
function rates.note_start(batch, run, time)
  local start = { job = run.job, run = run.id, time = UNKNOWN }
  start.started = math.min(math.max(time, run.since), batch.now)
  if not batch.noted_starts[run] then
    batch.noted_starts[run] = true
    batch:write(queries.correct_start, start)
    batch:save_progress(assert(run.row)) -- which has the other hosts look again
  end
end

return rates
