local ev = require "evhost"
local host = require "spec.support.host"
local loop = require "spec.support.loop"
local resolver = require "spec.support.resolver"
local shell = require "spec.support.shell"
local socket = require "socket"

local virtual, raised = loop.virtual, loop.raised

local function echo(stream)
  for line in stream:lines "L" do
    stream:write(line)
  end
end

local function round_trip(address)
  local client <close> = assert(ev.connect(address))
  assert(client:write "hello\n")
  return client:read "l"
end

local function has_ip6()
  local server <close> = ev.listen("[::1]:0", echo)
  return server ~= nil
end

local function exists(path)
  return os.rename(path, path) == true
end

describe("a server", function()
  for _, case in ipairs {
    { "127.0.0.1:0", "^127%.0%.0%.1:[1-9]%d*$" },
    { " LocalHost:0\r\n", "^127%.0%.0%.1:[1-9]%d*$" },
    has_ip6() and { "[::1]:0", "^%[::1%]:[1-9]%d*$" } or nil,
  } do
    it(
      ("picks a port for %q"):format(case[1]),
      virtual(function()
        local server <close> = assert(ev.listen(case[1], echo))
        assert.matches(case[2], server:address())
        assert.matches(server:address(), tostring(server), 1, true)
        assert.equal("hello", round_trip(server:address()))
      end)
    )
  end

  it(
    "tells each end the other's address",
    virtual(function()
      local server <close> = assert(ev.listen("127.0.0.1:0", function(stream, peer)
        stream:write(peer, " ", stream:peer())
      end))
      local client <close> = assert(ev.connect(server:address()))
      assert.equal(server:address(), client:peer())
      assert.equal(client:address() .. " " .. client:address(), client:read "a")
    end)
  )

  it(
    "turns Nagle's delay off and keep-alive on at both ends",
    virtual(function()
      local function has_options(stream)
        local probe = socket.tcp()
        probe:setfd(stream:getfd())
        local value = probe:getoption "tcp-nodelay" and probe:getoption "keepalive"
        probe:setfd(-1)
        return value
      end
      local server <close> = assert(ev.listen("127.0.0.1:0", function(stream)
        stream:write(tostring(has_options(stream)))
      end))
      local client <close> = assert(ev.connect(server:address()))
      assert.same({ true, "true" }, { has_options(client), client:read "a" })
    end)
  )

  it("can answer after the client has half closed", function()
    local server <close> = assert(ev.listen("127.0.0.1:0", function(stream)
      stream:write(stream:read("a"):upper())
    end))
    local client <close> = assert(ev.connect(server:address()))
    local text = ("abc"):rep(1 << 20)
    assert(client:write(text))
    assert(client:shutdown())
    assert.is_true(client:read "a" == text:upper())
  end)

  it("holds back a writer whose peer does not read", function()
    local block, sent, ended = ("x"):rep(1 << 20), 0, ev.channel(1)
    local server <close> = assert(ev.listen("127.0.0.1:0", function(stream)
      while sent < 200 and stream:write(block) do
        sent = sent + 1
      end
      ended:send(true)
    end))
    local client = assert(ev.connect(server:address()))
    ev.sleep(0.05)
    client:close()
    ended:recv()
    assert.is_true(sent < 100)
  end)

  it(
    "when cancelled refuses new connections and keeps those it has",
    virtual(function()
      local server = assert(ev.listen("127.0.0.1:0", echo))
      local client <close> = assert(ev.connect(server:address()))
      client:write "1\n"
      assert.equal("1", client:read())
      server:cancel()
      server:cancel()
      assert.is_false(server:active())
      local _, message, code = ev.connect(server:address())
      assert.equal("ECONNREFUSED", code)
      assert.equal("connect " .. server:address() .. ": connection refused", message)
      client:write "2\n"
      assert.equal("2", client:read())
    end)
  )

  it(
    "reports a port in use, also through a name",
    virtual(function()
      local server <close> = assert(ev.listen("127.0.0.1:0", echo))
      assert.equal("EADDRINUSE", select(3, ev.listen(server:address(), echo)))
      assert.equal(
        "EADDRINUSE",
        select(3, ev.listen("localhost" .. server:address():match ":.*", echo))
      )
    end)
  )

  it("leaves no fd behind", function()
    local before = loop.open_fds()
    require("evhost.testing").run(function()
      local address = assert(ev.listen("127.0.0.1:0", echo)):address()
      for _ = 1, 200 do
        assert.equal("hello", round_trip(address))
      end
    end)
    assert.equal(before, loop.open_fds())
  end)

  for _, plain in ipairs { false, true } do
    it(
      "logs a connection's error and ends it alone" .. (plain and " under lua5.4" or ""),
      function()
        local result = host.run(
          [[
        local server <close> = ev.listen("127.0.0.1:0", function(stream)
          stream:write(assert(tonumber(stream:read()), "no number") + 1)
        end)
        local good, bad = ev.connect(server:address()), ev.connect(server:address())
        print(("%q"):format(bad:write("x\n"):read "a"), good:write("1\n"):read "a")
      ]],
          { plain = plain }
        )
        assert.same({ 0, '""\t2\n' }, { result.code, result.stdout })
        assert.matches("no number.*in a connection from 127%.0%.0%.1:.*traceback", result.stderr)
      end
    )
  end

  it("stops accepting at shutdown, while hooks can drain its connections", function()
    local output = host.output [[
      local server = ev.listen("127.0.0.1:0", function(stream)
        ev.exit()
        stream:write(stream:read "L")
      end)
      local client = ev.connect(server:address())
      ev.on_shutdown(function()
        print(select(3, ev.connect(server:address())), client:write("late\n"):read())
      end)
    ]]
    assert.equal("ECONNREFUSED\tlate\n", output)
  end)

  it("out of fds neither spins nor dies", function()
    local child <close> = host.start(
      [[
      local server = ev.listen("127.0.0.1:0", function(stream)
        for _ in stream:lines() do stream:write(os.clock(), "\n") end
      end)
      print(server:address())
    ]],
      { before = "ulimit -n 32" }
    )
    local port, clients = child:await ":(%d+)\n", {}
    for i = 1, 60 do
      clients[i] = assert(socket.connect("127.0.0.1", port))
      clients[i]:settimeout(30)
    end
    local function cpu_time(client)
      client:send "\n"
      return tonumber((assert(client:receive())))
    end
    child:await "cannot accept connections.*too many open files"
    local before = cpu_time(clients[1])
    socket.sleep(0.4)
    assert.is_true(cpu_time(clients[1]) - before < 0.1)
    for _, client in ipairs(clients) do
      assert.is_number(cpu_time(client))
      client:close()
    end
    assert.equal(1, select(2, child:stderr():gsub("cannot accept", "")))
  end)

  it("blames a lack of fds, and not the name, when it cannot look one up", function()
    local code = [[
      local listen, held = ev.listen, {}
      repeat local file = io.open("/dev/null") held[#held + 1] = file until not file
      repeat
        table.remove(held):close()
        local server <close>, _, code = listen("localhost:0", print)
        assert(server or code == "EMFILE", code)
      until server
      print "listened"]]
    assert.equal("listened\n", host.output(code, { before = "ulimit -n 64" }))
  end)

  it("raises the host's soft limit of fds", function()
    local output = host.output(
      [[
      os.execute "ulimit -n"
      ev.listen("127.0.0.1:0", print):unref()
      os.execute "ulimit -n"
    ]],
      { before = "ulimit -Sn 100 && ulimit -Hn 300" }
    )
    assert.equal("100\n300\n", output)
  end)

  it(
    "takes its socket from net.get_listener",
    virtual(function()
      local net = require "evhost.net"
      local fd = assert(net.bind "127.0.0.1:0")
      net.get_listener = function()
        return fd
      end
      local server <close> = net.listen("unix:/not/used", echo)
      net.get_listener = net.bind
      assert.equal("hello", round_trip(server:address()))
    end)
  )

  it("is refused while a command only reads the script", function()
    for _, mode in ipairs { "check", "next" } do
      local result = host.run(("ev.mode = %q\nev.listen('127.0.0.1:0', print)"):format(mode))
      assert.equal(1, result.code)
      assert.matches("script%.lua:2: ev%.listen is refused.*ev%.mode", result.stderr)
    end
  end)
end)

describe("a Unix socket", function()
  it(
    "serves, is not taken from a live server, and is removed",
    virtual(function()
      local path, connections = shell.folder() .. "/s", 0
      local server = assert(ev.listen("unix:" .. path, function(stream)
        connections = connections + 1
        echo(stream)
      end))
      assert.equal("unix:" .. path, server:address())
      assert.equal("EADDRINUSE", select(3, ev.listen("unix:" .. path, echo)))
      assert.equal("hello", round_trip("unix:" .. path))
      assert.equal(1, connections)
      server:cancel()
      assert.is_false(exists(path))
      assert.equal("ENOENT", select(3, ev.connect("unix:" .. path)))
    end)
  )

  it(
    "replaces the file of a killed server, and no other file",
    virtual(function()
      local path = shell.folder() .. "/s"
      host.run(("ev.listen(%q, print); ev.kill(ev.pid(), 'KILL')"):format("unix:" .. path))
      assert.is_true(exists(path))
      assert(ev.listen("unix:" .. path, echo)):cancel()
      shell.write(path, "precious")
      assert.equal("EADDRINUSE", select(3, ev.listen("unix:" .. path, echo)))
      assert.equal("precious", shell.read(path))
    end)
  )

  it(
    "with a full backlog makes a client wait",
    virtual(function()
      local path, server = shell.folder() .. "/s", require("socket.unix").stream()
      assert(server:bind(path))
      assert(server:listen(0))
      local _ <close> = assert(ev.connect("unix:" .. path))
      assert.is_false(ev.timeout(1, ev.connect, "unix:" .. path))
      server:accept():close()
      assert(ev.connect("unix:" .. path)):close()
      server:close()
    end)
  )
end)

describe("connecting", function()
  it(
    "takes no virtual time",
    virtual(function()
      local server <close> = assert(ev.listen("127.0.0.1:0", echo))
      local start = ev.now()
      ev.every(1, function() end)
      assert(ev.connect("localhost" .. server:address():match ":.*")):close()
      assert.equal(start, ev.now())
      ev.sleep(3600)
    end)
  )

  it("tries every address of a name", function()
    local output = host.output(
      [[
      local server <close> = ev.listen("127.0.0.1:0", function(stream) stream:write "hi" end)
      local address = "localhost" .. server:address():match ":.*"
      print(ev.connect(address):read "a")
      server:cancel()
      print((select(3, ev.connect(address))))
    ]],
      resolver "::1 127.0.0.2 127.0.0.3 127.0.0.1"
    )
    assert.equal("hi\nECONNREFUSED\n", output)
  end)

  -- A listener whose backlog is full drops further attempts unanswered.
  local SILENT = [[
    local socket = require "socket"
    local silent = assert(socket.bind("127.0.0.2", 0, 0))
    local port = select(2, silent:getsockname())
    local filler = assert(socket.connect("127.0.0.2", port))
  ]]

  it("does not wait for an address that is silent", function()
    local output = host.output(SILENT .. [[
      local server <close> = assert(ev.listen("127.0.0.1:" .. port, function() end))
      print(select(2, ev.timeout(20, ev.connect, "localhost:" .. port)):peer() == server:address())
    ]], resolver "127.0.0.2 127.0.0.1")
    assert.equal("true\n", output)
  end)

  it("can be timed out, which closes the socket", function()
    local output = host.output(SILENT .. [[
      collectgarbage "stop"
      local reader, writer = ev.pipe()
      local fd = reader:getfd()
      reader:close()
      writer:close()
      print(ev.timeout(0.02, ev.connect, "127.0.0.2:" .. port))
      print(ev.pipe():getfd() == fd)
    ]])
    assert.equal("false\ttimeout\ntrue\n", output)
  end)

  it("reports a name that does not exist", function()
    local output = host.output('print(ev.connect "localhost:80")', resolver "none")
    assert.equal("nil\tconnect localhost:80: no such host\tENOTFOUND\n", output)
  end)

  for _, plain in ipairs { false, true } do
    it(
      "is not held, nor is exit, by look-ups that hang" .. (plain and " under lua5.4" or ""),
      function()
        local options = resolver "hang"
        options.plain = plain
        local output = host.output(
          [[
        for _ = 1, 50 do assert(not ev.timeout(0.001, ev.connect, "localhost:80")) end
        print "done"
      ]],
          options
        )
        assert.equal("done\n", output)
      end
    )
  end
end)

describe("a bad address", function()
  for address, problem in pairs {
    ["localhost"] = "expected 'host:port'",
    ["http://localhost:80"] = "expected 'host:port'",
    ["[::1]"] = "expected 'host:port'",
    [""] = "expected 'host:port'",
    [":80"] = "name a host",
    ["localhost:"] = "the port must be",
    ["localhost:65536"] = "the port must be",
    ["localhost:-1"] = "the port must be",
    ["::1:80"] = "goes in brackets",
    ["[localhost]:80"] = "not an IPv6 address",
    ["127.1:80"] = "not a valid IPv4 address",
    ["local host:80"] = "not a valid name",
    ["127.0.0.1\0x:80"] = "zero byte",
    ["unix:"] = "path is empty",
    ["unix:/" .. ("x"):rep(200)] = "too long",
    [("x"):rep(300) .. ":80"] = "too long",
  } do
    it(("%q raises at the caller's line"):format(address:sub(1, 20)), function()
      local message = raised(function()
        ev.connect(address)
      end)
      assert.matches("^spec/net/socket_spec.lua:%d+: connect: bad address", message)
      assert.matches(problem, message, 1, true)
    end)
  end

  it("or a wrong type names the argument", function()
    assert.matches("address must be a string, got number", raised(ev.listen, 80, echo))
    assert.matches("fn must be a function, got nil", raised(ev.listen, "127.0.0.1:0"))
    assert.matches(
      "unknown option 'backlog'",
      raised(ev.listen, "127.0.0.1:0", echo, { backlog = 1 })
    )
    assert.matches("use ev.timeout", raised(ev.connect, "127.0.0.1:1", { timeout = 1 }))
  end)
end)
