-- Random policies, run times, triggers and clock steps, against what must always hold.
local ev = require "evhost"
local jobs = require "spec.support.jobs"
local loop = require "spec.support.loop"

local simulate = jobs.simulator(it)
local PERIOD = 60

local function pick(...)
  return (select(math.random(select("#", ...)), ...))
end

local function random_options()
  return {
    overlap = pick("skip", "queue", "allow", "replace"),
    catch_up = pick("last", "all", "none"),
    retry = { times = pick(0, 1, 3), backoff = pick(0, 1, 70) },
    timeout = pick(nil, 30),
    max_late = pick(nil, nil, 0, 200),
    jitter = pick(0, 0, 45, 200),
    keep = math.huge,
  }
end

describe("a job under a random life", function()
  for seed = 1, 60 do
    simulate("starts nothing twice and accounts for everything, with seed " .. seed, function()
      math.randomseed(seed)
      local options, began, running, overlaps, longest = random_options(), {}, 0, 0, 150
      local leave = loop.on_close(function()
        running = running - 1
      end)
      options.run = function(run)
        local attempt = run.due .. " " .. run.attempt
        began[attempt] = not run.manual and (began[attempt] or 0) + 1 or began[attempt]
        running, overlaps = running + 1, overlaps + running
        local _ <close> = leave
        ev.sleep(pick(0, 1, PERIOD, math.random() * longest) * (longest > 0 and 1 or 0))
        return longest == 0 or math.random(3) > 1, "bad luck"
      end
      local told = 0
      ev.on_job(function(record)
        told = told + (record.manual and 0 or record.count)
      end)
      local job, triggers = jobs.declare(options), {}
      local first = job:next()
      for _ = 1, 40 do
        ev.sleep(pick(PERIOD, math.random() * 200))
        local action = math.random(6)
        if action == 1 then
          triggers[#triggers + 1] = job:trigger()
        elseif action == 2 then
          jobs.step_to(jobs.elapsed() + math.random(-300, 600))
        elseif action == 3 then
          job:cancel()
          ev.sleep(pick(0, 100))
          job = ev.job(options)
        end
      end
      longest = 0
      ev.sleep(3600)
      for _, trigger in ipairs(triggers) do
        assert.is_true(trigger:join().manual)
      end

      ev.sleep(job:next() + 1 - ev.time())
      local occurrences, covered, count = math.floor((ev.time() - first) / PERIOD) + 1, {}, 0
      for _, record in ipairs(job:history()) do
        local attempt = record.due .. " " .. record.attempt
        if not record.manual then
          assert.is_true((began[attempt] or 1) == 1, attempt)
          began[attempt] = nil
          local last = record.attempt <= 1 and (record.last_due or record.due) or 0
          for due = record.due, last, PERIOD do
            assert.is_nil(covered[due])
            covered[due], count = true, count + 1
          end
        end
      end
      assert.same({}, began)
      assert.same({ occurrences, occurrences }, { count, told })
      assert.is_true(overlaps == 0 or options.overlap == "allow")
    end)
  end
end)
