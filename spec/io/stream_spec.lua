local ev = require "evhost"
local host = require "spec.support.host"
local loop = require "spec.support.loop"
local shell = require "spec.support.shell"

local virtual, raised = loop.virtual, loop.raised

local function stream_of(text, piece)
  local reader, writer = ev.pipe()
  ev.spawn(function()
    for at = 1, #text, piece or #text do
      writer:write(text:sub(at, at + (piece or #text) - 1))
      ev.sleep(1)
    end
    writer:close()
  end)
  return reader
end

describe("reading a stream #loop", function()
  it(
    "agrees with Lua's files, however the bytes arrive",
    virtual(function()
      math.randomseed(7)
      for _ = 1, 150 do
        local text = ("x"):rep(math.random(1, 400)):gsub(".", function()
          return ({ "\n", "a", "b", "\0", "\r" })[math.random(5)]
        end)
        local file <close> = io.tmpfile()
        file:write(text):seek("set")
        local stream <close> = stream_of(text, math.random(1, 90))
        for step = 1, 41 do
          local format = step == 40 and "a" or ({ "l", "L", "*l", 0, 1, 17 })[math.random(6)]
          assert.equal(file:read(format), stream:read(format))
        end
      end
    end)
  )

  it(
    "with recv gives what is there",
    virtual(function()
      local stream = stream_of("abcdef", 4)
      assert.same(
        { "abc", "d", "ef" },
        { stream:recv(3), stream:recv(), stream:recv(), stream:recv() }
      )
    end)
  )

  it(
    "with lines ends with a last line that has no newline, and survives a break",
    virtual(function()
      local stream, closures = stream_of("a\n\nb\nc", 3), {}
      for line in stream:lines() do
        closures[#closures + 1] = function()
          return line
        end
        if line == "" then
          break
        end
      end
      assert.same({ "a", "" }, { closures[1](), closures[2]() })
      local rest = stream:lines("L")
      assert.same({ "b\n", "c" }, { rest(), rest(), rest() })
    end)
  )

  it(
    "keeps its bytes when it is cancelled",
    virtual(function()
      local stream = stream_of("half a line\n", 6)
      assert.is_false(ev.timeout(0.5, stream.read, stream))
      assert.equal("half a line", stream:read())
    end)
  )

  it(
    "refuses past its limits, and loses nothing",
    virtual(function()
      local stream = stream_of("12345\n123456789\n", 4):limit(5, 7)
      assert.equal("12345", stream:read())
      local _, message, code = stream:read()
      assert.matches("a line is over the limit of 5 bytes", message)
      assert.equal("EMSGSIZE", code)
      assert.matches("over the limit of 5", raised(stream:lines()))
      assert.matches("over the limit of 7", (select(2, stream:read("a"))))
      assert.equal("123456789", stream:limit(math.huge):read())
    end)
  )

  it("refuses an endless line by default", function()
    local zeros <close> = ev.stream(assert(io.open("/dev/zero")))
    assert.equal("EMSGSIZE", (select(3, zeros:read())))
  end)

  it("works on standard input, be it a file or a pipe", function()
    local code = "for line in ev.stdin:lines() do print(#line) end"
    assert.equal("1\n2\n", host.output(code, { stdin = "a\nbc" }))
    assert.equal("3\n", (shell.capture(("echo abc | %s %s"):format(host.path, host.script(code)))))
  end)
end)

describe("writing a stream #loop", function()
  it(
    "waits for the reader, and never interleaves",
    virtual(function()
      local reader, writer = ev.socketpair()
      local done = 0
      for _, letter in ipairs { "a", "b", "c" } do
        ev.spawn(function()
          assert(writer:write(letter:rep(3000000), 1, "\n"))
          done = done + 1
          return done == 3 and writer:shutdown()
        end)
      end
      ev.sleep(1)
      assert.equal(0, done)
      for _, letter in ipairs { "a", "b", "c" } do
        assert.is_true(letter:rep(3000000) .. "1" == reader:read())
      end
      assert.is_nil(reader:read())
    end)
  )

  it(
    "lets the next writer go on when one is cancelled",
    virtual(function()
      local reader, writer = ev.pipe()
      local first = ev.spawn(writer.write, writer, ("a"):rep(1 << 21))
      ev.spawn(writer.write, writer, "end\n")
      ev.after(1, first.cancel, first)
      ev.sleep(2)
      assert.matches("^a+end$", reader:read())
    end)
  )

  it(
    "delivers every reply to pipelined requests, even to a slow reader after close",
    virtual(function()
      local client, server = ev.socketpair()
      local padding = ("x"):rep(500)
      ev.spawn(function()
        for line in server:lines() do
          server:write(line, padding, "\n")
        end
        server:close()
      end)
      client:write(("request\n"):rep(2000))
      client:shutdown()
      local replies = 0
      for line in client:lines() do
        replies = replies + (line == "request" .. padding and 1 or 0)
        ev.sleep(1)
      end
      assert.equal(2000, replies)
    end)
  )

  it(
    "can still read after shutdown, but not write",
    virtual(function()
      local a, b = ev.socketpair()
      assert.is_true(a:shutdown())
      assert.is_true(a:shutdown())
      assert.equal("", b:read("a"))
      b:write("reply\n")
      assert.equal("reply", a:read())
      assert.equal("EPIPE", (select(3, a:write("x"))))
    end)
  )

  it("does not block the loop on a standard output that nobody reads", function()
    local script = host.script [[
      local out = ev.stream(1)
      io.stderr:write(select(2, ev.timeout(0.02, out.write, out, ("x"):rep(1 << 22))), "\n")]]
    local folder = shell.folder()
    local command = "%s %s 2>%s/err | until [ -s %s/err ]; do sleep 0.01; done"
    shell.capture(command:format(host.path, script, folder, folder))
    assert.equal("timeout\n", shell.read(folder .. "/err"))
  end)
end)

describe("closing a stream #loop", function()
  it(
    "gives up on a reply that its peer does not read for a minute",
    virtual(function()
      local client, server = ev.socketpair()
      local fd = server:getfd()
      ev.timeout(1, server.write, server, ("x"):rep(1 << 22))
      client:write("one\ntwo\n")
      server:write(server:read())
      server:close()
      ev.sleep(59)
      assert.is_false(ev.wait(fd, "w", 0))
      ev.sleep(2)
      assert.matches("is closed", raised(ev.wait, fd, "r", 0))
      client:close()
    end)
  )

  it(
    "ends the waits on it, and makes later use an error",
    virtual(function()
      local stream, _ = ev.socketpair()
      local reading = ev.spawn(stream.read, stream)
      local writing = ev.spawn(stream.write, stream, ("x"):rep(1 << 22))
      ev.sleep(1)
      stream:close()
      stream:close()
      assert.equal("ECANCELED", (select(3, reading:join())))
      assert.equal("ECANCELED", (select(3, writing:join())))
      for _, method in ipairs { "read", "recv", "lines", "write", "shutdown", "getfd" } do
        assert.matches("the stream is closed", raised(stream[method], stream))
      end
    end)
  )

  it("happens when it is collected", function()
    loop.heap_kb()
    local before = loop.open_fds()
    for _ = 1, 50 do
      ev.pipe()
    end
    loop.heap_kb()
    assert.equal(before, loop.open_fds())
  end)

  it("is not needed to learn of misuse", function()
    local reader, writer = ev.pipe()
    assert.matches("not open for writing", raised(reader.write, reader, "x"))
    assert.matches("not open for reading", raised(writer.read, writer))
    assert.matches("string expected, got nil", raised(writer.write, writer, "x", nil))
    assert.matches("format must be", raised(reader.read, reader, "n"))
    assert.matches("stream expected, got FILE", raised(reader.read, io.stdout))
  end)
end)

it("calls on streams and fds refuse an argument too many", function()
  local stream <close> = ev.socketpair()
  for _, call in ipairs {
    { ev.pipe, 1 },
    { ev.socketpair, 1 },
    { ev.stream, 0, 1 },
    { ev.wait, stream, "w", 0, 1 },
    { ev.watch, stream, "r", print, 1 },
    { ev.watch_path, ".", print, 1 },
    { stream.recv, stream, 1, 1 },
    { stream.limit, stream, 1, 1, 1 },
    { stream.getfd, stream, 1 },
    { stream.address, stream, 1 },
    { stream.peer, stream, 1 },
    { stream.shutdown, stream, 1 },
    { stream.close, stream, 1 },
  } do
    assert.matches("too many arguments", select(2, pcall(table.unpack(call))))
  end
end)
