-- The contenders of bench/queue/, and the work that several rows give them. Payloads count up from
-- 1, so their sum shows a run that was lost or repeated.
local harness = require "bench.harness"
local states = require "bench.states"
local together = require "bench.together"

local queues = {}

local PEERS = {
  ["graphile-worker"] = {
    program = "graphile.js",
    database = "postgres",
    unfinished = "graphile_worker.jobs",
  },
  plainjob = {
    program = "plainjob.js",
    database = "sqlite",
    unfinished = "plainjob_jobs WHERE status <> 2",
  },
  DBOS = {
    program = "dbos.js",
    database = "postgres",
    unfinished = "dbos.workflow_status WHERE status <> 'SUCCESS'",
  },
}

queues.TITLES = { sqlite = "SQLite", postgres = "PostgreSQL" }

--- The `concurrency` at which evhost drains fastest.
queues.BEST = tonumber(os.getenv "BEST_CONCURRENCY" or "") or 5000

function queues.is_peer(who)
  return PEERS[who] ~= nil
end

--- The host, the module, and the named peers.
function queues.contenders(...)
  local list = harness.contenders("queue", "evhost", "module")
  for _, who in ipairs { ... } do
    list[#list + 1] = { who, "node bench/queue/" .. PEERS[who].program }
  end
  return list
end

function queues.with_concurrency(command, concurrency)
  return ("env CONCURRENCY=%d %s"):format(concurrency, command)
end

--- A peer has only one kind of database, whichever the row gives evhost.
function queues.new_state(who, database)
  return states[PEERS[who] and PEERS[who].database or database]()
end

function queues.check_unfinished(state, who, expected)
  local found = state:count(PEERS[who] and PEERS[who].unfinished or "evhost_runs")
  assert(found == expected, ("%d unfinished runs in the state, not %d"):format(found, expected))
end

--- Runs work that handles the payloads from 1 to `count`, and returns its report.
function queues.measure(state, command, count, hosts)
  local report = together(state:use(command), hosts or 1)
  assert(report.done == count, ("%d runs of %d"):format(report.done, count))
  assert(report.sum == count * (count + 1) // 2, "wrong payloads, which sum to " .. report.sum)
  return report
end

local filled = {}

--- A state in which `work`, "fill" or "delay", has enqueued so many runs. It is a copy of one that
--- is made once.
function queues.filled(command, who, database, work, count)
  local key = table.concat({ PEERS[who] and who or database, work, count }, " ")
  if not filled[key] then
    local state = queues.new_state(who, database)
    harness.measure(state:use(("%s %s %d"):format(command, work, count)), { done = count })
    queues.check_unfinished(state, who, count)
    filled[key] = state
  end
  return filled[key]:copy()
end

--- Runs a second, from the first start to the last record on any host.
function queues.drain(state, command, who, count, hosts)
  local report = queues.measure(state, command .. " drain " .. count, count, hosts)
  queues.check_unfinished(state, who, 0)
  return count
    / (math.max(table.unpack(report.all.last)) - math.min(table.unpack(report.all.first)))
end

--- The median time from the call of `enqueue` in one process to the start of the run in another.
--- The pause between calls must be longer than a claim, or the runs would wait for each other.
function queues.time_to_start(state, command, count, pause_ms)
  local worker <close> = harness.start(state:use(command .. " listen " .. count))
  worker:await "ready"
  harness.measure(state:use(("%s send %d %d"):format(command, count, pause_ms)), { done = count })
  local delays = worker:await("done").all.late
  assert(#delays == count, "a run did not start")
  return harness.median(delays)
end

--- A row that shows another field of the reports of `row`.
function queues.field_row(row, field, unit, title, target)
  return {
    name = row.name .. "_" .. field,
    title = title,
    from = row.name,
    contenders = row.contenders,
    field = field,
    unit = unit,
    targets = { target },
  }
end

function queues.finish()
  filled = {}
  states.finish()
end

return queues
