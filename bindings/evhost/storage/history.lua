-- Records: one for each attempt that has ended, and for occurrences that never started.
-- A job numbers its records from 1. Keys put the number first, so that jobs which run in step
-- write next to each other, and not to one page of the database each.
local rows = require "evhost.storage.row"
local timetables = require "evhost.scheduler.timetable"

local history = {}

local seconds = timetables.seconds
local JOB_BITS = 24
local RECENT = 20

history.MAX_JOB = (1 << JOB_BITS) - 1

---The values of a stored record: key, status, due, last_due, count, attempt, manual, started,
---finished, error, output.
history.WIDTH = 11

local LETTERS =
  { ok = "o", failed = "f", timeout = "t", skipped = "s", missed = "m", interrupted = "i" }
local STATUSES = {}
for status, letter in pairs(LETTERS) do
  STATUSES[letter:byte()] = status
end

---@param job integer
---@param number integer
---@return integer
local function key_of(job, number)
  return number << JOB_BITS | job
end

---Adds a record to `list`, and notes it in the row. Absent values are false.
---@param list any[]
---@param job integer
---@param row evhost.storage.Row
---@return integer at where in `list` the record begins
function history.append(list, job, row, status, due, last_due, count, attempt, manual, ...)
  local at, number = #list + 1, row.last + 1
  list[at], list[at + 1], list[at + 2], list[at + 3] = key_of(job, number), status, due, last_due
  list[at + 4], list[at + 5], list[at + 6] = count, attempt, manual and 1 or 0
  local started, finished, problem, output = ...
  list[at + 7] = started
  list[at + 8] = finished
  list[at + 9] = problem
  list[at + 10] = output
  row.last, row.updated = number, finished
  row.recent = row.recent:sub(1 - RECENT) .. LETTERS[status]
  if started then
    row.last_run = number
  end
  return at
end

---Adds to `keys` the records beyond `keep`. A much lowered `keep` is reached in steps.
---@param keys integer[]
---@param job integer
---@param row evhost.storage.Row
---@param keep integer
---@param most integer
function history.prune(keys, job, row, keep, most)
  for number = row.first, math.min(row.last - keep, row.first + most) do
    keys[#keys + 1] = key_of(job, number)
    row.first = number + 1
  end
end

---The stored values of a job's records, from number `newest` down to `oldest`.
---@param db evhost.storage.Backend
---@param job integer
---@param newest integer
---@param oldest integer
---@return any[]
function history.fetch(db, job, newest, oldest)
  local keys = {}
  for number = newest, oldest, -1 do
    keys[#keys + 1] = key_of(job, number)
  end
  return db:records(keys)
end

---The stored values of a job's latest attempt that has ended; none if that has been pruned.
---@param db evhost.storage.Backend
---@param unsaved any[] records that end with the job's, if it has any among them
---@param job integer
---@param row evhost.storage.Row
---@return any[]
function history.last_attempt(db, unsaved, job, row)
  local key = key_of(job, row.last_run)
  local at = #unsaved + 1 - (row.last - row.last_run + 1) * history.WIDTH
  return unsaved[at] == key and table.move(unsaved, at, at + 10, 1, {}) or db:records { key }
end

---A record as users see it, from its stored values after the key.
---@param name string
---@return evhost.JobRecord
function history.record(name, status, due, last_due, count, attempt, manual, ...)
  local started, finished, problem, output = ...
  return {
    job = name,
    status = status,
    due = seconds(due),
    last_due = last_due and seconds(last_due) or nil,
    count = count,
    attempt = attempt,
    manual = manual == 1,
    started = started and seconds(started) or nil,
    finished = finished and seconds(finished) or nil,
    error = problem or nil,
    output = output or nil,
  }
end

---@param db evhost.storage.Backend
---@param name string
---@param job integer
---@param newest integer
---@param oldest integer
---@return evhost.JobRecord[] newest first
function history.read(db, name, job, newest, oldest)
  local values, records = history.fetch(db, job, newest, oldest), {}
  for at = 1, #values, history.WIDTH do
    records[#records + 1] = history.record(name, table.unpack(values, at + 1, at + 10))
  end
  return records
end

history.HOST_DIED = "its host stopped while it ran"

---Attempts in progress, newest first. One whose host is gone reads as it will be recorded.
---@param name string
---@param row evhost.storage.Row
---@param alive table<integer, any> hosts by id
---@return evhost.JobRecord[]
function history.running(name, row, alive)
  local records = {}
  for i = #row.open, 1, -1 do
    local entry = row.open[i]
    if entry.phase == "running" then
      local died = not alive[entry.host]
      -- stylua: ignore
      records[#records + 1] = history.record(name, died and "interrupted" or "running", entry.due,
        false, 1, entry.attempt, entry.ticket ~= 0 and 1 or 0, entry.since, false,
        died and history.HOST_DIED, entry.output ~= "" and entry.output)
    end
  end
  return records
end

---A job's latest records, newest first.
---@param db evhost.storage.Backend
---@param name string
---@param limit integer
---@param alive table<integer, any>
---@return evhost.JobRecord[]? records nil if there is no such job
function history.of_job(db, name, limit, alive)
  local found = db:find({ name })
  if #found == 0 then
    return nil
  end
  local row = rows.decode(name, found[3])
  local records = history.running(name, row, alive)
  while #records > limit do
    table.remove(records)
  end
  local oldest = math.max(row.first, row.last - (limit - #records) + 1)
  local ended = history.read(db, name, found[2], row.last, oldest)
  return table.move(ended, 1, #ended, #records + 1, records)
end

---The latest attempt that has ended, of each of many jobs.
---@param db evhost.storage.Backend
---@param names table<integer, string> by job
---@param numbers table<integer, integer> by job, the `last_run` of its row
---@return table<integer, evhost.JobRecord> by job
function history.last_of_each(db, names, numbers)
  local keys, by_job = {}, {}
  for job, number in pairs(numbers) do
    keys[#keys + 1] = key_of(job, number)
  end
  local values = db:records(keys)
  for at = 1, #values, history.WIDTH do
    local job = values[at] & history.MAX_JOB
    by_job[job] = history.record(names[job], table.unpack(values, at + 1, at + 10))
  end
  return by_job
end

---@param row evhost.storage.Row
---@return evhost.JobStatus[] oldest first
function history.recent(row)
  local statuses = { row.recent:byte(1, -1) }
  for i = 1, #statuses do
    statuses[i] = STATUSES[statuses[i]]
  end
  return statuses
end

return history
