local host = require "spec.support.host"
local processes = require "spec.support.processes"
local shell = require "spec.support.shell"

local function output(code, options)
  return host.output(processes.HELPERS .. code, options)
end

describe("a child", function()
  it("inherits no stray fd, ignored signal or blocked signal", function()
    local code = [[
      local stray <close> = io.open("/dev/null")
      ev.signal("SIGUSR1", print):unref()
      io.write(ev.exec { "ls", "/proc/self/fd" }.stdout)
      io.write(ev.exec { "grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status" }.stdout)]]
    local seen = output(code, { before = "trap '' HUP PIPE && exec 7</dev/null" })
    assert.matches("^0\n1\n2\n3\nSigBlk:%s+0+\nSigIgn:%s+0+\n$", seen)
  end)

  it("leaves no fd or zombie, however it ends", function()
    local code = [[
      local before = open_fds()
      for _ = 1, 20 do
        ev.exec { { "echo" }, { "cat" }, stdin = "x" }
        pcall(ev.exec, { "false" })
        pcall(ev.exec, { "no-such", stdin = "x", stdout = { file = "/dev/null" } })
        ev.timeout(0.002, ev.exec, { "sleep", 100 })
        local p <close> = ev.process { "true" }
        p:wait()
      end
      print(children(), open_fds() <= before)]]
    assert.equal("\ttrue\n", output(code))
  end)

  it("takes no status from os.execute or io.popen", function()
    local code = [[
      local pipe = io.popen("exit 5")
      local p = ev.process { "sh", "-c", "exit 6" }
      ev.exec { "sleep", 0.02 }
      print(select(3, os.execute("exit 7")), select(3, pipe:close()), p:wait().code)]]
    assert.equal("7\t5\t6\n", output(code))
  end)

  it("has a status even if the host was started with SIGCHLD ignored", function()
    local script = host.script 'print(ev.exec { "sh", "-c", "exit 3", check = false }.code)'
    assert.equal("3\n", shell.run({ "env", "--ignore-signal=CHLD", host.path, script }).stdout)
  end)

  it("may leave a daemon, which holds the pipe, writes to it, and outlives the host", function()
    local folder = shell.folder()
    local code = [[
      local daemon = "until [ -e go ]; do sleep 0.01; done; echo late; touch wrote; exec sleep 100"
      io.write(ev.exec { "sh", "-c", "(" .. daemon .. ") & echo $!", cwd = arg[1] }.stdout)
      io.open(arg[1] .. "/go", "w"):close()
      repeat ev.sleep(0.01) until io.open(arg[1] .. "/wrote")]]
    local pid = output(code, { args = { folder } }):match "^(%d+)\n$"
    assert.is_true(processes.is_alive(pid))
    os.execute("kill " .. pid)
  end)

  it("is dead with all its group when a cancelled exec returns", function()
    local code = [[
      local task, pid
      local stubborn = "sh -c 'trap \"\" TERM; echo $$; exec sleep 100' & wait"
      task = ev.spawn(ev.exec, { "sh", "-c", stubborn, kill_after = 0.05, stdout = function(line)
        pid = line
        task:cancel()
      end })
      print(task:join())
      print(is_alive(pid), children())]]
    assert.equal("nil\tcancelled\nfalse\t\n", output(code))
  end)

  it("gets SIGTERM first, and its last words are heard", function()
    local code = [[
      local task
      local polite = "trap 'echo bye; exit' TERM; echo ready; while :; do sleep 0.01; done"
      task = ev.spawn(ev.exec, { "sh", "-c", polite, kill_after = 60, stdout = function(line)
        print(line)
        task:cancel()
      end })]]
    assert.equal("ready\nbye\n", output(code))
  end)

  it("is ended with what an earlier stage left behind", function()
    local code = [[
      local task, pid
      task = ev.spawn(ev.exec, { { "sh", "-c", "sleep 100 & echo $!" }, { "cat" },
        stdout = function(line) pid = line ev.sleep(0.02) task:cancel() end })
      task:join()
      print(is_alive(pid))]]
    assert.equal("false\n", output(code))
  end)

  it("is ended by its timeout, which is a failure whatever its status", function()
    local code = [[
      print(pcall(ev.exec, { "sleep", 100, timeout = "20ms" }))
      local r = ev.exec { "sleep", 100, timeout = 0.02, check = false }
      print(r.timed_out, r.signal, ev.exec { "true", timeout = 100 }.timed_out)]]
    assert.equal("false\t'sleep' timed out after 20ms\ntrue\tSIGTERM\tnil\n", output(code))
  end)

  it("holds the virtual clock, while its own timeout stays real", function()
    local code = [[
      require("evhost.testing").run(function()
        local began = ev.now()
        ev.after(1, print, "too early")
        ev.exec { "sleep", 0.02 }
        print(ev.exec { "sleep", 100, timeout = 0.02, check = false }.timed_out, ev.now() - began)
      end)]]
    assert.equal("true\t0.0\n", output(code))
  end)

  local FAMILY = [[
    ev.spawn(ev.exec, { "sh", "-c", "trap '' TERM; sleep 100 & echo pids $$ $!; wait",
      kill_after = %s, stdout = function(line) print(line) %s end })
    ev.run()]]

  it("is gone before an orderly shutdown ends", function()
    local child <close> = host.start(FAMILY:format(0.05, ""))
    local pids = child:await "pids (.*)\n"
    child:signal "TERM"
    assert.equal(0, child:wait().code)
    for pid in pids:gmatch "%d+" do
      assert.is_false(processes.is_alive(pid))
    end
  end)

  for how, action in pairs {
    ["is killed"] = "ev.kill(ev.pid(), 'KILL')",
    ["calls os.exit"] = "os.exit(0)",
    ["closes Lua"] = "ev.stop()",
  } do
    it("dies with its group when the host " .. how, function()
      local seen = host.run(FAMILY:format(100, action), { plain = how == "closes Lua" }).stdout
      local shell_pid, sleep_pid = seen:match "pids (%d+) (%d+)"
      processes.await_death(assert(shell_pid))
      processes.await_death(sleep_pid)
    end)
  end

  it("can be one of hundreds under the usual soft limit on fds", function()
    local code = [[
      for _ = 1, 300 do assert(ev.process { "cat" }):unref() end
      print(ev.stats().processes)]]
    assert.equal("300\n", output(code, { before = "ulimit -Sn 1024" }))
  end)

  it("fails to start, and harms nothing, when fds run out", function()
    local code = [[
      ev.exec { "true" }
      local files = {}
      repeat local file = io.open("/dev/null") files[#files + 1] = file until not file
      local failures = 0
      repeat
        local result, _, code = ev.exec { "echo", "x", check = false }
        assert(result and result.stdout == "x\n" or code == "EMFILE")
        failures = failures + (result and 0 or 1)
        table.remove(files):close()
      until result
      print(failures > 3, children())]]
    assert.equal("true\t\n", output(code, { before = "ulimit -n 64" }))
  end)
end)

describe("ev.process", function()
  it("talks through its streams", function()
    local code = [[
      local p = ev.process { "sh", "-c", "read line; echo got $line $$; echo err >&2; cat; exit 2" }
      p.stdin:write("this\n")
      print(p.stdout:read() == "got this " .. p.pid, p.stderr:read(), p:active())
      p.stdin:write("rest")
      p.stdin:close()
      print(p:wait().code, p:wait().code, p.stdout:read("a"), p:active())]]
    assert.equal("true\terr\ttrue\n2\t2\trest\tfalse\n", output(code))
  end)

  it("is signalled, until it has ended", function()
    local code = [[
      local p = ev.process { "sleep", 100 }
      print(tostring(p):match("^process %(pid (%d+)") == tostring(p.pid), p:kill("hup"))
      print(p:wait().signal, (select(3, p:kill())))]]
    assert.equal("true\ttrue\nSIGHUP\tESRCH\n", output(code))
  end)

  it("keeps the loop running unless unreferenced, and then ends with the host", function()
    local code = [[
      ev.process { "sh", "-c", "sleep 0.02; cat", stdin = "done", stdout = print }
      print(ev.process { "sleep", 100 }:unref().pid)
      collectgarbage()]]
    assert.is_false(processes.is_alive(assert(output(code):match "^(%d+)\ndone\n$")))
  end)

  it("ends with <close>, and with a job's run", function()
    local code = [[
      local first, second
      do local p <close> = ev.process { "sleep", 100 } first = p end
      require("evhost.internal").contain(nil, function() second = ev.process { "sleep", 100 } end)
      print(first:active(), first:wait().signal, second:wait().signal)]]
    assert.equal("false\tSIGTERM\tSIGTERM\n", output(code))
  end)

  it("ends with a cancelled task or a timeout that started it, after their clean-up", function()
    local code = [[
      local in_task, in_timeout
      local task = ev.spawn(function()
        in_task = select(2, ev.timeout(100, ev.process, { "cat" }))
        pcall(ev.sleep, 100)
        ev.shield(function() print(in_task.stdin:write("alive\n") and in_task.stdout:read()) end)
      end)
      repeat ev.sleep(0) until in_task
      task:cancel()
      print(in_task:wait().signal)
      ev.timeout(0.001, function() in_timeout = ev.process { "sleep", 100 } in_timeout:wait() end)
      print(in_timeout:wait().signal)]]
    assert.equal("alive\nSIGTERM\nSIGTERM\n", output(code))
  end)

  it("outlives a task that returns, a wait that times out, and a shield", function()
    local code = [[
      local returned = ev.spawn(ev.process, { "cat" }):join()
      ev.timeout(0.001, returned.wait, returned)
      local awaited, shielded = ev.process { "cat" }
      ev.timeout(0.001, function() shielded = ev.shield(ev.process, { "cat" }) awaited:wait() end)
      for _, p in ipairs { returned, awaited, shielded } do
        p.stdin:close()
        print(p:wait().code)
      end]]
    assert.equal("0\n0\n0\n", output(code))
  end)

  it("returns a failure to start", function()
    assert.matches(
      "^nil\tcannot run 'no%-such'.*\tENOENT",
      output 'print(ev.process { "no-such" })'
    )
  end)
end)
