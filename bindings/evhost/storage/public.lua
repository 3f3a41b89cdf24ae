-- Stored records and runs as users see them, with times in Unix seconds and JSON decoded.
local json = require "evhost.json"
local seconds = require("evhost.scheduler.timetable").seconds

local public = {}

---@param text? string|false
---@return any
function public.value(text)
  if not text then
    return nil
  end
  return (json.decode(text))
end

local value = public.value

---@param time? integer
---@return number?
local function time_of(time)
  return time and seconds(time)
end

---@param name string the job's
---@return evhost.JobRecord
function public.record_from(name, id, status, source, due, attempt, started, finished, host, ...)
  local problem, count, last_due, key, payload, result, output = ...
  -- stylua: ignore
  return {
    job = name, id = id, status = status, due = seconds(due), count = count or 1, attempt = attempt,
    manual = source == "manual", started = started and seconds(started),
    finished = finished and seconds(finished), host = host, error = problem,
    last_due = last_due and seconds(last_due), key = key, payload = value(payload),
    result = value(result), output = output or nil,
  }
end

---@param name string the job's
---@param record evhost.storage.Record
---@return evhost.JobRecord
function public.record(name, record)
  -- stylua: ignore
  return public.record_from(name, record.run, record.status, record.source, record.due,
    record.attempt, record.started, record.finished, record.host_name, record.error, record.count,
    record.last_due, record.key, record.payload, record.result, record.output)
end

---@param step evhost.storage.Step
---@return evhost.RunStep
local function public_step(step)
  -- stylua: ignore
  return {
    name = step.name, kind = step.kind, status = step.status, started = time_of(step.started),
    finished = time_of(step.finished), ready = time_of(step.ready), callee = step.callee,
    error = step.error, value = value(step.value),
  }
end

---@param name string the job's
---@param details evhost.storage.RunDetails
---@return evhost.RunInfo
function public.run(name, details)
  local run, record, steps = details.run, details.record, {}
  local stored = run or record --[[@as table]]
  for i, step in ipairs(details.steps) do
    steps[i] = public_step(step)
  end
  local is_under_way = record or stored.status == "running" or stored.status == "suspended"
  local is_unstarted = record and not record.started and record.attempt > 0
  -- stylua: ignore
  return {
    id = run and run.id or stored.run, job = name, due = seconds(stored.due),
    status = is_under_way and stored.status or "waiting",
    ready = run and run.status ~= "running" and time_of(run.ready) or nil,
    attempt = stored.attempt - (is_unstarted and 1 or 0), key = stored.key, steps = steps,
    payload = value(stored.payload), result = record and value(record.result),
    error = record and record.error,
  }
end

return public
