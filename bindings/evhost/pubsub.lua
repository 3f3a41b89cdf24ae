-- ev.publish and ev.subscribe: within this process, and through the supervisor to other workers.
local background = require "evhost.service.background"
local checkpoint = require "evhost.checkpoint"
local ev = require "evhost"
local internal = require "evhost.internal"
local options = require "evhost.options"
local subscriptions = require "evhost.pubsub.subscription"
local wire = require "evhost.process.wire"

local settings = internal.settings

local pubsub = {}

local DEFAULT_LIMIT = 4096
local LARGEST_MESSAGE = 16 << 20

local relay ---@type evhost.Stream?

---@param stream evhost.Stream
local function listen(stream)
  for message in wire.read, stream do
    if subscriptions.deliver(message[1], message[2]) then
      ev.sleep(0)
    end
  end
end

---Checks a topic, and in a worker joins the relay the first time.
---@param what string
---@param topic any
local function prepare(what, topic)
  if type(topic) ~= "string" then
    error(("%s: topic must be a string, got %s"):format(what, type(topic)), 3)
  elseif relay or not settings.supervisor then
    return
  end
  local fd, problem = settings.supervisor.ask_for_fd "relay"
  if fd then
    relay, problem = ev.stream(fd)
    internal.close_fd(fd)
  end
  if not relay then
    error(("%s: cannot reach the other workers: %s"):format(what, problem), 3)
  end
  background(ev.spawn, listen, relay)
end

---@param topic string
---@param value any
function pubsub.publish(topic, value, ...)
  prepare("ev.publish", topic)
  options.check_extra("ev.publish", ...)
  local is_plain, packed = pcall(wire.pack, value)
  if value == nil then
    error("ev.publish: the value must not be nil", 2)
  elseif not is_plain then
    error("ev.publish: the value is not plain: " .. packed, 2)
  elseif #topic + #packed > LARGEST_MESSAGE then
    error("ev.publish: the value is over the limit of 16 MiB", 2)
  elseif internal.check_mode "ev.publish" then
    return
  elseif settings.publish then
    return settings.publish(topic, value)
  end
  checkpoint()
  local needs_turn = subscriptions.deliver(topic, packed)
  if relay then
    ev.shield(relay.write, relay, wire.encode(topic, packed)) -- half a message would spoil the rest
  end
  if needs_turn then
    ev.sleep(0)
  end
end

---@param topic string
---@param given? { limit: number? }
---@return evhost.Subscription
function pubsub.subscribe(topic, given, ...)
  given = given or {}
  prepare("ev.subscribe", topic)
  options.check("ev.subscribe", given, { limit = "number" })
  options.check_extra("ev.subscribe", ...)
  local limit = given.limit or DEFAULT_LIMIT
  if limit < 1 or limit ~= limit then
    error("ev.subscribe: option 'limit' must be at least 1", 2)
  elseif settings.publish and not internal.check_mode "ev.subscribe" then
    error("ev.subscribe: an isolated run can publish, but not subscribe", 2)
  end
  return subscriptions.new(topic, limit)
end

return pubsub
