-- Brings a state from format 1 to format 2: in place, inside the caller's transaction, or as a
-- temporary copy for a command that only reads.
local errors = require "evhost.storage.errors"
local format_1 = require "evhost.storage.format_1"
local queries = require "evhost.storage.queries"
local records = require "evhost.scheduler.records"
local schema = require "evhost.storage.schema"
local sqlite = require "evhost.sqlite"
local timetables = require "evhost.scheduler.timetable"

local migration = {}

local DAY = 86400 * 1000000
local STATUSES = { running = "running", waiting = "retrying", queued = "queued" }

-- Only `overlap = "allow"` lets a job have more unfinished runs than a full queue and its head.
local MOST_OVERLAPPING = 110

---@class (private) evhost.storage.MigratedJob
---@field namespace integer
---@field old evhost.storage.OldJob
---@field row evhost.storage.JobRow
---@field untold table<integer, true> the numbers of records whose hooks are owed
---@field unfinished table<string, { id: integer, records: integer }[]> runs with more to come

---@class (private) evhost.storage.Migration
---@field source evhost.storage.Database
---@field target evhost.storage.Database
---@field prefix string of the old tables' names
---@field now integer
---@field jobs table<integer, evhost.storage.MigratedJob> by old id
---@field hosts table<integer, evhost.scheduler.Host>
---@field pending table<integer, table<string, table[]>> by namespace and query

---@param self evhost.storage.Migration
---@param namespace integer
---@param query string
---@param row table
local function write(self, namespace, query, row)
  local queued = self.pending[namespace] or {}
  self.pending[namespace], queued[query] = queued, queued[query] or {}
  table.insert(queued[query], row)
end

---@param self evhost.storage.Migration
local function flush(self)
  for namespace, queued in pairs(self.pending) do
    self.target:use_namespace(namespace)
    for query, rows in pairs(queued) do
      self.target:send(query, rows)
    end
  end
  self.target:wait()
  self.pending = {}
end

---Raises if hosts of format 1 are alive, in any namespace.
---@param db evhost.storage.Database
---@param prefix string
function migration.check_hosts(db, prefix)
  local now, names, alive = db:now(), {}, {}
  for _, namespace in ipairs(db:execute(("SELECT id, name FROM %snamespaces"):format(prefix))) do
    names[namespace.id] = namespace.name
  end
  for _, host in ipairs(format_1.hosts(db, prefix)) do
    if db:is_old_host_alive(host, now) then
      alive[#alive + 1] = ("pid %d on %s (%s)"):format(
        host.pid,
        host.machine,
        names[host.namespace]
      )
    end
  end
  if alive[1] then
    errors.raise("old", "hosts of an older evhost still use it: %s", table.concat(alive, ", "))
  end
end

---@param self evhost.storage.Migration
---@return table<integer, true> alive
local function copy_hosts(self)
  local alive = {}
  for _, old in ipairs(format_1.hosts(self.source, self.prefix)) do
    -- stylua: ignore
    self.hosts[old.id] = {
      id = old.id, name = old.machine, machine = old.machine, pid = old.pid, started = old.started,
      is_service = old.awake_since and 1, scheduling_since = old.awake_since, commits = 0,
    }
    alive[old.id] = self.source:is_old_host_alive(old, self.now) or nil
    if not alive[old.id] then
      self.hosts[old.id].ended, self.hosts[old.id].outcome = old.started, "died"
    end
    write(self, old.namespace, queries.add_host, self.hosts[old.id])
  end
  return alive
end

---Format 1 kept no row for a host that had gone, but a job is told to be removed by it.
---@param self evhost.storage.Migration
---@param job evhost.storage.MigratedJob
local function add_declarer(self, job)
  local old = job.old
  if old.host ~= 0 and not self.hosts[old.host] then
    -- stylua: ignore
    self.hosts[old.host] = {
      id = old.host, name = "", machine = "", pid = 0, started = old.declared, is_service = 1,
      commits = 0, ended = old.declared, outcome = "left",
    }
    write(self, job.namespace, queries.add_host, self.hosts[old.host])
  end
