local certificates = require "spec.support.certificates"
local ev = require "evhost"
local host = require "spec.support.host"
local http = require "evhost.http"
local loop = require "spec.support.loop"
local web = require "spec.support.web"

local MORE, TEXT, BINARY, CLOSE, PING, PONG, LAST = 0, 1, 2, 8, 9, 10, 0x80

local function spec(name, body)
  it(name, loop.virtual(body))
end

local function echoing(options, serve_options)
  return web.serve(function(request)
    local socket = request:websocket(options)
    for message, kind in socket.recv, socket do
      socket:send(message, kind)
    end
  end, serve_options)
end

local function connect(server, options)
  return assert(http.websocket("ws://" .. server.address, options))
end

local function upgrade_text(changes)
  local headers = {
    Upgrade = "WebSocket",
    Connection = "keep-alive, Upgrade",
    ["Sec-WebSocket-Version"] = 13,
    ["Sec-WebSocket-Key"] = "dGhlIHNhbXBsZSBub25jZQ==",
  }
  for name, value in pairs(changes or {}) do
    headers[name] = value
  end
  return web.text("GET /", headers)
end

local function upgraded(server)
  local client = server:connect():send(upgrade_text())
  assert.equal(101, client:head().status)
  return client
end

-- A client's frame of under 64 KiB.
local function frame(first_byte, payload)
  local at = 0
  local masked = payload:gsub(".", function(byte)
    at = at % 4 + 1
    return string.char(byte:byte() ~ ("mask"):byte(at))
  end)
  local length = #payload < 126 and string.char(0x80 | #payload) or (">BI2"):pack(0xFE, #payload)
  return string.char(first_byte) .. length .. "mask" .. masked
end

-- { type, payload } of a short frame from the server.
local function next_frame(client)
  local first_byte, length = (client.stream:read(2) or ""):byte(1, 2)
  return first_byte and { first_byte - LAST, length > 0 and client.stream:read(length) or "" }
end

local function close_code(client)
  local last = next_frame(client)
  assert.same({ CLOSE, true }, { last[1], client:is_closed() })
  return #last[2] > 0 and (">I2"):unpack(last[2]) or nil
end

describe("the handshake", function()
  spec("answers RFC 6455's sample, and keeps a frame that came with it", function()
    local server <close> = echoing { protocols = { "b", "a" }, headers = { ["Set-Cookie"] = "x" } }
    local client <close> = server:connect()
    client:send(upgrade_text { ["Sec-WebSocket-Protocol"] = "a, b" } .. frame(LAST | TEXT, "early"))
    local headers = client:head().headers
    assert.equal("s3pPLMBiTxaQ9kYGzzhZRbK+xOo=", headers["sec-websocket-accept"])
    assert.same({ "b", "x" }, { headers["sec-websocket-protocol"], headers["set-cookie"] })
    assert.same({ TEXT, "early" }, next_frame(client))
  end)

  spec("refuses what is no WebSocket, and other origins unless they are allowed", function()
    local server <close> = echoing { origins = { "https://Friend.example:443/" } }
    for changes, status in pairs {
      [{ Upgrade = "h2c" }] = 426,
      [{ ["Sec-WebSocket-Version"] = 8 }] = 426,
      [{ ["Sec-WebSocket-Key"] = "c2hvcnQ=" }] = 400,
      [{ ["Content-Length"] = 1 }] = 400,
      [{ Origin = "http://test" }] = 101,
      [{ Origin = "https://TEST:443" }] = 101,
      [{ Origin = "https://friend.example" }] = 101,
      [{ Origin = "http://friend.example" }] = 403,
      [{ Origin = "http://test:81" }] = 403,
      [{ Origin = "http://test.example" }] = 403,
      [{ Origin = "null" }] = 403,
    } do
      local client <close> = server:connect():send(upgrade_text(changes))
      assert.equal(status, client:head().status, select(2, next(changes)))
    end
  end)
end)

