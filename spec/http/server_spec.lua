local ev = require "evhost"
local host = require "spec.support.host"
local http = require "evhost.http"
local json = require "evhost.json"
local loop = require "spec.support.loop"
local shell = require "spec.support.shell"
local web = require "spec.support.web"

local raised = loop.raised

local function spec(name, body)
  it(name, loop.virtual(body))
end

local function constant(value)
  return function()
    return value
  end
end

local function echo(request)
  return request:body()
end

describe("routes", function()
  spec("prefer a literal to a parameter to a wildcard, and go back when one fails", function()
    local routes = {}
    for _, key in ipairs {
      "GET /",
      "GET /a/b",
      "GET /a/:x",
      "GET /a/:x/c",
      "GET /a/*rest",
      "PUT /a/:y",
    } do
      routes[key] = function(request)
        return key .. " " .. json.encode(request.params)
      end
    end
    local server <close> = web.serve(routes)
    for line, expected in pairs {
      ["GET /"] = "GET / {}",
      ["GET /a/b?x=1"] = "GET /a/b {}",
      ["GET /%61/%62"] = "GET /a/b {}",
      ["GET http://test/a/b"] = "GET /a/b {}",
      ["GET http://test"] = "GET / {}",
      ["GET /a/1%2F2+3"] = 'GET /a/:x {"x":"1/2+3"}',
      ["GET /a/b/c"] = 'GET /a/:x/c {"x":"b"}',
      ["GET /a/b/d/e%20f"] = 'GET /a/*rest {"rest":"b/d/e f"}',
      ["GET /a/"] = 'GET /a/*rest {"rest":""}',
      ["PUT /a/b"] = 'PUT /a/:y {"y":"b"}',
    } do
      assert.equal("200 " .. expected, server:answer(line))
    end
  end)

  spec("give 404, 405 and HEAD", function()
    local server <close> = web.serve {
      ["GET /a"] = constant "text",
      ["post /:name"] = constant "",
      ["/any/method"] = constant "any",
    }
    local client <close> = server:connect()
    assert.equal(404, client:ask("GET /a/b").status)
    local refused = client:ask "DELETE /a"
    assert.same({ 405, "GET, HEAD, POST" }, { refused.status, refused.headers.allow })
    assert.equal("4", client:send(web.text "HEAD /a"):head().headers["content-length"])
    assert.equal("any", client:ask("PATCH /any/method").body)
  end)

  it("and options that are wrong raise at the caller's line", function()
    for expected, arguments in pairs {
      ["such as"] = { { ["GET users"] = print } },
      ["method is unknown"] = { { ["FETCH /"] = print } },
      ["last segment"] = { { ["GET /*a/b"] = print } },
      ["name of its own"] = { { ["GET /:a/:a"] = print } },
      ["same requests"] = { { ["GET /:a"] = print, ["GET /:b"] = print } },
      ["must be a function"] = { { ["GET /"] = "text" } },
      ["table of routes"] = { "routes" },
      ["did you mean 'max_body'"] = { print, { maxbody = 1 } },
      ["must be above 0"] = { print, { idle_timeout = 0 } },
      ["must be a duration"] = { print, { head_timeout = "soon" } },
      ["too many arguments"] = { print, {}, 5 },
    } do
      local problem = raised(function()
        http.serve("127.0.0.1:0", table.unpack(arguments))
      end)
      assert.matches("^spec/http/server_spec.lua:%d+: http.serve: .*" .. expected, problem)
    end
  end)
end)

