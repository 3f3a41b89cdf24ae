local ev = require "evhost"
local host = require "spec.support.host"
local loop = require "spec.support.loop"
local testing = require "evhost.testing"

local virtual, raised = loop.virtual, loop.raised

describe("things that are ready together #loop", function()
  local function make_ready(note)
    local reader, writer = ev.pipe()
    local watcher, listener
    ev.after(0, note, "timer")
    watcher = ev.watch(reader, "r", function()
      note "fd"
      watcher:cancel()
    end)
    listener = ev.signal("SIGUSR1", function()
      note "signal"
      listener:cancel()
    end)
    writer:write("x")
    ev.kill(ev.pid(), "SIGUSR1")
    ev.defer(note, "defer")
    ev.spawn(note, "task")
    ev.defer(note, "second defer")
    loop.spin(0.003)
  end
  local ORDER = { "defer", "task", "second defer", "signal", "fd", "timer" }

  it("run as queue, signals, fds, timers", function()
    local seen, note = loop.recorder()
    make_ready(note)
    ev.run()
    assert.same(ORDER, seen)
  end)

  it("do so too when a slow task made them ready", function()
    local seen, note = loop.recorder()
    ev.spawn(function()
      ev.sleep(0)
      make_ready(note)
    end)
    ev.run()
    assert.same(ORDER, seen)
  end)

  it(
    "run what a timer deferred before the next timer",
    virtual(function()
      local seen, note = loop.recorder()
      ev.after(1, ev.defer, note, "deferred")
      ev.after(1, note, "timer")
      ev.sleep(2)
      assert.same({ "deferred", "timer" }, seen)
    end)
  )
end)

describe("an endless chain #loop", function()
  local function chain_of(schedule)
    return function(is_done)
      local function link()
        return is_done() or schedule(link)
      end
      link()
    end
  end
  local function task_doing(prepare)
    return function(is_done)
      ev.spawn(function()
        local step = prepare()
        while not is_done() do
          step()
        end
      end)
    end
  end
  local chains = {
    defers = chain_of(ev.defer),
    tasks = chain_of(ev.spawn),
    ["zero timers"] = chain_of(function(link)
      ev.after(0, link)
    end),
    ["zero sleeps"] = task_doing(function()
      return function()
        ev.sleep(0)
      end
    end),
    ["channel operations that never wait"] = task_doing(function()
      local channel = ev.channel(1)
      return function()
        return channel:send(1) and channel:recv()
      end
    end),
    ["reads of an always-ready stream"] = task_doing(function()
      local zeros = ev.stream(assert(io.open("/dev/zero")))
      return function()
        zeros:read(100)
      end
    end),
  }
  for name, start in pairs(chains) do
    it("of " .. name .. " starves no timer, fd or signal", function()
      local reader, writer = ev.pipe()
      local is_done = false
      start(function()
        return is_done
      end)
      local _ <close> = ev.signal("USR2", function()
        writer:write("line\n")
      end)
      ev.after(0.002, ev.kill, ev.pid(), "USR2")
      assert.equal("line", reader:read())
      is_done = true
    end)
  end
  after_each(function()
    ev.run()
  end)
end)

