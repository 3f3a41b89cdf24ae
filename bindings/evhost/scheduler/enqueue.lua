-- Adds enqueued runs, and brings back those that have failed.
local loading = require "evhost.scheduler.loading"
local queries = require "evhost.storage.queries"
local records = require "evhost.scheduler.records"
local runs = require "evhost.scheduler.runs"

local enqueue = {}

---@class evhost.scheduler.EnqueueOptions
---@field after? integer
---@field at? integer
---@field due? integer of the occurrence that it stands for
---@field priority? integer
---@field key? string
---@field unique_for? integer
---@field replace? boolean
---@field lock? string

---@param batch evhost.scheduler.Batch
---@param options evhost.scheduler.EnqueueOptions
---@return integer
local function time_of(batch, options)
  return math.max(options.at or batch.now + (options.after or 0), batch.now)
end

---@param run evhost.storage.Run
---@param payload? string
---@param options evhost.scheduler.EnqueueOptions
local function describe(run, payload, options)
  run.payload, run.priority = payload, options.priority or run.priority
  run.unique_for = options.unique_for or run.unique_for
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param payload? string
---@param options evhost.scheduler.EnqueueOptions
---@return evhost.storage.Run
local function new_run(batch, job, payload, options)
  local run = runs.add(batch, job, "enqueued", options.due or time_of(batch, options))
  describe(run, payload, options)
  run.key, run.lock = options.key, options.lock
  return run
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param payload? string
---@param options evhost.scheduler.EnqueueOptions
---@return integer id
---@return boolean is_new
function enqueue.add(batch, job, payload, options)
  local holders = options.key and loading.key(batch, job, options.key)
  local first, last = holders and holders.runs[1], holders and holders.runs[#holders.runs]
  if not (first and last) then
    local kept = holders and holders.kept
    if kept and kept.expires > batch.now then
      return kept.run, false
    end
    local run = new_run(batch, job, payload, options)
    runs.ready_at(batch, run, time_of(batch, options))
    table.insert(holders and holders.runs or {}, run)
    return run.id, true
  elseif not options.replace then
    return first.id, false
  elseif last.attempt > 0 then
    local successor = new_run(batch, job, payload, options)
    last.successor = successor.id
    batch:save_run(last)
    table.insert(assert(holders).runs, successor)
    return successor.id, true
  end
  describe(last, payload, options)
  last.due = time_of(batch, options)
  batch:write(queries.replace_run, last, last)
  batch:save_run(last)
  if last == first then
    if last.turn then -- a run that is not ready has no claim to its lock
      last.turn, batch.lock_names[last.lock] = nil, true
    end
    runs.ready_at(batch, last, last.due)
  end
  return last.id, false
end

---Forgets the steps from `from` on. A value that was sent is never lost, and is received again.
---@param batch evhost.scheduler.Batch
---@param steps evhost.storage.Step[]
---@param from integer a position
---@return evhost.storage.Step[] kept
local function forget_steps(batch, steps, from)
  local kept = {}
  for _, step in ipairs(steps) do
    if not step.position or step.position < from then
      kept[#kept + 1] = step
    elseif step.kind == "receive" and step.value then
      step.position = nil
      batch:write(queries.save_step, step, step)
    else
      batch:write(queries.delete_step, step)
    end
  end
  return kept
end

---@param batch evhost.scheduler.Batch
---@param step evhost.storage.Step a call that failed, or whose caller was cancelled
local function retry_callee(batch, step)
  local found = batch:one(queries.run, { id = step.callee })
    or batch:one(queries.last_record, { id = step.callee })
  local job = found and loading.job(batch, found.job)
  local callee = job
    and (loading.run(batch, job, step.callee) or enqueue.retry(batch, job, step.callee))
  if callee then
    callee.has_callers = callee.has_callers or 1
    batch:save_run(callee)
    step.status, step.error, step.finished = "waiting", nil, nil
    batch:write(queries.save_step, step, step)
  elseif found and found.status == "ok" then -- it has been retried by itself
    step.status, step.error, step.value = "ok", nil, found.result
    batch:write(queries.save_step, step, step)
  else
    batch:write(queries.delete_step, step) -- so that the call is made afresh
  end
end

---Lets a failed or cancelled run go on.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param id integer
---@param from? string the first step to do again
---@return evhost.storage.Run? run
---@return string? problem
function enqueue.retry(batch, job, id, from)
  if loading.run(batch, job, id) then
    return nil, ("run %d has not ended"):format(id)
  end
  local past = batch:fetch(queries.records_of_run, { { id = id } })
  local last = past[#past]
  if not last or last.job ~= job.id then
    return nil, ("job '%s' has no run %d"):format(job.name, id)
  elseif last.status == "failed" and last.attempt == 0 then
    return nil, ("run %d stands for a bad row of evhost_inbox: insert a good one"):format(id)
  elseif last.status == "ok" or last.attempt == 0 and last.status ~= "cancelled" then
    return nil, ("run %d has neither failed nor been cancelled"):format(id)
  end
  local holders = last.key and loading.key(batch, job, last.key)
  local kept = holders and holders.kept and holders.kept.expires > batch.now and holders.kept.run
  local holder = holders and (holders.runs[1] and holders.runs[1].id or kept)
  if holder and holder ~= id then
    return nil, ("run %d has the key '%s'"):format(holder, last.key)
  end
  local steps = last.has_steps and batch:fetch(queries.steps, { { id = id } }) or {}
  local position = not from and math.maxinteger
  for _, step in ipairs(steps) do
    position = step.name == from and step.position or position
  end
  if not position then
    return nil, ("run %d has no step '%s'"):format(id, from)
  end

  local run = runs.add(batch, job, last.source, last.due, id)
  run.attempt = last.started and last.attempt or math.max(last.attempt - 1, 0)
  run.priority, run.payload, run.has_steps = last.priority or 0, last.payload, last.has_steps
  run.key, run.unique_for, run.lock, run.records = last.key, last.unique_for, last.lock, #past
  table.insert(holders and holders.runs or {}, run)
  for _, record in ipairs(past) do
    record.has_steps = nil
    records.move(batch, job, record, "open")
  end
  runs.make_ready(batch, run, batch.now)
  for _, step in ipairs(forget_steps(batch, steps, position)) do
    if step.kind == "call" and step.status ~= "ok" then
      retry_callee(batch, step)
    end
  end
  return run
end

return enqueue