describe("frames", function()
  spec("make messages however they are split, with control frames between fragments", function()
    local server <close> = echoing()
    local client <close> = upgraded(server)
    local text = frame(TEXT, "a long start \xC3")
      .. frame(LAST | PING, "ping")
      .. frame(MORE, "")
      .. frame(LAST | PONG, "")
      .. frame(LAST | MORE, "\xA9 and an end that is long")
      .. frame(LAST | BINARY, "")
    for at = 1, #text do
      client:send(text:sub(1, at))
      ev.sleep(0.001)
      client:send(text:sub(at + 1))
      assert.same({ PONG, "ping" }, next_frame(client))
      assert.same({ TEXT, "a long start é and an end that is long" }, next_frame(client))
      assert.same({ BINARY, "" }, next_frame(client))
    end
  end)

  for name, case in pairs {
    ["no mask"] = { 1002, "\x81\1a" },
    ["a reserved bit"] = { 1002, frame(LAST | 0x40 | TEXT, "") },
    ["an unknown type"] = { 1002, frame(LAST | 3, "") },
    ["an unknown control type"] = { 1002, frame(LAST | 11, "") },
    ["a fragmented ping"] = { 1002, frame(PING, "") },
    ["a long ping"] = { 1002, frame(LAST | PING, ("a"):rep(126)) },
    ["a fragment of nothing"] = { 1002, frame(LAST | MORE, "") },
    ["a message inside another"] = { 1002, frame(TEXT, "") .. frame(LAST | TEXT, "") },
    ["a negative length"] = { 1002, "\x82\xFF\x80\0\0\0\0\0\0\0mask" },
    ["a surrogate"] = { 1007, frame(LAST | TEXT, "\xED\xA0\x80") },
    ["half a character"] = { 1007, frame(TEXT, "a") .. frame(LAST | MORE, "\xC3") },
    ["a huge length"] = { 1009, "\x82\xFF\0\0\1\0\0\0\0\0mask" },
    ["too many fragments"] = { 1009, frame(TEXT, "") .. frame(MORE, ("a"):rep(100)):rep(11) },
    ["a close with one byte"] = { 1002, frame(LAST | CLOSE, "\3") },
    ["a close with code 1005"] = { 1002, frame(LAST | CLOSE, "\3\xED") },
    ["a close with code 2999"] = { 1002, frame(LAST | CLOSE, "\x0B\xB7") },
    ["a close with a bad reason"] = { 1007, frame(LAST | CLOSE, "\3\xE8\xFF") },
    ["a close with code 4000"] = { 4000, frame(LAST | CLOSE, "\x0F\xA0bye") },
    ["a close with no code"] = { nil, frame(LAST | CLOSE, "") },
  } do
    spec(
      ("with %s end in %s, after the earlier replies"):format(name, case[1] or "none"),
      function()
        local server <close> = echoing { max_message = 1000 }
        local client <close> = upgraded(server)
        client:send(frame(LAST | TEXT, "before") .. case[2] .. frame(LAST | TEXT, "after"))
        assert.same({ TEXT, "before" }, next_frame(client))
        assert.equal(case[1], close_code(client))
      end
    )
  end
end)