end

---The memo had the services that had booted, or else the occurrences that had run ahead of a clock
---that was then set back. The cursor goes past the latter, and leaves gaps between them.
---@param self evhost.storage.Migration
---@param job evhost.storage.MigratedJob
local function copy_memo(self, job)
  local row, memo, timetable = job.row, job.old.memo, timetables.of_row(job.row)
  for at = 1, #memo, 8 do
    local number = string.unpack("<i8", memo, at)
    if row.schedule == "reboot" then
      write(self, job.namespace, queries.add_boot, { job = row.id, service = number, time = -at })
    elseif timetable and number > row.cursor then
      if timetable:next(row.cursor) ~= number then
        local gap = { job = row.id, cursor = row.cursor, upto = number - 1, is_open = 1 }
        row.has_gaps = 1
        write(self, job.namespace, queries.save_gap, gap)
      end
      row.cursor = number
    end
  end
end

---@param text string
---@return string?
local function unless_empty(text)
  return text ~= "" and text or nil
end

---Runs had no ids: an attempt belongs to a run whose attempt before it failed, with the same time.
---@param due integer
---@param source string
---@param attempt integer
---@return string
local function attempt_name(due, source, attempt)
  return ("%d %s %d"):format(due, source, attempt)
end

---@param entry evhost.storage.OldEntry
---@return string source
---@return integer failed the attempt that it follows
local function origin(entry)
  local failed = entry.attempt - (entry.phase == "running" and 1 or 0)
  return entry.ticket ~= 0 and "manual" or "schedule", failed
end

---@param self evhost.storage.Migration
---@param stored { id: integer, namespace: integer, name: string, data: string }
local function read_job(self, stored)
  local old = format_1.decode(stored.name, stored.data)
  -- stylua: ignore
  local row = {
    id = self.target:next_id "job", name = stored.name, version = 1, jitter = old.offset,
    schedule = unless_empty(old.schedule), zone = unless_empty(old.zone), running = 0,
    host = old.declared ~= 0 and old.host or nil, unfinished = 0, ready = 0, overlapping = 0,
    cursor = old.cursor ~= math.mininteger and old.cursor or nil, records = old.last, kept_ok = 0,
    kept_failed = 0, kept_skipped = 0, kept_retryable = 0, recent = old.recent,
    last_attempt = old.last_run > 0 and old.last_run or nil, previous = unless_empty(old.previous),
    paused = old.paused ~= 0 and old.paused or nil, has_state = old.state ~= "",
  }
  local job = { namespace = stored.namespace, old = old, row = row, untold = {}, unfinished = {} }
  local entries = old.open
  self.jobs[stored.id], old.open = job, {}
  for _, entry in ipairs(entries) do
    if entry.phase == "untold" then
      job.untold[entry.ready], row.unreported = true, 1
    else
      table.insert(old.open, entry)
      job.unfinished[attempt_name(entry.due, origin(entry))] = {}
    end
  end
  if row.has_state then
    write(self, job.namespace, queries.save_job_state, { job = row.id, value = old.state })
  end
  add_declarer(self, job)
  copy_memo(self, job)
  old.state, old.memo = "", ""
end

