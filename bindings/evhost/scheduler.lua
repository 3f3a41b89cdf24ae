-- One host's dealings with its state. The engine sends it calls; it sorts them into jobs'
-- inboxes, works them off in transactions, and answers with events once those are committed.
-- It blocks, so for a database it lives in a thread of its own (see worker.lua).
local Declared = require "evhost.scheduler.declared"
local Hosts = require "evhost.scheduler.hosts"
local batches = require "evhost.scheduler.batch"
local hash = require "evhost.storage.hash"
local occurrences = require "evhost.scheduler.occurrences"
local policies = require "evhost.scheduler.policy"
local thread = require "evhost.thread"

local pack = thread.pack
local SECOND = 1000000
local BATCH_JOBS = batches.MOST_JOBS
local FIRST_PAUSE, LONGEST_PAUSE = SECOND // 20, SECOND
local COMPLAIN_EVERY = 60 * SECOND
local SET_BACK = "the clock was set back by over three hours: jobs are scheduled from now"

-- A clock step or an outage shorter than this is only a delay.
local NOTICEABLE = 2 * SECOND

---@class evhost.scheduler.Scheduler
---@field location evhost.storage.Location
---@field db? evhost.storage.Backend
---@field clock fun(): integer, integer Unix and monotonic microseconds
---@field declared evhost.scheduler.Declared
---@field members evhost.scheduler.Hosts
---@field failed? evhost.scheduler.Batch the transaction that did not end well
---@field [string] any
local Scheduler = {}
Scheduler.__index = Scheduler

---@param location evhost.storage.Location
---@param service? string|false names this start; nil for the host's own, false if it is none
---@param clock fun(): integer, integer
---@return evhost.scheduler.Scheduler
function Scheduler.new(location, service, clock)
  local members = Hosts.new()
  local wall, steady = clock()
  return setmetatable({
    location = location,
    clock = clock,
    members = members,
    service = service == nil and members.me.id or service and hash(service),
    declared = Declared.new(wall),
    last_ticket = 0,
    requests = {},
    events = {},
    now = wall,
    skew = 0,
    drift = wall - steady,
  }, Scheduler)
end

---@param ... any
function Scheduler:emit(...)
  table.insert(self.events, pack(...))
end

---The calls that the engine makes.
local calls = {}

function calls.declare(self, name, schedule, packed_policy, mode, edition, time)
  self.declared:declare(name, schedule, policies.unpack(packed_policy), mode, edition)
  if mode == "scheduled" and not self.first_declared then
    self.first_declared = time
  end
  self.declared:post(name, { "declare", time })
end

function calls.cancel(self, name)
  self.declared:post(name, { "cancel" }).mode = "cancelled"
end

function calls.trigger(self, name, ticket)
  self.next_ticket = ticket
  self.declared:post(name, { "trigger", ticket })
end

function calls.progress(self, name, ...)
  self.declared:post(name, { "progress", ... })
end

-- The message is written out, as a table that `...` fills is allocated twice.
function calls.finish(self, name, serial, attempt, status, started, ended, problem, output, state)
  local message = { "finish", serial, attempt, status, started, ended, problem, output, state }
  local job = self.declared:post(name, message)
  job.held = job.held - 1
end

-- What is asked about jobs waits for the messages that was sent before it.
function calls.ask(self, kind, ticket, ...)
  local after = (kind == "history" or kind == "ready") and self.declared.arrival or math.mininteger
  table.insert(self.requests, { after = after, kind, ticket, ... })
end

function calls.drain(self)
  if not self.draining then
    self.declared:look_at_manual()
  end
  self.draining = true
end

-- A tick that is sent before the last batch has run takes only what was left over, and it may come
-- without the latest reports, so it takes no job that those could concern.
function calls.tick(self, leftovers)
  self.asked, self.horizon = true, leftovers and self.taken_at or nil
end

