-- Who shares the state: this host's row, and which of the others are alive.
local errors = require "evhost.storage.errors"
local queries = require "evhost.storage.queries"
local thread = require "evhost.thread"

---@class evhost.scheduler.Host
---@field id integer
---@field name string
---@field pid integer
---@field machine string
---@field script? string the file's name, without its folder
---@field started integer
---@field is_service evhost.storage.Flag whether it has ever scheduled
---@field scheduling_since? integer nil while it schedules nothing
---@field commits integer counts its transactions, which tells whether one in doubt was committed
---@field renewed? integer
---@field lease_ends? integer
---@field ended? integer
---@field outcome? "left"|"died"

---@class evhost.scheduler.Hosts
---@field me evhost.scheduler.Host
---@field alive table<integer, evhost.scheduler.Host>
---@field registered boolean whether `me` has been committed to the list
---@field patient_until integer monotonic time before which nobody is taken for dead
---@field private listed evhost.scheduler.Host[] as last read
---@field private epoch? integer the database's when that was
---@field private awake_since? integer
local Hosts = {}
Hosts.__index = Hosts

---@param name? string by default the machine's
---@param script? string
---@return evhost.scheduler.Hosts
function Hosts.new(name, script)
  local id, pid, machine = thread.identity()
  local me = { id = id, name = name or machine, pid = pid, machine = machine, commits = 0 }
  me.script = script and script:match "[^/]*$"
  local self = { me = me, alive = {}, listed = {}, registered = false }
  self.patient_until = math.mininteger
  return setmetatable(self, Hosts)
end

---Becomes a new host, which has no claims.
function Hosts:start_afresh()
  local me = self.me
  me.id, me.commits, self.registered, self.epoch = thread.identity(), 0, false, nil
end

---Asks for this host's row, and holds it, so that no other can take it for dead meanwhile.
---@param db evhost.storage.Database
---@return { commits: integer, ended: integer? }[]
function Hosts:lock_own(db)
  if not self.registered or self.epoch and self.epoch == db.epoch then
    return { self.me }
  end
  return db:send(queries.lock_host, { self.me })
end

---@param own? { commits: integer, ended: integer? } what `lock_own` has found
---@return boolean is_lost whether the others have taken this host for dead
function Hosts:check_own(own)
  if not own or own.commits < self.me.commits then
    return errors.raise("replaced", "it has lost what this host had written")
  end
  return own.ended ~= nil
end

---Asks for the list. That must come after the jobs' locks, or the host of a new claim could be
---missing from it, and so seem dead.
---@param db evhost.storage.Database
function Hosts:ask(db)
  if not (self.epoch and self.epoch == db.epoch) then
    self.listed = db:send(queries.live_hosts)
  end
end

---Learns of hosts that have joined, so that their deaths are noticed and they get notices.
---@param db evhost.storage.Database
function Hosts:refresh(db)
  for _, host in ipairs(db:fetch(queries.live_hosts)) do
    self.alive[host.id] = self.alive[host.id] or host
  end
end

---Whether any of the others has died since the last update.
---@param db evhost.storage.Database
---@return boolean
function Hosts:has_death(db)
  for id, host in pairs(self.alive) do
    if id ~= self.me.id and not db.lease and not db:is_alive(host, 0) then
      return true
    end
  end
  return false
end

---Tells the batch who is there.
---@param batch evhost.scheduler.Batch
function Hosts:describe(batch)
  local me, turns, turn = self.me, 0, 0
  for id, host in pairs(self.alive) do
    if host.scheduling_since then
      turns, turn = turns + 1, turn + (id < me.id and 1 or 0)
    end
  end
  batch.me, batch.host, batch.alive, batch.turns, batch.turn = me, me.id, self.alive, turns, turn
end

---@param batch evhost.scheduler.Batch
---@param host { id: integer, renewed: integer? }
---@param outcome "left"|"died"
local function strike_off(batch, host, outcome)
  local ended = outcome == "died" and host.renewed or batch.now
  batch:write(queries.end_host, { id = host.id, ended = ended, outcome = outcome })
  batch:write(queries.delete_notices, host)
  batch.has_departure = true
end

---Strikes the dead from the list.
---@param batch evhost.scheduler.Batch
---@param steady integer
---@param since? integer when this host first had a job to schedule
---@return boolean has_vanished whether any host has gone
function Hosts:update(batch, steady, since)
  local db, me, alive, has_vanished = batch.db, self.me, {}, false
  for _, host in ipairs(self.listed) do
    if host.id ~= me.id then
      local is_silent = not db:is_alive(host, batch.now) and steady >= self.patient_until
      if is_silent and db:one(queries.lock_dead_host, { id = host.id, time = batch.now }) then
        strike_off(batch, host, "died")
      else
        alive[host.id] = host
        -- A host that joins a running service has no downtime behind it.
        since = since and math.min(since, host.scheduling_since or since)
      end
    end
  end
  me.started, self.awake_since = me.started or batch.now, self.awake_since or since
  local scheduling_since = not batch.draining and self.awake_since or nil
  batch.dirty = batch.dirty or not self.registered or scheduling_since ~= me.scheduling_since
  me.scheduling_since, me.is_service = scheduling_since, me.is_service or scheduling_since and 1
  alive[me.id] = me
  for id in pairs(self.alive) do
    has_vanished = has_vanished or not alive[id]
  end
  self.alive, self.epoch = alive, not batch.has_departure and db.epoch or nil
  self:describe(batch)
  if batch.has_departure then -- for the hosts that never saw it alive
    batch:notify(-1)
  end
  return has_vanished or batch.has_departure or false
end

---Writes this host's row, and renews its lease.
---@param db evhost.storage.Database
---@param now integer
---@param commits integer
function Hosts:save(db, now, commits)
  local row = setmetatable({ commits = commits }, { __index = self.me })
  if db.lease then
    row.renewed, row.lease_ends = now, now + db.lease
  end
  if not self.registered then
    db:enrol(self.me.id)
  end
  db:send(self.registered and queries.update_host or queries.add_host, { row })
end

---After a transaction that failed, nothing that it read or wrote can be relied on.
function Hosts:discard()
  self.epoch = nil
end

---@param batch evhost.scheduler.Batch
---@param outcome "left"|"died"
function Hosts:leave(batch, outcome)
  self:describe(batch)
  strike_off(batch, { id = self.me.id }, outcome)
  batch:notify(-1)
end

return Hosts
