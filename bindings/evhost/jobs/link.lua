-- The engine's line to its ledger, which is in a thread or, for state in memory, called directly.
-- One request is under way at a time. What piles up meanwhile goes into the next, and so commits
-- form groups by themselves, with no delay when there is only one.
local ev = require "evhost"
local internal = require "evhost.internal"
local thread = require "evhost.thread"

local pack = thread.pack

-- Timers follow the monotonic clock. Where no thread watches the wall clock, they are cut short.
local CLOCK_CHECK = 1

---@class evhost.jobs.Link
---@field needed integer reasons, counted by the engine, to keep the loop alive
---@field location? evhost.store.Location set once it is open
---@field [string] any
local Link = {}
Link.__index = Link

---@param locate fun(): evhost.store.Location?, string? asked when the first call is sent
---@param engine evhost.jobs.Engine
---@param events table<string, function> called with `engine` first
---@return evhost.jobs.Link
function Link.new(locate, engine, events)
  local self = setmetatable({ locate = locate, engine = engine, outbox = {} }, Link)
  self.needed, self.deferred = 0, 0
  local function plan(_, answered, wake, condition)
    self.waiting = self.waiting and not answered
    self.wake, self.condition = wake and wake / 1e6, condition
  end
  self.events = setmetatable({ plan = plan }, { __index = events })
  return self
end

---Whether all that was sent has been committed and answered.
---@return boolean
function Link:is_settled()
  return self.closed or not (self.waiting or self.condition or #self.outbox > 0)
end

function Link:keep_alive()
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
function Link:need(change)
  self.needed = self.needed + change
  self:keep_alive()
end

---@param self evhost.jobs.Link
local function after_tasks(self)
  self.deferred = self.deferred - 1
  self:proceed()
end

---Proceeds after the tasks that are ready, so that the runs which end at once are reported first.
function Link:proceed_soon()
  self.deferred = self.deferred + 1
  internal.detached(ev.defer, after_tasks, self)
end

---@param ... any the name of one of the ledger's calls, and its arguments
function Link:call(...)
  local outbox = self.outbox
  if not self.closed then
    outbox[#outbox + 1] = pack(...)
    if self.deferred == 0 and not self.waiting then
      self:proceed_soon()
    end
  end
end

---@return string
function Link:take_outbox()
  if internal.is_exiting() then
    table.insert(self.outbox, pack("drain"))
  end
  local calls = table.concat(self.outbox)
  self.outbox = {}
  return calls
end

---@param events string
function Link:deliver(events)
  thread.dispatch(events, self.events, self.engine)
  -- The thread works on the next batch while the loop runs this one.
  if self.port and self.condition == "behind" and self.deferred == 0 and not self.waiting then
    self:send(true)
  end
  self:proceed_soon()
end

---Takes what the thread has sent, if anything.
function Link:receive()
  local events = self.port and self.port:receive(0)
  if events == nil and self.port then
    self.events.fatal(self.engine, "its thread has ended")
  elseif events and events ~= "" then
    self:deliver(events)
  end
end

---@param leftovers boolean
function Link:send(leftovers)
  table.insert(self.outbox, pack("tick", leftovers))
  self.waiting = true
  if self.port then
    self.port:send(self:take_outbox())
  else
    self:deliver(self.ledger:step(self:take_outbox()))
  end
end

---@return integer wall
---@return integer steady
local function loop_clock()
  return math.floor(ev.time() * 1e6 + 0.5), math.floor(ev.now() * 1e6 + 0.5)
end

---@param self evhost.jobs.Link
local function on_timer(self)
  self.wake = self.ledger and 0 or self.wake
  self:proceed()
end

---@return string? problem
function Link:open()
  local location, problem = self.locate()
  if not location then
    return problem
  end
  self.location = location
  self.timer = internal.hide(ev.after(math.huge, on_timer, self))
  local service = internal.settings.service and tostring(internal.settings.service)
  if location.kind == "memory" then
    self.ledger = require("evhost.store.ledger").new(location, service, loop_clock)
    return nil
  end
  self.port, problem = thread.start("evhost.store.worker", package.path, package.cpath)
  if not self.port then
    return problem
  end
  self.timer:unref()
  self.watcher = internal.hide(ev.watch(self.port:getfd(), "r", function()
    self:receive()
  end))
  -- Under plain Lua a script may just end, and what it has finished is still to be recorded.
  self.last_words = setmetatable({}, {
    __gc = function()
      self:hang_up()
    end,
  })
  table.insert(self.outbox, pack("tick"))
  self.waiting = true
  self.port:send(pack("open", location, service, self:take_outbox()))
  return nil
end

---Sends what there is to send, or sets the timer for when there will be.
function Link:proceed()
  if self.closed or self.deferred > 0 then
    return
  elseif not self.timer then
    local problem = self:open()
    if problem then
      return self.events.fatal(self.engine, problem)
    end
  end
  local delay = self.wake and self.wake - ev.time() or math.huge
  if self.waiting then
    self.timer:cancel()
  elseif #self.outbox > 0 or delay <= 0 or self.condition == "behind" then
    self:send(false)
  elseif delay == math.huge then
    self.timer:cancel()
  else
    local watched = self.port or self.engine.virtual
    self.timer:reset(watched and delay or math.min(delay, CLOCK_CHECK))
  end
  self:keep_alive()
end

---Lets the thread record what is left and end. It blocks for a moment at most.
function Link:hang_up()
  local port = self.port
  self.closed, self.port = true, nil
  if port then
    port:send(pack("drain") .. table.concat(self.outbox))
    port:close()
  end
end

function Link:close()
  if self.timer then
    self.timer:cancel()
  end
  if self.watcher then
    self.watcher:cancel()
  end
  self:hang_up()
end

return Link
