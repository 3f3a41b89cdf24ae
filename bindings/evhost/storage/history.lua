-- Reads records: those that are stored, and before them those of work that has not been recorded.
local output = require "evhost.storage.output"
local presence = require "evhost.storage.presence"
local queries = require "evhost.storage.queries"
local timetables = require "evhost.scheduler.timetable"

local history = {}

history.HOST_DIED = "its host stopped while it ran"
history.UNDECLARED = "no host declares the job any more"

---The commonest come first.
history.KINDS = { "ok", "failed", "retryable", "open", "held", "unreported", "skipped" }

local LAST = math.maxinteger

local OF_JOB = queries.RECORDS .. "job = :job AND kind = :kind ORDER BY number DESC LIMIT :count"
local NUMBERED = [[SELECT run, job, status, source, due, attempt, started, finished, host_name,
  error, key FROM evhost_history WHERE job = :id AND kind = :kind AND number = :number]]
local LAST_FAILURES = [[SELECT run FROM evhost_history AS h
  WHERE job = :job AND kind = :kind AND status IN ('failed', 'timeout', 'interrupted')
  AND number = (SELECT max(number) FROM evhost_history WHERE run = h.run)]]
local BUSY_JOBS = queries.jobs
  .. [[ AND (unfinished > 0 OR done IS NULL AND schedule LIKE 'at %'
  AND host NOT IN (SELECT id FROM evhost_hosts WHERE namespace = $namespace AND ended IS NULL))]]

---@param a evhost.storage.Record
---@param b evhost.storage.Record
---@return boolean
local function is_later(a, b)
  return a.number > b.number
end

