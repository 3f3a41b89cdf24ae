local host = require "spec.support.host"
local shell = require "spec.support.shell"

local function evhost(words, options)
  return shell.run({ host.path, table.unpack(words) }, options)
end

describe("the command line", function()
  it("gives the script its arguments, skips #!, and finds modules beside it", function()
    local folder = shell.folder()
    shell.write(folder .. "/helper.lua", "return 'helped'")
    local code = "#!/usr/bin/env evhost\r\nprint(require 'helper', arg[0], #arg, ...)\r\n"
    local script = shell.write(folder .. "/main", code)
    local expected = "helped\t" .. script .. "\t2\t--flag\ttwo words\n"
    assert.equal(expected, evhost({ script, "--flag", "two words" }).stdout)
    assert.equal(expected, evhost({ "--grace=1s", "--", script, "--flag", "two words" }).stdout)
  end)

  it("runs -e and standard input, and then the loop", function()
    local code = "require('evhost').after(0, print, 'ran', ...)"
    assert.equal("ran\tx\n", evhost({ "-e", code, "x" }).stdout)
    assert.equal("ran\tx\n", evhost({ "-", "x" }, { stdin = code }).stdout)
  end)

  it("exits 2 on bad usage, naming the cause", function()
    for cause, words in pairs {
      ["no script"] = {},
      ["did you mean '%-%-grace'"] = { "--garce", "1", "x.lua" },
      ["%-%-grace must be a duration"] = { "--grace", "soon", "x.lua" },
      ["%-e needs a value"] = { "-e" },
      ["text or json"] = { "--log", "xml", "x.lua" },
    } do
      local result = evhost(words)
      assert.equal(2, result.code)
      assert.matches(cause, result.stderr)
    end
  end)

  it("exits 1 for a missing or broken script", function()
    for cause, path in pairs {
      ["cannot open missing.lua"] = "missing.lua",
      ["cannot read"] = shell.folder(),
      ["script.lua:2:"] = host.script("\nx = = 1"),
    } do
      local result = evhost { path }
      assert.equal(1, result.code)
      assert.matches(cause, result.stderr)
    end
  end)

  it("loads other C rocks", function()
    local code = "print(require('cjson').encode { 1 }, type(require('socket').gettime()))"
    assert.equal("[1]\tnumber\n", host.output(code))
  end)
end)

describe("an uncaught error", function()
  for place, code in pairs {
    ["the main chunk"] = "\nerror 'boom'",
    ["a callback"] = "ev.after(0, function()\nerror 'boom' end); ev.run(); print 'went on'",
  } do
    it("in " .. place .. " prints a traceback, shuts down in order and exits 1", function()
      local result =
        host.run("ev.on_shutdown(function() print 'hook' end); ev.every(9, print);" .. code)
      assert.same({ 1, "hook\n" }, { result.code, result.stdout })
      assert.matches("script.lua:2: boom\n.*stack traceback", result.stderr)
    end)
  end

  it("is reported whatever its value, and cannot drive the terminal", function()
    local result = host.run [[
      ev.defer(error, setmetatable({}, { __tostring = function() error "in tostring" end }))
      ev.defer(error)
      ev.defer(error, "a\27[2J\nforged")
      ev.defer(function() local function deep() return 1 + deep() end deep() end)]]
    assert.equal(1, result.code)
    assert.matches("in tostring.*error nil.*a\\x1b%[2J\\nforged.*stack overflow", result.stderr)
  end)
end)

describe("shutdown #loop", function()
  local SCRIPT = [[
    local ticks = 0
    ev.every(0.001, function() ticks = ticks + 1 end)
    ev.on_shutdown(function() print "first" end)
    ev.on_shutdown(function()
      local before = ticks
      repeat ev.sleep(0.001) until ticks > before
      print "second"
    end)
    local function wait_as(name)
      local _ <close> = setmetatable({}, { __close = function()
        ev.shield(ev.sleep, name == "task" and 0.001 or 0.02)
        print(name)
      end })
      ev.sleep(1000)
    end
    ev.spawn(wait_as, "task")
    ev.defer(print, "ready")
    wait_as "main"]]

  for signal, code in pairs { TERM = 0, INT = 130 } do
    it(("on SIG%s runs the hooks, last first, then cancels the rest"):format(signal), function()
      local child <close> = host.start(SCRIPT)
      child:await("ready")
      child:signal(signal)
      local result = child:wait()
      assert.same(
        { code = code, stdout = "ready\nsecond\nfirst\ntask\nmain\n", stderr = "" },
        result
      )
    end)
  end

  for _, plain in ipairs { false, true } do
    it("on ev.exit does the same, with its code, plain=" .. tostring(plain), function()
      local result = host.run(
        [[
        ev.on_shutdown(function() ev.sleep(0.001) print "hook" end)
        ev.spawn(function() print(ev.cancelled(select(2, pcall(ev.sleep, 1000)))) end)
        local function chain() ev.defer(chain) end
        chain()
        ev.after(0, ev.exit, 7)
        ev.run()
        print "went on"]],
        { plain = plain }
      )
      assert.same({ code = 7, stdout = "hook\ntrue\n", stderr = "" }, result)
    end)
  end

  it("runs the hooks when the work runs out, and when the loop is stopped", function()
    local hook = "ev.on_shutdown(function() print 'hook' end);"
    assert.equal("hook\n", host.output(hook))
    assert.equal("hook\n", host.output(hook .. "ev.every(0.001, ev.stop)"))
  end)

  it("goes on past a hook that fails or deadlocks, and exits 1", function()
    local result = host.run [[
      ev.on_shutdown(function() print "last" end)
      ev.on_shutdown(function() ev.channel():recv() end)
      ev.on_shutdown(function() error "boom" end)]]
    assert.same({ 1, "last\n" }, { result.code, result.stdout })
    assert.matches("boom.*deadlock", result.stderr)
  end)

  it("is not begun by a signal that the script listens for", function()
    local output = host.output [[
      local heard = ev.channel()
      local _ <close> = ev.signal("TERM", function() heard:send(true) end)
      for _ = 1, 3 do ev.kill(ev.pid(), "TERM"); heard:recv() end
      print "alive"]]
    assert.equal("alive\n", output)
  end)

  it("runs no callback while Lua closes", function()
    local result = host.run(
      [[
      keep = setmetatable({}, { __gc = function()
        ev.after(0, print, "late"); pcall(ev.sleep, 0)
      end })
      reader, writer = ev.pipe(); writer:write("x")
      ev.watch(reader, "r", print); ev.signal("HUP", print); ev.after(0, print); ev.defer(print)
      ev.spawn(print)]],
      { plain = true }
    )
    assert.same({ code = 0, stdout = "", stderr = "" }, result)
  end)
end)

