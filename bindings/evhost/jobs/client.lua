-- The engine's line to its scheduler, which is in a thread or, for state in memory, called
-- directly.
-- One request is under way at a time. What piles up meanwhile goes into the next, and so commits
-- form groups by themselves, with no delay when there is only one.
local ev = require "evhost"
local internal = require "evhost.internal"
local thread = require "evhost.thread"
local timetables = require "evhost.scheduler.timetable"

local pack = thread.pack
local DRAIN = pack("drain")

-- Timers follow the monotonic clock. Where no thread watches the wall clock, they are cut short.
local CLOCK_CHECK = 1

-- A script that declares a burst of jobs hands them over in steps, which bounds the memory.
local CALLS_A_REQUEST = 1000

-- A burst's runs are started in steps too, so that the short ones end while they are in the cache.
local EVENTS_A_STEP = 250

---@class evhost.jobs.Client
---@field locate fun(): evhost.storage.Location?, string?
---@field engine evhost.jobs.Engine
---@field events table<string, function>
---@field location? evhost.storage.Location set once it is open
---@field needed integer reasons, counted by the engine, to keep the loop alive
---@field outbox string[] packed calls, from `sent` + 1 to `queued`
---@field sent integer
---@field queued integer
---@field reports string[] packed news of attempts
---@field inbox string packed events, from `read` on
---@field read integer
---@field deferred integer
---@field has_news? boolean whether a report may not have been committed yet
---@field waiting? boolean for the answer to a request
---@field asked_at number
---@field wake? number
---@field condition? "failing"|"behind"|false
---@field scheduler? evhost.scheduler.Scheduler for state in memory
---@field port? evhost.Port
---@field watcher? evhost.Handle
---@field timer? evhost.Timer
---@field last_words? table
---@field closed? boolean
local Client = {}
Client.__index = Client

---@param locate fun(): evhost.storage.Location?, string? asked when the first call is sent
---@param engine evhost.jobs.Engine
---@param events table<string, function> called with `engine` first
---@return evhost.jobs.Client
function Client.new(locate, engine, events)
  local self =
    setmetatable({ locate = locate, engine = engine, outbox = {}, inbox = "", read = 0 }, Client)
  self.needed, self.deferred, self.reports, self.sent, self.queued = 0, 0, {}, 0, 0
  local function plan(_, answered, wake, condition, more)
    self.waiting = self.waiting and not answered
    self.wake, self.condition = wake and wake / 1e6, condition
    if answered and not condition and not self.reports[1] then
      self.has_news = false
    end
    -- The plan comes before its events, so the thread works on the next batch during this one.
    if self.port and more and condition == "behind" and not self.waiting then
      self:send(more == "jobs")
    end
  end
  self.events = setmetatable({ plan = plan }, { __index = events })
  return self
end

---@return boolean
function Client:has_unsent()
  return self.queued > self.sent or self.reports[1] ~= nil
end

---Whether reports are piling up behind a request that takes long.
---@return boolean
function Client:is_congested()
  return self.waiting and self.reports[1] ~= nil and ev.now() - self.asked_at > 1 or false
end

---Whether all that was sent has been committed and answered.
---@return boolean
function Client:is_settled()
  return self.closed
    or not (self.waiting or self.condition or self.inbox ~= "" or self:has_unsent())
end

function Client:keep_alive()
  local keeper = self.watcher or self.timer
  if keeper and not self.closed then
    if self.needed > 0 or not self:is_settled() then
      keeper:ref()
    else
      keeper:unref()
    end
  end
end

---@param change integer
function Client:need(change)
  self.needed = self.needed + change
  self:keep_alive()
end

---@param self evhost.jobs.Client
local function after_tasks(self)
  self.deferred = self.deferred - 1
  self:proceed()
end

---Proceeds after the tasks that are ready, so that the runs which end at once are reported first.
function Client:proceed_soon()
  self.deferred = self.deferred + 1
  internal.detached(ev.defer, after_tasks, self)
end

---@param ... any the name of one of the scheduler's calls, and its arguments
function Client:call(...)
  if not self.closed then
    self.queued = self.queued + 1
    self.outbox[self.queued] = pack(...)
    if self.deferred == 0 and not self.waiting then
      self:proceed_soon()
    end
  end
end

