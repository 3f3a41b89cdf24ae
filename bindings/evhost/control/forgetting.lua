-- The action that deletes: a job, its failed runs, or a whole namespace. It works in steps, so that
-- hosts are never held up for long, and one that is cut short can be asked for again.
local act = require("evhost.control.action_log").act
local attempts = require "evhost.scheduler.attempts"
local errors = require "evhost.storage.errors"
local history = require "evhost.storage.history"
local loading = require "evhost.scheduler.loading"
local pruning = require "evhost.scheduler.pruning"
local queries = require "evhost.storage.queries"
local records = require "evhost.scheduler.records"
local schema = require "evhost.storage.schema"
local storage = require "evhost.storage"
local words = require "evhost.storage.words"

local forgetting = {}

local STEP = 2000

local SOME_RUNS = {}
for i, condition in ipairs { schema.READY, schema.NOT_READY } do
  SOME_RUNS[i] = ("SELECT id FROM evhost_runs WHERE job = :id AND %s LIMIT :count"):format(
    condition
  )
end
local ENQUEUED = [[SELECT id FROM evhost_runs WHERE job = :id AND source = 'enqueued' AND ]]

local REST_OF_NAMESPACE = {}
for name in ("values actions reports hosts"):gmatch "%S+" do
  table.insert(
    REST_OF_NAMESPACE,
    ("DELETE FROM evhost_%s WHERE namespace = $namespace"):format(name)
  )
end
table.insert(REST_OF_NAMESPACE, "DELETE FROM evhost_namespaces WHERE id = $namespace")

---@param batch evhost.scheduler.Batch
---@param id? integer
---@return evhost.scheduler.Host?
local function live_host(batch, id)
  local host = batch.alive[id]
  return host and batch.db:is_alive(host, batch.now) and host or nil
end

---Raises if any host of the namespace is alive.
---@param batch evhost.scheduler.Batch
function forgetting.need_no_hosts(batch)
  for id, host in pairs(batch.alive) do
    if live_host(batch, id) then
      errors.raise("declined", "stop its hosts first: pid %d on %s runs", host.pid, host.machine)
    end
  end
end

