-- Whether costs stay the same beside many waiting runs, behind a long transaction, and over time.
local harness = require "bench.harness"
local queues = require "bench.queues"
local states = require "bench.states"
local targets = require "bench.targets"

local MILLION, TITLES = 1000000, queues.TITLES
local STEADY_SECONDS = tonumber(os.getenv "STEADY_SECONDS" or "") or 10
local SMALL = targets.fixed(30e6, "30 MB")
local OURS = queues.contenders()
local HOST = { OURS[1] }
local section = { title = "Under load", finish = queues.finish }

local function add(row)
  section[#section + 1] = row
  return row
end

local function add_field(...)
  add(queues.field_row(...))
end

local suspended, suspension

-- One host takes a million runs as far as their wait, once for all the rows.
local function suspend()
  if not suspended then
    local host = HOST[1][2]
    local state = queues.filled(host, "evhost", "sqlite", "fill", MILLION)
    local work = ("%s 1 %s suspend %d"):format(harness.program "measure", host, MILLION)
    suspension = harness.parse(harness.shell(harness.limited(state:use(work), 600)))
    assert(state:count "evhost_runs WHERE status = 'suspended'" == MILLION, "not all are suspended")
    suspended = state
  end
  return suspension
end

local function waiting_state(kind, command, who, database)
  if kind == "suspended" then
    suspend()
    return suspended:copy()
  end
  return kind and queues.filled(command, who, database, "delay", MILLION) or states[database]()
end

-- `kind` is that of the runs that wait, if any. Most of PostgreSQL's work is outside the host.
local function add_cost(database, kind)
  local alone, is_local = "load_cost_" .. database, database == "sqlite"
  local beside = kind and ("beside 1,000,000 %s runs"):format(kind) or "alone"
  local row = add {
    name = kind and alone .. "_" .. kind or alone,
    title = ("%s a run %s, on %s"):format(is_local and "CPU" or "time", beside, TITLES[database]),
    contenders = OURS,
    rounds = 3,
    targets = { kind and targets.like_row(alone, 1.25, "within 25% of alone") },
    sample = function(command, who)
      local state <close> = waiting_state(kind, command, who, database)
      local work = kind and is_local and " idle 300" or " round_trips 300 1"
      local report = queues.measure(state, command .. work, 300)
      queues.check_unfinished(state, who, kind and MILLION or 0)
      report.figure = (is_local and report.busy or report.seconds) / 300
      return report
    end,
  }
  if kind and is_local then
    add_field(row, "memory", "bytes", "peak memory " .. beside, SMALL)
    add_field(row, "idle", nil, "CPU in an idle second " .. beside, targets.fixed(0.001, "1 ms"))
  end
end

local function add_long_transaction()
  local row = add {
    name = "load_held_drain",
    title = "drain a queue on PostgreSQL, behind a long transaction",
    contenders = queues.contenders "graphile-worker",
    unit = "rate",
    rounds = 1,
    sample = function(command, who)
      local state <close> = queues.filled(command, who, "postgres", "fill", 200000)
      local _ <close> = state:hold_transaction()
      local best = queues.with_concurrency(command, queues.BEST)
      local rate = queues.drain(state, best, who, 200000, 1)
      return { figure = rate, start = queues.time_to_start(state, command, 15, 250) }
    end,
  }
  add_field(row, "start", nil, "from `enqueue` to the start, behind that queue's dead rows")
end

-- The median of the last three tenths over that of the three before. The first four warm up.
local function growth(tenths)
  return harness.median { table.unpack(tenths, 8, 10) }
    / harness.median { table.unpack(tenths, 5, 7) }
end

local function add_steady(database)
  local title = ("%g s of steady load on %s"):format(STEADY_SECONDS, TITLES[database])
  local row = add {
    name = "load_steady_" .. database,
    title = title,
    contenders = HOST,
    unit = "rate",
    rounds = 1,
    sample = function(command)
      local state <close> = states[database]()
      local work = ("%s steady %g 1000"):format(command, STEADY_SECONDS)
      local host <close> = harness.start(state:use(work), STEADY_SECONDS + 60)
      local rates, memory, sizes = {}, {}, {}
      for tenth = 1, 10 do
        local report = host:await "rate"
        rates[tenth], memory[tenth], sizes[tenth] = report.rate, report.resident, state:size()
      end
      local report = { time = 1 / growth(rates), memory = growth(memory), size = growth(sizes) }
      report.figure = harness.median(rates)
      return report
    end,
  }
  local flat = targets.fixed(1.1, "1.1x")
  add_field(row, "time", "ratio", title .. ": growth of the time a run", flat)
  add_field(row, "memory", "ratio", title .. ": growth of memory", flat)
  add_field(row, "size", "ratio", title .. ": growth of the state", flat)
end

add_cost "sqlite"
add_cost("sqlite", "delayed")
add_cost("sqlite", "suspended")
add {
  name = "load_suspend",
  title = "peak memory while suspending 1,000,000 runs",
  contenders = HOST,
  field = "memory",
  unit = "bytes",
  rounds = 1,
  targets = { SMALL },
  sample = suspend,
}
add_cost "postgres"
add_cost("postgres", "delayed")
add_long_transaction()
add_steady "sqlite"
add_steady "postgres"
return section
