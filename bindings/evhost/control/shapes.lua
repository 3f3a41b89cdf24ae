-- Stored rows as the queries give them.
local cut = require("evhost.storage.words").cut
local errors = require "evhost.storage.errors"
local queries = require "evhost.storage.queries"
local seconds = require("evhost.scheduler.timetable").seconds

local shapes = {}

---How many bytes of a long field a list has.
shapes.PREVIEW = 200

local OWN_JOB = queries.jobs .. " AND id = :id"
local JOB_OF_RUN = [[SELECT job FROM evhost_runs WHERE id = :id
  UNION ALL SELECT job FROM evhost_history WHERE run = :id LIMIT 1]]

---@param time? integer
---@return number?
function shapes.time(time)
  return time and seconds(time)
end

local time = shapes.time

---@param name string the job's
---@param record evhost.storage.Record
---@param most integer bytes of its error, its payload and its result
---@return table
function shapes.record(name, record, most)
  -- stylua: ignore
  return {
    id = record.run, number = record.number, job = name, status = record.status,
    source = record.source, due = time(record.due), last_due = time(record.last_due),
    count = record.count or 1, attempt = record.attempt, started = time(record.started),
    finished = time(record.finished), host = record.host_name, key = record.key,
    output_size = record.output_size, error = cut(record.error, most),
    payload = cut(record.payload, most), result = cut(record.result, most),
  }
end

---Ids are shared by all the namespaces of a state, and one must not reach into another.
---@param db evhost.storage.Database
---@param id integer
---@return evhost.storage.JobRow
function shapes.job_of_run(db, id)
  local found = db:one(JOB_OF_RUN, { id = id })
  return found and db:one(OWN_JOB, { id = found.job })
    or errors.raise("missing", "there is no run %d; it may have been pruned", id)
end

return shapes
