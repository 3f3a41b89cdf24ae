-- One host's dealings with its state. The engine sends it calls; it sorts them into jobs' inboxes,
-- works them off in transactions, and answers with events once those are committed. It blocks, so
-- for a database it lives in a thread of its own (see scheduler/thread.lua).
local Batch = require "evhost.scheduler.batch"
local Chores = require "evhost.scheduler.chores"
local Database = require "evhost.storage.database"
local Declared = require "evhost.scheduler.declared"
local Hosts = require "evhost.scheduler.hosts"
local calls = require "evhost.scheduler.calls"
local errors = require "evhost.storage.errors"
local hash = require "evhost.storage.hash"
local reads = require "evhost.storage.reads"
local thread = require "evhost.thread"
local transaction = require "evhost.scheduler.transaction"

local pack = thread.pack
local SECOND = 1000000
local FIRST_PAUSE, LONGEST_PAUSE = SECOND // 20, SECOND
local COMPLAIN_EVERY = 60 * SECOND
local REPLACED_PAUSE = SECOND // 4
local MOST_CONFLICTS = 20

---@class evhost.scheduler.Settings
---@field location evhost.storage.Location
---@field service? string|false names this start; nil for the host's own, false if it is none
---@field host? string
---@field script? string

---Times are by the state's clock, except those that are said to be monotonic.
---@class evhost.scheduler.Scheduler
---@field location evhost.storage.Location
---@field db? evhost.storage.Database
---@field clock fun(): integer, integer Unix and monotonic microseconds
---@field service integer|false
---@field declared evhost.scheduler.Declared
---@field hosts evhost.scheduler.Hosts
---@field chores evhost.scheduler.Chores
---@field batch? evhost.scheduler.Batch the transaction under way, or in doubt
---@field requests evhost.scheduler.ValueRequest[]
---@field reads evhost.storage.Read[]
---@field barriers { ticket: integer, after: integer }[]
---@field needed evhost.scheduler.JobSet to be locked from the start of the next transaction
---@field events string[]
---@field on_progress? function
---@field now integer
---@field skew integer the state's clock less this machine's
---@field drift integer the state's clock less the monotonic one
---@field first_declared? integer by this machine's clock
---@field woke? integer when the last outage or step of the clock ended
---@field stepped? integer monotonic
---@field wary_until? integer monotonic
---@field renewed? integer monotonic
---@field looked integer monotonic
---@field asked? boolean whether the engine is waiting for an answer
---@field horizon? integer
---@field taken_at? integer
---@field was_full? boolean
---@field has_more_claims? boolean
---@field has_news? boolean
---@field needs_sweep? boolean
---@field listening boolean
---@field draining boolean
---@field has_failed? boolean
---@field has_worked? boolean
---@field warned? boolean
---@field broken? boolean
---@field failing_since? integer monotonic
---@field pause? integer
---@field retry_at? integer monotonic
---@field complained? integer monotonic
---@field complaint? evhost.storage.ErrorKind
local Scheduler = {}
Scheduler.__index = Scheduler

---@param settings evhost.scheduler.Settings
---@param clock fun(): integer, integer
---@return evhost.scheduler.Scheduler
function Scheduler.new(settings, clock)
  local hosts, service = Hosts.new(settings.host, settings.script), settings.service
  local wall, steady = clock()
  -- stylua: ignore
  return setmetatable({
    location = settings.location, clock = clock, hosts = hosts, declared = Declared.new(wall),
    service = service == nil and hosts.me.id or service and hash(service) or false,
    chores = Chores.new(steady), requests = {}, reads = {}, barriers = {}, needed = {}, events = {},
    now = wall, skew = 0, drift = wall - steady, looked = steady, listening = false,
    draining = false,
  }, Scheduler)
end

---@param ... any
function Scheduler:emit(...)
  table.insert(self.events, pack(...))
end

---@return integer steady when the lease should next be renewed
function Scheduler:renewal_due()
  return self.renewed and self.renewed + self.db.lease // 10 or math.mininteger
end

---Gives up this host's claims, which are no longer its own.
---@private
---@param message string
---@param is_replaced? boolean
function Scheduler:start_afresh(message, is_replaced)
  self.hosts:start_afresh()
  for _, job in pairs(self.declared.jobs) do
    self.declared.lingering[job] = job.held > 0 or nil
  end
  self.needs_sweep = true
  self:emit("lost", message, is_replaced)
end

