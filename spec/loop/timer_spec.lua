local ev = require "evhost"
local loop = require "spec.support.loop"
local shell = require "spec.support.shell"
local testing = require "evhost.testing"

local virtual, raised = loop.virtual, loop.raised

describe("the timer queue", function()
  it("agrees with a sorted list", function()
    for seed = 1, 8 do
      local result = shell.run { os.getenv("EVHOST_BUILD") .. "/spec/timer_queue_property", seed }
      assert.is_true(
        tonumber(result.stdout:match("^(%d+) fired in order") or 0) > 5000,
        result.stdout
      )
    end
  end)
end)

describe("durations", function()
  local function remaining(delay)
    return testing.run(function()
      return ev.after(delay, print):info().remaining
    end)
  end

  it("are seconds or text", function()
    local cases = { ["250ms"] = 0.25, ["90s"] = 90, ["1h30m"] = 5400, ["2d"] = 172800 }
    cases["1.5h"], cases[" 1H 30M "], cases["5"], cases["1w"], cases["70ms"] =
      5400, 5400, 5, 604800, 0.07
    cases[-3], cases["-1s"], cases[math.huge], cases[1e300] = 0, 0, math.huge, math.huge
    for given, seconds in pairs(cases) do
      assert.equal(seconds, remaining(given), given)
    end
  end)

  it("raise at the caller's line when unreadable", function()
    local values = { 0 / 0, "", "soon", "5x", "1h30", "1..2s", "ms", "1e3", "1s\0", {}, true }
    for _, bad in ipairs(values) do
      local err = raised(function()
        ev.after(bad, print)
      end)
      assert.matches(
        "timer_spec.lua:%d+: bad argument #1 to 'after' %(delay must be a duration",
        err
      )
    end
    assert.matches("period must be above 0", raised(ev.every, 0, print))
    assert.matches("#2.*function expected, got nil", raised(ev.after, 1, nil))
  end)
end)

describe("ev.after #loop", function()
  it("passes its arguments, nils too", function()
    local got
    ev.after(0, function(...)
      got = table.pack(...)
    end, 1, nil, 3, nil)
    ev.run()
    assert.same({ 1, nil, 3, nil, n = 4 }, got)
  end)

  it("is never early on a busy loop, or after slow work", function()
    local early, fired = 0, 0
    local busy = ev.every(1e-5, function() end)
    ev.sleep(0.001)
    loop.spin(0.02)
    for i = 1, 300 do
      local delay, began = i * 3.7e-5, ev.now()
      ev.after(delay, function()
        early, fired = early + (ev.now() - began < delay and 1 or 0), fired + 1
        return fired == 300 and busy:cancel()
      end)
    end
    ev.run()
    assert.same({ 0, 300 }, { early, fired })
  end)

  it("waits when the delay is huge", function()
    local seen, note = loop.recorder()
    for _, delay in ipairs { 2 ^ 31, 2 ^ 63, math.maxinteger, 1e300, math.huge, "99999999999d" } do
      ev.after(delay, note, delay)
    end
    ev.sleep(0.01)
    assert.equal(6, ev.clear_timers())
    assert.same({}, seen)
  end)

  it("lives with no reference, and holds nothing once fired", function()
    local weak, fired = setmetatable({}, { __mode = "v" }), false
    weak[1] = ev.after(0.001, function()
      fired = true
    end)
    loop.heap_kb()
    ev.run()
    loop.heap_kb()
    assert.same({ true }, { fired, weak[1] })
  end)

  it("gives memory back after a crowd of timers", function()
    local before = loop.heap_kb()
    for _ = 1, 100000 do
      ev.after(0, type, 1)
    end
    ev.run()
    assert.is_true(loop.heap_kb() - before < 200)
  end)
end)

describe("timers", function()
  it(
    "fire by deadline, and in order of creation when tied",
    virtual(function()
      local seen, note = loop.recorder()
      local ticker = ev.every(1, note, "every")
      local moved = ev.after(9, note, "moved")
      for i = 1, 5 do
        ev.after(2, note, i)
      end
      ev.after(1.5, note, "early")
      moved:reset(2)
      ev.sleep(2)
      ticker:cancel()
      assert.same({ "every", "early", "every", "moved", 1, 2, 3, 4, 5 }, seen)
    end)
  )

  it(
    "can be reset while armed, once fired and once cancelled",
    virtual(function()
      local began, seen = ev.now(), {}
      local timer = ev.after(2, function()
        seen[#seen + 1] = ev.now() - began
      end)
      ev.sleep(1)
      timer:reset()
      ev.sleep(3)
      assert.is_false(timer:active())
      timer:reset(8):reset(1)
      ev.sleep(2)
      timer:reset():cancel()
      timer:reset()
      ev.sleep(20)
      assert.same({ 3, 5, 7 }, seen)
      assert.same({ remaining = 0, runs = 3, missed = 0 }, timer:info())
    end)
  )

  it(
    "can be cancelled twice, by their callback, by one due with them, or by <close>",
    virtual(function()
      local seen, note = loop.recorder()
      local ticker, victim
      ticker = ev.every(1, function()
        note "tick"
        ticker:cancel()
        ticker:cancel()
        victim:cancel()
      end)
      victim = ev.after(1, note, "victim")
      do
        local _ <close> = ev.after(1, note, "closed")
      end
      ev.sleep(5)
      assert.same({ "tick" }, seen)
    end)
  )

  it(
    "describe themselves, and are counted and listed",
    virtual(function()
      local timer = ev.every("2s", print)
      assert.matches("^timer %(every 2s, next in 2.000s%)", tostring(timer))
      assert.equal(1, ev.stats().timers)
      assert.equal(2, #ev.handles()) -- with the task that runs this spec
      timer:cancel()
      assert.matches("inactive", tostring(timer))
      assert.equal(0, ev.stats().timers)
    end)
  )

  it(
    "survive clear_timers when they are a sleep or a timeout",
    virtual(function()
      ev.after(1, ev.clear_timers)
      ev.after(2, error, "cleared")
      assert.same({ false, "timeout" }, { ev.timeout(3, ev.sleep, 4) })
    end)
  )

  it("do not keep the loop running once unreferenced", function()
    local timer <close> = ev.every(1000, print):unref()
    assert.is_false(ev.run())
    assert.is_true(timer:ref():active())
    assert.is_true(ev.run("nowait"))
  end)
end)

describe("ev.every", function()
  it(
    "does not drift",
    virtual(function()
      local began, last = ev.now(), nil
      local ticker = ev.every("100ms", function()
        last = ev.now()
        ev.sleep("30ms")
      end)
      ev.sleep("30m")
      assert.same({ 1800, 18000 }, { last - began, ticker:info().runs })
    end)
  )

  it(
    "drops and counts the ticks that are due while its callback waits",
    virtual(function()
      local ticker = ev.every(1, ev.sleep, 2.5)
      ev.sleep(9.5)
      assert.same({ remaining = 0.5, period = 1, runs = 3, missed = 6 }, ticker:info())
    end)
  )

  it("drops and counts the ticks that a held loop missed #loop", function()
    local ticker <close> = ev.every(0.01, function() end)
    loop.spin(0.055)
    ev.run("nowait")
    assert.equal(1, ticker:info().runs)
    assert.is_true(ticker:info().missed >= 4)
  end)
end)
