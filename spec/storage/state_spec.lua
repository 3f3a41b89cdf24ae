-- What must hold on every kind of state that outlives its host.
local processes = require "spec.support.processes"
local shell = require "spec.support.shell"
local socket = require "socket"
local states = require "spec.support.state"

local SHORT_LEASE = 'ev.configure { lease = "3s" }; '

local function stop(child)
  child:signal("TERM")
  assert.equal(0, child:wait().code, child:stderr())
end

local function kill(child)
  child:signal("KILL")
  child:wait()
end

for _, kind in ipairs { "sqlite", "postgres" } do
  local new = states[kind]

  describe("state in #" .. kind .. " #slow", function()
    it("is logged as new, and then as existing", function()
      local state <close> = new()
      assert.matches("state: .* %(new%)", select(2, state:output "ev.store('s'):get('k')"))
      assert.matches("state: .* %(existing%)", select(2, state:output "ev.store('s'):get('k')"))
    end)

    it("keeps values, run.state and history over a restart", function()
      local state <close> = new()
      local script = [[
        local store = ev.store "counts"
        store:set("starts", (store:get "starts" or 0) + 1)
        local job = ev.job { name = "job", every = "1000d", run = function(run)
          run.state.runs = (run.state.runs or 0) + 1
          run:log("run", run.state.runs)
        end }
        job:trigger():join()
        print(store:get "starts", #job:history(), job:history()[1].output)]]
      assert.equal("1\t1\trun 1\n\n", (state:output(script)))
      assert.equal("2\t2\trun 2\n\n", (state:output(script)))
    end)

    it("keeps any text as it is", function()
      local state <close> = new()
      local name, bytes = [['); DROP TABLE evhost_jobs; --"{é},\]], "a\0b\xff'\\x00"
      state:output(([[
        local name, bytes = %q, %q
        ev.job { name = name, every = "1000d", run = function(run)
          run:log(bytes)
          error(bytes, 0)
        end }:trigger():join()
        ev.store(bytes):set(bytes, name)
        ev.store(bytes):set("a", 1)
        ev.store(""):set("", "")
        assert(ev.store(bytes):get(bytes) == name and ev.store(""):get("") == "")
        ev.store(bytes):set(bytes, nil)
        assert(ev.store(bytes):get(bytes) == nil)]]):format(name, bytes))
      local record = state:history(name)[1]
      assert.same({ name, bytes }, { record.job, record.error })
      assert.equal(bytes .. "\n", record.output:sub(1, #bytes + 1))
    end)

    it("keeps namespaces apart", function()
      local first <close> = new()
      local second <close> = states.at(first.place)
      local script = [[
        print(ev.store "s":get "k")
        ev.store "s":set("k", 1)
        ev.job { name = "job", every = "1000d", run = %s }:trigger():join()]]
      assert.equal("nil\n", (first:output(script:format "nothing")))
      assert.equal("nil\n", (second:output(script:format "error")))
      assert.same({ "ok", "failed" }, { first:summary(), second:summary() })
      assert.matches("nothing under the name", select(2, states.at(first.place):open()))
    end)

    it("deletes records beyond `keep`", function()
      local state <close> = new()
      state:output [[
        local job = ev.job { name = "job", every = "1000d", keep = 3, overlap = "allow",
          run = nothing }
        for _ = 1, 10 do job:trigger() end
        job:trigger():join()]]
      assert.equal(3, #state:ask("history", nil, 100))
    end)

    it("catches up after downtime as each job says", function()
      local state <close> = new()
      local script = [[
        for _, how in ipairs { "last", "all", "none" } do
          ev.job { name = how, every = "100ms", catch_up = how, run = nothing }
        end
        print(("%.6f"):format(ev.time()))
        ready()]]
      state:output(script)
      socket.sleep(0.35)
      local child, before = state:start(script), {}
      local restart = tonumber(child:await("[%d.]+\n"))
      for _, how in ipairs { "last", "all", "none" } do
        shell.eventually(function()
          local latest = state:ask("history", how, 1)[1]
          return latest and latest.due > restart
        end)
      end
      stop(child)
      for _, how in ipairs { "last", "all", "none" } do
        before[how] = 0
        for _, record in pairs(state:audit(how, 0.1)) do
          local in_downtime = record.due < restart - 0.1 and record.started > restart
          before[how] = before[how] + (in_downtime and 1 or 0)
        end
      end
      assert.is_true(before.all >= 2 and before.last <= 1 and before.none == 0)
    end)

    it("catches nothing up for a changed schedule", function()
      local state <close> = new()
      state:output [[ev.job { name = "job", every = "1000d", run = nothing } ready()]]
      socket.sleep(0.1)
      local declared = tonumber((state:output [[
        print(("%.6f"):format(ev.time()))
        local ran = ev.channel(100)
        ev.job { name = "job", every = "10ms", catch_up = "all", run = function() ran:send(1) end }
        ran:recv()]]))
      assert.is_true(state:history("job")[1].due >= declared)
    end)

    it("pauses a running host, and catches nothing up on resuming", function()
      local state <close> = new()
      local child =
        state:start [[ev.job { name = "job", every = "20ms", catch_up = "all", run = nothing }]]
      state:await("job", "ok")
      assert.is_true(state:ask("set_paused", "job", true))
      local paused = socket.gettime()
      assert.is_false(state:ask("set_paused", "job", true))
      assert.is_true(state:ask("jobs")[1].paused)
      socket.sleep(0.2)
      local resumed = socket.gettime()
      state:ask("set_paused", "job", false)
      state:await("job", "skipped.*ok")
      stop(child)
      for _, record in pairs(state:audit("job", 0.02)) do
        assert.is_true(record.started <= paused or record.due >= resumed)
      end
    end)

    it("keeps a waiting retry over a restart", function()
      local state <close> = new()
      local script = [[
        ev.job { name = "job", every = "1000d", retry = { times = 1, backoff = 0.3 },
          run = function(run) return run.attempt == 2, "not yet" end }]]
      state:output((script:gsub("return", "ev.exit(0); return")) .. ":trigger(); ev.sleep(100)")
      assert.equal("failed", state:summary("job"))
      state:start(script)
      state:await("job", "^failed, ok #2$")
    end)

    it("lets a run end within the grace, and tells of a longer one after the restart", function()
      local state <close> = new()
      local script = [[
        for name, duration in pairs { short = 0.1, long = 100 } do
          ev.job { name = name, every = "1000d", run = function() ev.sleep(duration) end,
            on_failure = function(run) print(run.name, run.status) end }
        end
      ]]
      local trigger = "for _, job in pairs(ev.jobs()) do job:trigger() end ready() ev.sleep(0.01)"
      local printed, log = state:output(script .. trigger, { flags = { "--grace", "0.5" } })
      assert.equal("", printed)
      assert.matches("error %[long%] interrupted: its host was shut down", log)
      assert.same({ "ok", "interrupted" }, { state:summary("short"), state:summary("long") })
      assert.equal("long\tinterrupted\n", (state:output(script .. "ready()")))
      assert.equal("", (state:output(script .. "ready()")))
    end)

    it("takes over from a killed host, whose children are gone, and retries if it may", function()
      local state <close> = new()
      local script = SHORT_LEASE
        .. [[
        for name, times in pairs { once = 0, again = 1 } do
          ev.job { name = name, every = "1000d", retry = { times = times, backoff = 0 },
            on_failure = function(run) print("told", run.name, run.status) end,
            run = function(run)
              if run.attempt == 1 then
                local child = ev.process { "sleep", "1000" }
                run:log("child", child.pid)
                child:wait()
              end
            end }
        end
      ]]
      local first = state:start(script .. "for _, job in pairs(ev.jobs()) do job:trigger() end")
      local pid = first:await("%[again%] child (%d+)")
      local second = state:start(script .. "ready() print 'ready'")
      second:await("ready")
      assert.equal("running", state:summary("again"))
      assert.equal(2, #state:ask("hosts"))
      kill(first)
      state:await("again", "^interrupted, ok #2$")
      assert.is_false(processes.is_alive(pid))
      second:await("told\tonce\tinterrupted")
      assert.equal("interrupted", state:summary("once"))
      assert.equal(second.pid, state:ask("hosts")[1].pid)
    end)

    it("leaves a run to an owner whose loop is blocked, and holds overlap across hosts", function()
      local state <close> = new()
      local script = SHORT_LEASE
        .. [[
        local job = ev.job { name = "job", every = "1000d", run = function()
          print "blocking"
          os.execute "until [ -e go ]; do sleep 0.01; done"
        end }
      ]]
      state:start(script .. "job:trigger()"):await("blocking")
      local wait = kind == "postgres" and 3.5 or 0
      local other = script .. ("ev.sleep(%g) print(job:trigger():join().status)"):format(wait)
      assert.equal("skipped\n", (state:output(other)))
      state:touch("go")
      state:await("job", "^skipped, ok$")
    end)

    it("queues behind, and replaces, a run on another host", function()
      local state <close> = new()
      local script = [[
        for _, how in ipairs { "queue", "replace" } do
          ev.job { name = how, every = "1000d", overlap = how, run = %s }:trigger()
        end]]
      state:start(script:format "function() await_file 'go' end")
      state:await("replace", "running")
      state:start(script:format "nothing")
      state:await("replace", "^interrupted, ok$")
      assert.equal("running", state:summary("queue"))
      state:touch("go")
      state:await("queue", "^ok, ok$")
    end)

    it("shares the work between hosts, and starts each occurrence once", function()
      local state <close> = new()
      local script = [[
        for i = 1, 4 do
          ev.job { name = "job" .. i, every = "50ms", run = function(run)
            print(("%s %.3f 1"):format(run.name, run.due))
          end }
        end]]
      local children, starts = { state:start(script), state:start(script) }, {}
      for _, child in ipairs(children) do
        child:await(("job%d[^\n]*\n"):rep(10))
      end
      for _, child in ipairs(children) do
        stop(child)
        for line in child:stdout():gmatch("[^\n]+") do
          starts[line] = (starts[line] or 0) + 1
        end
      end
      local recorded = {}
      for i = 1, 4 do
        for key in pairs(state:audit("job" .. i, 0.05)) do
          recorded[("job%d %s"):format(i, key)] = 1
        end
      end
      assert.same(recorded, starts)
    end)

    it("retries at once what fails on a host that is still shutting down", function()
      local state <close> = new()
      local script = [[
        ev.job { name = "job", cron = "@reboot", retry = { times = 1, backoff = 0 },
          run = function(run) if run.attempt == 1 then await_file "fail" error "no" end end }
        ev.on_shutdown(function() await_file "go" end)
        ready()
        print "ready"
        ev.sleep(100)]]
      local leaving = state:start(script, { flags = { "--grace", "100" } })
      state:await("job", "running")
      state:start(script):await("ready")
      leaving:signal("TERM")
      shell.eventually(function()
        return not state:ask("hosts")[1].scheduling
      end)
      state:touch("fail")
      state:await("job", "failed, ok #2$")
    end)

    it("lets a host end once another has finished the last run", function()
      local state <close> = new()
      local script = [[
        ev.job { name = "job", cron = "@reboot", run = function() await_file "go" end }
        ready()
        print "ready"]]
      local first = state:start(script)
      first:await("ready")
      local second = state:start(script)
      second:await("ready")
      state:touch("go")
      assert.same({ 0, 0 }, { first:wait().code, second:wait().code })
    end)

    it("runs a crowd of jobs, and skips none for a run that has ended", function()
      local state <close> = new()
      local output = state:output [[
        local counts, enough = {}, ev.channel()
        ev.on_job(function(record)
          counts[record.status] = (counts[record.status] or 0) + 1
          if counts.ok == 10000 then enough:close() end
        end)
        for i = 1, 2500 do ev.job { name = "job" .. i, every = "10ms", run = nothing } end
        enough:recv()
        print(counts.skipped)]]
      assert.equal("nil\n", output)
    end)

    it("runs @reboot at each start", function()
      local state <close> = new()
      local script = [[ev.job { name = "job", cron = "@reboot", run = nothing }]]
      for _ = 1, 2 do
        assert.equal(0, state:start(script):wait().code)
      end
      assert.equal("ok, ok", state:summary("job"))
    end)

    it("follows the newest host's schedule, and the older one's when that has gone", function()
      local state <close> = new()
      local script = [[ev.job { name = "job", every = "%s", run = nothing } ready() print "ready"]]
      state:start(script:format "20ms"):await("ready")
      local newer = state:start(script:format "1000d")
      newer:await("ready")
      assert.equal(86400000, state:ask("jobs")[1].every)
      stop(newer)
      local left = socket.gettime()
      shell.eventually(function()
        local latest = state:ask("history", "job", 1)[1]
        return latest and latest.due > left and latest.status == "ok"
      end)
      state:audit("job", 0.02)
    end)

    it("shows the output of a run in progress, and keeps it if the host is killed", function()
      local state <close> = new()
      local child = state:start [[
        ev.job { name = "job", every = "1000d", command = "echo half way; sleep 1000" }:trigger()]]
      state:await("job", "running")
      shell.eventually(function()
        return state:history("job")[1].output
      end)
      kill(child)
      assert.equal("half way\n", state:history("job")[1].output)
    end)
  end)
end
