local ev = require "evhost"
local jobs = require "spec.support.jobs"
local loop = require "spec.support.loop"
local testing = require "evhost.testing"

local START, declare, summary = jobs.START, jobs.declare, jobs.summary
local simulate = jobs.simulator(it)
local nothing = jobs.nothing

describe("ev.job", function()
  local REFUSED = {
    { { name = false }, "'name' is required" },
    { { name = "two\nlines" }, "no control characters" },
    { { name = ("x"):rep(513) }, "up to 512 bytes" },
    { { cron = "* * * * *" }, "only one of the options 'cron', 'every' and 'at'" },
    { { every = false, cron = "61 * * * *" }, "option 'cron':.*minute" },
    { { every = false, cron = "0 0 30 2 *" }, "option 'cron':.*day" },
    { { every = false, at = "tomorrow" }, "option 'at'" },
    { { every = false, at = 0 / 0 }, "option 'at'" },
    { { every = 0 }, "'every' must be a finite period" },
    { { every = math.huge }, "'every' must be a finite period" },
    { { every = "soon" }, "option 'every'" },
    { { tz = "Europe/Berln" }, "option 'tz'.*Europe/Berln" },
    { { run = false }, "exactly one of the options 'run' and 'command'" },
    { { command = "true" }, "exactly one of the options 'run' and 'command'" },
    { { run = "true" }, "'run' must be a function" },
    { { run = false, command = " " }, "'command' is empty" },
    { { run = false, command = { "ls", cdw = "/" } }, "option 'command'.*cdw.*cwd" },
    { { run = false, command = { "ls", true } }, "option 'command'.*item 2" },
    { { timeout = 0 }, "'timeout' must be above 0" },
    { { retry = -1 }, "'retry' must be a whole number" },
    { { retry = 1.5 }, "'retry' must be a whole number" },
    { { retry = { backoff = 1 } }, "'times' is required" },
    { { retry = { times = 1, backof = 1 } }, "backof.*backoff" },
    { { overlap = "qeue" }, "qeue.*queue" },
    { { catch_up = "latest" }, "'catch_up' cannot be 'latest'" },
    { { jitter = -1 }, "'jitter' must not be negative" },
    { { keep = 0 }, "'keep' must be a whole number from 1" },
    { { timout = 1 }, "timout.*timeout" },
  }
  for _, case in ipairs(REFUSED) do
    simulate("refuses a bad option, at the caller's line: " .. case[2], function()
      local options = { name = "job", every = 60, run = nothing }
      for key, value in pairs(case[1]) do
        options[key] = value or nil
      end
      local problem = loop.raised(function()
        ev.job(options)
      end)
      assert.matches("job_spec.lua:%d+: ev.job.*" .. case[2], problem)
      assert.same({}, ev.jobs())
    end)
  end

  simulate("refuses a name that is taken, until its job is cancelled", function()
    local first = declare {}
    assert.matches("another job has this name", loop.raised(declare, {}))
    ev.sleep(61)
    first:cancel()
    local second = declare {}
    ev.sleep(60)
    assert.same({ job = second }, ev.jobs())
    assert.equal("60 ok, 120 ok", summary(second))
  end)

  simulate("runs `every` on multiples since the Unix epoch", function()
    ev.sleep(10)
    local _, starts = declare { every = "7m" }
    ev.sleep(1000)
    assert.equal(0, (START + starts[1]) % 420)
    assert.same({ starts[1], starts[1] + 420 }, { starts[1], starts[2] })
    assert.is_true(starts[1] > 10 and starts[1] <= 430)
  end)

  simulate("keeps a period under a second exact", function()
    local job = declare { every = "250ms" }
    ev.sleep(1.1)
    assert.equal("0.25 ok, 0.5 ok, 0.75 ok, 1 ok", summary(job))
  end)

  simulate("runs a year of a cron schedule in its zone", function()
    local dates = {}
    declare {
      cron = "30 2 * * *",
      tz = "Europe/Berlin",
      run = function(run)
        dates[#dates + 1] = run:date()
        assert.equal(run.due, ev.time())
      end,
    }
    ev.sleep("365d")
    assert.equal(365, #dates)
    assert.equal("2027-03-28T03:00:00+02:00", dates[87])
    assert.equal("2027-10-31T02:30:00+02:00", dates[304])
    assert.equal("2027-11-01T02:30:00+01:00", dates[305])
  end)

  for _, zone in ipairs { "Europe/Berlin", "Europe/Dublin" } do
    for _, day in ipairs { 86, 303 } do
      simulate(
        ("runs a wildcard at each real instant of day %d in %s"):format(day, zone),
        function()
          local _, starts = declare { cron = "*/30 * * * *", tz = zone }
          ev.sleep(4 * 3600 + 1)
          assert.equal(8, #starts)
          assert.equal(7 * 1800, starts[8] - starts[1])
        end,
        START + day * 86400 - 3600
      )
    end
  end

  simulate("runs once for all that a gap swallowed", function()
    local job = declare { cron = "0,20,40 2 * * *", tz = "Europe/Berlin" }
    ev.sleep("6h")
    assert.equal(86 * 86400 + 3600 .. " ok", summary(job))
  end, START + 86 * 86400)

  simulate("runs `at` once, read in the job's zone, and is then finished", function()
    local job, starts = declare { at = "2027-01-01 09:00:30", tz = "Asia/Tokyo" }
    assert.is_true(job:active())
    ev.sleep("2d")
    assert.same({ 30 }, starts)
    assert.is_false(job:active())
    assert.is_nil(job:next())
  end)

  simulate("records a new `at` that has passed as missed, with a warning", function(log)
    local job = declare { at = START - 5 }
    assert.equal("-5 missed", summary(job))
    local warning =
      "warn: missed the run due 2026-12-31T23:59:55+00:00: its time had already passed"
    assert.same({ warning }, log)
  end)

  simulate("runs @reboot once", function()
    local job, starts = declare { cron = "@reboot" }
    ev.sleep("1d")
    job:cancel()
    declare { cron = "@reboot", run = error }
    ev.sleep("1d")
    assert.same({ 0 }, starts)
    assert.equal("0 ok", summary(ev.jobs().job))
  end)

  it("delays by a jitter that only the name decides", function()
    local function delay(name, start)
      return testing.run(function()
        local job, starts = declare { name = name, every = "1h", jitter = "10m" }
        local promised = job:next()
        ev.sleep(promised - ev.time() + 1)
        assert.near(promised, START + starts[1], 1e-5)
        assert.equal(0, job:history()[1].due % 3600)
        return math.floor(promised % 3600 * 1000)
      end, { start = start })
    end
    assert.equal(delay("backup", START), delay("backup", START + 86400 + 1234))
    assert.equal(delay("backup", START), delay("backup", START + 1))
    assert.not_equal(delay("backup", START), delay("backuq", START))
    assert.is_true(delay("backup", START) < 600000)
  end)
end)

describe("a job's handle", function()
  simulate("tells the next times", function()
    local job = declare { cron = "0 9 * * MON" }
    local monday = START + 3 * 86400 + 9 * 3600
    assert.equal(monday, job:next())
    assert.same({ monday, monday + 7 * 86400 }, job:next(2))
    assert.same({ monday + 7 * 86400 }, job:next(1, monday))
    assert.matches("whole number", loop.raised(job.next, job, -1))
    assert.matches("with a colon", loop.raised(job.next))
  end)

  simulate("has a history, newest first", function()
    local job = declare {
      run = function(run)
        run:log("at", run.due - START)
        ev.sleep(5)
      end,
    }
    ev.sleep(122)
    local running = { job = "job", status = "running", count = 1, attempt = 1, manual = false }
    running.due, running.started, running.output = START + 120, START + 120, "at 120\n"
    local ended = { job = "job", status = "ok", count = 1, attempt = 1, manual = false }
    ended.due, ended.started, ended.finished = START + 60, START + 60, START + 65
    ended.output = "at 60\n"
    running.id, ended.id = 2, 1
    running.host = select(3, require("evhost.thread").identity())
    ended.host = running.host
    assert.same({ running, ended }, job:history())
    assert.same({ running }, job:history(1))
    assert.same({}, job:history(0))
  end)

  simulate("keeps the last 1,000 records, or `keep`", function()
    local usual, short = declare { every = 1 }, declare { name = "short", every = 1, keep = 2 }
    ev.sleep(1100.5)
    assert.equal(1000, #usual:history())
    assert.equal(START + 101, usual:history()[1000].due)
    assert.equal("1099 ok, 1100 ok", summary(short))
  end)

  simulate("triggers a manual run, which uses up no occurrence", function()
    local job = declare { run = jobs.sleeper(1) }
    ev.sleep(30)
    local record = job:trigger():join()
    assert.same({ "ok", true, 31 }, { record.status, record.manual, jobs.elapsed() })
    ev.sleep(31)
    assert.equal("30 ok by hand, 60 ok", summary(job))
  end)

  simulate("lets a run trigger another job, whose run outlives it", function()
    local second = declare { name = "second", every = "1d", run = jobs.sleeper(10) }
    local first = declare {
      run = function()
        second:trigger()
      end,
    }
    ev.sleep(75)
    assert.equal(START + 60, first:history()[1].finished)
    assert.equal("60 ok by hand", summary(second))
  end)

  simulate("lets a run declare a job that outlives it", function()
    declare {
      cron = "@reboot",
      run = function()
        declare { name = "later", at = ev.time() + 10 }
      end,
    }
    ev.sleep(11)
    assert.equal("10 ok", summary(ev.jobs().later))
  end)

  simulate("can be cancelled, twice and from its own run, which goes on", function()
    local job, starts
    job, starts = declare {
      run = function()
        job:cancel()
        job:cancel()
        ev.sleep(5)
      end,
    }
    assert.equal("job 'job' (every 60s, active)", tostring(job))
    ev.sleep(300)
    assert.same({ 60 }, starts)
    assert.equal("60 ok", summary(job))
    assert.same({}, ev.jobs())
    assert.is_false(job:active())
    assert.matches("has been cancelled", loop.raised(job.trigger, job))
  end)

  simulate("answers a trigger whose retry is cut off by cancelling", function()
    local job = declare { every = "1d", retry = 1, run = error }
    local run = job:trigger()
    ev.sleep(0.1)
    job:cancel()
    assert.equal("failed", run:join().status)
  end)

  simulate("holds nothing once it is cancelled, but its history", function()
    local held = setmetatable({}, { __mode = "v" })
    held[1] = declare {}
    ev.sleep(61)
    held[1]:cancel()
    ev.sleep(1)
    loop.heap_kb()
    assert.is_nil(held[1])
  end)

  simulate("keeps memory flat over many runs", function()
    ev.job { name = "job", every = 1, keep = 10, overlap = "replace", run = nothing }
    ev.sleep(1000)
    local before = loop.heap_kb()
    ev.sleep(5000)
    assert.is_true(loop.heap_kb() - before < 50)
  end)
end)
