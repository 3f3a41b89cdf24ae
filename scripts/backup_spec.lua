-- Tests the schedule of backup.lua on the virtual clock, where a year takes a moment.
--
--   evhost "$(command -v busted)" backup_spec.lua
local ev = require "evhost"
local schedule = require "evhost.schedule"
local testing = require "evhost.testing"

local SCRIPT = debug.getinfo(1, "S").source:match "^@(.*)_spec.lua$" .. ".lua"
local berlin = assert(schedule.zone "Europe/Berlin")

-- The records of the job over `duration`, oldest first.
local function simulate(start, duration)
  return testing.run(function()
    local records = {}
    ev.on_job(function(record)
      table.insert(records, record)
    end)
    dofile(SCRIPT)
    ev.sleep(duration)
    return records
  end, { start = assert(berlin:parse(start)) })
end

describe("the backup", function()
  local snapshot, exec

  -- No command is really run, no request is sent, and nothing is logged.
  before_each(function()
    snapshot = assert:snapshot()
    exec = stub(ev, "exec", { stdout = "" })
    stub(require "evhost.http", "request", { status = 200 })
    mock(require "evhost.log", true)
  end)

  after_each(function()
    snapshot:revert()
  end)

  it("runs once each night of a year, also when the clocks change", function()
    local records, times = simulate("2030-01-01", "365d"), {}
    for _, record in ipairs(records) do
      assert.equal("ok", record.status)
      times[berlin:format(record.due, "%m-%d")] = berlin:format(record.due, "%H:%M%z")
    end
    assert.equal(365, #records)
    assert.equal("02:30+0100", times["03-30"])
    assert.equal("03:00+0200", times["03-31"]) -- that night has no 02:30
    assert.equal("02:30+0200", times["10-27"]) -- and that one has two
  end)

  it("gives up after four attempts, within ten minutes", function()
    exec.invokes(function()
      error "no space left on device"
    end)
    local records = simulate("2030-01-01", "1d")
    assert.equal(1, #records)
    assert.same({ "failed", 4 }, { records[1].status, records[1].attempt })
    assert.is_true(records[1].finished - records[1].due < 600)
  end)
end)
