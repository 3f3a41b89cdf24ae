-- The calls of durable work give the same results wherever the run is.
local host = require "spec.support.host"
local states = require "spec.support.state"

local SCRIPT = [[
  local json, store = require "evhost.json", ev.store "s"
  local isolate = os.getenv "ISOLATE" == "true"
  local function count(name)
    return store:update(name, function(n) return (n or 0) + 1 end)
  end
  local echo = ev.job { name = "echo", isolate = isolate, run = function(run)
    if run.payload == "fail" and run.attempt == 1 then run:fail "refused" end
    if run.payload == "snooze" and run.attempt == 1 then run:snooze(0.01) end
    run.result = run.payload
  end }
  local plain = ev.job { name = "plain", run = function(run) run.result = run:receive "v" end }
  local function use_jobs()
    local id, is_new = plain:enqueue(nil, { key = "k" })
    local results = { is_new, select(2, ev.enqueue("plain", 1, { key = "k" })) }
    results[3] = plain:get("k").id == id
    results[4], results[5] = plain:send("k", "v", json.array()), plain:wait(id).result
    id = plain:enqueue_all({ 1, 2 }, { after = "1h" })[2]
    results[6], results[7] = plain:cancel_run(id), plain:retry(id)
    results[8] = select(2, plain:wait(0))
    return results
  end
  local function line_of(fn)
    return select(2, pcall(fn)):match "script.lua:(%d+): " - debug.getinfo(fn).linedefined
  end
  local retry = { times = 1, backoff = 0 }
  local job = ev.job { name = "job", isolate = isolate, retry = retry, run = function(run)
    local result = { payload = run.payload, first = run:step("first", count, "first") }
    result.early, result.timeout = run:receive "early", run:receive("never", 0.01) == nil
    ev.group(function(group)
      group:spawn(run.sleep, run, "nap", 0.01)
      group:spawn(function() result.snoozed = run:call("snooze", echo, "snooze") end)
      group:spawn(function()
        result.failed = select(2, pcall(run.call, run, "fail", "echo", "fail"))
      end)
      result.jobs = run:step("jobs", use_jobs)
    end)
    result.lines = {
      line_of(function() plain:enqueue(print) end),
      line_of(function() plain:enqueue(1, { bad = 1 }) end),
      line_of(function() ev.enqueue "nobody" end),
      line_of(function() run:call("nobody", "nobody") end),
      line_of(function() run:step("first", print) end),
    }
    result.second = run:step("second", function()
      return assert(count "second" == 2) and run.attempt
    end)
    result.keys = {}
    for key in store:keys() do table.insert(result.keys, key) end
    run.result = result
  end }
  ev.spawn(function()
    local id = job:enqueue({ json.null, json.array() }, { after = 0.01 })
    job:send(id, "early", false)
    local record = job:wait(id)
    print(record.error or json.encode(record.result))
    ev.exit(0)
  end)
  ev.run()
]]

local EXPECTED = '{"early":false,"failed":"refused","first":1,'
  .. '"jobs":[true,false,true,true,[],true,true,"gone"],"keys":["first","second"],'
  .. '"lines":[0,0,0,0,0],"payload":[null,[]],"second":2,"snoozed":"snooze","timeout":true}\n'

describe("a workflow that uses every call", function()
  for _, case in ipairs {
    { "sqlite" },
    { "sqlite", isolate = true },
    { "sqlite", plain = true },
    { "sqlite", plain = true, isolate = true },
    { "postgres" },
    { "postgres", isolate = true },
  } do
    local manner = (case.isolate and ", isolated" or "")
      .. (case.plain and ", under plain Lua" or "")
    it("works in " .. case[1] .. manner, function()
      local state <close> = states[case[1]]()
      local script = ("ev.configure { state = %q, name = %q }"):format(state.place, state.name)
      local options = { plain = case.plain, env = { ISOLATE = tostring(case.isolate) } }
      assert.equal(EXPECTED, host.output(script .. SCRIPT, options))
    end)
  end
end)

describe("an isolated run", function()
  it("repeats nothing that the top level enqueues, sends or stores", function()
    local state <close> = states.sqlite()
    local output = state:output [[
      local other = ev.job { name = "other", run = nothing }
      local id = other:enqueue(1, { after = "1h" })
      other:enqueue_all({ 1 }, { after = "1h" })
      ev.enqueue("other", 1, { after = "1h" })
      ev.store("s"):update("n", function(n) return (n or 0) + 1 end)
      local job = ev.job { name = "job", isolate = true, run = function(run)
        run:sleep("nap", 0.01)
      end }
      print(job:wait((job:enqueue())).status, other:enqueue() - id, ev.store("s"):get "n")
    ]]
    assert.equal("ok\t4\t1\n", output)
  end)

  it("stores no secret that only its host knows of", function()
    local state <close> = states.sqlite()
    local output = state:output [[
      local job = ev.job { name = "job", isolate = true, run = function(run)
        run:step("a", error, "bad token hunter2-hunter2")
      end }
      ready()
      ev.secret "hunter2-hunter2"
      local record = job:wait((job:enqueue()))
      print(record.error, record.output, job:get(record.id).steps[1].error)
    ]]
    assert.matches("^bad token ", output)
    assert.is_nil(output:find "hunter2")
  end)

  it("gives up its process while it is suspended, and gets a value while it works", function()
    local state <close> = states.sqlite()
    local output = state:output(require("spec.support.processes").HELPERS .. [[
      local job = ev.job { name = "job", isolate = true, run = function(run)
        local first = run:step("pid", ev.pid)
        run:receive "a"
        local work = ev.spawn(ev.sleep, 100)
        run.result = { is_alive(first), run:receive "b" }
        work:cancel()
      end }
      local id = job:enqueue()
      repeat ev.sleep(0.005) until job:get(id).status == "suspended"
      job:send(id, "a", 1)
      repeat ev.sleep(0.005) until job:get(id).steps[3]
      job:send(id, "b", 2)
      print(table.unpack(job:wait(id).result))
    ]])
    assert.equal("false\t2\n", output)
  end)
end)
