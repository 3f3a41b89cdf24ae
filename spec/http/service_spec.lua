-- The server in a real host: shutdown, workers and reloads.
local ev = require "evhost"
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
