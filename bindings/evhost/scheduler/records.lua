-- Writes the history: a record for each attempt that has ended, and for what never started.
local output = require "evhost.storage.output"
local queries = require "evhost.storage.queries"
local schema = require "evhost.storage.schema"
local statuses = require "evhost.storage.statuses"

local records = {}

local sub = string.sub

local RECENT = 20
local HOUR = 3600 * 1000000
local HELD_FOR = { held = HOUR, retryable = 30 * 24 * HOUR }

---The column of a job's row that counts each kind.
records.COUNTS =
  { ok = "kept_ok", failed = "kept_failed", skipped = "kept_skipped", retryable = "kept_retryable" }

local COUNTS, LETTERS, KINDS = records.COUNTS, statuses.LETTERS, statuses.KINDS

---What the engine is told of a record.
---@class evhost.scheduler.Report
---@field job evhost.scheduler.Job
---@field record evhost.storage.Record
---@field previous? evhost.JobStatus
---@field retry_in? integer
---@field is_wanted? boolean whether anything is going to look at its output
---@field is_awaited? boolean
---@field hooks "now"|"later"|"elsewhere"

---The kind of a run's last record, once nobody is owed it.
---@param record evhost.storage.Record
---@return evhost.storage.RecordKind
function records.final_kind(record)
  local kind = KINDS[record.status]
  local has_work = record.payload or record.source == "enqueued"
  return kind == "failed" and has_work and "retryable" or kind
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param kind evhost.storage.RecordKind
---@param change integer
function records.count(batch, job, kind, change)
  local row, column = job.row, COUNTS[kind]
  if column then
    local kept, policy = row[column] + change, job.policy
    row[column] = kept
    if change > 0 and (kept > policy.keep or policy.keep_for) then
      batch.grown[job] = (batch.grown[job] or 0) + change
    end
  end
  batch:save_progress(row)
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param record evhost.storage.Record
---@param kind evhost.storage.RecordKind
function records.move(batch, job, record, kind)
  records.count(batch, job, record.kind, -1)
  records.count(batch, job, kind, 1)
  record.kind, record.held_until = kind, HELD_FOR[kind] and batch.now + HELD_FOR[kind]
  batch:write(queries.update_record, record, record.run .. " " .. record.number)
end

---Whether this host can call the job's hooks.
---@param job evhost.scheduler.Job
---@return boolean
function records.can_report(job)
  return job.mode ~= "other" and job.mode ~= "elsewhere"
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param record evhost.storage.Record without its number and job
---@param kind evhost.storage.RecordKind
function records.add(batch, job, record, kind)
  local row, size, status, started = job.row, record.output_size, record.status, record.started
  local number = row.records + 1
  row.records, row.recent = number, sub(row.recent, 1 - RECENT) .. LETTERS[status]
  record.number, record.job, record.kind = number, row.id, kind
  if started then
    local took = record.finished - started
    row.last_attempt, row.attempts = number, (row.attempts or 0) + 1
    row.time_spent = (row.time_spent or 0) + (took > 0 and took or 0)
    if statuses.FAILED[status] then
      row.failures = (row.failures or 0) + 1
    end
  end
  if HELD_FOR[kind] then
    record.held_until = batch.now + HELD_FOR[kind]
  end
  if size and size > schema.SHORT_OUTPUT then
    record.output_kept, batch.long_output[job] = math.min(size, output.MOST), true
  end
  if (size or record.has_steps) and not row.has_details then
    row.has_details = 1
    batch:save_job(row)
  end
  if kind == "unreported" then
    row.unreported = 1
    batch:save_job(row)
  end
  records.count(batch, job, kind, 1)
  batch:add_record(record)
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param record evhost.storage.Record
---@param hooks "now"|"later"|"elsewhere"
---@param is_awaited? boolean
---@return evhost.scheduler.Report
function records.report(batch, job, record, hooks, is_awaited)
  local row, reports = job.row, batch.reports
  local is_wanted = is_awaited or hooks == "now" and (batch.listening or job.policy.has_hooks)
  -- stylua: ignore
  local report = {
    job = job, record = record, hooks = hooks, previous = row.previous, is_wanted = is_wanted,
    is_awaited = is_awaited,
  }
  reports[#reports + 1] = report
  if hooks == "now" and record.started then
    row.previous = record.status -- its record has had the row saved
  end
  return report
end

---@param batch evhost.scheduler.Batch
---@param row evhost.storage.JobRow
---@param trouble? "missed"|"stuck"
function records.set_trouble(batch, row, trouble)
  if row.trouble ~= trouble then
    row.trouble = trouble
    batch:save_job(row)
  end
end

---Records occurrences, or a manual run, that will not be started.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param status "skipped"|"missed"
---@param reason string
---@param due integer
---@param last_due? integer
---@param count? integer
---@return evhost.storage.Record
function records.forgo(batch, job, status, reason, due, last_due, count)
  local is_several, can_report = count and count > 1, records.can_report(job)
  -- stylua: ignore
  local record = {
    run = batch.db:next_id "run", status = status, source = "schedule", due = due, attempt = 0,
    finished = batch.now, error = reason, host_name = batch.me.name,
    last_due = is_several and last_due or nil, count = is_several and count or nil,
  }
  records.add(batch, job, record, can_report and "skipped" or "unreported")
  if status == "missed" then
    records.set_trouble(batch, job.row, "missed")
  end
  if can_report then
    records.report(batch, job, record, "now")
  end
  return record
end

---Has the hooks called for what ended where they could not be.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
function records.report_owed(batch, job)
  local row, most = job.row, 1000
  local wanted = { job = job.id, kind = "unreported", count = most }
  local owed = batch:fetch(queries.records_of_kind, { wanted })
  for _, record in ipairs(owed) do
    records.move(batch, job, record, records.final_kind(record))
    records.report(batch, job, record, "now")
  end
  row.unreported = #owed == most or nil
  batch:wake(job, row.unreported and batch.now or nil)
  batch:save_job(row)
end

return records
