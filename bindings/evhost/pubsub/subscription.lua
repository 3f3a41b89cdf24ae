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

---@class evhost.pubsub.Subscription
---@field topic string
---@field members? table<evhost.pubsub.Subscription, true> of its topic; nil once closed
---@field limit number
---@field queue evhost.pubsub.Message[] from `first` to `last`
---@field first integer
---@field last integer
---@field bytes integer
---@field dropped_count integer
---@field arrival? evhost.Channel closed to wake those that wait
---@field is_reading? boolean it has been asked for a value since it last held a publisher back
---@field has_warned? boolean
local Subscription = { __name = "subscription" }
Subscription.__index = Subscription

local subscriptions = {}

-- Both levels are weak, so a subscription that nobody holds ends, and a topic with its last one.
---@type table<string, table<evhost.pubsub.Subscription, true>>
local topics = setmetatable({}, { __mode = "v" })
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
local function wake(self)
  local _ <close> = self.arrival
  self.arrival = nil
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
  wake(self)
  local is_half_full = 2 * (self.last - self.first + 1) >= self.limit or 2 * self.bytes > MOST_BYTES
  if is_half_full and self.is_reading then
    self.is_reading = false
    return true
  end
  return false
end

---Never waits.
---@param topic string
---@param packed string
---@return boolean needs_turn the caller should let subscribers run before it delivers more
function subscriptions.deliver(topic, packed)
  local members, needs_turn = topics[topic], false
  if members then
    local value = wire.unpack(packed)
    local message = { packed = packed }
    if type(value) ~= "table" then
      message.value = value
    end
    for member in pairs(members) do
      needs_turn = push(member, message) or needs_turn
    end
  end
  return needs_turn
end

---@param topic string
---@param limit number
---@return evhost.Subscription
function subscriptions.new(topic, limit)
  local members = topics[topic] or setmetatable({}, Members)
  local self = setmetatable({
    topic = topic,
    members = members,
    limit = limit,
    queue = {},
    first = 1,
    last = 0,
    bytes = 0,
    dropped_count = 0,
    is_reading = true,
  }, Subscription)
  topics[topic], members[self] = members, true
  return self --[[@as evhost.Subscription]]
end

---@return any value
function Subscription:recv(previous)
  check_recv("subscription:recv", self, Subscription, previous)
  self.is_reading = true
  checkpoint()
  while self.members and self.last == 0 do
    -- Another worker may publish, so the wait is no deadlock and keeps this one alive.
    local _ <close> = internal.settings.supervisor and internal.hide(ev.after(math.huge, type))
    self.arrival = self.arrival or ev.channel()
    self.arrival:recv()
  end
  if not self.members then
    return nil
  elseif self.dropped_count > 0 and not self.has_warned then
    self.has_warned = true
    local fields = { topic = self.topic, dropped = self.dropped_count }
    log.warn("a subscriber has fallen behind, and misses the oldest values", fields)
  end
  local message = pop(self)
  if message.value == nil then
    return (wire.unpack(message.packed))
  end
  return message.value
end

---@return integer
function Subscription:dropped(...)
  options.check_method("subscription:dropped", self, Subscription, ...)
  return self.dropped_count
end

function Subscription:__close()
  if self.members then
    self.members[self] = nil
    self.members, self.queue = nil, {}
    wake(self)
  end
end

function Subscription:close(...)
  options.check_method("subscription:close", self, Subscription, ...)
  self:__close()
end

return subscriptions
