-- What each kind of message does to a job. One with a ticket is answered with what it returns.
local attempts = require "evhost.scheduler.attempts"
local declarations = require "evhost.scheduler.declarations"
local enqueue = require "evhost.scheduler.enqueue"
local gaps = require "evhost.scheduler.gaps"
local history = require "evhost.storage.history"
local loading = require "evhost.scheduler.loading"
local output = require "evhost.storage.output"
local pruning = require "evhost.scheduler.pruning"
local queries = require "evhost.storage.queries"
local rates = require "evhost.scheduler.rates"
local records = require "evhost.scheduler.records"
local runs = require "evhost.scheduler.runs"
local steps = require "evhost.scheduler.steps"
local timetables = require "evhost.scheduler.timetable"

---@class evhost.scheduler.Call
---@field job string
---@field payload? string
---@field options evhost.scheduler.EnqueueOptions
---@field waits boolean

---Which fields it has depends on its kind. Times are by this machine's clock.
---@class evhost.scheduler.Message
---@field kind string
---@field ticket? integer
---@field id? integer of a run
---@field claim? integer the host id under which an attempt of it was claimed
---@field ref? integer|string a run's id or key
---@field time? integer
---@field status? evhost.JobStatus|"suspended"
---@field started? integer
---@field error? string
---@field output? evhost.storage.NewOutput
---@field state? string
---@field result? string
---@field delay? integer|false
---@field name? string of a step
---@field names? string[] of the steps that it needs to have read
---@field step_kind? string
---@field position? integer
---@field value? string
---@field took? integer
---@field call? evhost.scheduler.Call
---@field payloads? (string|false)[]
---@field options? evhost.scheduler.EnqueueOptions
---@field reason? string
---@field record? evhost.storage.Record

local read = {}

local NO_OPTIONS = {}

-- So many new runs are written at a time.
local ENQUEUE_STEP = 5000

---Takes over the runs of hosts that are gone.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
function read.sweep(batch, job)
  local row = job.row
  if row.unfinished == 0 or batch.draining or job.mode ~= "scheduled" and job.mode ~= "manual" then
    return
  end
  local hosted = row.unfinished > row.overlapping
    and loading.runs(batch, queries.hosted_runs, { row })
  for _, list in ipairs { row.open or {}, hosted or {} } do
    for _, run in ipairs(list) do
      if run.host ~= 0 and run.status ~= "ended" and not batch.alive[run.host] then
        attempts.rescue(batch, job, run)
      end
    end
  end
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param message evhost.scheduler.Message
function read.declare(batch, job, message)
  local row = job.row
  declarations.declare(batch, job, math.min(message.time + batch.skew, batch.now))
  if message.reason then -- the state has been replaced, perhaps by one that lacks what has run
    declarations.forgo_stored(batch, job, batch.now - row.jitter, "missed", message.reason)
  end
  if row.jitter > 0 and row.cursor then
    batch:emit("begins", job.name, math.min(row.cursor, message.time))
  end
  read.sweep(batch, job)
end

---A job that is cancelled as its host shuts down has not left the script.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
function read.cancel(batch, job)
  local row = job.row
  if job.mode == "cancelled" and row.host == batch.host and not batch.draining then
    row.host = 0
    batch:save_job(row)
    declarations.drop_runs(batch, job, "the job was cancelled")
  end
end

---The runs that this host was keeping for itself go to the others, or end with `evhost run`.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
function read.drain(batch, job)
  local hosted = loading.runs(batch, queries.hosted_runs, { job })
  for _, list in ipairs { job.row.open or {}, hosted } do
    for _, run in ipairs(list) do
      if run.host == batch.host and run.status ~= "running" and run.status ~= "ended" then
        runs.unpin(batch, run)
        if job.mode == "manual" and run.source ~= "enqueued" then
          attempts.give_up(batch, job, run, "skipped", attempts.SHUTTING_DOWN)
        end
      end
    end
  end
end

---The clock was set back, which must not lengthen a wait for a retry.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
function read.set_back(batch, job)
  local row = job.row
  local wanted = { row.next_ready and { id = job.id, time = batch.now } }
  for _, run in ipairs(loading.runs(batch, queries.future_retries, wanted)) do
    runs.set_status(batch, run, "retrying", batch.now + run.ready - run.since)
  end
end

---The run, if this host still has the attempt that the message is from. One that another host has
---since recorded as interrupted stays so.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param message evhost.scheduler.Message
---@return evhost.storage.Run?
local function own_run(batch, job, message)
  local run = message.claim == batch.host and loading.run(batch, job, message.id)
  return run and run.status == "running" and run.host == batch.host and run or nil
end

---Wraps the reader of a message that only an attempt's own host may send.
---@param reader function gets the batch, the run and the message
local function from_attempt(reader)
  return function(batch, job, message)
    local run = own_run(batch, job, message)
    if run then
      return reader(batch, run, message)
    end
    return nil, "this attempt has been given up"
  end
end

read.step = from_attempt(steps.save_result)
read.await = from_attempt(steps.await)

read.started = from_attempt(function(batch, run, message)
  rates.note_start(batch, run, message.time + batch.skew)
end)

