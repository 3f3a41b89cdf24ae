-- evhost.testing as a user's spec meets it. loop_spec.lua has the virtual clock itself.
local ev = require "evhost"
local testing = require "evhost.testing"

describe("testing.run", function()
  it("takes a script that ends with ev.run(), and then gives ev.run back", function()
    local run, ticks = ev.run, 0
    testing.run(function()
      ev.every("1h", function()
        ticks = ticks + 1
      end)
      ev.run()
      assert.error_matches(function()
        ev.run "once"
      end, "let time pass with ev.sleep")
      ev.sleep "150m"
    end)
    assert.equal(2, ticks)
    assert.equal(run, ev.run)
  end)

  it("takes date-times", function()
    testing.run(function()
      assert.equal(1798761600, ev.time())
      testing.set_time "2027-01-01T02:00+01:00"
      assert.equal(1798765200, ev.time())
    end, { start = "2027-01-01T00:00Z" })
  end)

  it("refuses a bad start at the caller's line", function()
    for start, message in pairs { ["2027-02-29"] = "bad date", [math.huge] = "must be a Unix" } do
      local _, problem = pcall(function()
        testing.run(print, { start = start })
      end)
      assert.matches("testing_spec.lua:%d+: testing.run: option 'start'.* " .. message, problem)
    end
  end)
end)
