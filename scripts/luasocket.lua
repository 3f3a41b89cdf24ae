-- Drives a LuaSocket socket with ev.wait, so that it never blocks the loop. Sends one line, and
-- prints the line that comes back.
--
--   evhost luasocket.lua 127.0.0.1 6379 PING
local ev = require "evhost"
local log = require "evhost.log"
local socket = require "socket"

local host, port, text = ...

-- Give it a numeric host: LuaSocket's look-up of a name would block.
local function connect(tcp)
  local ok, problem = tcp:connect(host, port)
  if problem == "timeout" then
    ev.wait(tcp, "w")
    problem = tcp:getoption "error"
    ok = not problem
  end
  return ok, problem
end

local function send(tcp, data)
  local done, problem, sent = tcp:send(data)
  while problem == "timeout" do
    ev.wait(tcp, "w")
    done, problem, sent = tcp:send(data, sent + 1)
  end
  return done, problem
end

-- Try first and wait second: the loop cannot see what is in LuaSocket's own buffer.
local function receive_line(tcp)
  local line, problem, partial = tcp:receive "*l"
  while problem == "timeout" do
    ev.wait(tcp, "r")
    line, problem, partial = tcp:receive("*l", partial)
  end
  return line, problem
end

local function ask()
  local tcp = assert(socket.tcp())
  local _ <close> = setmetatable({}, {
    __close = function()
      tcp:close()
    end,
  })
  tcp:settimeout(0)
  assert(connect(tcp))
  assert(send(tcp, text .. "\r\n"))
  return (assert(receive_line(tcp)))
end

ev.spawn(function()
  assert(text, "usage: evhost luasocket.lua ADDRESS PORT TEXT")
  local _, line = assert(ev.timeout("30s", ask))
  print(log.escape(line))
end)

ev.run() -- for plain lua5.4; the evhost command does it anyway
