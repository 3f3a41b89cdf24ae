local ev = require "evhost"
local host = require "spec.support.host"
local loop = require "spec.support.loop"
local shell = require "spec.support.shell"
local socket = require "socket"

local virtual, raised = loop.virtual, loop.raised

local function tcp_pair()
  local server = assert(socket.bind("127.0.0.1", 0))
  local address, port = server:getsockname()
  local client = assert(socket.connect(address, port))
  local peer = assert(server:accept())
  server:close()
  return client, peer
end

describe("ev.watch #loop", function()
  it("hears of every ready fd before a timer that is due, however many there are", function()
    local code = [[
      local ev = require "evhost"
      local heard = 0
      for _ = 1, 600 do
        for _, stream in ipairs { assert(ev.socketpair()) } do
          ev.watch(stream, "w", function() heard = heard + 1 end)
        end
      end
      ev.after(0, function()
        print(heard)
        ev.exit(0)
      end)
    ]]
    assert.equal("1200\n", host.output(code, { before = "ulimit -n 1300" }))
  end)

  it(
    "is level-triggered, and counts what the stream has buffered",
    virtual(function()
      local reader, writer = ev.pipe()
      local seen = {}
      ev.watch(reader, "r", function(readable, writable)
        seen[#seen + 1] = { reader:read(), readable, writable }
      end)
      writer:write("one\ntwo\n")
      ev.sleep(1)
      assert.same({ { "one", true, false }, { "two", true, false } }, seen)
    end)
  )

  it(
    "is paused while its callback waits",
    virtual(function()
      local _, writer = ev.socketpair()
      local calls = 0
      ev.watch(writer, "w", function()
        calls = calls + 1
        ev.sleep(1)
      end)
      ev.sleep(2.5)
      assert.equal(3, calls)
    end)
  )

  it("shares an fd, and cancelling one watcher leaves the others", function()
    local client, peer = tcp_pair()
    local seen = ev.channel(2)
    local first = ev.watch(client, "r", error)
    local _ <close> = ev.watch(client:getfd(), "r", function()
      seen:send(client:receive())
    end)
    first:cancel()
    peer:send("line\n")
    assert.equal("line", seen:recv())
  end)

  it("finds regular files and the null device always ready", function()
    for _, path in ipairs { "/dev/null", shell.write(shell.folder() .. "/file", "") } do
      local file <close> = assert(io.open(path))
      local calls = ev.channel()
      local watcher = ev.watch(file, "r", function()
        pcall(calls.send, calls, true)
      end)
      assert.is_true(calls:recv() and calls:recv() and ev.wait(file, "r"))
      watcher:cancel()
      calls:close()
    end
    ev.run()
  end)

  it(
    "finds a hang-up or an error ready, again and again",
    virtual(function()
      local reader, writer = ev.pipe()
      assert.is_false(ev.timeout(1, writer.write, writer, ("x"):rep(1 << 21)))
      reader:close()
      assert.is_true(ev.wait(writer, "w", 1) and ev.wait(writer, "w", 1))
      assert.equal("EPIPE", select(3, writer:write("x")))
      reader, writer = ev.pipe()
      writer:close()
      assert.is_true(ev.wait(reader, "r", 1))
    end)
  )

  it(
    "ends when its stream is closed, and the peer sees the end",
    virtual(function()
      local ours, theirs = ev.socketpair()
      local by_stream, by_number = ev.watch(ours, "r", error), ev.watch(ours:getfd(), "r", error)
      ours:close()
      assert.same({ false, false }, { by_stream:active(), by_number:active() })
      assert.is_nil(theirs:read())
    end)
  )

  it("survives a watched fd being closed, and its number being used again", function()
    local client, peer = tcp_pair()
    local stale <close> = ev.watch(client, "r", error)
    local number = client:getfd()
    ev.run("nowait")
    client:close()
    local reborn = assert(socket.udp())
    assert(reborn:setsockname("127.0.0.1", 0))
    assert.equal(number, reborn:getfd())
    local address, port = reborn:getsockname()
    ev.after(0.001, reborn.sendto, reborn, "x", address, port)
    assert.is_true(ev.wait(reborn, "r", 10))
    stale:cancel()
    assert.equal("closed", select(2, peer:receive()))
  end)

  it("names what is wrong with its arguments", function()
    local file = assert(io.open("/dev/null"))
    file:close()
    assert.matches("the file is closed", raised(ev.watch, file, "r", print))
    assert.matches("fd 900 is closed", raised(ev.watch, 900, "r", print))
    assert.matches("fd 900 is closed", raised(ev.wait, 900, "r"))
    assert.matches("fd %-1 is closed or invalid", raised(ev.watch, -1, "r", print))
    assert.matches("mode must be", raised(ev.watch, 0, "read", print))
    assert.matches(":getfd%(%) expected, got table", raised(ev.watch, {}, "r", print))
    assert.equal(0, ev.stats().watchers)
  end)

  it("never changes the flags of an inherited fd", function()
    local script = host.script [[
      local function flags()
        return io.open("/proc/self/fdinfo/0"):read("a"):match("flags:%s*(%d+)")
      end
      local before = flags()
      ev.watch(0, "r", function() end):unref()
      print(ev.timeout(0.01, ev.stdin.read, ev.stdin, "a"))
      print(before == flags())]]
    local output = shell.capture(("sleep 1 | %s %s"):format(host.path, script))
    assert.matches("\ntrue\n$", output)
  end)
end)

describe("ev.wait #loop", function()
  it(
    "is true when ready and false on timeout",
    virtual(function()
      local reader, writer = ev.pipe()
      assert.is_false(ev.wait(reader, "r", 0))
      assert.is_false(ev.wait(reader, "r", "1h"))
      ev.after(1, writer.write, writer, "x")
      assert.is_true(ev.wait({
        pollfd = function()
          return reader:getfd()
        end,
      }, "r"))
      assert.is_true(ev.wait(reader, "r", 0))
    end)
  )

  it("leaves no fd behind, however it ends", function()
    local client, peer = tcp_pair()
    loop.heap_kb()
    local before = loop.open_fds()
    assert.is_false(ev.wait(client, "r", 0.001))
    assert.is_false(ev.timeout(0.001, ev.wait, client, "r"))
    ev.defer(peer.send, peer, "x")
    assert.is_true(ev.wait(client, "r"))
    assert.equal(before, loop.open_fds())
  end)
end)
