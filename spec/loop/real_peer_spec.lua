local ev = require "evhost"
local host = require "spec.support.host"
local shell = require "spec.support.shell"
local socket = require "socket"
local testing = require "evhost.testing"

local SERVER = [[
  print(ev.listen(..., function(stream)
    for line in stream:lines() do
      ev.sleep(0.005)
      if line == "PING" then stream:write "PO" ev.sleep(0.005) stream:write "NG\n" end
    end
  end):address())]]

local function start(address)
  local server = host.start(SERVER, { args = { address or "127.0.0.1:0" } })
  return server, server:await "(%S+)\n"
end

describe("virtual time", function()
  for kind, listen in pairs { TCP = "127.0.0.1:0", Unix = "unix:" .. shell.folder() .. "/s" } do
    it("waits for the reply of a real server over " .. kind, function()
      local _ <close>, address = start(listen)
      testing.run(function()
        local stream <close> = assert(ev.connect(address))
        local began = ev.now()
        for _ = 1, 10 do
          assert.same({ true, "PONG" }, { ev.timeout(30, stream.read, stream:write "PING\n") })
        end
        assert.equal(began, ev.now())
        ev.sleep "365d"
      end)
    end)
  end

  it("waits for it through ev.wait, and beside a ticker", function()
    local _ <close>, address = start()
    testing.run(function()
      local tcp = assert(socket.connect(address:match "(.*):(%d+)"))
      ev.every("1ms", type, 0)
      tcp:send "PING\n"
      assert.is_true(ev.wait(tcp, "r", 30))
      tcp:close()
    end)
  end)

  it("goes on past a silent server, and waits again after a write", function()
    local _ <close>, address = start()
    testing.run(function()
      local stream <close> = assert(ev.connect(address))
      local reader = ev.spawn(stream.read, stream:write "nothing\n")
      assert.is_false(ev.timeout("365d", reader.join, reader))
      stream:write "PING\n"
      assert.same({ true, "PONG" }, { ev.timeout(30, reader.join, reader) })
    end)
  end)

  it("does not wait for a server of the test itself", function()
    testing.run(function()
      local server = assert(ev.listen("127.0.0.1:0", function(stream)
        stream:read "a"
      end))
      local stream <close> = assert(ev.connect(server:address()))
      for _ = 1, 2000 do -- at two real seconds each, this would never end
        assert.is_false(ev.timeout("1h", stream.read, stream:write "x"))
      end
    end)
  end)
end)
