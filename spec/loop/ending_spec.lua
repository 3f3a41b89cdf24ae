-- How scripts, tests and handles end when something is still going on.
local ev = require "evhost"
local host = require "spec.support.host"
local loop = require "spec.support.loop"
local testing = require "evhost.testing"

local raised, virtual = loop.raised, loop.virtual

for _, plain in ipairs { false, true } do
  describe(plain and "plain Lua" or "the host", function()
    it("runs with its standard fds closed", function()
      local code = [[ev.sleep(0.001); os.exit(ev.stdin:read() == nil and 7, true)]]
      assert.equal(7, host.run(code, { plain = plain, before = "exec <&- >&- 2>&-" }).code)
    end)

    it("lets clean-up finish its tasks, then cancels those that it left", function()
      local code = [[
        local function on_close(fn) return setmetatable({}, { __close = fn }) end
        ev.spawn(function()
          local _ <close> = on_close(function()
            ev.spawn(function()
              local _ <close> = on_close(function() print "left" end)
              ev.sleep "1h"
            end)
            ev.shield(function() ev.spawn(function() ev.sleep(0); print "awaited" end):join() end)
          end)
          ev.sleep "1h"
        end)
        ev.defer(ev.exit)
        ev.run()]]
      assert.equal("awaited\nleft\n", host.output(code, { plain = plain }))
    end)

    it("raises a test's deadlock, although a real timer is pending, and goes on", function()
      local code = [[
        ev.after(0.01, print, "real")
        print(pcall(require("evhost.testing").run, function() ev.channel():recv() end))
        ev.run()]]
      assert.matches("^false\tdeadlock: 1 task.*\nreal\n$", host.output(code, { plain = plain }))
    end)
  end)
end

describe("Ctrl-C under plain Lua", function()
  local function interrupted(code)
    local child <close> = host.start(code, { plain = true })
    child:await("ready")
    child:signal("INT")
    return child:wait()
  end

  it("interrupts an idle loop", function()
    local result = interrupted [[ev.defer(print, "ready"); ev.sleep(60)]]
    assert.matches("interrupted!", result.stderr)
  end)

  it("still interrupts code that spins", function()
    assert.matches("interrupted!", interrupted([[print "ready"; while true do end]]).stderr)
  end)

  it("goes only to a script that listens for it", function()
    local result = interrupted [[ev.signal("int", ev.stop); print "ready"; ev.run(); print "done"]]
    assert.same({ 0, "ready\ndone\n" }, { result.code, result.stdout })
  end)
end)

describe("a test", function()
  it("leaves no shutdown hook behind, and keeps those from before", function()
    local code = [[
      ev.on_shutdown(function() print "outer" end)
      require("evhost.testing").run(function() ev.on_shutdown(function() print "inner" end) end)]]
    assert.equal("outer\n", host.output(code))
  end)

  it("fails, and does not hang, if it can only sleep for ever", function()
    assert.matches(
      "deadlock",
      raised(testing.run, function()
        ev.sleep(math.huge)
      end)
    )
  end)
end)

describe("a cancelled watcher or listener", function()
  it("holds neither its callback nor its stream", function()
    local weak = setmetatable({}, { __mode = "v" })
    local function start()
      local stream = ev.pipe()
      local function callback()
        return stream
      end
      weak[1], weak[2] = stream, callback
      return ev.watch(stream, "r", callback), ev.signal("USR1", callback)
    end
    local watcher, listener = start()
    watcher:cancel()
    listener:cancel()
    loop.heap_kb()
    assert.same({}, weak)
  end)
end)

describe("a runaway task", function()
  it(
    "is stopped when its scopes nest too deep",
    virtual(function()
      local function recurse()
        ev.sleep(0)
        ev.shield(recurse)
      end
      assert.matches("over 1000 nested", raised(recurse))
    end)
  )

  it("lets timers run while it joins a finished task", function()
    local task, is_done = ev.spawn(ev.now), false
    task:join()
    ev.after(0, function()
      is_done = true
    end)
    local deadline = ev.now() + 10
    while not is_done and ev.now() < deadline do
      task:join()
    end
    assert.is_true(is_done)
  end)

  it("lets a timer in after each slow step, once it is known to be slow", function()
    local channel, steps, seen = ev.channel(math.huge), 0, {}
    local ticker <close> = ev.every(0.0005, function()
      seen[steps] = true
    end)
    ev.spawn(function()
      for _ = 1, 20 do
        loop.spin(0.002)
        steps = steps + 1
        channel:send(true)
      end
    end):join()
    ticker:cancel()
    for step = 10, 19 do
      assert.is_true(seen[step] or seen[step + 1], step)
    end
  end)
end)

describe("a finalizer", function()
  it("can make and clear timers while a test is making one", function()
    local code = [[
      local is_on, steps = true, 0
      local function litter()
        setmetatable({}, { __gc = function()
          steps = steps + 1
          if not is_on then return end
          if steps % 2 == 0 then ev.clear_timers() else ev.after(1, type, 1) end
          litter()
        end })
      end
      collectgarbage("generational", 1)
      litter()
      for i = 1, 5000 do
        require("evhost.testing").run(function()
          local padding = ("x"):rep(i % 300)
          ev.after(1, type, padding)
          if i % 2 == 0 then ev.sleep(2) end
        end)
      end
      is_on = false
      ev.clear_timers()
      print(ev.stats().timers, steps > 100)]]
    assert.equal("0\ttrue\n", host.output(code))
  end)

  it("can cancel the task that is about to start", function()
    local code = [[
      local tasks, started, cancelled = {}, 0, {}
      local function sleep(i)
        assert(not cancelled[i], "a cancelled task ran")
        started = i
        ev.sleep(0.001)
      end
      local function litter()
        setmetatable({}, { __gc = function()
          if started > 0 and tasks[started + 1] then
            cancelled[started + 1] = true
            tasks[started + 1]:cancel()
          end
          if started < #tasks - 1 then litter() end
        end })
      end
      for i = 1, 5000 do tasks[i] = ev.spawn(sleep, i) end
      collectgarbage("generational", 1)
      litter()
      ev.run()
      print(next(cancelled) ~= nil)]]
    assert.equal("true\n", host.output(code))
  end)
end)

describe("a receiver whose coroutine was closed", function()
  it(
    "is passed over",
    virtual(function()
      local channel, thread = ev.channel(), nil
      ev.on_error(function() end)
      ev.spawn(function()
        thread = coroutine.running()
        channel:recv()
      end)
      local live = ev.spawn(channel.recv, channel)
      ev.sleep(1)
      coroutine.close(thread)
      channel:send("value")
      assert.equal("value", live:join())
    end)
  )
end)
