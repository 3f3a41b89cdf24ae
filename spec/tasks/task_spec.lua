local ev = require "evhost"
local host = require "spec.support.host"
local loop = require "spec.support.loop"

local virtual, raised = loop.virtual, loop.raised

describe("a task", function()
  it(
    "starts once its creator waits, and gives its results to every join",
    virtual(function()
      local task = ev.spawn(function(...)
        ev.sleep(1)
        return ...
      end, 1, nil, 3)
      assert.equal("pending", task:status())
      ev.sleep(0)
      assert.equal("running", task:status())
      assert.same({ 1, nil, 3, n = 3 }, table.pack(task:join()))
      assert.same({ 1, nil, 3, n = 3 }, table.pack(task:join()))
      assert.equal("done", task:status())
      assert.equal(0, select("#", ev.spawn(function() end):join()))
    end)
  )

  it(
    "raises its error in a join that waits",
    virtual(function()
      local err = {}
      local task = ev.spawn(error, err)
      assert.equal(err, raised(task.join, task))
      assert.equal("failed", task:status())
    end)
  )

  it("has an uncaught error when no join waits", function()
    ev.spawn(error, "boom")
    assert.equal("boom", raised(ev.sleep, 1))
  end)

  it(
    "never starts if it is cancelled first",
    virtual(function()
      local task = ev.spawn(error, "started")
      task:cancel()
      assert.same({ nil, "cancelled" }, { task:join() })
    end)
  )

  it(
    "cannot join itself",
    virtual(function()
      local task
      task = ev.spawn(function()
        return raised(task.join, task)
      end)
      assert.matches("cannot join itself", task:join())
    end)
  )

  it("leaves the timer queue when cancelled, so the loop can end", function()
    local task = ev.spawn(ev.sleep, 1000)
    ev.defer(task.cancel, task)
    ev.run()
    assert.same({ "cancelled", 0 }, { task:status(), ev.stats().tasks })
  end)

  it("does not keep the loop running once unreferenced", function()
    local task = ev.spawn(ev.sleep, 1000):unref()
    ev.run()
    assert.equal("running", task:status())
    task:cancel()
    task:join()
  end)

  it(
    "finds no stale handler on a coroutine that was cancelled inside xpcall",
    virtual(function()
      local handled = 0
      for _ = 1, 3 do
        local task = ev.spawn(xpcall, ev.sleep, function()
          handled = handled + 1
        end, 10)
        ev.sleep(1)
        task:cancel()
        task:join()
        assert.equal("plain", raised(task.join, ev.spawn(error, "plain")))
      end
      assert.equal(3, handled)
    end)
  )
end)

describe("cancellation", function()
  it(
    "is raised at every later wait, even one that need not wait",
    virtual(function()
      local seen, note = loop.recorder()
      local channel = ev.channel(1)
      local task = ev.spawn(function()
        note(ev.cancelled(raised(ev.sleep, 10)))
        note(ev.cancelled(raised(channel.send, channel, 1)))
        note(tostring(raised(ev.sleep, 0)))
        ev.sleep(0)
      end)
      ev.after(1, task.cancel, task)
      assert.same({ nil, "cancelled" }, { task:join() })
      assert.same({ true, true, "cancelled" }, seen)
      assert.is_false(ev.cancelled("cancelled"))
    end)
  )

  it(
    "runs <close> handlers, which can wait behind a shield",
    virtual(function()
      local began = ev.now()
      local task = ev.spawn(function()
        local _ <close> = loop.on_close(function()
          ev.shield(ev.sleep, 3)
        end)
        ev.sleep(100)
      end)
      ev.after(1, task.cancel, task)
      task:join()
      assert.same({ "cancelled", 4 }, { task:status(), ev.now() - began })
    end)
  )

  it(
    "lets a timeout work inside a shield",
    virtual(function()
      assert.same(
        { true, false, "timeout" },
        { ev.timeout(1, ev.shield, ev.timeout, 5, ev.sleep, 9) }
      )
    end)
  )

  it("abandons a task that swallows 100, with a traceback", function()
    local result = host.run [[
      local swallowed = 0
      local task = ev.spawn(function()
        local _ <close> = setmetatable({}, { __close = function() print "closed" end })
        ev.group(function(group)
          group:spawn(ev.sleep, 1000)
          while true do pcall(ev.sleep, 1); swallowed = swallowed + 1 end
        end)
      end)
      ev.defer(task.cancel, task)
      print(task:join())
      print(swallowed)]]
    assert.same({ 0, "closed\nnil\tcancelled\n100\n" }, { result.code, result.stdout })
    assert.matches("abandoned a task.*script.lua:6", result.stderr)
  end)

  it("ends a host whose main chunk swallows 100", function()
    local result = host.run "ev.timeout(0, function() while true do pcall(ev.sleep, 1) end end)"
    assert.equal(1, result.code)
    assert.matches("abandoned", result.stderr)
  end)
end)

