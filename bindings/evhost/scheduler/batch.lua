-- One transaction's work. Everything about a job and its runs is changed under the lock of the
-- job's row: in memory first, and then with one statement for each kind of change.
local errors = require "evhost.storage.errors"
local queries = require "evhost.storage.queries"
local pack = require("evhost.thread").pack

---@class evhost.scheduler.Batch
---@field db evhost.storage.Database
---@field declared evhost.scheduler.Declared
---@field now integer by the state's clock
---@field skew integer the state's clock less this machine's
---@field me evhost.scheduler.Host
---@field host integer its id
---@field alive table<integer, evhost.scheduler.Host>
---@field turns integer how many hosts schedule
---@field turn integer this host's place among them
---@field service integer|false
---@field draining boolean
---@field listening boolean whether the script wants every record
---@field awake_since integer occurrences before this fell in downtime
---@field jobs evhost.scheduler.Job[] those that it advances
---@field messages table<evhost.scheduler.Job, evhost.scheduler.Message[]|false>
---@field locked table<integer, evhost.scheduler.Job> by id, with those that others led to
---@field extra evhost.scheduler.Job[] the latter
---@field wakes table<evhost.scheduler.Job, integer>
---@field done table<evhost.scheduler.Job, boolean>
---@field events string[] packed calls for the engine
---@field started evhost.storage.Run[]
---@field reports evhost.scheduler.Report[]
---@field ended_callees evhost.storage.Record[]
---@field cancelled_callers evhost.storage.Run[]
---@field lock_names table<string, true> locks that may have to be handed on
---@field limits? evhost.scheduler.Limits
---@field keys table<string, evhost.scheduler.KeyHolders>
---@field steps table<string, evhost.storage.Step|false>
---@field seen_runs evhost.storage.Run[]
---@field grown table<evhost.scheduler.Job, integer> how many records each has gained too many
---@field long_output table<evhost.scheduler.Job, true>
---@field requests evhost.scheduler.ValueRequest[]
---@field forgotten evhost.scheduler.Job[]
---@field forgotten_until? integer the latest time of a one-shot job that has left the state
---@field has_more_inbox? boolean
---@field on_progress? function
---@field noted_starts table<evhost.storage.Run, true>
---@field triggered evhost.scheduler.JobSet
---@field refused evhost.scheduler.Job[] that nobody has declared
---@field has_departure? boolean whether it has struck a host off
---@field has_swept? boolean
---@field was_scheduling_since? integer
---@field chores_written? integer
---@field needed? evhost.scheduler.Job one that another host had locked
---@field has_more_claims? boolean whether a job without a schedule had more than fitted in it
---@field is_impatient? boolean whether it waits only briefly for a job's lock
---@field is_wary? boolean whether it does not wait for one at all
---@field has_news? boolean whether other hosts should look
---@field is_behind_clock? boolean whether a job was found to be hours ahead of the clock
---@field dirty? boolean whether anything was written
---@field number? integer set once the commit has been asked for
---@field private changed table<table, string> rows and runs, with the query that stores each
---@field private changed_jobs evhost.storage.JobRow[]
---@field private changed_runs evhost.storage.Run[]
---@field private records evhost.storage.Record[]
---@field private writes { query: string, rows: table[], places: table<any, integer> }[]
---@field private write_of table<string, table>
local Batch = {}
Batch.__index = Batch

Batch.MOST_JOBS = 1000

local WORTH_SENDING = 200

-- What `db:guard` is asked for. They are taken in this order, after the jobs.
Batch.NAMED_LOCKS, Batch.VALUES = 1, 2

---@param db evhost.storage.Database
---@param declared evhost.scheduler.Declared
---@return evhost.scheduler.Batch
function Batch.new(db, declared)
  -- stylua: ignore
  return setmetatable({
    db = db, declared = declared, skew = 0, service = false, draining = false, listening = false,
    jobs = {}, messages = {}, locked = {}, extra = {}, wakes = {}, done = {}, events = {},
    started = {}, reports = {}, ended_callees = {}, cancelled_callers = {}, lock_names = {},
    keys = {}, steps = {}, seen_runs = {}, grown = {}, long_output = {}, requests = {},
    forgotten = {}, refused = {}, noted_starts = {}, triggered = {},
    changed = {}, changed_jobs = {}, changed_runs = {}, records = {}, writes = {}, write_of = {},
  }, Batch)
end

