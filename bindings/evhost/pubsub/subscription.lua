-- The subscribers of this process, each with a bounded queue.
local check_recv = require "evhost.check_recv"
local checkpoint = require "evhost.checkpoint"
local ev = require "evhost"
local internal = require "evhost.internal"
local log = require "evhost.log"
local options = require "evhost.options"
local wire = require "evhost.process.wire"

local MOST_BYTES = 64 << 20

---All subscribers share it.
---@class evhost.pubsub.Message
---@field packed string
---@field value any unless it is a table, of which each gets its own copy

---@class evhost.pubsub.Topic
---@field name string
---@field members table<evhost.pubsub.Subscription, true>
---@field arrival? evhost.Channel closed to wake all that wait

---@class evhost.pubsub.Subscription
---@field topic? evhost.pubsub.Topic nil once closed
---@field closed evhost.Channel closed with it
---@field limit number
---@field queue evhost.pubsub.Message[] from `first` to `last`
---@field first integer
---@field last integer
---@field bytes integer
---@field dropped_count integer
---@field previous any the value that it gave last
---@field is_reading? boolean it has been asked for a value since it last held a publisher back
---@field has_warned? boolean
local Subscription = { __name = "subscription" }
Subscription.__index = Subscription

local subscriptions = {}

-- Both levels are weak, so a subscription that nobody holds ends, and a topic with its last one.
local topics = setmetatable({}, { __mode = "v" }) ---@type table<string, evhost.pubsub.Topic>
local Members = { __mode = "k" }

---@param self evhost.pubsub.Subscription
---@return evhost.pubsub.Message
local function pop(self)
  local message = self.queue[self.first]
  self.queue[self.first] = nil
  self.first, self.bytes = self.first + 1, self.bytes - #message.packed
  if self.first > self.last then
    self.first, self.last = 1, 0
  end
  return message
end

---@param self evhost.pubsub.Subscription
---@param message evhost.pubsub.Message
---@return boolean needs_turn it is falling behind, although it reads
local function push(self, message)
  self.last, self.bytes = self.last + 1, self.bytes + #message.packed
  self.queue[self.last] = message
  while self.last - self.first >= self.limit or self.bytes > MOST_BYTES do
    pop(self)
    self.dropped_count = self.dropped_count + 1
  end
  local is_half_full = 2 * (self.last - self.first + 1) >= self.limit or 2 * self.bytes > MOST_BYTES
  if is_half_full and self.is_reading then
    self.is_reading = false
    return true
  end
  return false
end

---Never waits.
---@param name string
---@param packed string
---@return boolean needs_turn the caller should let subscribers run before it delivers more
function subscriptions.deliver(name, packed)
  local topic, needs_turn = topics[name], false
  if not topic then
    return false
  end
  local message = { packed = packed, value = wire.unpack(packed) }
  if type(message.value) == "table" then
    message.value = nil
  end
  for member in pairs(topic.members) do
    needs_turn = push(member, message) or needs_turn
  end
  local _ <close> = topic.arrival
  topic.arrival = nil
  return needs_turn
end

---@param name string
---@param limit number
---@return evhost.Subscription
function subscriptions.new(name, limit)
  local topic = topics[name] or { name = name, members = setmetatable({}, Members) }
  local self = setmetatable({
    topic = topic,
    closed = ev.channel(),
    limit = limit,
    queue = {},
    first = 1,
    last = 0,
    bytes = 0,
    dropped_count = 0,
    is_reading = true,
  }, Subscription)
  topics[name], topic.members[self] = topic, true
  return self --[[@as evhost.Subscription]]
end

---@return any value
function Subscription:recv(previous)
  check_recv("subscription:recv", self, Subscription, previous)
  self.is_reading = true
  if self.last > 0 or not self.topic then
    checkpoint()
  end
  while self.topic and self.last == 0 do
    -- Another worker may publish, so the wait is no deadlock and keeps this one alive.
    local _ <close> = internal.settings.supervisor and internal.hide(ev.after(math.huge, type))
    self.topic.arrival = self.topic.arrival or ev.channel()
    ev.select(self.topic.arrival, self.closed)
  end
  if not self.topic then
    return nil
  elseif self.dropped_count > 0 and not self.has_warned then
    self.has_warned = true
    local fields = { topic = self.topic.name, dropped = self.dropped_count }
    log.warn("a subscriber has fallen behind, and misses the oldest values", fields)
  end
  local message = pop(self)
  local value = message.value
  if value == nil then
    value = wire.unpack(message.packed)
  end
  self.previous = value
  return value
end

---@return integer
function Subscription:dropped(...)
  options.check_method("subscription:dropped", self, Subscription, ...)
  return self.dropped_count
end

function Subscription:__close()
  if self.topic then
    self.topic.members[self] = nil
    self.topic, self.queue = nil, {}
    self.closed:close()
  end
end

function Subscription:close(...)
  options.check_method("subscription:close", self, Subscription, ...)
  self:__close()
end

return subscriptions
