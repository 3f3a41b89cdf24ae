local durable = require "spec.support.durable"
local ev = require "evhost"
local jobs = require "spec.support.jobs"
local loop = require "spec.support.loop"
local testing = require "evhost.testing"

local simulate, declare, perform = jobs.simulator(it), durable.declare, durable.perform
local refuses, nothing, concat = durable.refuses, jobs.nothing, table.concat

-- Runs a body whose assertions are the test.
local function passes_in_run(fn, options)
  local record = perform(fn, options)
  assert.same({ "ok" }, { record.status, record.error })
  return record
end

describe("run:step", function()
  simulate("returns its first result as saved, and is not repeated by a retry", function()
    local counts, counted = durable.counter()
    local original = { list = { 1, 2 } }
    passes_in_run(function(run)
      local results = table.pack(run:step("a", counted, "a", original, "dropped"))
      assert.same({ original, n = 1 }, results)
      assert.not_equal(original, results[1])
      assert.is_false(run:step("b", counted, "b", false))
      assert.is_nil(run:step("c", counted, "c"))
      assert(run.attempt == 3)
    end, { retry = 2 })
    assert.same({ a = 1, b = 1, c = 1 }, counts)
  end)

  simulate("raises a failure again in later passes, and tries again in the next attempt", function()
    local counts, counted = durable.counter()
    local seen, note = loop.recorder()
    passes_in_run(function(run)
      note(select(2, pcall(run.step, run, "a", counted, "a", nil, "down " .. run.attempt)))
      run:sleep("nap", 1)
      assert(run.attempt == 2)
    end, { retry = 1 })
    assert.same({ { "down 1", "down 1", "down 2" }, { a = 2 } }, { seen, counts })
  end)

  simulate("stores an error with its traceback, and without secrets", function()
    local job = declare {
      run = function(run)
        run:step("a", function()
          error("bad token " .. ev.secret "hunter2-hunter2")
        end)
      end,
    }
    local record = job:wait((job:enqueue()))
    assert.matches("steps_spec.lua:%d+: bad token", record.error)
    assert.matches("step 'a' failed\nstack traceback:", record.output)
    local stored = record.error .. record.output .. job:get(record.id).steps[1].error
    assert.is_nil(stored:find "hunter2")
  end)

  simulate("fails the run for good if its result cannot be saved", function()
    for _, result in ipairs { print, ("x"):rep(1 << 20) } do
      local record = perform(function(run)
        pcall(run.step, run, "a", assert, result)
      end, { retry = 3 })
      assert.same({ "failed", 1 }, { record.status, record.attempt })
      assert.matches("^the result of step 'a' ", record.error)
    end
  end)

  simulate("runs again after a crash has cut it short, and no saved step does", function()
    local counts, counted = durable.counter()
    local function start()
      return declare {
        run = function(run)
          run:step("a", counted, "a")
          run:step("b", function()
            ev.sleep(counted("b", 10))
          end)
        end,
      }
    end
    local id = start():enqueue()
    ev.sleep(5)
    local job = testing.restart(start)
    job:wait(id)
    assert.same({ { a = 1, b = 2 }, "0 interrupted, 0 ok #2" }, { counts, jobs.summary(job) })
  end)

  simulate("matches by name, so that code can change under a sleeping run", function()
    local counts, counted = durable.counter()
    local function start(names)
      return declare {
        run = function(run)
          for _, name in ipairs(names) do
            assert.equal(name, run:step(name, counted, name, name))
          end
          run:sleep("nap", 60)
        end,
      }
    end
    local id = start({ "a", "gone", "b" }):enqueue()
    ev.sleep(1)
    testing.restart()
    local record = start({ "new", "b", "a" }):wait(id)
    assert.same({ "ok", 1, jobs.START + 60 }, { record.status, record.attempt, record.finished })
    assert.same({ a = 1, b = 1, gone = 1, new = 1 }, counts)
  end)

  simulate("can be given a time limit, and then be tried again in the pass", function()
    passes_in_run(function(run)
      assert.is_false((ev.timeout(1, run.step, run, "a", ev.sleep, 10)))
      assert.equal(1, run:step("a", assert, 1))
    end)
  end)

  simulate("refuses misuse at the caller's line", function()
    local kept
    passes_in_run(function(run)
      kept = run
      run:step("a", nothing)
      refuses("the name 'a' has been used", function()
        run:step("a", nothing)
      end)
      refuses("the name 'a' has been used", function()
        run:receive "a"
      end)
      refuses("the name must be a string", function()
        run:step(1, nothing)
      end)
      refuses("expected a function", function()
        run:step("b", nothing())
      end)
      refuses("the duration", function()
        run:sleep("b", "soon")
      end)
      refuses("no job named 'nobody'", function()
        run:call("b", "nobody")
      end)
      refuses("the payload cannot be stored", function()
        run:call("c", "job", print)
      end)
      refuses("unknown option 'wiat' (did you mean 'wait'", function()
        run:call("c", "job", 1, { wiat = false })
      end)
      for _, method in ipairs { "sleep", "receive", "call" } do
        local argument = method == "call" and "job" or 1
        run:step("in " .. method, refuses, "inside run:step", function()
          run[method](run, "d", argument)
        end)
        ev.timeout(5, refuses, "inside ev.timeout", function()
          run[method](run, "d", argument)
        end)
      end
    end)
    refuses("only by the run itself", function()
      kept:step("late", nothing)
    end)
    passes_in_run(function()
      refuses("only by the run itself", function()
        kept:fail "another run's"
      end)
    end, { name = "other" })
  end)

  simulate("refuses the use of a run by another that is in progress", function()
    local kept
    local job = declare {
      name = "first",
      run = function(run)
        kept = run
        ev.sleep(10)
      end,
    }
    local id = job:enqueue()
    passes_in_run(function()
      refuses("only by the run itself", function()
        kept:sleep("nap", 1)
      end)
    end)
    assert.same({ "ok", "" }, { job:wait(id).status, durable.steps(job, id) })
  end)

  simulate("allows 10,000 steps in a run, and no more", function()
    passes_in_run(function(run)
      for i = 1, 9999 do
        run:step("s" .. i, nothing)
      end
      run:sleep("nap", 1)
      local job = ev.jobs().job
      refuses("at most 10000 steps", function()
        job:send(run.id, "one more", 1)
      end)
      refuses("at most 10000 steps", function()
        run:step("one more", nothing)
      end)
    end)
  end)
end)