describe("a request", function()
  spec("has its fields decoded, and keeps them after its reply", function()
    local kept
    local server <close> = web.serve(function(request)
      kept, request.user = request, "ada"
    end)
    local client <close> = server:connect()
    client:send "PUT /a%20b+c?q=%C3%A9+x&n=1&n=2&n=3&flag&bad=%zz HTTP/1.1\r\nHost: test\r\n"
    client:send "X-Id: \t7 \r\nx-ID: 8\r\nCookie: a=1\r\nCookie: b=2\r\nEmpty:\r\n\r\n"
    assert.equal(204, client:reply().status)
    assert.same({ "PUT", "/a b+c", "ada" }, { kept.method, kept.path, kept.user })
    assert.matches("^/a%%20b%+c%?q=", kept.target)
    assert.same({ q = "é x", n = { "1", "2", "3" }, flag = "", bad = "%zz" }, kept.query)
    assert.same({ host = "test", ["x-id"] = "7, 8", cookie = "a=1; b=2", empty = "" }, kept.headers)
    assert.equal("7, 8", kept.headers["X-Id"])
    assert.equal(client.stream:address(), kept.peer)
    assert.matches("before the handler returns", raised(kept.body, kept))
    assert.matches("with a colon", raised(kept.body))
    assert.matches("ev.timeout", raised(kept.body, kept, 0.1))
  end)

  spec("gives its body however the bytes are split", function()
    local server <close> = web.serve(echo)
    local client <close> = server:connect()
    local chunked = web.text("POST /", { ["Transfer-Encoding"] = "Chunked" })
      .. "3;x=y\r\na\r\n\r\nA\r\n0123456789\r\n0\r\nSum: 1\r\n\r\n"
    local text = chunked .. "\r\n" .. web.text("POST /", {}, "next")
    for at = 1, #text - 1 do
      client:send(text:sub(1, at))
      ev.sleep(0.001)
      client:send(text:sub(at + 1))
      assert.same({ "a\r\n0123456789", "next" }, { client:reply().body, client:reply().body })
    end
    local large = ("0123456789\0"):rep(500000)
    assert.is_true(client:ask("POST /", {}, large).body == large)
  end)

  spec("goes on with its body after a timeout", function()
    local server <close> = web.serve(function(request)
      return tostring(ev.timeout(1, request.body, request)) .. request:body() .. request:body()
    end)
    local client <close> =
      server:connect():send(web.text("POST /", { ["Content-Length"] = 2 }), "a")
    ev.sleep(2)
    assert.equal("falseabab", client:send("b"):reply().body)
  end)

  spec("gives JSON and forms, or a 4xx", function()
    local server <close> = web.serve(function(request)
      return { json = request[request.path:sub(2)](request) }
    end)
    assert.equal('200 {"a":[1]}', server:answer("POST /json", {}, ' {"a": [1]}'))
    assert.matches("^400 the body is not JSON: line 1", server:answer("POST /json", {}, "{a"))
    assert.matches("^400", server:answer "POST /json")
    assert.equal(
      '200 {"a":"x y","b":["1","&"]}',
      server:answer("POST /form", {}, "a=x+y&b=1&b=%26")
    )
    assert.matches("^413", server:answer("POST /form", {}, ("a&"):rep(10001)))
    assert.matches("^415", server:answer("POST /form", { ["Content-Type"] = "text/xml" }, "a"))

    local multipart = { ["Content-Type"] = 'multipart/form-data; boundary="b"' }
    local part = '--b\r\nContent-Disposition: form-data; name="%s"%s\r\n\r\n%s\r\n'
    local form = part:format("a", "", "1")
      .. part:format("a", "", "")
      .. part:format("f", '; filename="../x%22.png"\r\nContent-Type: image/png', "\r\n--")
    assert.same(
      { a = { "1", "" }, f = { filename = 'x".png', type = "image/png", body = "\r\n--" } },
      json.decode(server:ask("POST /form", multipart, form .. "--b--\r\n").body)
    )
    assert.matches("^400 .*ends early", server:answer("POST /form", multipart, form))
  end)

  spec("with Expect is asked for its body only if the handler wants it", function()
    local server <close> = web.serve { ["POST /echo"] = echo }
    local expect = { Expect = "100-continue", ["Content-Length"] = 2 }
    local client <close> = server:connect()
    assert.equal(100, client:ask("POST /echo", expect).status)
    assert.equal("ab", client:send("ab"):reply().body)
    assert.equal(404, client:ask("POST /other", expect).status)
    assert.is_true(client:is_closed())
  end)
end)

describe("a reply", function()
  spec("is text, JSON, or nothing", function()
    local result
    local server <close> = web.serve(function()
      return result
    end)
    local client <close> = server:connect()
    local function reply_to(value)
      result = value
      local reply = client:ask "GET /"
      assert.matches("^%a%a%a, %d%d %a%a%a %d%d%d%d %d%d:%d%d:%d%d GMT$", reply.headers.date)
      return { reply.status, reply.headers["content-type"], reply.body }, reply.headers
    end
    assert.same({ 200, "text/plain; charset=utf-8", "a\0b" }, (reply_to "a\0b"))
    assert.same({ 201, "application/json", "false" }, (reply_to { status = 201, json = false }))
    assert.same({ 202, nil, "" }, (reply_to { status = 202 }))
    assert.same({ 204 }, (reply_to(nil)))
    assert.is_nil(reply_to({ status = 304, body = "dropped" })[3])
    local given = { ["content-TYPE"] = "a/b", ["Set-Cookie"] = { "a", 2 }, ["Content-Length"] = 99 }
    local reply, headers = reply_to { headers = given, body = "x" }
    assert.same({ { 200, "a/b", "x" }, "a|2" }, { reply, headers["set-cookie"] })
    reply_to { headers = { Connection = "close" } }
    assert.is_true(client:is_closed())
  end)

  it("that is wrong, or an error, is logged and becomes a bare 500", function()
    local result = host.run [[
      local web = require "spec.support.web"
      local results = {
        { headers = { Location = "/a\r\nSet-Cookie: x" } }, { headers = { ["A\nB"] = "c" } },
        { id = 1 }, { status = 99 }, { body = "a", json = 1 }, { json = print }, true }
      local server <close> = web.serve(function(request)
        if request.path == "/nil" then return nil, "no database" end
        if request.path == "/timer" then ev.after(0, error, "from a timer") ev.sleep(0.01) end
        return results[tonumber(request.query.n)] or error "secret"
      end)
      local client <close> = server:connect()
      for n = 1, #results do
        local reply = client:ask("GET /?n=" .. n)
        assert(reply.status == 500 and not reply.headers.location, n)
      end
      assert(client:ask("GET /nil").status == 500)
      io.write(client:ask("GET /timer?n=0").body)
    ]]
    assert.same({ 0, "Internal Server Error\n" }, { result.code, result.stdout })
    for _, expected in ipairs {
      "header 'Location' has a line break",
      "a header's name must be",
      "unknown field 'id'",
      "from 200 to 599",
      "only one of",
      "got boolean",
      "returned nil, no database",
      "from a timer",
      "script.lua:8: secret.-in a request from 127.0.0.1:%d+.-script.lua:8",
    } do
      assert.matches(expected, result.stderr)
    end
  end)
end)