read.progress = from_attempt(function(batch, run, message)
  output.append(batch, run, message.output)
end)

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param message evhost.scheduler.Message
function read.finish(batch, job, message)
  local run, status, new_output = own_run(batch, job, message), message.status, message.output
  batch.seen_runs[#batch.seen_runs + 1] = batch.declared.runs[message.id]
  if not run then
    return
  elseif new_output then
    output.append(batch, run, new_output)
  end
  local took, is_first_pass = message.time - (message.started or message.time), not run.used
  local began = math.max(run.since, (message.started or message.time) + batch.skew)
  if is_first_pass then
    run.started = message.started and began
  end
  if status == "suspended" and run.mark ~= "cancelled" and run.mark ~= "replaced" then
    run.used = (run.used or 0) + took
    return steps.suspend(batch, run, message.names)
  end
  local record = attempts.record(batch, run, status --[[@as evhost.JobStatus]], message.error)
  if status == "suspended" then
    record.status, record.error = "interrupted", attempts.REPLACED
  end
  record.attempt, record.finished, record.result = run.attempt, began + took, message.result
  if new_output and new_output.position == 0 and not new_output.tail then
    record.output = new_output.head
  end
  if message.state and run.mark ~= "cancelled" then
    batch:write(queries.save_job_state, { job = job.id, value = message.state }, job)
    job.row.has_state = 1
    batch:save_job(job.row)
  end
  attempts.finish(batch, job, run, record, message.delay)
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param message evhost.scheduler.Message
function read.enqueue(batch, job, message)
  local ids, options, is_new = {}, message.options or NO_OPTIONS, false
  for i, payload in ipairs(message.payloads) do
    ids[i], is_new = enqueue.add(batch, job, payload or nil, options)
    if i % ENQUEUE_STEP == 0 then
      batch:send_so_far()
    end
  end
  return { ids = ids, is_new = is_new }
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
function read.inbox(batch, job)
  batch.has_more_inbox = require "evhost.scheduler.inbox"(batch, job) or batch.has_more_inbox
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param message evhost.scheduler.Message
function read.cancel_run(batch, job, message)
  local run = loading.referenced(batch, job, message.ref)
  if run then
    attempts.cancel(batch, job, run)
  end
  return run ~= nil
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param message evhost.scheduler.Message
function read.retry(batch, job, message)
  local run, problem = enqueue.retry(batch, job, message.ref --[[@as integer]], message.name)
  return { problem = not run and problem or nil }
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param message evhost.scheduler.Message
function read.send(batch, job, message)
  local run = loading.referenced(batch, job, message.ref)
  if not run then
    return false
  end
  return steps.send(batch, run, message.names[1], message.value)
end

---Gives the id of the run, which the engine then hears the end of; false if it is gone.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param message evhost.scheduler.Message
function read.wait(batch, job, message)
  local run = loading.referenced(batch, job, message.ref)
  if run then
    runs.await(batch, run)
    return run.id
  end
  batch:flush()
  local record = history.final_record(batch.db, job.id, message.ref)
  if record then
    records.report(batch, job, record, "elsewhere", true)
  end
  return record ~= nil and record.run
end

---Another host has done something to a run that this one is running, or waiting for.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param message evhost.scheduler.Message
function read.notice(batch, job, message)
  local run = loading.run(batch, job, message.id)
  if not run then
    read.wait(batch, job, { kind = "wait", ref = message.id })
  elseif run.status == "running" and run.host == batch.host and message.names then
    local step = loading.step(batch, run.id, message.names[1])
    if step then
      batch:emit("step", run.id, step.name, steps.for_engine(batch, step))
    end
  elseif run.status == "running" and (run.mark == "cancelled" or run.mark == "replaced") then
    attempts.stop(batch, run, run.mark --[[@as "cancelled"|"replaced"]])
  elseif not message.names then -- it has ended, and has been retried since
    runs.await(batch, run)
  end
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param message evhost.scheduler.Message
function read.pause(batch, job, message)
  local row = job.row
  local was_paused = row.paused and (row.paused_until or math.maxinteger) > batch.now
  if row.paused and not was_paused then
    declarations.resume(batch, job, row.paused_until)
  end
  row.paused, row.pause_reason = row.paused or batch.now, message.reason
  row.paused_until = message.delay and batch.now + message.delay or nil
  batch:save_job(row)
  batch:notify(-1, job.id)
  return not was_paused
end

---It also tells a job that waits for the clock that the clock is right.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
function read.resume(batch, job)
  local row = job.row
  local was_paused, is_ahead = row.paused ~= nil, timetables.is_ahead(row, batch.now)
  if was_paused then
    declarations.resume(batch, job, math.min(row.paused_until or batch.now, batch.now))
  elseif is_ahead then
    row.cursor = batch.now
    gaps.clear(batch, row)
    batch:save_job(row)
  end
  batch:notify(-1, job.id)
  return was_paused or is_ahead
end

---A record has been held for long enough.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param message evhost.scheduler.Message
function read.expire(batch, job, message)
  local record = batch:one(queries.last_record, { id = message.record.run })
  if not (record and record.held_until and record.held_until < batch.now) then
    return
  elseif record.kind == "held" then
    return records.move(batch, job, record, records.final_kind(record))
  end
  pruning.delete(batch, queries.delete_record, { record })
end

---Records what a job still owed when it left the script.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
function read.abandon(batch, job)
  local row = job.row
  if job.mode ~= "other" or batch.alive[row.host] then
    return
  end
  for _, run in ipairs(row.open or {}) do
    if run.host ~= 0 and run.source ~= "enqueued" and not batch.alive[run.host] then
      attempts.rescue(batch, job, run)
    end
  end
  declarations.drop_runs(batch, job, history.UNDECLARED)
  if timetables.is_one_shot(row.schedule) and row.host ~= 0 then
    declarations.forgo_stored(batch, job, batch.now - row.jitter, "missed", history.UNDECLARED)
  end
end

---Deletes a one-shot job that ended long ago.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
function read.purge(batch, job)
  local row = job.row
  if row.done and row.unfinished == 0 and job.mode == "other" then
    table.insert(batch.forgotten, job)
  end
end

-- A trigger is read last, when the runs that have ended are out of its way.
function read.trigger() end

-- Holding the job's lock is all that is asked for.
function read.look() end

return read