describe("a suspended run", function()
  simulate("gives up its slot, its memory and its timeout, and stays in its attempt", function()
    local held = setmetatable({}, { __mode = "k" })
    local job, passes = declare {
      concurrency = 1,
      timeout = 5,
      run = function(run)
        held[run] = true
        run:log "pass"
        pcall(run.sleep, run, "nap", "1h")
        run.result = jobs.elapsed()
      end,
    }
    local ids = job:enqueue_all { "a", "b" }
    ev.sleep(1)
    loop.heap_kb()
    assert.is_nil(next(held))
    local run = job:get(ids[1])
    assert.same({ "suspended", jobs.START + 3600 }, { run.status, run.ready })
    local record = job:wait(ids[2])
    assert.same({ 1, 3600, "pass\npass\n" }, { record.attempt, record.result, record.output })
    assert.same({ jobs.START, jobs.START + 3600 }, { record.started, record.finished })
    assert.equal("a@0 b@0 a@3600 b@3600", concat(passes, " "))
  end)

  simulate("has one timeout for all the passes of an attempt", function()
    local record = perform(function(run)
      run:step("a", ev.sleep, 6)
      run:sleep("nap", 100)
      run:step("b", ev.sleep, 6)
    end, { timeout = 10 })
    assert.same({ "timeout", jobs.START + 110 }, { record.status, record.finished })
  end)

  simulate("still counts for overlap", function()
    local function nap(run)
      run:sleep("nap", 90)
    end
    local skip = jobs.declare { name = "skip", run = nap }
    local replace = jobs.declare { name = "replace", run = nap, overlap = "replace" }
    ev.sleep(170)
    assert.equal("120 skipped, 60 ok", jobs.summary(skip))
    assert.equal("60 interrupted, 120 suspended", jobs.summary(replace))
  end)

  simulate("is suspended only once all its tasks wait", function()
    local counts, counted = durable.counter()
    local job, passes = declare {
      run = function(run)
        ev.group(function(group)
          group:spawn(run.sleep, run, "short", 5)
          group:spawn(run.sleep, run, "long", 50)
          group:spawn(function()
            run.result = run:step("after", counted, "after", run:receive "early")
          end)
          run:step("work", function()
            ev.sleep(counted("work", 10))
          end)
        end)
      end,
    }
    local id = job:enqueue "x"
    ev.sleep(2)
    job:send(id, "early", "hello")
    ev.sleep(1)
    assert.same({ work = 1, after = 1 }, counts)
    assert.equal("hello", job:wait(id).result)
    assert.same({ { "x@0", "x@50" }, { work = 1, after = 1 } }, { passes, counts })
  end)

  simulate("closes its variables, and can be cancelled and retried", function()
    local closed = 0
    local job = declare {
      run = function(run)
        local _ <close> = loop.on_close(function()
          closed = closed + 1
        end)
        run:sleep("nap", 100)
      end,
    }
    local id = job:enqueue()
    ev.sleep(10)
    assert.same({ 1, true }, { closed, job:cancel_run(id) })
    assert.equal("cancelled", job:wait(id).status)
    job:retry(id)
    assert.equal(jobs.START + 100, job:wait(id).finished)
  end)
end)