describe("ev.defer", function()
  it("runs first in, first out, with any number of arguments", function()
    local seen = {}
    for count = 0, 6 do
      ev.defer(function(...)
        seen[#seen + 1] = select("#", ...) .. ":" .. table.concat { ... }
      end, table.unpack({ "a", "b", "c", "d", "e", "f" }, 1, count))
    end
    ev.defer(function(...)
      seen[#seen + 1] = select("#", ...)
    end, table.unpack({}, 1, 5000))
    ev.run()
    assert.same({ "0:", "1:a", "2:ab", "3:abc", "4:abcd", "5:abcde", "6:abcdef", 5000 }, seen)
  end)

  it("makes no coroutine for a callback that never waits", function()
    local threads, count = {}, 0
    for _ = 1, 1000 do
      ev.defer(function()
        local thread = coroutine.running()
        count, threads[thread] = count + (threads[thread] and 0 or 1), true
      end)
    end
    ev.run()
    assert.is_true(count <= 2)
  end)
end)

describe("ev.run #loop", function()
  it("returns on ev.stop, and can be called again", function()
    local seen, note = loop.recorder()
    ev.after(0, ev.stop)
    ev.after(0.002, note, "later")
    assert.is_true(ev.run())
    assert.same({}, seen)
    assert.is_false(ev.run())
    assert.same({ "later" }, seen)
  end)

  it("with 'once' waits for one event, and with 'nowait' for none", function()
    local seen, note = loop.recorder()
    local _ <close> = ev.after(1000, note, "never")
    local first = ev.after(1000, note, "first")
    ev.run("nowait")
    assert.same({}, seen)
    first:reset(0.002)
    ev.run("once")
    assert.same({ "first" }, seen)
  end)

  it("refuses to be called from a callback, or with an unknown mode", function()
    ev.defer(ev.run)
    assert.matches("cannot be called from a task or a callback", raised(ev.run))
    assert.matches("invalid option 'twice'", raised(ev.run, "twice"))
  end)

  it("raises an uncaught error as it is, and keeps the rest for later", function()
    local seen, note = loop.recorder()
    local err = {}
    ev.after(0, error, err)
    ev.after(0, note, "next")
    assert.equal(err, raised(ev.run))
    ev.run()
    assert.same({ "next" }, seen)
  end)

  it("is the same module when it is loaded again", function()
    package.loaded.evhost = nil
    assert.equal(ev, (require "evhost"))
  end)
end)

describe("ev.on_error", function()
  it(
    "gets the error with the traceback of where it began, and may wait",
    virtual(function()
      local seen = {}
      ev.on_error(function(err, traceback)
        ev.sleep(1)
        seen = { err, traceback }
      end)
      local function culprit()
        error("boom", 0)
      end
      ev.spawn(ev.timeout, 5, ev.group, function(group)
        group:spawn(ev.shield, function()
          culprit()
        end)
      end)
      ev.sleep(2)
      assert.equal("boom", seen[1])
      assert.matches("culprit", seen[2])
    end)
  )

  it("does not get its own errors", function()
    local result = host.run [[
      ev.on_error(function() error("in the handler") end)
      ev.defer(error, "first")]]
    assert.equal(1, result.code)
    assert.matches("first.*in the handler", result.stderr)
  end)
end)

describe("an idle loop #loop", function()
  it("does not wake, with only a signal, a far timer and a quiet fd", function()
    local shell = require "spec.support.shell"
    local child <close> = host.start [[
      ev.signal("HUP", print); ev.after("1h", print)
      reader, writer = ev.pipe(); ev.watch(reader, "r", print)
      ev.after(0.05, print, "idle")]]
    child:await("idle")
    local function switches()
      local status = shell.read(("/proc/%d/status"):format(child.pid))
      return status:find("State:%s+S")
        and tonumber(status:match("\nvoluntary_ctxt_switches:%s+(%d+)"))
    end
    local before = shell.eventually(switches)
    require("socket").sleep(1.3)
    assert.equal(before, switches())
  end)
end)

describe("the virtual clock", function()
  it("passes a year at once, and returns the function's results", function()
    local days, time = testing.run(function()
      local ticker = ev.every("1d", function() end)
      ev.sleep("365d")
      return ticker:info().runs, ev.time()
    end, { start = 1000 })
    assert.same({ 365, 1000 + 365 * 86400 }, { days, time })
  end)

  it("cancels what is left, raises errors, and gives the real clock back", function()
    local real <close> = ev.after(1000, error, "real timers stand still")
    local task
    assert.equal(
      "boom",
      raised(testing.run, function()
        ev.every(1, function() end)
        task = ev.spawn(ev.sleep, math.huge)
        ev.after(5000, error, "boom", 0)
        ev.sleep(math.huge)
      end)
    )
    assert.equal("cancelled", task:status())
    assert.same({ real }, ev.handles())
    assert.is_true(math.abs(ev.time() - os.time()) < 5)
  end)

  it(
    "steps the wall clock alone",
    virtual(function()
      local began = ev.now()
      testing.set_time(500)
      ev.sleep(10)
      assert.same({ 510, 10 }, { ev.time(), ev.now() - began })
    end)
  )

  it(
    "does not jump while an fd is ready",
    virtual(function()
      local reader, writer = ev.pipe()
      ev.after(1, writer.write, writer, "line\n")
      assert.same({ true, "line" }, { ev.timeout(2, reader.read, reader) })
    end)
  )

  it("names its misuses", function()
    assert.matches("did you mean 'start'", raised(testing.run, print, { strat = 1 }))
    assert.matches("only inside testing.run", raised(testing.set_time, 1))
    assert.matches(
      "already in use",
      raised(testing.run, function()
        testing.run(print)
      end)
    )
  end)
end)