---Like `call`, for news of an attempt, which goes ahead of calls: overlap depends on it.
---@param ... any
function Client:report(...)
  local reports = self.reports
  if not self.closed then
    reports[#reports + 1], self.has_news = pack(...), true
    if self.deferred == 0 and not self.waiting then
      self:proceed_soon()
    end
  end
end

---@param most integer
---@param last string a packed call to end with
---@return string[]
function Client:take_unsent(most, last)
  local no_reports, no_calls = {}, {} -- first, as making them may run a finalizer that adds a call
  local calls, outbox = self.reports, self.outbox
  local upto = self.sent + math.min(most, self.queued - self.sent)
  for i = self.sent + 1, upto do
    calls[#calls + 1], outbox[i] = outbox[i], nil
  end
  self.reports, self.sent = no_reports, upto
  if upto == self.queued and upto > 0 then
    self.outbox, self.sent, self.queued = no_calls, 0, 0
  end
  calls[#calls + 1] = last
  return calls
end

---@param most integer
function Client:deliver(most)
  local inbox, read = self.inbox, self.read
  self.inbox, self.read = "", 0 -- first, so that an error cannot have a run started twice
  read = thread.dispatch(inbox, self.events, self.engine, read, most)
  if read < #inbox then
    self.inbox, self.read = inbox, read
  end
  self:proceed_soon()
end

---@param events string
---@param most integer how many to deliver at once
function Client:take_in(events, most)
  self.inbox, self.read = self.read > 0 and self.inbox:sub(self.read + 1) .. events or events, 0
  if self.inbox ~= "" then
    self:deliver(most)
  end
end

---Takes what the thread has sent, if anything.
---@param most integer how many events to deliver at once
function Client:receive(most)
  local events = self.port and self.port:receive(0)
  if events then
    self:take_in(events, most)
  elseif self.port then
    self:take_in("", math.maxinteger)
    self.events.fatal(self.engine, "its thread has ended")
  end
end

---@param leftovers boolean
function Client:send(leftovers)
  local tick = (internal.is_exiting() and DRAIN or "") .. pack("tick", leftovers)
  -- A burst of jobs is started before their results are handed in, unless calls are waiting too.
  local is_bare = leftovers and self.queued == self.sent
  local calls = is_bare and { tick } or self:take_unsent(CALLS_A_REQUEST, tick)
  self.waiting, self.asked_at = true, ev.now()
  if self.port then
    self.port:send(calls)
  else
    self:take_in(table.concat(self.scheduler:step(table.concat(calls))), math.maxinteger)
  end
end

---@return integer wall
---@return integer steady
local function loop_clock()
  return timetables.microseconds(ev.time()), timetables.microseconds(ev.now())
end

---@param self evhost.jobs.Client
local function on_timer(self)
  self.wake = self.scheduler and 0 or self.wake
  self:proceed()
end

---@return string? problem
function Client:open()
  local location, problem = self.locate()
  if not location then
    return problem
  end
  self.location = location
  self.timer = internal.hide(ev.after(math.huge, on_timer, self))
  local given = internal.settings
  local settings = { location = location, service = given.service, host = given.host }
  settings.script = given.script
  if location.kind == "memory" then
    self.scheduler = require("evhost.scheduler").new(settings, loop_clock)
    return nil
  end
  local greeting = pack("open", settings)
  self.port, problem =
    thread.start("evhost.scheduler.thread", package.path, package.cpath, greeting)
  if not self.port then
    return problem
  end
  self.timer:unref()
  self.watcher = internal.hide(ev.watch(self.port:getfd(), "r", function()
    self:receive(EVENTS_A_STEP)
  end))
  -- Under plain Lua a script may just end, and what it has finished is still to be recorded.
  self.last_words = setmetatable({}, {
    __gc = function()
      self:hang_up()
    end,
  })
  self:send(false)
  return nil
end

---Sends what there is to send, or sets the timer for when there will be.
function Client:proceed()
  if self.closed or self.deferred > 0 then
    return
  elseif self.inbox ~= "" then
    return self:deliver(EVENTS_A_STEP)
  elseif not self.timer then
    local problem = self:open()
    if problem then
      return self.events.fatal(self.engine, problem)
    end
  end
  local delay = self.wake and self.wake - ev.time() or math.huge
  if self.waiting then
    self.timer:cancel()
  elseif self:has_unsent() or delay <= 0 or self.condition == "behind" then
    self:send(false)
  elseif delay == math.huge then
    self.timer:cancel()
  else
    local watched = self.port or self.engine.virtual
    self.timer:reset(watched and delay or math.min(delay, CLOCK_CHECK))
  end
  self:keep_alive()
  self.engine:notify()
end

---Lets the thread record what is left and end. It blocks for a moment at most.
function Client:hang_up()
  local port = self.port
  self.closed, self.port = true, nil
  if port then
    local code = internal.exit_code()
    port:send(self:take_unsent(math.maxinteger, pack("drain", code > 0 and code < 128)))
    port:close()
  end
end

function Client:close()
  if self.timer then
    self.timer:cancel()
  end
  if self.watcher then
    self.watcher:cancel()
  end
  self:hang_up()
end

return Client
