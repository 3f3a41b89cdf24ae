local ev = require "evhost"
local host = require "spec.support.host"
local internal = require "evhost.internal"
local loop = require "spec.support.loop"
local shell = require "spec.support.shell"

local virtual, raised = loop.virtual, loop.raised

describe("an error in what a job's hook started", function()
  for _, plain in ipairs { false, true } do
    it("is logged, and ends that alone" .. (plain and " under plain Lua" or ""), function()
      local code = [[
        local ticker
        local function hook()
          ticker = ev.every(0.001, error, "in a ticker")
          ev.defer(error, "in a deferred call")
          coroutine.yield()
        end
        ev.job { name = "j", every = "1000d", run = function() end, on_success = hook }:trigger()
        repeat ev.sleep(0.005) until ticker and not ticker:active()
        os.exit(0, true)]]
      local result = host.run(code, { plain = plain, env = { EVHOST_STATE = "memory" } })
      assert.equal(0, result.code, result.stderr)
      for _, message in ipairs { "in a ticker", "in a deferred call", "yield was called" } do
        assert.equal(1, select(2, result.stderr:gsub(message, "")), result.stderr)
      end
    end)
  end
end)

describe("ev.detach", function()
  it("starts a task that outlives its run, and whose error is only logged", function()
    local result = host.run [[
      local go, task = ev.channel()
      print((require("evhost.internal").contain(nil, function()
        task = ev.detach(function(word) go:recv() print(word) ev.after(0, error, "boom") end, "on")
      end)))
      go:close()]]
    assert.same({ 0, "ok\non\n" }, { result.code, result.stdout })
    assert.matches("error boom", result.stderr)
  end)

  it("is as ev.spawn at the top level", function()
    assert.equal(1, host.run("ev.detach(error, 'boom')").code)
  end)

  it("is still ended by a test", function()
    local task
    virtual(function()
      task = select(2, internal.contain(nil, ev.detach, ev.sleep, 5))
      ev.sleep(1)
      assert.equal("running", task:status())
    end)()
    assert.equal("cancelled", task:status())
  end)
end)

describe("a task's traceback", function()
  it(
    "says where it waits, through its coroutines, while it runs",
    virtual(function()
      local function inner()
        ev.sleep(2)
      end
      local task = ev.spawn(function()
        coroutine.wrap(inner)()
      end)
      assert.is_nil(task:traceback())
      ev.sleep(1)
      local line = debug.getinfo(inner).linedefined
      local pattern = "^stack traceback:.*sleep.*failure_spec.lua:%d:.*failure_spec.lua:%d:"
      assert.matches(pattern:format(line + 1, line + 4), task:traceback())
      task:join()
      assert.is_nil(task:traceback())
    end)
  )

  it("is listed for all that wait, with how long", function()
    local output = host.output [[
      local function list()
        local tasks, count = require("evhost.internal").waiting_tasks(3)
        table.sort(tasks, function(a, b) return a.waited > b.waited end)
        for _, task in ipairs(tasks) do print(task.kind, task.traceback:match "lua:(%d+):") end
        print(count, tasks[1].waited - tasks[2].waited >= 0.019)
        os.exit(0)
      end
      ev.spawn(function() ev.sleep(9) end)
      ev.sleep(0)
      ev.after(0.02, function() ev.after(0.02, list) ev.sleep(9) end)
      ev.sleep(0.03) ev.sleep(9)]]
    assert.matches("^task\t8\n", output)
    assert.matches("\ntimer\t10\n", output)
    assert.matches("\nmain chunk\t11\n", output)
    assert.matches("\n3\ttrue\n$", output)
  end)
end)

describe("a surplus argument", function()
  it(
    "raises in each call, and points to ev.timeout",
    virtual(function()
      local log = require "evhost.log"
      local task, timer = ev.spawn(ev.sleep, 9), ev.after(9, type)
      local channel, semaphore = ev.channel(), ev.semaphore(1)
      local server <close> = assert(ev.listen("127.0.0.1:0", type))
      local child <close> = assert(ev.process { "cat" })
      local follower <close> = ev.follow(shell.write(shell.folder() .. "/log", ""))
      local calls = {
        { channel.send, channel, 1 },
        { ev.select, channel },
        { timer.reset, timer, 1 },
        { child.kill, child, 0 },
        { ev.sleep, 1 },
        { ev.channel, 1 },
        { ev.semaphore, 1 },
        { ev.cancelled, "x" },
        { ev.signal, "SIGUSR1", type },
        { ev.kill, ev.pid(), 0 },
        { ev.exit, 0 },
        { ev.on_error, type },
        { ev.on_shutdown, type },
        { ev.secret, "never used" },
        { ev.exec, { "true" } },
        { ev.process, { "true" } },
        { ev.follow, "x", {} },
        { log.info, "x", {} },
        { log.escape, "x" },
        { log.set_format, "text" },
      }
      for object, names in pairs {
        [ev] = "now time pid stats handles stop clear_timers",
        [task] = "join status traceback cancel active ref unref",
        [timer] = "info",
        [channel] = "recv close",
        [semaphore] = "acquire",
        [semaphore:acquire()] = "release",
        [server] = "address close",
        [child] = "wait",
        [follower] = "close",
      } do
        for name in names:gmatch "%S+" do
          calls[#calls + 1] = { object[name], object ~= ev and object or nil }
        end
      end
      for _, call in ipairs(calls) do
        call[#call + 1] = 0.1
        assert.matches("too many arguments.*ev%.timeout", raised(table.unpack(call)))
      end
    end)
  )

  it(
    "is not what a `for`, a <close> or a trailing nil passes",
    virtual(function()
      local channel, sum = ev.channel(3), 0
      raised(function()
        local _ <close> = channel
        local _ <close> = ev.after(1, error)
        local _ <close> = ev.semaphore(1):acquire(nil)
        channel:send(0.5, nil)
        channel:send(2)
        error "on purpose"
      end)
      for value in channel.recv, channel do
        sum = sum + value
      end
      ev.sleep(2)
      assert.equal(2.5, sum)
    end)
  )
end)