---Carries on with whatever state is now in the old one's place.
---@private
---@param problem string
function Scheduler:start_over(problem)
  local declared, wall = self.declared, self.clock()
  local message = "the state at %s is gone (%s): stopping this host's runs, and starting afresh"
  if self.batch and self.batch.number then -- it may or may not be in the new state
    for _, request in ipairs(self.batch.requests) do
      self:emit("answer", request.ticket, nil, "the state was replaced")
    end
    for _, job in ipairs(self.batch.jobs) do
      job.inbox = job.inbox or self.batch.messages[job]
    end
  elseif self.batch then
    transaction.discard(self, self.batch)
  end
  assert(self.db):close(true)
  self.db, self.batch, self.chores, declared.runs =
    nil, nil, Chores.new(select(2, self.clock())), {}
  self:start_afresh(message:format(self.location.display, problem), true)
  for name, job in pairs(declared.jobs) do
    local waiting = job.inbox or {}
    job.id, job.row, job.inbox = false, nil, false
    for _, left in ipairs(waiting) do -- the ids of runs mean nothing there
      if left.ticket then
        self:emit("answer", left.ticket, nil, "the state was replaced")
      end
    end
    if job.mode ~= "other" and job.mode ~= "cancelled" then
      declared:post(name, { kind = "declare", time = wall, reason = "the state was replaced" })
    end
  end
end

---Whether there is a reason to write. An idle host only reads, unless it has a lease to renew.
---@private
---@param steady integer
---@return boolean
function Scheduler:has_work(steady)
  local db, hosts = assert(self.db), self.hosts
  if self.failing_since or not hosts.registered or db.lease and steady >= self:renewal_due() then
    return true
  elseif self.needs_sweep or self.chores.is_urgent or hosts:has_death(db) then
    return true
  elseif not self.asked then
    return false
  end
  local is_leaving = self.draining and hosts.me.scheduling_since ~= nil
  return self.requests[1] ~= nil or is_leaving or self.declared:is_behind()
end

---@private
---@param steady integer
---@param is_woken? boolean
function Scheduler:look_around(steady, is_woken)
  local db = assert(self.db)
  local is_due = steady - self.looked >= self:heartbeat() and self.location.kind ~= "memory"
  if is_due or is_woken then
    db:check_place()
  end
  if db:has_news(is_woken and not self.asked) or is_due or self.has_news then
    self.looked, self.has_news = steady, false
    self.hosts:refresh(db)
    self.chores:look_around(self)
  end
  if self.hosts.me.scheduling_since then
    self.chores:keep_house(self, steady)
  end
end

