-- The saved steps of runs: results, sleeps, sent values and calls. Also suspension.
local attempts = require "evhost.scheduler.attempts"
local enqueue = require "evhost.scheduler.enqueue"
local loading = require "evhost.scheduler.loading"
local queries = require "evhost.storage.queries"
local runs = require "evhost.scheduler.runs"
local sizes = require "evhost.storage.sizes"

local steps = {}

-- The `has_callers` of a run that a call has found by its key, and so is not one caller's own.
local SHARED = 2

-- A pass replays every step. So while a run of many still waits for some, it lets news gather for
-- this many microseconds a step, or a wide fan-out would be replayed for each of its callees.
local MANY_STEPS, GATHER_A_STEP = 200, 100

---@param batch evhost.scheduler.Batch
---@param step evhost.storage.Step
local function save(batch, step)
  local name = step.run .. " " .. step.name
  batch.steps[name] = step
  batch:write(queries.save_step, step, name)
end

---@param batch evhost.scheduler.Batch
---@param run evhost.storage.Run
---@param name string
---@param kind string
---@return evhost.storage.Step
local function new_step(batch, run, name, kind)
  if not run.has_steps then
    run.has_steps = 1
    batch:save_run(run)
  end
  -- stylua: ignore
  return {
    run = run.id, name = name, job = run.job, kind = kind, status = "waiting",
    attempt = run.attempt, started = batch.now,
  }
end

---Ends a sleep or a wait for a value, if its time has come.
---@param batch evhost.scheduler.Batch
---@param step evhost.storage.Step
function steps.expire(batch, step)
  if step.status == "waiting" and step.ready and step.ready <= batch.now then
    step.status, step.finished = step.kind == "sleep" and "ok" or "timeout", batch.now
    save(batch, step)
  end
end

---A step as the engine gets it.
---@param batch evhost.scheduler.Batch
---@param step evhost.storage.Step
---@return evhost.jobs.SavedStep
function steps.for_engine(batch, step)
  local left = step.status == "waiting" and step.ready and step.ready - batch.now or nil
  -- stylua: ignore
  return {
    kind = step.kind, status = step.status, position = step.position, attempt = step.attempt,
    value = step.value, error = step.error, left = left,
  }
end

---@param batch evhost.scheduler.Batch
---@param run evhost.storage.Run
---@param message evhost.scheduler.Message
function steps.save_result(batch, run, message)
  local step = new_step(batch, run, message.name, "step")
  step.status, step.position = message.error and "failed" or "ok", message.position
  step.value, step.error = message.value, message.error
  step.started, step.finished = batch.now - message.took, batch.now
  save(batch, step)
end

---@param step evhost.storage.Step
---@param record? evhost.storage.Record the callee's last
---@param now integer
local function take_outcome(step, record, now)
  step.status, step.finished = record and record.status == "ok" and "ok" or "failed", now
  step.value = record and record.result
  step.error = step.status == "failed" and (record and record.error or "its run is gone") or nil
end

