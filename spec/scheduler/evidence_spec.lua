-- What the history keeps, what is recorded of owed work, and what clocks cannot do.
local ev = require "evhost"
local jobs = require "spec.support.jobs"
local testing = require "evhost.testing"

local START, declare, summary = jobs.START, jobs.declare, jobs.summary
local simulate = jobs.simulator(it)
local HOUR, DAY, MIB = 3600, 86400, 1 << 20

local function tally(job)
  local counts = {}
  for _, record in ipairs(job:history(math.maxinteger)) do
    counts[record.status] = (counts[record.status] or 0) + 1
  end
  return counts
end

describe("keep", function()
  simulate("lets neither successes nor skips push out a failure", function()
    local job = declare {
      keep = 3,
      run = function(run)
        assert(run.due > START + 120)
        ev.sleep(run.due > START + HOUR and DAY or 0)
      end,
    }
    ev.sleep(2 * HOUR)
    local counts = tally(job)
    assert.same({ 2, 3, 1 }, { counts.failed, counts.ok, counts.running })
    assert.is_true(counts.skipped <= 3)
  end)

  simulate("takes a duration, and keeps the last attempt however old", function()
    local job = declare { keep = "10m" }
    local rare = declare { name = "rare", every = "1d", keep = "10m" }
    ev.sleep(HOUR + 30)
    assert.is_true(tally(job).ok == 10 or tally(job).ok == 11)
    job:cancel()
    ev.sleep(3 * DAY)
    assert.equal(3 * DAY .. " ok", summary(rare))
  end)
end)