---@private
---@param is_all? boolean
function Scheduler:answer_barriers(is_all)
  local first, later = self.declared.wake_times:first() or math.maxinteger, {}
  for _, barrier in ipairs(self.barriers) do
    if
      not is_all
      and first <= barrier.after
      and (self.was_full or self.horizon or not self.asked)
    then
      later[#later + 1] = barrier
    else
      self:emit("answer", barrier.ticket, true)
    end
  end
  self.barriers = later
end

---@private
---@param steady integer
---@param is_woken? boolean
function Scheduler:work(steady, is_woken)
  if not self.db then
    local db = Database.open(self.location, "host")
    self.db, self.location.namespace = db, db.name
    self:emit("opened", db.name, db.created, db.migrated, db.backup)
  elseif self.batch then
    transaction.resolve(self)
  elseif self.hosts.registered and not self.failing_since then
    self:look_around(steady, is_woken)
  end
  self.was_full, self.has_more_claims = false, false
  if self:has_work(steady) and not transaction.run(self) then
    self:start_afresh "the other hosts took this one for dead: stopping its runs, and joining again"
    transaction.run(self)
  end
  if self.barriers[1] then
    self:answer_barriers()
  end
  if self.reads[1] then
    local answers = reads.answer(self.db, self.reads, self.now)
    table.move(answers, 1, #answers, #self.events + 1, self.events)
    self.reads = {}
  end
  if self.complained and self.complaint ~= "old" then
    self:emit("log", "info", ("the state at %s works again"):format(self.location.display))
  end
  self.has_news = self.has_news or self.failing_since ~= nil
  self.failing_since, self.pause, self.complained = nil, nil, nil
end

---@private
---@param problem evhost.storage.Error
function Scheduler:complain(problem)
  local _, steady = self.clock()
  if
    self.complaint == problem.kind
    and self.complained
    and steady - self.complained < COMPLAIN_EVERY
  then
    return
  end
  self.complained, self.complaint = steady, problem.kind
  local message = "cannot write the state at %s: %s; no run starts until it works again"
  if problem.kind == "old" then
    message = "waiting to upgrade the state at %s: %s"
  end
  local level = problem.kind == "old" and "warn" or "error"
  self:emit("log", level, message:format(self.location.display, problem.message))
end

---@private
---@param problem evhost.storage.Error
function Scheduler:fail(problem)
  local _, steady = self.clock()
  local kind, batch = problem.kind, self.batch
  if kind == "busy" and batch and batch.is_impatient and not batch.is_wary then
    kind, problem.kind, self.wary_until = "conflict", "conflict", steady + transaction.WARY_FOR
  end
  if kind == "replaced" and self.db then
    -- Whoever is deleting or restoring it gets a moment to finish.
    self.failing_since, self.retry_at = steady, steady + REPLACED_PAUSE
    return self:start_over(problem.message)
  elseif self.db then
    self.db:abort(kind)
  end
  if batch and not batch.number then
    self.batch = nil
    transaction.discard(self, batch)
  end
  if kind == "conflict" then
    return
  elseif
    kind == "bug"
    or kind == "refused"
    or kind == "outage" and not (self.db or self.has_worked)
  then
    self.broken = true
    return self:emit("fatal", problem.message)
  elseif kind == "old" then
    self:answer_barriers(true) -- a reload or a deploy stops the old hosts once this one is ready
  end
  self.failing_since = self.failing_since or steady
  self.pause = math.min(self.pause and self.pause * 2 or FIRST_PAUSE, LONGEST_PAUSE)
  self.retry_at = steady + self.pause
  self:complain(problem)
end

---@private
---@param steady integer
---@param is_woken? boolean
function Scheduler:try_to_work(steady, is_woken)
  for _ = 1, MOST_CONFLICTS do
    local has_worked, problem = xpcall(self.work, errors.catch, self, steady, is_woken)
    if has_worked then
      return
    end
    ---@cast problem evhost.storage.Error
    self:fail(problem)
    if problem.kind ~= "conflict" then
      return
    end
  end
  self:fail { kind = "busy", message = "other hosts keep changing what this one needs" }
end

---Takes the engine's calls, which may be none, and does what is due.
---@param bytes string
---@param is_woken? boolean whether the database's fd is readable
---@return string[] events
function Scheduler:step(bytes, is_woken)
  local wall, steady = self.clock()
  local declared = self.declared
  local drift, first = self.drift, declared.wake_times:first()
  -- Messages queue behind what is due already, so a burst of jobs is started before it is recorded.
  if self.location.lease then
    declared.arrival = math.max(self.now, declared.arrival, steady + self.drift)
  else
    transaction.read_clock(self, wall, steady)
  end
  thread.dispatch(bytes, calls, self)
  if not self.broken and not (self.failing_since and steady < self.retry_at) then
    self:try_to_work(steady, is_woken)
  end
  local wake = declared.wake_times:first()
  if self.asked or self.events[1] or wake ~= first or math.abs(self.drift - drift) > 1000 then
    local condition = self.failing_since and "failing" or declared:is_behind() and "behind"
    wake = self.failing_since and wall + self.retry_at - steady or wake and wake - self.skew
    local more = self.was_full and "jobs" or self.has_more_claims and "claims"
    table.insert(self.events, 1, pack("plan", self.asked, wake, condition, more))
  end
  local events = self.events
  self.events, self.asked, self.horizon = {}, false, nil
  return events
end

---How long the scheduler may be left alone, in microseconds.
---@return integer
function Scheduler:heartbeat()
  return self.db and self.db.lease and math.min(SECOND, self.db.lease // 10) or SECOND
end

---@return boolean
function Scheduler:is_working()
  return self.hosts.registered and not self.broken and not self.failing_since
end

---Does the upkeep that need not hold up the last step's events.
---@return integer? fd that is readable when another process may have written
---@return boolean? has_news whether one has already
function Scheduler:rest()
  local db = self:is_working() and self.db
  if not db then
    return nil, nil
  end
  db:tidy()
  local is_known, has_news = pcall(db.has_news, db)
  self.has_news = self.has_news or has_news and true
  return db:getfd(), is_known and self.has_news
end

---@param self evhost.scheduler.Scheduler
local function leave(self)
  local db = assert(self.db)
  local batch = Batch.new(db, self.declared)
  db:begin(true)
  batch.now = db:now()
  self.hosts:refresh(db)
  self.hosts:leave(batch, self.has_failed and "died" or "left")
  batch:flush()
  db:announce(batch.alive)
  db:commit()
end

---Records what has ended, and leaves the hosts' list, so that nobody waits for a lease to end.
function Scheduler:close()
  self.draining = true
  while self:is_working() and (self.declared:is_behind() or self.requests[1]) do
    self:step(pack "tick")
  end
  if self:is_working() then
    pcall(leave, self)
  end
  if self.db then
    self.db:close(self.broken)
  end
end

return Scheduler
