-- Turns the rows that other programs have put in evhost_inbox into runs.
local enqueue = require "evhost.scheduler.enqueue"
local json = require "evhost.json"
local loading = require "evhost.scheduler.loading"
local queries = require "evhost.storage.queries"
local records = require "evhost.scheduler.records"
local sizes = require "evhost.storage.sizes"
local timetables = require "evhost.scheduler.timetable"

local PAYLOAD_SHOWN = 1024

-- Fewer rows are taken at a time if any is large, which bounds a transaction's memory.
local MOST_ROWS, MOST_LARGE_ROWS, LARGE = 1000, 32, 16384

---@param row { payload: string?, run_at: string?, key: string? }
---@return string? problem
local function problem_of(row)
  local time = tonumber(row.run_at or 0)
  if row.payload and #row.payload > sizes.PAYLOAD then
    return ("its payload is over the limit of %d MiB"):format(sizes.PAYLOAD >> 20)
  elseif not (time and math.abs(time) < sizes.END_OF_TIME) then
    return ("its run_at is not a time in Unix seconds: %s"):format(assert(row.run_at):sub(1, 80))
  elseif row.key and not sizes.is_name(row.key) then
    return "its key must be " .. sizes.NAME_RULE
  end
  local is_json, problem = pcall(json.decode, row.payload or "null")
  if is_json then
    return nil
  end
  problem = problem:gsub("^json.decode: ", "")
  return ("its payload is not JSON (%s): %s"):format(problem, row.payload:sub(1, PAYLOAD_SHOWN))
end

---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@param count integer
---@param size integer a longer payload is cut, though not to this size or below
---@return table[] rows
---@return boolean has_more
local function read_rows(batch, job, count, size)
  local wanted = { namespace_text = batch.db.name, job_text = job.name, count = count }
  wanted.size = size + 1
  local rows = batch:fetch(queries.inbox_rows, { wanted })
  for _, row in ipairs(rows) do
    if size < sizes.PAYLOAD and #(row.payload or "") > size then
      return read_rows(batch, job, MOST_LARGE_ROWS, sizes.PAYLOAD)
    end
  end
  return rows, #rows == count
end

---A row is deleted by its id in the transaction that makes its run. So one that is committed late
---is still found, and none is taken twice.
---@param batch evhost.scheduler.Batch
---@param job evhost.scheduler.Job
---@return boolean has_more
return function(batch, job)
  local rows, has_more = read_rows(batch, job, MOST_ROWS, LARGE)
  local keys = {}
  for _, row in ipairs(rows) do
    keys[#keys + 1] = sizes.is_name(row.key) and row.key or nil
  end
  loading.read_keys(batch, job, keys)
  batch.db:expect_ids("run", #rows)
  for _, row in ipairs(rows) do
    local problem = problem_of(row)
    if problem then
      -- stylua: ignore
      local record = {
        run = batch.db:next_id "run", status = "failed", source = "enqueued", due = batch.now,
        attempt = 0, started = batch.now, finished = batch.now, host_name = batch.me.name,
        error = ("row %d of evhost_inbox was refused: %s"):format(row.id, problem),
      }
      records.add(batch, job, record, "retryable")
      records.report(batch, job, record, "now")
    else
      local at = row.run_at and timetables.microseconds(tonumber(row.run_at) --[[@as number]])
      enqueue.add(batch, job, row.payload, { at = at, key = row.key })
    end
    batch:write(queries.delete_inbox_row, row)
  end
  return has_more
end
