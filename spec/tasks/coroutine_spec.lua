local ev = require "evhost"
local host = require "spec.support.host"
local internal = require "evhost.internal"
local loop = require "spec.support.loop"
local shell = require "spec.support.shell"

local virtual, raised = loop.virtual, loop.raised

local function drain(source)
  return coroutine.wrap(function()
    for value in source.recv, source do
      coroutine.yield(value)
    end
  end)
end

describe("a coroutine of the script's own", function()
  for _, plain in ipairs { false, true } do
    it("can wait, at any depth" .. (plain and " under plain Lua" or ""), function()
      local code = [[
        local function count(depth)
          return coroutine.wrap(function()
            if depth > 0 then for n in count(depth - 1) do coroutine.yield(n) end return end
            for n = 1, 3 do ev.sleep(0.001) coroutine.yield(ev.exec { "echo", n }.stdout) end
          end)
        end
        ev.spawn(function() for n in count(20) do io.write(n) end end)
        ev.run()]]
      assert.equal("1\n2\n3\n", host.output(code, { plain = plain }))
    end)
  end

  it("behaves as in Lua itself when it never waits", function()
    local path = shell.write(
      shell.folder() .. "/same.lua",
      [[
      local function show(...) print(select("#", ...), ...) end
      local function try()
        local co = coroutine.create(function(...) show(coroutine.yield(...)) return nil, 2 end)
        show(coroutine.resume(co, 1, nil)) show(coroutine.resume(co, nil, 3, nil))
        show(coroutine.resume(co)) show(coroutine.resume(coroutine.running()))
        show(pcall(coroutine.wrap(function()
          local _ <close> = setmetatable({}, { __close = function(_, e) show("closed", e) end })
          error "boom"
        end)))
        local done = coroutine.wrap(function() end) done()
        show(pcall(function() done() end)) show((pcall(coroutine.wrap, 1)))
        show(select("#", coroutine.wrap(table.unpack)({}, 1, 5000)))
        local function forever() return coroutine.wrap(forever)() end
        show((pcall(forever)))
      end
      if ... then local ev = require "evhost" ev.spawn(try):join() else try() end]]
    )
    local expected = shell.run { "lua5.4", path }
    assert.same({ 0, "" }, { expected.code, expected.stderr })
    assert.same(expected, shell.run { "lua5.4", path, "in a task" })
  end)

  it(
    "gets the values of channels, and gives its own",
    virtual(function()
      local first, second, seen = ev.channel(), ev.channel(), {}
      ev.spawn(coroutine.wrap(function()
        local _ <close> = second
        for value in drain(first) do
          second:send(value * 2)
        end
      end))
      ev.spawn(function()
        local _ <close> = first
        for value = 1, 3 do
          loop.heap_kb()
          first:send(value)
        end
      end)
      for value in drain(second) do
        seen[#seen + 1] = value
      end
      assert.same({ 2, 4, 6 }, seen)
    end)
  )

  it(
    "is reached by timeouts from outside, and can have its own",
    virtual(function()
      local seen, note = loop.recorder()
      local generator = coroutine.wrap(function()
        local _ <close> = loop.on_close(function()
          note "closed"
        end)
        coroutine.yield(ev.timeout(1, ev.sleep, 2))
        ev.sleep(100)
      end)
      assert.same({ false, "timeout" }, { generator() })
      assert.same({ false, "timeout" }, { ev.timeout(1, generator) })
      assert.same({ "closed" }, seen)
    end)
  )

  it(
    "cannot yield out of a timeout",
    virtual(function()
      local err = raised(coroutine.wrap(ev.timeout), 1, coroutine.yield)
      assert.matches("attempt to yield out of ev.timeout", err)
      ev.sleep(2)
    end)
  )

  it(
    "cannot be resumed by a second task while it waits",
    virtual(function()
      local channel = ev.channel()
      local inner = drain(channel)
      local outer = coroutine.wrap(function()
        return (inner())
      end)
      local task = ev.spawn(outer)
      ev.sleep(1)
      assert.matches("waiting in another task", raised(inner, "stray"))
      assert.matches("waiting in another task", raised(outer, "stray"))
      channel:send "real"
      assert.equal("real", task:join())
    end)
  )

  for closed = 1, 3 do
    it(
      "fails its task alone if level " .. closed .. " is closed in a wait",
      virtual(function()
        local threads, channel = {}, ev.channel()
        local function descend()
          threads[#threads + 1] = coroutine.running()
          return #threads < 3 and coroutine.wrap(descend)() or ev.timeout(9, channel.recv, channel)
        end
        local task = ev.spawn(descend)
        ev.sleep(1)
        coroutine.close(threads[closed])
        threads = nil
        loop.heap_kb()
        ev.spawn(channel.send, channel, 1)
        assert.matches("coroutine of a waiting task was closed", raised(task.join, task))
      end)
    )
  end

  it("is closed with a run that is stopped by force", function()
    local seen, note = loop.recorder()
    local function guarded(name, fn, ...)
      local _ <close> = loop.on_close(function()
        note(name)
      end)
      fn(...)
    end
    local inner = coroutine.wrap(guarded)
    local outcome, where = internal.contain(0.01, guarded, "outer", inner, "inner", loop.spin, 1e9)
    assert.same({ "timeout", { "inner", "outer" } }, { outcome, seen })
    assert.matches("spin", where)
  end)
end)

describe("a stray coroutine.yield", function()
  it(
    "is an error at its line, which unwinds as any other",
    virtual(function()
      local began = ev.now()
      local outcome, err = internal.contain(nil, function()
        local _ <close> = loop.on_close(function()
          ev.sleep(1)
        end)
        coroutine.yield(1)
      end)
      assert.same({ "failed", 1 }, { outcome, ev.now() - began })
      assert.matches("coroutine_spec.lua:%d+: coroutine.yield was called outside", err)
    end)
  )

  it("fails the run alone if it is Lua's own", function()
    local code = [[
      local yield = coroutine.yield
      local ev, contain = require "evhost", require("evhost.internal").contain
      print((contain(nil, yield)), (contain(nil, coroutine.wrap(ev.shield), yield)))]]
    assert.equal("failed\tfailed\n", shell.run({ "lua5.4", "-e", code }).stdout)
  end)
end)

describe("a debug hook", function()
  it("is put back after the warning about code that holds the loop", function()
    local result = host.run [[
      local function hook() end
      debug.sethook(hook, "", 1000)
      local deadline = ev.now() + 1.4
      repeat until ev.now() > deadline
      local now, _, count = debug.gethook()
      print(now == hook, count)]]
    assert.matches("held the loop", result.stderr)
    assert.equal("true\t1000\n", result.stdout)
  end)
end)
