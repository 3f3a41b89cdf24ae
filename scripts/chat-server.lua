-- A TCP chat room: each line that a client sends goes to all the others.
--
--   evhost chat-server.lua 127.0.0.1:7000      and then, in other terminals: nc 127.0.0.1 7000
--
-- The room is a variable, so under --workers each worker would have a room of its own.
local ev = require "evhost"
local log = require "evhost.log"

local address = ... or "127.0.0.1:7000"
local LONGEST_LINE, PATIENCE = 4096, "2s"

local clients = {} -- a set of streams

-- A write waits only once the system's buffer for that client is full. A client that then still
-- doesn't read is dropped, so it holds the room up only once.
local function broadcast(sender, text)
  local others = {} -- a copy, as clients come and go while this waits
  for stream in pairs(clients) do
    others[stream] = stream ~= sender or nil
  end
  for stream in pairs(others) do
    if clients[stream] and not ev.timeout(PATIENCE, stream.write, stream, text) then
      clients[stream] = nil
      stream:close()
    end
  end
end

local function serve(stream, peer)
  stream:limit(LONGEST_LINE):write("welcome, ", peer, "\n")
  clients[stream] = true
  while clients[stream] do
    local line = stream:read() -- nil at the end, and at a failure
    if not line then
      break
    end
    broadcast(stream, ("%s: %s\n"):format(peer, log.escape((line:gsub("\r$", "")))))
  end
  clients[stream] = nil
  broadcast(stream, peer .. " has left\n")
end

ev.spawn(function()
  local server = assert(ev.listen(address, serve))
  log.info("listening on " .. server:address())
end)

ev.run() -- for plain lua5.4; the evhost command does it anyway
