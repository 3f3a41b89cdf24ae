-- A TCP chat room: each line that a client sends goes to all the others.
--
--   evhost chat-server.lua 127.0.0.1:7000      and then, in other terminals: nc 127.0.0.1 7000
--
-- The room is a variable, so under --workers each worker would have a room of its own.
local ev = require "evhost"
local log = require "evhost.log"

local address = ... or "127.0.0.1:7000"
local LONGEST_LINE, BACKLOG, PATIENCE = 4096, 100, "5s"

local outboxes = {} -- a channel for each client's stream

-- A client that has stopped reading is dropped, so it holds the room up only once.
local function broadcast(sender, text)
  local others = {}
  for stream, outbox in pairs(outboxes) do
    others[stream] = stream ~= sender and outbox or nil
  end
  for stream, outbox in pairs(others) do
    if not ev.timeout(PATIENCE, outbox.send, outbox, text) then
      outbox:close()
      stream:close()
    end
  end
end

local function serve(stream, peer)
  local outbox = ev.channel(BACKLOG)
  outboxes[stream] = outbox
  local writer = ev.spawn(function()
    for text in outbox.recv, outbox do
      stream:write(text)
    end
  end)
  stream:limit(LONGEST_LINE):write("welcome, ", peer, "\n")
  local line = stream:read() -- nil at the end, and at a failure
  while line do
    broadcast(stream, ("%s: %s\n"):format(peer, log.escape((line:gsub("\r$", "")))))
    line = stream:read()
  end
  outboxes[stream] = nil
  outbox:close()
  writer:cancel()
  broadcast(stream, peer .. " has left\n")
end

ev.spawn(function()
  local server = assert(ev.listen(address, serve))
  log.info("listening on " .. server:address())
end)

ev.run() -- for plain lua5.4; the evhost command does it anyway
