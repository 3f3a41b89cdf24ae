-- State that earlier releases wrote. A new format adds a fixture, and keeps the old ones.
local fixtures = require "spec.support.fixtures"
local hash = require "evhost.storage.hash"
local states = require "spec.support.state"

local SCRIPT = [[
  ev.job { name = "nightly", cron = "30 2 * * *", tz = "Europe/Berlin", jitter = "10m",
    run = function(run) run:log("after", run.state.runs) end }
  ev.job { name = "paused", every = "1h", run = error }
  ev.job { name = "past", at = 1000000000, run = error }
  ev.job { name = "waiting", at = 4000000000, retry = 1, run = nothing }
  ev.job { name = "running", at = 4000000000, run = error }
  ev.job { name = "new", cron = "@reboot", run = nothing }
  print("answer", table.unpack(ev.store("settings"):get("answer")))]]

describe("state of format 1", function()
  for _, kind in ipairs { "sqlite", "postgres" } do
    it("is read, and carried on, in " .. kind, function()
      local state <close> = states.at(fixtures.restore("state-1", kind), "fixture")
      local nightly, past, paused, running, waiting = table.unpack(state:ask("jobs"))
      assert.same({ "30 2 * * *", "Europe/Berlin" }, { nightly.cron, nightly.zone })
      assert.same({ "ok", "run 1\n" }, { nightly.last.status, state:history("nightly")[1].output })
      assert.same({ 1000000000, { "missed" } }, { past.at, past.recent })
      assert.same({ 3600, true }, { paused.every, paused.paused })
      assert.same(
        { "interrupted", "half way\n" },
        { running.last.status, state:history("running")[1].output }
      )
      assert.same({ "refused", "number" }, { waiting.last.error, type(waiting.retry) })

      local child = state:start(SCRIPT)
      child:await("answer\t42\té")
      child:await("%[nightly%] after 1\n")
      state:await("nightly", "^ok, missed, ok")
      state:await("waiting", "^failed, ok #2$")
      state:await("new", "^ok$")
      assert.equal("interrupted", state:summary("running"))
      assert.same({ "missed", "" }, { state:summary("past"), state:summary("paused") })
    end)
  end

  it("keeps the hash that file names and jitter come from", function()
    assert.equal(0x2c5363d355828130, hash("/srv/jobs.lua"))
  end)
end)

describe("state of format 2", function()
  for _, kind in ipairs { "sqlite", "postgres" } do
    it("is read, and carried on, in " .. kind, function()
      local state <close> = states.at(fixtures.restore("state-2", kind), "fixture")
      assert.equal("run 1\n", state:history("counter")[1].output)
      assert.is_true(state:ask("jobs", "paused")[1].paused)
      local output = state:output [[
        local counter = ev.job { name = "counter", run = function(run) print(run.state.runs) end }
        counter:trigger():join()
        local retried = ev.job { name = "retried", retry = 1, run = nothing }
        local cut_off = ev.job { name = "cut off", run = nothing }
        local flow = ev.job { name = "flow", run = function(run)
          print(run:step("first", error), run.payload.order, (run:receive "go"))
        end }
        assert(flow:send("key", "go", "now"))
        for _, job in ipairs { retried, cut_off, flow } do job:wait "key" end
        print(table.unpack(ev.store("settings"):get "answer"))]]
      assert.equal("1\nsaved\t7\tnow\n42\té\n", output)
      assert.equal("failed, ok #2", state:summary "retried")
      assert.equal("interrupted, ok #2", state:summary "cut off")
    end)
  end
end)
