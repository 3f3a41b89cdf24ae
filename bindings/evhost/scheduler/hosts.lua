-- Who shares the state: this host's place in the list, and which of the others are alive.
local thread = require "evhost.thread"

---@class evhost.scheduler.Host
---@field id integer
---@field pid integer
---@field machine string
---@field started integer
---@field awake_since integer|false false while it schedules nothing
---@field batch integer the number of its last transaction, where commits can be in doubt
---@field alive boolean

---@class evhost.scheduler.Hosts
---@field me evhost.scheduler.Host
---@field alive table<integer, evhost.scheduler.Host>
---@field registered boolean whether `me` has been committed to the list
---@field patient_until integer monotonic time before which nobody is taken for dead
---@field private awake_since? integer
local Hosts = {}
Hosts.__index = Hosts

---@return evhost.scheduler.Hosts
function Hosts.new()
  local id, pid, machine = thread.identity()
  return setmetatable({
    me = { id = id, pid = pid, machine = machine, awake_since = false, batch = 0 },
    alive = {},
    registered = false,
    patient_until = math.mininteger,
  }, Hosts)
end

---Whether a host has come, gone or stopped scheduling since the last update.
---@param hosts evhost.scheduler.Host[]
---@return boolean
function Hosts:differs(hosts)
  local known = 0
  for _ in pairs(self.alive) do
    known = known + 1
  end
  for _, host in ipairs(hosts) do
    local before = self.alive[host.id]
    if not (host.alive and before and before.awake_since == host.awake_since) then
      return true
    end
  end
  return known ~= #hosts
end

---Tells the batch who is there.
---@param batch evhost.scheduler.Batch
function Hosts:describe(batch)
  local me, scheduling, turns, turn = self.me, {}, 0, 0
  for id, host in pairs(self.alive) do
    if host.awake_since then
      scheduling[id], turns, turn = true, turns + 1, turn + (id < me.id and 1 or 0)
    end
  end
  batch.host, batch.joined, batch.alive = me.id, me.started, self.alive
  batch.scheduling, batch.turns, batch.turn = scheduling, turns, turn
end

---Strikes the dead from the list, and keeps this host on it.
---@param batch evhost.scheduler.Batch
---@param hosts evhost.scheduler.Host[]
---@param steady integer
---@param since? integer when this host first had a job to schedule
---@return boolean lost whether the others had struck this host off
---@return boolean vanished whether any host has gone, or stopped scheduling
function Hosts:update(batch, hosts, steady, since)
  local me, alive, stored = self.me, {}, nil
  for _, host in ipairs(hosts) do
    if host.id == me.id then
      stored = host
    elseif host.alive or steady < self.patient_until then
      alive[host.id] = host
      -- A host that joins a running service has no downtime behind it.
      since = since and math.min(since, host.awake_since or since)
    else
      batch.dirty = true
      batch.db:leave(host.id)
    end
  end
  local lost = self.registered and not stored
  if lost then
    me.id, self.registered = thread.identity(), false
  end
  me.started, self.awake_since = me.started or batch.now, self.awake_since or since
  me.awake_since = not batch.draining and self.awake_since or false
  if not stored or stored.awake_since ~= me.awake_since then
    batch.dirty = true
    batch.db:join(me)
  end
  alive[me.id] = me
  local vanished = false
  for id, host in pairs(self.alive) do
    vanished = vanished or not alive[id] or host.awake_since and not alive[id].awake_since
  end
  self.alive = alive
  return lost, vanished
end

return Hosts
