-- What the server does with clients that are wrong, slow or greedy.
local ev = require "evhost"
local loop = require "spec.support.loop"
local web = require "spec.support.web"

local function spec(name, body)
  it(name, loop.virtual(body))
end

local function echo(request)
  return request:body()
end

local POST = "POST / HTTP/1.1\r\nHost: a\r\n"
local CHUNKED = POST .. "Transfer-Encoding: chunked\r\n\r\n"

describe("a malformed request gets a 4xx, and a closed connection:", function()
  for name, text in pairs {
    ["a length and chunks"] = POST
      .. "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    ["chunks and a length"] = POST
      .. "Transfer-Encoding: chunked\r\nContent-Length: 5\r\n\r\n0\r\n\r\n",
    ["two lengths"] = POST .. "Content-Length: 1\r\nContent-Length: 1\r\n\r\na",
    ["a list of lengths"] = POST .. "Content-Length: 1, 1\r\n\r\na",
    ["a signed length"] = POST .. "Content-Length: +1\r\n\r\na",
    ["an empty length"] = POST .. "Content-Length:\r\n\r\n",
    ["a length with a space in it"] = POST .. "Content-Length: 1 1\r\n\r\na",
    ["a length past 64 bits"] = POST .. "Content-Length: 18446744073709551617\r\n\r\na",
    ["another encoding"] = POST .. "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
    ["an empty encoding"] = POST .. "Transfer-Encoding:\r\n\r\n",
    ["chunks in HTTP/1.0"] = "POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
    ["only LF"] = "GET / HTTP/1.1\nHost: a\n\n",
    ["a bare LF after a header"] = POST .. "A: b\nC: d\r\n\r\n",
    ["a bare LF at the end"] = POST .. "\n",
    ["a bare CR"] = POST .. "A: b\rC: d\r\n\r\n",
    ["a bare CR at the end"] = POST .. "\rX",
    ["a space before a colon"] = POST .. "Content-Length : 0\r\n\r\n",
    ["a folded header"] = POST .. "A: b\r\n c: d\r\n\r\n",
    ["a header with no name"] = POST .. ": b\r\n\r\n",
    ["a NUL in a header"] = POST .. "A: b\0\r\n\r\n",
    ["no Host"] = "GET / HTTP/1.1\r\n\r\n",
    ["two Hosts"] = POST .. "Host: b\r\n\r\n",
    ["a bad chunk size"] = CHUNKED .. "0x1\r\na\r\n0\r\n\r\n",
    ["a chunk size past 64 bits"] = CHUNKED .. "10000000000000001\r\na\r\n0\r\n\r\n",
    ["a chunk that is too long"] = CHUNKED .. "1\r\nabc0\r\n\r\n",
    ["a bare LF after a chunk's size"] = CHUNKED .. "1;a\nb\r\na\r\n0\r\n\r\n",
    ["a bare LF in a trailer"] = CHUNKED .. "0\r\nA: b\n\r\n",
    ["no version"] = "GET /\r\n\r\n",
    ["another version"] = "GET / HTTP/2.0\r\nHost: a\r\n\r\n",
    ["another protocol"] = "GET / RTSP/1.0\r\nHost: a\r\n\r\n",
    ["two spaces"] = "GET  / HTTP/1.1\r\nHost: a\r\n\r\n",
    ["a tunnel"] = web.text "CONNECT 127.0.0.1:1",
    ["a bad escape"] = web.text "GET /%4",
    ["a NUL in the path"] = web.text "GET /a%00",
    ["a path that climbs"] = web.text "GET /a/../b",
    ["a path that climbs in escapes"] = web.text "GET /a%2f.%2E",
    ["an unknown Expect"] = web.text("GET /", { Expect = "more" }),
    ["TLS"] = "\22\3\1\2\0\1",
  } do
    spec(name, function()
      local server <close> = web.serve(error)
      local client <close> = server:connect():send(text .. web.text "GET /")
      assert.equal(4, client:reply().status // 100)
      assert.is_true(client:is_closed())
    end)
  end
end)

describe("sizes:", function()
  spec("a head may be as long as its limit, and no longer", function()
    local text = web.text("GET /", { A = ("b"):rep(100) })
    local server <close> = web.serve(echo, { max_head = #text })
    assert.equal(200, server:ask("GET /", { A = ("b"):rep(100) }).status)
    assert.equal(431, server:ask("GET /", { A = ("b"):rep(101) }).status)
    assert.equal(414, server:ask("GET /" .. ("a"):rep(200)).status)
  end)

  spec("a body too, and its sender gets the 413 while it still sends", function()
    local server <close> = web.serve(echo, { max_body = 10 })
    assert.equal(200, server:ask("POST /", {}, ("a"):rep(10)).status)
    assert.equal(413, server:ask("POST /", {}, ("a"):rep(11)).status)
    assert.equal(413, server:ask("POST /", {}, ("a"):rep(8 << 20)).status)
    local client <close> = server:connect():send(CHUNKED, "6\r\nabcdef\r\n")
    ev.sleep(1)
    assert.equal(413, client:send("6\r\nabcdef\r\n"):reply().status)
  end)

  spec("the number of headers, chunk extensions and trailers are bounded", function()
    local server <close> = web.serve(echo)
    local many <close> = server:connect():send(POST, ("A:\r\n"):rep(1000), "\r\n")
    assert.equal(431, many:reply().status)
    for _, start in ipairs { "1;a=", "0\r\nA: " } do
      local client <close> = server:connect():send(CHUNKED, start, ("b"):rep(40000))
      assert.equal(431, client:reply().status)
    end
  end)
end)

describe("time:", function()
  -- When the server closes, and the status that it sent, if the client sends `more` a second.
  local function outcome(server, first, more)
    local client <close>, started = server:connect():send(first), ev.now()
    local _ <close> = ev.every(1, client.send, client, more or "")
    local reply = client:reply()
    client.stream:recv()
    return { math.floor(ev.now() - started + 0.5), reply and reply.status }
  end

  spec(
    "a silent client, a slow head, a slow body and an idle connection each have theirs",
    function()
      local server <close> = web.serve(echo)
      assert.same({ 10 }, outcome(server, ""))
      assert.same({ 10, 408 }, outcome(server, POST, "A: b\r\n"))
      assert.same({ 30, 408 }, outcome(server, POST .. "Content-Length: 1000\r\n\r\n", "a"))
      assert.same({ 75, 200 }, outcome(server, POST .. "\r\n"))
      assert.same({ 75, 200 }, outcome(server, POST .. "\r\n", "\r\n"))
    end
  )

  spec("a large body may take long if it keeps coming", function()
    local server <close> = web.serve(echo, { idle_timeout = 1 })
    local head = POST .. "Content-Length: 1000000\r\n\r\n"
    assert.equal(200, outcome(server, head, ("a"):rep(10000))[2])
  end)

  spec("a client that never reads is served only so far, and then dropped", function()
    local served = 0
    local server <close> = web.serve(function()
      served = served + 1
      return ("a"):rep(60000)
    end)
    local client <close> = server:connect():send(web.text("GET /"):rep(1000))
    ev.sleep(1)
    assert.is_true(served > 0 and served < 500, served)
    ev.sleep(600)
    local whole = 0
    while (client:reply() or {}).body do
      whole = whole + 1
    end
    assert.is_true(whole < served and served < 500)
  end)
end)
