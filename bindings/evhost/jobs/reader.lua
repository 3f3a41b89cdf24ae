-- The engine's line to the thread that reads. It is started by the first read of an open state.
local ev = require "evhost"
local internal = require "evhost.internal"
local thread = require "evhost.thread"

---@class evhost.jobs.Reader
---@field port evhost.Port
---@field watcher evhost.Handle
---@field unanswered table<integer, evhost.storage.Read> by ticket
---@field on_unread fun(read: evhost.storage.Read)
local Reader = {}
Reader.__index = Reader

---@param location evhost.storage.Location
---@param on_answer fun(ticket: integer, value: any)
---@param on_unread fun(read: evhost.storage.Read) gets each read that the thread could not do
---@return evhost.jobs.Reader? reader nil if the process has no room for it
function Reader.start(location, on_answer, on_unread)
  local greeting = thread.pack("open", location)
  local port = thread.start("evhost.storage.reader_thread", package.path, package.cpath, greeting)
  if not port then
    return nil
  end
  local self = setmetatable({ port = port, unanswered = {}, on_unread = on_unread }, Reader)
  local events = {}
  function events.answer(_, ticket, value)
    self.unanswered[ticket] = nil
    on_answer(ticket, value)
  end
  function events.unread(_, reads)
    for _, read in ipairs(reads) do
      self.unanswered[read.ticket] = nil
      on_unread(read)
    end
  end
  local function receive()
    local bytes = port:receive(0)
    return bytes and thread.dispatch(bytes, events) or self:close()
  end
  local is_watched, watcher = pcall(internal.detached, ev.watch, port:getfd(), "r", receive)
  if not (is_watched and watcher) then
    port:close()
    return nil
  end
  self.watcher = internal.hide(watcher):unref()
  return self
end

---@param read evhost.storage.Read
---@return boolean is_taken
function Reader:ask(read)
  if not self.watcher:active() then
    return false
  end
  self.unanswered[read.ticket] = read
  self.port:send { thread.pack("read", read) }
  return true
end

function Reader:close()
  local unanswered = self.unanswered
  self.unanswered = {}
  self.watcher:cancel()
  self.port:close()
  for _, read in pairs(unanswered) do
    self.on_unread(read)
  end
end

return Reader
