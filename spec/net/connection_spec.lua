local host = require "spec.support.host"
local shell = require "spec.support.shell"
local socket = require "socket"

for _, plain in ipairs { false, true } do
  local where = plain and " under plain Lua" or ""

  -- `code` defines `serve`, and then plays the clients.
  local function run(code)
    local prelude = "local serve; local server = ev.listen('127.0.0.1:0', function(...) "
      .. "serve(...) end); "
      .. "local function connect() return assert(ev.connect(server:address())) end "
    local result = host.run(prelude .. code .. " print 'survived' os.exit(0)", { plain = plain })
    assert.equal(0, result.code, result.stderr)
    return result.stdout, result.stderr
  end

  describe("an error in what a connection started" .. where, function()
    for name, start in pairs {
      timer = "ev.after(0, fail)",
      ticker = "ev.every(0.001, fail)",
      task = "ev.spawn(fail)",
      ["deferred call"] = "ev.defer(fail)",
      watcher = "ev.watch(stream, 'w', fail)",
      ["signal listener"] = "ev.signal('SIGUSR1', fail) ev.kill(ev.pid(), 'SIGUSR1')",
      ["timer's task's timer"] = "ev.after(0, ev.spawn, ev.after, 0, fail)",
      ["group's timer"] = "ev.group(function(g) g:spawn(ev.after, 0, fail) end)",
      ["yielding task"] = "ev.spawn(coroutine.yield)",
    } do
      it("ends that connection alone, and is logged once: a " .. name, function()
        local output, log = run(([[
          local function fail() error "boom" end
          function serve(stream)
            if stream:read() == "bad" then %s end
            stream:write(stream:read(), "\n")
          end
          local good, bad = connect():write "good\n", connect():write "bad\n"
          print(bad:read())
          ev.sleep(0.01)
          print(good:write "echo\n":read())]]):format(start))
        assert.equal("nil\necho\nsurvived\n", output)
        assert.equal(1, select(2, log:gsub(" error ", "")), log)
        assert.matches("in a connection from 127.0.0.1:", log)
      end)
    end

    it("goes to on_error if there is one", function()
      local output, log = run [[
        ev.on_error(function(err) print(err) end)
        function serve(stream) ev.spawn(error, "boom") stream:read() end
        connect():read()]]
      assert.same({ "boom\nsurvived\n", "" }, { output, log })
    end)

    it("does not fail the run that has the server, but a run inside it fails", function()
      local output = run [[
        local contain = require("evhost.internal").contain
        print((contain(nil, function()
          local inner = ev.listen("127.0.0.1:0", function(stream)
            print(contain(nil, function() ev.after(0, error, "of the run") ev.sleep(9) end) .. "")
            ev.after(0, error, "of the connection")
            stream:read()
          end)
          ev.connect(inner:address()):read()
        end)))]]
      assert.equal("failed\nok\nsurvived\n", output)
    end)
  end)

  describe("a peer that leaves" .. where, function()
    it("ends a heartbeat with no log line, and spares other work", function()
      local output, log = run [[
        local ticker, task
        local done = ev.channel()
        function serve(stream)
          ticker = ev.every(0.001, function() stream:write "ping\n" end)
          task = ev.spawn(function() while true do stream:write "ping\n" ev.sleep(0.001) end end)
          ev.after(0.02, done.send, done, "later")
          stream:read "a"
        end
        connect():close()
        print(done:recv())
        while ticker:active() or task:active() do ev.sleep(0.001) end]]
      assert.same({ "later\nsurvived\n", "" }, { output, log })
    end)

    it("is no error when it resets the connection, though a bug then is", function()
      local _, log = run [[
        for _, body in ipairs {
          function(stream) for _ in stream:lines() do end end,
          function(stream) while true do assert(stream:write "x") ev.sleep(0.001) end end,
          function(stream) stream:read() error "a bug" end,
        } do
          local ended = ev.channel()
          function serve(stream) local _ <close> = ended body(stream:write "unread") end
          local client = connect()
          ev.wait(client, "r")
          client:close()
          ended:recv()
        end]]
      assert.matches("^[^\n]*a bug\n", log)
      assert.equal(1, select(2, log:gsub(" error ", "")), log)
    end)

    it("is not blamed for a task that uses the stream after its handler returned", function()
      local _, log = run [[
        function serve(stream) ev.spawn(stream.write, stream, "late") end
        local client = connect()
        client:read()]]
      assert.matches("the stream is closed", log)
    end)
  end)

  describe("SIGTERM" .. where, function()
    local SERVER = [[
      local folder = ...
      if %s then ev.signal("SIGTERM", function() ev.exit() end) end
      require("evhost.internal").set_grace(%s)
      local function work(stream)
        print "working"
        repeat ev.sleep(0.005) until io.open(folder .. "/go")
        stream:write "done\n"
      end
      print(ev.listen("127.0.0.1:0", function(stream)
        ev.spawn(ev.channel().recv, ev.channel())
        for line in stream:lines() do
          if line == "work" then work(stream) end
          if line == "spawn" then ev.spawn(work, stream) end
          if line == "idle" then stream:write "idle\n" end
        end
      end):address())
      ev.run()]]

    local function start(grace, request)
      local folder = shell.folder()
      local child = host.start(SERVER:format(plain, grace), { plain = plain, args = { folder } })
      local port = child:await "127.0.0.1:(%d+)\n"
      local idle, busy = socket.connect("127.0.0.1", port), socket.connect("127.0.0.1", port)
      assert(idle:send "idle\n" and idle:receive() and busy:send(request .. "\n"))
      child:await "working"
      child:signal "TERM"
      shell.eventually(function()
        local late = socket.connect("127.0.0.1", port)
        return not (late and late:close())
      end, "the server to close")
      return child, folder, busy, idle
    end

    for _, request in ipairs { "work", "spawn" } do
      it("lets a connection finish its " .. request .. ", and waits for no idle one", function()
        local child <close>, folder, busy, idle = start(1e6, request)
        shell.write(folder .. "/go", "")
        assert.equal("done", busy:receive())
        assert.equal(0, child:wait().code)
        assert.equal("closed", select(2, idle:receive()))
      end)
    end

    it("cuts a connection off after the grace", function()
      local child <close>, _, busy = start(0.05, "work")
      assert.same({ 0, "" }, { child:wait().code, child:stderr() })
      assert.equal("closed", select(2, busy:receive()))
    end)
  end)
end