describe("run:receive", function()
  local function receiver(timeout)
    return declare {
      retry = 1,
      run = function(run)
        run.result = { run:receive("paid", timeout) }
        run:sleep("nap", 100)
      end,
    }
  end

  simulate("gets the one value of that name, sent before it asks or after", function()
    local job = receiver()
    local early, late = job:enqueue(1, { after = 5 }), job:enqueue(2, { key = "k" })
    assert.same({ true, false }, { job:send(early, "paid", false), job:send(early, "paid", 2) })
    ev.sleep "100d"
    assert.is_true(job:send("k", "other", 0))
    assert.same({ true, false }, { job:send("k", "paid", { 7 }), job:send("k", "paid", 8) })
    assert.is_false(job:send(early, "ended", 1))
    assert.same({ { false }, { { 7 } } }, { job:wait(early).result, job:wait(late).result })
    assert.is_false(job:send("unknown", "paid", 1))
  end)

  simulate("keeps the first pass's deadline, and its outcome", function()
    local id = receiver(60):enqueue()
    ev.sleep(30)
    testing.restart()
    local job = receiver(1000)
    ev.sleep(30)
    assert.is_false(job:send(id, "paid", true))
    local record = job:wait(id)
    assert.same({ {}, jobs.START + 160 }, { record.result, record.finished })
    assert.equal("paid timeout, nap ok", durable.steps(job, id))
  end)

  simulate("keeps a value that was sent in time, though no host ran until later", function()
    local job = receiver(60)
    local id = job:enqueue()
    ev.sleep(1)
    job:cancel()
    assert.is_true(job:send(id, "paid", "in time"))
    testing.restart()
    ev.sleep(1000)
    assert.same({ "in time" }, receiver(60):wait(id).result)
  end)

  simulate("refuses a value under the name of a step that is being saved", function()
    local job
    job = declare {
      run = function(run)
        local step = ev.spawn(run.step, run, "a", assert, "step's")
        ev.sleep(0)
        run.result = { job:send(run.id, "a", "sent"), step:join() }
      end,
    }
    local record = job:wait((job:enqueue()))
    assert.same({ false, "step's" }, record.result)
    assert.equal("step's", job:get(record.id).steps[1].value)
  end)
end)

