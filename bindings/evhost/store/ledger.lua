-- One host's dealings with its state. The engine sends it calls; it sorts them into jobs'
-- inboxes, works them off in transactions, and answers with events once those are committed.
-- It blocks, so for a database it lives in a thread of its own (see worker.lua).
local Agenda = require "evhost.store.agenda"
local Roster = require "evhost.store.roster"
local batches = require "evhost.store.batch"
local hash = require "evhost.store.hash"
local occurrences = require "evhost.store.occurrences"
local policies = require "evhost.store.policy"
local thread = require "evhost.thread"
local timetables = require "evhost.store.timetable"

local pack = thread.pack
local SECOND = 1000000
local BATCH_JOBS = 1000
local FIRST_PAUSE, LONGEST_PAUSE = SECOND // 20, SECOND
local COMPLAIN_EVERY = 60 * SECOND
local SET_BACK = "the clock was set back by over three hours: jobs are scheduled from now"

-- A clock step or an outage shorter than this is only a delay.
local NOTICEABLE = 2 * SECOND

---@class evhost.store.Job
---@field name string
---@field id integer|false
---@field timetable evhost.store.Timetable
---@field policy evhost.store.Policy
---@field mode "scheduled"|"manual"|"cancelled"
---@field wake integer|false
---@field inbox any[][]|false
---@field held integer attempts handed to the engine that have not come back

---@class evhost.store.Ledger
---@field location evhost.store.Location
---@field db? evhost.store.Backend
---@field clock fun(): integer, integer Unix and monotonic microseconds
---@field agenda evhost.store.Agenda
---@field jobs table<string, evhost.store.Job>
---@field roster evhost.store.Roster
---@field failed? evhost.store.Batch the transaction that did not end well
---@field [string] any
local Ledger = {}
Ledger.__index = Ledger

---@param location evhost.store.Location
---@param service? string
---@param clock fun(): integer, integer
---@return evhost.store.Ledger
function Ledger.new(location, service, clock)
  local roster = Roster.new()
  local wall, steady = clock()
  return setmetatable({
    location = location,
    clock = clock,
    roster = roster,
    service = service and hash(service) or roster.me.id,
    agenda = Agenda.new(),
    jobs = {},
    editions = {},
    count = 0,
    last_ticket = 0,
    superseded = {},
    requests = {},
    events = {},
    now = wall,
    arrival = wall,
    skew = 0,
    drift = wall - steady,
  }, Ledger)
end

---@param ... any
function Ledger:emit(...)
  table.insert(self.events, pack(...))
end