---Raises if a live host declares the job, or has a run of it.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@return evhost.storage.Run[] runs those that dead hosts have, and those under `overlap`
function forgetting.need_unused(batch, job)
  local runs, open = loading.runs(batch, queries.hosted_runs, { job }), job.row.open or {}
  local host = live_host(batch, job.row.host)
  for _, run in ipairs(table.move(open, 1, #open, #runs + 1, runs)) do
    host = host or live_host(batch, run.host)
  end
  if host then
    local message = "pid %d on %s still has job '%s': take it out of the script, or stop that host"
    errors.raise("declined", message, host.pid, host.machine, job.name)
  end
  return runs
end

---Ends runs as cancelled, so that their callers hear of it and their locks are handed on.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param runs evhost.storage.Run[]
local function end_runs(batch, job, runs)
  for _, query in ipairs(SOME_RUNS) do
    local found = batch:fetch(query, { { id = job.id, count = STEP } })
    found = loading.runs(batch, queries.run, found)
    table.move(found, 1, #found, #runs + 1, runs)
  end
  for _, run in ipairs(runs) do
    if run.status ~= "ended" then
      local record = attempts.record(batch, run, "cancelled", "its job was forgotten")
      attempts.conclude(batch, job, run, record)
    end
  end
end

---@param row evhost.storage.JobRow
---@return integer
local function size_of(row)
  return row.unfinished + row.kept_ok + row.kept_failed + row.kept_skipped + row.kept_retryable
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@return integer? left nil once the job is gone
local function take_step(batch, job)
  local row, runs = job.row, forgetting.need_unused(batch, job)
  if row.unfinished > 0 then
    end_runs(batch, job, runs)
    return size_of(row)
  end
  for _, kind in ipairs(history.KINDS) do
    local oldest = { job = job.id, kind = kind, count = STEP }
    local may_be_many = not records.COUNTS[kind] or row[records.COUNTS[kind]] >= STEP
    if may_be_many and pruning.delete(batch, queries.prune_oldest_with_details, { oldest }) > 0 then
      return size_of(row)
    end
  end
  table.insert(batch.forgotten, job)
  return nil
end

---@param db evhost.storage.Database
---@param row evhost.storage.JobRow
---@return boolean
local function has_enqueued(db, row)
  for _, condition in ipairs { schema.READY, schema.NOT_READY, "host <> 0", "in_overlap = 1" } do
    if db:one(ENQUEUED .. condition .. " LIMIT 1", row) then
      return true
    end
  end
  return false
end

---@param db evhost.storage.Database
---@param request table
---@param rows evhost.storage.JobRow[]
---@param on_progress evhost.control.Progress
local function forget_jobs(db, request, rows, on_progress)
  local total, done = 0, 0
  act(db, request, rows, function(batch, jobs)
    total = 0
    for _, job in ipairs(jobs) do
      forgetting.need_unused(batch, job)
      if not request.force and has_enqueued(db, job.row) then
        local message = "job '%s' has enqueued runs that have not ended; --force deletes them too"
        errors.raise("declined", message, job.name)
      end
      total = total + size_of(job.row)
    end
    return true, { action = "forget", job_name = request.job }
  end)
  for _, row in ipairs(rows) do
    local left
    repeat
      left = act(db, request, { row }, function(batch, jobs)
        return take_step(batch, jobs[1])
      end)
      on_progress(done + math.max(size_of(row) - (left or 0), 0), total)
    until not left
    done = done + size_of(row)
  end
  return { count = #rows }
end

---@param db evhost.storage.Database
---@param request table
---@param rows evhost.storage.JobRow[]
---@param on_progress evhost.control.Progress
local function forget_failed(db, request, rows, on_progress)
  local count = 0
  for _, row in ipairs(rows) do
    local ids = history.failed_runs(db, row.id)
    for first = 1, #ids, STEP do
      local last = math.min(first + STEP - 1, #ids)
      count = count
        + act(db, request, { row }, function(batch, jobs)
          local wanted, is_retried, ended, locked = {}, {}, {}, jobs[1].row
          for i = first, last do
            wanted[#wanted + 1] = { id = ids[i], attempt = math.maxinteger }
          end
          for _, run in ipairs(batch:fetch(queries.run, wanted)) do
            is_retried[run.id] = true
          end
          for _, run in ipairs(wanted) do
            ended[#ended + 1] = not is_retried[run.id] and run or nil
          end
          pruning.delete(batch, queries.prune_attempts, ended)
          batch:flush()
          if not history.last_attempts(db, { locked })[row.id] then
            locked.last_attempt = nil -- and with it goes the job's bad health
          end
          local detail = words.plural(#ids, "failed run")
          return #ended,
            first == 1 and { action = "forget", job_name = row.name, detail = detail } or nil
        end)
      on_progress(last, #ids)
    end
  end
  return { count = count }
end

---@param db evhost.storage.Database
---@param request table
---@param on_progress evhost.control.Progress
function forgetting.forget(db, request, on_progress)
  if (not request.job) == not request.all then
    errors.raise("invalid", "give one of 'job' and 'all'")
  end
  local rows = request.job and storage.rows_named(db, request.job) or db:fetch(queries.jobs)
  if request.failed then
    return forget_failed(db, request, rows, on_progress)
  elseif request.job then
    return forget_jobs(db, request, rows, on_progress)
  elseif not request.force then
    local message = "this deletes %s, and all history and values, of '%s'; --force confirms it"
    errors.raise("declined", message, words.plural(#rows, "job"), db.name)
  end
  act(db, request, {}, forgetting.need_no_hosts)
  local result = forget_jobs(db, request, rows, on_progress)
  act(db, request, {}, function(batch)
    forgetting.need_no_hosts(batch)
    for _, query in ipairs(REST_OF_NAMESPACE) do
      db:send(query)
    end
  end)
  return result
end

return forgetting