describe("ev.timeout", function()
  it(
    "returns like pcall, but passes other errors through",
    virtual(function()
      assert.same({ true, 2, 3 }, { ev.timeout(1, select, 2, 1, 2, 3) })
      assert.same({ false, "timeout" }, { ev.timeout("1s", ev.sleep, 2) })
      assert.equal("boom", raised(ev.timeout, 1, error, "boom"))
      ev.sleep(5)
    end)
  )

  it(
    "nests, and the one that expired reports it",
    virtual(function()
      assert.same({ true, false, "timeout" }, { ev.timeout(5, ev.timeout, 1, ev.sleep, 9) })
      assert.same({ false, "timeout" }, { ev.timeout(1, ev.timeout, 5, ev.sleep, 9) })
      assert.same({ false, "timeout" }, { ev.timeout(1, ev.timeout, 1, ev.sleep, 9) })
    end)
  )

  it(
    "can expire any number of times in one task",
    virtual(function()
      for _ = 1, 300 do
        assert.is_false(ev.timeout(1, ev.sleep, 2))
      end
    end)
  )

  it("stops a loop that never needs to wait #loop", function()
    local channel = ev.channel(1)
    assert.is_false(ev.timeout(0.005, function()
      while channel:send(1) do
        channel:recv()
      end
    end))
  end)
end)

describe("ev.group", function()
  it(
    "returns its body's results when all its tasks have ended",
    virtual(function()
      local began = ev.now()
      local result = ev.group(function(group)
        group:spawn(function()
          ev.sleep(2)
          group:spawn(ev.sleep, 3)
        end)
        return "result"
      end)
      assert.same({ "result", 5 }, { result, ev.now() - began })
    end)
  )

  it(
    "cancels the rest on the first error, waits for them, and raises it",
    virtual(function()
      local seen, note = loop.recorder()
      assert.equal(
        "first",
        raised(ev.group, function(group)
          group:spawn(function()
            local _ <close> = loop.on_close(function()
              ev.shield(ev.sleep, 1)
              note "cleaned up"
            end)
            ev.sleep(100)
          end)
          group:spawn(error, "first")
          ev.sleep(100)
          note "the body went on"
        end)
      )
      assert.same({ "cleaned up" }, seen)
    end)
  )

  it(
    "cancels its tasks when its body fails or is cancelled",
    virtual(function()
      local task
      local function start(group)
        task = group:spawn(ev.sleep, 100)
      end
      assert.is_false(ev.timeout(1, ev.group, start))
      assert.equal("cancelled", task:status())
      assert.equal(
        "body",
        raised(ev.group, function(group)
          start(group)
          ev.sleep(1)
          error("body", 0)
        end)
      )
      assert.equal("cancelled", task:status())
    end)
  )

  it(
    "can be cancelled quietly, and takes no task once it has ended",
    virtual(function()
      local kept
      ev.group(function(group)
        kept = group
        group:spawn(group.cancel, group)
        ev.sleep(math.huge)
      end)
      assert.matches("the group has ended", raised(kept.spawn, kept, print))
    end)
  )
end)

describe("a wait where Lua cannot yield", function()
  local places = {
    ["a C function that cannot yield"] = function()
      table.sort({ 1, 2 }, function()
        ev.sleep(0.001)
      end)
    end,
    ["a C function"] = function()
      string.gsub("x", "x", function()
        coroutine.wrap(ev.sleep)(0.001)
      end)
    end,
  }
  for cause, wait in pairs(places) do
    it("names " .. cause .. " in a task, and works in the main chunk", function()
      assert.matches("cannot wait inside " .. cause, ev.spawn(raised, wait):join())
      wait()
      assert.is_false(ev.run())
    end)
  end

  it("names a finalizer", function()
    local err
    setmetatable({}, {
      __gc = function()
        err = raised(ev.sleep, 0)
      end,
    })
    loop.heap_kb()
    assert.matches("cannot wait inside a finalizer", err)
  end)

  it(
    "leaves no waiter behind",
    virtual(function()
      local channel = ev.channel(1)
      raised(table.sort, { 1, 2 }, function()
        channel:recv()
      end)
      channel:send("kept")
      assert.equal("kept", channel:recv())
    end)
  )
end)

