-- Usage: evhost.lua WORK NUMBER..., with the state in EVHOST_STATE. The other files of this folder
-- do the same work.
local ev = require "evhost"

local ZONE = "Europe/Berlin"
local work = {}

ev.configure { name = "bench" }

local function report(format, ...)
  print(format:format(...))
  io.stdout:flush()
end

local function nothing() end

-- Jobs that will not fall due for hours.
local function declare_idle(count, fields)
  local hour, jobs = (os.date("!*t").hour + 12) % 24, {}
  for i = 1, count do
    jobs[i] = ev.job {
      name = "job" .. i,
      cron = ("%d %d * * *"):format(i % 60, hour),
      tz = ZONE,
      run = fields.run,
      isolate = fields.isolate,
    }
  end
  return jobs
end

-- Counts the runs that were recorded as ok.
local function count_records()
  local records = { ok = 0 }
  ev.on_job(function(record)
    records.ok, records.last = records.ok + (record.status == "ok" and 1 or 0), ev.time()
  end)
  return records
end

-- An isolated run loads this script again, and must then only declare the jobs.
local function drive(fn)
  if ev.mode == "script" then
    ev.spawn(function()
      fn()
      ev.exit(0)
    end)
  end
end

function work.next(count)
  local schedule = require "evhost.schedule"
  local zone = assert(schedule.zone(ZONE))
  local crons = {}
  for index, text in ipairs { "*/5 * * * *", "30 4 * * *", "0 9 * * MON-FRI", "15 6 1 * *" } do
    crons[index] = assert(schedule.cron(text))
  end
  local sum, start = 0, os.clock()
  for i = 1, count do
    local time = crons[i % 4 + 1]:next(1800000000 + i * 7919 % 100000 * 601, zone)
    sum = i <= 1000 and sum + time or sum
  end
  report("done=%d sum=%d seconds=%f", count, sum, os.clock() - start)
end

function work.burst(count, due)
  local cron = require("evhost.schedule").zone(ZONE):format(due, "%S %M %H * * *")
  local lateness, records = {}, count_records()
  local function run()
    lateness[#lateness + 1] = ev.time() - due
  end
  for i = 1, count do
    ev.job { name = "job" .. i, cron = cron, tz = ZONE, run = run }
  end
  -- A run of another job shows that the state has taken in all the declarations.
  local probe = ev.job { name = "probe" .. ev.pid(), every = "1000d", run = nothing }
  drive(function()
    probe:trigger():join()
    if ev.time() > due - 0.3 then
      return report("overran=%f", ev.time() - due + 0.3)
    end
    ev.sleep(due - 0.25 - ev.time())
    records.ok = 0
    -- With several hosts, only a quiet spell tells that the others have taken the rest.
    repeat
      ev.sleep(0.1)
      local is_quiet = records.ok == #lateness and ev.time() > math.max(records.last, due) + 2
    until records.ok == count or is_quiet
    table.sort(lateness)
    local late = lateness[math.ceil(#lateness * 0.99)] or 0
    report("done=%d seconds=%f late=%f", records.ok, records.last - due, late)
  end)
end

function work.ticks(count, milliseconds)
  local lateness = ev.channel(count)
  ev.job {
    name = "tick",
    every = milliseconds / 1000,
    run = function(run)
      lateness:send(ev.time() - run.due)
    end,
  }
  drive(function()
    for done = 1, count do
      report("done=%d late=%f", done, lateness:recv())
    end
  end)
end

function work.many(count)
  local jobs, records = declare_idle(count, { run = nothing }), count_records()
  drive(function()
    jobs[count]:trigger():join()
    local ready, cpu = ev.now(), os.clock()
    ev.sleep(1)
    assert(records.ok == 1)
    report("done=%d idle=%f since_ready=%f", #jobs, os.clock() - cpu, ev.now() - ready)
    -- Leaving at once keeps the shutdown out of the time until ready.
    os.exit(0)
  end)
end

function work.fill(count, runs_each)
  local jobs, records = declare_idle(count, { run = nothing }), count_records()
  drive(function()
    ev.group(function(group)
      for _, job in ipairs(jobs) do
        group:spawn(function()
          for _ = 1, runs_each do
            job:trigger():join()
          end
        end)
      end
    end)
    ev.sleep(0.1)
    report("done=%d", records.ok)
  end)
end

function work.isolated(count)
  local job, records = declare_idle(1, { run = nothing, isolate = true })[1], count_records()
  drive(function()
    local start = ev.now()
    for _ = 1, count do
      job:trigger():join()
    end
    local seconds = ev.now() - start
    ev.sleep(0.1)
    report("done=%d seconds=%f", records.ok, seconds)
  end)
end

-- The lateness of a 10 ms timer, while an isolated job computes for `busy` seconds.
function work.beside(count, busy)
  local function compute()
    repeat
    until os.clock() >= busy
  end
  local job, records = declare_idle(1, { run = compute, isolate = true })[1], count_records()
  drive(function()
    local run = job:trigger()
    ev.sleep(0.2)
    local ticks, start = ev.channel(count), ev.now()
    local timer <close> = ev.every("10ms", function()
      ticks:send(ev.now())
    end)
    for done = 1, count do
      local time = ticks:recv()
      report("done=%d late=%f", done, time - start - (done + timer:info().missed) * 0.01)
    end
    timer:cancel()
    assert(busy == 0 or records.ok == 0, "the job ended before the timer did")
    run:join()
  end)
end

-- The first attempt never ends. A second one shows that another host has taken over.
function work.takeover()
  ev.job {
    name = "long",
    every = "1s",
    retry = { times = 1, backoff = "1ms" },
    run = function(run)
      report("attempt_%s=1", run.attempt == 1 and "one" or "two")
      ev.sleep(1000)
    end,
  }
end

work[arg[1]](tonumber(arg[2] or 0), tonumber(arg[3] or 0))
ev.run()
