local ev = require "evhost"
local host = require "spec.support.host"
local loop = require "spec.support.loop"
local service = require "spec.support.service"
local shell = require "spec.support.shell"

local raised = loop.raised

local function open(address)
  return assert(ev.udp(address or "127.0.0.1:0"))
end

local function recv_in_time(socket)
  return select(2, assert(ev.timeout(30, socket.recv, socket)))
end

describe("ev.udp", function()
  it("keeps datagrams whole and apart, and names each sender", function()
    local server <close> = open()
    local clients, texts = { open(), open() }, { "", "a\0b", ("x"):rep(65507) }
    for i, text in ipairs(texts) do
      assert.is_true(clients[i % 2 + 1]:send(text, server:address()))
    end
    for i, text in ipairs(texts) do
      assert.same({ text, clients[i % 2 + 1]:address() }, { server:recv() })
    end
  end)

  it("waits for a datagram, and sends to a name", function()
    local server <close> = open "localhost:0"
    local client <close> = open()
    ev.after("2ms", client.send, client, "late", (server:address():gsub("^[^:]+", "localhost")))
    assert.same({ "late", client:address() }, { server:recv() })
  end)

  it("has a dual-stack socket by default, which reaches IPv4", function()
    local udp, asked = require "evhost.udp", {}
    local bind = udp.bind
    local server <close> = open()
    finally(function()
      udp.bind = bind
    end)
    udp.bind = function(address) -- the same families, on loopback alone
      asked[#asked + 1] = address
      return bind(address:find "^%[" and "[::ffff:127.0.0.1]:0" or "127.0.0.1:0")
    end
    local client <close> = assert(ev.udp())
    assert.equal("[::]:0", asked[1])
    assert(client:send("ping", server:address()))
    assert(server:send("pong", (select(2, server:recv()))))
    assert.same({ "pong", server:address() }, { client:recv() })
  end)

  it("returns what went wrong", function()
    local socket <close> = open()
    local message = ("udp %s: address already in use"):format(socket:address())
    assert.same({ nil, message, "EADDRINUSE" }, { ev.udp(socket:address()) })
    assert.equal("EMSGSIZE", (select(3, socket:send(("x"):rep(70000), socket:address()))))
  end)

  it("loses nothing to a timeout, and ends a wait when it is closed", function()
    local socket = open()
    assert.is_false((ev.timeout("2ms", socket.recv, socket)))
    socket:send("kept", socket:address())
    assert.equal("kept", (socket:recv()))
    ev.after("2ms", socket.close, socket)
    assert.equal("ECANCELED", (select(3, socket:recv())))
    assert.matches("the socket is closed", raised(socket.recv, socket))
    assert.is_true(socket:close())
  end)

  it("lets a timer end a flood", function()
    local socket <close> = open()
    socket:send("again", socket:address())
    ev.after("5ms", socket.close, socket)
    local count = 0
    for data in socket.recv, socket do
      count = count + 1
      socket:send(data, socket:address())
    end
    assert.is_true(count > 0)
  end)

  it("frees its port when it is collected", function()
    local address = open():address()
    loop.heap_kb()
    open(address):close()
  end)

  it("checks its arguments", function()
    local socket <close> = open()
    assert.matches("bad address", raised(ev.udp, "8125"))
    assert.matches("needs a host and a port", raised(ev.udp, "unix:socket"))
    assert.matches("address must be a string", raised(socket.send, socket, "data"))
    assert.matches("data must be a string", raised(socket.send, socket, {}, socket:address()))
    assert.matches("ev.timeout", raised(socket.recv, socket, 0.1))
    assert.matches("with a colon", raised(socket.recv))
  end)

  it("does not listen under evhost check", function()
    local result = host.run('ev.udp "127.0.0.1:0"', { flags = { "check" } })
    assert.matches("ev.udp with an address is refused", result.stdout .. result.stderr)
  end)

  it("takes no port and sends nothing at the top level of an isolated run", function()
    local listener <close> = open()
    local probe = open()
    probe:close()
    local code = [[
      local own, listener = ...
      local socket = assert(ev.udp(own))
      socket:send("top level of " .. ev.mode, listener)
      local job = ev.job { name = "j", every = "1h", isolate = true, run = function()
        assert(socket:send("job", listener))
      end }
      ev.spawn(function() print(job:trigger():join().status); ev.exit() end)
    ]]
    assert.equal("ok\n", host.output(code, { args = { probe:address(), listener:address() } }))
    assert.same({ "top level of script", "job" }, { (listener:recv()), (listener:recv()) })
  end)
end)

describe("ev.udp in workers", function()
  local function echo(version)
    return ([[
      local socket = assert(ev.udp "127.0.0.1:0")
      say("at", socket:address())
      ev.spawn(function()
        for data, peer in socket.recv, socket do
          if data == "slow" then
            say "busy"
            while not io.open "go on" do ev.sleep "2ms" end
          end
          socket:send(data .. " %s " .. ev.worker.id, peer)
        end
      end)
    ]]):format(version)
  end

  it("is one socket, which loses nothing over a reload", function()
    local child <close> = service.start({ "--workers", 2 }, echo "old")
    local addresses = service.await(child, 2, "at (%S+)")
    child:await "2 workers ready"
    local client <close> = open()
    assert.equal(addresses[1], addresses[2])

    -- While one worker is busy, the other answers.
    client:send("slow", addresses[1])
    child:await "busy"
    client:send("quick", addresses[1])
    local other = recv_in_time(client):match "^quick old (%d)"

    service.rewrite(child, echo "new")
    child:signal "HUP"
    local count, new_in_a_row = 0, 0
    repeat
      count = count + 1
      client:send(tostring(count), addresses[1])
      local number, version = recv_in_time(client):match "^(%d+) (%a+)"
      assert.equal(count, tonumber(number))
      new_in_a_row = version == "new" and new_in_a_row + 1 or 0
    until new_in_a_row >= 50 and child:stderr():find "reloaded"
    shell.write(child.home .. "/go on", "")
    assert.equal("slow old " .. 3 - other, (recv_in_time(client)))
    assert.equal(0, service.stop(child).code)
  end)

  it("gives the port up when the script closes it", function()
    local code = [[
      local socket = assert(ev.udp "127.0.0.1:0")
      socket:close()
      say("closed", socket:address())
      ev.every("1h", print)
    ]]
    local child <close> = service.start({ "--workers", 1 }, code)
    local address = child:await "closed (%S+)"
    shell
      .eventually(function()
        return ev.udp(address)
      end)
      :close()
    assert.equal(0, service.stop(child).code)
  end)
end)

describe("scripts/statsd.lua", function()
  it("aggregates each kind of metric, and counts what is malformed", function()
    local child <close> = shell.start { host.path, "scripts/statsd.lua", "127.0.0.1:0", "1h" }
    local address = child:await "listening on (%S+)"
    local client <close> = open()
    for _, data in ipairs {
      "hits:1|c\r\nhits:2|c|@0.5\n\nodd name\27:1|c|#tag:a",
      "load:5|g\nload:-2|g\nusers:ada|s\nusers:bob|s\nusers:ada|s",
      "query:30|ms\nquery:10|ms\nquery:20|ms",
      "junk\nhits:x|c\nhits:1e999|c\nhits:1|c|@0\nhits:1|q\n\0\255",
    } do
      assert(client:send(data, address))
    end
    local port = ("%04X"):format(address:match "%d+$")
    shell.eventually(function()
      return shell.read("/proc/net/udp"):find(":" .. port .. " %S+ 07 0+:0+ ")
    end, "its queue to be empty")
    local result = service.stop(child)
    assert.same({
      "counters.hits 5",
      "counters.odd_name_ 1",
      "gauges.load 3",
      "sets.users 2",
      "timers.query.count 3",
      "timers.query.max 30",
      "timers.query.median 20",
      "timers.query.min 10",
      "timers.query.p95 30",
    }, service.matches(result.stdout, "stats%.(%S+ %S+) %d+\n"))
    assert.matches("lines=6", result.stderr)
  end)
end)
