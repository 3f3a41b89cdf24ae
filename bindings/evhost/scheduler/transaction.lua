-- One transaction of a host, and what follows when it is not known to have been committed.
local Batch = require "evhost.scheduler.batch"
local advance = require "evhost.scheduler.advance"
local loading = require "evhost.scheduler.loading"
local queries = require "evhost.storage.queries"
local timetables = require "evhost.scheduler.timetable"

local transaction = {}

local SECOND = 1000000

---After a job's lock was not to be had, how long no transaction waits for one. A frozen host, or a
---person's session, must not hold up the other jobs.
transaction.WARY_FOR = SECOND

local SET_BACK = "the clock was set back by over three hours: no job repeats a run, "
  .. "or runs for a time before it was declared"

-- A clock step or an outage shorter than this is only a delay.
local NOTICEABLE = 2 * SECOND

---Sets `now`, and notices when the clock has stepped or the machine has slept.
---@param self evhost.scheduler.Scheduler
---@param now integer by the state's clock
---@param steady integer
function transaction.read_clock(self, now, steady)
  local step, before = now - steady - self.drift, self.now
  self.now, self.declared.arrival, self.drift = now, now, now - steady
  if not self.has_worked then
    if now < before then
      self.declared:replan(now)
    end
  elseif step > NOTICEABLE then
    self.woke, self.stepped = now, steady
  elseif step < -NOTICEABLE or now < before then
    self.woke, self.stepped =
      math.min(now, self.woke or self.hosts.me.scheduling_since or now), steady
    self.declared:replan(now, { kind = "set_back" })
    if step < -timetables.GREAT_STEP then
      self.warned = true
      self:emit("log", "warn", SET_BACK)
    end
  end
end