---@param self evhost.storage.Migration
---@param job evhost.storage.MigratedJob
---@param owner { run: integer, attempt: integer }
---@param text? string
---@return integer? size
local function copy_output(self, job, owner, text)
  if not text or text == "" then
    return nil
  end
  local piece = { run = owner.run, attempt = owner.attempt, position = 0, size = #text }
  piece.content, job.row.has_details = text, 1
  write(self, job.namespace, queries.add_output, piece)
  return #text
end

---@param job evhost.storage.MigratedJob
---@param due integer
---@param source string
---@param attempt integer the one that failed
---@return { id: integer, records: integer }?
local function take_run(job, due, source, attempt)
  local name = attempt_name(due, source, attempt)
  local waiting = job.unfinished[name]
  local run = waiting and table.remove(waiting, 1)
  job.unfinished[name] = waiting and waiting[1] and waiting or nil
  return run
end

---@param self evhost.storage.Migration
---@param record table as format 1 has it
---@return evhost.storage.MigratedJob? job nil if it is not wanted, or its row has been deleted
local function job_of(self, record)
  local job = self.jobs[record.key & (1 << format_1.JOB_BITS) - 1]
  if job then
    format_1.check_record(job.row.name, record)
  end
  return job
end

---@param record table as format 1 has it
---@return string
local function source_of(record)
  return record.manual == 1 and "manual" or "schedule"
end

---@param self evhost.storage.Migration
---@param record table as format 1 has it; it is made over
local function copy_record(self, record)
  local job = job_of(self, record)
  if not job then
    return
  end
  local row, source = job.row, source_of(record)
  local run = record.attempt > 1 and take_run(job, record.due, source, record.attempt - 1)
    or { id = self.target:next_id "run", records = 0 }
  record.run, record.job, record.source = run.id, row.id, source
  record.number, record.key = record.key >> format_1.JOB_BITS, nil
  record.count = record.count > 1 and record.count or nil
  record.kind = job.untold[record.number] and "unreported" or records.final_kind(record)
  record.output_size = copy_output(self, job, record, record.output)
  if records.COUNTS[record.kind] then
    row[records.COUNTS[record.kind]] = row[records.COUNTS[record.kind]] + 1
  end
  local waiting = record.kind == "failed"
    and job.unfinished[attempt_name(record.due, source, record.attempt)]
  if waiting then
    run.records = run.records + 1
    table.insert(waiting, run)
  end
  write(self, job.namespace, queries.add_record, record)
end

local REOPEN = "UPDATE evhost_history SET kind = 'open' WHERE run = :id"

---@param self evhost.storage.Migration
---@param job evhost.storage.MigratedJob
---@param entry evhost.storage.OldEntry
local function copy_run(self, job, entry)
  local row, source, failed = job.row, origin(entry)
  local is_running, in_overlap = entry.phase == "running", #job.old.open <= MOST_OVERLAPPING
  local run = take_run(job, entry.due, source, failed) ---@type table?
  if run then
    row.kept_failed = row.kept_failed - run.records
    write(self, job.namespace, REOPEN, run)
  end
  run = run or { id = self.target:next_id "run" }
  run.job, run.source, run.due, run.since, run.priority = row.id, source, entry.due, entry.since, 0
  run.status, run.attempt, run.mark = STATUSES[entry.phase], entry.attempt, unless_empty(entry.mark)
  run.host, run.started = is_running and entry.host or 0, is_running and entry.since or nil
  run.ready = entry.phase == "waiting" and entry.ready or not is_running and entry.since or nil
  run.retries, run.in_overlap = failed > 0 and failed or nil, in_overlap
  run.output_size = copy_output(self, job, { run = run.id, attempt = run.attempt }, entry.output)
  row.unfinished, row.running = row.unfinished + 1, row.running + (is_running and 1 or 0)
  row.overlapping = row.overlapping + (in_overlap and 1 or 0)
  if run.ready and not in_overlap then
    row.next_ready = math.min(row.next_ready or math.maxinteger, run.ready --[[@as integer]])
  end
  write(self, job.namespace, queries.add_run, run)
end

---@param self evhost.storage.Migration
local function copy_jobs(self)
  local count = 0
  for _, job in pairs(self.jobs) do
    local row = job.row
    for _, entry in ipairs(job.old.open) do
      copy_run(self, job, entry)
    end
    local at = timetables.is_one_shot(row.schedule) and row.cursor and timetables.of_row(row)
    if at and not at:next(row.cursor) and row.unfinished == 0 then
      row.done = math.max(at.value, self.now - DAY)
    end
    write(self, job.namespace, queries.add_job, row)
    count = count + 1
    if count % 1000 == 0 then
      flush(self)
    end
  end
end

---Notes which failed attempts were followed by another, so that the rest need not be remembered.
---@param self evhost.storage.Migration
local function find_retries(self)
  local name, columns = self.prefix .. "runs", "status, due, count, attempt, manual, finished"
  for page in format_1.pages(self.source, name, "key", columns, "attempt > 1") do
    for _, record in ipairs(page) do
      local job = job_of(self, record)
      if job then
        job.unfinished[attempt_name(record.due, source_of(record), record.attempt - 1)] = {}
      end
    end
  end
end

---@param source evhost.storage.Database
---@param target evhost.storage.Database
---@param prefix string
local function copy_namespaces(source, target, prefix)
  local query = ("SELECT id, name FROM %snamespaces"):format(prefix)
  target:send(queries.add_namespace, source:execute(query))
end

---@param source evhost.storage.Database
---@param target evhost.storage.Database which has only the namespaces
---@param prefix string
---@param wanted string a condition on the jobs
---@return table<integer, true> alive the hosts that are
local function copy(source, target, prefix, wanted)
  local self = { source = source, target = target, prefix = prefix, now = source:now() }
  self.jobs, self.hosts, self.pending = {}, {}, {}
  local alive = copy_hosts(self)
  for page in format_1.pages(source, prefix .. "jobs", "id", "namespace, name, data", wanted) do
    target:expect_ids("job", #page)
    for _, stored in ipairs(page) do
      read_job(self, stored)
    end
    flush(self)
  end
  find_retries(self)
  local columns = "status, due, last_due, count, attempt, manual, started, finished, error, output"
  for page in format_1.pages(source, prefix .. "runs", "key", columns, "true") do
    target:expect_ids("run", #page)
    for _, record in ipairs(page) do
      copy_record(self, record)
    end
    flush(self)
  end
  copy_jobs(self)
  flush(self)
  return alive
end

---@param db evhost.storage.Database inside `begin_setup`
function migration.migrate(db)
  migration.check_hosts(db, "evhost_")
  db:set_aside(format_1.TABLES)
  migration.check_hosts(db, "evhost_old_") -- one may have joined before the tables were locked
  schema.create(db)
  if db.location.kind == "postgres" then
    require "evhost.storage.privileges"(db)
  end
  copy_namespaces(db, db, "evhost_old_")
  copy(db, db, "evhost_old_", "true")
  db:execute "INSERT INTO evhost_values SELECT namespace, store, key, value FROM evhost_old_values"
  for _, name in ipairs(format_1.TABLES) do
    db:execute("DROP TABLE evhost_old_" .. name)
  end
  db.migrated = true
end

---@param source evhost.storage.Database inside a transaction
---@param enter fun(db: evhost.storage.Database) chooses the namespace
---@return evhost.storage.Database copy of that namespace but its values, which no command reads
function migration.temporary_copy(source, enter)
  collectgarbage "restart" -- a command may have stopped it, and each row copied is garbage
  local memory = { kind = "memory", target = "", display = "memory", namespace = "" }
  memory.connection = assert(sqlite.open "") -- which spills into a temporary file
  local target = require("evhost.storage.sqlite").connect(memory, "reader")
  target:begin_setup()
  schema.create(target)
  copy_namespaces(source, target, "evhost_")
  target.location = source.location
  enter(target)
  local namespace = target.namespace
  local alive = copy(source, target, "evhost_", "namespace = " .. namespace)
  target:use_namespace(namespace)
  target:commit()
  function target.is_alive(_, host)
    return alive[host.id] or false
  end
  return target
end

return migration