describe("an attempt's output", function()
  -- Logs lines of 64 KiB, each of which begins with its number.
  local function writer(mebibytes, pause)
    return function(run)
      for i = 1, mebibytes * 16 do
        run:log(("%05d%s"):format(i, ("é"):rep(32765)))
        ev.sleep(pause or 0)
      end
    end
  end

  simulate("is whole up to 8 MiB", function()
    local job = declare { at = START + 1, run = writer(8, 0.1) }
    ev.sleep(60)
    local output = job:history()[1].output
    assert.same({ 8 * MIB, nil }, { #output, (output:find("left out", 1, true)) })
  end)

  for how, pause in pairs { ["at once"] = 0, ["slowly"] = 0.1 } do
    simulate("keeps both ends and a marker past that, if written " .. how, function()
      local job = declare { at = START + 1, run = writer(12, pause) }
      ev.sleep(60)
      local output = job:history()[1].output
      local missing = tonumber(output:match "\n%[%.%.%. (%d+) bytes left out %.%.%.%]\n")
      assert.same({ "00001", "00192" }, { output:sub(1, 5), output:sub(-65536, -65532) })
      assert.is_true(math.abs(missing - 4 * MIB) <= 65536)
      assert.is_true(math.abs(#output + missing - 12 * MIB) < 100)
      assert.is_number(utf8.len(output))
    end)
  end

  simulate("is cut to its end, oldest first, when the job's budget is spent", function()
    local write = writer(7)
    local job = declare {
      run = function(run)
        write(run)
        return run.due > START + 60, "the first fails"
      end,
    }
    ev.sleep(6 * 60 + 30)
    local sizes = {}
    for i, record in ipairs(job:history()) do
      local is_cut = record.output:find "^%[%.%.%. %d+ bytes left out"
      sizes[i] = is_cut and #record.output < 40000 and "end" or #record.output // MIB
    end
    assert.same({ 7, 7, 7, 7, "end", 7 }, sizes)
  end)
end)

describe("owed work", function()
  simulate("of a cancelled job is recorded: its queue, and its retry", function()
    local queue = declare { name = "queue", overlap = "queue", run = jobs.sleeper(1000) }
    local retry = { times = 1, backoff = "1h", max_backoff = "1h" }
    local retried = declare { at = START + 1, retry = retry, run = error }
    ev.sleep(200)
    queue:cancel()
    retried:cancel()
    ev.sleep(DAY)
    assert.equal("120 skipped, 180 skipped, 60 ok", summary(queue))
    assert.matches("^1 failed, 1 skipped", summary(retried))
  end)

  simulate(
    "includes an `at` of now, also as a whole second or after a step of the clock",
    function()
      ev.sleep(0.9)
      local exact = declare { name = "exact", at = ev.time() }
      local whole = declare { name = "whole", at = math.floor(ev.time()) }
      ev.sleep(1)
      jobs.step_to(-DAY)
      local stepped = declare { name = "stepped", at = ev.time() }
      ev.sleep(1)
      assert.same(
        { { ok = 1 }, { ok = 1 }, { ok = 1 } },
        { tally(exact), tally(whole), tally(stepped) }
      )
    end
  )

  simulate("leaves no memory behind when one-shot jobs have ended", function(log)
    local function round(number)
      for i = 1, 1000 do
        declare { name = number .. "-" .. i, at = ev.time() + 1 }
      end
      ev.sleep(10)
      table.move({}, 1, #log, 1, log)
      collectgarbage()
      collectgarbage()
      return collectgarbage "count"
    end
    round(1)
    local before = round(2)
    round(3)
    round(4)
    assert.is_true(round(5) - before < 100)
    assert.is_nil(ev.jobs()["1-1"])
  end)

  simulate("is not run again when a finished one-shot job has left the state", function()
    declare { name = "other", every = "1d" }
    local job, starts = declare { at = START + 1 }
    ev.sleep(40 * DAY)
    ev.sleep(10)
    assert.equal("", summary(job))
    local again, later = declare { at = START + 1 }
    ev.sleep(10)
    assert.same({ 1, 0, "1 skipped" }, { #starts, #later, summary(again) })
  end)
end)

describe("a clock that is wrong for a moment", function()
  for _, catch_up in ipairs { "all", "last", "none" } do
    simulate("repeats and invents nothing, with catch_up = " .. catch_up, function()
      math.randomseed(#catch_up + catch_up:byte())
      local seen, latest, right = {}, 0, START - ev.now()
      declare {
        every = "1h",
        keep = 1,
        catch_up = catch_up,
        run = function(run)
          seen[run.due], latest = (seen[run.due] or 0) + 1, run.due
        end,
      }
      ev.sleep(1)
      for _ = 1, 40 do
        local steps = { -400 * DAY, -2 * DAY, -HOUR, -5, 5, HOUR, 2 * DAY }
        testing.set_time(right + ev.now() + steps[math.random(#steps)])
        ev.sleep(({ 1, 90, 2 * HOUR })[math.random(3)])
        testing.set_time(right + ev.now())
        ev.sleep(math.random(5 * HOUR))
      end
      ev.sleep(3 * DAY)
      for due, count in pairs(seen) do
        assert.same({ 1, true }, { count, due > START })
      end
      assert.is_true(ev.time() - latest <= HOUR)
    end)
  end

  simulate("gives a job that is declared meanwhile no years to catch up on", function()
    declare { name = "old", every = "1h" }
    ev.sleep(HOUR + 10)
    jobs.step_to(-3000 * DAY + 10)
    local _, starts = declare { every = "1h", catch_up = "all" }
    ev.sleep(10)
    jobs.step_to(HOUR + 30)
    ev.sleep(HOUR)
    assert.same({ 1, 2 * HOUR }, { #starts, starts[1] })
  end)

  simulate("stops a job for no longer than that, if it was years ahead", function()
    local _, starts = declare { every = "1h" }
    ev.sleep(HOUR + 10)
    jobs.step_to(3000 * DAY + 10)
    ev.sleep(5)
    jobs.step_to(HOUR + 20)
    ev.sleep(2 * HOUR)
    assert.same({ 4, 2 * HOUR, 3 * HOUR }, { #starts, starts[3], starts[4] })
  end)
end)
