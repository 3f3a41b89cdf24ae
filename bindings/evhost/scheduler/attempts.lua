-- The life of an occurrence once it is due: overlap, attempts, retries and its record.
-- Everything here runs inside a transaction, and changes only the row and the batch.
local history = require "evhost.storage.history"
local rows = require "evhost.storage.row"
local pack = require("evhost.thread").pack

local attempts = {}

local MAX_QUEUE = 100
local REPLACED = "replaced by a newer run"
attempts.OVERLAP = "the previous run had not ended"
attempts.TOO_LATE = "it was later than max_late"
attempts.SHUTTING_DOWN = "the host was shutting down"

---A run that nothing has held up is never too late.
attempts.LEAST_MAX_LATE = 1000000

---Tells the host that an attempt or an occurrence has ended.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param row evhost.storage.Row
---@param ticket integer
---@param retry_in integer|false how soon it is tried again, if it is
---@param values any[]
---@param at integer where the record begins in `values`
local function tell(batch, job, row, ticket, retry_in, values, at)
  local events = batch.events
  -- stylua: ignore
  events[#events + 1] = pack("ended", job.name, ticket, retry_in, row.previous, row.state,
    table.unpack(values, at + 1, at + 10))
  if values[at + 7] and not retry_in then
    row.previous = values[at + 1]
  end
end

