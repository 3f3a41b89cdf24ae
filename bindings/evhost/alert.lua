-- ev.alert: watches the health of the service, and has each change of it delivered once.
local Store = require "evhost.jobs.values"
local background = require "evhost.service.background"
local changes = require "evhost.alert.changes"
local delivery = require "evhost.alert.delivery"
local ev = require "evhost"
local internal = require "evhost.internal"
local log = require "evhost.log"
local options = require "evhost.options"

local OPTIONS = { webhook = "string", mail = "string", heartbeat = "string" }

local HEARTBEAT = 60

-- A look costs more with more jobs. A failure here brings the next one forward.
local SHORTEST_POLL, JOBS_A_SECOND = 5, 200

---@type table<evhost.jobs.Engine, true>
local watched = setmetatable({}, { __mode = "k" })

---@class (private) evhost.alert.Watch
---@field engine evhost.jobs.Engine
---@field given evhost.AlertOptions
---@field store evhost.jobs.Store
---@field job? evhost.Job that delivers
---@field timer evhost.Timer
---@field bad table<string, any> by job, as last seen
---@field poll number seconds
---@field looked number
---@field beaten? number
---@field is_looking? boolean
---@field is_hurried? boolean

---@param self evhost.alert.Watch
---@return evhost.Health
local function read_health(self)
  return self.engine:read { kind = "health" }
end

---What has been told is in the state, and only one host can move it on. The messages stay there
---until their runs exist, whose keys let any host add them again after a crash.
---@param self evhost.alert.Watch
---@param health evhost.Health
local function tell(self, health)
  local told = self.store:get "told"
  if changes.next(told, health) then
    told = self.store:update("told", function(old)
      return changes.next(old, read_health(self)) or old
    end)
  end
  local pending = told and told.pending or {}
  for _, message in ipairs(pending) do
    delivery.enqueue(assert(self.job), self.given, message)
  end
  if pending[1] then
    self.store:update("told", function(old)
      return changes.without(old, pending[#pending].number)
    end)
  end
end

---@param self evhost.alert.Watch
local function look(self)
  if not self.engine.is_open then
    self.engine:await_commit()
  end
  local health = read_health(self)
  self.bad = health.bad
  self.poll = math.min(math.max(health.jobs / JOBS_A_SECOND, SHORTEST_POLL), HEARTBEAT)
  if self.job and health.hosts > 0 then
    tell(self, health)
  end
  local is_due = self.given.heartbeat and ev.now() >= (self.beaten or -math.huge) + HEARTBEAT
  if is_due and not next(health.bad) then
    self.beaten = ev.now()
    delivery.beat(self.given.heartbeat)
  end
end

---@param self evhost.alert.Watch
local function plan(self)
  local beat = self.beaten and self.beaten + HEARTBEAT or 0
  local due = self.looked + (self.is_hurried and self.poll / 50 or self.poll)
  self.timer:reset(math.max((beat > ev.now() and math.min(due, beat) or due) - ev.now(), 0))
  if self.is_hurried then -- so that the last job of a script can still raise the alarm
    self.timer:ref()
  end
end

---@param self evhost.alert.Watch
local function on_timer(self)
  self.timer:unref()
  if self.engine.draining or self.engine.client.closed then
    return
  end
  self.is_looking, self.is_hurried, self.looked = true, false, ev.now()
  local has_looked, problem = pcall(look, self)
  self.is_looking = false
  if not has_looked and ev.cancelled(problem) then
    error(problem, 0)
  elseif not has_looked and not self.engine.client.closed then
    log.error("ev.alert cannot check the jobs' health: " .. tostring(problem))
  end
  plan(self)
end

---@param engine evhost.jobs.Engine
---@param given evhost.AlertOptions
---@param job? evhost.Job
local function watch(engine, given, job)
  local function own_engine()
    return engine
  end
  local self = { engine = engine, given = given, job = job, bad = {}, poll = SHORTEST_POLL }
  self.store = setmetatable({ name = "evhost.alert", engine = own_engine }, Store)
  -- The first look leaves the host a moment to catch up.
  self.timer, self.looked = background(ev.after, 1, on_timer, self), -math.huge
  function engine.on_outcome(key, is_bad)
    if not self.is_hurried and is_bad ~= (self.bad[key] ~= nil) then
      self.is_hurried = true
      if not self.is_looking then
        plan(self)
      end
    end
  end
end

---@param engine evhost.jobs.Engine
---@param given evhost.AlertOptions
return function(engine, given, ...)
  options.check_extra("ev.alert", ...)
  options.check("ev.alert", given, OPTIONS)
  local problem = watched[engine] and "it can be called only once" or delivery.problem(given)
  if problem then
    error("ev.alert: " .. problem, 2)
  end
  given = { webhook = given.webhook, mail = given.mail, heartbeat = given.heartbeat }
  watched[engine] = true
  local job = (given.webhook or given.mail) and delivery.declare(given) or nil
  if ev.mode == "script" or internal.is_virtual() then
    watch(engine, given, job)
  end
end
