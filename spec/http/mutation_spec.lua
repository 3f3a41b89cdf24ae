-- Seeded damage to the texts that Lua reads. fuzz/ has what C reads, and multipart forms.
local ev = require "evhost"
local http = require "evhost.http"
local loop = require "spec.support.loop"
local shell = require "spec.support.shell"
local web = require "spec.support.web"

local PIECES = { "", "-", ",", "%", "%00", "*", '"', ":", "/", "=", "&", "0", "9e9", ("9"):rep(30) }

local function mutate(text)
  for _ = 1, math.random(0, 3) do
    local at = math.random(#text + 1)
    text = text:sub(1, at - 1) .. PIECES[math.random(#PIECES)] .. text:sub(at + math.random(0, 3))
  end
  return text
end

local function spec(name, body)
  it(name, function()
    math.randomseed(12)
    loop.virtual(body)()
  end)
end

describe("damaged", function()
  spec("queries and headers never get a 500, nor a wrong part of a file", function()
    local content = ("0123456789"):rep(10)
    local path = shell.write(shell.folder() .. "/file", content)
    local server <close> = web.serve(function(request)
      assert(request.query)
      return request.path == "/file" and { file = path } or request:websocket():close() and nil
    end)
    local seen = {}
    for i = 1, 1000 do
      local client <close> = server:connect()
      local reply =
        client:ask(("GET /%s?"):format(i % 2 == 0 and "file" or "") .. mutate "a=%41&a=b+c", {
          Range = mutate(i % 4 == 0 and "bytes=100-" or "bytes=10-29"),
          ["If-None-Match"] = mutate 'W/"a", "b"',
          Origin = mutate "http://test:80",
          Upgrade = "websocket",
          Connection = "Upgrade",
          ["Sec-WebSocket-Version"] = 13,
          ["Sec-WebSocket-Key"] = mutate "dGhlIHNhbXBsZSBub25jZQ==",
        })
      seen[reply.status] = true
      if reply.status == 206 then
        local first, last = reply.headers["content-range"]:match "^bytes (%d+)%-(%d+)/100$"
        assert.equal(content:sub(first + 1, last + 1), reply.body)
      end
    end
    for _, status in ipairs { 101, 200, 206, 400, 403, 416 } do
      assert.is_true(seen[status], status)
    end
    assert.is_nil(seen[500])
  end)

  spec("answers to a WebSocket's handshake are failures, and raise nothing", function()
    local server <close> = assert(ev.listen("127.0.0.1:0", function(stream)
      stream:recv()
      stream:write(mutate "HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n")
    end))
    for _ = 1, 300 do
      local url = ("ws://%s/"):format(server:address()) .. mutate "a%20b?c=d#e"
      assert.equal("EPROTO", select(3, http.websocket(url)))
    end
  end)
end)
