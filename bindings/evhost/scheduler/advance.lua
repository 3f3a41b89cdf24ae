-- What one transaction does to its jobs, in order. Any host may do it at any time.
local attempts = require "evhost.scheduler.attempts"
local claims = require "evhost.scheduler.claims"
local declarations = require "evhost.scheduler.declarations"
local events = require "evhost.scheduler.events"
local hand_on_locks = require "evhost.scheduler.locks"
local limits = require "evhost.scheduler.limits"
local loading = require "evhost.scheduler.loading"
local occurrences = require "evhost.scheduler.occurrences"
local overlap = require "evhost.scheduler.overlap"
local pruning = require "evhost.scheduler.pruning"
local queries = require "evhost.storage.queries"
local read = require "evhost.scheduler.messages"
local records = require "evhost.scheduler.records"
local runs = require "evhost.scheduler.runs"
local steps = require "evhost.scheduler.steps"
local timetables = require "evhost.scheduler.timetable"
local write_values = require "evhost.scheduler.values"

local max, min = math.max, math.min

-- How often a host looks whether a run elsewhere has ended, where nothing would tell it.
local POLL, SLOW_POLL = 250000, 5000000

local NONE = {}

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
local function read_messages(batch, job)
  local messages = batch.messages[job] or NONE
  for i = 1, #messages do
    local message = messages[i]
    local kind = message.kind
    local answer, problem = read[kind](batch, job, message)
    if kind == "finish" then
      batch:send_early()
    elseif kind == "trigger" then
      batch.triggered[job] = true
    else
      job.row.quiet_until = nil
      if message.ticket then
        batch:emit("answer", message.ticket, answer, problem)
      end
    end
  end
end

---A host that is shutting down leaves the run to the next, so that a hook's trigger is not lost.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param message evhost.scheduler.Message
local function trigger(batch, job, message)
  local run = runs.add(batch, job, "manual", batch.now)
  run.payload = message.value
  runs.await(batch, run)
  batch:emit("answer", message.ticket, run.id)
  if batch.draining and job.mode == "manual" then
    return attempts.give_up(batch, job, run, "skipped", attempts.SHUTTING_DOWN)
  elseif not batch.draining and job.mode ~= "elsewhere" then
    runs.pin(batch, job, run)
  end
  overlap.admit(batch, job, run)
end

