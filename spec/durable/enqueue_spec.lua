local durable = require "spec.support.durable"
local ev = require "evhost"
local jobs = require "spec.support.jobs"
local json = require "evhost.json"
local testing = require "evhost.testing"

local simulate, declare, sleeper = jobs.simulator(it), durable.declare, jobs.sleeper
local concat = table.concat

local function fail()
  error("no", 0)
end

describe("job:enqueue", function()
  simulate("gives the run its id and payload, and the record its result", function()
    local job = declare {
      run = function(run)
        run.result = { id = run.id, twice = run.payload.n * 2, manual = run.manual }
      end,
    }
    local id, is_new = job:enqueue { n = 21 }
    assert.same({ "integer", true }, { math.type(id), is_new })
    local record = job:wait(id)
    assert.same({ id = id, twice = 42, manual = false }, record.result)
    assert.same({ id, "ok", { n = 21 } }, { record.id, record.status, record.payload })
    assert.is_string(record.host)
    assert.same(record, job:history()[1])
    assert.same(record, job:wait(id))
  end)

  simulate("keeps each kind of JSON value as it is", function()
    local job = declare {
      run = function(run)
        run.result = run.payload
      end,
    }
    for _, value in ipairs { false, 0, "", "a\0é", math.maxinteger, json.null, json.array(), {} } do
      local record = job:wait((job:enqueue(value)))
      assert.equal(json.encode(value), json.encode(record.result))
    end
    assert.is_nil(job:wait((job:enqueue())).result)
  end)

  simulate("starts nothing before `after` or `at`, and takes a past time as now", function()
    local job, passes = declare {}
    local id = job:enqueue("after", { after = "1m" })
    job:enqueue("at", { at = jobs.START + 30 })
    job:enqueue("text", { at = "2027-01-01 00:02" })
    job:enqueue("past", { at = 0 })
    job:enqueue("never", { after = math.huge })
    local run = job:get(id)
    assert.same({ id, "waiting", "after", 0 }, { run.id, run.status, run.payload, run.attempt })
    assert.equal(jobs.START + 60, run.ready)
    ev.sleep "1d"
    assert.equal("past@0 at@30 after@60 text@120", concat(passes, " "))
  end)

  simulate("starts by priority, then by ready time, then by id", function()
    local job, passes = declare { concurrency = 1, run = sleeper(10) }
    job:enqueue "first"
    job:enqueue("low", { priority = -1 })
    job:enqueue("later", { after = 2 })
    job:enqueue_all { "a", "b" }
    job:enqueue("high", { priority = 5, after = 9 })
    ev.sleep(100)
    assert.equal("first@0 high@10 a@20 b@30 later@40 low@50", concat(passes, " "))
  end)

  simulate("waits through overlap, whatever the job's policy and timeout", function()
    for _, overlap in ipairs { "skip", "replace", "wait", "queue" } do
      local options = { name = overlap, cron = "@yearly", overlap = overlap, max_late = 1 }
      options.timeout, options.run = 11, sleeper(10)
      local job <close> = declare(options)
      local began = ev.time()
      local ids = job:enqueue_all { 1, 2, 3 }
      job:trigger()
      for _, id in ipairs(ids) do
        assert.equal("ok", job:wait(id).status, overlap)
      end
      assert.is_true(ev.time() - began >= 30)
    end
  end)

  simulate("waits through downtime", function()
    declare({ max_late = 1, catch_up = "none" }):enqueue("kept", { after = 60 })
    testing.restart()
    ev.sleep(1000)
    local _, passes = declare { max_late = 1, catch_up = "none" }
    ev.sleep(1)
    assert.same({ "kept@1000" }, passes)
  end)

  simulate("refuses bad input at the caller's line, and stores nothing", function()
    local job, passes = declare {}
    local cycle, refuses = {}, durable.refuses
    cycle.self = cycle
    for text, payload in pairs {
      ["cannot be stored"] = { print },
      ["the payload cannot"] = cycle,
      ["payload cannot be"] = "\xff",
      ["over the limit of 1 MiB"] = ("x"):rep(1 << 20),
    } do
      refuses(text, function()
        job:enqueue(payload)
      end)
      refuses("item 2", function()
        job:enqueue_all { 1, payload }
      end)
      refuses(text, function()
        ev.enqueue("job", payload)
      end)
      refuses(text, function()
        job:trigger(payload)
      end)
    end
    for text, options in pairs {
      ["priority"] = { priorty = 1 },
      ["whole number"] = { priority = 1.5 },
      ["a whole number"] = { priority = math.mininteger },
      ["only one of"] = { after = 1, at = 1 },
      ["option 'after'"] = { after = "soon" },
      ["option 'at'"] = { at = "noon-ish" },
      ["Unix time in seconds"] = { at = 1798761600000 },
      ["not a Unix time"] = { at = 0 / 0 },
      ["'replace' needs a 'key'"] = { replace = true },
      ["'unique_for' needs a 'key'"] = { unique_for = 1 },
      ["option 'key'"] = { key = "" },
      ["'key' must be"] = { key = 7 },
      ["option 'lock'"] = { lock = "a\0" },
      ["table"] = "5m",
    } do
      refuses(text, function()
        job:enqueue(1, options)
      end)
    end
    refuses("no holes", function()
      job:enqueue_all { 1, nil, 3 }
    end)
    refuses("is for one run", function()
      job:enqueue_all({ 1 }, { key = "k" })
    end)
    refuses("no job named 'other'", function()
      ev.enqueue "other"
    end)
    refuses("id or its key", function()
      job:get(1.5)
    end)
    refuses("must not be nil", function()
      job:send(1, "name")
    end)
    ev.sleep(1)
    assert.same({ {}, {} }, { passes, job:history() })
    assert.equal("ok", job:wait((job:enqueue(("x"):rep((1 << 20) - 2)))).status)
  end)

  simulate("has ev.enqueue reach a job that this script does not declare", function()
    declare {}
    ev.sleep(1)
    testing.restart()
    local id = ev.enqueue("job", "sent", { key = "k" })
    assert.same({ id, false }, { ev.enqueue("job", "again", { key = "k" }) })
    local job = declare {}
    assert.equal("sent", job:wait(id).payload)
  end)

  simulate("gives enqueue_all's ids in order, and applies its options to each", function()
    local job, passes = declare {}
    assert.same({}, job:enqueue_all {})
    local ids = job:enqueue_all({ "a", "b" }, { after = 5 })
    assert.same({ "a", "b" }, { job:wait(ids[1]).payload, job:wait(ids[2]).payload })
    assert.same({ "a@5", "b@5" }, passes)
  end)

  simulate("leaves job:trigger its rules, with a payload", function()
    local job = declare { run = sleeper(5) }
    local first, second = job:trigger "a", job:trigger "b"
    assert.same({ "ok", "a" }, { first:join().status, first:join().payload })
    assert.equal("skipped", second:join().status)
  end)
end)

