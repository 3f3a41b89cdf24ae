local ev = require "evhost"
local jobs = require "spec.support.jobs"
local loop = require "spec.support.loop"

local START, declare, summary = jobs.START, jobs.declare, jobs.summary
local simulate = jobs.simulator(it)
local sleeper, step_to = jobs.sleeper, jobs.step_to
local HOUR, DAY = 3600, 86400

describe("retry", function()
  local function assert_waits(longest, starts)
    assert.equal(#longest + 1, #starts)
    for i, most in ipairs(longest) do
      local wait = starts[i + 1] - starts[i]
      assert.is_true(wait >= most / 2 - 1e-5 and wait <= most + 1e-5, "wait " .. i .. ": " .. wait)
    end
  end

  simulate("doubles from 1 s up to 5 minutes", function()
    local _, starts = declare { at = START + 1, retry = 11, run = error }
    ev.sleep(DAY)
    assert_waits({ 1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300 }, starts)
  end)

  simulate("takes its own back-off and cap", function()
    local retry = { times = 4, backoff = "10s", max_backoff = "25s" }
    local _, starts = declare { at = START + 1, retry = retry, run = error }
    ev.sleep(DAY)
    assert_waits({ 10, 20, 25, 25 }, starts)
  end)

  simulate("spreads jobs that fail together", function()
    local retried = {}
    for i = 1, 10 do
      retried[i] = select(2, declare { name = "job" .. i, at = START + 1, retry = 1, run = error })
    end
    ev.sleep(10)
    table.sort(retried, function(a, b)
      return a[2] < b[2]
    end)
    assert.is_true(retried[10][2] > retried[1][2])
  end)

  simulate("ends with the first success, and records each attempt", function()
    local job = declare {
      retry = 5,
      run = function(run)
        return run.attempt == 3, "not yet"
      end,
    }
    ev.sleep(119)
    assert.equal("60 failed, 60 failed #2, 60 ok #3", summary(job))
  end)

  simulate("counts as running while it waits", function()
    local job = declare { retry = { times = 1, backoff = 125, max_backoff = 125 }, run = error }
    ev.sleep(121)
    assert.equal("60 failed, 120 skipped", summary(job))
  end)

  simulate("waits no longer when the clock is set back", function()
    local _, starts = declare { at = START + 10, retry = { times = 1, backoff = 60 }, run = error }
    ev.sleep(11)
    step_to(-HOUR)
    ev.sleep(60)
    assert.equal(2, #starts)
  end)
end)

describe("overlap", function()
  simulate("skips by default", function()
    local job, starts = declare { run = sleeper(130) }
    ev.sleep(241)
    assert.same({ 60, 240 }, starts)
    assert.equal("120 skipped, 180 skipped, 60 ok, 240 running", summary(job))
  end)

  simulate("queues in order", function()
    local job, starts = declare { overlap = "queue", run = sleeper(130) }
    ev.sleep(321)
    assert.same({ 60, 190, 320 }, starts)
    assert.equal("60 ok, 120 ok, 180 running", summary(job))
  end)

  simulate("bounds the queue", function()
    local job = declare { every = 1, overlap = "queue", run = sleeper(DAY) }
    ev.sleep(102.5)
    assert.equal("102 skipped, 1 running", summary(job))
    assert.equal("the queue was full", job:history()[2].error)
  end)

  simulate("allows", function()
    local job, starts = declare { overlap = "allow", run = sleeper(130) }
    ev.sleep(191)
    assert.same({ 60, 120, 180 }, starts)
    assert.equal("60 ok, 120 running, 180 running", summary(job))
  end)

  simulate("replaces, once the old run has cleaned up, and does not retry that", function()
    local job, starts = declare {
      overlap = "replace",
      retry = 3,
      run = function()
        local _ <close> = loop.on_close(function()
          ev.shield(sleeper(2))
        end)
        ev.sleep(100)
      end,
    }
    ev.sleep(130)
    assert.same({ 60, 122 }, starts)
    assert.equal("60 interrupted, 120 running", summary(job))
  end)

  simulate("replaces a waiting retry, which makes the failure final", function()
    for _, keep in ipairs { 1000, 1 } do
      local told = {}
      local job <close> = declare {
        name = "keep " .. keep,
        keep = keep,
        overlap = "replace",
        retry = { times = 1, backoff = 200 },
        run = function()
          return nil, "no"
        end,
        on_failure = function(run)
          table.insert(told, ("%s %d %s"):format(run.status, run.attempt, run.error))
        end,
      }
      ev.sleep(121)
      assert.same({ "failed 1 no" }, told)
      assert.equal(keep == 1 and "180 failed, 240 failed" or "60 failed, 120 failed", summary(job))
    end
  end)

  simulate("lets what is queued expire at max_late", function()
    local job = declare { every = 10, max_late = 8, overlap = "queue", run = sleeper(27) }
    ev.sleep(38)
    assert.equal("20 missed, 10 ok, 30 running", summary(job))
  end)

  local MANUAL = {
    skip = "0 skipped by hand, 0 ok by hand",
    queue = "0 ok by hand, 0 ok by hand",
    replace = "0 interrupted by hand, 0 ok by hand",
  }
  for overlap, expected in pairs(MANUAL) do
    simulate("holds for manual runs: " .. overlap, function()
      local job = declare { overlap = overlap, run = sleeper(10) }
      local first, second = job:trigger(), job:trigger()
      first:join()
      second:join()
      assert.equal(expected, summary(job))
      assert.equal(overlap == "queue" and 20 or 10, jobs.elapsed())
    end)
  end

  simulate("holds between a manual run and the schedule", function()
    local job = declare { run = sleeper(70) }
    job:trigger():join()
    assert.equal("60 skipped, 0 ok by hand", summary(job))
  end)

  simulate("holds between a cancelled job and its successor", function()
    local old = declare { run = sleeper(70) }
    ev.sleep(61)
    old:cancel()
    local new = declare {}
    ev.sleep(120)
    assert.equal("120 skipped, 60 ok, 180 ok", summary(new))
  end)
end)

describe("catch_up, when the clock jumps ahead,", function()
  local function after_jump(options, seconds)
    local job, starts = declare(options)
    ev.sleep(61)
    step_to(seconds or 330)
    return job, starts
  end

  simulate("runs the latest by default", function()
    assert.equal("60 ok, 120 missed x3, 300 ok", summary(after_jump {}))
  end)

  simulate("starts one run after a year, and keeps one record of the rest", function()
    local job = after_jump({ cron = "* * * * *", tz = "Europe/Berlin" }, 365 * DAY)
    assert.equal("60 ok, 120 missed x525598, 31536000 ok", summary(job))
    assert.equal(START + 365 * DAY - 60, job:history()[2].last_due)
  end)

  simulate("runs none", function()
    local job = after_jump { catch_up = "none" }
    ev.sleep(31)
    assert.equal("60 ok, 120 missed x4, 360 ok", summary(job))
  end)

  simulate("runs all, oldest first and one at a time, with none skipped", function()
    for _, overlap in ipairs { "skip", "allow", "replace", "queue" } do
      declare { name = overlap, catch_up = "all", overlap = overlap, run = sleeper(25) }
    end
    ev.sleep(90)
    step_to(330)
    ev.sleep(200)
    for _, job in pairs(ev.jobs()) do
      assert.equal("60 ok, 120 ok, 180 ok, 240 ok, 300 ok, 360 ok, 420 ok, 480 ok", summary(job))
      local records = job:history()
      for i = 2, #records do
        assert.is_true(records[i].finished <= records[i - 1].started)
      end
    end
  end)

  simulate("gets level again with overlapping runs that outlast their period", function()
    local job, starts = after_jump({ catch_up = "all", overlap = "allow", run = sleeper(150) }, 930)
    ev.sleep(HOUR - 930 + 1)
    assert.same({ 60, HOUR }, { #starts, starts[#starts] })
    assert.not_matches("missed", summary(job))
    for i = 3, #starts do
      assert.is_true(starts[i] - starts[i - 2] >= 30)
    end
  end)

  simulate("is bounded by max_late", function()
    local all = declare { name = "all", catch_up = "all", max_late = 100 }
    local last = after_jump { max_late = 10 }
    assert.equal("60 ok, 120 missed x2, 240 ok, 300 ok", summary(all))
    assert.equal("60 ok, 120 missed x4", summary(last))
  end)

  simulate("still runs on time with a max_late of 0", function()
    local job = declare { max_late = 0 }
    ev.sleep(61)
    assert.equal("60 ok", summary(job))
  end)

  simulate("runs an `at` that it passed", function()
    assert.equal("100 ok", summary(after_jump { at = START + 100 }))
  end)

  simulate("has nothing to do for a new job", function()
    after_jump {}
    assert.equal("", summary(declare { name = "new", catch_up = "all" }))
  end)

  simulate("has nothing to do for a new job whose jitter reaches back", function()
    ev.sleep(1)
    local job = declare { name = "abc", cron = "0 0 * * *", jitter = "1h" }
    local promised = job:next() - START
    assert.is_true(job:next(1, ev.time())[1] < START + HOUR)
    ev.sleep(DAY + 1)
    job:cancel()
    local starts
    job, starts = declare { name = "abc", cron = "0 0 * * *", jitter = "1h" }
    ev.sleep(1)
    assert.equal(promised, job:next() - START)
    ev.sleep(HOUR)
    assert.equal("86400 ok", summary(job))
    assert.near(promised, starts[1], 1e-5)
  end)

  simulate("records what a changed schedule still owed inside its jitter", function()
    local old = declare { name = "abc", cron = "0 0 * * *", jitter = "1h" }
    ev.sleep(DAY + 1)
    old:cancel()
    assert.equal("86400 missed", summary(declare { name = "abc", every = "1000d" }))
  end)

  simulate("goes on under another name for the same zone", function()
    declare({ cron = "* * * * *" }):cancel()
    ev.sleep(121)
    local job = declare { cron = "* * * * *", tz = "Etc/UTC", catch_up = "all" }
    ev.sleep(1)
    assert.equal("60 ok, 120 ok", summary(job))
  end)

  simulate("does not call an `at` missed that has run, and was moved and moved back", function()
    for _, at in ipairs { 10, 1000 } do
      local _ <close> = declare { at = START + at }
      ev.sleep(20)
    end
    assert.equal("10 ok", summary(declare { at = START + 10 }))
  end)

  simulate("has nothing to do for a changed schedule", function()
    declare({ every = "1d" }):cancel()
    ev.sleep(HOUR + 1)
    local job = declare { catch_up = "all" }
    ev.sleep(60)
    assert.equal("3660 ok", summary(job))
  end)
end)

describe("a clock that is set back", function()
  simulate("repeats no run", function(log)
    local job, starts = declare { cron = "0 * * * *" }
    ev.sleep(2 * HOUR + 1)
    step_to(10)
    ev.sleep(3 * HOUR)
    assert.same({ HOUR, 2 * HOUR, 3 * HOUR }, starts)
    assert.equal("3600 ok, 7200 ok, 10800 ok", summary(job))
    assert.same({}, log)
  end)

  simulate("is no reason to skip or delay the next run", function()
    local _, starts = declare { catch_up = "none" }
    ev.sleep(50)
    step_to(20)
    ev.sleep(41)
    assert.same({ 60 }, starts)
  end)

  simulate("by over three hours warns, and invents no run", function(log)
    local _, starts = declare { every = "1h" }
    ev.sleep(2 * HOUR + 1)
    step_to(-2 * HOUR - 1)
    ev.sleep(5 * HOUR + 2)
    assert.same({ HOUR, 2 * HOUR, 3 * HOUR }, starts)
    assert.equal(1, #log)
    assert.matches("^warn: the clock was set back", log[1])
  end)

  simulate("from a date far ahead lets the jobs go on", function()
    local _, starts = declare { every = "1h" }
    ev.sleep(1)
    step_to(3650 * DAY)
    step_to(10)
    ev.sleep(2 * HOUR)
    assert.same({ 3650 * DAY, HOUR, 2 * HOUR }, starts)
  end)

  simulate("does not repeat an `at`", function()
    local _, starts = declare { at = START + 10 }
    ev.sleep(20)
    step_to(-DAY)
    ev.sleep(2 * DAY)
    assert.same({ 10 }, starts)
  end)
end)
