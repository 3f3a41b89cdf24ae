-- What only a real process and a real clock can show.
local faketime = require "spec.support.faketime"
local host = require "spec.support.host"
local processes = require "spec.support.processes"
local shell = require "spec.support.shell"
local states = require "spec.support.state"

local function in_memory(plain)
  return { plain = plain, env = { EVHOST_STATE = "memory" } }
end

for _, plain in ipairs { false, true } do
  describe(plain and "a job under plain Lua" or "a job under evhost", function()
    it("is stopped and closed if it spins past its timeout", function()
      local script = [[
        local job = ev.job { name = "job", every = "1000d", timeout = "50ms", run = function()
          local _ <close> = setmetatable({}, { __close = function() print "closed" end })
          while true do pcall(function() while true do end end) end
        end }
        print(job:trigger():join().status)
        job:cancel()]]
      assert.equal("closed\ntimeout\n", host.output(script, in_memory(plain)))
    end)

    it("ends its command's children at its timeout", function()
      local script = [[
        local job = ev.job { name = "job", every = "1000d", timeout = "300ms", retry = 100,
          command = "sleep 1000 & echo pid $!; wait" }
        job:trigger():join()]]
      local child <close> = host.start(script, in_memory(plain))
      processes.await_death(child:await("pid (%d+)"))
      child:await("timed out after 0.3s")
    end)

    it("ends what its programs left in the background before it is over", function()
      local script = processes.HELPERS
        .. [[
        local function leave(options)
          options[1], options[2] = "sh", "-c"
          options[3] = "trap '' TERM; sleep 100 >&- 2>&- & echo $!"
          return tonumber(ev.exec(options).stdout)
        end
        local pid, daemon
        local job = ev.job { name = "job", every = "1000d", run = function()
          pid, daemon = leave { kill_after = 0.1 }, leave { leave_running = true }
          local fds = open_fds()
          for _ = 1, 5 do ev.exec { "true" } end
          print(is_alive(pid), open_fds() < fds + 5)
        end }:unref()
        job:trigger():join()
        print(is_alive(pid), is_alive(daemon))
        ev.kill(daemon, "SIGKILL")]]
      assert.equal("true\ttrue\nfalse\ttrue\n", host.output(script, in_memory(plain)))
    end)

    it("takes what its programs left in the background with it if it is killed", function()
      local script = [[
        ev.job { name = "job", cron = "@reboot", run = function()
          print(ev.exec({ "sh", "-c", "sleep 100 >&- 2>&- & echo pid $!" }).stdout)
          ev.sleep(100)
        end }
        ev.run()]]
      local child <close> = host.start(script, in_memory(plain))
      local pid = child:await("pid (%d+)\n")
      child:signal("KILL")
      processes.await_death(pid)
    end)

    it("only logs the error of a hook's task, and leaves the hook its timers", function()
      local script = [[
        ev.job { name = "job", cron = "@reboot", run = function() end, on_success = function()
          ev.spawn(error, "in a task")
          ev.after(0.01, print, "timer")
        end }
        ev.run()]]
      local run = host.run(script, in_memory(plain))
      assert.same({ 0, "timer\n" }, { run.code, run.stdout })
      assert.matches("error in a task", run.stderr)
    end)

    it("keeps its tasks from the script, and answers though a hook ends as cancelled", function()
      local script = [[
        local job = ev.job { name = "job", every = "1000d", on_success = function()
          print(ev.stats().tasks)
          error(cancellation)
        end, run = function() print(ev.stats().tasks) end }:unref()
        ev.timeout(0.001, function() cancellation = select(2, pcall(ev.sleep, 100)) end)
        print(job:trigger():join().status)]]
      -- The one task is that of `trigger`.
      assert.equal("1\n1\nok\n", host.output(script, in_memory(plain)))
    end)

    it("is recorded with its state, though it has used up the fds", function()
      local script = [[
        local hoard, store = {}, ev.store "s"
        local job = ev.job { name = "job", every = "1000d", tz = "Asia/Tokyo", run = function(run)
          repeat hoard[#hoard + 1] = io.open "/dev/null" until not io.open "/dev/null"
          run.state.year = run:date "%Y"
          store:set("key", { 1 })
          ev.job { name = "new", cron = "0 0 1 1 *", tz = "Asia/Tokyo", run = error }:unref()
          ev.jobs().new:history()
        end }:unref()
        collectgarbage "stop"
        assert(os.execute("prlimit --nofile=64 --pid " .. ev.pid()))
        local record = job:trigger():join()
        print(record.error or record.status)
        for _, file in ipairs(hoard) do file:close() end]]
      local options = { plain = plain, env = { EVHOST_STATE = shell.folder() .. "/state.db" } }
      assert.equal("ok\n", host.output(script, options))
    end)

    it("keeps the loop alive until it has no occurrence left, unless it is unreferenced", function()
      local script = [[
        ev.job { name = "idle", every = "1000d", run = error }:unref()
        ev.job { name = "once", at = ev.time() + 0.05, run = error,
          retry = { times = 1, backoff = 0.01 },
          on_failure = function(run) ev.sleep(0.01) print(run.attempt) end }
        ev.run()]]
      for _, place in ipairs { "memory", shell.folder() .. "/state.db" } do
        assert.equal("2\n", host.output(script, { plain = plain, env = { EVHOST_STATE = place } }))
      end
    end)
  end)
end

describe("a job with no tz", function()
  it("is in the local zone", function()
    local options = in_memory()
    options.env.TZ = "Asia/Kathmandu"
    local script = [[
      local job <close> = ev.job { name = "job", cron = "0 0 * * *", run = error }
      print(job:zone(), os.date("!%H:%M", job:next()))]]
    assert.equal("Asia/Kathmandu\t18:15\n", host.output(script, options))
  end)
end)

describe("the log", function()
  it("has a run's start, lines and end under the job's name", function()
    local script =
      [[ev.job { name = "greet", cron = "@reboot", command = "printf 'a\\033[2Jb\\nc'" }]]
    local log = host.run(script, in_memory()).stderr:gsub("%d+%-[%d:T+-]+ ", "")
    assert.matches(
      "^info %[greet%] started\ninfo %[greet%] a%S+2Jb\ninfo %[greet%] c\ninfo %[greet%] ok in",
      log
    )
    assert.not_matches("\27", log)
  end)
end)

describe("a step of the wall clock #slow", function()
  local SCRIPT = [[
    ev.on_job(function(record) print(record.job, record.status, record.count) end)
    for _, how in ipairs { "last", "all", "none" } do
      ev.job { name = how, every = "1000d", catch_up = how, run = nothing }
    end
    ready()
    print "ready"]]

  for _, place in ipairs { "memory", "SQLite" } do
    local function new_state()
      return place == "memory" and states.at("memory") or states.sqlite()
    end

    it("forwards is noticed while all is idle, with state in " .. place, function()
      local state <close>, clock = new_state(), faketime.new("+0")
      local child = state:start(SCRIPT, clock.options)
      child:await("ready")
      clock.set("+3000d")
      child:await("last\tmissed\t2\n.*last\tok")
      child:await("all\tok.*all\tok.*all\tok")
      child:await("none\tmissed\t3")
      assert.equal(7, select(2, child:stdout():gsub("\n", "")))
    end)

    it("backwards repeats no run, with state in " .. place, function()
      local state <close>, clock = new_state(), faketime.new("+0")
      local child = state:start(
        [[
        ev.job { name = "job", every = "50ms", run = function(run)
          print(math.floor(run.due * 20 + 0.5))
        end }
        local last = ev.time()
        ev.every("10ms", function()
          if ev.time() < last then print "stepped" end
          last = ev.time()
        end)]],
        clock.options
      )
      child:await("%d\n.*%d\n.*%d\n")
      clock.set("-1")
      child:await("stepped\n.*%d\n.*%d\n.*%d\n")
      local last = 0
      for tick in child:stdout():gmatch("%d+") do
        assert.is_true(tonumber(tick) > last)
        last = tonumber(tick)
      end
    end)

    it(
      "far backwards warns, and runs nothing until it is right, with state in " .. place,
      function()
        local state <close>, clock = new_state(), faketime.new("+0")
        local child = state:start(
          [[
        local start, was_behind = ev.time(), false
        ev.every("10ms", function()
          if ev.time() < start then was_behind = true; print "behind" end
        end)
        ev.job { name = "job", every = "50ms", run = function(run)
          print(run.due < start and "invented" or was_behind and "again" or "before")
        end }]],
          clock.options
        )
        child:await("before")
        clock.set("-1d")
        child:await("warn the clock was set back")
        child:await("behind") -- the host may warn before the script's timer has looked
        clock.set("+0")
        child:await("again")
        assert.not_matches("invented", child:stdout())
      end
    )
  end

  it("far forwards, in the past, leaves a new job its schedule and its pauses", function()
    local state <close> = states.sqlite()
    state:output(
      [[ev.job { name = "old", run = nothing }:trigger():join()]],
      faketime.new("+9d").options
    )
    state:start [[ev.job { name = "job", every = "20ms", catch_up = "all", run = nothing }]]
    state:await("job", "ok, ok")
    state:ask("set_paused", "job", true)
    os.execute "sleep 0.1"
    state:ask("set_paused", "job", false)
    state:await("job", "skipped.*ok, ok")
    state:audit("job", 0.02)
  end)

  it("far backwards is noticed after a restart too, and `resume` accepts it", function()
    local state <close> = states.sqlite()
    local script =
      [[ev.job { name = "job", every = "50ms", run = function() ev.exit(0) end } ev.sleep(100)]]
    state:start(script, faketime.new("+1d").options):wait()
    local child = state:start(script)
    child:await("warn the clock was set back")
    assert.is_number(state:ask("jobs")[1].ahead)
    assert.not_matches("started", child:stderr())
    assert.is_true(state:ask("set_paused", "job", false))
    assert.matches("started", child:wait().stderr)
  end)
end)