---The run, and all that wait for it through calls.
---@param batch evhost.scheduler.Batch
---@param run evhost.storage.Run
---@return evhost.storage.Run[]
local function with_callers(batch, run)
  local chain, is_listed = { run }, { [run.id] = true }
  for _, callee in ipairs(chain) do
    local callers = {}
    for _, step in
      ipairs(batch:fetch(queries.calls_of, { callee.has_callers and { run = callee.id } }))
    do
      if step.status == "waiting" and not is_listed[step.run] then
        callers[#callers + 1], is_listed[step.run] = { id = step.run }, true
      end
    end
    table.move(batch:fetch(queries.run, callers), 1, #callers, #chain + 1, chain)
  end
  return chain
end

---Why the callee could not end before the run, or one of that run's callers, has ended.
---@param batch evhost.scheduler.Batch
---@param run evhost.storage.Run
---@param job evhost.scheduler.Job the callee's
---@param options evhost.scheduler.EnqueueOptions
---@return string? problem
local function find_deadlock(batch, run, job, options)
  local is_exclusive = job.policy.is_exclusive
  if not (options.lock or options.key or is_exclusive) then
    return nil
  end
  local holder = options.key and loading.key(batch, job, options.key).runs[1]
  for _, caller in ipairs(with_callers(batch, run)) do
    local who, lock =
      caller == run and "this run" or ("its caller, run %d,"):format(caller.id), caller.lock
    if holder and holder.id == caller.id then
      return ("%s has the key '%s'"):format(who, options.key)
    elseif lock and (lock == options.lock or holder and lock == holder.lock) then
      return ("%s has the lock '%s'"):format(who, lock)
    elseif is_exclusive and caller.job == job.id and caller.in_overlap then
      return ("%s is of job '%s', whose runs do not overlap"):format(who, job.name)
    end
  end
  return nil
end

---@param batch evhost.scheduler.Batch
---@param run evhost.storage.Run
---@param step evhost.storage.Step
---@param call evhost.scheduler.Call
---@return string? problem
local function make_call(batch, run, step, call)
  local job = loading.job_named(batch, call.job)
  if not job then
    return ("no job named '%s'"):format(call.job)
  end
  local deadlock = call.waits and find_deadlock(batch, run, job, call.options)
  if deadlock then
    return "it would wait for ever: " .. deadlock
  end
  local id, is_new = enqueue.add(batch, job, call.payload, call.options)
  local callee = loading.run(batch, job, id)
  if is_new and run.pinned and job.mode == "manual" then
    -- `evhost run` has no service to rely on.
    runs.pin(batch, job, assert(callee))
  end
  step.callee = id
  if not call.waits then
    step.status, step.value, step.finished = "ok", tostring(id), batch.now
  elseif callee then
    callee.has_callers = is_new and 1 or SHARED
    batch:save_run(callee)
  else
    take_outcome(step, batch:one(queries.last_record, { id = id }), batch.now)
  end
  return nil
end

---Begins a sleep, a wait for a value or a call, or says how one that was begun stands.
---@param batch evhost.scheduler.Batch
---@param run evhost.storage.Run
---@param message evhost.scheduler.Message
---@return evhost.jobs.SavedStep?
---@return string? problem
function steps.await(batch, run, message)
  local name = message.names[1]
  local step = loading.step(batch, run.id, name)
  if not step or step.kind ~= message.step_kind and not step.position then
    step = new_step(batch, run, name, message.step_kind)
    step.ready = message.delay and batch.now + message.delay or nil
    local problem = message.call and make_call(batch, run, step, message.call)
    if problem then
      return nil, problem
    end
  end
  if not step.position then
    step.position = message.position
    save(batch, step)
  end
  steps.expire(batch, step)
  return steps.for_engine(batch, step)
end

---@param batch evhost.scheduler.Batch
---@param run evhost.storage.Run one that is to make another pass
---@param count integer of its steps, if it still waits for any; else 0
---@param deadline? integer of those
local function resume(batch, run, count, deadline)
  if count < MANY_STEPS then
    return runs.make_ready(batch, run, batch.now)
  end
  local time = math.min(deadline or math.maxinteger, batch.now + count * GATHER_A_STEP)
  runs.set_status(batch, run, "suspended", time)
end

---Lets a run know that a step which it waits for has been resolved.
---@param batch evhost.scheduler.Batch
---@param run evhost.storage.Run
---@param step evhost.storage.Step
local function wake(batch, run, step)
  if run.status == "suspended" then
    runs.make_ready(batch, run, batch.now)
  elseif run.status == "running" and run.host == batch.host then
    batch:emit("step", run.id, step.name, steps.for_engine(batch, step))
  elseif run.status == "running" then
    batch:notify(run.host, run.job, run.id, step.name)
  end
end

---@param batch evhost.scheduler.Batch
---@param run evhost.storage.Run
---@param name string
---@param value string
---@return boolean? is_taken
---@return string? problem
function steps.send(batch, run, name, value)
  local step = loading.step(batch, run.id, name)
  local is_open = not step or step.kind == "receive" and step.status == "waiting"
  if not is_open or run.mark == "cancelled" or step and step.ready and step.ready <= batch.now then
    return false
  end
  local is_awaited = step ~= nil
  local has_others = run.has_steps and not is_awaited
  if has_others and batch:one(queries.count_steps, run).count >= sizes.STEPS then
    return nil, ("a run can have at most %d steps and values"):format(sizes.STEPS)
  end
  step = step or new_step(batch, run, name, "receive")
  step.status, step.value, step.finished = "ok", value, batch.now
  save(batch, step)
  if is_awaited then
    wake(batch, run, step)
  end
  return true
end

---Sets a running attempt aside until one of the steps that it waits for is resolved.
---@param batch evhost.scheduler.Batch
---@param run evhost.storage.Run
---@param names string[] none if it is to go on as soon as it can
function steps.suspend(batch, run, names)
  local is_ready, deadline, count = not names[1], nil, 0
  for _, name in ipairs(names) do
    local step = loading.step(batch, run.id, name)
    if not step or step.status ~= "waiting" then
      is_ready = true
    else
      count = math.max(count, step.position or 0)
      deadline = step.ready and math.min(deadline or math.maxinteger, step.ready) or deadline
    end
  end
  attempts.let_go(batch, run)
  local job = batch.locked[run.job]
  if batch.draining and job.mode == "manual" and run.source ~= "enqueued" then
    -- A foreground run that its user stops is over.
    return attempts.give_up(batch, job, run, "skipped", attempts.SHUTTING_DOWN)
  elseif is_ready then
    return resume(batch, run, count, deadline)
  end
  runs.set_status(batch, run, "suspended", deadline)
end

---@param batch evhost.scheduler.Batch
---@param callers evhost.storage.Run[]
local function cancel_callees(batch, callers)
  local waited_for = {}
  for _, step in ipairs(batch:fetch(queries.steps, callers)) do
    waited_for[#waited_for + 1] = step.status == "waiting" and step.callee and { id = step.callee }
      or nil
  end
  for _, found in ipairs(batch:fetch(queries.run, waited_for)) do
    local job = loading.job(batch, found.job)
    local callee = job and loading.run(batch, job, found.id)
    if job and callee and callee.has_callers ~= SHARED then
      attempts.cancel(batch, job, callee)
    end
  end
end

---@param batch evhost.scheduler.Batch
---@param ended evhost.storage.Record[]
local function answer_callers(batch, ended)
  local record_of, callers = {}, {}
  for _, record in ipairs(ended) do
    record_of[record.run] = record
  end
  local calls, locked = batch:fetch(queries.calls_of, ended), #batch.extra
  for _, step in ipairs(calls) do
    callers[#callers + 1] = loading.job(batch, step.job) and { id = step.run } or nil
  end
  if #batch.extra > locked then -- another host could still change them while they were read
    calls = batch:fetch(queries.calls_of, ended)
  end
  loading.runs(batch, queries.run, callers)
  local suspended, of_id = {}, {}
  for _, step in ipairs(calls) do
    local job = batch.locked[step.job]
    if job and step.status == "waiting" then
      take_outcome(step, record_of[step.callee], batch.now)
      save(batch, step)
      local caller = loading.run(batch, job, step.run)
      if caller and caller.status ~= "suspended" then
        wake(batch, caller, step)
      elseif caller and not of_id[caller.id] then
        suspended[#suspended + 1], of_id[caller.id] = caller, caller
      end
    end
  end
  for _, found in ipairs(batch:fetch(queries.count_steps, suspended)) do
    local caller = of_id[found.run]
    resume(batch, caller, found.waiting > 0 and found.count or 0, caller.ready)
  end
end

---Passes cancellations down to callees, and outcomes up to callers.
---@param batch evhost.scheduler.Batch
function steps.follow_calls(batch)
  while batch.cancelled_callers[1] do
    local callers = batch.cancelled_callers
    batch.cancelled_callers = {}
    cancel_callees(batch, callers)
  end
  local ended = batch.ended_callees
  if ended[1] then
    batch.ended_callees = {}
    answer_callers(batch, ended)
  end
end

return steps
