local ev = require "evhost"
local jobs = require "spec.support.jobs"
local loop = require "spec.support.loop"
local testing = require "evhost.testing"

local START, declare, summary = jobs.START, jobs.declare, jobs.summary
local simulate = jobs.simulator(it)
local nothing = jobs.nothing

-- The record of one manual run.
local function outcome(options)
  options.every = "1000d"
  local job <close> = declare(options)
  return job:trigger():join()
end

describe("a run", function()
  simulate("knows its name, time and attempt", function()
    local seen
    declare {
      name = "report",
      tz = "Asia/Kathmandu",
      run = function(run)
        seen = { run.name, run.due, run.attempt, run:date("%H:%M"), run:date() }
      end,
    }
    ev.sleep(61)
    assert.same({ "report", START + 60, 1, "05:46", "2027-01-01T05:46:00+05:45" }, seen)
  end)

  simulate("fails by raising, and stores the traceback", function(log)
    local record = outcome {
      run = function()
        error("no disk", 0)
      end,
    }
    assert.same({ "failed", "no disk" }, { record.status, record.error })
    assert.matches("run_spec.lua:%d+", record.output)
    assert.not_matches("attempt.lua", record.output)
    assert.same({ "error: failed: no disk" }, log)
  end)

  simulate("stores no frame of evhost's own modules", function()
    for _, timeout in ipairs { false, 5 } do
      local record = outcome {
        timeout = timeout or nil,
        run = function()
          ev.store("s"):set(1, 2)
        end,
      }
      assert.matches("^stack traceback:\n.*run_spec.lua:%d+>\n", record.output)
      assert.not_matches("evhost/", record.output)
      assert.not_matches("contain", record.output)
    end
  end)

  simulate("fails by raising anything", function()
    local unprintable = setmetatable({}, { __tostring = error })
    for _, value in ipairs { {}, false, 7, unprintable } do
      local record = outcome {
        run = function()
          error(value)
        end,
      }
      assert.same({ "failed", "string" }, { record.status, type(record.error) })
    end
  end)

  simulate("puts tables, and state that cannot be saved, into words", function()
    local function error_of(body)
      return outcome({ run = body }).error
    end
    for problem, text in pairs { [{ code = 7 }] = '{"code":7}', [{ message = "why" }] = "why" } do
      assert.equal(
        text,
        error_of(function()
          return nil, problem
        end)
      )
    end
    local unsaved = error_of(function(run)
      run.state.f = print
    end)
    assert.matches("^cannot save run.state: ", unsaved)
    assert.not_matches("%.lua", unsaved)
  end)

  simulate("fails by returning nil and a message, and by no other result", function()
    local function returning(...)
      local results = table.pack(...)
      local record = outcome {
        run = function()
          return table.unpack(results, 1, results.n)
        end,
      }
      return record.status .. " " .. tostring(record.error)
    end
    assert.equal("failed refused", returning(nil, "refused"))
    assert.equal("failed refused", returning(false, "refused"))
    assert.equal("ok nil", returning(nil))
    assert.equal("ok nil", returning(0, "detail"))
  end)

  simulate("runs a string with sh, and keeps both outputs", function(log)
    local record = outcome { command = "echo $((1 + 2)); echo trouble >&2" }
    assert.equal("ok", record.status)
    assert.is_true(record.output == "3\ntrouble\n" or record.output == "trouble\n3\n")
    assert.equal(2, #log)
  end)

  simulate("runs what ev.exec takes", function()
    local command = { { "cat" }, { "sh", "-c", "tr a-z A-Z; echo $X" }, stdin = "in\n" }
    command.env = { X = "$HOME" }
    assert.equal("IN\n$HOME\n", outcome({ command = command }).output)
  end)

  simulate("fails by a non-zero exit, or a missing program", function()
    local record = outcome { command = "echo why >&2; exit 3" }
    assert.same({ "failed", "why\n" }, { record.status, record.output })
    assert.equal("the command exited with status 3: why", record.error)
    assert.equal("'false' exited with status 1", outcome({ command = { "false" } }).error)
    for _, check in ipairs { true, false } do
      record = outcome { command = { "/no/such/program", check = check } }
      assert.matches("^cannot run '/no/such/program'", record.error)
    end
  end)

  simulate("waits for its tasks, and fails by their errors", function()
    local record = outcome {
      run = function()
        ev.spawn(ev.sleep, 7)
      end,
    }
    assert.same({ "ok", START + 7 }, { record.status, record.finished })
    record = outcome {
      run = function()
        ev.spawn(error, "in a task")
        ev.sleep(100)
      end,
    }
    assert.same({ "in a task", START + 7 }, { record.error, record.finished })
  end)

  simulate("takes its timers, watchers and children with it", function()
    local reader <close>, writer = ev.pipe()
    local timer, watcher, child
    outcome {
      run = function()
        timer, watcher = ev.every(1, nothing), ev.watch(reader, "r", nothing)
        child = ev.process { "sleep", "1000" }
      end,
    }
    writer:close()
    assert.is_false(timer:active() or watcher:active())
    require("spec.support.processes").await_death(child.pid)
  end)

  simulate("times out, for each attempt, and closes what it holds", function()
    local closed, close = loop.recorder()
    local job = declare {
      every = "1h",
      timeout = 10,
      retry = { times = 1, backoff = 0 },
      run = function()
        local _ <close> = loop.on_close(function()
          close(jobs.elapsed())
        end)
        ev.sleep(100)
      end,
    }
    ev.sleep(4000)
    assert.equal("3600 timeout, 3600 timeout #2", summary(job))
    assert.equal("timed out after 10s", job:history()[1].error)
    assert.same({ 3610, 3620 }, closed)
  end)

  simulate("saves its state with an ok, and only then", function()
    local seen, see = loop.recorder()
    declare {
      run = function(run)
        run.state.count = (run.state.count or 0) + 1
        see(run.state.count)
        assert(run.due ~= START + 120)
      end,
    }
    ev.sleep(241)
    assert.same({ 1, 2, 2, 3 }, seen)
  end)

  simulate("fails if its state cannot be saved", function()
    local record = outcome {
      run = function(run)
        run.state.callback = print
      end,
    }
    assert.matches("^cannot save run.state: .*function", record.error)
  end)
end)

describe("hooks", function()
  simulate("come after the last attempt, with the outcome", function()
    local seen, see = loop.recorder()
    local function hook(name)
      return function(run)
        ev.sleep(1)
        local output = run.output:gsub("stack traceback:.*'evhost.sleep'.*", "(in sleep)")
        see { name, run.attempt, run.status, run.previous_status, run.error, output, run.state }
      end
    end
    declare {
      retry = 1,
      timeout = 5,
      on_success = hook "success",
      on_failure = hook "failure",
      run = function(run)
        run:log("try", run.attempt)
        run.state.due = run.due - START
        ev.sleep(run.due == START + 120 and 10 or 0)
        return run.due > START + 60, "broken"
      end,
    }
    ev.sleep(190)
    assert.same({
      { "failure", 2, "failed", nil, "broken", "try 2\n", {} },
      { "failure", 2, "timeout", "failed", "timed out after 5s", "try 2\n(in sleep)", {} },
      { "success", 1, "ok", "timeout", nil, "try 1\n", { due = 180 } },
    }, seen)
  end)

  simulate("have their errors logged, and change nothing", function(log)
    local record = outcome {
      on_success = function()
        error("no network", 0)
      end,
    }
    assert.equal("ok", record.status)
    assert.same({ "error: on_success failed: no network" }, log)
  end)

  simulate("of ev.on_job see the final record of every occurrence", function()
    local seen, see = loop.recorder()
    ev.on_job(error)
    local listener = ev.on_job(function(record)
      see(("%s %s %d"):format(record.job, record.status, record.attempt))
    end)
    declare { name = "slow", run = jobs.sleeper(70) }
    declare { name = "bad", at = START + 10, retry = 2, run = error }
    declare { name = "past", at = START - 1 }
    ev.sleep(140)
    listener:cancel()
    ev.sleep(200)
    assert.same({ "past missed 0", "bad failed 3", "slow skipped 0", "slow ok 1" }, seen)
  end)
end)

describe("ev.store", function()
  simulate("keeps values by name and key", function()
    ev.store("a"):set("key", { list = { 1, 2.5 }, flag = false })
    ev.store("b"):set("key", false)
    assert.same({ list = { 1, 2.5 }, flag = false }, ev.store("a"):get("key"))
    assert.is_false(ev.store("b"):get("key"))
    ev.store("a"):set("key", nil)
    assert.is_nil(ev.store("a"):get("key"))
  end)

  simulate("refuses what it cannot keep", function()
    local store = ev.store("a")
    assert.matches("cannot store the value", loop.raised(store.set, store, "key", print))
    assert.matches("key must be a string", loop.raised(store.get, store, 1))
    assert.matches("with a colon", loop.raised(store.get, "key"))
  end)

  it("starts empty in each virtual run", function()
    for _ = 1, 2 do
      testing.run(function()
        assert.is_nil(ev.store("a"):get("key"))
        ev.store("a"):set("key", 1)
      end)
    end
  end)
end)
