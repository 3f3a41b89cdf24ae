local burst = require "bench.burst"
local harness = require "bench.harness"
local states = require "bench.states"
local targets = require "bench.targets"

local HOST = harness.contenders("jobs", "evhost")

local function postgres_row(name, hosts, title)
  return {
    name = name,
    title = title,
    contenders = harness.contenders("jobs", "evhost", "APScheduler"),
    unit = "rate",
    field = "rate",
    targets = { targets.fixed(30000, "30,000"), targets.times(20, "APScheduler") },
    sample = function(command, who)
      -- Two APSchedulers on one store would each run every job.
      if who == "APScheduler" then
        return burst(command, states.postgres, 500, 1)
      end
      return burst(command, states.postgres, 30000, hosts)
    end,
  }
end

local function now()
  return tonumber(harness.shell "date +%s.%N")
end

local takeover = {
  name = "takeover",
  title = "time to take over a run from a dead host",
  contenders = HOST,
  rounds = 1,
  targets = { targets.fixed(15, "15 s") },
  sample = function(host)
    local state <close> = states.postgres()
    local command = state:use(host) .. " takeover"
    local first <close> = harness.start(command)
    first:await "attempt_one"
    local second <close> = harness.start(command)
    -- Frozen, it keeps its connections open, as a host that has lost power seems to.
    first:signal "STOP"
    local died = now()
    second:await "attempt_two"
    return { figure = now() - died }
  end,
}

local isolated = {
  name = "isolated_run",
  title = "an isolated run that does nothing, on SQLite",
  contenders = HOST,
  targets = { targets.fixed(0.005, "5 ms") },
  sample = function(command)
    local report = harness.measure(harness.on_sqlite(command) .. " isolated 100", { done = 100 })
    return { figure = report.seconds / 100 }
  end,
}

local beside = {
  name = "isolated_neighbour",
  title = "median lateness of a 10 ms timer beside a busy isolated job",
  contenders = { HOST[1], { "with no job", HOST[1][2], reference = true } },
  targets = { targets.plus(0.0001, "with no job") },
  sample = function(command, who)
    local work = harness.on_sqlite(command) .. " beside 100 " .. (who == "evhost" and 1.5 or 0)
    return { figure = harness.median(harness.measure(work, { done = 100 }).all.late) }
  end,
}

return {
  title = "Running as a service",
  finish = states.finish,
  postgres_row("postgres_1", 1, "durable runs a second, on PostgreSQL"),
  postgres_row("postgres_3", 3, "durable runs a second, 3 hosts on PostgreSQL"),
  takeover,
  isolated,
  beside,
}