---@param ... any an event for the engine, which gets it after the commit
function Batch:emit(...)
  local events = self.events
  events[#events + 1] = pack(...)
end

---Has this host look at the job again by then.
---@param job evhost.scheduler.Job
---@param time? integer
function Batch:wake(job, time)
  local before = self.wakes[job]
  if time and not (before and before <= time) then
    self.wakes[job] = time
  end
end

---Has this host look at all of the batch's jobs again at once.
function Batch:look_again()
  for _, job in ipairs(self.jobs) do
    self:wake(job, self.now)
  end
end

---@param row evhost.storage.JobRow|evhost.storage.Run
---@return boolean
function Batch:has_changed(row)
  return self.changed[row] ~= nil
end

---Notes a change to the columns that each run changes.
---@param row evhost.storage.JobRow
function Batch:save_progress(row)
  if not self.changed[row] then
    local list = self.changed_jobs
    self.changed[row], list[#list + 1] = queries.update_progress, row
  end
end

---Notes a change to any column.
---@param row evhost.storage.JobRow
function Batch:save_job(row)
  self:save_progress(row)
  self.changed[row] = queries.update_job
end

---@param run evhost.storage.Run
function Batch:save_run(run)
  local changed, list = self.changed, self.changed_runs
  if not changed[run] then
    list[#list + 1] = run
    if not changed[run.row] then
      self:save_progress(run.row)
    end
  end
  changed[run] = queries.update_run
end

---Notes that a run's claim is all that has changed of it.
---@param run evhost.storage.Run
function Batch:save_only_claim(run)
  self.changed[run] = queries.claim_run
end

---@param record evhost.storage.Record
function Batch:add_record(record)
  local records = self.records
  records[#records + 1] = record
end

---Queues any other change. Queries go after the records, in the order of their first use.
---@param query string
---@param row table
---@param identity? any of the stored row, if a later change is to take this one's place
function Batch:write(query, row, identity)
  local write = self.write_of[query]
  if not write then
    write = { query = query, rows = {}, places = {} }
    self.write_of[query] = write
    table.insert(self.writes, write)
  end
  local place = write.places[identity] or #write.rows + 1
  write.rows[place] = row
  if identity ~= nil then
    write.places[identity] = place
  end
end

---@private
---@param query string
---@param rows table[]
function Batch:send(query, rows)
  if rows[1] then
    self.dirty = true
    self.db:send(query, rows)
  end
end

---@private
function Batch:flush_jobs()
  local changed, added, whole, progressed = self.changed, {}, {}, {}
  for at = 1, #self.changed_jobs do
    local row = self.changed_jobs[at]
    local list = row.is_new and added or changed[row] == queries.update_job and whole or progressed
    list[#list + 1], row.version = row, row.version + 1
    if row.is_new then
      row.is_new = nil
    end
  end
  self:send(queries.add_job, added)
  self:send(queries.update_job, whole)
  self:send(queries.update_progress, progressed)
end

---@private
function Batch:flush_runs()
  local changed, runs, claim = self.changed, self.changed_runs, queries.claim_run
  local added, claimed, updated, deleted = {}, {}, {}, {}
  for i = 1, #runs do
    local run = runs[i]
    if run.is_new then
      run.is_new, added[#added + 1] = nil, run.status ~= "ended" and run or nil
    else
      local list = run.status == "ended" and deleted or changed[run] == claim and claimed or updated
      list[#list + 1] = run
    end
    changed[run] = nil
  end
  self.changed_runs = {}
  self:send(queries.delete_run, deleted)
  self:send(queries.add_run, added)
  self:send(queries.update_run, updated)
  self:send(claim, claimed)
end

---Sends the changes so far. Those to the jobs' own rows wait for the end, as nothing reads them.
function Batch:flush()
  if self.changed_runs[1] then
    self:flush_runs()
  end
  if self.records[1] then
    self:send(queries.add_record, self.records)
    self.records = {}
  end
  if self.writes[1] then
    for _, write in ipairs(self.writes) do
      self:send(write.query, write.rows)
    end
    self.writes, self.write_of = {}, {}
  end
end

---Lets a server begin on the changes so far, while the rest are being worked out.
function Batch:send_early()
  if self.changed_runs[WORTH_SENDING] and self.db.lease then
    self:flush()
  end
end

---For a long transaction, whose lock on its host's row stands in for renewing the lease.
function Batch:send_so_far()
  self:flush()
  self.db:wait()
  if self.on_progress then
    self.on_progress()
  end
end

function Batch:finish()
  self:flush()
  self:flush_jobs()
end

---Reads what the changes so far have led to. The results are there after `db:wait`.
---@param query string
---@param rows table[]
---@return table[]
function Batch:ask(query, rows)
  if not rows[1] then
    return {}
  end
  self:flush()
  return self.db:send(query, rows)
end

---@param query string
---@param rows table[]
---@return table[]
function Batch:fetch(query, rows)
  local results = self:ask(query, rows)
  if rows[1] then
    self.db:wait()
  end
  return results
end

---@param query string
---@param parameters table
---@return table? first
function Batch:one(query, parameters)
  return self:fetch(query, { parameters })[1]
end

---Has a host look at a job, a run or a step. With none of them, it looks for what a host has left.
---@param host integer -1 for all
---@param job? integer
---@param run? integer
---@param step? string
function Batch:notify(host, job, run, step)
  for id in pairs(self.alive) do
    if id ~= self.host and (id == host or host == -1) then
      self:write(queries.add_notice, { host = id, job = job, run = run, step = step })
      self.has_news = true
    end
  end
end

---Gives the transaction up, to be tried again with that job locked from the start. Waiting for the
---job now could deadlock.
---@param job evhost.scheduler.Job
function Batch:yield_to(job)
  self.needed = job
  errors.raise("conflict", "another host is changing job '%s'", job.name)
end

return Batch