---Hosts take turns at a job, and the others look a little later.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param time integer
local function wake_in_turn(batch, job, time)
  if batch.turns > 1 and (job.id + job.row.records) % batch.turns ~= batch.turn then
    time = time + max(0, min(claims.STAND_IN, (time - batch.now) // 2))
  end
  batch:wake(job, time)
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@return boolean has_more whether any occurrence is still to come
local function follow_schedule(batch, job)
  local row = job.row
  if row.quiet_until and row.quiet_until > batch.now then
    wake_in_turn(batch, job, row.quiet_until)
    return true
  end
  local timetable = timetables.of_job(job)
  row.quiet_until = nil
  if row.host ~= batch.host and not batch.alive[row.host] then
    declarations.take_over(batch, job)
  elseif not declarations.in_force(job) then
    -- A newer declaration holds for as long as its host lives.
    batch:wake(job, timetable and timetable:next(batch.now))
    return true
  end
  if row.paused_until and row.paused_until <= batch.now then
    declarations.resume(batch, job, row.paused_until)
  end
  batch:wake(job, row.paused_until)
  if not timetable then
    return true
  end
  local wake, behind = occurrences.account(batch, job, timetable)
  if wake and not behind and not row.paused and row.cursor <= batch.now then
    row.quiet_until = wake
  end
  if wake then
    wake_in_turn(batch, job, wake)
  end
  local current = behind and overlap.current(row)
  if current and current.host ~= batch.host then
    batch:wake(job, batch.now + (current.status == "running" and POLL or SLOW_POLL))
  end
  return wake ~= nil or behind or false
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
local function start_occurrences(batch, job)
  local row = job.row
  local is_scheduled = job.mode == "scheduled" and not batch.draining
  if row.unreported and (is_scheduled or job.mode == "manual" and not batch.draining) then
    records.report_owed(batch, job)
  end
  if row.overlapping > 0 and job.mode ~= "other" then
    local current = overlap.current(row)
    if current and current.host ~= 0 and not batch.alive[current.host] then
      read.sweep(batch, job)
    end
    overlap.resume(batch, job)
  end
  if is_scheduled then
    batch.done[job] = not follow_schedule(batch, job) or nil
  end
  local messages = batch.triggered[job] and batch.messages[job] or NONE
  for i = 1, #messages do
    if messages[i].kind == "trigger" then
      trigger(batch, job, messages[i])
    end
  end
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@return boolean
local function is_done(batch, job)
  local row = job.row
  if job.mode == "other" or job.mode == "cancelled" then
    return row.unfinished == 0 or not batch.declared.pinning[job]
  elseif batch.done[job] and row.unfinished > job.held and batch.db:getfd() then
    batch:wake(job, batch.now + (row.running > 0 and POLL or SLOW_POLL))
  end
  return batch.done[job] and row.unfinished == 0
end

---Says when this host, and when any host, should next look at the job.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
local function plan(batch, job)
  local row = job.row
  local wake, next_ready = row.open and overlap.tidy(row), row.next_ready
  if next_ready then
    wake = min(wake or next_ready, next_ready)
    if not batch.draining and (claims.takes_work(batch, job) or batch.declared.pinning[job]) then
      batch:wake(job, next_ready)
    end
  end
  wake = row.ready > 0 and 0 or wake
  -- Whoever ends one of the runs that fill it looks at the job anyway.
  wake = row.unreported and 0 or row.running < job.policy.concurrency and wake or nil
  if wake ~= row.wake then
    row.wake = wake
    batch:save_progress(row)
  end
  batch.has_news = batch.has_news or wake and batch:has_changed(row)
  batch.done[job] = is_done(batch, job) or nil
  if batch.done[job] and not row.done and row.unfinished == 0 then
    local timetable = timetables.is_one_shot(row.schedule) and timetables.of_row(row)
    if timetable and row.cursor and (row.host == 0 or not timetable:next(row.cursor)) then
      row.done = batch.now
      batch:save_job(row)
    end
  end
end

---@param batch evhost.scheduler.Batch
local function forget(batch)
  local latest
  for _, job in ipairs(batch.forgotten) do
    local timetable = timetables.is_one_shot(job.row.schedule) and timetables.of_row(job.row)
    if timetable and job.row.cursor and timetable.value <= job.row.cursor then
      latest = max(latest or timetable.value, timetable.value)
    end
  end
  pruning.forget(batch, batch.forgotten)
  if latest then
    batch:write(queries.forget_until, { time = latest })
  end
end

---@param batch evhost.scheduler.Batch whose jobs are locked and read
return function(batch)
  local jobs = batch.jobs
  loading.read_ahead(batch)
  for i = 1, #jobs do
    read_messages(batch, jobs[i])
  end
  steps.follow_calls(batch)
  for i = 1, #jobs do
    start_occurrences(batch, jobs[i])
    batch:send_early()
  end
  local held_back = claims.promote(batch)
  hand_on_locks(batch)
  claims.claim(batch, held_back)
  if batch.ended_callees[1] or batch.cancelled_callers[1] or next(batch.lock_names) then
    steps.follow_calls(batch)
    hand_on_locks(batch)
    batch:look_again()
  end
  limits.settle(batch)
  local details = events.read_details(batch) -- before pruning can take any
  pruning.prune(batch)
  for i = 1, #jobs do
    plan(batch, jobs[i])
  end
  for _, job in ipairs(batch.extra) do
    if batch.locked[job.id] then
      plan(batch, job)
      batch:wake(job, job.mode ~= "other" and batch.now or nil)
    end
  end
  forget(batch)
  batch:finish()
  events.describe(batch, details)
  write_values(batch)
  batch:flush()
end