---Records occurrences that will not be started.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param row evhost.storage.Row
---@param status "skipped"|"missed"
---@param reason string
---@param ticket integer
---@param due integer
---@param last_due? integer
---@param count? integer
function attempts.forgo(batch, job, row, status, reason, ticket, due, last_due, count)
  count = count or 1
  -- stylua: ignore
  local at = history.append(batch.records, job.id, row, status, due, count > 1 and last_due, count,
    0, ticket ~= 0, false, batch.now, reason, false)
  tell(batch, job, row, ticket, false, batch.records, at)
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param row evhost.storage.Row
---@param entry evhost.scheduler.Entry
local function start(batch, job, row, entry)
  entry.phase, entry.host, entry.since = "running", batch.host, batch.now
  entry.attempt = entry.attempt + 1
  local events, started = batch.events, batch.started
  events[#events + 1] =
    pack("start", job.name, entry.serial, entry.due, entry.attempt, entry.ticket ~= 0, row.state)
  started[#started + 1] = job
end

---Between half and all of the doubled back-off, so that failures drift apart.
---@param policy evhost.scheduler.Policy
---@param attempt integer
---@return integer
local function backoff(policy, attempt)
  local longest = math.min(policy.backoff * 2.0 ^ math.min(attempt - 1, 64), policy.max_backoff)
  return math.floor(longest * (1 + math.random()) / 2)
end

---A ticket means something only to the host that gave it.
---@param batch evhost.scheduler.Batch
---@param entry evhost.scheduler.Entry
---@return integer
local function ticket_of(batch, entry)
  return (entry.host == batch.host or entry.ticket == 0) and entry.ticket or -1
end

---Records the end of a running attempt, and decides whether there will be another.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param row evhost.storage.Row
---@param entry evhost.scheduler.Entry
---@param status evhost.JobStatus
---@param started integer|false
---@param finished integer
---@param problem string|false
---@param output string|false
function attempts.finish(batch, job, row, entry, status, started, finished, problem, output)
  -- stylua: ignore
  local at = history.append(batch.records, job.id, row, status, entry.due, false, 1, entry.attempt,
    entry.ticket ~= 0, started, finished, problem, output)
  local ticket, retry_in = ticket_of(batch, entry), nil
  local by_shutdown = status == "interrupted" and batch.draining and entry.mark ~= "replaced"
  -- A foreground run that its user stops is over; any other is dealt with after the restart.
  local given_up = entry.mark == "replaced" or by_shutdown and job.mode == "manual"
  entry.phase, entry.since, entry.output = "gone", batch.now, ""
  if started and status ~= "ok" and entry.attempt <= job.policy.retries and not given_up then
    local delay = backoff(job.policy, entry.attempt)
    entry.phase, entry.ready, retry_in = "waiting", batch.now + delay, delay
  elseif by_shutdown and not given_up then
    entry.phase, entry.ready = "untold", row.last
    table.insert(batch.events, pack("left", job.name, table.unpack(batch.records, at + 1, at + 10)))
    return
  end
  tell(batch, job, row, ticket, retry_in or false, batch.records, at)
end

---Takes over what hosts that are gone have left behind.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param row evhost.storage.Row
function attempts.inherit(batch, job, row)
  for _, entry in ipairs(row.open) do
    if not batch.alive[entry.host] and entry.phase ~= "gone" then
      entry.host, entry.ticket = batch.host, ticket_of(batch, entry)
      if entry.phase == "running" then
        local output = entry.output ~= "" and entry.output
        -- stylua: ignore
        attempts.finish(batch, job, row, entry, "interrupted", entry.since, batch.now,
          history.HOST_DIED, output)
      elseif entry.phase == "untold" then
        entry.phase = "gone"
        local values = history.fetch(batch.db, job.id, entry.ready, entry.ready)
        if #values > 0 then
          tell(batch, job, row, entry.ticket, false, values, 1)
        end
      end
    end
  end
end

---@param row evhost.storage.Row
---@return boolean
function attempts.any_open(row)
  local open = row.open
  for i = 1, #open do
    if open[i].phase ~= "gone" then
      return true
    end
  end
  return false
end

---@param entry evhost.scheduler.Entry
---@return boolean
function attempts.is_open(entry)
  return entry.phase ~= "gone" and entry.phase ~= "untold"
end

---The oldest occurrence that has not ended.
---@param row evhost.storage.Row
---@return evhost.scheduler.Entry?
function attempts.current(row)
  local open = row.open
  for i = 1, #open do
    if attempts.is_open(open[i]) then
      return open[i]
    end
  end
  return nil
end

---A manual run stays with its host, where somebody may be waiting for it.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param row evhost.storage.Row
---@param entry evhost.scheduler.Entry
---@return boolean
function attempts.may_start(batch, job, row, entry)
  if batch.draining then
    return false
  elseif entry.ticket > 0 then
    return entry.host == batch.host
  end
  return job.mode == "scheduled" and row.paused == 0
end

---Whether an open entry stands in a new run's way. One that waits for a pause to end, or for a
---service to be started, does not: it could keep manual runs out for ever.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param row evhost.storage.Row
---@param entry evhost.scheduler.Entry
---@return boolean
local function is_in_the_way(batch, job, row, entry)
  if entry.phase == "running" or entry.ticket > 0 then
    return true
  end
  return row.paused == 0 and (job.mode ~= "manual" or batch.scheduling[row.host] == true)
end

---Ends an occurrence that is not running. If it has had an attempt, that was its last.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param row evhost.storage.Row
---@param entry evhost.scheduler.Entry
---@param status "skipped"|"missed" if it has had none
---@param reason string
local function give_up(batch, job, row, entry, status, reason)
  entry.phase = "gone"
  if entry.attempt == 0 then
    return attempts.forgo(batch, job, row, status, reason, entry.ticket, entry.due)
  end
  local values = history.last_attempt(batch.db, batch.records, job.id, row)
  if values[3] ~= entry.due or values[6] ~= entry.attempt then -- pruned, or not the latest
    local manual, since = entry.ticket ~= 0 and 1 or 0, entry.since
    values = { 0, "failed", entry.due, false, 1, entry.attempt, manual, since, since, reason }
  end
  tell(batch, job, row, entry.ticket, false, values, 1)
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param row evhost.storage.Row
---@param entry evhost.scheduler.Entry
---@return boolean
local function has_expired(batch, job, row, entry)
  local delay = batch.now - entry.due - row.offset
  local is_ours = entry.phase == "queued" and entry.ticket == 0 and job.mode == "scheduled"
  return is_ours and delay > math.max(job.policy.max_late, attempts.LEAST_MAX_LATE)
end

---Starts the retries whose time has come, and the head of the queue.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param row evhost.storage.Row
function attempts.resume(batch, job, row)
  local open, allow, running, ahead = row.open, job.policy.overlap == "allow", false, false
  for i = 1, #open do
    running = running or open[i].phase == "running"
  end
  for i = 1, #open do
    local entry = open[i]
    local phase = entry.phase
    if phase == "waiting" and entry.since > batch.now then
      -- The clock was set back, which must not lengthen the wait.
      entry.since, entry.ready = batch.now, batch.now + entry.ready - entry.since
    end
    if has_expired(batch, job, row, entry) then
      give_up(batch, job, row, entry, "missed", attempts.TOO_LATE)
    elseif phase == "waiting" or phase == "queued" then
      local is_next = not running and (phase == "waiting" or not ahead)
      local free = not batch.lingering and (allow or is_next)
      local ready = phase == "queued" or entry.ready <= batch.now
      if free and ready and attempts.may_start(batch, job, row, entry) then
        start(batch, job, row, entry)
        running = true
      end
      ahead = ahead or is_in_the_way(batch, job, row, entry)
    end
  end
end

---Ends what was replaced, or given up with `evhost run`, before it could start, and stops what this
---host is running of the former.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param row evhost.storage.Row
function attempts.drop_unwanted(batch, job, row)
  local is_stopped = batch.draining and job.mode == "manual"
  for _, entry in ipairs(row.open) do
    local phase, ours = entry.phase, entry.host == batch.host
    local is_idle = phase == "waiting" or phase == "queued"
    if entry.mark == "replaced" and phase == "running" and ours then
      table.insert(batch.events, pack("stop", job.name, entry.serial, REPLACED))
    elseif entry.mark == "replaced" and is_idle and (ours or entry.ticket <= 0) then
      give_up(batch, job, row, entry, "skipped", REPLACED)
    elseif is_stopped and is_idle and ours and entry.ticket > 0 then
      give_up(batch, job, row, entry, "skipped", attempts.SHUTTING_DOWN)
    end
  end
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param row evhost.storage.Row
---@return boolean
local function is_busy(batch, job, row)
  local open = row.open
  for i = 1, #open do
    local entry = open[i]
    if attempts.is_open(entry) then
      if job.policy.overlap == "replace" or is_in_the_way(batch, job, row, entry) then
        return true
      end
    end
  end
  return batch.lingering
end

---@param row evhost.storage.Row
---@return integer
local function queue_length(row)
  local length = 0
  for _, entry in ipairs(row.open) do
    length = length + (entry.phase == "queued" and 1 or 0)
  end
  return length
end

---Starts, queues or skips an occurrence, as `overlap` says.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param row evhost.storage.Row
---@param due integer
---@param ticket integer
---@return evhost.scheduler.Entry? entry unless it was skipped
function attempts.admit(batch, job, row, due, ticket)
  local overlap = job.policy.overlap
  local busy = overlap ~= "allow" and is_busy(batch, job, row)
  if busy and overlap == "skip" then
    return attempts.forgo(batch, job, row, "skipped", attempts.OVERLAP, ticket, due)
  elseif busy and overlap == "queue" and queue_length(row) >= MAX_QUEUE then
    return attempts.forgo(batch, job, row, "skipped", "the queue was full", ticket, due)
  elseif busy and overlap == "replace" then
    for _, entry in ipairs(row.open) do
      entry.mark = "replaced"
    end
    attempts.drop_unwanted(batch, job, row)
  end
  local entry = rows.add_entry(row, "queued", batch.host, ticket, due, batch.now)
  if busy then
    attempts.resume(batch, job, row)
  else
    start(batch, job, row, entry)
  end
  return entry
end

return attempts
