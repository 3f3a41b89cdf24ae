local harness = require "bench.harness"
local queues = require "bench.queues"
local targets = require "bench.targets"

local GRAPHILE, TITLES = "graphile-worker", queues.TITLES
local section = { title = "Queues and steps", finish = queues.finish }

local function add(row)
  row.rounds = 3
  section[#section + 1] = row
  return row
end

-- `rate(command, who, is_default)` is run at the given `concurrency`, and again at the default.
local function add_with_default(row, concurrency, rate)
  row.unit = "rate"
  function row.sample(command, who)
    if queues.is_peer(who) then
      local figure = rate(command, who)
      return { figure = figure, default = figure }
    end
    return {
      figure = rate(queues.with_concurrency(command, concurrency), who),
      default = rate(command, who, true),
    }
  end
  add(row)
  add(queues.field_row(row, "default", "rate", row.title .. ", default `concurrency`"))
end

local function add_drain(name, database, hosts, peer, factor)
  local title = "drain a queue, %s on %s"
  local row = {
    name = name,
    title = title:format(hosts == 1 and "1 host" or hosts .. " hosts", TITLES[database]),
    contenders = queues.contenders(peer),
    targets = { targets.times(factor, peer) },
  }
  add_with_default(row, queues.BEST, function(command, who, is_default)
    local count = (is_default or who == "plainjob") and 30000 or 200000
    local state <close> = queues.filled(command, who, database, "fill", count)
    return queues.drain(state, command, who, count, hosts)
  end)
end

local function add_start(database)
  local row = add {
    name = "queue_start_" .. database,
    title = "from `enqueue` in another process to the start, on " .. TITLES[database],
    contenders = queues.contenders(GRAPHILE),
    targets = { targets.times(1, GRAPHILE) },
    sample = function(command, who)
      if who == "two syncs" then
        local report = harness.measure(command .. " 100 10", { done = 100 })
        return { figure = 2 * harness.median(report.all.late) }
      end
      local state <close> = queues.new_state(who, database)
      return { figure = queues.time_to_start(state, command, 100, 10) }
    end,
  }
  if database == "sqlite" then
    local sync = harness.program "sync" .. " " .. harness.quote(harness.scratch .. "/synced")
    table.insert(row.contenders, { "two syncs", sync, reference = true })
    table.insert(row.targets, targets.plus(0.001, "two syncs"))
  end
end

local function add_enqueue(database)
  add {
    name = "queue_enqueue_" .. database,
    title = "single enqueues from 100 tasks, on " .. TITLES[database],
    contenders = queues.contenders("plainjob", GRAPHILE),
    unit = "rate",
    targets = { targets.times(2) },
    sample = function(command, who)
      local count = who == GRAPHILE and 4000 or 30000
      local state <close> = queues.new_state(who, database)
      local report = queues.measure(state, ("%s enqueue %d 100"):format(command, count), count)
      queues.check_unfinished(state, who, count)
      return { figure = count / report.seconds }
    end,
  }
end

local function add_steps(database)
  local row = {
    name = "queue_steps_" .. database,
    title = "runs of 10 steps, 1,000 at once, on " .. TITLES[database],
    contenders = queues.contenders "DBOS",
    targets = { targets.times(10, "DBOS") },
  }
  add_with_default(row, 1000, function(command, who)
    local state <close> = queues.new_state(who, database)
    local report = queues.measure(state, command .. " steps 1000 1000", 1000)
    queues.check_unfinished(state, who, 0)
    return 1000 / report.seconds
  end)
end

add_drain("queue_drain_sqlite", "sqlite", 1, "plainjob", 15)
add_drain("queue_drain_postgres_1", "postgres", 1, GRAPHILE, 2)
add_drain("queue_drain_postgres_3", "postgres", 3, GRAPHILE, 2)
for _, add_rows in ipairs { add_start, add_enqueue, add_steps } do
  add_rows "sqlite"
  add_rows "postgres"
end
return section
