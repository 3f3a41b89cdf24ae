local durable = require "spec.support.durable"
local ev = require "evhost"
local jobs = require "spec.support.jobs"
local testing = require "evhost.testing"

local simulate, declare, sleeper = jobs.simulator(it), durable.declare, jobs.sleeper
local concat = table.concat

local function numbers(count)
  local list = {}
  for i = 1, count do
    list[i] = i
  end
  return list
end

describe("concurrency", function()
  simulate("has the defaults for each kind of job", function()
    for name, case in pairs {
      plain = { 100, {} },
      isolated = { 8, { isolate = true } },
      scheduled = { 1, { cron = "@yearly" } },
      allowed = { 150, { cron = "@yearly", overlap = "allow" } },
      given = { 3, { cron = "@yearly", concurrency = 3 } },
    } do
      case[2].name, case[2].run = name, sleeper(10)
      local job, passes = declare(case[2])
      job:enqueue_all(numbers(150))
      ev.sleep(1)
      assert.equal(case[1], #passes, name)
      ev.sleep(1500)
      assert.equal(150, #passes, name)
    end
  end)

  simulate("lets other jobs go on beside one whose runs all hang", function()
    declare({ name = "hung", run = sleeper "1d" }):enqueue_all(numbers(3000))
    assert.equal(jobs.START, durable.perform(jobs.nothing).started)
  end)
end)

describe("rate", function()
  simulate("holds for any period, not for fixed windows", function()
    local job, passes = declare { rate = { limit = 2, per = "10s" } }
    job:enqueue "a"
    ev.sleep(9)
    job:enqueue_all { "b", "c", "d", "e" }
    ev.sleep(100)
    assert.equal("a@0 b@9 c@10 d@19 e@20", concat(passes, " "))
  end)

  simulate("counts retries, resumptions and triggers, and survives a restart", function()
    local function start()
      return declare {
        rate = { limit = 1, per = 60 },
        retry = 1,
        run = function(run)
          run:sleep("nap", 1)
          assert(run.attempt == 2)
        end,
      }
    end
    start():enqueue "a"
    ev.sleep(5)
    local job, passes = testing.restart(start)
    job:wait(1)
    job:trigger("t"):join()
    assert.equal("a@60 a@120 t@180 t@240 t@300", concat(passes, " "))
  end)

  simulate("keeps few old starts, however high its limit", function()
    local job = declare { rate = { limit = 1e9, per = 1 } }
    for _ = 1, 30 do
      job:enqueue_all(numbers(100))
      ev.sleep(2)
    end
    local db = job.engine.client.scheduler.db
    assert.is_true(db:execute("SELECT count(*) AS n FROM evhost_starts")[1].n <= 1100)
  end)
end)

describe("locks", function()
  simulate("are shared among jobs, which take turns", function()
    local busy, busy_passes = declare { name = "busy", locks = { db = 1 }, run = sleeper(10) }
    local other, passes = declare { name = "other", locks = { db = 1 }, run = sleeper(10) }
    busy:enqueue_all { 1, 2, 3, 4 }
    other:enqueue_all { "a", "b" }
    ev.sleep(100)
    assert.equal("1@0 2@10 3@30 4@50", concat(busy_passes, " "))
    assert.equal("a@20 b@40", concat(passes, " "))
  end)

  simulate("are taken all together, so that waiting for one holds no other", function()
    declare({ name = "long", locks = { b = 1 }, run = sleeper(100) }):enqueue()
    local both, both_passes = declare { name = "both", locks = { a = 1, b = 1 } }
    local one, passes = declare { name = "one", locks = { a = 1 }, run = sleeper(10) }
    both:enqueue_all { 1, 2 }
    one:enqueue_all { 1, 2, 3 }
    ev.sleep(200)
    assert.equal("1@0 2@10 3@20", concat(passes, " "))
    assert.equal("1@100 2@100", concat(both_passes, " "))
  end)

  simulate("come to a job that needs two, each of which a busy job wants", function()
    declare({ name = "a", locks = { a = 1 }, run = sleeper(100) }):enqueue_all(numbers(50))
    ev.sleep(50)
    declare({ name = "b", locks = { b = 1 }, run = sleeper(100) }):enqueue_all(numbers(50))
    local record = durable.perform(jobs.nothing, { locks = { a = 1, b = 1 } })
    assert.equal(300, record.started - jobs.START)
  end)

  simulate("serve a job that has both triggered and enqueued runs", function()
    local job, passes = declare { locks = { db = 1 }, run = sleeper(10) }
    job:trigger "t"
    job:enqueue_all { 1, 2 }
    ev.sleep(100)
    assert.equal("t@0 1@10 2@20", concat(passes, " "))
  end)

  simulate("hold up an occurrence, and are given up by a suspended run", function()
    local holder = declare {
      name = "holder",
      locks = { db = 1 },
      run = function(run)
        run:step("work", ev.sleep, 70)
        run:sleep("nap", "1h")
      end,
    }
    holder:enqueue()
    local _, starts = jobs.declare { locks = { db = 1 } }
    ev.sleep(130)
    assert.same({ 70, 120 }, starts)
  end)

  simulate("are not kept by a crashed run whose job has left the script", function()
    declare({ name = "old", locks = { db = 1 }, run = sleeper "1d" }):enqueue()
    ev.sleep(1)
    local job, passes = testing.restart(function()
      return declare { locks = { db = 1 } }
    end)
    job:enqueue "new"
    ev.sleep(60)
    assert.same({ "new@1" }, passes)
  end)

  simulate("are never exceeded, and leave no run behind, under a random load", function()
    math.randomseed(11)
    local most, held, list, ended = { a = 1, b = 2, c = 3 }, { a = 0, b = 0, c = 0 }, {}, 0
    for _, names in ipairs { "a", "b", "c", "ab", "bc", "ac", "abc" } do
      local locks = {}
      for name in names:gmatch "." do
        locks[name] = most[name]
      end
      local function hold(change)
        for name in pairs(locks) do
          held[name] = held[name] + change
          assert(held[name] <= most[name], name)
        end
      end
      list[#list + 1] = declare {
        name = names,
        locks = locks,
        run = function()
          hold(1)
          ev.sleep(math.random(20))
          hold(-1)
          ended = ended + 1
        end,
      }
    end
    for i = 1, 400 do
      list[math.random(#list)]:enqueue(i, { after = math.random(1000) })
    end
    ev.sleep(1000 + 400 * 20)
    assert.equal(400, ended)
  end)
end)

describe("the lock of a run", function()
  simulate("goes by id among the ready, over all jobs, and leaves others alone", function()
    local a, a_passes = declare { name = "a", run = sleeper(10) }
    local b, b_passes = declare { name = "b", run = sleeper(10) }
    a:enqueue("late", { lock = "l", after = 15 })
    a:enqueue(1, { lock = "l" })
    b:enqueue(2, { lock = "l" })
    a:enqueue(3, { lock = "l", priority = 9 })
    b:enqueue("free", { lock = "m" })
    ev.sleep(100)
    assert.equal("1@0 late@20 3@30", concat(a_passes, " "))
    assert.equal("free@0 2@10", concat(b_passes, " "))
  end)

  simulate("is kept through a suspension, a retry and a crash", function()
    local function start()
      return declare {
        retry = 1,
        run = function(run)
          run:sleep("nap", 100)
          ev.sleep(10)
          assert(run.attempt > 2 or run.payload == 2)
        end,
      }
    end
    local ids = start():enqueue_all({ 1, 2 }, { lock = "l" })
    ev.sleep(105)
    local job = testing.restart(start)
    local first, second = job:wait(ids[1]), job:wait(ids[2])
    assert.same({ "ok", 3, first.finished }, { first.status, first.attempt, second.started })
  end)

  simulate("passes over a run that is cancelled or put off, and returns with a retry", function()
    local job, passes = declare { run = sleeper(10) }
    local ids = job:enqueue_all({ 1, 2 }, { lock = "l" })
    job:enqueue(3, { lock = "l", key = "k" })
    job:enqueue(4, { lock = "l" })
    job:cancel_run(ids[2])
    job:enqueue(3, { key = "k", replace = true, after = 50 })
    ev.sleep(15)
    job:retry(ids[2])
    ev.sleep(100)
    assert.equal("1@0 4@10 2@20 3@50", concat(passes, " "))
  end)
end)

describe("a claim", function()
  simulate("goes straight to its runs, past none that wait", function()
    local job, queries = declare {}, require "evhost.storage.queries"
    job:enqueue()
    for query, search in pairs {
      ready_runs = "evhost_runs_ready (job=? AND host=?)",
      due_runs = "evhost_runs_not_ready (job=? AND ready<?)",
      next_ready = "evhost_runs_not_ready (job=? AND ready>?)",
      first_in_lock = "evhost_runs_by_lock (namespace=? AND lock=? AND turn>?)",
      runs_with_key = "evhost_runs_by_key (job=? AND key=?)",
      limit_holders = "evhost_runs_active (job=?)",
    } do
      local sql, plan = queries[query]:gsub("[:$][%l_]+", "1"), ""
      for _, row in ipairs(job.engine.client.scheduler.db:execute("EXPLAIN QUERY PLAN " .. sql)) do
        plan = plan .. row.detail .. "\n"
      end
      assert(plan:find(search, 1, true) and not plan:find "TEMP B%-TREE", query .. ": " .. plan)
    end
  end)
end)

describe("ev.job", function()
  simulate("refuses bad limits at the caller's line", function()
    for text, given in pairs {
      ["'concurrency' must be a whole number from 1"] = { concurrency = 0 },
      ["give both options"] = { rate = { limit = 1 } },
      ["'per' must be finite, and above 0"] = { rate = { limit = 1, per = 0 } },
      ["as in { db = 1 }"] = { locks = { "db" } },
      ["'locks.db' must be"] = { locks = { db = 0 } },
      ["'hosts' is empty"] = { hosts = {} },
      ["only for a job with a schedule"] = { hosts = "*" },
      ["'rescue' must be"] = { rescue = -1 },
      ["only for a job with a 'command'"] = { ok_codes = { 1 } },
    } do
      given.name, given.run = "job", jobs.nothing
      durable.refuses(text, function()
        ev.job(given)
      end)
    end
  end)
end)
