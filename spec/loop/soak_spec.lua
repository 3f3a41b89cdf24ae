local host = require "spec.support.host"
local json = require "evhost.json"
local shell = require "spec.support.shell"

local SECONDS = tonumber(os.getenv("SOAK_SECONDS")) or 6

describe("a host that is kept busy #slow", function()
  local samples = {}

  setup(function()
    local state = shell.folder() .. "/state.db"
    local result =
      shell.run { host.path, "--state", state, "spec/support/soak.lua", SECONDS, state }
    assert.equal(0, result.code, result.stderr:sub(-3000))
    for line in result.stdout:gmatch("[^\n]+") do
      samples[#samples + 1] = json.decode(line)
    end
    if os.getenv("SOAK_SECONDS") then
      print(result.stdout)
    end
  end)

  -- The first quarter is for warming up. The least of a stretch leaves out what was in flight.
  local function growth(field)
    local function least(first, last)
      local value = math.huge
      for i = first, last do
        value = math.min(value, samples[i][field])
      end
      return value
    end
    return least(16, 20) - least(6, 10)
  end

  it("goes on with every kind of work", function()
    for _, what in ipairs { "timers", "tasks", "children", "sockets", "requests", "runs" } do
      assert(samples[20].done[what] > samples[10].done[what], what .. " have stopped")
    end
  end)

  it("keeps its Lua heap, its fds and its state file flat", function()
    assert.is_true(growth("heap_kb") < 100, "heap: " .. growth("heap_kb"))
    assert.is_true(growth("fds") < 12, "fds: " .. growth("fds"))
    assert.is_true(growth("state_kb") < 200, "state: " .. growth("state_kb"))
    assert.is_true(samples[20].journal_kb < 20000, "journal: " .. samples[20].journal_kb)
  end)

  -- ASan holds freed memory back, and has a leak check of its own.
  if not os.getenv("EVHOST_SANITIZE") then
    it("keeps its resident memory flat", function()
      assert.is_true(growth("resident_kb") < 4000, "resident: " .. growth("resident_kb"))
    end)
  end
end)
