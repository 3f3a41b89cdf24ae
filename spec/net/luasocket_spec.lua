local ev = require "evhost"
local host = require "spec.support.host"
local luasocket = require "socket"
local shell = require "spec.support.shell"
local socket = require "evhost.socket"

-- A connection made by `library`, and the stream at its other end.
local function connected(library)
  local listener = assert(luasocket.bind("127.0.0.1", 0))
  local client =
    assert((library or socket).connect("127.0.0.1", (select(2, listener:getsockname()))))
  local accepted = assert(listener:accept())
  local peer = assert(ev.stream(accepted))
  accepted:close()
  listener:close()
  return client, peer
end

local function dribble(peer, ...)
  ev.spawn(function(...)
    for _, piece in ipairs { ... } do
      ev.sleep "2ms"
      peer:write(piece)
    end
    ev.sleep "2ms"
    peer:close()
  end, ...)
end

local function make_certificate()
  local folder = shell.folder()
  local key, certificate = folder .. "/key", folder .. "/certificate"
  local command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=a -keyout %s -out %s 2>&1"
  assert.equal(0, (select(2, shell.capture(command:format(key, certificate)))))
  return key, certificate
end

describe("evhost.socket", function()
  for name, calls in pairs {
    lines = { {}, { "*l", "> " }, { "*l" }, {} },
    counts = { { 0 }, { 5 }, { 4, "ab" }, { 1, "ab" }, { 100 }, { 1 } },
    everything = { { 2 }, { "*a", "> " }, { "*a" } },
  } do
    it("receives " .. name .. " that come in pieces as LuaSocket does whole", function()
      local function results(client)
        local all = {}
        for i, call in ipairs(calls) do
          all[i] = table.pack(client:receive(table.unpack(call)))
        end
        client:close()
        return all
      end
      local plain, peer = connected(luasocket)
      peer:write("one\r\ntwo\nunfinished"):close()
      local ours, our_peer = connected()
      dribble(our_peer, "on", "e\r", "\ntwo\nun", "finished")
      assert.same(results(plain), results(ours))
    end)
  end

  it("times out with what it has", function()
    local client <close>, peer = connected()
    peer:write "part"
    ev.wait(client, "r")
    client:settimeout(0.01)
    assert.same({ nil, "timeout", "part" }, { client:receive() })
    assert.same({ 0.01, -1 }, { client:gettimeout() })
    local done, problem, sent = client:send(("x"):rep(2e7))
    assert.same({ nil, "timeout", true }, { done, problem, sent > 0 and sent < 2e7 })
    peer:close()
  end)

  it("loses nothing to a cancelled receive", function()
    local client <close>, peer = connected()
    peer:write "ab\ncd"
    ev.wait(client, "r")
    assert.is_false((ev.timeout("20ms", client.receive, client, 100)))
    dribble(peer, "ef\n")
    assert.same(
      { "a", "b", "cdef" },
      { (client:receive(1)), (client:receive()), (client:receive()) }
    )
  end)

  it("sends more than the kernel holds, to a reader on the same loop", function()
    local client <close>, peer = connected()
    local text = ("0123456789"):rep(1e6)
    ev.spawn(function()
      assert.equal(#text - 1, client:send(text, 2, -2))
      client:shutdown "send"
    end)
    assert(peer:read "a" == text:sub(2, -2))
    peer:close()
  end)

  it("ends a receive when another task closes the socket, and tells the peer", function()
    local client, peer = connected()
    ev.after("2ms", client.close, client)
    assert.same({ nil, "closed", "" }, { client:receive() })
    assert.equal("", peer:read "a")
    peer:close()
  end)

  it("can be timed out while it never has to wait", function()
    local client <close>, peer = connected()
    assert.is_false((ev.timeout("5ms", function()
      repeat
      until not client:receive(0)
    end)))
    peer:close()
  end)

  it("listens, accepts, selects and connects by name", function()
    local server <close> = assert(socket.bind("127.0.0.1", 0))
    local port = select(2, server:getsockname())
    assert.same({ {}, {}, "timeout" }, { socket.select({ server }, nil, 0.002) })
    ev.spawn(function()
      local client <close> = assert(socket.connect("localhost", port))
      socket.sleep(0.002)
      client:send "one\ntwo\n"
    end)
    local accepted <close> = assert(server:accept())
    assert.matches("^tcp{client}", tostring(accepted))
    for _, line in ipairs { "one", "two" } do
      assert.equal(1, socket.select({ server, accepted })[accepted])
      assert.equal(line, (accepted:receive()))
    end
    server:close()
    assert.same({ nil, "connection refused" }, { socket.connect("127.0.0.1", port) })
  end)

  it("sends and receives datagrams", function()
    local server <close> = socket.udp()
    local client <close> = socket.udp()
    assert(server:setsockname("127.0.0.1", 0) and client:setsockname("127.0.0.1", 0))
    ev.spawn(function()
      local data, address, port = server:receivefrom()
      server:sendto(data:upper(), address, port)
    end)
    assert(client:setpeername("localhost", (select(2, server:getsockname()))))
    assert(client:send "ping")
    assert.equal("PING", client:receive())
    client:settimeout(0)
    assert.same({ nil, "timeout" }, { client:receive() })
  end)

  it("wraps Unix sockets, and LuaSec's on top of them", function()
    local ssl, path = require "ssl", shell.folder() .. "/socket"
    local key, certificate = make_certificate()
    local function secure(plain, mode)
      local settings = { mode = mode, protocol = "any", key = key, certificate = certificate }
      local secured = socket.wrap(assert(ssl.wrap(plain, settings)))
      assert(secured:dohandshake())
      return secured
    end
    local server <close> = socket.wrap(require "socket.unix"())
    assert(server:bind(path) and server:listen())
    ev.spawn(function()
      local accepted <close> = secure(assert(server:accept()), "server")
      accepted:send(accepted:receive():upper() .. "\n")
    end)
    local plain = socket.wrap(require "socket.unix"())
    assert(plain:connect(path))
    local client <close> = secure(plain, "client")
    assert(client:send "hello\n")
    assert.equal("HELLO", (client:receive()))
  end)

  it("neither listens nor sends a datagram under evhost check", function()
    for _, call in ipairs { "bind('127.0.0.1', 0)", "udp():sendto('x', '127.0.0.1', ...)" } do
      local own <close> = socket.udp()
      assert(own:setsockname("127.0.0.1", 0))
      local options = { flags = { "check" }, args = { "--", (select(2, own:getsockname())) } }
      local result = host.run("require 'evhost.socket'." .. call, options)
      assert.matches("is refused under 'evhost check'", result.stderr .. result.stdout)
    end
  end)
end)

describe("a library for LuaSocket", function()
  -- Debian installs redis-lua, which is plain Lua, only for versions up to 5.3.
  local PRELUDE = 'package.loaded.socket = require "evhost.socket"; '
    .. 'package.path = package.path .. ";/usr/share/lua/5.1/?.lua"; '

  local function start_redis()
    local probe = assert(luasocket.bind("127.0.0.1", 0))
    local port = select(2, probe:getsockname())
    probe:close()
    local argv = { "redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "" }
    local server = shell.start(argv, { cwd = shell.folder() })
    server:await "Ready to accept"
    return server, port
  end

  -- In each, the call can end only after the timer has ticked ten times during it.
  it("redis-lua waits beside a timer", function()
    local _ <close>, port = start_redis()
    local code = [[
      local redis = require "redis"
      local first, second = redis.connect("127.0.0.1", ...), redis.connect("127.0.0.1", ...)
      local large, ticks = ("x"):rep(3e6), 0
      first:set("large", large)
      local timer <close> = ev.every("2ms", function()
        ticks = ticks + 1
        if ticks == 10 then second:rpush("queue", "work") end
      end)
      print(first:blpop("queue", 0)[2], ticks >= 10, first:get "large" == large)
    ]]
    for _, plain in ipairs { false, true } do
      local output = host.output(PRELUDE .. code, { args = { port }, plain = plain })
      assert.equal("work\ttrue\ttrue\n", output)
    end
  end)

  it("redis-lua's pubsub waits, inside its own coroutine, beside a timer", function()
    local _ <close>, port = start_redis()
    local code = [[
      local redis = require "redis"
      local listener, speaker = redis.connect("127.0.0.1", ...), redis.connect("127.0.0.1", ...)
      ev.spawn(function()
        local ticks, timer = 0, nil
        for message, stop in listener:pubsub { subscribe = "news" } do
          if message.kind == "subscribe" then
            timer = ev.every("2ms", function()
              ticks = ticks + 1
              if ticks == 10 then speaker:publish("news", "tick " .. ticks) end
            end)
          elseif message.kind == "message" then
            print(message.payload)
            timer:cancel()
            stop()
          end
        end
      end)
    ]]
    assert.equal("tick 10\n", host.output(PRELUDE .. code, { args = { port } }))
  end)

  it("LuaSocket's HTTP client reaches a TLS server on the same loop", function()
    local code = [[
      local socket, ssl = require "socket", require "ssl"
      local wrap, settings = ssl.wrap, { mode = "server", protocol = "any" }
      settings.key, settings.certificate = ...
      function ssl.wrap(...) return socket.wrap(assert(wrap(...))) end
      local server <close> = assert(socket.bind("127.0.0.1", 0))
      ev.spawn(function()
        local client <close> = ssl.wrap(server:accept(), settings)
        assert(client:dohandshake())
        repeat until assert(client:receive()) == ""
        client:send "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello"
      end)
      local url = ("https://%s:%d/"):format(server:getsockname())
      print((assert(require "socket.http".request(url))))
    ]]
    assert.equal("hello\n", host.output(PRELUDE .. code, { args = { make_certificate() } }))
  end)

  it("LuaSocket's SMTP client sends mail beside a timer", function()
    local code = [[
      local smtp = require "socket.smtp"
      local ticks, greet = 0, ev.channel(1)
      local timer <close> = ev.every("2ms", function()
        ticks = ticks + 1
        if ticks == 10 then greet:send "220 ready\r\n" end
      end)
      local server <close> = ev.listen("127.0.0.1:0", function(client)
        client:write(greet:recv())
        local in_data = false
        for line in client:lines() do
          if line:find "^RCPT" or in_data and line:find "^Dear" then print(line:sub(1, -2)) end
          in_data = line == "DATA\r" or in_data and line ~= ".\r"
          client:write(line == "DATA\r" and "354 go on\r\n" or in_data and "" or "250 ok\r\n")
        end
      end)
      print(smtp.send {
        server = "127.0.0.1", port = server:address():match "%d+$",
        from = "<shop@example.org>", rcpt = "<ada@example.org>",
        source = smtp.message { headers = { subject = "Order" }, body = "Dear Ada" },
      })
    ]]
    assert.equal("RCPT TO:<ada@example.org>\nDear Ada\n1\n", host.output(PRELUDE .. code))
  end)
end)
