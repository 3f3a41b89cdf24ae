-- A simulated host: a real scheduler on a real database, under an engine that only keeps notes.
-- Any statement or commit of its can fail, lose its reply, kill it, or meet a step of the clock.
local Database = require "evhost.storage.database"
local Scheduler = require "evhost.scheduler"
local errors = require "evhost.storage.errors"
local thread = require "evhost.thread"

local SECOND = 1000000

local Host = {}
Host.__index = Host

local function inject_faults(self, db)
  local world, send, commit = self.world, db.send, db.commit
  local function meet_fault(is_done)
    local fault = world:draw_fault(is_done)
    if fault == "clock" then
      world:step_clock()
    elseif fault then
      self.is_killed = self.is_killed or fault == "kill"
      self.cut_off_until = fault == "cut off" and world.steady + math.random(200) * SECOND
      errors.raise("outage", "simulated %s", fault)
    end
  end
  function db.send(...)
    meet_fault(false)
    return send(...)
  end
  function db.commit(...)
    meet_fault(false)
    commit(...)
    meet_fault(true)
  end
  world:adapt(db)
end

function Host.new(world)
  local self = setmetatable({ world = world, outbox = {}, attempts = {}, asked = {} }, Host)
  self.scheduler = Scheduler.new({ location = world:location(), service = false }, function()
    return world.wall, world.steady
  end)
  self.scheduler.hosts.me.id = math.random(1 << 50)
  for _, name in ipairs { "tick", "bill", "many", "flow", "mail" } do
    local job = world.jobs[name]
    self:call("declare", name, job.schedule, job.policy.packed, "scheduled", 1, world.wall)
  end
  return self
end

function Host:call(...)
  table.insert(self.outbox, thread.pack(...))
end

-- `on_answer` is called if the answer ever comes.
function Host:ticket(on_answer)
  table.insert(self.asked, on_answer)
  return #self.asked
end

function Host:post(name, message, on_answer)
  message.ticket = on_answer and self:ticket(on_answer)
  self:call("post", name, message)
end

function Host:finish(attempt, status, details)
  if self.attempts[attempt] then
    self.attempts[attempt], self.world.running[attempt] = nil, nil
    -- stylua: ignore
    self:call("finish", attempt.job, attempt.id, attempt.claim, status, attempt.started,
      self.world.wall, details)
  end
end

function Host:interrupt(id)
  for _, attempt in ipairs(self:list_attempts()) do
    if not id or attempt.id == id then
      self:finish(attempt, "interrupted", { error = "stopped" })
    end
  end
end

-- In a fixed order, so that a seed always gives the same life.
function Host:list_attempts()
  local list = {}
  for attempt in pairs(self.attempts) do
    list[#list + 1] = attempt
  end
  table.sort(list, function(a, b)
    return a.serial < b.serial
  end)
  return list
end

function Host:has_lease()
  return self.world.steady < (self.lease_ends or math.maxinteger)
end

local events = setmetatable({}, {
  __index = function()
    return type
  end,
})

function events.start(self, job, id, claim, due, number, source, state, payload, resumption)
  -- stylua: ignore
  local attempt = {
    host = self, job = job, id = id, claim = claim, due = due, number = number, source = source,
    state = state, payload = payload, resumption = resumption or {}, started = self.world.wall,
  }
  self.attempts[attempt] = true
  self.world:note_claim(attempt)
  if not self:has_lease() then
    return self:finish(attempt, "interrupted", { error = "stopped" })
  end
  self.world:note_start(attempt)
end

function events.answer(self, ticket, value, problem)
  self.asked[ticket](value, problem)
end

function events.stop(self, id)
  self:interrupt(id)
end

function events.lost(self)
  self:interrupt()
end

function events.lease(self, ends)
  self.lease_ends = ends
end

function events.fatal(self, problem)
  assert(problem:find "^simulated", problem)
  self.is_killed = true
end

function Host:step()
  if (self.cut_off_until or 0) > self.world.steady then
    return
  end
  local open = Database.open
  function Database.open(...)
    local db = open(...)
    inject_faults(self, db)
    return db
  end
  self:call "tick"
  local calls = table.concat(self.outbox)
  self.outbox = {}
  local news = self.scheduler:step(calls, math.random(2) == 1)
  Database.open = open
  if not self.is_killed then
    thread.dispatch(table.concat(news), events, self)
  end
end

function Host:kill()
  self:interrupt()
  if self.scheduler.db then
    self.scheduler.db:close(true)
  end
end

return Host