---Sets `now`, and notices when the clock has stepped or the machine has slept.
---@param now integer by the store's clock
---@param steady integer
function Scheduler:read_clock(now, steady)
  local step, before = now - steady - self.drift, self.now
  self.now, self.declared.arrival, self.drift = now, now, now - steady
  if not self.members.registered then
    if now < before then
      self.declared:replan(now)
    end
  elseif step > NOTICEABLE then
    self.woke = now
  elseif step < -occurrences.GREAT_STEP then
    self.woke, self.warned = now, true
    self:emit("log", "warn", SET_BACK)
    self.declared:replan(now, { "rewind" })
  elseif step < -NOTICEABLE or now < before then
    self.woke = math.min(now, self.woke or self.members.me.awake_since or now)
    self.declared:replan(now, { "look" })
  end
end

---Makes a committed batch take effect.
---@param batch evhost.scheduler.Batch
function Scheduler:settle(batch)
  self.members.registered, self.last_ticket = true, batch.last_ticket
  if batch.rewound and not self.warned then
    self.warned = true
    self:emit("log", "warn", SET_BACK)
  end
  table.move(batch.events, 1, #batch.events, #self.events + 1, self.events)
  self.declared:settle(batch, self.events)
end

---A connection can break after the server has committed. The host's own row tells whether it had.
---@param hosts evhost.scheduler.Host[]
function Scheduler:resolve_failure(hosts)
  local batch, committed = assert(self.failed), false
  for _, host in ipairs(hosts) do
    committed = committed or host.id == batch.host and host.batch == batch.number
  end
  self.failed = nil
  if committed then
    self:settle(batch)
  else
    local requests = batch.requests
    self.requests = table.move(self.requests, 1, #self.requests, #requests + 1, requests)
    self.declared:restore(batch, self.now)
  end
end

---@param now integer
---@return evhost.scheduler.Batch batch with nothing to do yet
function Scheduler:new_batch(now)
  return {
    db = self.db,
    now = now,
    skew = self.skew,
    service = self.service,
    shared = self.location.kind ~= "memory",
    draining = self.draining,
    jobs = {},
    messages = {},
    requests = {},
    events = {},
    records = {},
    started = {},
    superseded = {},
    unknown = {},
    wakes = {},
    done = {},
    last_ticket = self.next_ticket or 0,
    dirty = false,
  }
end

---@param batch evhost.scheduler.Batch
function Scheduler:describe_hosts(batch)
  self.members:describe(batch)
  batch.awake_since = self.woke or self.members.me.awake_since or batch.now
end

---Gives the batch the jobs that are due, and the requests that need not wait for any others.
---@param batch evhost.scheduler.Batch
function Scheduler:fill(batch)
  local wake_times, leftovers = self.declared.wake_times, self.horizon ~= nil
  self.taken_at = math.min(self.horizon or self.now, self.now)
  batch.jobs, batch.messages = wake_times:take(self.taken_at, BATCH_JOBS, leftovers)
  self.was_full = #batch.jobs == BATCH_JOBS
  local first, later = wake_times:first() or math.maxinteger, {}
  for _, request in ipairs(self.requests) do
    local waits = first <= request.after and (self.was_full or leftovers)
    table.insert(waits and later or batch.requests, request)
  end
  self.requests = later
end

---One transaction. It takes on jobs only if the engine is waiting for an answer, so that a host
---whose loop is blocked leaves them to others.
function Scheduler:transact()
  local db, members = assert(self.db), self.members
  local me = members.me
  local _, began = self.clock()
  local now = db:begin(true)
  local wall, steady = self.clock()
  self.skew = now and now - wall or 0
  self:read_clock(now or wall, steady)
  if self.failing_since then
    -- The others have been cut off too, and need a moment to renew their leases.
    members.patient_until = db.lease and steady + db.lease // 3 or members.patient_until
    self.woke = steady - self.failing_since > NOTICEABLE and self.now or self.woke
  end
  local hosts = db:hosts()
  if self.failed then
    self:resolve_failure(hosts)
  end
  local batch = self:new_batch(self.now)
  local since = self.first_declared and math.min(self.first_declared + self.skew, self.now)
  local lost, vanished = members:update(batch, hosts, steady, since)
  if lost then
    self:emit("lost", self.last_ticket)
  end
  if vanished then
    self.declared:sweep(db:busy())
  end
  self:describe_hosts(batch)
  if self.asked then
    self:fill(batch)
  end
  self.failed = batch
  batches.run(batch)
  if db.lease and (batch.dirty or began >= self:renewal_due()) then
    me.batch = me.batch + 1
    db:renew(me)
    batch.number = me.batch
  end
  db:commit()
  self.failed = nil
  if batch.number then
    self.renewed = began
    -- The engine gives up a little before the database does, to have its runs stopped by then.
    self:emit("lease", began + db.lease * 4 // 5)
  end
  self:settle(batch)
  self.declared:tidy(self.now)
end

---@return integer steady when the lease should next be renewed
function Scheduler:renewal_due()
  return self.renewed and self.renewed + self.db.lease // 10 or math.mininteger
end

---Whether there is a reason to write. An idle host only reads, unless it has a lease to renew.
---@param steady integer
---@return boolean
function Scheduler:has_work(steady)
  local db, members = assert(self.db), self.members
  if self.failing_since or not members.registered or db.lease and steady >= self:renewal_due() then
    return true
  elseif not self.asked then
    return not db.lease and members:differs(db:hosts())
  end
  local first = self.declared.wake_times:first()
  local leaving = self.draining and members.me.awake_since ~= false
  return #self.requests > 0 or leaving or first ~= nil and first <= steady + self.drift
end

---@param steady integer
function Scheduler:work(steady)
  local location = self.location
  if not self.db then
    self.db = require("evhost.storage." .. location.kind).open(location, true)
    self:emit("opened", self.db.created)
  end
  if self:has_work(steady) then
    self:transact()
  end
  if self.failing_since then
    self:emit("log", "info", ("the state at %s works again"):format(location.display))
  end
  self.has_worked, self.failing_since, self.pause, self.complained = true, nil, nil, nil
end

---@param problem string
function Scheduler:fail(problem)
  local _, steady = self.clock()
  if self.db then
    self.db:abort()
  end
  local damaged = problem:find("malformed") or problem:find("not a database")
  local busy = problem:find("database is locked") or problem:find("lock timeout")
  if damaged or not (self.has_worked or busy) then
    self.broken = true
    return self:emit("fatal", problem)
  end
  self.failing_since = self.failing_since or steady
  self.pause = math.min(self.pause and self.pause * 2 or FIRST_PAUSE, LONGEST_PAUSE)
  self.retry_at = steady + self.pause
  if not self.complained or steady - self.complained > COMPLAIN_EVERY then
    self.complained = steady
    local message = "cannot write the state at %s: %s; no run starts until it works again"
    self:emit("log", "error", message:format(self.location.display, problem))
  end
end

---Takes the engine's calls, which may be none, and does what is due.
---@param bytes string
---@return string[] events
function Scheduler:step(bytes)
  local wall, steady = self.clock()
  local drift, first = self.drift, self.declared.wake_times:first()
  -- Mail queues behind what is due already, so a burst of jobs is started before it is recorded.
  if self.location.lease then
    self.declared.arrival = math.max(self.now, steady + self.drift - 1000)
  else
    self:read_clock(wall, steady)
  end
  thread.dispatch(bytes, calls, self)
  if not self.broken and not (self.failing_since and steady < self.retry_at) then
    local worked, problem = pcall(self.work, self, steady)
    if not worked then
      self:fail(tostring(problem))
    end
  end
  local wake = self.declared.wake_times:first()
  if self.asked or #self.events > 0 or wake ~= first or math.abs(self.drift - drift) > 1000 then
    local condition = self.failing_since and "failing" or self.declared:is_behind() and "behind"
    wake = self.failing_since and wall + self.retry_at - steady or wake and wake - self.skew
    table.insert(self.events, 1, pack("plan", self.asked, wake, condition, self.was_full))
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
  return self.members.registered and not self.broken and not self.failing_since
end

---Records what has ended, and leaves the hosts' list, so that nobody waits for a lease to end.
function Scheduler:close()
  local db = self.db
  if not db then
    return
  end
  self.draining = true
  while self:is_working() and (self.declared:is_behind() or #self.requests > 0) do
    self:step(pack("tick"))
  end
  if self:is_working() then
    pcall(function()
      db:begin(true)
      db:leave(self.members.me.id)
      db:commit()
    end)
  end
  db:close(self.broken)
end

return Scheduler
