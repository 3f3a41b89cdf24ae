-- In the supervisor: passes what each worker publishes on to all the others.
local ev = require "evhost"
local log = require "evhost.log"
local wire = require "evhost.process.wire"

local relay = {}

local MOST_BYTES = 64 << 20

---What waits to be written to one worker, so that a slow one holds up no other.
---@class evhost.pubsub.Outbox
---@field worker integer
---@field frames string[]
---@field bytes integer
---@field filled evhost.Channel closed when there is something to write
---@field is_dropping? boolean

local outboxes = {} ---@type table<evhost.pubsub.Outbox, true>

---@param outbox evhost.pubsub.Outbox
---@param frame string
local function post(outbox, frame)
  if outbox.bytes + #frame <= MOST_BYTES then
    table.insert(outbox.frames, frame)
    outbox.bytes = outbox.bytes + #frame
    outbox.filled:close()
  elseif not outbox.is_dropping then
    outbox.is_dropping = true
    log.warn(("worker %d has fallen behind, and misses what is published"):format(outbox.worker))
  end
end

---@param stream evhost.Stream
---@param outbox evhost.pubsub.Outbox
local function write_all(stream, outbox)
  repeat
    outbox.filled:recv()
    local text = table.concat(outbox.frames)
    outbox.frames, outbox.filled = {}, ev.channel()
    local written = stream:write(text)
    outbox.bytes = outbox.bytes - #text
    outbox.is_dropping = outbox.is_dropping and outbox.bytes > 0
  until not written
end

---@param stream evhost.Stream
---@param outbox evhost.pubsub.Outbox
local function serve(stream, outbox)
  local _ <close> = stream
  local _ <close> = ev.spawn(write_all, stream, outbox)
  for message in wire.read, stream do
    local frame = wire.encode(table.unpack(message))
    for other in pairs(outboxes) do
      if other ~= outbox then
        post(other, frame)
      end
    end
  end
  outboxes[outbox] = nil
end

---From now on, the worker hears all that is published.
---@param worker integer
---@return evhost.Stream? stream the worker's end
---@return string? message
---@return string? code
function relay.join(worker)
  local ours, theirs, code = ev.socketpair()
  if not ours then
    return nil, tostring(theirs), code
  end
  local outbox = { worker = worker, frames = {}, bytes = 0, filled = ev.channel() }
  outboxes[outbox] = true
  ev.spawn(serve, ours, outbox):unref()
  return theirs --[[@as evhost.Stream]]
end

return relay