---@param job evhost.store.Job
---@param letter any[]
function Ledger:post(job, letter)
  local inbox = job.inbox
  if inbox then
    inbox[#inbox + 1] = letter
  else
    job.inbox = { letter }
    self.agenda:add(job, self.arrival)
  end
end

---The calls that the engine makes.
local calls = {}

function calls.declare(self, name, schedule, packed_policy, mode, edition, time)
  local policy = policies.unpack(packed_policy)
  local timetable = assert(timetables.get(schedule, policy.zone))
  local job = self.jobs[name]
  if job then
    job.timetable, job.policy, job.mode = timetable, policy, mode
  else
    job = {
      name = name,
      id = false,
      timetable = timetable,
      policy = policy,
      mode = mode,
      wake = false,
      inbox = false,
      held = 0,
    }
    self.jobs[name], self.count = job, self.count + 1
  end
  self.editions[job] = edition
  if mode == "scheduled" and not self.first_declared then
    self.first_declared = time
  end
  self:post(job, { "declare", time })
end

function calls.cancel(self, name)
  self.jobs[name].mode = "cancelled"
  self:post(self.jobs[name], { "cancel" })
end

function calls.trigger(self, name, ticket)
  self.next_ticket = ticket
  self:post(self.jobs[name], { "trigger", ticket })
end

function calls.progress(self, name, ...)
  self:post(self.jobs[name], { "progress", ... })
end

function calls.finish(
  self,
  name,
  serial,
  attempt,
  status,
  started,
  finished,
  problem,
  output,
  state
)
  local job = self.jobs[name]
  job.held = job.held - 1
  self:post(job, { "finish", serial, attempt, status, started, finished, problem, output, state })
end

-- What is asked about jobs waits for the mail that was sent before it.
function calls.ask(self, kind, ticket, ...)
  local after = (kind == "history" or kind == "ready") and self.arrival or math.mininteger
  table.insert(self.requests, { after = after, kind, ticket, ... })
end

function calls.drain(self)
  self.draining = true
end

-- A tick that is sent before the last batch has run takes only what was left over, and it may come
-- without the latest reports, so it takes no job that those could concern.
function calls.tick(self, leftovers)
  self.asked, self.horizon = true, leftovers and self.taken_at or nil
end

---Puts every job on a new agenda: without its stale items or, given a letter, for now.
---@param letter? any[]
function Ledger:replan(letter)
  local jobs = {}
  for _, job in pairs(self.jobs) do
    jobs[#jobs + 1] = job
  end
  table.sort(jobs, function(a, b)
    return (a.id or math.maxinteger) < (b.id or math.maxinteger)
  end)
  self.agenda = Agenda.new()
  for _, job in ipairs(jobs) do
    if job.wake then
      self.agenda:add(job, job.wake)
    end
    if job.inbox then
      self.agenda:add(job, self.now)
    end
    if letter then
      self:post(job, letter)
    end
  end
end

---Sets `now`, and notices when the clock has stepped or the machine has slept.
---@param now integer by the store's clock
---@param steady integer
function Ledger:read_clock(now, steady)
  local step, before = now - steady - self.drift, self.now
  self.now, self.arrival, self.drift = now, now, now - steady
  if not self.roster.registered then
    if now < before then
      self:replan()
    end
  elseif step > NOTICEABLE then
    self.woke = now
  elseif step < -occurrences.GREAT_STEP then
    self.woke, self.warned = now, true
    self:emit("log", "warn", SET_BACK)
    self:replan({ "rewind" })
  elseif step < -NOTICEABLE or now < before then
    self.woke = math.min(now, self.woke or self.roster.me.awake_since or now)
    self:replan({ "look" })
  end
end

---Looks again at the jobs that a vanished host may have left something of.
function Ledger:sweep()
  local found = self.db:busy()
  for at = 1, #found, 3 do
    if self.jobs[found[at]] then
      self:post(self.jobs[found[at]], { "look" })
    end
  end
  for job in pairs(self.superseded) do
    self:post(job, { "look" })
  end
  self.superseded = {}
end

---Makes a committed batch take effect.
---@param batch evhost.store.Batch
function Ledger:settle(batch)
  self.roster.registered, self.last_ticket = true, batch.last_ticket
  if batch.rewound and not self.warned then
    self.warned = true
    self:emit("log", "warn", SET_BACK)
  end
  table.move(batch.events, 1, #batch.events, #self.events + 1, self.events)
  for _, job in ipairs(batch.started) do
    job.held = job.held + 1
  end
  for i, job in ipairs(batch.jobs) do
    local wake = batch.wakes[i]
    if wake and wake ~= job.wake then
      self.agenda:add(job, wake)
    end
    job.wake, self.superseded[job] = wake, batch.superseded[job]
    if batch.done[job] and not job.inbox and job.held == 0 then
      self:emit("done", job.name, self.editions[job], job.mode == "cancelled")
      if job.mode == "cancelled" then
        self.jobs[job.name], self.editions[job], self.count = nil, nil, self.count - 1
      end
    end
  end
  if self.agenda.size > 4 * self.count + 1000 then
    self:replan()
  end
end

---Puts back what a batch took, ahead of what has arrived since.
---@param batch evhost.store.Batch
function Ledger:restore(batch)
  for _, job in ipairs(batch.unknown) do
    job.id = false
  end
  for _, job in ipairs(batch.jobs) do
    local mail, since = batch.mail[job] or {}, job.inbox or {}
    job.inbox = table.move(since, 1, #since, #mail + 1, mail)
    self.agenda:add(job, self.now)
  end
  local requests = batch.requests
  self.requests = table.move(self.requests, 1, #self.requests, #requests + 1, requests)
end

---A connection can break after the server has committed. The host's own row tells whether it had.
---@param hosts evhost.store.Host[]
function Ledger:resolve_failure(hosts)
  local batch, committed = assert(self.failed), false
  for _, host in ipairs(hosts) do
    committed = committed or host.id == batch.host and host.batch == batch.number
  end
  self.failed = nil
  if committed then
    self:settle(batch)
  else
    self:restore(batch)
  end
end

---One transaction. It takes on jobs only if the engine is waiting for an answer, so that a host
---whose loop is blocked leaves them to others.
function Ledger:transact()
  local db, roster = assert(self.db), self.roster
  local me = roster.me
  local _, began = self.clock()
  local now = db:begin(true)
  local wall, steady = self.clock()
  self.skew = now and now - wall or 0
  self:read_clock(now or wall, steady)
  if self.failing_since then
    -- The others have been cut off too, and need a moment to renew their leases.
    roster.patient_until = db.lease and steady + db.lease // 3 or roster.patient_until
    self.woke = steady - self.failing_since > NOTICEABLE and self.now or self.woke
  end
  local hosts = db:hosts()
  if self.failed then
    self:resolve_failure(hosts)
  end
  local batch = {
    db = db,
    now = self.now,
    skew = self.skew,
    service = self.service,
    shared = self.location.kind ~= "memory",
    draining = self.draining,
    events = {},
    records = {},
    started = {},
    superseded = {},
    unknown = {},
    wakes = {},
    done = {},
    requests = {},
    last_ticket = self.next_ticket or 0,
    dirty = false,
  }
  local since = self.first_declared and math.min(self.first_declared + self.skew, self.now)
  local lost, vanished = roster:update(batch, hosts, steady, since)
  if lost then
    self:emit("lost", self.last_ticket)
  end
  if vanished then
    self:sweep()
  end
  batch.awake_since = self.woke or me.awake_since or self.now
  local leftovers, horizon = self.horizon ~= nil, math.min(self.horizon or self.now, self.now)
  batch.jobs, batch.mail = self.agenda:take(horizon, self.asked and BATCH_JOBS or 0, leftovers)
  if self.asked then
    self.taken_at, self.was_full = horizon, #batch.jobs == BATCH_JOBS
    local first, later = self.agenda:first() or math.maxinteger, {}
    for _, request in ipairs(self.requests) do
      local waits = first <= request.after and (self.was_full or leftovers)
      table.insert(waits and later or batch.requests, request)
    end
    self.requests = later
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
end

---@return integer steady when the lease should next be renewed
function Ledger:renewal_due()
  return self.renewed and self.renewed + self.db.lease // 10 or math.mininteger
end

---Whether there is a reason to write. An idle host only reads, unless it has a lease to renew.
---@param steady integer
---@return boolean
function Ledger:has_work(steady)
  local db, roster = assert(self.db), self.roster
  if self.failing_since or not roster.registered or db.lease and steady >= self:renewal_due() then
    return true
  elseif not self.asked then
    return not db.lease and roster:differs(db:hosts())
  end
  local first = self.agenda:first()
  local leaving = self.draining and roster.me.awake_since ~= false
  return #self.requests > 0 or leaving or first ~= nil and first <= steady + self.drift
end

---@param steady integer
function Ledger:work(steady)
  local location = self.location
  if not self.db then
    self.db = require("evhost.store." .. location.kind).open(location, true)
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
function Ledger:fail(problem)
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

---@return boolean
function Ledger:is_behind()
  local first = self.agenda:first()
  return first ~= nil and first <= self.arrival
end

---Takes the engine's calls, which may be none, and does what is due.
---@param bytes string
---@return string[] events
function Ledger:step(bytes)
  local wall, steady = self.clock()
  local drift, first = self.drift, self.agenda:first()
  -- Mail queues behind what is due already, so a crowd of jobs is started before it is recorded.
  if self.location.lease then
    self.arrival = math.max(self.now, steady + self.drift - 1000)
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
  local wake = self.agenda:first()
  if self.asked or #self.events > 0 or wake ~= first or math.abs(self.drift - drift) > 1000 then
    local condition = self.failing_since and "failing" or self:is_behind() and "behind"
    wake = self.failing_since and wall + self.retry_at - steady or wake and wake - self.skew
    table.insert(self.events, 1, pack("plan", self.asked, wake, condition, self.was_full))
  end
  local events = self.events
  self.events, self.asked, self.horizon = {}, false, nil
  return events
end

---How long the ledger may be left alone, in microseconds.
---@return integer
function Ledger:heartbeat()
  return self.db and self.db.lease and math.min(SECOND, self.db.lease // 10) or SECOND
end

---Records what has ended, and leaves the hosts' list, so that nobody waits for a lease to end.
function Ledger:close()
  local db = self.db
  if not db then
    return
  end
  local function working()
    return self.roster.registered and not self.broken and not self.failing_since
  end
  self.draining = true
  while working() and (self:is_behind() or #self.requests > 0) do
    self:step(pack("tick"))
  end
  if working() then
    pcall(function()
      db:begin(true)
      db:leave(self.roster.me.id)
      db:commit()
    end)
  end
  db:close(self.broken)
end

return Ledger