describe("run:call", function()
  local function doubler(options)
    options = options or {}
    options.name = "double"
    options.run = options.run
      or function(run)
        ev.sleep(10)
        run.result = run.payload * 2
      end
    return declare(options)
  end

  simulate("enqueues once over passes, retries and a crash, and gives the result", function()
    local function start()
      local double = doubler { keep = 1 }
      local job = declare {
        retry = 1,
        run = function(run)
          run.result = run:call("b", "double", run:call("a", double, 5), { after = 5 })
          assert(run.attempt == 2)
        end,
      }
      return job, double
    end
    local id = start():enqueue()
    ev.sleep(12)
    local job, double = testing.restart(start)
    assert.equal(20, job:wait(id).result)
    assert.equal(id + 3, double:enqueue(0))
  end)

  simulate("fans out in a group, within the callee's limits", function()
    local double, passes = doubler { concurrency = 20, keep = 1 }
    local record = passes_in_run(function(run)
      run.result = 0
      ev.group(function(group)
        for i = 1, 100 do
          group:spawn(function()
            local twice = run:call("part " .. i, double, i)
            run.result = run.result + twice
          end)
        end
      end)
    end)
    assert.same({ 10100, 100, 50 }, { record.result, #passes, record.finished - jobs.START })
  end)

  simulate("does not replay a wide fan-out for each callee, nor end it late", function()
    local double = doubler { concurrency = 1, run = jobs.sleeper(0.001) }
    local job, passes = declare {
      run = function(run)
        ev.group(function(group)
          for i = 1, 500 do
            group:spawn(run.call, run, "part " .. i, double)
          end
        end)
      end,
    }
    assert.equal(job:wait((job:enqueue())).finished, double:history(1)[1].finished)
    assert.is_true(#passes <= 12)
  end)

  simulate("reaches a job that only another script declares", function()
    doubler()
    ev.sleep(1)
    testing.restart()
    local job = declare {
      run = function(run)
        run.result = run:call("a", "double", 4)
      end,
    }
    local id = job:enqueue()
    ev.sleep(100)
    doubler()
    assert.equal(8, job:wait(id).result)
  end)

  simulate("can call its own job, though that has one slot", function()
    local job = declare {
      concurrency = 1,
      run = function(run)
        run.result = run.payload == 0 and 1
          or run.payload * run:call("less", "job", run.payload - 1)
      end,
    }
    assert.equal(120, job:wait((job:enqueue(5))).result)
  end)

  simulate("raises the callee's last error, and job:retry goes on with both", function()
    local counts, counted = durable.counter()
    local double = doubler {
      retry = 1,
      run = function(run)
        run:step("inner", counted, "inner")
        run.result = run.attempt > 2 and "done" or error("broke " .. run.attempt, 0)
      end,
    }
    local job = declare {
      run = function(run)
        run:step("outer", counted, "outer")
        run.result = run:call("a", double)
      end,
    }
    local id = job:enqueue()
    assert.equal("broke 2", job:wait(id).error)
    job:retry(id)
    assert.same({ "done", { inner = 1, outer = 1 } }, { job:wait(id).result, counts })
    assert.equal("0 failed, 0 failed #2, 0 ok #3", jobs.summary(double))
  end)

  simulate("is cancelled with its caller, at any depth, unless it was let go", function()
    local double = doubler()
    local middle = declare {
      name = "middle",
      run = function(run)
        run.result = run:call("inner", double, 2)
      end,
    }
    local job = declare {
      run = function(run)
        run:call("free", double, 1, { wait = false })
        run.result = run:call("outer", middle)
      end,
    }
    local id = job:enqueue()
    ev.sleep(1)
    job:cancel_run(id)
    assert.equal(2, double:wait(job:get(id).steps[1].value).result)
    assert.equal("0 cancelled, 0 ok", jobs.summary(double))
    assert.equal("0 cancelled", jobs.summary(middle))
    job:retry(id)
    assert.equal(4, job:wait(id).result)
  end)

  simulate("raises if its callee is cancelled", function()
    local double = doubler()
    ev.after(1, double.cancel_run, double, "k")
    local record = perform(function(run)
      run:call("a", double, 1, { key = "k" })
    end)
    assert.same({ "failed", "it was cancelled" }, { record.status, record.error })
  end)

  simulate("shares a callee by its key, which one caller's cancelling leaves alone", function()
    local double, passes = doubler()
    local job = declare {
      run = function(run)
        run.result = run:call("a", double, 4, { key = "k", unique_for = "1h" })
      end,
    }
    local ids = job:enqueue_all { 1, 2, 3 }
    ev.sleep(1)
    job:cancel_run(ids[1])
    job:cancel_run(ids[3])
    assert.equal(8, job:wait(ids[2]).result)
    assert.same({ 8, 1 }, { job:wait((job:enqueue())).result, #passes })
  end)

  simulate("raises if it would wait for itself, or for one of its callers", function()
    local double = doubler()
    local function expect_refusals(run)
      refuses("has the lock 'l'", function()
        run:call("a", double, 1, { lock = "l" })
      end)
      refuses("has the key 'k'", function()
        run:call("b", "job", 1, { key = "k", replace = true })
      end)
      refuses("whose runs do not overlap", function()
        run:call("c", "job")
      end)
    end
    local middle = declare { name = "middle", run = expect_refusals }
    local job = declare {
      cron = "@yearly",
      run = function(run)
        expect_refusals(run)
        run:call("middle", middle)
        run.result = run:call("let go", double, 1, { lock = "l", wait = false })
      end,
    }
    local record = job:wait((job:enqueue(1, { key = "k", lock = "l" })))
    assert.same({ "ok" }, { record.status, record.error })
    assert.equal(record.finished, double:wait(record.result).started)
  end)
end)

describe("job:retry with `from`", function()
  simulate("does that step and the later ones again, and keeps what was sent", function()
    local counts, counted = durable.counter()
    local job = declare {
      run = function(run)
        run:step("a", counted, "a")
        run:step("b", counted, "b")
        run.result = run:receive "go"
        run:sleep("nap", 10)
        run:step("c", counted, "c")
        assert(run.attempt == 2)
      end,
    }
    local id = job:enqueue()
    job:send(id, "go", "sent")
    job:wait(id)
    job:retry(id, { from = "b" })
    local record = job:wait(id)
    assert.same({ "sent", jobs.START + 20 }, { record.result, record.finished })
    assert.same({ a = 1, b = 2, c = 2 }, counts)
    assert.equal("a ok, b ok, go ok, nap ok, c ok", durable.steps(job, id))
  end)
end)
