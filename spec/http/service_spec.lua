-- The server in a real host: shutdown, workers and reloads.
local ev = require "evhost"
local host = require "spec.support.host"
local service = require "spec.support.service"
local web = require "spec.support.web"

local function script(version)
  return ([[
    local server = assert(require("evhost.http").serve("127.0.0.1:0", {
      ["GET /"] = function() return %q end,
      ["POST /slow"] = function(request) say "started" return request:body() end,
      ["GET /events"] = function(request) request:events() ev.sleep(math.huge) end,
    }))
    say("at", server:address())
  ]]):format(version)
end

describe("an HTTP server", function()
  for _, flags in ipairs { {}, { "--workers", "2" } } do
    it("finishes its requests at a shutdown, and closes the rest " .. (flags[1] or ""), function()
      local child <close> = service.start({ "--grace", "1h", table.unpack(flags) }, script "one")
      local address = child:await "at (%S+)\n"
      local idle <close> = web.connect(address)
      local busy <close> = web.connect(address)
      local events <close> = web.connect(address)
      local silent <close> = web.connect(address)
      idle:ask "GET /"
      events:send(web.text "GET /events"):head()
      busy:send(web.text("POST /slow", { ["Content-Length"] = 4 }))
      child:await "started"
      child:signal "TERM"
      assert.same({ "", "", "" }, { idle.stream:read "a", events:chunk(), silent.stream:read "a" })
      local reply = busy:send("body"):reply()
      assert.same({ "body", "close" }, { reply.body, reply.headers.connection })
      assert.equal(0, child:wait().code)
    end)
  end

  it("loses no request over a reload", function()
    local child <close> = service.start({ "--workers", "2" }, script "one")
    local address = child:await "at (%S+)\n"
    child:await "ready"
    local function ask_until_new()
      for _ = 1, 100000 do
        local asked_at = ev.now()
        local client <close> = web.connect(address)
        repeat
          local asked_before = asked_at
          asked_at = ev.now()
          local reply = client:ask "GET /"
          -- On a stalled machine this client may really have been idle.
          assert(reply or ev.now() - asked_before >= 0.25, "a request was lost")
          if reply and reply.body == "two" then
            return
          end
          ev.sleep(0.001)
        until not reply or reply.headers.connection == "close"
      end
    end
    assert(ev.timeout(60, ev.group, function(group)
      for _ = 1, 8 do
        group:spawn(ask_until_new)
      end
      service.rewrite(child, script "two")
      child:signal "HUP"
    end))
    assert.equal(0, service.stop(child).code)
  end)
end)

describe("a process that serves", function()
  it("can end with connections of every kind open", function()
    local code = [[
      local certificates, web = require "spec.support.certificates", require "spec.support.web"
      local server = web.serve(function(request)
        if request.path == "/socket" then request:websocket():send(("a"):rep(1 << 24)) end
        if request.path == "/events" then request:events() end
        return request.path == "/idle" and "" or ev.sleep(100)
      end, { tls = certificates.server })
      local tls = { ca_file = certificates.ca_file }
      local url = "wss://" .. server.address .. "/socket"
      held = { assert(require("evhost.http").websocket(url, tls)) }
      for _, path in ipairs { "/events", "/busy", "/idle" } do
        held[path] = web.connect(server.address, { tls = tls }):send(web.text("GET " .. path))
      end
      print(held["/idle"]:reply().status)
    ]]
    assert.equal("200\n", host.output(code, { plain = true }))
    assert.equal("200\n", host.output(code .. "ev.exit(0)", { flags = { "--grace", "0.1" } }))
  end)

  it("answers for a handler that yields, or that is cut off after the grace", function()
    local child <close> = service.start(
      { "--grace", "0.1" },
      [[
      say("at", assert(require("evhost.http").serve("127.0.0.1:0", {
        ["GET /yield"] = coroutine.yield,
        ["GET /endless"] = function() say "started" ev.sleep(math.huge) end,
      })):address())
    ]]
    )
    local address = child:await "at (%S+)\n"
    assert.equal(500, web.connect(address):ask("GET /yield").status)
    local client <close> = web.connect(address):send(web.text "GET /endless")
    child:await "started"
    assert.same({ 0, 503 }, { service.stop(child).code, client:reply().status })
  end)

  it("does not listen again in an isolated job's process", function()
    local result = host.run [[
      local server = assert(require("evhost.http").serve("127.0.0.1:0", print))
      ev.job { name = "apart", every = "1h", isolate = true,
        run = function() return server:address() == "127.0.0.1:0" or error "it listens" end,
        on_success = function() ev.exit(0) end, on_failure = function() ev.exit(1) end,
      }:trigger()
    ]]
    assert.equal(0, result.code, result.stderr)
  end)
end)
