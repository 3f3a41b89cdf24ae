local host = require "spec.support.host"
local processes = require "spec.support.processes"
local service = require "spec.support.service"
local shell = require "spec.support.shell"

local TWO = { "--workers", "2" }

local function assert_distinct(list)
  local seen = {}
  for _, item in ipairs(list) do
    assert.is_nil(seen[item], item)
    seen[item] = true
  end
end

describe("--workers", function()
  it("runs the script and its timers in each, and ends when all have", function()
    local result = host.run(
      "ev.after(0.01, print, ev.worker.id .. '/' .. ev.worker.count .. (...))",
      { flags = { "--workers", "3" }, args = { "!" } }
    )
    local lines = service.matches(result.stdout, "%S+")
    table.sort(lines)
    assert.same({ "1/3!", "2/3!", "3/3!" }, lines)
    assert.equal(0, result.code)
  end)

  it("is worker 1 of 1 without the option, also as a worker's child", function()
    local inner = "local w = require('evhost').worker print(w.id, w.count)"
    local code = ("if ev.worker.id == 2 then os.execute(%q) end"):format(
      ("%s --workers 1 -e %s; ls /proc/self/fd"):format(host.path, shell.quote(inner))
    )
    assert.equal("1\t1\n", host.output(inner))
    assert.equal("1\t1\n0\n1\n2\n3\n", host.output(code, { flags = TWO }))
  end)

  it("shares each socket, and binds without letting other code run", function()
    local child <close> = service.start(
      TWO,
      [[
      local has_run
      ev.defer(function() has_run = true end)
      local function greet(client) client:write(ev.worker.id, "\n") end
      local a, b = ev.listen("127.0.0.1:0", greet), ev.listen("127.0.0.1:0", greet)
      assert(not has_run)
      assert(select(3, ev.listen(a:address(), greet)) == "EADDRINUSE")
      say("worker", ev.worker.id, ev.pid(), a:address(), b:address())
    ]]
    )
    local ports = service.await(child, 4, "%.0%.1:(%d+)[ \n]")
    assert.same({ ports[1], ports[2] }, { ports[3], ports[4] })
    assert.not_equal(ports[1], ports[2])
    for id, other in ipairs { "2", "1" } do
      local pid = child:await("worker " .. id .. " (%d+)")
      os.execute("kill -STOP " .. pid)
      assert.equal(other, service.greeting(ports[id]))
      os.execute("kill -CONT " .. pid)
    end
  end)

  it("refuses clients once every worker has closed its server", function()
    local child <close> = service.start(
      TWO,
      [[
      local server = ev.listen("127.0.0.1:0", print)
      say("at", server:address())
      ev.signal("SIGUSR1", function() server:close() end)
    ]]
    )
    child:await "workers ready"
    child:signal "USR1"
    service.await_refusal(child:await "at [%d.]+:(%d+)")
    assert.equal(0, service.stop(child).code)
  end)

  for _, state in ipairs { "state.db", "memory" } do
    it("runs each occurrence and @reboot once, with state in " .. state, function()
      local scratch = shell.folder()
      local child <close> = service.start(
        { "--workers", "3", "--state", state },
        [[
        ev.job { name = "boot", cron = "@reboot", run = function() say "booted" end }
        ev.job { name = "tick", every = "20ms", run = function(run) say("due", run.due) end }
      ]],
        { env = { TMPDIR = scratch } }
      )
      child:await "booted"
      assert.equal("reloaded", service.reload(child))
      service.await(child, #service.matches(child:stdout(), "due") + 5, "due %d")
      local result = service.stop(child)
      assert_distinct(service.matches(result.stdout, "[^\n]+"))
      assert.equal("", (shell.capture("ls " .. scratch)))
    end)
  end

  it("restarts a worker that is killed or stopped, and keeps its socket meanwhile", function()
    local child <close> = service.start(
      { "--workers", "1" },
      [[say("at", ev.listen("127.0.0.1:0", function(c) c:write(ev.pid(), "\n") end):address())]]
    )
    child:await "worker ready"
    local port = child:await "at [%d.]+:(%d+)"
    for _, signal in ipairs { "KILL", "TERM" } do
      local pid = service.greeting(port)
      os.execute(("kill -%s %s"):format(signal, pid))
      processes.await_death(pid)
      assert.not_equal(pid, service.greeting(port))
    end
    assert.matches("worker 1 was killed by SIGKILL; starting another", child:stderr())
  end)

  it("waits longer after each crash, and can be stopped meanwhile", function()
    local child <close> = service.start({ "--workers", "1" }, service.later "error 'crash'")
    local pauses = service.await(child, 3, "starting another in (%S+) s")
    assert.same({ "0.1", "0.2", "0.4" }, { table.unpack(pauses, 1, 3) })
    assert.is_true(service.stop(child).code <= 1) -- 1 if it was crashing just then
  end)

  it("exits with a failure if the script cannot start", function()
    for cause, code in pairs {
      ["script.lua:1:"] = "x = = 1",
      ["late"] = "ev.every(1, print) ev.sleep(0.01) error 'late'",
      ["at once"] = "ev.spawn(error, 'at once')",
      ["second"] = "ev.every(1, print) assert(ev.worker.id == 1, 'second')",
      ["deadlock"] = "ev.channel():recv()",
      ["cannot use the state"] = "ev.job { name = 'j', every = 1, run = print }",
    } do
      local result = service.start(TWO, code, { env = { EVHOST_STATE = "script.lua/x" } }):wait()
      assert.equal(1, result.code)
      assert.matches(cause, result.stderr)
      assert.matches("cannot start: worker %d exited with status 1", result.stderr)
    end
  end)

  for signal, code in pairs { TERM = 0, INT = 130 } do
    it("stops in order on SIG" .. signal .. ", even if the workers get it too", function()
      local child <close> = service.start(
        TWO,
        [[
        say("at", ev.listen("127.0.0.1:0", print):address(), "pid", ev.pid())
        ev.listen("unix:socket", print)
        ev.on_shutdown(function() say "hook" end)
        ev.job { name = "slow", cron = "@reboot", run = function()
          say("running in", ev.pid())
          repeat ev.sleep(0.005) until io.open "go"
          say "finished"
        end }
      ]]
      )
      child:await "workers ready"
      local pid = child:await "running in (%d+)"
      child:signal(signal)
      service.await_refusal(child:await "at [%d.]+:(%d+)")
      os.execute(("kill -%s %s"):format(signal, pid))
      shell.write(child.home .. "/go", "")
      local result = child:wait()
      assert.equal(code, result.code)
      assert.matches("finished\n.*hook\n$", result.stdout)
      assert.equal(2, #service.matches(result.stdout, "hook"))
      assert.is_false(os.execute("test -e " .. child.home .. "/socket") == true)
    end)
  end

  it("passes on the failure of a worker's shutdown", function()
    local child <close> = service.start(TWO, "ev.every(9, print) ev.on_shutdown(error)")
    child:await "workers ready"
    assert.equal(1, service.stop(child).code)
  end)

  it("leaves no worker or child behind when the supervisor is killed", function()
    local child <close> = service.start(
      TWO,
      [[
      local sleeper = "echo pid $$; exec sleep 100"
      ev.job { name = "isolated", cron = "@reboot", isolate = true, run = function()
        say("pid", ev.pid())
        ev.exec { "sh", "-c", sleeper, stdout = io.stdout }
      end }
      ev.job { name = "command", cron = "@reboot", command = sleeper }
      ev.signal("SIGUSR1", function() say("pid", ev.pid()) os.execute(sleeper) end)
    ]]
    )
    child:await "workers ready"
    service.await(child, 3, "pid (%d+)\n")
    child:signal "USR1"
    local pids = service.await(child, 7, "pid (%d+)\n")
    child:signal "KILL"
    for _, pid in ipairs(pids) do
      processes.await_death(pid)
    end
  end)

  it("ends when nobody reads its output", function()
    local script = host.script "ev.every(0.001, print, 'line')"
    local command = ("%s --workers 2 %s 2>/dev/null | head -n 1"):format(host.path, script)
    assert.equal("line\n", (shell.capture(command)))
  end)
end)
