local certificates = require "spec.support.certificates"
local ev = require "evhost"
local host = require "spec.support.host"
local http = require "evhost.http"
local loop = require "spec.support.loop"
local shell = require "spec.support.shell"
local web = require "spec.support.web"

local SERVER, TRUST = certificates.server, { ca_file = certificates.ca_file }
local LARGE = ("0123456789abcdefg"):rep(1 << 20)

local function spec(name, body)
  it(name, loop.virtual(body))
end

local function echo(stream)
  for line in stream:lines "L" do
    stream:write(line)
  end
end

local function listen(fn, tls)
  return assert(ev.listen("127.0.0.1:0", fn, { tls = tls or SERVER }))
end

local function connect(server, tls)
  return ev.connect(server:address(), { tls = tls or TRUST })
end

local function failure(stream, message, code)
  assert.is_nil(stream)
  return ("%s: %s"):format(code, message)
end

describe("a stream with TLS", function()
  spec("reads and writes both ways at once, and can be half closed", function()
    local server <close> = listen(function(stream)
      for bytes in
        function()
          return stream:recv()
        end
      do
        stream:write(bytes)
      end
      stream:write "end"
    end)
    local client <close> = assert(connect(server))
    ev.spawn(function()
      assert(client:write(LARGE))
      assert(client:shutdown())
    end)
    assert.is_true(client:read "a" == LARGE .. "end")
  end)

  spec("is readable while decrypted bytes wait", function()
    local server <close> = listen(function(stream)
      stream:write(("a"):rep(10000))
      stream:recv()
    end)
    local client <close> = assert(connect(server))
    local total = 0
    while total < 10000 do
      assert.is_true(ev.wait(client, "r", 1) and ev.wait(client, "r", 0))
      total = total + #client:recv()
    end
    assert.is_false(ev.wait(client, "r", 1))
  end)

  spec("is never handed to a child, which would get its ciphertext", function()
    local server <close> = listen(echo)
    local client <close> = assert(connect(server))
    for _, name in ipairs { "stdin", "stdout", "stderr" } do
      local message = ("option '%s': expected an open Lua file"):format(name)
      for _, start in ipairs { ev.exec, ev.process } do
        assert.error_matches(function()
          start { "true", [name] = client }
        end, message)
      end
      assert.error_matches(function()
        ev.exec { { "true" }, { "true" }, [name] = client }
      end, message)
    end
    assert(client:write "still ours\n")
    assert.equal("still ours", client:read())
  end)

  spec("stays in step after a write that was cancelled", function()
    local received
    local server <close> = listen(function(stream)
      ev.sleep(2)
      received = stream:read "a"
    end)
    local client = assert(connect(server))
    assert.is_false((ev.timeout(1, client.write, client, LARGE)))
    assert(client:write "|next")
    client:close()
    ev.sleep(10)
    assert.is_true(received == LARGE:sub(1, #received - 5) .. "|next")
  end)

  it("delivers all that a client wrote, though it closed with no read", function()
    local child <close> = host.start(([[
      local server server = assert(ev.listen("127.0.0.1:0", function(stream)
        ev.sleep(0.2)
        print("got", #assert(stream:read "a"))
      end, { tls = { certificate = %q, key = %q } }))
      print("at " .. server:address())]]):format(SERVER.certificate, SERVER.key))
    local client = assert(ev.connect(child:await "at (%S+)\n", { tls = TRUST }))
    assert(client:write(("a"):rep(1000000)))
    client:close()
    ev.run()
    assert.equal("1000000", child:await "got\t(%d+)\n")
  end)

  spec("fails if it is cut inside a record, or tampered with", function()
    for code, damage in pairs {
      ECONNRESET = function(record)
        return record:sub(1, -2)
      end,
      EPROTO = function(record)
        return record:sub(1, -9) .. "tampered"
      end,
    } do
      local server <close> = listen(function(stream)
        ev.sleep(1)
        stream:write(("a"):rep(1000))
        ev.sleep(1)
      end)
      local relay <close> = assert(ev.listen("127.0.0.1:0", function(near)
        local far <close>, started = assert(ev.connect(server:address())), ev.now()
        local _ <close> = ev.watch(near, "r", function()
          far:write(near:recv() or "")
        end)
        repeat
          local bytes = far:recv()
          near:write(ev.now() > started + 0.5 and damage(bytes) or bytes)
        until ev.now() > started + 0.5
      end))
      local client <close> = assert(connect(relay))
      assert.equal(code, select(3, client:read "a"))
    end
  end)
end)

describe("a certificate", function()
  spec("is described", function()
    local server <close> = listen(echo)
    local client <close> = assert(connect(server))
    local found = client:certificate()
    assert.same({ "CN=server", "CN=ca" }, { found.subject, found.issuer })
    assert.same({ "localhost", "127.0.0.1" }, found.names)
    assert.near(os.time() + 30 * 86400, found.expires, 3600)
    assert.is_nil(ev.socketpair():certificate())
  end)

  spec("must be trusted, and for the host", function()
    local server <close> = listen(echo)
    assert.matches("^ECERT: connect .*issuer", failure(connect(server, true)))
    for name, problem in pairs { ["example.org"] = "hostname", ["127.0.0.2"] = "IP address" } do
      local tls = { ca_file = TRUST.ca_file, host = name }
      assert.matches("^ECERT: .*" .. problem .. " mismatch", failure(connect(server, tls)))
    end
    assert(connect(server, { ca_file = shell.read(TRUST.ca_file), host = "localhost" })):close()
  end)

  spec("is asked of clients by a server that has authorities", function()
    local server <close> = listen(function(stream)
      stream:write(stream:certificate().subject)
    end, { certificate = SERVER.certificate, key = SERVER.key, ca_file = TRUST.ca_file })
    local stranger <close> = assert(connect(server))
    assert.is_nil((stranger:recv()))
    local own = certificates.issue("ada", 1)
    own.ca_file = TRUST.ca_file
    local known <close> = assert(connect(server, own))
    assert.equal("CN=ada", known:read "a")
  end)

  spec("that cannot be used says why", function()
    local function problem(certificate, key)
      return failure(
        ev.listen("127.0.0.1:0", echo, { tls = { certificate = certificate, key = key } })
      )
    end
    assert.matches("^ENOENT: listen .*cannot read /no/file", problem "/no/file")
    assert.matches("^EINVAL: .*not a usable one", problem(SERVER.key, SERVER.key))
    assert.matches("not a private key", problem(SERVER.certificate))
    assert.matches("does not belong", problem(TRUST.ca_file, SERVER.key))
    assert.matches("'certificate' is missing", loop.raised(listen, echo, {}))
    assert.matches(
      "unknown option 'verify'",
      loop.raised(ev.connect, "127.0.0.1:1", { tls = { verify = false } })
    )
    assert.matches("'host' is missing", loop.raised(ev.connect, "unix:/none", { tls = true }))
  end)
end)

describe("a handshake", function()
  spec("fails against plain text, and has a time limit on the server", function()
    local plain <close> = assert(ev.listen("127.0.0.1:0", function(stream)
      stream:write "220 plain text here\r\n"
      stream:read "a"
    end))
    assert.matches("^EPROTO: .*handshake failed", failure(connect(plain)))
    local server <close> = listen(error)
    local silent <close>, started = assert(ev.connect(server:address())), ev.now()
    assert.same({ "", 10 }, { silent:read "a", math.floor(ev.now() - started) })
  end)

  spec("can begin in the middle of a connection, but not with input unread", function()
    local outcomes, note = loop.recorder()
    local server <close> = assert(ev.listen("127.0.0.1:0", function(stream)
      stream:read "l"
      stream:write "go\n"
      local started, _, code = stream:starttls(SERVER)
      note(code or "started")
      return started and echo(stream)
    end))
    local client <close> = assert(ev.connect(server:address()))
    assert.equal("go", client:write("STARTTLS\n"):read "l")
    assert.equal("secret", client:starttls(TRUST):write("secret\n"):read "l")
    assert.matches("has TLS already", loop.raised(client.starttls, client))
    local injected <close> = assert(ev.connect(server:address()))
    assert.equal("go\n", injected:write("STARTTLS\nINJECTED\n"):read "a")
    assert.same({ "started", "EPROTO" }, outcomes)
  end)

  spec("that is cancelled closes its stream", function()
    local near, _ <close> = ev.socketpair()
    assert.is_false((ev.timeout(1, near.starttls, near, { host = "a", ca_file = TRUST.ca_file })))
    assert.matches("closed", loop.raised(near.write, near, "plain"))
  end)
end)

describe("HTTPS", function()
  spec("serves bodies, files and pipelined requests", function()
    local path = shell.write(shell.folder() .. "/large", LARGE)
    local server <close> = web.serve(function(request)
      return request.path == "/file" and { file = path } or request:body()
    end, { tls = SERVER, max_body = #LARGE })
    local client <close> = web.connect(server.address, { tls = TRUST })
    assert.is_true(client:ask("GET /file").body == LARGE)
    assert.is_true(client:ask("POST /", {}, LARGE).body == LARGE)
    client:send(web.text("POST /", {}, ("a"):rep(100)):rep(500))
    for _ = 1, 500 do
      assert.equal(100, #client:reply().body)
    end
    local url = "https://" .. server.address
    assert.equal("b", assert(http.request { url = url, body = "b", ca_file = TRUST.ca_file }).body)
    assert.is_nil(server:ask "GET /")
  end)

  it("works with OpenSSL's client from TLS 1.2 up", function()
    local child <close> = host.start(([[
      local tls = { certificate = %q, key = %q }
      local server = require("evhost.http").serve("127.0.0.1:0", function() return "hello" end,
        { tls = tls })
      print("at " .. server:address())]]):format(SERVER.certificate, SERVER.key))
    local function ask(version)
      local argv = {
        "openssl",
        "s_client",
        "-quiet",
        "-connect",
        child:await "at (%S+)\n",
        version,
        "-cipher",
        "ALL@SECLEVEL=0",
      }
      return shell.run(argv, { stdin = "GET / HTTP/1.0\r\n\r\n" }).stdout:sub(-5)
    end
    assert.same({ "", "hello", "hello" }, { ask "-tls1_1", ask "-tls1_2", ask "-tls1_3" })
  end)
end)