---Makes a committed batch take effect.
---@param self evhost.scheduler.Scheduler
---@param batch evhost.scheduler.Batch
local function settle(self, batch)
  local hosts = self.hosts
  hosts.registered, hosts.me.commits, self.has_worked = true, batch.number or hosts.me.commits, true
  if batch.is_behind_clock and not self.warned then
    self.warned = true
    self:emit("log", "warn", SET_BACK)
  end
  if batch.number then
    self.chores:settle(batch)
  end
  self.has_news = self.has_news or batch.has_more_inbox
  self.has_more_claims = batch.has_more_claims
  table.move(batch.events, 1, #batch.events, #self.events + 1, self.events)
  self.declared:settle(batch, self.events)
end

---@param self evhost.scheduler.Scheduler
---@param batch evhost.scheduler.Batch
function transaction.discard(self, batch)
  local requests = batch.requests
  self.requests = table.move(self.requests, 1, #self.requests, #requests + 1, requests)
  self.declared:discard(batch)
  self.hosts:discard()
  self.needs_sweep = self.needs_sweep or batch.has_swept
  self.hosts.me.scheduling_since = batch.was_scheduling_since
  if batch.needed then
    self.needed[batch.needed] = true
  end
end

---@param self evhost.scheduler.Scheduler
---@param began integer when the transaction that renewed the lease began
local function note_renewal(self, began)
  self.renewed = began
  -- The engine gives up a little before the database does, to have its runs stopped by then.
  self:emit("lease", began + self.db.lease * 4 // 5)
end

---A connection can break after the server has committed. The host's own row tells whether it had,
---also if the host has since been taken for dead. Locking it waits for a commit still under way.
---@param self evhost.scheduler.Scheduler
function transaction.resolve(self)
  local db, hosts, batch = assert(self.db), self.hosts, assert(self.batch)
  local _, began = self.clock()
  db:begin(true)
  local own = db:one(queries.lock_host, hosts.me)
  db:check_place()
  local is_lost = (own or hosts.registered) and hosts:check_own(own)
  local renews = db.lease and own and not is_lost
  hosts.registered = own ~= nil
  if renews and own then
    hosts:save(db, db:now(), own.commits)
  end
  db:commit()
  self.batch = nil
  if renews then
    note_renewal(self, began)
  elseif is_lost then
    self:emit("lease", began) -- so that the batch's claims, which others have rescued, don't start
  end
  if own and own.commits == batch.number then
    settle(self, batch)
  else
    transaction.discard(self, batch)
  end
  hosts:discard()
end

---Gives the batch the jobs that are due, and the changes to values.
---@param self evhost.scheduler.Scheduler
---@param batch evhost.scheduler.Batch
local function fill(self, batch)
  local declared = self.declared
  self.taken_at = math.min(self.horizon or declared.arrival, declared.arrival)
  batch.jobs, batch.messages =
    declared.wake_times:take(self.taken_at, Batch.MOST_JOBS, self.horizon ~= nil)
  self.was_full = #batch.jobs == Batch.MOST_JOBS
  for job in pairs(self.needed) do
    job = declared:job(job.name)
    if batch.messages[job] == nil then
      table.insert(batch.jobs, job)
    end
    batch.messages[job] = batch.messages[job] or job.inbox or { { kind = "look" } }
    job.inbox = false
  end
  batch.requests, self.requests = self.requests, {}
end

---@param batch evhost.scheduler.Batch
---@param missing evhost.scheduler.Job[]
function transaction.refuse_missing(batch, missing)
  for _, job in ipairs(missing) do
    for _, message in ipairs(batch.messages[job] or {}) do
      if message.ticket then
        batch:emit("answer", message.ticket, nil, ("no job named '%s'"):format(job.name))
      end
    end
    table.insert(batch.extra, job)
    table.insert(batch.refused, job)
  end
end

---Looks again at the jobs that a vanished host may have left something of.
---@param self evhost.scheduler.Scheduler
---@param batch evhost.scheduler.Batch
local function sweep(self, batch)
  local declared, message = self.declared, { kind = "sweep" }
  self.needs_sweep, batch.has_swept = false, true
  for _, found in ipairs(batch:fetch(queries.unsettled_jobs, { {} })) do
    if declared.jobs[found.name] then
      declared:post(found.name, message)
    end
  end
end

---Takes the locks, and then reads the clock and the list of hosts.
---@param self evhost.scheduler.Scheduler
---@param batch evhost.scheduler.Batch
---@return table? versions nil if the others have taken this host for dead
local function begin(self, batch)
  local db, hosts = batch.db, self.hosts
  db:begin(true)
  local own = hosts:lock_own(db)
  if self.asked then
    fill(self, batch)
  end
  local versions = loading.lock_jobs(batch)
  hosts:ask(db)
  local time = db:ask_time()
  db:wait()
  local wall, steady = self.clock()
  db:check_place() -- after the clock, so that nothing is claimed for a time of the next state
  if hosts:check_own(own[1]) then
    return nil
  end
  local now = time[1] and time[1].now or wall
  self.skew = now - wall
  transaction.read_clock(self, now, steady)
  if self.failing_since then
    -- The others have been cut off too, and need a moment to renew their leases.
    hosts.patient_until = db.lease and steady + db.lease // 3 or hosts.patient_until
    self.woke = steady - self.failing_since > NOTICEABLE and now or self.woke
  end
  batch.now, batch.skew = now, self.skew
  local since = self.first_declared and math.min(self.first_declared + self.skew, now)
  self.needs_sweep = hosts:update(batch, steady, since) or self.needs_sweep
  batch.awake_since = self.woke or hosts.me.scheduling_since or now
  return versions
end

---It takes on jobs only if the engine is waiting for an answer, so that a host whose loop is
---blocked leaves them to others.
---@param self evhost.scheduler.Scheduler
---@return boolean is_alive false if the others have taken this host for dead
function transaction.run(self)
  local db, hosts = assert(self.db), self.hosts
  local _, began = self.clock()
  local batch = Batch.new(db, self.declared)
  batch.service, batch.draining, batch.listening = self.service, self.draining, self.listening
  batch.was_scheduling_since, batch.on_progress = hosts.me.scheduling_since, self.on_progress
  -- A host that is on its way out has nothing better to do than wait.
  batch.is_impatient = db.limit_lock_waits ~= nil and not self.draining
  batch.is_wary = batch.is_impatient and began < (self.wary_until or 0)
  self.batch = batch
  local versions = begin(self, batch)
  if not versions then
    db:abort "conflict"
    self.batch = nil
    transaction.discard(self, batch)
    return false
  end
  local put_off, missing = loading.read_jobs(batch, versions)
  batch.is_impatient = false
  for _, job in ipairs(batch.is_wary and put_off or {}) do
    self.wary_until = batch.messages[job] and began + transaction.WARY_FOR or self.wary_until
  end
  self.declared:restore(batch, put_off, true)
  transaction.refuse_missing(batch, missing)
  advance(batch)
  if self.needs_sweep and self.hosts.registered then
    sweep(self, batch)
  end
  batch.dirty = batch.dirty or self.chores.is_urgent or db.lease and began >= self:renewal_due()
  if batch.dirty then
    self.chores:write(batch)
    hosts:save(db, batch.now, hosts.me.commits + 1)
    if batch.has_news then
      db:announce(hosts.alive)
    end
    batch.number = hosts.me.commits + 1
  end
  db:commit()
  self.batch, self.needed = nil, self.asked and {} or self.needed
  if batch.number and db.lease then
    note_renewal(self, began)
  end
  settle(self, batch)
  return true
end

return transaction
