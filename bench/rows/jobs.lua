local burst = require "bench.burst"
local harness = require "bench.harness"
local states = require "bench.states"
local targets = require "bench.targets"

local function ours_and(...)
  return harness.contenders("jobs", "evhost", "module", ...)
end

local next_time = {
  name = "next_time",
  title = "next time of a cron expression in a named zone",
  contenders = ours_and "croner",
  unit = "rate",
  targets = { targets.times(100, "croner") },
  sample = function(command, who)
    local count = who == "croner" and 10000 or 2000000
    local report = harness.measure(("%s next %d"):format(command, count), { done = count })
    -- The sum of the first 1,000 times, on which croner and evhost agree.
    assert(report.sum == 1830326035200, "wrong times, which sum to " .. report.sum)
    return { figure = count / report.seconds }
  end,
}

local durable = {
  name = "durable_runs",
  title = "durable runs a second, on SQLite",
  contenders = ours_and "APScheduler",
  unit = "rate",
  field = "rate",
  targets = { targets.times(100, "APScheduler") },
  sample = function(command, who)
    return burst(command, states.sqlite, who == "APScheduler" and 500 or 50000, 1)
  end,
}

local burst_lateness = {
  name = "burst_lateness",
  title = "10,000 jobs due together: 99th percentile of lateness",
  contenders = ours_and "croner",
  field = "late",
  show_memory = true,
  targets = { targets.times(5, "croner") },
  sample = function(command)
    return burst(command, states.sqlite, 10000, 1)
  end,
}

local SYNC = harness.program "sync" .. " " .. harness.quote(harness.scratch .. "/synced")
local one_lateness = {
  name = "one_lateness",
  title = "one durable job: median lateness",
  contenders = ours_and("APScheduler", { "one sync", SYNC, reference = true }),
  targets = { targets.plus(0.001, "one sync") },
  sample = function(command, who)
    local work = who == "one sync" and command or harness.on_sqlite(command) .. " ticks"
    return { figure = harness.median(harness.measure(work .. " 15 50", { done = 15 }).all.late) }
  end,
}

local many = {
  name = "many_jobs",
  title = "100,000 jobs: time until ready",
  contenders = ours_and(),
  field = "ready",
  targets = { targets.fixed(2, "2 s") },
  sample = function(command)
    local report = harness.measure(harness.on_sqlite(command) .. " many 100000", { done = 100000 })
    report.ready = report.wall - report.since_ready
    return report
  end,
}

local function of_many(name, field, unit, target, title)
  return {
    name = name,
    title = "100,000 jobs: " .. title,
    from = many.name,
    contenders = many.contenders,
    field = field,
    unit = unit,
    targets = { target },
  }
end

local filled

local function query_row(name, query, lines, title)
  return {
    name = name,
    title = title,
    contenders = { { "evhost", harness.host } },
    field = "wall",
    targets = { targets.fixed(0.1, "100 ms") },
    sample = function(host)
      if not filled then
        local command, state = harness.on_sqlite(host)
        harness.measure(command .. " bench/jobs/evhost.lua fill 1000 1000", { done = 1e6 })
        filled = state
      end
      local command = ("%s %s --state %s --name bench bench/jobs/evhost.lua"):format(
        host,
        query,
        filled
      )
      local _, printed = harness.shell(command):gsub("job%d+[^\n]*\n", "")
      assert(printed >= lines, query .. " printed too little")
      return harness.measure(command, { times = 3 })
    end,
  }
end

return {
  title = "Jobs",
  next_time,
  durable,
  burst_lateness,
  one_lateness,
  many,
  of_many("many_jobs_memory", "memory", "bytes", targets.fixed(150e6, "150 MB"), "peak memory"),
  of_many("many_jobs_idle", "idle", nil, targets.fixed(0.001, "1 ms"), "CPU in an idle second"),
  query_row("stored_status", "status", 1000, "`status` of 1,000 jobs with 1,000,000 stored runs"),
  query_row("stored_history", "history -n 50", 50, "`history -n 50` of the same"),
}
