-- What a host does besides its own jobs' timetable: it finds what other processes have left for
-- it, and clears out what has expired.
local presence = require "evhost.storage.presence"
local queries = require "evhost.storage.queries"

---@class evhost.scheduler.Chores
---@field is_urgent boolean whether what waits to be written is worth a transaction of its own
---@field private writes { query: string, row: table, notice: integer? }[]
---@field private notices table<integer, true> read, and not yet deleted
---@field private has_more? boolean whether more had expired than one step takes
---@field private born integer monotonic
---@field private housekeeping_due integer monotonic
local Chores = {}
Chores.__index = Chores

local SECOND = 1000000
local MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86400 * SECOND

-- Hosts look around every second, so each learns in time of what another may be too busy for.
local HORIZON = 2 * SECOND

local STEP = 1000

-- A clock that has just stepped may be wrong, and must not make things expire.
local CLOCK_SETTLES = 10 * MINUTE

-- A job may be declared late, so what it owes is given up only after this long.
local DECLARED_WITHIN = HOUR

-- A host that is cut off needs its row to learn whether its last commit went through.
local HOSTS_KEPT_FOR = 7 * DAY

local DONE_JOBS_KEPT_FOR, DONE_JOBS_KEPT = 30 * DAY, 10000

local INBOX, ABANDON, PURGE = { kind = "inbox" }, { kind = "abandon" }, { kind = "purge" }

local SAVE_REPORT = [[INSERT INTO evhost_reports (host, namespace, time, report)
  VALUES (:host, $namespace, :time, :report)
  ON CONFLICT (host) DO UPDATE SET time = excluded.time, report = excluded.report]]
local DELETE_REPORT = "DELETE FROM evhost_reports WHERE host = :id"

---@param steady integer
---@return evhost.scheduler.Chores
function Chores.new(steady)
  local self = { writes = {}, notices = {}, is_urgent = false, born = steady }
  self.housekeeping_due = steady + MINUTE
  return setmetatable(self, Chores)
end

---Adds what has waited for a transaction.
---@param batch evhost.scheduler.Batch
function Chores:write(batch)
  for _, write in ipairs(self.writes) do
    -- Only the last report is written: PostgreSQL refuses to change a row twice in one statement.
    batch:write(write.query, write.row, write.query == SAVE_REPORT and write.row.host or nil)
  end
  batch.chores_written = #self.writes
  batch:flush()
end

