-- Several simulated hosts on one state and one clock, doing random things under random faults.
local Database = require "evhost.storage.database"
local Host = require "spec.simulation.host"
local locations = require "evhost.storage.location"
local policies = require "evhost.scheduler.policy"
local work = require "spec.simulation.work"

local SECOND, HOUR = 1000000, 3600 * 1000000
local START, LEASE = 1798761600 * SECOND, 60

local World = {}
World.__index = World

local function pick(...)
  return (select(math.random(select("#", ...)), ...))
end

local function job(period, fields)
  -- stylua: ignore
  local policy = {
    zone = "UTC", overlap = "skip", catch_up = "last", retries = 1, rescues = 0, backoff = SECOND,
    max_backoff = 30 * SECOND, max_late = 1 << 60, jitter = 0, keep = 3, concurrency = 1,
  }
  for name, value in pairs(fields) do
    policy[name] = value
  end
  policy.is_exclusive = period and policy.concurrency == 1
  local schedule = period and "every " .. period
  return { period = period, schedule = schedule, policy = policies.get(policy) }
end

local function random_jobs()
  local shared = { { "shared", 3 } }
  -- stylua: ignore
  return {
    tick = job(60 * SECOND, { catch_up = pick("last", "none"),
      overlap = pick("skip", "wait", "replace") }),
    bill = job(600 * SECOND, { catch_up = "all", overlap = pick("skip", "queue"),
      jitter = 90 * SECOND }),
    many = job(120 * SECOND, { overlap = "allow", concurrency = 1 << 60, locks = shared }),
    flow = job(false, { concurrency = 3, rescues = 5, keep = 1000, locks = shared }),
    mail = job(false, { concurrency = 2, rescues = 5, keep = 1000, rate = 3, per = 20 * SECOND }),
  }
end

-- A copy of each record, which no pruning reaches.
local COPY = {
  sqlite = {
    "CREATE TABLE copied AS SELECT * FROM evhost_history",
    [[CREATE TRIGGER copy AFTER INSERT ON evhost_history
      BEGIN INSERT INTO copied SELECT * FROM evhost_history WHERE rowid = NEW.rowid; END]],
  },
  postgres = {
    "CREATE TABLE copied AS SELECT * FROM evhost_history",
    [[CREATE FUNCTION copy() RETURNS trigger LANGUAGE plpgsql
      AS 'BEGIN INSERT INTO copied SELECT NEW.*; RETURN NULL; END']],
    "CREATE TRIGGER copy AFTER INSERT ON evhost_history FOR EACH ROW EXECUTE FUNCTION copy()",
  },
}

-- On SQLite, half of the worlds have leases in place of the file's locks.
function World.new(place, seed)
  math.randomseed(seed)
  local self = setmetatable({ place = place, wall = START, steady = 0, hosts = {} }, World)
  self.has_leases = seed % 2 == 0 or place:find "^postgres" ~= nil
  self.jobs, self.running, self.error, self.fault_rate = random_jobs(), {}, 0, 0
  work.begin(self)
  self.db = Database.open(self:location(), "host")
  for _, statement in ipairs(COPY[self.db.location.kind]) do
    self.db:execute(statement)
  end
  for i = 1, 3 do
    self.hosts[i] = Host.new(self)
    self.hosts[i]:step()
  end
  self.declared, self.fault_rate = START, 0.01
  return self
end

function World:location()
  local choice = { state = self.place, name = "world", configured = { lease = LEASE } }
  local location = assert(locations.find(choice))
  location.lease = self.has_leases and LEASE * SECOND or nil
  return location
end

function World:adapt(db)
  if db.location.kind == "sqlite" then
    db:execute "PRAGMA synchronous = OFF"
  end
  if self.has_leases then
    db.lease, db.is_alive = LEASE * SECOND, require("evhost.storage.postgres").is_alive
    function db.ask_time()
      return { { now = self.wall } }
    end
  end
end

-- Commits are few among the statements, and matter most.
function World:draw_fault(is_commit)
  if math.random() < self.fault_rate * (is_commit and 5 or 1) then
    return pick("error", "cut off", "cut off", "kill", "clock")
  end
end

-- The clock goes wrong, in either direction, or comes right again.
function World:step_clock()
  local wrong = self.error == 0 and pick(-48 * HOUR, -5 * HOUR, -90 * SECOND, 90 * SECOND, 4 * HOUR)
  self.wall, self.error = self.wall - self.error + (wrong or 0), wrong or 0
  self.stepped = self.steady
end

function World:pass(time)
  self.wall, self.steady = self.wall + time, self.steady + time
  for _, host in ipairs(self.hosts) do
    if not host:has_lease() then
      host:interrupt()
    end
  end
end

function World:turn(i, adds_work)
  local host = self.hosts[i]
  work.act(self, host, adds_work)
  host:step()
  if host.is_killed then
    host:kill()
    self.hosts[i] = Host.new(self)
  end
end

World.note_claim, World.note_start = work.note_claim, work.note_start

function World:live(turns)
  for _ = 1, turns do
    self:pass(pick(0, 1000, SECOND, math.random(15 * SECOND)))
    if self.error ~= 0 and math.random(10) == 1 then
      self:step_clock()
    end
    self:turn(math.random(#self.hosts), true)
  end
end

-- With no more faults and the clock right, until every enqueued and manual run has ended.
function World:calm_down()
  self.fault_rate = 0
  self.wall, self.error, self.stepped = self.wall - self.error + 5 * HOUR, 0, self.steady
  local left = "SELECT id, status FROM evhost_runs WHERE source <> 'schedule' LIMIT 1"
  for round = 1, 1000 do
    self:pass(5 * SECOND)
    for i = 1, #self.hosts do
      self:turn(i, false)
    end
    if round > 60 and not self.db:execute(left)[1] then
      return
    end
  end
  local stuck = self.db:execute(left)[1]
  error(("run %d never ends, and is %s"):format(stuck.id, stuck.status))
end

function World:__close()
  for _, host in ipairs(self.hosts) do
    host:kill()
  end
  self.db:close(true)
end

return World
