-- Messages between a host and a copy of itself that it has started: a worker, or an isolated run.
-- A message is a list of strings. The child's end blocks, so using it never lets other Lua run, and
-- what it has sent survives its crash.
local internal = require "evhost.internal"
local thread = require "evhost.thread"

local wire = { CHILD_FD = 3 }

---@param ... string|number
---@return string
function wire.encode(...)
  local body = string.pack(("s4"):rep(select("#", ...)), ...)
  return string.pack("s4", body)
end

---@param body string
---@return string[]
local function decode(body)
  local words, at = {}, 1
  while at <= #body do
    words[#words + 1], at = string.unpack("s4", body, at)
  end
  return words
end

---The parent's end.
---@param stream evhost.Stream
---@return string[]? message nil once the child has gone
function wire.read(stream)
  local header = stream:read(4)
  local size = header and #header == 4 and string.unpack("I4", header)
  local body = size and stream:read(size)
  return body and #body == size and decode(body) or nil
end

---The child's end.
---@param ... string|number
function wire.send(...)
  internal.send_all(wire.CHILD_FD, wire.encode(...))
end

---The child's end.
---@return string[]? message nil once the parent has gone
---@return integer? enclosed an fd that came with it
function wire.receive()
  local header, enclosed = internal.receive_exactly(wire.CHILD_FD, 4)
  local body = header and internal.receive_exactly(wire.CHILD_FD, (string.unpack("I4", header)))
  return body and decode(body), enclosed
end

---Values of any kind that a thread can be sent, as one word of a message.
---@param ... any
---@return string
function wire.pack(...)
  return thread.pack("values", ...)
end

---@param word string
---@return any ...
function wire.unpack(word)
  local values
  local function keep(_, ...)
    values = table.pack(...)
  end
  thread.dispatch(word, { values = keep })
  return table.unpack(values, 1, values.n)
end

return wire