describe("a key", function()
  simulate("is unique among unfinished runs of one job", function()
    local job, passes = declare { retry = 1, run = fail }
    local id = job:enqueue("a", { key = "k", after = 1 })
    assert.same({ id, false }, { job:enqueue("b", { key = "k" }) })
    assert.is_true(select(2, declare({ name = "other" }):enqueue("c", { key = "k" })))
    ev.sleep(1.1)
    assert.same({ id, false }, { job:enqueue("while it waits to retry", { key = "k" }) })
    assert.same({ id, id }, { job:get("k").id, job:wait("k").id })
    assert.same({ 2, "failed" }, { #passes, job:get("k").status })
    assert.is_true(select(2, job:enqueue("d", { key = "k" })))
    assert.is_nil(job:get "unknown")
  end)

  simulate("is given once to tasks that ask together", function()
    local job, passes = declare {}
    local fresh = 0
    ev.group(function(group)
      for _ = 1, 20 do
        group:spawn(function()
          local _, is_new = job:enqueue("x", { key = "k" })
          fresh = fresh + (is_new and 1 or 0)
        end)
      end
    end)
    ev.sleep(1)
    assert.same({ 1, 1 }, { fresh, #passes })
  end)

  simulate("stays taken for `unique_for` after the end, also once that is pruned", function()
    local job = declare { keep = 1, run = sleeper(100) }
    local id = job:enqueue(1, { key = "k", unique_for = "1h" })
    job:enqueue_all({ 2, 3 }, { after = 1 })
    ev.sleep(3699)
    assert.same({ nil, "gone" }, { job:wait(id) })
    assert.same({ id, false }, { job:enqueue(4, { key = "k" }) })
    ev.sleep(1)
    assert.is_true(select(2, job:enqueue(5, { key = "k" })))
  end)

  simulate("with `replace` moves a run that has not started, either way", function()
    local job, passes = declare {}
    local id = job:enqueue("a", { key = "k", after = 10, replace = true })
    assert.same({ id, false }, { job:enqueue("b", { key = "k", after = 50, replace = true }) })
    ev.sleep(20)
    job:enqueue("c", { key = "k", after = 5, replace = true })
    ev.sleep(100)
    assert.same({ "c@25" }, passes)
  end)

  simulate("with `replace` adds one successor behind a run that has started", function()
    local job, passes = declare { run = sleeper(10) }
    local first = job:enqueue("a", { key = "k" })
    ev.sleep(1)
    local second, is_new = job:enqueue("b", { key = "k", replace = true })
    assert.is_true(is_new and second ~= first)
    assert.same({ second, false }, { job:enqueue("c", { key = "k", replace = true }) })
    assert.same({ first, false }, { job:enqueue("ignored", { key = "k" }) })
    ev.sleep(14)
    assert.is_true(job:cancel_run((job:enqueue("d", { key = "k", replace = true }))))
    job:enqueue("e", { key = "k", replace = true, after = 30 })
    ev.sleep(100)
    assert.equal("a@0 c@10 e@45", concat(passes, " "))
  end)
end)

describe("job:cancel_run", function()
  simulate("ends a run that waits or runs, with no retry and no hook", function()
    local hooks = 0
    local job, passes = declare {
      retry = 3,
      run = sleeper(100),
      on_failure = function()
        hooks = hooks + 1
      end,
    }
    local waiting, running = job:enqueue("w", { after = 5 }), job:enqueue("r", { key = "k" })
    ev.sleep(1)
    assert.equal("running", job:get(running).status)
    assert.same({ true, true }, { job:cancel_run(waiting), job:cancel_run "k" })
    ev.sleep(1000)
    for _, id in ipairs { waiting, running } do
      assert.same({ "cancelled", false }, { job:wait(id).status, job:cancel_run(id) })
    end
    assert.same({ { "r@0" }, 0, false }, { passes, hooks, job:cancel_run(999) })
  end)

  simulate("does not reach another job's run", function()
    local job, other = declare {}, declare { name = "other" }
    local id = job:enqueue(1, { after = 5 })
    assert.same({ false, false }, { other:cancel_run(id), other:send(id, "name", 1) })
    assert.is_nil(other:get(id))
    assert.same({ nil, "gone" }, { other:wait(id) })
  end)

  simulate("leaves a run its limits until it has stopped", function()
    for name, given in pairs { a = { concurrency = 1 }, b = { locks = { db = 1 } }, c = {} } do
      given.name = name
      function given.run()
        pcall(ev.sleep, 100)
        ev.shield(ev.sleep, 7)
      end
      local job = declare(given)
      local ids, began = job:enqueue_all({ 1, 2 }, { lock = name == "c" and "l" or nil }), ev.time()
      ev.sleep(1)
      job:cancel_run(ids[1])
      assert.equal(8, job:wait(ids[2]).started - began)
    end
  end)
end)

describe("job:retry", function()
  simulate("lets a failed or cancelled run go on under its id, with fresh retries", function()
    local job = declare {
      retry = 1,
      run = function(run)
        assert(run.attempt >= 4 or run.payload == "c")
      end,
    }
    local id = job:enqueue "f"
    assert.equal(2, job:wait(id).attempt)
    assert.is_true(job:retry(id))
    local record = job:wait(id)
    assert.same({ "ok", 4, "f" }, { record.status, record.attempt, record.payload })
    local cancelled = job:enqueue("c", { after = "1d" })
    job:cancel_run(cancelled)
    job:retry(cancelled)
    assert.same({ "ok", 1 }, { job:wait(cancelled).status, job:get(cancelled).attempt })
  end)

  simulate("says why it refuses", function()
    local job, good = declare { run = fail }, declare { name = "good" }
    local failed, ok = job:enqueue(1, { key = "k" }), good:enqueue()
    ev.sleep(1)
    local holder = job:enqueue(2, { key = "k", after = 60 })
    local cases = { ["has the key 'k'"] = failed, ["not ended"] = holder, ["no run"] = ok }
    for text, id in pairs(cases) do
      durable.refuses(text, function()
        job:retry(id)
      end)
    end
    durable.refuses("neither failed nor", function()
      good:retry(ok)
    end)
    job:cancel_run(holder)
    durable.refuses("no step 'x'", function()
      job:retry(failed, { from = "x" })
    end)
    assert.is_true(job:retry(failed))
  end)

  simulate("finds a failed run for 30 days, whatever `keep` is", function()
    local job = declare { keep = 1, run = fail }
    jobs.declare { name = "clock", every = "6h" }
    local ids = job:enqueue_all { 1, 2, 3 }
    ev.sleep "29d"
    assert.equal("failed", job:get(ids[1]).status)
    job:retry(ids[2])
    ev.sleep "2d"
    assert.same({ nil, 2 }, { job:get(ids[1]), job:get(ids[2]).attempt })
  end)
end)

describe("a run", function()
  simulate("ends at run:fail, past any pcall and with no retry", function()
    local record = durable.perform(function(run)
      pcall(run.fail, run, "no such user")
      run.result = "went on"
    end, { retry = 5 })
    assert.same({ "failed", "no such user", 1 }, { record.status, record.error, record.attempt })
  end)

  simulate("starts again after run:snooze, at no cost in retries", function()
    local job, passes = declare {
      run = function(run)
        pcall(run.attempt < 3 and run.snooze or type, run, "1m")
      end,
    }
    assert.equal("ok", job:wait((job:enqueue "x")).status)
    assert.equal("x@0 x@60 x@120", concat(passes, " "))
    assert.equal("0 snoozed, 0 snoozed #2, 0 ok #3", jobs.summary(job))
  end)

  simulate("fails if its result cannot be stored", function()
    local record = durable.perform(function(run)
      run.result = ("x"):rep(1 << 20)
    end)
    assert.same({ "failed", "run.result is over the limit of 1 MiB as JSON" }, {
      record.status,
      record.error,
    })
  end)

  simulate("is spared by pruning while it is awaited or unfinished", function()
    local job = declare { keep = 1 }
    local late, results = job:enqueue("late", { after = 100 }), {}
    ev.group(function(group)
      for i, id in ipairs(job:enqueue_all({ 1, 2, 3, 4 }, { after = 1 })) do
        group:spawn(function()
          results[i] = job:wait(id).payload
        end)
      end
    end)
    assert.same({ { 1, 2, 3, 4 }, 1 }, { results, #job:history() })
    assert.equal("late", job:wait(late).payload)
  end)

  simulate("is rescued five times with no schedule, and else as `rescue` says", function()
    for name, case in pairs {
      plain = { 6, {} },
      scheduled = { 1, { cron = "@yearly" } },
      never = { 1, { rescue = 0 } },
      both = { 4, { rescue = 2, retry = 1 } },
    } do
      local function start()
        case[2].name, case[2].run = name, sleeper "1d"
        return (declare(case[2]))
      end
      local job = start()
      local id = job:enqueue()
      for _ = 1, 8 do
        ev.sleep(10)
        job = testing.restart(start)
      end
      local record = job:wait(id)
      assert.same({ "interrupted", case[1] }, { record.status, record.attempt }, name)
    end
  end)
end)

describe("testing.restart", function()
  simulate("keeps the values, and forgets the jobs and listeners", function()
    local heard = 0
    ev.on_job(function()
      heard = heard + 1
    end)
    local old = declare {}
    ev.store("s"):set("k", 1)
    testing.restart()
    testing.restart()
    assert.same({ {}, false, 1 }, { ev.jobs(), old:active(), ev.store("s"):get "k" })
    assert.equal("ok", durable.perform(jobs.nothing).status)
    assert.equal(0, heard)
  end)

  simulate("refuses to be called by the run that it would end", function()
    local record = durable.perform(function()
      testing.restart()
    end)
    assert.matches("enqueue_spec.lua:%d+: testing.restart cannot be called by a run", record.error)
  end)

  simulate("leaves nothing to the next test", function()
    assert.is_nil(ev.store("s"):get "k")
  end)
end)

describe("a store", function()
  simulate("loses no update, though the functions wait", function()
    local store = ev.store "s"
    ev.group(function(group)
      for _ = 1, 50 do
        group:spawn(store.update, store, "n", function(count)
          ev.sleep(1)
          return (count or 0) + 1
        end)
      end
    end)
    assert.equal(50, store:get "n")
  end)

  simulate("calls the function again if a `set` came between", function()
    local store, seen = ev.store "s", {}
    store:set("k", false)
    local new = store:update("k", function(old)
      seen[#seen + 1] = old
      store:set("k", 10)
      return (old or 0) + 1
    end)
    assert.same({ { false, 10 }, 11, 11 }, { seen, new, store:get "k" })
  end)

  simulate("changes nothing if the function raises, and deletes for nil", function()
    local store = ev.store "s"
    store:set("k", 1)
    assert.is_false(pcall(store.update, store, "k", error))
    durable.refuses("cannot store", function()
      store:update("k", coroutine.running)
    end)
    local _, problem = pcall(store.update, store, "k", function()
      store:update("k", jobs.nothing)
    end)
    assert.matches("enqueue_spec.lua:%d+: store:update: .* the same key", problem)
    assert.equal(1, store:get "k")
    store:update("k", jobs.nothing)
    assert.is_nil(store:keys()())
  end)

  simulate("lists keys by prefix, in order, over several pages", function()
    local store, expected = ev.store "s", {}
    ev.store("other"):set("a%9999", 1)
    ev.group(function(group)
      for i = 1, 2000 do
        expected[i] = ("a%%%04d"):format(i)
        group:spawn(store.set, store, expected[i], i)
      end
      for _, key in ipairs { "", "a", "ab", "\xff" } do
        group:spawn(store.set, store, key, true)
      end
    end)
    local function list(...)
      local keys = {}
      for key in store:keys(...) do
        keys[#keys + 1] = key
      end
      return keys
    end
    assert.same(expected, list "a%")
    assert.same({ 2004, { "\xff" }, {} }, { #list(), list "\xff", list "b" })
  end)
end)