describe("a script that meddles with a task's coroutine", function()
  it(
    "hands no stray value to a wait by resuming it",
    virtual(function()
      local thread
      local channel = ev.channel()
      local task = ev.spawn(function()
        thread = coroutine.running()
        return channel:recv()
      end)
      ev.sleep(1)
      coroutine.resume(thread, "stray")
      channel:send("real")
      coroutine.resume(thread, "stray")
      assert.equal("real", task:join())
    end)
  )

  it(
    "gets an error for closing it",
    virtual(function()
      local thread
      local task = ev.spawn(ev.timeout, 5, function()
        thread = coroutine.running()
        ev.channel():recv()
      end)
      ev.sleep(1)
      coroutine.close(thread)
      loop.heap_kb()
      assert.matches("coroutine of a waiting task was closed", raised(task.join, task))
    end)
  )

  it(
    "gets an error for yielding it",
    virtual(function()
      local task = ev.spawn(coroutine.yield, 1)
      assert.matches("coroutine.yield was called outside", raised(task.join, task))
    end)
  )
end)

describe("a deadlock", function()
  it("is reported with tracebacks and exit 1", function()
    local result = host.run "ev.spawn(function()\n ev.channel():recv() end)\n ev.channel():send(1)"
    assert.equal(1, result.code)
    assert.matches("deadlock: 2 tasks wait.*script.lua:3.*script.lua:2", result.stderr)
  end)

  it("is raised once under plain Lua", function()
    local channel = ev.channel()
    ev.spawn(channel.recv, channel)
    assert.matches("deadlock: 1 task waits", raised(ev.run))
    assert.is_false(ev.run())
    assert.matches("the main chunk", raised(channel.recv, channel))
  end)

  it("is not reported while an unreferenced timer can end it", function()
    local channel = ev.channel()
    ev.after(0.002, channel.send, channel, "late"):unref()
    assert.equal("late", channel:recv())
  end)
end)

describe("an owner", function()
  local contain = require("evhost.internal").contain

  it(
    "waits for its tasks and deferred calls, and ends its handles",
    virtual(function()
      local began, ticker = ev.now(), nil
      local outcome, result = contain(nil, function()
        ticker = ev.every(1, ev.sleep, 50)
        ev.defer(ev.spawn, ev.sleep, 3)
        return "result"
      end)
      assert.same(
        { "ok", "result", 3, false },
        { outcome, result, ev.now() - began, ticker:active() }
      )
    end)
  )

  it(
    "fails with an error from a task or a callback",
    virtual(function()
      local outcome, err = contain(nil, function()
        ev.after(1, error, "boom")
        ev.sleep(5)
      end)
      assert.same({ "failed", "boom" }, { outcome, err })
      assert.equal("timeout", contain(1, ev.sleep, 2))
    end)
  )

  it(
    "says where it was waiting as its time ran out",
    virtual(function()
      local function wait()
        ev.sleep(2)
      end
      local outcome, traceback = contain(1, pcall, wait)
      assert.equal("timeout", outcome)
      assert.matches("task_spec.lua:" .. debug.getinfo(wait).linedefined + 1 .. ":", traceback)
    end)
  )

  it("stops code that spins past its time, through pcall, sort and coroutines", function()
    local function spin()
      loop.spin(math.huge)
    end
    local function stubbornly(...)
      repeat
        local ok = pcall(...)
      until ok
    end
    for _, body in ipairs {
      { spin },
      { stubbornly, spin },
      { table.sort, { 1, 2 }, spin },
      { stubbornly, table.sort, { 1, 2 }, spin },
      { coroutine.wrap(stubbornly), spin },
      { coroutine.resume, coroutine.create(coroutine.wrap(stubbornly)), spin },
    } do
      local is_closed = false
      local outcome = contain(0.01, function()
        local _ <close> = loop.on_close(function()
          is_closed = true
        end)
        body[1](table.unpack(body, 2))
      end)
      assert.same({ "timeout", true }, { outcome, is_closed })
    end
  end)
end)
