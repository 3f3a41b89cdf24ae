-- One transaction's work on many jobs: one read, a step for each, and one write of each kind.
-- It leaves the scheduler as it was, so that a failed transaction can simply be tried again.
local advance = require "evhost.scheduler.advance"
local history = require "evhost.storage.history"
local rows = require "evhost.storage.row"
local timetables = require "evhost.scheduler.timetable"
local pack = require("evhost.thread").pack

---@class evhost.scheduler.Batch
---@field db evhost.storage.Backend
---@field now integer by the store's clock
---@field skew integer the store's clock less this machine's
---@field host integer
---@field joined integer
---@field service integer|false
---@field shared boolean whether other processes can use the state
---@field draining boolean
---@field awake_since integer occurrences before this fell in downtime
---@field alive table<integer, evhost.scheduler.Host>
---@field scheduling table<integer, boolean>
---@field turns integer how many hosts schedule
---@field turn integer this host's place among them
---@field jobs evhost.scheduler.Job[]
---@field messages table<evhost.scheduler.Job, any[][]|false>
---@field requests any[][]
---@field events string[] packed calls for the engine
---@field records any[]
---@field started evhost.scheduler.Job[]
---@field superseded table<evhost.scheduler.Job, boolean>
---@field unknown evhost.scheduler.Job[] jobs whose ids hold only if the batch is committed
---@field wakes (integer|false)[]
---@field done table<evhost.scheduler.Job, boolean>
---@field timetable evhost.scheduler.Timetable of the job at hand
---@field lingering boolean whether the job at hand has an attempt here that the row has lost
---@field last_ticket integer of the triggers that had arrived
---@field rewound? boolean whether a job was found to be hours ahead of the clock
---@field dirty boolean whether anything was written
---@field number? integer set once the commit has been asked for
local batches = {}

batches.MOST_JOBS = 1000

local PRUNE_STEP = 100
local scratch = { open = {} }

---The rows of the batch's jobs by id. Jobs that the store has never seen get ids, and no row.
---@param batch evhost.scheduler.Batch
---@return table<integer, string>
local function load(batch)
  local db, ids, names, unknown, stored = batch.db, {}, {}, batch.unknown, {}
  for _, job in ipairs(batch.jobs) do
    if job.id then
      ids[#ids + 1] = job.id
    else
      names[#names + 1], unknown[#unknown + 1] = job.name, job
    end
  end
  if #ids > 0 then
    local found = db:load(ids)
    for at = 1, #found, 2 do
      stored[found[at]] = found[at + 1]
    end
  end
  if #names > 0 then
    local found, id_of = db:find(names), {}
    for at = 1, #found, 3 do
      id_of[found[at]], stored[found[at + 1]] = found[at + 1], found[at + 2]
    end
    local missing = #names - #found // 3
    local fresh = missing > 0 and db:new_ids(missing) or {}
    for i = #unknown, 1, -1 do
      local job = unknown[i]
      job.id = id_of[job.name] or table.remove(fresh)
      if job.id > history.MAX_JOB then
        error(("it is full: one database holds %d jobs"):format(history.MAX_JOB), 0)
      end
    end
  end
  return stored
end

---@param batch evhost.scheduler.Batch
local function advance_jobs(batch)
  local db, records, messages = batch.db, batch.records, batch.messages
  local stored, inserts, updates, pruned = load(batch), {}, {}, {}
  for i, job in ipairs(batch.jobs) do
    local before = stored[job.id]
    local row = rows.decode(job.name, before or rows.NEW, scratch)
    local last = row.last
    batch.timetable = assert(timetables.get(job.schedule, job.policy.zone))
    local wake, done = advance(batch, job, row, messages[job])
    batch.wakes[i], batch.done[job] = wake, done or nil
    if row.last > last and row.last - row.first >= job.policy.keep then
      history.prune(pruned, job.id, row, job.policy.keep, row.last - last + PRUNE_STEP)
    end
    local data, open = rows.encode(row)
    if data ~= before then
      local list = before and updates or inserts
      local at = #list
      list[at + 1] = job.id
      list[at + 2] = open
      list[at + 3] = row.updated
      list[at + 4] = data
      if not before then
        list[at + 5] = job.name
      end
    end
  end
  if #inserts + #updates > 0 then
    batch.dirty = true
    db:save(inserts, updates, records, pruned)
  end
end

---What a request is answered with. A request is { kind, ticket, values... }.
---@type table<string, fun(batch: evhost.scheduler.Batch, ...): any>
local answer = {}

function answer.get(batch, store, key)
  return batch.db:get(store, key)
end

function answer.set(batch, store, key, value)
  batch.dirty = true
  batch.db:set(store, key, value)
end

function answer.ready()
  return true
end

function answer.history(batch, name, limit)
  return history.of_job(batch.db, name, limit, batch.alive) or {}
end

---@param batch evhost.scheduler.Batch
function batches.run(batch)
  advance_jobs(batch)
  for _, request in ipairs(batch.requests) do
    local result = answer[request[1]](batch, table.unpack(request, 3, 5))
    table.insert(batch.events, pack("answer", request[2], result))
  end
end

return batches
