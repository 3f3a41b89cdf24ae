local ev = require "evhost"
local host = require "spec.support.host"
local http = require "evhost.http"
local json = require "evhost.json"
local loop = require "spec.support.loop"
local resolver = require "spec.support.resolver"
local serve = require "spec.support.http"
local shell = require "spec.support.shell"
local socket = require "socket"

local raised = loop.raised

local function spec(name, body)
  it(name, loop.virtual(body))
end

local function echo(request)
  return request.body
end

local function stall(request)
  request.stream:recv()
  return false
end

-- A handler that sends these bytes, and hangs up.
local function raw(text)
  return function(request)
    request.stream:write(text)
    return false
  end
end

local function redirect(status, location)
  return { status = status, headers = { Location = location } }
end

local function listing(folder)
  return (shell.capture("ls -A " .. folder))
end

local function failure(response, message, code)
  assert.is_nil(response)
  return ("%s: %s"):format(code, message)
end

describe("a request", function()
  spec("gives the status, headers and body", function()
    local server <close> = serve(function()
      return { status = 201, headers = { ["X-Id"] = "7" }, body = "a\0b" }
    end)
    local response =
      assert(http.get(server.url .. "/path?x=1", { query = { q = { "a b", "é&" } } }))
    assert.same({ 201, "a\0b" }, { response.status, response.body })
    assert.same({ "7", "7" }, { response.headers["x-id"], response.headers["X-ID"] })
    assert.equal("GET", server.requests[1].method)
    assert.equal("/path?x=1&q=a%20b&q=%C3%A9%26", server.requests[1].path)
  end)

  spec("sends text, JSON or a form, each with its type", function()
    local server <close> = serve(echo)
    local large = ("0123456789\0"):rep(300000)
    assert.is_true(http.request({ url = server.url, body = large }).body == large)
    assert.same({ n = 1 }, json.decode(http.request({ url = server.url, json = { n = 1 } }).body))
    assert.equal("a=1&b=%3D", http.request({ url = server.url, form = { a = 1, b = "=" } }).body)
    for i, kind in ipairs { "octet-stream", "json", "x-www-form-urlencoded" } do
      assert.equal("POST", server.requests[i].method)
      assert.equal("application/" .. kind, server.requests[i].headers["content-type"])
    end
  end)

  spec("carries nothing over to the next, but the connection", function()
    local server <close> = serve(function()
      return "reply"
    end)
    local with_user = server.url:gsub("//", "//user:secret@")
    assert(http.request { url = with_user, method = "put", body = "x", headers = { A = "1" } })
    assert.equal("", http.request({ url = server.url, method = "HEAD" }).body)
    assert.equal("reply", http.get(server.url).body)
    local first, _, last = table.unpack(server.requests)
    assert.same({ "PUT", "Basic dXNlcjpzZWNyZXQ=" }, { first.method, first.headers.authorization })
    assert.same({ "GET", "" }, { last.method, last.body })
    assert.is_nil(last.headers.authorization or last.headers.a or last.headers["content-type"])
    assert.equal(1, server.connections)
  end)

  spec("joins repeated headers, and skips an interim response", function()
    local server <close> = serve(raw(table.concat({
      "HTTP/1.1 103 Early\r\nLink: a\r\n\r\nHTTP/1.1 200 OK\r\nVary: a\r\nVARY:  b ",
      "Set-Cookie: a=1\r\nSet-Cookie: b=2\r\nTransfer-Encoding: chunked\r\n",
      "1\r\nx\r\n1\r\ny\r\n0\r\n\r\n",
    }, "\r\n")))
    local response = assert(http.get(server.url))
    assert.same(
      { vary = "a, b", ["set-cookie"] = "a=1\nb=2", ["transfer-encoding"] = "chunked" },
      response.headers
    )
    assert.equal("xy", response.body)
  end)

  spec("decompresses, and limits what comes out", function()
    local packed = shell.capture "head -c 1000000 /dev/zero | gzip"
    local server <close> = serve(function()
      return { headers = { ["Content-Encoding"] = "gzip" }, body = packed }
    end)
    assert.equal(1000000, #http.get(server.url, { limit = 1000000 }).body)
    assert.matches("gzip", server.requests[1].headers["accept-encoding"])
    assert.matches("^EMSGSIZE.*999999 bytes", failure(http.get(server.url, { limit = 999999 })))
  end)

  spec("runs beside others", function()
    local gate, arrived, bodies = ev.channel(), 0, {}
    local server <close> = serve(function(request)
      arrived = arrived + 1
      if arrived == 100 then
        gate:close()
      end
      gate:recv()
      return request.path
    end)
    ev.group(function(group)
      for i = 1, 100 do
        group:spawn(function()
          bodies[i] = assert(http.get(server.url .. "/" .. i)).body
        end)
      end
    end)
    for i = 1, 100 do
      assert.equal("/" .. i, bodies[i])
    end
  end)

  spec("can go to a Unix socket, or through a proxy", function()
    local path = shell.folder() .. "/api.sock"
    local daemon <close> = serve(nil, "unix:" .. path)
    local proxy <close> = serve()
    assert(http.get("http://daemon.test/v1", { unix_socket = path, proxy = false }))
    assert.equal("daemon.test", daemon.requests[1].headers.host)
    assert(http.get("http://shop.test/cart", { proxy = proxy.url }))
    assert.equal("http://shop.test/cart", proxy.requests[1].path)
  end)

  it("gets the fds that it needs, and passes none to a child", function()
    local server <close> = serve()
    local script = host.script([[
      local function inherited() return ev.exec({ "ls", "/proc/self/fd" }).stdout end
      local before = inherited()
      ev.group(function(group)
        for _ = 1, 200 do
          group:spawn(function() assert(require("evhost.http").get(arg[1])) end)
        end
      end)
      print(inherited() == before)]])
    local limited =
      { "sh", "-c", 'ulimit -Sn 120 && exec "$@"', "sh", host.path, script, server.url }
    assert.equal("true\n", ev.exec(limited).stdout)
  end)

  it("is refused while a command only reads the script", function()
    local server <close> = serve()
    local script = host.script(("require('evhost.http').get(%q)"):format(server.url))
    local result = ev.exec { host.path, "check", script, check = false }
    assert.matches("script%.lua:1: an HTTP request is refused.*ev%.mode", result.stderr)
    assert.equal(0, server.connections)
  end)

  spec("takes no virtual time", function()
    local server <close> = serve()
    local start = ev.now()
    ev.every(1, function() end)
    assert(http.get(server.url))
    assert.equal(start, ev.now())
  end)

  it("works in the main chunk, under the host and plain Lua", function()
    for _, plain in ipairs { false, true } do
      local code = [[
        local server <close> = require "spec.support.http"(function() return "hello" end)
        print(require("evhost.http").get(server.url).body)]]
      assert.equal("hello\n", host.output(code, { plain = plain }))
    end
  end)
end)

describe("a failure", function()
  spec("is a status from 400 up, unless check is false", function()
    local server <close> = serve(function()
      return { status = 404, body = "gone" }
    end)
    local ok, message, response = http.get(server.url .. "/hook/secret")
    assert.same({ nil, ("GET %s: status 404 Words"):format(server.url) }, { ok, message })
    assert.equal("gone", response.body)
    assert.equal(404, http.get(server.url, { check = false }).status)
  end)

  spec("names a refusal, and no password", function()
    local unheard = assert(socket.tcp4())
    assert(unheard:bind("127.0.0.1", 0))
    local address = ("%s:%d"):format(unheard:getsockname())
    local text = failure(http.get("http://user:secret@" .. address .. "/token"))
    assert.equal(("ECONNREFUSED: GET http://%s: connection refused"):format(address), text)
    unheard:close()
  end)

  spec("is a body cut short, or endless headers", function()
    local short <close> = serve(raw "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf")
    assert.matches("^ECONNRESET", failure(http.get(short.url)))
    local endless <close> = serve(raw("HTTP/1.1 200 OK\r\n" .. ("A: b\r\n"):rep(2000)))
    assert.matches("^EMSGSIZE.*headers", failure(http.get(endless.url)))
  end)

  spec("is silence past the timeout", function()
    local server <close> = serve(stall)
    assert.matches("^ETIMEDOUT", failure(http.get(server.url, { timeout = "30ms" })))
  end)

  it("is a name that does not exist", function()
    local code =
      [[print(select(3, require("evhost.http").get("http://a.test", { proxy = false })))]]
    assert.equal("ENOTFOUND\n", host.output(code, resolver "none"))
  end)

  spec("is any scheme but http and https, also in a redirect", function()
    local url = "file://" .. shell.write(shell.folder() .. "/note", "private")
    assert.matches("^EINVAL.*must begin with http", failure(http.get(url)))
    local server <close> = serve(function()
      return redirect(302, url)
    end)
    assert.matches("^EPROTO.*must begin with http", failure(http.get(server.url)))
  end)

  spec("or a mistake sends nothing", function()
    local server <close> = serve()
    for pattern, request in pairs {
      ["did you mean 'timeout'"] = { timout = 1 },
      ["header 'A' has a line break"] = { headers = { A = "1\r\nB: 2" } },
      ["header name"] = { headers = { ["A: 1\r\nB"] = "2" } },
      ["must be one word"] = { method = "GET / HTTP/1.1\r\n" },
      ["only one of"] = { body = "", json = {} },
      ["option 'timeout'"] = { timeout = "soon" },
      ["{ file = path }"] = { output = { path = "x" } },
    } do
      request.url = server.url
      assert.matches(
        "client_spec.lua:%d+: http.request: .*" .. pattern,
        raised(function()
          http.request(request)
        end)
      )
    end
    assert.matches("'method' is for http.request", raised(http.get, server.url, { method = "PUT" }))
    for _, tail in ipairs { "/\r\nA: 1", "/a\0b" } do
      assert.matches("^EINVAL", failure(http.get(server.url .. tail)))
    end
    assert.equal(0, server.connections)
  end)
end)

describe("a cancelled request", function()
  spec("closes its connection, and leaves no file", function()
    local folder, arrived, hung_up = shell.folder(), ev.channel(), ev.channel()
    local server <close> = serve(function(request)
      request.stream:write "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf"
      arrived:send(true)
      stall(request)
      hung_up:send(true)
      return false
    end)
    local task = ev.spawn(http.get, server.url, { output = { file = folder .. "/out" } })
    arrived:recv()
    task:cancel()
    assert.same({ nil, "cancelled" }, { task:join() })
    assert.is_true(hung_up:recv())
    assert.equal("", listing(folder))
  end)

  it("is what ev.timeout makes", function()
    local server <close> = serve(stall)
    assert.same({ false, "timeout" }, { ev.timeout(0.02, http.get, server.url) })
  end)

  it("does not wait for a look-up that hangs", function()
    local code =
      [[print(ev.timeout(0.05, require("evhost.http").get, "http://a.test", { proxy = false }))]]
    assert.equal("false\ttimeout\n", host.output(code, resolver "hang"))
    code = [[local options = { proxy = false, timeout = 0.05 }
      print((select(3, require("evhost.http").get("http://a.test", options))))]]
    assert.equal("ETIMEDOUT\n", host.output(code, resolver "hang"))
  end)

  it("does not hold up an exit", function()
    local code = [[
      local server = require "spec.support.http"(function() ev.exit(3) ev.sleep(1000) end)
      require("evhost.http").get(server.url, { timeout = "1h" })]]
    local result = host.run(code)
    assert.same({ 3, "" }, { result.code, result.stderr })
  end)
end)

describe("a redirect", function()
  for status, method in pairs { [301] = "GET", [303] = "GET", [307] = "POST", [308] = "POST" } do
    spec(("%d of a POST is a %s"):format(status, method), function()
      local server <close> = serve(function(request)
        return request.path == "/a/old" and redirect(status, "new") or request.body
      end)
      local response = assert(http.request { url = server.url .. "/a/old", body = "data" })
      assert.equal(server.url .. "/a/new", response.url)
      assert.equal(method, server.requests[2].method)
      assert.equal(method == "POST" and "data" or "", response.body)
    end)
  end

  spec("keeps secrets from another origin", function()
    local other <close> = serve()
    local server <close> = serve(function(request)
      return redirect(302, request.path == "/" and "/same" or other.url)
    end)
    local headers = { ["X-Api-Key"] = "key", Accept = "text/csv" }
    assert(http.get(server.url:gsub("//", "//user:secret@"), { headers = headers }))
    local same, away = server.requests[2].headers, other.requests[1].headers
    assert.same({ "key", "Basic dXNlcjpzZWNyZXQ=" }, { same["x-api-key"], same.authorization })
    assert.same({ "text/csv" }, { away.accept, away["x-api-key"], away.authorization })
  end)

  spec("is followed only so often", function()
    local server <close> = serve(function()
      return redirect(302, "/")
    end)
    assert.matches("^ELOOP.*over 20 redirects", failure(http.get(server.url)))
    assert.equal(302, http.get(server.url, { redirects = 0 }).status)
  end)
end)

describe("a file", function()
  spec("can be the body and the output", function()
    local folder, text = shell.folder(), ("0123456789"):rep(200000)
    local server <close> = serve(echo)
    local body, output = { file = shell.write(folder .. "/in", text) }, { file = folder .. "/out" }
    assert.is_nil(assert(http.request { url = server.url, body = body, output = output }).body)
    assert.is_true(shell.read(output.file) == text)
    assert.equal("in\nout\n", listing(folder))
  end)

  spec("is replaced only by a whole, successful response", function()
    local folder = shell.folder()
    local output = { file = shell.write(folder .. "/out", "old") }
    for _, head in ipairs { "200 OK\r\nContent-Length: 9", "500 Oops\r\nContent-Length: 3" } do
      local server <close> = serve(raw(("HTTP/1.1 %s\r\n\r\nnew"):format(head)))
      assert.is_nil((http.get(server.url, { output = output })))
      assert.same({ "old", "out\n" }, { shell.read(output.file), listing(folder) })
    end
  end)

  spec("that cannot be used is named before anything is sent", function()
    local server <close> = serve()
    local missing = { file = shell.folder() .. "/no/file" }
    assert.matches("^ENOENT.*no/file", failure(http.request { url = server.url, body = missing }))
    assert.matches("^ENOENT.*no/file", failure(http.get(server.url, { output = missing })))
    assert.equal(0, server.connections)
  end)
end)

describe("TLS", function()
  spec("needs a trusted certificate for the host's name", function()
    local folder = shell.folder()
    local make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
      .. " -subj /CN=spec -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    assert.equal(0, shell.run({ "sh", "-c", make }, { cwd = folder }).code)
    local start = "exec openssl s_server -accept 127.0.0.1:0 -key key.pem -cert cert.pem -www"
    local server <close> = shell.start({ "sh", "-c", start }, { cwd = folder })
    local port, trust = server:await "ACCEPT 127.0.0.1:(%d+)\n", { ca_file = folder .. "/cert.pem" }
    assert.matches("s_server", assert(http.get("https://127.0.0.1:" .. port, trust)).body)
    assert.matches("^ECERT.*self.signed", failure(http.get("https://127.0.0.1:" .. port)))
    assert.matches("^ECERT.*localhost", failure(http.get("https://localhost:" .. port, trust)))
  end)
end)

describe("many requests at once", function()
  it("let timers run while they start, and each end at its own timeout", function()
    local code = [[
      local http = require "evhost.http"
      local silent = assert(require("socket").bind("127.0.0.1", 0))
      local url = "http://127.0.0.1:" .. select(2, silent:getsockname())
      local timed_out, ticks, ticks_before_last = 0, 0, nil
      ev.every(0.001, function() ticks = ticks + 1 end):unref()
      ev.group(function(group)
        for i = 1, 400 do
          group:spawn(function()
            local code = select(3, http.get(url, { timeout = i % 20 / 1000 }))
            timed_out = timed_out + (code == "ETIMEDOUT" and 1 or 0)
          end)
        end
        group:spawn(function()
          http.get "not a URL" -- ends as soon as it has its turn
          ticks_before_last = ticks
        end)
      end)
      print(timed_out, ticks_before_last > 0)]]
    assert.equal("400\ttrue\n", host.output(code))
  end)

  it("fail for lack of fds, and not of a module", function()
    local code = [[
      local http, files = require "evhost.http", {}
      repeat local file = io.open("/dev/null") files[#files + 1] = file until not file
      print(select(3, http.request { url = "http://127.0.0.1:1", json = {} }) ~= nil)]]
    assert.equal("true\n", host.output(code, { before = "ulimit -n 64" }))
  end)
end)
