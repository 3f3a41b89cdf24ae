local socket = require "socket"
local states = require "spec.support.state"
local witness = require "spec.support.witness"

local SCRIPT = witness.HELPERS
  .. [[
  local function job(name, options, fn)
    options.name, options.every, options.keep, options.run = name, "5ms", math.huge, witnessed(fn)
    ev.job(options)
  end
  local retry = { times = 2, backoff = "1ms" }
  job("quick", {}, nothing)
  job("all", { catch_up = "all", max_late = "100ms" }, nothing)
  job("none", { catch_up = "none" }, nothing)
  job("slow", {}, function() ev.sleep("8ms") end)
  job("retried", { retry = retry }, function(run) ev.sleep("2ms") assert(run.attempt > 1) end)
  job("child", { retry = retry }, function() ev.exec { "true" } end)
  ready()
  print "ready"
]]

describe("a host that is killed 200 times #slow", function()
  it("starts no attempt twice, and leaves no occurrence unaccounted for", function()
    local state <close> = states.sqlite()
    math.randomseed(4)
    for kill = 1, 200 do
      local child = state:start(SCRIPT)
      -- One in four dies as it starts, perhaps while it makes the file or recovers it.
      if kill % 4 ~= 1 then
        child:await("ready")
      end
      socket.sleep(math.random() * 0.015)
      child:signal("KILL")
      assert.equal(137, child:wait().code, child:stderr())
    end
    state:output(SCRIPT .. "ev.sleep(0.1)")

    local periods = {}
    for _, name in ipairs { "quick", "all", "none", "slow", "retried", "child" } do
      periods[name] = 0.005
    end
    local counts = witness.check(state, periods)
    assert.is_true(counts.ok > 0 and counts.failed > 0 and counts.interrupted > 0)
    local opened <close> = state:open()
    assert.same({ { integrity_check = "ok" } }, opened.db:execute "PRAGMA integrity_check")
  end)
end)