describe("a stop signal that comes twice at once", function()
  it("counts as one", function()
    local code = [[
      ev.on_shutdown(function() print "orderly" end)
      ev.kill(ev.pid()); ev.kill(ev.pid())]]
    assert.equal("orderly\n", host.output(code))
  end)
end)

describe("a script that spins", function()
  local SPIN = "ev.defer(function() print 'spinning'\nwhile true do end end)"

  it("is warned of with its line, and ended by a second signal", function()
    local child <close> = host.start(SPIN)
    child:await("script.lua:2: this code has held the loop")
    child:signal("TERM")
    child:signal("INT")
    child:wait()
    assert.matches("a second signal", child:stderr())
  end)

  it("is ended by the watchdog #slow", function()
    local child <close> = host.start(SPIN, { flags = { "--grace", "0" } })
    child:await("spinning")
    child:signal("TERM")
    assert.equal(1, child:wait().code)
    assert.matches("stopping by force", child:stderr())
  end)

  it("in a coroutine of its own is warned of with its line", function()
    local child <close> = host.start "coroutine.wrap(function()\nwhile true do end end)()"
    assert.truthy(child:await("script.lua:2: this code has held the loop"))
  end)

  it("or blocks in C, is warned of too", function()
    local result = host.run "ev.defer(function()\n\nos.execute 'sleep 1.3' end)"
    assert.matches("script.lua:3: this code has held the loop", result.stderr)
  end)
end)

describe("running out", function()
  it("of fds is a clear failure at any point", function()
    local code = [[
      local kept = {}
      repeat
        local reader, writer, code = ev.pipe()
        kept[#kept + 1] = { reader, writer }
      until not reader and not print(code)
      ev.sleep(0.001)]]
    for limit = 8, 24 do
      local result = shell.run { "prlimit", "--nofile=" .. limit, host.path, host.script(code) }
      local is_refused = result.code == 1 and result.stderr:lower():find("too many open files")
      assert.is_truthy(is_refused or result.stdout == "EMFILE\n", limit .. ": " .. result.stderr)
    end
  end)

  it("of fds is named when a module is first needed", function()
    local code = [[
      local kept = {}
      repeat kept[#kept + 1] = io.open("/dev/null") or false until not kept[#kept]
      print(select(2, pcall(function() return ev.exec end)))]]
    local output = host.output(code, { before = "ulimit -n 40" })
    assert.equal("cannot load evhost.process: too many open files\n", output)
  end)

  if not os.getenv("EVHOST_SANITIZE") then -- its shadow memory doesn't fit under a limit
    for _, make in ipairs { "ev.after(9, print)", "ev.spawn(ev.sleep, 9); ev.sleep(0)" } do
      it("of memory is a clear error: " .. make, function()
        local result =
          host.run(("while true do %s end"):format(make), { before = "ulimit -v 200000" })
        assert.equal(1, result.code)
        assert.matches("not enough memory", result.stderr)
      end)
    end
  end
end)

describe("the log", function()
  local LINE = [[require("evhost.log").warn("a\n\27\u{9b}\255é", { job = "j", n = 1, s = "x y" })]]

  it("is one harmless line an event, as text or JSON", function()
    local stamp = "^%d+%-%d+%-%d+T[%d:]+[+-]%d%d:%d%d "
    assert.matches(
      stamp .. 'warn %[j%] a\\n\\x1b\\x9b\\xffé n=1 s="x y"\n$',
      host.run(LINE).stderr
    )
    local event = require("cjson").decode(host.run(LINE, { flags = { "--log", "json" } }).stderr)
    event.time = nil
    assert.same(
      { level = "warn", job = "j", message = "a\n\27\u{9b}\u{fffd}é", n = 1, s = "x y" },
      event
    )
  end)

  it("does not stall the loop when its reader does, and loses nothing", function()
    local done = shell.folder() .. "/done"
    local script = host.script(([[
      for i = 1, 20000 do require("evhost.log").info("line " .. i) end
      io.open(%q, "w"):close()]]):format(done))
    local command = "%s %s 2>&1 | { until [ -e %s ]; do sleep 0.01; done; cut -d' ' -f4; }"
    assert.equal(
      shell.capture("seq 20000"),
      (shell.capture(command:format(host.path, script, done)))
    )
  end)
end)
