-- Keeps a job's history and output within their bounds. Successes, failures and runs that never
-- started are counted apart, so that none of them pushes out the others.
local output = require "evhost.storage.output"
local queries = require "evhost.storage.queries"
local records = require "evhost.scheduler.records"
local schema = require "evhost.storage.schema"

local pruning = {}

local KINDS = { "ok", "failed", "skipped" }
local COUNTS = records.COUNTS

-- A much lowered `keep` is reached in steps.
local STEP = 100

-- With `keep` as a duration, how many attempts of one run are kept.
local MOST_ATTEMPTS = 1000

---Bytes of long output that a job keeps of its successes, and again of its other attempts.
pruning.OUTPUT_BUDGET = 32 << 20

---@param batch evhost.scheduler.Batch
---@param deleted evhost.storage.Record[]
local function delete_details(batch, deleted)
  for _, record in ipairs(deleted) do
    if record.output_size then
      batch:write(queries.delete_output, record)
    end
    if record.has_steps then
      batch:write(queries.delete_steps, record)
    end
  end
end

---Runs a query that deletes records, and deletes what belongs to them.
---@param batch evhost.scheduler.Batch
---@param query string
---@param rows table[]
---@return integer count
function pruning.delete(batch, query, rows)
  local deleted = batch:fetch(query, rows)
  for _, record in ipairs(deleted) do
    records.count(batch, batch.locked[record.job], record.kind, -1)
  end
  delete_details(batch, deleted)
  return #deleted
end

---A run that is retried without end must not fill the state.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param run evhost.storage.Run
function pruning.limit_attempts(batch, job, run)
  local most = job.policy.keep_for and MOST_ATTEMPTS or job.policy.keep
  if run.records > most then
    local oldest = { id = run.id, attempt = run.attempt - most }
    run.records = run.records - pruning.delete(batch, queries.prune_attempts, { oldest })
  end
end

---Cuts the oldest long outputs down to their ends.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
local function keep_to_budget(batch, job)
  local spent = { [true] = 0, [false] = 0 }
  for _, record in ipairs(batch:fetch(queries.long_outputs, { job })) do
    local is_ok = record.status == "ok"
    spent[is_ok] = spent[is_ok] + record.output_kept
    if spent[is_ok] > pruning.OUTPUT_BUDGET then
      output.cut(batch, record.run, record.attempt, 0, record.output_size - schema.SHORT_OUTPUT)
      batch:write(queries.note_short_output, record)
    end
  end
end

---@param batch evhost.scheduler.Batch
function pruning.prune(batch)
  local plain, detailed, aged = {}, {}, {}
  for job, gained in pairs(batch.grown) do
    local row, policy = job.row, job.policy
    for i = 1, #KINDS do
      local kind = KINDS[i]
      local kept = row[COUNTS[kind]]
      if policy.keep_for and kept > 0 then
        local time, last = batch.now - policy.keep_for, row.last_attempt or 0
        aged[#aged + 1] =
          { job = job.id, kind = kind, time = time, number = row.records, last_attempt = last }
      elseif kept > policy.keep then
        local count, list = math.min(kept - policy.keep, gained + STEP), detailed
        if not row.has_details then
          row[COUNTS[kind]], list = kept - count, plain
        end
        list[#list + 1] = { job = job.id, kind = kind, count = count }
      end
    end
  end
  batch:ask(queries.prune_oldest, plain)
  pruning.delete(batch, queries.prune_oldest_with_details, detailed)
  pruning.delete(batch, queries.prune_before, aged)
  for job in pairs(batch.long_output) do
    keep_to_budget(batch, job)
  end
end

---Deletes a job that has no unfinished runs, with all that is stored of it.
---@param batch evhost.scheduler.Batch
---@param jobs evhost.scheduler.Job[]
function pruning.forget(batch, jobs)
  delete_details(batch, batch:fetch(queries.delete_history, jobs))
  for _, job in ipairs(jobs) do
    for _, query in ipairs(queries.delete_job) do
      batch:write(query, job)
    end
  end
end

return pruning
