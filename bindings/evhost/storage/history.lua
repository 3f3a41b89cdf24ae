-- Reads records: those that are stored, and before them those of work that has not been recorded.
local output = require "evhost.storage.output"
local presence = require "evhost.storage.presence"
local queries = require "evhost.storage.queries"
local timetables = require "evhost.scheduler.timetable"

local history = {}

history.HOST_DIED = "its host stopped while it ran"
history.UNDECLARED = "no host declares the job any more"

local KINDS = { "ok", "failed", "skipped", "retryable", "open", "held", "unreported" }
local LAST = math.maxinteger

local OF_JOB = queries.RECORDS
  .. "job = :job AND kind = :kind AND number < :number ORDER BY number DESC LIMIT :count"
local OF_NAMESPACE = queries.RECORDS
  .. [[namespace = $namespace AND (finished, number, run) < (:finished, :number, :run)
  ORDER BY finished DESC, number DESC, run DESC LIMIT :count]]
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

---The next stored records of a job, newest first.
---@param db evhost.storage.Database
---@param job integer
---@param after? evhost.storage.Record the last of the page before
---@param count integer
---@return evhost.storage.Record[]
function history.page_of_job(db, job, after, count)
  local wanted = {}
  for i, kind in ipairs(KINDS) do
    wanted[i] = { job = job, kind = kind, number = after and after.number or LAST, count = count }
  end
  local records = db:fetch(OF_JOB, wanted)
  table.sort(records, is_later)
  return table.move(records, 1, math.min(count, #records), 1, {})
end

---The same for all jobs, by when the records ended.
---@param db evhost.storage.Database
---@param after? evhost.storage.Record
---@param count integer
---@return evhost.storage.Record[]
function history.page(db, after, count)
  local from = after or { finished = LAST, number = LAST, run = LAST }
  local wanted = { finished = from.finished, number = from.number, run = from.run, count = count }
  return db:fetch(OF_NAMESPACE, { wanted })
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
      if run.status == "running" and not view.alive[run.host] then
        table.insert(records, unrecorded(view, run, "interrupted", history.HOST_DIED))
      elseif run.status == "running" or run.started and not is_removed[run.job] then
        table.insert(
          records,
          unrecorded(view, run, run.status == "running" and "running" or "suspended")
        )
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
  local ended = history.page_of_job(db, row.id, nil, limit - #records)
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
  table.sort(steps, function(a, b)
    return (a.position or LAST) < (b.position or LAST)
  end)
  return { run = run, record = record, steps = steps }
end

return history