describe("a connection", function()
  spec("answers pipelined requests in order, and skips bodies that were not read", function()
    local server <close> = web.serve(function(request)
      ev.sleep(tonumber(request.query.sleep) or 0)
      return request.path
    end)
    local client <close> = server:connect()
    local hidden = web.text "GET /hidden"
    ev.spawn(
      client.send,
      client,
      table.concat {
        web.text "GET /1?sleep=2",
        web.text("POST /2", {}, hidden),
        web.text("POST /3", {}, hidden:rep(20000)),
        web.text("POST /4", { ["Transfer-Encoding"] = "chunked" }),
        ("%x\r\n%s\r\n0\r\n\r\n"):format(#hidden, hidden),
        web.text("GET /5", { Connection = "close" }),
        hidden,
      }
    )
    for n = 1, 5 do
      assert.equal("/" .. n, client:reply().body)
    end
    assert.is_true(client:is_closed())
  end)

  spec("of HTTP/1.0 is kept only on request", function()
    local server <close> = web.serve(constant "text")
    local client <close> = server:connect():send "GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n"
    assert.equal("keep-alive", client:reply().headers.connection)
    assert.equal("text", client:send("GET / HTTP/1.0\r\n\r\n"):reply().body)
    assert.is_true(client:is_closed())
  end)

  spec("that its client has left lets the handler finish", function()
    local steps, note = loop.recorder()
    local server <close> = web.serve(function()
      ev.sleep(10)
      note "finished"
      return ("x"):rep(1 << 20)
    end)
    server:connect():send(web.text "GET /").stream:close()
    local half <close> = server:connect():send(web.text "GET /")
    half.stream:shutdown()
    assert.equal(1 << 20, #half:reply().body)
    assert.same({ "finished", "finished" }, steps)
  end)

  spec("ends with its server: at once if idle, or after its reply", function()
    local server <close> = web.serve(function(request)
      ev.sleep(request.path == "/slow" and 60 or 0)
      return "done"
    end)
    local idle <close>, busy = server:connect(), server:connect():send(web.text "GET /slow")
    idle:ask "GET /"
    ev.sleep(1)
    local closed_at = ev.now()
    server.handle:close()
    assert.is_true(idle:is_closed() and ev.now() - closed_at < 0.001)
    local reply = busy:reply()
    assert.same(
      { "done", "close", true },
      { reply.body, reply.headers.connection, busy:is_closed() }
    )
    busy.stream:close()
  end)

  it("leaves nothing behind", function()
    local function churn()
      require("evhost.testing").run(function()
        local server <close> = web.serve(echo)
        for _ = 1, 100 do
          server:ask("POST /", {}, "text")
          server:connect():send("GET /").stream:close()
        end
        ev.sleep(5)
      end)
      ev.run()
      return loop.heap_kb(), loop.open_fds()
    end
    churn()
    local heap, fds = churn()
    for _ = 1, 5 do
      churn()
    end
    local heap_after, fds_after = churn()
    assert.equal(fds, fds_after)
    assert.is_true(heap_after < heap + 4, heap_after - heap)
  end)
end)

describe("the server", function()
  it("answers curl, and loads neither libcurl nor OpenSSL", function()
    local child <close> = host.start [[
      local server = assert(require("evhost.http").serve("127.0.0.1:0", {
        ["/size"] = function(request) return #request:body() .. "\n" end,
        ["POST /form"] = function(request) return #request:form().f.body .. "\n" end,
      }))
      print("at " .. server:address())
    ]]
    local url = child:await "at (%S+)\n"
    local file = shell.write(shell.folder() .. "/upload", ("x"):rep(3000000))
    local curl = "curl -sS --noproxy '*' "
    assert.equal("3000000\n", (shell.capture(("%s -T - %s/size <%s"):format(curl, url, file))))
    assert.equal("3000000\n", (shell.capture(("%s -F f=@%s %s/form"):format(curl, file, url))))
    assert.equal("0\n0\n", (shell.capture(("%s --http2 %s/size %s/size"):format(curl, url, url))))
    local maps = shell.read(("/proc/%d/maps"):format(child.pid))
    assert.is_nil(maps:match "libcurl" or maps:match "libssl")
  end)

  spec("listens on a Unix socket, and reports an address that is taken", function()
    local address = "unix:" .. shell.folder() .. "/socket"
    local _ <close> = assert(http.serve(address, function(request)
      return request.peer
    end))
    local client <close> = web.connect(address)
    assert.equal("unix:", client:ask("GET /").body)
    assert.equal("EADDRINUSE", select(3, http.serve(address, print)))
  end)
end)