describe("a socket", function()
  spec("carries messages of any size, with or without TLS", function()
    for scheme, tls in pairs { ws = false, wss = certificates.server } do
      local server <close> = echoing({ protocols = { "p" } }, { tls = tls or nil })
      local options = { ca_file = certificates.ca_file, protocols = { "o", "p" } }
      local socket <close> = assert(http.websocket(scheme .. "://" .. server.address, options))
      assert.equal("p", socket:protocol())
      for _, size in ipairs { 0, 125, 126, 65535, 65536, 16 << 20 } do
        local message = ("\xFF0123456"):rep(size // 8 + 1):sub(1, size)
        assert(socket:send(message, "binary"))
        local echoed, kind = socket:recv()
        assert.is_true(echoed == message and kind == "binary")
      end
      assert.matches("must be UTF%-8", loop.raised(socket.send, socket, "\xFF"))
      assert.matches("ev.timeout", loop.raised(socket.recv, socket, "5s"))
      assert.matches("code must be", loop.raised(socket.close, socket, 1006))
    end
  end)

  spec("tells how it ended", function()
    local ends, note = loop.recorder()
    local server <close> = web.serve(function(request)
      local socket = request:websocket()
      note { select(3, socket:recv()) or "orderly", socket:closed() }
      assert.equal("EPIPE", select(3, socket:send "late"))
    end)
    connect(server):close(4001, "bye")
    ev.sleep(1)
    upgraded(server).stream:close()
    ev.sleep(1)
    local silent <close> = upgraded(server)
    assert.same({ PING, "" }, next_frame(silent))
    ev.sleep(31)
    assert.same(
      { { "orderly", 4001, "bye" }, { "ECONNRESET", 1006, "" }, { "ETIMEDOUT", 1006, "" } },
      ends
    )
  end)

  spec("answers pings and closes with no task reading", function()
    local server <close> = web.serve(function(request)
      local socket = request:websocket()
      ev.sleep "1h"
      socket:send "still here"
    end)
    local socket <close> = connect(server)
    assert(socket:send "unread")
    ev.sleep "2h"
    assert.same({ "still here", nil, 1000 }, { socket:recv(), socket:recv(), (socket:closed()) })
    local client <close> = upgraded(server):send(frame(LAST | CLOSE, "\3\xE8"))
    assert.equal(1000, close_code(client))
  end)

  spec("holds back a sender whose peer does not read, and drops that peer in the end", function()
    local sent, code = 0, nil
    local server <close> = web.serve(function(request)
      local socket = request:websocket()
      while not code and sent < 100e6 do
        sent, code = sent + 10000, select(3, socket:send(("a"):rep(10000)))
      end
    end)
    local _ <close> = connect(server)
    ev.sleep(600)
    assert.same({ true, "ETIMEDOUT" }, { sent < 30e6, code })
  end)

  spec("goes away with its server, once it has dealt with its message", function()
    local server <close> = web.serve(function(request)
      local socket = request:websocket()
      for message in socket.recv, socket do
        ev.sleep(10)
        socket:send(message)
      end
    end)
    local idle, busy = connect(server), connect(server)
    busy:send "work"
    ev.sleep(1)
    server.handle:close()
    assert.same({ nil, 1001 }, { idle:recv(), (idle:closed()) })
    assert.same({ "work", nil, 1001 }, { busy:recv(), busy:recv(), (busy:closed()) })
  end)

  it("whose handler fails is closed with 1011", function()
    local result = host.run [[
      local server <close> = require("spec.support.web").serve(function(request)
        request:websocket()
        error "broke"
      end)
      local socket = assert(require("evhost.http").websocket("ws://" .. server.address))
      print(socket:recv(), (socket:closed()))
    ]]
    assert.equal("nil\t1011\n", result.stdout)
    assert.matches("broke", result.stderr)
  end)
end)

it(
  "a timer that serves all clients goes on when the one that started it leaves",
  loop.virtual(function()
    local sockets, ticker = {}, nil
    local server <close> = web.serve(function(request)
      local socket = request:websocket()
      sockets[socket] = true
      ticker = ticker
        or ev.every(1, function()
          for each in pairs(sockets) do
            sockets[each] = each:send "tick"
          end
        end)
      socket:recv()
    end)
    connect(server):close()
    ev.sleep(10)
    local later <close> = connect(server)
    assert.same({ true, "tick", "text" }, { ev.timeout(2, later.recv, later) })
  end)
)

describe("the client", function()
  spec("sends its path, headers and credentials", function()
    local server <close> = web.serve(function(request)
      local headers = request.headers
      request
        :websocket()
        :send(("%s %s %s"):format(request.target, headers.a, headers.authorization))
    end)
    local url = ("ws://u:%%40@%s?q=é x#part"):format(server.address)
    local socket <close> = assert(http.websocket(url, { headers = { A = 1 } }))
    assert.equal("/?q=%C3%A9%20x 1 Basic dTpA", (socket:recv()))
    assert.matches("line break", loop.raised(http.websocket, url, { headers = { A = "\r\n" } }))
  end)

  spec("reports a bad URL, a refusal, a wrong answer and silence", function()
    assert.equal("EINVAL", select(3, http.websocket "ftp://127.0.0.1"))
    local upgrade = "HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    for answer, expected in pairs {
      ["HTTP/1.1 403 No\r\n\r\n"] = "status 403 EPROTO",
      [upgrade .. "Sec-WebSocket-Accept: wrong\r\n\r\n"] = "a bad handshake EPROTO",
      [upgrade .. ("A: b\r\n"):rep(20000)] = "a bad handshake EPROTO",
      [upgrade] = "timed out ETIMEDOUT",
    } do
      local server <close> = assert(ev.listen("127.0.0.1:0", function(stream)
        stream:write(answer)
        stream:read "a"
      end))
      local _, message, code = http.websocket("ws://" .. server:address() .. "/secret")
      assert.equal(("WebSocket %s: %s"):format(server:address(), expected), message .. " " .. code)
    end
  end)
end)