---@param db evhost.storage.Database
---@param records evhost.storage.Record[]
function history.add_output(db, records)
  local printed = {}
  for _, record in ipairs(records) do
    printed[#printed + 1] = record.output_size and record or nil
  end
  output.read(db, printed)
end

---@param records evhost.storage.Record[] of one job
---@param count integer
---@return evhost.storage.Record[] the newest of them, newest first
function history.newest(records, count)
  table.sort(records, is_later)
  return table.move(records, 1, math.min(count, #records), 1, {})
end

---@param db evhost.storage.Database
---@param records evhost.storage.Record[]
---@param names table<integer, string> by job; gets those that it lacks
---@return table<integer, string> names
function history.name_jobs(db, records, names)
  local unnamed = {}
  for _, record in ipairs(records) do
    if not names[record.job] then
      names[record.job], unnamed[#unnamed + 1] = "", { id = record.job }
    end
  end
  for _, found in ipairs(db:fetch(queries.job_name, unnamed)) do
    names[found.id] = found.name
  end
  return names
end

---The record of each job's latest attempt, without its payload and result.
---@param db evhost.storage.Database
---@param rows evhost.storage.JobRow[]
---@return table<integer, evhost.storage.Record> by job
function history.last_attempts(db, rows)
  local found = {}
  for _, kind in ipairs(history.KINDS) do
    local wanted = {}
    for _, row in ipairs(rows) do
      if row.last_attempt and not found[row.id] then
        wanted[#wanted + 1] = { id = row.id, kind = kind, number = row.last_attempt }
      end
    end
    for _, record in ipairs(db:fetch(NUMBERED, wanted)) do
      found[record.job] = record
    end
  end
  return found
end

---@param db evhost.storage.Database
---@param job integer
---@return integer[] ids of the runs that have ended in failure, in order
function history.failed_runs(db, job)
  local wanted, ids = {}, {}
  for i, kind in ipairs { "retryable", "failed", "held", "unreported" } do
    wanted[i] = { job = job, kind = kind }
  end
  for i, record in ipairs(db:fetch(LAST_FAILURES, wanted)) do
    ids[i] = record.run
  end
  table.sort(ids)
  return ids
end

---A record that ends a run between two attempts has the number of the one that never began.
---@param stored evhost.storage.Run|evhost.storage.Record
---@return integer
function history.attempts_begun(stored)
  local is_unstarted = not stored.id and not stored.started and stored.attempt > 0
  return stored.attempt - (is_unstarted and 1 or 0)
end

---Into the order in which they were reached.
---@param steps evhost.storage.Step[]
function history.sort_steps(steps)
  table.sort(steps, function(a, b)
    return (a.position or LAST) < (b.position or LAST)
  end)
end

---@param view evhost.storage.Presence
---@param run evhost.storage.Run
---@param status evhost.JobStatus
---@param problem? string
---@return evhost.storage.Record
local function unrecorded(view, run, status, problem)
  local host, has_begun = view.by_id[run.host], run.started or run.attempt == 0
  -- stylua: ignore
  return {
    run = run.id, job = run.job, status = status, source = run.source, due = run.due,
    attempt = has_begun and run.attempt or run.attempt + 1, started = run.started, error = problem,
    output_size = run.output_size, key = run.key, payload = run.payload,
    host_name = host and host.name,
  }
end

---@param view evhost.storage.Presence
---@param run evhost.storage.Run one whose attempt has begun
---@return evhost.storage.Record
function history.under_way(view, run)
  if run.status == "running" and not view.alive[run.host] then
    return unrecorded(view, run, "interrupted", history.HOST_DIED)
  end
  return unrecorded(view, run, run.status == "running" and "running" or "suspended")
end

---What a job that has left the script still owed. It is recorded once it is clear that no host is
---going to declare the job late.
---@param db evhost.storage.Database
---@param view evhost.storage.Presence
---@param row evhost.storage.JobRow
---@param records evhost.storage.Record[]
local function add_owed(db, view, row, records)
  local at = timetables.is_one_shot(row.schedule)
    and row.cursor
    and not row.paused
    and timetables.of_row(row)
  local due = at and at:next(row.cursor)
  if due and due + row.jitter < view.now then
    local run = { job = row.id, source = "schedule", due = due, attempt = 0 }
    table.insert(records, unrecorded(view, run, "missed", history.UNDECLARED))
  end
  for _, query in
    ipairs(row.unfinished > 0 and { queries.overlapping_runs, queries.waiting_occurrences } or {})
  do
    for _, run in ipairs(db:fetch(query, { row })) do
      if run.status ~= "running" and run.source ~= "enqueued" and not view.alive[run.host] then
        local status = run.started and "interrupted" or "skipped"
        table.insert(records, unrecorded(view, run, status, history.UNDECLARED))
      end
    end
  end
end

---Attempts in progress, newest first, and what reads as it is going to be recorded.
---@param db evhost.storage.Database
---@param view evhost.storage.Presence
---@param rows? evhost.storage.JobRow[] by default, all that may have any
---@return evhost.storage.Record[] records
---@return evhost.storage.Run[] open the runs that `overlap` applies to
function history.in_progress(db, view, rows)
  local records, overlapping, running, is_removed = {}, {}, {}, {}
  for _, row in ipairs(rows or db:fetch(BUSY_JOBS)) do
    overlapping[#overlapping + 1] = row.overlapping > 0 and row or nil
    running[#running + 1] = row.running > 0 and row or nil
    if not row.done and row.host ~= 0 and presence.absence(view, row) == "removed" then
      is_removed[row.id] = true
      add_owed(db, view, row, records)
    end
  end
  local open = db:send(queries.overlapping_runs, overlapping)
  for _, runs in ipairs { open, db:fetch(queries.hosted_runs, running) } do
    for _, run in ipairs(runs) do
      if run.status == "running" or run.started and not is_removed[run.job] then
        table.insert(records, history.under_way(view, run))
      end
    end
  end
  table.sort(records, function(a, b)
    local x, y = a.started or a.due, b.started or b.due
    return x > y or x == y and (a.run or 0) > (b.run or 0)
  end)
  return records, open
end

---A job's latest records, newest first, with their output.
---@param db evhost.storage.Database
---@param now integer
---@param name string
---@param limit integer
---@return evhost.storage.Record[]
function history.of_job(db, now, name, limit)
  local row = db:one(queries.job_named, { name = name })
  if not row then
    return {}
  end
  local records = history.in_progress(db, presence.read(db, now), { row })
  records = table.move(records, 1, math.min(#records, limit), 1, {})
  local wanted = {}
  for i, kind in ipairs(history.KINDS) do
    wanted[i] = { job = row.id, kind = kind, count = limit - #records }
  end
  local ended = history.newest(db:fetch(OF_JOB, wanted), limit - #records)
  history.add_output(db, table.move(ended, 1, #ended, #records + 1, records))
  return records
end

---The last record of a run that has ended.
---@param db evhost.storage.Database
---@param job integer
---@param ref integer|string its id, or a key
---@return evhost.storage.Record?
function history.final_record(db, job, ref)
  local query = type(ref) == "string" and queries.last_record_with_key or queries.last_record
  local record = db:one(query, { id = ref, key = ref, job = job })
  return record and record.job == job and record or nil
end

---What is known of one run, whether or not it has ended.
---@class evhost.storage.RunDetails
---@field run? evhost.storage.Run
---@field record? evhost.storage.Record its last, if it has ended
---@field steps evhost.storage.Step[] in the order in which they were reached

---@param db evhost.storage.Database
---@param name string
---@param ref integer|string
---@return evhost.storage.RunDetails?
function history.details(db, name, ref)
  local job = db:one(queries.job_id, { name = name })
  if not job then
    return nil
  end
  local query, run = type(ref) == "string" and queries.runs_with_key or queries.run, nil
  for _, found in ipairs(db:fetch(query, { { id = ref, key = ref, job = job.id } })) do
    run = found.job == job.id and not (run and run.id < found.id) and found or run
  end
  local record = not run and history.final_record(db, job.id, ref) or nil
  if not (run or record) then
    return nil
  end
  local id = run and run.id or assert(record).run
  local steps = (run or record).has_steps and db:fetch(queries.steps, { { id = id } }) or {}
  history.sort_steps(steps)
  return { run = run, record = record, steps = steps }
end

return history
