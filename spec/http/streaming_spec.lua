local ev = require "evhost"
local host = require "spec.support.host"
local loop = require "spec.support.loop"
local web = require "spec.support.web"

local function spec(name, body)
  it(name, loop.virtual(body))
end

local function streaming(body)
  return web.serve(function()
    return { body = body }
  end)
end

describe("a streamed body", function()
  spec("is sent as it is written, and keeps the connection", function()
    local server <close> = streaming(function(write)
      write("a", 1)
      write ""
      ev.sleep(100)
      write "b"
    end)
    local client <close>, started = server:connect():send(web.text "GET /"), ev.now()
    assert.same({ 200, "a1", started }, { client:head().status, client:chunk(), ev.now() })
    assert.same({ "b", "" }, { client:chunk(), client:chunk() })
    assert.equal("chunked", client:send(web.text "HEAD /"):head().headers["transfer-encoding"])
    assert.equal("a1b", client:ask("GET /").body)
    client:send("GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n"):head()
    assert.equal("a1b", client.stream:read "a")
  end)

  spec("can read the request's body meanwhile", function()
    local server <close> = web.serve(function(request)
      return {
        body = function(write)
          write "got "
          write(request:body())
        end,
      }
    end)
    local client <close> =
      server:connect():send(web.text("POST /", { ["Content-Length"] = 100000 }))
    ev.sleep(1)
    assert.equal(100004, #client:send(("a"):rep(100000)):reply().body)
  end)

  spec("waits for a client that does not read, and ends when it has waited too long", function()
    local written, has_ended = 0, false
    local server <close> = streaming(function(write)
      local _ <close> = loop.on_close(function()
        has_ended = true
      end)
      for _ = 1, 10000 do
        write(("a"):rep(10000))
        written = written + 10000
      end
    end)
    local _ <close> = server:connect():send(web.text "GET /")
    ev.sleep(30)
    assert.is_true(written > 0 and not has_ended)
    ev.sleep(600)
    assert.is_true(written < 30e6 and has_ended)
  end)

  spec("is cancelled when its client leaves, but not for a half-close", function()
    local steps, note = loop.recorder()
    local server <close> = streaming(function(write)
      local _ <close> = loop.on_close(function(_, problem)
        note(tostring(problem))
      end)
      for _ = 1, 10 do
        write "a"
        ev.sleep(0.5)
      end
    end)
    local half <close> = server:connect():send(web.text "GET /")
    half.stream:shutdown()
    assert.equal(10, #half:reply().body)
    local gone = server:connect():send(web.text "GET /")
    gone:head()
    gone.stream:close()
    ev.sleep(10)
    assert.same({ "nil", "cancelled" }, steps)
  end)

  it("that fails is logged, and has no end", function()
    local result = host.run [[
      local server <close> = require("spec.support.web").serve(function()
        return { body = function(write) write "part" error "broke" end }
      end)
      local reply = server:ask "GET /"
      print(reply.status, reply.body)
    ]]
    assert.equal("200\tnil\n", result.stdout)
    assert.matches("broke", result.stderr)
  end)
end)

describe("events", function()
  spec("keep their data as text, and end with the handler", function()
    local kept
    local server <close> = web.serve(function(request)
      kept = request:events { headers = { ["cache-control"] = "private" } }
      kept:send "a\n\nevent: b\r\nc\rd"
      kept:send({ n = 1 }, "count", 7)
      assert.matches("line break", loop.raised(kept.send, kept, "", "a\nb"))
      assert.matches("answered already", loop.raised(request.events, request))
      ev.sleep(20)
    end)
    local reply = server:ask "GET /"
    assert.equal("text/event-stream", reply.headers["content-type"])
    assert.equal("private", reply.headers["cache-control"])
    local first = "data: a\ndata: \ndata: event: b\ndata: c\ndata: d\n\n"
    assert.equal(first .. 'event: count\nid: 7\ndata: {"n":1}\n\n:\n\n', reply.body)
    assert.equal("EPIPE", select(3, kept:send "late"))
  end)

  spec("take sends from any task, and stop when the client leaves or the server closes", function()
    local listeners = {}
    local server <close> = web.serve(function(request)
      local events = request:events()
      listeners[events] = true
      local _ <close> = loop.on_close(function()
        listeners[events] = nil
      end)
      ev.sleep(math.huge)
    end)
    local leaves, stays <close> = server:connect(), server:connect()
    leaves:send(web.text "GET /"):head()
    stays:send(web.text "GET /"):head()
    for events in pairs(listeners) do
      events:send "news"
    end
    assert.same({ "data: news\n\n", "data: news\n\n" }, { leaves:chunk(), stays:chunk() })
    leaves.stream:close()
    ev.sleep(0.1)
    assert.is_nil(next(listeners, next(listeners)))
    server.handle:close()
    assert.equal("", stays:chunk())
    assert.is_true(stays:is_closed() and not next(listeners))
  end)
end)

it("a client's leaving ends its heartbeats, and is not logged", function()
  local result = host.run [[
    local web = require "spec.support.web"
    local server <close> = web.serve(function(request)
      local outlet = request.path == "/events" and request:events() or request:websocket()
      ev.every(0.001, outlet.send, outlet, "unchecked")
      ev.every(0.001, function() assert(outlet:send "checked") end)
      while true do
        assert(outlet:send "own")
        ev.sleep(0.001)
      end
    end)
    local client = server:connect():send(web.text "GET /events")
    client:head()
    client.stream:close()
    assert(require("evhost.http").websocket("ws://" .. server.address)):close()
    print(ev.timeout(20, function()
      repeat ev.sleep(0.01) until ev.stats().timers == 0
    end))
  ]]
  assert.same({ "true\n", "" }, { result.stdout, result.stderr })
end)