---@param batch evhost.scheduler.Batch one that has been committed
function Chores:settle(batch)
  local writes, count = self.writes, batch.chores_written or 0
  for i = 1, count do
    self.notices[writes[i].notice or false] = nil
  end
  if count > 0 then
    self.writes, self.is_urgent = table.move(writes, count + 1, #writes, 1, {}), false
  end
end

---@private
---@param scheduler evhost.scheduler.Scheduler
---@param notice { id: integer, name: string?, run: integer?, step: string? }
function Chores:take_notice(scheduler, notice)
  local declared = scheduler.declared
  self.notices[notice.id] = true
  table.insert(self.writes, { query = queries.delete_notice, row = notice, notice = notice.id })
  self.is_urgent = self.is_urgent or #self.writes >= STEP
  if not notice.name and notice.step then
    scheduler:emit "report"
  elseif not notice.name then
    scheduler.needs_sweep = true
  elseif notice.run then
    declared:post(
      notice.name,
      { kind = "notice", id = notice.run, names = notice.step and { notice.step } }
    )
  elseif declared.jobs[notice.name] then
    declared:wake_by(declared.jobs[notice.name], declared.arrival)
  end
end

---@param scheduler evhost.scheduler.Scheduler
function Chores:look_around(scheduler)
  local db, declared = assert(scheduler.db), scheduler.declared
  local waking = db:send(queries.waking_jobs, { { time = declared.arrival + HORIZON } })
  local notices = db:send(queries.notices, { scheduler.hosts.me })
  local takes_inbox = scheduler.hosts.me.scheduling_since and utf8.len(db.name)
  local inbox =
    db:fetch(queries.inbox_jobs, { takes_inbox and { namespace_text = db.name } or nil })
  for _, found in ipairs(waking) do
    local job = declared.jobs[found.name]
    if job and job.mode ~= "other" and declared.seen[job] ~= found.version then
      declared:wake_by(job, math.max(found.wake, declared.arrival))
    end
  end
  for _, notice in ipairs(notices) do
    if not self.notices[notice.id] then
      self:take_notice(scheduler, notice)
    end
  end
  for _, found in ipairs(inbox) do
    local job = declared.jobs[found.name]
    if job and job.mode == "scheduled" and not (job.inbox and job.inbox[#job.inbox] == INBOX) then
      declared:post(job.name, INBOX)
    end
  end
end

---@private
---@param query string
---@param rows table[]
function Chores:write_soon(query, rows)
  for _, row in ipairs(rows) do
    table.insert(self.writes, { query = query, row = row })
    self.is_urgent = true
  end
end

---Stores what this host was asked to say of itself.
---@param scheduler evhost.scheduler.Scheduler
---@param report string JSON
function Chores:save_report(scheduler, report)
  local row = { host = scheduler.hosts.me.id, time = scheduler.declared.arrival, report = report }
  self:write_soon(SAVE_REPORT, { row })
end

---@param declared evhost.scheduler.Declared
---@param jobs { name: string }[]
---@param message evhost.scheduler.Message
---@return integer count of those that are not declared here
local function post_to_others(declared, jobs, message)
  local count = 0
  for _, found in ipairs(jobs) do
    if not declared.jobs[found.name] then
      count = count + 1
      declared:post(found.name, message)
    end
  end
  return count
end

---The rows of ended hosts that no job, and no question about the service, still needs.
---@param db evhost.storage.Database
---@param now integer
---@return evhost.scheduler.Host[]
local function needless_hosts(db, now)
  local view, needless, is_needed = presence.read(db, now), {}, {}
  is_needed[view.last_service or false] = true
  for _, found in ipairs(db:fetch(queries.declaring_hosts)) do
    is_needed[view.by_id[found.host] or false] = true
  end
  for _, host in pairs(view.by_id) do
    local kept_for = db.lease and host.outcome == "died" and HOSTS_KEPT_FOR or MINUTE
    needless[#needless + 1] = host.ended
        and host.ended < now - kept_for
        and not is_needed[host]
        and host
      or nil
  end
  return needless
end

---@private
---@param scheduler evhost.scheduler.Scheduler
---@param steady integer
---@return boolean has_more
function Chores:expire(scheduler, steady)
  local db, declared, now = assert(scheduler.db), scheduler.declared, scheduler.now
  local before_now = { { time = now, count = STEP } }
  local keys = db:send(queries.expired_keys, before_now)
  local jobs = db:send(queries.old_done_jobs, { { time = now - DONE_JOBS_KEPT_FOR, count = STEP } })
  local records = db:fetch(queries.expired_records, before_now)
  self:write_soon(queries.delete_key, keys)
  for _, record in ipairs(records) do
    declared:post(record.name, { kind = "expire", record = record })
  end
  if post_to_others(declared, jobs, PURGE) == STEP or #keys == STEP or #records == STEP then
    return true
  end
  local hosts = needless_hosts(db, now)
  self:write_soon(queries.delete_host, hosts)
  self:write_soon(DELETE_REPORT, hosts)
  if steady - self.born >= DECLARED_WITHIN then
    local view, gone = presence.read(db, now), {}
    for _, row in ipairs(db:fetch(queries.undeclared_jobs)) do
      gone[#gone + 1] = presence.absence(view, row) == "removed" and row or nil
    end
    post_to_others(declared, gone, ABANDON)
  end
  return false
end

---@param scheduler evhost.scheduler.Scheduler
---@param steady integer
function Chores:keep_house(scheduler, steady)
  local declared = scheduler.declared
  if declared.done_count >= STEP then
    local wanted = { { most = DONE_JOBS_KEPT - 1, count = 2 * declared.done_count } }
    post_to_others(declared, assert(scheduler.db):fetch(queries.surplus_done_jobs, wanted), PURGE)
    declared.done_count = 0
  end
  local is_clock_settled = not scheduler.stepped or steady - scheduler.stepped >= CLOCK_SETTLES
  local is_last_step_pending = self.has_more and declared:is_behind()
  if steady >= self.housekeeping_due and is_clock_settled and not is_last_step_pending then
    self.has_more = self:expire(scheduler, steady)
    self.housekeeping_due = steady + (self.has_more and 0 or HOUR)
  end
end

return Chores
