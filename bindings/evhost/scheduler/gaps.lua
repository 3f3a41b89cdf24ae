-- A job's cursor never goes back, so no clock can repeat an occurrence, or invent one from before
-- the job existed. But a clock that was far ahead leaves the cursor there. So the long stretches
-- that the cursor has passed without running anything are kept as gaps, each with a cursor of its
-- own, and while the clock is behind the job is scheduled inside them.
local queries = require "evhost.storage.queries"
local timetables = require "evhost.scheduler.timetable"

local gaps = {}

---Moves the cursor past occurrences that have not been run.
---@param batch evhost.scheduler.Batch
---@param row evhost.storage.JobRow
---@param upto integer
function gaps.pass(batch, row, upto)
  if upto - row.cursor > timetables.GREAT_STEP then
    local gap = { job = row.id, cursor = row.cursor, upto = upto }
    batch:write(queries.save_gap, gap, row.id .. " " .. upto)
    batch:write(queries.prune_gaps, gap, row.id)
    row.has_gaps = 1
    batch:save_job(row)
  end
  row.cursor = upto
  batch:save_progress(row)
end

local LATEST_RECORD = [[SELECT finished FROM evhost_history WHERE namespace = $namespace
  ORDER BY finished DESC LIMIT 1]]

---@type table<evhost.scheduler.Batch, integer>
local latest_times = setmetatable({}, { __mode = "k" })

---Gives a new job its cursor. If the state has seen a much later time, the clock may be about to
---be put right, and the job must not then catch up on the years before it existed.
---@param batch evhost.scheduler.Batch
---@param row evhost.storage.JobRow
---@param time integer
function gaps.begin(batch, row, time)
  local latest = latest_times[batch] or (batch:one(LATEST_RECORD, {}) or {}).finished or time
  latest_times[batch], row.cursor = latest, time
  if latest - batch.now > timetables.GREAT_STEP then
    batch:write(queries.save_gap, { job = row.id, cursor = time, upto = latest, is_open = 1 })
    row.cursor, row.has_gaps = latest, 1
  end
end

---Calls `advance` on the cursor that the job is scheduled by at `time`, which may be a gap's.
---@param batch evhost.scheduler.Batch
---@param row evhost.storage.JobRow
---@param time integer
---@param advance fun()
function gaps.with_cursor(batch, row, time, advance)
  local highest = row.cursor
  local gap = row.has_gaps
    and highest > time
    and batch:one(queries.next_gap, { id = row.id, time = time })
  if not (gap and gap.is_open) then
    return advance()
  end
  row.cursor = gap.cursor
  advance()
  gap.cursor, row.cursor = row.cursor, highest
  batch:write(queries.save_gap, gap, row.id .. " " .. gap.upto)
end

---@param batch evhost.scheduler.Batch
---@param row evhost.storage.JobRow
function gaps.clear(batch, row)
  if row.has_gaps then
    row.has_gaps = nil
    batch:ask(queries.delete_gaps, { row })
    batch:save_job(row)
  end
end

---Schedules a job whose cursor is ahead of the clock.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param timetable evhost.scheduler.Timetable
---@param account_until function see evhost.scheduler.occurrences
---@return integer? wake
---@return boolean? behind
function gaps.account(batch, job, timetable, account_until)
  local row = job.row
  local highest, upto = row.cursor, batch.now - row.jitter
  batch.is_behind_clock = batch.is_behind_clock or highest - batch.now > timetables.GREAT_STEP
  local gap = row.has_gaps
    and batch:one(queries.next_gap, { id = row.id, time = upto - timetables.ON_TIME })
  if not gap then
    return account_until(batch, job, timetable, upto)
  elseif gap.cursor > upto then
    return math.min(timetable:next(gap.cursor) or gap.upto, gap.upto) + row.jitter
  end
  -- What had passed before the gap was opened has its record, and is not caught up.
  local before = gap.is_open and gap.cursor
  row.cursor = before or math.max(gap.cursor, upto - timetables.ON_TIME)
  local wake, behind = account_until(batch, job, timetable, math.min(upto, gap.upto))
  local following = timetable:next(row.cursor)
  if not following or following > gap.upto then
    row.cursor, wake, behind = gap.upto, batch.now, false
  end
  gap.cursor, gap.is_open, row.cursor = row.cursor, 1, highest
  if gap.cursor ~= before then
    batch:write(queries.save_gap, gap, row.id .. " " .. gap.upto)
  end
  return wake, behind
end

return gaps
